"""Infer the field separator of a text file, and split its lines into cells."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import pairwise

from mixsel.errors import MixselError, Note
from mixsel.io import notation
from mixsel.io.inference.layout import SAMPLE_LINES, find_modal_width
from mixsel.io.notation import drop_blanks, has_number, is_comment, is_number

Rows = Sequence[Sequence[str]]

NO_SEPARATOR = "\x1f"
"""The separator of a file with one column."""
_TOKEN = re.compile(r'"(?:[^"]|"")*"(?!\S)|[^ \t]+')
_PHRASE = re.compile(r"[^ \t]+(?: [^ \t]+)*")
_RECORD = re.compile(r'(?:[^"\n]++|(?<![^,;|\t\n])"(?:[^"]{1,9999}+|""){0,99}+"|")*+\n')
"""A line, with the line breaks inside its quoted cells."""
# The default limit would reject a long cell, and the csv module has no per-reader setting.
csv.field_size_limit(max(csv.field_size_limit(), 2**24))


def split_rows(text: str, separator: str) -> list[list[str]]:
    """The cells of each line. A blank line has none; a quoted line break starts no line."""
    if separator == " ":
        return _split_aligned(text.split("\n"))
    # Spaces before a quote are skipped so that it opens a quoted cell; other spaces are data.
    skips_spaces = f'{separator} "' in text
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=skips_spaces)
    try:
        return [row if len(row) > 1 or row == [""] or drop_blanks(row) else [] for row in reader]
    except csv.Error as error:
        note = Note("reader.csv_syntax", line=reader.line_num, cause=str(error))
        raise MixselError(note) from None


def _split_aligned(lines: Sequence[str]) -> list[list[str]]:
    """Split at runs of spaces. If the columns are aligned, a cell may be empty or hold spaces."""
    lines = [line.expandtabs() for line in lines]
    tokens = [list(_TOKEN.finditer(line)) for line in lines]
    rows = [[_strip_quotes(token[0]) for token in line_tokens] for line_tokens in tokens]
    width = find_modal_width(list(filter(has_number, rows))[:1000])
    complete = [tokens[i] for i, row in enumerate(rows) if len(row) == width and has_number(row)]
    spans = [
        (min(token.start() for token in column), max(token.end() for token in column))
        for column in zip(*complete, strict=True)
    ]
    is_aligned = width > 1 and all(left[1] < right[0] for left, right in pairwise(spans))
    for i, line in enumerate(lines):
        if rows[i] and len(rows[i]) != width and not is_comment(rows[i]):
            phrases = _PHRASE.findall(line)
            if len(phrases) == width:
                rows[i] = phrases
            elif is_aligned and "  " in line:
                rows[i] = _assign_to_spans(tokens[i], spans)
            elif len(phrases) == 1 < width < len(rows[i]) and not has_number(rows[i]):
                rows[i] = [line.strip()]
    return rows


def _strip_quotes(token: str) -> str:
    is_quoted = len(token) > 1 and token[0] == token[-1] == '"'
    return token[1:-1].replace('""', '"') if is_quoted else token


def _assign_to_spans(
    tokens: Sequence[re.Match[str]], spans: Sequence[tuple[int, int]]
) -> list[str]:
    cells: list[list[str]] = [[] for _ in spans]
    for token in tokens:
        overlaps = [min(token.end(), end) - max(token.start(), start) for start, end in spans]
        cells[overlaps.index(max(overlaps))].append(_strip_quotes(token[0]))
    # Two spaces keep two numbers from being parsed as one with a thousands separator.
    return [("  " if all(map(is_number, cell)) else " ").join(cell) for cell in cells]


def _split_header(rows: Rows) -> tuple[Sequence[str], Rows]:
    """The row above the first number, and the rows that hold a number."""
    rows = [row for row in rows if not is_comment(row)]
    numeric = [i for i, row in enumerate(rows) if has_number(row)]
    return rows[numeric[0] - 1] if numeric and numeric[0] else [], [rows[i] for i in numeric]


def _score_split(rows: Rows) -> float:
    """The length of the numbers in rows of the modal width; doubled if the header has it too."""
    header, body = _split_header(rows)
    if (width := find_modal_width(body)) < 2:
        return 0.0
    cells = [cell for row in body if len(row) == width for cell in row]
    length = sum(len(cell) + 1 for cell in cells if is_number(cell))
    return length * (2 if len(header) == width else 1)


def _is_rectangular(rows: Rows) -> bool:
    """Whether the first row has several names, and every other row has as many cells."""
    rows = [row for row in rows if row]
    has_one_width = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return has_one_width and all(map(notation.is_text, rows[0]))


def _is_single_column(lines: Rows, rows: Rows, separator: str) -> bool:
    """Whether `lines` such as 1,5 or 12 345 are numbers that `separator` split into `rows`."""
    header, body = _split_header(rows)
    if len(_split_header(lines)[1]) < 0.9 * len(body):
        return False
    if header:
        has_row_names = [row[0] for row in body] == [str(i + 1) for i in range(len(body))]
        return len(header) == 1 and not (has_row_names and len(body) > 2)
    width = find_modal_width(body)
    is_ragged = sum(len(row) != width for row in body) > 0.1 * len(body)
    is_padded = any(re.match(notation.ZERO_PADDED, cell) for row in body for cell in row[1:])
    return separator == "," and (is_ragged or is_padded)


def slice_first_lines(text: str, min_lines: int, max_lines: int, max_characters: int) -> str:
    """Between `min_lines` and `max_lines` whole lines, not counting comments."""
    end = 0
    count = 0
    while count < max_lines and (count < min_lines or end < max_characters) and end < len(text):
        count += not text.startswith("#", end) or end > 4 * max_characters
        end = record.end() if (record := _RECORD.match(text, end)) else len(text)
    return text[:end]


def find_separator(head: str) -> str:
    """The separator that best splits the first lines of `head` into a table of numbers."""
    head = slice_first_lines(head, 12, SAMPLE_LINES, 2**14)
    if declaration := re.match(r'"?sep=(.)"?\n', head):
        return declaration[1]
    splits = {mark: split_rows(head, mark) for mark in "\t;,| " if mark in head}
    if any(_is_rectangular(rows) for mark, rows in splits.items() if mark != " "):
        splits.pop(" ", None)
    # Spaces also occur inside cells, so they must score clearly higher than another separator.
    scores = {
        mark: _score_split(rows) * (0.7 if mark == " " else 1) for mark, rows in splits.items()
    }
    if not any(scores.values()):
        if _split_header(split_rows(head, NO_SEPARATOR))[1]:
            return NO_SEPARATOR
        return max(NO_SEPARATOR + "\t;,|", key=head.count)
    best = max(scores, key=scores.__getitem__)
    if best in ", " and _is_single_column(split_rows(head, NO_SEPARATOR), splits[best], best):
        return NO_SEPARATOR
    return best
