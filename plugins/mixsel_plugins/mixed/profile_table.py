"""The table of category shares and means by cluster, most relevant column first."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mixsel.model import Array, ColumnSchema, Selection
from mixsel.report.document import Document, Heading, Inline, Span, Table, format_cluster_label
from mixsel.report.formatting import (
    format_amount,
    format_count,
    format_percent,
    make_number_formatter,
    truncate_text,
)

MAX_BRIEF_COLUMNS = 10
MAX_BRIEF_LEVELS = 3
MAX_BRIEF_CLUSTERS = 8
MAX_BRIEF_WIDTH = 20
MAX_CLUSTERS_WITH_DEVIATIONS = 3


def build_profile_document(result: Selection, detailed: bool) -> Document:
    relevance = result.column_relevance
    schema = result.data.preparation.schema
    parameters = result.parameters
    sizes = result.partition.sizes
    order = sorted(range(len(schema)), key=lambda j: -relevance[schema[j].name])
    cluster_count = len(sizes)
    notes = []
    if not detailed:
        order = ([j for j in order if relevance[schema[j].name]] or order)[:MAX_BRIEF_COLUMNS]
        cluster_count = min(cluster_count, MAX_BRIEF_CLUSTERS)
        notes = [*_iter_omissions(result, [schema[j] for j in order], cluster_count)]

    labels = [format_cluster_label(j, result.naming) for j in range(cluster_count)]
    rows: list[list[Inline]] = [
        [
            "weight" if result.is_weighted else "rows",
            "",
            *map(format_amount, sizes[:cluster_count]),
        ],
        [
            "",
            "",
            *(Span(format_percent(size / sum(sizes)), "dim") for size in sizes[:cluster_count]),
        ],
    ]
    for j in order:
        column = schema[j]
        if column.is_categorical:
            lines = [*_iter_level_lines(column, parameters, detailed)]
        else:
            has_deviations = detailed or cluster_count <= MAX_CLUSTERS_WITH_DEVIATIONS
            lines = [
                _format_means(
                    parameters["means"][:, j], parameters["deviations"][:, j], has_deviations
                )
            ]
        for index, (label, cells) in enumerate(lines):
            names = ["" if index else column.name, label]
            if not detailed:
                names = [truncate_text(name, MAX_BRIEF_WIDTH) for name in names]
            score = "" if index or len(sizes) == 1 else f"{relevance[column.name]:.2f}"
            rows.append([*names, *cells[:cluster_count], Span(score, "dim")])
    header = ["", "", *labels, "relevance" if len(sizes) > 1 else ""]
    note = f"Shown: {'; '.join(notes)}. --all has the rest." if notes else ""
    if getattr(result.mixture.family, "slopes", None):
        note += " Within a cluster, the nominal columns also share a continuous latent trait."
    table = Table(header, rows, key_count=2, note=note.strip())
    return Document([Heading("Clusters", "category shares and means"), table])


def _iter_level_lines(
    column: ColumnSchema, parameters: Mapping[str, Any], detailed: bool
) -> Iterator[tuple[str, list[Inline]]]:
    """In brief, the levels that differ most between clusters, or the second of two."""
    probabilities = parameters["item_probabilities"][column.name]
    weights = parameters["weights"]
    levels = np.arange(len(column.levels))
    if not detailed:
        overall = weights @ probabilities
        differences = weights @ (probabilities - overall) ** 2
        ranked = np.lexsort((-overall, -differences.round(12)))
        levels = levels[1:] if len(levels) == 2 else np.sort(ranked[:MAX_BRIEF_LEVELS])
    for level in levels:
        yield column.levels[level], [f"{share:.0%}" for share in probabilities[:, level]]


def _format_means(
    means: Array, deviations: Array, has_deviations: bool
) -> tuple[str, list[Inline]]:
    format_value = make_number_formatter(float(np.median(deviations)), np.abs(means).max())
    if not has_deviations:
        return "mean", [format_value(mean) for mean in means]
    return "mean ±SD", [
        (format_value(mean), Span(f" ±{format_value(deviation)}", "dim"))
        for mean, deviation in zip(means, deviations, strict=True)
    ]


def _iter_omissions(
    result: Selection, columns: list[ColumnSchema], cluster_count: int
) -> Iterator[str]:
    if cluster_count < result.n_clusters:
        yield f"the {cluster_count} largest clusters"
    if len(columns) < len(result.columns):
        yield f"{len(columns)} of {format_count(len(result.columns), 'column')}"
    if any(len(column.levels) > MAX_BRIEF_LEVELS for column in columns):
        yield f"up to {MAX_BRIEF_LEVELS} levels of each column"
