"""The report as material for a paper: methods, numbered tables and figures, and references."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count

from attrs import evolve

from mixsel.analysis.anonymisation import anonymise_figures
from mixsel.engine.clustering import Clustering
from mixsel.io.writers.files import FilePath, check_output, write_atomically
from mixsel.messages import join_names
from mixsel.plugin import Statement
from mixsel.report.document import (
    Block,
    Code,
    Document,
    Figure,
    Heading,
    Paragraph,
    Table,
    resolve_blocks,
)
from mixsel.report.formatting import format_criterion_name, format_integer_range
from mixsel.report.methods import join_statements, list_statements
from mixsel.report.references import format_reference
from mixsel.report.sections.assembly import build_sections
from mixsel.report.sections.data import build_data_section
from mixsel.report.stages import Stage, list_best_stages, list_stages
from mixsel.report.tables import build_fit_table

SUFFIXES = (".docx",)
LAYOUT_WIDTH = 96
"""The characters that a table can have across a page."""
MAX_K_DISTANCE = 6
"""The fit table has the k within this distance of the selected one."""
_SHORT_HEADINGS = {"log-likelihood": "LL", "parameters": "par."}
_OMITTED_FIT_COLUMNS = (
    "starts",
    "finished",
    "reached",
    "smallest n",
    "posterior min",
    "posterior max",
    "CAIC",
    "ICL",
    "remark",
)


def write_docx(result: Clustering, path: FilePath) -> None:
    """Write `build_write_up(result)` as a Word document."""
    from mixsel.report.renderers.docx import render_docx

    check_output(path, SUFFIXES)
    content = render_docx(build_write_up(result))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def build_write_up(result: Clustering) -> Document:
    """The headline, the methods, every section in detail and the references. It is anonymised."""
    shared = anonymise_figures(result)
    overrides = {
        "path": _build_comparison(result),
        "fit": Document(),
        "data": build_data_section(shared, detailed=False),
    }
    sections = build_sections(shared, detailed=True, overrides=overrides)
    blocks = [
        block
        for block in resolve_blocks(chain.from_iterable(sections.values()), LAYOUT_WIDTH)
        if not isinstance(block, Code) and (not isinstance(block, Figure) or block.draw_matplotlib)
    ]
    has_headline = isinstance(blocks[0], Heading) and blocks[0].level == 1
    headline = [blocks.pop(0)] if has_headline else []
    results = number_exhibits({"": Document(blocks)}, LAYOUT_WIDTH)[""]
    statements = list_statements(result)
    return Document(
        [
            *headline,
            Heading("Method"),
            Paragraph(join_statements(statements)),
            Heading("Results"),
            *_demote_headings(list(results)),
            *build_reference_list(statements),
        ]
    )


def build_reference_list(statements: Iterable[Statement]) -> Document:
    """The works that `statements` cite, in APA style and order; empty if there are none."""
    cited = {reference for statement in statements for reference in statement.references}
    entries = [Paragraph(format_reference(reference), "reference") for reference in sorted(cited)]
    return Document([Heading("References"), *entries] if entries else [])


def number_exhibits(sections: Mapping[str, Document], width: int) -> dict[str, Document]:
    """`sections` with a number on each figure and table that is not collapsed.

    A table's title is its last Heading.
    """
    table_numbers = count(1)
    figure_numbers = count(1)
    title = ""

    def number_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
        nonlocal title
        for block in resolve_blocks(blocks, width, expand=False):
            if isinstance(block, Heading):
                title = f"{block.title} ({block.subtitle})" if block.subtitle else block.title
            elif isinstance(block, Table) and block.has_header and block.rows:
                block = evolve(block, label=f"Table {next(table_numbers)}", title=title)
            elif isinstance(block, Figure) and block.draw_matplotlib:
                block = evolve(block, label=f"Figure {next(figure_numbers)}")
            yield block

    return {name: Document(number_blocks(document)) for name, document in sections.items()}


def _demote_headings(blocks: list[Block]) -> Iterator[Block]:
    """Headings go below "Results". One that only repeats the next table's title is dropped."""
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if not isinstance(block, Heading):
            yield block
        elif not (isinstance(following, Table) and following.label):
            yield evolve(block, level=3)


def _build_comparison(result: Clustering) -> Document:
    """The fit table as papers print it: the best model of each k or, with one k, of each family."""
    stages = list_best_stages(result)
    title = "Fit of the best model of each k"
    if len(stages) == 1:
        stages = list_best_stages(result, lambda stage: stage.step.family)
        title = "Fit of each family"
    stages = [s for s in stages if s.step.ok and abs(s.k - result.n_components) <= MAX_K_DISTANCE]
    sheet = build_fit_table(result)
    families = list(dict.fromkeys(step.family for step in result.path))
    in_sheet_order = sorted(list_stages(result), key=lambda s: (families.index(s.step.family), s.k))
    rows = dict(zip((stage.index for stage in in_sheet_order), sheet.format_rows(), strict=True))
    omitted = {"k", *_OMITTED_FIT_COLUMNS} - {format_criterion_name(result.criterion)}
    if len({stage.step.family for stage in stages}) == 1:
        omitted.add("family")
    indices = [j for j, name in enumerate(sheet.columns) if name not in omitted]
    table = Table(
        ["k", *(_SHORT_HEADINGS.get(sheet.header[j], sheet.header[j]) for j in indices)],
        [[str(stage.k), *(rows[stage.index][j] for j in indices)] for stage in stages],
        row_styles=["bold" if stage.index == result.index else "" for stage in stages],
        note=" ".join(_iter_comparison_notes(stages, "BLRT p" in sheet.columns)),
    )
    return Document([Heading(title), table])


def _iter_comparison_notes(stages: list[Stage], has_tests: bool) -> Iterator[str]:
    yield (
        "The selected model is in bold. LL: log-likelihood; par.: free parameters. Lower criteria "
        "are better. Entropy is from 0 to 1, where 1 is certain classification."
    )
    if has_tests:
        yield "BLRT: the bootstrap likelihood-ratio test of k against k - 1."
    remarks = {
        "Not converged": [stage for stage in stages if not stage.step.converged],
        "Estimated from a sample": [stage for stage in stages if stage.step.estimated],
        "Components not all distinct": [stage for stage in stages if stage.vetoed],
    }
    for text, marked in remarks.items():
        if marked and len({stage.k for stage in stages}) < len(stages):
            yield f"{text}: {join_names(stage.step.family for stage in marked)}."
        elif marked:
            yield f"{text}: k = {format_integer_range(stage.k for stage in marked)}."
