"""A selected model applied to each row of a Table."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import product
from operator import add
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from mixsel.engine import assignment
from mixsel.model import (
    Agreement,
    Array,
    Block,
    DataSummary,
    Memory,
    Naming,
    RowSource,
    Step,
    Table,
)
from mixsel.model.formula_family import find_formula_family
from mixsel.numerics.agreement import build_contingency_table
from mixsel.preprocessing.pipeline import find_usable_rows


@frozen(eq=False)
class Labeller:
    """The part of a Selection that a worker needs to label rows."""

    summary: DataSummary
    step: Step
    clusters: tuple[int, ...]
    naming: Naming = field(factory=Naming)

    def map_table(self, fn: Callable[[Block], Array], fill_value: Any, table: Table) -> Array:
        """`fn` of the table's prepared rows, with `fill_value` for rows that cannot be used."""
        family = self.step.mixture.family
        if formula_family := find_formula_family(family):
            block, positions = formula_family.build_block(table)
            if not len(block.rows):  # only the shape and type of the results are needed
                block = Block.of(np.zeros((1, 1)))
            results = Memory.of(block).map(fn)[positions]
            results[positions < 0] = fill_value
            return results
        family.check_values(table)
        preparation = self.summary.preparation
        values = preparation.extract_values(table)
        block = evolve(preparation.make_block(values), auxiliary=table.auxiliary)
        if block.complete:
            return Memory.of(block).map(fn)
        is_unusable = ~find_usable_rows(values, self.summary.uses_incomplete)
        if is_unusable.any():
            rng = np.random.default_rng(0)  # any row in the family's support will do
            filler = family.sample(self.step.mixture, np.zeros(1, np.intp), rng)
            block = evolve(block, rows=np.where(is_unusable[:, None], filler, block.rows))
        results = Memory.of(block.take(slice(None))).map(fn)
        results[is_unusable] = fill_value
        return results

    def assign_labels(self, table: Table) -> Array:
        fn = partial(assignment.assign_labels, self.step, self.clusters)
        return self.map_table(fn, -1, table)

    def compute_probabilities(self, table: Table) -> Array:
        fn = partial(assignment.compute_probabilities, self.step, self.clusters)
        return self.map_table(fn, np.nan, table)

    def flag_outliers(self, table: Table) -> Array:
        return self.map_table(partial(assignment.flag_outliers, self.step), False, table)

    def compute_log_densities(self, table: Table) -> Array:
        return self.map_table(self._compute_block_log_densities, np.nan, table)

    def _compute_block_log_densities(self, block: Block) -> Array:
        mixture = self.step.mixture
        log_jacobians = self.summary.preparation.compute_log_jacobians(block)
        row_counts = block.observations.counts if block.observations else 1  # they share equally
        return np.asarray(mixture.family.posterior(mixture, block)[1] / row_counts + log_jacobians)

    def build_columns(self, table: Table) -> dict[str, Array]:
        return build_label_columns(
            self.assign_labels(table),
            self.compute_probabilities(table),
            self.flag_outliers(table),
            self.naming,
        )

    def compute_agreement(
        self, source: RowSource, assign: Callable[[Table], Array]
    ) -> Agreement | None:
        """The labels from `assign` against the source's reference classes, in one pass."""
        counts = source.reduce_tables(partial(_count_pairs, assign), add, whole=True)
        if not counts:
            return None
        truth, labels = map(np.array, zip(*counts, strict=True))
        weights = np.array(list(counts.values()), dtype=np.float64)
        total = self.summary.n * self.summary.rows_used / self.summary.unit_count
        weights *= total / weights[labels >= 0].sum()  # they may have been rescaled
        return assignment.compute_agreement(labels, truth, weights, max(self.clusters) + 1)


def _count_pairs(assign: Callable[[Table], Array], table: Table) -> Counter[tuple[str, int]]:
    """The weight of the rows with each pair of reference class and label."""
    assert table.truth is not None
    labels = assign(table)
    counts = build_contingency_table(table.truth, labels, table.weights)
    pairs = product(np.unique(table.truth).tolist(), np.unique(labels).tolist())
    return Counter(dict(zip(pairs, counts.ravel().tolist(), strict=True)))


def build_label_columns(
    labels: Array, probabilities: Array, outliers: Array, naming: Naming
) -> dict[str, Array]:
    """The columns that `--labels` adds to the input rows."""
    by_cluster = {
        f"probability_{naming.format_name(j)}": column for j, column in enumerate(probabilities.T)
    }
    return {"cluster": naming.convert_labels(labels), **by_cluster, "outlier": outliers}
