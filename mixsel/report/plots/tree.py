"""The tree of a report: from the rows' linkage, the path's merges, or the clusters' distances."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from attrs import frozen

from mixsel.analysis.cluster_moments import Moments, compute_cluster_moments, compute_whitening
from mixsel.engine.clustering import Clustering
from mixsel.model import Array, Naming, Selection
from mixsel.model.keys import LINKAGE
from mixsel.report.formatting import escape_control_codes
from mixsel.report.plots.sampling import encode_features, estimate_moments, sample_rows
from mixsel.report.stages import find_derived_stage, track_components

SAMPLE_SIZE = 5000
"""The number of rows from which moments are estimated if the family has none."""

Merge = tuple[int, int, float, float | None]
"""Two clusters, and the height and measure of their merge."""


@frozen(eq=False)
class Node:
    """A leaf, or the merge of two nodes, with the total weight `size` of its rows."""

    size: float
    clusters: frozenset[int]
    """The clusters of its rows; empty if unknown."""
    height: float = 0.0
    measure: float | None = None
    children: tuple["Node", ...] = ()

    def list_leaves(self) -> list["Node"]:
        return [leaf for child in self.children for leaf in child.list_leaves()] or [self]

    def list_merges(self) -> list["Node"]:
        descendants = [node for child in self.children for node in child.list_merges()]
        return [self, *descendants] if self.children else []


@frozen(eq=False)
class Tree:
    """A binary tree with its captions."""

    root: Node
    title: str
    subtitle: str
    """The source of the merges."""
    measure_name: str
    naming: Naming
    is_over_rows: bool = False
    """Whether a leaf is a branch of the rows' linkage, and so may be part of a cluster."""
    is_to_scale: bool = True
    """False if heights only give the order of the merges."""


def build_tree(result: Clustering, max_leaves: int) -> Tree | None:
    """The top of the tree. None for one cluster, or if there is no chain, moments or rows."""
    if LINKAGE in result.extras:
        root = _truncate_linkage(result.linkage, _label_linkage_rows(result), max_leaves)
        return Tree(root, "Dendrogram", "top branches", "height", result.naming, is_over_rows=True)
    if result.n_clusters == 1:
        return None
    return _build_chain_tree(result, max_leaves) or _build_distance_tree(result, max_leaves)


def _build_chain_tree(selection: Selection, max_leaves: int) -> Tree | None:
    """The merges, or splits, between the selected Step and k = 1, if they form a chain."""
    stages = [stage for stage in track_components(selection) if stage.k <= selection.n_components]
    chain = [stage for pair in pairwise(stages) if (stage := find_derived_stage(*pair))][::-1]
    if not len(chain) + 1 == len(stages) == selection.n_clusters == selection.n_components:
        return None
    merges = (
        (*stage.pair, float(order), stage.step.origin.measure)
        for order, stage in enumerate(chain, 1)
        if stage.pair
    )
    origin = chain[0].step.origin
    root = _merge_clusters(selection, merges, max_leaves)
    measure_name = escape_control_codes(origin.measure_name)
    return Tree(
        root,
        "Merge tree",
        f"the path's {origin.kind}s",
        measure_name,
        selection.naming,
        is_to_scale=False,
    )


def _build_distance_tree(result: Clustering, max_leaves: int) -> Tree | None:
    """Single linkage of the cluster means, by Mahalanobis distance under the pooled covariance."""
    if (moments := _find_moments(result)) is None:
        return None
    weights, means, covariances = moments
    centres = means @ compute_whitening(weights, covariances)
    first, second = np.triu_indices(len(weights), 1)
    distances = np.linalg.norm(centres[first] - centres[second], axis=1)
    merges = (
        (int(first[i]), int(second[i]), distances[i], distances[i])
        for i in np.argsort(distances, kind="stable")
    )
    root = _merge_clusters(result, merges, max_leaves)
    remark = "" if result.selected.mixture.family.has_moments else " (jittered)"
    return Tree(root, "Merge tree", "by closeness", f"Mahalanobis distance{remark}", result.naming)


def _find_moments(result: Clustering) -> Moments | None:
    """The model's cluster moments, or else those of a sample, if it has rows of every cluster."""
    if result.selected.mixture.family.has_moments:
        return compute_cluster_moments(result)
    sample = sample_rows(result, SAMPLE_SIZE)
    labels = sample.assign_labels(result.selected, result.partition.clusters)
    if len(np.unique(labels)) < result.n_clusters:
        return None
    features, _ = encode_features(sample.block.rows, labels, result.data.preparation, one_hot=True)
    return estimate_moments(features, labels)


def _merge_clusters(selection: Selection, merges: Iterable[Merge], max_leaves: int) -> Node:
    """Apply `merges` in order. While more than `max_leaves` nodes remain, a merge gives a leaf."""
    nodes = [Node(size, frozenset([j])) for j, size in enumerate(selection.partition.sizes)]
    node_count = len(nodes)
    for i, j, height, measure in merges:
        if nodes[i] is not nodes[j]:
            merged = _merge_nodes(nodes[i], nodes[j], height, measure)
            if node_count > max_leaves:
                merged = Node(merged.size, merged.clusters)
            for cluster in merged.clusters:
                nodes[cluster] = merged
            node_count -= 1
    return nodes[0]


def _merge_nodes(a: Node, b: Node, height: float, measure: float | None) -> Node:
    children = sorted((a, b), key=lambda node: (min(node.clusters, default=np.inf), -node.size))
    return Node(a.size + b.size, a.clusters | b.clusters, height, measure, tuple(children))


def _truncate_linkage(linkage: Array, clusters: Array, max_leaves: int) -> Node:
    """The last merges of a SciPy `linkage`. `clusters` has each row's cluster, or -1."""
    n = len(linkage) + 1
    branches = _cut_linkage(linkage, max_leaves)
    nodes = {}
    for branch in np.unique(branches):
        members = clusters[branches == branch]
        nodes[branch] = Node(len(members), frozenset(np.unique(members[members >= 0]).tolist()))
    for i in range(n - len(nodes), n - 1):
        a, b, height = linkage[i, :3]
        nodes[n + i] = _merge_nodes(nodes[int(a)], nodes[int(b)], height, height)
    return nodes[2 * n - 2]


def _cut_linkage(linkage: Array, branch_count: int) -> Array:
    """The root node of each row's branch when `linkage` is cut into `branch_count` branches."""
    n = len(linkage) + 1
    children = linkage[: max(n - branch_count, 0), :2].astype(np.intp)
    parents = np.arange(2 * n - 1)
    parents[children] = n + np.arange(len(children))[:, None]
    while (parents[parents] != parents).any():  # pointer jumping
        parents = parents[parents]
    return parents[:n]


def _label_linkage_rows(result: Clustering) -> Array:
    """The cluster of each row of the linkage; -1 if unknown.

    Without the rows, a branch is identified with a cluster by its size, if that is unique.
    """
    if result.table is not None and result.dataset and result.dataset.positions is not None:
        return np.asarray(result.labels[result.dataset.positions >= 0])
    sizes = result.partition.sizes
    branches = _cut_linkage(result.linkage, result.n_clusters)
    _, inverse, counts = np.unique(branches, return_inverse=True, return_counts=True)
    return np.array([sizes.index(n) if sizes.count(n) == 1 else -1 for n in counts])[inverse]
