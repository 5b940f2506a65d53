"""Messages as data: a code and fields, formatted from a TOML catalogue.

The code "reader.no_rows" is the key `no_rows` in the catalogue of the area `reader`, under one of
the tables `[info]`, `[warning]` and `[error]`. The core's catalogues are the files in
`report/messages`; a bundle adds one with `register_messages`.
"""

import string
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

Severity = Literal["info", "warning", "error"]

UNCODED = "uncoded"
"""The code of a message that was given as plain text."""

CORE_DIRECTORY = Path(__file__).parent / "report" / "messages"
_registered_paths: dict[str, Path] = {}


class Note(str):
    """A message with a stable `code`, a `severity` and `fields`. As a string, it is its text."""

    code: str
    severity: Severity
    fields: Mapping[str, Any]

    def __new__(cls, code: str, /, **fields: Any) -> Self:
        area, _, name = code.partition(".")
        severity, template = load_catalogue(area)[name]
        return cls.from_text(_FORMATTER.format(template, **fields), code, severity, fields)

    @classmethod
    def from_text(
        cls,
        text: str,
        code: str = UNCODED,
        severity: Severity = "info",
        fields: Mapping[str, Any] | None = None,
    ) -> Self:
        """A Note whose text is already formatted. A Note is returned unchanged."""
        if isinstance(text, cls):
            return text
        note = str.__new__(cls, text)
        note.code = code
        note.severity = severity
        note.fields = fields or {}
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_text, (str(self), self.code, self.severity, self.fields)


def register_messages(area: str, path: Path) -> None:
    """Use the TOML file at `path` as the catalogue of the codes "`area`.NAME"."""
    _registered_paths[area] = path


@cache
def load_catalogue(area: str) -> dict[str, tuple[Severity, str]]:
    """The severity and template of each message name in `area`."""
    path = _registered_paths.get(area, CORE_DIRECTORY / f"{area}.toml")
    tables: dict[Any, dict[str, str]] = tomllib.loads(path.read_text(encoding="utf-8"))
    return {
        name: (severity, template)
        for severity, templates in tables.items()
        for name, template in templates.items()
    }


def join_names(names: Iterable[Any], limit: int | None = None) -> str:
    """`a`, `a and b`, `a, b and c` or, with more than `limit` names, `a, b and 7 more`."""
    texts = [str(name) for name in names]
    if limit is not None and len(texts) > limit:
        texts[limit - 1 :] = [f"{len(texts) - limit + 1:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


class _TemplateFormatter(string.Formatter):
    """`str.format` with three more format specifications.

    `{n:count:row}` gives "1 row" or "1,200 rows", and `{n:count:class:classes}` names the plural.
    `{names:list}` gives "a, b and c", and `{names:list:4}` limits it. `{names:join:,}` joins.
    """

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split(":"):
            case ["count", noun, *plural]:
                return f"{value:,} {noun if value == 1 else next(iter(plural), noun + 's')}"
            case ["list", *limit]:
                return join_names(value, *map(int, limit))
            case ["join", separator]:
                return separator.join(map(str, value))
        return format(value, format_spec)


_FORMATTER = _TemplateFormatter()
