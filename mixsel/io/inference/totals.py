"""Detect columns that are the sum or the mean of other columns, up to rounding."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from mixsel.errors import Note
from mixsel.model.arrays import Array

_SAMPLE_ROWS = 400
_MIN_ROWS = 8
_MEAN_NAME = re.compile(r"mean|average|avg|mittel|moyenne|平均", re.IGNORECASE)


def _estimate_rounding_errors(rows: Array) -> Array:
    """A bound (d,) on each column's rounding error: half a unit of its last decimal."""
    magnitudes = np.abs(rows).max(axis=0)
    errors = np.zeros(rows.shape[1])
    for decimals in range(8, -1, -1):
        is_exact = (np.abs(rows - rows.round(decimals)) <= 1e-13 * magnitudes).all(axis=0)
        errors[is_exact] = 0.5 * 10.0**-decimals
    # Values rounded to six significant digits do not lie on a single grid.
    return np.asarray(errors + np.minimum(5e-6 * magnitudes, 1e-4 * rows.std(axis=0)))


def _iter_adjacent_terms(rows: Array, errors: Array, j: int) -> Iterator[Array]:
    """Ranges of columns, without `j`, whose sum or mean equals column `j` in a few rows."""
    others = np.delete(np.arange(rows.shape[1]), j)
    m = len(others)
    if m <= 64:
        starts, ends = np.triu_indices(m + 1, 2)
    else:  # only the ranges that end at `j` or at an edge of the table
        anchors = np.repeat([0, j, m], m + 1)
        bounds = np.tile(np.arange(m + 1), 3)
        starts = np.minimum(anchors, bounds)
        ends = np.maximum(anchors, bounds)
    cumulative_errors = np.r_[0.0, errors[others].cumsum()]
    for row in rows[:: max(1, len(rows) // 4)]:
        cumulative = np.r_[0.0, row[others].cumsum()]
        sums = cumulative[ends] - cumulative[starts]
        tolerances = cumulative_errors[ends] - cumulative_errors[starts]
        lengths = ends - starts
        is_match = np.abs(sums - row[j]) <= tolerances + errors[j]
        is_match |= np.abs(sums - lengths * row[j]) <= tolerances + lengths * errors[j]
        is_match &= lengths > 1
        starts = starts[is_match]
        ends = ends[is_match]
    for i in np.argsort(ends - starts, kind="stable")[:20]:
        yield others[starts[i] : ends[i]]


def _compute_slopes(rows: Array) -> Array:
    """(d, d): row j holds the coefficients of the regression of column j on the others."""
    deviations = rows.std(axis=0)
    precision = np.linalg.inv(np.corrcoef(rows.T) + 1e-10 * np.eye(len(deviations)))
    slopes = -precision / np.diag(precision)[:, None] * deviations[:, None] / deviations
    np.fill_diagonal(slopes, 0.0)
    return np.asarray(slopes)


def _match_aggregate(rows: Array, errors: Array, name: str, is_between: bool) -> str | None:
    """The code of the reason if column 0, `name`, is the sum or mean of the others in every row.

    `is_between` says whether the column lies between its terms in the table.
    """
    rows = rows[~np.isnan(rows).any(axis=1)]
    is_named_mean = _MEAN_NAME.search(name) is not None
    factors = {"exclusion.sum": 1.0}
    # A point on a smooth curve is the mean of its neighbours, but is still an indicator.
    if is_named_mean or not is_between:
        factors["exclusion.mean"] = 1 / (rows.shape[1] - 1)
    # On a coarse scale, the rounding error alone would explain any residual.
    max_rms_residual = (0.15 if is_named_mean else 0.05) * rows[:, 0].std()
    for code, factor in factors.items():
        residuals = np.abs(rows[:, 0] - factor * rows[:, 1:].sum(axis=1))
        is_within_error = (residuals <= errors[0] + factor * errors[1:].sum()).all()
        if is_within_error and np.sqrt(np.mean(residuals**2)) <= max_rms_residual:
            return code
    return None


def find_totals(frame: pl.DataFrame) -> dict[str, Note]:
    """The exclusion reason of each sum or mean among finite columns, including sums of sums."""
    if frame.width < 3:
        return {}
    sample = frame.gather_every(1 + frame.height // _SAMPLE_ROWS).drop_nulls().to_numpy()
    if len(sample) < _MIN_ROWS or np.abs(sample).max() > 1e100:
        return {}
    varying = np.flatnonzero(sample.std(axis=0) > 1e-100)
    names = frame[:0, varying.tolist()].columns
    rows = sample[:, varying]
    errors = _estimate_rounding_errors(rows)
    reasons: dict[str, Note] = {}

    def exclude_if_total(j: int, candidates: Iterable[Array]) -> bool:
        nonlocal rows, errors
        for terms in candidates:
            if len(terms) < 2:
                continue
            indices = [j, *terms]
            arguments = (errors[indices], names[j], terms.min() < j < terms.max())
            if not (code := _match_aggregate(rows[:, indices], *arguments)):
                continue
            if _match_aggregate(frame[[names[i] for i in indices]].to_numpy(), *arguments):
                term_names = [names[i] for i in terms]
                reasons[names.pop(j)] = Note(code, columns=term_names)
                rows = np.delete(rows, j, axis=1)
                errors = np.delete(errors, j)
                return True
        return False

    previous_count = -1
    while previous_count < len(reasons) and len(names) >= 3:
        previous_count = len(reasons)
        for j in (len(names) - 1, 0) if len(names) > 500 else reversed(range(len(names))):
            exclude_if_total(j, _iter_adjacent_terms(rows, errors, j))
        if previous_count == len(reasons) and len(rows) > len(names) + 2:
            slopes = _compute_slopes(rows)
            for j in reversed(range(len(names))):
                if exclude_if_total(j, [np.flatnonzero(slopes[j] > slopes[j].max() / 2)]):
                    break
    return reasons
