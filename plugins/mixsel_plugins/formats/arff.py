"""Weka's attribute-relation file format, read by liac-arff."""

import re
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from mixsel.plugin import Reader, ReaderInput
from mixsel_plugins.formats.libraries import use_library

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|%[^\n]*\n)*+@relation\s", re.IGNORECASE)
_DATA = re.compile(r"^\s*@data\b", re.IGNORECASE | re.MULTILINE)
_ATTRIBUTE = re.compile(
    r"""^\s*@attribute\s+("[^"]*"|'(?:\\.|[^'\\])*'|[^\s{]+)\s*(.+?)\s*$""",
    re.IGNORECASE | re.MULTILINE,
)
_NUMERIC_TYPE = re.compile("numeric|real|integer", re.IGNORECASE)


@frozen
class ArffReader(Reader):
    """Weka's ARFF files, dense or sparse. A nominal attribute stays nominal, even if numbered."""

    name = "arff"

    def can_read(self, source: ReaderInput) -> bool:
        # The comments before the header may be longer than the head.
        has_comments = source.head.lstrip().startswith(b"%")
        return bool(_HEADER.match(source.head)) or (
            has_comments and source.name.lower().endswith(".arff")
        )

    def read_columns(self, source: ReaderInput) -> Any:
        with use_library("arff", "arff", "ARFF") as arff:
            text = _decode_content(source.read_content(), source.settings.get("encoding"))
            text = re.sub(r"\r\n?", "\n", text)
            start = match.start() if (match := _DATA.search(text)) else len(text)
            attributes = _ATTRIBUTE.findall(text[:start])
            declarations = [
                f"@attribute a{j} {_normalise_type(t)}" for j, (_, t) in enumerate(attributes)
            ]
            # Blank lines keep the line numbers in the library's errors.
            padding = "\n" * max(text.count("\n", 0, start) - len(attributes) - 1, 0)
            header = "\n".join(["@relation data", *declarations, padding])
            document = arff.loads(header + text[start:])
            cells = list(zip(*document["data"], strict=True)) or [()] * len(attributes)
            return {
                re.sub(r"\\(.)", r"\1", name.strip("'\"")): _build_column(values, declared_type)
                for (name, _), (_, declared_type), values in zip(
                    attributes, document["attributes"], cells, strict=True
                )
            }


def _decode_content(content: bytes, encoding: str | None) -> str:
    try:
        return content.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError:
        if encoding:
            raise
        return content.decode("latin-1")


def _normalise_type(declaration: str) -> str:
    """The type in the library's syntax, which lacks dates and ranges and truncates integers."""
    if _NUMERIC_TYPE.match(declaration):
        return "numeric"
    if declaration.startswith("{"):
        return declaration[: declaration.rfind("}") + 1]
    return "string" if declaration.lower().startswith(("date", "string")) else declaration


def _build_column(values: Sequence[Any], declared_type: str | list[str]) -> Any:
    import polars as pl
    import pyarrow as pa

    if isinstance(declared_type, list):
        levels = pa.array(dict.fromkeys(declared_type), pa.string())
        indices = {level: index for index, level in enumerate(levels.to_pylist())}
        codes = pa.array(map(indices.get, values), pa.int32())
        return pa.DictionaryArray.from_arrays(codes, levels)
    if declared_type == "STRING":
        return pl.Series(values, dtype=pl.String)
    column = pl.Series(values, dtype=pl.Float64)
    return column.cast(pl.Int64) if ((column % 1 == 0) & (column.abs() < 2**53)).all() else column
