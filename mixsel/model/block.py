"""Blocks of weighted rows, and the stores that iterate over them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextvars import ContextVar
from functools import reduce
from itertools import pairwise
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from attrs import field, frozen

from mixsel.model.arrays import Array
from mixsel.model.observations import Observations

T = TypeVar("T")

BLOCK_ROWS = 16_384
"""Fixed, so that sums are taken in the same order whatever the number of threads."""

SPAN_CELLS = 2**17
"""The temporaries of an expression on this many values stay in the CPU cache."""
MIN_PARALLEL_SPANS = 8

active_executor: ContextVar[Executor | None] = ContextVar("active_executor", default=None)
"""The thread executor of the current run."""


@frozen(eq=False)
class Block:
    """Prepared rows (n, d), NaN where a value is missing, with their weights (n,)."""

    rows: Array
    weights: Array
    rounding: Array
    """(d,) variance that discretisation adds to each value; 0 for a continuous column."""
    complete: bool
    """Whether no value is missing."""
    auxiliary: Mapping[str, Array] = field(factory=dict)
    """(n,) for each covariate, outcome, subject or known-label column, in the user's units."""
    log_prior: Array | None = None
    """(n, k) log prior probabilities of the components, in place of the mixing weights."""
    observations: Observations | None = None
    """Under a formula a row is a subject with its mean response, and these are its input rows."""

    @classmethod
    def of(
        cls, rows: Array, weights: Array | None = None, rounding: Array | None = None
    ) -> "Block":
        """A Block with unit weights and no rounding by default."""
        rows = np.require(rows, np.float64, ["C", "W"])
        return cls(
            rows,
            np.ones(len(rows)) if weights is None else np.require(weights, np.float64, ["C", "W"]),
            np.zeros(rows.shape[1]) if rounding is None else rounding,
            not np.isnan(rows.min(initial=0)),
        )

    def take(self, index: Array | slice) -> "Block":
        """The rows at `index`."""
        if isinstance(index, np.ndarray) and index.dtype.kind == "i":
            rows = self.rows.take(index, axis=0)  # several times faster than indexing
        else:
            rows = self.rows[index]
        return Block(
            rows,
            self.weights[index],
            self.rounding,
            self.complete or not np.isnan(rows.sum()),
            {name: values[index] for name, values in self.auxiliary.items()},
            None if self.log_prior is None else self.log_prior[index],
            self.observations and self.observations.take(index),
        )

    def tally(self, labels: Array, flags: Array, k: int) -> tuple[Array, float]:
        """The weight of the rows with each of k labels, and of those that are flagged."""
        return np.bincount(labels, self.weights, k), float(self.weights[flags].sum())

    def split(self) -> tuple["Block", ...]:
        """Blocks of bounded size. Incomplete rows, which sort last, get separate blocks."""
        n = len(self.rows)
        complete_count = n if self.complete else int(np.isnan(self.rows).any(axis=1).argmax())
        edges = [*_compute_starts(0, complete_count), *_compute_starts(complete_count, n), n]
        if len(edges) <= 2:
            return (self,)
        return tuple(self.take(slice(*ends)) for ends in pairwise(edges))


def _compute_starts(start: int, stop: int) -> list[int]:
    """The start of one block, or of an even number of equal ones, to balance two threads."""
    count = -((start - stop) // BLOCK_ROWS)
    if count > 1:
        count += count % 2
    return [start + (stop - start) * j // count for j in range(count)]


class Store(Protocol):
    """The storage of a Dataset's blocks. `fn` must be pure and picklable."""

    def reduce(self, fn: Callable[[Block], T]) -> T:
        """The sum of `fn` over the blocks, in a fixed order."""

    def map(self, fn: Callable[[Block], Array]) -> Array:
        """`fn`'s values for every row, joined along the first axis."""

    def rows(self) -> Block:
        """All rows at once."""


@frozen(eq=False)
class Memory:
    """Rows held in memory."""

    whole: Block
    blocks: tuple[Block, ...]
    subsample: Iterable[Block] = ()

    @classmethod
    def of(cls, whole: Block) -> "Memory":
        return cls(whole, whole.split())

    def reduce(self, fn: Callable[[Block], T]) -> T:
        if len(self.blocks) == 1:
            return fn(self.whole)
        return sum_terms(map_blocks(fn, self.blocks))

    def map(self, fn: Callable[[Block], Array]) -> Array:
        return np.concatenate(list(map_blocks(fn, self.blocks)))

    def rows(self) -> Block:
        return self.whole


def map_blocks(fn: Callable[[Block], T], blocks: tuple[Block, ...]) -> Iterator[T]:
    """`fn` of each block in order, on the run's threads if there are enough rows."""
    executor = active_executor.get()
    is_large = sum(len(block.rows) for block in blocks) > BLOCK_ROWS
    return executor.map(fn, blocks) if executor and is_large else map(fn, blocks)


def map_spans(fn: Callable[[slice], T], values: Array) -> list[T]:
    """`fn` of consecutive spans of the rows of `values` (n, d), on the run's threads if many."""
    n, d = values.shape
    size = max(SPAN_CELLS // max(d, 1), 1)
    spans = [slice(start, start + size) for start in range(0, max(n, 1), size)]
    executor = active_executor.get()
    apply = executor.map if executor and len(spans) >= MIN_PARALLEL_SPANS else map
    return list(apply(fn, spans))


def copy_rows(values: Array, order: Literal["C", "F"] = "C") -> Array:
    """A copy of `values` (n, d) in the memory `order`. A transposition is faster in spans."""
    copy = np.empty_like(values, order=order)
    map_spans(lambda span: np.copyto(copy[span], values[span]), values)
    return copy


def sum_terms(terms: Iterable[T]) -> T:
    """Sum numbers and arrays, or tuples and mappings of them term by term."""
    return reduce(add_terms, terms)


def add_terms(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return tuple(add_terms(*pair) for pair in zip(a, b, strict=True))
    if isinstance(a, Mapping):
        return {name: add_terms(a[name], b[name]) for name in a}
    return a + b
