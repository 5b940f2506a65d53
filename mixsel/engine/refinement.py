"""Large data: search on the pilot sample, then refine the best Steps on all rows."""

import math
from functools import partial

from attrs import evolve

from mixsel.engine.context import Run
from mixsel.model import Block, Dataset, Mixture, Note, Step
from mixsel.model.keys import INERTIA, LOSS
from mixsel.model.step import compute_aic
from mixsel.plugin import Refining, guard_part

MAX_REFINED_STEPS = 3
SCORE_MARGIN = 10.0
"""Only Steps whose score on the sample is within this of the best are refined."""
MIN_CLUSTER_ROWS = 20
"""About how many rows of the sample a cluster needs to be detected."""
ADDITIVE_DETAILS = (LOSS, INERTIA)
"""Sums over rows, whose values on a sample do not hold for all rows."""


def select_search_sample(data: Dataset, run: Run) -> Dataset:
    """What the search runs on: `data` itself, or the pilot weighted by its own size."""
    is_sampled = run.procedure.sample and isinstance(run.procedure.search, Refining)
    if not is_sampled or len(data.pilot.rows) == data.n_distinct:
        return data
    weights = data.pilot.weights
    return data.holding(evolve(data.pilot, weights=weights / max(weights.min(), 1.0)))


def refine_on_all_rows(
    path: list[Step], sample: Dataset, data: Dataset, run: Run
) -> tuple[list[Step], dict[Step, Step]]:
    """The path with its best Steps converged on `data`, and the parent of each refined Step.

    The other Steps' log-likelihoods are extrapolated from the sample, less the p/2 that fitting p
    parameters gains on any sample, and shifted by the error of that extrapolation for the best
    Step. Parameters beyond the best's count twice, as a redundant component moves to wherever it
    gains most.
    """
    best = run.select_step(path, sample)
    refined = _refine_best_steps(best, path, sample, data, run)

    def extrapolate_log_likelihood(step: Step) -> float:
        optimism = (step.n_parameters + max(step.n_parameters - best.n_parameters, 0)) / 2
        return (step.log_likelihood - optimism) * data.n / sample.n + optimism

    errors = (
        step.log_likelihood - extrapolate_log_likelihood(parent)
        for parent, step in refined.items()
        if step.ok
    )
    shift = next(errors, 0.0)

    def extrapolate_step(step: Step) -> Step:
        details = {key: value for key, value in step.details.items() if key not in ADDITIVE_DETAILS}
        log_likelihood = extrapolate_log_likelihood(step) + shift
        return evolve(step, log_likelihood=log_likelihood, estimated=True, details=details)

    size = sample.n_distinct
    run.note(Note("engine.searched_sample", size=size, rarity=size // MIN_CLUSTER_ROWS))
    full_path = [refined.get(step) or extrapolate_step(step) for step in path]
    return full_path, {step: parent for parent, step in refined.items()}


def _refine_best_steps(
    best: Step, path: list[Step], sample: Dataset, data: Dataset, run: Run
) -> dict[Step, Step]:
    """The refinement of `best` and of its close competitors, by their Step on the sample."""
    search = run.procedure.search
    assert isinstance(search, Refining)
    ranked = run.rank_steps(path, sample)
    ranked = ranked[ranked.index(best) :]
    scores = dict(zip(ranked, run.score(ranked, sample), strict=True))
    if larger := _find_larger_model(ranked, sample, data, run):
        scores[larger] = -math.inf
    refined: dict[Step, Step] = {}
    for step in sorted(scores, key=lambda step: step is not larger):
        ks = [result.n_components for result in refined.values() if result.ok]
        is_close = scores[step] <= scores[larger or best] + SCORE_MARGIN
        if ks and (len(ks) == MAX_REFINED_STEPS or not is_close):
            break
        if step in (larger, best) or (
            step.n_components not in ks and run.is_accepted(step, sample)
        ):
            run.progress(Note("engine.refining"), len(ks), None)
            refined[step] = evolve(guard_part(search).refine(data, step, run), origin=step.origin)
    return refined


def _find_larger_model(ranked: list[Step], sample: Dataset, data: Dataset, run: Run) -> Step | None:
    """A Step that the sample is too small to support, but that beats `ranked[0]` on all rows.

    Only one with a clearly lower AIC justifies the pass that tests it. Neither is refitted for the
    test, so a component that merely overfits the sample loses.
    """
    max_aic = compute_aic(ranked[0]) - SCORE_MARGIN
    candidates = sorted((step for step in ranked if compute_aic(step) < max_aic), key=compute_aic)
    candidate = next((step for step in candidates if run.is_accepted(step, sample)), None)
    if candidate is None:
        return None
    run.progress(Note("engine.scoring"), 0, None)
    pair = ranked[0], candidate
    values = data.reduce(partial(_compute_log_likelihoods, [step.mixture for step in pair]))
    rescored = [
        evolve(step, log_likelihood=value) for step, value in zip(pair, values, strict=True)
    ]
    best_score, candidate_score = run.score(rescored, data)
    return candidate if candidate_score < best_score else None


def _compute_log_likelihoods(mixtures: list[Mixture], block: Block) -> tuple[float, ...]:
    return tuple(mixture.family.log_likelihood(mixture, block) for mixture in mixtures)
