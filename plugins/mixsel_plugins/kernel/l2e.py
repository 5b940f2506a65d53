"""L2E: minimum integrated squared error (Scott 2001)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, Note
from mixsel.model import Array, Block, Dataset, Key, Mixture, Step
from mixsel.model.keys import LOSS
from mixsel.plugin import Context, Fitter, Procedure, guard_part, option
from mixsel.toolkit.capabilities import require_overlap
from mixsel.toolkit.similarity import compute_log_norms
from mixsel_plugins.kernel.bandwidth import build_smoothing_sample, compute_default_bandwidths
from mixsel_plugins.kernel.descent import evaluate_mixture
from mixsel_plugins.kernel.squared_error import SquaredError, compute_floored_roots, compute_loss

COVERAGE = Key[float]("coverage", "The share of the data that a partial L2E fit models.")

FULL_SUPPORT = 8
"""With this many effective rows for each parameter, a component needs no covariance floor."""
MAX_RESTARTS = 5
"""The limit on runs of the minimiser in one fit."""


@frozen(kw_only=True)
class L2E(Fitter):
    """Minimise ∫f² - (2/n) Σ f(row), which is robust to outliers."""

    name = "l2e"

    floor: float = option(
        0.9, "A small component's minimum covariance, in squared default bandwidths.", at_least=0
    )
    support: float = option(
        1.0,
        "Effective rows that L2E needs for each parameter; a component with fewer is fitted by "
        "its moments.",
        at_least=0,
    )
    large: float = option(
        1.0,
        f"A component with a larger weight than this needs {FULL_SUPPORT} times that support.",
        at_least=0,
        at_most=1,
    )
    partial: bool = option(
        False, "Let the weights sum to less than 1, so that only part of the data is modelled."
    )
    iterations: int = option(200, "The maximum number of quasi-Newton steps.", at_least=1)
    tolerance: float = option(1e-6, "Stop at a relative gain below this.", at_least=0)

    def check(self, procedure: Procedure) -> None:
        require_overlap(self, procedure)

    def __call__(
        self, data: Dataset, mixture: Mixture, ctx: Context, free: Sequence[int] | None = None
    ) -> Step:
        """A structure with shared parameters is fitted unshared, and then imposed."""
        family = mixture.family
        indices = np.arange(mixture.k) if free is None else np.asarray(free, dtype=np.intp)
        iterations = 0
        converged = True
        try:
            fitted = guard_part(family.unshared()).start(mixture, data)
            # On a large component, the variance of L2E costs more than BIC's penalty for a split.
            required = self.support * np.where(fitted.weights > self.large + 1e-9, FULL_SUPPORT, 1)
            is_small = (_compute_support(data, fitted) < required)[indices]
            if is_small.any():
                fitted = _fit_by_moments(data, fitted, indices[is_small], self.floor, ctx)
            if not is_small.all():
                fitted, iterations, converged = self._minimise_error(
                    data, fitted, indices[~is_small]
                )
            coverage = float(fitted.weights.sum())
            details: dict[str, float] = {COVERAGE: coverage} if self.partial else {}
            if free is None:
                details[LOSS] = compute_loss(data, fitted)
            fitted = guard_part(family).start(
                evolve(fitted, weights=fitted.weights / coverage), data
            )
        except FitError as error:
            return Step.failed(mixture, error.note, data.d)
        step = evaluate_mixture(data, fitted)
        if not step.ok:
            return step
        return evolve(step, converged=converged, iterations=iterations, details=details)

    def _minimise_error(
        self, data: Dataset, mixture: Mixture, free: Array
    ) -> tuple[Mixture, int, bool]:
        """The fit, its number of iterations, and whether it converged."""
        from scipy.optimize import minimize

        options = {"maxiter": self.iterations, "ftol": self.tolerance, "gtol": self.tolerance**0.5}
        components = mixture.take(free)
        small_floors = _compute_floors(data, components, self.floor)
        is_supported = _compute_support(data, components) > FULL_SUPPORT
        iterations = 0
        for _ in range(MAX_RESTARTS):
            floors = np.where(
                is_supported[:, None], _compute_floors(data, components, 0), small_floors
            )
            error = SquaredError(data, mixture, free, floors, self.partial)
            solution = minimize(error, error.start, jac=True, method="L-BFGS-B", options=options)
            iterations += solution.nit
            mixture = error.build_mixture(solution.x)
            previous = components
            components = mixture.take(free)
            lost_support = is_supported & (_compute_support(data, components) < FULL_SUPPORT / 2)
            is_supported &= ~lost_support
            # The variables are scaled to their start, so a large change requires a restart.
            change = np.abs(compute_log_norms(components) - compute_log_norms(previous)).max()
            if change < 1.5 and not lost_support.any():
                break
        if components.k > 1 and components.weights.min() * data.n_distinct < 1e-3:
            raise FitError(Note("kernel.empty_component"))
        return mixture, iterations, solution.status != 1


def _compute_floors(data: Dataset, mixture: Mixture, floor: float) -> Array:
    """The components' minimum standard deviations (k, d), at least the data's resolution."""
    sample = build_smoothing_sample(data, mixture.family)
    bandwidths = floor**0.5 * compute_default_bandwidths(data, mixture.family)
    return sample.compute_widths(
        np.maximum(bandwidths, sample.min_bandwidths), mixture.moments()[0]
    )


def _compute_support(data: Dataset, mixture: Mixture) -> Array:
    """Each component's effective rows for each of its parameters, (k,).

    L2E weights a row by its density, so a normal's effective size is (3/4)^(d/2) of its rows.
    """
    effective_size = build_smoothing_sample(data, mixture.family).n * 0.75 ** (data.d / 2)
    n_parameters = guard_part(mixture.family).n_parameters(1, data.d)
    return np.asarray(mixture.weights * effective_size / n_parameters)


def _fit_by_moments(
    data: Dataset, mixture: Mixture, indices: Array, floor: float, ctx: Context
) -> Mixture:
    """Give the components at `indices` their rows' moments, shrunk to the start by d + 1 rows.

    L2E would collapse onto a few of those rows, and give the others no likelihood.
    """
    components = mixture.take(indices)
    if components.weights.max() > 0.2:
        ctx.note(Note("kernel.fitted_by_moments", d=data.d))
    means, covariances = components.moments()
    prior_size = (data.d + 1) * data.n / build_smoothing_sample(data, mixture.family).n
    sizes, sums, products = data.reduce(partial(_sum_moments, mixture, indices))
    sizes = (sizes + prior_size)[:, None, None]
    shifts = sums[:, None] / sizes
    covariances = (products + prior_size * covariances) / sizes - shifts.mT * shifts
    roots, _ = compute_floored_roots(covariances, _compute_floors(data, components, floor), 1.0)
    family = guard_part(mixture.family)
    fitted = family.from_moments(components.weights, means + shifts[:, 0], roots @ roots.mT)
    return mixture.put(indices, fitted)


def _sum_moments(mixture: Mixture, indices: Array, block: Block) -> tuple[Array, Array, Array]:
    """Sizes, and sums of deviations from the components' means and of their outer products."""
    weights = mixture.family.posterior(mixture, block)[0].T[indices] * block.weights
    deviations = block.rows - mixture.moments()[0][indices, None]
    weighted = weights[:, :, None] * deviations
    return weights.sum(axis=1), weighted.sum(axis=1), weighted.mT @ deviations
