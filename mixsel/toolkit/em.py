"""The EM loop: convergence, extrapolation, failure and the iteration limit.

`run_em` is the only implementation. The interpreter runs it for any family, with the callbacks in
this module. It is also valid numba code, so a family compiles it with callbacks of its own: on
small data an iteration takes less time than a Python function call.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Array, Dataset, Mixture
from mixsel.plugin import guard_part

Problem = TypeVar("Problem")
State = TypeVar("State", bound=tuple[Any, ...])

Iterate = tuple[float, Mixture, Array, Mapping[str, Array]]
"""A log-likelihood, its mixture, and the sizes and statistics of that mixture's E-step."""

MAX_RATE = 0.99
"""The upper bound on the convergence rate, and its value until it can be estimated."""
MIN_EXTRAPOLATION_RATE = 0.5
MIN_STEP_LENGTH = 1.5
MAX_STEP_LENGTH = 30.0


class Control(NamedTuple):
    """When `run_em` extrapolates and stops."""

    max_iterations: int
    tolerance: float
    """The log-likelihood gain, summed over rows, that may remain at convergence."""
    accelerate: bool = True
    restart_cost: int = 0
    """The number of iterations that one extrapolation counts as: 0 or 1."""


def run_em(
    problem: Problem,
    state: State,
    control: Control,
    advance: Callable[[Problem, State], State],
    to_vector: Callable[[State], Array],
    restart: Callable[[Problem, State, Array], State],
) -> tuple[State, int, bool, float]:
    """Iterate from `state`, a tuple whose first item is its log-likelihood.

    `advance` makes one iteration; it fails by raising or by returning a non-finite log-likelihood.
    SQUAREM (Varadhan & Roland 2008) extrapolates the `to_vector` of three successive states, and
    `restart` makes a state from the result, with a log-likelihood of -inf if it is invalid.
    Returns the last state, the iteration count, whether it converged, and the last gain.
    """
    previous = state
    iteration_count = 0
    plain_count = 0  # iterations since the last extrapolation
    gain = 0.0
    converged = False
    while iteration_count < control.max_iterations and math.isfinite(state[0]):
        oldest = previous
        previous = state
        previous_gain = abs(gain) if gain else math.inf
        state = advance(problem, state)
        iteration_count += 1
        plain_count += 1
        gain = state[0] - previous[0]
        rate = min(abs(gain) / previous_gain, MAX_RATE) if plain_count > 1 else MAX_RATE
        # Gains decay geometrically, so the remaining gain is gain / (1 - rate) (Aitken).
        converged = abs(gain) <= control.tolerance * (1 - rate)
        if converged or not math.isfinite(gain):
            break
        is_slow = control.accelerate and plain_count > 1 and rate > MIN_EXTRAPOLATION_RATE
        if is_slow and iteration_count + 1 < control.max_iterations:
            origin = to_vector(oldest)
            middle = to_vector(previous)
            change = middle - origin
            curvature = to_vector(state) - 2 * middle + origin
            length = math.sqrt((change * change).sum() / ((curvature * curvature).sum() + 1e-300))
            length = min(length, MAX_STEP_LENGTH)
            while length > MIN_STEP_LENGTH:
                vector = origin + 2 * length * change + length * length * curvature
                candidate = restart(problem, state, vector)
                if candidate[0] >= state[0]:
                    state = candidate
                    break
                length /= 3
            iteration_count += control.restart_cost
            plain_count = 0
    return state, iteration_count, converged, state[0] - previous[0]


def evaluate_mixture(data: Dataset, mixture: Mixture) -> Iterate:
    """The E-step. Raises FitError if the log-likelihood is not finite."""
    expect = guard_part(mixture.family).expect
    log_likelihood, sizes, statistics = data.reduce(partial(expect, mixture))
    if not math.isfinite(log_likelihood):
        raise FitError(Note("em.likelihood_not_finite"))
    return log_likelihood, mixture, sizes, statistics


def advance_iterate(data: Dataset, iterate: Iterate) -> Iterate:
    """An M-step and the next E-step."""
    _, mixture, sizes, statistics = iterate
    maximise = guard_part(mixture.family).maximise
    return evaluate_mixture(data, maximise(mixture, sizes, statistics, data))


def run_family_em(
    data: Dataset,
    iterate: Iterate,
    control: Control,
    advance: Callable[[Dataset, Iterate], Iterate] = advance_iterate,
) -> tuple[Iterate, int, bool, float]:
    """`run_em` with the family's `expect` and `maximise`. Raises FitError."""
    # An extrapolated mixture may be invalid, and in large units the step length overflows.
    with np.errstate(all="ignore"):
        return run_em(data, iterate, control, advance, _flatten_iterate, _evaluate_extrapolation)


def _flatten_iterate(iterate: Iterate) -> Array:
    mixture = iterate[1]
    return np.concatenate([mixture.weights, *mixture.parameters.values()], axis=None)


def _evaluate_extrapolation(data: Dataset, iterate: Iterate, vector: Array) -> Iterate:
    """One iteration from `vector`. Its M-step restores any constraint that `vector` violates."""
    mixture = iterate[1]
    rejected = -math.inf, *iterate[1:]
    weights = vector[: mixture.k]
    if weights.min() <= 0:
        return rejected
    parameters = {}
    offset = mixture.k
    for name, values in mixture.parameters.items():
        parameters[name] = vector[offset : offset + values.size].reshape(values.shape)
        offset += values.size
    extrapolated = Mixture(mixture.family, weights, parameters, mixture.shared)
    try:
        return advance_iterate(data, evaluate_mixture(data, extrapolated))
    except (MixselError, np.linalg.LinAlgError):
        return rejected
