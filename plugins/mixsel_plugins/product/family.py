"""The product family: f_j(row) is the product of one density for each block of columns."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model import (
    Array,
    Block,
    ColumnSchema,
    ColumnType,
    Dataset,
    Mixture,
    Preparation,
    Summary,
    Table,
    normalise_log_joint,
)
from mixsel.plugin import Family, guard_part, option
from mixsel_plugins.product.factors import Factor


@frozen(kw_only=True)
class ColumnBlock:
    family: Family = option("VVV", "The family of these columns.")
    columns: tuple[str, ...] = option((), "Names or patterns like q*. If none, all others.")
    types: tuple[ColumnType, ...] = option((), "Only columns of these types. If none, of any.")
    shared: bool = option(False, "One distribution for all components, for irrelevant columns.")

    def accepts_column(self, column: ColumnSchema) -> bool:
        has_name = any(_matches_pattern(column.name, pattern) for pattern in self.columns or ["*"])
        return has_name and (not self.types or column.type in self.types)


@frozen(kw_only=True)
class ProductFamily(Family):
    """Blocks of columns that are independent within a component, each with a family.

    A parameter is named BLOCK.PARAMETER. A shared block's parameters repeat in every component.
    """

    name = "product"
    handles_missing = True
    models_rounding = True

    blocks: Mapping[str, ColumnBlock] = option({"rest": {}}, "Named blocks of columns.")
    factors: tuple[Factor, ...] = ()
    """The blocks that have columns, after `bind_schema`."""
    schema: tuple[ColumnSchema, ...] = ()

    def __hash__(self) -> int:
        return hash((tuple(self.blocks), self.factors))

    # Columns

    @property
    def indicators(self) -> Literal["numeric", "typed"]:
        is_typed = any(b.types or b.family.indicators != "numeric" for b in self.blocks.values())
        return "typed" if is_typed else "numeric"

    def get_column_family(self, column: ColumnSchema) -> Family:
        return self.blocks[self._find_block(column)].family.get_column_family(column)

    def bind_schema(self, schema: tuple[ColumnSchema, ...]) -> "ProductFamily":
        factors = []
        for name, indices in self._group_columns(schema).items():
            block = self.blocks[name]
            family = block.family.bind_schema(tuple(schema[j] for j in indices))
            factors.append(Factor(name=name, family=family, indices=indices, shared=block.shared))
        return evolve(self, factors=tuple(factors), schema=schema)

    def check_values(self, table: Table) -> None:
        if not self.factors:  # new rows need not have the columns that the fit excluded
            self._check_patterns(table.columns)
        declared = {column.name: column for column in (*table.schema, *self.schema)}
        schema = [declared.get(name, ColumnSchema(name=name)) for name in table.columns]
        for name, indices in self._group_columns(schema).items():
            columns = tuple(table.columns[j] for j in indices)
            selected = evolve(table, values=table.select_columns(columns), columns=columns)
            self.blocks[name].family.check_values(selected)

    def _check_patterns(self, columns: Sequence[str]) -> None:
        for name, block in self.blocks.items():
            for pattern in block.columns:
                if not any(_matches_pattern(column, pattern) for column in columns):
                    hint = suggest_name(pattern, columns)
                    note = Note("product.unmatched_pattern", block=name, pattern=pattern, hint=hint)
                    raise MixselError(note)

    def _find_block(self, column: ColumnSchema) -> str:
        """Blocks with `columns` take precedence, and then those with `types`."""
        blocks = self.blocks
        for name in sorted(
            blocks, key=lambda key: (not blocks[key].columns, not blocks[key].types)
        ):
            if blocks[name].accepts_column(column):
                return name
        raise MixselError(Note("product.unassigned_column", column=column.name))

    def _group_columns(self, columns: Sequence[ColumnSchema]) -> dict[str, tuple[int, ...]]:
        indices: dict[str, tuple[int, ...]] = {}
        for j, name in enumerate(map(self._find_block, columns)):
            indices[name] = (*indices.get(name, ()), j)
        return indices

    def n_parameters(self, k: int, d: int) -> int:
        count = k - 1
        for factor in self.factors:
            factor_k = 1 if factor.shared else k
            count += factor.family.n_parameters(factor_k, len(factor.indices)) - (factor_k - 1)
        return count

    # The E-step

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        block = Block.of(rows)
        terms = (f.compute_log_densities(mixture, f.select_block(block)) for f in self.factors)
        return np.asarray(sum(terms, np.zeros((len(rows), mixture.k))))

    def posterior(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        return self._evaluate_factors(mixture, block)[:2]

    def expect(self, mixture: Mixture, block: Block) -> tuple[float, Array, Mapping[str, Array]]:
        """Each factor's E-step, with the weights and the other factors' densities as its prior."""
        probabilities, log_likelihoods, blocks = self._evaluate_factors(mixture, block)
        responsibilities = probabilities * block.weights[:, None]
        sizes = block.weights @ probabilities
        statistics: dict[str, Array] = {}
        for factor, selected in zip(self.factors, blocks, strict=True):
            family = guard_part(factor.family)
            if factor.has_plain_e_step:
                shares = block.weights[:, None] if factor.shared else responsibilities
                statistics |= factor.add_prefix(family.statistics(selected.rows, shares))
                continue
            _, factor_sizes, sums = family.expect(factor.extract_mixture(mixture), selected)
            expected = sizes.sum() if factor.shared else sizes
            if (np.abs(factor_sizes - expected) > 1e-6 * block.weights.sum()).any():
                raise MixselError(Note("product.not_composable", family=factor.family.label))
            statistics |= factor.add_prefix(sums)
        return float(block.weights @ log_likelihoods), sizes, statistics

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        statistics: dict[str, Array] = {}
        for factor in self.factors:
            shares = (
                responsibilities.sum(axis=1, keepdims=True) if factor.shared else responsibilities
            )
            sums = guard_part(factor.family).statistics(rows.take(factor.indices, axis=1), shares)
            statistics |= factor.add_prefix(sums)
        return statistics

    def _evaluate_factors(self, mixture: Mixture, block: Block) -> tuple[Array, Array, list[Block]]:
        """`posterior`, and each factor's block, with the prior that its own E-step needs.

        One factor, the pivot, gets the others' densities as the prior of its `posterior`. That
        saves computing its densities one component at a time.
        """
        blocks = [factor.select_block(block) for factor in self.factors]
        pivots = [i for i, factor in enumerate(self.factors) if factor.can_pivot]
        pivot = max(pivots, key=lambda i: len(self.factors[i].indices), default=None)
        log_densities = {
            i: factor.compute_log_densities(mixture, blocks[i])
            for i, factor in enumerate(self.factors)
            if i != pivot
        }
        with np.errstate(divide="ignore", invalid="ignore"):
            log_prior = np.log(mixture.weights) if block.log_prior is None else block.log_prior
            log_joint = sum(log_densities.values(), np.zeros((len(block.rows), 1)) + log_prior)
            if pivot is None:
                probabilities, log_likelihoods = normalise_log_joint(log_joint)
            else:
                blocks[pivot], offsets = _attach_prior(blocks[pivot], log_joint)
                marginal = self.factors[pivot].extract_mixture(mixture)
                probabilities, log_likelihoods = marginal.family.posterior(marginal, blocks[pivot])
                log_likelihoods = log_likelihoods + offsets
            for i, values in log_densities.items():
                if not (self.factors[i].shared or self.factors[i].has_plain_e_step):
                    others = np.where(np.isinf(values), -np.inf, np.log(probabilities) - values)
                    blocks[i] = _attach_prior(blocks[i], others)[0]
        return probabilities, log_likelihoods, blocks

    # The M-step

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        marginals = [
            guard_part(factor.family).maximise(
                factor.extract_mixture(mixture),
                sizes.sum(keepdims=True) if factor.shared else sizes,
                factor.strip_prefix(statistics),
                factor.select_dataset(data),
            )
            for factor in self.factors
        ]
        return self._join_marginals(sizes / sizes.sum(), marginals)

    def from_responsibilities(self, data: Dataset, assign: Callable[[Block], Array]) -> Mixture:
        marginals = [factor.fit_responsibilities(data, assign) for factor in self.factors]
        sizes = data.reduce(partial(_sum_responsibilities, assign))
        return self._join_marginals(sizes / sizes.sum(), marginals)

    def _join_marginals(self, weights: Array, marginals: Sequence[Mixture]) -> Mixture:
        parameters: dict[str, Array] = {}
        shared: dict[str, Any] = {}
        for factor, marginal in zip(self.factors, marginals, strict=True):
            expanded = marginal.take([0] * len(weights)) if factor.shared else marginal
            parameters |= factor.add_prefix(expanded.parameters)
            shared |= factor.add_prefix(expanded.shared)
        return Mixture(self, weights, parameters, shared)

    # Results

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        rows = np.empty((len(components), sum(len(factor.indices) for factor in self.factors)))
        for factor in self.factors:
            marginal = factor.extract_mixture(mixture, expand=True)
            values = guard_part(factor.family).sample(marginal, components, rng)
            rows[:, factor.indices] = values.reshape(len(components), len(factor.indices))
        return rows

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """The smallest of the factors' scores, with a Bonferroni correction."""
        scores = [
            guard_part(factor.family).compute_tail_probabilities(
                factor.extract_mixture(mixture), factor.select_block(block)
            )
            for factor in self.factors
        ]
        return np.asarray(np.minimum(len(scores) * np.min(scores, axis=0), 1.0))

    def impute(self, mixture: Mixture, block: Block) -> Array:
        """Each factor's `impute`, with the prior that makes its posterior that of the product."""
        log_posterior = np.log(self.posterior(mixture, block)[0] + 1e-300)
        rows = block.rows.copy()
        for factor in self.factors:
            selected = factor.select_block(block)
            if not factor.shared:
                log_densities = factor.compute_log_densities(mixture, selected).clip(-1e300)
                selected = _attach_prior(selected, log_posterior - log_densities)[0]
            marginal = factor.extract_mixture(mixture)
            rows[:, factor.indices] = guard_part(factor.family).impute(marginal, selected)
        return rows

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        description: dict[str, Any] = {"weights": mixture.weights}
        for factor in self.factors:
            marginal = factor.extract_mixture(mixture, expand=True)
            values = factor.family.describe(marginal, factor.select_preparation(preparation))
            description |= factor.add_prefix(
                {key: values[key] for key in values if key != "weights"}
            )
        return description

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        return tuple(
            evolve(summary, name=f"{factor.name}.{summary.name}")
            for factor in sorted(self.factors, key=lambda factor: factor.shared)
            for summary in guard_part(factor.family).summarise_components(
                factor.extract_mixture(mixture, expand=True), factor.select_preparation(preparation)
            )
        )


@frozen(kw_only=True)
class TypedProductFamily(ProductFamily):
    """Each column by its type: normal, negative binomial, ordinal or nominal."""

    name = "by-type"

    blocks: Mapping[str, ColumnBlock] = option(
        {
            "continuous": {"family": "VVI", "types": ["continuous"]},
            "count": {"family": "negative-binomial-counts", "types": ["count"]},
            "ordinal": {"family": "ordinal-items", "types": ["ordinal"]},
            "nominal": {"family": "nominal-items", "types": ["nominal"]},
        },
        "Named blocks of columns.",
    )

    __hash__ = ProductFamily.__hash__


def _attach_prior(block: Block, log_prior: Array) -> tuple[Block, Array]:
    """`block` with `log_prior` (n, k) less each row's maximum, and those maxima."""
    maxima = np.asfortranarray(log_prior).max(axis=1)  # NumPy is slow along a short last axis
    return evolve(block, log_prior=np.ascontiguousarray(log_prior - maxima[:, None])), maxima


def _matches_pattern(column: str, pattern: str) -> bool:
    return column == pattern or fnmatchcase(column, pattern)


def _sum_responsibilities(assign: Callable[[Block], Array], block: Block) -> Array:
    return np.asarray(block.weights @ assign(block))
