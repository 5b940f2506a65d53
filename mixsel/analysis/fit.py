"""Information criteria and classification statistics of every Step on a path."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
from attrs import evolve

from mixsel.engine import assignment
from mixsel.engine.clustering import Clustering
from mixsel.engine.context import Run
from mixsel.engine.step_selection import get_searched_rows
from mixsel.execution.threads import use_threads
from mixsel.model import Array, Block, Dataset, Step
from mixsel.model.keys import FIT_STATISTICS

PENALISED_CRITERIA = ("aic", "bic", "sabic", "caic")

FitStatistics = Mapping[str, float | None]
"""Saved results store these mappings, so their keys are part of the file format."""


def compute_fit_statistics(result: Clustering) -> list[FitStatistics | None]:
    """The statistics of each Step, None for a failed one. A loaded result has them stored."""
    if result.dataset is None:
        return list(FIT_STATISTICS.get_value(result.extras) or [None] * len(result.path))
    with use_threads(result.threads):
        run = result.start_run()
        data = get_searched_rows(result.dataset, run)
        rows = [
            _compute_step_statistics(step, data, run) if step.ok else None for step in result.path
        ]
    for analysis in run.procedure.analyses:
        if analysis.extends_fit_table and (output := result.get_analysis(analysis.name)):
            pairs = zip(rows, output["steps"], strict=True)
            rows = [row and {**row, **extension} for row, extension in pairs]
    return rows


def _compute_step_statistics(step: Step, data: Dataset, run: Run) -> FitStatistics:
    """ICL = BIC - 2 sum_i ln max_j p_ij; relative entropy = 1 + sum_ij p_ij ln p_ij / (n ln k)."""
    if step.labels is None:
        sums = data.reduce(partial(_sum_posteriors, step))
    else:
        sums = _sum_posteriors(step, data.rows())
    sizes, posterior_sums, entropy, log_max_posterior = sums
    step = evolve(step, log_likelihood=step.log_likelihood / data.design_effect)
    criteria = {
        name: float(run.part("criterion", name)([step], data, run)[0])
        for name in PENALISED_CRITERIA
    }
    k = step.n_components
    mean_posteriors = posterior_sums[sizes > 0] / sizes[sizes > 0]
    return {
        **criteria,
        "icl": criteria["bic"] - 2 * log_max_posterior,
        "entropy": max(0.0, 1 - entropy / (data.n * math.log(k))) if k > 1 else None,
        "smallest": float(data.restore_totals(sizes.min())),
        "posterior min": float(mean_posteriors.min()),
        "posterior max": float(mean_posteriors.max()),
    }


def _sum_posteriors(step: Step, block: Block) -> tuple[Array, Array, float, float]:
    """Class sizes (k,), members' summed posteriors (k,), the entropy and sum_i ln max_j p_ij."""
    k = step.n_components
    row_indices = np.arange(len(block.rows))
    probabilities = step.mixture.family.posterior(step.mixture, block)[0]
    modal_labels = probabilities.argmax(axis=1)
    if step.labels is not None:
        labels = step.labels
    elif step.rule:
        labels = assignment.assign_labels(step, range(k), block)
    else:
        labels = modal_labels
    log_probabilities = np.log(probabilities + 1e-300)
    return (
        np.bincount(labels, block.weights, k),
        np.bincount(labels, block.weights * probabilities[row_indices, labels], k),
        -float(block.weights @ np.einsum("ij,ij->i", probabilities, log_probabilities)),
        float(block.weights @ log_probabilities[row_indices, modal_labels]),
    )
