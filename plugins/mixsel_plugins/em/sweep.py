"""Independent fits for each k."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

from attrs import evolve, frozen

from mixsel.errors import FitError, Note
from mixsel.model import Dataset, Step
from mixsel.model.keys import BEST_START_COUNT, LOSS, START_COUNT
from mixsel.numerics.partitions import unfitted
from mixsel.plugin import Context, Family, Fitter, Initialiser, Search, guard_part, option
from mixsel.toolkit.fallback_families import MAX_K_PAST_BEST, iter_with_fallbacks, split_families

MIN_LOOSE_ROWS = 2000
"""With more rows, redundant components converge so slowly that a loose tolerance saves time."""
REFINEMENT_MARGIN = 20.0
"""A loose fit whose score is within this of the best continues to the fitter's own tolerance."""


@frozen(kw_only=True)
class Sweep(Search):
    """Fit every family at every k from several starts, and keep the best start of each."""

    name = "sweep"
    handles_missing = True

    initialiser: Initialiser = option("kmeans", "Generates each start.")
    fitter: Fitter = option("em", "Fits each start.")
    starts: int = option(3, "The number of starts for each k and family.", at_least=1)
    largest: int = option(60, "The maximum k of an open range.", at_least=1)
    haste: float = option(
        100.0,
        f"With over {MIN_LOOSE_ROWS:,} rows, the factor on the fitter's `tolerance` for a k two or "
        "more above the best so far, unless its score approaches the best.",
        at_least=1,
    )

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        return iter_with_fallbacks(partial(self._iter_fits, data, ctx), data, ctx)

    def refine(self, data: Dataset, step: Step, ctx: Context) -> Step:
        return guard_part(self.fitter)(data, step.mixture, ctx)

    def _iter_fits(self, data: Dataset, ctx: Context, families: Sequence[Family]) -> Iterator[Step]:
        extension = range(ctx.k[-1] + 1, min(ctx.limit, self.largest) + 1)
        best_score = float("inf")
        best_k = 0
        is_fallback = families[0] in split_families(ctx)[1]  # the others cover the range of k
        loose_fitter = self._build_loose_fitter(data, is_fallback)
        for index, k in enumerate(chain(ctx.k, extension)):
            is_optional = k in extension or (best_k and is_fallback)
            if is_optional and k > best_k + MAX_K_PAST_BEST:
                return
            ctx.progress(Note("sweep.fitting_progress"), index, max(len(ctx.k), index + 1))
            fitter = loose_fitter if loose_fitter and k > best_k + 1 > 1 else self.fitter
            steps = [self._fit_starts(data, family, k, fitter, ctx) for family in families]
            score = ctx.score(steps, data).min()
            if fitter is loose_fitter and score > best_score + REFINEMENT_MARGIN:
                if data.n_distinct > MIN_LOOSE_ROWS:
                    ctx.note(Note("sweep.loose_tolerance"))
            elif fitter is loose_fitter:
                steps = [self._finish_step(data, step, ctx) for step in steps]
                score = ctx.score(steps, data).min()
            if score < best_score:
                best_score = score
                best_k = k
            yield from steps

    def _build_loose_fitter(self, data: Dataset, is_fallback: bool) -> Fitter | None:
        fitter: Any = self.fitter
        is_slow = is_fallback or data.n_distinct > MIN_LOOSE_ROWS
        if self.haste > 1 and is_slow and getattr(fitter, "tolerance", None):
            return cast(Fitter, evolve(fitter, tolerance=self.haste * fitter.tolerance))
        return None

    def _finish_step(self, data: Dataset, step: Step, ctx: Context) -> Step:
        """Continue a loose fit to the fitter's own tolerance."""
        if not step.ok:
            return step
        refined = self.refine(data, step, ctx)
        counts: dict[str, float] = {
            key: step.details[key] for key in (START_COUNT, BEST_START_COUNT)
        }
        iterations = step.iterations + refined.iterations
        return evolve(refined, iterations=iterations, details={**refined.details, **counts})

    def _fit_starts(
        self, data: Dataset, family: Family, k: int, fitter: Fitter, ctx: Context
    ) -> Step:
        """The best fit of all starts, or the first failure if all fail."""
        steps = []
        for _ in range(self.starts if k > 1 else 1):
            try:
                start = guard_part(self.initialiser)(data, family, k, ctx)
                steps.append(guard_part(fitter)(data, start, ctx))
            except FitError as error:
                steps.append(Step.failed(unfitted(family, k), error.note, data.d))
        fitted = [step for step in steps if step.ok]
        if not fitted:
            return steps[0]
        best = min(fitted, key=_get_loss)
        best_count = sum(_get_loss(step) <= _get_loss(best) + 1e-5 * data.n for step in fitted)
        counts: dict[str, float] = {START_COUNT: len(steps), BEST_START_COUNT: best_count}
        return evolve(best, details={**best.details, **counts})


def _get_loss(step: Step) -> float:
    return step.details.get(LOSS, -step.log_likelihood)
