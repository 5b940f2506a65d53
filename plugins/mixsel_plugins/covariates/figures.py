"""Estimates with 95% confidence intervals, in one panel for each term or outcome."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mixsel.model import Naming
from mixsel.report.formatting import truncate_text
from mixsel.report.palette import colour
from mixsel.report.plots import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 12
MAX_PANEL_COLUMNS = 3

Panels = Mapping[str, Sequence[Mapping[str, Any]]]


def group_records(records: Sequence[Mapping[str, Any]], key: str, omitted: str = "") -> Panels:
    """The records that have an interval, by their value of `key`, for the first `MAX_PANELS`."""
    panels: dict[str, list[Mapping[str, Any]]] = {}
    for record in records:
        panel = panels.setdefault(record[key], [])
        if record["standard_error"] is not None and record[key] != omitted:
            panel.append(record)
    return dict([item for item in panels.items() if item[1]][:MAX_PANELS])


def draw_intervals(
    panels: Panels, naming: Naming, quantile: float, axis_label: str, has_zero_line: bool
) -> "Figure":
    """Each interval is the estimate ± `quantile` standard errors."""
    column_count = min(len(panels), MAX_PANEL_COLUMNS)
    row_count = -(len(panels) // -column_count)
    clusters = sorted({record["cluster"] for records in panels.values() for record in records})
    names = [
        truncate_text(naming.format_name(j, "cluster"), style.MAX_NAME_WIDTH) for j in clusters
    ]
    height = row_count * (0.7 + 0.25 * len(clusters)) + 0.3
    with style.open_figure(1.5 + 2.2 * column_count, height) as figure:
        for index, (title, records) in enumerate(panels.items()):
            ax = figure.add_subplot(row_count, column_count, index + 1)
            for record in records:
                ax.errorbar(
                    record["estimate"],
                    clusters.index(record["cluster"]),
                    xerr=quantile * record["standard_error"],
                    fmt="o",
                    color=colour(record["cluster"]),
                )
            if has_zero_line:
                ax.axvline(0, color="#999999", linewidth=0.8, zorder=0)
            ax.set_title(truncate_text(title, 28), **style.build_text_properties(title))
            ax.set_yticks(range(len(clusters)), names, **style.build_text_properties(*names))
            ax.set_ylim(len(clusters) - 0.5, -0.5)
            ax.tick_params(labelleft=index % column_count == 0)
            ax.locator_params("x", nbins=4)
        figure.supxlabel(axis_label, fontsize=9, **style.build_text_properties(axis_label))
    return figure
