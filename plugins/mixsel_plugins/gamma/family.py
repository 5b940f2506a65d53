"""The gamma family: within a component, the columns are independent gammas."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from attrs import frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Array, Block, Dataset, Mixture, Preparation, Table
from mixsel.plugin import Family, Gradient, Overlapping, require_values

MAX_SHAPE = 1e10
"""Above this, the terms of the log density cancel to fewer than four significant digits."""


@frozen
class Gamma(Family, Overlapping):
    """Independent gammas in each column, for positive values: `shapes` and `scales` (k, d)."""

    name = "gamma"

    @property
    def invariance(self) -> Literal["scale"]:
        return "scale"

    def check_values(self, table: Table) -> None:
        require_values(self, table, table.values > 0, "above 0")

    def start(self, mixture: Mixture, data: Dataset) -> Mixture:
        _check_shape_range(data)
        return Family.start(self, mixture, data)

    def from_responsibilities(self, data: Dataset, assign: Callable[[Block], Array]) -> Mixture:
        _check_shape_range(data)
        return Family.from_responsibilities(self, data, assign)

    def n_parameters(self, k: int, d: int) -> int:
        return k - 1 + 2 * k * d

    def moments(self, mixture: Mixture) -> tuple[Array, Array]:
        means = mixture["shapes"] * mixture["scales"]
        return means, _build_diagonals(means * mixture["scales"])

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        if not means.min() > 0:
            raise FitError(Note("gamma.nonpositive_mean"))
        shapes = np.minimum(means**2 / np.einsum("jaa->ja", covariances), MAX_SHAPE)
        return Mixture(self, weights, {"shapes": shapes, "scales": means / shapes})

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        shapes, rates = _get_shapes_and_rates(mixture)
        log_kernels = np.log(rows) @ (shapes - 1).T - rows @ rates.T
        return np.asarray(log_kernels - _compute_log_partition(shapes, rates))

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        return {"sums": responsibilities.T @ rows, "log_sums": responsibilities.T @ np.log(rows)}

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        """Newton's method in 1/a on ln a - psi(a) = s, where s = ln mean(x) - mean(ln x)."""
        from scipy.special import digamma, zeta

        if not sizes.min() > 1e-10 * data.n / data.n_distinct:
            raise FitError(Note("gamma.empty_component"))
        means = statistics["sums"] / sizes[:, None]
        s = np.log(means) - statistics["log_sums"] / sizes[:, None]
        # For a narrow gamma, s is half the squared coefficient of variation.
        is_collapsed = 2 * s < np.maximum(data.floor / means**2, 1 / MAX_SHAPE)
        if is_collapsed.any():
            column = data.preparation.columns[is_collapsed.any(axis=0).argmax()]
            raise FitError(Note("gamma.collapsed_component", column=column))
        a = (3 - s + np.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
        for _ in range(3):
            a = 1 / (1 / a + (np.log(a) - digamma(a) - s) / (a - a * a * zeta(2, a)))
        return Mixture(self, sizes / sizes.sum(), {"shapes": a, "scales": means / a})

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.gamma(mixture["shapes"][components], mixture["scales"][components]))

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """From each value's normal score, since an ellipsoid would flag a skewed group's tail."""
        from scipy.special import chdtrc, gammainc, ndtri

        distances = np.full(len(block.rows), np.inf)
        for shapes, scales in zip(mixture["shapes"], mixture["scales"], strict=True):
            scores = ndtri(gammainc(shapes, block.rows / scales))
            distances = np.fmin(distances, (scores**2).sum(axis=1))
        return np.asarray(chdtrc(block.rows.shape[1], distances))

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        parameters = {"shapes": mixture["shapes"], "scales": mixture["scales"] * preparation.scale}
        return Family.describe(self, mixture, preparation) | parameters

    # Overlaps are those of the densities of ln x. Those of x diverge for shapes up to 1/2, and let
    # the group of smallest values outweigh all others. With Z(a, r) = Gamma(a) / r^a for a rate r:
    # ∫ f g x dx = Z(a + b, r + s) / (Z(a, r) Z(b, s)).

    def log_overlap(self, a: Mixture, b: Mixture, pairs: Array) -> Array:
        i, j = pairs.T
        f = _get_shapes_and_rates(a)
        g = _get_shapes_and_rates(b)
        joint = _compute_log_partition(f[0][i] + g[0][j], f[1][i] + g[1][j])
        return np.asarray(joint - _compute_log_partition(*f)[i] - _compute_log_partition(*g)[j])

    def overlap_gradient(self, a: Mixture, b: Mixture, log_unit: float) -> Gradient:
        """f g x is proportional to a gamma density, whose means of x and ln x give the gradient."""
        from scipy.special import digamma

        f = _get_shapes_and_rates(a)
        g = _get_shapes_and_rates(b)
        shapes = f[0][:, None] + g[0]
        rates = f[1][:, None] + g[1]
        log_units = _compute_log_partition(*f)[:, None] + _compute_log_partition(*g) + log_unit
        overlaps = np.exp(_compute_log_partition(shapes, rates) - log_units)
        weights = (overlaps * b.weights)[:, None]
        sums = weights @ (shapes / rates)
        log_sums = weights @ (digamma(shapes) - np.log(rates))
        return overlaps, *_compute_gradients(a, overlaps @ b.weights, sums[:, 0], log_sums[:, 0])

    def density_gradient(self, a: Mixture, block: Block, log_unit: float) -> Gradient:
        shapes, rates = _get_shapes_and_rates(a)
        log_rows = np.log(block.rows)
        log_kernels = log_rows @ shapes.T - block.rows @ rates.T
        log_densities = log_kernels - _compute_log_partition(shapes, rates)
        weights = np.exp(log_densities.T - log_unit) * block.weights
        totals = weights.sum(axis=1)
        return totals, *_compute_gradients(a, totals, weights @ block.rows, weights @ log_rows)


def _check_shape_range(data: Dataset) -> None:
    """Raise MixselError for a column whose shapes would approach MAX_SHAPE."""
    distances = data.pilot.rows.min(axis=0) / data.preparation.spread
    if distances.max() > MAX_SHAPE**0.5 / 10:
        column = data.preparation.columns[distances.argmax()]
        raise MixselError(Note("gamma.shape_too_large", column=column))


def _get_shapes_and_rates(mixture: Mixture) -> tuple[Array, Array]:
    return mixture["shapes"], 1 / mixture["scales"]


def _compute_log_partition(shapes: Array, rates: Array) -> Array:
    """ln Z, summed over the columns."""
    from scipy.special import gammaln

    return np.asarray((gammaln(shapes) - shapes * np.log(rates)).sum(axis=-1))


def _compute_gradients(
    mixture: Mixture, totals: Array, sums: Array, log_sums: Array
) -> tuple[Array, Array]:
    """Gradients of ∫ f dG by f's mean and covariance, from ∫ f dG, ∫ x f dG and ∫ ln(x) f dG.

    The shape is mean² / variance, and the rate is mean / variance.
    """
    from scipy.special import digamma

    shapes = mixture["shapes"]
    scales = mixture["scales"]
    means = shapes * scales
    by_log_shape = shapes * (log_sums - totals[:, None] * (digamma(shapes) + np.log(scales)))
    by_log_rate = totals[:, None] * shapes - sums / scales
    by_variance = -(by_log_shape + by_log_rate) / (means * scales)
    return (2 * by_log_shape + by_log_rate) / means, _build_diagonals(by_variance)


def _build_diagonals(values: Array) -> Array:
    return np.asarray(values[:, :, None] * np.eye(values.shape[1]))
