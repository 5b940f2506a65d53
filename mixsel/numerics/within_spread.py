"""The columns' spread within well-separated clusters, estimated from Ward's tree."""

import math
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from attrs import evolve

from mixsel.model import Array, Block
from mixsel.numerics.partitions import MIN_POOLING_DISTANCE, compute_cluster_sums

MAX_COLUMN_TREE_ROWS = 300
"""The tree of a single column is built on about this many of its order statistics."""
MIN_PRODUCT_COLUMNS = 24
MIN_SCALE_RATIO = 1.3
"""A scale that changes no ratio of two columns by this factor gives nearly the same tree."""
MIN_RESCALING_GAIN = math.log(4 * (1 - 2 / math.pi))
"""In BIC per row, 0.37: what a partition loses by cutting every normal cluster in half."""


class TreeCut(NamedTuple):
    """k clusters from Ward's tree, with their pooled standard deviations (d,)."""

    bic: float
    spread: Array
    k: int
    tree: Array
    """SciPy's linkage matrix."""


_get_bic = attrgetter("bic")


def estimate_within_spread(block: Block, spread: Array, min_spread: Array) -> TreeCut:
    """The best cut of complete rows whose total standard deviations are `spread` (d,)."""
    if len(block.rows) < 2:
        return TreeCut(0.0, spread, 1, np.empty((0, 4)))
    scales = _list_scales(block, spread, min_spread)
    return min((find_best_cut(block, scale, min_spread) for scale in scales), key=_get_bic)


def _list_scales(block: Block, spread: Array, min_spread: Array) -> list[Array]:
    """The total `spread` and, if a column has gaps, each column's spread between its own gaps.

    Scaled by its total spread, a column with gaps has no more influence than one of noise.
    """
    if len(spread) == 1:
        return [spread]
    ks, scale = find_column_cuts(block, spread, min_spread)
    return [spread, scale] if ks.max() > 1 else [spread]


def find_better_scale(block: Block, scale: Array, spread: Array, min_spread: Array) -> Array | None:
    """The spread (d,) within clusters, if it reveals distinct clusters that `scale` (d,) hides."""
    from scipy.cluster.hierarchy import fcluster

    cuts = [
        find_best_cut(block, other, min_spread)
        for other in _list_scales(block, spread, min_spread)
        if np.ptp(np.log(other / scale)) > math.log(MIN_SCALE_RATIO)
    ]
    if not cuts or (cut := min(cuts, key=_get_bic)).k == 1:
        return None
    gain = find_best_cut(block, scale, min_spread).bic - cut.bic
    if gain < MIN_RESCALING_GAIN * compute_effective_size(block.weights):
        return None
    # A diagonal covariance also gains from slicing a correlated cluster, but slices are adjacent.
    standardised = evolve(block, rows=(block.rows - block.rows[0]) / cut.spread)
    labels = fcluster(cut.tree, cut.k, "maxclust") - 1
    origins = np.zeros((labels.max() + 1, len(scale)))
    sizes, first, second = compute_cluster_sums(standardised, labels, origins)
    means = first / sizes[:, None]
    pooled = (second.sum(axis=0) - first.T @ means) / sizes.sum()
    shifts = means[:, None] - means
    distances = np.vecdot(shifts @ np.linalg.pinv(pooled, hermitian=True), shifts)
    is_distinct = (distances < MIN_POOLING_DISTANCE**2).sum(axis=1) == 1
    return cut.spread if sizes[is_distinct].sum() > sizes.sum() / 2 else None


def find_best_cut(block: Block, scale: Array, min_spread: Array) -> TreeCut:
    """The cut of Ward's tree of rows / `scale` with the best classification BIC.

    The model has one diagonal covariance, under which a cut pays only at a gap. The BIC is in the
    units of `block`, so it compares scales.
    """
    from scipy.cluster.hierarchy import linkage

    rows = block.rows / scale
    n = compute_effective_size(block.weights)
    m, d = rows.shape
    # Single precision hides rounding error, so that ties break identically in any units.
    tree = linkage(_compute_distances((rows - rows[0]).astype(np.float32)), "ward")
    children = tree[:, :2].astype(np.intp)
    sums = np.zeros((2 * m - 1, d + 1))
    sums[:m] = np.column_stack([rows, np.ones(m)]) * (block.weights / block.weights.sum())[:, None]
    nodes = list(sums)
    for node, (i, j) in enumerate(children.tolist(), m):
        np.add(nodes[i], nodes[j], nodes[node])
    left, right = sums[children.T]
    bic, variances, k = _select_cuts(left[None], right[None], np.array([n]), min_spread / scale)
    bic = bic[0] + 2 * n * np.log(scale).sum()
    return TreeCut(bic, np.sqrt(variances[0]) * scale, int(k[0]), tree)


def find_column_cuts(block: Block, scale: Array, min_spread: Array) -> tuple[Array, Array]:
    """The k (d,) and the spread (d,) of `find_best_cut` on each column's order statistics."""
    columns = block.rows.T
    n = len(block.rows)
    stride = -(-n // MAX_COLUMN_TREE_ROWS)
    by_weight = block.weights.argsort()
    order = by_weight[columns[:, by_weight].argsort(kind="stable")[:, stride // 2 :: stride]]
    values = np.take_along_axis(columns, order, 1) / scale[:, None]
    values -= values[:, :1]
    shares = block.weights[order]
    shares /= shares.sum(axis=1, keepdims=True)
    terms = np.stack([values * shares, shares], axis=-1).reshape(-1, 2)
    totals = np.vstack([[0, 0], terms]).cumsum(axis=0)
    left, right = np.diff(totals.take(_merge_intervals(values.astype(np.float32)), axis=0), axis=0)
    sizes = 1 / np.vecdot(shares, shares)
    _, variances, ks = _select_cuts(left, right, sizes, (min_spread / scale)[:, None, None])
    return ks, np.sqrt(variances[:, 0]) * scale


def _merge_intervals(values: Array) -> Array:
    """Ward's tree of each sorted row of `values` (t, m), as flat indices (3, t, m - 1).

    They are the start, the inner boundary and the end of each merge, by ascending cost. On a line
    only adjacent clusters merge, and all pairs that cost less than their neighbours merge at once.
    """
    t, m = values.shape
    totals = np.append(0, values.cumsum(dtype=np.float64))
    edges = np.arange(t * m + 1)
    is_outer = edges % m == 0
    heights = np.zeros(t * m + 1)
    intervals = np.zeros((2, t * m + 1), np.intp)
    while len(edges) > t + 1:
        sizes = np.diff(edges)
        costs = np.full(len(edges), np.inf)
        costs[1:-1] = np.diff(np.diff(totals[edges]) / sizes) ** 2 / (
            1 / sizes[1:] + 1 / sizes[:-1]
        )
        costs[is_outer[edges]] = np.inf
        is_merged = np.zeros(len(edges), bool)
        is_merged[1:-1] = costs[1:-1] <= np.minimum(costs[:-2], costs[2:]).clip(max=1e300)
        is_merged[1:-1:2] &= ~(is_merged[:-2:2] | is_merged[2::2])  # alternate among equal costs
        indices = np.flatnonzero(is_merged)
        heights[edges[indices]] = costs[indices]
        intervals[:, edges[indices]] = edges[indices - 1], edges[indices + 1]
        edges = edges[~is_merged]
    boundaries = heights[:-1].reshape(t, m)[:, 1:].argsort() + 1 + m * np.arange(t)[:, None]
    return np.array([intervals[0, boundaries], boundaries, intervals[1, boundaries]])


def _select_cuts(
    left: Array, right: Array, n: Array, min_spread: Array
) -> tuple[Array, Array, Array]:
    """The BIC (t,), variances (t, d) and k (t,) of the best cut of t trees of `n` (t,) rows.

    `left` and `right` (t, merges, d + 1) are the sums of share * (row, 1) over each merge's parts.
    """
    t, merge_count, d = left[..., 1:].shape
    a = left[..., d].clip(1e-12)  # a smaller share is lost in rounding
    b = right[..., d].clip(1e-12)
    shifts = left[..., :d] / a[..., None] - right[..., :d] / b[..., None]
    between = (a * b / (a + b))[..., None] * shifts**2
    k = np.arange(1, max(1, min(merge_count, int(n.max() / 5))) + 1)
    variances = between.cumsum(axis=1)[:, -k] + min_spread**2
    a = a[:, -k]
    b = b[:, -k]
    gains = (a + b) * np.log(a + b) - a * np.log(a) - b * np.log(b)
    entropies = gains.cumsum(axis=1) - gains
    n = n[:, None]
    scores = n * (np.log(variances).sum(axis=2) + 2 * entropies) + k * (d + 1) * np.log(n)
    best = np.where(k <= np.maximum(n / 5, 1), scores, np.inf).argmin(axis=1)
    return scores[range(t), best], variances[range(t), best], k[best]


def _compute_distances(rows: Array) -> Array:
    """SciPy's `pdist`, by a matrix product if there are many columns."""
    from scipy.spatial.distance import pdist, squareform

    rows = rows.astype(np.float64)
    if rows.shape[1] < MIN_PRODUCT_COLUMNS:
        return np.asarray(pdist(rows))
    products = rows @ rows.T
    halves = products.diagonal()[:, None] - products
    return np.asarray(np.sqrt(squareform(halves + halves.T, checks=False).clip(0)))


def compute_effective_size(weights: Array) -> float:
    """Kish's effective sample size."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))
