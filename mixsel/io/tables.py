"""Read a whole input into a Table.

input -> reader -> Cells -> ParsedCells  -> ColumnPlan -> Table
                -> array -> ArrayColumns -> ColumnPlan -> Table

A stream builds its ColumnPlan from sample rows, and applies it to every chunk.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.execution.forking import is_polars_inherited
from mixsel.io import matrix_plan
from mixsel.io.annotated import AnnotatedCells
from mixsel.io.cells import Cells
from mixsel.io.detached import read_detached
from mixsel.io.inference.column_plan import ColumnData, ColumnPlan, FitColumns
from mixsel.io.matrices import is_sparse
from mixsel.io.readers.dispatch import is_series, read_input
from mixsel.io.settings import KEYWORDS, ReaderSettings
from mixsel.model.arrays import Array
from mixsel.model.table import Table

__all__ = ["KEYWORDS", "build_input_plan", "read_excluded_columns", "read_matching", "read_table"]


def read_table(data: Any, **reading: Any) -> Table:
    """The indicators in an array, a sparse matrix, a frame, a file, or "-" for standard input.

    Every keyword is optional, and overrides what would otherwise be inferred:

    - `columns`, `exclude`: names or patterns such as "q*", in a sequence or separated by commas.
    - `types`: column or pattern to "continuous", "count", "ordinal" or "nominal".
    - `roles`: column or pattern to "covariate", "outcome", "subject" or "known label".
    - `weights`, `sampling_weights`, `truth`: a column name, or one value per row.
    - `na`, `keep`: values that do or do not mean missing: -999, "age=99", {"age": [98, 99]}.
    - `sheet`: a name, or a number from 1.
    - `encoding`, `separator`, `decimal`: the format of a text file.
    - `header`, `first_row`, `last_row`: line numbers from 1; `header=0` means no header.
    """
    settings = ReaderSettings.from_keywords(reading)
    return data if isinstance(data, Table) else _build_table(data, settings, None)


def read_matching(data: Any, columns: Sequence[str], named: bool, /, **reading: Any) -> Table:
    """New rows with exactly a fit's `columns`, in their order. `reading` is as for `read_table`.

    Columns are matched by name if the fit's table was `named` and `data` has a header, or else by
    position. Include the fit's `Table.reading`: it holds the missing-value codes, types and roles.
    """
    settings = ReaderSettings.from_keywords(reading)
    columns = tuple(columns)
    if isinstance(data, Table):
        if data.columns == columns:
            return data
        if data.schema and set(columns) <= set(data.columns):  # the levels are already encoded
            return evolve(data, values=data.select_columns(columns), columns=columns)
        has_names = data.named and not is_sparse(data.values)
        data = dict(zip(data.columns, data.values.T, strict=True)) if has_names else data.values
    if is_series(data) and len(columns) > 1 and not _has_vectors(data):  # one row of a frame
        data = data.to_frame().T if hasattr(data, "iloc") else data.to_numpy()
    return _build_table(data, settings, (columns, named))


def _has_vectors(series: Any) -> bool:
    return any(np.ndim(cell) for cell in series.head(8))


def build_input_plan(
    data: Any, settings: ReaderSettings, fit: FitColumns | None
) -> tuple[ColumnData, ColumnPlan]:
    """Read `data`, and decide each column's role: as in `fit`, or else by inference."""
    rows = read_input(data, settings)
    if not isinstance(rows, Cells):
        return matrix_plan.build_matrix_plan(rows, settings, fit)
    from mixsel.io.inference.column_selection import build_cells_plan
    from mixsel.io.vector_columns import select_matrix_key

    if key := select_matrix_key(rows, settings, fit):
        return matrix_plan.build_joined_plan(rows, key, settings, fit)
    if is_series(data):
        settings = evolve(settings, columns=rows.frame.columns)
    if not isinstance(rows, AnnotatedCells) or fit:
        return build_cells_plan(rows, settings, fit)
    parsed, plan = build_cells_plan(rows, rows.select_indicators(settings), fit)
    return parsed, evolve(plan, metadata=rows.extend_metadata(plan.metadata))


def _build_table(data: Any, settings: ReaderSettings, fit: FitColumns | None) -> Table:
    if is_polars_inherited() and (not isinstance(data, np.ndarray) or data.dtype.names):
        return read_detached(_build_table, data, settings, fit)
    column_data, plan = build_input_plan(data, settings, fit)
    table = plan.build_table(column_data, settings.get_vectors())
    if table.weights is not None and not table.weights.any():
        raise MixselError(Note("reader.zero_weights"))
    if isinstance(data, str | os.PathLike) and not table.name:
        return evolve(table, name=os.path.basename(data))
    return table


def read_excluded_columns(table: Table) -> dict[str, Array]:
    """The columns that were not clustered: floats with NaN, or text with "" for a missing value."""
    source = table.source
    if isinstance(source, Mapping):
        return {name: source[name] for name in table.set_aside if name in source}
    return {name: source.extract_column(name) for name in table.set_aside} if source else {}
