"""Expectation-maximisation for any family."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from attrs import frozen

from mixsel.errors import FitError
from mixsel.model import Block, Dataset, Mixture, Step
from mixsel.model.keys import REMAINING_GAIN
from mixsel.numerics.partitions import update_free_components
from mixsel.plugin import Context, Fitter, guard_part, option
from mixsel.toolkit.em import Control, Iterate, advance_iterate, evaluate_mixture, run_family_em
from mixsel_plugins.em.lookahead import is_pilot_small, refine_start, try_lookahead


@frozen(kw_only=True)
class EM(Fitter):
    """Maximum likelihood by EM (Dempster, Laird & Rubin 1977)."""

    name = "em"
    handles_missing = True

    iterations: int = option(1000, "The maximum number of iterations.", at_least=0)
    tolerance: float = option(
        1e-7, "Stop when the remaining log-likelihood gain per row is below this.", at_least=0
    )
    accelerate: bool = option(True, "Extrapolate by SQUAREM and, on large data, from a sample.")
    trace: bool = option(False, "Record the log-likelihood and its lower bound by iteration.")

    def __call__(
        self, data: Dataset, mixture: Mixture, ctx: Context, free: Sequence[int] | None = None
    ) -> Step:
        try:
            return self._fit_mixture(data, mixture, free)
        except FitError as error:
            return Step.failed(mixture, error.note, data.d)

    def _fit_mixture(self, data: Dataset, mixture: Mixture, free: Sequence[int] | None) -> Step:
        accelerate = self.accelerate and not self.trace and free is None
        if accelerate and self.iterations:
            mixture = refine_start(data, mixture, self.tolerance)
        iterate = evaluate_mixture(data, mixture)
        tolerance = self.tolerance * data.n
        iteration_count = 0
        converged = False
        gain = 0.0
        tally = None
        uses_lookahead = accelerate and is_pilot_small(data)
        while uses_lookahead and not converged and iteration_count < self.iterations:
            if (outcome := try_lookahead(data, iterate, self.tolerance)) is None:
                break
            gain = outcome[0][0] - iterate[0]
            converged = gain <= tolerance
            if outcome[0] is not iterate:
                iterate, tally = outcome
                iteration_count += 1
        history = [(iterate[0], iterate[0])] if self.trace else None
        if not converged and iteration_count < self.iterations:
            control = Control(self.iterations - iteration_count, tolerance, accelerate)
            is_plain = free is None and history is None
            advance = advance_iterate if is_plain else partial(_advance_iterate, free, history)
            iterate, count, converged, gain = run_family_em(data, iterate, control, advance)
            iteration_count += count
            tally = None
        trace = {}
        if history:
            trace["log_likelihood"], trace["lower_bound"] = np.array(history).T.copy()
        return Step(
            mixture=iterate[1],
            log_likelihood=float(iterate[0]),
            n_parameters=guard_part(mixture.family).n_parameters(mixture.k, data.d),
            converged=bool(converged),
            iterations=iteration_count,
            trace=trace,
            tally=tally,
            details={REMAINING_GAIN: float(gain)} if iteration_count and not converged else {},
        )


def _advance_iterate(
    free: Sequence[int] | None,
    history: list[tuple[float, float]] | None,
    data: Dataset,
    iterate: Iterate,
) -> Iterate:
    """Update only the `free` components, and append the likelihood and its bound to `history`."""
    _, previous, sizes, statistics = iterate
    mixture = guard_part(previous.family).maximise(previous, sizes, statistics, data)
    if free is not None:
        mixture = update_free_components(previous, mixture, free)
    iterate = evaluate_mixture(data, mixture)
    if history is not None:
        divergence = data.reduce(partial(_compute_divergence, previous, mixture))
        history.append((iterate[0], iterate[0] - divergence))
    return iterate


def _compute_divergence(previous: Mixture, mixture: Mixture, block: Block) -> float:
    """KL(old responsibilities || new), which is the log-likelihood minus EM's lower bound."""
    old = previous.family.posterior(previous, block)[0] + 1e-300
    new = mixture.family.posterior(mixture, block)[0] + 1e-300
    return float(block.weights @ (old * np.log(old / new)).sum(axis=1))
