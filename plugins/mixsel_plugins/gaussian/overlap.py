"""Compiled overlap integrals of normals: ∫ N(m, S) N(n, T) = phi(m - n; S + T)."""

import math

import numpy as np

from mixsel.model import Array
from mixsel.numerics.compile import compile_helper, compile_kernel

LOG_2PI = math.log(2 * math.pi)


@compile_kernel
def compute_log_overlaps(
    means: Array,
    covariances: Array,
    other_means: Array,
    other_covariances: Array,
    pairs: Array,
    logs: Array,
) -> None:
    """Fill `logs` (m,) for `pairs` (m, 2), which index the first normals and then the second."""
    d = means.shape[1]
    total = np.zeros((d, d))
    root = np.zeros((d, d))
    difference = np.zeros(d)
    log_constant = 0.0
    for p in range(len(pairs)):
        i = pairs[p, 0]
        j = pairs[p, 1]
        is_unchanged = p > 0  # kernels with one covariance reuse its Cholesky factor
        for a in range(d):
            difference[a] = other_means[j, a] - means[i, a]
            for b in range(a + 1):
                value = covariances[i, a, b] + other_covariances[j, a, b]
                is_unchanged &= value == total[a, b]
                total[a, b] = value
        if not is_unchanged:
            log_constant = _factorise_covariance(total, root)
        logs[p] = log_constant - 0.5 * _solve_lower(root, difference)


@compile_kernel
def compute_gradients(
    means: Array,
    covariances: Array,
    other_means: Array,
    other_covariances: Array,
    weights: Array,
    log_unit: float,
    values: Array,
    mean_gradients: Array,
    covariance_gradients: Array,
) -> None:
    """Fill `values` (k, n) with the overlaps, and sum their gradients with `weights` (n,).

    With V = S + T and u = V⁻¹(n - m): d phi/dm = phi u, and d phi/dS = phi (uu' - V⁻¹) / 2.
    """
    n, d = other_means.shape
    total = np.zeros((d, d))
    root = np.zeros((d, d))
    u = np.zeros(d)
    for i in range(len(means)):
        for j in range(n):
            for a in range(d):
                u[a] = other_means[j, a] - means[i, a]
                for b in range(a + 1):
                    total[a, b] = covariances[i, a, b] + other_covariances[j, a, b]
            log_constant = _factorise_covariance(total, root) - log_unit
            distance = _solve_lower(root, u)
            if distance > 70 + 3 * d:  # negligible in double precision
                continue
            values[i, j] = math.exp(log_constant - 0.5 * distance)
            weighted_overlap = weights[j] * values[i, j]
            _solve_upper(root, u)
            for a in range(d):
                mean_gradients[i, a] += weighted_overlap * u[a]
                for b in range(d):
                    covariance_gradients[i, a, b] += 0.5 * weighted_overlap * u[a] * u[b]
            for a in range(d):
                for b in range(d):
                    u[b] = a == b
                _solve_lower(root, u)
                _solve_upper(root, u)
                for b in range(d):
                    covariance_gradients[i, a, b] -= 0.5 * weighted_overlap * u[b]


@compile_helper
def _factorise_covariance(total: Array, root: Array) -> float:
    """The Cholesky factor L of `total`, its diagonal inverted. Returns ln phi(0; total)."""
    log_constant = -0.5 * len(total) * LOG_2PI
    for a in range(len(total)):
        for b in range(a + 1):
            residual = total[a, b]
            for c in range(b):
                residual -= root[a, c] * root[b, c]
            root[a, b] = residual * root[b, b] if b < a else 1 / math.sqrt(residual)
        log_constant += math.log(root[a, a])
    return log_constant


@compile_helper
def _solve_lower(root: Array, x: Array) -> float:
    """Replace x with L⁻¹x, and return its squared norm."""
    squared_norm = 0.0
    for a in range(len(x)):
        residual = x[a]
        for b in range(a):
            residual -= root[a, b] * x[b]
        x[a] = residual * root[a, a]
        squared_norm += x[a] * x[a]
    return squared_norm


@compile_helper
def _solve_upper(root: Array, x: Array) -> None:
    """Replace x with L⁻ᵀx."""
    for a in range(len(x) - 1, -1, -1):
        x[a] *= root[a, a]
        for b in range(a):
            x[b] -= root[a, b] * x[a]
