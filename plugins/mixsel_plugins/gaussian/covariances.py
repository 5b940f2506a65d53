"""The compiled M-step: scatter matrices, and the covariances that a structure allows."""

import math

import numpy as np

from mixsel.numerics.compile import (
    Matrix,
    Tensor,
    Vector,
    compile_kernel,
    compile_scalar_kernel,
    make_jitable,
)
from mixsel.numerics.linking import call_kernel

SUCCESS, EMPTY_COMPONENT, TOO_FEW_ROWS, SINGULAR_SCATTER = range(4)

Limits = tuple[float, float, float]
"""A component's minimum mass and minimum size, and the pseudo-rows that shrink its shape."""


@make_jitable
def compute_scatter(
    moments: Tensor,
    equal_volume: bool,
    diagonal: bool,
    limits: Limits,
    previous: Tensor,
    sizes: Vector,
    means: Matrix,
    scatter: Tensor,
    volumes: Vector,
    work: Tensor,
) -> int:
    """Update `means` (k, d) and fill `scatter` (k, d, d) from `moments`. Returns a status.

    `volumes` (k,) receives the traces of the `previous` covariances, and any pseudo-rows are added
    to `sizes`. `work` is (k, d, d), and zero off the diagonal.
    """
    min_mass, min_size, pseudo_rows = limits
    status = call_kernel(
        centre_moments, moments, equal_volume, min_mass, min_size, previous, sizes, means, scatter,
        volumes,
    )  # fmt: skip
    if status == SUCCESS and pseudo_rows:
        if (
            call_kernel(fit_volume_and_shape, scatter, sizes, False, 1, diagonal, volumes, 1, work)
            >= 0
        ):
            return SINGULAR_SCATTER
        call_kernel(add_pseudo_rows, pseudo_rows, work, sizes, scatter)
    return status


@compile_scalar_kernel
def add_pseudo_rows(count: float, covariances: Tensor, sizes: Vector, scatter: Tensor) -> None:
    """Loops, because numba takes seconds to compile in-place array operators."""
    k, d, _ = scatter.shape
    for j in range(k):
        sizes[j] += count
        for a in range(d):
            for b in range(d):
                scatter[j, a, b] += count * covariances[j, a, b]


@make_jitable
def compute_noise_proportion(noise_weight: float, n: float) -> float:
    """Clipped away from 0 and 1, which are fixed points of EM."""
    return min(max(noise_weight / n, 1e-12), 1 - 1e-12)


@compile_scalar_kernel
def centre_moments(
    moments: Tensor,
    equal_volume: bool,
    min_mass: float,
    min_size: float,
    previous: Tensor,
    sizes: Vector,
    means: Matrix,
    scatter: Tensor,
    volumes: Vector,
) -> int:
    k, d = means.shape
    total = mass = 0.0
    for j in range(k):
        if not moments[j, d, d] > min_mass:
            return EMPTY_COMPONENT
        if sizes[j] < min_size:
            return TOO_FEW_ROWS
        total += sizes[j]
        mass += moments[j, d, d]
    for j in range(k):
        # For the t, parameter expansion (Kent, Tyler & Vardi 1994): the same optimum, sooner.
        expansion = total / mass if equal_volume else sizes[j] / moments[j, d, d]
        volumes[j] = 0.0
        for a in range(d):
            shift = moments[j, d, a] / moments[j, d, d]
            means[j, a] += shift
            volumes[j] += previous[j, a, a]
            for b in range(a + 1):
                centred = moments[j, a, b] - shift * moments[j, d, b]
                scatter[j, a, b] = scatter[j, b, a] = expansion * centred
    return SUCCESS


@compile_kernel
def invert_matrices(
    matrices: Tensor, diagonal: bool, floor: Vector, inverses: Tensor, log_dets: Vector
) -> int:
    """Inverses (k, d, d) and log-determinants of positive definite matrices, by Cholesky factors.

    Returns -1 or, if a column's variance given the others is below its `floor` (d,) or lost in
    rounding error, that column. Diagonal matrices write only their inverses' diagonals.
    """
    k, d, _ = matrices.shape
    width = 1 if diagonal else d  # the number of entries read in each matrix row
    for j in range(k):
        log_dets[j] = 0.0
        root = inverses[j]  # the factor L, then L⁻¹, then the inverse, in place
        for a in range(d):
            for b in range(a * diagonal, a + 1):
                residual = matrices[j, a, b]
                for c in range(np.uint64(a * diagonal), np.uint64(b)):  # unsigned, to vectorise
                    residual -= root[a, c] * root[b, c]
                if b < a:
                    root[a, b] = residual * root[b, b]
                elif residual > 1e-14 * matrices[j, a, a] and 0 < residual < np.inf:
                    root[a, a] = 1 / math.sqrt(residual)
                    log_dets[j] += math.log(residual)
                else:
                    return a
        for a in range(width - 1):  # the transpose of L⁻¹ goes above the diagonal
            for b in range(a + 1, d):
                residual = 0.0
                for c in range(np.uint64(a), np.uint64(b)):
                    residual -= root[b, c] * root[a, c]
                root[a, b] = residual * root[b, b]
        for a in range(d):
            for b in range(a, a * diagonal + width):
                residual = 0.0
                for c in range(np.uint64(b), np.uint64(b * diagonal + width)):
                    residual += root[a, c] * root[b, c]
                root[a, b] = root[b, a] = residual
            if root[a, a] * floor[a] > 1:
                return a
    return -1


@compile_scalar_kernel
def fit_volume_and_shape(
    scatter: Tensor,
    sizes: Vector,
    equal_volume: bool,
    shape: int,
    diagonal: bool,
    volumes: Vector,
    max_sweeps: int,
    covariances: Tensor,
) -> int:
    """Maximum-likelihood covariances volume_j C_j, |C_j| = 1, given each component's scatter W_j.

    `shape` is 0 for C_j = I, 1 for one C shared by all, and 2 for C_j proportional to W_j. Given
    the C_j, volume_j = tr(W_j C_j⁻¹) / (d n_j), pooled if equal. A shared C is the sum of
    W_j / volume_j, so the two alternate from the initial `volumes` (Celeux & Govaert 1995).
    Returns -1, or a column in which a scatter is singular.
    """
    k, d, _ = scatter.shape
    memory = np.empty(k * d * d + 2 * k + d)
    inverses = memory[: k * d * d].reshape((k, d, d))
    log_dets = memory[k * d * d :]
    traces = memory[k * d * d + k :]
    floor = traces[k:]
    for a in range(d):
        floor[a] = 0.0
    shape_count = k if shape == 2 else 1
    width = 1 if diagonal else d
    for _sweep in range(max_sweeps):
        for j in range(k):
            index = j if shape == 2 else 0
            multiplier = 1.0 if shape == 2 or equal_volume else 1 / volumes[j]
            for a in range(d):
                for b in range(a * diagonal, a * diagonal + width):
                    previous = covariances[0, a, b] if shape == 1 and j else 0.0
                    covariances[index, a, b] = (
                        previous + multiplier * scatter[j, a, b] if shape else 1.0
                    )
        column = call_kernel(
            invert_matrices, covariances[:shape_count], diagonal, floor, inverses, log_dets
        )
        if column >= 0:
            return column
        change = pooled = n = 0.0
        for j in range(k):
            index = j if shape == 2 else 0
            trace = 0.0
            for a in range(d):
                for b in range(a * diagonal, a * diagonal + width):
                    trace += scatter[j, a, b] * inverses[index, a, b]
            traces[j] = trace * math.exp(log_dets[index] / d) / d
            pooled += traces[j]
            n += sizes[j]
        for j in range(k):
            volume = pooled / n if equal_volume else traces[j] / sizes[j]
            change += abs(volume / volumes[j] - 1)
            volumes[j] = volume
        if change < 1e-10 or shape != 1 or equal_volume:
            break
    for j in range(k - 1, -1, -1):
        index = j if shape == 2 else 0
        factor = volumes[j] * math.exp(-log_dets[index] / d)
        for a in range(d):
            for b in range(a * diagonal, a * diagonal + width):
                covariances[j, a, b] = factor * covariances[index, a, b]
    return -1


@compile_scalar_kernel
def fit_eigenvalues(
    scatter: Tensor,
    sizes: Vector,
    equal_volume: bool,
    shape: int,
    volumes: Vector,
    max_sweeps: int,
    covariances: Tensor,
) -> int:
    """`fit_volume_and_shape` on each scatter's ascending eigenvalues, keeping its eigenvectors."""
    k, d, _ = scatter.shape
    memory = np.zeros((3, k, d, d))
    axes = memory[0]
    eigenvalues = memory[1]
    variances = memory[2]
    for j in range(k):
        values, vectors = np.linalg.eigh(scatter[j])
        for a in range(d):
            eigenvalues[j, a, a] = values[a]
            for b in range(d):
                axes[j, a, b] = vectors[a, b]
    column = call_kernel(
        fit_volume_and_shape, eigenvalues, sizes, equal_volume, shape, True, volumes, max_sweeps,
        variances,
    )  # fmt: skip
    for j in range(k):
        for a in range(d):
            for b in range(a + 1):
                total = 0.0
                for c in range(d):
                    total += axes[j, a, c] * variances[j, c, c] * axes[j, b, c]
                covariances[j, a, b] = covariances[j, b, a] = total
    return column
