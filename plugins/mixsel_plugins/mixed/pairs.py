"""Bivariate residuals: the dependence between two columns that the classes do not explain."""

import math
from functools import cached_property

import numpy as np
from attrs import frozen
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import gammaln, xlogy

from mixsel.model import Array, Block
from mixsel_plugins.mixed.encoding import Encoding
from mixsel_plugins.mixed.sample import CONCENTRATION, Sample

MAX_CELLS = 1000
"""Time and memory are quadratic in the number of cells."""
MIN_VALUES_PER_BAND = 4
STRONG_ASSOCIATION = 0.5
"""The proportion of a column's entropy that another column explains."""


def find_banded_columns(sample: Sample) -> dict[int, int]:
    """Each categorical column that is a step function of a numeric one, as age group is of age."""
    categorical = np.flatnonzero([len(column.levels) > 1 for column in sample.schema])
    level_counts = sample.encoding.cell_counts[categorical]
    parents: dict[int, int] = {}
    for j in sample.encoding.numeric if len(categorical) else ():
        values = sample.block.rows[:, j]
        order = np.argsort(values)[: np.isfinite(values).sum()]
        starts = np.unique(values[order], return_index=True)[1]
        levels = sample.block.rows[np.ix_(order, categorical)]
        lows = np.fmin.reduceat(levels, starts)
        changes = np.abs(np.diff(lows, axis=0))
        is_banded = (
            ~(np.fmax.reduceat(levels, starts) > lows).any(axis=0)
            & ((changes > 0).sum(axis=0) == level_counts - 1)
            & (np.isfinite(changes).sum(axis=0) >= MIN_VALUES_PER_BAND * level_counts)
        )
        parents |= dict.fromkeys(categorical[is_banded].tolist(), int(j))
    return parents


@frozen(eq=False)
class Residuals:
    """Symmetric (d, d) statistics of the two-way tables, against the classes' expected counts."""

    information: Array
    """Half of G^2."""
    degrees_of_freedom: Array
    gains: Array
    """The log Bayes factor for a direct effect between the two columns."""


@frozen(eq=False, slots=False)
class PairTables:
    """The two-way tables of all pairs of a Sample's columns."""

    sample: Sample
    columns: Array
    """The indices of those columns in the table."""

    @classmethod
    def from_sample(cls, sample: Sample) -> "PairTables":
        """The tables of the columns with the fewest cells, up to MAX_CELLS in all."""
        encoding = sample.encoding
        order = np.argsort(encoding.cell_counts, kind="stable")
        count = max((encoding.cell_counts[order].cumsum() <= MAX_CELLS).sum(), 1)
        columns = np.sort(order[:count])
        if count == len(order):
            return cls(sample, columns)
        subset = Encoding(
            tuple(encoding.edges[j] for j in columns),
            np.flatnonzero(np.isin(columns, encoding.numeric)),
        )
        block = Block.of(sample.block.rows[:, columns], sample.block.weights)
        return cls(Sample(block, [sample.schema[j] for j in columns], subset), columns)

    @cached_property
    def counts(self) -> Array:
        """(cells, cells)."""
        return np.asarray((self.sample.cells.T * self.sample.block.weights) @ self.sample.cells)

    @cached_property
    def entropies(self) -> Array:
        """(d,), summed over the rows."""
        totals = self.sample.cell_totals
        encoding = self.sample.encoding
        return encoding.sum_cells(-xlogy(totals, encoding.normalise_counts(totals)))

    @cached_property
    def marginal(self) -> Residuals:
        """The residuals of one class."""
        return self.compute_residuals(np.ones((len(self.sample.block.rows), 1)))

    def compute_residuals(self, responsibilities: Array) -> Residuals:
        encoding = self.sample.encoding
        sum_cells = encoding.sum_cells
        counts = self.counts
        expected = self._compute_expected_counts(responsibilities) + 1e-9
        information = sum_cells(sum_cells(xlogy(counts, counts / expected)), axis=0)
        margins = sum_cells(counts)
        free_cells = (sum_cells(-np.expm1(-margins), axis=0) - 1).clip(0)
        # Each row of a table gets a Dirichlet prior that is centred on its expected proportions.
        proportions = encoding.normalise_counts(expected)
        totals = CONCENTRATION * encoding.cell_counts
        alphas = proportions * totals[encoding.cell_columns]
        terms = gammaln(counts + alphas) - gammaln(alphas) - counts * np.log(proportions)
        gains = sum_cells(sum_cells(terms) - gammaln(margins + totals) + gammaln(totals), axis=0)
        gains = np.maximum(gains, gains.T) - math.log(len(gains))
        np.fill_diagonal(gains, 0)
        return Residuals(information, free_cells * free_cells.T, gains)

    def _compute_expected_counts(self, responsibilities: Array) -> Array:
        """Under independence within each class, among the rows in which a pair is observed."""
        sample = self.sample
        columns = sample.encoding.cell_columns
        class_weights = responsibilities.T * sample.block.weights
        if sample.block.complete:
            counts = class_weights @ sample.cells
            return np.asarray(counts.T @ sample.encoding.normalise_counts(counts))
        expected = np.zeros_like(self.counts)
        for weights, probabilities in zip(class_weights, responsibilities.T, strict=True):
            rows = np.flatnonzero(probabilities > 1e-4)
            margins = (sample.cells[rows].T * weights[rows]) @ sample.observed[rows]
            proportions = sample.encoding.normalise_counts(margins.T)
            expected += margins[:, columns] * proportions[columns]
        return expected

    def find_determined_columns(self, min_association: float) -> dict[int, int]:
        """Each column with at least `min_association` of its entropy explained, and by which other.

        Two ordered columns are left to the copula.
        """
        is_nominal = self.sample.is_nominal
        is_eligible = (is_nominal | is_nominal[:, None]) & (self.marginal.gains > 0)
        parents = {}
        # Of two columns with equal entropy, the first is the parent.
        for column in np.argsort(-self.entropies.round(6), kind="stable")[::-1]:
            information = self.marginal.information[column] * is_eligible[column]
            if information.max() > min_association * self.entropies[column]:
                parents[int(self.columns[column])] = int(self.columns[information.argmax()])
                is_eligible[:, column] = False
        return parents

    def select_direct_effects(
        self, residuals: Residuals, is_allowed: Array
    ) -> list[tuple[int, int]]:
        """A forest of nominal columns (Chow & Liu 1968) in which only strong edges share a column.

        Weak associations among three or more columns are what latent classes predict, so a full
        spanning tree would absorb real classes.
        """
        is_eligible = is_allowed & self.sample.is_nominal
        gains = np.triu(residuals.gains * is_eligible * is_eligible[:, None])
        candidates = np.argwhere(gains > 0)[np.argsort(-gains[gains > 0])]
        trees = DisjointSet(range(len(gains)))
        edges = []
        for i, j in candidates.tolist():
            is_isolated = trees.subset_size(i) == trees.subset_size(j) == 1
            entropy = min(self.entropies[i], self.entropies[j])
            is_strong = residuals.information[i, j] > STRONG_ASSOCIATION * entropy
            if (is_isolated or is_strong) and trees.merge(i, j):
                edges.append((i, j))
        return edges
