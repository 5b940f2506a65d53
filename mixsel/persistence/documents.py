"""Reading and writing the JSON file of a result or classifier."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mixsel.errors import MixselError, Note
from mixsel.io.writers.files import FilePath, write_atomically

FORMAT = 1
"""Raised when a key changes its meaning. Keys that are only added have defaults."""
SUFFIXES = (".json",)
MAX_DEPTH = 40


def write_document(path: FilePath, document: Mapping[str, Any]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def read_document(path: FilePath) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        note = Note("persistence.unreadable", path=path, cause=error.strerror)
        raise MixselError(note) from error
    except (ValueError, RecursionError) as error:
        raise MixselError(Note("persistence.invalid_json", path=path, cause=str(error))) from error
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise MixselError(Note("persistence.not_a_result", path=path))
    if document["format"] > FORMAT:
        raise MixselError(Note("persistence.newer_format", path=path, format=document["format"]))
    if document["format"] < 1 or not _is_within_limits(document):
        raise MixselError(Note("persistence.out_of_range", path=path))
    return document


@contextmanager
def report_damage(kind: str) -> Iterator[None]:
    """Convert an exception from structuring or validating a saved `kind` to a MixselError."""
    try:
        yield
    except MixselError:
        raise
    except KeyError as error:
        raise MixselError(Note("persistence.missing_key", kind=kind, key=str(error))) from error
    except (
        LookupError, TypeError, ValueError, AttributeError, ArithmeticError, AssertionError
    ) as error:  # fmt: skip
        raise MixselError(Note("persistence.damaged", kind=kind, cause=str(error))) from error


def require_valid(condition: Any, key: str) -> None:
    """Within `report_damage`, refuse the document's `key` unless `condition` holds."""
    if not condition:
        raise ValueError(Note("persistence.invalid_key", key=key))


def _is_within_limits(value: Any, depth: int = 0) -> bool:
    """Whether parsed JSON is at most MAX_DEPTH deep, and all its numbers are finite floats."""
    if isinstance(value, list) and set(map(type, value)) == {float}:
        return all(map(math.isfinite, value))
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return depth < MAX_DEPTH and all(_is_within_limits(child, depth + 1) for child in children)
    return not isinstance(value, int | float) or abs(value) <= sys.float_info.max
