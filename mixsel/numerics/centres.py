"""Euclidean centres: k-means++ seeding, nearest-centre assignment and Lloyd's algorithm."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from mixsel.model import Array, Block, Dataset
from mixsel.numerics.compile import compile_kernel

TILE_ROWS = 128
MIN_PRODUCT_COLUMNS = 28
"""From this width, inner products along a row are faster than differences in transposed tiles."""
MAX_CANCELLATION = 1e6
"""The limit on an inner product over a squared distance between centres. Ten digits remain."""


def seed_kmeans_plus_plus(block: Block, k: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur & Vassilvitskii 2007): k distinct rows, (k, d)."""
    rows = block.rows
    squared_norms = np.einsum("ij,ij->i", rows, rows)
    scaled_columns = np.ascontiguousarray(-2 * rows.T)
    sampling_weights = block.weights
    min_distances = np.full(len(rows), np.inf)
    seeds: list[int] = []
    for uniforms in rng.random((k, 2 + int(math.log(k)))):
        cumulative = sampling_weights.cumsum()
        targets = (uniforms if seeds else uniforms[:1]) * cumulative[-1]
        candidates = np.searchsorted(cumulative, targets, "right")
        distances = rows[candidates] @ scaled_columns + squared_norms
        distances += squared_norms[candidates, None]
        np.minimum(distances, min_distances, out=distances)
        best = (distances @ block.weights).argmin()
        seeds.append(candidates[best])
        min_distances = np.maximum(distances[best], 1e-300)
        sampling_weights = block.weights * min_distances
        sampling_weights[seeds] = 0
    return np.asarray(rows[seeds])


def run_lloyd(data: Dataset, centres: Array, iterations: int, tolerance: float = 0.0) -> Array:
    """Update centres (k, d) until the relative decrease in inertia is at most `tolerance`."""
    previous_inertia = math.inf
    for _ in range(iterations):
        sizes, sums, inertia = data.reduce(partial(sum_by_nearest_centre, centres))
        centres = centres + sums / np.maximum(sizes, 1e-300)[:, None]
        if inertia >= previous_inertia * (1 - tolerance):
            break
        previous_inertia = inertia
    return centres


def sum_by_nearest_centre(centres: Array, block: Block) -> tuple[Array, Array, float]:
    """By nearest centre: the weights (k,), the summed deviations (k, d), and the inertia."""
    return _assign_rows(block.rows, block.weights, centres)[1:]


def find_nearest_centres(rows: Array, centres: Array) -> Array:
    """The index of the nearest of `centres` (k, d) to each of `rows` (n, d)."""
    return _assign_rows(np.require(rows, np.float64, ["C", "W"]), np.zeros(0), centres)[0]


def group_indices(labels: Array, k: int) -> list[Array]:
    """The indices of the rows with each of k labels."""
    order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")
    edges = [0, *np.bincount(labels, minlength=k).cumsum().tolist()]
    return [order[start:stop] for start, stop in pairwise(edges)]


def _assign_rows(rows: Array, weights: Array, centres: Array) -> tuple[Array, Array, Array, float]:
    k, d = centres.shape
    outputs = np.empty(len(rows), np.intp), np.zeros(k), np.zeros((k, d))
    if d >= MIN_PRODUCT_COLUMNS and (coefficients := _compute_coefficients(centres)):
        arguments = np.array(centres, np.float64, order="C"), *coefficients
        return *outputs, _assign_by_products(rows, weights, *arguments, *outputs)
    # The kernel takes two centres and four columns at a time, which then stay in registers.
    padded = np.zeros((k + k % 2, d + -d % 4))
    padded[:k, :d] = centres
    padded[-1, :d] = centres[-1]
    # A stride that is a power of two would map a tile's columns to the same cache sets.
    tile = np.zeros((padded.shape[1], TILE_ROWS + 8))
    buffers = tile, np.empty(2 * TILE_ROWS), np.empty(TILE_ROWS, np.int64)
    label_mask = (1 << k.bit_length()) - 1
    return *outputs, _assign_tiles(rows, weights, padded, label_mask, *outputs, *buffers)


def _compute_coefficients(centres: Array) -> tuple[Array, Array] | None:
    """Slopes and intercepts of |x - centre|² - |x - centres[0]|²; None if they would cancel.

    They are padded to a multiple of four centres, with infinite intercepts.
    """
    k, d = centres.shape
    shifts = centres - centres[0]
    products = shifts @ shifts.T
    norms = products.diagonal()
    distances = norms[:, None] + norms - 2 * products + np.diag(np.full(k, np.inf))
    magnitude = math.sqrt(norms.max()) * math.sqrt(np.vecdot(centres, centres).max())
    if not magnitude / MAX_CANCELLATION <= distances.min():
        return None
    slopes = np.zeros((k + -k % 4, d))
    slopes[:k] = -2 * shifts
    intercepts = np.full(len(slopes), np.inf)
    intercepts[:k] = np.vecdot(shifts, centres + centres[0])
    return slopes, intercepts


@compile_kernel
def _assign_by_products(
    rows: Array,
    weights: Array,
    centres: Array,
    slopes: Array,
    intercepts: Array,
    labels: Array,
    sizes: Array,
    sums: Array,
) -> float:
    """`_assign_tiles` for many columns, with two rows and four centres in registers."""
    n, d = rows.shape
    inertia = 0.0
    for first in range(0, n, 2):
        second = first + 1 if first + 1 < n else first
        first_min = second_min = np.inf
        first_label = second_label = 0
        for j in range(0, len(slopes), 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for a in range(d):
                x = rows[first, a]
                y = rows[second, a]
                a0 += x * slopes[j, a]
                a1 += x * slopes[j + 1, a]
                a2 += x * slopes[j + 2, a]
                a3 += x * slopes[j + 3, a]
                b0 += y * slopes[j, a]
                b1 += y * slopes[j + 1, a]
                b2 += y * slopes[j + 2, a]
                b3 += y * slopes[j + 3, a]
            for offset in range(4):
                x = (a0, a1, a2, a3)[offset] + intercepts[j + offset]
                y = (b0, b1, b2, b3)[offset] + intercepts[j + offset]
                first_label = j + offset if x < first_min else first_label
                second_label = j + offset if y < second_min else second_label
                first_min = x if x < first_min else first_min
                second_min = y if y < second_min else second_min
        labels[second] = second_label
        labels[first] = first_label
        for i in range(first, second + 1 if len(weights) else first):
            j = labels[i]
            weight = weights[i]
            sizes[j] += weight
            distance = 0.0
            for a in range(d):
                deviation = rows[i, a] - centres[j, a]
                sums[j, a] += weight * deviation
                distance += deviation * deviation
            inertia += weight * distance
    return inertia


@compile_kernel
def _assign_tiles(
    rows: Array,
    weights: Array,
    centres: Array,
    label_mask: int,
    labels: Array,
    sizes: Array,
    sums: Array,
    tile: Array,
    distances: Array,
    min_keys: Array,
) -> float:
    """Fill `labels` and, unless `weights` is empty, `sizes` and `sums`. Returns the inertia.

    Non-negative floats have the order of their bit patterns. With the centre's index in the bits
    of `label_mask`, one integer minimum yields both the distance and the centre.
    """
    n, d = rows.shape
    k, width = centres.shape
    inertia = 0.0
    for start in range(0, n, TILE_ROWS):
        m = TILE_ROWS if n - start > TILE_ROWS else n - start
        for i in range(m):
            min_keys[i] = 2**63 - 1
            for a in range(d):
                tile[a, i] = rows[start + i, a]
        for j in range(0, k, 2):
            for i in range(2 * TILE_ROWS):
                distances[i] = 0.0
            for a in range(0, width, 4):
                for i in range(TILE_ROWS):
                    even_sum = distances[i]
                    odd_sum = distances[TILE_ROWS + i]
                    for b in range(4):
                        x = tile[a + b, i] - centres[j, a + b]
                        y = tile[a + b, i] - centres[j + 1, a + b]
                        even_sum += x * x
                        odd_sum += y * y
                    distances[i] = even_sum
                    distances[TILE_ROWS + i] = odd_sum
            for i in range(TILE_ROWS):
                even = np.float64(distances[i]).view(np.int64) & ~label_mask | j
                odd = np.float64(distances[TILE_ROWS + i]).view(np.int64) & ~label_mask | (j + 1)
                key = even if even < odd else odd
                min_keys[i] = key if key < min_keys[i] else min_keys[i]
        for i in range(m):
            j = min_keys[i] & label_mask
            labels[start + i] = j
            if len(weights):
                weight = weights[start + i]
                sizes[j] += weight
                inertia += weight * np.int64(min_keys[i] & ~label_mask).view(np.float64)
                for a in range(d):
                    sums[j, a] += weight * (tile[a, i] - centres[j, a])
    return inertia
