"""Overlapping groups: a whole mixture against single populations of flexible shape."""

import math

import numpy as np

from mixsel.model import Array, Dataset, Step
from mixsel_plugins.auto.components import Posterior
from mixsel_plugins.auto.curves import NORMAL_ENTROPY
from mixsel_plugins.auto.modes import fit_unimodal_shapes
from mixsel_plugins.auto.projections import bin_standardised_values

ICA_ITERATIONS = 20
NU_GRID = (3.0, 5.0, 10.0, 30.0)


def compute_overlap_ratio(
    step: Step, posterior: Posterior, data: Dataset, min_ratio: float
) -> float | None:
    """The log-likelihood ratio of `step` against the best single population, penalised by BIC.

    A population is normal, t, a normal copula with unimodal margins, or an affine image of
    independent unimodal sources. The last two are also credited with the gain of the t, which
    errs towards one population. Rows that are noise are left out. Fitting stops once the ratio is
    below `min_ratio`. The result is None for discretised, incomplete or too few rows.
    """
    block = posterior.block
    d = data.d
    probabilities = posterior.responsibilities.sum(axis=0)
    is_member = probabilities > 0.5
    if not block.complete or block.rounding.any() or is_member.sum() < 10 * d:
        return None
    weights = block.weights[is_member]
    n = float(weights.sum())
    deviations = block.rows[is_member] - np.average(block.rows[is_member], 0, weights)
    covariance = (deviations.T * weights) @ deviations / n
    variances, axes = np.linalg.eigh(covariance)
    if variances[0] <= 1e-12 * variances[-1]:
        return None
    z = deviations @ (axes / np.sqrt(variances)) @ axes.T
    signal_share = 1 - step.mixture.shared.get("noise", 0.0)
    log_densities = posterior.e_step[1][is_member] + np.log(probabilities[is_member] / signal_share)
    normal = -n * (d * NORMAL_ENTROPY + np.log(variances).sum() / 2)
    extra_parameters = max(step.n_parameters - 1 - d * (d + 3) // 2, 0)
    ratio = float(weights @ log_densities - normal - extra_parameters * math.log(n) / 2)
    ratio -= _compute_t_gain(z, weights)
    if ratio < min_ratio:
        return ratio
    gains = [_compute_copula_gain(deviations / np.sqrt(np.diag(covariance)), weights)]
    for power in (2, 3):
        sources = _estimate_sources(z, weights / n, power)
        gains.append(_sum_shape_gains(sources, weights, (d - 1) / 2))
    return ratio - max(gains)


def _compute_t_gain(z: Array, weights: Array) -> float:
    """The log-likelihood that a spherical t gains over a normal on whitened rows; at least 0."""
    d = z.shape[1]
    distances = np.vecdot(z, z)
    shares = weights / weights.sum()
    best = 0.0
    for nu in NU_GRID:
        scatter = 1.0
        for _ in range(5):
            precisions = shares / (nu + distances / scatter)
            scatter = float(precisions @ distances / precisions.sum()) / d
        log_constant = math.lgamma((nu + d) / 2) - math.lgamma(nu / 2)
        log_constant -= d * math.log(nu * math.pi * scatter) / 2
        decay = (nu + d) / 2 * float(shares @ np.log1p(distances / (nu * scatter)))
        best = max(best, log_constant - decay + d * NORMAL_ENTROPY)
    return best * float(weights.sum())


def _compute_copula_gain(columns: Array, weights: Array) -> float:
    """What unimodal margins and a normal copula gain over a normal, on standardised columns."""
    n = weights.sum()
    order = columns.argsort(axis=0)
    levels = np.empty_like(columns)
    np.put_along_axis(levels, order, (weights[order].cumsum(axis=0) - weights[order] / 2) / n, 0)
    scores = 4.91 * (levels**0.14 - (1 - levels) ** 0.14)  # Tukey's approximate normal quantiles
    scores /= np.sqrt(weights @ scores**2 / n)
    before, after = (np.linalg.slogdet((x.T * weights) @ x / n)[1] for x in (columns, scores))
    return _sum_shape_gains(columns, weights, 0) + float(n * (before - after) / 2)


def _sum_shape_gains(columns: Array, weights: Array, direction_parameters: float) -> float:
    """What a unimodal shape gains over a normal, in each standardised column where it gains."""
    n = float(weights.sum())
    penalty = (2 + direction_parameters) * math.log(n) / 2
    samples = (bin_standardised_values(column, weights) for column in columns.T)
    gains = (fit_unimodal_shapes(sample) + n * NORMAL_ENTROPY - penalty for sample in samples)
    return sum(max(gain, 0.0) for gain in gains)


def _estimate_sources(z: Array, shares: Array, power: int) -> Array:
    """Whitened `z` rotated by FastICA (Hyvärinen 1999): `power` 2 seeks skewness, 3 kurtosis."""
    for _ in range(ICA_ITERATIONS):
        squares = z * z
        moments = (z.T * shares) @ (squares if power == 2 else squares * z - 3 * z)
        left, _, right = np.linalg.svd(moments)
        z = z @ (left @ right)
    return z
