"""A priority queue of candidate models, for best-first searches."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress

import numpy as np
from attrs import define, evolve, field

from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Mixture, Origin, Step
from mixsel.model.keys import REMAINING_GAIN
from mixsel.plugin import Context, Fitter, guard_part

GAIN_FACTOR = 8.0
"""An unconverged fit's score may still fall by this multiple of its last log-likelihood gain."""
SCORE_SLACK = 10.0
"""It may fall by this much in addition, since EM can speed up after a plateau."""
MIN_COMPONENT_ROWS = 2.5
"""A component with fewer rows has no spread to estimate, and is dropped."""


@define(eq=False)
class CandidateQueue:
    """The Steps of one search, ordered by the best score that each may reach on convergence.

    A search proposes many starts with `fit_briefly`, and spends full fits only on those that
    `find_next` returns, until no bound is below the best converged score. Scores are those of
    the procedure's criterion, lower being better. The family need not have moments.
    """

    data: Dataset
    ctx: Context
    brief_fitter: Fitter
    """Takes a few iterations, and reports its last gain as `REMAINING_GAIN`."""
    scores: dict[Step, float] = field(factory=dict, init=False)
    """The current score of every candidate, also outside the range of k."""
    score_bounds: dict[Step, float] = field(factory=dict, init=False)
    """A heuristic lower bound on the converged score of each candidate within the range of k."""
    failures: list[Step] = field(factory=list, init=False)

    def get_score(self, step: Step) -> float:
        """The current score of a candidate."""
        return self.scores[step]

    def allows_k(self, k: int) -> bool:
        """Whether a Step with k components may be selected."""
        return 1 <= k <= self.ctx.limit if self.ctx.open else k in self.ctx.k

    def add_step(self, step: Step, origin: Origin, slack_factor: float = 0.0) -> Step | None:
        """Score a fit and return the stored copy, which has no `details`; None if it failed.

        Its bound is score - `slack_factor` (GAIN_FACTOR gain + SCORE_SLACK).
        """
        gain = REMAINING_GAIN.get_value(step.details) or 0.0
        step = evolve(step, origin=origin, details={})
        if not step.ok:
            self.failures.append(step)
            return None
        score = float(self.ctx.score([step], self.data)[0])
        self.scores[step] = score
        if self.allows_k(step.n_components):
            self.score_bounds[step] = score - slack_factor * (GAIN_FACTOR * gain + SCORE_SLACK)
        return step

    def remove_step(self, step: Step) -> None:
        """Remove a candidate."""
        del self.scores[step]
        self.score_bounds.pop(step, None)

    def fit_briefly(
        self, build_start: Callable[[], Mixture], origin: Origin, slack_factor: float = 1.0
    ) -> Step | None:
        """Run `brief_fitter` from `build_start()` and add the result; None on a FitError.

        Nearly empty components are dropped first, unless that would take k below its range.
        """
        with suppress(FitError):
            mixture = build_start()
            is_empty = mixture.weights * self.data.n < min(MIN_COMPONENT_ROWS, self.data.n / 8)
            if 0 < is_empty.sum() <= mixture.k - self.ctx.k[0]:
                mixture = drop_components(mixture, np.flatnonzero(is_empty))
            step = guard_part(self.brief_fitter)(self.data, mixture, self.ctx)
            return self.add_step(step, origin, slack_factor)
        return None

    def find_next(self, visited: Container[Step] = ()) -> Step | None:
        """The candidate with the lowest bound that is not in `visited`, or None."""
        pending = (step for step in self.score_bounds if step not in visited)
        return min(pending, key=self.score_bounds.__getitem__, default=None)

    def list_best_steps(self) -> list[Step]:
        """For each family and allowed k, the best candidate, or else the first failure."""
        best: dict[tuple[int, str], Step] = {}
        for step in (*sorted(self.score_bounds, key=self.get_score), *self.failures):
            if self.allows_k(step.n_components):
                best.setdefault((step.n_components, step.family), step)
        return list(best.values())


def drop_components(mixture: Mixture, components: Sequence[int | np.integer] | Array) -> Mixture:
    """The mixture without `components`, with its weights rescaled to sum to 1."""
    remaining = mixture.take([j for j in range(mixture.k) if j not in components])
    return evolve(remaining, weights=remaining.weights / remaining.weights.sum())
