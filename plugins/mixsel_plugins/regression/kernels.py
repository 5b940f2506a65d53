"""The parts of an EM iteration at which NumPy is slow: exp, log and many small linear systems."""

import numpy as np

from mixsel.model import Array
from mixsel.numerics.compile import compile_kernel
from mixsel.numerics.elementary import compute_exp, compute_log

MAX_LINEAR = 90.0
"""The largest magnitude of a linear predictor; `compute_exp` is 0 below -100."""
RIDGE = 1e-11
"""Relative to a matrix's trace. It damps a step, and does not move the maximum."""


@compile_kernel
def normalise_mixtures(
    log_densities: Array, log_weights: Array, row_weights: Array, log_marginals: Array
) -> None:
    """Overwrite `log_densities` (s, k, n) with weighted responsibilities.

    `log_weights` (s, k) are those of s mixtures. Writes `log_marginals` (s, n).
    """
    count, k, n = log_densities.shape
    totals = np.empty(n)
    for s in range(count):
        maxima = log_marginals[s]
        for i in range(n):
            maxima[i] = -np.inf
            totals[i] = 0.0
        for j in range(k):
            values = log_densities[s, j]
            log_weight = log_weights[s, j]
            for i in range(n):
                value = values[i] + log_weight
                values[i] = value
                maxima[i] = value if value > maxima[i] else maxima[i]
        for j in range(k):
            values = log_densities[s, j]
            for i in range(n):
                odds = compute_exp(values[i] - maxima[i])
                totals[i] += odds if values[i] == values[i] else np.nan
                values[i] = odds
        for i in range(n):
            maxima[i] += compute_log(totals[i]) if totals[i] > 0 else np.nan
            totals[i] = row_weights[i] / totals[i]
        for j in range(k):
            values = log_densities[s, j]
            for i in range(n):
                values[i] *= totals[i]


@compile_kernel
def apply_inverse_link(is_poisson: bool, columns: Array, linear: Array, moments: Array) -> None:
    """Overwrite `linear` (K, m) with log-densities; write residuals and variances (2, K, m).

    `columns` (4, m) are the responses, trials, offsets and the log-densities' constants.
    """
    y = columns[0]
    trials = columns[1]
    offsets = columns[2]
    constants = columns[3]
    for j in range(len(linear)):
        values = linear[j]
        residuals = moments[0, j]
        variances = moments[1, j]
        for i in range(len(y)):
            value = values[i] + offsets[i]
            value = -MAX_LINEAR if value < -MAX_LINEAR else value
            value = MAX_LINEAR if value > MAX_LINEAR else value
            values[i] = y[i] * value + constants[i]
            variances[i] = compute_exp(value)
        if is_poisson:
            for i in range(len(y)):
                values[i] -= variances[i]
                residuals[i] = y[i] - variances[i]
        else:
            for i in range(len(y)):
                total = 1 + variances[i]
                complement = 1 / total
                mean = trials[i] * variances[i] * complement
                values[i] -= trials[i] * compute_log(total)
                residuals[i] = y[i] - mean
                variances[i] = mean * complement


@compile_kernel
def solve_symmetric(matrices: Array, vectors: Array) -> None:
    """Overwrite `vectors` (K, p) with the solutions for semi-definite `matrices` plus a ridge.

    Gaussian elimination needs no pivoting for these. It overwrites `matrices` (K, p, p).
    """
    count, p = vectors.shape
    for index in range(count):
        matrix = matrices[index]
        vector = vectors[index]
        ridge = 1e-200
        for i in range(p):
            ridge += RIDGE * abs(matrix[i, i])
        for i in range(p):
            matrix[i, i] += ridge
            for row in range(i + 1, p):
                factor = matrix[i, row] / matrix[i, i]
                vector[row] -= factor * vector[i]
                for column in range(row, p):
                    matrix[row, column] -= factor * matrix[i, column]
        for i in range(p - 1, -1, -1):
            for column in range(i + 1, p):
                vector[i] -= matrix[i, column] * vector[column]
            vector[i] /= matrix[i, i]
