"""Find the matrix that supplies the indicators of a frame: a declared one, or a vector column."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import polars as pl

from mixsel.errors import MixselError, Note
from mixsel.io.annotated import get_annotations
from mixsel.io.cells import Cells
from mixsel.io.column_names import resolve_columns
from mixsel.io.inference.column_plan import FitColumns
from mixsel.io.settings import ReaderSettings
from mixsel.plugin import NamedMatrix

PROBE_ROWS = 32
_VECTOR_TEXT = r"^\s*\[[-+.0-9eE\s,]*[0-9][\s,]+[-+.0-9][-+.0-9eE\s,]*\]\s*$"
"""Two or more numbers in brackets, as pandas writes a list or an array to CSV."""


def select_matrix_key(cells: Cells, settings: ReaderSettings, fit: FitColumns | None) -> str | None:
    """The name of the matrix or vector column to read; None to read ordinary columns alone."""
    annotations = get_annotations(cells)
    declared = list(annotations.matrices) if annotations else []
    widths = _measure_vector_columns(cells.frame)
    if not (keys := [*declared, *widths]):
        return None
    if fit:
        return _match_fit_columns(cells, keys, widths, fit, settings.remembered.width)
    selectors = list_selectors(settings.columns)
    if selected := [key for key in keys if key in selectors]:
        if len(selected) > 1:
            raise MixselError(Note("matrix.several_selected", names=selected))
        return selected[0]
    if prefixed := _find_prefix(keys, selectors):
        return prefixed
    if declared:
        return declared[0]
    if selectors:
        return None
    excluded = resolve_columns(
        settings.exclude, [*cells.frame.columns, *_list_names(widths)], "--exclude"
    )
    # Measurements that outnumber a vector's elements are the subject of the table.
    min_width = sum(map(_has_numbers, cells.frame)) + 1
    candidates = [key for key in widths if key not in excluded and widths[key] >= min_width]
    return max(candidates, key=lambda key: (_is_float(cells.frame[key]), widths[key]), default=None)


def list_selectors(selector: object) -> list[str]:
    """The names and patterns in the value of `columns` or `exclude`."""
    if isinstance(selector, str):
        return [name.strip() for name in selector.split(",")]
    if isinstance(selector, Iterable):
        return list(map(str, selector))
    return [] if selector is None else [str(selector)]


def _list_names(widths: dict[str, int]) -> list[str]:
    return [f"{key}_{j + 1}" for key, width in widths.items() for j in range(width)]


def _find_prefix(keys: list[str], names: Iterable[str]) -> str | None:
    """The longest of `keys` that one of `names` extends, as `embedding_1` extends `embedding`."""
    matches = [key for key in keys if any(name.startswith(f"{key}_") for name in names)]
    return max(matches, key=len, default=None)


def _match_fit_columns(
    cells: Cells, keys: list[str], widths: dict[str, int], fit: FitColumns, fit_width: int | None
) -> str | None:
    columns, named = fit
    names = set(cells.frame.columns)
    if not (absent := [name for name in columns if name not in names]):
        return None
    if named and (prefixed := _find_prefix(keys, absent[:1])):
        return prefixed
    candidates = (key for key in keys if widths.get(key) in (None, len(absent), fit_width))
    return next(candidates, None)


def _has_numbers(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    return bool(column.head(PROBE_ROWS).str.contains(r"^\s*[-+]?[0-9.,]+\s*$").any())


def _is_float(column: pl.Series) -> bool:
    return column.dtype == pl.String or bool(column.dtype.inner.is_float())  # type: ignore[attr-defined]


def _parse_lists(column: pl.Series) -> pl.Series:
    """A List, Array or text column as a List column."""
    if column.dtype == pl.String:
        return column.str.extract_all(r"[^\[\]\s,]+").cast(pl.List(pl.Float64))
    return column.arr.to_list() if column.dtype == pl.Array else column


def _measure_vector_columns(frame: pl.DataFrame) -> dict[str, int]:
    """The length of each column whose first cells are numeric vectors of one length above 1."""
    texts = frame.head(PROBE_ROWS).select(pl.col(pl.String)).to_dict(as_series=False)
    bracketed = {name for name in texts if next(filter(None, texts[name]), "").lstrip()[:1] == "["}
    widths = {}
    for name, dtype in frame.schema.items():
        is_nested = isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric()
        if not (is_nested or name in bracketed):
            continue
        head = frame[name].head(100 * PROBE_ROWS).drop_nulls()[:PROBE_ROWS]
        if not is_nested:
            head = head.filter(head != "")
        if is_nested or head.str.contains(_VECTOR_TEXT).all():
            with suppress(pl.exceptions.InvalidOperationError):
                lengths = _parse_lists(head).list.len()
                counts = np.bincount(lengths.to_numpy(), minlength=1)
                if counts.argmax() > 1 and counts.max() >= 0.75 * counts[1:].sum():
                    widths[name] = int(counts.argmax())
    return widths


def extract_matrix(cells: Cells, key: str, width: int | None) -> NamedMatrix:
    """The declared matrix `key`, or the vector column `key` with NaN for a missing vector.

    Vectors must have `width` elements; by default, their most common number.
    """
    annotations = get_annotations(cells)
    if annotations and key in annotations.matrices:
        return annotations.matrices[key]
    column = cells.frame[key]
    if not isinstance(column.dtype, pl.Array) or width not in (None, column.dtype.size):
        column = _convert_to_array(column, cells, width)
    values = column.to_numpy()
    names = _list_names({key: values.shape[1]})
    return NamedMatrix(values, names)


def _convert_to_array(column: pl.Series, cells: Cells, width: int | None) -> pl.Series:
    """A List or text column as an Array column. An empty vector counts as missing."""
    try:
        lists = _parse_lists(column)
    except pl.exceptions.InvalidOperationError:
        raise MixselError(Note("matrix.text_in_vector", column=column.name)) from None
    lengths = lists.list.len().fill_null(0).to_numpy()
    width = width or int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    for row in np.flatnonzero((lengths != width) & (lengths > 0))[:1]:
        fields = {"expected": width, "actual": int(lengths[row])}
        location = cells.locate_row(int(row))
        raise MixselError(
            Note("matrix.ragged_vectors", column=column.name, location=location, **fields)
        )
    if not lengths.all():
        lists = pl.select(pl.when(lists.list.len() > 0).then(lists)).to_series()
    return lists.list.to_array(max(width, 1))
