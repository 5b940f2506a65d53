"""Several observations for each row of a Block, as the visits of a subject are."""

from functools import cached_property
from typing import Any

import numpy as np
from attrs import field, frozen

from mixsel.model.arrays import Array


@frozen(eq=False)
class Observations:
    """A ragged array: row i of a Block owns `counts[i]` consecutive rows of `values`."""

    values: Array
    """(m, c). The family that built them defines the columns."""
    counts: Array
    """(n,) positive integers that sum to m."""
    cache: dict[Any, Any] = field(factory=dict, init=False)
    """Values that a family derives from these once, such as sufficient statistics."""

    @cached_property
    def starts(self) -> Array:
        """(n,) the index in `values` of each row's first observation."""
        return np.asarray(self.counts.cumsum() - self.counts)

    def take(self, index: Array | slice) -> "Observations":
        """The observations of the rows at `index`."""
        counts = self.counts[index]
        shifts = self.starts[index] - (counts.cumsum() - counts)
        return Observations(self.values[shifts.repeat(counts) + np.arange(counts.sum())], counts)

    def sum_by_row(self, values: Array) -> Array:
        """(..., m) values summed over each row's observations, (..., n)."""
        is_flat = len(self.counts) == len(self.values)
        return values if is_flat else np.add.reduceat(values, self.starts, axis=-1)

    def repeat_by_row(self, values: Array) -> Array:
        """(..., n) values repeated for each row's observations, (..., m)."""
        is_flat = len(self.counts) == len(self.values)
        return values if is_flat else values.repeat(self.counts, axis=-1)
