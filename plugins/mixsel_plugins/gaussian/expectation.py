"""The E-step of normal and t mixtures, by the fastest pass that is accurate for the block."""

import math
from typing import Any, NamedTuple

import numpy as np

from mixsel.errors import FitError, Note
from mixsel.model import Array, Block, Mixture
from mixsel.numerics.compile import Matrix, Tensor, Vector, compile_scalar_kernel
from mixsel.numerics.linking import call_kernel
from mixsel_plugins.gaussian.centred import FULL_KERNELS, MISSING_KERNELS, run_centred_pass
from mixsel_plugins.gaussian.covariances import invert_matrices
from mixsel_plugins.gaussian.degrees import compute_log_constant
from mixsel_plugins.gaussian.fused import FUSED_KERNELS, run_fused_pass
from mixsel_plugins.gaussian.tiles import (
    MAX_TERM,
    WEIGHT_BY_COUNT,
    add_product,
    add_transposed_product,
    compute_responsibilities,
)

MAX_FUSED_COLUMNS = 24
"""With more columns the centred pass is faster, unless many components share the d²/2 features."""

_EMPTY_MOMENTS = np.empty((0, 0, 0))
_EMPTY_MATRIX = np.empty((0, 0))


class Outputs(NamedTuple):
    """The results of one pass over a block. `run_expectation` describes the arrays."""

    sizes: Array
    totals: Array
    moments: Array
    row_outputs: Array


def compute_precisions(covariances: Array, diagonal: bool) -> tuple[Array, Array]:
    """The inverses (k, d, d) and log-determinants (k,) of `covariances`."""
    k, d, _ = covariances.shape
    precisions = np.zeros((k, d, d))
    log_dets = np.empty(k)
    if invert_matrices(covariances, diagonal, np.zeros(d), precisions, log_dets) >= 0:
        raise FitError(Note("gaussian.singular_covariance"))
    return precisions, log_dets


def list_pass_kernels(diagonal: bool, d: int, complete: bool) -> list[Any]:
    """`run_expectation` and the kernels that it is expected to call."""
    is_fused = diagonal or d <= MAX_FUSED_COLUMNS
    return [
        *([] if complete and is_fused else [run_centred_pass]),
        *(FUSED_KERNELS if is_fused else []),
        *(run_expectation, compute_responsibilities, add_product, add_transposed_product),
        *([] if diagonal or (complete and is_fused) else FULL_KERNELS),
        *([] if diagonal or complete else MISSING_KERNELS),
    ]


def run_e_step(
    mixture: Mixture,
    diagonal: bool,
    block: Block,
    *,
    with_moments: bool = False,
    pooled: bool = False,
    row_output_count: int = 0,
    imputed: Array = _EMPTY_MATRIX,
) -> Outputs:
    """One pass over `block`. Its `log_prior`, if set, replaces the mixing weights but not noise."""
    n, d = block.rows.shape
    means = mixture["means"]
    k = len(means)
    proportions = np.ascontiguousarray(mixture.weights, np.float64)
    log_prior = _EMPTY_MATRIX
    if block.log_prior is not None:
        proportions = np.ones(k)
        log_prior = np.require(np.broadcast_to(block.log_prior, (n, k)), np.float64, ["C", "W"])
    shared = mixture.shared
    noise = float(shared.get("noise", 0.0))
    log_widths = np.asarray(shared["log_widths"], np.float64) if noise else np.zeros(d)
    outputs = Outputs(
        np.zeros(k),
        np.zeros(WEIGHT_BY_COUNT + d + 1),
        np.zeros((k, d + 1, d + 1)) if with_moments else _EMPTY_MOMENTS,
        np.empty((row_output_count, n)) if row_output_count else _EMPTY_MATRIX,
    )
    if not run_expectation(
        block.rows, block.weights, log_prior, n if block.complete else 0, block.rounding,
        proportions, means, mixture["covariances"], float(shared.get("nu", 0.0)), noise,
        log_widths, diagonal, pooled, *outputs, imputed,
    ):  # fmt: skip
        raise FitError(Note("gaussian.singular_covariance"))
    return outputs


@compile_scalar_kernel
def run_expectation(
    rows: Matrix,
    weights: Vector,
    log_prior: Matrix,
    complete_count: int,
    rounding: Vector,
    proportions: Vector,
    means: Matrix,
    covariances: Tensor,
    nu: float,
    noise: float,
    log_widths: Vector,
    diagonal: bool,
    pooled: bool,
    sizes: Vector,
    totals: Vector,
    moments: Tensor,
    row_outputs: Matrix,
    imputed: Matrix,
) -> bool:
    """The E-step into zeroed outputs. Returns False if a covariance is singular.

    An empty array is neither read nor written. `log_prior` (n, k) is added to the log-densities.
    `moments` (k, d + 1, d + 1) receives the sums of r u (z, 1)(z, 1)' for z = x - mean; if
    `pooled`, each may hold its share of the pooled scatter instead. `row_outputs` (k + 3, n)
    receives the responsibilities, LOG_DENSITY, MIN_DISTANCE and NOISE_PROBABILITY, or the last of
    these if it is shorter. `imputed` (n, d) receives each missing value's expectation times its
    row's weight. The first `complete_count` rows are complete; with row outputs it is 0 or n.
    """
    k, d = means.shape
    vectors = np.zeros((4, max(k, d)))
    constants = vectors[0, :k]
    complete_constants = vectors[1, :k]
    scales = vectors[2, :k]  # each precision over the first; empty unless they are proportional
    precisions = np.zeros((k, d, d))
    width = 1 if diagonal else d
    is_proportional = True
    for j in range(k):
        scales[j] = scale = covariances[0, 0, 0] / covariances[j, 0, 0]
        is_proportional &= 0 < scale < np.inf
        for a in range(d if is_proportional else 0):
            for b in range(a * diagonal, a + 1):
                entry = covariances[0, a, b]
                is_proportional &= abs(scale * covariances[j, a, b] - entry) <= 1e-14 * abs(entry)
    distinct = covariances[:1] if is_proportional else covariances[:k]
    if call_kernel(invert_matrices, distinct, diagonal, vectors[3], precisions, constants) >= 0:
        return False
    scales = scales[: k * is_proportional]
    for j in range(1, len(scales)):
        constants[j] = constants[0] - d * math.log(scales[j])
        for a in range(d):
            for b in range(a * diagonal, a * diagonal + width):
                precisions[j, a, b] = scales[j] * precisions[0, a, b]

    is_fused = diagonal or d <= max(MAX_FUSED_COLUMNS, 4 * k)
    is_fused |= is_proportional and pooled and k > 2
    log_constant = compute_log_constant(nu, d)
    for j in range(k):
        constants[j] = math.log(proportions[j] * (1 - noise) + 1e-300) - constants[j] / 2
        complete_constants[j] = constants[j] + log_constant
        for a in range(d):
            is_fused &= precisions[j, a, a] * means[j, a] * means[j, a] <= MAX_TERM
    noise_joint = log_noise = math.log(noise) if noise else -np.inf
    for a in range(d):
        noise_joint -= log_widths[a]
    n = complete_count if is_fused else 0
    if n:
        call_kernel(
            run_fused_pass, rows[:n], weights, log_prior, means, precisions, scales,
            complete_constants, rounding, diagonal, pooled, nu, noise_joint, sizes, totals, moments,
            row_outputs,
        )  # fmt: skip
    if n < len(rows):
        call_kernel(
            run_centred_pass, rows[n:], weights[n:], log_prior[n:], means, precisions, scales,
            constants, rounding, diagonal, nu, log_noise, log_widths, sizes, totals, moments,
            row_outputs, imputed,
        )  # fmt: skip
    return True
