"""Convert a column between libraries without changing a cell.

A column is a polars Series, a pyarrow or NumPy array, or a list of cells of any types.
"""

import datetime
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from mixsel.io.notation import format_cell

MAX_EXACT_INTEGER = 2**53
"""Above this, a float64 does not hold every integer."""
_DECIMAL_DIGITS = 38


def is_arrow_array(column: Any) -> bool:
    return type(column).__module__ == "pyarrow.lib"


def has_fixed_offset(arrow_type: Any) -> bool:
    """Whether `arrow_type` or a type in it has a time zone such as +05:30, which polars rejects."""
    return "tz=+" in str(arrow_type) or "tz=-" in str(arrow_type)


def has_wide_integers(column: Any) -> bool:
    """Whether `column` is a Series of integers that a float64 would round."""
    if not isinstance(column, pl.Series) or not column.dtype.is_integer():
        return False
    return bool((column.cast(pl.Float64).abs() >= MAX_EXACT_INTEGER).any())


def list_cells(column: Any) -> list[Any]:
    """The cells as Python objects, with None for NaN."""
    has_nanoseconds = getattr(getattr(column, "dtype", None), "time_unit", None) == "ns"
    if has_nanoseconds and find_spec("pandas"):  # only pandas' scalars hold nanoseconds
        column = column.to_arrow()
    elif isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        return list_cells(convert_to_arrow(column))
    elif isinstance(column, pl.Series):
        column = column.to_list()
    cells = column.to_pylist() if is_arrow_array(column) else column
    cells = (cell.item() if isinstance(cell, np.generic) else cell for cell in cells)
    return [None if isinstance(cell, float) and cell != cell else cell for cell in cells]


def format_cells(column: Any) -> pl.Series:
    return pl.Series([format_cell(cell) or None for cell in list_cells(column)], dtype=pl.String)


def extract_pandas_column(column: Any) -> Any:
    """A pandas Series or Index as a pyarrow array or, if it holds Python objects, as a list."""
    import pyarrow as pa

    values = getattr(column.dtype, "categories", column)
    if values.dtype != object or values is not column:
        with suppress(pa.ArrowException, TypeError):
            # Periods and intervals become extension types that only pandas can read.
            if not isinstance(pa.array(values[:0]).type, pa.BaseExtensionType):
                return pa.array(column, from_pandas=True)
    return list(np.where(column.isna(), None, column.astype(object)))


def _convert_to_one_type(column: Any) -> list[Any] | pl.Series:
    """The cells as a list of one type or, if no type holds them all, as text."""
    cells = list_cells(column)
    present = [cell for cell in cells if cell is not None]
    types = {(type(cell), getattr(cell, "tzinfo", None) is None) for cell in present}
    if types == {(int, True), (float, True)}:
        if all(abs(cell) < MAX_EXACT_INTEGER for cell in present if isinstance(cell, int)):
            return [None if cell is None else float(cell) for cell in cells]
        if all(isinstance(cell, int) or cell.is_integer() for cell in present):
            return [None if cell is None else int(cell) for cell in cells]
    return cells if len(types) <= 1 else format_cells(cells)


def convert_to_arrow(column: Any) -> Any:
    """`column` as a pyarrow array, which is text if no other type holds it. NaN becomes null."""
    import pyarrow as pa

    if is_arrow_array(column):
        return column
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        return pa.array(column, from_pandas=True)
    if isinstance(column, np.ndarray) and column.dtype.kind in "iufbU":
        column = pl.Series(column)
    if not isinstance(column, pl.Series) or column.dtype in (pl.Object, pl.Int128):
        column = _convert_to_one_type(column)
    if isinstance(column, pl.Series):
        return (column.fill_nan(None) if column.dtype.is_float() else column).to_arrow()
    first = next((cell for cell in column if cell is not None), None)
    arrow_types = [None]
    if type(first) is int:
        arrow_types = [pa.int64(), pa.uint64(), pa.decimal128(_DECIMAL_DIGITS)]
    elif isinstance(first, datetime.datetime) and hasattr(first, "nanosecond"):
        arrow_types = [pa.timestamp("ns", pa.scalar(first).type.tz), None]
    for arrow_type in arrow_types:
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(column, arrow_type)
    return format_cells(column).to_arrow()


def convert_to_polars(column: Any) -> Any:
    """`column` as a Series if polars has its type; otherwise unchanged."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "iufbU":
        return pl.Series(column)
    if is_arrow_array(column) and not has_fixed_offset(column.type):
        is_wide_decimal = getattr(column.type, "precision", 0) > _DECIMAL_DIGITS
        return column if is_wide_decimal else pl.Series(column)
    return column
