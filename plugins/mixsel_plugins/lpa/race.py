"""Successive halving of EM runs: each stage is more precise, and has fewer candidates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsel.model import Array, Mixture
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch

REPLICATION_TOLERANCE = 0.02
"""Two log-likelihoods that differ by less than this count as the same maximum."""
MAX_SPURIOUS_ROWS = 10
"""A spurious component has fewer rows than this or than 2(d + 1)."""
MAX_SPURIOUS_VARIANCE = 0.01
"""A spurious component has less than this fraction of the pooled variance in some direction."""


class Stage(NamedTuple):
    """One call of `fit_batch`, and which of its fits continue."""

    samples: SampleBatch
    max_iterations: int
    tolerance: float
    max_count: int
    margin: float = math.inf
    """The largest deficit in log-likelihood with which a fit continues."""
    scale: float = 1.0
    """The rows that one sampled row represents: the unit of `tolerance` and `margin`."""


def run_stages(
    fits: MixtureBatch, counts: Array, stages: Sequence[Stage]
) -> tuple[MixtureBatch, Array]:
    """The fits that pass every stage, best first, and the number of starts that each represents.

    The fits with the highest likelihood may all be collapsing. Then the next ones continue.
    """
    if not stages:
        return fits, counts
    stage = stages[0]
    fits = fit_batch(fits, stage.samples, stage.max_iterations, stage.tolerance * stage.scale)
    order, counts = _rank_distinct(fits, counts, stage)
    while len(order):
        deficits = fits.log_likelihoods[order[0]] - fits.log_likelihoods[order]
        size = min(int((deficits <= stage.margin * stage.scale).sum()), stage.max_count)
        finishers = run_stages(fits.select_mixtures(order[:size]), counts[:size], stages[1:])
        if len(finishers[0]):
            return finishers
        order = order[size:]
        counts = counts[size:]
    return fits.select_mixtures(order), counts


def _rank_distinct(fits: MixtureBatch, counts: Array, stage: Stage) -> tuple[Array, Array]:
    """The indices of the valid fits, best first, and their counts after merging duplicates.

    Duplicates have likelihoods within the tolerance, and sorted weights
    within a fifth of a standard error.
    """
    data = stage.samples.data
    is_valid = np.isfinite(fits.log_likelihoods)
    if stage.margin < math.inf:  # a spurious maximum must not eliminate the others
        has_small = _find_small_components(fits.weights, data.n, data.d).any(axis=1)
        for index in np.flatnonzero(is_valid & has_small).tolist():
            is_valid[index] = not is_spurious(fits.get_mixture(index), data.n)
    order = np.flatnonzero(is_valid)
    order = order[np.argsort(-fits.log_likelihoods[order], kind="stable")]
    log_likelihoods = fits.log_likelihoods[order] / stage.scale
    weights = np.sort(fits.weights[order], axis=1) * math.sqrt(data.n / stage.scale)
    is_distinct = np.ones(len(order), dtype=bool)
    is_distinct[1:] = -np.diff(log_likelihoods) > max(stage.tolerance, REPLICATION_TOLERANCE)
    is_distinct[1:] |= np.abs(weights[:-1] - weights[1:]).max(axis=1) > 0.1
    return order[is_distinct], np.bincount(is_distinct.cumsum() - 1, counts[order])


def is_spurious(mixture: Mixture, n: float) -> bool:
    """Whether a component fits a few rows that lie near a point or a hyperplane by chance.

    With unequal variances the likelihood is unbounded, so enough starts find such maxima in any
    data (McLachlan & Peel 2000). A family without moments is not checked.
    """
    if not mixture.family.has_moments:
        return False
    means, covariances = mixture.moments()
    is_small = _find_small_components(mixture.weights, n, means.shape[1])
    if not is_small.any():
        return False
    pooled = np.einsum("j,jab->ab", mixture.weights, covariances)
    ratios = np.linalg.eigvals(np.linalg.solve(pooled, covariances[is_small])).real
    return bool((ratios < MAX_SPURIOUS_VARIANCE).any())


def _find_small_components(weights: Array, n: float, d: int) -> Array:
    return n * weights < max(MAX_SPURIOUS_ROWS, 2 * (d + 1))
