"""Open a path or standard input, decompress it, and attribute read errors to it."""

import io
import os
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.io import limits
from mixsel.io.column_names import suggest_nearest_name
from mixsel.io.readers import compression
from mixsel.plugin import ReaderInput

HEAD_BYTES = 2**12
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)


def describe_content(stored: Path | bytes, name: str, settings: Mapping[str, Any]) -> ReaderInput:
    """The ReaderInput of a file or its bytes. Only the head is read."""
    source = wrap_content(stored, _COMPRESSION_SUFFIX.sub("", name), settings)
    if not (signature := compression.SIGNATURE.match(source.head)):
        return source
    open_content = partial(compression.open_compressed, stored, signature.lastgroup)
    with report_corruption("compressed"), open_content() as stream:
        return evolve(source, path=None, head=stream.read(HEAD_BYTES), open_content=open_content)


def open_file(path: str | os.PathLike[str], settings: Mapping[str, Any]) -> ReaderInput:
    """The ReaderInput of a path or "-". Compressed content is loaded, within the size limits."""
    stored = _read_standard_input() if path == "-" else _resolve_file(path)
    source = describe_content(stored, "" if path == "-" else Path(path).name, settings)
    if source.path or (isinstance(stored, bytes) and stored.startswith(source.head)):
        return source
    compressed_size = len(stored) if isinstance(stored, bytes) else stored.stat().st_size
    content = io.BytesIO()
    with report_corruption("compressed"), source.open() as stream:
        while block := stream.read(2**22):
            limits.check_decompressed_size(content.tell() + len(block), compressed_size)
            content.write(block)
    return wrap_content(content.getvalue(), source.name, settings)


def wrap_content(stored: Path | bytes, name: str, settings: Mapping[str, Any]) -> ReaderInput:
    """The ReaderInput of a file or its bytes, which are not decompressed."""
    path = stored if isinstance(stored, Path) else None
    open_content: Any = (
        partial(io.BytesIO, stored) if isinstance(stored, bytes) else partial(stored.open, "rb")
    )
    with open_content() as stream:
        head = stream.read(HEAD_BYTES)
    return ReaderInput(
        name=name, path=path, head=head, open_content=open_content, settings=settings
    )


def _read_standard_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise MixselError(Note("reader.no_standard_input"))
    return sys.stdin.buffer.read()


def _resolve_file(path: str | os.PathLike[str]) -> Path | bytes:
    """The absolute path of a regular file, or the content of a pipe, which is not seekable."""
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        raise MixselError(Note("reader.is_directory"))
    if not file.exists():
        siblings = os.listdir(file.parent) if file.parent.is_dir() else []
        hint = suggest_nearest_name(file.name, siblings)
        raise MixselError(Note("reader.no_such_file", hint=hint))
    return file if file.is_file() else file.read_bytes()


def list_zip_members(content: bytes) -> list[str]:
    """The files in a zip archive. Raises MixselError if they exceed the size limits."""
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    # zipfile never returns more than a member's declared size.
    limits.check_decompressed_size(sum(member.file_size for member in members), len(content))
    return [m.filename for m in members if not m.is_dir() and "__MACOSX" not in m.filename]


def get_stamp(path: Path) -> tuple[int, int] | None:
    """A value that changes whenever the file does."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def report_corruption(file_format: str) -> Iterator[None]:
    """Convert a library's exception to MixselError. Those written in Rust may raise a panic."""
    try:
        yield
    except (MixselError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise MixselError(Note("reader.corrupt", format=file_format, cause=cause)) from error


@contextmanager
def annotate_errors(origin: str) -> Iterator[None]:
    """Name `origin` in a MixselError or OSError. A Note keeps its code and gains that field."""
    try:
        try:
            yield
        except OSError as error:
            cause = error.strerror or str(error)
            raise MixselError(Note("reader.os_error", cause=cause)) from error
    except MixselError as error:
        if "origin" not in error.fields:
            text = Note("reader.cannot_read", origin=origin, cause=error.note).rstrip()
            fields = {**error.fields, "origin": origin}
            error.args = (Note.from_text(text, error.code, "error", fields),)
        raise
