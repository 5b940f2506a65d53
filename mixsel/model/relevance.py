"""How well each column distinguishes the components, computed from the model alone."""

import math

import numpy as np

from mixsel.model.arrays import Array
from mixsel.model.guard import guard_part
from mixsel.model.mixture import Mixture
from mixsel.model.schema import ColumnSchema

DRAW_COUNT = 4000
"""Rows drawn from each component of a family whose moments do not describe its columns."""
MIN_VARIANCE_RATIO = 1e-9
"""Of a column's total variance. It keeps the score of a collapsed component finite."""


def compute_column_relevance(mixture: Mixture, schema: tuple[ColumnSchema, ...], n: float) -> Array:
    """A score (d,) from 0 to 1: 1 - exp(-g / n), a penalised R^2 (Cox & Snell 1989).

    g is twice the log-likelihood that a column gains on n rows when its distribution depends on the
    component, less ln n for each added parameter and 2 ln d for the choice among d columns
    (extended BIC; Chen & Chen 2008). The score is 0 where g is not positive.
    """
    d = len(schema)
    scores = np.zeros(d)
    if mixture.k == 1:
        return scores
    family = guard_part(mixture.family)
    relevant = list(family.list_relevant_columns(d))
    weights = mixture.weights / mixture.weights.sum()
    cost = (mixture.k - 1) * math.log(max(n, 2)) / n
    if family.has_moments and not any(column.is_categorical for column in schema):
        means, covariances = mixture.moments()
        covariances = covariances[:, relevant][:, :, relevant]
        gains = _compute_normal_gains(weights, means[:, relevant], covariances, cost)
    else:
        gains = np.array(_list_sampled_gains(mixture, weights, schema, cost))[relevant]
    scores[relevant] = -np.expm1(-np.fmax(gains - 2 * math.log(d) / n, 0))
    return scores


def _compute_normal_gains(weights: Array, means: Array, covariances: Array, cost: float) -> Array:
    """Each column's largest penalised gain per row, (d,). `cost` is that of one parameter.

    The column is taken alone or given the others, with a pooled variance or one per component.
    """
    d = means.shape[1]
    deviations = means - weights @ means
    within = np.tensordot(weights, covariances, 1)
    total = within + (weights * deviations.T) @ deviations
    matrices = np.array([total, within, *covariances])
    scales = np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1))
    matrices = matrices / scales / scales[:, None] + MIN_VARIANCE_RATIO * np.eye(d)
    marginal = np.einsum("kii->ki", matrices)
    conditional = 1 / np.einsum("kii->ki", np.linalg.inv(matrices))
    gains = []
    for variances, parameter_count in ((marginal, 2), (conditional, d + 1)):
        logs = np.log(variances.clip(MIN_VARIANCE_RATIO))
        gains.append(logs[0] - logs[1] - cost)
        gains.append(logs[0] - weights @ logs[2:] - parameter_count * cost)
    return np.asarray(np.max(gains, axis=0))


def _list_sampled_gains(
    mixture: Mixture, weights: Array, schema: tuple[ColumnSchema, ...], cost: float
) -> list[float]:
    """The gains from simulated rows. Components share a seed, so equal distributions gain 0."""
    family = guard_part(mixture.family)
    draws = np.array(
        [
            family.sample(mixture, np.full(DRAW_COUNT, j), np.random.default_rng(0))
            for j in range(mixture.k)
        ],
        dtype=np.float64,
    ).reshape(mixture.k, DRAW_COUNT, len(schema))
    gains = []
    for column, values in zip(schema, np.moveaxis(draws, 2, 0), strict=True):
        if column.is_categorical:
            proportions = (values[:, :, None] == np.unique(values)).mean(axis=1)
            ratios = np.where(proportions > 0, proportions / (weights @ proportions + 1e-300), 1)
            information = weights @ (proportions * np.log(ratios)).sum(axis=1)
            gains.append(2 * information - (proportions.shape[1] - 1) * cost)
        else:
            moments = values.mean(axis=1)[:, None], values.var(axis=1)[:, None, None]
            gains.append(_compute_normal_gains(weights, *moments, cost)[0])
    return gains
