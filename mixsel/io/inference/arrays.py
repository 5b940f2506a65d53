"""Arrays and lists. No column role is inferred for them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.io import notation
from mixsel.io.column_names import group_codes_by_column
from mixsel.io.inference.row_vectors import build_infinity_error, locate_array_row
from mixsel.io.settings import ReaderSettings
from mixsel.model.arrays import Array


def convert_array(data: Any) -> Array:
    """`data` as integers or float64, (rows,) or (rows, columns). It is copied only if necessary."""
    try:
        array = np.asarray(data)
    except ValueError:
        raise MixselError(Note("reader.ragged_rows")) from None
    if array.ndim == 0:
        raise MixselError(Note("reader.unsupported_object", type=type(data).__name__))
    if array.ndim > 2:
        raise MixselError(Note("reader.array_dimensions", dimensions=array.ndim))
    if array.dtype.kind not in "fiubOUS":
        raise MixselError(Note("reader.array_dtype", dtype=str(array.dtype)))
    try:
        dtype = {"i": None, "u": None, "b": np.int8}.get(array.dtype.kind, np.float64)
        values = np.ascontiguousarray(array, dtype=dtype)
    except (TypeError, ValueError, OverflowError):
        values = _convert_elements(array)
    if type(data) is not np.ndarray and isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, values)
    return values


def _convert_elements(array: Array) -> Array:
    values = np.full(array.shape, np.nan)
    for index, cell in np.ndenumerate(array):
        try:
            values[index] = cell
        except (TypeError, ValueError, OverflowError):
            if str(cell).strip().lower() not in notation.MISSING_TOKENS:
                column = f"x{index[1] + 1 if len(index) > 1 else 1}"
                fields = {
                    "cell": notation.shorten_cell(cell),
                    "location": locate_array_row(index[0]),
                }
                raise MixselError(Note("reader.text_in_array", column=column, **fields)) from None
    return values


@frozen(kw_only=True, eq=False, repr=False)
class ArrayColumns:
    """The ColumnData of an array (rows, columns)."""

    original: Array
    values: Array
    """`original`, with NaN for the declared missing-value codes."""
    names: list[str]
    locate_row: Callable[[int], Note]
    notes: tuple[Note, ...] = ()

    @cached_property
    def indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @classmethod
    def from_array(
        cls,
        array: Array,
        names: Sequence[str],
        settings: ReaderSettings,
        locate_row: Callable[[int], Note] = locate_array_row,
    ) -> Self:
        values = array
        if settings.na or settings.remembered.na:
            values = array.astype(np.float64)
            codes = group_codes_by_column(settings.na, settings.remembered.na, names, "--na")
            for column, name in zip(values.T, names, strict=True):
                column[np.isin(column, notation.parse_numbers(codes[name]))] = np.nan
        return cls(original=array, values=values, names=list(names), locate_row=locate_row)

    def get_source(self) -> dict[str, Array]:
        return dict(zip(self.names, self.original.T, strict=True))

    def get_quantities(self, name: str) -> Array:
        return self.values[:, self.indices[name]].astype(np.float64, copy=False)

    def get_censoring(self, name: str) -> None:
        return None

    def get_declared_type(self, name: str) -> None:
        return None

    def stack_numbers(self, names: Sequence[str]) -> Array:
        values = self.values
        if names != self.names:
            indices = [self.indices[name] for name in names]
            is_row_major = values.flags.c_contiguous
            values = values.take(indices, axis=1) if is_row_major else values[:, indices]
        if np.isinf(values).any():
            row, j = np.argwhere(np.isinf(values))[0]
            raise build_infinity_error(names[j], self.locate_row(int(row)))
        return values if values.dtype.kind == "f" else values.astype(np.float64)

    def factorise_column(self, name: str, as_text: bool = False) -> tuple[list[str], Array]:
        column = self.get_quantities(name) + 0.0  # -0.0 becomes 0.0
        distinct, indices = np.unique(column, return_inverse=True)
        return [notation.format_cell(value) for value in distinct], indices
