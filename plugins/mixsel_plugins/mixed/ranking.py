"""The choice among the candidates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from mixsel.model import Note, Step
from mixsel.plugin import Context
from mixsel_plugins.mixed.criterion import (
    ENTROPY_WEIGHT,
    LOG_BAYES_FACTOR,
    MIN_CLASS_GAIN,
    MISFIT_PENALTY,
)
from mixsel_plugins.mixed.evidence import Evaluation


class Candidate(NamedTuple):
    step: Step
    evaluation: Evaluation
    has_empty_class: bool


def find_lowest_bic(candidates: Sequence[Candidate], n: float) -> Candidate:
    log_n = math.log(n)
    return min(candidates, key=lambda c: c.step.n_parameters * log_n - 2 * c.step.log_likelihood)


def select_steps(candidates: Sequence[Candidate], n: float, ctx: Context) -> list[Step]:
    """The candidate with the most evidence for each k. The first of `candidates` has one class.

    If even BIC's model leaves columns dependent, further classes mostly absorb that dependence.
    Beyond the fewest classes that beat one, they must then be separated and gain enough per row.
    """
    log_n = math.log(n)
    by_bic = find_lowest_bic(candidates, n)
    scores = _compute_log_bayes_factors(candidates, log_n)
    ks = [c.step.n_components for c in candidates]
    by_size = sorted(range(len(ks)), key=lambda i: (ks[i], -scores[i]))
    base = next((candidates[i] for i in by_size if scores[i] > 0), None)
    scored = []
    for (step, evaluation, has_empty_class), score in zip(candidates, scores, strict=True):
        penalty = 0.0
        if base and by_bic.evaluation.is_misfit:
            penalty += ENTROPY_WEIGHT * max(evaluation.entropy - base.evaluation.entropy, 0)
            penalty += MIN_CLASS_GAIN * n * max(step.n_components - base.step.n_components, 0)
        details: dict[str, float] = {LOG_BAYES_FACTOR: score, MISFIT_PENALTY: penalty}
        scored.append(((has_empty_class, penalty - score), evolve(step, details=details)))
    ranked = [step for _, step in sorted(scored, key=lambda pair: pair[0])]
    best = {step.n_components: step for step in reversed(ranked)}
    unpenalised_k = max(best, key=lambda k: best[k].details[LOG_BAYES_FACTOR])
    if ctx.open and unpenalised_k > ranked[0].n_components:
        ctx.note(Note("mixed.overlapping_classes", k=unpenalised_k))
    if ctx.open and ranked[0].n_components == 1 < by_bic.step.n_components:
        ctx.note(Note("mixed.explained_by_dependence"))
    return [best[k] for k in sorted(best)]


def _compute_log_bayes_factors(candidates: Sequence[Candidate], log_n: float) -> list[float]:
    """Against the first candidate.

    Trends let enough classes imitate any continuum, so they count only if two classes suffice to
    beat one. All candidates with several classes then get the same gain.
    """
    null_score = candidates[0].evaluation.score
    two_class = (c.evaluation for c in candidates if c.step.n_components == 2)
    best = max(two_class, key=lambda evaluation: evaluation.score, default=None)
    if best and best.score + best.trend_gain > null_score:
        null_score -= best.trend_gain
    scores = [0.0]
    for step, evaluation, _ in candidates[1:]:
        limit = math.inf if evaluation.is_identified else -log_n * (step.n_components - 1)
        scores.append(min(evaluation.score - null_score, limit))
    return scores
