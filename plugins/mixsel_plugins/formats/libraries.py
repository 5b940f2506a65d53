"""Import a format's optional library, and convert its exceptions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from mixsel.errors import MixselError, Note

MAX_CAUSE_LENGTH = 200


@contextmanager
def use_library(module: str, extra: str, file_format: str) -> Iterator[Any]:
    """Yield `module`. Its warnings are dropped, and its exceptions become MixselError."""
    try:
        library = import_module(module)
    except ImportError:
        note = Note("formats.needs_extra", format=file_format, module=module, extra=extra)
        raise MixselError(note) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            yield library
    except (MixselError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:MAX_CAUSE_LENGTH] or type(error).__name__
        raise MixselError(Note("reader.corrupt", format=file_format, cause=cause)) from error
