"""The profile of the segments as a table and as a heat map."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from mixsel.engine.clustering import Clustering
from mixsel.report.document import (
    Document,
    Heading,
    Inline,
    LineBreak,
    Span,
    Table,
)
from mixsel.report.formatting import (
    escape_control_codes,
    format_amount,
    format_percent,
    make_number_formatter,
    truncate_text,
)
from mixsel.report.palette import colour
from mixsel.report.plots.style import (
    FOREGROUND,
    build_text_properties,
    format_legend_label,
)
from mixsel_plugins.segment.profiles import PROFILE_COLUMNS, ProfileEntry, SegmentProfile

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Line = Sequence[ProfileEntry]
"""One measurement or level: an entry for each segment, and then the total's."""

MAX_BRIEF_LINES = 10
MAX_FIGURE_LINES = 16
MAX_LABEL_WIDTH = 22
NAME_WIDTH = 12
MIN_VARIANCE_SHARE = 0.01
"""The brief table and the figure omit a line of whose variance the segments explain less."""
HIGH_INDEX = 120
MAX_UPRIGHT_CHARACTERS = 45
MAX_COLOURED_DIFFERENCE = 1.5
SUPPRESSED = "*"


def _list_lines(result: Clustering) -> list[Line]:
    profile = result.get_analysis(SegmentProfile.name) or {}
    entries = map(ProfileEntry._make, zip(*map(profile.__getitem__, PROFILE_COLUMNS), strict=True))
    return [list(line) for _, line in groupby(entries, lambda entry: entry[:2])]


def build_profile(result: Clustering, detailed: bool) -> Document:
    """The lines in which the segments differ most or, if `detailed`, all."""
    lines = _list_lines(result)
    shown = lines if detailed else _select_lines(result, lines, MAX_BRIEF_LINES)
    sizes = [*result.partition.sizes, sum(result.partition.sizes)]
    rows: list[list[Inline]] = [
        ["size", "weight" if result.is_weighted else "rows", *map(format_amount, sizes)],
        ["", "share", *(format_percent(size / sizes[-1]) for size in sizes)],
    ]
    for column, column_lines in groupby(shown, lambda line: line[0].column):
        block = [row for line in column_lines for row in _format_line(line, detailed)]
        names = [column] if detailed else _wrap_name(column, len(block))
        rows += [[name, *row] for name, row in zip_longest(names, block, fillvalue="")]
    note = "Index: the mean or proportion as a percentage of the total's."
    if any(line[-1].level is None and line[-1].share for line in shown):
        note += " % of sum: the segment's part of the column's sum."
    if any(SUPPRESSED in row[2:] for row in rows):
        note += f" {SUPPRESSED} has too few observed values to show."
    if result.source and not result.source.in_memory:
        note += " The rows were streamed, so the profile is estimated from a sample."
    if len(shown) < len(lines):
        note += f" These {len(shown)} of {len(lines)} lines differ most; --all shows the others."
    labels = [
        [Span("● ", colour(j)), *_join_lines(_wrap_name(name))]
        for j, name in enumerate(result.names)
    ]
    table = Table(["", "", *labels, "total"], rows, key_count=2, note=note)
    return Document([Heading("Segment profiles"), table])


def _wrap_name(name: str, max_lines: int = 3) -> list[str]:
    """Short lines, so that long names do not widen their columns."""
    lines = textwrap.wrap(escape_control_codes(name), NAME_WIDTH, break_long_words=False)
    lines[max_lines - 1 :] = [" ".join(lines[max_lines - 1 :])]
    return [truncate_text(line, MAX_LABEL_WIDTH) for line in lines if line]


def _join_lines(lines: Sequence[str]) -> list[Inline]:
    return [(LineBreak() if i else "", Span(line, "bold")) for i, line in enumerate(lines)]


def _select_lines(result: Clustering, lines: Sequence[Line], count: int) -> list[Line]:
    """Up to `count` lines that differ most between segments. A binary column has its second."""
    line_counts = Counter(line[0].column for line in lines)
    is_complement = [
        line_counts[line[0].column] == 2 and following and following[0].column == line[0].column
        for line, following in zip_longest(lines, lines[1:])
    ]
    variances = np.average(_get_differences(lines) ** 2, axis=1, weights=result.partition.sizes)
    variances[np.array(is_complement, dtype=bool)] = 0
    order = np.argsort(-variances, kind="stable")[:count]
    return [lines[i] for i in sorted(order[: max((variances >= MIN_VARIANCE_SHARE).sum(), 1)])]


def _get_differences(lines: Sequence[Line]) -> Any:
    return np.array([[entry.difference or 0.0 for entry in line[:-1]] for line in lines])


def _make_formatter(line: Line) -> Callable[[float], str]:
    """To about three digits of a typical mean, or two of the differences between segments."""
    means = np.array([entry.mean for entry in line if entry.mean is not None] or [1.0])
    precision = min(np.median(np.abs(means)) / 3, np.ptp(means)) or np.abs(means).max()
    return make_number_formatter(precision, np.abs(means).max())


def _format_line(line: Line, detailed: bool) -> Iterator[list[Inline]]:
    def format_cells(name: str, format_value: Callable[[float], str]) -> list[Inline]:
        values = (getattr(entry, name) for entry in line)
        return [SUPPRESSED if value is None else format_value(value) for value in values]

    total = line[-1]
    indices = ["index", *(_format_index(entry.ratio) for entry in line)]
    if total.level is not None:
        label = total.level if detailed else truncate_text(total.level, MAX_LABEL_WIDTH)
        yield [label, *format_cells("share", format_percent)]
        yield indices
        return
    format_value = _make_formatter(line)
    are_integers = all(float(entry.median or 0).is_integer() for entry in line)
    yield ["median", *format_cells("median", "{:,.0f}".format if are_integers else format_value)]
    if detailed or total.ratio is None or not total.median:
        yield ["mean", *format_cells("mean", format_value)]
    if total.ratio is not None:
        yield indices
    if total.share:
        yield ["% of sum", *format_cells("share", format_percent)]


def _format_index(index: float | None) -> Inline:
    if index is None:
        return SUPPRESSED
    return Span(f"{index:,.0f}", "bold" if index >= HIGH_INDEX else "dim")


def draw_heat_map(result: Clustering, ax: "Axes") -> "Axes":
    """Means and proportions, coloured by their standardised difference from the total."""
    lines = _select_lines(result, _list_lines(result), MAX_FIGURE_LINES)
    k = result.n_clusters
    differences = np.pad(_get_differences(lines), ((0, 0), (0, 1)))
    limit = MAX_COLOURED_DIFFERENCE
    mesh = ax.pcolormesh(differences, cmap="RdBu_r", vmin=-limit, vmax=limit, ec="w", lw=1)
    size = min(7, 45 / k)
    for i, line in enumerate(lines):
        is_level = line[0].level is not None
        format_value = format_percent if is_level else _make_formatter(line)
        for j, entry in enumerate(line):
            value = entry.share if is_level else entry.mean
            text = SUPPRESSED if value is None else format_value(value)
            shade = "white" if abs(differences[i, j]) > 0.6 * limit else FOREGROUND
            ax.text(j + 0.5, i + 0.5, text, color=shade, ha="center", va="center", size=size)
    names = [format_legend_label(result, j) for j in range(k)]
    is_slanted = k * max(map(len, names)) > MAX_UPRIGHT_CHARACTERS
    style: dict[str, Any] = (
        {"rotation": 30, "ha": "left", "rotation_mode": "anchor"} if is_slanted else {}
    )
    ax.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=7)
    ax.set_xticks(
        np.arange(k + 1) + 0.5, [*names, "total"], **style, **build_text_properties(*names)
    )
    labels = [
        ": ".join(truncate_text(text, MAX_LABEL_WIDTH) for text in line[0][:2] if text is not None)
        for line in lines
    ]
    ax.set_yticks(np.arange(len(lines)) + 0.5, labels, **build_text_properties(*labels))
    ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    ax.set_title("Means and proportions by segment")
    colour_axes = ax.inset_axes((1.02, 0, 0.03, 1))
    ax.figure.colorbar(mesh, colour_axes, extend="both", label="SD from the total")
    return ax
