"""SPSS and Stata files, with the types, labels and missing values that they declare."""

import io
import re
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import polars as pl
from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.io import limits
from mixsel.io.cells import Cells
from mixsel.io.notation import format_cell
from mixsel.io.readers.frames import build_categorical, build_cells, build_series
from mixsel.io.settings import parse_encoding
from mixsel.model.schema import ColumnType

_MAX_SCALE_POINTS = 11
_ICONV_NAMES = {"mac-roman": "MACINTOSH", "utf-8-sig": "UTF-8", "shift_jis": "SHIFT_JIS"}
_SPSS_EPOCH = pl.datetime(1582, 10, 14)
_STATA_EPOCH = pl.datetime(1960, 1, 1)
_MONTHS_PER_PERIOD = {"m": 1, "q": 3, "h": 6}
_DAY_MICROSECONDS = 86_400 * 10**6


def read_statistical(content: bytes, encoding: str | None) -> Cells:
    """An SPSS or Stata file, with null for the values that it declares missing."""
    metadata = _parse_file(content, encoding, metadataonly=True)[1]
    limits.check_shape(metadata.number_rows or 0, metadata.number_columns)
    masked = _parse_file(content, encoding)[0]
    unmasked = _parse_file(content, encoding, user_missing=True)[0]
    columns = []
    originals = {}
    value_labels = {}
    types: dict[str, ColumnType] = {}
    missing_count = 0
    # Both formats require unique names.
    for name, values in masked.items():
        column, labels = _convert_column(values, name, metadata)
        codes = _format_codes(unmasked[name], name, metadata)
        missing_count += sum(map(bool, codes)) - sum(map(bool, map(format_cell, values)))
        columns.append(column)
        value_labels[name] = labels
        if labels:
            originals[name] = pl.Series([labels.get(c, c) or None for c in codes], dtype=pl.String)
        else:
            originals[name] = _convert_original(unmasked[name], codes, name, metadata)
        measure = metadata.variable_measure.get(name)
        if measure == "ordinal" or column.dtype == pl.Enum or (labels and measure != "scale"):
            types[name] = "ordinal" if measure == "ordinal" else "nominal"
    cells = build_cells(list(masked), columns)
    if missing_count:
        cells = cells.add_notes(Note("reader.declared_missing", count=missing_count))
    return evolve(cells, value_labels=value_labels, types=types, load_original=originals.copy)


def _parse_file(content: bytes, encoding: str | None, **options: bool) -> Any:
    try:
        import pyreadstat
    except ImportError:
        raise MixselError(Note("reader.needs_spss_extra")) from None
    is_spss = content.startswith(b"$")
    read_format: Any = pyreadstat.read_sav if is_spss else pyreadstat.read_dta
    if is_spss:
        encoding = encoding or _find_declared_encoding(content)
    if encoding:
        encoding = _ICONV_NAMES.get(encoding) or re.sub(r"_|(?<=^iso)(?=\d)", "-", encoding).upper()
    try:
        # pyreadstat's own conversion wraps durations at 24 hours, and omits many date formats.
        options["disable_datetime_conversion"] = True
        return read_format(io.BytesIO(content), output_format="dict", encoding=encoding, **options)
    except (pyreadstat.ReadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise MixselError(Note("reader.statistical_encoding", cause=str(error))) from None
        raise


def _find_declared_encoding(content: bytes) -> str | None:
    """The name in an SPSS file's record 7, subtype 20. ReadStat reads only the code page number."""
    for byte_order in "<>":
        if (start := content.find(struct.pack(f"{byte_order}3i", 7, 20, 1))) >= 0:
            with suppress(MixselError, struct.error):
                length = struct.unpack_from(f"{byte_order}i", content, start + 12)[0]
                return parse_encoding(content[start + 16 : start + 16 + length].decode("latin-1"))
    return None


def _convert_column(
    values: Sequence[Any], name: str, metadata: Any
) -> tuple[pl.Series, dict[str, str]]:
    """The typed column, and its value labels if they stand for its values.

    A measurement with a few labels, such as 80 for "80 or over", has none in this sense.
    """
    column = _apply_format(build_series(values), metadata.original_variable_types[name] or "")
    if column.dtype.is_temporal():
        return column, {}
    labels = _format_labels(metadata.variable_value_labels.get(name, {}), name, metadata)
    levels = column.drop_nulls().unique().sort()
    is_labelled = bool(labels) and all(format_cell(level) in labels for level in levels)
    measure = metadata.variable_measure.get(name)
    is_nominal = measure == "nominal"
    if measure not in ("scale", "ordinal"):
        is_nominal |= is_labelled and len(levels) > _MAX_SCALE_POINTS
    # SPSS may default to "nominal", but fractions are not codes.
    is_integer = (levels.cast(pl.Float64, strict=False) % 1 == 0).fill_null(False)
    if is_nominal and len(levels) and is_integer.all():
        return build_categorical(column.to_list(), levels.to_list()), labels
    return column, labels if is_labelled else {}


def _format_codes(values: Sequence[Any], name: str, metadata: Any) -> list[str]:
    """`values` as text. pyreadstat gives Stata's missing value .a as "a"."""
    if metadata.readstat_variable_types[name] == "string":
        return list(map(format_cell, values))
    return [f".{value}" if isinstance(value, str) else format_cell(value) for value in values]


def _format_labels(labels: Mapping[Any, str], name: str, metadata: Any) -> dict[str, str]:
    """The label of each formatted code. Labels that are blank or shared include the code."""
    counts = Counter(labels.values())
    codes = _format_codes(list(labels), name, metadata)
    return {
        code: label if label and counts[label] == 1 else f"{label} ({code})".lstrip()
        for code, label in zip(codes, labels.values(), strict=True)
    }


def _convert_original(
    values: Sequence[Any], codes: Sequence[str], name: str, metadata: Any
) -> pl.Series:
    """The column with its missing-value codes. A code such as .a makes it text."""
    storage_type = metadata.readstat_variable_types[name]
    tags = [
        code if isinstance(value, str) and storage_type != "string" else None
        for value, code in zip(values, codes, strict=True)
    ]
    column = build_series([None if tag else v for v, tag in zip(values, tags, strict=True)])
    if storage_type == "float":
        column = column.cast(pl.Float32)
    elif column.dtype.is_float() and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        column = column.cast(pl.Int64)  # SPSS stores every number as a double
    column = _apply_format(column, metadata.original_variable_types[name] or "")
    if not any(tags):
        return column
    cells = column.cast(pl.String) if column.dtype.is_numeric() else map(format_cell, column)
    return pl.Series([tag or cell or None for tag, cell in zip(tags, cells, strict=True)])


def _apply_format(column: pl.Series, display_format: str) -> pl.Series:
    """`column` as the dates, durations or zero-padded codes that its `display_format` declares."""
    if not column.dtype.is_numeric():
        return column
    if padded := re.fullmatch(r"N(\d+)(?:\.0)?", display_format):
        return column.cast(pl.Int64).cast(pl.String).str.zfill(int(padded[1]))
    value = pl.lit(column.cast(pl.Float64))
    spss_format = display_format.rstrip("0123456789.")
    stata_format = re.match(r"%-?(?:t([cCdwmqhy])|d)(.*)", display_format)
    unit = (stata_format[1] or "d").lower() if stata_format else None
    if spss_format in ("TIME", "DTIME", "MTIME"):
        return _convert_duration(value * 1e6, spss_format == "TIME")
    if stata_format and unit == "c" and re.fullmatch(r"[HhMS:.s]+", stata_format[2]):
        return _convert_duration(value * 1e3, True)
    if spss_format in ("DATETIME", "YMDHMS"):
        instants = _SPSS_EPOCH + _build_duration(value * 1e3)
    elif re.fullmatch("[AEJS]?DATE|QYR|MOYR|WKYR", spss_format):
        instants = (_SPSS_EPOCH + _build_duration(value * 1e3)).dt.date()
    elif unit == "c":
        instants = _STATA_EPOCH + _build_duration(value)
    elif unit == "d":
        instants = (_STATA_EPOCH + _build_duration(value * 86_400_000)).dt.date()
    elif unit == "w":  # every year has 52 weeks, from 1 January
        instants = pl.date(1960 + value // 52, 1, 1) + pl.duration(weeks=value % 52)
    elif unit in _MONTHS_PER_PERIOD:
        months = value * _MONTHS_PER_PERIOD[unit]
        instants = pl.date(1960 + months // 12, 1 + months % 12, 1)
    elif unit == "y":
        instants = pl.date(value, 1, 1)
    else:
        return column
    return pl.select(instants).to_series()


def _build_duration(milliseconds: pl.Expr) -> pl.Expr:
    return (milliseconds.round().cast(pl.Int64) * 1000).cast(pl.Duration("us"))


def _convert_duration(microseconds: pl.Expr, may_be_time: bool) -> pl.Series:
    """Durations, or times of day if `may_be_time` and all lie within one day."""
    counts = pl.select(microseconds.round().cast(pl.Int64)).to_series()
    if may_be_time and counts.is_between(0, _DAY_MICROSECONDS, closed="left").all():
        return (counts * 1000).cast(pl.Time)
    return counts.cast(pl.Duration("us"))
