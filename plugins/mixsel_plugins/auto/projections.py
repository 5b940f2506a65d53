"""Neighbouring components, and univariate projections of their rows."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Mixture
from mixsel.numerics.merging import merge_moments
from mixsel_plugins.auto import dither
from mixsel_plugins.auto.components import (
    Posterior,
    compute_centre_distances,
    compute_squared_distances,
)

BINS_PER_SD = 5
"""The resolution near a component's centre. Bins widen with the distance from both centres."""
MIN_WIDTH_RATIO = 2.0
"""In two columns, the outer of two nested components is this much wider on every axis."""
MIN_DENSITY_RATIO = 5.0
"""The inner of two nested components has this multiple of the outer's peak density."""


class Pair(NamedTuple):
    """Two components, and the direction from the first to the second that separates them best."""

    components: tuple[int, int]
    direction: Array
    scales: Array
    """(2,) the components' standard deviations along the direction."""
    gap: float
    """The distance between their means along the direction."""


class BinnedSample(NamedTuple):
    """A pair's projected rows, as ascending weighted points of mean 0 and variance 1."""

    points: Array
    weights: Array
    gap: float
    scales: tuple[float, float]
    share: float
    """The second component's share of the pair's weight."""


def find_neighbour_pairs(mixture: Mixture, count: int) -> list[Pair]:
    """Each component with its `count` nearest, the least separated pair first.

    The direction (S_i / s_i + S_j / s_j)⁻¹ (m_j - m_i), where s is the standard deviation along
    it, maximises gap / (s_i + s_j) (Anderson & Bahadur 1962). Three iterations nearly reach it.
    """
    means, covariances = mixture.moments()
    is_neighbour = np.arange(mixture.k)[:, None] < np.arange(mixture.k)
    if mixture.k > count + 1:
        closeness = compute_centre_distances(mixture) ** -0.5
        dissimilarity = -closeness - closeness.T
        is_nearest = dissimilarity <= np.partition(dissimilarity, count, axis=1)[:, count, None]
        is_neighbour &= is_nearest | is_nearest.T
    pairs = np.argwhere(is_neighbour)
    epsilon = 1e-12 * np.sqrt(np.diag(covariances[0]))  # equal means still need a direction
    shifts = means[pairs[:, 1]] - means[pairs[:, 0]] + epsilon
    covariances = covariances[pairs]
    scales = np.ones((len(pairs), 2))
    for _ in range(3):
        shares = scales[:, ::-1] / scales.sum(axis=1, keepdims=True)
        pooled = (covariances * shares[:, :, None, None]).sum(axis=1)
        directions = np.linalg.solve(pooled, shifts[:, :, None])
        scales = np.sqrt(np.vecdot((covariances @ directions[:, None])[..., 0], directions.mT))
    gaps = np.vecdot(directions[..., 0], shifts)
    return [
        Pair(tuple(pairs[m].tolist()), directions[m, :, 0], scales[m], gaps[m])
        for m in (gaps / scales.sum(axis=1)).argsort()
    ]


@frozen(eq=False)
class PairProjector:
    """Projects the pilot rows for pairs of components, weighted by the pair's responsibility."""

    mixture: Mixture
    data: Dataset

    @cached_property
    def posterior(self) -> Posterior:
        block = dither.repeat_point_mass_rows(self.data.pilot, self.data.preparation)
        return Posterior(self.mixture, block)

    @cached_property
    def rows(self) -> Array:
        return dither.smooth_point_masses(self.posterior.rows, self.data.preparation)

    @cached_property
    def grid_steps(self) -> Array:
        return dither.compute_grid_steps(self.posterior.block.rows, self.data.preparation)

    def project_linearly(self, pair: Pair) -> tuple[BinnedSample, bool]:
        """The rows projected on the pair's direction, and whether they are discretised there."""
        components = list(pair.components)
        block = self.posterior.block
        means, covariances = self.mixture.moments()
        shares = self._compute_pair_responsibilities(components)
        members = np.flatnonzero(shares > 1e-3)
        values = self.rows.take(members, axis=0) @ pair.direction
        weights = shares[members] * block.weights[members]
        steps = self.grid_steps if self.grid_steps.ndim == 1 else self.grid_steps[members]
        grid_variances = np.asarray(((steps * pair.direction) ** 2).max(axis=-1) / 6)
        variances = grid_variances
        if not block.complete and len(members):
            imputation_variances, is_informative = _compute_imputation_variances(
                np.isnan(block.rows[members]), pair.direction, covariances[components]
            )
            weights = weights * is_informative
            variances = variances + imputation_variances
        if len(values) and np.max(variances) > (pair.scales.min() / 10) ** 2:
            values, weights = dither.dither_values(values, weights, variances)
        centres = means[components[0]] @ pair.direction + np.array([0, pair.gap])
        sample = bin_values(values, weights, centres, pair.scales, self.mixture.weights[components])
        return sample, self._is_discretised(pair, grid_variances)

    def project_radially(self, pair: Pair) -> BinnedSample | None:
        """The rows by distance from the inner of two nested components; None if not nested.

        The scale is ln(d + squared distance), on which each of the two is nearly symmetric.
        """
        inner, outer = (pair.components[i] for i in pair.scales.argsort())
        means, covariances = self.mixture.moments()
        whitening = np.linalg.inv(np.linalg.cholesky(covariances[inner]))
        variance_ratios = np.linalg.eigvalsh(whitening @ covariances[outer] @ whitening.T)
        if not self._is_nested(inner, outer, variance_ratios):
            return None
        block = self.posterior.block
        is_complete = ~np.isnan(block.rows).any(axis=1)
        weights = self.posterior.responsibilities[[inner, outer]] * block.weights * is_complete
        sizes = weights.sum(axis=1)
        if sizes.min() < 2:
            return None
        members = np.flatnonzero(weights.sum(axis=0) > 1e-3 * block.weights)
        weights = weights[:, members]
        z = (self.rows[members] - means[inner]) @ whitening.T
        values = np.log(self.data.d + np.vecdot(z, z))
        centres = weights @ values / sizes
        scales = np.sqrt(np.vecdot(weights, (values - centres[:, None]) ** 2) / sizes) + 1e-3
        return bin_values(values, weights.sum(axis=0), centres, scales, sizes)

    def _compute_pair_responsibilities(self, components: list[int]) -> Array:
        """The probability (n,) that each row belongs to either of two components.

        Noise is most probable where the components' density is lowest, which would create a dip
        between them. Within the ellipsoid of the merged pair, no row is therefore taken as noise.
        """
        responsibilities = self.posterior.responsibilities
        shares = responsibilities[components[0]] + responsibilities[components[1]]
        if self.mixture.shared.get("noise", 0) > 0.005:
            _, (mean,), (covariance,) = merge_moments(self.mixture, np.array([components]))
            limit = self.data.d + 2 * math.sqrt(2 * self.data.d)
            is_inside = compute_squared_distances(self.rows - mean, covariance) < limit
            shares = np.where(is_inside, shares / (responsibilities.sum(axis=0) + 1e-300), shares)
        return np.asarray(shares)

    def _is_discretised(self, pair: Pair, grid_variances: Array) -> bool:
        """Whether a grid step or a point mass is wide enough to distort the narrower component."""
        point_masses = self.data.preparation.point_masses
        widths = [abs(2 * mass.width * pair.direction[mass.column]) for mass in point_masses]
        widths.append(math.sqrt(6 * grid_variances.max(initial=0)))
        return bool(max(widths) > 0.8 * pair.scales.min())

    def _is_nested(self, inner: int, outer: int, variance_ratios: Array) -> bool:
        """Whether `outer` is much wider on every axis than `inner`, and much less dense.

        The required log width ratio falls as 1/√d, as does the spread of the log distance. It does
        not fall for discretised values, where a ceiling or a point mass is narrow too.
        """
        d = self.data.d
        exponent = 2 if self.data.preparation.rounding.any() else math.sqrt(8 / d)
        if d < 2 or variance_ratios[0] < MIN_WIDTH_RATIO**exponent:
            return False
        log_weights = np.log(self.mixture.weights[[inner, outer]])
        log_peak_ratio = log_weights[0] - log_weights[1] + np.log(variance_ratios).sum() / 2
        return bool(log_peak_ratio >= math.log(MIN_DENSITY_RATIO))


def bin_values(
    values: Array, weights: Array, centres: Array, scales: Array, sizes: Array
) -> BinnedSample:
    """Compress weighted values to about 100 points, most finely near the two `centres`."""
    share = min(max(float(sizes[1] / sizes.sum()), 1e-5), 1 - 1e-5)
    if not weights.any():
        return BinnedSample(values[:0], weights[:0], 1.0, (1.0, 1.0), share)
    z = (values - centres[0]) / scales[0]
    positions = BINS_PER_SD * (np.arcsinh(z) + np.arcsinh((values - centres[1]) / scales[1]))
    bins = (positions - positions.min()).astype(np.intp)
    counts = np.bincount(bins, weights)
    points = np.bincount(bins, weights * z)[counts > 0] / counts[counts > 0]
    counts = counts[counts > 0]
    points -= counts @ points / counts.sum()
    spread = math.sqrt(counts @ points**2 / counts.sum()) or 1.0
    unit = float(spread * scales[0])
    gap = max(float(centres[1] - centres[0]) / unit, 1e-9)
    return BinnedSample(points / spread, counts, gap, (1 / spread, float(scales[1]) / unit), share)


def bin_standardised_values(values: Array, weights: Array) -> BinnedSample:
    """Compress `values` of mean 0 and variance 1, for fitting unimodal shapes."""
    return bin_values(values, weights, np.array([-1.0, 1.0]), np.ones(2), np.ones(2))


def _compute_imputation_variances(
    is_missing: Array, direction: Array, covariances: Array
) -> tuple[Array, Array]:
    """The variance (n,) that imputation removes from each projection, and the informative rows.

    Imputed values come from the model under test, so a row that depends on them is no evidence.
    """
    pooled = covariances.mean(axis=0)
    variances = is_missing @ (direction**2 / np.diag(np.linalg.inv(pooled)))
    return variances, variances <= max(direction @ pooled @ direction / 4, np.median(variances))
