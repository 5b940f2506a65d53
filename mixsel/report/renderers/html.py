"""A Document as an HTML fragment, styled by the class `mixsel` of `page/document.css`."""

import base64
import html
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, islice
from typing import Any

from mixsel.report.document import (
    Bar,
    Block,
    BulletList,
    Code,
    Details,
    Figure,
    Heading,
    Inline,
    Paragraph,
    Span,
    Table,
    iter_spans,
    resolve_blocks,
)
from mixsel.report.formatting import escape_control_codes

LAYOUT_WIDTH = 120
"""The width in characters for which responsive blocks are built."""
MAX_CELLS = 6000
"""A larger table is truncated."""
MAX_SVG_BYTES = 250_000
"""A larger figure is stored as PNG."""

_CSS = {
    "bold": "font-weight:600",
    "italic": "font-style:italic",
    "reference": "padding-left:2em;text-indent:-2em",
    "dim": "opacity:.65",
    "accent": "color:#5b8db3",
    "success": "color:#1a7f37",
    "warning": "color:#a66a00",
    "error": "color:#cc3311",
}


def render_html(blocks: Iterable[Block], prefer_matplotlib: bool = True) -> str:
    """Without `prefer_matplotlib`, matplotlib draws only the figures that have no other form."""
    fragments = []
    resolved = resolve_blocks(blocks, LAYOUT_WIDTH, expand=False)
    for is_figure, run in groupby(resolved, lambda block: isinstance(block, Figure)):
        markup = "\n".join(_render_block(block, prefer_matplotlib) for block in run)
        fragments.append(f"<div class=figures>{markup}</div>" if is_figure else markup)
    return "\n".join(fragments)


def escape_html(text: str) -> str:
    """`text` with its markup and control codes escaped."""
    return html.escape(escape_control_codes(text))


def _render_block(block: Block, prefer_matplotlib: bool) -> str:
    match block:
        case Heading(title, subtitle, level):
            small = f" <small>{escape_html(subtitle)}</small>" if subtitle else ""
            return f"<h{level}>{escape_html(title)}{small}</h{level}>"
        case Paragraph(content, style) if content:
            return f"<p{_render_style(style)}>{_render_inline(content)}</p>"
        case BulletList(items) if items:
            return f"<ul>{''.join(f'<li>{_render_inline(item)}</li>' for item in items)}</ul>"
        case Code(text, caption):
            return f"<p>{escape_html(caption)} <code>{escape_html(text)}</code></p>"
        case Table():
            return render_table(block)
        case Figure():
            return _render_figure(block, prefer_matplotlib)
        case Details(label, blocks, preview):
            body = render_html(blocks, prefer_matplotlib)
            details = f"<details><summary>{escape_html(label)}</summary>{body}</details>"
            return render_html(preview, prefer_matplotlib) + details
    return ""


def render_table(table: Table) -> str:
    """`table` and its note. Its classes stop a notebook from typesetting text between `$` signs."""

    def render_row(tag: str, cells: Sequence[Inline], style: str = "") -> str:
        markup = (
            f"<{tag}{' class=left' if side == 'l' else ''}>{_render_inline(cell)}</{tag}>"
            for side, cell in zip(table.alignment, cells, strict=True)
        )
        return f"<tr{_render_style(style)}>{''.join(markup)}</tr>"

    max_rows = max(MAX_CELLS // len(table.header), 1)
    header = f"<thead>{render_row('th', table.header)}</thead>" if table.has_header else ""
    body = "".join(render_row("td", *row) for row in islice(table.iter_rows(), max_rows))
    note = table.note
    if len(table.rows) > max_rows:
        note += f" These are the first {max_rows:,} of {len(table.rows):,} rows."
    markup = (
        f'<div class="scroll tex2jax_ignore mathjax_ignore"><table>{header}{body}</table></div>'
    )
    if not table.label:
        return markup + _render_block(Paragraph(note, "dim"), False)
    footnote = f"<p class=note><i>Note.</i> {escape_html(note.strip())}</p>" if note else ""
    return _render_exhibit(table.label, table.title, markup + footnote)


def _render_exhibit(label: str, title: str, markup: str) -> str:
    """A numbered table or figure under its caption."""
    caption = f"<b>{escape_html(label)}</b><br><i>{escape_html(title)}</i>"
    return f"<figure><figcaption>{caption}</figcaption>{markup}</figure>"


def _render_figure(figure: Figure, prefer_matplotlib: bool) -> str:
    if figure.draw_matplotlib and (prefer_matplotlib or not (figure.draw_html or figure.draw_text)):
        source = _encode_image(figure.draw_matplotlib)
        image = f'<img alt="Figure: {escape_html(figure.title)}" src="{source}">'
        title = figure.caption or figure.title
        return _render_exhibit(figure.label, title, image) if figure.label else image
    if figure.draw_html:
        return figure.draw_html()
    if figure.draw_text:
        lines = [[Span(figure.title, "bold"), Span(f"  {figure.subtitle}", "dim")]]
        text = "\n".join(map(_render_inline, [*lines, *figure.draw_text(figure.max_width)]))
        return f"<pre>{text}</pre>"
    return ""


def _encode_image(draw_figure: Callable[[], Any]) -> str:
    """A data URI, so that the image can be saved alone. The browser sets the text of an SVG."""
    from mixsel.report.plots.style import render_figure

    figure = draw_figure()
    subtype = "svg+xml"
    image = render_figure(figure, "svg", {"svg.fonttype": "none"})
    if len(image) > MAX_SVG_BYTES:
        subtype = "png"
        image = render_figure(figure, "png", {"savefig.dpi": 120})
    return f"data:image/{subtype};base64,{base64.b64encode(image).decode()}"


def _render_inline(content: Inline) -> str:
    fragments = []
    for span in iter_spans(content):
        if isinstance(span, Span):
            text = escape_html(span.text)
            style = _render_style(span.style)
            fragments.append(f"<span{style}>{text}</span>" if style else text)
        elif isinstance(span, Bar):
            width = f"width:{min(span.fraction, 1) * span.width / 2:.1f}em"
            fragments.append(f"<i class=bar{_render_style(span.style, width)}></i>")
        else:
            fragments.append("<br>")
    return "".join(fragments)


def _render_style(style: str, *extra_rules: str) -> str:
    """The `style` attribute. Unknown style names are ignored, so they cannot inject markup."""
    rules = list(extra_rules)
    for name in style.split():
        if name in _CSS:
            rules.append(_CSS[name])
        elif re.fullmatch("#[0-9a-fA-F]{6}", name):
            rules.append(f"color:{name}")
    return f' style="{";".join(rules)}"' if rules else ""
