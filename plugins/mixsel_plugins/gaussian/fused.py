"""The E-step on complete rows, as two matrix products with their linear and quadratic features."""

import numpy as np

from mixsel.numerics.compile import Matrix, Tensor, Vector, compile_kernel, compile_scalar_kernel
from mixsel.numerics.linking import call_kernel
from mixsel_plugins.gaussian.tiles import (
    DISTANCE,
    JOINT,
    LOG_DENSITY,
    MAX_TILE_ROWS,
    NOISE_JOINT,
    OBSERVED_COUNT,
    WEIGHT,
    IndexMatrix,
    add_product,
    add_transposed_product,
    compute_responsibilities,
)

PANEL_SIZE = 16
"""The number of features computed at a time, so that they stay in the CPU cache."""
MAX_STORED_FEATURES = 324
"""Half a tile of this many features fits in the cache. More are computed again for the sums."""


@compile_kernel
def run_fused_pass(
    rows: Matrix,
    weights: Vector,
    log_prior: Matrix,
    means: Matrix,
    precisions: Tensor,
    scales: Vector,
    constants: Vector,
    rounding: Vector,
    diagonal: bool,
    pooled: bool,
    nu: float,
    noise_joint: float,
    sizes: Vector,
    totals: Vector,
    moments: Tensor,
    row_outputs: Matrix,
) -> None:
    """Add to the outputs of `run_expectation`, which describes the arguments.

    The features (x, xx') give every distance in one product, and every sum in another. After the
    first panel, which has all of x, one row of coefficients serves proportional precisions and one
    row of sums serves `pooled` moments.
    """
    n, d = rows.shape
    k = len(means)
    # Zero-pad components to a multiple of 2, features of 4, and a tile's rows of 32.
    q = k + k % 2
    p = (d + (d if diagonal else d * (d + 1) // 2) + 3) // 4 * 4
    is_stored = p <= MAX_STORED_FEATURES
    tile_size = MAX_TILE_ROWS // 2 if is_stored and 2 * p > MAX_STORED_FEATURES else MAX_TILE_ROWS
    m = (n // (n // tile_size + 1) // 32 + 1) * 32
    memory = np.empty((3 * q + 12 + d + (p if is_stored else d + PANEL_SIZE)) * m + 8)
    memory = memory[8 - np.int64(memory.ctypes.data) % 64 // 8 :]  # cache-line aligned
    tile = memory[: 3 * q * m].reshape((3, q, m))
    layers = memory[3 * q * m : len(memory) // m * m].reshape((-1, m))
    work = layers[:7]
    common = layers[7:9]
    pooled_weights = layers[9:11]
    values = layers[11 : 12 + d]  # (x, 1)
    panel = layers[12 + d :]
    tables = np.zeros((2, q, p + 1))  # the last column is for the constant feature
    coefficients = tables[0]
    sums = tables[1]
    pairs = np.zeros((p, 2), np.uint32)
    call_kernel(_expand_distances, means, precisions, rounding, diagonal, pairs, coefficients)
    for i in range(m):
        values[d, i] = 1.0
        pooled_weights[1, i] = 0.0
        work[OBSERVED_COUNT, i] = d
        work[NOISE_JOINT, i] = noise_joint

    for start in range(0, n, m):
        count = m if n - start > m else n - start
        tile_rows = rows[start:]
        tile_weights = weights[start:]
        for a in range(d):
            for i in range(count):
                values[a, i] = tile_rows[i, a]
            for i in range(count, m):  # a short last tile is padded, with no weight
                values[a, i] = 0.0
        for i in range(m):
            work[WEIGHT, i] = tile_weights[i] if i < count else 0.0
            common[0, i] = common[1, i] = pooled_weights[0, i] = 0.0
        for j in range(q):
            offset = coefficients[j, p]
            constant = constants[j % k]
            for i in range(m):
                tile[DISTANCE, j, i] = offset
                tile[JOINT, j, i] = constant
        for i in range(count if len(log_prior) else 0):
            for j in range(k):
                tile[JOINT, j, i] += log_prior[start + i, j]
        quadratic = common if len(scales) else tile[DISTANCE]
        call_kernel(
            _multiply_panels, values, pairs, panel, False, coefficients, tile[DISTANCE], quadratic
        )
        for j in range(len(scales)):
            scale = scales[j]
            for i in range(m):
                tile[DISTANCE, j, i] += scale * common[0, i]
        call_kernel(compute_responsibilities, tile, work, nu, sizes, totals)
        for row in range(len(row_outputs)):
            j = k + 3 - len(row_outputs) + row
            source = tile[JOINT, j] if j < k else work[LOG_DENSITY + j - k]
            target = row_outputs[row, start:]
            for i in range(count):
                target[i] = source[i]
        for j in range(len(moments)):
            mass = 0.0
            for i in range(m):
                mass += tile[DISTANCE, j, i]
            for i in range(m if pooled else 0):
                pooled_weights[0, i] += tile[DISTANCE, j, i]
            sums[j, p] += mass
        if len(moments):
            quadratic = pooled_weights if pooled else tile[DISTANCE]
            call_kernel(
                _multiply_panels, values, pairs, panel, True, sums, tile[DISTANCE], quadratic
            )

    for j in range(len(moments)):
        mass = sums[j, p]
        f = d
        moments[j, d, d] = mass
        for a in range(d):
            moments[j, a, d] = moments[j, d, a] = sums[j, a] - mass * means[j, a]
            for b in range(a * diagonal, a + 1):
                centred = sums[j, f] - means[j, a] * sums[j, b] - means[j, b] * moments[j, a, d]
                moments[j, a, b] = moments[j, b, a] = centred
                f += 1
            moments[j, a, a] += mass * rounding[a]
    if pooled and len(moments):
        call_kernel(_distribute_scatter, diagonal, moments)


@compile_scalar_kernel
def _distribute_scatter(diagonal: bool, moments: Tensor) -> None:
    """Give each component its share of the pooled scatter, which keeps the sum of `moments`."""
    k = len(moments)
    d = moments.shape[1] - 1
    for a in range(d):
        for b in range(a * diagonal, a + 1):
            scatter = 0.0
            mass = 1e-300
            for j in range(k):
                scatter += moments[j, a, b]
                moments[j, a, b] = moments[j, a, d] / (moments[j, d, d] + 1e-300) * moments[j, b, d]
                scatter -= moments[j, a, b]
                mass += moments[j, d, d]
            for j in range(k):
                moments[j, a, b] += moments[j, d, d] / mass * scatter
                moments[j, b, a] = moments[j, a, b]


@compile_scalar_kernel
def _expand_distances(
    means: Matrix,
    precisions: Tensor,
    rounding: Vector,
    diagonal: bool,
    pairs: IndexMatrix,
    out: Matrix,
) -> None:
    """Write each feature's two indices in (x, 1) to `pairs`, and its coefficients to `out`."""
    k, d = means.shape
    width = 1 if diagonal else d
    for j in range(k):
        f = d
        for a in range(d):
            weighted_mean = 0.0
            for b in range(a * diagonal, a * diagonal + width):
                weighted_mean += precisions[j, a, b] * means[j, b]
            out[j, -1] += weighted_mean * means[j, a] + precisions[j, a, a] * rounding[a]
            out[j, a] = -2 * weighted_mean
            pairs[a, 0] = a
            pairs[a, 1] = d
            for b in range(a * diagonal, a + 1):
                out[j, f] = precisions[j, a, b] * (1 if a == b else 2)
                pairs[f, 0] = a
                pairs[f, 1] = b
                f += 1


@compile_kernel
def _multiply_panels(
    values: Matrix,
    pairs: IndexMatrix,
    panel: Matrix,
    transposed: bool,
    table: Matrix,
    linear: Matrix,
    quadratic: Matrix,
) -> None:
    """layer += table @ features or, if `transposed`, table += layer @ features.T.

    The layer is `linear` for the first panel and `quadratic` for the others.
    """
    is_stored = len(panel) >= len(pairs)
    first = 0
    while first < len(pairs):
        size = min(PANEL_SIZE, len(pairs) - first) if first else (len(values) + 2) // 4 * 4
        features = panel[first * is_stored :][:size]
        for f in range(0 if is_stored and transposed else size):
            a = pairs[first + f, 0]
            b = pairs[first + f, 1]
            for i in range(values.shape[1]):
                features[f, i] = values[a, i] * values[b, i]
        layer = quadratic if first else linear
        if transposed:
            call_kernel(add_transposed_product, layer, first, features, False, table)
        else:
            call_kernel(add_product, table, first, features, False, layer)
        first += size


FUSED_KERNELS = run_fused_pass, _multiply_panels, _expand_distances
