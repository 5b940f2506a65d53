"""The EM loop compiled with the latent class iteration, for many starts or samples at once.

Adjacent items form groups, and a row is one joint cell of each group. An iteration tabulates the
joint cells' probabilities, so it costs one product per row, class and group, and no exponential.
A mixture is one vector here: the weights, and then each class's probabilities.
"""

import math
from typing import NamedTuple

import numpy as np
from attrs import evolve

from mixsel.model import Array
from mixsel.numerics.compile import compile_helper, compile_inlined_callback, compile_scalar_kernel
from mixsel.numerics.elementary import compute_log
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, run_tasks
from mixsel.toolkit.cells import CellLayout
from mixsel.toolkit.em import Control, run_em
from mixsel_plugins.discrete.items import MIN_PROBABILITY

TASK_COUNT = 8
"""The mixtures are distributed round-robin over this many tasks."""
MIN_THREADED_VALUES = 50_000
MIN_ROWS_PER_JOINT_CELL = 12
"""With fewer, tabulating a group's joint cells costs more than it saves."""
MIN_DENSITY = 1e-290
"""Below this a product may have underflowed, so the fit is left to the interpreted loop."""
MAX_SHRINKAGE = 0.1
"""An extrapolation keeps at least this fraction of each probability."""

State = tuple[float, Array, Array]
"""A log-likelihood, its mixture, and the mixture after one more iteration."""

_run_em = compile_inlined_callback(run_em)


class _Model(NamedTuple):
    k: int
    prior: float
    offsets: Array
    members: Array
    """(width, joint cells) the cells of each joint cell, padded with the missing cell."""


Problem = tuple[Array, Array, _Model]
"""The joint cells (groups, n) and the weights (n,) of one sample, and the model."""


def fit_compiled_batch(
    starts: MixtureBatch, samples: SampleBatch, control: Control, layout: CellLayout, prior: float
) -> MixtureBatch:
    """`BatchFitting.fit_batch` for nominal items."""
    m, k, cell_count = starts.parameters["probabilities"].shape
    codes, members = _group_items(layout, samples.rows)
    model = _Model(k, float(prior), layout.offsets, members)
    vectors = np.hstack([starts.weights, starts.parameters["probabilities"].reshape(m, -1)])
    vectors = np.ascontiguousarray(vectors)
    weights = np.require(samples.weights, np.float64, ["C", "W"])
    log_likelihoods = np.empty(m)

    def run_task(offset: int) -> None:
        _fit_vectors(codes, weights, model, control, vectors, log_likelihoods, offset)

    run_tasks(run_task, min(m, TASK_COUNT), m * codes[0].size > MIN_THREADED_VALUES)
    return evolve(
        starts,
        weights=vectors[:, :k],
        parameters={"probabilities": vectors[:, k:].reshape(m, k, cell_count)},
        log_likelihoods=log_likelihoods,
    )


def _group_items(layout: CellLayout, rows: Array) -> tuple[Array, Array]:
    """The joint cells (b, groups, n) of `rows` (b, n, d), and `_Model.members`."""
    sample_count, n, d = rows.shape
    cells = layout.find_cells(rows).reshape(-1, d)
    is_missing = cells == layout.cell_count
    digits = np.where(is_missing, layout.level_counts, cells - layout.offsets[:-1])
    radices = layout.level_counts + is_missing.any(axis=0)
    groups: list[list[int]] = []
    size = math.inf
    for item, radix in enumerate(radices.tolist()):
        if size * radix * MIN_ROWS_PER_JOINT_CELL > n:
            groups.append([])
            size = 1
        groups[-1].append(item)
        size *= radix
    sizes = [int(radices[group].prod()) for group in groups]
    members = np.full((max(map(len, groups)), sum(sizes)), layout.cell_count, dtype=np.uint32)
    codes = np.empty((sample_count, len(groups), n), dtype=np.uint32)
    offset = 0
    for index, group in enumerate(groups):
        joint = offset + np.ravel_multi_index(tuple(digits[:, group].T), radices[group])
        members[: len(group), joint] = cells[:, group].T
        codes[:, index] = joint.reshape(sample_count, n)
        offset += sizes[index]
    return codes, members


@compile_scalar_kernel
def _fit_vectors(
    codes: Array,
    weights: Array,
    model: _Model,
    control: Control,
    vectors: Array,
    log_likelihoods: Array,
    offset: int,
) -> None:
    """Fit `vectors[offset::TASK_COUNT]` in place. A failed fit keeps its start, and gets NaN."""
    for i in range(offset, len(vectors), TASK_COUNT):
        sample = i // (len(vectors) // len(weights))
        problem = codes[sample % len(codes)], weights[sample], model
        start = _evaluate_vector(problem, vectors[i])
        end = _run_em(
            problem, start, control, _advance_state, _get_vector, _evaluate_extrapolation
        )[0]
        log_likelihoods[i] = end[0]
        for f in range(vectors.shape[1] if math.isfinite(end[0]) else 0):
            vectors[i, f] = end[1][f]


@compile_inlined_callback
def _advance_state(problem: Problem, state: State) -> State:
    return _evaluate_vector(problem, state[2])


@compile_inlined_callback
def _get_vector(state: State) -> Array:
    return state[1]


@compile_inlined_callback
def _evaluate_extrapolation(problem: Problem, state: State, vector: Array) -> State:
    for f in range(len(vector)):
        vector[f] = max(vector[f], MAX_SHRINKAGE * state[1][f])
    _normalise_vector(problem[2], vector)
    return _evaluate_vector(problem, _evaluate_vector(problem, vector)[2])


@compile_helper
def _normalise_vector(model: _Model, vector: Array) -> None:
    """Scale the weights, and each class's probabilities of each item, to sum to 1."""
    _normalise_values(vector[: model.k])
    for j in range(model.k):
        start = model.k + j * model.offsets[-1]
        for item in range(len(model.offsets) - 1):
            _normalise_values(vector[start + model.offsets[item] : start + model.offsets[item + 1]])


@compile_inlined_callback
def _normalise_values(values: Array) -> None:
    total = 0.0
    for i in range(len(values)):
        total += values[i] + 1e-100
    for i in range(len(values)):
        values[i] = max((values[i] + 1e-100) / total, MIN_PROBABILITY)


@compile_helper
def _evaluate_vector(problem: Problem, vector: Array) -> State:
    """One E-step and M-step."""
    codes, weights, model = problem
    k = model.k
    members = model.members
    cell_count = model.offsets[-1]
    n = len(weights)
    joint = np.empty((k, n))
    totals = np.zeros(n)
    cell_values = np.ones(cell_count + 1)
    table = np.empty(members.shape[1])
    for j in range(k):
        for c in range(cell_count):
            cell_values[c] = vector[k + j * cell_count + c]
        _multiply_gathered(cell_values, members, 1.0, table)
        _multiply_gathered(table, codes, vector[j], joint[j])
        for i in range(n):
            totals[i] += joint[j, i]
    log_likelihood = 0.0
    underflow_count = 0
    for i in range(n):
        underflow_count += totals[i] < MIN_DENSITY
        log_likelihood += weights[i] * compute_log(totals[i])
        totals[i] = weights[i] / totals[i]
    updated = np.empty(len(vector))
    for j in range(k):
        size = 0.0
        for i in range(n):
            joint[j, i] *= totals[i]
            size += joint[j, i]
        updated[j] = size
        _sum_scattered(joint[j], codes, table)
        _sum_scattered(table, members, cell_values)
        for c in range(cell_count):
            updated[k + j * cell_count + c] = cell_values[c] + model.prior
    _normalise_vector(model, updated)
    return math.nan if underflow_count else log_likelihood, vector, updated


@compile_helper
def _multiply_gathered(values: Array, indices: Array, factor: float, products: Array) -> None:
    """products[i] = factor * prod_g values[indices[g, i]]. Two groups share each loop."""
    for i in range(len(products)):
        products[i] = factor * values[indices[0, i]] if len(indices) % 2 else factor
    for g in range(len(indices) % 2, len(indices), 2):
        first = indices[g]
        second = indices[g + 1]
        for i in range(len(products)):
            products[i] *= values[first[i]] * values[second[i]]


@compile_helper
def _sum_scattered(values: Array, indices: Array, sums: Array) -> None:
    """sums[c] = the sum of values[i] over all g and i with indices[g, i] == c."""
    for c in range(len(sums)):
        sums[c] = 0.0
    for i in range(len(values) if len(indices) % 2 else 0):
        sums[indices[0, i]] += values[i]
    for g in range(len(indices) % 2, len(indices), 2):
        first = indices[g]
        second = indices[g + 1]
        for i in range(len(values)):
            value = values[i]
            sums[first[i]] += value
            sums[second[i]] += value
