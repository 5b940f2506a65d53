"""Fast descents from too many components, which give a first candidate at every k."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Mixture, Origin, Step
from mixsel.numerics.partitions import unfitted
from mixsel.plugin import Family, Initialiser, MergeCriterion, guard_part
from mixsel.toolkit.candidate_queue import CandidateQueue, drop_components
from mixsel_plugins.auto.components import count_component_parameters
from mixsel_plugins.auto.merges import merge_pairs, select_cheapest_pairs

COMPONENTS_PER_MERGE = 6
"""Above the range of k, each step merges one pair for this many components."""
MIN_START_K = 8
SHORT_DESCENT_K = 6


class DescentPlan(NamedTuple):
    """The family of one descent, and whether it is initialised on whitened rows."""

    family: Family
    whiten: bool = False


def build_descent_plans(families: tuple[Family, ...], d: int) -> list[DescentPlan]:
    """Four descents that represent all `families`, so that the cost does not grow with them.

    They use the smallest family; the largest with a common covariance, on whitened rows, which
    finds long parallel clusters; the largest in which only volumes differ; and the largest of all.
    """
    count = partial(count_component_parameters, d=d)
    ranked = sorted(families, key=lambda family: family.n_parameters(2, d))
    min_count = min(map(count, ranked))
    common = [family for family in ranked if count(family) == min_count]
    proportional = [family for family in ranked if count(family) <= min_count + 1]
    return [
        DescentPlan(common[0]),
        DescentPlan(common[-1], whiten=d > 1 and common[-1].invariance == "affine"),
        DescentPlan(proportional[-1]),
        DescentPlan(max(ranked[::-1], key=count)),
    ]


@frozen
class Descents:
    """Fills `queue` with brief fits, each a merge of the one before."""

    queue: CandidateQueue
    initialiser: Initialiser
    merge: MergeCriterion

    def run_all(self) -> list[Step]:
        """Run every planned descent, and return the best Step of each, best first.

        An open range of k doubles while the best Step lies in its top third. A descent continues
        only if it trails the best score by no more than it gained from its last doubling.
        """
        ctx = self.queue.ctx
        data = self.queue.data
        get_score = self.queue.get_score
        max_k = min(data.n_distinct, max(int(data.n) // 4, 2 if ctx.open else ctx.k[-1]))
        top_k = min(max(2 * ctx.k[-1], ctx.k[-1] + 4), max_k)
        bottom_k = ctx.k[0]
        plans = build_descent_plans(ctx.families, data.d)
        active = list(range(len(plans)))
        best: dict[int, Step] = {}
        while True:
            gains = {}
            start_k = top_k
            for done, i in enumerate(active):
                ctx.progress(f"Descending from {top_k} components", done, len(active))
                if steps := self._run_descent(plans[i], start_k, bottom_k):
                    best[i] = min([*steps, best.get(i, steps[0])], key=get_score)
                    halfway = min(steps, key=lambda step: abs(2 * step.n_components - top_k))
                    gains[i] = get_score(halfway) - get_score(best[i])
                    if not done:  # larger families need no more components
                        start_k = min(top_k, max(2 * best[i].n_components + 2, MIN_START_K))
            ranked = sorted(best.values(), key=get_score)
            is_near_top = ranked and 2 * top_k < 3 * ranked[0].n_components
            if not (ctx.open and is_near_top and top_k < min(max_k, ctx.limit)):
                break
            active = [i for i in gains if get_score(best[i]) - get_score(ranked[0]) <= gains[i]]
            bottom_k = top_k * 2 // 3
            top_k = min(2 * top_k, max_k, ctx.limit)
        self._fit_missing_k(plans[0], max_k)
        return ranked

    def run_other_families(self) -> list[Step]:
        """Short descents in the families that no plan has, and the Steps that they give.

        A compact cluster beside diffuse ones is lost in a descent whose family cannot represent
        it, and then no pair passes. They therefore run before one population is concluded.
        """
        top_k = min(SHORT_DESCENT_K, self.queue.ctx.limit, int(self.queue.data.n) // 4)
        families = self.queue.ctx.families
        planned = {plan.family.name for plan in build_descent_plans(families, self.queue.data.d)}
        return [
            step
            for family in families
            if top_k > 1 and family.name not in planned and not getattr(family, "noise", False)
            for step in self._run_descent(DescentPlan(family), top_k, 2)
        ]

    def _run_descent(self, plan: DescentPlan, top_k: int, bottom_k: int) -> list[Step]:
        """Merge from `top_k` down to `bottom_k`, and return the Steps within the range of k."""
        queue = self.queue
        build_start = partial(self._initialise_mixture, plan, top_k)
        origin = Origin()
        steps = []
        while True:
            failure_count = len(queue.failures)
            if step := queue.fit_briefly(build_start, origin):
                k = step.n_components
                if queue.allows_k(k):
                    steps.append(step)
                if k <= bottom_k:
                    return steps
                pair_count = max(1, min(k // COMPONENTS_PER_MERGE, k - queue.ctx.k[-1]))
                pairs, origin = select_cheapest_pairs(step.mixture, self.merge, pair_count)
                build_start = partial(merge_pairs, step.mixture, pairs)
            elif (
                len(queue.failures) == failure_count or queue.failures[-1].n_components <= bottom_k
            ):
                return steps
            elif (failed := queue.failures[-1].mixture).parameters:
                # Most failures are caused by the component of lowest weight.
                build_start = partial(drop_components, failed, [failed.weights.argmin()])
                origin = Origin()
            else:
                build_start = partial(self._initialise_mixture, plan, max(bottom_k, failed.k // 2))

    def _fit_missing_k(self, plan: DescentPlan, max_k: int) -> None:
        """Initialise anew at each k of the range that the descents skipped or failed at."""
        queue = self.queue
        covered = {step.n_components for step in queue.scores}
        for k in queue.ctx.k:
            if k not in covered and (k <= max_k or not queue.ctx.open):
                with suppress(FitError):
                    start = self._initialise_mixture(plan, k)
                    step = guard_part(queue.brief_fitter)(queue.data, start, queue.ctx)
                    queue.add_step(step, Origin(), slack_factor=1.0)

    def _initialise_mixture(self, plan: DescentPlan, k: int) -> Mixture:
        """A start with k components. A FitError is recorded in the queue, and raised."""
        data = self.queue.data
        family = plan.family
        try:
            if not plan.whiten:
                return guard_part(self.initialiser)(data, family, k, self.queue.ctx)
            whitened, root = _whiten_pilot(data)
            start = guard_part(self.initialiser)(whitened, family.unshared(), k, self.queue.ctx)
            means, covariances = start.moments()
            covariances = root @ covariances @ root + np.diag(data.preparation.rounding)
            start = guard_part(family).from_moments(start.weights, means @ root, covariances)
            return guard_part(family).start(start, data)
        except FitError as error:
            self.queue.add_step(Step.failed(unfitted(family, k), error.note, data.d), Origin())
            raise


def _whiten_pilot(data: Dataset) -> tuple[Dataset, Array]:
    """The pilot rows with unit covariance, and the symmetric root (d, d) that restores them."""
    block = data.sample(len(data.pilot.rows)).filled().rows()
    covariance = np.cov(block.rows.T, aweights=block.weights, bias=True) + np.diag(block.rounding)
    variances, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.maximum(variances, 1e-12 * variances[-1]))) @ axes.T
    zeros = np.zeros(data.d)
    preparation = evolve(data.preparation, spread=np.ones(data.d), resolution=zeros, rounding=zeros)
    whitened = evolve(block, rows=block.rows @ np.linalg.inv(root), rounding=zeros)
    return Dataset.of(whitened, preparation, data.seed), root
