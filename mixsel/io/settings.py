"""The keywords of `read_table`, validated and normalised."""

import codecs
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self, get_args

from attrs import asdict, field, fields_dict, frozen
from attrs.validators import ge, gt, in_, lt

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model.schema import ColumnRole, ColumnSchema, ColumnType

COLUMN_TYPES = get_args(ColumnType)
ROLE_OPTIONS = {
    "covariate": "--covariates",
    "outcome": "--outcomes",
    "subject": "--subject",
    "known label": "--known",
    "stratum": "--strata",
    "psu": "--psu",
}
AUXILIARY_ROLES = tuple(ROLE_OPTIONS)

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_ENCODING_ALIASES = {"windows-31j": "cp932", "sjis-win": "cp932", "big-5": "big5"}
_DECIMAL_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


def _wrap_scalar(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _parse_codes(value: Any) -> tuple[str, ...]:
    """One code, several, or a mapping from columns to codes, as "[COLUMN=]VALUE" entries."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={code}" for name in value for code in _parse_codes(value[name]))
    codes = _wrap_scalar(value)
    if not all(isinstance(code, str | Real) for code in codes):
        raise MixselError(Note("reader.invalid_code", value=value))
    return tuple(map(str, codes))


def _parse_assignments(option: str, choices: Sequence[str], value: Any) -> dict[str, Any]:
    """A mapping, or "COLUMN=CHOICE" entries, as a mapping from column patterns to `choices`."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [str(entry).rpartition("=")[::2] for entry in _wrap_scalar(value)]
    for pattern, choice in pairs:
        if pattern == "" or choice not in choices:
            raise MixselError(
                Note("reader.invalid_assignment", option=option, value=choice, choices=choices)
            )
    return dict(pairs)


def _parse_separator(value: Any) -> str | None:
    if value is None:
        return None
    separator = _SEPARATORS.get(str(value).lower(), str(value))
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise MixselError(Note("reader.invalid_separator", value=value))
    return separator


def _parse_decimal(value: Any) -> str | None:
    if value is not None and str(value).lower() not in _DECIMAL_MARKS:
        raise MixselError(Note("reader.invalid_decimal", value=value))
    return _DECIMAL_MARKS.get(str(value).lower())


def parse_encoding(value: Any) -> str | None:
    """The name of the Python codec for a name that Python, iconv or SPSS uses."""
    if not value:
        return None
    try:
        name = _ENCODING_ALIASES.get(value.lower()) or re.sub(r"(?i)^windows-(?=\d)", "cp", value)
        "".encode(name)  # `codecs.lookup` also accepts codecs such as "hex"
        return codecs.lookup(name).name
    except (AttributeError, LookupError, TypeError, ValueError):
        raise MixselError(Note("reader.unknown_encoding", value=value)) from None


def _parse_line_number(value: Any) -> int | None:
    if value is not None and (not isinstance(value, Integral) or int(value) < 0):
        raise MixselError(Note("reader.invalid_line_number", value=value))
    return None if value is None else int(value)


def _parse_schema(entries: Any) -> tuple[ColumnSchema, ...]:
    schema = tuple(
        ColumnSchema(**{**entry, "levels": tuple(entry["levels"])}) for entry in entries or ()
    )
    for column in schema:
        is_text = all(isinstance(text, str) for text in (column.name, *column.levels))
        has_role = column.role in ("indicator", *AUXILIARY_ROLES)
        if not (is_text and has_role and column.type in COLUMN_TYPES):
            raise TypeError(column)
    return schema


def format_schema(schema: Sequence[ColumnSchema]) -> list[dict[str, Any]]:
    return [asdict(column) | {"levels": list(column.levels)} for column in schema]


def _parse_predictors(value: Any) -> dict[str, list[float]]:
    return {name: [float(centre), float(slope)] for name, (centre, slope) in dict(value).items()}


@frozen(kw_only=True)
class CensoredTail:
    """The distribution of a column beyond a detection limit or a top code."""

    column: str
    side: int = field(validator=in_((-1, 1)))
    """-1 below the limit, 1 above it."""
    share: float = field(validator=[gt(0), lt(1)])
    """The share of the values that are censored."""
    slope: float = field(validator=ge(0))
    """The standard deviation of the normal tail; of the logarithms, if `is_positive`."""
    limit: float = field(converter=float)
    """For a cell that states none, such as "<LOD"."""
    is_positive: bool
    is_integer: bool
    predictors: Mapping[str, Sequence[float]] = field(factory=dict, converter=_parse_predictors)
    """By column, its centre and its slope in the regression of this column's normal score."""
    deviation: float = field(default=1.0, validator=gt(0))
    """The residual standard deviation of that regression."""


def _parse_tails(entries: Any) -> tuple[CensoredTail, ...]:
    return tuple(CensoredTail(**entry) for entry in entries or ())


@frozen(kw_only=True)
class SavedSettings:
    """The settings of a fit's table that apply again to new rows."""

    na: tuple[str, ...] = field(default=None, converter=_parse_codes)
    keep: tuple[str, ...] = field(default=None, converter=_parse_codes)
    decimal: str | None = field(default=None, converter=_parse_decimal)
    """Resolves a value such as 1.234 if the new rows do not."""
    width: int | None = field(default=None, converter=_parse_line_number)
    """The column count of a table without a header, including unused columns."""
    schema: tuple[ColumnSchema, ...] = field(default=None, converter=_parse_schema)
    tails: tuple[CensoredTail, ...] = field(default=None, converter=_parse_tails)


def _parse_saved_settings(value: Any) -> SavedSettings:
    try:
        return value if isinstance(value, SavedSettings) else SavedSettings(**(value or {}))
    except (TypeError, KeyError, ValueError):
        raise MixselError(Note("reader.invalid_saved_settings")) from None


def is_vector(value: Any) -> bool:
    """Whether a `weights` or `truth` argument has one value per row, instead of a column name."""
    return value is not None and not isinstance(value, str | int)


def _parse_types(value: Any) -> dict[str, Any]:
    return _parse_assignments("--type", COLUMN_TYPES, value)


def _parse_roles(value: Any) -> dict[str, Any]:
    return _parse_assignments("roles", AUXILIARY_ROLES, value)


@frozen(kw_only=True, eq=False)
class ReaderSettings:
    """The keywords of `read_table`. A setting that is None is inferred."""

    columns: Any = None
    exclude: Any = None
    weights: Any = None
    sampling_weights: Any = None
    truth: Any = None
    start: str | None = None
    """The column that holds a starting partition."""
    types: Mapping[str, ColumnType] = field(default=None, converter=_parse_types)
    roles: Mapping[str, ColumnRole] = field(default=None, converter=_parse_roles)
    indicators: str | None = None
    """As `Procedure.indicators`."""
    na: tuple[str, ...] = field(default=None, converter=_parse_codes)
    keep: tuple[str, ...] = field(default=None, converter=_parse_codes)
    sheet: str | int | None = None
    encoding: str | None = field(default=None, converter=parse_encoding)
    separator: str | None = field(default=None, converter=_parse_separator)
    decimal: str | None = field(default=None, converter=_parse_decimal)
    header: int | None = field(default=None, converter=_parse_line_number)
    first_row: int | None = field(default=None, converter=_parse_line_number)
    last_row: int | None = field(default=None, converter=_parse_line_number)
    remembered: SavedSettings = field(default=None, converter=_parse_saved_settings)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        for name in keywords:
            if name not in KEYWORDS:
                hint = suggest_name(name, KEYWORDS)
                raise MixselError(Note("reader.unknown_keyword", name=name, hint=hint))
        if keywords.get("weights") is not None and keywords.get("sampling_weights") is not None:
            raise MixselError(Note("reader.two_weights"))
        return cls(**keywords)

    @property
    def row_weights(self) -> Any:
        """`weights` or `sampling_weights`, whichever is set."""
        return self.sampling_weights if self.weights is None else self.weights

    @property
    def is_typed(self) -> bool:
        """Whether columns of every type become indicators."""
        return self.indicators in ("typed", "nominal")

    def to_keywords(self) -> dict[str, Any]:
        """The settings that are not None, as keywords."""
        keywords = asdict(self, recurse=False)
        return {name: value for name, value in keywords.items() if value is not None}

    def get_vectors(self) -> dict[str, Any]:
        """Those of `weights` and `truth` that were passed as vectors."""
        arguments = {"weights": self.row_weights, "truth": self.truth}
        return {name: value for name, value in arguments.items() if is_vector(value)}

    def to_saved_keywords(
        self,
        decimal: str | None,
        width: int | None,
        schema: Sequence[ColumnSchema],
        tails: Sequence[CensoredTail],
    ) -> dict[str, Any]:
        """`Table.reading`: the keywords, as plain JSON, with which new rows are read."""
        saved = {
            "na": list(self.na),
            "keep": list(self.keep),
            "decimal": decimal,
            "width": width,
            "schema": format_schema(schema),
            "tails": list(map(asdict, tails)),
        }
        saved = {name: value for name, value in saved.items() if value}
        return {"remembered": saved} if saved else {}


KEYWORDS = tuple(fields_dict(ReaderSettings))
