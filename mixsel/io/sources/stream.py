"""The two RowSources: a Table in memory, and a stream that is read again on every pass."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from attrs import field, frozen

from mixsel.errors import MixselError, Note
from mixsel.execution.dask_cluster import compute_delayed, fold_tasks
from mixsel.execution.serialisation import make_portable
from mixsel.execution.threads import count_cores
from mixsel.io.readers.files import get_stamp
from mixsel.model import Array, Table
from mixsel.model.block import active_executor

if TYPE_CHECKING:
    from mixsel.io.sources.chunk_reader import ChunkReader
    from mixsel.io.sources.extremes import TailCheck

T = TypeVar("T")


def is_dask_collection(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


@frozen(eq=False)
class MemorySource:
    """A table in memory, as a RowSource with one partition."""

    head: Table
    in_memory = True

    @property
    def files(self) -> Sequence[Path]:
        return self.head.files

    def reduce_tables(
        self, fn: Callable[[Table], T | None], merge: Callable[[T, T], T], *, whole: bool = False
    ) -> T:
        return cast(T, fn(self.head))

    def map_rows(self, fn: Callable[[Table], Array]) -> Array:
        return fn(self.head)

    def iter_tables(self) -> Iterator[Table]:
        yield self.head

    def get_notes(self) -> Sequence[Note]:
        return ()


@frozen(kw_only=True, eq=False, repr=False)
class Stream:
    """A RowSource that does not fit in memory, as shards that can be read independently."""

    head: Table
    """The probed rows, on which the columns were planned."""
    shards: Sequence[Any]
    """In row order. Those of a Dask collection are `Delayed`."""
    reader: "ChunkReader"
    files: Sequence[Path] = ()
    is_sequential: bool = False
    """Whether a shard may take minutes, so that threads should work inside its chunks instead."""
    on_dask: bool = False
    map_lazily: Callable[[Callable[[Table], Any]], Any] | None = None
    """For a Dask collection: maps a function over its rows to another lazy collection."""
    tail_check: "TailCheck | None" = None
    """Runs within the first pass, so that it costs no pass of its own."""
    check_results: list[Sequence[Note]] = field(factory=list)
    """The notes of `tail_check`, once it has run."""
    stamps: Sequence[object] = field()
    in_memory = False

    @stamps.default
    def _read_stamps(self) -> list[object]:
        return list(map(get_stamp, self.files))

    def _check_unchanged(self) -> None:
        """Passes over different rows would give statistics of no table."""
        for file, stamp in zip(self.files, self.stamps, strict=True):
            if get_stamp(file) != stamp:
                raise MixselError(Note("reader.file_changed", path=str(file)))

    def reduce_tables(
        self, fn: Callable[[Table], T | None], merge: Callable[[T, T], T], *, whole: bool = False
    ) -> T:
        if self.tail_check is None or self.check_results:
            return self._run_pass(fn, merge, whole)
        from mixsel.io.sources.extremes import compute_tails, merge_tails

        inspect = partial(_compute_pair, compute_tails, _find_censoring_notes)
        merge_inspections = partial(_merge_pairs, merge_tails, operator.or_)
        result, (tails, notes) = self._run_pass(
            partial(_compute_pair, fn, inspect),
            partial(_merge_pairs, merge, merge_inspections),
            whole,
        )
        self.check_results.append([*self.tail_check.check_tails(tails), *sorted(notes)])
        return cast(T, result)

    def _run_pass(
        self, fn: Callable[[Table], T | None], merge: Callable[[T, T], T], whole: bool
    ) -> T:
        task = partial(_reduce_shard, self.reader, fn, merge, whole)
        if self.on_dask:
            result = fold_tasks(task, self.shards, partial(_merge_results, merge))
        else:
            result = _merge_results(merge, self._map_shards(task))
        self._check_unchanged()
        return cast(T, result)

    def _map_shards(self, task: Callable[[Any], T]) -> Iterator[T]:
        pool = None if self.is_sequential or len(self.shards) == 1 else active_executor.get()
        if pool is None:
            yield from map(task, self.shards)
            return
        # `pool.map` would accumulate results without bound if merging is slower than the threads.
        max_pending = 2 * count_cores()
        pending: deque[Future[T]] = deque()
        for shard in self.shards:
            pending.append(pool.submit(task, shard))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def map_rows(self, fn: Callable[[Table], Array]) -> Array:
        if self.map_lazily:
            return cast(Array, self.map_lazily(make_portable(fn)))
        return np.concatenate(self.reduce_tables(partial(_wrap_in_list, fn), operator.add))

    def iter_tables(self) -> Iterator[Table]:
        for shard in self.shards:
            shard = compute_delayed(shard) if self.map_lazily else shard
            yield from self.reader.iter_tables(shard, whole=True)
        self._check_unchanged()

    def get_notes(self) -> Sequence[Note]:
        return self.check_results[0] if self.check_results else ()


def _reduce_shard(
    reader: "ChunkReader",
    fn: Callable[[Table], T | None],
    merge: Callable[[T, T], T],
    whole: bool,
    shard: Any,
) -> T | None:
    return _merge_results(merge, reader.map_tables(shard, fn, whole=whole))


def _merge_results(merge: Callable[[T, T], T], results: Iterable[T | None]) -> T | None:
    present = (result for result in results if result is not None)
    first = next(present, None)
    return None if first is None else reduce(merge, present, first)


def _find_censoring_notes(table: Table) -> set[Note]:
    """The notes on columns that have censored cells in `table`, but had none in the head."""
    return {n for n in map(Note.from_text, table.notes) if n.code == "reader.censored_at_limit"}


def _compute_pair(
    first: Callable[[Table], Any], second: Callable[[Table], Any], table: Table
) -> Any:
    return first(table), second(table)


def _merge_pairs(
    first: Callable[..., Any], second: Callable[..., Any], left: Any, right: Any
) -> Any:
    return _merge_results(first, [left[0], right[0]]), second(left[1], right[1])


def _wrap_in_list(fn: Callable[[Table], Array], table: Table) -> list[Array]:
    return [fn(table)]
