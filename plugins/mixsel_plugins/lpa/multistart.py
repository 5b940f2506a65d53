"""Maximum likelihood from many starts, of which only the best are run to convergence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, Note
from mixsel.model import Array, Dataset, Mixture, Step
from mixsel.model.block import active_executor
from mixsel.model.keys import BEST_START_COUNT, CONVERGED_START_COUNT, START_COUNT
from mixsel.numerics.partitions import unfitted
from mixsel.plugin import Context, Family, Initialiser, Search, guard_part, option
from mixsel.toolkit.batches import BatchFitting, BatchGrowing, MixtureBatch, SampleBatch
from mixsel_plugins.lpa.moves import generate_moves
from mixsel_plugins.lpa.race import REPLICATION_TOLERANCE, Stage, is_spurious, run_stages

MAX_K_PAST_BEST = 2
"""In an open range, a family stops after this many consecutive k without a better score."""
MIN_TOP_K = 6
"""An open range extends at least to this k, so that the fit table has enough rows."""
MIN_ROWS_PER_COMPONENT = 5
"""An open range stops where the mean component size would be too small for a variance."""
MIN_SCREENING_ROWS = 2000
"""The size of the sample for the initial iterations; at least 100 per component."""
RANKING_ITERATIONS = 3
"""The iterations on all rows that rank the finalists of a sample."""
TOLERANCES = 1.0, 0.1, 0.003
"""The log-likelihood gain that may remain after each stage on all rows, before the last."""
MARGIN_FACTOR = 20
"""A fit stops if it trails the best by this multiple of the gain that is estimated to remain."""
MIN_COSTLY_VALUES = 20_000
"""In a larger table, a family whose fit with k - 1 is not the best so far gets a reduced search."""
REDUCTION_FACTOR = 3
"""A reduced search has this many times fewer finalists, and half the starts."""
MAX_REDUCED_DEFICIT = 20.0
"""A reduced search is repeated in full if its score comes within this of the best so far."""


class _Plan(NamedTuple):
    """The work for one family and k."""

    starts: MixtureBatch
    stages: list[Stage]


@frozen(kw_only=True)
class Multistart(Search):
    """Many short runs of EM, and the best of them to convergence (Biernacki et al. 2003)."""

    name = "multistart"
    handles_missing = True
    needs_rows = True

    initialiser: Initialiser = option(
        "kmeans", "Generates the first start, and up to one in five if there is no fit with k - 1."
    )
    starts: int = option(
        50, "The number of starts for each k and family.", at_least=1, at_most=10_000
    )
    glance: int = option(
        12, "The initial iterations; all but the best starts stop after a third.", at_least=1
    )
    finalists: int = option(
        10, "The number of best starts that continue while they can reach the best.", at_least=1
    )
    iterations: int = option(2000, "The maximum number of iterations of a finalist.", at_least=1)
    largest: int = option(20, "The maximum k of an open range.", at_least=1)

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        max_k = min(ctx.limit, self.largest, max(int(data.n) // MIN_ROWS_PER_COMPONENT, 1))
        ks = range(1, max_k + 1) if ctx.open else ctx.k
        rows = data if self.needs_rows else data.sample(len(data.pilot.rows))
        all_rows = SampleBatch.from_dataset(rows)
        latest: dict[Family, Step] = {}
        scores: dict[Family, list[float]] = {family: [] for family in ctx.families}

        def fit_families(k: int, reductions: Mapping[Family, bool]) -> dict[Family, Step]:
            size = max(MIN_SCREENING_ROWS, 100 * k)
            is_sampled = rows.n_distinct > 1.5 * size
            sample = SampleBatch.from_dataset(rows.sample(size)) if is_sampled else all_rows
            plans = {}
            steps = {}
            for family, is_reduced in reductions.items():
                count = math.ceil(self.starts / (2 if is_reduced else 1)) if k > 1 else 1
                stages = self._build_stages(sample, all_rows, is_reduced)
                try:
                    starts = self._generate_starts(
                        sample, family, k, count, latest.get(family), ctx
                    )
                    plans[family] = _Plan(starts, stages if count > 1 else stages[-1:])
                except FitError as error:
                    steps[family] = Step.failed(unfitted(family, k), error.note, data.d)
            outcomes = _run_plans(list(plans.values()))
            for (family, plan), outcome in zip(plans.items(), outcomes, strict=True):
                steps[family] = self._select_finisher(data, plan, *outcome, ctx)
            return steps

        is_costly = rows.n_distinct * data.d > MIN_COSTLY_VALUES
        best_score = np.inf
        for k_index, k in enumerate(ks):
            top_ks = {f: _compute_top_k(scores[f], best_score, max_k) for f in scores}
            reductions = {
                family: is_costly and k_index > 0 and history[-1] > best_score + MAX_REDUCED_DEFICIT
                for family, history in scores.items()
                if not ctx.open or k <= top_ks[family]
            }
            if not reductions:
                continue
            total = min(max(top_ks.values()), len(ks)) if ctx.open else len(ks)
            ctx.progress(Note("lpa.fitting_progress"), k_index, total)
            steps = fit_families(k, reductions)
            best_score = min(best_score, ctx.score(list(steps.values()), data).min())
            for family, is_reduced in reductions.items():
                step = steps[family]
                if is_reduced and ctx.score([step], data)[0] < best_score + MAX_REDUCED_DEFICIT:
                    attempts = [fit_families(k, {family: False})[family], step]
                    step = attempts[int(ctx.score(attempts, data).argmin())]
                latest[family] = step
                scores[family].append(float(ctx.score([step], data)[0]))
                best_score = min(best_score, scores[family][-1])
                yield step

    def refine(self, data: Dataset, step: Step, ctx: Context) -> Step:
        return self._finish_fit(data, step.mixture, 0.0, ctx)

    def _build_stages(
        self, sample: SampleBatch, all_rows: SampleBatch, is_reduced: bool
    ) -> list[Stage]:
        count = math.ceil(self.finalists / (REDUCTION_FACTOR if is_reduced else 1))
        scale = all_rows.data.n_distinct / sample.data.n_distinct
        first_iterations = self.glance // 3 + 1
        stages = [
            Stage(sample, first_iterations, TOLERANCES[0], 2 * count, scale=scale),
            Stage(sample, self.glance - first_iterations, TOLERANCES[0], count, scale=scale),
        ]
        if scale > 1:
            # Sampling error can misrank distant maxima by any margin, so all rows rank them.
            stages.append(Stage(sample, 3 * self.glance, TOLERANCES[1], count, scale=scale))
            stages.append(Stage(all_rows, RANKING_ITERATIONS, TOLERANCES[0], math.ceil(count / 3)))
        last = 1e-6 * all_rows.data.n if is_reduced else max(1e-6, 1e-9 * all_rows.data.n)
        for tolerance in [*(tolerance for tolerance in TOLERANCES if tolerance > last), last]:
            margin = max(MARGIN_FACTOR * tolerance, REPLICATION_TOLERANCE)
            stages.append(Stage(all_rows, self.iterations, tolerance, count, margin))
        return stages

    def _generate_starts(
        self,
        sample: SampleBatch,
        family: Family,
        k: int,
        count: int,
        previous: Step | None,
        ctx: Context,
    ) -> MixtureBatch:
        """Some from the initialiser, and the rest from random changes to the fit with k - 1."""
        smaller = (
            previous.mixture
            if previous and previous.ok and previous.n_components == k - 1
            else None
        )
        initialise = partial(guard_part(self.initialiser), sample.data, family)
        mixtures = [initialise(k, ctx)]
        is_grown = smaller is not None or isinstance(family, BatchGrowing)
        for _ in range(0 if is_grown else min(count // 5, k - 1) - 1):
            with suppress(FitError):
                mixtures.append(initialise(k, ctx))
        starts = MixtureBatch.from_mixtures(mixtures)
        if len(starts) == count:
            return starts
        moves = generate_moves(
            smaller or initialise(k - 1, ctx), sample, count - len(starts), ctx.rng
        )
        return starts.append_batch(moves)

    def _select_finisher(
        self, data: Dataset, plan: _Plan, fits: MixtureBatch, counts: Array, ctx: Context
    ) -> Step:
        """The Step of the best of `fits` that is valid on all of `data`."""
        tolerance = plan.stages[-1].tolerance
        for index, log_likelihood in enumerate(fits.log_likelihoods):
            step = self._finish_fit(data, fits.get_mixture(index), tolerance, ctx)
            if step.ok and not is_spurious(step.mixture, data.n):
                differences = np.abs(fits.log_likelihoods - log_likelihood)
                details: dict[str, float] = {
                    START_COUNT: len(plan.starts),
                    CONVERGED_START_COUNT: int(counts.sum()),
                    BEST_START_COUNT: int(counts[differences < REPLICATION_TOLERANCE].sum()),
                }
                return evolve(step, details=details)
        step = self._finish_fit(data, plan.starts.get_mixture(0), tolerance, ctx)
        return Step.failed(step.mixture, step.reason or Note("lpa.only_spurious_maxima"), data.d)

    def _finish_fit(self, data: Dataset, mixture: Mixture, tolerance: float, ctx: Context) -> Step:
        row_tolerance = max(max(tolerance, 1e-4) / data.n, 1e-9)
        fitter = ctx.part("fitter", "em", iterations=self.iterations, tolerance=row_tolerance)
        step: Step = fitter(data, mixture, ctx)
        return step


@frozen(kw_only=True)
class PilotMultistart(Multistart):
    """`multistart` with its starts on the pilot sample of large data, so that rows can stream."""

    name = "pilot-multistart"
    needs_rows = False


def _run_plans(plans: Sequence[_Plan]) -> list[tuple[MixtureBatch, Array]]:
    """`run_stages` of each plan; concurrently if their iterations are compiled.

    A late stage has too few fits to occupy the run's threads. The threads here only submit work to
    those, which a task on them could not do without the risk of a deadlock.
    """
    calls = [partial(run_stages, starts, np.ones(len(starts)), stages) for starts, stages in plans]
    is_compiled = all(isinstance(plan.starts.family, BatchFitting) for plan in plans)
    if len(plans) < 2 or not is_compiled or active_executor.get() is None:
        return [call() for call in calls]
    pool = ThreadPoolExecutor(len(plans))
    try:
        futures = [pool.submit(copy_context().run, call) for call in calls]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False)  # after an interrupt, the run's executor cancels their work


def _compute_top_k(scores: list[float], best_score: float, max_k: int) -> int:
    """The largest k worth fitting in an open range, for a family with `scores` at k = 1, 2, ...

    Gains diminish with k, so a family stops if a linear extrapolation of its recent gains to
    `max_k` does not reach `best_score`.
    """
    if len(scores) < MIN_TOP_K:
        return MIN_TOP_K
    running_best = np.minimum.accumulate(np.nan_to_num(scores, posinf=1e300))
    gain_per_k = (running_best[-1 - MAX_K_PAST_BEST] - running_best[-1]) / MAX_K_PAST_BEST
    score_bound = running_best[-1] - gain_per_k * (max_k - len(scores))
    return int(running_best.argmin()) + 1 + MAX_K_PAST_BEST if score_bound <= best_score else 0
