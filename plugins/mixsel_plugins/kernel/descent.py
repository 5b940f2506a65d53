"""The search `descent`: from many components to few, one merge at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Dataset, Mixture, Step
from mixsel.numerics.partitions import unfitted
from mixsel.plugin import (
    Context,
    Family,
    Fitter,
    Initialiser,
    Procedure,
    Search,
    guard_part,
    option,
)
from mixsel.toolkit.capabilities import require_moments
from mixsel.toolkit.fallback_families import iter_with_fallbacks, split_families, stop_past_best
from mixsel_plugins.kernel.measures import Similarity
from mixsel_plugins.kernel.phase import MAX_UNCACHED_COMPONENTS, Candidate, Phase

MIN_BOUNDARY = 30
"""Scott and Szewczyk's boundary between the phases, and the minimum of an estimated one."""
MAX_FULL_MERGE_COMPONENTS = 100
"""Runnalls' criterion takes O(d³) time for a pair, so more components use its diagonal form."""
MAX_UNPOLISHED_ROWS = 500
"""A greedy merge loses log-likelihood in proportion to n, while BIC's penalty grows as ln n. With
more rows, BIC therefore keeps components that only compensate for that loss."""
POLISH_ITERATIONS = 8


@frozen(kw_only=True)
class Descent(Search):
    """Start with too many components and merge two at a time, scoring every model."""

    name = "descent"
    handles_missing = True

    initialiser: Initialiser = option("kernel", "Builds the mixture to descend from.")
    phases: Mapping[str, Phase] = option(
        {
            "coarse": {"until": MIN_BOUNDARY, "merge": "measure1"},
            "final": {"until": 1, "merge": "measure2", "fitter": "l2e"},
        },
        "Named phases, run in the order written.",
    )
    refit: Fitter = option("em", "Fits a family with shared parameters from each model.")
    fallback: bool = option(
        False,
        "Merge by runnalls where measure1 or measure2 is unreliable, polish the models "
        f"by EM above {MAX_UNPOLISHED_ROWS} rows, and let fallback families compete.",
    )

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)
        if not self.phases:
            raise MixselError(Note("kernel.no_phases"))
        last_name = list(self.phases)[-1]
        if self.phases[last_name].until == "auto":
            raise MixselError(Note("kernel.automatic_last_phase", phase=last_name))
        ends = [(name, phase.until) for name, phase in self.phases.items() if phase.until != "auto"]
        for (previous, previous_until), (name, until) in pairwise(ends):
            if until > previous_until:
                raise MixselError(
                    Note(
                        "kernel.phase_order",
                        phase=name,
                        until=until,
                        previous=previous,
                        previous_until=previous_until,
                    )
                )

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        search = partial(self._iter_steps, {}, data, ctx)
        if self.fallback:
            return iter_with_fallbacks(search, data, ctx)
        return search(split_families(ctx)[0])

    def _iter_steps(
        self,
        descents: dict[Family, list[Candidate]],
        data: Dataset,
        ctx: Context,
        families: Sequence[Family],
    ) -> Iterator[Step]:
        """Families with one unshared form share a descent. Fallbacks use the first family's."""
        preferred = split_families(ctx)[0]
        for family in families:
            unshared = (family if family in preferred else preferred[0]).unshared()
            try:
                if unshared not in descents:
                    descents[unshared] = list(self._run_phases(data, unshared, ctx))
            except FitError as error:
                yield from (Step.failed(unfitted(family, k), error.note, data.d) for k in ctx.k)
                continue
            candidates = descents[unshared]
            if family in preferred:
                steps = self._score_candidates(data, family, candidates, ctx)
            else:
                ascending = self._score_candidates(data, family, candidates[::-1], ctx)
                steps = reversed(list(stop_past_best(ascending, data, ctx)))
            for index, step in enumerate(steps):
                yield evolve(step, origin=evolve(step.origin, follows=index > 0))

    def _score_candidates(
        self, data: Dataset, family: Family, candidates: Sequence[Candidate], ctx: Context
    ) -> Iterator[Step]:
        for index, candidate in enumerate(candidates):
            ctx.progress(f"Scoring {family.label}", index, len(candidates))
            yield evolve(self._build_step(data, family, candidate, ctx), origin=candidate.origin)

    def refine(self, data: Dataset, step: Step, ctx: Context) -> Step:
        """Components are refitted on all rows only if the last phase has move = "all"."""
        phase = list(self.phases.values())[-1]
        fit = phase.try_fit(data, step.mixture, ctx, None) if phase.move == "all" else None
        candidate = Candidate((fit or step).mixture, fit=fit)
        return self._build_step(data, step.mixture.family, candidate, ctx)

    def _build_step(
        self, data: Dataset, family: Family, candidate: Candidate, ctx: Context
    ) -> Step:
        mixture = candidate.mixture
        if family == family.unshared() == mixture.family and not mixture.shared:
            if self.fallback and data.n_distinct > MAX_UNPOLISHED_ROWS and len(ctx.k) > 1:
                polish: Fitter = ctx.part("fitter", "em", iterations=POLISH_ITERATIONS)
                if (step := polish(data, mixture, ctx)).ok:
                    ctx.note(Note("kernel.polished", iterations=POLISH_ITERATIONS))
                    return evolve(step, converged=True, details={})
            return candidate.fit or evaluate_mixture(data, mixture)
        try:
            return guard_part(self.refit)(data, guard_part(family).start(mixture, data), ctx)
        except FitError as error:
            return Step.failed(unfitted(family, mixture.k), error.note, data.d)

    def _select_phase(self, name: str, k: int, d: int, ctx: Context) -> Phase:
        """The phase `name`, with a merge criterion that suits k components in d columns."""
        phase = self.phases[name]
        merge = phase.merge
        if not self.fallback or not isinstance(merge, Similarity) or merge.is_reliable(k, d):
            return phase
        used = "runnalls" if k <= MAX_FULL_MERGE_COMPONENTS else "diagonal-runnalls"
        ctx.note(Note("kernel.fallback_merge", phase=name, used=used, merge=merge.name, k=k, d=d))
        return evolve(phase, merge=ctx.part("merge criterion", used))

    def _run_phases(self, data: Dataset, family: Family, ctx: Context) -> Iterator[Candidate]:
        """The candidates to score: the range of k and, if it is open, all of the last phase."""
        mixture = guard_part(self.initialiser)(data, family, None, ctx)
        start_k = mixture.k
        max_k = ctx.k[-1]
        if start_k < max_k and not ctx.open:
            fields = {"initialiser": self.initialiser.name, "count": start_k}
            if start_k < ctx.k[0]:
                raise MixselError(Note("kernel.k_above_start", k=ctx.k[0], **fields))
            ctx.note(Note("kernel.range_above_start", **fields))
        if start_k <= max_k:
            yield Candidate(mixture)

        def iter_merges(name: str, start: Mixture) -> Iterator[Candidate]:
            phase = self._select_phase(name, start.k, data.d, ctx)
            for candidate in phase.iter_merges(data, start, ctx, name):
                ctx.progress(
                    "Merging components", start_k - candidate.mixture.k, start_k - ctx.k[0]
                )
                yield candidate

        for number, (name, phase) in enumerate(self.phases.items(), 1):
            until = phase.until
            if until == "auto":
                until, mixture = _estimate_boundary(data, mixture, iter_merges(name, mixture), ctx)
                ctx.note(Note("kernel.estimated_boundary", phase=name, k=until))
            elif number == len(self.phases):
                max_k = ctx.limit
            elif max_k >= max(until, MIN_BOUNDARY):
                until = min(_compute_min_boundary(max_k), mixture.k)
                ctx.note(Note("kernel.raised_boundary", phase=name, k=until))
            candidates = iter_merges(name, mixture)
            while mixture.k > max(until, ctx.k[0]):
                candidate = next(candidates)
                mixture = candidate.mixture
                if mixture.k <= max_k:
                    yield candidate


def evaluate_mixture(data: Dataset, mixture: Mixture) -> Step:
    """The Step of `mixture` without any fitting."""
    family = mixture.family
    try:
        log_likelihood = data.reduce(partial(family.log_likelihood, mixture))
    except FitError as error:
        return Step.failed(mixture, error.note, data.d)
    n_parameters = guard_part(family).n_parameters(mixture.k, data.d)
    return Step(mixture=mixture, log_likelihood=log_likelihood, n_parameters=n_parameters)


def _estimate_boundary(
    data: Dataset, start: Mixture, candidates: Iterator[Candidate], ctx: Context
) -> tuple[int, Mixture]:
    """The k at which a phase should end, and a slightly larger mixture to resume it from.

    The phase is run down to one component. Below its best-scoring k it merges true clusters, so
    the next phase starts at twice that k.
    """
    scored_k = set(np.geomspace(1, MAX_UNCACHED_COMPONENTS // 2, 50).round())
    steps = [evaluate_mixture(data, mixture) for mixture, *_ in candidates if mixture.k in scored_k]
    best_k = steps[ctx.score(steps, data).argmin()].n_components if steps else 1
    until = min(max(2 * best_k, _compute_min_boundary(ctx.k[-1])), start.k)
    larger = (step.mixture for step in reversed(steps) if step.n_components > until)
    return until, next(larger, start)


def _compute_min_boundary(k: int) -> int:
    """A boundary that leaves the next phase enough merges to remove outliers before reaching k."""
    return MIN_BOUNDARY if k < MIN_BOUNDARY else max(k, min(2 * k, MAX_UNCACHED_COMPONENTS))
