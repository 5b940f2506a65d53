"""Many approximate EM iterations per pass over large data, computed on the pilot sample."""

import math
from contextlib import suppress
from functools import partial, reduce

import numpy as np
from attrs import evolve

from mixsel.errors import FitError, MixselError
from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.model.block import add_terms
from mixsel.plugin import guard_part
from mixsel.toolkit.em import MAX_RATE, Iterate

MIN_ITERATIONS = 12
MAX_ITERATIONS = 200
MAX_CALIBRATION_FEATURES = 1000


def is_pilot_small(data: Dataset) -> bool:
    """Whether an iteration on the pilot costs far less than one on all rows."""
    return data.n_distinct > 4 * len(data.pilot.rows)


def refine_start(data: Dataset, mixture: Mixture, tolerance: float) -> Mixture:
    """The predicted optimum of `data.subsample`, from which all rows need one pass fewer."""
    expect = partial(guard_part(mixture.family).expect, mixture)
    with np.errstate(all="ignore"), suppress(MixselError, np.linalg.LinAlgError):
        terms = ((len(b.rows), b.weights.sum(), *expect(b)) for b in data.subsample)
        if (first := next(terms, None)) is None:
            return mixture
        row_count, weight, _, sizes, sums = reduce(add_terms, terms, first)
        if row_count <= 4 * len(data.pilot.rows):
            return mixture
        factor = data.n / weight
        statistics = {name: factor * values for name, values in sums.items()}
        iterate = math.nan, mixture, factor * sizes, statistics
        optimum, gain = _predict_optimum(data, iterate, tolerance)
        if optimum is not None and math.isfinite(gain):
            return optimum
    return mixture


def try_lookahead(
    data: Dataset, iterate: Iterate, tolerance: float
) -> tuple[Iterate, tuple[Array, float] | None] | None:
    """The predicted optimum and its `Step.tally`, or None if it does not improve on `iterate`.

    `iterate` itself is returned if its predicted gain per row is within `tolerance`. Any pass may
    be the last, so each one counts rows, which saves the engine a pass.
    """
    try:
        with np.errstate(all="ignore"):
            mixture, gain = _predict_optimum(data, iterate, tolerance)
            if mixture is None:
                return None
            if gain <= tolerance:
                return iterate, None
            expectation, tally = data.reduce(partial(mixture.family.expect_and_count, mixture))
    except (MixselError, np.linalg.LinAlgError):
        return None
    log_likelihood, sizes, statistics = expectation
    if iterate[0] < log_likelihood < math.inf:
        return (log_likelihood, mixture, sizes, statistics), tally
    return None


def _predict_optimum(
    data: Dataset, iterate: Iterate, tolerance: float
) -> tuple[Mixture | None, float]:
    """The limit of EM on all rows from `iterate`, and its log-likelihood gain per row.

    The E-step at θ is approximated by pilot(θ) + all(θ₀) - pilot(θ₀). Sampling errors cancel near
    θ₀, and θ₀ is a fixed point if it is one for all rows. The gain is half the variance of the
    change in log-density, which is its second-order term. The mixture is None if EM is so slow,
    and the rows so few, that SQUAREM on all rows is cheaper.
    """
    _, mixture, sizes, statistics = iterate
    family = guard_part(mixture.family)
    pilot = _calibrate_pilot(data, iterate)
    _, pilot_sizes, pilot_statistics = family.expect(mixture, pilot)
    size_errors = sizes - pilot_sizes
    errors = {name: statistics[name] - sums for name, sums in pilot_statistics.items()}
    estimate_gain = partial(_compute_half_variance, pilot.weights / pilot.weights.sum())
    # About the cost of two passes. A stream knows its total weight, but not its distinct rows.
    max_iterations = min(max(2 * data.n / len(pilot.rows), MIN_ITERATIONS), MAX_ITERATIONS)
    initial = previous = family.posterior(mixture, pilot)[1]
    step_norm = math.inf
    path: list[Mixture] = []
    while len(path) < max_iterations:
        try:
            mixture = family.maximise(mixture, sizes, statistics, data)
            log_densities = family.posterior(mixture, pilot)[1]
        except FitError:
            # Where the likelihood is flat the iterates drift, and the errors stop cancelling.
            if not path:
                raise
            return path[len(path) // 4], math.inf
        path.append(mixture)
        previous_norm = step_norm
        step_norm = math.sqrt(estimate_gain(log_densities - previous))
        previous = log_densities
        has_rate = 0 < previous_norm < math.inf
        rate = min(step_norm / previous_norm, MAX_RATE) if has_rate else MAX_RATE
        if not (step_norm / (1 - rate)) ** 2 > tolerance / 100:
            return mixture, estimate_gain(previous - initial)
        _, pilot_sizes, pilot_statistics = family.expect(mixture, pilot)
        sizes = pilot_sizes + size_errors
        statistics = {name: sums + errors[name] for name, sums in pilot_statistics.items()}
    is_worthwhile = max_iterations >= MAX_ITERATIONS // 4
    return (mixture if is_worthwhile else None), estimate_gain(previous - initial)


def _calibrate_pilot(data: Dataset, iterate: Iterate) -> Block:
    """The pilot, reweighted so that each component has the size and mean that it has in all rows.

    Otherwise errors would not cancel in statistics that are centred on the means. The factors are
    linear in responsibility times (1, row - mean), as in a regression estimator.
    """
    _, mixture, sizes, statistics = iterate
    family = guard_part(mixture.family)
    pilot = data.pilot
    if not mixture.family.has_moments or mixture.k * (data.d + 1) > MAX_CALIBRATION_FEATURES:
        return pilot
    _, pilot_sizes, pilot_statistics = family.expect(mixture, pilot)
    means = family.maximise(mixture, pilot_sizes, pilot_statistics, data).moments()[0]
    shifts = family.maximise(mixture, sizes, statistics, data).moments()[0] - means
    residuals = np.column_stack([sizes - pilot_sizes, sizes[:, None] * shifts]).ravel()
    features = np.ones((mixture.k, data.d + 1, len(pilot.rows)))
    np.subtract(np.ascontiguousarray(pilot.rows.T), means[:, :, None], out=features[:, 1:])
    if not pilot.complete:
        np.nan_to_num(features, copy=False)
    root_weights = np.sqrt(pilot.weights)
    features *= (family.responsibilities(mixture, pilot).T * root_weights)[:, None]
    design = features.reshape(len(residuals), -1)
    gram = design @ design.T
    coefficients = np.linalg.solve(gram + np.diag(1e-6 * gram.diagonal() + 1e-300), residuals)
    factors = np.maximum(1 + coefficients @ design / root_weights, 0.01)
    return evolve(pilot, weights=pilot.weights * factors)


def _compute_half_variance(proportions: Array, values: Array) -> float:
    return float(proportions @ (values - proportions @ values) ** 2) / 2
