"""The family `subset`: a mixture on the relevant columns, and one distribution for the others."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Block, ColumnSchema, Dataset, Mixture, Preparation, Summary
from mixsel.plugin import Family, guard_part, option
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch
from mixsel_plugins.product.factors import Factor

_PREFIX = "irrelevant."
_SHARED_PREFIX = "irrelevant-shared."


@frozen(kw_only=True)
class SubsetFamily(Family):
    """f(row) = g(irrelevant columns) sum_j w_j f_j(relevant columns) (Law et al. 2004).

    g cancels in the posterior, so each factor runs its own E-step. The parameters are those of
    `family`; `Mixture.shared` also holds those of g.
    """

    name = "subset"
    handles_missing = True
    models_rounding = True

    family: Family = option("VVV", "The family of the relevant columns.")
    background: Family = option("VVV", "The one-component family of the irrelevant columns.")
    irrelevant: tuple[str, ...] = option((), "The irrelevant columns; by default the last one.")
    factors: tuple[Factor, ...] = ()
    """The relevant and the irrelevant factor, after `bind_schema`."""

    @property
    def label(self) -> str:
        return self.family.label

    @property
    def invariance(self) -> Literal["affine", "scale", "none"]:
        return self.family.invariance

    def bind_schema(self, schema: tuple[ColumnSchema, ...]) -> "SubsetFamily":
        columns = [column.name for column in schema]
        irrelevant = set(self.irrelevant or columns[-1:])
        if not irrelevant < set(columns):
            raise MixselError(Note("product.invalid_subset", columns=sorted(irrelevant)))
        factors = []
        for name, family in (("relevant", self.family), ("irrelevant", self.background)):
            shared = name == "irrelevant"
            indices = tuple(j for j, c in enumerate(columns) if (c in irrelevant) == shared)
            bound = family.bind_schema(tuple(schema[j] for j in indices))
            factors.append(Factor(name=name, family=bound, indices=indices, shared=shared))
        return evolve(self, factors=tuple(factors))

    def unshared(self) -> "SubsetFamily":
        relevant, irrelevant = self.factors
        factors = evolve(relevant, family=relevant.family.unshared()), irrelevant
        return evolve(self, family=self.family.unshared(), factors=factors)

    def n_parameters(self, k: int, d: int) -> int:
        return sum(
            factor.family.n_parameters(1 if factor.shared else k, len(factor.indices))
            for factor in self.factors
        )

    # The two factors

    def list_relevant_columns(self, d: int) -> tuple[int, ...]:
        return self.factors[0].indices

    def restrict_to_relevant(self, mixture: Mixture, data: Dataset) -> tuple[Mixture, Dataset]:
        return self._split_mixture(mixture)[0], self.factors[0].copy_dataset(data)

    def join_marginals(self, relevant: Mixture, background: Mixture) -> Mixture:
        """The mixture over all columns."""
        shared = {
            **relevant.shared,
            **{_PREFIX + key: value for key, value in background.parameters.items()},
            **{_SHARED_PREFIX + key: value for key, value in background.shared.items()},
        }
        return Mixture(self, relevant.weights, relevant.parameters, shared)

    def _split_mixture(self, mixture: Mixture) -> tuple[Mixture, Mixture]:
        """The inverse of `join_marginals`."""
        shared = dict(mixture.shared)
        parameters, background_shared = (
            {key.removeprefix(p): shared.pop(key) for key in mixture.shared if key.startswith(p)}
            for p in (_PREFIX, _SHARED_PREFIX)
        )
        return (
            Mixture(self.factors[0].family, mixture.weights, mixture.parameters, shared),
            Mixture(self.factors[1].family, np.ones(1), parameters, background_shared),
        )

    def _evaluate_factors(self, method: str, mixture: Mixture, block: Block) -> list[Any]:
        """The Family `method` of the relevant factor, and of the irrelevant one."""
        return [
            getattr(guard_part(factor.family), method)(marginal, _select_block(factor, block))
            for factor, marginal in zip(self.factors, self._split_mixture(mixture), strict=True)
        ]

    def _join_columns(self, relevant: Array, irrelevant: Array) -> Array:
        """(m, d) from the factors' vectors, or a block-diagonal (m, d, d) from their matrices."""
        d = sum(len(factor.indices) for factor in self.factors)
        rank = relevant.ndim - 1
        joined = np.zeros((len(relevant), *[d] * rank))
        for factor, values in zip(self.factors, (relevant, irrelevant), strict=True):
            joined[np.ix_(range(len(joined)), *[factor.indices] * rank)] = values
        return joined

    # Moments and starts

    def moments(self, mixture: Mixture) -> tuple[Array, Array]:
        relevant, background = (marginal.moments() for marginal in self._split_mixture(mixture))
        means, covariances = map(self._join_columns, relevant, background)
        return means, covariances

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        shares = weights / weights.sum()
        deviations = means - shares @ means
        total = np.tensordot(shares, covariances, 1) + (shares * deviations.T) @ deviations
        pooled = np.ones(1), (shares @ means)[None], total[None]
        marginals = (
            guard_part(factor.family).from_moments(
                w, m.take(factor.indices, 1), c.take(factor.indices, 1).take(factor.indices, 2)
            )
            for factor, (w, m, c) in zip(
                self.factors, ((weights, means, covariances), pooled), strict=True
            )
        )
        return self.join_marginals(*marginals)

    def start(self, mixture: Mixture, data: Dataset) -> Mixture:
        if getattr(mixture.family, "irrelevant", None) != self.irrelevant:
            mixture = Family.start(self, mixture, data)
        assert isinstance(mixture.family, SubsetFamily)
        marginals = (
            guard_part(factor.family).start(marginal, factor.select_dataset(data))
            for factor, marginal in zip(
                self.factors, mixture.family._split_mixture(mixture), strict=True
            )
        )
        return self.join_marginals(*marginals)

    def from_responsibilities(self, data: Dataset, assign: Callable[[Block], Array]) -> Mixture:
        return self.join_marginals(*(f.fit_responsibilities(data, assign) for f in self.factors))

    # EM

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        relevant, background = (
            guard_part(factor.family).log_density(marginal, rows.take(factor.indices, axis=1))
            for factor, marginal in zip(self.factors, self._split_mixture(mixture), strict=True)
        )
        return np.asarray(relevant + background)

    def posterior(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        relevant, background = self._evaluate_factors("posterior", mixture, block)
        return relevant[0], relevant[1] + background[1]

    def responsibilities(self, mixture: Mixture, block: Block) -> Array:
        relevant = self._split_mixture(mixture)[0]
        return relevant.family.responsibilities(relevant, _select_block(self.factors[0], block))

    def expect(self, mixture: Mixture, block: Block) -> tuple[float, Array, Mapping[str, Array]]:
        relevant, background = self._evaluate_factors("expect", mixture, block)
        sums = self.factors[0].add_prefix(relevant[2]) | self.factors[1].add_prefix(background[2])
        return relevant[0] + background[0], relevant[1], sums | {"total": background[1]}

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        row_weights = responsibilities.sum(axis=1, keepdims=True)
        statistics = {"total": row_weights.sum(axis=0)}
        for factor, shares in zip(self.factors, (responsibilities, row_weights), strict=True):
            sums = guard_part(factor.family).statistics(rows.take(factor.indices, axis=1), shares)
            statistics |= factor.add_prefix(sums)
        return statistics

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        marginals = (
            guard_part(factor.family).maximise(
                marginal,
                statistics["total"] if factor.shared else sizes,
                factor.strip_prefix(statistics),
                factor.select_dataset(data),
            )
            for factor, marginal in zip(self.factors, self._split_mixture(mixture), strict=True)
        )
        return self.join_marginals(*marginals)

    def fit_batch(
        self, starts: MixtureBatch, samples: SampleBatch, max_iterations: int, tolerance: float
    ) -> MixtureBatch:
        """`BatchFitting`. The irrelevant factor is fitted once for each sample."""
        count = len(starts) // len(samples)
        pairs = [self._split_mixture(starts.get_mixture(i)) for i in range(len(starts))]
        marginals = [pair[0] for pair in pairs], [pair[1] for pair in pairs[::count]]
        relevant, background = (
            fit_batch(
                MixtureBatch.from_mixtures(mixtures),
                _select_samples(factor, samples),
                max_iterations,
                tolerance,
            )
            for factor, mixtures in zip(self.factors, marginals, strict=True)
        )
        fits = [
            self.join_marginals(relevant.get_mixture(i), background.get_mixture(i // count))
            for i in range(len(starts))
        ]
        log_likelihoods = relevant.log_likelihoods + background.log_likelihoods.repeat(count)
        return evolve(MixtureBatch.from_mixtures(fits), log_likelihoods=log_likelihoods)

    # Results

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """The smaller of the factors' scores, with a Bonferroni correction."""
        scores = self._evaluate_factors("compute_tail_probabilities", mixture, block)
        return np.asarray(np.minimum(2 * np.minimum(*scores), 1.0))

    def impute(self, mixture: Mixture, block: Block) -> Array:
        return self._join_columns(*self._evaluate_factors("impute", mixture, block))

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        relevant, background = self._split_mixture(mixture)
        return self._join_columns(
            relevant.family.sample(relevant, components, rng),
            background.family.sample(background, np.zeros_like(components), rng),
        )

    def draw(
        self, mixture: Mixture, n: int, preparation: Preparation, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        relevant, background = (
            factor.family.draw(marginal, n, factor.select_preparation(preparation), rng)
            for factor, marginal in zip(self.factors, self._split_mixture(mixture), strict=True)
        )
        return self._join_columns(relevant[0], background[0]), relevant[1]

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        """The relevant factor's description, with its vectors and matrices over all columns."""
        description, background = (
            factor.family.describe(marginal, factor.select_preparation(preparation))
            for factor, marginal in zip(self.factors, self._split_mixture(mixture), strict=True)
        )
        for key in description.keys() & background.keys():
            if np.ndim(description[key]) > 1:
                description[key] = self._join_columns(description[key], background[key])
        return description

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        summaries = Family.summarise_components(self, mixture, preparation)
        return tuple(summary for summary in summaries if summary.name in ("means", "covariances"))


def _select_block(factor: Factor, block: Block) -> Block:
    return evolve(factor.select_block(block), log_prior=None if factor.shared else block.log_prior)


def _select_samples(factor: Factor, samples: SampleBatch) -> SampleBatch:
    return SampleBatch(
        factor.select_dataset(samples.data),
        _select_block(factor, samples.template),
        samples.rows.take(factor.indices, axis=2),
        samples.weights,
    )
