"""Moment-preserving merges of components."""

import numpy as np

from mixsel.model import Array, Mixture
from mixsel.model.guard import guard_part


def merge_moments(mixture: Mixture, pairs: Array) -> tuple[Array, Array, Array]:
    """Weights (m,), means (m, d) and covariances (m, d, d) of each of `pairs` (m, 2), merged.

    With proportions a, b: mean = a m_i + b m_j, S = a S_i + b S_j + ab (m_i - m_j)(m_i - m_j)'.
    """
    means, covariances = mixture.moments()
    i, j = pairs.T
    first_weights = mixture.weights[i]
    weights = first_weights + mixture.weights[j]
    a = (first_weights / weights)[:, None]
    second_means = means.take(j, axis=0)
    differences = means.take(i, axis=0) - second_means
    second = covariances.take(j, axis=0)
    merged = covariances.take(i, axis=0) - second
    merged += ((1 - a) * differences)[:, :, None] * differences[:, None, :]
    merged *= a[:, :, None]
    merged += second
    return weights, second_means + a * differences, merged


def replacements(mixture: Mixture, pairs: Array) -> Mixture:
    """One moment-merged component for each pair, in the family's unshared form."""
    return guard_part(mixture.family.unshared()).from_moments(*merge_moments(mixture, pairs))


def merge(mixture: Mixture, i: int, j: int) -> Mixture:
    """The mixture with components i and j merged. Shared parameters need refitting afterwards."""
    return mixture.merged(i, j, replacements(mixture, np.array([[i, j]])))


def all_pairs(k: int) -> Array:
    """Every (i, j) with i < j, (k(k - 1)/2, 2)."""
    return np.array(np.nonzero(np.arange(k)[:, None] < np.arange(k))).T
