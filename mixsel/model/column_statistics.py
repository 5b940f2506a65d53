"""The components of a reduced model, described in the input columns."""

import math
from typing import NamedTuple

import numpy as np

from mixsel.model.arrays import Array
from mixsel.model.projection import Projection


class ColumnStatistics(NamedTuple):
    """In the user's units."""

    means: Array
    """(components, inputs)."""
    deviations: Array
    """(inputs,) the pooled standard deviations within components."""
    relevance: Array
    """(inputs,) from 0 to 1."""


def reconstruct_statistics(
    projection: Projection, weights: Array, means: Array, covariances: Array, n: float
) -> ColumnStatistics:
    """The statistics that the loadings imply for components with these moments of the scores."""
    assert projection.loadings is not None
    assert projection.residuals is not None
    loadings = projection.loadings
    centres = projection.offset + means @ loadings
    within = np.vecdot((np.tensordot(weights, covariances, 1) @ loadings).T, loadings.T)
    deviations = np.sqrt(within + projection.residuals**2)
    relevance = compute_relevance(n * weights[:, None], centres, deviations)
    low, high = projection.invert_transforms(weights @ centres + np.outer([-1, 1], deviations))
    return ColumnStatistics(projection.invert_transforms(centres), (high - low) / 2, relevance)


def compute_relevance(sizes: Array, means: Array, deviations: Array) -> Array:
    """`compute_column_relevance` for each column alone, with a pooled variance.

    `sizes` (k, d) or (k, 1) are the numbers of observed values behind `means` (k, d).
    """
    k, d = means.shape
    n = sizes.sum(axis=0).clip(2)
    offsets = means - means[0]  # exactly 0 in a constant column
    offsets -= (sizes * offsets).sum(axis=0) / n
    between = (sizes * offsets**2).sum(axis=0) / n
    gains = np.log1p(between / np.maximum(deviations**2, 1e-9 * between + 1e-300))
    penalties = ((k - 1) * np.log(n) + 2 * math.log(d)) / n
    return np.asarray(-np.expm1(-(gains - penalties).clip(0)) + 0.0)
