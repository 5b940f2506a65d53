"""RowSource implementations: a table in memory, or a stream over files, arrays or Dask."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.execution.forking import is_polars_inherited
from mixsel.io.detached import read_detached
from mixsel.io.inference.column_plan import FitColumns
from mixsel.io.settings import ReaderSettings, is_vector
from mixsel.io.sources import paths
from mixsel.io.sources.stream import MemorySource, is_dask_collection
from mixsel.io.tables import read_matching, read_table
from mixsel.io.writers.files import FilePath
from mixsel.io.writers.labels import STREAMED_SUFFIXES
from mixsel.model import RowSource, Table


def is_streamed(data: Any, reading: Mapping[str, Any], stream: bool | None, remote: bool) -> bool:
    """Whether `data` is to be read a chunk at a time. No row is parsed to decide it.

    By default, files are streamed if they are large or a Dask cluster reads them (`remote`).
    """
    if stream not in (None, True, False):
        raise MixselError(Note("stream.invalid_flag", value=stream))
    if stream is False:
        return False
    if is_dask_collection(data):
        return True
    if isinstance(data, np.ndarray):
        return bool(stream) or (isinstance(data, np.memmap) and data.size > paths.MAX_MEMORY_CELLS)
    files = paths.list_input_files(data)
    vectors = [
        name for name in ("weights", "sampling_weights", "truth") if is_vector(reading.get(name))
    ]
    if stream and vectors:
        raise MixselError(Note("stream.vector_with_files", argument=vectors[0]))
    if stream and not (files or isinstance(data, str | os.PathLike)):
        raise MixselError(Note("stream.unsupported_input"))
    return bool(files) and not vectors and bool(stream or remote or paths.is_large(files))


def check_labels_path(path: FilePath, data: Any, stream: bool | None, remote: bool = False) -> None:
    """Reject a `path` for the labels of streamed `data` if its format needs all rows at once."""
    if Path(path).suffix.lower() == ".h5ad":
        files = paths.list_input_files(data)
        if len(files) != 1 or ".h5ad" not in files[0].name.lower():
            raise MixselError(Note("matrix.no_writer", path=str(path), suffix=".h5ad"))
    if Path(path).suffix.lower() not in STREAMED_SUFFIXES and is_streamed(data, {}, stream, remote):
        raise MixselError(Note("stream.labels_format", path=str(path), hint=Note("hint.no_stream")))


def open_rows(
    data: Any,
    reading: Mapping[str, Any],
    *,
    fit: FitColumns | None = None,
    stream: bool | None = None,
    remote: bool = False,
) -> RowSource:
    """`data` in memory or, if `is_streamed`, as a stream. `reading` is as for `read_table`."""
    if is_streamed(data, reading, stream, remote):
        if is_polars_inherited() and (not isinstance(data, np.ndarray) or data.dtype.names):
            raise MixselError(Note("stream.forked"))
        from mixsel.io.sources.opening import open_stream

        return open_stream(data, ReaderSettings.from_keywords(reading), fit, remote)
    return MemorySource(read_all_rows(data, reading, fit))


def read_all_rows(data: Any, reading: Mapping[str, Any], fit: FitColumns | None = None) -> Table:
    """Load every row of one table, a directory, a glob pattern or a Dask collection."""
    if paths.is_file_collection(data):
        if is_polars_inherited():
            return read_detached(read_all_rows, data, reading, fit)
        from mixsel.io.sources.concatenation import read_files

        data = read_files(data, ReaderSettings.from_keywords(reading))
    elif is_dask_collection(data):
        data = data.compute()
    return read_matching(data, *fit, **reading) if fit else read_table(data, **reading)
