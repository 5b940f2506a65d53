"""Convert the chunks of a shard to Tables, under the plan of the stream's head."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import polars as pl
from attrs import evolve, frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.io.cells import Cells, RawRows
from mixsel.io.inference import row_vectors
from mixsel.io.inference.arrays import ArrayColumns
from mixsel.io.inference.column_plan import ColumnData, ColumnPlan
from mixsel.io.inference.parsed_cells import ParsedCells
from mixsel.io.matrix_plan import JoinedColumns
from mixsel.io.readers.files import annotate_errors
from mixsel.io.settings import ReaderSettings
from mixsel.io.sources.concatenation import ColumnSet
from mixsel.io.sources.shards import Shard
from mixsel.model import Table

T = TypeVar("T")


@frozen(kw_only=True, eq=False)
class ChunkReader:
    """Reads any shard of one stream. It can be pickled."""

    columns: ColumnSet
    names: Sequence[str]
    """The column names that `plan` uses. For an array, they may be those of a fit."""
    plan: ColumnPlan
    settings: ReaderSettings
    decimal: str | None
    """The decimal mark of the head."""
    matrix_key: str | None = None
    """The matrix or the column of vectors that holds the indicators, if there is one."""

    def map_tables(
        self, shard: Shard, fn: Callable[[Table], T], *, whole: bool = False
    ) -> Iterator[T]:
        """`fn` of each chunk of `shard`. Only with `whole` does a Table have truth and source."""
        offset = shard.offset
        for table in self.iter_tables(shard, whole):
            try:
                value = fn(table)
            except MixselError as error:
                if isinstance(error, FitError) or "row" not in error.fields:
                    raise
                fields = {"origin": shard.origin, "first_row": offset + 1, "cause": error.note}
                raise MixselError(Note("stream.error_in_chunk", **fields)) from error
            yield value
            offset += table.values.shape[0]

    def iter_tables(self, shard: Shard, whole: bool) -> Iterator[Table]:
        names = self.plan.list_model_columns()
        if self.matrix_key:
            required = {*names, self.matrix_key}
            # A frame without columns has no rows.
            names = [name for name in self.columns.names if name in required]
            names = names or [self.columns.names[0]]
        start = 0
        with annotate_errors(shard.origin):
            for rows in shard.iter_rows(None if whole else names):
                is_projected = shard.can_project and not whole
                if not (is_projected and isinstance(rows, Cells) and rows.frame.columns == names):
                    rows = self.columns.align_rows(rows, shard.origin)
                if isinstance(rows, Cells) and not whole:
                    frame = pl.DataFrame([rows.frame[name] for name in names])
                    rows = evolve(rows, frame=frame, header=tuple(names))
                if (stop := start + len(rows)) > start:
                    data = self._parse_rows(rows, shard.offset + start, whole)
                    vectors = {name: vector[start:stop] for name, vector in shard.vectors.items()}
                    yield self.plan.build_table(data, vectors, whole)
                    start = stop

    def _parse_rows(self, rows: RawRows, offset: int, whole: bool) -> ColumnData:
        if not isinstance(rows, Cells):
            return ArrayColumns.from_array(
                rows, self.names, self.settings, lambda i: row_vectors.locate_array_row(offset + i)
            )
        if self.matrix_key:
            width = len(self.names) - len(self.columns.names)
            return JoinedColumns.from_cells(
                rows, self.matrix_key, self.settings, self.decimal, width
            )
        is_numeric = rows.separator is None and all(t.is_numeric() for t in rows.frame.dtypes)
        if whole or not is_numeric or self.plan.schema or rows.notes or self.settings.remembered.na:
            return ParsedCells.from_cells(rows, self.settings, self.decimal)
        # Fast path: typed numbers need no parsing.
        array = np.stack([column.cast(pl.Float64).to_numpy() for column in rows.frame]).T
        return ArrayColumns.from_array(array, rows.frame.columns, self.settings, rows.locate_row)
