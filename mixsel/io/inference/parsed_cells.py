"""Cells together with their parsed columns, which can be read as numbers, labels or originals."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from attrs import field, frozen

from mixsel.errors import MixselError, Note
from mixsel.io import notation
from mixsel.io.cells import Cells
from mixsel.io.column_names import group_codes_by_column
from mixsel.io.inference import row_vectors
from mixsel.io.inference.column_plan import extract_labels
from mixsel.io.inference.numbers import ParsedColumn, parse_columns
from mixsel.io.settings import ReaderSettings
from mixsel.model.arrays import Array
from mixsel.model.schema import ColumnType

_LOSSY_AS_NUMBER = (
    r"^\s*[-+]?(?:[0-9]{16,}|0[0-9][0-9.,]*|[0.,]*[1-9](?:[.,]?[0-9]){16,}[.,]?[1-9]0*)\s*$"
)
"""A long integer, a leading zero, or more than the 17 significant digits of a float64."""
_SYMBOL_NOTES = ("reader.unit_removed", "reader.symbols_removed")


@frozen(kw_only=True, eq=False, repr=False)
class ParsedCells:
    """The ColumnData of a file or frame, and its `Table.source`."""

    cells: Cells
    columns: Mapping[str, ParsedColumn]
    missing_codes: Mapping[str, Sequence[str]]
    kept_codes: Mapping[str, Sequence[str]]
    """The values of `keep`. A token such as NA among them is a level of a categorical column."""
    decimal: str | None
    _factorised: dict[tuple[str, bool], tuple[list[str], Array]] = field(init=False, factory=dict)

    @classmethod
    def from_cells(cls, cells: Cells, settings: ReaderSettings, decimal: str | None = None) -> Self:
        """Parse `cells`. `decimal` is the mark inferred from other rows of the same input."""
        if not len(cells):
            raise MixselError(Note("reader.no_rows"))
        names = cells.frame.columns
        codes = group_codes_by_column(settings.na, settings.remembered.na, names, "--na")
        kept = group_codes_by_column(settings.keep, settings.remembered.keep, names, "--keep")
        columns, decimal = parse_columns(cells, settings, codes, decimal)
        return cls(
            cells=cells, columns=columns, missing_codes=codes, kept_codes=kept, decimal=decimal
        )

    @cached_property
    def header(self) -> dict[str, str]:
        """Each column's name as written."""
        return dict(zip(self.columns, self.cells.header, strict=True))

    @property
    def files(self) -> Sequence[Path]:
        return self.cells.files

    @cached_property
    def names(self) -> Sequence[str]:
        return list(self.columns)

    @property
    def notes(self) -> Sequence[Note]:
        return self.cells.notes

    @cached_property
    def date_indices(self) -> list[int]:
        """The indices of the columns whose cells are dates."""
        reasons = [column.reason for column in self.columns.values()]
        return [j for j, note in enumerate(reasons) if note and note.code == "exclusion.dates"]

    def get_source(self) -> Self:
        return self

    def locate_row(self, row: int) -> Note:
        return self.cells.locate_row(row)

    def get_quantities(self, name: str) -> Array | None:
        column = self.columns[name]
        if column.values is None or column.reason:
            return None
        return column.values.to_numpy().astype(float, copy=False)

    def get_censoring(self, name: str) -> Array | None:
        sides = self.columns[name].censoring
        return None if sides is None else sides.to_numpy()

    def get_declared_type(self, name: str) -> ColumnType | None:
        return self.cells.types.get(name)

    def get_numbers(self, name: str) -> pl.Series:
        """The Float64 values of a column. Raises MixselError for text or an infinite value."""
        column = self.columns[name]
        if column.error:
            raise MixselError(column.error)
        if (values := column.values) is None:
            cells = self.cells.frame[name]
            row = next((i for i, cell in enumerate(cells) if notation.is_text(cell)), 0)
            cell = notation.shorten_cell(cells[row])
            location = self.locate_row(row)
            raise MixselError(Note("reader.text_column", column=name, cell=cell, location=location))
        # The sum is faster than the elementwise test.
        if not math.isfinite(values.sum()) and values.is_infinite().any():
            row = values.is_infinite().arg_true()[0]
            raise row_vectors.build_infinity_error(name, self.locate_row(row))
        return values.cast(pl.Float64)

    def stack_numbers(self, names: Sequence[str]) -> Array:
        frame = pl.DataFrame([self.get_numbers(name).alias(name) for name in names])
        return frame.to_numpy(order="c", writable=True)

    def factorise_column(self, name: str, as_text: bool = False) -> tuple[list[str], Array]:
        key = (name, as_text or not self.columns[name].is_valid_numeric)
        if key not in self._factorised:
            self._factorised[key] = self._factorise_cells(*key)
        return self._factorised[key]

    def _factorise_cells(self, name: str, as_text: bool) -> tuple[list[str], Array]:
        series = self.cells.frame[name]
        column = self.columns[name]
        kept = notation.find_missing_tokens(self.kept_codes[name])
        if kept and series.dtype == pl.String:
            as_text |= series.str.strip_chars().str.to_lowercase().is_in(list(kept)).any()
        if column.values is not None and not (as_text or column.is_rewritten):
            series = column.values + 0.0  # -0.0 becomes 0.0
        elif series.dtype.is_nested() or series.dtype == pl.Object:
            series = pl.Series(map(notation.format_cell, series.to_list()), dtype=pl.String)
        distinct = series.drop_nulls().unique().sort()
        if isinstance(dtype := series.dtype, pl.Enum):
            distinct = dtype.categories.cast(dtype)
        elif series.dtype in (pl.String, pl.Categorical):
            keys = distinct.cast(pl.String).str.strip_chars().str.to_lowercase()
            distinct = distinct.gather(keys.rank("ordinal").arg_sort())
        missing = notation.MISSING_LEVELS - kept | set(map(str.lower, self.missing_codes[name]))
        labels = [unicodedata.normalize("NFC", notation.format_cell(c)).strip() for c in distinct]
        labels = ["" if label.lower() in missing else label for label in labels]
        if value_labels := self.cells.value_labels.get(name):
            labels = [label and value_labels.get(label, label) for label in labels]
        indices = series.replace_strict(distinct, range(len(labels)), default=len(labels))
        return [*labels, ""], indices.to_numpy().astype(np.min_scalar_type(len(labels)))

    def extract_column(self, name: str) -> Array:
        """A column as floats, with NaN for missing and infinite values, or else as labels."""
        column = self.columns[name]
        if column.values is None or not column.is_valid_numeric:
            return extract_labels(self, name)
        values = column.values.cast(pl.Float64).to_numpy()
        return np.where(np.isinf(values), np.nan, values)

    def build_typed_columns(self, allow_mixed: bool) -> dict[str, Any]:
        """The original cells for a typed format: numbers that were read from text become numbers.

        A column with units or symbols stays text. Missing-value codes are preserved. So are tokens
        such as NA, if `allow_mixed` lets a column be a list of numbers and text.
        """
        originals = self.cells.get_original_columns()
        is_text_file = self.cells.separator is not None
        for name, cells in originals.items():
            column = self.columns[name]
            if is_text_file and isinstance(cells, pl.Series) and cells.dtype == pl.String:
                originals[name] = cells.replace("", None)
            if column.values is None or not column.is_valid_numeric:
                continue
            if column.is_rewritten or any(n.code in _SYMBOL_NOTES for n in column.notes):
                continue
            if isinstance(cells, pl.Series):
                is_unparsed = is_text_file and cells.dtype == pl.String
                if not is_unparsed or cells.str.contains(_LOSSY_AS_NUMBER).any():
                    continue
            else:
                # A workbook may store numbers as text. The cells of a frame keep their types.
                is_workbook = isinstance(cells, list) and self.cells.native is None
                if allow_mixed or not is_workbook or (column.values.abs() >= 1e15).any():
                    continue
            values = column.values if column.unmasked is None else column.unmasked
            if allow_mixed and values.has_nulls():
                originals[name] = [
                    c if v is None else v for c, v in zip(cells, values, strict=True)
                ]
            elif ((values == values.round()) & (values.abs() < 1e15)).all():
                originals[name] = values.cast(pl.Int64)
            else:
                originals[name] = values
        return originals
