"""Open a stream: split the input into shards, and plan its columns from a few probed rows."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.execution.dask_cluster import fold_tasks
from mixsel.io.annotated import AnnotatedCells
from mixsel.io.cells import Cells, RawRows
from mixsel.io.inference.arrays import convert_array
from mixsel.io.inference.column_plan import ColumnData, ColumnPlan, FitColumns, find_unseen_labels
from mixsel.io.inference.row_vectors import build_length_error
from mixsel.io.matrix_plan import JoinedColumns
from mixsel.io.readers.files import annotate_errors
from mixsel.io.settings import ReaderSettings, SavedSettings
from mixsel.io.sources import paths, shards
from mixsel.io.sources.chunk_reader import ChunkReader
from mixsel.io.sources.concatenation import (
    ColumnSet,
    add_partition_columns,
    concatenate_rows,
    read_partitions,
)
from mixsel.io.sources.extremes import TailCheck
from mixsel.io.sources.sampling import merge_runs, sample_runs
from mixsel.io.sources.shards import Shard
from mixsel.io.sources.stream import Stream, is_dask_collection
from mixsel.io.tables import build_input_plan
from mixsel.model import Array

PROBED_SHARDS = 8
_ORDER_DEPENDENT_EXCLUSIONS = {
    f"exclusion.{name}"
    for name in (
        "empty",
        "mostly_missing",
        "mixed_text",
        "low_cardinality",
        "sum",
        "mean",
        "constant",
    )
}
"""Reasons that may hold in the probed rows alone, as when the rows are sorted."""


def open_stream(
    data: Any, settings: ReaderSettings, fit: FitColumns | None, remote: bool
) -> Stream:
    """The Stream of files, an array or a Dask collection. `remote` reads files on Dask workers."""
    vectors = settings.get_vectors()
    settings = evolve(settings, **dict.fromkeys(vectors))
    is_dask = is_dask_collection(data)
    name = ""
    if is_dask:
        from mixsel.io.sources import dask_collections

        data = dask_collections.normalise_collection(data)
        all_shards = dask_collections.split_collection(data, vectors)
    elif isinstance(data, np.ndarray):
        _validate_array(data, vectors)
        all_shards = shards.split_array(data, "the array", vectors)
    else:
        all_shards = _split_files(data, settings)
        name = paths.get_input_name(data)
    map_shards = dask_collections.map_on_workers if is_dask else map
    # A filtered Dask frame may have rows in only a few partitions.
    for candidates in (_select_evenly(all_shards), all_shards):
        if probes := [probe for group in map_shards(_read_probes, candidates) for probe in group]:
            break
    else:
        raise MixselError(Note("reader.no_rows"))
    rows = concatenate_rows(probes, name)
    column_data, plan = _build_plan(rows, settings, fit)
    is_declared = isinstance(rows, AnnotatedCells) or isinstance(column_data, JoinedColumns)
    is_inferred = isinstance(rows, Cells) and not (fit or settings.columns or is_declared)
    is_complete = len(all_shards) <= PROBED_SHARDS and all(
        isinstance(shard, shards.WholeFileShard) for shard in all_shards
    )
    reasons = {reason.code for reason in plan.metadata.get("set_aside", {}).values()}
    if is_inferred and not is_complete and reasons & _ORDER_DEPENDENT_EXCLUSIONS:
        if is_dask:
            runs = fold_tasks(sample_runs, all_shards, merge_runs)
        else:
            runs = merge_runs(map(sample_runs, all_shards))
        rows = concatenate_rows([(run.origin, run.cells) for run in runs], name)
        column_data, plan = _build_plan(rows, settings, fit)
    reader = _build_reader(ColumnSet.from_rows(rows, probes[0][0]), column_data, plan, settings)
    tail_check = None
    # `tail_check` finds these in all rows.
    plan = evolve(plan, notes=[note for note in plan.notes if note.code != "reader.sentinel"])
    head = evolve(plan, weights=None).build_table(column_data, {})
    if isinstance(rows, Cells) and not is_declared:
        declared = {column.name for column in head.schema}
        inferred = [column for column in head.columns if is_inferred and column not in declared]
        tail_check = TailCheck(head=head, settings=reader.settings, inferred=inferred)
    stream = Stream(
        head=evolve(head, name=name, truth=np.array([]) if "truth" in vectors else head.truth),
        shards=all_shards,
        reader=reader,
        tail_check=tail_check,
        files=[file.absolute() for file in paths.list_input_files(data)],
        is_sequential=any(isinstance(shard, shards.TextShard) for shard in all_shards),
        on_dask=is_dask or (remote and bool(name)),
        map_lazily=partial(dask_collections.map_lazily, data, reader, head) if is_dask else None,
    )
    # A prediction for a Dask collection stays lazy.
    if is_complete or (fit and is_dask) or not any(c.is_categorical for c in plan.schema):
        return stream
    unseen = evolve(stream, tail_check=None).reduce_tables(find_unseen_labels, operator.or_)
    plan = plan.extend_levels(column_data, unseen, is_fitted=bool(fit))
    head = evolve(plan, weights=None).build_table(column_data, {})
    reader = evolve(reader, plan=evolve(plan, notes=()))
    return evolve(
        stream,
        head=evolve(head, name=name, truth=stream.head.truth),
        reader=reader,
        map_lazily=partial(dask_collections.map_lazily, data, reader, head) if is_dask else None,
    )


def _validate_array(array: Array, vectors: dict[str, Any]) -> None:
    if not array.dtype.names:
        convert_array(array[:1] if array.ndim else array)
    for name, vector in vectors.items():
        if len(vector) != len(array):
            raise build_length_error(name, (len(vector),), len(array))


def _split_files(data: Any, settings: ReaderSettings) -> list[Shard]:
    all_shards: list[Shard] = []
    expected = None
    files = paths.list_nonempty_files(data)
    for file, partition in zip(files, read_partitions(files, data), strict=True):
        with annotate_errors(str(file)):
            file_shards, columns = shards.split_file(file, settings)
        if columns:
            expected = expected or columns
            expected.check_equal(columns)
        all_shards += [evolve(shard, partition=partition) for shard in file_shards]
    return all_shards


def _select_evenly(all_shards: Sequence[Any]) -> list[Any]:
    positions = np.linspace(0, len(all_shards) - 1, min(len(all_shards), PROBED_SHARDS))
    return [all_shards[round(position)] for position in positions]


def _read_probes(shard: Shard) -> list[tuple[str, RawRows]]:
    with annotate_errors(shard.origin):
        return [
            (shard.origin, add_partition_columns(rows, shard.partition))
            for rows in shard.read_probes()
        ]


def _build_plan(
    rows: RawRows, settings: ReaderSettings, fit: FitColumns | None
) -> tuple[ColumnData, ColumnPlan]:
    if not isinstance(rows, Cells):
        rows = np.where(np.isinf(rows), np.nan, rows)  # only a full pass can give the row number
    return build_input_plan(rows, settings, fit)


def _build_reader(
    columns: ColumnSet, data: ColumnData, plan: ColumnPlan, settings: ReaderSettings
) -> ChunkReader:
    saved = settings.remembered
    # As saved entries, the codes may name columns that a chunk is read without.
    codes = SavedSettings(na=settings.na + saved.na, keep=settings.keep + saved.keep)
    return ChunkReader(
        columns=columns,
        names=data.names,
        plan=evolve(plan, notes=()),
        settings=ReaderSettings(
            decimal=settings.decimal, remembered=evolve(codes, decimal=saved.decimal)
        ),
        decimal=getattr(data, "decimal", None),
        matrix_key=data.key if isinstance(data, JoinedColumns) else None,
    )
