"""One curved population as the alternative to a pair: its projections can be bimodal."""

import math
from collections.abc import Sequence

import numpy as np

from mixsel.model import Array, Block
from mixsel_plugins.auto.components import MIN_RESPONSIBILITY, Posterior, count_component_parameters
from mixsel_plugins.auto.modes import fit_unimodal_shapes
from mixsel_plugins.auto.projections import Pair, bin_standardised_values

NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2
MIN_EXPLAINED_VARIANCE = 0.1
"""Rows are curved if a quadratic in one direction explains this share of another's variance."""
ANGLES = np.linspace(-np.pi / 3, np.pi / 3, 13)
"""The rotations of the abscissa towards the ordinate that are tried."""


def compute_curve_ratio(posterior: Posterior, pair: Pair) -> float:
    """The log-likelihood ratio of two components against one curved population, penalised by BIC.

    That population has a unimodal abscissa t, and is normal about a parabola in t. The ratio is
    infinite if the pair's rows are not curved.
    """
    block = posterior.block
    mixture = posterior.mixture
    components = list(pair.components)
    probabilities = posterior.responsibilities[components].sum(axis=0)
    is_complete = ~np.isnan(block.rows).any(axis=1)
    members = np.flatnonzero((probabilities > MIN_RESPONSIBILITY) & is_complete)
    d = block.rows.shape[1]
    if d < 2 or len(members) < 10 * d:
        return math.inf
    weights = (probabilities * block.weights)[members]
    n = float(weights.sum())
    shares = weights / n
    try:
        z, root = _whiten_rows(block.rows[members], shares, block.rounding)
    except np.linalg.LinAlgError:
        return math.inf
    abscissa, explained = _find_abscissa(z, shares, pair.direction @ root)
    if explained < MIN_EXPLAINED_VARIANCE + 2 * d * (shares @ shares):  # above the chance level
        return math.inf
    sample = bin_standardised_values(z @ abscissa, weights)
    residual_entropy = (d - 1) * NORMAL_ENTROPY + math.log(max(1 - explained, 1e-12)) / 2
    curved = fit_unimodal_shapes(sample) - n * (residual_entropy + np.log(np.diag(root)).sum())
    pair_weight = mixture.weights[components].sum() * (1 - mixture.shared.get("noise", 0.0))
    log_densities = posterior.e_step[1][members] + np.log(probabilities[members] / pair_weight)
    # The parabola has d - 1 coefficients and a direction; the abscissa has two shape parameters.
    extra_parameters = count_component_parameters(mixture.family, d) - 2 * d
    return float(weights @ log_densities - curved - extra_parameters * math.log(n) / 2)


def compute_curve_gain(block: Block, columns: Sequence[int]) -> float:
    """The log-likelihood for each row that a parabola in one of `columns` gains over a normal."""
    block = block.take(np.flatnonzero(~np.isnan(block.rows).any(axis=1)))
    n, d = block.rows.shape
    if d < 2 or n < 10 * d:
        return 0.0
    shares = block.weights / block.weights.sum()
    try:
        z, root = _whiten_rows(block.rows, shares, block.rounding)
    except np.linalg.LinAlgError:
        return 0.0
    explained = max(_find_abscissa(z, shares, root[j])[1] for j in columns)
    return -math.log(max(1 - explained, 1e-12)) / 2


def _whiten_rows(rows: Array, shares: Array, rounding: Array) -> tuple[Array, Array]:
    """`rows` with mean 0 and unit covariance, and the Cholesky factor that restores them."""
    deviations = rows - shares @ rows
    root = np.linalg.cholesky((deviations.T * shares) @ deviations + np.diag(rounding))
    return deviations @ np.linalg.inv(root).T, root


def _find_abscissa(z: Array, shares: Array, start: Array) -> tuple[Array, float]:
    """The direction whose square best predicts `z`, and the variance explained.

    `start` is near the abscissa or the ordinate. In the second case the abscissa is an extreme
    eigenvector of E[(start · z) z z'], a principal Hessian direction (Li 1992).
    """
    axes = np.linalg.eigh((z.T * (shares * (z @ start))) @ z)[1]
    starts = np.column_stack([start, axes[:, [0, -1]]])
    abscissa, coefficients, explained = _fit_parabola(z, shares, starts)
    for angles in (ANGLES, ANGLES / 3):
        ordinate = coefficients / (np.linalg.norm(coefficients) or 1)
        candidates = np.outer(abscissa, np.cos(angles)) + np.outer(ordinate, np.sin(angles))
        abscissa, coefficients, explained = _fit_parabola(z, shares, candidates)
    return abscissa, explained


def _fit_parabola(z: Array, shares: Array, candidates: Array) -> tuple[Array, Array, float]:
    """Of the directions `candidates` (d, m), the one whose square best predicts whitened rows `z`.

    Returns it, the regression coefficients (d,) and the variance explained. With t the projection,
    the regressor is t² - E[t³] t - 1, which is orthogonal to 1 and t.
    """
    candidates = candidates / np.linalg.norm(candidates, axis=0)
    t = z @ candidates
    squares = t * t
    regressors = squares - (shares @ (squares * t)) * t - 1
    variances = shares @ regressors**2 + 1e-12
    coefficients = z.T @ (regressors * shares[:, None]) / variances
    explained = (coefficients**2).sum(axis=0) * variances
    best = explained.argmax()
    return candidates[:, best], coefficients[:, best], float(explained[best])
