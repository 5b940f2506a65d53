"""The levels of categorical columns, concatenated along one axis of cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, ColumnSchema

BOUNDARY_PROBABILITY = 1e-4
"""An estimate below this is on the boundary. EM approaches 0 only in the limit."""


@frozen(eq=False)
class CellLayout:
    """A cell is one level of one item. The index `cell_count` stands for a missing value."""

    level_counts: Array
    """(d,)."""
    offsets: Array
    """(d + 1,) the first cell of each item, and then `cell_count`."""
    items: Array
    """(cells,) the item of each cell."""

    @classmethod
    def from_schema(cls, schema: Sequence[ColumnSchema]) -> "CellLayout":
        level_counts = np.array([len(column.levels) for column in schema], dtype=np.int64)
        offsets = np.append(0, level_counts.cumsum())
        return cls(level_counts, offsets, np.arange(len(schema)).repeat(level_counts))

    @property
    def cell_count(self) -> int:
        return len(self.items)

    def find_cells(self, rows: Array) -> Array:
        """The cell of each level index in `rows` (..., d). An unknown level counts as missing."""
        is_known = (rows >= 0) & (rows < self.level_counts)
        return np.where(is_known, rows + self.offsets[:-1], self.cell_count).astype(np.int32)

    def encode_rows(self, rows: Array) -> Array:
        """The dense indicator matrix (n, cells)."""
        return np.asarray(rows[:, self.items] == self.list_levels(), dtype=np.float64)

    def list_levels(self) -> Array:
        """The level index (cells,) of each cell within its item."""
        return np.asarray(np.arange(self.cell_count) - self.offsets[self.items])

    def sum_cell_values(self, rows: Array, values: Array) -> Array:
        """For each row, the sum (n, k) of `values` (k, cells) over its observed cells."""
        padded = np.vstack([values.T, np.zeros(len(values))])
        return np.asarray(self.encode_sparse(rows) @ padded)

    def count_cells(self, rows: Array, weights: Array) -> Array:
        """The sum (k, cells) of `weights` (n, k) over the rows in each cell."""
        return np.asarray((self.encode_sparse(rows).T @ weights)[:-1].T)

    def sum_by_item(self, values: Array) -> Array:
        """(..., cells) to (..., d)."""
        return np.add.reduceat(values, self.offsets[:-1], axis=-1)

    def normalise_cells(self, values: Array) -> Array:
        """`values` (..., cells), scaled to sum to 1 within each item."""
        return np.asarray(values / self.sum_by_item(values)[..., self.items])

    def split_cells(self, values: Array) -> list[Array]:
        """(..., cells) to one (..., levels) array for each item."""
        return np.split(values, self.offsets[1:-1], axis=-1)

    def find_free_cells(self, probabilities: Array) -> Array:
        """The cells with a free logit: neither their item's mode nor on the boundary."""
        is_free = probabilities >= BOUNDARY_PROBABILITY
        is_free[np.lexsort((-probabilities, self.items))[self.offsets[:-1]]] = False
        return np.flatnonzero(is_free)

    def encode_sparse(self, rows: Array) -> Any:
        """The sparse indicator matrix (n, cells + 1). Its last column counts missing values."""
        from scipy.sparse import csr_array

        n, d = rows.shape
        row_starts = np.arange(0, n * d + 1, d)
        members = np.ones(n * d), self.find_cells(rows).ravel(), row_starts
        return csr_array(members, shape=(n, self.cell_count + 1))
