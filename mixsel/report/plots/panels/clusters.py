"""The rows with the model over them: for the selected Step, or for several along the path."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from mixsel.engine.clustering import Clustering
from mixsel.engine.context import KLike, parse_k
from mixsel.errors import MixselError, Note
from mixsel.model import Array, Mixture, Naming, Selection, Step
from mixsel.report.formatting import (
    format_count,
    format_criterion_name,
    format_integer_range,
    truncate_text,
)
from mixsel.report.palette import GREY, colour, get_marker
from mixsel.report.plots.projection import COVERAGE, ProjectedData, project_data
from mixsel.report.plots.style import (
    FOREGROUND,
    MAX_NAME_WIDTH,
    build_text_properties,
    draw_legend,
    format_legend_label,
)
from mixsel.report.stages import (
    Stage,
    find_selected_position,
    is_chain,
    is_descent,
    list_best_stages,
    track_components,
)

DEFAULT_PANEL_COUNT = 8
MAX_PANEL_COUNT = 24

_ID_STYLE: dict[str, Any] = {
    "ha": "center",
    "va": "center",
    "color": FOREGROUND,
    "weight": "bold",
    "path_effects": [withStroke(linewidth=2.5, foreground="white")],
}


def draw_clusters(
    result: Clustering, ax: Axes, columns: Sequence[str] | None = None, rows: int = 5000
) -> Axes:
    """The rows by cluster, with 90% ellipses; for one column, the densities over a histogram.

    A family without moments has no ellipses or densities, and its discrete values are jittered.
    """
    data = project_data(result, max(rows, 1), columns)
    ids = result.partition.clusters
    has_model = data.can_draw(data.mixture)
    if data.is_univariate:
        _draw_density(ax, project_data(result, 20_000), data.mixture, ids, result.data.n)
        ax.set_ylabel("rows" if data.has_rows else "density")
        ax.set_title("Clusters and their densities" if has_model else "Clusters")
    else:
        if data.has_rows:
            _draw_points(ax, data)
        _draw_ellipses(ax, data, data.mixture, ids, 0.05 if data.has_rows else 0.14)
        remark = f"with {COVERAGE:.0%} ellipses" if has_model else "(discrete values jittered)"
        ax.set_title(f"Clusters {remark}")
    _draw_ids(ax, data, result.selected, ids, result.naming)
    _set_limits(ax, data)
    for axis, mpl_axis in zip(data.axes, (ax.xaxis, ax.yaxis), strict=False):
        mpl_axis.set_label_text(truncate_text(axis.label, 60), **build_text_properties(axis.label))
    _draw_legend(ax, result, data)
    return ax


def draw_descent(
    result: Clustering, ax: Axes, k: KLike = None, columns: Sequence[str] | None = None
) -> Array:
    """A panel for each of several k, in path order. A component keeps its colour in all of them."""
    data = project_data(result, 1500, columns)
    stages = _select_stages(result, k)
    if not data.is_univariate:
        margin = 0.08 * (data.high - data.low)  # for the other Steps' ellipses
        data = evolve(data, low=data.low - margin, high=data.high + margin)
    has_chain = is_chain(list_best_stages(result))
    axes = split_axes(ax, len(stages), DEFAULT_PANEL_COUNT // 2)
    for stage, panel in zip(stages, axes, strict=True):
        _draw_stage(panel, data, stage)
        if stage.index == result.index:
            panel.spines[:].set(visible=True, color=FOREGROUND, lw=1.6)
            panel.set_title(f"k = {stage.k}, selected", weight="bold")
        else:
            panel.spines[:].set(visible=True, color="#cccccc", lw=0.8)
            panel.set_title(f"k = {stage.k}", weight="normal")
        relation = "≈" if stage.step.estimated else "="
        caption = f"{format_criterion_name(result.criterion)} {relation} {stage.score:.1f}"
        if has_chain and stage.pair:
            caption += f", {stage.describe_origin()}"
        elif stage.vetoed:
            caption += ", not distinct"
        panel.set_xlabel(caption, fontsize="small", **build_text_properties(caption))
    return axes


def split_axes(ax: Axes, count: int, max_columns: int) -> Array:
    """Replace `ax` by a grid of `count` axes."""
    spec = ax.get_subplotspec()
    parent = ax.get_figure()
    if spec is None or parent is None:
        raise MixselError(Note("plots.needs_subplot"))
    row_count = -(-count // max_columns)
    grid = spec.subgridspec(row_count, -(-count // row_count))
    ax.remove()
    return np.array([parent.add_subplot(grid[i]) for i in range(count)])


def _select_stages(selection: Selection, k: KLike) -> list[Stage]:
    """The Stages of `k`, or the selected one's neighbours and, at growing intervals, larger k."""
    stages = track_components(selection)
    if requested := parse_k(k):
        shown = [stage for stage in stages if stage.k in requested]
        if not 0 < len(shown) <= MAX_PANEL_COUNT:
            available = format_integer_range(stage.k for stage in stages)
            raise MixselError(
                Note("plots.panel_count", maximum=MAX_PANEL_COUNT, available=available)
            )
    else:
        selected = find_selected_position(selection, stages)
        first = max(min(selected - 2, len(stages) - DEFAULT_PANEL_COUNT), 0)
        offsets = np.arange(min(DEFAULT_PANEL_COUNT, len(stages)))
        skipped_count = len(stages) - first - len(offsets)
        spacing = (offsets - max(selected - first + 2, 3)).clip(0) ** 2
        shown = [
            stages[i] for i in first + offsets + skipped_count * spacing // max(spacing[-1], 1)
        ]
    return shown if is_chain(stages) and not is_descent(stages) else shown[::-1]


def _draw_stage(ax: Axes, data: ProjectedData, stage: Stage) -> None:
    """Grey rows under the model or, if it cannot be drawn, rows in their components' colours."""
    mixture = stage.step.mixture
    has_model = data.can_draw(mixture)
    if not has_model:
        data = evolve(data, clusters=data.sample.assign_labels(stage.step, stage.ids))
    if data.is_univariate:
        _draw_density(ax, data, mixture, stage.ids, 1.0, is_grey=has_model)
    else:
        colours = GREY if has_model else list(map(colour, data.clusters))
        x, y = _to_values(data, data.points)
        ax.scatter(x, y, s=2, c=colours, linewidths=0, rasterized=True)
        _draw_ellipses(ax, data, mixture, stage.ids, 0.14)
    if stage.k <= 6 * len(data.axes):
        _draw_ids(ax, data, stage.step, stage.ids, stage.naming)
    _set_limits(ax, data)
    ax.tick_params(which="both", length=0, labelbottom=False, labelleft=False)


def _to_values(data: ProjectedData, points: Array) -> list[Any]:
    return [axis.to_values(points[..., j]) for j, axis in enumerate(data.axes)]


def _draw_points(ax: Axes, data: ProjectedData) -> None:
    """A point's area is proportional to its weight, so that duplicate rows are visible."""
    x, y = _to_values(data, data.points)
    weights = data.sample.block.weights
    areas = np.clip(300 / np.sqrt(len(x)), 4, 22) * (weights / weights.mean()).clip(0.3, 12)
    style: dict[str, Any] = {"alpha": 0.6, "linewidths": 0, "rasterized": len(x) > 1000}
    for j in np.unique(data.clusters):
        mask = (data.clusters == j) & ~data.outliers
        ax.scatter(x[mask], y[mask], areas[mask], c=colour(j), marker=get_marker(j), **style)
    ax.scatter(x[data.outliers], y[data.outliers], 14, c=FOREGROUND, marker="x", linewidths=0.7)


def _draw_ellipses(
    ax: Axes, data: ProjectedData, mixture: Mixture, ids: Sequence[int], opacity: float
) -> None:
    if data.can_draw(mixture):
        for outline, j in zip(data.compute_outlines(mixture), ids, strict=True):
            x, y = _to_values(data, outline)
            ax.fill(x, y, facecolor=(colour(j), opacity), edgecolor=colour(j), linewidth=1.2)


def _draw_density(
    ax: Axes,
    data: ProjectedData,
    mixture: Mixture,
    ids: Sequence[int],
    n: float,
    is_grey: bool = False,
) -> None:
    """A stacked histogram of total weight `n`, and curves of the model's expected bin counts."""
    (axis,) = data.axes
    scale = 1.0
    if data.has_rows:
        edges, proportions = data.compute_histogram(80)
        scale = n * (edges[1] - edges[0])
        baseline = np.zeros(len(proportions))
        for j, top in enumerate((n * proportions.cumsum(axis=1)).T):
            fill = (GREY if is_grey else colour(j), 0.35)
            ax.stairs(top, axis.to_values(edges), baseline=baseline, fill=True, color=fill, lw=0)
            baseline = top
    if data.can_draw(mixture):
        positions, densities = data.compute_densities(mixture, 400)
        x = axis.to_values(positions)
        for curve, j in zip(scale * densities.T, ids, strict=True):
            ax.plot(x, np.where(curve > curve.max() / 1000, curve, np.nan), color=colour(j), lw=1.6)
        ax.plot(x, scale * densities.sum(axis=1), color=FOREGROUND, linewidth=0.8, zorder=1.5)
    ax.set_ylim(0, ax.get_ylim()[1] * 1.08)


def _draw_ids(
    ax: Axes, data: ProjectedData, step: Step, ids: Sequence[int], naming: Naming
) -> None:
    """Write each component's id at its centre, so that colour is not the only cue."""
    size = "medium" if len(ids) <= 20 else "xx-small"
    coordinates = ("data", "axes fraction" if data.is_univariate else "data")
    for j, centre in data.locate_components(step, ids):
        x, *y = _to_values(data, centre)
        name = truncate_text(naming.format_name(j), MAX_NAME_WIDTH)
        style = _ID_STYLE | build_text_properties(name)
        ax.annotate(name, (x, y[0] if y else 0.95), xycoords=coordinates, size=size, **style)


def _set_limits(ax: Axes, data: ProjectedData) -> None:
    """A transformed column keeps the user's units, on an axis scaled by the transform."""
    for j, (axis, name) in enumerate(zip(data.axes, "xy", strict=False)):
        mpl_axis = getattr(ax, f"{name}axis")
        if axis.transform:
            set_scale = getattr(ax, f"set_{name}scale")
            set_scale("function", functions=(axis.to_positions, axis.to_values))
            mpl_axis.set_ticks(axis.compute_ticks(data.low[j], data.high[j]))
            mpl_axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
            mpl_axis.set_minor_formatter(NullFormatter())
        elif not data.can_draw(data.mixture):
            mpl_axis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.set(**{f"{name}lim": axis.to_values(np.array([data.low[j], data.high[j]]))})


def _draw_legend(ax: Axes, selection: Selection, data: ProjectedData) -> None:
    sizes = selection.partition.sizes
    if 1 < len(sizes) <= 12:
        for j in range(len(sizes)):
            symbol = "s" if data.is_univariate else get_marker(j)
            label = format_legend_label(selection, j)
            ax.plot([], [], symbol, color=colour(j), ms=5, label=label)
    if data.outliers.any() and not data.is_univariate:
        ax.plot([], [], "x", color=FOREGROUND, ms=4, mew=0.7, label="outlier")
    if hidden_count := int((~data.is_visible).sum()):
        ax.plot([], [], " ", label=f"{format_count(hidden_count, 'row')}\nout of range")
    if ax.get_legend_handles_labels()[0]:
        draw_legend(ax, handletextpad=0.1)
