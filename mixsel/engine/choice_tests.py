"""The tests behind `confidence` that need the rows. Saved results store their outcome."""

import math
from contextlib import suppress
from typing import TypedDict

import numpy as np
from attrs import evolve

from mixsel.engine.context import KLike, Run
from mixsel.engine.refinement import select_search_sample
from mixsel.errors import MixselError
from mixsel.model import Dataset, Evidence, Selection, Step
from mixsel.model.keys import REQUESTED_K, TAKEN_FROM

DECISIVE_DELTA = 10.0
"""A difference in -2 log L or in BIC that is very strong evidence (Raftery 1995)."""
MAX_TESTED_KS = 4
SUBSAMPLE_FRACTION = 0.8
"""The usual fraction in consensus clustering (Monti et al. 2003)."""


class CandidateTest(TypedDict):
    """The grouping's test of a Step with another k."""

    index: int
    accepted: bool
    margin: float | None
    """From `compute_weakest_margin`."""


class ChoiceTests(TypedDict, total=False):
    """Stored under `CHOICE_TESTS`. It is empty for a result that was saved without it."""

    candidates: list[CandidateTest]
    unrestricted_k: int | None
    """What the procedure selects without the user's range of k. It is computed only if that range
    excludes 1, and its best model is vetoed or no better than one component."""
    subsample_k: int | None
    """From `select_on_subsample`. It is computed only if there is no other caveat."""


def run_choice_tests(selection: Selection, data: Dataset, run: Run) -> ChoiceTests:
    """Test the Steps that compete with the procedure's choice."""
    index = selection.extras.get(TAKEN_FROM, selection.index)
    sample = select_search_sample(data, run)
    candidates: list[CandidateTest] = []
    if run.procedure.grouping.vetoes:
        for candidate in _list_candidates(selection, index):
            step = selection.path[candidate]
            groups = run.group_components(step, sample)
            is_accepted = candidate not in selection.vetoed and run.is_accepted(step, sample)
            margin = compute_weakest_margin(groups.evidence)
            candidates.append({"index": candidate, "accepted": is_accepted, "margin": margin})
    unrestricted_k = None
    if min(REQUESTED_K.get_value(selection.extras) or [1]) > 1:
        with suppress(MixselError):  # a search from the user's start reaches no other k
            if index in selection.vetoed or not _beats_one_component(selection, index, sample, run):
                unrestricted_k = _select_step(sample, run, None).n_components
    return {"candidates": candidates, "unrestricted_k": unrestricted_k}


def select_on_subsample(selection: Selection, data: Dataset, run: Run) -> int | None:
    """The procedure's k on a subsample of the observations, with another seed; None if it fails.

    Only the adjacent k compete, since the purpose is to detect a change.
    """
    k = selection.path[selection.extras.get(TAKEN_FROM, selection.index)].n_components
    ks = [other for other in (k - 1, k, k + 1) if other >= 1]
    rng = np.random.default_rng([selection.seed, 1])
    weights = data.pilot.weights
    if len(weights) < data.n_distinct:
        weights = weights / max(weights.min(), 1.0)
    if data.design_effect == 1 and (weights == weights.round()).all():
        weights = rng.binomial(weights.astype(np.int64), SUBSAMPLE_FRACTION).astype(np.float64)
    else:
        weights = weights * (rng.random(len(weights)) < SUBSAMPLE_FRACTION)
    subsample = data.holding(evolve(data.pilot, weights=weights).take(weights > 0))
    with suppress(MixselError):
        return _select_step(evolve(subsample, seed=selection.seed + 1), run, ks).n_components
    return None


def compute_weakest_margin(evidence: tuple[Evidence, ...]) -> float | None:
    """2 (value - threshold) of the weakest pair, on the scale of BIC; None for other statistics."""
    margins = (
        2 * (test.value - test.threshold)
        for test in evidence
        if "log-likelihood" in test.measure and math.isfinite(test.value)
    )
    return min(margins, default=None)


def _list_candidates(selection: Selection, index: int) -> list[int]:
    """For the nearest k that score well enough: the best Step, and the best not yet vetoed."""
    path = selection.path
    k = path[index].n_components
    scores = {i: step.criteria[selection.criterion] for i, step in enumerate(path) if step.ok}
    best: dict[tuple[int, bool], int] = {}
    for i in sorted(scores, key=scores.__getitem__):
        if scores[i] < scores[index] + DECISIVE_DELTA and path[i].n_components != k:
            best.setdefault((path[i].n_components, i in selection.vetoed), i)
    ks = sorted({other for other, _ in best}, key=lambda other: (abs(other - k), other))
    return [i for (other, _), i in best.items() if other in ks[:MAX_TESTED_KS]]


def _beats_one_component(selection: Selection, index: int, sample: Dataset, run: Run) -> bool:
    step = selection.path[index]
    scores = [s.criteria[selection.criterion] for s in selection.path if s.ok and s.mixture.k == 1]
    if scores:
        return step.criteria[selection.criterion] < min(scores)
    # The path's log-likelihoods are in the user's units, so both are evaluated on the sample.
    steps = [
        evolve(s, log_likelihood=s.mixture.family.log_likelihood(s.mixture, sample.rows()))
        for s in (step, _select_step(sample, run, 1))
    ]
    score, single_score = run.score(steps, sample)
    return bool(score < single_score)


def _select_step(data: Dataset, run: Run, k: KLike) -> Step:
    inner = Run.start(data, run.procedure, k, data.seed)
    return inner.select_step(inner.search_path(data), data)
