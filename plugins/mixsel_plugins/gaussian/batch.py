"""The EM loop compiled with the normal and t iteration, for many small problems at once.

A mixture is one vector here: weights, means, covariances, nu and the noise proportion.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mixsel.model import Array
from mixsel.numerics.compile import compile_inlined_callback, compile_scalar_kernel
from mixsel.numerics.linking import call_kernel
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, run_tasks
from mixsel.toolkit.em import Control, run_em
from mixsel_plugins.gaussian.covariances import (
    Limits,
    compute_noise_proportion,
    compute_scatter,
    fit_eigenvalues,
    fit_volume_and_shape,
    invert_matrices,
)
from mixsel_plugins.gaussian.degrees import update_nu
from mixsel_plugins.gaussian.expectation import run_expectation
from mixsel_plugins.gaussian.structures import Structure
from mixsel_plugins.gaussian.tiles import LOG_LIKELIHOOD, NOISE, WEIGHT_BY_COUNT

NU_INDEX = -2
NOISE_INDEX = -1
MAX_TASK_COUNT = 16
MIN_TASK_VALUES = 20_000
"""A task fits at least this many values, summed over its mixtures, to repay its dispatch."""

State = tuple[float, Array, Array]
"""A log-likelihood, its mixture, and the mixture after one more iteration."""

_run_em = compile_inlined_callback(run_em)


class _Model(NamedTuple):
    k: int
    complete_count: int
    """The number of leading rows that are complete in every sample."""
    diagonal: bool
    pooled: bool
    free_axes: bool
    equal_volume: bool
    shape: int
    limits: Limits
    estimates_nu: bool
    log_widths: Array
    rounding: Array
    floor: Array


def fit_compiled_batch(
    starts: MixtureBatch,
    samples: SampleBatch,
    control: Control,
    structure: Structure,
    limits: Limits,
    estimates_nu: bool,
) -> MixtureBatch:
    """`BatchFitting.fit_batch`, for any structure but EVE and VVE."""
    m, k, d = starts.parameters["means"].shape
    first_shared = starts.shared[0]
    rows = np.require(samples.rows, np.float64, ["C", "W"])
    weights = np.require(samples.weights, np.float64, ["C", "W"])
    if len(rows) == 1 < len(weights) and np.count_nonzero(weights) < 0.8 * weights.size:
        # A resample omits 37% of the rows, so each gets a copy of its own rows.
        kept_count = np.count_nonzero(weights, axis=1).max()
        kept = np.argsort(weights == 0, axis=1, kind="stable")[:, :kept_count]
        kept.sort(axis=1, kind="stable")  # the complete rows stay first
        rows = rows[0].take(kept, axis=0)
        weights = np.take_along_axis(weights, kept, axis=1)
    complete_count = rows.shape[1]
    if np.isnan(rows.sum()):
        complete_count = int(np.isnan(rows).any(axis=(0, 2)).argmax())
    model = _Model(
        k,
        complete_count,
        structure.diagonal,
        structure.pooled,
        structure.shares_only_shape,
        structure.volume == "E",
        "IEV".index(structure.shape),
        limits,
        estimates_nu,
        np.array(first_shared.get("log_widths", np.zeros(d)), np.float64),
        samples.template.rounding,
        samples.data.floor,
    )
    parts = starts.weights, starts.parameters["means"], starts.parameters["covariances"]
    vectors = np.hstack([*(part.reshape(m, -1) for part in parts), np.zeros((m, 2))])
    all_indices = {"nu": NU_INDEX, "noise": NOISE_INDEX}
    indices = {name: index for name, index in all_indices.items() if name in first_shared}
    for name, index in indices.items():
        vectors[:, index] = [shared[name] for shared in starts.shared]
    log_likelihoods = np.empty(m)

    task_count = min(m * rows[0].size // MIN_TASK_VALUES, m, MAX_TASK_COUNT)
    arguments = rows, weights, model, control, vectors, log_likelihoods, max(task_count, 1)
    run_tasks(partial(_fit_vectors, *arguments), max(task_count, 1), task_count > 0)
    shared = starts.shared
    if indices:
        estimates = vectors[:, list(indices.values())].tolist()
        updates = (dict(zip(indices, values, strict=True)) for values in estimates)
        shared = np.array([{**first_shared, **update} for update in updates])
    parameters = {
        "means": vectors[:, k : k + k * d].reshape(m, k, d),
        "covariances": vectors[:, k + k * d : NU_INDEX].reshape(m, k, d, d),
    }
    return MixtureBatch(starts.family, vectors[:, :k], parameters, shared, log_likelihoods)


@compile_scalar_kernel
def _fit_vectors(
    rows: Array,
    weights: Array,
    model: _Model,
    control: Control,
    vectors: Array,
    log_likelihoods: Array,
    stride: int,
    offset: int,
) -> None:
    """Fit `vectors[offset::stride]` in place. A failed fit keeps its start."""
    for i in range(offset, len(vectors), stride):
        sample = i // (len(vectors) // len(weights))
        problem = rows[sample % len(rows)], weights[sample], model
        start = _evaluate_vector(problem, vectors[i])
        end = _run_em(
            problem, start, control, _advance_state, _get_vector, _evaluate_extrapolation
        )[0]
        log_likelihoods[i] = end[0]
        for f in range(vectors.shape[1] if math.isfinite(end[0]) else 0):
            vectors[i, f] = end[1][f]


@compile_inlined_callback
def _evaluate_vector(problem: Any, vector: Array) -> State:
    updated = np.empty(len(vector))
    return call_kernel(_run_iteration, problem, vector, updated), vector, updated


@compile_inlined_callback
def _advance_state(problem: Any, state: State) -> State:
    return _evaluate_vector(problem, state[2])


@compile_inlined_callback
def _get_vector(state: State) -> Array:
    """The updated mixture, which costs no further E-step. nu and noise are not extrapolated."""
    return state[2][:NU_INDEX]


@compile_inlined_callback
def _evaluate_extrapolation(problem: Any, state: State, extrapolated: Array) -> State:
    vector = np.empty(len(state[2]))
    for f in range(len(vector)):
        vector[f] = extrapolated[f] if f < len(extrapolated) else state[2][f]
    return _evaluate_vector(problem, vector)


@compile_scalar_kernel
def _update_nu(nu: float, n: float, mass: float, totals: Array) -> float:
    """A kernel of its own, so that normal families do not compile it."""
    return update_nu(nu, n, mass, totals)


@compile_scalar_kernel
def _run_iteration(problem: tuple[Array, Array, _Model], old: Array, new: Array) -> float:
    """The E-step at `old` and the M-step into `new`. Returns the log-likelihood of `old`.

    That is -inf if a component is empty or collapses.
    """
    rows, weights, model = problem
    k = model.k
    d = rows.shape[1]
    diagonal = model.diagonal
    nu = old[NU_INDEX]
    noise = old[NOISE_INDEX]
    offset = k + k * d
    previous = old[offset:NU_INDEX].reshape((k, d, d))
    covariances = new[offset:NU_INDEX].reshape((k, d, d))
    scatter = np.zeros((k, d, d))
    moments = np.zeros((k, d + 1, d + 1))
    vectors = np.zeros((3, max(k, WEIGHT_BY_COUNT + d + 1)))
    sizes = vectors[0, :k]
    volumes = vectors[1, :k]
    totals = vectors[2, : WEIGHT_BY_COUNT + d + 1]
    unused = vectors[:0]
    for j in range(k):
        if not old[j] > 0:
            return -np.inf
    if not call_kernel(
        run_expectation, rows, weights, unused, model.complete_count, model.rounding, old[:k],
        old[k:offset].reshape((k, d)), previous, nu, noise, model.log_widths, diagonal,
        model.pooled, sizes, totals, moments, unused, unused,
    ):  # fmt: skip
        return -np.inf

    total = mass = 0.0
    for j in range(k):
        total += sizes[j]
        mass += moments[j, d, d]
    for f in range(len(new)):
        new[f] = sizes[f] / total if f < k else old[f] if f < offset else 0.0
    equal_volume = model.equal_volume
    if compute_scatter(
        moments, equal_volume, diagonal, model.limits, previous, sizes,
        new[k:offset].reshape((k, d)), scatter, volumes, covariances,
    ):  # fmt: skip
        return -np.inf
    if model.free_axes:
        column = call_kernel(
            fit_eigenvalues, scatter, sizes, equal_volume, model.shape, volumes, 1, covariances
        )
    else:
        column = call_kernel(
            fit_volume_and_shape, scatter, sizes, equal_volume, model.shape, diagonal, volumes, 1,
            covariances,
        )  # fmt: skip
    distinct = covariances[: 1 if model.pooled else k]
    if (
        column >= 0
        or call_kernel(invert_matrices, distinct, diagonal, model.floor, scatter, volumes) >= 0
    ):
        return -np.inf
    new[NU_INDEX] = call_kernel(_update_nu, nu, total, mass, totals) if model.estimates_nu else nu
    if noise:
        new[NOISE_INDEX] = compute_noise_proportion(totals[NOISE], total + totals[NOISE])
    return totals[LOG_LIKELIHOOD]  # type: ignore[no-any-return]
