"""The E-step from explicit deviations z = x - mean: for missing values, many columns, or
when raw moments would cancel.
"""

import math

import numpy as np

from mixsel.numerics.compile import Matrix, Tensor, Vector, compile_kernel, make_jitable
from mixsel.numerics.linking import call_kernel
from mixsel_plugins.gaussian.conditional import (
    CONDITIONAL_SUMS,
    PRECISION,
    ROUNDING_TERMS,
    SUMS,
    TRIANGLE,
    add_at_missing,
    add_rounding_moments,
    compute_rounding_terms,
    impute_deviations,
    invert_missing_block,
    propagate_rounding,
)
from mixsel_plugins.gaussian.degrees import compute_log_constant
from mixsel_plugins.gaussian.tiles import (
    DISTANCE,
    JOINT,
    LOG_DENSITY,
    MAX_TERM,
    MAX_TILE_ROWS,
    NOISE_JOINT,
    OBSERVED_COUNT,
    WEIGHT,
    WEIGHT_BY_COUNT,
    IndexMatrix,
    add_product,
    add_transposed_product,
    compute_responsibilities,
)

MAX_TILE_VALUES = 2**20
"""Bounds the memory of a tile's conditional covariances."""
MIN_RESPONSIBILITY = 1e-17
"""A smaller responsibility is below the rounding error of the moments."""


@compile_kernel
def run_centred_pass(
    rows: Matrix,
    weights: Vector,
    log_prior: Matrix,
    means: Matrix,
    precisions: Tensor,
    scales: Vector,
    constants: Vector,
    rounding: Vector,
    diagonal: bool,
    nu: float,
    log_noise: float,
    log_widths: Vector,
    sizes: Vector,
    totals: Vector,
    moments: Tensor,
    row_outputs: Matrix,
    imputed: Matrix,
) -> None:
    """Add to the outputs of `run_expectation`, in tiles of rows with equally many missing values.

    `constants` exclude `compute_log_constant`, which depends on the number of observed values.
    """
    n, d = rows.shape
    k = len(means)
    full_count = 0 if diagonal else k
    p = (d + 4) // 4 * 4
    # Zero-padded: P, its lower triangle with doubled off-diagonal entries, PRP for the rounding
    # variances R, and the lower triangles of the sums of r u z z' and r u C.
    squares = np.zeros((5, full_count, p, p))
    rounded = False
    for j in range(full_count):
        for a in range(d):
            rounded |= rounding[a] > 0
            for b in range(d):
                squares[PRECISION, j, a, b] = precision = precisions[j, a, b]
                squares[TRIANGLE, j, a, b] = precision * ((a >= b) + (a > b))
    if rounded:
        call_kernel(compute_rounding_terms, precisions, rounding, squares[ROUNDING_TERMS])
    missing_counts = np.zeros(n + MAX_TILE_ROWS, np.uint32)
    indices = missing_counts[n:]
    for i in range(n):
        count = 0
        for a in range(d):
            count += rows[i, a] != rows[i, a]
        missing_counts[i] = count

    remaining = n
    start = missing_count = 0
    while remaining:
        if start == n:
            start = 0
            missing_count += 1
        capacity = MAX_TILE_VALUES // (full_count * missing_count * missing_count + 1) + 1
        count = 0
        while start < n and count < MAX_TILE_ROWS and count < capacity:
            indices[count] = start
            count += missing_counts[start] == missing_count
            start += 1
        if not count:
            continue
        remaining -= count
        m = _pad_row_count(count)
        buffers = np.empty((4, p, m))
        values = buffers[0]
        tile = np.empty((3, k, m))
        work = np.empty((9, m))
        missing = np.zeros((missing_count + 1, m), np.uint32)
        for i in range(m):  # the padding repeats a row, with no weight
            indices[i] = index = indices[i if i < count else 0]
            work[WEIGHT, i] = weights[index] if i < count else 0.0
            work[OBSERVED_COUNT, i] = d - missing_count
            noise_joint = log_noise
            index_count = np.uint64(0)
            for a in range(d):
                value = rows[index, a]
                noise_joint -= log_widths[a] * (value == value)
                missing[index_count, i] = a
                index_count += np.uint64(value != value)
            work[NOISE_JOINT, i] = noise_joint
        for a in range(d):
            for i in range(m):
                values[a, i] = rows[indices[i], a]
        missing = missing[:missing_count]
        conditional = np.empty((full_count, missing_count, missing_count, m))
        deviations = np.zeros((k, missing_count, m))  # z_M, after imputation
        log_dets = work[7]
        squared_norms = work[8]
        reference = 0  # the component whose z and Pz are in `buffers`

        log_constant = compute_log_constant(nu, d - missing_count)
        for j in range(k):
            distances = tile[DISTANCE, j]
            joint = tile[JOINT, j]
            constant = constants[j] + log_constant
            offset = 0.0
            for a in range(d):
                offset += precisions[j, a, a] * rounding[a]
            for i in range(m):
                distances[i] = offset
                joint[i] = constant
            for i in range(count if len(log_prior) else 0):
                joint[i] += log_prior[indices[i], j]
            if diagonal:
                call_kernel(
                    _add_diagonal_distances, values, means[j], precisions[j], rounding, distances,
                    joint,
                )  # fmt: skip
                continue
            matrix = squares[PRECISION if missing_count else TRIANGLE, j]
            shifts = np.zeros((2, d))  # from mean j to the mean of `reference`, and P times that
            ratio = scales[j] / scales[reference] if len(scales) else 1.0
            if not (j and len(scales)) or not call_kernel(
                _shift_distances, buffers[1], means[reference], means[j], precisions[j], ratio,
                squared_norms, shifts, distances,
            ):  # fmt: skip
                reference = j
                ratio = 1.0
                call_kernel(
                    _add_distances, buffers, means[j], matrix, not missing_count, squared_norms,
                    distances,
                )  # fmt: skip
            if missing_count:
                # Proportional precisions share the C of component 0, which is `scale` times theirs.
                source = 0 if len(scales) else j
                scale = scales[j] if len(scales) else 1.0
                if source == j:
                    call_kernel(invert_missing_block, matrix, missing, conditional[j], log_dets)
                log_scale = missing_count * math.log(scale)
                for i in range(m):
                    joint[i] -= (log_dets[i] + log_scale) / 2
                call_kernel(
                    impute_deviations, conditional[source], 1 / scale, missing, buffers, ratio,
                    shifts, squares[ROUNDING_TERMS, j], rounded, deviations[j], distances,
                )  # fmt: skip
        call_kernel(compute_responsibilities, tile, work, nu, sizes, totals)
        for row in range(len(row_outputs)):
            j = k + 3 - len(row_outputs) + row
            for i in range(count):
                row_outputs[row, indices[i]] = (
                    tile[JOINT, j, i] if j < k else work[LOG_DENSITY + j - k, i]
                )

        for j in range(k):
            responsibilities = tile[JOINT, j]
            scaled = tile[DISTANCE, j]
            for c in range(missing_count if len(imputed) else 0):
                for i in range(count):
                    value = means[j, missing[c, i]] + deviations[j, c, i]
                    imputed[indices[i], missing[c, i]] += responsibilities[i] * value
            size = 0.0
            for i in range(m if missing_count else 0):
                size += responsibilities[i]
            totals[WEIGHT_BY_COUNT + d - missing_count] += size
            if not len(moments):
                continue
            if diagonal:
                call_kernel(
                    _add_diagonal_moments, values, means[j], precisions[j], rounding,
                    responsibilities, scaled, moments[j],
                )  # fmt: skip
                continue
            sums = squares[SUMS, j]
            call_kernel(
                _add_moments, buffers, means[j], missing, deviations[j], scaled, work[WEIGHT], sums
            )
            if missing_count:
                matrices = conditional[0 if len(scales) else j]
                factor = 1 / scales[j] if len(scales) else 1.0
                call_kernel(add_at_missing, matrices, factor, missing, responsibilities, sums)
                if rounded:
                    call_kernel(
                        add_at_missing, matrices, factor, missing, scaled,
                        squares[CONDITIONAL_SUMS, j],
                    )  # fmt: skip
                    call_kernel(
                        propagate_rounding, matrices, factor, squares[ROUNDING_TERMS, j], missing,
                        scaled, sums,
                    )  # fmt: skip

    for j in range(0 if diagonal else len(moments)):
        for a in range(d + 1):
            for b in range(d + 1):
                moments[j, a, b] += squares[SUMS, j, max(a, b), min(a, b)]
    if rounded and len(moments):
        call_kernel(add_rounding_moments, squares, precisions, rounding, moments)


@make_jitable
def _pad_row_count(count: int) -> int:
    """A multiple of the vectorised loops' stride, unless scalar loops are faster."""
    return (count + 31) // 32 * 32 if count > 8 else count


@compile_kernel
def _add_distances(
    buffers: Tensor, mean: Vector, matrix: Matrix, lower: bool, norms: Vector, out: Vector
) -> None:
    """Write z' matrix z with z_M = 0 to `norms`, and add it to `out`.

    `buffers` holds the values, and receives z and matrix z.
    """
    d = len(mean)
    values = buffers[0]
    z = buffers[1, : (d + 3) // 4 * 4]
    products = buffers[2, : d + d % 2]
    for a in range(len(z)):
        centre = mean[a] if a < d else np.nan
        for i in range(len(out)):
            deviation = values[a, i] - centre
            z[a, i] = deviation if deviation == deviation else 0.0
            buffers[2, a, i] = 0.0
    call_kernel(add_product, matrix, 0, z, lower, products)
    for i in range(len(out)):
        norms[i] = 0.0
    for a in range(d):
        for i in range(len(out)):
            norms[i] += products[a, i] * z[a, i]
    for i in range(len(out)):
        out[i] += norms[i]


@compile_kernel
def _shift_distances(
    z: Matrix,
    reference_mean: Vector,
    mean: Vector,
    precision: Matrix,
    ratio: float,
    squared_norms: Vector,
    shifts: Matrix,
    out: Vector,
) -> bool:
    """`_add_distances` in linear time, from its results for a precision `ratio` times smaller.

    Missing values stay at `reference_mean`. Returns False, with no output written, if the means
    are so far apart that terms would cancel.
    """
    d = len(mean)
    for a in range(d):
        shift = reference_mean[a] - mean[a]
        if precision[a, a] * shift * shift > MAX_TERM:
            return False
    offset = 0.0
    for a in range(d):
        product = 0.0
        for b in range(d):
            product += precision[a, b] * (reference_mean[b] - mean[b])
        shifts[0, a] = reference_mean[a] - mean[a]
        shifts[1, a] = product
        offset += shifts[0, a] * product
        for i in range(len(out)):
            out[i] += 2 * product * z[a, i]
    for i in range(len(out)):
        out[i] += ratio * squared_norms[i] + offset
    return True


@compile_kernel
def _add_moments(
    buffers: Tensor,
    mean: Vector,
    missing: IndexMatrix,
    deviations: Matrix,
    scaled: Vector,
    weights: Vector,
    out: Matrix,
) -> None:
    """Add the lower triangle of the sum of r u (z, 1)(z, 1)' over rows with non-negligible r."""
    d = len(mean)
    values = buffers[0]
    members = np.zeros(len(scaled), np.uint32)
    count = 0
    for i in range(len(scaled)):
        members[count] = i
        count += scaled[i] > MIN_RESPONSIBILITY * weights[i]
    is_dense = 4 * count > 3 * len(scaled)  # then a gather costs more than it saves
    if is_dense:
        count = len(scaled)
        for i in range(count):
            members[i] = i
    m = _pad_row_count(count)
    z = buffers[1].ravel()[: len(values) * m].reshape((len(values), m))
    roots = z[d]
    for i in range(m):
        roots[i] = math.sqrt(scaled[members[i]]) if i < count else 0.0
    for a in range(d):
        centre = mean[a]
        if is_dense:
            for i in range(m):
                z[a, i] = (values[a, i] - centre) * roots[i]
        else:
            for i in range(m):
                z[a, i] = (values[a, members[i]] - centre) * roots[i]
    for a in range(d + 1, len(z)):
        for i in range(m):
            z[a, i] = 0.0
    for c in range(len(missing)):
        for i in range(m):
            z[missing[c, members[i]], i] = deviations[c, members[i]] * roots[i]
    call_kernel(add_transposed_product, z[: (d + 2) // 2 * 2], 0, z, True, out)


@compile_kernel
def _add_diagonal_distances(
    values: Matrix,
    mean: Vector,
    precision: Matrix,
    rounding: Vector,
    distances: Vector,
    joint: Vector,
) -> None:
    """A missing value removes its column's rounding term and its factor of the determinant."""
    for a in range(len(mean)):
        centre = mean[a]
        entry = precision[a, a]
        rounding_term = entry * rounding[a]
        half_log = math.log(entry) / 2
        for i in range(len(distances)):
            z = values[a, i] - centre
            term = entry * z * z
            distances[i] += term if z == z else -rounding_term
            joint[i] -= 0.0 if z == z else half_log


@compile_kernel
def _add_diagonal_moments(
    values: Matrix,
    mean: Vector,
    precision: Matrix,
    rounding: Vector,
    responsibilities: Vector,
    scaled: Vector,
    moments: Matrix,
) -> None:
    """With independent columns, a missing value has the component's mean and variance."""
    d = len(mean)
    for a in range(d):
        first = second = 0.0
        centre = mean[a]
        rounding_variance = rounding[a]
        variance = 1 / precision[a, a]
        for i in range(len(scaled)):
            z = values[a, i] - centre
            observed_term = scaled[i] * (z * z + rounding_variance)
            missing_term = responsibilities[i] * variance
            first += scaled[i] * (z if z == z else 0.0)
            second += observed_term if z == z else missing_term
        moments[a, a] += second
        moments[a, d] += first
        moments[d, a] += first
    mass = 0.0
    for i in range(len(scaled)):
        mass += scaled[i]
    moments[d, d] += mass


FULL_KERNELS = _add_moments, _add_distances
MISSING_KERNELS = invert_missing_block, impute_deviations, add_at_missing
