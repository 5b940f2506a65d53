"""The report as one HTML file that works offline, and as a notebook's display."""

import json
from importlib.resources import files
from string import Template

from mixsel.analysis.anonymisation import anonymise_figures
from mixsel.engine.clustering import Clustering
from mixsel.io.writers.files import FilePath, check_output, write_atomically
from mixsel.report.document import Block, Details
from mixsel.report.methods import join_statements, list_statements
from mixsel.report.palette import COLOURS
from mixsel.report.plots.path_animation import render_path_animation
from mixsel.report.renderers.html import LAYOUT_WIDTH, escape_html, render_html
from mixsel.report.sections.answer import format_headline
from mixsel.report.sections.assembly import build_sections
from mixsel.report.tables import build_fit_table
from mixsel.report.write_up import build_reference_list, number_exhibits

SUFFIXES = (".html", ".htm")


def write_html(result: Clustering, path: FilePath) -> None:
    """Write `render_page(result)` to `path`."""
    check_output(path, SUFFIXES)
    page = render_page(result)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def render_page(result: Clustering) -> str:
    """Every section in detail, with the path animation, the fit table and the methods paragraph.

    It is anonymised, and its size does not grow with the number of rows.
    """
    shared = anonymise_figures(result)
    fit = build_fit_table(result).to_document()  # a page needs no transposed table
    sections = number_exhibits(build_sections(shared, True, {"fit": fit}), LAYOUT_WIDTH)
    statements = list_statements(result)
    fragments = {name: render_html(document) for name, document in sections.items()}
    if sections["path"]:
        fragments["path"] += render_path_animation(shared)
    return Template(_read_asset("page.html")).substitute(
        title=escape_html(format_headline(result)),
        style=_read_asset("document.css") + _read_asset("page.css"),
        sections="\n".join(fragments.values()),
        methods=escape_html(join_statements(statements)),
        references=render_html(build_reference_list(statements)),
        script=f"const COLOURS = {json.dumps(COLOURS)};\n{_read_asset('page.js')}",
    )


def render_notebook_html(result: Clustering) -> str:
    """Every section in brief, with the path and the notes collapsed. It contains no script."""
    sections = build_sections(anonymise_figures(result), detailed=False)
    collapsed = [*sections.pop("path"), *sections.pop("data")]
    blocks: list[Block] = [block for document in sections.values() for block in document]
    blocks.append(Details("Path, data and notes", collapsed))
    return (
        '<div class="mixsel tex2jax_ignore mathjax_ignore">'
        f"<style>{_read_asset('document.css')}</style>"
        f"{render_html(blocks, prefer_matplotlib=False)}</div>"
    )


def _read_asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")
