"""Remove the rows that are not observations: footnotes, totals and trailing empty rows."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import chain, pairwise, repeat
from typing import Any

import polars as pl
from attrs import evolve

from mixsel.errors import Note
from mixsel.io import notation
from mixsel.io.cells import Cells
from mixsel.io.notation import drop_blanks, is_comment, is_number, is_text
from mixsel.io.settings import ReaderSettings

_TOTAL = (
    r"(?:grand |overall )?totals?|totale|sum|summe|gesamt|insgesamt|合計|総計|総数|全国|全体|計"
)
_SUMMARY = rf"{_TOTAL}|mean|average|avg|median|mittelwert|moyenne|平均値?|標準偏差"
_POSSIBLE_SUMMARY = rf"{_SUMMARY}|sd|se|sem|std|stdev|min|max|minimum|maximum|n|count"
"""Max is also a name and SD a state, so these mark a summary only next to another summary."""
_SUBTOTAL = r"(?i)^\s*(?:sub-?total|zwischensumme|sous-total|小計)\s*$"
_GROUP_TOTAL = rf"(?i)^(?:.*\s)?(?:{_TOTAL}|ergebnis|集計)\s*$|^(?:total|summe|somme)\s|計$"
"""A spreadsheet's label for the sum of a group, which may also be a product name."""
_TOTAL_PREFILTER = r"(?i)total|s[ou]mm?|gesamt|ergebnis|計|総数|全国|全体"
"""A cheap test that avoids the other patterns on most long tables."""
_FOOTNOTE = re.compile(r"[#*※(（]|(?:source|note|quelle|end of)|注|出典|資料|備考", re.IGNORECASE)
_SAMPLE_ROWS = 50
_BLOCK_ROWS = 2000
_MAX_SUMMARY_ROWS = 12
_STATISTICS = {"sum": 1e-4, "mean": 2e-3, "min": 0, "max": 0}
"""The relative tolerance of each."""


def trim_rows(cells: Cells, settings: ReaderSettings) -> Cells:
    """`cells` without empty rows, footnotes and summaries at either end, and with subtotals null.

    The notes give line numbers and no cell text, because they are saved with a result.
    """
    cells = _drop_repeated_headers(cells)
    if "subtotals" not in (*settings.keep, *settings.remembered.keep):
        cells = _mask_subtotals(cells)
    start = 0
    end = len(cells)
    if settings.last_row is None:
        end, footer_codes = _find_footer(cells)
        if footer_codes:
            fields = {"location": cells.locate_row(end), "number": cells.lines[end]}
            cells = cells.add_notes(Note(footer_codes[-1], count=len(footer_codes), **fields))
    if settings.first_row is None and end > 3 and _has_unique_label(cells.frame[:end], 0, _TOTAL):
        start = 1
        note = Note("reader.leading_total", location=cells.locate_row(0), number=cells.lines[0])
        cells = cells.add_notes(note)
    return cells.slice_rows(start, end)


def _drop_repeated_headers(cells: Cells) -> Cells:
    """Remove the copies of the lines above the data, which joining several exports leaves."""
    is_copy = pl.repeat(False, len(cells), eager=True)
    for row in reversed(cells.preamble):
        texts = [notation.format_cell(cell).strip() for cell in row]
        pairs = list(zip(cells.frame, chain(texts, repeat("")), strict=False))
        if not any(map(is_text, texts)) or any(
            is_text(t) for c, t in pairs if c.dtype.is_numeric()
        ):
            continue
        matches = ~is_copy
        if len(drop_blanks(row)) == 1 < len(pairs) - 1 and is_copy.any():
            # A title above a header may differ between the exports.
            matches &= is_copy.shift(-1, fill_value=False)
            pairs = [(column, text) for column, text in pairs if not text]
        for column, text in sorted(pairs, key=lambda pair: not pair[1]):
            if matches.any():
                stripped = column.cast(pl.String).fill_null("").str.strip_chars(' "\ufeff')
                matches &= stripped.str.to_lowercase() == text.strip('"').lower()
        is_copy |= matches
    if not is_copy.any():
        return cells
    location = cells.locate_row(is_copy.arg_true()[0])
    note = Note("reader.repeated_header", count=is_copy.sum(), location=location)
    return cells.select_rows((~is_copy).arg_true().to_list()).add_notes(note)


def _find_footer(cells: Cells) -> tuple[int, list[str]]:
    """The number of data rows, and the note code of each non-empty footer row from the last up."""
    frame = cells.frame
    end = frame.height
    sample = frame.head(max(1, min(_SAMPLE_ROWS, end // 2))).rows()
    codes: list[str] = []
    while end:
        row = frame.row(end - 1)
        if not any(str(cell).strip(" ,;\t\x1a\0") for cell in drop_blanks(row)):
            # A sheet's formatting may leave a million empty rows.
            block = frame[max(0, end - _BLOCK_ROWS) : end].cast(pl.String)
            has_content = block.select(pl.any_horizontal(pl.all().str.contains(r"[^\s,;\x1a\x00]")))
            end -= max(1, len(block) - 1 - max(has_content.to_series().arg_true(), default=-1))
            continue
        is_near_end = frame.height - end < _BLOCK_ROWS
        if end > 1 and is_near_end and _is_footnote(row, sample, _is_after_gap(cells, end - 1)):
            codes.append("reader.footnote")
        elif count := _count_detached_summaries(cells, end):
            codes += ["reader.summary_row"] * count
            end -= count - 1
        elif end > 3 and _has_trailing_summary(frame[:end], codes[-1:] == ["reader.summary_row"]):
            codes.append("reader.summary_row")
        else:
            break
        end -= 1
    return end, codes


def _is_after_gap(cells: Cells, index: int) -> bool:
    """Whether a blank line or empty row separates row `index` from the last row with a number."""
    indices = range(index - 1, max(0, index - _SAMPLE_ROWS) - 1, -1)
    above = next((i for i in indices if notation.has_number(cells.frame.row(i))), indices[-1])
    has_blank_line = cells.lines[index] - cells.lines[above] > index - above
    return has_blank_line or not all(map(drop_blanks, cells.frame[above + 1 : index].rows()))


def _has_unique_label(frame: pl.DataFrame, index: int, words: str) -> bool:
    """Whether row `index` is labelled with one of `words`, and no other row has that label."""
    pattern = re.compile(rf"(?:{words})\s*[:：]?(?:\s*\(.*\))?", re.IGNORECASE)
    for j, cell in enumerate(frame.row(index)):
        if isinstance(cell, str) and pattern.fullmatch(cell.strip()):
            return (frame.to_series(j) == cell).sum() == 1
    return False


def _is_footnote(row: Sequence[Any], sample: Sequence[Sequence[Any]], follows_gap: bool) -> bool:
    """Whether a last row is prose, as opposed to an observation with missing values."""
    cells = drop_blanks(row)
    if is_comment(row) or not is_text(cells[0]):
        return is_comment(row)
    j = list(row).index(cells[0])
    column = [other[j] for other in sample]
    is_numeric_column = 2 * sum(map(is_number, column)) > len(drop_blanks(column))
    text = str(cells[0]).strip()
    if is_numeric_column and re.fullmatch(r"\W?\d\S*", text):
        return False  # a mistyped number, which must be reported
    number_count = sum(map(is_number, row))
    max_count = max((sum(map(is_number, other)) for other in sample), default=0)
    has_missing_token = len(cells) > sum(map(is_text, row)) + number_count
    if 2 * number_count > max_count or not max_count or has_missing_token:
        return False
    is_marked = _FOOTNOTE.match(text) and not any(_FOOTNOTE.match(str(cell)) for cell in column)
    is_prose = len(text.split()) > max(2, 1 + max(len(str(cell).split()) for cell in column))
    # Beside a number, one sign of a misplaced row is not enough.
    return bool(is_marked) or is_prose or follows_gap + is_numeric_column > bool(number_count)


def _has_trailing_summary(frame: pl.DataFrame, precedes_summary: bool) -> bool:
    """Whether the last row is a total, a mean or another summary statistic."""
    has_neighbour = precedes_summary or _has_unique_label(frame, -2, _POSSIBLE_SUMMARY)
    if _has_unique_label(frame, -1, _POSSIBLE_SUMMARY if has_neighbour else _SUMMARY):
        return True
    row = frame.row(-1)
    has_numbers = sum(map(is_number, row)) > 1
    # In finely measured columns, no new observation ties with every extreme.
    is_fine = has_numbers and 2 * frame[-1000:, -1].n_unique() > len(frame[-1000:]) > 20
    if is_fine and any(_is_aggregate(row, frame[:-1], name) for name in ("min", "max")):
        return row not in frame[-1000:-1].rows()
    return (has_numbers or frame.height > 8) and _is_aggregate(row, frame[:-1])


def _count_detached_summaries(cells: Cells, end: int) -> int:
    """The number of last rows after a gap or without a label, if one is a column statistic."""
    frame = cells.frame
    has_label = is_text(frame.item(0, 0)) and is_text(frame.item(end // 2, 0))
    for i in range(end - 1, max(end - _MAX_SUMMARY_ROWS, 8), -1):
        is_after_gap = cells.lines[i] > cells.lines[i - 1] + 1 or not drop_blanks(frame.row(i - 1))
        is_unlabelled = has_label and not drop_blanks(frame[i:end].to_series().to_list())
        if is_after_gap or (is_unlabelled and frame.item(i - 1, 0)):
            rows = [row for row in frame[i:end].rows() if sum(map(is_number, row)) > 1]
            if any(_is_aggregate(row, frame[:i], name) for row in rows for name in _STATISTICS):
                return end - i
    return 0


def _flag_subtotals(frame: pl.DataFrame, labels: pl.Series) -> pl.Series:
    """Which rows are labelled subtotals, or are labelled totals and sum the rows above them."""
    is_labelled = labels.str.contains(_GROUP_TOTAL).fill_null(False)
    # Several groups are tested, since a chunk of a file may start inside the first.
    groups = pairwise([-1, *is_labelled.arg_true()[:4]])
    is_verified = is_labelled.sum() > 1 and any(
        _is_aggregate(frame.row(end), frame[previous + 1 : end], min_terms=2)
        for previous, end in groups
    )
    return labels.str.contains(_SUBTOTAL).fill_null(False) | (is_labelled & is_verified)


def _mask_subtotals(cells: Cells) -> Cells:
    """Set the cells of subtotal rows to null, so that the rows stay aligned with the input."""
    labels = next((column for column in cells.frame[:, :2] if column.dtype == pl.String), None)
    if labels is None or not labels.str.contains(_TOTAL_PREFILTER).any():
        return cells
    if not (is_subtotal := _flag_subtotals(cells.frame, labels)).any():
        totals = labels[1:-8].str.contains(rf"(?i)^(?:{_TOTAL})$").arg_true()
        if not len(totals):
            return cells
        return cells.add_notes(Note("reader.totals_used", location=cells.locate_row(totals[0] + 1)))
    location = cells.locate_row(is_subtotal.arg_true()[0])
    return evolve(
        cells,
        frame=cells.frame.select(pl.when(~pl.lit(is_subtotal)).then(pl.all())),
        load_original=cells.load_original or partial(dict, cells.frame.to_dict()),
    ).add_notes(Note("reader.subtotals", count=is_subtotal.sum(), location=location))


def _cast_to_float(column: pl.Series, decimal: str) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical):
        column = column.cast(pl.String).str.replace_all(notation.THOUSANDS_SEPARATORS[decimal], "")
        column = column.str.replace(",", ".", literal=True)
    return column.cast(pl.Float64, strict=False).drop_nulls()


def _is_aggregate(
    row: Sequence[Any], others: pl.DataFrame, statistic: str = "sum", min_terms: int = 4
) -> bool:
    """Whether each number in `row` is the `statistic` of its column in `others`, up to rounding.

    At least one must be a non-zero aggregate of `min_terms` non-zero values.
    """
    has_evidence = False
    for j, cell in enumerate(row):
        if not is_number(cell):
            continue
        for decimal in notation.find_decimal_marks(cell) if isinstance(cell, str) else ".":
            stated = notation.parse_number(cell, decimal)
            head = _cast_to_float(others.to_series(j).head(100), decimal)
            if statistic == "sum" and (head >= 0).all() and stated < 0.99 * float(head.sum()):
                continue
            values = _cast_to_float(others.to_series(j), decimal)
            computed = getattr(values, statistic)() or 0
            if abs(computed - stated) <= _STATISTICS[statistic] * abs(stated) + 1e-9:
                has_evidence |= (values != 0).sum() >= min_terms and stated != 0
                break
        else:
            return False
    return has_evidence
