"""SAS transport files and data sets, read by pyreadstat."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.plugin import AnnotatedData, Reader, ReaderInput
from mixsel_plugins.formats.libraries import use_library

_TRANSPORT_SIGNATURE = b"HEADER RECORD*******LIB"
_RECORD_BYTES = 80
_DATA_SET_SIGNATURE = bytes(12) + bytes.fromhex("c2ea8160b31411cfbd92080009c7318c181f1011")


@frozen
class SasReader(Reader):
    """SAS transport (.xpt) and .sas7bdat files, with the labels of a .sas7bcat catalogue."""

    name = "sas"

    def can_read(self, source: ReaderInput) -> bool:
        return source.head.startswith((_TRANSPORT_SIGNATURE, _DATA_SET_SIGNATURE))

    def read_columns(self, source: ReaderInput) -> Any:
        with use_library("pyreadstat", "sas", "SAS") as pyreadstat:
            data, metadata = _parse_file(pyreadstat, source)
            catalogue = _find_catalogue(source.path)
            formats = pyreadstat.read_sas7bcat(catalogue)[1].value_labels if catalogue else {}
        columns = {}
        for name, values in data.items():
            format_name = re.sub(r"[\d.]*$", "", metadata.original_variable_types[name] or "")
            is_text = metadata.readstat_variable_types[name] == "string"
            columns[name] = _build_column(values, is_text, formats.get(format_name, {}))
        notes = [Note("formats.sas_catalogue", name=Path(catalogue).name)] if catalogue else []
        return AnnotatedData(columns=columns, notes=notes)


def _parse_file(pyreadstat: Any, source: ReaderInput) -> Any:
    """A transport file declares no encoding: it is UTF-8 if valid, and otherwise Windows-1252."""
    content = source.read_content()
    options: dict[str, Any] = {"output_format": "dict"}
    if is_transport := content.startswith(_TRANSPORT_SIGNATURE):
        if len(content) % _RECORD_BYTES:  # the file declares no row count
            raise MixselError(Note("formats.truncated_transport", size=_RECORD_BYTES))
        if (count := len(re.findall(rb"HEADER RECORD\*{7}MEMB(?:ER|V8)", content))) > 1:
            raise MixselError(Note("formats.several_data_sets", count=count))
    else:
        options["user_missing"] = True
    read_format = pyreadstat.read_xport if is_transport else pyreadstat.read_sas7bdat
    encoding = source.settings.get("encoding")
    encoding = encoding and re.sub(r"_|(?<=^iso)(?=\d)", "-", encoding).upper()
    try:
        return read_format(io.BytesIO(content), encoding=encoding, **options)
    except UnicodeError:
        if encoding:
            raise
        return read_format(io.BytesIO(content), encoding="CP1252", **options)


def _find_catalogue(path: Path | None) -> str | None:
    """The catalogue beside `path` that has its name, or SAS's default name."""
    candidates = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")] if path else []
    return next((str(candidate) for candidate in candidates if candidate.is_file()), None)


def _build_column(values: Sequence[Any], is_text: bool, labels: Mapping[Any, str]) -> Any:
    """Categories if every value has a label. A special missing value keeps its code, such as .A."""
    import pyarrow as pa

    cells = [None if value != value or value == "" else value for value in values]
    is_tag = [isinstance(cell, str) and not is_text for cell in cells]
    observed: set[Any] = {cell for cell, tag in zip(cells, is_tag, strict=True) if not tag} - {None}
    if observed and observed <= labels.keys():
        levels = list(dict.fromkeys(labels[code] for code in sorted(observed)))
        indices = {code: levels.index(labels[code]) for code in observed}
        return pa.DictionaryArray.from_arrays(pa.array(map(indices.get, cells), pa.int32()), levels)
    if all(isinstance(value, float) and value.is_integer() for value in observed):
        cells = [int(cell) if isinstance(cell, float) else cell for cell in cells]
    return [f".{cell}" if tag else cell for cell, tag in zip(cells, is_tag, strict=True)]
