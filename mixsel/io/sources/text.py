"""Read a large text file in chunks of whole lines, in the format inferred from its head."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO

from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.io.cells import Cells
from mixsel.io.inference.summary_rows import trim_rows
from mixsel.io.readers import delimited, files
from mixsel.io.readers.encoding import detect_encoding
from mixsel.io.settings import ReaderSettings
from mixsel.plugin import ReaderInput

CHUNK_CHARACTERS = 2**23
PROBE_COUNT = 8
_MAX_QUOTED_LINES = 1000
"""A quotation mark that is still open after this many lines is treated as unpaired."""


def _inspect_file(
    path: Path, settings: ReaderSettings
) -> tuple[ReaderInput, delimited.TextFormat, str]:
    """The file, its format and its encoding."""
    source = files.describe_content(path, path.name, {})
    head = source.read_content(delimited.HEAD_BYTES)
    if b"\0" not in head:  # UTF-16 cannot be cut at a newline byte, and needs no cutting
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    text, encoding = delimited.decode_text(head, settings.encoding)
    return source, delimited.find_format(text[: text.rfind("\n") + 1], settings), encoding


def _read_block(stream: IO[str], size: int) -> str:
    """About `size` characters, up to the end of a line that is not inside a quoted cell."""
    parts = [stream.read(size), stream.readline(CHUNK_CHARACTERS)]
    if len(parts[1]) == CHUNK_CHARACTERS:
        raise MixselError(Note("stream.line_too_long", limit=CHUNK_CHARACTERS))
    quote_count = sum(part.count('"') for part in parts if '"' in part)
    while quote_count % 2 and len(parts) < _MAX_QUOTED_LINES:
        parts.append(stream.readline(CHUNK_CHARACTERS))
        quote_count += parts[-1].count('"')
    return "".join(parts)


def _iter_blocks(stream: IO[str], size: int) -> Iterator[tuple[str, bool]]:
    """Each block and whether it is the last. A short tail, such as a footer, joins the last."""
    blocks = iter(partial(_read_block, stream, size), "")
    for block, following in pairwise(chain(blocks, [""])):
        if len(following) < size:
            yield block + following, True
            return
        yield block, False


def iter_chunks(path: Path, settings: ReaderSettings, size: int | None = None) -> Iterator[Cells]:
    """The data rows in chunks of about `size` characters."""
    source, text_format, encoding = _inspect_file(path, settings)
    first_line = text_format.layout.start + 1
    line = first_line
    # While the text is ASCII, its encoding is unknown. Latin-1 passes the bytes through.
    head_lines = source.read_content(delimited.HEAD_BYTES).rpartition(b"\n")[0]
    is_deferred = not settings.encoding and encoding == "utf-8" and head_lines.isascii()
    is_detected = False
    with io.TextIOWrapper(source.open(), "latin-1" if is_deferred else encoding) as stream:
        try:
            for _ in range(text_format.layout.start):
                _read_block(stream, 0)
            for block, is_last in _iter_blocks(stream, size or CHUNK_CHARACTERS):
                if is_deferred and not block.isascii():
                    content = block.encode("latin-1")
                    encoding = encoding if is_detected else detect_encoding(content)
                    is_detected = True
                    block = content.decode(encoding)
                stop = settings.last_row
                last_line = stop if stop and line + block.count("\n") > stop else None
                cells = delimited.parse_lines(block, text_format, line, last_line)
                # `trim_rows` leaves a declared end alone, so only the file's own ends are trimmed.
                bounds = evolve(
                    settings,
                    first_row=settings.first_row if line == first_line else line,
                    last_row=stop if is_last else line,
                )
                yield trim_rows(delimited.record_encoding(cells, encoding, settings), bounds)
                if cells.lines:
                    line = cells.lines[-1] + 1
                if block.endswith("\n\n"):
                    line += len(block) - len(block.rstrip("\n")) - 1
                if last_line and line > last_line:
                    return
        except UnicodeError as error:
            note = Note("stream.decoding_failed", encoding=encoding, line=line, cause=str(error))
            raise MixselError(note) from None


def iter_probes(path: Path, settings: ReaderSettings) -> Iterator[Cells]:
    """The first lines and, since the rows may be sorted, later ones if the file is seekable."""
    head = next(iter_chunks(path, settings, delimited.HEAD_BYTES), None)
    if head is None:
        return
    yield head
    source, text_format, encoding = _inspect_file(path, settings)
    step = path.stat().st_size // PROBE_COUNT
    is_seekable = source.path and "utf-16" not in encoding
    if settings.last_row or not is_seekable or step <= 2 * delimited.HEAD_BYTES:
        return
    with source.open() as file:
        for offset in range(step, step * PROBE_COUNT, step):
            file.seek(offset)
            lines = file.read(delimited.HEAD_BYTES).partition(b"\n")[2].rpartition(b"\n")[0]
            # The offset may lie inside a quoted cell. A full pass reports any real error.
            with suppress(MixselError):
                text = delimited.decode_text(lines + b"\n", encoding)[0]
                cells = delimited.parse_lines(text, text_format, 1)
                if not cells.ragged_lines and cells.frame.schema == head.frame.schema:
                    yield evolve(
                        cells, row_locator=partial(_locate_in_input, cells, offset), notes=()
                    )


def _locate_in_input(cells: Cells, offset: int, row: int) -> Note:
    return Note("stream.location_after_byte", location=cells.locate_row(row), offset=offset)
