"""The scale split: one component becomes two with the same mean and different volumes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mixsel.model import Array, Dataset, Mixture
from mixsel.plugin import Family, guard_part
from mixsel_plugins.auto.components import (
    Posterior,
    compute_squared_distances,
    copy_component,
    count_component_parameters,
)
from mixsel_plugins.auto.splits import Proposal, compute_kurtosis_deficit

MIN_OVERDISPERSION = 1.5
"""Squared distances must have this multiple of their variance under a normal, which is 2d."""
MIN_KURTOSIS_DEFICIT = 0.5
"""That of two equal normals which are just far enough apart to be bimodal."""


def propose_scale_splits(
    posterior: Posterior, data: Dataset, families: Sequence[Family]
) -> list[Proposal]:
    """The split of the component, if any, whose rows' distances from its mean are most bimodal.

    A t with few degrees of freedom covers both scales, and no hyperplane cut gains likelihood.
    """
    mixture = posterior.mixture
    family = _find_variable_volume_family(mixture.family, data.d, families)
    if family is None or data.d < 2 or mixture.shared.get("nu", 0) > 50:
        return []
    means, covariances = mixture.moments()
    best_deficit = MIN_KURTOSIS_DEFICIT
    proposals: list[Proposal] = []
    for j, rows, weights in posterior.iter_members(min_rows=20):
        distances = compute_squared_distances(rows - means[j], covariances[j]) / data.d
        deficit, is_outer = _cut_distances(distances, weights, data.d)
        if deficit > best_deficit:
            best_deficit = deficit
            sizes = np.bincount(is_outer, weights)
            factors = np.bincount(is_outer, weights * distances) / sizes
            proposals = [(j, partial(_split_by_scale, mixture, j, sizes, factors, family, data))]
    return proposals


def _cut_distances(distances: Array, weights: Array, d: int) -> tuple[float, Array]:
    """The kurtosis deficit of squared `distances`, 0 unless overdispersed, and the outer rows.

    The cube roots of a normal's squared distances are nearly normal (Wilson & Hilferty 1931).
    """
    shares = weights / weights.sum()
    roots = np.cbrt(distances)
    roots -= shares @ roots
    z = (roots / (np.sqrt(shares @ roots**2) or 1)).clip(-4, 4)
    deficit, skewness = compute_kurtosis_deficit(z, weights)
    is_outer = z > skewness / 2
    mean = shares @ distances
    is_overdispersed = shares @ (distances - mean) ** 2 > MIN_OVERDISPERSION * mean**2 * 2 / d
    return float(deficit) if is_overdispersed and 0 < is_outer.sum() < len(z) else 0.0, is_outer


def _find_variable_volume_family(
    current: Family, d: int, families: Sequence[Family]
) -> Family | None:
    """`current` if its volumes vary, or else the smallest such family that is at least as large."""
    count = partial(count_component_parameters, d=d)
    min_count = min(map(count, families))
    if count(current) > min_count:
        return current
    larger = [
        family
        for family in families
        if count(family) > min_count and family.n_parameters(2, d) >= current.n_parameters(2, d)
    ]
    return min(larger, key=lambda family: family.n_parameters(2, d), default=None)


def _split_by_scale(
    mixture: Mixture, j: int, sizes: Array, factors: Array, family: Family, data: Dataset
) -> Mixture:
    weights, means, covariances = copy_component(mixture, j, sizes / sizes.sum())
    covariances[[j, -1]] *= np.maximum(factors, 1e-6)[:, None, None]
    split = guard_part(family).from_moments(weights, means, covariances)
    return guard_part(family).start(split, data)
