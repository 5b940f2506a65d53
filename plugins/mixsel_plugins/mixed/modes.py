"""Whether one measurement shows several classes by itself: a normal mixture against one mode."""

import math

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from mixsel.model import Array

MIN_DISTINCT_VALUES = 11
MAX_TIED_PROPORTION = 0.15
MAX_VALLEY_RATIO = 0.7
"""A valley separates two modes if its density is below this proportion of both."""
MIN_SIDE_WEIGHT = 5
GRID_SIZE = 200
OPTIMISM = 1.8
"""Times n^(1/3): what the unimodal fit gains over the true density, on normal samples."""


def is_finely_measured(weights: Array) -> bool:
    """Whether a column whose distinct values have these `weights` may be modelled as normal."""
    return (
        len(weights) >= MIN_DISTINCT_VALUES and weights.max() < MAX_TIED_PROPORTION * weights.sum()
    )


def find_best_cuts(values: Array, weights: Array) -> tuple[Array, Array]:
    """For each of k weightings (k, n) of sorted `values`, the two-means split.

    Returns the proportion of variance that it explains, and the index of the last value below it.
    """
    sizes = weights.sum(axis=1, keepdims=True) + 1e-300
    deviations = values - weights @ values[:, None] / sizes
    below = weights.cumsum(axis=1)
    is_valid = np.minimum(below, sizes - below) >= MIN_SIDE_WEIGHT
    between = (weights * deviations).cumsum(axis=1) ** 2 * sizes * is_valid
    between /= (below * (sizes - below)).clip(1)
    totals = (weights * deviations**2).sum(axis=1) + 1e-300
    return between.max(axis=1) / totals, between.argmax(axis=1)


def compute_reference_log_likelihood(values: Array, weights: Array) -> float:
    """What normal classes must beat: the best unimodal density of distinct, sorted `values`.

    If the column clearly has two modes, it is one normal, so that their shape costs nothing.
    """
    unimodal = _compute_unimodal_log_likelihood(values, weights)
    index = find_best_cuts(values, weights[None])[1][0] + 1
    if min(index, len(values) - index) < MIN_SIDE_WEIGHT:
        return unimodal
    n = weights.sum()
    sides = [(values[side], weights[side]) for side in (slice(index), slice(index, None))]
    sizes, means, variances = np.array([_compute_moments(*side) for side in sides]).T
    if not count_valleys(sizes / n, means, variances):
        return unimodal
    bimodal = sizes @ np.log(sizes / n) + sum(_compute_unimodal_log_likelihood(*s) for s in sides)
    if bimodal - unimodal < 2 * math.log(n):
        return unimodal
    variance = _compute_moments(values, weights)[2]
    return min(unimodal, -n / 2 * math.log(2 * math.pi * math.e * variance))


def _compute_moments(values: Array, weights: Array) -> tuple[float, float, float]:
    size = weights.sum()
    mean = weights @ values / size
    return size, mean, weights @ (values - mean) ** 2 / size + 1e-100


def _compute_unimodal_log_likelihood(values: Array, weights: Array) -> float:
    """The maximum over unimodal histograms of about 2 sqrt(n) bins.

    The bins are equally wide on the scale of normal scores, so that they resolve the tails. The
    expected overfit is subtracted.
    """
    n = weights.sum()
    padded = np.r_[2 * values[0] - values[1], values, 2 * values[-1] - values[-2]]
    bounds = (padded[1:] + padded[:-1]) / 2
    cumulative = np.r_[0, weights.cumsum()]
    scores = np.linspace(-1, 1, int(2 * math.sqrt(len(values))) + 2) * ndtri(min(2 / n, 0.1))
    indices = np.unique(np.r_[0, cumulative.searchsorted(n * ndtr(scores)), len(values)])
    widths = np.diff(bounds[indices]).clip(1e-100)
    counts = np.diff(cumulative[indices])
    heights = counts / widths / n
    is_peak = (heights >= np.r_[0, heights[:-1]]) & (heights >= np.r_[heights[1:], 0])
    log_likelihoods = []
    for mode in np.flatnonzero(is_peak):
        left = isotonic_regression(heights[: mode + 1], weights=widths[: mode + 1]).x
        right = isotonic_regression(heights[mode:], weights=widths[mode:], increasing=False).x
        log_likelihoods.append(counts @ np.log(np.r_[left, right[1:]]))
    return float(max(log_likelihoods) - OPTIMISM * len(values) ** (1 / 3))


def compute_mixture_density(values: Array, weights: Array, means: Array, variances: Array) -> Array:
    """The density (n,) of a univariate normal mixture."""
    kernels = np.exp(-((values[:, None] - means) ** 2) / variances / 2)
    return np.asarray(kernels @ (weights / np.sqrt(2 * math.pi * variances)) + 1e-300)


def count_valleys(weights: Array, means: Array, variances: Array) -> int:
    """The number of clear valleys in the density of a univariate normal mixture."""
    grid = np.unique(np.r_[np.linspace(means.min(), means.max(), GRID_SIZE), means])
    density = np.r_[0, compute_mixture_density(grid, weights, means, variances), 0]
    extremes = density[1:-1][np.diff(np.diff(density) > 0)]
    peaks = extremes[::2]
    return int((extremes[1::2] < MAX_VALLEY_RATIO * np.minimum(peaks[1:], peaks[:-1])).sum())
