"""Selection of the pair to merge without evaluating every pair at every step."""

from collections.abc import Iterable

import numpy as np

from mixsel.model import Array, Mixture
from mixsel.numerics.merging import all_pairs, replacements
from mixsel.plugin import MergeCriterion, guard_part

Pair = tuple[int, int]

MAX_COST = 1e30
"""Replaces a cost that is not finite, so that the pair is merged last but can be merged."""
MIN_GAP = 4.0
"""Means this many pooled standard deviations apart have a gap between them."""
MIN_OUTLIER_GAP = 6.0
"""The same, if one of the components is an outlier."""
MAX_OUTLIER_ROWS = 4.5
"""A component with fewer rows is an outlier."""
BATCH_ELEMENTS = 2**19
"""Pairs are evaluated in batches whose covariances hold about this many numbers."""


def compute_merge_costs(merge: MergeCriterion, mixture: Mixture, pairs: Array) -> Array:
    """The cost (m,) of replacing each of `pairs` (m, 2) by the component with its moments.

    No replacements are built for a criterion that has a method `compute_costs(mixture, pairs)`.
    """
    if compute_costs := getattr(merge, "compute_costs", None):
        costs = compute_costs(mixture, pairs)
    else:
        size = max(1, BATCH_ELEMENTS // mixture.moments()[1][0].size)
        batches = (pairs[start : start + size] for start in range(0, len(pairs), size))
        costs = np.concatenate(
            [guard_part(merge)(mixture, batch, replacements(mixture, batch)) for batch in batches]
        )
    return np.asarray(np.fmin(costs, MAX_COST))


def find_near_pairs(mixture: Mixture, neighbour_count: int, max_distance: float) -> Array:
    """Each component with its `neighbour_count` nearest, (m, 2).

    Pairs beyond `max_distance`, a squared distance standardised by the sum of their variances,
    are omitted unless no others remain.
    """
    means, covariances = mixture.moments()
    variances = np.einsum("jaa->ja", covariances)
    distances = ((means[:, None] - means) ** 2 / (variances[:, None] + variances)).sum(axis=2)
    is_neighbour = distances <= np.sort(distances)[:, min(neighbour_count, mixture.k - 1), None]
    is_neighbour = np.triu(is_neighbour | is_neighbour.T, 1)
    is_near = is_neighbour & (distances <= max_distance)
    return np.argwhere(is_near if is_near.any() else is_neighbour)


def exclude_separated_pairs(
    mixture: Mixture, pairs: Array, n: float, absorb_outliers: bool
) -> Array:
    """Those of `pairs` (m, 2) with no gap between them in a fit to n rows, or else the nearest.

    With `absorb_outliers`, each outlier keeps its nearest pair at any distance.
    """
    i, j = pairs.T
    means, covariances = mixture.moments()
    shifts = (means[i] - means[j])[:, :, None]
    distances = shifts.mT @ np.linalg.solve((covariances[i] + covariances[j]) / 2, shifts)
    is_outlier = mixture.weights * n < MAX_OUTLIER_ROWS
    gaps = np.where(is_outlier[pairs].any(axis=1), MIN_OUTLIER_GAP, MIN_GAP)
    separations = distances.ravel() / gaps**2
    limits = np.full(mixture.k, max(1, separations.min()))
    if absorb_outliers:
        for outlier in np.flatnonzero(is_outlier):
            limits[outlier] = max(1, separations[(pairs == outlier).any(axis=1)].min())
    return np.asarray(pairs[separations <= limits[pairs].max(axis=1)])


class CostTable:
    """The costs of all pairs under a pairwise criterion, cached from one merge to the next.

    A merge updates only the components that changed. Each row has a lower bound on its minimum,
    and is searched only when that bound is the smallest, so k merges take O(k²) time.
    """

    def __init__(self, merge: MergeCriterion, mixture: Mixture) -> None:
        self.merge = merge
        self.mixture = mixture
        self.slots = np.arange(mixture.k)
        # Single precision hides rounding error, so that ties break identically in any units.
        self.costs = np.full((mixture.k, mixture.k), np.inf, dtype=np.float32)
        if mixture.k > 1:
            self._update_costs(all_pairs(mixture.k))
        self.bounds = self.costs.min(axis=1)

    def find_cheapest_pair(self) -> tuple[Pair, float]:
        """The pair, numbered as in the current mixture, and its cost."""
        while True:
            row = self.bounds.argmin()
            column = self.costs[row].argmin()
            if self.costs[row, column] <= self.bounds[row]:
                i, j = self.slots.searchsorted(sorted((row, column))).tolist()
                return (i, j), float(self.costs[row, column])
            self.bounds[row] = self.costs[row, column]

    def record_merge(self, pair: Pair, mixture: Mixture, changed: Iterable[int] = ()) -> None:
        """Update for `mixture`, in which `pair` is merged and other components have `changed`."""
        removed = self.slots[pair[1]]
        self.costs[:, removed] = np.inf
        self.bounds[removed] = np.inf
        self.mixture = mixture
        self.slots = self.slots[self.slots != removed]
        for i in {pair[0], *changed} if mixture.k > 1 else ():
            pairs = np.full((mixture.k - 1, 2), i)
            pairs[:i, 0] = np.arange(i)
            pairs[i:, 1] = np.arange(i + 1, mixture.k)
            self.bounds[self.slots[i]] = self._update_costs(pairs).min()

    def _update_costs(self, pairs: Array) -> Array:
        costs = compute_merge_costs(self.merge, self.mixture, pairs)
        i, j = self.slots[pairs].T
        self.costs[i, j] = costs
        self.costs[j, i] = costs
        return costs
