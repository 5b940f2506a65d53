"""The parametric bootstrap likelihood-ratio test of k components against k - 1 (McLachlan 1987).

A longer search finds a higher likelihood even under the null hypothesis. To keep the size of the
test, the data and every replicate get the same search, regardless of the procedure's.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from mixsel.analysis.draws import draw_rows
from mixsel.analysis.sampling_units import SamplingUnits
from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Selection
from mixsel.model.formula_family import find_formula_family
from mixsel.numerics.partitions import centred_mixture
from mixsel.plugin import guard_part
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch, grow_starts

SCREENING_ITERATIONS = 9
"""Every start gets this many iterations, and only the best continues."""
MAX_ITERATIONS = 300
TOLERANCE = 0.01
"""The log-likelihood gain that may remain at convergence."""


class Comparison(NamedTuple):
    """The fit to the data with k - 1 components, and the observed statistic."""

    null: MixtureBatch
    statistic: float


def build_comparisons(selection: Selection, data: Dataset) -> list[Comparison]:
    """The tests in the selected family, from k = 2 to one above the selected k.

    There are none for a prior that depends on the row, since the draws would not follow it.
    """
    if selection.selected.mixture.prior_parameters:
        return []
    family = guard_part(selection.selected.mixture.family)
    samples = SampleBatch.from_dataset(data)
    rng = np.random.default_rng(selection.seed)
    max_k = min(selection.n_components + 1, data.n_distinct)
    comparisons = []
    null = None
    for k in range(2, max_k + 1):
        if (null := _fit_null(selection, k - 1, null, samples, rng)) is None:
            continue
        statistic = float(_compute_statistics(null, samples, rng)[0])
        if alternative := _refit_path(selection, k, samples):
            # A gain above the BIC penalty is not an effect of a longer search, so it is used even
            # if the starts of the test missed it.
            gain = 2 * float(alternative.log_likelihoods[0] - null.log_likelihoods[0])
            added_count = family.n_parameters(k, data.d) - family.n_parameters(k - 1, data.d)
            if gain > added_count * math.log(data.n):
                statistic = max(statistic, gain)
        comparisons.append(Comparison(null, statistic))
    return comparisons


def simulate_statistics(
    null: MixtureBatch, data: Dataset, units: SamplingUnits, count: int, rng: np.random.Generator
) -> Array:
    """The statistic (count,) in samples drawn from `null`; NaN where its refit fails."""
    n = len(units)
    template = data.rows().take(units.row_indices)
    if family := find_formula_family(null.family):
        template = evolve(template, weights=units.weights)
        blocks = (family.draw_responses(null.get_mixture(0), template, rng) for _ in range(count))
        batches = (SampleBatch.from_dataset(data.holding(block)) for block in blocks)
        return np.concatenate([_refit_and_compare(null, samples, rng) for samples in batches])
    rows = draw_rows(null.get_mixture(0), data.preparation, count * n, rng)[0]
    rows = rows.reshape(count, n, data.d)
    if not data.complete:
        rows[:, np.isnan(template.rows)] = np.nan
    samples = SampleBatch(data, template, rows, np.tile(units.weights, (count, 1)))
    return _refit_and_compare(null, samples, rng)


def _refit_and_compare(null: MixtureBatch, samples: SampleBatch, rng: np.random.Generator) -> Array:
    starts = null.select_mixtures(np.zeros(len(samples), dtype=np.intp))
    return _compute_statistics(fit_batch(starts, samples, MAX_ITERATIONS, TOLERANCE), samples, rng)


def summarise_test(comparison: Comparison, statistics: Array) -> dict[str, Any]:
    """p = (1 + replicates at or above the observed statistic) / (1 + replicates)."""
    valid = statistics[~np.isnan(statistics)]
    exceedance_count = int((valid >= comparison.statistic).sum())
    return {
        "k": comparison.null.k + 1,
        "statistic": comparison.statistic,
        # The 0.95 (B + 1)-th order statistic, so that a statistic above it has p <= 0.05.
        "critical": float(np.quantile(valid, 0.95, method="weibull")) if len(valid) else None,
        "p": (1 + exceedance_count) / (1 + len(valid)) if len(valid) else None,
        "replicates": len(valid),
    }


def _compute_statistics(
    nulls: MixtureBatch, samples: SampleBatch, rng: np.random.Generator
) -> Array:
    """2 (log L_k - log L_k-1) in each sample. The models are nested, so it is at least 0."""
    starts = _screen_starts(nulls, samples, 3 + nulls.k, 1, rng)
    alternatives = fit_batch(starts, samples, MAX_ITERATIONS, TOLERANCE)
    baseline = np.where(np.isfinite(nulls.log_likelihoods), nulls.log_likelihoods, np.nan)
    return np.asarray(2 * np.maximum(alternatives.log_likelihoods - baseline, 0))


def _screen_starts(
    fits: MixtureBatch, samples: SampleBatch, count: int, kept_count: int, rng: np.random.Generator
) -> MixtureBatch:
    """For each sample, the best `kept_count` of `count` short runs with one more component."""
    starts = grow_starts(fits, samples, count, rng)
    screened = fit_batch(starts, samples, SCREENING_ITERATIONS, TOLERANCE)
    return screened.select_best(kept_count, len(samples))


def _fit_best(starts: MixtureBatch, samples: SampleBatch) -> MixtureBatch | None:
    """The best fit to the data, or None if all starts fail."""
    best = fit_batch(starts, samples, MAX_ITERATIONS, TOLERANCE / 100).select_best(1)
    return best if np.isfinite(best.log_likelihoods[0]) else None


def _refit_path(selection: Selection, k: int, samples: SampleBatch) -> MixtureBatch | None:
    """The best fit from the path's Steps with k components, preferring the selected family's."""
    family = selection.selected.mixture.family
    mixtures = [step.mixture for step in selection.path if step.ok and step.n_components == k]
    mixtures = [mixture for mixture in mixtures if mixture.family == family] or mixtures
    try:
        starts = [guard_part(family).start(mixture, samples.data) for mixture in mixtures]
    except FitError:
        return None
    return _fit_best(MixtureBatch.from_mixtures(starts), samples) if starts else None


def _fit_null(
    selection: Selection,
    k: int,
    smaller: MixtureBatch | None,
    samples: SampleBatch,
    rng: np.random.Generator,
) -> MixtureBatch | None:
    """The path's fit with k components or, if it has none, one grown from `smaller`, with k - 1."""
    if fit := _refit_path(selection, k, samples):
        return fit
    if k > 1:
        return smaller and _fit_best(_screen_starts(smaller, samples, 10 * k, 5, rng), samples)
    family = selection.selected.mixture.family
    try:
        start = centred_mixture(samples.data, family, np.zeros((1, samples.data.d)))
    except FitError:
        return None
    return _fit_best(MixtureBatch.from_mixtures([start]), samples)
