"""The renderers, on documents that contain no statistics."""

import html
import re

import pytest

from mixsel.report.document import (
    Bar,
    BulletList,
    Code,
    Details,
    Document,
    Figure,
    Heading,
    LineBreak,
    Paragraph,
    Responsive,
    Span,
    Table,
)
from mixsel.report.renderers.html import MAX_CELLS, render_html
from mixsel.report.renderers.latex import render_latex
from mixsel.report.renderers.markdown import render_markdown
from mixsel.report.renderers.terminal import render_text

DOCUMENT = Document(
    [
        Heading("Title", level=1),
        BulletList(["one", ("t", Span("wo", "bold"))]),
        Heading("Section", "subtitle"),
        Table(["name", "value"], [["a", "-1.5"], ["b"]], note="A note."),
        Details("More", [Paragraph("Full.")], preview=[Paragraph("Brief.")]),
        Code("--flag a,b", "Try:"),
    ]
)


def test_terminal_layout():
    assert render_text(DOCUMENT, 24).splitlines() == [
        "Title",
        "· one",
        "· two",
        "",
        "Section  subtitle ──────",
        "name  value",
        "a      -1.5",
        "b",
        "A note.",
        "Full.",
        "  Try:",
        "  --flag a,b",
    ]


def test_markdown_layout():
    assert render_markdown(DOCUMENT).split("\n\n") == [
        "# Title",
        "- one\n- two",
        "## Section (subtitle)",
        "| name | value |\n| ---- | ----: |\n| a    |  -1.5 |\n| b    |       |",
        "A note.",
        "Full.",
        "Try:",
        "```\n--flag a,b\n```\n",
    ]


def test_latex_layout():
    latex = render_latex(DOCUMENT)
    for line in (r"\subsection*{Section (subtitle)}", r"\item two", r"a & $-$1.5 \\"):
        assert line in latex.splitlines()
    assert r"\texttt{-{}-flag a,b}" in latex
    assert re.findall(r"\\begin{(\w+)}", latex) == ["itemize", "table", "tabular"]


def test_html_collapses_details_after_preview():
    expected = "<p>Brief.</p><details><summary>More</summary><p>Full.</p></details>"
    assert expected in render_html(DOCUMENT)


@pytest.mark.parametrize(
    ("render", "expected"),
    [
        (lambda document: render_text(document, 200), r"<b>[red]$_\x1b"),
        (render_html, html.escape(r"<b>[red]$_\x1b")),
        (render_markdown, r"\<b\>\[red\]\$\_\\x1b"),
        (render_latex, r"\textless{}b\textgreater{}{[}red{]}\$\_\textbackslash{}x1b"),
    ],
)
def test_text_is_escaped_in_every_block(render, expected):
    text = "<b>[red]$_\x1b"
    blocks = [
        Heading(text, text),
        Paragraph(Span(text, "bold")),
        BulletList([text]),
        Table([text], [[text]], note=text),
    ]
    assert render(Document(blocks)).count(expected) == 7


@pytest.mark.parametrize(("text", "expected"), [("# a", r"\# a"), ("1. a", r"1\. a")])
def test_markdown_paragraph_starts_no_other_block(text, expected):
    assert render_markdown([Paragraph(text)]) == f"{expected}\n"


def test_html_ignores_unknown_style():
    assert render_html([Paragraph(Span("a", '"><script>'))]) == "<p>a</p>"


def test_html_truncates_large_table():
    markup = render_html([Table(["a", "b"], [["1", "2"]] * MAX_CELLS)])
    assert markup.count("<td") == MAX_CELLS
    assert f"first {MAX_CELLS // 2:,} of {MAX_CELLS:,} rows" in markup


def test_wide_table_repeats_key_columns():
    table = Table(["id", "first", "second"], [["x", "1", "2"]])
    assert render_text(Document([table]), 12) == "id  first\nx       1\n\nid  second\nx        2\n"


def test_bar_and_line_break():
    document = Document([Paragraph([Bar(0.5, width=5), "|", LineBreak(), "next"])])
    assert render_text(document) == "━━╸  |\nnext\n"


def test_responsive_block_receives_width():
    document = Document([Responsive(lambda width: [Paragraph(str(width))])])
    assert render_text(document, 33) == "33\n"


@pytest.mark.parametrize(
    ("width", "expected"), [(20, "aaaaaaaaaa   aaaaaaa"), (12, "aaaaaaaaaa")], ids=["row", "column"]
)
def test_figures_share_row_if_they_fit(width, expected):
    figure = Figure("F", draw_text=lambda width: ["a" * width], min_width=6, max_width=10)
    text = render_text(Document([figure, Figure("no text form"), figure]), width)
    assert text.splitlines()[1] == expected
    assert text.count("F") == 2


def test_document_rejects_plain_string():
    with pytest.raises(TypeError):
        Document(["text"])
