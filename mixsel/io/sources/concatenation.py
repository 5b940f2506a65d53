"""Concatenate the rows of several files or chunks, aligning their columns."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import polars as pl
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.io.annotated import AnnotatedCells, concatenate_annotations
from mixsel.io.cells import Cells, RawRows, merge_encodings
from mixsel.io.column_names import generate_names
from mixsel.io.columns import convert_to_polars, has_wide_integers, is_arrow_array, list_cells
from mixsel.io.matrices import stack_matrices
from mixsel.io.readers.dispatch import read_input
from mixsel.io.settings import ReaderSettings
from mixsel.io.sources import paths

_MAX_NOTES = 8
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Partition = Mapping[str, pl.Series]
"""The value of each Hive partition key of one file, as a Series of length 1."""


@frozen(kw_only=True)
class ColumnSet:
    """The columns that every part of an input must have."""

    names: tuple[str, ...]
    origin: str
    """The part that defines them."""
    is_array: bool = False

    @classmethod
    def from_rows(cls, rows: RawRows, origin: str) -> Self:
        if isinstance(rows, Cells):
            return cls(names=tuple(rows.frame.columns), origin=origin)
        return cls(names=generate_names(rows.shape[1]), origin=origin, is_array=True)

    def check_equal(self, other: Self) -> None:
        if self.names == other.names and self.is_array == other.is_array:
            return
        absent = [name for name in self.names if name not in other.names]
        extra = [name for name in other.names if name not in self.names]
        fields = {"origin": other.origin, "reference": self.origin}
        if absent or extra:
            raise MixselError(Note("stream.column_mismatch", absent=absent, extra=extra, **fields))
        if self.is_array != other.is_array:
            raise MixselError(Note("stream.format_mismatch", **fields))

    def align_rows(self, rows: RawRows, origin: str) -> RawRows:
        """`rows` with these columns: matched by name or, without a header, by position."""
        if isinstance(rows, Cells) and not rows.named and rows.frame.width == len(self.names):
            rows = _select_columns(rows, dict(zip(rows.frame.columns, self.names, strict=True)))
            if self.names != generate_names(len(self.names)):
                notes = tuple(note for note in rows.notes if note.code != "reader.no_header")
                rows = evolve(rows, notes=notes)
        self.check_equal(self.from_rows(rows, origin))
        if isinstance(rows, Cells) and tuple(rows.frame.columns) != self.names:
            return _select_columns(rows, {name: name for name in self.names})
        return rows


def _select_columns(cells: Cells, new_names: Mapping[str, str]) -> Cells:
    """The columns in `new_names`, in its order and renamed to its values."""

    return evolve(
        cells,
        frame=pl.DataFrame([cells.frame[old].alias(new) for old, new in new_names.items()]),
        header=tuple(new_names.values()),
        load_original=partial(_rename_originals, cells, new_names),
        original_offset=0,
    )


def _rename_originals(cells: Cells, new_names: Mapping[str, str]) -> dict[str, Any]:
    originals = cells.get_original_columns()
    return {new: originals[old] for old, new in new_names.items()}


def concatenate_rows(parts: Sequence[tuple[str, RawRows]], name: str) -> RawRows:
    """The rows of all `parts`, each paired with its origin, under the columns of the first."""
    origins = [origin for origin, _ in parts]
    columns = ColumnSet.from_rows(parts[0][1], origins[0])
    aligned: list[Any] = [columns.align_rows(rows, origin) for origin, rows in parts]
    if columns.is_array:
        return cast(RawRows, stack_matrices(aligned))
    frame = pl.DataFrame(
        [_concatenate_series([c.frame[n] for c in aligned]) for n in columns.names]
    )
    first: Cells = aligned[0]
    if isinstance(first, AnnotatedCells):
        first = evolve(first, annotations=concatenate_annotations(aligned, origins))
    return evolve(
        first,
        frame=frame,
        lines=range(1, frame.height + 1),
        name=name,
        encoding=merge_encodings(cells.encoding for cells in aligned),
        files=tuple(chain(*(cells.files for cells in aligned))),
        notes=tuple(dict.fromkeys(chain(*(cells.notes for cells in aligned))))[:_MAX_NOTES],
        load_original=partial(_concatenate_originals, aligned),
        original_offset=0,
        row_locator=PartLocator(origins, aligned),
    )


@frozen(eq=False, repr=False)
class PartLocator:
    """The `row_locator` of concatenated `parts`, which are consecutive runs of the rows."""

    origins: Sequence[str]
    parts: Sequence[Cells]

    def __call__(self, row: int) -> Note:
        starts = [0, *accumulate(map(len, self.parts))]
        index = bisect_right(starts, row) - 1
        location = self.parts[index].locate_row(row - starts[index])
        return Note("stream.location_in_part", location=location, part=self.origins[index])


def _concatenate_column(parts: Sequence[Any]) -> Any:
    """One original column from its parts. It is a list if a common type would change a cell."""
    if all(map(is_arrow_array, parts)) and len({part.type for part in parts}) == 1:
        import pyarrow as pa

        return pa.chunked_array(chain(*(getattr(p, "chunks", [p]) for p in parts)), parts[0].type)
    parts = list(map(convert_to_polars, parts))
    if all(isinstance(part, pl.Series) for part in parts):
        dtypes = {part.dtype for part in parts}
        is_exact = not any(dtype.is_temporal() for dtype in dtypes) and not any(
            map(has_wide_integers, parts)
        )
        if len(dtypes) == 1 or is_exact:
            return _concatenate_series(parts)
    return list(chain(*map(list_cells, parts)))


def _concatenate_series(parts: Sequence[pl.Series]) -> pl.Series:
    name = parts[0].name
    if any(part.dtype != parts[0].dtype for part in parts):  # Enums have no common supertype
        parts = [part.cast(pl.Categorical) if part.dtype == pl.Enum else part for part in parts]
    try:
        return pl.concat([p.to_frame(name) for p in parts], how="vertical_relaxed").to_series()
    except pl.exceptions.PolarsError:
        dtypes = list(dict.fromkeys(str(part.dtype) for part in parts))
        raise MixselError(Note("stream.type_mismatch", column=name, types=dtypes)) from None


def _concatenate_originals(parts: Sequence[Cells]) -> dict[str, Any]:
    originals = [cells.get_original_columns() for cells in parts]
    return {name: _concatenate_column([part[name] for part in originals]) for name in originals[0]}


def read_file(file: Path, settings: ReaderSettings) -> RawRows:
    """The rows of `file`. A vector becomes one column."""
    rows = read_input(file, settings)
    return rows[:, None] if isinstance(rows, np.ndarray) and rows.ndim == 1 else rows


def read_partitions(files: Sequence[Path], data: Any) -> list[Partition]:
    """The Partition of each of `files`. A key is an integer if that keeps all its values' text."""
    all_keys = [paths.parse_partition_keys(file, data) for file in files]
    columns = {}
    for key in dict.fromkeys(chain(*all_keys)):
        column = pl.Series([keys.get(key) for keys in all_keys], dtype=pl.String)
        is_integer = all(map(_CANONICAL_INTEGER.fullmatch, column.drop_nulls()))
        columns[key] = column.cast(pl.Int64) if is_integer else column
    return [{key: c[i : i + 1] for key, c in columns.items()} for i in range(len(files))]


def add_partition_columns(rows: RawRows, partition: Partition) -> RawRows:
    """`rows` with the keys that they lack, as categories, which are not clustered by default."""
    if not isinstance(rows, Cells):
        return rows
    cells = rows
    added = {
        key: value.new_from_index(0, len(cells)).alias(key)
        for key, value in partition.items()
        if key not in cells.frame.columns
    }
    if not added:
        return cells
    categories = [column.cast(pl.String).cast(pl.Categorical) for column in added.values()]
    return evolve(
        cells,
        frame=cells.frame.hstack(categories),
        header=(*cells.header, *added),
        load_original=partial(_extend_originals, cells, added),
        original_offset=0,
    )


def _extend_originals(cells: Cells, added: Mapping[str, Any]) -> dict[str, Any]:
    return {**cells.get_original_columns(), **added}


def read_files(data: Any, settings: ReaderSettings) -> RawRows:
    """All rows of a directory or glob pattern."""
    files = paths.list_nonempty_files(data)
    parts = [
        (str(file), add_partition_columns(read_file(file, settings), partition))
        for file, partition in zip(files, read_partitions(files, data), strict=True)
    ]
    return concatenate_rows(parts, paths.get_input_name(data))
