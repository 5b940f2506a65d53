"""Best-first local search, which ends when no candidate's bound beats the best score."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from attrs import define, evolve, field

from mixsel.model import Origin, Step
from mixsel.model.keys import FINER_LEVEL
from mixsel.model.step import compute_aic
from mixsel.plugin import Family, Fitter, MergeCriterion, guard_part
from mixsel.toolkit.candidate_queue import CandidateQueue, drop_components
from mixsel_plugins.auto.births import add_component
from mixsel_plugins.auto.components import Posterior
from mixsel_plugins.auto.merges import merge_pairs, select_cheapest_pairs
from mixsel_plugins.auto.scale_splits import propose_scale_splits
from mixsel_plugins.auto.splits import propose_splits
from mixsel_plugins.auto.unimodal import DECISIVE_RATIO

SCORE_TOLERANCE = 0.5
"""Fits of one family and k whose scores differ by less are at the same optimum."""
REVISIT_SCORE_GAIN = 5.0
"""The neighbours at a k are proposed again when a fit there scores this much better."""
SPLIT_SLACK_FACTOR = 3.0
"""Widens the score bound of a split or a birth, because EM starts on a plateau there."""
MAX_FINER_SPLITS = 2


@define(eq=False)
class LocalSearch:
    """Takes candidates from a brief fit through `fitter`, and the best through `final_fitter`."""

    queue: CandidateQueue
    merge: MergeCriterion
    fitter: Fitter
    final_fitter: Fitter
    fitted: set[Step] = field(factory=set)
    converged: set[Step] = field(factory=set)
    splits: dict[Step, list[Step]] = field(factory=dict)
    """The brief fits with one more component that were proposed from each Step."""
    expanded_scores: dict[int, float] = field(factory=dict)
    """By k, the score of the last Step whose neighbours were enqueued."""
    repaired_scores: dict[int, float] = field(factory=dict)
    """By k, the score of the last vetoed Step that was repaired."""

    def merge_until_accepted(self, step: Step | None) -> Step | None:
        """Merge rejected component pairs until the grouping accepts `step`.

        This preserves small clusters beside a large one that is fitted by many components.
        """
        while step and (rejected := self.queue.ctx.objection(step, self.queue.data)):
            step = self._repair_candidate(step, rejected)
        return step

    def find_best(self, best_k: int, apply_veto: bool) -> Step | None:
        """The best converged Step; with `apply_veto`, the best that the grouping accepts.

        A vetoed candidate with over `best_k` + 1 components is not fitted. `best_k` is an estimate
        that applies until a candidate is accepted.
        """
        queue = self.queue
        visited: set[Step] = set()
        accepted: dict[Step, float] = {}
        while True:
            best = min(accepted, key=accepted.__getitem__, default=None)
            step = queue.find_next(visited)
            if step is None or (best and queue.score_bounds[step] >= accepted[best]):
                if best is None or best in self.converged:
                    return best
                del accepted[best]
                self._refit_candidate(best, self.final_fitter)
                continue
            queue.ctx.progress("Refining the best candidates", len(self.fitted), None)
            visited.add(step)
            k = step.n_components
            score = queue.get_score(step)
            best_k = best.n_components if best else best_k
            if step not in self.fitted:
                if not (apply_veto and k > best_k + 1 and queue.ctx.objection(step, queue.data)):
                    self._refit_candidate(step, self.fitter)
            elif apply_veto and (rejected := queue.ctx.objection(step, queue.data)):
                if score < self.repaired_scores.get(k, math.inf) - SCORE_TOLERANCE:
                    self.repaired_scores[k] = score
                    self._repair_candidate(step, rejected)
            else:
                accepted[step] = score
                if score < self.expanded_scores.get(k, math.inf) - REVISIT_SCORE_GAIN:
                    self.expanded_scores[k] = score
                    self._enqueue_neighbours(step)

    def find_finer_levels(self, step: Step) -> Iterator[Step]:
        """Successive splits of `step` that the grouping finds decisive, whatever their score.

        BIC rejects a small cluster that cannot pay for its own covariance, however distinct it
        is. Only splits that lower AIC are tested.
        """
        queue = self.queue
        while queue.allows_k(step.n_components + 1):
            if step not in self.splits:
                self._enqueue_larger(step)
            splits = [
                split
                for split in self.splits[step]
                if split.n_components > step.n_components and compute_aic(split) < compute_aic(step)
            ]
            for split in sorted(splits, key=lambda split: -split.log_likelihood)[:MAX_FINER_SPLITS]:
                if not queue.ctx.objection(split, queue.data):
                    fit = guard_part(self.final_fitter)(queue.data, split.mixture, queue.ctx)
                    if fit.ok and self._is_decisive(fit):
                        step = evolve(fit, origin=split.origin, details={FINER_LEVEL: 1.0})
                        yield step
                        break
            else:
                return

    def _is_decisive(self, step: Step) -> bool:
        ctx = self.queue.ctx
        groups = guard_part(ctx.procedure.grouping)(step, self.queue.data, ctx)
        margins = [test.value - test.threshold for test in groups.evidence]
        return min(margins, default=math.inf) >= DECISIVE_RATIO

    def _refit_candidate(self, step: Step, fitter: Fitter) -> None:
        """Replace `step` in the queue by its fit, unless that duplicates another."""
        queue = self.queue
        queue.remove_step(step)
        self.fitted.discard(step)
        fit = guard_part(fitter)(queue.data, step.mixture, queue.ctx)
        refitted = queue.add_step(fit, step.origin)
        if refitted is None:
            self._retry_without_noise(step)
        elif fitter is self.final_fitter:
            self.converged.add(refitted)
            self.fitted.add(refitted)
        elif self._is_duplicate(refitted):
            queue.remove_step(refitted)
        else:
            self.fitted.add(refitted)

    def _is_duplicate(self, step: Step) -> bool:
        return any(
            abs(self.queue.get_score(other) - self.queue.get_score(step)) < SCORE_TOLERANCE
            and (other.n_components, other.family) == (step.n_components, step.family)
            for other in self.fitted
        )

    def _retry_without_noise(self, step: Step) -> None:
        """Uniform noise can absorb flat clusters, and so make a good candidate fail."""
        if "noise" in step.mixture.shared:
            for family in self.queue.ctx.families:
                if family.name == step.mixture.family.name and not getattr(family, "noise", False):
                    self._enqueue_in_family(step, family)

    def _repair_candidate(self, step: Step, rejected: tuple[int, ...]) -> Step | None:
        """Merge the `rejected` pair, or drop the one component. Below the range of k, regrow."""
        if len(rejected) == 1:
            repaired = self._enqueue_without(step, rejected[0])
        else:
            origin = Origin(kind="merge", components=rejected)
            repaired = self._enqueue_merged(step, [rejected], origin)
        if not repaired or self.queue.allows_k(repaired.n_components):
            return repaired
        self._enqueue_larger(repaired)
        return None

    def _enqueue_neighbours(self, step: Step) -> None:
        """Enqueue `step` in the other families, and with k + 1 and k - 1 components.

        Where k + 1 is out of range, it is reduced again, which relocates one component.
        """
        k = step.n_components
        for family in self.queue.ctx.families:
            if family != step.mixture.family:
                self._enqueue_in_family(step, family)
        for larger in self._enqueue_larger(step):
            if larger.n_components > k and not self.queue.allows_k(larger.n_components):
                self._enqueue_smaller(larger)
        if self.queue.allows_k(k - 1):
            self._enqueue_smaller(step)

    def _enqueue_larger(self, step: Step) -> list[Step]:
        data = self.queue.data
        posterior = Posterior(step.mixture, data.pilot)
        splits = propose_splits(posterior, data)
        splits += propose_scale_splits(posterior, data, self.queue.ctx.families)
        moves = [(Origin(kind="split", components=(j,)), build) for j, build in splits]
        moves.insert(0, (Origin(), partial(add_component, posterior, data)))
        fits = (
            self.queue.fit_briefly(build, origin, SPLIT_SLACK_FACTOR) for origin, build in moves
        )
        self.splits[step] = [fit for fit in fits if fit]
        return self.splits[step]

    def _enqueue_smaller(self, step: Step) -> None:
        self._enqueue_merged(step, *select_cheapest_pairs(step.mixture, self.merge, 1))
        self._enqueue_without(step, int(step.mixture.weights.argmin()))

    def _enqueue_in_family(self, step: Step, family: Family) -> None:
        build_start = partial(guard_part(family).start, step.mixture, self.queue.data)
        self.queue.fit_briefly(build_start, step.origin)

    def _enqueue_merged(
        self, step: Step, pairs: Sequence[Sequence[int]], origin: Origin
    ) -> Step | None:
        return self.queue.fit_briefly(partial(merge_pairs, step.mixture, pairs), origin)

    def _enqueue_without(self, step: Step, component: int) -> Step | None:
        return self.queue.fit_briefly(partial(drop_components, step.mixture, [component]), Origin())
