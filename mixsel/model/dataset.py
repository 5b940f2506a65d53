"""The prepared data, accessed through sums over blocks."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from attrs import evolve, frozen

from mixsel.model.arrays import Array
from mixsel.model.block import Block, Memory, Store
from mixsel.model.preparation import Preparation
from mixsel.model.sampling import draw_priority_sample

T = TypeVar("T")


@frozen(kw_only=True, eq=False, repr=False)
class Dataset:
    """Distinct prepared rows with weights. A weight of 2 is the same as a repeated row."""

    store: Store
    pilot: Block
    """All the rows or, of large data, a weighted sample, in an order determined by their values."""
    preparation: Preparation
    n: float
    """The total weight: the effective sample size, and the n of the criteria."""
    n_distinct: int
    """The number of distinct rows; an upper bound if streamed rows outnumber the pilot's."""
    complete: bool
    """Whether no value is missing."""
    positions: Array | None = None
    """For each input row, its index in `rows()`; -1 if it could not be used."""
    seed: int = 0
    design_effect: float = 1.0
    """The factor by which the weights were divided. Reported totals are multiplied by it."""

    @classmethod
    def of(cls, block: Block, preparation: Preparation, seed: int = 0) -> "Dataset":
        """A Dataset of rows that are already prepared."""
        return cls(
            store=Memory.of(block),
            pilot=block,
            preparation=preparation,
            n=float(block.weights.sum()),
            n_distinct=len(block.rows),
            complete=block.complete,
            seed=seed,
        )

    @property
    def d(self) -> int:
        """The number of columns."""
        return len(self.preparation.columns)

    @property
    def subsample(self) -> Iterable[Block]:
        """Of millions of rows, some hundred thousand in memory, with their own weights; or none."""
        return getattr(self.store, "subsample", ())

    def restore_totals(self, totals: Any) -> Any:
        """Sums of these weights as sums of the input's, without the rounding error of dividing."""
        return totals if self.design_effect == 1 else np.round(totals * self.design_effect, 6)

    @cached_property
    def floor(self) -> Array:
        """(d,) variances below which a component has collapsed onto tied values."""
        grid = self.preparation.resolution**2 / 48
        return np.asarray(np.maximum(grid, (1e-11 * self.preparation.spread) ** 2))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The minimum and maximum (d,) of the pilot rows."""
        return np.nanmin(self.pilot.rows, axis=0), np.nanmax(self.pilot.rows, axis=0)

    def reduce(self, fn: Callable[[Block], T]) -> T:
        """The sum over blocks of `fn`: a number, an array, or a tuple or dict of them."""
        return self.store.reduce(fn)

    def map(self, fn: Callable[[Block], Array]) -> Array:
        """`fn`'s values for every row, in the order of `rows()`."""
        return self.store.map(fn)

    def rows(self) -> Block:
        """All rows at once. A part that calls this on the whole data sets `needs_rows`."""
        return self.store.rows()

    def sample(self, size: int) -> "Dataset":
        """At most `size` distinct rows in memory, weighted to represent all of them."""
        if self.n_distinct == len(self.pilot.rows) <= size:
            return self
        uniforms = np.random.default_rng([self.seed, size]).random(len(self.pilot.rows))
        indices, weights = draw_priority_sample(uniforms, self.pilot.weights, size)
        return self.holding(evolve(self.pilot.take(indices), weights=weights))

    def holding(self, block: Block) -> "Dataset":
        """Other rows, such as a subset or a resample, under the same preparation."""
        data = Dataset.of(block, self.preparation, self.seed)
        return data if self.design_effect == 1 else evolve(data, design_effect=self.design_effect)

    def filled(self) -> "Dataset":
        """The rows with each missing value at its column's mean, for initialisers."""
        if self.complete:
            return self
        block = self.rows()
        observed = ~np.isnan(block.rows)
        means = block.weights @ np.nan_to_num(block.rows) / (block.weights @ observed + 1e-300)
        rows = np.where(observed, block.rows, means)
        return self.holding(evolve(block, rows=rows, complete=True))
