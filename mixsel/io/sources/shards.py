"""Shards: consecutive rows of a stream, which a thread or Dask worker reads independently."""

import mmap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
from attrs import evolve, field, frozen

from mixsel.io.cells import Cells, RawRows
from mixsel.io.inference.arrays import convert_array
from mixsel.io.readers.files import report_corruption
from mixsel.io.readers.frames import build_cells, convert_arrow, convert_frame
from mixsel.io.settings import ReaderSettings
from mixsel.io.sources import paths, text
from mixsel.io.sources.concatenation import ColumnSet, Partition, add_partition_columns, read_file
from mixsel.model import Array

CHUNK_CELLS = 10**6
"""What one thread holds at a time. With a power of two, its columns would share CPU cache sets."""
SHARD_CELLS = 2**22
"""About the smallest size that justifies a task."""
SINGLE_CHUNK_BYTES = 2**23
"""A smaller text file is read as one chunk."""
PROBE_ROWS = 2048


@frozen(kw_only=True, eq=False)
class Shard:
    can_project: ClassVar[bool] = False
    """Whether `iter_chunks` may return only the requested columns."""

    origin: str
    """The file or Dask partition, as error messages name it."""
    offset: int = 0
    """The number of rows of the origin that precede this shard."""
    vectors: Mapping[str, Any] = field(factory=dict)
    """This shard's slices of the `weights` and `truth` that were passed as vectors."""
    partition: Partition = field(factory=dict)

    def iter_rows(self, columns: Sequence[str] | None) -> Iterator[RawRows]:
        """`iter_chunks`, with the partition keys unless the chunk has exactly `columns`."""
        for rows in self.iter_chunks(columns):
            is_projected = isinstance(rows, Cells) and rows.frame.columns == columns
            yield (
                rows
                if is_projected and self.can_project
                else add_partition_columns(rows, self.partition)
            )

    def iter_chunks(self, columns: Sequence[str] | None) -> Iterator[RawRows]:
        """The rows. A shard may return only `columns`, in that order, if that is cheaper."""
        raise NotImplementedError

    def read_probes(self) -> list[RawRows]:
        """A few rows from which to infer column roles."""
        chunk = next(self.iter_chunks(None), None)
        if chunk is None:
            return []
        return [chunk.slice_rows(0, PROBE_ROWS) if isinstance(chunk, Cells) else chunk[:PROBE_ROWS]]


def _count_rows(cell_count: int, width: int) -> int:
    return max(cell_count // max(width, 1), 1024)


def _set_row_numbers(cells: Cells, offset: int) -> Cells:
    return evolve(cells, lines=range(offset + 1, offset + len(cells) + 1))


@frozen(kw_only=True, eq=False)
class WholeFileShard(Shard):
    """A file that is small, or whose format cannot be read in chunks."""

    path: Path
    settings: ReaderSettings

    def iter_chunks(self, columns: Sequence[str] | None) -> Iterator[RawRows]:
        yield read_file(self.path, self.settings)

    def read_probes(self) -> list[RawRows]:
        return list(self.iter_chunks(None))


@frozen(kw_only=True, eq=False)
class TextShard(Shard):
    """A large text file. It is one shard, since quoted line breaks rule out splitting by offset."""

    path: Path
    settings: ReaderSettings

    def iter_chunks(self, columns: Sequence[str] | None) -> Iterator[RawRows]:
        with report_corruption("text"):
            yield from text.iter_chunks(self.path, self.settings)

    def read_probes(self) -> list[RawRows]:
        with report_corruption("text"):
            return list(text.iter_probes(self.path, self.settings))


@frozen(kw_only=True, eq=False)
class ParquetShard(Shard):
    """Consecutive row groups of a Parquet file."""

    can_project = True

    path: Path
    row_groups: range

    def iter_chunks(self, columns: Sequence[str] | None, size: int = 0) -> Iterator[RawRows]:
        from pyarrow.parquet import ParquetFile

        # Without a buffer, pyarrow loads a whole row group at once. The scans of polars and of
        # `pyarrow.dataset` take twice the memory of this reader.
        options = {"buffer_size": 2**18, "pre_buffer": False}
        with report_corruption("Parquet"), ParquetFile(self.path, **options) as file:
            names = file.schema_arrow.names
            selected = list(columns) if columns and set(columns) <= set(names) else None
            element_count = paths.count_row_values(file.metadata) - len(names)
            size = size or _count_rows(CHUNK_CELLS, len(selected or names) + element_count)
            offset = self.offset
            for batch in file.iter_batches(size, self.row_groups, selected, use_threads=False):
                yield _set_row_numbers(convert_arrow(batch), offset)
                offset += len(batch)

    def read_probes(self) -> list[RawRows]:
        return [next(self.iter_chunks(None, PROBE_ROWS))]


@frozen(kw_only=True, eq=False)
class ArrayShard(Shard):
    """Rows of an array, or of a .npy file that is memory-mapped while it is read."""

    array: Array | Path
    row_count: int

    def iter_chunks(self, columns: Sequence[str] | None) -> Iterator[RawRows]:
        array = _map_array(self.array)
        rows = array[self.offset : self.offset + self.row_count]
        size = _count_rows(CHUNK_CELLS, _count_columns(array))
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size].copy()
            _release_pages(array)
            if chunk.dtype.names:
                frame = pl.from_numpy(np.asarray(chunk))
                cells = build_cells(frame.columns, frame.get_columns())
                yield _set_row_numbers(cells, self.offset + start)
            else:
                yield convert_array(chunk).reshape(len(chunk), -1)


def _map_array(array: Array | Path) -> Any:
    with report_corruption("NumPy"):
        return np.load(array, mmap_mode="r") if isinstance(array, Path) else array


def _count_columns(array: Any) -> int:
    return len(array.dtype.names or ()) or int(np.prod(array.shape[1:]))


def _release_pages(array: Array) -> None:
    """Release the mapped pages that were read, which would count as this process's memory."""
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    # A copy-on-write map would lose its changes.
    is_shared = isinstance(base, mmap.mmap) and getattr(array, "mode", "c") != "c"
    if is_shared and hasattr(mmap, "MADV_DONTNEED"):
        base.madvise(mmap.MADV_DONTNEED)


@frozen(kw_only=True, eq=False)
class FrameShard(Shard):
    """One partition of a Dask frame, on the worker that holds it."""

    can_project = True

    frame: Any

    def iter_chunks(self, columns: Sequence[str] | None) -> Iterator[RawRows]:
        frame = self.frame
        if columns and frame.columns.is_unique and set(columns) <= set(frame.columns):
            frame = frame[list(columns)]
        size = _count_rows(CHUNK_CELLS, frame.shape[1])
        for start in range(0, len(frame), size):
            yield _set_row_numbers(convert_frame(frame.iloc[start : start + size]), start)


def split_array(array: Array | Path, origin: str, vectors: Mapping[str, Any]) -> list[Shard]:
    mapped = _map_array(array)
    size = _count_rows(SHARD_CELLS, _count_columns(mapped))
    return [
        ArrayShard(
            array=array,
            origin=origin,
            offset=start,
            row_count=size,
            vectors={name: vector[start : start + size] for name, vector in vectors.items()},
        )
        for start in range(0, len(mapped), size)
    ]


def split_file(file: Path, settings: ReaderSettings) -> tuple[list[Shard], ColumnSet | None]:
    """The shards of `file`, and its columns if they are known without reading a row."""
    file_format = paths.detect_format(file)
    path = file.absolute()
    origin = str(file)
    if file_format == "npy":
        return split_array(path, origin, {}), None
    if file_format != "parquet":
        limit = SINGLE_CHUNK_BYTES if file_format == "text" else SINGLE_CHUNK_BYTES // 8
        is_whole = file_format == "other" or file.stat().st_size < limit
        shard_class = WholeFileShard if is_whole else TextShard
        return [shard_class(path=path, origin=origin, settings=settings)], None
    metadata = paths.read_parquet_metadata(path)
    width = paths.count_row_values(metadata)
    shards: list[Shard] = []
    start = 0
    offset = 0
    row_count = 0
    for end in range(1, metadata.num_row_groups + 1):
        row_count += metadata.row_group(end - 1).num_rows
        is_full = row_count * width >= SHARD_CELLS
        if row_count and (is_full or end == metadata.num_row_groups):
            groups = range(start, end)
            shards.append(ParquetShard(path=path, origin=origin, row_groups=groups, offset=offset))
            start = end
            offset += row_count
            row_count = 0
    return shards, ColumnSet(names=tuple(metadata.schema.to_arrow_schema().names), origin=origin)
