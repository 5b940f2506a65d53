"""Write the input's original cells with added columns, such as cluster labels."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.execution.forking import call_in_new_process, is_polars_inherited
from mixsel.io.annotated import get_annotations
from mixsel.io.column_names import deduplicate_names
from mixsel.io.matrices import is_sparse
from mixsel.io.writers import spreadsheets
from mixsel.io.writers.files import FilePath, check_output, write_atomically
from mixsel.io.writers.spreadsheets import CsvStyle, write_partitions
from mixsel.model.arrays import Array
from mixsel.model.table import RowSource, Table

if TYPE_CHECKING:
    from mixsel.io.inference.parsed_cells import ParsedCells

__all__ = ["SUFFIXES", "build_labels_frame", "write_labels"]

LabelColumns = Callable[[Table], Mapping[str, Array]]

SUFFIXES = (*spreadsheets.SUFFIXES, ".h5ad")
STREAMED_SUFFIXES = (".csv", ".tsv", ".parquet")
"""The formats that can be written without holding all rows."""


def write_labels(path: FilePath, source: RowSource, compute_columns: LabelColumns) -> None:
    """Write every input row with its original cells and `compute_columns` of its partition.

    `compute_columns` is called once per partition, in row order.
    """
    if is_polars_inherited():
        call_in_new_process(write_labels, path, source, compute_columns)
        return
    suffixes = SUFFIXES if source.in_memory else STREAMED_SUFFIXES
    suffix = check_output(path, suffixes, source.files).suffix.lower()
    head = _get_parsed_cells(source.head)
    if suffix not in spreadsheets.SUFFIXES:
        annotations = get_annotations(head.cells) if head else None
        if not (head and annotations and suffix in annotations.writers):
            raise MixselError(Note("matrix.no_writer", path=str(path), suffix=suffix))
        added = rename_added_columns(source.head, head.names, compute_columns(source.head))
        with write_atomically(path) as temporary_path:
            annotations.writers[suffix](temporary_path, added)
        return
    index_names = _list_index_names(head, source.in_memory)
    arrow_types = None
    if suffix == ".parquet" and not source.in_memory:
        arrow_types = _resolve_types(source, index_names)
    encodings: set[str] = set()

    def iter_partitions() -> Iterator[dict[str, Any]]:
        for table in source.iter_tables():
            if suffix in (".csv", ".tsv"):
                columns = _get_original_columns(table)
            else:
                columns = _build_typed_columns(table, allow_mixed=suffix == ".xlsx")
            columns = _extract_index(table, index_names) | columns
            if arrow_types:
                columns = _cast_columns(table, columns, arrow_types)
            if parsed := _get_parsed_cells(table):
                encodings.add(parsed.cells.encoding)
            yield columns | rename_added_columns(table, columns, compute_columns(table))

    header = [*index_names, *head.cells.header] if head and head.cells.named else []
    write_partitions(path, iter_partitions(), header, _choose_style(head, encodings))


def build_labels_frame(source: RowSource, compute_columns: LabelColumns) -> Any:
    """The input rows and `compute_columns`, as a frame of the input's type and on its index.

    Files and arrays give a pandas frame if pandas is installed, or else a polars frame.
    """
    if is_polars_inherited() and source.in_memory:
        return call_in_new_process(build_labels_frame, source, compute_columns)
    if not source.in_memory:
        if not getattr(source, "map_lazily", None):
            raise MixselError(Note("writer.frame_of_stream", hint=Note("hint.no_stream")))
        return source.map_rows(compute_columns)  # type: ignore[arg-type]
    table = source.head
    added = compute_columns(table)
    parsed = _get_parsed_cells(table)
    native: Any = parsed.cells.native if parsed else None
    if hasattr(native, "iloc"):
        return native.assign(**rename_added_columns(table, native.columns, added))
    if native is not None:
        import narwhals as nw

        frame = nw.from_native(native, eager_only=True)
        backend = nw.get_native_namespace(frame)
        items = rename_added_columns(table, frame.columns, added).items()
        return frame.with_columns(nw.new_series(*i, backend=backend) for i in items).to_native()
    import polars as pl

    from mixsel.io.columns import convert_to_arrow, convert_to_polars, format_cells

    columns = _build_typed_columns(table)
    columns |= rename_added_columns(table, columns, added)
    arrays = {name: convert_to_arrow(column) for name, column in columns.items()}
    if find_spec("pandas"):
        import pandas as pd

        return pd.DataFrame({name: _convert_to_pandas(array) for name, array in arrays.items()})
    series = {name: convert_to_polars(array) for name, array in arrays.items()}
    return pl.DataFrame(
        {name: c if isinstance(c, pl.Series) else format_cells(c) for name, c in series.items()}
    )


def _convert_to_pandas(array: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    from mixsel.io.columns import convert_to_polars, has_wide_integers

    if pa.types.is_dictionary(array.type):  # pandas rejects the unsigned indices of polars
        array = array.cast(pa.dictionary(pa.int32(), array.type.value_type, array.type.ordered))
    # A NumPy column would hold integers with missing values as floats.
    is_lossy = array.null_count and has_wide_integers(convert_to_polars(array))
    return pa.table([array], ["x"]).to_pandas(types_mapper=pd.ArrowDtype if is_lossy else None)["x"]


def rename_added_columns(
    table: Table, existing_names: Collection[Any], added: Mapping[str, Array]
) -> dict[str, Array]:
    """`added` under unused names. If one collides, all get the same suffix, as in cluster_2."""
    if any(len(column) != table.values.shape[0] for column in added.values()):
        raise MixselError(Note("writer.length_mismatch", rows=table.values.shape[0]))
    folded = {str(name).casefold() for name in existing_names}
    suffixes = (f"_{i}" if i > 1 else "" for i in count(1))
    suffix = next(s for s in suffixes if folded.isdisjoint((n + s).casefold() for n in added))
    return {name + suffix: column for name, column in added.items()}


def _get_parsed_cells(table: Table) -> "ParsedCells | None":
    """The source of a Table that was read from a file or frame; None for an array."""
    return None if isinstance(table.source, Mapping) else table.source


def _get_original_columns(table: Table) -> dict[str, Any]:
    if parsed := _get_parsed_cells(table):
        return parsed.cells.get_original_columns()
    if table.source is None and is_sparse(table.values):  # its cells would make it dense
        return {"index": np.arange(table.values.shape[0])}
    return dict(table.source or zip(table.columns, table.values.T, strict=True))


def _build_typed_columns(table: Table, allow_mixed: bool = False) -> dict[str, Any]:
    parsed = _get_parsed_cells(table)
    return parsed.build_typed_columns(allow_mixed) if parsed else _get_original_columns(table)


def _extract_index(table: Table, names: Sequence[str]) -> dict[str, Any]:
    if not names:
        return {}
    from mixsel.io.columns import extract_pandas_column

    index = table.source.cells.native.index
    return {n: extract_pandas_column(index.get_level_values(i)) for i, n in enumerate(names)}


def _list_index_names(parsed: "ParsedCells | None", in_memory: bool) -> list[str]:
    """Column names for the index of a pandas or Dask frame, unless it only counts the rows."""
    if parsed is None or not hasattr(parsed.cells.native, "iloc"):
        return []
    index = parsed.cells.native.index
    # The partitions of a Dask frame often each count their rows.
    if (
        not any(index.names)
        and index.dtype.kind == "i"
        and (not in_memory or index.tolist() == list(range(len(index))))
    ):
        return []
    names = [str(name or "index") for name in index.names]
    return list(deduplicate_names([*parsed.columns, *names])[len(parsed.columns) :])


def _choose_style(parsed: "ParsedCells | None", encodings: Collection[str]) -> CsvStyle:
    """The CSV style that the Excel locale which saved the input expects."""
    if parsed is None:
        return CsvStyle()
    separator = parsed.cells.separator or ","
    decimal = parsed.decimal or "."
    if separator == ";" or parsed.cells.encoding.startswith("utf-16"):
        separator = separator if separator in ";," else "\t"
    else:
        separator = ";" if decimal == "," and separator != "," else ","
    return CsvStyle(separator=separator, decimal=decimal, encodings=encodings)


def _infer_types(index_names: Sequence[str], table: Table) -> dict[str, tuple[Any, bool]]:
    """Each column's pyarrow type, and whether a float64 would round its integers."""
    from mixsel.io.columns import convert_to_arrow, convert_to_polars, has_wide_integers

    columns = _extract_index(table, index_names) | _build_typed_columns(table)
    arrays = {name: convert_to_arrow(column) for name, column in columns.items()}
    return {n: (a.type, has_wide_integers(convert_to_polars(a))) for n, a in arrays.items()}


def _merge_types(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, tuple[Any, bool]]:
    import pyarrow as pa

    merged = {}
    for name in left:
        types, is_wide = zip(left[name], right[name], strict=True)
        common = pa.large_string()
        with suppress(pa.ArrowException):
            schemas = [pa.schema({name: arrow_type}) for arrow_type in types]
            common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        if any(is_wide) and common not in (set(types) - {pa.float64(), pa.float32()}):
            common = pa.large_string()
        elif any(is_wide) and {pa.uint64(), pa.int64()} == set(types):
            common = pa.decimal128(20)
        merged[name] = (common, any(is_wide))
    return merged


def _has_declared_types(source: RowSource) -> bool:
    """Whether `source` is an array, or Parquet files with one schema."""
    from pyarrow import ArrowException
    from pyarrow.parquet import read_schema

    if _get_parsed_cells(source.head) is None:
        return True
    with suppress(ArrowException, OSError):
        return len({read_schema(file).remove_metadata() for file in source.files}) == 1
    return False


def _resolve_types(source: RowSource, index_names: Sequence[str]) -> dict[str, Any] | None:
    """The type of each column over all partitions, which Parquet needs before the first row.

    None if every partition has the same types.
    """
    if _has_declared_types(source):
        return None
    types = source.reduce_tables(partial(_infer_types, index_names), _merge_types, whole=True)
    return {name: arrow_type for name, (arrow_type, _) in types.items()}


def _cast_columns(
    table: Table, columns: Mapping[str, Any], arrow_types: Mapping[str, Any]
) -> dict[str, Any]:
    import pyarrow as pa

    from mixsel.io.columns import convert_to_arrow, format_cells

    arrays = {name: convert_to_arrow(column) for name, column in columns.items()}
    mismatched = [name for name, array in arrays.items() if array.type != arrow_types[name]]
    originals = {**columns, **_get_original_columns(table)} if mismatched else {}
    for name in mismatched:
        if arrow_types[name] == pa.large_string():
            arrays[name] = format_cells(originals[name]).to_arrow()
        try:
            arrays[name] = arrays[name].cast(arrow_types[name])
        except pa.ArrowException:
            raise MixselError(Note("writer.type_changed", column=name)) from None
    return arrays
