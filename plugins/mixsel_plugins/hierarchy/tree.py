"""A tree over the rows: its construction from distances, and its form in SciPy."""

from collections.abc import Callable
from typing import Self

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError
from mixsel.model import Array, Dataset, Note
from mixsel.toolkit.distances import Metric, SupportsEmbedding
from mixsel_plugins.hierarchy import kernels

NO_POINTS = np.empty((0, 0))
NO_DISTANCES = np.empty(0)


@frozen(eq=False)
class Tree:
    """n - 1 merges, lowest first. Each is an edge from a child row to a row of another cluster."""

    children: Array
    parents: Array
    heights: Array

    @classmethod
    def from_kernel(cls, n: int, kernel: Callable[..., None], *arguments: object) -> Self:
        """The merges of n rows, in the order in which `kernel` makes them."""
        outputs = np.zeros(n - 1, np.intp), np.zeros(n - 1, np.intp), np.zeros(n - 1)
        if n > 1:
            kernel(*arguments, *outputs)
        return cls(*outputs)

    def select_merges(self, index: Array) -> "Tree":
        return Tree(self.children[index], self.parents[index], self.heights[index])

    def sort_by_height(self) -> "Tree":
        return self.select_merges(self.heights.argsort(kind="stable"))

    def with_root_heights(self) -> "Tree":
        """The tree with the square roots of its heights."""
        return evolve(self, heights=np.sqrt(self.heights))

    def label_rows(self, cuts: Array) -> Array:
        """The clusters that remain without the merges `cuts`, numbered by their first rows."""
        roots = np.arange(len(self.children) + 1)
        roots[self.children] = self.parents
        roots[self.children[cuts]] = self.children[cuts]
        while (roots != (ancestors := roots[roots])).any():
            roots = ancestors
        _, first_rows, labels = np.unique(roots, return_index=True, return_inverse=True)
        return np.asarray(first_rows.argsort().argsort()[labels])

    def index_clusters(self, weights: Array) -> tuple[Array, Array]:
        """The two clusters (n - 1, 2) of each merge as SciPy numbers them, and all their sizes."""
        pairs = np.empty((len(self.children), 2), np.intp)
        sizes = np.concatenate([weights, np.zeros(len(pairs))])
        kernels.index_clusters(self.children, self.parents, sizes, pairs)
        return pairs, sizes

    def to_linkage(self, positions: Array) -> Array:
        """SciPy's linkage matrix for input rows whose leaf indices are `positions`."""
        first_rows = np.unique(positions, return_index=True)[1]
        duplicates = np.flatnonzero(first_rows[positions] != np.arange(len(positions)))
        expanded = Tree(
            np.concatenate([duplicates, first_rows[self.children]]),
            np.concatenate([first_rows[positions[duplicates]], first_rows[self.parents]]),
            np.concatenate([np.zeros(len(duplicates)), self.heights]),
        )
        pairs, sizes = expanded.index_clusters(np.ones(len(positions)))
        return np.column_stack([np.sort(pairs, axis=1), expanded.heights, sizes[len(positions) :]])


def check_row_count(data: Dataset, max_rows: int, search: str) -> None:
    """Raise MixselError if `data` has more than `max_rows` distinct rows."""
    if (n := data.n_distinct) > max_rows:
        note = Note("hierarchy.too_many_rows", search=search, max_rows=max_rows, row_count=n)
        raise MixselError(note)


def embed_points(rows: Array, metric: Metric) -> Array:
    """The rows as Euclidean points (d, n), in a new array that is padded for the kernels."""
    assert isinstance(metric.distance, SupportsEmbedding)
    columns = metric.distance.embed_rows(rows, metric.covariance).T
    return np.ascontiguousarray(np.pad(columns, ((0, -len(columns) % 4), (0, 0))))


def compute_condensed_distances(rows: Array, metric: Metric) -> Array:
    """The distances between all pairs of rows, in SciPy's condensed order."""
    from scipy.spatial.distance import pdist

    n = len(rows)
    try:
        condensed = np.empty(n * (n - 1) // 2)
    except MemoryError:
        note = Note("hierarchy.out_of_memory", row_count=n, gigabytes=4 * n * n / 1e9)
        raise MixselError(note) from None
    if isinstance(metric.distance, SupportsEmbedding):
        return np.asarray(pdist(metric.distance.embed_rows(rows, metric.covariance), out=condensed))
    offset = 0
    for start in range(0, n, 32):
        for i, distances in enumerate(metric(rows[start:], rows[start : start + 32]).T, 1):
            condensed[offset : offset + len(distances) - i] = distances[i:]
            offset += len(distances) - i
    if not 0 <= condensed.min(initial=0) <= condensed.max(initial=0) < np.inf:
        raise MixselError(Note("hierarchy.invalid_distance", distance=metric.distance.name))
    return condensed


def build_spanning_tree(rows: Array, metric: Metric) -> Tree:
    """The minimum spanning tree, shortest edge first, which is also the single-linkage tree."""
    if isinstance(metric.distance, SupportsEmbedding):
        points = embed_points(rows, metric)
        tree = Tree.from_kernel(len(rows), kernels.run_prim, points, NO_DISTANCES)
        return tree.with_root_heights().sort_by_height()
    condensed = compute_condensed_distances(rows, metric)
    return Tree.from_kernel(len(rows), kernels.run_prim, NO_POINTS, condensed).sort_by_height()
