"""Write columns as CSV, xlsx or Parquet, a partition at a time. No text becomes a formula."""

import datetime
import io
import math
import shutil
import tempfile
import traceback
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.execution.forking import call_in_new_process, is_polars_inherited
from mixsel.io import notation
from mixsel.io.cells import merge_encodings
from mixsel.io.writers.files import FilePath, check_output, write_atomically

if TYPE_CHECKING:
    import polars as pl

Columns = Mapping[str, Any]
"""Columns of equal length, as `mixsel.io.columns` defines them. None and NaN are missing values."""

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_EXCEL_MAX_ROWS = 1_048_576
_EXCEL_MAX_COLUMNS = 16_384
_EXCEL_MAX_CHARACTERS = 32_767
_FORMULA = r"^\s*[=+\-@]"
_QUANTITY = (
    r"^\s*[-+][0-9][0-9.,]*(?: ?[\pL°℃‰][\pL°℃‰²³/]*[23]?|(?: [0-9]+)+| days?,? [0-9:.+]+)\s*$"
)
"""-0.135 mm, +49 30 1234 or -1 day, 1:00:00: without an operator, these are not formulas."""
_DATE_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


@frozen(kw_only=True)
class CsvStyle:
    separator: str = ","
    decimal: str = "."
    encodings: Collection[str] = ()
    """Those of the input. They are read after the last row, so a stream may still add to them."""


class _ExactFloat(float):
    """XlsxWriter formats a number with 16 digits, whereas a float64 needs up to 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0")


def write_sheet(path: FilePath, columns: Columns) -> None:
    """Write `columns` in the format that the suffix of `path` names."""
    if is_polars_inherited():
        call_in_new_process(write_sheet, path, columns)
    else:
        write_partitions(path, [columns], [], CsvStyle())


def write_partitions(
    path: FilePath, partitions: Iterable[Columns], header: Sequence[str], style: CsvStyle
) -> None:
    """Write the rows of all `partitions`, which have the same columns, as one file.

    In CSV and xlsx, `header` replaces the first column names. It may have blanks and duplicates.
    """
    suffix = check_output(path, SUFFIXES).suffix.lower()
    remaining = iter(partitions)
    first = next(remaining)
    header = [*header, *list(first)[len(header) :]]
    partitions = chain([first], remaining)
    with write_atomically(path) as temporary:
        if suffix == ".xlsx":
            _write_xlsx(temporary, partitions, header)
        elif suffix == ".parquet":
            _write_parquet(temporary, partitions)
        else:
            separator = "\t" if suffix == ".tsv" else style.separator
            _write_csv(temporary, partitions, header, separator, style)


def _format_column(original: Any, decimal: str) -> "pl.Series":
    import polars as pl

    from mixsel.io.columns import convert_to_polars, format_cells, list_cells

    converted = convert_to_polars(original)
    if isinstance(converted, pl.Series) and converted.dtype != pl.Object:
        column = converted
    else:
        cells = [_format_cell(cell, decimal) for cell in list_cells(original)]
        column = pl.Series(cells, dtype=pl.String)
    if column.dtype.is_float():
        text = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return text.str.replace(".", decimal, literal=True)
    if column.dtype.is_numeric():
        return column.cast(pl.String).str.replace(".", decimal, literal=True)
    if column.dtype.is_temporal():
        return format_cells(column)
    is_text = column.dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum)
    text = column.cast(pl.String) if is_text else format_cells(column)
    candidates = text.filter(text.str.contains(_FORMULA)).unique()
    candidates = candidates.filter(~candidates.str.contains(_QUANTITY))
    if formulas := list(filter(notation.is_text, candidates)):
        # A spreadsheet reads a cell with a leading apostrophe as text.
        text = text.replace(formulas, ["'" + formula for formula in formulas])
    return text.replace("", None)


def _format_cell(cell: Any, decimal: str) -> str:
    text = notation.format_cell(cell)
    if isinstance(cell, float | Decimal):
        return text.replace(".", decimal)
    return text.lower() if isinstance(cell, bool) else text


def _write_csv(
    path: Path,
    partitions: Iterable[Columns],
    header: Sequence[str],
    separator: str,
    style: CsvStyle,
) -> None:
    import polars as pl

    def format_lines(columns: Iterable[Any]) -> str:
        frame = pl.DataFrame(
            {str(j): _format_column(c, style.decimal) for j, c in enumerate(columns)}
        )
        return frame.write_csv(include_header=False, separator=separator)

    header_line = format_lines([name] for name in header)
    is_ascii = True
    with path.open("w", encoding="utf-8", newline="") as file:
        for text in chain([header_line], (format_lines(c.values()) for c in partitions)):
            is_ascii &= text.isascii()
            file.write(text)
    encoding = merge_encodings(style.encodings)
    # Excel recognises UTF-16 and UTF-8 only by a byte-order mark.
    if encoding != "utf-8":
        with suppress(UnicodeEncodeError):
            _convert_encoding(path, "utf-16" if encoding.startswith("utf-16") else encoding)
            return
    if not is_ascii:
        _convert_encoding(path, "utf-8-sig")


def _convert_encoding(path: Path, encoding: str) -> None:
    """Rewrite the UTF-8 file `path` in `encoding`."""
    copy_path = path.with_suffix(".transcoded")
    try:
        with (
            path.open(encoding="utf-8", newline="") as source,
            copy_path.open("w", encoding=encoding, newline="") as copy,
        ):
            shutil.copyfileobj(source, copy)
        copy_path.replace(path)
    finally:
        copy_path.unlink(missing_ok=True)


def _write_parquet(path: Path, partitions: Iterable[Columns]) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    from mixsel.io.columns import convert_to_arrow

    tables = (
        pa.table({name: convert_to_arrow(column) for name, column in columns.items()})
        for columns in partitions
    )
    first = next(tables)
    # Floats rarely repeat, and trying a dictionary encoding on them takes most of the time.
    repeating = [column.name for column in first.schema if column.type != "double"]
    with ParquetWriter(path, first.schema, use_dictionary=repeating) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_xlsx(path: Path, partitions: Iterable[Columns], header: Sequence[str]) -> None:
    import xlsxwriter

    from mixsel.io.columns import list_cells

    columns: list[list[Any]] = [[] for _ in header]
    for partition in partitions:
        for cells, column in zip(columns, partition.values(), strict=True):
            cells.extend(list_cells(column))
    if len(columns) > _EXCEL_MAX_COLUMNS or any(len(c) >= _EXCEL_MAX_ROWS for c in columns):
        note = Note("writer.sheet_too_large", rows=_EXCEL_MAX_ROWS, columns=_EXCEL_MAX_COLUMNS)
        raise MixselError(note)
    # After an error on disk, XlsxWriter leaves its temporary files behind, and its zip file open.
    content = io.BytesIO()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        book = xlsxwriter.Workbook(content, {"constant_memory": True, "tmpdir": directory})
        _write_worksheet(book, header, columns)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            traceback.clear_frames(error.args[0].__traceback__)  # closes the zip file
            raise error.args[0] from None
    path.write_bytes(content.getbuffer())


def _write_worksheet(book: Any, header: Sequence[str], columns: Sequence[list[Any]]) -> None:
    sheet = book.add_worksheet()
    sheet.freeze_panes(1, 0)
    formats = {cls: book.add_format({"num_format": f}) for cls, f in _DATE_FORMATS.items()}
    bold = book.add_format({"bold": True})
    for j, (name, cells) in enumerate(zip(header, columns, strict=True)):
        max_length = max(len(str(cell)) for cell in [name, *cells[:50]])
        sheet.set_column(j, j, min(max(max_length, 8), 30) + 2)
        _write_text(sheet, 0, j, name, bold)
    for i, row in enumerate(zip(*columns, strict=True), 1):
        for j, cell in enumerate(row):
            if isinstance(cell, bool):
                sheet.write_boolean(i, j, cell)
            elif _is_excel_number(cell):
                sheet.write_number(i, j, _ExactFloat(cell))
            elif _is_excel_time(cell):
                cell_format = next(f for cls, f in formats.items() if isinstance(cell, cls))
                sheet.write_datetime(i, j, cell, cell_format)
            else:
                _write_text(sheet, i, j, notation.format_cell(cell))


def _is_excel_number(cell: Any) -> bool:
    """Whether `cell` is a finite float, or an exact number within Excel's 15 digits."""
    if type(cell) in (int, Decimal):
        return (
            Decimal(cell).is_finite()
            and abs(cell) < 1e15
            and Decimal(f"{float(cell):.15g}") == cell
        )
    return type(cell) is float and math.isfinite(cell)


def _is_excel_time(cell: Any) -> bool:
    """Excel has no time zones, negative durations, years before 1900 or units below 1 ms."""
    if isinstance(cell, datetime.timedelta):
        return cell.days >= 0 and not cell % datetime.timedelta(milliseconds=1)
    return (
        isinstance(cell, datetime.date | datetime.time)
        and getattr(cell, "year", 1900) >= 1900
        and getattr(cell, "tzinfo", None) is None
        and not (getattr(cell, "microsecond", 0) % 1000 or getattr(cell, "nanosecond", 0))
    )


def _write_text(sheet: Any, i: int, j: int, text: str, *cell_format: Any) -> None:
    if len(text) > _EXCEL_MAX_CHARACTERS:
        raise MixselError(Note("writer.cell_too_long", number=i))
    if text.startswith("<r>") and text.endswith("</r>"):
        # `write_string` would copy this into the file as markup.
        sheet.write_rich_string(i, j, text[:1], text[1:2], text[2:], *cell_format)
    elif text:
        sheet.write_string(i, j, text, *cell_format)
