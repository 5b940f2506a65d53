"""Dask frames and arrays: their partitions as shards, and per-row results as lazy collections."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.io.inference.row_vectors import build_length_error
from mixsel.io.sources.chunk_reader import ChunkReader
from mixsel.io.sources.shards import ArrayShard, FrameShard, Shard
from mixsel.io.sources.stream import is_dask_collection
from mixsel.io.writers.labels import rename_added_columns
from mixsel.model import Array, Table

TableFunction = Callable[[Table], Any]


def normalise_collection(data: Any) -> Any:
    """`data` as a Dask frame, or as a 2-D Dask array whose chunks hold whole rows."""
    if not isinstance(data, da.Array):
        if not hasattr(data, "map_partitions") or not hasattr(data, "index"):
            raise MixselError(Note("reader.unsupported_object", type=type(data).__name__))
        return data.to_frame(name=data.name or "x1") if data.ndim == 1 else data
    if data.ndim not in (1, 2):
        raise MixselError(Note("reader.array_dimensions", dimensions=data.ndim))
    return data[:, None] if data.ndim == 1 else data.rechunk({1: -1})


def split_collection(data: Any, vectors: Mapping[str, Any]) -> list[Any]:
    """A delayed Shard for each partition of `data`, with its slices of `vectors`."""
    slices = {name: _split_vector(data, vector, name) for name, vector in vectors.items()}
    return [
        dask.delayed(_build_shard)(rows, f"partition {i}", {n: s[i] for n, s in slices.items()})
        for i, rows in enumerate(_list_partitions(data))
    ]


def _list_partitions(data: Any) -> list[Any]:
    partitions = data.to_delayed()
    return list(partitions.ravel() if isinstance(partitions, np.ndarray) else partitions)


def _split_vector(data: Any, vector: Any, name: str) -> list[Any]:
    sizes: Any = data.chunks[0] if isinstance(data, da.Array) else (np.nan,)
    if np.isnan(sizes).any():
        if is_dask_collection(vector) and vector.npartitions == data.npartitions:
            return _list_partitions(vector)
        sizes = map_on_workers(len, _list_partitions(data))
    if hasattr(vector, "to_dask_array"):
        vector = vector.to_dask_array(lengths=True)
    if not is_dask_collection(vector):
        vector = np.asarray(vector)
    if vector.shape != (sum(sizes),):
        raise build_length_error(name, vector.shape, sum(sizes))
    return [vector[start:stop] for start, stop in pairwise(np.cumsum([0, *sizes]))]


def _build_shard(rows: Any, origin: str, vectors: Mapping[str, Any]) -> Shard:
    for name, vector in vectors.items():
        if len(vector) != len(rows):
            raise MixselError(Note("stream.partition_length", origin=origin, argument=name))
    vectors = {name: np.asarray(vector) for name, vector in vectors.items()}
    if hasattr(rows, "iloc"):
        return FrameShard(frame=rows, origin=origin, vectors=vectors)
    return ArrayShard(array=rows, row_count=len(rows), origin=origin, vectors=vectors)


def map_on_workers(fn: Callable[[Any], Any], delayed_values: Sequence[Any]) -> list[Any]:
    return list(dask.compute(*map(dask.delayed(fn), delayed_values)))


def map_lazily(data: Any, reader: ChunkReader, head: Table, fn: TableFunction) -> Any:
    """The values of `fn` as a Dask array or, for a frame, as a series or frame on its index.

    If `fn` returns a mapping of columns, they are added to the frame.
    """
    example = fn(head)
    if isinstance(example, Mapping):
        if isinstance(data, da.Array):
            raise MixselError(Note("stream.frame_of_array"))
        added = rename_added_columns(head, data.columns, example)
        task = partial(_assign_columns, reader, fn, {n: column[:0] for n, column in added.items()})
    elif isinstance(data, da.Array):
        task = partial(_compute_values, reader, fn, example[:0])
        if example.ndim == 1:
            return data.map_blocks(task, drop_axis=1, meta=example[:0])
        return data.map_blocks(task, chunks=(data.chunks[0], example.shape[1:]), meta=example[:0])
    else:
        task = partial(_compute_indexed_values, reader, fn, example[:0])
    return data.map_partitions(task, meta=task(data._meta))


def _map_partition(reader: ChunkReader, fn: TableFunction, rows: Any) -> list[Any]:
    return list(reader.map_tables(_build_shard(rows, "a partition", {}), fn))


def _compute_values(reader: ChunkReader, fn: TableFunction, empty: Array, rows: Any) -> Array:
    return np.concatenate([empty, *_map_partition(reader, fn, rows)])


def _compute_indexed_values(reader: ChunkReader, fn: TableFunction, empty: Array, rows: Any) -> Any:
    import pandas as pd

    values = _compute_values(reader, fn, empty, rows)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=rows.index)


def _assign_columns(
    reader: ChunkReader, fn: TableFunction, empty: Mapping[str, Array], rows: Any
) -> Any:
    chunks = [chunk.values() for chunk in [empty, *_map_partition(reader, fn, rows)]]
    columns = map(np.concatenate, zip(*chunks, strict=True))
    return rows.assign(**dict(zip(empty, columns, strict=True)))
