"""The search `overfit`: descents from too many components, then a local search."""

from collections.abc import Iterator

from attrs import frozen

from mixsel.model import Dataset, Step
from mixsel.plugin import (
    Context,
    Fitter,
    Initialiser,
    MergeCriterion,
    Procedure,
    Search,
    guard_part,
    option,
)
from mixsel.toolkit.candidate_queue import CandidateQueue
from mixsel.toolkit.capabilities import require_moments
from mixsel_plugins.auto.descents import Descents
from mixsel_plugins.auto.local_search import LocalSearch


@frozen(kw_only=True)
class Overfit(Search):
    """A few fast descents from too many components, then a local search from the best models."""

    name = "overfit"
    handles_missing = True

    initialiser: Initialiser = option(
        {"use": "kmeans", "iterations": 5}, "Initialises each descent."
    )
    merge: MergeCriterion = option("runnalls", "Selects the pairs that a descent merges.")
    glance: Fitter = option({"use": "em", "iterations": 2}, "Fits every candidate briefly.")
    fitter: Fitter = option(
        {"use": "em", "iterations": 40, "tolerance": 1e-4},
        "Fits a candidate that may reach the best score.",
    )
    finish: Fitter = option("em", "Fits the best candidate to convergence.")

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        queue = CandidateQueue(data, ctx, self.glance)
        descents = Descents(queue, self.initialiser, self.merge)
        descent_results = descents.run_all()
        search = LocalSearch(queue, self.merge, self.fitter, self.finish)
        accepted = [step for step in map(search.merge_until_accepted, descent_results[:2]) if step]
        best_k = min(accepted, key=queue.get_score).n_components if accepted else ctx.limit
        best = search.find_best(best_k, apply_veto=True)
        if best and best.n_components == 1 and descents.run_other_families():
            best = search.find_best(2, apply_veto=True)
        # The minimum of a criterion that is also tabulated must be right, vetoed or not.
        if not best or ctx.procedure.criterion in ctx.procedure.criteria:
            search.find_best(best_k, apply_veto=False)
            best = best and search.find_best(best_k, apply_veto=True)
        path = queue.list_best_steps()
        if best and best.n_components > 1 and ctx.procedure.grouping.vetoes:
            path += search.find_finer_levels(best)
        if best and best not in path:
            path.append(best)
        yield from sorted(path, key=lambda step: (-step.n_components, step.family))

    def refine(self, data: Dataset, step: Step, ctx: Context) -> Step:
        return guard_part(self.finish)(data, step.mixture, ctx)
