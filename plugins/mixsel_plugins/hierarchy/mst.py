"""Clusters as the connected components of a cut minimum spanning tree."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError
from mixsel.model import Array, Dataset, Note, Step
from mixsel.plugin import Context, Distance, Search, option
from mixsel.toolkit.distances import Metric
from mixsel_plugins.hierarchy.cuts import iter_as_merges, record_cuts, score_cuts
from mixsel_plugins.hierarchy.tree import Tree, build_spanning_tree, check_row_count


@frozen(kw_only=True)
class SpanningTree(Search):
    """Build the minimum spanning tree, and cut its longest or its inconsistent edges."""

    name = "mst"
    needs_rows = True

    edges: Literal["longest", "inconsistent"] = option(
        "longest", "Cut the longest edges, or those that are longest relative to nearby edges."
    )
    distance: Distance = option("euclidean", "The distance between two rows.")
    threshold: float | None = option(
        None, "Cut all edges above this length or ratio. Default: by the criterion.", at_least=0
    )
    smallest: float | None = option(
        None, "The minimum number of rows to cut off. By default √(rows / 2), or 0.", at_least=0
    )
    depth: int = option(3, "The maximum path length from an edge to a nearby edge.", at_least=1)
    max_rows: int = option(20_000, "The maximum number of distinct rows.", at_least=2)

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        check_row_count(data, self.max_rows, self.name)
        ctx.progress("Linking rows", 0, None)
        metric = Metric.from_data(self.distance, data)
        tree = build_spanning_tree(data.rows().rows, metric)
        units = metric.units
        if self.edges == "inconsistent":
            tree = evolve(tree, heights=compute_inconsistency(tree, self.depth)).sort_by_height()
            units = Note("hierarchy.ratio_units")
        pairs, sizes = tree.index_clusters(data.rows().weights)
        cut_sizes = sizes[pairs].min(axis=1)
        candidates = []
        for min_size in self._list_min_sizes(cut_sizes, data, ctx):
            cuts = np.flatnonzero(cut_sizes >= min_size)[::-1]
            candidates.append((score_cuts(tree, cuts, self.threshold, data, ctx), cuts, min_size))
        steps, cuts, min_size = min(candidates, key=lambda path: ctx.score(path[0], data).min())
        edges = record_cuts(tree, cuts, steps, self.threshold, units, data, ctx)
        if min_size > cut_sizes.min(initial=math.inf):
            ctx.note(Note("hierarchy.min_cluster_size", min_size=min_size))
        return iter_as_merges(steps, edges, "length" if self.edges == "longest" else "ratio")

    def _list_min_sizes(self, cut_sizes: Array, data: Dataset, ctx: Context) -> list[float]:
        """The values of `smallest` to try. `cut_sizes` holds the smaller side of each edge.

        The longest edges often lead to outliers, and are skipped. But distant outliers distort the
        cluster that keeps them, so the criterion may prefer to cut them off.
        """
        k = ctx.k[0]
        max_size = np.sort(cut_sizes)[1 - k] if k > 1 else math.inf
        if (size := self.smallest) is not None:
            if size > max_size:
                note = Note("hierarchy.min_size_too_large", k=k, min_size=size, max_size=max_size)
                raise MixselError(note)
            return [size]
        if self.threshold is not None:
            return [0]
        default_size = min(math.isqrt(int(data.n / 2)), max_size)
        return [default_size, 0] if ctx.limit > k else [default_size]


def compute_inconsistency(tree: Tree, depth: int) -> Array:
    """Zahn's (1971) ratio: an edge's length over the mean of the edges within `depth` steps.

    The side with the larger mean is used, so an edge must be long relative to both sides.
    An edge with no neighbours has the ratio 1.
    """
    m = len(tree.heights)
    vertices = np.concatenate([tree.children, tree.parents])  # each edge, from either end
    terms = np.stack([np.tile(tree.heights, 2), np.ones(2 * m)])
    sums = np.zeros_like(terms)  # the total length and the number of the edges beyond that end
    for _ in range(depth):
        branches = terms + np.roll(sums, m, axis=1)
        sums = np.stack([np.bincount(vertices, values)[vertices] for values in branches]) - branches
    means = (sums[0] / np.maximum(sums[1], 1)).reshape(2, m).max(axis=0)
    return np.asarray(np.divide(tree.heights, means, out=np.ones(m), where=means > 0))
