"""Starts for mixtures of regressions, which EM advances together as one array."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.toolkit.em import Control, run_em
from mixsel_plugins.regression.family import Regression
from mixsel_plugins.regression.likelihood import (
    COEFFICIENTS,
    FACTORS,
    VARIANCES,
    Arrays,
    compute_responsibilities,
)

MAX_MOVED_SHARE = 0.5
NARROW_START_RATIO = 0.1
MIN_SUBJECTS = 1.5
"""The curve of a component with one subject is confounded with that subject's random effects."""
NARROW_VARIANCE_RATIO = 0.1
NARROW_ROWS_PER_PARAMETER = 6
"""Among many rows, a few always lie close to some curve, and make a spurious maximum (McLachlan &
Peel 2000, section 3.10). So a component far narrower than the average needs this many rows."""


class StartBatch(NamedTuple):
    """s mixtures. Their parameters are stacked as s k components."""

    total: float
    """Changes with every iteration, as `run_em` requires until convergence."""
    weights: Array
    """(s, k)."""
    parameters: Arrays
    scores: Array
    """(s,) log-likelihoods before the last M-step; -inf for a degenerate mixture."""

    def select_starts(self, indices: Array) -> "StartBatch":
        k = self.weights.shape[1]
        components = (k * indices[:, None] + np.arange(k)).ravel()
        parameters = {name: values[components] for name, values in self.parameters.items()}
        return StartBatch(0.0, self.weights[indices], parameters, self.scores[indices])


def draw_starts(
    family: Regression,
    pooled: Mixture,
    previous: Mixture,
    k: int,
    count: int,
    data: Dataset,
    rng: np.random.Generator,
) -> StartBatch:
    """Each new component is fitted to a few random subjects, and shrunk towards the `pooled` fit.

    Of every four starts, one adds such a component to `previous`, and one splits a component:
    into two curves, or into a wide and a narrow one.
    """
    block = data.rows()
    n = len(block.rows)
    size = count * k
    p = family.term_count
    seed_count = int(np.ceil((p + 1) / family.get_observations(block).counts.mean()))
    seeds = np.full((size, n), 0.05 / n)
    indices = rng.choice(n, (size, seed_count), p=block.weights / block.weights.sum())
    seeds[np.arange(size)[:, None], indices] = 1
    parameters = dict(pooled.take([0] * size).parameters)
    for _ in range(1 if VARIANCES in parameters else 3):
        parameters[COEFFICIENTS] = _refit_parameters(family, parameters, seeds, block, k)[
            COEFFICIENTS
        ]
    shifts = (parameters[COEFFICIENTS] - pooled[COEFFICIENTS]).reshape(count, k, p)
    shifts *= rng.uniform(0.4, 1, (count, 1, 1))
    parameters[COEFFICIENTS] = pooled[COEFFICIENTS] + shifts.reshape(size, p)
    scales = rng.uniform(0.1, 1, count).repeat(k)
    if FACTORS in parameters:
        parameters[FACTORS] = parameters[FACTORS] * scales[:, None, None]
    elif VARIANCES in parameters:
        parameters[VARIANCES] = parameters[VARIANCES] * scales
    weights = np.full((count, k), 1 / k)
    for index in range(0, count, 2) if previous.k == k - 1 > 1 else ():
        parent = (index // 8 + index // 2 % 4) % previous.k
        coefficients = parameters[COEFFICIENTS][k * index : k * (index + 1)]
        added = coefficients[-1].copy()
        components = [*range(k - 1), parent]
        for name, values in parameters.items():
            values[k * index : k * (index + 1)] = previous[name][components]
        weights[index] = previous.weights[components]
        weights[index, [parent, -1]] /= 2
        if index % 4:
            coefficients[-1] = added
        elif index % 8 and family.variances == "varying" and VARIANCES in parameters:
            parameters[VARIANCES][k * index + k - 1] *= NARROW_START_RATIO * scales[k * index]
        else:
            coefficients[[parent, -1]] += [[0.3], [-0.3]] * shifts[index, 0]
    return StartBatch(0.0, weights, parameters, np.zeros(count))


def draw_neighbours(
    family: Regression, mixture: Mixture, count: int, block: Block, rng: np.random.Generator
) -> StartBatch:
    """Each start moves the boundaries of one component past the subjects nearest to them."""
    k = mixture.k
    n = len(block.rows)
    log_joint = family.evaluate_components(mixture.parameters, block).log_densities
    log_joint += np.log(mixture.weights)[:, None]
    margins = np.sort(np.diff(np.sort(log_joint, axis=0)[-2:], axis=0)[0])
    ranks = (n * rng.uniform(0, MAX_MOVED_SHARE, count)).astype(np.intp)
    biases = np.zeros((count, k, 1))
    indices = np.arange(count)
    biases[indices, indices // 2 % k, 0] = (-1) ** indices * (margins[ranks] + 1)
    biased = (log_joint + biases).reshape(-1, n)
    responsibilities = compute_responsibilities(biased, np.ones((count, k)), block.weights)[0]
    parameters = mixture.take([*range(k)] * count).parameters
    parameters = _refit_parameters(family, parameters, responsibilities, block, k)
    weights = responsibilities.sum(axis=1).reshape(count, k) / block.weights.sum()
    return StartBatch(0.0, weights, parameters, np.zeros(count))


@np.errstate(all="ignore")
def _refit_parameters(
    family: Regression, parameters: Arrays, responsibilities: Array, block: Block, k: int
) -> Arrays:
    """One M-step. The variance of a component with few rows may be invalid."""
    statistics = family.evaluate_components(parameters, block).sum_statistics(responsibilities)
    return family.update_parameters(parameters, responsibilities.sum(axis=1), statistics, k)


def _advance_batch(family: Regression, block: Block, batch: StartBatch) -> StartBatch:
    count, k = batch.weights.shape
    log_densities, sum_statistics = family.evaluate_components(batch.parameters, block)
    responsibilities, log_marginals = compute_responsibilities(
        log_densities, batch.weights, block.weights
    )
    sizes = responsibilities @ np.ones(len(block.weights))
    statistics = sum_statistics(responsibilities)
    parameters = family.update_parameters(batch.parameters, sizes, statistics, k)
    scores = log_marginals @ block.weights
    scores[np.isnan(scores) | is_degenerate(family, parameters, sizes, statistics, k)] = -np.inf
    weights = sizes.reshape(count, k) / block.weights.sum()
    return StartBatch(float(scores[np.isfinite(scores)].sum()), weights, parameters, scores)


def is_degenerate(
    family: Regression, parameters: Arrays, sizes: Array, statistics: Arrays, k: int
) -> Array:
    """(s,) whether each mixture has a component that is too small, collapsed or spurious."""
    counts = statistics["counts"].reshape(-1, k)
    p = family.term_count
    if VARIANCES not in parameters:  # the likelihood is bounded, so p rows are enough
        return np.asarray(~(counts >= p - 0.5).all(axis=1))
    variances = parameters[VARIANCES].reshape(-1, k)
    average = (variances * counts).sum(axis=1) / counts.sum(axis=1)
    is_wide = variances >= NARROW_VARIANCE_RATIO * average[:, None]
    min_counts = (p + 1) * np.where(is_wide, 1, NARROW_ROWS_PER_PARAMETER)
    is_valid = counts >= min_counts - 0.5
    is_valid &= variances > family.design.min_variance
    if family.effect_count:
        is_valid &= sizes.reshape(-1, k) >= MIN_SUBJECTS
    return np.asarray(~is_valid.all(axis=1))


def screen_starts(
    family: Regression, batch: StartBatch, block: Block, stages: tuple[tuple[int, float], ...]
) -> StartBatch:
    """The starts that survive `stages`, best first."""
    advance = partial(_advance_batch, family)
    for iteration_count, share in stages:
        control = Control(iteration_count, 0.0, accelerate=False)
        with np.errstate(all="ignore"):  # a degenerate start runs on, with a score of -inf
            batch = run_em(block, batch, control, advance, NotImplemented, NotImplemented)[0]
        order = np.argsort(-batch.scores, kind="stable")
        batch = batch.select_starts(order[: int(np.ceil(share * len(order)))])
    return batch
