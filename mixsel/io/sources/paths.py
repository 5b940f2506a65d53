"""Expand a path, directory or glob pattern into files, and estimate their size."""

import glob
import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from mixsel.errors import MixselError, Note
from mixsel.io.readers.dispatch import FALLBACK_READER, select_reader
from mixsel.io.readers.files import annotate_errors, describe_content, report_corruption

MAX_MEMORY_CELLS = 2**24
"""Larger inputs are streamed: a fit in memory would take over half a gigabyte."""

FileFormat = Literal["parquet", "npy", "text", "compressed text", "other"]
"""All but "other" can be read a chunk at a time."""

_ELEMENTS_PER_CELL = 8
"""The elements of vectors are neither parsed nor scanned, so they take less memory than cells."""
_MAX_COUNTED_COLUMNS = 1000
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_BYTES_PER_TEXT_CELL = 12
_COMPRESSED_BYTES_PER_CELL = 4
_TABLE_SUFFIX = re.compile(
    r"\.(csv|tsv|parquet|parq|pq|npy|xlsx?|sav|dta|fcs|h5ad|arff|xpt|sas7bdat)"
    r"(\.(gz|bz2|xz|zst|zip))?$",
    re.IGNORECASE,
)


def _is_path_list(data: Any) -> bool:
    """Whether `data` lists paths. A list of other strings is a column of text."""
    if not isinstance(data, list | tuple) or not data:
        return False
    first = data[0]
    is_path = isinstance(first, os.PathLike) or (
        isinstance(first, str) and bool(_TABLE_SUFFIX.search(first))
    )
    return is_path and all(isinstance(path, str | os.PathLike) for path in data)


def is_file_collection(data: Any) -> bool:
    """Whether `data` is a list of paths, a directory, or a pattern that is not a file's name."""
    if _is_path_list(data):
        return True
    if not isinstance(data, str | os.PathLike):
        return False
    path = os.path.expanduser(data)
    return os.path.isdir(path) or (glob.escape(path) != path and not os.path.exists(path))


def list_input_files(data: Any) -> list[Path]:
    """The existing files that `data` names, in natural order: part-9 precedes part-10.

    Directories are searched recursively. Names that start with "." or, like Spark's marker files,
    with "_" are skipped.
    """
    if _is_path_list(data):  # a missing file is kept, for the reader to report
        groups = (list_input_files(path) or [Path(path)] for path in data)
        return list(dict.fromkeys(file for group in groups for file in group))
    if not isinstance(data, str | os.PathLike) or data == "-":
        return []
    path = os.path.expanduser(data)
    if not is_file_collection(data):
        return [Path(path)] if os.path.isfile(path) else []
    matches = [path] if os.path.isdir(path) else glob.glob(path, recursive=True)
    if files := {file for match in matches for file in _list_tables(Path(match))}:
        return sorted(files, key=_build_natural_key)
    if os.path.isdir(path):
        raise MixselError(Note("stream.empty_directory", origin=os.fspath(data)))
    raise MixselError(Note("stream.no_matches", origin=os.fspath(data)))


def list_nonempty_files(data: Any) -> list[Path]:
    """`list_input_files` without files of zero bytes, unless there are no others."""
    files = list_input_files(data)
    return [file for file in files if not file.exists() or file.stat().st_size] or files


def parse_partition_keys(file: Path, data: Any) -> dict[str, str | None]:
    """The Hive keys of `file`: each KEY=VALUE directory below the directory or pattern `data`."""
    if _is_path_list(data):
        return {}
    parts = Path(os.path.expanduser(data)).parts
    if not os.path.exists(os.path.expanduser(data)):
        parts = tuple(takewhile(lambda part: glob.escape(part) == part, parts))
    pairs = [part.split("=", 1) for part in file.parts[len(parts) : -1] if "=" in part[1:]]
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def get_input_name(data: Any) -> str:
    if _is_path_list(data):
        name = get_input_name(data[0])
        return str(Note("matrix.file_list", name=name, count=len(data) - 1)) if data[1:] else name
    return str(os.path.basename(os.path.abspath(data)))


def _list_tables(path: Path) -> list[Path]:
    if not path.is_dir():
        return [] if path.name.startswith("_") else [path]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    return [file for file in files if _TABLE_SUFFIX.search(file.name)] or files


def _build_natural_key(path: Path) -> tuple[list[Any], Path]:
    tokens = re.split(r"([0-9]+)", str(path))
    return [int(token) if i % 2 else token for i, token in enumerate(tokens)], path


def detect_format(file: Path) -> FileFormat:
    """The format of `file`, according to the reader that accepts it."""
    source = describe_content(file, file.name, {})
    reader_name = select_reader(source).name
    if reader_name == FALLBACK_READER:
        return "text" if source.path else "compressed text"
    if source.path and reader_name == "parquet":
        return "parquet"
    return "npy" if source.path and reader_name == "npy" else "other"


def read_parquet_metadata(file: Path) -> Any:
    from pyarrow.parquet import read_metadata

    with report_corruption("Parquet"):
        return read_metadata(file)


def count_row_values(metadata: Any) -> int:
    """The values per row of a Parquet file, counting each element of a vector."""
    if not metadata.num_row_groups or metadata.num_columns > _MAX_COUNTED_COLUMNS:
        return int(metadata.num_columns)
    group = metadata.row_group(0)
    count = sum(group.column(j).num_values for j in range(group.num_columns))
    return int(max(count // max(group.num_rows, 1), metadata.num_columns))


def _estimate_text_cells(file: Path, size: int) -> int:
    """From the density of separators in the file's head. Long cells count by their bytes."""
    with file.open("rb") as stream:
        head = stream.read(2**16)
    count = max(map(head.count, b",;\t|")) + head.count(b"\n")
    return max(size * count // max(len(head), 1), size // _MAX_BYTES_PER_TEXT_CELL)


def is_large(files: Sequence[Path]) -> bool:
    """Whether `files` together hold more than about `MAX_MEMORY_CELLS` cells."""
    cell_count = 0
    for file in files:
        with annotate_errors(str(file)):
            file_format = detect_format(file)
            size = file.stat().st_size
            # Parquet may compress a hundredfold, but its footer gives the shape.
            if file_format == "parquet" and (size > 2**20 or len(files) > 1):
                metadata = read_parquet_metadata(file)
                cell_count += metadata.num_rows * max(
                    metadata.num_columns, count_row_values(metadata) // _ELEMENTS_PER_CELL
                )
            elif file_format == "text":
                cell_count += _estimate_text_cells(file, size)
            elif file_format != "other" or len(files) > 1:
                cell_count += size // (8 if file_format == "npy" else _COMPRESSED_BYTES_PER_CELL)
        if cell_count > MAX_MEMORY_CELLS:
            return True
    return False
