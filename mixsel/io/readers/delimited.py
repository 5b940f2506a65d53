"""Delimited text. The head determines a TextFormat, under which any whole lines can be parsed."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.io import limits, notation
from mixsel.io.cells import Cells, locate_line
from mixsel.io.column_names import deduplicate_names
from mixsel.io.inference.layout import Layout, find_layout
from mixsel.io.inference.summary_rows import trim_rows
from mixsel.io.notation import drop_blanks, is_comment
from mixsel.io.readers import dialect, files
from mixsel.io.readers.encoding import detect_encoding
from mixsel.io.readers.unsupported import reject_unsupported
from mixsel.io.settings import ReaderSettings
from mixsel.plugin import ReaderInput

HEAD_BYTES = 2**18
"""Text up to this size is split in Python, which tolerates more irregularities than polars."""
MAX_BUFFERED_BYTES = 2**23
"""A larger file is memory-mapped by polars, and read again if labels are written."""
_HEAD_LINES = 1000
_CANONICAL = re.compile(f"{notation.CANONICAL}|NA")


@frozen
class TextFormat:
    """Everything that is needed to parse the data lines of one file."""

    separator: str
    layout: Layout
    dtypes: Mapping[int, Any]
    """Float64 for each column whose first cells polars parses as the correct numbers."""
    compact_dtypes: Mapping[int, Any]
    """For a large file: Int16 for small integers, and Categorical for repeated text."""
    decimal: str | None


def read_delimited(source: ReaderInput, settings: ReaderSettings) -> Cells:
    reject_unsupported(source.head, source.name, bool(settings.encoding))
    is_mapped = source.path and source.path.stat().st_size > MAX_BUFFERED_BYTES
    content = source.path if source.path and is_mapped else source.read_content()
    head = source.read_content(HEAD_BYTES)
    whole_lines = head[: head.rfind(b"\n") + 1]
    cells = None
    if len(head) == HEAD_BYTES and whole_lines and b"\0" not in head and not settings.encoding:
        text, encoding = decode_text(whole_lines, None)
        if encoding.startswith("utf-8") and text.count("\n") == whole_lines.count(b"\n") > 20:
            cells = _parse_large(content, text, settings)
    if cells is None:
        text, encoding = decode_text(source.read_content(), settings.encoding)
        if len(text) > HEAD_BYTES:
            cells = _parse_large(
                text.encode(errors="replace"), _slice_head(text, settings), settings
            )
    if cells is None:
        text_format = find_format(text, settings)
        start = text_format.layout.start
        cells = _parse_irregular(text, text_format, start, start + 1, settings.last_row)
    return _check_ragged_lines(trim_rows(record_encoding(cells, encoding, settings), settings))


def parse_lines(
    text: str, text_format: TextFormat, line: int, last_line: int | None = None
) -> Cells:
    """The cells of whole data lines, of which the first has the number `line` in its file."""
    cells = None if last_line else _parse_regular(text.encode(), text_format, 0, line)
    if cells is None:
        cells = _parse_irregular(text, text_format, 0, line, last_line)
    return _check_ragged_lines(cells)


def decode_text(content: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, with \\n as its line ending, and the name of its encoding."""
    encoding = encoding or detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        cause = getattr(error, "reason", str(error))
        note = Note("reader.decoding_failed", encoding=encoding, line=line, cause=cause)
        raise MixselError(note) from None
    if text.count("\0", 0, 4096) > 0.1 * min(len(text), 4096):
        raise MixselError(Note("reader.nul_bytes"))
    if text.startswith("\ufeff") and encoding == "utf-8":
        encoding = "utf-8-sig"
    for line_ending in ("\r\r\n", "\r\n", "\r"):
        text = text.replace(line_ending, "\n")
    return text.removeprefix("\ufeff"), encoding


def record_encoding(cells: Cells, encoding: str, settings: ReaderSettings) -> Cells:
    """`cells` with their encoding, and a note if it was detected and is not UTF-8."""
    notes = cells.notes
    if not encoding.startswith("utf-8") and not settings.encoding:
        notes = (Note("reader.encoding", encoding=encoding), *notes)
    return evolve(cells, encoding=encoding, notes=notes)


def _slice_head(text: str, settings: ReaderSettings) -> str:
    start = max(settings.header or 0, settings.first_row or 0)
    return dialect.slice_first_lines(text, start + 20, start + _HEAD_LINES, HEAD_BYTES)


def find_format(text: str, settings: ReaderSettings) -> TextFormat:
    """The format of a file, from whole lines at its start."""
    head = _slice_head(text, settings)
    from_header = head.split("\n", max(settings.header or 1, 1) - 1)[-1]
    separator = settings.separator or dialect.find_separator(from_header)
    if separator == "," == settings.decimal and not settings.separator and '"' not in head:
        separator = dialect.NO_SEPARATOR
    rows = dialect.split_rows(head, separator)
    if re.match(r'"?sep=.', head):
        rows[0] = []
    layout = find_layout(rows, settings, separator)
    width = len(layout.header)
    body = [row for row in rows[layout.start :][: 3 + 600 // width] if not is_comment(row)]
    columns = [list(filter(None, column)) for column in zip_longest(*body)][:width]
    marks = {notation.find_decimal_marks(cell) for column in columns for cell in column}
    decimal = "." if "." in marks and "," not in marks else None
    kept = [entry.rpartition("=")[2].strip() for entry in settings.keep + settings.remembered.keep]
    has_point = settings.decimal != "," and "," not in marks and (decimal or separator == ",")
    dtypes = {}
    compact_dtypes: dict[int, Any] = {}
    # With typed columns, every NA becomes null.
    for j, column in enumerate([] if notation.find_missing_tokens(kept) else columns):
        if has_point and column and all(map(_CANONICAL.fullmatch, column)):
            dtypes[j] = pl.Float64
            compact_dtypes[j] = pl.Int16 if max(map(len, column)) < 3 else pl.Float64
        elif j > 1 and 2 * len(set(column)) < len(column):  # the first two may label rows
            compact_dtypes[j] = pl.Categorical
    return TextFormat(separator, layout, dtypes, compact_dtypes, decimal)


def _build_cells(text_format: TextFormat, frame: pl.DataFrame, lines: Sequence[int]) -> Cells:
    limits.check_shape(*frame.shape)
    return Cells(
        frame=frame,
        header=text_format.layout.header,
        lines=lines,
        named=text_format.layout.named,
        preamble=text_format.layout.preamble,
        notes=text_format.layout.notes,
        separator=text_format.separator,
        decimal=text_format.decimal,
    )


def _parse_large(content: Path | bytes, head: str, settings: ReaderSettings) -> Cells | None:
    """The cells of UTF-8 `content` that starts with `head`, or None if it is irregular."""
    try:
        text_format = find_format(head, settings)
    except MixselError:
        return None  # the table may start below `head`
    skip = text_format.layout.start
    if head.count("\n") < skip + 8 or settings.last_row or f'{text_format.separator} "' in head:
        return None
    # polars and Python count lines alike unless the preamble has a quoted line break.
    preamble = "\n".join(head.split("\n", skip)[:skip]) + "\n"
    if preamble.count('"') % 2 or len(dialect.split_rows(preamble, text_format.separator)) != max(
        skip, 1
    ):
        return None
    return _parse_regular(content, text_format, skip, skip + 1)


def _read_csv(
    content: Path | bytes, text_format: TextFormat, skip: int, dtypes: Mapping[int, Any]
) -> pl.DataFrame:
    names = deduplicate_names(text_format.layout.header)
    return pl.read_csv(
        content,
        has_header=False,
        separator=text_format.separator,
        skip_lines=skip,
        schema={name: dtypes.get(j, pl.String) for j, name in enumerate(names)},
        null_values="NA" if dtypes else None,
        glob=False,
    )


def _load_as_text(
    content: Path | bytes, text_format: TextFormat, skip: int, stamp: Any, row_filter: pl.Expr
) -> dict[str, Any]:
    if isinstance(content, Path) and stamp != files.get_stamp(content):
        raise MixselError(Note("reader.file_changed", path=str(content)))
    return _read_csv(content, text_format, skip, {}).filter(row_filter).to_dict()


def _parse_regular(
    content: Path | bytes, text_format: TextFormat, skip: int, line: int
) -> Cells | None:
    """The cells of UTF-8 lines as polars parses them, or None if `_parse_irregular` is needed."""
    if text_format.separator == " ":
        return None
    attempts = [text_format.compact_dtypes] if isinstance(content, Path) else []
    for dtypes in [*filter(None, [*attempts, text_format.dtypes]), {}]:
        try:
            frame = _read_csv(content, text_format, skip, dtypes)
            # polars silently pads blank and short lines with nulls.
            may_be_padded = frame.to_series(-1).has_nulls() and frame.width > 1
            lengths = _count_cells(content, text_format.separator, skip) if may_be_padded else None
        except pl.exceptions.PolarsError:
            continue
        first = frame.to_series(0)
        hashed = first.filter(first.str.starts_with("#")) if first.dtype == pl.String else first[:0]
        if any(is_comment([cell]) for cell in hashed):
            return None
        cells = _build_cells(text_format, frame, range(line, line + frame.height))
        row_filter = pl.lit(True)
        if lengths is not None:
            if len(lengths) != frame.height:
                return None
            has_cells = lengths > 0
            short = (has_cells & (lengths < frame.width)).arg_true()
            cells = evolve(
                cells,
                frame=frame.filter(has_cells),
                lines=(has_cells.arg_true() + line).to_list(),
                ragged_lines=dict(zip(short + line, lengths.gather(short), strict=True)),
            )
            row_filter = pl.lit(has_cells)
        if dtypes and len(cells) and not drop_blanks(cells.frame.row(-1)):
            continue  # only the text distinguishes a last row of NA from an empty one
        stamp = files.get_stamp(content) if isinstance(content, Path) else None
        load = partial(_load_as_text, content, text_format, skip, stamp, row_filter)
        return evolve(cells, load_original=load)
    return None


def _count_cells(content: Path | bytes, separator: str, skip: int) -> pl.Series:
    """An upper bound on the cell count of each line; 0 for a blank line."""
    lines = pl.read_csv(
        content,
        has_header=False,
        separator="\0",
        quote_char=None,
        skip_lines=skip,
        schema={"line": pl.String},
        truncate_ragged_lines=True,
        glob=False,
    ).to_series()
    counts = lines.str.count_matches(separator, literal=True)
    return (counts + ((counts > 0) | lines.str.contains(r"\S"))).fill_null(0)


def _parse_irregular(
    text: str, text_format: TextFormat, skip: int, line: int, last_line: int | None
) -> Cells:
    """The cells of lines that may include blank lines, comments and lines of another length."""
    names = deduplicate_names(text_format.layout.header)
    width = len(names)
    rows = {}
    comments = []
    ragged_lines = {}
    all_rows = dialect.split_rows(text.removesuffix("\n") + "\n", text_format.separator)[skip:]
    for number, row in enumerate(all_rows[: last_line and max(0, last_line - line + 1)], line):
        if is_comment(row):
            comments.append(number)
        elif row or width == 1:
            if len(row) != width and (len(row) < width or drop_blanks(row[width:])):
                ragged_lines[number] = len(row)
            rows[number] = row
    limits.check_shape(len(rows), width)
    if '"' in text:
        for number, row in rows.items():
            if any(_contains_data_line(cell, text_format) for cell in row if "\n" in cell):
                raise MixselError(Note("reader.unclosed_quote", line=number))
    columns = zip_longest(names, *(row[:width] for row in rows.values()))
    frame = pl.DataFrame([pl.Series(column[0], column[1:], pl.String) for column in columns])
    cells = evolve(_build_cells(text_format, frame, list(rows)), ragged_lines=ragged_lines)
    if not comments:
        return cells
    location = locate_line(comments[0], is_text_file=True)
    return cells.add_notes(Note("reader.skipped_comments", count=len(comments), location=location))


def _contains_data_line(cell: str, text_format: TextFormat) -> bool:
    rows = [line.split(text_format.separator) for line in cell.split("\n")[1:]]
    width = len(text_format.layout.header)
    return any(len(row) == width and notation.has_number(row) for row in rows)


def _check_ragged_lines(cells: Cells) -> Cells:
    """Reject lines whose cells cannot be assigned to columns, and add a note on short lines."""
    width = cells.frame.width
    lines = sorted(cells.ragged_lines.keys() & cells.lines) if cells.ragged_lines else []
    for line in lines:
        if (count := cells.ragged_lines[line]) > width or cells.separator == " ":
            raise MixselError(Note("reader.ragged_line", line=line, count=count, width=width))
    if lines:
        return cells.add_notes(Note("reader.short_lines", count=len(lines), line=lines[0]))
    return cells
