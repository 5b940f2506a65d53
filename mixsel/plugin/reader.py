"""The reader: a part that turns one input format into columns."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, Protocol

from attrs import field, frozen

from mixsel.errors import Note
from mixsel.model.part import Part


@frozen(kw_only=True, eq=False)
class ReaderInput:
    """A file, standard input or Python object that is offered to each reader."""

    name: str = ""
    """The file's name without its directory or any compression suffix."""
    path: Path | None = None
    """The file on disk, if there is one and it is not compressed."""
    head: bytes = b""
    """The first bytes of the decompressed content."""
    open_content: Callable[[], BinaryIO] | None = None
    """Opens the decompressed content. None for a Python object."""
    value: Any = None
    """The Python object, if the input is not a file."""
    settings: Mapping[str, Any] = field(factory=dict)
    """The user's reader keywords, such as `sheet` and `encoding`."""

    def open(self) -> BinaryIO:
        """Open the decompressed content of a file."""
        if self.open_content is None:
            raise TypeError("The input is a Python object, which has no content: use `value`.")
        return self.open_content()

    def read_content(self, size: int = -1) -> bytes:
        """The decompressed content of a file: all of it, or the first `size` bytes."""
        with self.open() as stream:
            return stream.read(size)


class NamedMatrix(NamedTuple):
    """A dense or sparse matrix (rows, columns), and the names of its columns."""

    values: Any
    columns: Sequence[str]


@frozen(kw_only=True, eq=False)
class AnnotatedData:
    """A reader's result for a format that declares which values are the indicators."""

    columns: Any
    """A frame or a mapping of columns. Beside `matrices`, they are metadata."""
    indicators: Sequence[str] = ()
    """Those of `columns` to cluster by default. If it is empty, they are inferred."""
    exclusions: Mapping[str, Note] = field(factory=dict)
    """The reason why a column is not among `indicators`."""
    matrices: Mapping[str, NamedMatrix] = field(factory=dict)
    """The first is clustered, unless the user's `columns` names another key."""
    transforms: Mapping[str, str] = field(factory=dict)
    """The default transform of a column, such as "asinh:5"."""
    notes: Sequence[Note] = ()
    writers: Mapping[str, Callable[[Path, Mapping[str, Any]], None]] = field(factory=dict)
    """By suffix, a function that writes the input to a path, with the given label columns."""


class Reader(Part, Protocol):
    """Reads one input format. Plugins' readers are asked before the built-in ones."""

    kind: ClassVar[str] = "reader"

    def can_read(self, source: ReaderInput) -> bool:
        """Whether `source` has this format, judged by its name, head or value."""

    def read_columns(self, source: ReaderInput) -> Any:
        """A pandas, polars or pyarrow frame, a mapping of columns, a matrix, or AnnotatedData."""
