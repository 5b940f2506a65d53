"""A Document as a LaTeX fragment to `\\input`. Tables need the packages booktabs and graphicx."""

import re
from collections.abc import Iterable

from mixsel.report.document import (
    Block,
    BulletList,
    Code,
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

_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "#$%&_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # these would be read as options of \\
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "Δ": r"$\Delta$",
        "≈": r"$\approx$",
        "●": r"$\bullet$",
        "▸": r"$\triangleright$",
        "⋮": r"$\vdots$",
    }
)


def render_latex(blocks: Iterable[Block]) -> str:
    """Styles, bars and figures are dropped."""
    fragments = map(_render_block, resolve_blocks(blocks, LAYOUT_WIDTH))
    return "\n\n".join(filter(None, fragments)) + "\n"


def _render_block(block: Block) -> str:
    match block:
        case Heading(title, subtitle, level):
            text = _escape_text(f"{title} ({subtitle})" if subtitle else title)
            return rf"\{'sub' * (level - 1)}section*{{{text}}}"
        case Paragraph(content):
            return _escape_text(content)
        case BulletList(items) if items:
            lines = (rf"\item {_escape_text(item)}" for item in items)
            return "\n".join([r"\begin{itemize}", *lines, r"\end{itemize}"])
        case Code(text, caption):
            return rf"{_escape_text(caption)} \texttt{{{_escape_text(text)}}}"
        case Table():
            return render_table(block)
    return ""


def render_table(table: Table, caption: str = "") -> str:
    """A `table` environment, scaled down if it is wider than the line."""
    rows = [table.header, *(row for row, _ in table.iter_rows())]
    header, *body = (" & ".join(map(_escape_text, row)) + r" \\" for row in rows)
    lines = [
        r"% \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering",
        *([rf"\caption{{{_escape_text(caption)}}}"] if caption else []),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{table.alignment}}}",
        r"\toprule",
        *([header, r"\midrule"] if table.has_header else []),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip{{\footnotesize\raggedright {_escape_text(table.note)}\par}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _escape_text(content: Inline) -> str:
    text = escape_control_codes(get_plain_text(content))
    if re.fullmatch(r"-[\d,.]+", text):
        return f"$-${text[1:]}"
    return re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))
