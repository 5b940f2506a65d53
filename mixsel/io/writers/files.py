"""Validate output paths, and write files atomically."""

import os
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mixsel.errors import MixselError, Note

FilePath = str | os.PathLike[str]

temporary_paths: set[Path] = set()
"""The files being written. A process that exits without unwinding must remove them."""


def check_output(
    path: FilePath, suffixes: Collection[str] = (), inputs: Iterable[FilePath] = ()
) -> Path:
    """Reject a `path` that is not writable, is one of `inputs`, or has none of `suffixes`."""
    path = Path(path).expanduser()
    if os.path.isdir(path):
        raise MixselError(Note("writer.is_directory", path=str(path)))
    if not os.path.isdir(path.parent):
        raise MixselError(Note("writer.no_directory", path=str(path), directory=str(path.parent)))
    exists = os.path.exists(path)
    if not os.access(path.parent, os.W_OK) or (exists and not os.access(path, os.W_OK)):
        raise MixselError(Note("writer.permission_denied", path=str(path)))
    input_paths = filter(os.path.exists, map(os.path.expanduser, inputs))
    if exists and any(map(path.samefile, input_paths)):
        raise MixselError(Note("writer.is_input", path=str(path)))
    if suffixes and path.suffix.lower() not in suffixes:
        raise MixselError(Note("writer.unknown_suffix", path=str(path), suffixes=list(suffixes)))
    return path


@contextmanager
def write_atomically(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    target = check_output(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}{Path(path).suffix}")
    temporary_paths.add(temporary)
    try:
        yield temporary
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        cause = error.strerror or str(error)
        raise MixselError(Note("writer.os_error", path=str(path), cause=cause)) from error
    finally:
        temporary.unlink(missing_ok=True)
        temporary_paths.discard(temporary)
