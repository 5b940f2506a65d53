"""A Document as GitHub-flavoured Markdown. Styles and bars are dropped."""

import re
from collections.abc import Iterable

from mixsel.report.document import (
    Block,
    BulletList,
    Code,
    Figure,
    Heading,
    Inline,
    Paragraph,
    Table,
    get_plain_text,
    resolve_blocks,
)
from mixsel.report.formatting import escape_control_codes

LAYOUT_WIDTH = 100
"""The width in characters for which responsive blocks are built."""

_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&@]|:(?=\S)|(?<=www)\.")
_BLOCK_MARKER = re.compile(r"^(\d+(?=[.)]\s)|(?=[#+=-]))")


def render_markdown(blocks: Iterable[Block]) -> str:
    """A figure appears in its character form, if it has one."""
    fragments = map(_render_block, resolve_blocks(blocks, LAYOUT_WIDTH))
    return "\n\n".join(filter(None, fragments)) + "\n"


def _render_block(block: Block) -> str:
    match block:
        case Heading(title, subtitle, level):
            return f"{'#' * level} {_escape_text(f'{title} ({subtitle})' if subtitle else title)}"
        case Paragraph(content):
            return _render_paragraph(content)
        case BulletList(items):
            return "\n".join(f"- {_render_paragraph(item)}" for item in items)
        case Code(text, caption):
            return f"{_render_paragraph(caption)}\n\n{_render_code([text])}".lstrip()
        case Table():
            return f"{_render_table(block)}\n\n{_render_paragraph(block.note)}".rstrip()
        case Figure(title, subtitle) if block.draw_text:
            heading = _render_block(Heading(title, subtitle))
            return f"{heading}\n\n{_render_code(block.draw_text(block.max_width))}"
    return ""


def _render_table(table: Table) -> str:
    rows = [table.header, *(row for row, _ in table.iter_rows())]
    columns = []
    for side, cells in zip(table.alignment, zip(*rows, strict=True), strict=True):
        texts = [_escape_text(cell) for cell in cells]
        width = max(3, *map(len, texts))
        header, *body = (text.ljust(width) if side == "l" else text.rjust(width) for text in texts)
        columns.append([header, "-" * width if side == "l" else ":".rjust(width, "-"), *body])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def _render_code(lines: Iterable[Inline]) -> str:
    text = "\n".join(escape_control_codes(get_plain_text(line)).rstrip() for line in lines)
    fence = max(["``", *re.findall("`+", text)], key=len) + "`"
    return f"{fence}\n{text}\n{fence}"


def _render_paragraph(content: Inline) -> str:
    """Escaped text that cannot start a heading, a list or a code block."""
    return _BLOCK_MARKER.sub(r"\1\\", _escape_text(content).strip())


def _escape_text(content: Inline) -> str:
    return _MARKUP.sub(r"\\\g<0>", escape_control_codes(get_plain_text(content)))
