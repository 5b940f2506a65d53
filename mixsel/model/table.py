"""The user's rows as numbers, before preprocessing, and the sources that yield them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from attrs import field, frozen

from mixsel.model.arrays import Array
from mixsel.model.schema import ColumnSchema

T = TypeVar("T")

Progress = Callable[[str, int, int | None], None]
"""Called with a task's description, the amount completed, and the total if known."""


@frozen(kw_only=True, eq=False, repr=False)
class Table:
    """The indicator values of every input row, in the user's order and units."""

    values: Array
    """(rows, columns) float64, C order; NaN marks a missing value. Never infinite.

    From 64 columns it may be float32, or a `scipy.sparse.csr_array`: see `select_columns`.
    """
    columns: tuple[str, ...]
    schema: tuple[ColumnSchema, ...] = ()
    """The columns whose type or role was declared. Other indicators take the family's type."""
    typed_columns: tuple[str, ...] = ()
    """The columns that would be indicators under `indicators = "typed"`."""
    categorical_columns: tuple[str, ...] = ()
    """Those of `typed_columns` that hold categories, and not measurements or numeric ratings."""
    auxiliary: Mapping[str, Array] = field(factory=dict)
    """(rows,) float64 for each covariate, outcome, subject or known-label column."""
    weights: Array | None = None
    """(rows,) finite and not negative."""
    has_sampling_weights: bool = False
    """Whether `weights` were declared as sampling weights, whose scale has no meaning."""
    truth: Array | None = None
    """(rows,) reference classes as text; "" where unknown."""
    transforms: Mapping[str, str] = field(factory=dict)
    """By column, the transform that the input's format implies, unless the user sets another."""
    set_aside: Mapping[str, str] = field(factory=dict)
    """Each excluded column, with the reason."""
    notes: tuple[str, ...] = ()
    name: str = ""
    """The file's name without its directory; empty for arrays and frames."""
    named: bool = True
    """False when the column names were generated, so that new rows match by position."""
    reading: Mapping[str, Any] = field(factory=dict)
    """The reader settings that also apply to new rows, such as missing-value codes; plain JSON."""
    source: Any = None
    """The original cells, which the writers copy beside the labels."""

    @property
    def files(self) -> list[Path]:
        """The files that it was read from, which no output may replace."""
        return list(getattr(self.source, "files", ()))

    def select_columns(self, columns: tuple[str, ...]) -> Array:
        """The values (rows, len(columns)) of the named indicators, as a dense float64 array."""
        values: Any = self.values
        is_dense = isinstance(values, np.ndarray)
        if self.columns != columns:
            indices = [self.columns.index(name) for name in columns]
            values = values.take(indices, axis=1) if is_dense else values[:, indices]
        return np.asarray(values if is_dense else values.toarray(), dtype=np.float64)


class RowSource(Protocol):
    """Rows as a sequence of Tables. A table in memory is a source with one partition."""

    @property
    def head(self) -> Table:
        """The rows on which the columns were chosen: all of them, if `in_memory`."""

    @property
    def in_memory(self) -> bool:
        """Whether `head` is the only partition."""

    @property
    def files(self) -> Sequence[Path]:
        """The input files, which no output may replace."""

    def reduce_tables(
        self, fn: Callable[[Table], T | None], merge: Callable[[T, T], T], *, whole: bool = False
    ) -> T:
        """`fn` of every partition, merged in row order. Results of None are skipped.

        Only with `whole` is a partition sure to have its `truth` and `source`.
        """

    def map_rows(self, fn: Callable[[Table], Array]) -> Array:
        """`fn`'s values for every row. For a Dask collection, the result is lazy."""

    def iter_tables(self) -> Iterator[Table]:
        """Each whole partition in row order, in this process."""

    def get_notes(self) -> Sequence[str]:
        """The notes that need all partitions. They are known after the first `reduce_tables`."""
