"""Matrices that stay whole: sparse matrices, wide arrays and columns of vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.model.projection import Matrix

if TYPE_CHECKING:
    import polars as pl

MIN_WIDE_COLUMNS = 64
"""A matrix with fewer columns becomes a dense float64 array."""


def is_sparse(data: Any) -> bool:
    """Whether `data` is a SciPy sparse matrix or array. It does not import SciPy."""
    return hasattr(type(data), "tocsr")


def is_matrix(data: Any) -> bool:
    """Whether `data` is sparse, or a plain numeric array of at least `MIN_WIDE_COLUMNS` columns."""
    if type(data) in (np.ndarray, np.memmap):
        return data.ndim == 2 and data.shape[1] >= MIN_WIDE_COLUMNS and data.dtype.kind in "fiub"
    return is_sparse(data)


def convert_matrix(data: Any) -> Matrix:
    """`data` as a C-ordered array or a canonical `csr_array` that shares no memory with it.

    A wide matrix is float32 if that type holds its values exactly.
    """
    if data.dtype.kind not in "fiub":
        raise MixselError(Note("reader.array_dtype", dtype=str(data.dtype)))
    if data.ndim > 2:
        raise MixselError(Note("reader.array_dimensions", dimensions=data.ndim))
    is_wide = data.ndim == 2 and data.shape[1] >= MIN_WIDE_COLUMNS
    dtype = np.float32 if is_wide and np.can_cast(data.dtype, np.float32) else np.float64
    if not (is_wide and is_sparse(data)):
        return np.ascontiguousarray(data.toarray() if is_sparse(data) else data, dtype)
    from scipy.sparse import csr_array

    matrix = csr_array(data.tocsr(), dtype=dtype, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def stack_matrices(matrices: Sequence[Matrix]) -> Matrix:
    """The rows of all `matrices`; sparse if any of them is."""
    if not any(map(is_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy.sparse import csr_array, vstack

    return vstack(list(map(csr_array, matrices)), format="csr")


def _is_present(cell: Any) -> bool:
    """pandas marks a missing cell with None or NaN."""
    return cell is not None and not (isinstance(cell, float) and np.isnan(cell))


def stack_vectors(cells: Any) -> "pl.Series | None":
    """Python cells that hold numeric vectors, as a polars Series; None for any other cells."""
    first = next(filter(_is_present, cells), None) if np.iterable(cells) else None
    if not isinstance(first, np.ndarray | list | tuple):
        return None
    present = list(filter(_is_present, cells))
    try:
        arrays = [np.asarray(cell) for cell in present]
    except ValueError:
        return None
    is_numeric = all(array.ndim == 1 and array.dtype.kind in "fiu" for array in arrays)
    if not is_numeric or max(map(len, arrays)) < 2:
        return None
    import polars as pl
    import pyarrow as pa

    is_null = ~np.array(list(map(_is_present, cells)))
    lengths = np.zeros(len(cells), dtype=np.int64)
    lengths[~is_null] = list(map(len, arrays))
    values = np.concatenate(arrays)
    values = values.astype(np.float32) if values.dtype == np.float16 else values
    offsets = np.concatenate([[0], lengths.cumsum()])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(is_null)))
