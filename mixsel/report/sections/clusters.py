"""The sections on the clusters' sizes and parameters, and on their agreement with known classes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from attrs import frozen
from rich.cells import cell_len

from mixsel.analysis.cluster_moments import (
    compute_means_and_deviations,
    select_discriminating_columns,
)
from mixsel.analysis.markers import compute_column_means, rank_markers
from mixsel.analysis.profiles import compute_summary_profiles
from mixsel.messages import join_names
from mixsel.model import Agreement, Naming, Selection
from mixsel.report.document import (
    Block,
    Document,
    Heading,
    Inline,
    Paragraph,
    Responsive,
    Span,
    Table,
    format_cluster_label,
    get_plain_text,
)
from mixsel.report.formatting import (
    format_amount,
    format_count,
    format_percent,
    make_number_formatter,
    truncate_text,
)
from mixsel.report.tables import format_parameter_name, format_profile_label

MAX_LINES = 10
"""The number of clusters, columns or classes in a brief table, if there are many more."""
MAX_MARKERS = 20
MAX_NAME_WIDTH = 26
MAX_CLASS_WIDTH = 22


@frozen(kw_only=True)
class _Estimates:
    """The formatted parameters of the clusters, before layout."""

    subtitle: str
    labels: list[str]
    cells: Sequence[Sequence[Inline]]
    """By label and then by cluster."""
    select_indices: Callable[[int], list[int]]
    """The ascending indices of that many labels, those in which the clusters differ most."""
    noun: str
    """What the labels name, in the plural."""
    notes: list[str]
    total_count: int = 0
    """The number of labels, if `labels` is only a selection of them."""


def build_clusters_section(selection: Selection, detailed: bool) -> Document:
    """Means and standard deviations or, for a family without moments, its summaries."""
    if selection.data.preparation.reduction:
        estimates = _format_markers(selection)
    elif selection.selected.mixture.family.has_moments:
        estimates = _format_moments(selection)
    else:
        estimates = _format_summaries(selection, detailed)
    table = Responsive(partial(_build_clusters_table, selection, estimates, detailed))
    return Document([Heading("Clusters", estimates.subtitle), table])


def _format_moments(selection: Selection) -> _Estimates:
    """`mean ±SD`, each column to the precision of its median standard deviation."""
    means, deviations = compute_means_and_deviations(selection)
    cells = []
    for column_means, column_deviations in zip(means.T, deviations.T, strict=True):
        precision = float(np.median(column_deviations))
        format_value = make_number_formatter(precision, np.abs(column_means).max())
        suffixes = [f" ±{format_value(deviation)}" for deviation in column_deviations]
        width = max(map(len, suffixes))
        cells.append(
            [
                (format_value(mean), Span(suffix.ljust(width), "dim"))
                for mean, suffix in zip(column_means, suffixes, strict=True)
            ]
        )
    notes = []
    if transforms := selection.data.preparation.transforms:
        notes.append(
            f"For {join_names(transforms, 4)}, these are in the original units, for components "
            "that are normal on the transformed scale."
        )
    return _Estimates(
        subtitle="mean ±SD",
        labels=[truncate_text(name, MAX_NAME_WIDTH) for name in selection.model_columns],
        cells=cells,
        select_indices=partial(select_discriminating_columns, selection),
        noun="columns",
        notes=notes,
    )


def _format_markers(selection: Selection) -> _Estimates:
    """After a reduction, the means of the input columns that mark the clusters, best first."""
    column_means = compute_column_means(selection)
    indices = rank_markers(column_means, MAX_MARKERS)
    cells = []
    for j in indices:
        means = column_means.means[:, j]
        format_value = make_number_formatter(column_means.deviations[j], np.abs(means).max())
        cells.append(list(map(format_value, means)))
    return _Estimates(
        subtitle="means",
        labels=[truncate_text(selection.columns[j], MAX_NAME_WIDTH) for j in indices],
        cells=cells,
        select_indices=lambda count: list(range(count)),
        noun="columns",
        notes=[],
        total_count=len(selection.columns),
    )


def _format_summaries(selection: Selection, detailed: bool) -> _Estimates:
    """The first Summary of each column or, if `detailed`, all of them."""
    all_profiles = compute_summary_profiles(selection)
    profiles = [profile for profile in all_profiles if detailed or profile.is_primary]
    names = [format_parameter_name(profile) for profile in profiles]
    parameters = list(dict.fromkeys(names))
    labels = []
    cells = []
    for profile, name in zip(profiles, names, strict=True):
        label = truncate_text(format_profile_label(profile), MAX_NAME_WIDTH)
        labels.append(f"{label} ({name})" if len(parameters) > 1 and profile.labels else label)
        max_magnitude = np.abs(profile.values).max()
        precision = profile.scales[0] if profile.is_primary else max_magnitude / 10
        cells.append(list(map(make_number_formatter(precision, max_magnitude), profile.values)))
    sizes = selection.partition.sizes
    importances = [np.dot(sizes, np.nan_to_num(profile.differences) ** 2) for profile in profiles]
    ranking = sorted(range(len(profiles)), key=lambda j: -importances[j])
    notes = []
    if selection.n_clusters < selection.n_components:
        notes.append("A cluster of several components shows their weighted average.")
    if len(profiles) < len(all_profiles):
        omitted = (format_parameter_name(p) for p in all_profiles if not p.is_primary)
        notes.append(f"--all adds {join_names(dict.fromkeys(omitted))}.")
    return _Estimates(
        subtitle=join_names(parameters, 4),
        labels=labels,
        cells=cells,
        select_indices=lambda count: sorted(ranking[:count]),
        noun="parameters",
        notes=notes,
    )


def _build_clusters_table(
    selection: Selection, estimates: _Estimates, detailed: bool, width: int
) -> Iterator[Table]:
    """A row for each cluster or, if only the transposed table fits `width`, for each label."""
    sizes = selection.partition.sizes
    size_cells = [f"{format_amount(n)} {format_percent(n / sum(sizes)):>4}" for n in sizes]
    size_width = max(map(len, size_cells))
    label_widths = [cell_len(label) for label in estimates.labels]
    cell_widths = [max(len(get_plain_text(cell)) for cell in cells) for cells in estimates.cells]
    widths = [max(pair) + 2 for pair in zip(label_widths, cell_widths, strict=True)]
    name_widths = [cell_len(name) + 2 for name in selection.names]
    available_width = width - max(name_widths) - 2 - size_width
    transposed_width = max([4, *label_widths]) + sum(
        max([size_width, name_width, *cell_widths]) + 2 for name_width in name_widths
    )
    is_transposed = sum(widths) > available_width and transposed_width <= width

    cluster_count = len(sizes)
    indices = list(range(len(widths)))
    if is_transposed and not detailed and len(indices) > MAX_LINES + 2:
        indices = estimates.select_indices(MAX_LINES - 2)
    elif not is_transposed and not detailed:
        if cluster_count > MAX_LINES:
            cluster_count = MAX_LINES
        while len(indices) > 1 and sum(widths[j] for j in indices) > available_width:
            count = min(len(indices) - 1, max(available_width // min(widths), 1))
            indices = estimates.select_indices(count)

    columns: list[list[Inline]] = [
        ["", *(format_cluster_label(j, selection.naming) for j in range(cluster_count))],
        ["weight" if selection.is_weighted else "rows", *size_cells[:cluster_count]],
        *([estimates.labels[j], *estimates.cells[j][:cluster_count]] for j in indices),
    ]
    notes = [*_describe_omissions(selection, estimates, cluster_count, len(indices))]
    note = " ".join([*notes, *estimates.notes])
    if is_transposed:
        yield Table(columns[0], columns[1:], note=note)
    else:
        header, *rows = zip(*columns, strict=True)
        yield Table(header, rows, key_count=2, alignment="l".ljust(len(header), "r"), note=note)


def _describe_omissions(
    selection: Selection, estimates: _Estimates, cluster_count: int, label_count: int
) -> Iterator[str]:
    if sizes := selection.partition.sizes[cluster_count:]:
        size_range = " to ".join(dict.fromkeys(map(format_amount, (sizes[-1], sizes[0]))))
        size_range = f"weight {size_range}" if selection.is_weighted else f"{size_range} rows"
        yield f"And {format_count(len(sizes), 'more cluster')} of {size_range}."
    if label_count < (total_count := estimates.total_count or len(estimates.labels)):
        template = "the {} that vary most" if estimates.total_count else "the first {}"
        if selection.n_clusters > 1:
            template = "the {} that differ most"
        subset = template.format(label_count)
        yield f"Of {total_count:,} {estimates.noun}, these are {subset}."


def build_agreement_section(selection: Selection, detailed: bool) -> Document:
    """The adjusted Rand index against the reference classes, and their cross-table."""
    if (agreement := selection.agreement) is None:
        return Document()
    total = agreement.counts.sum()
    errors = f"{format_amount(agreement.misplaced)} of {format_count(total, 'row')}"
    if selection.is_weighted:
        errors = f"{format_percent(agreement.misplaced / total)} of the weight"
    sentence = f"Adjusted Rand index {agreement.adjusted_rand:z.3f}; {errors} misclassified."
    blocks: list[Block] = [Heading("Reference classes"), Paragraph(sentence)]
    if detailed or len(agreement.classes) <= MAX_LINES:
        blocks.append(Responsive(partial(_build_cross_table, agreement, selection.naming)))
    return Document(blocks)


def _build_cross_table(agreement: Agreement, naming: Naming, width: int) -> Iterator[Table]:
    """Classes by clusters, in the order of each class's main cluster, if it fits `width`."""
    counts = agreement.counts
    k = counts.shape[1]
    column_width = max(len(format_amount(counts.max())), 2 + len(str(k))) + 2
    if MAX_CLASS_WIDTH + k * column_width > width:
        return
    rows = []
    for i in np.argsort(counts.argmax(axis=1), kind="stable"):
        cells: list[Inline] = [format_amount(n) if n else Span("·", "dim") for n in counts[i]]
        rows.append([truncate_text(agreement.classes[i], MAX_CLASS_WIDTH), *cells])
    yield Table(["", *(format_cluster_label(j, naming) for j in range(k))], rows)
