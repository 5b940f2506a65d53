"""k-means under any distance."""

import math
from functools import partial

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Dataset, Rule
from mixsel.numerics.centres import sum_by_nearest_centre
from mixsel.numerics.partitions import compute_cluster_moments, compute_rule_sums
from mixsel.plugin import Context, guard_part, option
from mixsel.toolkit.centre_fitter import CentreFitter, RuleFit
from mixsel.toolkit.distances import SupportsCentre, compute_centres
from mixsel_plugins.kmeans.distances import Euclidean

MAX_EXACT_ROWS = 5000
"""With more rows, the default tolerance is positive and updates are over-relaxed."""

RELAXATION_FACTOR = 1.8
"""Any factor below 2 still decreases the inertia."""

Update = tuple[Rule, float, float | None]
"""The next rule; the log of the current rule's mean distance, or of its clusters' volume; and the
relative decrease in inertia, if that is known without another pass."""


@frozen(kw_only=True)
class KMeans(CentreFitter):
    """Assign each row to its nearest centre and recompute the centres, until convergence.

    With the Mahalanobis distance this is the improved k-means of Toyoda & Ikehara (2011), and with
    the Manhattan distance k-medians.
    """

    name = "kmeans"

    determinant: bool = option(
        True, "Add ln|S| to a distance that uses covariances, so that wide clusters do not grow."
    )
    iterations: int = option(300, "The maximum number of iterations.", at_least=0)
    tolerance: float | None = option(
        None,
        "Stop at this relative decrease in the loss. By default 0, or 2e-5 above 5,000 rows.",
        at_least=0,
    )

    def fit_rule(
        self, data: Dataset, centres: Array, covariances: Array, is_free: Array, ctx: Context
    ) -> RuleFit:
        is_large = data.n_distinct > MAX_EXACT_ROWS
        default_tolerance = 2e-5 if is_large else 0.0
        tolerance = max(default_tolerance if self.tolerance is None else self.tolerance, 1e-14)
        uses_covariances = self.distance.uses_covariances
        update_rule = self._update_moments if uses_covariances else self._update_centres
        rule = self._build_rule(centres, covariances)
        loss = math.inf
        iterations = 0
        converged = False
        while not converged and iterations < self.iterations:
            previous_loss = loss
            updated, loss, gain = update_rule(data, rule, is_free)
            iterations += 1
            # The loss is a logarithm, so its change is relative and independent of the units.
            converged = bool((abs(previous_loss - loss) if gain is None else gain) <= tolerance)
            if is_large and gain and not converged and 2 < iterations < self.iterations:
                shifts = RELAXATION_FACTOR * (updated.centres - rule.centres)
                updated = evolve(updated, centres=rule.centres + shifts)
            rule = updated
        # With covariances, starts are compared by likelihood, which tiny clusters cannot inflate.
        has_loss = math.isfinite(loss) and not uses_covariances
        return RuleFit(rule, iterations, converged, data.n * loss if has_loss else None)

    def _build_rule(self, centres: Array, covariances: Array) -> Rule:
        if not self.distance.uses_covariances:
            return Rule(distance=self.distance, centres=centres)
        offsets = np.linalg.slogdet(covariances)[1] if self.determinant else None
        return Rule(
            distance=self.distance, centres=centres, covariances=covariances, offsets=offsets
        )

    def _update_centres(self, data: Dataset, rule: Rule, is_free: Array) -> Update:
        is_euclidean = isinstance(self.distance, Euclidean)
        if is_euclidean:
            sizes, sums, total = data.reduce(partial(sum_by_nearest_centre, rule.centres))
        else:
            sizes, sums, total = data.reduce(partial(_sum_by_distance, rule))
        if not sizes[is_free].all():
            return _move_empty_centres(data, rule, is_free & (sizes == 0))
        centres = rule.centres.copy()
        if isinstance(self.distance, SupportsCentre):
            optima = compute_centres(self.distance, data.rows(), data.map(rule.labels), len(sizes))
            centres[is_free] = optima[is_free]
        else:
            centres[is_free] += sums[is_free] / sizes[is_free, None]
        gain = None
        if is_euclidean:
            gain = sizes @ ((centres - rule.centres) ** 2).sum(axis=1) / (total + 1e-300)
        return evolve(rule, centres=centres), math.log(total / data.n + 1e-300), gain

    def _update_moments(self, data: Dataset, rule: Rule, is_free: Array) -> Update:
        sums = data.reduce(partial(compute_rule_sums, rule))
        if not sums[0][is_free].all():
            return _move_empty_centres(data, rule, is_free & (sums[0] == 0))
        sizes, centres, covariances = compute_cluster_moments(data, rule.centres, sums)
        assert rule.covariances is not None
        centres[~is_free] = rule.centres[~is_free]
        covariances[~is_free] = rule.covariances[~is_free]
        log_volume = sizes @ np.linalg.slogdet(covariances)[1] / (data.n * data.d)
        return self._build_rule(centres, covariances), float(log_volume), None


def _sum_by_distance(rule: Rule, block: Block) -> tuple[Array, Array, float]:
    """`sum_by_nearest_centre` under `rule.distance`."""
    distances = guard_part(rule.distance)(block.rows, rule.centres, None)
    labels = distances.argmin(axis=1)
    k = len(rule.centres)
    deviations = (block.rows - rule.centres[labels]).T * block.weights
    sums = np.column_stack([np.bincount(labels, column, k) for column in deviations])
    return np.bincount(labels, block.weights, k), sums, block.weights @ distances.min(axis=1)


def _move_empty_centres(data: Dataset, rule: Rule, is_empty: Array) -> Update:
    """Move each centre that `is_empty` to the row farthest from all centres."""
    rows = data.pilot.rows
    centres = rule.centres.copy()
    for j in np.flatnonzero(is_empty):
        centres[j] = rows[
            guard_part(rule.distance)(rows, centres, rule.covariances).min(axis=1).argmax()
        ]
    return evolve(rule, centres=centres), math.nan, None
