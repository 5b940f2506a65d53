"""The Poisson family."""

from collections.abc import Mapping

import numpy as np
from attrs import frozen
from mixsel.errors import FitError
from mixsel.model import Array, Block, Dataset, Mixture, Table
from mixsel.plugin import Family, require_values

MIN_RATE = 1e-10
"""The rate of an all-zero column, so that its logarithm is finite."""


@frozen
class Poisson(Family):
    """Independent Poisson columns with `rates` (k, d)."""

    name = "poisson"
    handles_missing = True

    def check_values(self, table: Table) -> None:
        values = table.values
        require_values(self, table, (values >= 0) & (values == values.round()), "counts")

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        """The sum of x ln(rate) - rate - ln x! over a row's observed values."""
        from scipy.special import gammaln  # lazy: every plugin is imported at start-up

        counts = np.nan_to_num(rows)
        rates = mixture["rates"]
        log_factorials = gammaln(counts + 1).sum(axis=1, keepdims=True)
        return np.asarray(counts @ np.log(rates).T - ~np.isnan(rows) @ rates.T - log_factorials)

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        return {
            "counts": responsibilities.T @ np.nan_to_num(rows),
            "observed": responsibilities.T @ ~np.isnan(rows),
        }

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        if not statistics["observed"].all():
            raise FitError("a component has no observed value in some column")
        return self._build_mixture(
            sizes / sizes.sum(), statistics["counts"] / statistics["observed"]
        )

    def n_parameters(self, k: int, d: int) -> int:
        return k - 1 + k * d

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(mixture["rates"][components]).astype(np.float64)

    def moments(self, mixture: Mixture) -> tuple[Array, Array]:
        rates = mixture["rates"]
        return rates, rates[:, :, None] * np.eye(rates.shape[1])

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        return self._build_mixture(weights, means)

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """The smallest two-sided tail of any column, times d. Ellipsoids misfit small counts."""
        from scipy.special import gammainc, pdtr

        counts = block.rows[:, None]
        rates = mixture["rates"]
        tails = np.minimum(pdtr(counts, rates), gammainc(counts, rates))
        smallest = np.fmin.reduce(2 * rates.shape[1] * tails, axis=2, initial=1.0)  # skips NaN
        return np.asarray(smallest.max(axis=1))

    def _build_mixture(self, weights: Array, rates: Array) -> Mixture:
        return Mixture(self, weights, {"rates": np.maximum(rates, MIN_RATE)})
