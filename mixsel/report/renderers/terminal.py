"""A Document on a terminal, or as plain text."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import rich.table
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text

from mixsel.report.document import (
    Bar,
    Block,
    BulletList,
    Code,
    Document,
    Figure,
    Heading,
    Inline,
    Paragraph,
    Span,
    Table,
    iter_spans,
    resolve_blocks,
)
from mixsel.report.formatting import escape_control_codes, truncate_text

DEFAULT_WIDTH = 80
COLUMN_GAP = 2
FIGURE_GAP = 3

_HARD_SPACE = "\xa0"
"""Replaces the trailing spaces of a cell, which rich would strip before it aligns the cell."""
_STYLES = {"accent": "cyan", "success": "green", "warning": "yellow", "error": "red"}
_ASCII = str.maketrans("↑─━╸│┬┼┘┤└┐●▸·±…⋮▁▂▃▄▅▆▇█Δ≈", "^-=-|++++++*>-~.:..::####d~") | {
    0x2800 + dots: "." if dots.bit_count() < 3 else ":" for dots in range(1, 256)
}


class _Console(Console):
    """Strips trailing spaces, and draws in ASCII if the output encoding is not Unicode."""

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        is_unicode = self.encoding.startswith("utf")
        pending_spaces = ""
        for segment in super().render(renderable, options):
            text = segment.text if is_unicode else segment.text.translate(_ASCII)
            text = re.sub(" +\n", "\n", text.replace(_HARD_SPACE, " "))
            if body := text.rstrip(" "):
                if pending_spaces and not body.startswith("\n"):
                    yield Segment(pending_spaces)
                yield segment._replace(text=body)
                pending_spaces = ""
            pending_spaces += text[len(body) :]
        if pending_spaces:
            yield Segment(pending_spaces)


def make_console(**options: Any) -> Console:
    """A rich console that treats a string as plain text: no markup, emoji or highlighting."""
    return _Console(markup=False, emoji=False, highlight=False, **options)


def render_text(document: Document, width: int = DEFAULT_WIDTH) -> str:
    """`document` as plain Unicode text, whatever the terminal or locale."""
    buffer = io.StringIO()
    console = make_console(file=buffer, width=width, color_system=None, force_jupyter=False)
    print_document(document, console)
    return buffer.getvalue()


def print_document(document: Document, console: Console, max_width: int | None = None) -> None:
    """Print `document` at the width of `console`, or at `max_width` if that is smaller."""
    width = min(console.width, max_width or console.width)
    previous: Block | list[Figure] | None = None
    with console:  # buffers the output, so that it is written at once
        for block in _group_figures(resolve_blocks(document, width), width):
            if previous is not None and _needs_blank_line(previous, block):
                console.print()
            console.print(_render_block(block, width), width=width)
            if isinstance(block, Code):
                console.print(f"  {escape_control_codes(block.text)}", soft_wrap=True)
            previous = block


def _needs_blank_line(previous: Block | list[Figure], block: Block | list[Figure]) -> bool:
    if isinstance(block, Heading):
        return block.level < 3
    return isinstance(block, list) or (isinstance(previous, Table) and isinstance(block, Table))


def _group_figures(blocks: Iterable[Block], width: int) -> Iterator[Block | list[Figure]]:
    """Replace consecutive figures with the rows in which they fit side by side."""
    for is_figure, run in groupby(blocks, lambda block: isinstance(block, Figure)):
        if not is_figure:
            yield from run
            continue
        figures = [block for block in run if isinstance(block, Figure) and block.draw_text]
        widths = [figure.min_width + FIGURE_GAP for figure in figures]
        for indices in split_by_width(widths, width + FIGURE_GAP):
            yield [figures[index] for index in indices]


def split_by_width(widths: Sequence[int], max_width: int) -> list[list[int]]:
    """Split the indices of `widths` into non-empty runs whose widths sum to at most `max_width`."""
    runs: list[list[int]] = []
    remaining = 0
    for index, width in enumerate(widths):
        if not runs or width > remaining:
            runs.append([])
            remaining = max_width
        runs[-1].append(index)
        remaining -= width
    return runs


def _render_block(block: Block | list[Figure], width: int) -> RenderableType:
    match block:
        case Heading():
            return _render_heading(block, width)
        case Paragraph(content, style):
            return _render_inline(content, style)
        case BulletList(items):
            columns = rich.table.Column(style="dim"), rich.table.Column(overflow="fold")
            grid = rich.table.Table.grid(*columns, padding=(0, 1))
            for item in items:
                grid.add_row("·", _render_inline(item))
            return grid if items else Group()
        case Code(caption=caption) if caption:
            return Padding(_render_inline(caption, "dim"), (0, 0, 0, 2))
        case Table():
            return Group(*_render_table(block, width))
        case list():
            return _render_figures(block, width)
    return Group()


def _render_heading(heading: Heading, width: int) -> Text:
    line = _render_inline([Span(heading.title, "bold")])
    if heading.subtitle:
        line.append(f"  {escape_control_codes(heading.subtitle)}", "dim")
    if heading.level == 2 and (rule_width := width - line.cell_len - 1) > 0:
        line.append(f" {'─' * rule_width}", "dim")
    return line


def _render_figures(figures: list[Figure], width: int) -> RenderableType:
    """Figures side by side. Width beyond the minimums goes to the first that can use it."""
    extra_width = width + FIGURE_GAP - sum(figure.min_width + FIGURE_GAP for figure in figures)
    grid = rich.table.Table.grid()
    cells: list[RenderableType] = []
    for figure in figures:
        assert figure.draw_text is not None
        figure_width = min(figure.max_width, figure.min_width + extra_width)
        extra_width -= figure_width - figure.min_width
        if cells:
            grid.add_column(width=FIGURE_GAP)
            cells.append("")
        grid.add_column(width=figure_width)
        subtitle = truncate_text(figure.subtitle, max(figure_width - len(figure.title) - 4, 3))
        heading = _render_heading(Heading(figure.title, subtitle), figure_width)
        cells.append(Group(heading, *map(_render_inline, figure.draw_text(figure_width))))
    grid.add_row(*cells)
    return grid


def _render_table(table: Table, width: int) -> Iterator[RenderableType]:
    """The table in as many groups of columns as `width` requires, and then its note."""
    header = [_render_cell(cell, "dim" if isinstance(cell, str) else "") for cell in table.header]
    rows = [([_render_cell(cell) for cell in row], style) for row, style in table.iter_rows()]
    widths = [
        COLUMN_GAP + max(line.cell_len for cell in column for line in cell.split())
        for column in zip(header, *(cells for cells, _ in rows), strict=True)
    ]
    key_count = table.key_count or len(header)
    groups = split_by_width(widths[key_count:], width + COLUMN_GAP - sum(widths[:key_count]))
    for number, group in enumerate(groups or [[]]):
        indices = [*range(key_count), *(key_count + index for index in group)]
        grid = rich.table.Table(
            box=None, pad_edge=False, header_style="", show_header=table.has_header
        )
        for j in indices:
            justify: Any = "left" if table.alignment[j] == "l" else "right"
            grid.add_column(header[j], justify=justify, overflow="fold")
        for cells, style in rows:
            grid.add_row(*(cells[j] for j in indices), style=_translate_style(style))
        if number:
            yield ""
        yield grid
    if table.note:
        yield _render_inline(table.note, "dim")


def _render_cell(content: Inline, style: str = "") -> Text:
    text = _render_inline(content, style)
    text.plain = text.plain.rstrip(" ").ljust(len(text), _HARD_SPACE)
    return text


def _render_inline(content: Inline, style: str = "") -> Text:
    text = Text(style=_translate_style(style))
    for span in iter_spans(content):
        if isinstance(span, Span):
            text.append(escape_control_codes(span.text), _translate_style(span.style))
        elif isinstance(span, Bar):
            full, half = divmod(math.ceil(2 * span.width * min(max(span.fraction, 0), 1)), 2)
            text.append(("━" * full + "╸" * half).ljust(span.width), _translate_style(span.style))
        else:
            text.append("\n")
    return text


def _translate_style(style: str) -> str:
    return " ".join(_STYLES.get(name, name) for name in style.split())
