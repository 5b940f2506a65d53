"""Each cluster's mean curve over its subjects' own, in the user's units."""

from typing import Any

import numpy as np

from mixsel.messages import join_names
from mixsel.model import Array
from mixsel.report.palette import colour
from mixsel.report.plots.style import build_text_properties, draw_legend, format_legend_label
from mixsel_plugins.regression.design import Columns, Design
from mixsel_plugins.regression.expressions import fold_name, parse_factor
from mixsel_plugins.regression.likelihood import compute_means

MAX_SUBJECTS = 300
MAX_POINTS = 3000
GRID_SIZE = 100
BIN_COUNT = 12
MIN_BIN_ROWS = 5
JITTER = 0.4
"""In a shared figure, a row's displacement in standard deviations about the curves."""


def describe_curves(result: Any, family: Any) -> str:
    """The figure's caption."""
    caption = "Mean curve of each cluster"
    if result.table is not None and result.data.preparation.schema[0].is_categorical:
        caption += ", with the observed proportions"
    elif result.table is not None:
        caption += ", over the subjects' own" if family.subject else ", over the observations"
    if others := list(family.design.reference)[1:]:
        caption += f"; {join_names(others, 4)} held at the mean or most frequent level"
    return caption


def draw_curves(result: Any, family: Any, ax: Any, jitter_seed: int | None) -> Any:
    """The x axis is the first column of `Design.reference`. A loaded result has only the curves."""
    from matplotlib.patheffects import withStroke

    design = family.design
    name = next(iter(design.reference), "")
    limits = design.time_range
    if result.table is not None:
        limits = _draw_rows(result, family, ax, name, jitter_seed)
    grid = np.linspace(limits[0], limits[1], GRID_SIZE) if name else np.zeros(1)
    if factor := _find_categorical_factor(design, name):
        grid = np.array(design.state[factor])
        labels = design.labels[factor]
        ax.set_xticks(grid, labels, **build_text_properties(*labels))
    elif not name:
        ax.set_xticks([])
    for cluster, curve in enumerate(_compute_curves(result.coefficients, family, name, grid)):
        ax.plot(
            grid,
            curve,
            color=colour(cluster),
            linewidth=2.5,
            marker="o" if len(grid) < GRID_SIZE else "",
            path_effects=[withStroke(linewidth=4.5, foreground="white")],
            label=format_legend_label(result, cluster),
        )
    response = parse_factor(design.response)
    label = design.response.replace("`", "")
    if family.response_family == "binomial":
        levels = result.data.preparation.schema[0].levels
        label = f"proportion of {response.column or label}" + (f" = {levels[-1]}" if levels else "")
    ax.set_xlabel(name, **build_text_properties(name))
    ax.set_ylabel(label, **build_text_properties(label))
    ax.set_title("Trajectories" if family.subject else "Regressions")
    draw_legend(ax, title="Cluster")
    return ax


def _find_categorical_factor(design: Design, name: str) -> str | None:
    columns = {fold_name(parse_factor(text).column or "\0"): text for text in design.labels}
    return columns.get(fold_name(name))


def _compute_curves(coefficients: Array, family: Any, name: str, grid: Array) -> Array:
    """(k, len(grid)) mean responses, with the other predictors at their reference values."""
    design = family.design
    values = {column: np.full(len(grid), value) for column, value in design.reference.items()}
    bare = [factor.column for factor in map(parse_factor, design.labels) if not factor.function]
    columns = Columns({**values, name: grid}, {})
    columns = Columns(columns.values, {columns.resolve_name(c or ""): () for c in bare})
    predictors, offsets, _ = design.build_matrices(columns)
    return compute_means(family.response_family, coefficients @ predictors.T + offsets)


def _draw_proportions(ax: Any, x: Array, y: Array, labels: Array) -> None:
    """Each cluster's observed proportion in bins of x, as lines between 0 and 1 show nothing."""
    edges = np.unique(np.quantile(x, np.linspace(0, 1, BIN_COUNT + 1)))
    bins = edges.searchsorted(x).clip(int(len(edges) > BIN_COUNT))
    for cluster in np.unique(labels).tolist():
        counts, *sums = (np.bincount(bins, (labels == cluster) * values) for values in (1.0, x, y))
        means = np.array(sums)[:, counts >= MIN_BIN_ROWS] / counts[counts >= MIN_BIN_ROWS]
        ax.scatter(*means, s=18, color=colour(cluster), alpha=0.7, linewidths=0, zorder=3)


def _draw_rows(
    result: Any, family: Any, ax: Any, name: str, jitter_seed: int | None
) -> tuple[float, float]:
    """Draw a sample of the subjects, and return the range of x."""
    from matplotlib.collections import LineCollection

    rows = np.flatnonzero(result.labels >= 0)
    columns = Columns.from_table(result.table).take_rows(rows)
    labels = result.labels[rows]
    subjects = result.dataset.positions[rows]
    x = columns.get_values(name) if name else np.zeros(len(rows))
    y, *failures = family.design.evaluate_response(columns)
    y = y / (y + failures[0]).clip(1) if failures else y
    is_binary = result.data.preparation.schema[0].is_categorical
    rng = np.random.default_rng(jitter_seed or 0)
    limits = family.design.time_range
    if jitter_seed is None:
        limits = x.min(), x.max()
    else:
        predictors, offsets, _ = family.design.build_matrices(columns)
        linear = (result.coefficients[labels] * predictors).sum(axis=1) + offsets
        deviation = (y - compute_means(family.response_family, linear)).std()
        y = y + JITTER * deviation * rng.normal(size=len(y)) * (not is_binary)
        x = x + JITTER / 10 * x.std() * rng.normal(size=len(x))
    if is_binary:
        _draw_proportions(ax, x, y, labels)
        return limits[0], limits[1]
    shown = rng.permutation(subjects.max() + 1)[: MAX_SUBJECTS if family.subject else MAX_POINTS]
    order = np.lexsort((x, subjects))
    order = order[np.isin(subjects[order], shown)]
    points = np.column_stack([x, y])[order]
    colours = np.array([colour(cluster) for cluster in range(result.n_clusters)])[labels[order]]
    is_isolated = np.bincount(subjects)[subjects[order]] == 1
    ax.scatter(*points[is_isolated].T, s=9, c=colours[is_isolated], alpha=0.55, linewidths=0)
    if family.subject:
        starts = np.flatnonzero(np.diff(subjects[order], prepend=-1))
        lines = np.split(points, starts[1:])
        ax.add_collection(LineCollection(lines, colors=colours[starts], linewidths=0.6, alpha=0.4))
    return limits[0], limits[1]
