"""The sections on what distinguishes the clusters, in the clustered and unclustered columns."""

from rich.cells import cell_len

from mixsel.analysis.profiles import Profile
from mixsel.engine.clustering import Clustering
from mixsel.messages import join_names
from mixsel.report.document import (
    Details,
    Document,
    Heading,
    Inline,
    Paragraph,
    Span,
    Table,
    format_cluster_label,
    get_plain_text,
)
from mixsel.report.formatting import make_number_formatter
from mixsel.report.tables import (
    build_distinguishing_table,
    build_unclustered_table,
    compute_contrasts,
    format_profile_label,
)

MIN_COLUMNS = 5
"""With fewer columns, the clusters table alone shows the differences."""
MAX_DISTINGUISHED_CLUSTERS = 6
MAX_MARKED_CLUSTERS = 12
"""After a reduction, when the clusters table shows few of the columns."""
MAX_ASSOCIATED_CLUSTERS = 12
MAX_ROWS = 200_000
"""With more rows, only `result.unclustered()` reads the unclustered columns."""
MAX_LINE_WIDTH = 74
MIN_DIFFERENCE = 0.5
"""A medium standardised difference."""
MIN_ASSOCIATION = 0.2


def build_distinguishing_section(result: Clustering, detailed: bool) -> Document:
    """One line for each cluster with its largest differences from the other clusters."""
    d = len(result.columns)
    limit = MAX_MARKED_CLUSTERS if result.data.preparation.reduction else MAX_DISTINGUISHED_CLUSTERS
    is_useful = d >= MIN_COLUMNS and result.n_clusters <= limit
    if result.n_clusters == 1 or d == 1 or not (detailed or is_useful):
        return Document()
    has_moments = result.selected.mixture.family.has_moments
    rows = [
        [format_cluster_label(cluster, result.naming), _list_differences(result, profiles, cluster)]
        for cluster, profiles in enumerate(compute_contrasts(result))
    ]
    subtitle = "standard deviations from the rest" if has_moments else "cluster vs the rest"
    overview = Table(["", ""], rows, key_count=2)
    heading = Heading("Distinguishing columns", subtitle)
    if not detailed:
        return Document([heading, overview])
    table = build_distinguishing_table(result).to_table(compact=True)
    label = "Marker columns" if result.data.preparation.reduction else "Every cluster and column"
    return Document([heading, overview, Details(label, [table])])


def _list_differences(result: Clustering, profiles: list[Profile], cluster: int) -> Inline:
    has_moments = result.selected.mixture.family.has_moments
    line: list[Inline] = []
    for profile in profiles:
        difference = profile.differences[cluster]
        if abs(difference) < MIN_DIFFERENCE:
            break
        if has_moments:
            value = f"{difference:+.1f}"
        else:
            pair = profile.values[cluster], profile.other_values[cluster]
            format_value = make_number_formatter(profile.scales[cluster], max(map(abs, pair)))
            value = " vs ".join(map(format_value, pair))
        label = format_profile_label(profile)
        if profile.labels and set(profile.labels).isdisjoint(result.columns):  # levels of an item
            label = f"{profile.parameter}: {label}"
        label = f"{'high' if difference > 0 else 'low'} {label}"
        phrase: Inline = [", " if line else "", label, Span(f" ({value})", "dim")]
        if line and cell_len(get_plain_text([line, phrase])) > MAX_LINE_WIDTH:
            break
        line.append(phrase)
    return line or Span("close to the other clusters in every column", "dim")


def build_unclustered_section(result: Clustering, detailed: bool) -> Document:
    """The unclustered columns that are associated with the clusters or, if `detailed`, a table."""
    has_rows = result.table is not None and result.data.rows <= MAX_ROWS
    is_brief = result.n_clusters <= MAX_ASSOCIATED_CLUSTERS
    if result.n_clusters == 1 or not has_rows or not (detailed or is_brief):
        return Document()
    sheet = build_unclustered_table(result)
    if detailed and len(sheet):
        return sheet.to_document()
    strengths = dict(zip(sheet["column"], sheet["association"], strict=True))
    names = [
        f"{name} ({value:.2f})" for name, value in strengths.items() if value >= MIN_ASSOCIATION
    ]
    if not names:
        return Document()
    verb = "differs" if len(names) == 1 else "differ"
    sentence = f"{join_names(names, 5)} {verb} by cluster; --all has the tables."
    return Document([Heading(sheet.title, "association, from 0 to 1"), Paragraph(sentence)])
