"""Count the rows and draw the pilot sample, which does not depend on how they are partitioned."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Projection, RowSource, Table
from mixsel.model.block import add_terms
from mixsel.model.projection import apply_transforms
from mixsel.model.sampling import PILOT_ROWS, deduplicate_hashes, draw_priority_sample
from mixsel.model.transforms import Transform
from mixsel.numerics.hashing import hash_many_rows
from mixsel.plugin import Family

SKETCH_SIZE = 2**19
"""The sketch's error is about ln(rows / PILOT_ROWS) n / SKETCH_SIZE, which must stay below the
pilot's threshold n / PILOT_ROWS. It does up to 10^14 rows."""
MAX_NOTES = 8
SMALL_WEIGHT = 5
MIN_SUBSAMPLE_SHIFT = 4
MAX_SUBSAMPLE_CELLS = 5_000_000
"""The subsample is 1 in 2^shift of the rows. The shift grows in steps of 1/2 to keep this size."""


class RowCounts(NamedTuple):
    """Sums over input rows."""

    rows: int
    used: int
    n: float
    """The total weight of the rows used."""
    blank: int
    zero_weight: int
    incomplete: int
    """Rows of positive weight that have both observed and missing values."""
    missing: Array
    """(d,) missing values."""
    fractional: int
    """Rows whose weight is not an integer."""
    small_weights: int
    """Rows used whose weight is below SMALL_WEIGHT."""
    squared_weights: np.longdouble
    """Over the rows used. The wider type keeps weights of any scale in range."""


@frozen(kw_only=True, eq=False)
class RowFilter:
    """Selects the columns and rows that are used."""

    columns: tuple[str, ...]
    transforms: Mapping[str, Transform]
    uses_incomplete: bool
    projection: Projection | None = None

    def filter_table(self, table: Table) -> tuple[Array, Array, Array | slice, RowCounts]:
        """The used rows, their weights, their indices in `table`, and the counts.

        A row holds its d transformed values, followed by its auxiliary values.
        """
        if self.projection:
            values = self.projection.project_table(table)
        else:
            values = table.select_columns(self.columns)
        values = apply_transforms(values, self.columns, self.transforms)
        size, d = values.shape
        rows = np.column_stack([values, *table.auxiliary.values()]) if table.auxiliary else values
        weights = np.ones(size) if table.weights is None else table.weights
        used: Array | slice = slice(None)
        blank = zero_weight = incomplete = 0
        missing_by_column = np.zeros(d)
        if np.isnan(values.min()) or (table.weights is not None and not weights.all()):
            missing = np.isnan(values)
            missing_by_column = missing.sum(axis=0)
            missing_by_row = missing.sum(axis=1)
            is_counted = (missing_by_row < d) & (weights > 0)
            used = is_counted & (self.uses_incomplete | (missing_by_row == 0))
            blank = int((missing_by_row == d).sum())
            zero_weight = size - blank - int(is_counted.sum())
            incomplete = int((is_counted & (missing_by_row > 0)).sum())
        weights = weights[used]
        is_weighted = table.weights is not None
        counts = RowCounts(
            rows=size,
            used=len(weights),
            n=float(weights.sum()),
            blank=blank,
            zero_weight=zero_weight,
            incomplete=incomplete,
            missing=missing_by_column,
            fractional=int(np.count_nonzero(weights % 1)) if is_weighted else 0,
            small_weights=int((weights < SMALL_WEIGHT).sum()) if is_weighted else len(weights),
            squared_weights=np.square(weights if is_weighted else 0, dtype=np.longdouble).sum(),
        )
        return rows[used], weights, used, counts

    def exclude_columns(self, names: Collection[str]) -> "RowFilter":
        is_kept = [name not in names for name in self.columns]
        columns = tuple(name for name in self.columns if name not in names)
        transforms = {name: self.transforms[name] for name in columns if name in self.transforms}
        projection = self.projection
        if projection:
            loadings = None if projection.loadings is None else projection.loadings[is_kept]
            matrix = projection.matrix[:, is_kept]
            projection = evolve(projection, columns=columns, matrix=matrix, loadings=loadings)
        return evolve(self, columns=columns, transforms=transforms, projection=projection)

    def project_columns(self, projection: Projection) -> "RowFilter":
        projection = evolve(projection, input_columns=self.columns, transforms=self.transforms)
        return evolve(self, columns=projection.columns, transforms={}, projection=projection)


@frozen(eq=False)
class DistinctRows:
    """Distinct rows, with their hashes and summed weights (n,)."""

    rows: Array
    hashes: Array
    weights: Array
    unadjusted_weights: Array | None = None
    """In a sample, the weights before they were raised to represent other rows."""

    @property
    def raw_weights(self) -> Array:
        return self.weights if self.unadjusted_weights is None else self.unadjusted_weights

    @classmethod
    def from_rows(
        cls, rows: Array, hashes: Array, weights: Array
    ) -> tuple["DistinctRows", Array | None]:
        """The distinct rows and, if any row repeats, each row's index among them."""
        first, weights, inverse = deduplicate_hashes(hashes, weights)
        return cls(rows[first], hashes[first], weights), inverse

    @property
    def uniforms(self) -> Array:
        return np.asarray(((self.hashes >> np.uint64(11)).view(np.int64) + 0.5) / 2.0**53)

    def take(self, index: Array) -> "DistinctRows":
        # Each form is several times faster than the other on its memory layout.
        rows = self.rows.take(index, axis=0) if self.rows.flags.c_contiguous else self.rows[index]
        return DistinctRows(rows, self.hashes[index], self.weights[index])

    def select_small_hashes(self, shift: float) -> "DistinctRows":
        """The rows whose hashes are in the lowest 2^-shift of their range."""
        return self.take(np.flatnonzero(self.hashes < np.uint64(2.0 ** (64 - shift))))

    def merge_rows(self, other: "DistinctRows") -> "DistinctRows":
        pairs = (self.rows, other.rows), (self.hashes, other.hashes), (self.weights, other.weights)
        return DistinctRows.from_rows(*map(np.concatenate, pairs))[0]

    def select_top_priority(self) -> "DistinctRows":
        """The rows that would be the pilot, and the next one, which sets the threshold."""
        if len(self.rows) <= PILOT_ROWS + 1:
            return self
        candidates = self
        share = 1.05 * PILOT_ROWS / len(self.rows)
        if share < 1 and self.weights.min() == self.weights.max():  # the smallest hashes win
            indices = np.flatnonzero(self.hashes < np.uint64(share * 2.0**64))
            if len(indices) > PILOT_ROWS:
                candidates = self.take(indices)
        ranks = candidates.uniforms / candidates.weights
        return candidates.take(np.flatnonzero(ranks <= np.partition(ranks, PILOT_ROWS)[PILOT_ROWS]))

    def draw_pilot(self, n: float) -> "DistinctRows":
        """The priority sample, weighted to represent rows of total weight `n`."""
        if len(self.rows) <= PILOT_ROWS:
            return self
        top = self.select_top_priority()
        indices, weights = draw_priority_sample(top.uniforms, top.weights, PILOT_ROWS, n)
        return evolve(top.take(indices), weights=weights, unadjusted_weights=top.weights[indices])


@frozen(kw_only=True, eq=False)
class RowScan:
    """The result of one pass over the rows."""

    counts: RowCounts
    distinct: DistinctRows
    """All distinct rows of a source in memory; otherwise those of top priority."""
    positions: Array | None = None
    """For a source in memory, each input row's index in `distinct`; -1 if it is not used."""
    subsample: tuple[DistinctRows, ...] = ()
    """By partition, the rows with the smallest hashes, at the rate that `counts` implies."""
    has_duplicates: bool = False
    notes: tuple[str, ...] = ()


def scan_rows(
    source: RowSource, row_filter: RowFilter, seed: int, families: Sequence[Family]
) -> RowScan:
    """One pass or, if streamed rows repeat and more than PILOT_ROWS are distinct, three.

    A row's priority, weight / uniform, adds up over its duplicates. A row that is in no partition's
    top may thus be in the overall top, and a heavy-hitter sketch finds it. Duplicates are detected
    within a partition and among the top rows; any others are too few to bias the sample.
    """
    scan_table = partial(_scan_table, row_filter, seed, families, source.in_memory)
    scan = source.reduce_tables(scan_table, _merge_scans)
    if source.in_memory or not scan.has_duplicates or len(scan.distinct.rows) <= PILOT_ROWS:
        return scan
    sketch = source.reduce_tables(partial(_build_sketch, row_filter, seed), _Sketch.merge_sketch)
    select_rows = partial(_select_by_hash, row_filter, seed, sketch.find_candidates())
    distinct = source.reduce_tables(select_rows, DistinctRows.merge_rows)
    return evolve(scan, distinct=distinct.select_top_priority())


def _scan_table(
    row_filter: RowFilter, seed: int, families: Sequence[Family], keep_all: bool, table: Table
) -> RowScan:
    for family in families:
        family.check_values(table)
    rows, weights, used, counts = row_filter.filter_table(table)
    distinct, inverse = DistinctRows.from_rows(rows, hash_many_rows(rows, seed), weights)
    scan = RowScan(
        counts=counts,
        distinct=distinct,
        subsample=(distinct.select_small_hashes(_compute_shift(counts)),),
        has_duplicates=inverse is not None,
        notes=table.notes,
    )
    if not keep_all:
        return evolve(scan, distinct=distinct.select_top_priority())
    positions = np.full(counts.rows, -1)
    positions[used] = np.arange(counts.used) if inverse is None else inverse
    return evolve(scan, positions=positions)


def _merge_scans(a: RowScan, b: RowScan) -> RowScan:
    distinct = a.distinct.merge_rows(b.distinct)
    overlaps = len(distinct.rows) < len(a.distinct.rows) + len(b.distinct.rows)
    counts = RowCounts(*add_terms(a.counts, b.counts))
    shift = _compute_shift(counts)
    return RowScan(
        counts=counts,
        distinct=distinct.select_top_priority(),
        subsample=tuple(
            part if previous == shift else part.select_small_hashes(shift)
            for scan, previous in ((a, _compute_shift(a.counts)), (b, _compute_shift(b.counts)))
            for part in scan.subsample
        ),
        has_duplicates=a.has_duplicates or b.has_duplicates or overlaps,
        notes=tuple(dict.fromkeys(a.notes + b.notes))[:MAX_NOTES],
    )


def _compute_shift(counts: RowCounts) -> float:
    ratio = max(counts.used * len(counts.missing) / MAX_SUBSAMPLE_CELLS, 1)
    return max(math.ceil(2 * math.log2(ratio)) / 2, MIN_SUBSAMPLE_SHIFT)


class _Sketch(NamedTuple):
    """Hashes whose priorities are underestimated by at most `slack` (Misra & Gries 1982)."""

    hashes: Array
    priorities: Array
    slack: float = 0.0

    def merge_sketch(self, other: "_Sketch") -> "_Sketch":
        merged = _Sketch(
            np.concatenate([self.hashes, other.hashes]),
            np.concatenate([self.priorities, other.priorities]),
            self.slack + other.slack,
        )
        return merged.prune_counters() if len(merged.hashes) > 2 * SKETCH_SIZE else merged

    def prune_counters(self) -> "_Sketch":
        first, priorities, _ = deduplicate_hashes(self.hashes, self.priorities)
        cut = _find_nth_largest(priorities, SKETCH_SIZE + 1)
        is_kept = priorities > cut
        return _Sketch(self.hashes[first][is_kept], priorities[is_kept] - cut, self.slack + cut)

    def find_candidates(self) -> Array:
        """The sorted hashes of all rows that may have top priority."""
        hashes, priorities, slack = self.prune_counters()
        return np.sort(hashes[priorities + slack >= _find_nth_largest(priorities, PILOT_ROWS + 1)])


def _find_nth_largest(values: Array, rank: int) -> float:
    return float(np.partition(values, -rank)[-rank]) if len(values) >= rank else 0.0


def _build_sketch(row_filter: RowFilter, seed: int, table: Table) -> _Sketch:
    distinct = _scan_table(row_filter, seed, (), True, table).distinct
    return _Sketch(distinct.hashes, distinct.weights / distinct.uniforms)


def _select_by_hash(row_filter: RowFilter, seed: int, hashes: Array, table: Table) -> DistinctRows:
    distinct = _scan_table(row_filter, seed, (), True, table).distinct
    indices = hashes.searchsorted(distinct.hashes).clip(max=len(hashes) - 1)
    return distinct.take(np.flatnonzero(hashes[indices] == distinct.hashes))
