"""The L2E objective, ∫f² - (2/n) Σ f(row), and its gradient."""

import math
from functools import partial

import numpy as np

from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Mixture
from mixsel.plugin import guard_part
from mixsel.toolkit.similarity import compute_log_norms, get_overlap_family


def compute_loss(data: Dataset, mixture: Mixture) -> float:
    """-n ln(-objective), which orders fits as the objective does, on a log-likelihood's scale."""
    family = get_overlap_family(mixture)
    log_unit = compute_log_norms(mixture).max()
    overlaps = family.overlap_gradient(mixture, mixture, log_unit)[0]
    densities = data.reduce(partial(family.density_gradient, mixture, log_unit=log_unit))[0]
    negative_objective = mixture.weights @ (2 * densities / data.n - overlaps @ mixture.weights)
    return float(-data.n * (math.log(max(negative_objective, 1e-300)) + log_unit))


def compute_floored_roots(
    covariances: Array, floors: Array, min_ratio: float
) -> tuple[Array, Array]:
    """Roots R (k, d, d) of the covariances, raised to `min_ratio` `floors`² in every direction.

    The second result holds the ratios (k, d) of RR' to `floors`² along the columns of R.
    """
    ratios, axes = np.linalg.eigh(covariances / floors[:, :, None] / floors[:, None])
    ratios = np.maximum(ratios, min_ratio)
    return floors[:, :, None] * axes * np.sqrt(ratios)[:, None], ratios


class SquaredError:
    """The terms of the objective that depend on the `free` components, and their gradient.

    A component has mean m + Rz and covariance floor + (RA)(RA)', where m and RR' are its moments
    at the start, and a weight proportional to exp(t). The variables are z, A and t, each scaled by
    the component's share of ∫f², so that the curvature is near 1 in all directions.
    """

    def __init__(
        self, data: Dataset, mixture: Mixture, free: Array, floors: Array, is_partial: bool
    ) -> None:
        self.data = data
        self.mixture = mixture
        self.free = free
        self.is_partial = is_partial
        self.floors = floors[:, :, None] ** 2 * np.eye(data.d)
        components = mixture.take(free)
        self.weights = components.weights
        self.means, covariances = components.moments()
        # A ratio of 1 would start at A = 0, where the gradient vanishes.
        self.roots, ratios = compute_floored_roots(covariances, floors, 1.1)
        log_norms = 2 * np.log(components.weights) + compute_log_norms(components)
        self.log_unit = float(np.logaddexp.reduce(log_norms))
        self.scales = np.exp(np.minimum((self.log_unit - log_norms) / 2, 3.0))[:, None]
        self.fixed_weights = mixture.weights.copy()
        self.fixed_weights[free] = 0
        factors = np.eye(data.d) * np.sqrt(1 - 1 / ratios)[:, None]
        variables = np.zeros((components.k, data.d**2 + data.d + 1))
        variables[:, data.d : -1] = factors.reshape(components.k, -1)
        self.start = (variables / self.scales).ravel()
        self.infeasible_value: float | None = None

    def __call__(self, x: Array) -> tuple[float, Array]:
        family = get_overlap_family(self.mixture)
        try:
            components, factors = self._build_components(x)
            mixture = self.mixture.put(self.free, components)
            overlaps, by_mean, by_covariance = family.overlap_gradient(
                components, mixture, self.log_unit
            )
        except FitError:
            if self.infeasible_value is None:
                raise
            return self.infeasible_value, np.zeros(x.shape)  # the line search then backtracks
        sums = self.data.reduce(
            partial(family.density_gradient, components, log_unit=self.log_unit)
        )
        densities, density_by_mean, density_by_covariance = (total / self.data.n for total in sums)
        weights = components.weights
        by_weight = overlaps @ mixture.weights - densities
        value = float(weights @ (by_weight + overlaps @ self.fixed_weights - densities))
        if self.infeasible_value is None:
            self.infeasible_value = value + 1
        if not self.is_partial:
            by_weight -= weights @ by_weight / weights.sum()
        by_z = (by_mean - density_by_mean)[:, None] @ self.roots
        by_factor = 2 * self.roots.mT @ (by_covariance - density_by_covariance) @ factors
        gradient = np.concatenate(
            [by_z[:, 0], by_factor.reshape(components.k, -1), by_weight[:, None]], axis=1
        )
        return value, (2 * weights[:, None] * self.scales * gradient).ravel()

    def build_mixture(self, x: Array) -> Mixture:
        """The whole mixture at `x`. If `is_partial`, its weights need not sum to 1."""
        return self.mixture.put(self.free, self._build_components(x)[0])

    def _build_components(self, x: Array) -> tuple[Mixture, Array]:
        """The free components at `x`, and their RA."""
        k, d = self.means.shape
        variables = x.reshape(k, -1) * self.scales
        means = self.means + (self.roots @ variables[:, :d, None])[:, :, 0]
        factors = self.roots @ variables[:, d:-1].reshape(k, d, d)
        weights = self.weights
        if self.is_partial or k > 1:
            weights = weights * np.exp(np.clip(variables[:, -1], -30, 30))
            if not self.is_partial:
                weights *= self.weights.sum() / weights.sum()
        covariances = self.floors + factors @ factors.mT
        return guard_part(self.mixture.family).from_moments(weights, means, covariances), factors
