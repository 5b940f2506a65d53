"""A Document as a Word file, with tables and figures in APA style (7th edition)."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import docx
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Inches, Pt, RGBColor
from rich.cells import cell_len

from mixsel.report.document import (
    Block,
    BulletList,
    Code,
    Figure,
    Heading,
    Inline,
    LineBreak,
    Paragraph,
    Span,
    Table,
    get_plain_text,
    iter_spans,
    resolve_blocks,
)
from mixsel.report.formatting import escape_control_codes
from mixsel.report.plots.style import render_figure

FONT = "Times New Roman"
TEXT_WIDTH = 6.25
"""In inches. It fits Letter and A4 paper with margins of one inch."""
MAX_FIGURE_HEIGHT = 7.5
FIGURE_SCALE = 0.85
"""Two figures of the usual size then fit on a page."""
LAYOUT_WIDTH = 96
TABLE_FONT_SIZES = (10, 9, 8)
"""In points. A table that is too wide at the last is divided, and repeats its key columns."""
CHARACTER_WIDTH = 0.52
"""In ems: a little more than a digit of FONT."""
FALLBACK_CHARACTER_WIDTH = 0.7
"""Of a bold digit of DejaVu Serif, which replaces FONT where that is not installed."""
CELL_PADDING = 0.04
"""In inches, on each side."""
MAX_UNWRAPPED_CHARACTERS = 24
MAX_UNBROKEN_ROWS = 30
MAX_CELLS = 6000
"""A larger table is truncated."""

_HEADING_STYLES = {1: "Title", 2: "Heading 1", 3: "Heading 2"}
_RULE = '<w:{} w:val="single" w:sz="6" w:space="0" w:color="000000"/>'


def render_docx(blocks: Iterable[Block]) -> bytes:
    """The bytes of the file. Text is stored as text, never as a field or a link."""
    document = _create_document()
    for block in resolve_blocks(blocks, LAYOUT_WIDTH):
        match block:
            case Heading(title, subtitle, level):
                text = f"{title} ({subtitle})" if subtitle else title
                _add_paragraph(document, text, _HEADING_STYLES[min(level, 3)])
            case Paragraph(content, style) if content:
                _add_paragraph(document, content, "Reference" if style == "reference" else "Normal")
            case BulletList(items):
                for item in items:
                    _add_paragraph(document, item, "List Bullet")
            case Code(text, caption):
                _add_paragraph(document, f"{caption} {text}".strip(), "Normal")
            case Table() if block.rows:
                _add_table(document, block)
            case Figure() if block.draw_matplotlib:
                _add_figure(document, block)
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def _create_document() -> Any:
    document: Any = docx.Document()
    properties = document.core_properties
    properties.author = ""
    properties.comments = ""
    for section in document.sections:
        section.left_margin = Inches(1)
        section.right_margin = Inches(1)
    styles = document.styles
    for name in ("Reference", "Table Note", *map(_format_style_name, TABLE_FONT_SIZES)):
        styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
    # The size in points, and the space before and after.
    formats = {
        "Normal": (12, 0, 8),
        "Title": (14, 0, 12),
        "Heading 1": (12, 18, 6),
        "Heading 2": (12, 14, 4),
        "Caption": (12, 14, 4),
        "Table Note": (10, 4, 10),
        **{_format_style_name(size): (size, 1, 1) for size in TABLE_FONT_SIZES},
    }
    for name, (size, before, after) in formats.items():
        style = styles[name]
        for element in style.element.xpath(".//w:rFonts | .//w:pBdr | w:rPr/w:spacing"):
            element.getparent().remove(element)  # the template's theme fonts and title border
        style.font.name = FONT
        style.font.size = Pt(size)
        style.font.color.rgb = RGBColor(0, 0, 0)
        style.font.bold = name in _HEADING_STYLES.values()
        style.paragraph_format.space_before = Pt(before)
        style.paragraph_format.space_after = Pt(after)
        style.paragraph_format.line_spacing = 1.15 if name == "Normal" else 1.0
    for name in ("Title", "Heading 1"):
        styles[name].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    styles["Caption"].paragraph_format.keep_with_next = True
    styles["Reference"].paragraph_format.left_indent = Inches(0.5)
    styles["Reference"].paragraph_format.first_line_indent = Inches(-0.5)
    return document


def _format_style_name(size: int) -> str:
    return f"Table Text {size}"


def _add_paragraph(document: Any, content: Inline, style: str) -> Any:
    paragraph = document.add_paragraph(style=style)
    _add_runs(paragraph, content)
    return paragraph


def _add_runs(paragraph: Any, content: Inline, row_style: str = "") -> None:
    """Bars and colours, except that of a cluster's dot, have no place in print."""
    for span in iter_spans(content):
        if isinstance(span, LineBreak):
            paragraph.add_run().add_break()
        elif isinstance(span, Span) and span.text:
            run = paragraph.add_run(escape_control_codes(span.text))
            for name in f"{row_style} {span.style}".split():
                if name in ("bold", "italic"):
                    setattr(run, name, True)
                elif re.fullmatch("#[0-9a-fA-F]{6}", name):
                    run.font.color.rgb = RGBColor.from_string(name[1:].upper())


def _add_caption(document: Any, label: str, title: str) -> None:
    if label:
        content: Inline = [Span(label, "bold"), LineBreak(), Span(title, "italic")]
        _add_paragraph(document, content, "Caption")


def _add_figure(document: Any, figure: Figure) -> None:
    assert figure.draw_matplotlib
    _add_caption(document, figure.label, figure.caption or figure.title)
    drawing = figure.draw_matplotlib()
    width, height = drawing.get_size_inches()
    scale = min(FIGURE_SCALE, TEXT_WIDTH / width, MAX_FIGURE_HEIGHT / height)
    image = io.BytesIO(render_figure(drawing, "png", {"savefig.dpi": 300 * scale}))
    picture = document.add_paragraph().add_run().add_picture(image, Inches(width * scale))
    picture._inline.docPr.set("descr", escape_control_codes(figure.title))


def _add_table(document: Any, table: Table) -> None:
    """Horizontal rules above, below and under the header, and no others."""
    max_rows = max(MAX_CELLS // len(table.header), 1)
    rows = list(table.iter_rows())[:max_rows]
    note = table.note
    if len(table.rows) > max_rows:
        note += f" These are the first {max_rows:,} of {len(table.rows):,} rows."
    lengths = [
        _count_characters(heading, [cells[j] for cells, _ in rows])
        for j, heading in enumerate(table.header)
    ]
    capacity = 72 * (TEXT_WIDTH - 2 * CELL_PADDING * len(lengths)) / FALLBACK_CHARACTER_WIDTH
    size = next((s for s in TABLE_FONT_SIZES if s * sum(lengths) <= capacity), TABLE_FONT_SIZES[-1])
    widths = [length * CHARACTER_WIDTH * size / 72 + 2 * CELL_PADDING for length in lengths]
    header = [(list(table.header), "")] if table.has_header else []
    for part, indices in enumerate(_divide_columns(widths, table.key_count)):
        label = f"{table.label} (continued)" if part and table.label else table.label
        _add_caption(document, label, table.title)
        stretch = TEXT_WIDTH / sum(widths[j] for j in indices)
        grid = document.add_table(0, len(indices))
        grid.autofit = False
        _format_grid(grid)
        for column, j in zip(grid.columns, indices, strict=True):
            column.width = Inches(widths[j] * stretch)
        style_id = document.styles[_format_style_name(size)].style_id
        for i, (cells, row_style) in enumerate([*header, *rows]):
            row = grid.add_row()
            is_header = i < len(header)
            _format_row(row, is_header)
            for cell, j in zip(row.cells, indices, strict=True):
                (paragraph,) = cell.paragraphs
                paragraph._p.style = style_id  # a lookup by name is slow
                if table.alignment[j] == "r":
                    paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
                if is_header or len(rows) <= MAX_UNBROKEN_ROWS:
                    paragraph.paragraph_format.keep_with_next = True
                _add_runs(paragraph, cells[j], row_style)
    _add_paragraph(
        document, (Span("Note.", "italic"), f" {note.strip()}") if note else "", "Table Note"
    )


def _count_characters(heading: Inline, cells: Sequence[Inline]) -> int:
    """The width of a column, in which the heading and long texts wrap; 0 if it has no text."""
    length = max(cell_len(get_plain_text(cell).strip()) for cell in cells)
    word_lengths = map(cell_len, get_plain_text(heading).split())
    if not get_plain_text(heading):
        return length
    return length and min(max([length, *(n + 1 for n in word_lengths)]), MAX_UNWRAPPED_CHARACTERS)


def _divide_columns(widths: Sequence[float], key_count: int) -> Iterator[list[int]]:
    """The column indices of each part that fits the page. Each part starts with the keys."""
    shown = [j for j, width in enumerate(widths) if width > 2 * CELL_PADDING] or [0]
    keys = [j for j in shown if j < key_count]
    indices = list(keys)
    for j in shown[len(keys) :]:
        if len(indices) > len(keys) and sum(widths[i] for i in [*indices, j]) > TEXT_WIDTH:
            yield indices
            indices = list(keys)
        indices.append(j)
    yield indices


def _format_grid(grid: Any) -> None:
    """The schema fixes the order of a table's properties."""
    padding = f'w:w="{Inches(CELL_PADDING).twips}" w:type="dxa"'
    borders = _RULE.format("top") + _RULE.format("bottom")
    layout = grid._tbl.tblPr.find(qn("w:tblLayout"))
    layout.addprevious(_parse_element("tblBorders", borders))
    layout.addnext(_parse_element("tblCellMar", f"<w:left {padding}/><w:right {padding}/>"))


def _format_row(row: Any, is_header: bool) -> None:
    properties = row._tr.get_or_add_trPr()
    properties.append(_parse_element("cantSplit"))
    if is_header:
        properties.append(_parse_element("tblHeader"))  # repeated on every page
        for cell in row.cells:
            cell._tc.get_or_add_tcPr().append(_parse_element("tcBorders", _RULE.format("bottom")))


def _parse_element(tag: str, content: str = "") -> Any:
    return parse_xml(f"<w:{tag} {nsdecls('w')}>{content}</w:{tag}>")
