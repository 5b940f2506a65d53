"""The search: many starts for each k, screened in stages, and then their neighbours."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Array, Block, Dataset, Mixture, Step
from mixsel.model.keys import CONVERGED_START_COUNT, MIN_DISTANCE, START_COUNT
from mixsel.plugin import Context, Search, option
from mixsel.toolkit.em import Control, Iterate, evaluate_mixture, run_family_em
from mixsel_plugins.regression.errors import find_separated_terms
from mixsel_plugins.regression.family import Regression
from mixsel_plugins.regression.starts import (
    StartBatch,
    draw_neighbours,
    draw_starts,
    is_degenerate,
    screen_starts,
)

STAGES = ((6, 1 / 3), (14, 1 / 2))
"""The iterations of each stage, and the share of the starts that continue after it."""
FALLBACK_STAGES = ((150, 1.0),)
NEIGHBOUR_STAGES = ((8, 1 / 4),)
MAX_NEIGHBOUR_ROUNDS = 5
MIN_NEIGHBOUR_GAIN = 0.01
FINALIST_COUNT = 2
FINALIST_MARGIN = 3.0
"""A start that is further behind a converged fit, in log-likelihood, is not continued."""
FINALIST_CONTROL = Control(200, 1e-2)
FINAL_CONTROL = Control(2000, 1e-5)
LOOSE_TOLERANCE = 4e-3
"""For a Step that scores worse than a smaller one. Its flat likelihood converges slowly."""
TOLERANCE_ROWS = 1000
"""Tolerances grow in proportion to the number of subjects beyond this."""
MAX_SCREENING_ROWS = 4000
MIN_SCREENING_SUBJECTS = 300
MAX_K_PAST_BEST = 2
CATCH_UP_STEPS = 3
"""A family is abandoned if this many gains like its last would not make it the best."""
MAX_FINAL_ROWS = 5e5
"""A fit that is not the best so far gets about this many iterations x subjects."""


@frozen(kw_only=True)
class RegressionStarts(Search):
    """EM for each k from random subjects and from the fit with one component fewer.

    The last family, usually the most flexible, is fitted first. Degenerate maxima are rejected.
    Families other than regressions are left to `sweep`.
    """

    name = "regression-starts"

    starts: int = option(36, "The number of starts for each k and family.", at_least=1)

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        families = [family for family in ctx.families if isinstance(family, Regression)]
        if len(families) < len(ctx.families):
            yield from ctx.part("search", "sweep")(data, ctx)
            return
        obstacles = [_find_obstacle(family, data) for family in families]
        if all(obstacles):
            raise MixselError(obstacles[0] or "")
        leader = (np.inf, 1)
        for family, obstacle in zip(families[::-1], obstacles[::-1], strict=True):
            if obstacle:
                ctx.note(obstacle)
                continue
            previous_score = np.inf
            for step in self._iter_steps(family, data, ctx):
                yield step
                score = float(ctx.score([step], data)[0])
                leader = min(leader, (score, step.n_components))
                # A family that lacks a random effect imitates it with ever more components.
                is_behind = score - leader[0] > CATCH_UP_STEPS * (previous_score - score)
                if ctx.open and is_behind and step.n_components >= leader[1] + MAX_K_PAST_BEST:
                    break
                previous_score = score

    def _iter_steps(self, family: Regression, data: Dataset, ctx: Context) -> Iterator[Step]:
        mean_count = family.get_observations(data.pilot).counts.mean()
        sample = data.sample(max(int(MAX_SCREENING_ROWS / mean_count), MIN_SCREENING_SUBJECTS))
        start = family.from_responsibilities(data, lambda block: np.ones((len(block.rows), 1)))
        step = _converge_mixture(start, data, FINAL_CONTROL)
        pooled = previous = step.mixture
        if step.ok and (is_separated := find_separated_terms(family, pooled, data)[0]).any():
            terms = np.compress(is_separated, family.design.names).tolist()
            ctx.note(Note("regression.separation", terms=terms))
        best = (np.inf, 1)
        for k in range(1, ctx.limit + 1):
            if ctx.open and k > best[1] + MAX_K_PAST_BEST:
                return
            ctx.progress(Note("regression.progress", family=family.label), k - 1, None)
            if k > 1:
                starts = draw_starts(family, pooled, previous, k, self.starts, sample, ctx.rng)
                step = _finish_starts(
                    family, screen_starts(family, starts, sample.rows(), STAGES), sample, data
                )
                if not (step.ok or ctx.open):  # the leading starts were heading for a collapse
                    starts = screen_starts(family, starts, sample.rows(), FALLBACK_STAGES)
                    step = _finish_starts(family, starts, sample, data)
            details = {**step.details, START_COUNT: self.starts} if k > 1 else {}
            if step.ok:
                previous = step.mixture
            if not (ctx.open or k in ctx.k):
                continue
            if (score := float(ctx.score([step], data)[0])) < best[0]:
                best = (score, k)
                if k > 1 and sample is data:
                    step = _search_neighbours(family, step, self.starts // 2 + 1, data, ctx.rng)
                polished = _converge_mixture(step.mixture, data, FINAL_CONTROL)
                step = evolve(polished, iterations=step.iterations + polished.iterations)
            yield evolve(step, details={**details, **step.details})


def _find_obstacle(family: Regression, data: Dataset) -> Note | None:
    """The reason why the family's random effects cannot be estimated, if any."""
    observations = family.get_observations(data.pilot)
    if family.effect_count and family.response_family != "gaussian":
        return Note("regression.effects_need_gaussian")
    if family.effect_count and observations.counts.max() <= family.effect_count:
        return Note("regression.too_few_visits", family=family.label, count=family.effect_count)
    if family.effect_count > 1 and family.formula and not family.design.time:
        return Note("regression.no_time", family=family.label)
    return None


def _search_neighbours(
    family: Regression, step: Step, count: int, data: Dataset, rng: np.random.Generator
) -> Step:
    """Restart from neighbouring partitions, for as long as that improves `step`.

    Nearly certain memberships leave many maxima that differ in a few subjects.
    """
    block = data.rows()
    for _ in range(MAX_NEIGHBOUR_ROUNDS):
        mixture = step.mixture
        batch = draw_neighbours(family, mixture, count, block, rng)
        bound = family.log_likelihood(mixture, block) + MIN_NEIGHBOUR_GAIN
        batch = screen_starts(family, batch, block, NEIGHBOUR_STAGES)
        if batch.scores[0] < bound:
            break
        neighbour = _finish_starts(family, batch, data, data)
        if not neighbour.log_likelihood > step.log_likelihood:
            break
        step = neighbour
    return step


def _finish_starts(family: Regression, batch: StartBatch, sample: Dataset, data: Dataset) -> Step:
    """The best maximum on `data` that is not degenerate, from starts screened on `sample`."""
    finalists: list[Iterate] = []
    for index, score in enumerate(batch.scores):
        start = batch.select_starts(np.array([index]))
        mixture = Mixture(family, start.weights[0], start.parameters)
        is_behind = any(score < finalist[0] - FINALIST_MARGIN for finalist in finalists)
        if len(finalists) == FINALIST_COUNT or is_behind or np.isinf(score):
            break
        if index == 0 or batch.scores[index - 1] - score > 1e-3:
            with suppress(FitError):
                finalists.append(_run_checked(mixture, sample, FINALIST_CONTROL)[0])
    iteration_count = int(
        np.clip(MAX_FINAL_ROWS / data.n_distinct, 10, FINAL_CONTROL.max_iterations)
    )
    control = Control(iteration_count, LOOSE_TOLERANCE)
    step = Step.failed(mixture, Note("regression.small_component"), data.d)
    for finalist in sorted(finalists, key=lambda finalist: -finalist[0]):
        if (step := _converge_mixture(finalist[1], data, control)).ok:
            break
    return evolve(step, details={**step.details, CONVERGED_START_COUNT: len(finalists)})


def _run_checked(
    mixture: Mixture, data: Dataset, control: Control
) -> tuple[Iterate, int, bool, float]:
    """`run_family_em`, which also raises FitError for a degenerate maximum."""
    control = control._replace(tolerance=control.tolerance * max(data.n / TOLERANCE_ROWS, 1))
    outcome = run_family_em(data, evaluate_mixture(data, mixture), control)
    _, fit, sizes, statistics = outcome[0]
    assert isinstance(fit.family, Regression)
    if fit.k > 1 and is_degenerate(fit.family, fit.parameters, sizes, statistics, fit.k)[0]:
        raise FitError(Note("regression.small_component"))
    return outcome


def _converge_mixture(start: Mixture, data: Dataset, control: Control) -> Step:
    try:
        iterate, iteration_count, converged, _ = _run_checked(start, data, control)
    except FitError as error:
        return Step.failed(start, error.note, data.d)
    log_likelihood, mixture, *_ = iterate
    return Step(
        mixture=mixture,
        log_likelihood=log_likelihood,
        n_parameters=mixture.family.n_parameters(mixture.k, data.d),
        converged=bool(converged),
        iterations=iteration_count,
        details={MIN_DISTANCE: _compute_min_distance(mixture, data)} if mixture.k > 1 else {},
    )


def _compute_min_distance(mixture: Mixture, data: Dataset) -> float:
    """sqrt(-8 ln B) for the largest Bhattacharyya coefficient B, at the data's predictors."""

    def sum_coefficients(block: Block) -> Array:
        roots = np.sqrt(mixture.family.posterior(mixture, block)[0] / mixture.weights)
        return np.asarray((roots.T * block.weights) @ roots / data.n)

    coefficient = np.triu(data.reduce(sum_coefficients), 1).max()
    return float(np.sqrt(-8 * np.log(np.clip(coefficient, 1e-300, 1))))
