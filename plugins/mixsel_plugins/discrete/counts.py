"""Families for count columns that are independent within a component."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import Note
from mixsel.model import Array, Block, ColumnType, Dataset, Mixture, Table
from mixsel.plugin import Family, Statement, require_values

MIN_RATE = 1e-10
LOG_SHAPES = np.linspace(-7.0, 14.0, 57)
"""The knots of the profile likelihood of ln(1 / dispersion). The last is practically Poisson."""
SEARCH_POINTS = 41
SEARCH_ROUNDS = 4


@frozen(kw_only=True)
class PoissonFamily(Family):
    """Independent Poisson counts. The parameter `rates` is (k, d)."""

    name = "poisson-counts"
    handles_missing = True

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        return "count", "continuous"

    def check_values(self, table: Table) -> None:
        is_count = (table.values >= 0) & (table.values == np.floor(table.values))
        require_values(self, table, is_count, Note("discrete.count_requirement"))

    def n_parameters(self, k: int, d: int) -> int:
        return k - 1 + k * d

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        from scipy.special import gammaln

        counts = np.nan_to_num(rows)
        kernels = counts @ np.log(mixture["rates"]).T - ~np.isnan(rows) @ mixture["rates"].T
        return np.asarray(kernels - gammaln(counts + 1).sum(axis=1, keepdims=True))

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        return {
            "sums": responsibilities.T @ np.nan_to_num(rows),
            "observed": responsibilities.T @ ~np.isnan(rows),
        }

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        rates = np.maximum(statistics["sums"] / (statistics["observed"] + 1e-300), MIN_RATE)
        return Mixture(self, sizes / sizes.sum(), {"rates": rates})

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(mixture["rates"][components]), dtype=np.float64)

    def compute_survival(self, mixture: Mixture, column: int, counts: Array) -> Array:
        """P(X > count) (m, k) in `column`, for `counts` (m, 1) of 0 or more."""
        from scipy.special import pdtrc

        return np.asarray(pdtrc(counts, mixture["rates"][:, column]))

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """Fisher's combination of the columns' two-sided tail probabilities."""
        from scipy.special import gammaincc

        statistics = np.zeros((len(block.rows), mixture.k))
        is_observed = ~np.isnan(block.rows)
        for j, column in enumerate(np.nan_to_num(block.rows).T):
            counts, inverse = np.unique(column, return_inverse=True)
            counts = counts[:, None]
            lower = 1 - self.compute_survival(mixture, j, counts)
            upper = self.compute_survival(mixture, j, np.maximum(counts - 1, 0))
            tails = 2 * np.minimum(lower, np.where(counts > 0, upper, 1))
            statistics -= np.log(tails.clip(1e-300, 1))[inverse] * is_observed[:, j, None]
        return np.asarray(gammaincc(is_observed.sum(axis=1).clip(1), statistics.min(axis=1)))

    def impute(self, mixture: Mixture, block: Block) -> Array:
        expected = self.posterior(mixture, block)[0] @ mixture["rates"]
        return np.where(np.isnan(block.rows), expected, block.rows)

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        yield Statement("model", "Counts were Poisson, and independent within a component.")


@frozen(kw_only=True)
class NegativeBinomialFamily(PoissonFamily):
    """Independent overdispersed counts, with variance = rate + dispersion * rate²."""

    name = "negative-binomial-counts"

    def n_parameters(self, k: int, d: int) -> int:
        return k - 1 + 2 * k * d

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        from scipy.special import gammaln, xlogy

        log_densities = np.zeros((len(rows), mixture.k))
        for j, column in enumerate(rows.T):
            counts, inverse = np.unique(column, return_inverse=True)
            counts = counts[:, None]
            rates = mixture["rates"][:, j]
            shapes = 1 / mixture["dispersions"][:, j]
            values = gammaln(counts + shapes) - gammaln(shapes) - gammaln(counts + 1)
            values += xlogy(counts, rates / (rates + shapes)) - shapes * np.log1p(rates / shapes)
            log_densities += np.where(np.isnan(counts), 0, values)[inverse]
        return log_densities

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        """With the sums (k, d, knots) of ln[Γ(count + shape) / (Γ(shape) shape^count)]."""
        from scipy.special import gammaln

        shapes = np.exp(LOG_SHAPES)
        sums = []
        for column in np.nan_to_num(rows).T:
            counts, inverse = np.unique(column, return_inverse=True)
            counts = counts[:, None]
            terms = gammaln(counts + shapes) - gammaln(shapes) - counts * LOG_SHAPES
            sums.append([np.bincount(inverse, weights) @ terms for weights in responsibilities.T])
        statistics = PoissonFamily.statistics(self, rows, responsibilities)
        return {**statistics, "log_gammas": np.swapaxes(sums, 0, 1)}

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        """Each dispersion maximises a spline through its profile likelihood at `LOG_SHAPES`."""
        poisson = PoissonFamily.maximise(self, mixture, sizes, statistics, data)
        rates = poisson["rates"][..., None]
        shapes = np.exp(LOG_SHAPES)
        totals = statistics["observed"][..., None] * (shapes + rates)
        profiles = statistics["log_gammas"] - totals * np.log1p(rates / shapes)
        basis = _build_spline_basis()
        best = LOG_SHAPES[profiles.argmax(axis=2)]
        offsets = np.linspace(-1, 1, SEARCH_POINTS) * (LOG_SHAPES[1] - LOG_SHAPES[0])
        for _ in range(SEARCH_ROUNDS):
            points = (best[..., None] + offsets).clip(LOG_SHAPES[0], LOG_SHAPES[-1])
            values = (basis(points) @ profiles[..., None])[..., 0]
            best = np.take_along_axis(points, values.argmax(axis=2)[..., None], axis=2)[..., 0]
            offsets /= SEARCH_POINTS // 2
        return Mixture(self, poisson.weights, {**poisson.parameters, "dispersions": np.exp(-best)})

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        dispersions = mixture["dispersions"][components]
        rates = rng.gamma(1 / dispersions, dispersions * mixture["rates"][components])
        return np.asarray(rng.poisson(rates), dtype=np.float64)

    def compute_survival(self, mixture: Mixture, column: int, counts: Array) -> Array:
        from scipy.special import betainc

        rates = mixture["rates"][:, column]
        shapes = 1 / mixture["dispersions"][:, column]
        return np.asarray(betainc(counts + 1, shapes, rates / (rates + shapes)))

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        yield Statement(
            "model",
            "Counts were negative binomial, with a mean and a dispersion for each component, and "
            "independent within a component.",
        )


@cache
def _build_spline_basis() -> Any:
    """The function from points to the weights that interpolate values at `LOG_SHAPES`."""
    from scipy.interpolate import make_interp_spline

    return make_interp_spline(LOG_SHAPES, np.eye(len(LOG_SHAPES)), k=5)
