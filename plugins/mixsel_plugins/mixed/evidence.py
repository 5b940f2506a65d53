"""The evidence for a partition once dependence within classes has had its share."""

import math

import numpy as np
from attrs import frozen

from mixsel.model import Array
from mixsel_plugins.mixed.classes import NORMAL, estimate_moments
from mixsel_plugins.mixed.copula import compute_copula_gain
from mixsel_plugins.mixed.modes import compute_mixture_density, count_valleys
from mixsel_plugins.mixed.pairs import PairTables
from mixsel_plugins.mixed.sample import Fit, Sample
from mixsel_plugins.mixed.trends import compute_trend_gain

MIN_IDENTIFYING_COLUMNS = 3
"""Fewer columns cannot tell classes from a direct association (Allman, Matias & Rhodes 2009)."""
VALLEY_GAIN = 10.0
"""In units of ln n: the most that one valley in one column's density counts."""
MISFIT_Z = 3.0
"""Local independence is rejected if the pairs' total G^2 is this many SDs above its mean."""


@frozen(kw_only=True)
class Evaluation:
    """What one partition explains."""

    score: float
    """The log Bayes factor against one class of independent columns."""
    trend_gain: float
    """For two classes, what the score gains if ordered columns may follow a trend."""
    entropy: float
    is_identified: bool
    is_misfit: bool
    """Whether the columns are still dependent within classes, apart from direct effects."""


def evaluate_fit(sample: Sample, tables: PairTables, fit: Fit, is_allowed: Array) -> Evaluation:
    """`tables` may hold a subset of the columns of `sample`: those at `tables.columns`."""
    responsibilities = fit.responsibilities
    sums = sample.sum_features(responsibilities)
    form_gains = sample.compute_form_gains(sums)
    valley_counts = np.zeros(len(is_allowed))
    means, variances, _ = estimate_moments(sample.encoding, sums)
    sizes = sample.encoding.split_features(sums)[1]
    for index, j in enumerate(sample.encoding.numeric):
        if form_gains[NORMAL, j] > 0:
            mixture = sizes[:, index] / sizes[:, index].sum(), means[:, index], variances[:, index]
            valley_counts[j] = count_valleys(*mixture)
            form_gains[NORMAL, j] -= _compute_shape_excess(sample, j, mixture, valley_counts[j])
    gains = form_gains.max(axis=0) * is_allowed
    is_relevant = gains > 0

    k = responsibilities.shape[1]
    trend_gain = 0.0
    if k == 2:
        for j in np.flatnonzero(is_relevant & ~sample.is_nominal).tolist():
            trend_gain += max(
                compute_trend_gain(sums[:, sample.encoding.list_cells(j)]) - gains[j], 0
            )

    is_paired = is_allowed[tables.columns]
    latent = responsibilities
    if fit.trait:
        latent = fit.trait.responsibilities.reshape(-1, len(responsibilities)).T
    residuals = tables.compute_residuals(latent)
    is_tested = np.triu(np.outer(is_paired, is_paired), 1)
    score = sample.score_labels(responsibilities) + gains.sum()
    dependence_gain = compute_copula_gain(tables.sample, responsibilities, is_paired)
    dependence_gain += fit.trait.gain if fit.trait else 0
    score += dependence_gain
    for edge in tables.select_direct_effects(residuals, is_paired):
        score += residuals.gains[edge]
        is_tested[edge] = False

    # Classes with p parameters remove about p of the pairs' degrees of freedom, but never all.
    parameter_count = (k - 1) * (sample.encoding.cell_counts - 1) @ is_relevant
    df = residuals.degrees_of_freedom[is_tested].sum() + 1
    df *= math.exp(-parameter_count / df)
    excess = 2 * residuals.information[is_tested].sum() - df
    return Evaluation(
        score=float(score),
        trend_gain=trend_gain,
        entropy=sample.compute_entropy(responsibilities),
        is_identified=bool(
            is_relevant.sum() >= MIN_IDENTIFYING_COLUMNS
            or valley_counts.any()
            or not (is_relevant & sample.is_nominal).any()
        ),
        is_misfit=bool(
            excess > MISFIT_Z * math.sqrt(2 * df + 1) or dependence_gain > math.log(sample.n)
        ),
    )


def _compute_shape_excess(
    sample: Sample, column: int, mixture: tuple[Array, Array, Array], valley_count: float
) -> float:
    """What a normal column's marginal fit gains beyond its valleys, by following skewed modes."""
    values = np.nan_to_num(sample.block.rows[:, column])
    weights = sample.block.weights * sample.observed[:, column]
    log_likelihood = weights @ np.log(compute_mixture_density(values, *mixture))
    limit = VALLEY_GAIN * valley_count * math.log(sample.n)
    return max(float(log_likelihood - sample.reference_log_likelihoods[column] - limit), 0.0)
