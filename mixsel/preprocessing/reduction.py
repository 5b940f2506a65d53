"""The preprocessor `reduction`: a wide table's principal components replace its columns."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Preparation, Projection, RowSource, Table
from mixsel.model.projection import (
    Matrix,
    Normalisation,
    get_stored_values,
    iter_spans,
    normalise_rows,
    replace_values,
    scale_values,
    sum_squares,
    to_dense,
)
from mixsel.model.transforms import Transform
from mixsel.plugin import Pilot, Preprocessed, Preprocessor, Procedure, option
from mixsel.preprocessing.principal_axes import find_principal_axes
from mixsel.preprocessing.wide_sample import WideSample, draw_wide_sample

MAX_COMPONENTS = 50
ROWS_PER_COMPONENT = 12
MIN_POOLED_ROWS = 5
"""An axis or a mean of fewer rows would disclose them."""
MAX_LEVERAGE = 0.5
"""A row with more is most of an axis: it hides the clusters, and the axis would disclose it."""
MAX_FIT_ROUNDS = 4
UNIT_LENGTH_TOLERANCE = 0.01
MAX_COUNT_SHARE = 0.25
"""Of all counts, in one column. A larger share indicates a quantity in other units."""
MIN_LOG_GAIN = 0.15
"""Log-likelihood for each value; a lognormal with sigma near 0.5 gains this much."""
TRIMMED_SHARE = 0.02
"""Of the rows: those with the largest values, which the test for a lognormal ignores."""
MAX_RANGE_RATIO = 4.0
"""Of the upper decile of the columns' ranges to their median, if the columns share a unit."""


class Reduced(NamedTuple):
    projection: Projection
    notes: tuple[Note, ...]
    incomplete_rows: int


@frozen(kw_only=True)
class Reduction(Preprocessor):
    """Replace many columns with the principal components that exceed noise."""

    name = "reduction"

    min_columns: int = option(64, "A table with fewer columns is not reduced.", at_least=1)
    exact_columns: int = option(
        0, "If k is requested, a tall table of up to this many columns is not reduced.", at_least=0
    )
    max_components: int = option(
        MAX_COMPONENTS, "The maximum number of components; a requested k may raise it.", at_least=1
    )
    standardise: bool | None = option(
        None, "Whether to standardise the columns first; by default, if their units differ."
    )
    normalisation: Normalisation | None = option(
        None, "How each row is scaled first; by default, as the values suggest."
    )

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        """The pipeline has called `reduce_source` already, since profiles are made per column."""
        return Preprocessed(preparation)

    def adapt_to_k(self, max_k: int | None, row_count: int) -> "Reduction":
        """The reduction for a requested k. The means of k clusters span k - 1 dimensions.

        With fewer rows than columns, the range of an unreduced covariance would disclose the rows.
        """
        if max_k is None:
            return self
        return evolve(
            self,
            min_columns=max(self.min_columns, min(self.exact_columns + 1, row_count)),
            max_components=max(self.max_components, min(2 * max_k, MAX_COMPONENTS)),
        )

    def accepts_table(self, table: Table, procedure: Procedure) -> bool:
        """Whether the table is wide or sparse, and its components suit the families."""
        is_wide = len(table.columns) >= self.min_columns or not isinstance(table.values, np.ndarray)
        has_categories = any(c.is_categorical and c.role == "indicator" for c in table.schema)
        is_affine = all(family.invariance == "affine" for family in procedure.families)
        return is_wide and is_affine and not has_categories

    def reduce_source(
        self,
        source: RowSource,
        columns: tuple[str, ...],
        transforms: Mapping[str, Transform],
        seed: int,
    ) -> Reduced:
        sample = draw_wide_sample(source, columns, transforms, seed)
        n, d = sample.values.shape
        if n < 2:
            has_rows = sample.weights.sum() > 1
            code = "preprocessing.no_columns" if has_rows else "preprocessing.too_few_rows"
            raise MixselError(Note(code, count=n))
        values = sample.values
        is_missing = np.isnan(get_stored_values(values))
        normalisation = self.normalisation or _infer_normalisation(values)
        _fill_with_means(values, is_missing)
        weights = sample.weights / sample.weights.max()
        for round_index in range(MAX_FIT_ROUNDS):
            is_kept = weights > 0
            rows = values if is_kept.all() else values[is_kept]
            projection, leverages, is_standardised = self._fit_projection(
                rows, weights[is_kept] / weights.sum(), normalisation
            )
            dominant = np.flatnonzero(is_kept)[leverages > MAX_LEVERAGE]
            should_impute = round_index < 2 and is_missing.ndim == 2 and is_missing.any()
            for span in iter_spans(values) if should_impute else ():
                incomplete = np.where(is_missing[span], np.nan, values[span])
                values[span] = projection.impute_rows(incomplete)[0]
            if 0 < len(dominant) <= is_kept.sum() - MIN_POOLED_ROWS:
                weights[dominant] = 0
            elif not should_impute:
                break
        projection = _conceal_rows(projection, sample, rows)
        notes = [Note("preprocessing.reduced", columns=d, count=len(projection.columns))]
        if normalisation == "log":
            notes.append(Note("preprocessing.logs"))
        elif normalisation != "none":
            is_counts = normalisation == "counts"
            notes.append(Note("preprocessing.counts" if is_counts else "preprocessing.directions"))
        if is_standardised:
            notes.append(Note("preprocessing.standardised_for_reduction"))
        if sample.incomplete:
            notes.append(Note("preprocessing.incomplete_used", count=sample.incomplete))
        return Reduced(projection, tuple(notes), sample.incomplete)

    def _fit_projection(
        self, values: Matrix, shares: Array, normalisation: Normalisation
    ) -> tuple[Projection, Array, bool]:
        """The projection of complete rows, their leverages, and whether it standardises columns."""
        total = float(max(np.median(values.sum(axis=1)), 1)) if normalisation == "counts" else 1.0
        if normalisation == "log":
            stored = get_stored_values(values)
            total = float(stored.min(initial=np.inf, where=stored > 0))
        normalised = normalise_rows(values, normalisation, total)
        ranges = _compute_ranges(normalised)
        if not ranges.any():
            raise MixselError(Note("preprocessing.no_columns"))
        median, decile = np.quantile(ranges[ranges > 0], [0.5, 0.9])
        is_standardised = self.standardise
        if is_standardised is None:
            is_standardised = normalisation == "none" and decile > MAX_RANGE_RATIO * median
        rows = _convert_to_unit_range(normalised, shares, ranges)
        units = np.minimum(ranges, ranges.max() if self.standardise is False else 10 * decile)
        if is_standardised:
            units = 1 / np.sqrt(_compute_variances(rows, shares)).clip(1e-6)
        rows = scale_values(rows, units / units.max(), 1)
        del normalised
        n = 1 / (shares @ shares)
        max_count = max(min(round(math.log2(n)), int(n) // 4), int(n) // ROWS_PER_COMPONENT, 1)
        axes = find_principal_axes(rows, shares, min(max_count, self.max_components))
        del rows
        factors = np.divide(units, ranges, out=np.zeros(len(ranges)), where=ranges > 0)
        projection = Projection(
            columns=tuple(f"PC{j + 1}" for j in range(axes.matrix.shape[1])),
            offset=shares @ values,
            matrix=axes.matrix * factors[:, None],
            normalisation=normalisation,
            total=total,
        )
        leverages = (axes.basis**2).sum(axis=1)
        return _add_loadings(projection, values, shares), leverages, bool(is_standardised)


def _infer_normalisation(values: Matrix) -> Normalisation:
    """Counts have no common upper bound, unlike pixels and ratings, which are integers too."""
    with np.errstate(over="ignore"):
        lengths = np.sqrt(sum_squares(values, 1))
    lengths = lengths[lengths > 0]  # without empty and incomplete rows
    if len(lengths) and np.abs(lengths - 1).max() < UNIT_LENGTH_TOLERANCE:
        return "length"
    chunks = (get_stored_values(values[span]) for span in iter_spans(values))
    if any((stored < 0).any() or (stored > np.floor(stored)).any() for stored in chunks):
        return "log" if _is_lognormal(values) else "none"
    if np.isnan(get_stored_values(values)).any():
        values = replace_values(values, np.nan_to_num(get_stored_values(values)))
    maxima = to_dense(values.max(axis=0)).ravel()
    sums = values.sum(axis=0)
    is_unbounded = maxima.any() and np.quantile(maxima[maxima > 0], 0.75) <= maxima.max() / 2
    return "counts" if is_unbounded and sums.max() < MAX_COUNT_SHARE * sums.sum() else "none"


def _is_lognormal(values: Matrix) -> bool:
    """Whether all values are positive, and a lognormal fits most columns better than a normal."""
    if not isinstance(values, np.ndarray) or (values <= 0).any():
        return False
    rows = values[next(iter_spans(values))].astype(np.float64)
    # A few outlying rows would inflate every column's standard deviation.
    order = np.nanmean(np.log(rows), axis=1).argsort()
    rows = rows[order[: len(rows) - int(TRIMMED_SHARE * len(rows))]]
    rows = rows[:, (~np.isnan(rows)).any(axis=0)]
    rows /= np.nanmax(rows, axis=0)
    logs = np.log(rows)
    spreads = np.nanstd(logs, axis=0) * np.exp(np.nanmean(logs, axis=0) + MIN_LOG_GAIN)
    return bool((np.nanstd(rows, axis=0) > spreads).mean() > 0.5)


def _fill_with_means(values: Matrix, is_missing: Array) -> None:
    """Replace the stored values at `is_missing` with their columns' means, in place."""
    if not is_missing.any():
        return
    n, d = values.shape
    stored = get_stored_values(values)
    columns = is_missing.nonzero()[1] if is_missing.ndim == 2 else values.indices[is_missing]
    stored[is_missing] = 0
    means = values.sum(axis=0) / (n - np.bincount(columns, minlength=d)).clip(1)
    stored[is_missing] = means[columns]


def _compute_ranges(values: Matrix) -> Array:
    """Each column's range, (d,); 0 if it is only floating-point error."""
    highs = to_dense(values.max(axis=0)).ravel()
    ranges = highs - to_dense(values.min(axis=0)).ravel()
    return np.where(ranges > 1e-13 * np.abs(highs), ranges, 0.0)


def _convert_to_unit_range(values: Matrix, shares: Array, ranges: Array) -> Matrix:
    """The columns over their ranges as float32. Dense ones are centred first, to keep digits."""
    factors = np.divide(1, ranges, out=np.zeros(len(ranges)), where=ranges > 0)
    if not isinstance(values, np.ndarray):
        return scale_values(values, factors, 1).astype(np.float32)
    means = shares @ values
    rows = np.empty(values.shape, np.float32)
    for span in iter_spans(values):
        np.multiply(values[span] - means, factors, out=rows[span])
    return rows


def _compute_variances(values: Matrix, shares: Array) -> Array:
    """The variances (d,) of centred or sparse columns."""
    shares = shares.astype(values.dtype)
    squares = sum(shares[span] @ values[span] ** 2 for span in iter_spans(values))
    return np.asarray(squares - (shares @ values) ** 2, np.float64).clip(0)


def _add_loadings(projection: Projection, values: Matrix, shares: Array) -> Projection:
    """Regress the input columns on the scores."""
    scores = np.vstack([projection.project_values(values[span]) for span in iter_spans(values)])
    centre = shares @ scores
    unit = np.abs(scores - centre).max(axis=0)  # squares of 1e200 would overflow
    scores = (scores - centre) / unit
    weighted = scores * shares[:, None]
    ranges = _compute_ranges(values)
    rows = _convert_to_unit_range(values, shares, ranges)
    covariances = (rows.T @ weighted.astype(np.float32)).T.astype(np.float64)
    slopes = np.linalg.pinv(weighted.T @ scores, hermitian=True) @ covariances
    variances = _compute_variances(rows, shares) - (slopes * covariances).sum(axis=0)
    loadings = slopes * ranges / unit[:, None]
    return evolve(
        projection,
        offset=projection.offset - centre @ loadings,
        loadings=loadings,
        residuals=np.sqrt(variances.clip(0)) * ranges,
    )


def _conceal_rows(projection: Projection, sample: WideSample, rows: Matrix) -> Projection:
    """Add noise, seeded by the rows' values, where the projection could disclose a row.

    The offset moves as if one row had, since cluster means less the mean of `rows` would give a row
    that was left out. The axis of very few rows gets noise that is orthogonal to all of them.
    """
    assert projection.loadings is not None
    assert projection.residuals is not None
    n, d = rows.shape
    rng = np.random.default_rng(sample.hashes[:4])
    if n >= MIN_POOLED_ROWS:
        noise = 2 * projection.residuals * rng.normal(size=d) / n
        return evolve(projection, offset=projection.offset + noise)
    normalised = to_dense(normalise_rows(rows, projection.normalisation, projection.total))
    basis = np.linalg.qr(normalised.T)[0]
    noise = 3 * np.abs(projection.matrix).max() * rng.normal(size=projection.matrix.shape)
    return evolve(
        projection,
        offset=np.zeros(d),
        matrix=projection.matrix + noise - basis @ (basis.T @ noise),
        loadings=np.zeros(projection.loadings.shape),
        residuals=np.zeros(d),
    )
