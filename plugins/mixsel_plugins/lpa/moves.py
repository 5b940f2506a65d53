"""Starts with k components, from local changes to a fit with k - 1."""

import math

import numpy as np

from mixsel.model import Mixture
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, grow_starts

SMALL_FRACTION = 0.25
"""The weight and covariance of a small new component, relative to an average one."""


def generate_moves(
    fit: Mixture, sample: SampleBatch, count: int, rng: np.random.Generator
) -> MixtureBatch:
    """`grow_starts`, with three variants of its insertion if the parameters are moments.

    They split a component, insert a small one, or also move an existing one to a random row.
    """
    starts = grow_starts(MixtureBatch.from_mixtures([fit]), sample, count, rng)
    if starts.parameters.keys() != {"means", "covariances"}:
        return starts
    weights = starts.weights
    means = starts.parameters["means"]
    covariances = starts.parameters["covariances"]
    insertions = np.flatnonzero(np.arange(count) % 3 < 2)
    splits, small, moves = (insertions[offset::3] for offset in range(3))

    # With narrow, uncorrelated components, the first iteration resembles one of k-means.
    covariances[2::3] *= SMALL_FRACTION * np.eye(means.shape[2])

    moved = rng.integers(fit.k, size=len(moves))
    means[moves, moved] = means[moves - 1, -1]  # the random row of another start
    covariances[moves, moved] = covariances[moves, -1]

    weights[small, -1] *= SMALL_FRACTION
    weights[small, :-1] = fit.weights * (1 - weights[small, -1:])
    if (fit["covariances"] != fit["covariances"][0]).any():  # the family lets them differ
        covariances[small, -1] *= SMALL_FRACTION

    # The halves of a normal have their means sqrt(2 / pi) standard deviations from its own.
    parents = rng.permutation(fit.k)[np.arange(len(splits)) % fit.k]
    normals = rng.normal(size=(len(splits), means.shape[2]))
    shifts = np.vecdot(fit["covariances"][parents], normals[:, None])
    shifts /= np.sqrt(math.pi / 2 * np.vecdot(shifts, normals))[:, None]
    weights[splits, :-1] = fit.weights
    weights[splits, parents] = weights[splits, -1] = fit.weights[parents] / 2
    means[splits, parents] = fit["means"][parents] - shifts
    means[splits, -1] = fit["means"][parents] + shifts
    covariances[splits, -1] = fit["covariances"][parents]
    return starts
