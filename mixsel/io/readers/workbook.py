"""Spreadsheets: xlsx, xls, xlsb and ods."""

import io
from datetime import datetime, time
from functools import partial
from typing import Any

import polars as pl
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.io import column_names
from mixsel.io.cells import Cells, locate_line
from mixsel.io.inference.layout import find_layout
from mixsel.io.inference.summary_rows import trim_rows
from mixsel.io.notation import drop_blanks, has_number, is_comment, is_number, is_text
from mixsel.io.readers.frames import build_series
from mixsel.io.settings import ReaderSettings

_MIN_NUMERIC_ROWS = 5
"""A sheet with fewer rows of numbers may be a cover sheet."""
_MIN_DATA_ROWS = 30
_SAMPLE_ROWS = 1000
_CODEBOOK_HEADINGS = {"variable", "description", "unit", "min", "max", "mean", "sd"}


def read_workbook(content: bytes, settings: ReaderSettings) -> Cells:
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
        rows, notes = _select_sheet(book, settings.sheet)
    width = len(rows[0]) if rows else 0
    left = next((j for j in range(width) if drop_blanks([row[j] for row in rows])), 0)
    rows = [row[left:] for row in rows]
    layout = find_layout(rows, settings)
    body = dict(enumerate(rows[layout.start : settings.last_row], layout.start + 1))
    comments = [i for i, row in body.items() if is_comment(row) and len(drop_blanks(row)) == 1]
    if comments:
        location = locate_line(comments[0], is_text_file=False)
        notes.append(Note("reader.skipped_comments", count=len(comments), location=location))
    for line in comments:
        del body[line]
    columns = {
        name: [_normalise_cell(row[j]) for row in body.values()]
        for j, name in enumerate(column_names.deduplicate_names(layout.header))
    }
    cells = Cells(
        frame=pl.DataFrame([build_series(column).alias(name) for name, column in columns.items()]),
        header=layout.header,
        lines=list(body),
        named=layout.named,
        preamble=layout.preamble,
        notes=(*notes, *layout.notes),
        load_original=partial(dict, columns),
    )
    return trim_rows(cells, settings)


def _select_sheet(
    book: CalamineWorkbook, sheet: str | int | None
) -> tuple[list[list[Any]], list[Note]]:
    """The rows of `sheet`, or else of the first visible sheet that does not describe another."""

    def read_rows(name: str) -> list[list[Any]]:
        worksheet = book.get_sheet_by_name(name, load_merged_cells=False)
        rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
        return [[cell.value if type(cell) is CellError else cell for cell in row] for row in rows]

    worksheets = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    names = [entry.name for entry in worksheets]
    if sheet is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        by_name = column_names.find_name(sheet, names) if isinstance(sheet, str) else None
        if (name := by_name or by_number.get(str(sheet))) is None:
            hint = suggest_name(str(sheet), names)
            raise MixselError(Note("reader.unknown_sheet", name=sheet, hint=hint))
        return read_rows(name), []
    visible = [e.name for e in worksheets if e.visible == SheetVisibleEnum.Visible] or names
    best_name = ""
    best_rows: list[list[Any]] = []
    for name in visible:
        rows = read_rows(name)
        if not best_rows or _is_description(best_rows[:_SAMPLE_ROWS], rows[:_SAMPLE_ROWS]):
            best_name = name
            best_rows = rows
        if sum(map(has_number, best_rows[:_SAMPLE_ROWS])) > _SAMPLE_ROWS / 2:
            break
    if others := [name for name in visible if name != best_name]:
        return best_rows, [Note("reader.sheet_selected", name=best_name, others=others)]
    return best_rows, []


def _is_description(rows: list[list[Any]], other_rows: list[list[Any]]) -> bool:
    """Whether `rows` are a cover sheet, a codebook or a summary, and `other_rows` the data."""
    cells = [cell for row in rows for cell in drop_blanks(row)]
    if 3 * len(cells) > sum(len(drop_blanks(row)) for row in other_rows):
        count = sum(map(has_number, rows))
        is_cover = count < _MIN_NUMERIC_ROWS and len(rows) < _MIN_DATA_ROWS
        return is_cover and count < sum(map(has_number, other_rows))
    names = {cell for row in other_rows[:5] for cell in row if is_text(cell)}
    lists_names = 2 * sum(not names.isdisjoint(row) for row in rows) > len(rows)
    lists_names |= len({str(cell).lower() for cell in cells[:20]} & _CODEBOOK_HEADINGS) > 1
    return lists_names or len(rows) < _MIN_DATA_ROWS or 2 * sum(map(is_number, cells)) < len(cells)


def _normalise_cell(cell: Any) -> Any:
    if isinstance(cell, datetime) and cell.time() == time.min:
        return cell.date()
    return None if cell == "" else cell
