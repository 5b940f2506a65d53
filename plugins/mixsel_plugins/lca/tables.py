"""The tables of item probabilities and bivariate residuals, as a report shows them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from mixsel.engine.clustering import Clustering
from mixsel.errors import Note
from mixsel.model import Array
from mixsel.report.document import (
    Block,
    Document,
    Figure,
    Heading,
    Inline,
    Paragraph,
    Span,
    Table,
    format_cluster_label,
)
from mixsel.report.formatting import format_amount, format_count, truncate_text
from mixsel.report.plots.figures import build_figure
from mixsel.toolkit.cells import CellLayout
from mixsel_plugins.lca.identification import iter_estimate_notes
from mixsel_plugins.lca.item_statistics import ItemStatistics

MAX_BRIEF_ROWS = 24
MAX_BRIEF_WIDTH = 20
MAX_BRIEF_RESIDUALS = 3
MAX_DETAILED_RESIDUALS = 30
RESIDUAL_THRESHOLD = 3.84
"""The 95% quantile of χ² with one degree of freedom, which is the customary threshold."""


def build_item_document(result: Clustering, detailed: bool) -> Document:
    """Unless `detailed`, only the most discriminating items, and one level of a binary item."""
    statistics = result.get_analysis(ItemStatistics.name) or {}
    schema = result.data.preparation.schema
    layout = CellLayout.from_schema(schema)
    mixture = result.mixture
    probabilities = mixture["probabilities"]
    errors = np.array(statistics.get("errors", np.nan * probabilities), dtype=float)
    weight_errors = np.array(statistics.get("weight_errors", np.nan * mixture.weights), dtype=float)
    sizes = map(format_amount, result.partition.sizes)
    rows: list[list[Inline]] = [
        ["class share", "", *_format_estimates(mixture.weights, weight_errors)],
        ["assigned weight" if result.is_weighted else "assigned rows", "", *sizes],
    ]
    cells = np.arange(layout.cell_count) if detailed else _select_cells(layout, mixture)
    levels = layout.list_levels()
    previous_item = None
    for cell in cells:
        item = layout.items[cell]
        names = [schema[item].name * bool(item != previous_item), schema[item].levels[levels[cell]]]
        if not detailed:
            names = [truncate_text(name, MAX_BRIEF_WIDTH) for name in names]
        rows.append([*names, *_format_estimates(probabilities[:, cell], errors[:, cell])])
        previous_item = item
    sentences = ["The probability of each response within each class."]
    if "errors" in statistics:
        sentences.append("Standard errors are in parentheses; a boundary estimate has none.")
    if (item_count := len(set(layout.items[cells]))) < len(schema):
        shown = format_count(item_count, "item")
        sentences.append(f"Shown: the {shown} of {len(schema)} that differ most; --all has all.")
    labels = [format_cluster_label(j, result.naming) for j in range(mixture.k)]
    table = Table(["item", "response", *labels], rows, key_count=2, note=" ".join(sentences))
    warnings = [Paragraph(note, "warning") for note in _iter_new_notes(result, statistics)]
    figures = _iter_figures(result) if detailed else ()
    return Document([Heading("Item probabilities"), table, *warnings, *figures])


def _iter_figures(result: Clustering) -> Iterator[Figure]:
    """A scatter plot or tree of nominal items would show only the arbitrary level codes."""
    draw = partial(build_figure, result)
    caption = "Item probabilities by class"
    yield Figure("Profile", draw_matplotlib=partial(draw, "profile"), caption=caption)
    if len(result.path) > 1:
        caption = "Criteria by the number of classes"
        yield Figure("Criteria", draw_matplotlib=partial(draw, "criteria"), caption=caption)


def _select_cells(layout: CellLayout, mixture: Any) -> Array:
    """The cells of the items with the largest variance between classes, up to `MAX_BRIEF_ROWS`."""
    probabilities = mixture["probabilities"]
    variances = mixture.weights @ (probabilities - mixture.weights @ probabilities) ** 2
    is_shown = (layout.level_counts[layout.items] != 2) | (layout.list_levels() == 1)
    order = np.argsort(-layout.sum_by_item(variances), kind="stable")
    row_counts = layout.sum_by_item(is_shown.astype(int))[order].cumsum()
    items = order[: max(1, int((row_counts <= MAX_BRIEF_ROWS).sum()))]
    return np.flatnonzero(is_shown & np.isin(layout.items, items))


def _format_estimates(estimates: Array, errors: Array) -> list[Inline]:
    padding = "" if np.isnan(errors).all() else " " * len(" (0.000)")
    return [
        [f"{estimate:.3f}", padding if np.isnan(error) else Span(f" ({error:.3f})", "dim")]
        for estimate, error in zip(estimates, errors, strict=True)
    ]


def _iter_new_notes(result: Clustering, statistics: Any) -> Iterator[Note]:
    """The notes on the estimates that `result.notes` lacks, as it does after `take`."""
    codes = {Note.from_text(note).code for note in result.notes}
    notes = iter_estimate_notes(result.selected.mixture, result.data.preparation)
    yield from (note for note in notes if note.code not in codes)
    if statistics.get("is_singular"):
        yield Note("lca.singular_information")


def build_residual_document(result: Clustering, detailed: bool) -> Document:
    statistics = result.get_analysis(ItemStatistics.name) or {}
    residuals: Sequence[Any] = statistics.get("residuals", ())
    if not residuals:
        return Document()
    shown = residuals[: MAX_DETAILED_RESIDUALS if detailed else MAX_BRIEF_RESIDUALS]
    large_count = sum(pair["residual"] > RESIDUAL_THRESHOLD for pair in residuals)
    item_count = len(result.data.preparation.columns)
    pair_count = item_count * (item_count - 1) // 2
    bound = "at least " if large_count == len(residuals) < pair_count else ""
    note = (
        "Pearson's χ² of a pair's two-way table against the model, over its degrees of freedom. "
        f"A value above {RESIDUAL_THRESHOLD} suggests dependence within classes: {bound}"
        f"{large_count} of {format_count(pair_count, 'pair')}."
    )
    rows = [[*pair["items"], f"{pair['residual']:.2f}"] for pair in shown]
    subtitle = f"the {len(shown)} largest" if len(shown) < pair_count else ""
    blocks: list[Block] = [
        Heading("Bivariate residuals", subtitle),
        Table(["item", "item", "residual"], rows, key_count=2, note=note),
    ]
    return Document(blocks)
