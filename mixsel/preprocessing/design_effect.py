"""The design effect: how much weight stands for one independent observation.

Equal rows are either independent observations that coincide, as in a frequency table of coarse
values, or copies of one observation, as after a join. Rows that are too rare to coincide by chance
tell the two apart: their weights can only come from copying or from survey weighting.
"""

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array
from mixsel.plugin import Procedure
from mixsel.preprocessing.row_scan import DistinctRows, RowFilter, RowScan

MIN_COPY_EFFECT = 1.5
"""A smaller estimate is ignored: ties on a grid that is coarser than it looks reach about 1.3."""
MIN_RARE_ROWS = 20
MAX_TESTED_ROWS = 1000
MAX_CHANCE_MATCHES = 0.05
MIN_GRID_DISTANCE = 2.0
POINT_MASS_RATIO = 5
"""A row with this many times the 99th percentile of the weights is a point mass, not a copy."""


@frozen
class Weighting:
    """Reported weights are the input's over `unit`. Fitted ones are those over `design_effect`."""

    unit: float
    design_effect: float
    notes: tuple[Note, ...]


def estimate_weighting(
    scan: RowScan, pilot: DistinctRows, row_filter: RowFilter, procedure: Procedure, sampling: bool
) -> Weighting:
    """`sampling` declares sampling weights. Weights that are not integers always are."""
    counts = scan.counts
    sampling = sampling or counts.fractional > 0
    unit = counts.n / counts.used if sampling else 1.0
    effect = float(counts.squared_weights / counts.n / unit) if sampling else 1.0
    notes = [Note("preprocessing.sampling_weights", size=counts.used / effect)] if sampling else []
    weights = pilot.raw_weights / unit
    may_have_copies = scan.has_duplicates or not sampling
    if (
        procedure.duplicates == "independent"
        or not may_have_copies
        or np.average(weights, weights=pilot.weights) < MIN_COPY_EFFECT * effect
    ):
        return Weighting(unit, effect, tuple(notes))
    order = np.argsort(pilot.hashes)  # which rows are tested must not depend on the input's order
    values = pilot.rows[order, : len(row_filter.columns)]
    if len(row_filter.columns) == 1 and row_filter.transforms:  # its gaps are needed, not its ranks
        values = row_filter.transforms[row_filter.columns[0]].invert_values(values)
    expansions = pilot.weights / pilot.raw_weights
    copy_effect = estimate_copy_effect(values, weights[order], expansions[order])
    if copy_effect is None:
        # A frequency table lists a row once, or else has some small counts.
        if not sampling and scan.has_duplicates and not counts.small_weights:
            raise MixselError(Note("preprocessing.ambiguous_weights", mean=counts.n / counts.used))
    elif copy_effect >= MIN_COPY_EFFECT * effect:
        effect = copy_effect
        total = counts.n / unit
        notes = [Note("preprocessing.copies", total=total, size=total / effect)]
    return Weighting(unit, effect, tuple(notes))


def estimate_copy_effect(values: Array, weights: Array, expansions: Array) -> float | None:
    """Kish's Σw² / Σw over the rare rows, or None if too few rows are rare.

    Args:
        values: (m, d) distinct rows, before any transform.
        weights: (m,) the total weight of each.
        expansions: (m,) how many distinct rows of the whole table each represents.
    """
    if len(values) < MIN_RARE_ROWS:
        return None
    is_rare = _find_rare_rows(values, float(expansions.sum()))
    if is_rare.sum() < MIN_RARE_ROWS:
        return None
    limit = POINT_MASS_RATIO * np.quantile(weights[is_rare], 0.99, method="lower")
    is_rare &= weights <= limit
    return float(np.average(weights[is_rare], weights=(weights * expansions)[is_rare]))


def _find_rare_rows(values: Array, distinct_count: float) -> Array:
    """Rows that would not recur by chance, judged without their weights.

    Such a row has no other row within two grid steps, and its values are too infrequent to recur
    together if the columns were independent. The first test covers dependent columns, and the
    second heaped ones.
    """
    from scipy.spatial import KDTree

    m, d = values.shape
    coordinates = np.empty((m, d))
    log_matches = np.full(m, np.log(distinct_count))
    for j, column in enumerate(values.T):
        _, ranks, counts = np.unique(column, return_inverse=True, return_counts=True)
        coordinates[:, j] = ranks
        log_matches += np.log(counts[ranks] / m)
    is_rare: Array = log_matches < np.log(MAX_CHANCE_MATCHES)
    if d == 1:  # every value is unique and every rank adjacent, so the gaps must decide
        gaps = np.diff(np.unique(values))
        coordinates = np.round((values - values.min()) / max(gaps.min(), 1e-12 * gaps.sum()))
        is_rare[:] = True
    radius = MIN_GRID_DISTANCE * (distinct_count / m) ** (1 / d)
    tree = KDTree(coordinates)
    tested = np.flatnonzero(is_rare)[:: 1 + m // MAX_TESTED_ROWS]
    distances = tree.query(coordinates[tested], 2, distance_upper_bound=radius + 1)[0][:, 1]
    is_isolated = distances > radius
    is_rare[:] = False
    if d > 1 or is_isolated.mean() > 0.5:  # in one column, heaps among sparse values are isolated
        is_rare[tested[is_isolated]] = True
    return is_rare
