"""The Dataset of scanned rows: held in memory, or prepared again at every pass."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import TypeVar, cast

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Block, Dataset, Memory, Preparation, RowSource, Table
from mixsel.model.block import add_terms, map_blocks
from mixsel.model.sampling import compute_canonical_order
from mixsel.preprocessing.design_effect import Weighting
from mixsel.preprocessing.row_scan import DistinctRows, RowFilter, RowScan

T = TypeVar("T")

MIN_SUBSAMPLED_ROWS = 2_000_000
"""With fewer rows, the subsample is not much larger than the pilot."""


@frozen(eq=False)
class _BlockBuilder:
    """Prepares the rows that a RowFilter gives."""

    row_filter: RowFilter
    scaling: Preparation
    """Without transforms, which the filter applies."""
    auxiliary_names: tuple[str, ...]
    weight_divisor: float

    def build_block(self, rows: Array, weights: Array) -> Block:
        d = len(self.scaling.columns)
        auxiliary = dict(zip(self.auxiliary_names, rows[:, d:].T, strict=True))
        if self.weight_divisor != 1:
            weights = weights / self.weight_divisor
        return evolve(self.scaling.make_block(rows[:, :d], weights), auxiliary=auxiliary)

    def build_blocks(self, rows: Array, weights: Array) -> tuple[Block, ...]:
        return _sort_by_missing_count(self.build_block(rows, weights))[0].split()

    def reduce_table(
        self, fn: Callable[[Block], T], merge: Callable[[T, T], T], table: Table
    ) -> T | None:
        """`fn` of the table's blocks, merged. Each is prepared just before use, for the cache."""

        def reduce_block(raw: Block) -> T:
            return reduce(merge, map(fn, self.build_blocks(raw.rows, raw.weights)))

        rows, weights, *_ = self.row_filter.filter_table(table)
        if not len(rows):
            return None
        raw_blocks = Block(rows, weights, self.scaling.rounding, complete=True).split()
        return reduce(merge, map_blocks(reduce_block, raw_blocks))


@frozen(eq=False)
class _Subsample:
    """Blocks that are prepared on iteration, so that no second copy of the rows is held."""

    builder: _BlockBuilder
    parts: tuple[DistinctRows, ...]

    def __iter__(self) -> Iterator[Block]:
        for part in self.parts:
            if len(part.rows):
                yield from self.builder.build_blocks(part.rows, part.weights)


@frozen(eq=False)
class StreamedStore:
    """The Store of a source that is not in memory: each partition is prepared, used and dropped."""

    source: RowSource
    builder: _BlockBuilder
    subsample: Iterable[Block]

    def reduce(self, fn: Callable[[Block], T]) -> T:
        task = partial(self.builder.reduce_table, fn, add_terms)
        return cast(T, self.source.reduce_tables(task, add_terms))

    def map(self, fn: Callable[[Block], Array]) -> Array:
        task = partial(self.builder.reduce_table, partial(_map_to_list, fn), operator.add)
        return np.concatenate(self.source.reduce_tables(task, operator.add))

    def rows(self) -> Block:
        raise MixselError(Note("preprocessing.rows_not_in_memory", hint=Note("hint.no_stream")))


def build_dataset(
    source: RowSource,
    row_filter: RowFilter,
    scan: RowScan,
    pilot: DistinctRows,
    preparation: Preparation,
    weighting: Weighting,
    seed: int,
) -> Dataset:
    """`pilot` is `scan.distinct` itself if that holds all the distinct rows and they are few."""
    scaling = evolve(preparation, transforms={})
    divisor = weighting.unit * weighting.design_effect
    builder = _BlockBuilder(row_filter, scaling, tuple(source.head.auxiliary), divisor)
    sample = builder.build_block(pilot.rows, pilot.weights)
    order: Array | slice = compute_canonical_order(sample.rows, preparation.spread)
    data = Dataset.of(sample.take(order), preparation, seed)
    subsample = _Subsample(
        builder, scan.subsample if scan.counts.used >= MIN_SUBSAMPLED_ROWS else ()
    )
    if pilot is not scan.distinct and source.in_memory:
        block = builder.build_block(scan.distinct.rows, scan.distinct.weights)
        order = slice(None)
        if not all(column.is_categorical for column in preparation.schema):  # else it only copies
            block, order = _sort_by_missing_count(block)
        whole = Dataset.of(block, preparation, seed)
        store = Memory(block, block.split(), subsample)
        data = evolve(whole, store=store, pilot=data.pilot)
    elif pilot is not scan.distinct:
        data = evolve(
            data,
            store=StreamedStore(source, builder, subsample),
            n=scan.counts.n / divisor,
            n_distinct=scan.counts.used,
            complete=data.complete and not (row_filter.uses_incomplete and scan.counts.incomplete),
        )
    data = evolve(data, design_effect=weighting.design_effect)
    if scan.positions is None or isinstance(order, slice):
        return evolve(data, positions=scan.positions)
    inverse = np.full(len(order) + 1, -1)  # the last entry maps -1 to itself
    inverse[order] = np.arange(len(order))
    return evolve(data, positions=inverse[scan.positions])


def _sort_by_missing_count(block: Block) -> tuple[Block, Array | slice]:
    """The sorted rows and their order. Sorting keeps most blocks complete."""
    if block.complete:
        return block, slice(None)
    order = np.argsort(np.isnan(block.rows).sum(axis=1, dtype=np.int16), kind="stable")
    return block.take(order), order


def _map_to_list(fn: Callable[[Block], Array], block: Block) -> list[Array]:
    return [fn(block)]
