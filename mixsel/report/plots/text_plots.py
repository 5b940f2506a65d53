"""A tree and a scatter plot for the terminal, drawn with characters."""

import math

import numpy as np
from rich.cells import cell_len

from mixsel.model import Array, Selection
from mixsel.report.document import Inline, Span, format_cluster_label, get_plain_text
from mixsel.report.formatting import (
    format_amount,
    format_count,
    make_number_formatter,
    truncate_text,
)
from mixsel.report.palette import GREY, colour
from mixsel.report.plots.axis import Axis
from mixsel.report.plots.projection import ProjectedData
from mixsel.report.plots.tree import Node, Tree

MAX_NUMBERED_CLUSTERS = 20
MAX_NAME_WIDTH = 12

_BRAILLE_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
"""The bit of each dot of a Braille character, by row and column."""
_BLOCKS = " ▁▂▃▄▅▆▇█"

Raster = tuple[list[str], Array]
"""Lines of characters, and the cluster that colours each character; -1 for grey."""


def draw_tree(tree: Tree, width: int) -> list[Inline]:
    """A line for each leaf. A merge extends its first child's line; its measure ends the other."""
    leaves = tree.root.list_leaves()
    labels = [_format_leaf(leaf, tree) for leaf in leaves]
    label_widths = [cell_len(get_plain_text(label)) for label in labels]
    merges = tree.root.list_merges()
    measures = [node.measure for node in merges if node.measure is not None]
    max_measure = max(map(abs, measures), default=1)
    format_measure = make_number_formatter(max_measure / 10, max_measure)
    measure_width = max((len(format_measure(value)) for value in measures if value), default=0)
    plot_width = max(width - max(label_widths) - measure_width - 2, 4)
    max_height = max(node.height for node in merges) or 1.0
    grid = [[" "] * plot_width for _ in leaves]
    annotations = [""] * len(leaves)

    def draw_subtree(node: Node, depth: int) -> tuple[int, int]:
        """Returns the line and the column of `node`."""
        if not node.children:
            return leaves.index(node), -1
        (top, a), (bottom, b) = (draw_subtree(child, depth + 1) for child in node.children)
        # Each ancestor needs a column to the right.
        x = min(round(node.height / max_height * (plot_width - 1)), plot_width - 1 - depth)
        x = min(max(x, a + 1, b + 1, 1), plot_width - 1)
        for line in grid[top + 1 : bottom]:
            line[x] = {" ": "│", "┘": "┤"}.get(line[x], line[x])
        grid[top][a + 1 : x + 1] = ("─" * (x - a - 1) + ("┬" if depth else "┐"))[: x - a]
        grid[bottom][b + 1 : x + 1] = ("─" * (x - b - 1) + "┘")[: x - b]
        annotations[bottom] = "" if node.measure is None else format_measure(node.measure)
        return top, x

    draw_subtree(tree.root, 0)
    if grid[0][-1] == "┬":
        grid[0][-1] = "┐"
    lines: list[Inline] = []
    for i, label in enumerate(labels):
        padding = " " * (max(label_widths) - label_widths[i] + 1)
        lines.append((label, padding, "".join(grid[i]), f" {annotations[i]:>{measure_width}}"))
    caption = truncate_text(tree.measure_name, width) if measures else ""
    return [*lines, Span(caption.rjust(width), "dim")]


def _format_leaf(leaf: Node, tree: Tree) -> Inline:
    if len(leaf.clusters) > 1:
        numbers = ",".join(map(tree.naming.format_name, sorted(leaf.clusters)))
        return f"  {numbers}" if len(numbers) <= 8 else format_count(len(leaf.clusters), "cluster")
    label: Inline = ""
    if leaf.clusters:
        label = format_cluster_label(min(leaf.clusters), tree.naming, MAX_NAME_WIDTH)
    return (label, Span(f" ({format_amount(leaf.size)})", "dim")) if tree.is_over_rows else label


def draw_scatter(
    selection: Selection, data: ProjectedData, width: int, height: int
) -> list[Inline]:
    """The rows as dots or, without rows, the model's ellipses; for one column, a histogram."""
    bottom = top = ""
    if not data.is_univariate:
        bottom, top = _format_limits(data.axes[1], data.low[1], data.high[1])
    margin = max(len(bottom), len(top))
    plot_width = width - margin - 1
    draw_raster = _draw_histogram if data.is_univariate else _draw_dots
    grid = [
        [Span(cell, colour(j) if j >= 0 else GREY) for cell, j in zip(*row, strict=True)]
        for row in zip(*draw_raster(selection, data, plot_width, height), strict=True)
    ]
    if 1 < selection.n_clusters <= MAX_NUMBERED_CLUSTERS:
        _label_clusters(selection, data, grid)
    ticks = [top, *[""] * (height - 2), bottom]
    lines: list[Inline] = [
        (Span(f"{tick:>{margin}}{'┤' if tick else '│'}", "dim"), *row)
        for tick, row in zip(ticks, grid, strict=True)
    ]
    left, right = _format_limits(data.axes[0], data.low[0], data.high[0])
    label_width = max(plot_width - len(left) - len(right), 0)
    label = f" {truncate_text(data.axes[0].name, label_width - 6)} "
    fill = label_width - cell_len(label)
    axis = "─" * (fill // 2) + label + "─" * (fill - fill // 2) if fill >= 0 else "─" * label_width
    return [*lines, Span(f"{'':>{margin}}└{left}{axis}{right}", "dim")]


def _format_limits(axis: Axis, low: float, high: float) -> list[str]:
    """The limits of an axis in the user's units; empty for a discriminant, which has none."""
    if axis.leading_column:
        return ["", ""]
    limits = axis.to_values(np.array([low, high]))
    scales = np.abs(limits) if axis.transform else np.full(2, np.ptp(limits) / 2)
    return [
        make_number_formatter(scale, abs(x))(round(x, 1 - math.floor(math.log10(scale or 1))))
        for x, scale in zip(limits.tolist(), scales.tolist(), strict=True)
    ]


def _locate_cells(
    data: ProjectedData, points: Array, width: int, height: int
) -> tuple[Array, Array]:
    """The row and the column of each of `points` (n, 2) on a grid."""
    x, y = ((points - data.low) / (data.high - data.low)).clip(0, 1 - 1e-9).T
    return height - 1 - (y * height).astype(int), (x * width).astype(int)


def _draw_dots(selection: Selection, data: ProjectedData, width: int, height: int) -> Raster:
    """Braille characters, each coloured by the cluster with the most points in it."""
    if data.has_rows:
        points = data.points[data.is_visible]
        clusters = np.where(data.outliers, -1, data.clusters)[data.is_visible]
    else:
        points = data.compute_outlines(data.mixture, 200).reshape(-1, 2)
        clusters = np.repeat(selection.partition.clusters, 200)
    rows, columns = _locate_cells(data, points, 2 * width, 4 * height)
    bits = np.zeros((height, width), dtype=int)
    np.bitwise_or.at(bits, (rows // 4, columns // 2), _BRAILLE_BITS[rows % 4, columns % 2])
    counts = np.zeros((height, width, selection.n_clusters + 1))
    np.add.at(counts, (rows // 4, columns // 2, clusters + 1), 1)
    lines = ["".join(chr(0x2800 + mask) if mask else " " for mask in row) for row in bits]
    return lines, counts.argmax(axis=2) - 1


def _draw_histogram(selection: Selection, data: ProjectedData, width: int, height: int) -> Raster:
    """Bars of the rows or of the model's density, each coloured by its largest cluster."""
    if data.has_rows:
        edges, proportions = data.compute_histogram(width // 2)
        heights = proportions[np.searchsorted(edges, data.compute_grid(width)) - 1]
        clusters = heights.argmax(axis=1)
    else:
        heights = data.compute_densities(data.mixture, width)[1]
        clusters = np.array(selection.partition.clusters)[heights.argmax(axis=1)]
    totals = heights.sum(axis=1)
    eighths = np.ceil(totals / (totals.max() or 1) * 8 * (height - 1) - 0.05).astype(int)
    levels = (eighths - 8 * np.arange(height)[::-1, None]).clip(0, 8)
    return ["".join(_BLOCKS[n] for n in row) for row in levels], np.tile(clusters, (height, 1))


def _label_clusters(selection: Selection, data: ProjectedData, grid: list[list[Span]]) -> None:
    """Write each cluster's name at its heaviest component, unless a larger cluster's is there."""
    width = len(grid[0])
    components = data.locate_components(selection.selected, selection.partition.clusters)
    occupied: set[tuple[int, int]] = set()
    for cluster, centre in sorted(dict(reversed(components)).items()):
        (row,), (column,) = _locate_cells(data, centre[None, [0, -1]], width, len(grid))
        if data.is_univariate:
            row = 0
        name = truncate_text(selection.naming.format_name(cluster), min(MAX_NAME_WIDTH, width))
        length = cell_len(name)
        start = max(min(column - (length - 1) // 2, width - length), 0)
        if occupied.isdisjoint((row, x) for x in range(start - 1, start + length + 1)):
            for x in range(start, start + length):
                grid[row][x] = Span(name if x == start else "", "bold")
                occupied.add((row, x))
