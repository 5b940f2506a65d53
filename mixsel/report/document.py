"""The content of a report, independent of its output format.

All text is plain text: the renderers escape markup and control codes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from attrs import field, frozen

from mixsel.model import Naming
from mixsel.report.formatting import truncate_text
from mixsel.report.palette import colour

if TYPE_CHECKING:
    import matplotlib.figure


@frozen
class Span:
    """Text in one style."""

    text: str
    style: str = ""
    """"bold", "italic", "dim", "accent", "success", "warning", "error" or a colour "#rrggbb".
    Several styles are separated by spaces."""


@frozen
class Bar:
    """A horizontal bar that fills `fraction` of `width` characters."""

    fraction: float
    width: int = 20
    style: str = "accent"


@frozen
class LineBreak:
    """A line break inside a paragraph or a cell. A newline in text is escaped."""


Inline = str | Span | Bar | LineBreak | Sequence["Inline"]
"""The content of a paragraph, list item or cell. A sequence is concatenated."""


@frozen
class Heading:
    """A heading: `level` 1 for the report, 2 for a section and 3 inside a section."""

    title: str
    subtitle: str = ""
    level: int = 2


@frozen
class Paragraph:
    """Wrapped text. An empty paragraph is a blank line in the terminal."""

    content: Inline
    style: str = ""


@frozen
class BulletList:
    """An unordered list."""

    items: Sequence[Inline]


@frozen
class Code:
    """One line to copy into a shell, never wrapped, after an optional `caption`."""

    text: str
    caption: str = ""


@frozen
class Table:
    """Rows of cells. A short row is padded, and an all-empty `header` is not shown."""

    header: Sequence[Inline]
    rows: Sequence[Sequence[Inline]]
    key_count: int = field(default=1, kw_only=True)
    """The number of leading columns that identify a row. The terminal splits a table that is too
    wide and repeats these columns; with 0, it wraps the cells instead."""
    alignment: str = field(kw_only=True)
    """"l" or "r" for each column. By default, only the key columns are left-aligned."""
    row_styles: Sequence[str] = field(default=(), kw_only=True)
    note: str = field(default="", kw_only=True)
    """A footnote below the table."""
    label: str = field(default="", kw_only=True)
    """Such as "Table 1". The write-up sets it and `title`."""
    title: str = field(default="", kw_only=True)

    @alignment.default
    def _build_alignment(self) -> str:
        return ("l" * self.key_count).ljust(len(self.header), "r")

    @property
    def has_header(self) -> bool:
        return any(map(get_plain_text, self.header))

    def iter_rows(self) -> Iterator[tuple[list[Inline], str]]:
        """Each row, padded to the length of the header, and its style."""
        for index, row in enumerate(self.rows):
            padding = [""] * (len(self.header) - len(row))
            yield [*row, *padding], self.row_styles[index] if self.row_styles else ""


@frozen
class Figure:
    """A figure in one or more forms, drawn on demand. A format without a usable form omits it."""

    title: str
    subtitle: str = ""
    draw_text: Callable[[int], Sequence[Inline]] | None = field(default=None, kw_only=True)
    """Returns lines of at most the given number of characters."""
    draw_matplotlib: "Callable[[], matplotlib.figure.Figure] | None" = field(
        default=None, kw_only=True
    )
    draw_html: Callable[[], str] | None = field(default=None, kw_only=True)
    """Returns markup such as inline SVG. It is inserted as it is, so it must escape its text."""
    min_width: int = field(default=35, kw_only=True)
    """In characters. The terminal puts consecutive figures side by side if each gets this much."""
    max_width: int = field(default=72, kw_only=True)
    caption: str = field(default="", kw_only=True)
    """The title in the write-up, if it needs a fuller one."""
    label: str = field(default="", kw_only=True)
    """Such as "Figure 1". The write-up sets it."""


@frozen
class Details:
    """`blocks`, which HTML collapses under `label` and precedes with the shorter `preview`."""

    label: str
    blocks: Sequence["Block"]
    preview: Sequence["Block"] = ()


@frozen
class Responsive:
    """Blocks that depend on the available width: `build_blocks` receives it in characters."""

    build_blocks: Callable[[int], Iterable["Block"]]


Block = Heading | Paragraph | BulletList | Code | Table | Figure | Details | Responsive


def _convert_blocks(blocks: Iterable[Block]) -> tuple[Block, ...]:
    blocks = tuple(blocks)
    for block in blocks:
        if not isinstance(block, Block):
            raise TypeError(f"A Document holds blocks such as Paragraph, not {block!r}")
    return blocks


@frozen
class Document:
    """A sequence of blocks. `Document()` is empty, and `Document([*a, *b])` concatenates."""

    blocks: tuple[Block, ...] = field(default=(), converter=_convert_blocks)

    def __iter__(self) -> Iterator[Block]:
        return iter(self.blocks)

    def __len__(self) -> int:
        return len(self.blocks)


def format_cluster_label(cluster: int, naming: Naming, max_width: int = 40) -> Inline:
    """The name or number of `cluster` after a dot in its colour. Pass `result.naming`."""
    name = truncate_text(naming.format_name(cluster), max_width)
    return Span("●", colour(cluster)), Span(f" {name}", "bold")


def iter_spans(content: Inline) -> Iterator[Span | Bar | LineBreak]:
    """Flatten `content`. A plain string becomes an unstyled Span."""
    if isinstance(content, Span | Bar | LineBreak):
        yield content
    elif isinstance(content, str) or not isinstance(content, Sequence):
        yield Span(str(content))
    else:
        for item in content:
            yield from iter_spans(item)


def get_plain_text(content: Inline) -> str:
    """The unescaped text of `content`, without styles or bars."""
    return "".join(
        span.text if isinstance(span, Span) else " "
        for span in iter_spans(content)
        if not isinstance(span, Bar)
    )


def resolve_blocks(blocks: Iterable[Block], width: int, expand: bool = True) -> Iterator[Block]:
    """Build each Responsive block for `width` and, with `expand`, unwrap each Details block."""
    for block in blocks:
        if isinstance(block, Responsive):
            yield from resolve_blocks(block.build_blocks(width), width, expand)
        elif isinstance(block, Details) and expand:
            yield from resolve_blocks(block.blocks, width)
        else:
            yield block
