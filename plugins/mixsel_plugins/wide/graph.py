"""The shared-neighbour graph of the rows, its communities, and the links between them."""

import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixsel.model import Array, Block, encode_one_hot

NEIGHBOUR_COUNT = 15
WHITENING_POWER = 0.3
"""Components are divided by this power of their standard deviation. With 0 the first few decide
the neighbours; with 1 the noisiest count as much as they do."""
CHUNK_DISTANCES = 2**21
METRIC_ROUNDS = 2
METRIC_ITERATIONS = 8

Graph = Any
"""A symmetric `scipy.sparse.csr_array` of edge weights."""


def build_graph(block: Block, metric: Array | None = None) -> Graph:
    """Each row linked to its nearest by angle, weighted by the overlap of their neighbourhoods.

    In many dimensions, rows near the centre would be everyone's Euclidean neighbours. The rows
    are multiplied by `metric` (d, d); by default, they are partly whitened.
    """
    from scipy import sparse

    n = len(block.rows)
    shares = block.weights / block.weights.sum()
    rows = block.rows - shares @ block.rows
    if metric is None:
        rows /= (shares @ rows**2).clip(1e-300) ** (WHITENING_POWER / 2)
    else:
        rows = rows @ metric
    directions = (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)).astype("f4")
    size = min(NEIGHBOUR_COUNT, math.ceil(n**0.5 / 2)) + 1  # with the row itself
    chunks = np.array_split(directions, -(-n * n // CHUNK_DISTANCES))
    indices = np.vstack(
        [(chunk @ directions.T).argpartition(-size)[:, -size:].copy() for chunk in chunks]
    )
    nearest = sparse.csr_array(
        (np.ones(n * size), indices.ravel(), np.arange(n + 1) * size), (n, n)
    )
    graph = (nearest @ nearest.T).multiply(nearest + nearest.T > 0).tocoo()
    jaccard = graph.data / (2 * size - graph.data) * (graph.row != graph.col)
    graph.data = jaccard * np.sqrt(shares[graph.row] * shares[graph.col])
    return graph.tocsr()


def iter_communities(graph: Graph, rng: np.random.Generator) -> Iterator[Array]:
    """Leiden communities (n,) at the resolutions 1, 2, 4, ..., until each row is alone."""
    import igraph

    n = graph.shape[0]
    edges = graph.tocoo()
    is_upper = edges.row < edges.col
    network = igraph.Graph(n, np.column_stack([edges.row, edges.col])[is_upper].tolist())
    weights = (edges.data[is_upper] / edges.data.mean()).tolist()
    for exponent in range(2 * n.bit_length()):
        igraph.set_random_number_generator(random.Random(int(rng.integers(2**32))))
        try:
            communities = network.community_leiden("modularity", weights, 2.0**exponent)
        finally:
            igraph.set_random_number_generator(random)  # igraph's default
        yield np.array(communities.membership)


def fit_within_metric(block: Block, rng: np.random.Generator) -> tuple[Array, float]:
    """The matrix (d, d) that whitens the rows within communities, and their gain in 2 log L a row.

    Strong factors that all clusters share hide them from any fixed metric. Communities are
    therefore alternated with k-means in the metric of their pooled covariance.
    """
    shares = block.weights / block.weights.sum()
    rows = block.rows - shares @ block.rows
    total = (rows.T * shares) @ rows
    ridge = np.diag(1e-6 * total.diagonal() + 1e-300)
    metric = total_metric = np.linalg.inv(np.linalg.cholesky(total + ridge)).T
    for _ in range(METRIC_ROUNDS):
        labels = next(iter_communities(build_graph(block, metric), rng))
        for _ in range(METRIC_ITERATIONS):
            membership = (np.unique(labels)[:, None] == labels) * shares
            sizes = membership.sum(axis=1)
            means = membership @ rows / sizes[:, None]
            metric = np.linalg.inv(np.linalg.cholesky(total - (means.T * sizes) @ means + ridge)).T
            centres = means @ metric
            labels = (rows @ (metric @ centres.T) - np.vecdot(centres, centres) / 2).argmax(axis=1)
    log_ratio = np.log(metric.diagonal() / total_metric.diagonal()).sum()
    return metric, float(2 * (log_ratio + sizes @ np.log(sizes)))


def compute_linkages(graph: Graph, labels: Array) -> Array:
    """(k, k) the weight of the edges between two communities, over that expected at random.

    Merging two raises the modularity at every resolution below this ratio. The diagonal is -1.
    """
    membership = encode_one_hot(labels, labels.max() + 1)
    links = membership.T @ (graph @ membership)
    degrees = links.sum(axis=1) + 1e-300
    linkages = links / degrees * degrees.sum() / degrees[:, None]
    np.fill_diagonal(linkages, -1)
    return np.asarray(linkages)
