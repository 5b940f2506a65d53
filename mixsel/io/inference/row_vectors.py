"""Validate arguments that have one value per row: weights and reference classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.io.cells import locate_line
from mixsel.io.notation import format_cell
from mixsel.model.arrays import Array


def locate_array_row(row: int) -> Note:
    """The location of the row with this index in an array."""
    return locate_line(int(row) + 1, is_text_file=False)


def build_infinity_error(column: str, location: str) -> MixselError:
    """The error for an infinite value in `column`."""
    return MixselError(Note("reader.infinite", column=column, location=location))


def _convert_vector(vector: Any, row_count: int, argument: str, dtype: type) -> Array:
    try:
        array: Array = np.array(vector, dtype=dtype)
    except (TypeError, ValueError) as error:
        note = Note("reader.invalid_vector", argument=argument, cause=str(error))
        raise MixselError(note) from None
    if array.shape not in ((row_count,), (row_count, 1)):
        raise build_length_error(argument, array.shape, row_count)
    return array.reshape(row_count)


def build_length_error(argument: str, shape: tuple[int, ...], row_count: int) -> MixselError:
    return MixselError(Note("reader.vector_shape", argument=argument, shape=shape, rows=row_count))


def convert_weights(vector: Any, row_count: int, locate_row: Callable[[int], Note]) -> Array:
    """`vector` as (rows,) finite, non-negative floats."""
    weights = _convert_vector(vector, row_count, "weights", float)
    if (is_invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(is_invalid.argmax())
        if np.isnan(weights[row]):
            raise MixselError(Note("reader.missing_weight", location=locate_row(row)))
        value = format_cell(weights[row])
        raise MixselError(Note("reader.invalid_weight", location=locate_row(row), value=value))
    return weights


def convert_classes(vector: Any, row_count: int) -> Array:
    """`vector` as (rows,) text, with "" for a missing value."""
    cells = _convert_vector(vector, row_count, "truth", object)
    # The missing-value objects of pandas are recognised by their text, to avoid importing it.
    labels = ["" if str(cell) in ("<NA>", "NaT") else format_cell(cell) for cell in cells]
    return np.array(labels, dtype=str)
