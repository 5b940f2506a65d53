"""Rows as sufficient statistics, so that an E-step or an M-step is one matrix product."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, ColumnSchema

MIN_BIN_COUNT = 3
MAX_BIN_COUNT = 8
MIN_OUTER_BIN_ROWS = 5
"""Edges are saved, so an outer bin of fewer rows would disclose their values."""


@frozen(eq=False, slots=False)
class Encoding:
    """The features of a row: an indicator for each cell, then 1, x and x^2 of each numeric column.

    A cell is a level of a categorical column, or a bin of a numeric one. The outer bins take all
    values beyond them. The features of a missing value are 0.
    """

    edges: tuple[Array, ...]
    """For each column, the ascending bounds of its cells."""
    numeric: Array
    """(m,) the indices of the continuous and count columns."""

    @classmethod
    def from_schema(
        cls, schema: Sequence[ColumnSchema], bins: Mapping[str, Sequence[float]]
    ) -> "Encoding":
        """A numeric column without `bins` has one cell."""
        edges = tuple(
            np.arange(len(column.levels) + 1) - 0.5
            if column.is_categorical
            else np.array(bins.get(column.name, (-0.5, 0.5)))
            for column in schema
        )
        return cls(edges, np.flatnonzero([not column.is_categorical for column in schema]))

    @cached_property
    def cell_counts(self) -> Array:
        """(d,)."""
        return np.array([len(edges) - 1 for edges in self.edges])

    @cached_property
    def offsets(self) -> Array:
        """(d,) the index of each column's first cell."""
        return np.asarray(self.cell_counts.cumsum() - self.cell_counts)

    @cached_property
    def cell_columns(self) -> Array:
        """(cells,) the column of each cell."""
        return np.arange(len(self.edges)).repeat(self.cell_counts)

    @cached_property
    def log_widths(self) -> Array:
        """(cells,); 0 for a level."""
        return np.asarray(np.log(np.concatenate([np.diff(edges) for edges in self.edges])))

    def encode_rows(self, rows: Array) -> Array:
        """(n, cells + 3 m)."""
        features = np.zeros((len(rows), len(self.cell_columns) + 3 * len(self.numeric)))
        is_observed = ~np.isnan(rows)
        indices = np.where(is_observed, rows, 0)
        for j in self.numeric:
            indices[:, j] = self.edges[j][1:-1].searchsorted(rows[:, j])
        indices = indices.clip(0, self.cell_counts - 1).astype(np.intp) + self.offsets
        features.ravel()[indices + np.arange(len(rows))[:, None] * features.shape[1]] = is_observed
        _, observed, values, squares = self.split_features(features)
        observed[:] = is_observed[:, self.numeric]
        values[:] = np.where(observed, rows[:, self.numeric], 0)
        squares[:] = values**2
        return features

    def split_features(self, features: Array) -> tuple[Array, Array, Array, Array]:
        """Views of the cells, 1, x and x^2 in (n, features), or in sums of features."""
        start = len(self.cell_columns)
        m = len(self.numeric)
        return (
            features[:, :start],
            features[:, start : start + m],
            features[:, start + m : start + 2 * m],
            features[:, start + 2 * m :],
        )

    def sum_cells(self, values: Array, axis: int = -1) -> Array:
        """Sum over the cells of each column, along `axis`."""
        return np.add.reduceat(values, self.offsets, axis=axis)

    def normalise_counts(self, counts: Array) -> Array:
        """Counts (..., cells) as proportions within each column; 0 where a column has none."""
        return np.asarray(counts / (self.sum_cells(counts)[..., self.cell_columns] + 1e-300))

    def list_cells(self, column: int) -> slice:
        return slice(self.offsets[column], self.offsets[column] + self.cell_counts[column])


def tabulate_values(values: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct observed values in ascending order, and the weight of each."""
    is_observed = ~np.isnan(values)
    distinct, codes = np.unique(values[is_observed], return_inverse=True)
    return distinct, np.bincount(codes, weights[is_observed])


def compute_bins(block: Block, schema: Sequence[ColumnSchema]) -> dict[str, tuple[float, ...]]:
    """For each numeric column, the edges of about n^(1/4) quantile bins that keep ties together."""
    bin_count = int(np.clip(round(block.weights.sum() ** 0.25), MIN_BIN_COUNT, MAX_BIN_COUNT))
    return {
        column.name: _compute_edges(*tabulate_values(values, block.weights), bin_count)
        for column, values in zip(schema, block.rows.T, strict=True)
        if not column.is_categorical
    }


def _compute_edges(values: Array, weights: Array, bin_count: int) -> tuple[float, ...]:
    """An outer edge lies where a uniform bin has the mean of the bin's values."""
    cumulative = weights.cumsum()
    total = weights.sum()
    codes = np.arange(len(values))
    if len(values) > bin_count:
        codes = ((cumulative - weights / 2) / total * bin_count).astype(np.intp)
    is_tied = weights * bin_count >= total
    is_cut = (np.diff(codes) > 0) | is_tied[1:] | is_tied[:-1]
    is_cut &= np.minimum(cumulative, total - cumulative)[:-1] >= MIN_OUTER_BIN_ROWS
    cuts = (values[1:] + values[:-1])[is_cut] / 2
    if not len(cuts):
        return -0.5, 0.5
    low, high = (
        2 * np.average(values, weights=weights * is_outer) - cut
        for cut, is_outer in ((cuts[0], values <= cuts[0]), (cuts[-1], values > cuts[-1]))
    )
    return float(low), *cuts.tolist(), float(high)
