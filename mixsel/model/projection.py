"""A linear map from many input columns to a few components, for dense or sparse rows."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from attrs import field, frozen

from mixsel.errors import MixselError, Note
from mixsel.model.arrays import Array
from mixsel.model.table import Table
from mixsel.model.transforms import Transform

Matrix = Any
"""A dense array or a `scipy.sparse.csr_array`."""
Normalisation = Literal["none", "length", "counts", "log"]

CHUNK_VALUES = 2**19
"""The number of stored values that are converted to float64 at a time."""
MAX_IMPUTATION_ITERATIONS = 30
IMPUTATION_TOLERANCE = 0.01
"""The relative change in a chunk's scores at which imputation stops."""
_MANTISSA_MASK = np.uint64(2**64 - 2**20)


@frozen(kw_only=True, eq=False)
class Projection:
    """A linear reduction: (values - offset) @ matrix, or normalised values @ matrix."""

    columns: tuple[str, ...]
    """The names of the d new columns."""
    offset: Array
    """(inputs,). Without `loadings`, a missing value counts as its offset."""
    matrix: Array
    """(inputs, d)."""
    input_columns: tuple[str, ...] = ()
    """Filled in by the pipeline."""
    transforms: Mapping[str, Transform] = field(factory=dict)
    """Applied to the input columns first. Filled in by the pipeline."""
    normalisation: Normalisation = "none"
    """Rows are scaled to unit length, or as counts to the sum `total` and then by log1p; "log"
    is log1p(values / `total`)."""
    total: float = 1.0
    loadings: Array | None = None
    """(d, inputs): values = offset + scores @ loadings + residual. With them, missing values are
    imputed, and results are reported in the input columns."""
    residuals: Array | None = None
    """(inputs,) the standard deviations of those residuals."""

    def project_table(self, table: Table) -> Array:
        """(rows, d); NaN for a row with no observed value."""
        scores = np.empty((table.values.shape[0], len(self.columns)))
        for span, values in iter_chunks(table, self.input_columns):
            values = apply_transforms(values, self.input_columns, self.transforms)
            scores[span] = self.project_values(values)
            incomplete = np.flatnonzero(np.isnan(scores[span, 0]))
            batch_count = -(-len(incomplete) * values.shape[1] // CHUNK_VALUES)
            for indices in np.array_split(incomplete, batch_count) if batch_count else ():
                scores[span][indices] = self.impute_rows(to_dense(values[indices]))[1]
        # BLAS rounds a row by its position, and equal rows must stay equal.
        scores.view(np.uint64)[:] &= _MANTISSA_MASK
        return scores

    def project_values(self, values: Matrix) -> Array:
        """The scores of transformed rows; NaN for an incomplete row."""
        if self.normalisation != "none":
            return np.asarray(normalise_rows(values, self.normalisation, self.total) @ self.matrix)
        if isinstance(values, np.ndarray):
            return np.asarray((values - self.offset) @ self.matrix)
        return np.asarray(values @ self.matrix - self.offset @ self.matrix)

    def impute_rows(self, values: Array) -> tuple[Array, Array]:
        """Dense transformed rows with each missing value at its reconstruction, and their scores.

        The fixed point is the least-squares fit of the scores to the observed values. Imputing
        means would shrink a row towards the centre, and so cluster rows by their missing values.
        """
        is_missing = np.isnan(values)
        filled = np.where(is_missing, self.offset, values)
        scores = self.project_values(filled)
        for _ in range(0 if self.loadings is None else MAX_IMPUTATION_ITERATIONS):
            np.copyto(filled, self.offset + scores @ self.loadings, where=is_missing)
            previous = scores
            scores = self.project_values(filled)
            if np.abs(scores - previous).sum() <= IMPUTATION_TOLERANCE * np.abs(scores).sum():
                break
        scores[is_missing.all(axis=1)] = np.nan
        return filled, scores

    def sample_inputs(self, scores: Array, rng: np.random.Generator) -> Array:
        """Rows in the user's units with these scores, and independent normal residuals."""
        assert self.loadings is not None
        assert self.residuals is not None
        means = self.offset + scores @ self.loadings
        return self.invert_transforms(rng.normal(means, self.residuals))

    def impute_table(self, table: Table) -> Array:
        """The table's input columns, with each missing value at its reconstruction."""
        chunks = []
        for _, sparse_or_dense in iter_chunks(table, self.input_columns):
            values = to_dense(sparse_or_dense)
            filled, _ = self.impute_rows(
                apply_transforms(values, self.input_columns, self.transforms)
            )
            chunks.append(np.where(np.isnan(values), self.invert_transforms(filled), values))
        return np.vstack(chunks)

    def invert_transforms(self, values: Array) -> Array:
        """Transformed rows (n, inputs) in the user's units."""
        values = values.copy()
        for j, name in enumerate(self.input_columns):
            if name in self.transforms:
                values[:, j] = self.transforms[name].invert_values(values[:, j])
        return values


def iter_chunks(table: Table, columns: tuple[str, ...]) -> Iterator[tuple[slice, Matrix]]:
    """The table's `columns` as float64, a span of rows at a time. Sparse values stay sparse."""
    values: Matrix = table.values
    indices = None
    if columns != table.columns:
        index_by_name = {name: j for j, name in enumerate(table.columns)}
        indices = np.array([index_by_name[name] for name in columns])
    for span in iter_spans(values):
        chunk = values[span] if indices is None else values[span][:, indices]
        yield span, chunk.astype(np.float64, copy=False)


def iter_spans(values: Matrix) -> Iterator[slice]:
    """Consecutive spans of rows that hold about `CHUNK_VALUES` stored values each."""
    n = values.shape[0]
    size = max(CHUNK_VALUES * n // max(values.size, 1), 1)
    return (slice(start, min(start + size, n)) for start in range(0, n, size))


def sum_squares(values: Matrix, axis: Literal[0, 1]) -> Array:
    """The sums of squares along `axis`, with no temporary copy of a dense array."""
    if isinstance(values, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i" if axis else "ij,ij->j", values, values))
    return np.asarray(replace_values(values, values.data**2).sum(axis=axis))


def to_dense(values: Matrix) -> Array:
    return values if isinstance(values, np.ndarray) else np.asarray(values.toarray())


def get_stored_values(values: Matrix) -> Array:
    """A dense array itself, or the explicit entries of a sparse one. It is a view."""
    return values if isinstance(values, np.ndarray) else np.asarray(values.data)


def replace_values(values: Matrix, stored: Array) -> Matrix:
    """The matrix with the sparsity pattern of `values` and the entries `stored`."""
    if isinstance(values, np.ndarray):
        return stored
    return type(values)((stored, values.indices, values.indptr), shape=values.shape)


def scale_values(values: Matrix, factors: Array, axis: int) -> Matrix:
    """A copy with each row (`axis` 0) or column (`axis` 1) multiplied by its factor."""
    factors = factors.astype(values.dtype)
    if isinstance(values, np.ndarray):
        return values * (factors if axis else factors[:, None])
    stored = factors[values.indices] if axis else factors.repeat(np.diff(values.indptr))
    return replace_values(values, np.multiply(stored, values.data, out=stored))


def normalise_rows(values: Matrix, normalisation: Normalisation, total: float) -> Matrix:
    """See `Projection.normalisation`. A row of zeros is unchanged."""
    if normalisation == "none":
        return values
    if normalisation == "log":
        values = values / total
    else:
        is_counts = normalisation == "counts"
        sizes = abs(values).sum(axis=1) if is_counts else np.sqrt(sum_squares(values, 1))
        values = scale_values(values, total / np.where(sizes == 0, 1, sizes), 0)
    if normalisation != "length":
        stored = get_stored_values(values)
        np.log1p(np.maximum(stored, 0), out=stored)  # an imputed count may be negative
    return values


def apply_transforms(
    values: Matrix, columns: tuple[str, ...], transforms: Mapping[str, Transform]
) -> Matrix:
    """`values` with each named column transformed. The input is not modified."""
    if not transforms:
        return values
    is_dense = isinstance(values, np.ndarray)
    values = values.copy() if is_dense else values.tocsc()
    for j, name in enumerate(columns):
        if (transform := transforms.get(name)) is None:
            continue
        if not is_dense and (transform.form == "log" or transform.origin):
            raise MixselError(Note("preprocessing.sparse_transform", transform=str(transform)))
        column = values[:, j] if is_dense else values.data[values.indptr[j] : values.indptr[j + 1]]
        column[:] = transform.transform_values(column, name)
    return values if is_dense else values.tocsr()
