"""The merge move."""

from collections.abc import Sequence

import numpy as np

from mixsel.model import Array, Mixture, Origin
from mixsel.numerics.merging import all_pairs, merge_moments, replacements
from mixsel.plugin import MergeCriterion, guard_part
from mixsel_plugins.auto.components import compute_centre_distances, replace_moments

SHORTLIST_SIZE = 12
"""The merge criterion evaluates this many pairs, plus one for each component."""


def merge_pairs(mixture: Mixture, disjoint_pairs: Sequence[Sequence[int]]) -> Mixture:
    """Replace each pair by one component with its moments, at the index of its first member."""
    pairs = np.array(disjoint_pairs)
    is_kept = np.ones(mixture.k, dtype=bool)
    is_kept[pairs[:, 1]] = False
    moments = [array.copy() for array in (mixture.weights, *mixture.moments())]
    for array, merged in zip(moments, merge_moments(mixture, pairs), strict=True):
        array[pairs[:, 0]] = merged
    return replace_moments(mixture, *(array[is_kept] for array in moments))


def select_cheapest_pairs(
    mixture: Mixture, criterion: MergeCriterion, count: int
) -> tuple[list[list[int]], Origin]:
    """Up to `count` disjoint pairs of lowest merge cost, and the cheapest as an Origin."""
    pairs = _build_shortlist(mixture)
    costs = guard_part(criterion)(mixture, pairs, replacements(mixture, pairs))
    selected: list[list[int]] = []
    for pair in pairs[costs.argsort()[: 2 * count - 1]].tolist():
        if len(selected) < count and not any(j in other for other in selected for j in pair):
            selected.append(pair)
    measure = criterion.measure(float(costs.min()))
    return selected, Origin(
        kind="merge", components=tuple(selected[0]), measure=measure, measure_name=criterion.name
    )


def _build_shortlist(mixture: Mixture) -> Array:
    """The pairs of lowest w ln(1 + ab distance²): the merge cost for similar covariances."""
    pairs = all_pairs(mixture.k)
    if len(pairs) <= SHORTLIST_SIZE + mixture.k:
        return pairs
    i, j = pairs.T
    w = mixture.weights
    distances = compute_centre_distances(mixture)
    between = w[i] * w[j] / (w[i] + w[j]) / (w[i] / distances[i, j] + w[j] / distances[j, i])
    costs = (w[i] + w[j]) * np.log1p(between)
    return np.asarray(pairs[costs.argsort()[: SHORTLIST_SIZE + mixture.k]])
