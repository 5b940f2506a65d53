"""The kernels that condition a component on a row's observed, and possibly rounded, values.

For a row with missing columns M and a component with precision P, C = P_MM⁻¹ is the conditional
covariance of the missing values. After regression imputation the row's distance under P is that of
its observed values, whose covariance has a log-determinant ln |P_MM| above that of all columns.
"""

import numpy as np

from mixsel.model import Array
from mixsel.numerics.compile import Matrix, Tensor, Vector, compile_kernel
from mixsel.numerics.elementary import compute_log
from mixsel.numerics.linking import call_kernel
from mixsel_plugins.gaussian.tiles import IndexMatrix

PRECISION, TRIANGLE, ROUNDING_TERMS, SUMS, CONDITIONAL_SUMS = range(5)


@compile_kernel
def invert_missing_block(
    precision: Matrix, missing: IndexMatrix, out: Tensor, log_dets: Vector
) -> None:
    """Write each row's C to `out` by Gauss-Jordan elimination, and ln |P_MM| to `log_dets`."""
    missing_count, m = missing.shape
    for a in range(missing_count):
        for b in range(missing_count):
            for i in range(m):
                out[a, b, i] = precision[missing[a, i], missing[b, i]]
    for a in range(missing_count):
        pivots = out[a, a]
        for i in range(m):
            log_dets[i] = compute_log(pivots[i]) + (log_dets[i] if a else 0.0)
            pivots[i] = 1 / pivots[i]
        for b in range(missing_count):
            if b != a:
                ratios = out[a, b]
                for i in range(m):
                    ratios[i] *= pivots[i]
                for c in range(missing_count):
                    if c != a:
                        target = out[c, b]
                        factors = out[c, a]
                        for i in range(m):
                            target[i] -= factors[i] * ratios[i]
        for c in range(missing_count):
            if c != a:
                factors = out[c, a]
                for i in range(m):
                    factors[i] *= -pivots[i]


@compile_kernel
def impute_deviations(
    conditional: Tensor,
    factor: float,
    missing: IndexMatrix,
    buffers: Tensor,
    ratio: float,
    shifts: Matrix,
    rounding_terms: Matrix,
    rounded: bool,
    out: Matrix,
    distances: Vector,
) -> None:
    """Write z_M - C (Pz)_M to `out`, for C = factor * conditional, and correct the distances.

    z_M is shifts[0] at M, and Pz is ratio * buffers[2] + shifts[1].
    """
    missing_count, m = missing.shape
    products = buffers[3]
    for a in range(missing_count):
        for i in range(m):
            column = missing[a, i]
            products[a, i] = ratio * buffers[2, column, i] + shifts[1, column]
            out[a, i] = shifts[0, column]
    for a in range(missing_count):
        for b in range(missing_count):
            for i in range(m):
                term = factor * conditional[a, b, i] * products[b, i]
                out[a, i] -= term
                distances[i] -= term * products[a, i]
            for i in range(m if rounded else 0):
                term = rounding_terms[missing[a, i], missing[b, i]]
                distances[i] -= factor * conditional[a, b, i] * term


@compile_kernel
def add_at_missing(
    matrices: Tensor, factor: float, missing: IndexMatrix, weights: Vector, out: Matrix
) -> None:
    """Add the lower triangle of each row's weighted matrix to `out`, at its missing columns."""
    missing_count, m = missing.shape
    for a in range(missing_count):
        for b in range(a + 1):
            for i in range(m):
                out[missing[a, i], missing[b, i]] += factor * weights[i] * matrices[a, b, i]


@compile_kernel
def compute_rounding_terms(precisions: Tensor, rounding: Vector, out: Tensor) -> None:
    k, d, _ = precisions.shape
    for j in range(k):
        for a in range(d):
            for b in range(a + 1):
                total = 0.0
                for c in range(d):
                    total += precisions[j, a, c] * rounding[c] * precisions[j, b, c]
                out[j, a, b] = out[j, b, a] = total


@compile_kernel
def propagate_rounding(
    conditional: Tensor,
    factor: float,
    rounding_terms: Matrix,
    missing: IndexMatrix,
    scaled: Vector,
    out: Matrix,
) -> None:
    """Add each row's C (PRP)_MM C, the rounding error that propagates to its imputed values."""
    missing_count, m = missing.shape
    buffers = np.empty((2, missing_count, missing_count, m))
    left_product = buffers[0]
    product = buffers[1]
    for a in range(missing_count):
        for b in range(missing_count):
            for i in range(m):
                product[a, b, i] = rounding_terms[missing[a, i], missing[b, i]]
    for source, target in ((product, left_product), (left_product, product)):
        for a in range(missing_count):
            for b in range(missing_count):
                entries = target[b, a]
                for i in range(m):
                    entries[i] = 0.0
                for c in range(missing_count):
                    for i in range(m):
                        entries[i] += conditional[a, c, i] * source[c, b, i]
    call_kernel(add_at_missing, product, factor * factor, missing, scaled, out)


@compile_kernel
def add_rounding_moments(
    squares: Array, precisions: Tensor, rounding: Vector, moments: Tensor
) -> None:
    """An imputed row's rounding error has the covariance (I - CP) R (I - CP)'.

    This adds R - CPR - RPC, and `propagate_rounding` the last term.
    """
    k, d, _ = precisions.shape
    for j in range(k):
        lower = squares[CONDITIONAL_SUMS, j]
        for a in range(d):
            for b in range(a):
                lower[b, a] = lower[a, b]
        for b in range(d):
            moments[j, b, b] += squares[SUMS, j, d, d] * rounding[b]
            for a in range(d):
                total = 0.0
                for c in range(d):
                    total += lower[a, c] * precisions[j, b, c]
                moments[j, a, b] -= total * rounding[b]
                moments[j, b, a] -= total * rounding[b]
