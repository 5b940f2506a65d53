"""The tree of the rows or of the clusters."""

from typing import Any

from matplotlib.axes import Axes

from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note
from mixsel.report.formatting import format_amount, truncate_text
from mixsel.report.palette import colour
from mixsel.report.plots.style import MAX_NAME_WIDTH, build_text_properties
from mixsel.report.plots.tree import Node, Tree, build_tree

_ANNOTATION: dict[str, Any] = {"xytext": (3, 2), "textcoords": "offset points", "size": "small"}


def draw_dendrogram(result: Clustering, ax: Axes, leaves: int | None = None) -> Axes:
    """The top of the rows' linkage if the procedure stores one, or else the clusters' tree."""
    tree = build_tree(result, max(leaves or max(30, result.n_clusters), 2))
    if tree is None:
        raise MixselError(Note("plots.one_cluster"))
    leaf_nodes = tree.root.list_leaves()
    shows_measures = not tree.is_to_scale and len(leaf_nodes) <= 15

    def draw_subtree(node: Node) -> float:
        """Returns the x coordinate of `node`."""
        if not node.children:
            return leaf_nodes.index(node)
        positions = [draw_subtree(child) for child in node.children]
        for x, child in zip(positions, node.children, strict=True):
            ax.plot([x, x], [child.height, node.height], color=_get_colour(child), lw=1.4)
        ax.plot(positions, [node.height] * 2, color=_get_colour(node), lw=1.4)
        midpoint = sum(positions) / 2
        if shows_measures and node.measure is not None:
            ax.annotate(f"{node.measure:.3g}", (midpoint, node.height), **_ANNOTATION)
        return midpoint

    draw_subtree(tree.root)
    labels = [_format_leaf(leaf, tree) for leaf in leaf_nodes]
    style = build_text_properties(*labels)
    if len(labels) > 20:
        style |= {"size": "x-small", "rotation": 90}
    elif tree.naming.names and len(labels) * max(map(len, labels)) > 50:
        style |= {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(labels)), labels, **style)
    ax.set_xlabel("rows in the branch" if tree.is_over_rows else "cluster")
    ax.set_ylim(0, None)
    ylabel = tree.measure_name if tree.is_to_scale else "merge order"
    if shows_measures and tree.measure_name:
        ylabel += f", labelled with {tree.measure_name}"
    ax.set_ylabel(ylabel, **build_text_properties(ylabel))
    if not tree.is_to_scale:
        ax.set_yticks([])
    ax.set_title(f"{tree.title}: {tree.subtitle}")
    return ax


def _get_colour(node: Node) -> str:
    return colour(min(node.clusters)) if len(node.clusters) == 1 else "#555555"


def _format_leaf(leaf: Node, tree: Tree) -> str:
    if tree.is_over_rows:
        return format_amount(leaf.size)
    name = truncate_text(tree.naming.format_name(min(leaf.clusters)), MAX_NAME_WIDTH)
    return f"{name}…" if len(leaf.clusters) > 1 else name
