"""The report of several procedures on one table."""

import math
from collections.abc import Iterator
from typing import Any

from mixsel.messages import join_names
from mixsel.report.document import (
    Block,
    BulletList,
    Document,
    Heading,
    Inline,
    Paragraph,
    Span,
    Table,
)
from mixsel.report.formatting import format_amount, format_count
from mixsel.studies.comparison import ProcedureComparison


def build_comparison_report(comparison: ProcedureComparison) -> Document:
    """The selected models, their agreement with the reference classes and with each other."""
    return Document(_iter_blocks(comparison))


def _iter_blocks(comparison: ProcedureComparison) -> Iterator[Block]:
    table = comparison.table
    rows = comparison.to_rows()
    fitted = (name for result in comparison.results.values() for name in result.columns)
    columns = dict.fromkeys([*table.columns, *fitted])
    size = f"{format_count(table.values.shape[0], 'row')} of {join_names(columns, 6)}"
    procedures = Span(format_count(len(rows), "procedure"), "bold")
    yield Paragraph([procedures, f" on {table.name or 'a table'}: {size}."])
    reasons = table.set_aside.items()
    if excluded := [f"{name} ({reason})" for name, reason in reasons if name not in columns]:
        yield Paragraph(f"Excluded: {join_names(excluded, 6)}.", "dim")
    yield Heading("Selected models", "p parameters; lower criteria are better")
    has_merges = any(row["k"] != row["n_components"] for row in rows)
    yield Table(
        ["", "family", "k", "log L", "p", "AIC", "BIC", "seconds"],
        [_format_model_row(row) for row in rows],
        alignment="llrrrrrr",
        note="In brackets: the number of components in those clusters." if has_merges else "",
    )
    if scored := [row for row in rows if math.isfinite(row["adjusted_rand"])]:
        scored.sort(key=lambda row: -row["adjusted_rand"])
        yield Heading("Agreement with the reference classes", "best first")
        yield Table(
            ["", "k", "adjusted Rand", "misclassified"], [_format_truth_row(row) for row in scored]
        )
    if len(rows) > 1:
        yield Heading("Agreement between procedures", "adjusted Rand index")
        yield _build_agreement_table(comparison)
    failures = (f"{label} failed. {reason}" for label, reason in comparison.failures.items())
    if notes := [*comparison.notes, *failures]:
        yield Heading("Notes")
        yield BulletList(notes)


def _format_model_row(row: dict[str, Any]) -> list[Inline]:
    components = "" if row["n_components"] == row["k"] else f" ({row['n_components']})"
    return [
        row["procedure"],
        row["family"],
        [Span(str(row["k"]), "bold"), components],
        f"{row['log_likelihood']:,.1f}",
        f"{row['n_parameters']:,}",
        f"{row['aic']:,.1f}",
        f"{row['bic']:,.1f}",
        f"{row['seconds']:.3f}",
    ]


def _format_truth_row(row: dict[str, Any]) -> list[Inline]:
    adjusted_rand = f"{row['adjusted_rand']:z.3f}"
    return [row["procedure"], str(row["k"]), adjusted_rand, format_amount(row["misplaced"])]


def _build_agreement_table(comparison: ProcedureComparison) -> Table:
    """The lower triangle, with columns headed by the procedures' numbers."""
    rows: list[list[Inline]] = []
    for i, label in enumerate(comparison.results):
        values = comparison.agreement[i, :i]
        cells = [Span(f"{value:z.2f}", "bold" if value > 0.9 else "") for value in values]
        rows.append([[Span(f"{i + 1:<3}", "dim"), label], *cells])
    return Table(["", *map(str, range(1, len(rows)))], rows)
