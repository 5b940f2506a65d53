"""The base of the families with one probability for each class and level of each item."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, ColumnSchema, Mixture, Preparation, Summary
from mixsel.plugin import Family, option
from mixsel.toolkit.cells import BOUNDARY_PROBABILITY, CellLayout
from mixsel.toolkit.information import ComponentDerivatives

MIN_PROBABILITY = 1e-12
"""Keeps the density of a new response pattern positive in every class."""
CHERNOFF_EXPONENTS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 1.0)


@frozen(kw_only=True)
class ItemFamily(Family):
    """Items that are independent within a class. The parameter `probabilities` is (k, cells)."""

    handles_missing = True

    prior: float = option(
        0.0, "The Dirichlet pseudo-count of each class and level; 0 for none.", at_least=0
    )
    schema: tuple[ColumnSchema, ...] = ()

    @cached_property
    def layout(self) -> CellLayout:
        return CellLayout.from_schema(self.schema)

    def bind_schema(self, schema: tuple[ColumnSchema, ...]) -> Self:
        return evolve(self, schema=schema)

    def build_mixture(self, sizes: Array, counts: Array) -> Mixture:
        """The mixture proportional to `sizes` (k,) and, within each item, `counts` (k, cells)."""
        sizes = sizes + MIN_PROBABILITY
        probabilities = np.maximum(self.layout.normalise_cells(counts + 1e-100), MIN_PROBABILITY)
        return Mixture(self, sizes / sizes.sum(), {"probabilities": probabilities})

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        return self.layout.sum_cell_values(rows, np.log(mixture["probabilities"]))

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        return {"counts": self.layout.count_cells(rows, responsibilities)}

    def build_design(self, component: int, probabilities: Array) -> tuple[Array, Array]:
        """The indices (q,) of a class's parameters, and their matrix (cells, q) in its logits."""
        raise NotImplementedError

    def differentiate_components(
        self, mixture: Mixture, block: Block, responsibilities: Array
    ) -> Iterator[ComponentDerivatives]:
        layout = self.layout
        indicators = layout.encode_sparse(block.rows)[:, :-1]
        sizes = responsibilities.T @ ~np.isnan(block.rows)
        for j, probabilities in enumerate(mixture["probabilities"]):
            indices, design = self.build_design(j, mixture["probabilities"])
            centred = design - layout.sum_by_item(design.T * probabilities).T[layout.items]
            information = (centred.T * sizes[j, layout.items] * probabilities) @ centred
            yield ComponentDerivatives(indices, indicators @ centred, information)

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        rows = rng.random((len(components), len(self.schema)))
        for j, probabilities in enumerate(self.layout.split_cells(mixture["probabilities"])):
            bounds = probabilities.cumsum(axis=1)[components, :-1]
            rows[:, j] = (rows[:, j, None] > bounds).sum(axis=1)
        return rows

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """Chernoff's upper bound on the probability of a pattern that is at most as likely."""
        log_densities = self.log_density(mixture, block.rows)
        is_observed = 1.0 - np.isnan(block.rows)
        log_bounds = np.zeros_like(log_densities)
        for exponent in CHERNOFF_EXPONENTS:
            cumulants = np.log(self.layout.sum_by_item(mixture["probabilities"] ** (1 - exponent)))
            log_bounds = np.minimum(
                log_bounds, is_observed @ cumulants.T + exponent * log_densities
            )
        return np.asarray(np.exp(log_bounds.max(axis=1)))

    def impute(self, mixture: Mixture, block: Block) -> Array:
        """Each missing value at its most probable level."""
        predicted = self.posterior(mixture, block)[0] @ mixture["probabilities"]
        modes = [item.argmax(axis=1) for item in self.layout.split_cells(predicted)]
        return np.where(np.isnan(block.rows), np.column_stack(modes), block.rows)

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        items = self.layout.split_cells(mixture["probabilities"])
        names = [column.name for column in self.schema]
        return {
            "weights": mixture.weights,
            "item_probabilities": dict(zip(names, items, strict=True)),
        }

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        """A boundary estimate is exactly 0, so that its bootstrap error is too."""
        probabilities = mixture["probabilities"]
        probabilities = np.where(probabilities < BOUNDARY_PROBABILITY, 0, probabilities)
        items = self.layout.split_cells(self.layout.normalise_cells(probabilities))
        return tuple(
            Summary(f"{column.name} probabilities", item[:, None], ((column.name,), column.levels))
            for column, item in zip(self.schema, items, strict=True)
        )

    def format_prior(self) -> str:
        """A sentence on `prior`, after a space; empty for maximum likelihood."""
        text = f" A Dirichlet prior added {self.prior:g} to the count of each class and level."
        return text if self.prior else ""
