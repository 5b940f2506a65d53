"""Kernels on a tile of rows. Rows are on the last axis, so that loops vectorise."""

from typing import Annotated

import numba
import numpy as np

from mixsel.model import Array
from mixsel.numerics.compile import Matrix, Tensor, Vector, compile_kernel
from mixsel.numerics.elementary import compute_exp, compute_log

# Indices in `totals`: the log-likelihood, the noise weight, the t's sums over rows and components
# of r ln(1 + distance / nu) and r u², and then the weight by number of observed values.
LOG_LIKELIHOOD, NOISE, LOG_SUM, SQUARE_SUM, WEIGHT_BY_COUNT = range(5)
# Rows of `work`, with one value per data row. The caller sets the first three.
WEIGHT, OBSERVED_COUNT, NOISE_JOINT, LOG_DENSITY, MIN_DISTANCE, NOISE_PROBABILITY, SCALE = range(7)
# Layers of `tile`, each (k, rows).
DISTANCE, JOINT, LOG = range(3)

MAX_TILE_ROWS = 256
MAX_TERM = 1e7
"""With a larger term, cancellation in an expanded square loses over nine digits of a distance."""

IndexMatrix = Annotated[Array, numba.uint32[:, ::1]]
"""Unsigned, so that numba emits no wraparound for negative indices."""


@compile_kernel
def compute_responsibilities(
    tile: Tensor, work: Matrix, nu: float, sizes: Vector, totals: Vector
) -> None:
    """Convert squared distances to responsibilities r in place; `nu` is 0 for the normal.

    On entry tile[DISTANCE] holds the distances and tile[JOINT] the log-densities' constants. On
    return tile[JOINT] holds r times the row's weight, and tile[DISTANCE] that times the t's
    u = (nu + observed count) / (nu + distance).
    """
    k = len(sizes)
    m = tile.shape[2]
    distance = tile[DISTANCE]
    joint = tile[JOINT]
    logs = tile[LOG]
    maximum = work[LOG_DENSITY]
    min_distance = work[MIN_DISTANCE]
    scale = work[SCALE]
    observed_count = work[OBSERVED_COUNT]
    for i in range(m):
        maximum[i] = work[NOISE_JOINT, i]
        min_distance[i] = np.inf
        scale[i] = 0.0
    for j in range(k):
        for i in range(m):  # loads precede stores, which would otherwise be masked and slow
            exponent = square = distance[j, i] if distance[j, i] > 0 else 0.0
            if nu:
                logs[j, i] = log = compute_log(1 + square / nu)
                exponent = (nu + observed_count[i]) * log
            value = joint[j, i] - 0.5 * exponent
            current_min = min_distance[i]
            current_max = maximum[i]
            joint[j, i] = value
            min_distance[i] = square if square < current_min else current_min
            maximum[i] = value if value > current_max else current_max
    for j in range(k):
        for i in range(m):
            joint[j, i] = compute_exp(joint[j, i] - maximum[i])
            scale[i] += joint[j, i]
    for i in range(m):
        work[NOISE_PROBABILITY, i] = compute_exp(work[NOISE_JOINT, i] - maximum[i])
        scale[i] += work[NOISE_PROBABILITY, i]
    for i in range(m):
        maximum[i] += compute_log(scale[i])
    log_likelihood = noise = 0.0
    for i in range(m):
        work[NOISE_PROBABILITY, i] /= scale[i]
        scale[i] = work[WEIGHT, i] / scale[i]
    for i in range(m):
        log_likelihood += work[WEIGHT, i] * maximum[i]
        noise += work[WEIGHT, i] * work[NOISE_PROBABILITY, i]
    totals[LOG_LIKELIHOOD] += log_likelihood
    totals[NOISE] += noise
    for j in range(k):
        size = log_sum = square_sum = 0.0
        if nu:
            for i in range(m):
                r = joint[j, i] * scale[i]
                u = (nu + observed_count[i]) / (nu + distance[j, i])
                joint[j, i] = r
                distance[j, i] = r * u
                size += r
                log_sum += r * logs[j, i]
                square_sum += r * u * u
        else:
            for i in range(m):
                joint[j, i] = distance[j, i] = r = joint[j, i] * scale[i]
                size += r
        sizes[j] += size
        totals[LOG_SUM] += log_sum
        totals[SQUARE_SUM] += square_sum


@compile_kernel
def add_product(
    coefficients: Matrix, first: int, features: Matrix, lower: bool, out: Matrix
) -> None:
    """out += coefficients[:, first:] @ features, in 2 x 4 blocks that fit in sixteen registers.

    `lower` skips the blocks above the diagonal. On tiles this small, it and
    `add_transposed_product` are faster than a BLAS call.
    """
    for f in range(0, len(features), 4):
        for j in range(f if lower else 0, len(out), 2):
            a = coefficients[j, first + f :]
            b = coefficients[j + 1, first + f :]
            a0 = a[0]
            a1 = a[1]
            a2 = a[2]
            a3 = a[3]
            b0 = b[0]
            b1 = b[1]
            b2 = b[2]
            b3 = b[3]
            for i in range(features.shape[1]):
                w = features[f, i]
                x = features[f + 1, i]
                y = features[f + 2, i]
                z = features[f + 3, i]
                out[j, i] += a0 * w + a1 * x + a2 * y + a3 * z
                out[j + 1, i] += b0 * w + b1 * x + b2 * y + b3 * z


@compile_kernel
def add_transposed_product(
    responsibilities: Matrix, first: int, features: Matrix, lower: bool, out: Matrix
) -> None:
    """out[:, first:] += responsibilities @ features.T, in the blocks of `add_product`."""
    for f in range(0, len(features), 4):
        for j in range(f if lower else 0, len(responsibilities), 2):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for i in range(features.shape[1]):
                w = features[f, i]
                x = features[f + 1, i]
                y = features[f + 2, i]
                z = features[f + 3, i]
                a = responsibilities[j, i]
                b = responsibilities[j + 1, i]
                a0 += a * w
                a1 += a * x
                a2 += a * y
                a3 += a * z
                b0 += b * w
                b1 += b * x
                b2 += b * y
                b3 += b * z
            totals = a0, a1, a2, a3, b0, b1, b2, b3
            for e in range(8):
                out[j + (e >> 2), first + f + (e & 3)] += totals[e]
