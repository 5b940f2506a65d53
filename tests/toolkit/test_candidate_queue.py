"""The candidate queue's scores, bounds and order."""

import numpy as np
import pytest
from attrs import evolve

from mixsel.errors import FitError
from mixsel.model import Origin, Step
from mixsel.model.keys import REMAINING_GAIN
from mixsel.toolkit.candidate_queue import GAIN_FACTOR, SCORE_SLACK, CandidateQueue
from support import build_run, make_blobs


@pytest.fixture
def queue():
    data, ctx = build_run(make_blobs()[0], k="2:3")
    return CandidateQueue(data, ctx, ctx.part("fitter", "em", iterations=2))


def make_mixture(queue, weights):
    k = len(weights)
    means = queue.data.rows().rows[:k]
    return queue.ctx.families[0].from_moments(np.array(weights), means, np.array([np.eye(2)] * k))


def make_step(queue, k, log_likelihood, gain=0.0):
    return Step(
        mixture=make_mixture(queue, [1 / k] * k),
        log_likelihood=log_likelihood,
        n_parameters=0,
        details={REMAINING_GAIN: gain},
    )


def test_candidates_are_ordered_by_bound(queue):
    converged = queue.add_step(make_step(queue, 2, -100), Origin())
    improving = queue.add_step(make_step(queue, 3, -110, gain=5), Origin(), slack_factor=1)
    assert queue.scores == {converged: 200, improving: 220}
    assert queue.score_bounds == {converged: 200, improving: 220 - 5 * GAIN_FACTOR - SCORE_SLACK}
    assert queue.find_next() is improving
    assert queue.find_next({improving}) is converged
    queue.remove_step(converged)
    assert queue.find_next({improving}) is None


def test_out_of_range_candidate_is_scored_but_not_queued(queue):
    step = queue.add_step(make_step(queue, 4, -1), Origin())
    assert queue.get_score(step) == 2
    assert queue.find_next() is None
    assert queue.list_best_steps() == []


def test_best_steps_prefer_fits_to_failures(queue):
    for k in (2, 3):
        assert (
            queue.add_step(evolve(make_step(queue, k, np.nan), status="failed"), Origin()) is None
        )
    queue.add_step(make_step(queue, 2, -120), Origin())
    best = queue.add_step(make_step(queue, 2, -100), Origin())
    assert queue.list_best_steps() == [best, queue.failures[1]]


def test_brief_fit_drops_nearly_empty_component(queue):
    step = queue.fit_briefly(lambda: make_mixture(queue, [0.5, 0.499, 0.001]), Origin())
    assert step.n_components == 2


def test_failed_start_adds_no_candidate(queue):
    def build_start():
        raise FitError("no start")

    assert queue.fit_briefly(build_start, Origin()) is None
    assert not queue.scores
