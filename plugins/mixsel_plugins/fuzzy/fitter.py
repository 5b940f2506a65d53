"""Fuzzy c-means (Bezdek 1981)."""

import math
from functools import partial

import numpy as np
from attrs import frozen

from mixsel.errors import FitError
from mixsel.model import Array, Block, Dataset, Note, Rule
from mixsel.numerics.partitions import ClusterSums, check_cluster_sizes, compute_cluster_moments
from mixsel.plugin import Context, guard_part, option
from mixsel.toolkit.centre_fitter import CentreFitter, RuleFit, sum_weighted_deviations
from mixsel.toolkit.distances import SupportsCentre

COINCIDENCE_TOLERANCE = 1e-3
"""Centres coincide if they are within this many standard deviations in every column."""


@frozen(kw_only=True)
class Fuzzy(CentreFitter):
    """Give each row a membership u in every cluster, minimising the sum of u^m distance.

    A distance that uses covariances gets each cluster's fuzzy covariance, scaled to a determinant
    of 1 (Gustafson & Kessel 1978).
    """

    name = "fuzzy"

    fuzziness: float | None = option(
        None,
        "The exponent m. Near 1 this is k-means. By default 2, or d / (d - 2) above 4 columns.",
        above=1,
        at_most=20,
    )
    iterations: int = option(1000, "The maximum number of iterations.", at_least=0)
    tolerance: float = option(
        1e-4, "Stop when no centre moves this many of a column's standard deviations.", at_least=0
    )

    def fit_rule(
        self, data: Dataset, centres: Array, covariances: Array, is_free: Array, ctx: Context
    ) -> RuleFit:
        spread = data.preparation.spread
        rule = self._build_rule(centres, covariances)
        iterations = 0
        converged = False
        while not converged and iterations < self.iterations:
            centres, fuzzy_covariances = self._update_moments(data, rule)
            centres[~is_free] = rule.centres[~is_free]
            converged = bool(np.abs((centres - rule.centres) / spread).max() <= self.tolerance)
            rule = self._build_rule(centres, fuzzy_covariances)
            iterations += 1
        separations = np.abs((centres[:, None] - centres) / spread).max(axis=2)
        if (separations < COINCIDENCE_TOLERANCE).sum() > len(centres):
            raise FitError(Note("fuzzy.coincident_centres"))
        ctx.note(Note("fuzzy.memberships", fuzziness=rule.fuzziness))
        objective = data.reduce(partial(_compute_objective, rule))
        return RuleFit(rule, iterations, converged, data.n * math.log(objective / data.n + 1e-300))

    def _build_rule(self, centres: Array, covariances: Array | None) -> Rule:
        shapes = None
        if covariances is not None and self.distance.uses_covariances:
            volumes = np.exp(np.linalg.slogdet(covariances)[1] / centres.shape[1])
            shapes = covariances / volumes[:, None, None]
        fuzziness = self.fuzziness or _compute_default_fuzziness(centres.shape[1])
        return Rule(
            distance=self.distance, centres=centres, covariances=shapes, fuzziness=fuzziness
        )

    def _update_moments(self, data: Dataset, rule: Rule) -> tuple[Array, Array | None]:
        """The next centres and, if the distance uses them, covariances."""
        if isinstance(self.distance, SupportsCentre):
            block = data.rows()
            return self.distance.compute_centre(block.rows, _compute_weights(rule, block)), None
        sizes, first, second = data.reduce(partial(_sum_deviations, rule))
        if self.distance.uses_covariances:
            return compute_cluster_moments(data, rule.centres, (sizes, first, second))[1:]
        check_cluster_sizes(sizes)
        return rule.centres + first / sizes[:, None], None


def _compute_default_fuzziness(d: int) -> float:
    """The largest m, up to 2, at which coincident centres are never a stable fixed point.

    They are stable if m > 1 / (1 - 2λ), where λ is the largest eigenvalue of the mean outer product
    of the unit vectors from the centre to the rows. Its trace is 1, so λ >= 1/d.
    """
    return d / (d - 2) if d > 4 else 2.0


def _compute_weights(rule: Rule, block: Block) -> Array:
    """Each row's weight times u^m, (k, n)."""
    assert rule.fuzziness is not None
    return np.asarray(rule.memberships(block).T ** rule.fuzziness * block.weights)


def _sum_deviations(rule: Rule, block: Block) -> ClusterSums:
    weights = _compute_weights(rule, block)
    return sum_weighted_deviations(block.rows, weights, rule.centres, rule.covariances is not None)


def _compute_objective(rule: Rule, block: Block) -> float:
    distances = guard_part(rule.distance)(block.rows, rule.centres, rule.covariances)
    return float((_compute_weights(rule, block) * distances.T).sum())
