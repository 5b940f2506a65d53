"""The extreme values of a stream's columns, which its first pass checks against the head."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.io.inference.sentinels import check_sentinels
from mixsel.io.settings import ReaderSettings
from mixsel.model import Array, Table

TAIL_LEVELS = 5
"""Distinct values kept at each end: up to three missing-value codes, and their neighbours."""
_SAMPLE_ROWS = 20_000


class Tails(NamedTuple):
    """The smallest and the largest distinct values of one column, in order."""

    values: Array
    counts: Array
    observed_count: int
    """The number of values in the column that are not missing."""

    @classmethod
    def from_values(cls, values: Array, counts: Array | None, observed_count: int) -> Self:
        if counts is None:
            distinct, counts = np.unique(values, return_counts=True)
        else:
            distinct, inverse = np.unique(values, return_inverse=True)
            counts = np.bincount(inverse, counts, len(distinct)).astype(int)
        is_kept = np.ones(len(distinct), bool)
        is_kept[TAIL_LEVELS:-TAIL_LEVELS] = False
        return cls(distinct[is_kept], counts[is_kept], observed_count)

    def get_inner_bounds(self) -> tuple[float, float]:
        """The open interval that holds the column's other values."""
        if len(self.values) < 2 * TAIL_LEVELS:
            return np.inf, np.inf
        return self.values[TAIL_LEVELS - 1], self.values[TAIL_LEVELS]

    def is_permutation(self) -> bool:
        """Whether the column is consistent with 0, 1, 2, ... or 1, 2, 3, ... in any order."""
        if len(self.values) < 2 * TAIL_LEVELS or self.values[0] not in (0, 1):
            return False
        offsets = np.r_[:TAIL_LEVELS, self.observed_count - TAIL_LEVELS : self.observed_count]
        return bool((self.counts == 1).all() and (self.values == self.values[0] + offsets).all())


def merge_tails(left: Sequence[Tails], right: Sequence[Tails]) -> list[Tails]:
    return [
        Tails.from_values(
            np.append(a.values, b.values),
            np.append(a.counts, b.counts),
            a.observed_count + b.observed_count,
        )
        for a, b in zip(left, right, strict=True)
    ]


def compute_tails(table: Table) -> list[Tails]:
    """The Tails of each column of `table`. Only values beyond a subsample's tails are sorted."""
    step = 1 + math.isqrt(len(table.values) // (2 * TAIL_LEVELS))
    tails = []
    for column in np.ascontiguousarray(table.values.T):
        subsample = column[::step]
        low, high = Tails.from_values(subsample[subsample == subsample], None, 0).get_inner_bounds()
        extremes = column.take(np.flatnonzero(~((column > low) & (column < high))))
        observed = extremes[extremes == extremes]
        missing_count = len(extremes) - len(observed)
        tails.append(Tails.from_values(observed, None, len(column) - missing_count))
    return tails


@frozen(kw_only=True, eq=False)
class TailCheck:
    """Applies to all rows the rules of the reader that a sample of rows cannot decide."""

    head: Table
    settings: ReaderSettings
    inferred: Collection[str]
    """The indicators that the user did not name."""

    def check_tails(self, all_tails: Sequence[Tails]) -> list[Note]:
        """Raise MixselError or return notes, as the reader does for the same rows in memory."""
        tails = dict(zip(self.head.columns, all_tails, strict=True))
        max_count = max(column.observed_count for column in all_tails)
        for name in self.inferred:
            if 2 * tails[name].observed_count < max_count:
                raise MixselError(Note("stream.mostly_missing", column=name))
            if tails[name].is_permutation():
                raise MixselError(Note("stream.running_number", column=name))
        categorical = {column.name for column in self.head.schema if column.is_categorical}
        sample = {
            name: _build_sample(tails[name], values)
            for name, values in zip(tails, self.head.values.T, strict=True)
            if name not in categorical
        }
        try:
            return check_sentinels(sample, self.settings, self.head.columns)
        except MixselError as error:
            matching = [tails[name] for name in error.fields["columns"]]
            count = sum(t.counts[t.values == float(error.fields["value"])].sum() for t in matching)
            fields = {**error.fields, "count": int(count)}
            raise MixselError(Note("reader.repeated_sentinel", **fields)) from None


def _build_sample(tails: Tails, head: Array) -> pl.Series:
    """A column with these `tails`, whose other values are those of `head` in proportion."""
    scale = min(1, _SAMPLE_ROWS / max(tails.observed_count, 1))
    # The rules distinguish one, two and more occurrences.
    counts = np.maximum(np.minimum(tails.counts, 3), np.rint(scale * tails.counts)).astype(int)
    low, high = tails.get_inner_bounds()
    inner = head[(head > low) & (head < high)]
    inner_count = round(scale * (tails.observed_count - tails.counts.sum())) if len(inner) else 0
    return pl.Series(np.r_[np.resize(inner, inner_count), np.repeat(tails.values, counts)])
