"""Figures of a result, on matplotlib axes or in a file. matplotlib is imported on first use."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.io.writers.files import FilePath, check_output
from mixsel.report.plots.kinds import compute_panel_size, find_obstacle
from mixsel.report.plots.style import (
    FOREGROUND,
    SUFFIXES,
    build_text_properties,
    open_figure,
    save_figure,
    set_integer_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["SUFFIXES", "build_figure", "draw_box_plot", "plot", "write_plot"]


def plot(
    result: Clustering, kind: str = "clusters", ax: "Axes | None" = None, **options: Any
) -> Any:
    """Draw on `ax`, or on a new pyplot figure, and return the axes.

    The kinds and their options:

    - `clusters` (`columns`: two names; `rows`: the maximum number to draw)
    - `criteria` (`criterion`)
    - `profile` (`columns`; `standardise`; `summary`: the name of one of `result.summaries`)
    - `heatmap` (`columns`)
    - `dendrogram` (`leaves`)
    - `descent` (`k`: the panels; `columns`) and `summary`, which return an array of axes
    """
    if ax is not None:
        return _resolve_panel(result, kind, options)(result, ax, **options)
    from matplotlib import pyplot

    return _draw_figure(result, kind, options, pyplot.figure)[1]


def write_plot(result: Clustering, path: FilePath, kind: str = "summary", **options: Any) -> None:
    """Write one of the kinds of `plot` as PNG, SVG or PDF."""
    check_output(path, SUFFIXES)
    save_figure(build_figure(result, kind, **options), path)


def build_figure(result: Clustering, kind: str, **options: Any) -> "Figure":
    """One of the kinds of `plot`, on a figure that pyplot does not manage."""
    return _draw_figure(result, kind, options)[0]


def draw_box_plot(
    ax: "Axes", values: Mapping[int, Iterable[float]], ylabel: str = "", colour: str = "#c8d7e6"
) -> "Axes":
    """Draw a box plot of the finite `values` at each k."""
    samples = {k: np.array(list(sample), dtype=float) for k, sample in sorted(values.items())}
    if finite := {k: v[np.isfinite(v)] for k, v in samples.items() if np.isfinite(v).any()}:
        line = {"color": FOREGROUND, "linewidth": 0.7}
        ax.boxplot(
            list(finite.values()),
            positions=list(finite),
            widths=0.6,
            manage_ticks=False,
            patch_artist=True,
            showcaps=False,
            boxprops={"facecolor": colour, "edgecolor": FOREGROUND, "linewidth": 0.7},
            whiskerprops=line,
            medianprops=line | {"linewidth": 1.4},
            flierprops={"marker": ".", "markersize": 3, "mfc": FOREGROUND, "markeredgewidth": 0},
        )
        ax.set_xlim(min(finite) - 0.7, max(finite) + 0.7)
    set_integer_ticks(ax)
    ax.set_xlabel("number of components, k")
    ax.set_ylabel(ylabel, **build_text_properties(ylabel))
    return ax


def _draw_figure(
    result: Clustering, kind: str, options: Mapping[str, Any], factory: Any = None
) -> tuple["Figure", Any]:
    draw_panel = _resolve_panel(result, kind, options)
    width, height = compute_panel_size(result, kind)
    with open_figure(width, height, factory) as fig:
        axes = draw_panel(result, fig.add_subplot(), **options)
        row_count, column_count = fig.axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
        fig.set_size_inches(width * column_count, height * row_count)
    return fig, axes


def _resolve_panel(result: Clustering, kind: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    """The function that draws `kind`, after checking that it applies and accepts `options`."""
    from mixsel.report.plots.panels import PANELS, get_panel

    if not isinstance(kind, str) or kind not in PANELS:
        hint = suggest_name(str(kind), PANELS)
        raise MixselError(Note("plots.unknown_kind", kind=kind, hint=hint))
    draw_panel = get_panel(result, kind)
    valid_options = list(inspect.signature(draw_panel).parameters)[2:]
    for option in options.keys() - valid_options:
        hint = suggest_name(option, valid_options)
        raise MixselError(Note("plots.unknown_option", kind=kind, option=option, hint=hint))
    if obstacle := find_obstacle(result, kind):
        raise MixselError(obstacle)
    return draw_panel
