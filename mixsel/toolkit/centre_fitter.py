"""The base class of fitters that iterate on centres, such as k-means and fuzzy c-means."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError
from mixsel.model import Array, Block, Dataset, Mixture, Rule, Step
from mixsel.model.keys import LOSS
from mixsel.numerics.partitions import (
    ClusterSums,
    compute_cluster_moments,
    partition_step,
    update_free_components,
)
from mixsel.plugin import Context, Distance, Fitter, option
from mixsel.toolkit.distances import SupportsCentre


@frozen
class RuleFit:
    """The outcome of iterating on centres."""

    rule: Rule
    iterations: int
    converged: bool
    loss: float | None
    """What starts are compared by; None to compare them by likelihood."""


@frozen(kw_only=True)
class CentreFitter(Fitter):
    """Fits a Rule from the start's moments, and scores the partition that the Rule defines."""

    distance: Distance = option("euclidean", "The distance from a row to a centre.")

    @property
    def needs_rows(self) -> bool:
        return isinstance(self.distance, SupportsCentre)

    def fit_rule(
        self, data: Dataset, centres: Array, covariances: Array, is_free: Array, ctx: Context
    ) -> RuleFit:
        """Iterate from `centres` (k, d), updating those that are `is_free`. May raise FitError."""
        raise NotImplementedError

    def __call__(
        self, data: Dataset, mixture: Mixture, ctx: Context, free: Sequence[int] | None = None
    ) -> Step:
        is_free = np.array([free is None or j in free for j in range(mixture.k)])
        try:
            fit = self.fit_rule(data, *estimate_moments(data, mixture), is_free, ctx)
        except FitError as error:
            return Step.failed(mixture, error.note, data.d)
        step = partition_step(data, mixture.family, rule=fit.rule)
        if not step.ok:
            return step
        if free is not None:
            mixture = update_free_components(mixture, step.mixture, free)
            log_likelihood = data.reduce(partial(mixture.family.log_likelihood, mixture))
            step = evolve(step, mixture=mixture, log_likelihood=log_likelihood, tally=None)
        details = step.details if fit.loss is None else {**step.details, LOSS: fit.loss}
        return evolve(step, converged=fit.converged, iterations=fit.iterations, details=details)


def sum_weighted_deviations(
    rows: Array, weights: Array, centres: Array, with_products: bool = True
) -> ClusterSums:
    """The ClusterSums about `centres` (k, d) for soft `weights` (k, n)."""
    sizes = weights.sum(axis=1)
    second = np.zeros(0)
    if with_products:
        deviations = (rows - centre for centre in centres)
        second = np.stack([z.T * w @ z for z, w in zip(deviations, weights, strict=True)])
    return sizes, weights @ rows - sizes[:, None] * centres, second


def estimate_moments(data: Dataset, mixture: Mixture) -> tuple[Array, Array]:
    """The mixture's moments or, if it has none, those of the rows under its posterior."""
    if mixture.family.has_moments:
        return mixture.moments()
    origins = np.nanmean(data.pilot.rows, axis=0)[None].repeat(mixture.k, axis=0)
    sums = data.reduce(partial(_sum_posterior_deviations, mixture, origins))
    return compute_cluster_moments(data, origins, sums)[1:]


def _sum_posterior_deviations(mixture: Mixture, origins: Array, block: Block) -> ClusterSums:
    weights = mixture.family.responsibilities(mixture, block).T * block.weights
    imputed = np.where(np.isnan(block.rows), origins[0], block.rows)
    return sum_weighted_deviations(imputed, weights, origins)
