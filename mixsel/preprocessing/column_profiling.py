"""Each column's median, spread, grid and point masses."""

import math
from functools import partial

import numpy as np
from attrs import field, frozen

from mixsel.model import Array, PointMass
from mixsel.model.block import active_executor
from mixsel.model.sampling import PILOT_ROWS

MAX_CONTINUOUS_STEP = 0.3
"""A column is discretised if its grid step exceeds this many standard deviations,
or if it has no more than five values."""
MIN_POINT_MASS_SHARE = 0.05
MIN_POINT_MASS_RATIO = 5
"""A point mass has this many times the weight of the third most frequent value."""
MIN_SPIKE_RATIO = 2
"""A heap or an imputed value is this many times as frequent as the adjacent values."""
MIN_SPIKE_Z = 4
"""It also exceeds them by this many Poisson standard errors."""
MIN_GRID_SHARE = 0.05
"""Continuous values lie on a given grid, to within its tolerance, with a probability of 0.002."""
MAX_NEGLIGIBLE_STEP = 0.1
"""In standard deviations. Rounding to a smaller step does not change a column's shape."""
MIN_PARALLEL_ROWS = 5000


@frozen(kw_only=True)
class ColumnProfile:
    """In the column's units."""

    median: float
    spread: float
    fences: tuple[float, float]
    """Values beyond these are extreme outliers."""
    resolution: float
    levels: Array = field(factory=lambda: np.empty(0))
    """The distinct values, if the column is discretised."""
    point_masses: tuple[tuple[PointMass, float], ...] = ()
    """Each with its share of the rows."""


def profile_columns(values: Array, weights: Array) -> list[ColumnProfile | None]:
    """The profile of each column of `values` (n, d); None if its observed values are all equal."""
    executor = active_executor.get()
    apply = executor.map if executor and len(values) > MIN_PARALLEL_ROWS else map
    columns = np.ascontiguousarray(values.T)
    profile = partial(_profile_column, weights, bool(weights.min() == weights.max()))
    return list(apply(profile, columns, range(len(columns))))


def _profile_column(
    weights: Array, has_equal_weights: bool, column: Array, index: int
) -> ColumnProfile | None:
    if has_equal_weights:  # sort is several times faster than argsort
        values = np.sort(column)
    else:
        order = np.argsort(column)
        values = column[order]
        weights = weights[order]
    observed_count = int(values.searchsorted(np.nan))
    values = values[:observed_count]
    counts = weights[:observed_count]
    if not observed_count or values[-1] - values[0] <= 4 * np.spacing(abs(values[-1])):
        return None
    gaps = np.empty(observed_count)
    gaps[0] = np.inf
    np.subtract(values[1:], values[:-1], out=gaps[1:])
    # Values that differ only by floating-point error, like 0.1 + 0.2 and 0.3, are one value.
    min_gap = gaps.min()
    if min_gap <= 6e-16 * max(-values[0], values[-1]):
        starts = np.flatnonzero(gaps > 6e-16 * np.abs(values))
        if len(starts) < 2:
            return None
        values = values[starts]
        gaps = gaps[starts]
        counts = np.add.reduceat(counts, starts)
    # Many values that each occur in one row show no grid, no heaping and no point mass.
    is_unique = has_equal_weights and len(values) == observed_count > 10
    n = float(counts.sum())
    shares = counts * (1 / n)
    levels = np.array([0.05, 0.5, 0.95]) - 1e-12
    ranks = (
        (levels * len(values)).astype(int) if is_unique else shares.cumsum().searchsorted(levels)
    )
    low, median, high = values[ranks]
    margin = 5 * (high - low) or math.inf
    deviations = values.clip(low - margin, high + margin)
    deviations -= median
    unit = max(-deviations[0], deviations[-1])  # squares of 1e200 would overflow
    deviations /= unit
    deviations -= shares @ deviations
    spread = unit * math.sqrt(shares @ np.square(deviations, out=deviations))

    fences = low - margin, high + margin
    if is_unique:
        return ColumnProfile(median=median, spread=spread, fences=fences, resolution=min_gap)

    step = 0.0
    if n >= 2 * len(values):
        nearest_gaps = np.minimum(gaps, np.append(gaps[1:], np.inf))
        by_gap = np.argsort(nearest_gaps)
        step = nearest_gaps[by_gap[shares[by_gap].cumsum().searchsorted(0.5)]]
    has_grid = (len(values) <= 5 and step > 0) or step > MAX_CONTINUOUS_STEP * spread
    # If most rows have one value and the others rarely repeat, that is a point mass and no grid.
    is_inflated = len(values) > 10 and observed_count * (1 - shares.max()) < 2 * len(values)
    # A sample's weights stand for unseen rows, which are no evidence of heaping.
    heap_step = _find_heap_step(values, counts / max(weights.min(), 1.0), spread) if step else 0.0
    step = max(step, heap_step)
    is_discretised = heap_step > 0 or (has_grid and not is_inflated)
    return ColumnProfile(
        median=median,
        spread=max(spread, step / math.sqrt(12)) if is_discretised else spread,
        fences=fences,
        resolution=step if is_discretised else gaps.min(),
        levels=values if is_discretised else np.empty(0),
        point_masses=() if is_discretised else _find_point_masses(values, counts, index),
    )


def _is_spike(count: float, adjacent: float) -> bool:
    """Whether `count` is clearly above the frequency `adjacent` of the values beside it."""
    min_excess = MIN_SPIKE_Z * math.sqrt((count + adjacent) / 2)
    return count > MIN_SPIKE_RATIO * adjacent and count - adjacent > min_excess


def _find_heap_step(values: Array, counts: Array, spread: float) -> float:
    """The largest step of 5, 10, 50, ... grid units to which many values were rounded, or 0.

    Heaping shows in the frequencies of the last digit (Myers 1940), which are otherwise equal.
    Digits count from the mode, so units and offsets have no effect. The mode and the two extremes
    are left out, since point masses there are no heaping.
    """
    mode = int(counts.argmax())
    offsets = np.delete(values - values[mode], [0, mode, -1])
    counts = np.delete(counts, [0, mode, -1])
    unit = float(np.diff(values).min())
    heap_step = 0.0
    while unit < spread:
        if 10 * unit > MAX_NEGLIGIBLE_STEP * spread:
            positions = offsets / unit
            is_on_grid = np.abs(positions - positions.round()) < 1e-3
            digits = (positions[is_on_grid].round() % 10).astype(np.intp)
            frequencies = np.bincount(digits, counts[is_on_grid], 10)
            ones, twos, threes = (frequencies[1:4] + frequencies[:6:-1]) / 2  # with 9, 8 and 7
            adjacent = max(ones, twos)  # a preference for even digits is no heaping on tens
            is_flat = not _is_spike(ones, threes)  # unlike narrow clusters 10 units apart
            is_grid = frequencies.sum() >= MIN_GRID_SHARE * counts.sum()
            if is_grid and is_flat and adjacent and _is_spike(frequencies[0], adjacent):
                is_tenfold = frequencies[0] > frequencies[5] + 2 * math.sqrt(frequencies[0])
                heap_step = unit * (10 if is_tenfold else 5)
        unit *= 10
    return heap_step


def find_imputed_value(column: Array, weights: Array) -> float | None:
    """A value of `column` (n,) that is a spike, and is the mean or the median of the others."""
    is_observed = ~np.isnan(column)
    values, inverse = np.unique(column[is_observed], return_inverse=True)
    counts = np.bincount(inverse, weights[is_observed])
    row_counts = np.bincount(inverse)  # one heavily weighted row is no spike
    index = int(row_counts.argmax())
    if not 2 <= index < len(values) - 2:
        return None
    adjacent = np.delete(row_counts[index - 2 : index + 3], 2).max()
    if not _is_spike(row_counts[index], adjacent):
        return None
    counts[index] = 0
    shares = counts / counts.sum()
    deviations = values - values[index]
    # In a sample, the mean and the median have sampling errors.
    error = 3 / math.sqrt(PILOT_ROWS) if len(column) >= PILOT_ROWS else 0.0
    tolerance = np.diff(values).min() / 2 + (error + 1e-3) * (shares @ np.abs(deviations))
    is_mean = abs(shares @ deviations) <= tolerance
    is_median = abs(shares @ np.sign(deviations)) <= error + adjacent / len(column)
    return float(values[index]) if is_mean or is_median else None


def _find_point_masses(
    values: Array, counts: Array, column_index: int
) -> tuple[tuple[PointMass, float], ...]:
    n = counts.sum()
    if len(values) < 4 or counts.max() < max(MIN_POINT_MASS_SHARE * n, 5):
        return ()
    third_largest = np.partition(counts, -3)[-3]
    is_mass = counts >= max(MIN_POINT_MASS_SHARE * n, MIN_POINT_MASS_RATIO * third_largest)
    masses = []
    for index in np.flatnonzero(is_mass):
        distances = np.abs(values[~is_mass] - values[index])
        order = np.argsort(distances)
        cumulative = counts[~is_mass][order].cumsum()
        near, far = distances[
            order[cumulative.searchsorted(cumulative[-1] * np.array([0.05, 0.25]))]
        ]
        width = max(2 * (far - near), np.diff(values).min())
        side = int(index == len(values) - 1) - int(index == 0)
        masses.append((PointMass(column_index, values[index], width, side), counts[index] / n))
    return tuple(masses)


def find_redundant_column(rows: Array, magnitudes: Array) -> tuple[int, list[int]] | None:
    """A column of complete `rows` that is a linear function of others, and those others.

    `magnitudes` (d,) is each column's floating-point error. Of a total and its terms, the total is
    the redundant one.
    """
    n, d = rows.shape
    if n <= d + 1 or d == 1:
        return None
    triangle = np.asarray(np.linalg.qr(rows - rows.mean(axis=0), mode="r")) / math.sqrt(n)
    residuals = np.abs(np.diag(triangle))
    for j in np.flatnonzero(residuals[1:] < 1e3 * magnitudes.max()) + 1:
        coefficients = np.append(np.linalg.lstsq(triangle[:j, :j], triangle[:j, j])[0], -1.0)
        involved = np.flatnonzero(np.abs(coefficients) > 1e-4)
        if len(involved) > 1 and residuals[j] < np.abs(coefficients) @ magnitudes[: j + 1]:
            positive = involved[coefficients[involved] > 0]
            total = int(positive[0] if len(positive) == 1 < len(involved) - 1 else j)
            return total, [int(index) for index in involved if index != total]
    return None
