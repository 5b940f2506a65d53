"""The preprocessor `skew`: a log or a root for columns that are skewed within clusters."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Note, Preparation, Step
from mixsel.model.preparation import apply_transforms
from mixsel.model.transforms import Transform
from mixsel.plugin import Pilot, Preprocessed, Preprocessor, Procedure, Proposal
from mixsel_plugins.auto.curves import compute_curve_gain

MIN_GAIN = 0.15
"""Log-likelihood for each row and column; a lognormal with sigma near 0.5 gains this much.

A milder skew does not mislead the pair test, and the user's own scale is easier to read.
"""
MIN_SKEWNESS = 0.5
"""A column with less skewness is far from MIN_GAIN, and is not fitted."""
NU = 8.0
"""Transforms are compared by a t likelihood, so that a few outliers do not decide."""
OFFSETS = 2.0 ** np.arange(-14, 2)
"""Distances from the extreme value to the origin of a log, in standard deviations."""
COFACTOR_RATIO = 0.1
"""Of the offset. Over the data asinh is then a log, yet it accepts any value in a new row."""
MAX_SAMPLE_ROWS = 1000


class TransformFit(NamedTuple):
    transform: Transform
    gain: float
    """The log-likelihood for each row that it gains over no transform."""


@frozen
class Skew(Preprocessor):
    """Propose a shifted log or a root for each skewed column; the criterion decides."""

    name = "skew"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        return Preprocessed(preparation)

    def propose_transforms(
        self, step: Step, data: Dataset, procedure: Procedure
    ) -> Proposal | None:
        """Transforms under which one population beats `step`, or else strong ones within it."""
        preparation = data.preparation
        # Without a veto, extra components model the skew.
        is_applicable = procedure.grouping.vetoes and step.mixture.family.invariance == "affine"
        if not is_applicable or preparation.projection:
            return None
        block = data.sample(MAX_SAMPLE_ROWS).pilot
        if step.n_components > 1:
            transforms = _fit_transforms(block, np.ones((len(block.rows), 1)), data, 0.0)
            if transforms and _is_one_population_better(step, transforms, block, data):
                return _build_proposal(transforms, data, 0.0)
        transforms = _fit_transforms(block, step.memberships(block), data, MIN_GAIN)
        if not transforms:
            return None
        min_gain = MIN_GAIN
        if step.n_components == 1:
            # The ordinate of a curved population is skewed, and its root is a V of two groups.
            columns = [preparation.columns.index(name) for name in transforms]
            min_gain += compute_curve_gain(block, columns) / len(columns)
        return _build_proposal(transforms, data, min_gain)


def _build_proposal(
    transforms: Mapping[str, Transform], data: Dataset, min_gain: float
) -> Proposal:
    """`transforms` of prepared values in the user's units, each penalised as one parameter."""
    preparation = data.preparation
    texts = {}
    for name, transform in transforms.items():
        j = preparation.columns.index(name)
        cofactor = float(transform.cofactor * preparation.scale[j])
        origin = float(transform.origin * preparation.scale[j] + preparation.centre[j])
        texts[name] = str(Transform(transform.form, cofactor, origin))
    penalty = len(texts) * (math.log(data.n) + 2 * min_gain * data.n)
    return Proposal(texts, penalty, (Note("auto.transformed", columns=[*texts]),))


def _fit_transforms(
    block: Block, memberships: Array, data: Dataset, min_gain: float
) -> dict[str, Transform]:
    """By column, the transform of prepared values, if it gains over `min_gain` within clusters."""
    preparation = data.preparation
    # A transform would isolate tied values, and its likelihood is unbounded there.
    tied_columns = {mass.column for mass in preparation.point_masses}
    weights = memberships.T * block.weights
    transforms = {}
    for j, name in enumerate(preparation.columns):
        if j not in tied_columns and not len(preparation.levels[j]):
            is_observed = ~np.isnan(block.rows[:, j])
            values = block.rows[is_observed, j]
            fit = fit_transform(values, weights[:, is_observed], data.pilot.rows[:, j])
            if fit and fit.gain > min_gain:
                transforms[name] = fit.transform
    return transforms


def _is_one_population_better(
    step: Step, transforms: Mapping[str, Transform], block: Block, data: Dataset
) -> bool:
    """Whether one normal under `transforms` has a lower BIC than `step`, on the complete rows."""
    block = block.take(np.flatnonzero(~np.isnan(block.rows).any(axis=1)))
    d = data.d
    if len(block.rows) <= 2 * d:
        return False
    columns = data.preparation.columns
    rows = apply_transforms(block.rows, columns, transforms)
    covariance = np.cov(rows.T, aweights=block.weights, bias=True) + np.diag(block.rounding)
    entropy = np.linalg.slogdet(2 * math.pi * math.e * covariance)[1] / 2
    log_slopes = sum(
        np.log(transform.compute_slopes(rows[:, columns.index(name)]))
        for name, transform in transforms.items()
    )
    log_densities = step.mixture.family.posterior(step.mixture, block)[1]
    gain = -data.n * np.average(entropy + log_slopes + log_densities, weights=block.weights)
    extra_parameters = d * (d + 3) // 2 + len(transforms) - step.n_parameters
    return bool(2 * gain > extra_parameters * math.log(data.n))


def fit_transform(values: Array, weights: Array, all_values: Array) -> TransformFit | None:
    """The most likely log or root of `values` (n,) within clusters; None if they are not skewed.

    `weights` (k, n) are the rows' weights in each cluster. The origin is fitted, beyond the range
    of `all_values`, so the result does not depend on the column's units or offset.
    """
    weights = weights[weights.sum(axis=1) > 0]
    total = weights.sum()
    shares = weights / weights.sum(axis=1, keepdims=True)
    deviations = values - (shares @ values)[:, None]
    z = deviations / (np.sqrt(np.vecdot(shares, deviations**2))[:, None] + 1e-50)
    skewness = (weights * z * z * z).sum() / total
    if not abs(skewness) > MIN_SKEWNESS:
        return None
    sign = math.copysign(1, skewness)
    levels = sign * all_values
    extreme = np.nanmin(levels)
    # The likelihood is unbounded as the origin approaches the extreme value.
    min_offset = (levels[levels > extreme].min() - extreme) / 2
    offsets = np.unique(np.maximum(OFFSETS * values.std(), min_offset))
    transforms = [Transform("asinh", COFACTOR_RATIO * c, sign * (extreme - c)) for c in offsets]
    transforms += [Transform(form, 1.0, sign * (extreme - min_offset)) for form in ("sqrt", "cbrt")]
    candidates = [transform.transform_values(values, "") for transform in transforms]
    slopes = [t.compute_slopes(y) for t, y in zip(transforms, candidates, strict=True)]
    log_likelihoods = _compute_t_log_likelihoods(np.array([values, *candidates]), weights)
    gains = log_likelihoods[1:] - np.log(slopes) @ weights.sum(axis=0) - log_likelihoods[0]
    return TransformFit(transforms[gains.argmax()], float(gains.max() / total))


def _compute_t_log_likelihoods(candidates: Array, cluster_weights: Array) -> Array:
    """For each row of `candidates` (m, n), with a t fitted to each cluster; less a constant."""
    totals = np.zeros(len(candidates))
    floors = 1e-12 * candidates.var(axis=1)
    for all_weights in cluster_weights:
        is_member = all_weights > 1e-3 * all_weights.max()
        values = candidates[:, is_member]
        weights = all_weights[is_member]
        ratios = np.ones_like(values)
        for _ in range(6):
            shares = weights / ratios
            shares /= shares.sum(axis=1, keepdims=True)
            squares = (values - np.vecdot(shares, values)[:, None]) ** 2
            variances = np.vecdot(shares, squares) + floors
            ratios = 1 + squares / (NU * variances[:, None])
        totals -= (all_weights.sum() * np.log(variances) + (NU + 1) * np.log(ratios) @ weights) / 2
    return totals
