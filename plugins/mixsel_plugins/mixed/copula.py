"""The correlation of measurements and ratings within classes, as a sparse Gaussian copula.

Each ordered column is a probit regression on earlier ordered columns and at most one nominal
column. Its thresholds are its ranks within the class, so its marginal distribution is free.
"""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from mixsel.model import Array
from mixsel_plugins.mixed.sample import Sample

MIN_RESPONSIBILITY = 0.01
MAX_EXPLAINED_VARIANCE = 0.995
SHRINKAGE_FACTORS = (1.0, 0.98, 0.94, 0.87, 0.75, 0.5)
"""A line search on the explained variance, whose moment estimate is too large under heavy ties."""
CONTAMINATION = 1e-3
"""The proportion of rows that ignore a regression. It bounds the loss from an outlier."""


def compute_copula_gain(sample: Sample, responsibilities: Array, is_allowed: Array) -> float:
    """The log-likelihood that the regressions add to independence, less their extended BIC cost."""
    ordered = np.flatnonzero(is_allowed & ~sample.is_nominal)
    if not len(ordered):
        return 0.0
    rows, labels = np.nonzero(responsibilities > MIN_RESPONSIBILITY)
    weights = responsibilities[rows, labels] * sample.block.weights[rows]
    intervals = np.array(
        [_compute_rank_intervals(sample.block.rows[rows, j], labels, weights) for j in ordered]
    )
    masses = intervals[:, 1] - intervals[:, 0]
    bounds = ndtri(intervals)
    heights = np.exp(-(bounds**2) / 2) / math.sqrt(2 * math.pi)
    scores = (heights[:, 0] - heights[:, 1]) / masses

    encoding = sample.encoding
    cells = np.flatnonzero((is_allowed & sample.is_nominal)[encoding.cell_columns])
    columns = encoding.cell_columns[cells]
    counts = encoding.split_features(sample.sum_features(responsibilities))[0]
    means = encoding.normalise_counts(counts)[:, cells]
    dummies = sample.cells[:, cells][rows] - means[labels] * sample.observed[:, columns][rows]
    predictors = np.vstack([scores, dummies.T])
    covariance = (predictors * weights) @ predictors.T / sample.n
    groups = np.r_[np.full(len(ordered), -1), columns]

    gain = 0.0
    for index, column_bounds in enumerate(bounds):
        parents, cost = _select_parents(covariance, index, groups, sample.n)
        if not parents:
            continue
        # A score is the expectation of a latent normal, so its variance is the attenuation.
        slopes = np.linalg.solve(covariance[np.ix_(parents, parents)], covariance[parents, index])
        fitted = slopes @ predictors[parents] / covariance[index, index]
        variance = weights @ fitted**2 / sample.n
        best = cost
        for factor in SHRINKAGE_FACTORS:
            explained = factor * min(variance, MAX_EXPLAINED_VARIANCE)
            centres = fitted * math.sqrt(explained / variance)
            lower, upper = ndtr((column_bounds - centres) / math.sqrt(1 - explained))
            ratios = (1 - CONTAMINATION) * (upper - lower) / masses[index] + CONTAMINATION
            log_likelihood = weights @ np.log(ratios)
            if log_likelihood <= best and (best > cost or explained < 0.5):
                break
            best = max(best, log_likelihood)
        gain += best - cost
    return float(gain)


def _compute_rank_intervals(values: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """Each value's interval of cumulative probability in its class; (0, 1) if it is missing."""
    is_observed = ~np.isnan(values)
    distinct, codes = np.unique(values, return_inverse=True)
    shape = labels.max() + 1, len(distinct)
    masses: Array = np.bincount(labels * shape[1] + codes, weights * is_observed, math.prod(shape))
    masses = masses.reshape(shape)
    masses /= masses.sum(axis=1, keepdims=True) + 1e-300
    upper = masses.cumsum(axis=1)[labels, codes]
    lower = np.where(is_observed, upper - masses[labels, codes], 0).clip(1e-12, 1 - 1e-9)
    return lower, np.where(is_observed, upper, 1).clip(lower + 1e-12, 1 - 1e-12)


def _select_parents(
    covariance: Array, target: int, groups: Array, n: float
) -> tuple[list[int], float]:
    """Forward selection, and its cost. `groups` is a dummy's column, or -1 for a score."""
    is_allowed = (np.arange(len(groups)) < target) | (groups >= 0)
    cost = math.log(n * max(is_allowed.sum(), 1)) / 2
    parents: list[int] = []
    factors = np.zeros((0, len(groups)))  # the rows of a pivoted Cholesky factor
    while True:
        variances = covariance.diagonal() - (factors**2).sum(axis=0)
        partial = covariance[target] - factors[:, target] @ factors
        explained = np.where(is_allowed & (variances > 1e-6), partial**2 / variances.clip(1e-6), 0)
        best = int(explained.argmax())
        if explained[best] <= -math.expm1(-2 * cost / n) * max(variances[target], 1e-6):
            return parents, cost * len(parents)
        parents.append(best)
        factor = (covariance[best] - factors[:, best] @ factors) / math.sqrt(variances[best])
        factors = np.vstack([factors, factor])
        if groups[best] >= 0:
            is_allowed &= (groups < 0) | (groups == groups[best])
