"""Inputs whose columns are typed: data frames, mappings and Parquet files."""

import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.io import limits, notation
from mixsel.io.cells import Cells
from mixsel.io.column_names import deduplicate_names
from mixsel.io.columns import (
    convert_to_polars,
    extract_pandas_column,
    has_fixed_offset,
    is_arrow_array,
    list_cells,
)
from mixsel.io.matrices import stack_vectors
from mixsel.model.schema import ColumnType


def build_series(cells: Sequence[Any]) -> pl.Series:
    """Cells of any types as integers or floats if all are numbers, or else as text."""
    if set(map(type, cells)) == {str} and any(cells):
        return pl.Series(list(cells), dtype=pl.String).replace("", None)
    if (vectors := stack_vectors(cells)) is not None:
        return vectors
    cells = [None if isinstance(cell, str) and not cell else cell for cell in list_cells(cells)]
    types = set(map(type, cells)) - {type(None)}
    if types == {int} and max(map(abs, filter(None, cells)), default=0) < 2**63:
        return pl.Series(cells, dtype=pl.Int64)
    if types != {int} and types <= {int, float}:
        return pl.Series([None if c is None else float(c) for c in cells], dtype=pl.Float64)
    return pl.Series([_format_unambiguously(cell) for cell in cells], dtype=pl.String)


def _format_unambiguously(cell: Any) -> str | None:
    text = notation.format_cell(cell)
    # The extra zero keeps a float 1.234 from being parsed as 1234 among numbers stored as text.
    is_ambiguous = isinstance(cell, float) and re.match(notation.AMBIGUOUS, text)
    return text + "0" if is_ambiguous else text or None


def build_categorical(cells: Sequence[Any], categories: Sequence[Any]) -> pl.Series:
    labels = dict.fromkeys(filter(None, map(notation.format_cell, categories)))
    texts = [notation.format_cell(cell) or None for cell in cells]
    return pl.Series(texts, dtype=pl.Enum(list(labels)))


def build_cells(header: Sequence[Any], columns: Sequence[pl.Series]) -> Cells:
    if not columns:
        raise MixselError(Note("reader.no_columns"))
    if len(set(map(len, columns))) > 1:
        raise MixselError(Note("reader.ragged_columns"))
    limits.check_shape(0, len(columns))
    header = tuple(map(_format_name, header))
    names = deduplicate_names([name.strip() for name in header])
    frame = pl.DataFrame([column.alias(name) for name, column in zip(names, columns, strict=True)])
    lines = range(1, frame.height + 1)
    return Cells(frame=frame, header=header, lines=lines, types=_find_types(names, columns))


def _find_types(names: Sequence[str], columns: Sequence[Any]) -> dict[str, ColumnType]:
    """The type of each Enum, pandas Categorical and Arrow dictionary among `columns`."""
    types: dict[str, ColumnType] = {}
    for name, column in zip(names, columns, strict=True):
        dtype = column.type if is_arrow_array(column) else getattr(column, "dtype", None)
        if isinstance(dtype, pl.Enum) or hasattr(dtype, "ordered"):
            types[name] = "ordinal" if getattr(dtype, "ordered", True) else "nominal"
    return types


def _format_name(name: Any) -> str:
    levels = name if isinstance(name, tuple) else [name]
    return " ".join(filter(None, map(notation.format_cell, levels)))


def _convert_pandas_column(column: Any) -> pl.Series:
    """`pl.from_pandas` is not used: it imports pyarrow, and rejects cells of mixed types."""
    kind = column.dtype.kind
    if kind == "f":
        return pl.Series(column.to_numpy(dtype=float, na_value=np.nan))
    if getattr(column.dtype, "tz", None):
        column = column.dt.tz_convert(None)
    if kind in "iubmM" and isinstance(column.dtype, np.dtype):
        return _convert_column(column.to_numpy())
    cells = column.astype(object).where(column.notna(), None).tolist()
    if kind in "iub":
        return pl.Series(cells, dtype={"i": pl.Int64, "u": pl.UInt64, "b": pl.Boolean}[kind])
    if column.dtype.name == "category":
        return build_categorical(cells, column.cat.categories.astype(object).tolist())
    return build_series(cells)


def _convert_column(column: Any) -> pl.Series:
    """A column of any library, for parsing. Only the original preserves every cell."""
    column = convert_to_polars(column) if is_arrow_array(column) else column
    if isinstance(column, pl.Series):
        return column
    if hasattr(column, "iloc"):
        return _convert_pandas_column(column)
    if is_arrow_array(column) and hasattr(column.type, "tz"):
        column = np.asarray(column)
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiubmM":
        dtype = {"f": "f8", "m": "m8[us]", "M": "M8[us]"}.get(column.dtype.kind)
        return pl.Series(column.ravel().astype(dtype or column.dtype.newbyteorder("=")))
    return build_series(list_cells(column))


def _copy_column(column: Any) -> Any:
    """A column that keeps its row order if the user sorts `column` in place."""
    if hasattr(column, "iloc"):
        return column.copy(deep=False)
    if isinstance(column, pl.Series) or is_arrow_array(column):
        return column[:]
    if (vectors := stack_vectors(column)) is not None:
        return vectors
    return np.array(column, dtype=None if isinstance(column, np.ndarray) else object).ravel()


def _load_originals(names: Sequence[str], columns: Sequence[Any]) -> dict[str, Any]:
    originals = [extract_pandas_column(c) if hasattr(c, "iloc") else c for c in columns]
    return dict(zip(names, originals, strict=True))


def convert_columns(header: Sequence[Any], columns: Sequence[Any]) -> Cells:
    """The cells of `columns` of any library, which remain the originals."""
    cells = build_cells(header, list(map(_convert_column, columns)))
    names = cells.frame.columns
    load_original = partial(_load_originals, names, columns)
    return evolve(cells, load_original=load_original, types=_find_types(names, columns))


def convert_arrow(table: Any) -> Cells:
    """The cells of a pyarrow Table or RecordBatch."""
    cells = convert_columns(table.schema.names, table.columns)
    enums = {}
    for j, (name, field) in enumerate(zip(cells.frame.columns, table.schema, strict=True)):
        if b"_PL_ENUM" in b"".join(field.metadata or ()):  # where polars stores the categories
            enums[name] = pl.DataFrame(table.select([j])).to_series()
        elif cells.types.get(name) == "ordinal" and table.num_rows:
            column = table.column(j)
            chunks = getattr(column, "chunks", [column])
            categories = [label for chunk in chunks for label in chunk.dictionary.to_pylist()]
            enums[name] = build_categorical(column.to_pylist(), categories)
    types = {**cells.types, **_find_types(list(enums), list(enums.values()))}
    return evolve(cells, frame=cells.frame.with_columns(**enums), types=types) if enums else cells


def convert_frame(data: Any) -> Cells:
    """The cells of a pandas, polars or pyarrow frame, or of a mapping of columns."""
    if isinstance(data, Mapping):
        return convert_columns(list(data), list(map(_copy_column, data.values())))
    if hasattr(data, "iloc") and not hasattr(data, "compute"):
        # narwhals rejects the duplicate names that pandas allows.
        native = _copy_column(data)
        columns = [native.iloc[:, j] for j in range(data.shape[1])]
        return evolve(convert_columns(list(data.columns), columns), native=native)
    import narwhals as nw

    try:
        wrapped = nw.from_native(data)
        eager = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
        if eager.implementation.is_pyarrow():
            return evolve(convert_arrow(eager.to_native()), native=eager.to_native())
        frame = eager.to_polars()
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        note = Note("reader.unsupported_frame", type=type(data).__name__, cause=str(error))
        raise MixselError(note) from None
    return evolve(build_cells(frame.columns, frame.get_columns()), native=eager.to_native())


def read_parquet(file: Path | io.BytesIO) -> Cells:
    """polars reads faster and has 128-bit integers, but lacks fixed offsets and ordered levels."""
    from pyarrow import ArrowNotImplementedError
    from pyarrow.parquet import ParquetFile

    with suppress(ArrowNotImplementedError):
        parquet = ParquetFile(file)
        types = parquet.schema_arrow.types
        if any(has_fixed_offset(dtype) or getattr(dtype, "ordered", False) for dtype in types):
            limits.check_shape(parquet.metadata.num_rows, len(parquet.schema_arrow))
            return convert_arrow(parquet.read())
    source = file if isinstance(file, Path) else file.getvalue()
    scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    limits.check_shape(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    frame = scan.collect()
    return build_cells(frame.columns, frame.get_columns())
