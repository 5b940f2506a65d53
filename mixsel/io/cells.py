"""The data rows of an input, before its columns are parsed or given roles."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from attrs import evolve, field, frozen

from mixsel.errors import Note
from mixsel.model.arrays import Array
from mixsel.model.schema import ColumnType

if TYPE_CHECKING:
    import polars as pl


def locate_line(number: int, is_text_file: bool) -> Note:
    """The location "line `number`" of a text file, or "row `number`" of any other input."""
    if is_text_file:
        return Note("reader.line", number=number)
    return Note("reader.row", number=number)


def merge_encodings(encodings: Iterable[str]) -> str:
    """The encoding of a table whose parts have `encodings`. A part in ASCII counts as UTF-8."""
    others = set(encodings) - {"utf-8"}
    return others.pop() if len(others) == 1 else "utf-8"


@frozen(kw_only=True, eq=False, repr=False)
class Cells:
    """The data rows of a file or frame. Columns are text, unless the input declares their type."""

    frame: "pl.DataFrame"
    header: tuple[str, ...]
    """The column names as written. Those of `frame` are unique and never blank."""
    lines: Sequence[int]
    """The line or row number of each row in the input, from 1."""
    name: str = ""
    files: tuple[Path, ...] = ()
    named: bool = True
    """False if the input has no header."""
    preamble: Sequence[Sequence[Any]] = ()
    """The rows above the data, including the header."""
    notes: tuple[Note, ...] = ()
    separator: str | None = None
    """The field separator of a text file; None for any other input."""
    encoding: str = "utf-8"
    decimal: str | None = None
    """The decimal mark of the text columns that `frame` holds as numbers."""
    ragged_lines: Mapping[int, int] = field(factory=dict)
    """The cell count of each line that has too few or too many cells."""
    value_labels: Mapping[str, Mapping[str, str]] = field(factory=dict)
    """By column, the label that the input declares for each formatted value."""
    types: Mapping[str, ColumnType] = field(factory=dict)
    """The columns that the input declares as ordinal or nominal."""
    load_original: Callable[[], Mapping[str, Any]] | None = None
    """Loads the original cells if `frame` does not preserve them. It may return extra rows."""
    original_offset: int = 0
    """The index of the first row of `frame` in the result of `load_original`."""
    native: Any = None
    """The user's data frame, if the input was one."""
    row_locator: Callable[[int], Note] | None = None
    """Overrides `locate_row` where `lines` alone does not identify a row."""

    def __len__(self) -> int:
        return self.frame.height

    def locate_row(self, row: int) -> Note:
        """The location in the input of the row with this index, such as "line 14"."""
        if self.row_locator:
            return self.row_locator(row)
        return locate_line(self.lines[row], self.separator is not None)

    def get_original_columns(self) -> dict[str, Any]:
        """Each column as it was in the input: a Series, or a list of cells of mixed types."""
        if self.load_original is None:
            return self.frame.to_dict()
        rows = slice(self.original_offset, self.original_offset + len(self))
        return {name: column[rows] for name, column in self.load_original().items()}

    def slice_rows(self, start: int, stop: int) -> Self:
        return evolve(
            self,
            frame=self.frame[start:stop],
            lines=self.lines[start:stop],
            original_offset=self.original_offset + start,
        )

    def select_rows(self, indices: Sequence[int]) -> Self:
        return evolve(
            self,
            frame=self.frame[indices],
            lines=[self.lines[index] for index in indices],
            load_original=partial(_select_originals, self, indices),
            original_offset=0,
        )

    def add_notes(self, *notes: Note) -> Self:
        return evolve(self, notes=(*self.notes, *notes))


def _select_originals(cells: Cells, indices: Sequence[int]) -> dict[str, Any]:
    return {
        name: [column[index] for index in indices] if isinstance(column, list) else column[indices]
        for name, column in cells.get_original_columns().items()
    }


RawRows = Cells | Array
"""The result of a reader: Cells, or an integer or float64 array without column names."""
