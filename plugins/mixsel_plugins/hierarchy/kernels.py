"""The compiled loops that build trees.

The input is either `points` (d, n), with d padded to a multiple of 4, whose squared distances are
computed on demand; or `condensed`, every distance d(i, j) with i < j in SciPy's order. The unused
one is empty. A loop fills in n - 1 merges: `children[s]` is linked to `parents[s]` at `heights[s]`.
"""

from typing import cast

import numpy as np

from mixsel.model import Array
from mixsel.numerics.compile import compile_helper, compile_kernel

INTP_ZERO = cast(int, np.intp(0))
"""For a literal 0, numba would compile the callee a second time."""

CONSTANT, BY_SIZE, WARD = range(3)
"""How alpha_i and alpha_j are set: as specified, in proportion to size, or by Ward's rule."""


@compile_helper
def _get_pair_index(i: int, j: int, n: int) -> int:
    low, high = (i, j) if i < j else (j, i)
    return low * (2 * n - low - 3) // 2 + high - 1


@compile_helper
def _find_minimum(values: Array) -> int:
    """The index of the first minimum of non-negative `values`.

    They have the order of their bit patterns, and only an integer minimum is vectorised.
    """
    bits = values.view(np.int64)
    minimum = bits[0]
    for i in range(len(bits)):
        minimum = bits[i] if bits[i] < minimum else minimum
    index = len(bits)
    for i in range(len(bits)):
        candidate = i if bits[i] == minimum else len(bits)
        index = candidate if candidate < index else index
    return index


@compile_helper
def _add_squared_distances(points: Array, i: int, start: int, sums: Array) -> None:
    """Add to `sums` the squared distances from point i to the points from `start` on."""
    for a in range(0, len(points), 4):
        x0 = points[a, start:]
        x1 = points[a + 1, start:]
        x2 = points[a + 2, start:]
        x3 = points[a + 3, start:]
        y0, y1, y2, y3 = points[a : a + 4, i]
        for j in range(len(sums)):
            z0 = x0[j] - y0
            z1 = x1[j] - y1
            z2 = x2[j] - y2
            z3 = x3[j] - y3
            sums[j] += z0 * z0 + z1 * z1 + z2 * z2 + z3 * z3


@compile_helper
def _compute_centre_distances(
    points: Array, sizes: Array, mask: Array, is_ward: bool, i: int, start: int, out: Array
) -> None:
    other_sizes = sizes[start:]
    other_mask = mask[start:]
    size = sizes[i]
    for j in range(len(out)):
        out[j] = other_mask[j]
    _add_squared_distances(points, i, start, out)
    if is_ward:
        for j in range(len(out)):
            out[j] *= 2 * size * other_sizes[j] / (size + other_sizes[j])


@compile_kernel
def run_agglomeration(
    points: Array,
    condensed: Array,
    sizes: Array,
    coefficients: Array,
    weighting: int,
    children: Array,
    parents: Array,
    heights: Array,
) -> None:
    """Merge the closest two clusters until one is left. Overwrites its first three arguments.

    Each cluster caches its nearest neighbour of a higher index. When that neighbour is merged, the
    distance remains as a lower bound, and is recomputed only if it becomes the minimum
    (Müllner 2011). On `points`, a cluster is its centre.
    """
    n = len(sizes)
    nearest = np.empty(n, np.intp)
    memory = np.empty(3 * n)
    bounds = memory[:n]
    mask = memory[n : 2 * n]  # infinite for a cluster that was merged into another
    distances = memory[2 * n :]
    for i in range(n):
        bounds[i] = mask[i] = 0.0
        nearest[i] = -1
    is_ward = weighting == WARD
    s = 0
    while s < n - 1:
        i = _find_minimum(bounds[: n - 1])
        j = nearest[i]
        if j < 0:
            tail = distances[i + 1 :]
            if len(points):
                _compute_centre_distances(points, sizes, mask, is_ward, i, i + 1, tail)
            else:
                stored = condensed[_get_pair_index(i, i + 1, n) :]
                tail_mask = mask[i + 1 :]
                for h in range(len(tail)):
                    tail[h] = stored[h] + tail_mask[h]
            j = _find_minimum(tail)
            bounds[i] = tail[j]
            nearest[i] = i + 1 + j
            continue

        children[s] = i
        parents[s] = j
        heights[s] = bounds[i]
        is_smaller = int(sizes[j] > sizes[i])
        alpha_i = coefficients[is_smaller]
        alpha_j = coefficients[1 - is_smaller]
        if weighting != CONSTANT:
            alpha_i = sizes[i] / (sizes[i] + sizes[j])
            alpha_j = sizes[j] / (sizes[i] + sizes[j])
        sizes[j] += sizes[i]
        bounds[i] = mask[i] = np.inf
        if len(points):
            for a in range(len(points)):
                points[a, j] += alpha_i * (points[a, i] - points[a, j])
            _compute_centre_distances(points, sizes, mask, is_ward, j, INTP_ZERO, distances[:j])
        else:
            shift = coefficients[2] * heights[s]
            gamma = coefficients[3]
            for h in range(n):
                distances[h] = np.inf
                if mask[h] == 0 and h != j:
                    to_i = condensed[_get_pair_index(h, i, n)]
                    to_j = condensed[_get_pair_index(h, j, n)]
                    updated = alpha_i * to_i + alpha_j * to_j + shift + gamma * abs(to_i - to_j)
                    # Clamped, since custom coefficients can make distances negative or overflow.
                    distances[h] = min(updated, 1e300) if updated > 0 else 0.0
                    condensed[_get_pair_index(h, j, n)] = distances[h]
        for h in range(j):
            cached = -1 if (nearest[h] == i) | (nearest[h] == j) else nearest[h]
            nearest[h] = j if distances[h] < bounds[h] else cached
            bounds[h] = distances[h] if distances[h] < bounds[h] else bounds[h]
        bounds[j] = 0.0
        nearest[j] = -1
        s += 1


@compile_kernel
def run_prim(
    points: Array, condensed: Array, children: Array, parents: Array, heights: Array
) -> None:
    """Prim's minimum spanning tree, grown from the last row. Overwrites `points`.

    The rows outside the tree are kept at the front, each with its shortest edge to the tree.
    """
    n = len(children) + 1
    distances = np.empty(n)
    for i in range(n - 1):
        children[i] = i
        heights[i] = np.inf
    newest = n - 1
    for outside_count in range(n - 1, 0, -1):
        if len(points):
            for i in range(outside_count):
                distances[i] = 0.0
            _add_squared_distances(points, outside_count, INTP_ZERO, distances[:outside_count])
        else:
            for i in range(outside_count):
                distances[i] = condensed[_get_pair_index(children[i], newest, n)]
        for i in range(outside_count):
            parents[i] = newest if distances[i] < heights[i] else parents[i]
            heights[i] = distances[i] if distances[i] < heights[i] else heights[i]
        i = _find_minimum(heights[:outside_count])
        last = outside_count - 1
        newest = children[i]
        children[i], children[last] = children[last], children[i]
        parents[i], parents[last] = parents[last], parents[i]
        heights[i], heights[last] = heights[last], heights[i]
        for a in range(len(points)):
            points[a, i], points[a, last] = points[a, last], points[a, i]


@compile_kernel
def run_diana(
    condensed: Array, weights: Array, children: Array, parents: Array, heights: Array
) -> None:
    """DIANA (Kaufman & Rousseeuw 1990). A cluster is split before its subclusters.

    The row with the largest mean distance to the others starts a splinter group. Then the row whose
    mean distance to the rest most exceeds that to the group joins it, while there is one. A split's
    height is the cluster's diameter. Cluster s is `order[parents[s] : ends[s]]`.
    """
    n = len(weights)
    order = np.empty(n, np.intp)
    ends = np.empty(n, np.intp)
    cluster_sums = np.empty(n)
    splinter_sums = np.empty(n)
    for i in range(n):
        order[i] = i
    parents[0] = 0
    ends[0] = n
    queue_length = 1
    for s in range(n - 1):
        start = parents[s]
        end = ends[s]
        remaining_weight = splinter_weight = diameter = 0.0
        for p in range(start, end):
            cluster_sums[order[p]] = splinter_sums[order[p]] = 0.0
            remaining_weight += weights[order[p]]
        for p in range(start, end):
            i = order[p]
            for q in range(p + 1, end):
                distance = condensed[_get_pair_index(i, order[q], n)]
                cluster_sums[i] += weights[order[q]] * distance
                cluster_sums[order[q]] += weights[i] * distance
                diameter = distance if distance > diameter else diameter
        cut = end
        while cut > start + 1:
            best = start
            max_gain = -1.0
            for p in range(start, cut):
                i = order[p]
                other_weight = remaining_weight - min(weights[i], 1.0)
                gain = (cluster_sums[i] - splinter_sums[i]) / other_weight
                gain -= splinter_sums[i] / splinter_weight if splinter_weight else 0.0
                if gain > max_gain:
                    best = p
                    max_gain = gain
            if splinter_weight and max_gain <= 0:
                break
            cut -= 1
            j = order[best]
            remaining_weight -= weights[j]
            splinter_weight += weights[j]
            for p in range(best, cut):  # indices stay sorted, so that memory access is sequential
                order[p] = order[p + 1]
            order[cut] = j
            for p in range(start, cut):
                splinter_sums[order[p]] += weights[j] * condensed[_get_pair_index(order[p], j, n)]
        for p in range(cut + 1, end):  # insertion sort of the splinter group
            j = order[p]
            while p > cut and order[p - 1] > j:
                order[p] = order[p - 1]
                p -= 1
            order[p] = j
        children[s] = cut
        heights[s] = diameter
        for low, high in ((start, cut), (cut, end)):
            if high - low > 1:
                parents[queue_length] = low
                ends[queue_length] = high
                queue_length += 1
    for s in range(n - 1):
        children[s] = order[children[s]]
        parents[s] = order[parents[s]]


@compile_kernel
def index_clusters(children: Array, parents: Array, sizes: Array, pairs: Array) -> None:
    """Fill `pairs` (n - 1, 2) with each merge's clusters, by union-find. Merge s creates n + s.

    `sizes` (2n - 1,) holds the row weights, and receives the cluster weights.
    """
    n = len(children) + 1
    ancestors = np.empty(2 * n - 1, np.intp)
    for i in range(2 * n - 1):
        ancestors[i] = i
    for s in range(n - 1):
        for side, i in enumerate((children[s], parents[s])):
            while ancestors[i] != i:
                ancestors[i] = ancestors[ancestors[i]]
                i = ancestors[i]
            ancestors[i] = n + s
            pairs[s, side] = i
        sizes[n + s] = sizes[pairs[s, 0]] + sizes[pairs[s, 1]]
