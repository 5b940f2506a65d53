"""Find the header and the first data line among the first lines of a text file or sheet."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any

from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.io import limits, notation
from mixsel.io.cells import locate_line
from mixsel.io.inference.cell_rules import is_word
from mixsel.io.inference.merged_headers import has_subheading_years, join_header_rows
from mixsel.io.notation import (
    drop_blanks,
    format_cell,
    has_number,
    is_blank,
    is_comment,
    is_number,
    is_text,
)
from mixsel.io.settings import ReaderSettings

Row = Sequence[Any]

SAMPLE_LINES = 120
_MAX_HEADER_ROWS = 6


@frozen(kw_only=True)
class Layout:
    """The structure of a table, as inferred from its first lines."""

    header: tuple[str, ...]
    """One name per column; "" where there is none."""
    named: bool
    start: int
    """The number of lines above the data."""
    preamble: Sequence[Row]
    """The last of those lines that are not blank."""
    notes: tuple[Note, ...]


def find_layout(
    rows: Sequence[Row], settings: ReaderSettings, separator: str | None = None
) -> Layout:
    """The header and the start of the data. `separator` is None for a sheet."""
    is_text_file = separator is not None
    declared_line = max(settings.header or 0, settings.first_row or 0)
    if declared_line > len(rows):
        location = locate_line(declared_line, is_text_file)
        raise MixselError(Note("reader.beyond_end", location=location, count=len(rows)))
    rows = rows[: min(settings.last_row or len(rows), _count_sample_rows(rows, declared_line))]
    start = settings.first_row - 1 if settings.first_row else settings.header or 0
    content = [i for i in range(start, len(rows)) if _has_content(rows[i])]
    if not content:
        raise MixselError(Note("reader.no_rows"))
    width = find_modal_width([rows[i] for i in content])
    header = settings.header - 1 if settings.header else None
    if settings.header is None:
        span = width if is_text_file else max(len(drop_blanks(rows[i])) for i in content)
        header, inferred_start = _infer_header(_mask_codes(rows, settings), span, is_text_file)
        if not settings.first_row:
            start = inferred_start
        elif (header or 0) >= start:
            header = None
    elif not settings.header and not settings.first_row:
        start = content[0]
    if header is not None and not drop_blanks(rows[header]):
        location = locate_line(header + 1, is_text_file)
        raise MixselError(Note("reader.empty_header", location=location))
    if header is not None and header >= start:
        raise MixselError(Note("reader.first_row_above_header"))
    while start < len(rows) and not _has_content(rows[start]):
        if header is not None and start == header + 1 and len(rows[start]) >= width:
            break  # a first data row of missing values is kept
        start += 1
    body = [row for row in rows[start:] if len(row) == width and not is_comment(row)]
    names = [""] * width if header is None else _parse_header(rows[header], body, width, separator)
    header_rows = [header]
    if header is not None and settings.header is None:
        if not settings.first_row and start == header + 1:
            start += has_subheading_years(rows[start:], names)
        names, header_rows = join_header_rows(names, rows[:start], header, body)
    notes = []
    if skipped := [i for i in range(start) if i not in header_rows and drop_blanks(rows[i])]:
        location = locate_line(skipped[0] + 1, is_text_file)
        notes.append(Note("reader.skipped_preamble", count=len(skipped), location=location))
    if settings.header is None and header is None:
        notes.append(Note("reader.no_header"))
    elif settings.header is None and has_number(names):
        location = locate_line((header or 0) + 1, is_text_file)
        notes.append(Note("reader.numeric_header", location=location))
    return Layout(
        header=tuple(names),
        named=header is not None,
        start=start,
        preamble=list(filter(drop_blanks, rows[:start]))[-_MAX_HEADER_ROWS:] if any(names) else [],
        notes=tuple(notes),
    )


def _count_sample_rows(rows: Sequence[Row], start: int) -> int:
    """How many rows to examine: enough to pass any preamble, but fewer if they are wide."""
    indices = (
        i for i in range(start, len(rows)) if has_number(rows[i]) and not is_comment(rows[i])
    )
    for count, i in enumerate(indices, 1):
        if count >= SAMPLE_LINES or (count >= 5 and count * len(rows[i]) > 5000):
            return i + 1
    return len(rows)


def _mask_codes(rows: Sequence[Row], settings: ReaderSettings) -> Sequence[Row]:
    """`rows` with NA for textual missing-value codes, which would look like names or units."""
    codes = {entry.rpartition("=")[2] for entry in (*settings.na, *settings.remembered.na)}
    words = set(filter(is_text, codes))
    return [["NA" if cell in words else cell for cell in row] for row in rows] if words else rows


def _has_content(row: Row) -> bool:
    return bool(drop_blanks(row)) and not is_comment(row)


def find_modal_width(rows: Sequence[Row]) -> int:
    """The most frequent length of the `rows` that hold a number or, if none does, of all."""
    counts = Counter(map(len, list(filter(has_number, rows)) or rows))
    width = max(counts, key=lambda length: (counts[length], length), default=0)
    limits.check_shape(0, width)
    return width


def _measure_extent(row: Row) -> int:
    """The length of `row` without its trailing blank cells."""
    return max((j + 1 for j, cell in enumerate(row) if not is_blank(cell)), default=0)


def _find_numeric_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that, from their first number down, have at least as many numbers as texts."""
    balances: dict[int, int] = {}
    for row in rows:
        for j, cell in enumerate(row):
            if is_number(cell):
                balances[j] = balances.get(j, 0) + 1
            elif j in balances and len(drop_blanks(row)) > 1 and is_text(cell):
                balances[j] -= 1
    return sorted(j for j, balance in balances.items() if balance >= 0)


def _select_cells(row: Row, columns: Sequence[int]) -> list[Any]:
    return [row[j] for j in columns if j < len(row)]


def _is_data_row(row: Row, numeric: Sequence[int]) -> bool:
    cells = _select_cells(row, numeric)
    number_count = sum(map(is_number, cells))
    texts = list(filter(is_text, cells))
    # A mistyped number must not turn its row into a header.
    typo_count = sum(re.match(r"\s*[-+<>~]?[.,]?\d", str(text)) is not None for text in texts)
    return number_count > 0 and number_count + typo_count >= len(texts)


def _is_numeric_header(
    row: Row, body: Sequence[Row], numeric: Sequence[int], location: Note
) -> bool:
    """Whether a first row of numbers, such as years or 0, 1, 2, holds the column names."""
    columns = [j for j in numeric if j < len(row) and is_number(row[j])]
    has_label = len(columns) < len(numeric) and any(map(is_text, _select_cells(row, numeric)))
    has_blank_corner = is_blank(row[0]) and bool(body) and not any(is_blank(r[0]) for r in body)
    values = [notation.parse_number(row[j]) for j in columns]
    steps = {round(b - a, 9) for a, b in pairwise(values)}
    if not all(re.fullmatch(r"\d{1,9}", format_cell(row[j]).strip()) for j in columns):
        is_grid = len(values) > 3 and len(steps) == 1 and 0 not in steps
        return is_grid and (has_label or has_blank_corner)
    is_monotone = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    are_years = is_monotone and all(1800 <= value <= 2200 for value in values)
    if has_label and (are_years or steps == {1} or (len(values) > 2 and len(steps) == 1)):
        return True
    if len(values) < 2 or not is_monotone or not body:
        return has_blank_corner and values == [0]
    atypical_count = sum(
        _is_atypical(value, notation.parse_numbers([r[j] for r in body if j < len(r)]))
        for j, value in zip(columns, values, strict=True)
    )
    is_equidistant = len(steps) == 1 and (len(values) > 2 or values == [0, 1])
    next_row = notation.parse_numbers(_select_cells(body[0], columns))
    is_next_irregular = len({b - a for a, b in pairwise(next_row)}) > 1
    if (are_years or is_equidistant) and (has_blank_corner or 2 * atypical_count > len(values)):
        return True
    if are_years and is_equidistant and is_next_irregular:
        return True
    if are_years and steps <= {1, -1, 5, 10}:
        number = location.fields["number"]
        raise MixselError(Note("reader.ambiguous_header", location=location, number=number))
    return False


def _is_atypical(integer: float, values: Sequence[float]) -> bool:
    """Whether `values` are mostly fractional, or lie more than their range away from `integer`."""
    low = min(values, default=integer)
    high = max(values, default=integer)
    is_fractional = sum(not value.is_integer() for value in values) > 0.8 * len(values)
    return is_fractional or not low - (high - low) <= integer <= high + (high - low)


def _find_first_data_row(rows: Sequence[Row], numeric: Sequence[int], width: int) -> int:
    """The index of the first row of numbers, after export metadata such as "Rows, 344"."""
    first = None
    may_be_preamble = True
    modal_length = find_modal_width(rows)
    for i, row in enumerate(rows):
        if is_comment(row) or not (cells := drop_blanks(row)):
            continue
        if _is_data_row(row, numeric):
            first = i if first is None else first
            is_title = len(cells) == 1 < width or len(row) != modal_length
            # Years may be merged cells above the names.
            below = [
                cell for other in rows[i + 1 : i + 2] for cell in _select_cells(other, numeric)
            ]
            is_title |= len(cells) < len(row) and sum(map(is_word, below)) > max(2, len(below) - 2)
            may_be_preamble &= is_title
            if not is_title and (len(cells) > 2 or not is_text(cells[0])):
                return first
        elif first is not None and _is_header_row(row, numeric, width):
            precedes_data = any(_is_data_row(other, numeric) for other in rows[i + 1 : i + 4])
            is_new_block = may_be_preamble or len(cells) > 2 or not drop_blanks(rows[i - 1])
            if precedes_data and is_new_block:
                first = None
                may_be_preamble = True
    return len(rows) if first is None else first


def _is_header_row(row: Row, numeric: Sequence[int], width: int) -> bool:
    cells = drop_blanks(row)
    if width == 1 or (len(cells) == 1 and len(row) == width == 2 and is_blank(row[0])):
        return bool(cells)
    omits_row_names = len(row) == len(cells) == width - 1
    covers_numbers = 2 * len(drop_blanks(_select_cells(row, numeric))) >= len(numeric)
    return any(map(is_text, cells)) and (omits_row_names or (covers_numbers and len(cells) > 1))


def _score_header(rows: Sequence[Row], i: int, numeric: Sequence[int]) -> tuple[int, ...]:
    """A sort key that ranks a row of names above units, group titles and catalogue codes."""
    cells = [format_cell(cell).strip() for cell in drop_blanks(rows[i])]
    names = [format_cell(cell).strip() for cell in drop_blanks(_select_cells(rows[i], numeric))]
    has_name = any(is_text(name) and not notation.UNIT.fullmatch(name) for name in names)
    code_count = sum(re.fullmatch(r"[A-Z]+\d{4,}", name) is not None for name in names)
    # Of two single cells the upper is a title; of two full rows the lower annotates the upper.
    position = i if len(cells) == 1 else -i
    return has_name, len(set(names)), len(set(cells)), 2 * code_count <= len(names), position


def _infer_header(rows: Sequence[Row], width: int, is_text_file: bool) -> tuple[int | None, int]:
    """The indices of the header, if there is one, and of the first data row."""
    content = [i for i, row in enumerate(rows) if _has_content(row)]
    numeric = _find_numeric_columns([rows[i] for i in content])
    if not numeric:
        header = next((i for i in content if 2 * len(drop_blanks(rows[i])) > width), content[0])
        if _compute_novelty(rows, header) < 0.5:
            return None, header
        return header, _skip_annotations(rows, header + 1, numeric)
    first = _find_first_data_row(rows, numeric, width)
    candidates = [i for i in content if i < first and _is_header_row(rows[i], numeric, width)]
    has_only_titles = (
        not candidates
        or not drop_blanks(rows[first - 1])
        or len(set(drop_blanks(rows[candidates[-1]]))) < width / 2
    )
    if first < len(rows) and has_only_titles:
        body = [rows[i] for i in content if i > first and _is_data_row(rows[i], numeric)]
        if _is_numeric_header(rows[first], body, numeric, locate_line(first + 1, is_text_file)):
            return first, first + 1
    if not candidates:  # numpy.savetxt writes its header as a comment
        comment = rows[first - 1] if first and is_comment(rows[first - 1]) else []
        has_names = len(comment) - (comment[:1] == ["#"]) == width or len(comment) == width > 1
        return (first - 1 if has_names and comment[0][0] == "#" else None), first
    above_numbers = {i: _select_cells(rows[i], numeric) for i in candidates}
    # A later row without text in the numeric columns is a data row of missing values.
    candidates[1:] = [i for i in candidates[1:] if any(map(is_word, above_numbers[i]))]
    if len(numeric) == 1:  # a single mistyped number would look like a second header
        candidates[1:] = [i for i in candidates[1:] if not _is_typo(rows, i, numeric[0])]
    # Next to a row of names, a row with numbers is a title or a data row.
    candidates = [i for i in candidates if not has_number(above_numbers[i])] or candidates[:1]
    last = candidates[-1]
    adjacent = [i for i in candidates if all(map(drop_blanks, rows[i:last]))]
    header = max(adjacent, key=lambda i: _score_header(rows, i, numeric))
    annotations = [i for i in content if last < i < first and _is_annotation(rows, i, numeric)]
    start = max([last, *annotations]) + 1
    # Flags for a few columns, below two rows of names and types.
    if header + 2 <= start == first - 1 and 2 * len(drop_blanks(rows[start])) <= width:
        start = first
    return header, _skip_annotations(rows, start, numeric)


def _compute_novelty(rows: Sequence[Row], i: int) -> float:
    """The share of row `i`'s text in categorical columns that never recurs, or NaN."""
    is_novel = []
    others = [row for row in rows[i : i + SAMPLE_LINES] if row[1:] != rows[i][1:]]
    for cell, *below in zip_longest(rows[i], *others):
        if is_text(cell) and 4 * len(set(drop_blanks(below))) <= len(drop_blanks(below)) > 10:
            is_novel.append(cell not in below)
    return sum(is_novel) / len(is_novel) if is_novel else math.nan


def _skip_annotations(rows: Sequence[Row], start: int, numeric: Sequence[int]) -> int:
    """The first row from `start` that is not question text above columns of categories."""
    for i in range(start, min(start + 3, len(rows))):
        is_short = len(drop_blanks(rows[i])) < 2 - bool(numeric)
        if (
            is_short
            or has_number(_select_cells(rows[i], numeric))
            or _compute_novelty(rows, i) != 1
        ):
            return i
    return min(start + 3, len(rows))


def _is_typo(rows: Sequence[Row], i: int, j: int) -> bool:
    cell = format_cell(rows[i][j]).strip()
    if notation.UNIT.fullmatch(cell):
        return False
    is_below_names = 1 < len(drop_blanks(rows[i])) <= len(drop_blanks(rows[i - 1]))
    return is_below_names or re.match(r"\W?\d", cell) is not None


def _is_annotation(rows: Sequence[Row], i: int, numeric: Sequence[int]) -> bool:
    """Whether row `i` is a Markdown rule, or gives the units of some columns or "-" for none."""
    cells = [format_cell(cell).strip() for cell in _select_cells(rows[i], numeric)]
    is_rule = all(re.fullmatch(r":?-{3,}:?", format_cell(c).strip()) for c in drop_blanks(rows[i]))
    is_unitless = set(drop_blanks(rows[i])) == {"-"} and not any(
        "-" in row for row in rows[i + 1 :]
    )
    has_unit = any(map(notation.UNIT.fullmatch, filter(is_text, cells)))
    return is_rule or is_unitless or (has_unit and not has_number(cells))


def _parse_header(row: Row, body: Sequence[Row], width: int, separator: str | None) -> list[str]:
    names = [" ".join(format_cell(cell).split()) for cell in row]
    if is_comment(row) and (names[0] != "#" or len(names) > width):
        names = names[1:] if names[0] == "#" else [names[0].lstrip("# "), *names[1:]]
    names = names[: max(width, _measure_extent(names))]
    extent = max(map(_measure_extent, body), default=0)
    if separator and len(names) == width - 1 == extent - 1:
        keys = [cells[0].strip() for cells in body]
        if len(set(keys)) == len(keys) and all(key.isdigit() or is_text(key) for key in keys):
            return ["", *names]  # R writes no name above its row names
    if separator == "," and len(names) < extent and not any("." in c for r in body for c in r):
        return names  # the commas may be decimal marks, so longer lines must be rejected
    return names + [""] * (width - len(names))
