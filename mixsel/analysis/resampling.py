"""The nonparametric bootstrap of the selected model: standard errors and cluster stability."""

from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.analysis.sampling_units import SamplingUnits
from mixsel.engine.assignment import assign_labels
from mixsel.engine.context import Run
from mixsel.errors import MixselError
from mixsel.model import Array, Dataset, Mixture, Preparation, Selection, Step, encode_one_hot
from mixsel.model.guard import is_built_in
from mixsel.plugin import Procedure, guard_part
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch

LEVEL = 0.95
MAX_ITERATIONS = 1000
TOLERANCE = 1e-3
"""With this log-likelihood gain left, a parameter is within 0.05 standard errors of its optimum."""
MAX_VALUES = 10_000
"""A larger parameter gets no intervals, unless it is the family's first summary."""
MIN_STABLE_JACCARD = 0.85
"""The conventional threshold for a highly stable cluster."""

Estimates = dict[str, Array]
Replicate = tuple[Estimates, Array]
"""The estimates of one resample, and the Jaccard index of each cluster."""
Refit = tuple[int, Mixture, Array]
"""The index of a resample, its fit, and the component of each of the Dataset's rows."""


@frozen(eq=False)
class Reference:
    """The selected Step, against which refits are matched."""

    step: Step
    order: Array
    """`Selection.component_order`."""
    clusters: Array
    """The cluster of each component."""
    labels: Array
    """The component of each of the Dataset's rows."""
    estimates: Estimates
    """The parameters that get intervals, in the user's units and in `order`."""
    needs_summaries: bool
    """Whether `summarise_components` has values that `describe` lacks, so that both are called."""
    procedure: Procedure
    is_maximum: bool
    """Whether the Step maximises the likelihood, so that EM from it gives its standard errors."""

    @classmethod
    def from_selection(
        cls, selection: Selection, data: Dataset, procedure: Procedure
    ) -> "Reference":
        step = selection.selected
        summaries = selection.summaries
        description = selection.parameters
        needs_summaries = not all(
            np.array_equal(summary.values, description.get(summary.name, np.nan))
            for summary in summaries
        )
        required = {"weights", *(summary.name for summary in summaries[:1])}
        estimates = compute_estimates(selection.mixture, data.preparation, needs_summaries)
        estimates = {
            name: np.asarray(values)
            for name, values in estimates.items()
            if name in required
            or name.rpartition(".")[2] == "variances"
            or _is_small_numeric(values)
        }
        return cls(
            step,
            selection.component_order,
            np.array(selection.partition.clusters),
            _get_labels(step, data),
            estimates,
            needs_summaries,
            procedure,
            _is_maximum(step, data),
        )


def refit_resamples(
    reference: Reference,
    use_search: bool,
    data: Dataset,
    units: SamplingUnits,
    count: int,
    rng: np.random.Generator,
) -> list[Replicate]:
    """A replicate for each of `count` resamples that can be fitted.

    With `use_search` the procedure starts afresh. Otherwise EM starts from the selected Step, and
    stays in its basin, which suits standard errors but would overstate stability.
    Label switching is undone by the one-to-one matching of components that agrees on the most rows.
    """
    from scipy.optimize import linear_sum_assignment

    k = len(reference.order)
    samples = evolve(SampleBatch.from_dataset(data), weights=units.resample_weights(count, rng))
    if use_search:
        refits = _refit_by_search(reference.step, samples, reference.procedure, rng)
    else:
        refits = _refit_by_em(reference.step, samples)
    mixtures = []
    contingencies = []
    tie_breaker = 1e-9 * data.n * np.eye(k)
    offsets = reference.labels * k
    for index, mixture, labels in refits:
        contingency = np.bincount(offsets + labels, samples.weights[index], k * k).reshape(k, k)
        matching = linear_sum_assignment(contingency + tie_breaker, maximize=True)[1]
        contingencies.append(contingency.take(matching, axis=1))
        mixtures.append(mixture.take(matching[reference.order]))
    if not mixtures:
        return []
    membership = encode_one_hot(reference.clusters, reference.clusters.max() + 1)
    intersections = membership.T @ np.array(contingencies) @ membership
    sizes = intersections.sum(axis=2, keepdims=True)
    unions = np.maximum(intersections.sum(axis=1, keepdims=True) + sizes - intersections, 1e-300)
    jaccards = np.where(sizes[..., 0] > 0, (intersections / unions).max(axis=2), np.nan)
    return list(zip(_iter_estimates(reference, mixtures, data.preparation), jaccards, strict=True))


def _iter_estimates(
    reference: Reference, mixtures: Sequence[Mixture], preparation: Preparation
) -> Iterator[Estimates]:
    """The estimates of each mixture, in one call if every estimate belongs to one component."""
    compute = partial(
        compute_estimates, preparation=preparation, with_summaries=reference.needs_summaries
    )
    first = mixtures[0]
    is_stackable = is_built_in(type(first.family)) and all(
        mixture.family is first.family
        and not mixture.shared
        and mixture.parameters.keys() == {"means", "covariances"}
        for mixture in mixtures
    )
    if not is_stackable:
        for estimates in map(compute, mixtures):
            yield {name: estimates[name] for name in reference.estimates}
        return
    parameters = {name: np.concatenate([m[name] for m in mixtures]) for name in first.parameters}
    weights = np.concatenate([mixture.weights for mixture in mixtures])
    estimates = compute(Mixture(first.family, weights, parameters))
    for start in range(0, len(weights), first.k):
        yield {name: estimates[name][start : start + first.k] for name in reference.estimates}


def is_stable(replicates: Sequence[Replicate]) -> bool:
    """Whether there are replicates, and every cluster of each is above `MIN_STABLE_JACCARD`."""
    return bool(replicates) and all(jaccard.min() > MIN_STABLE_JACCARD for _, jaccard in replicates)


def summarise_replicates(estimates: Estimates, replicates: Sequence[Replicate]) -> dict[str, Any]:
    """Each parameter's standard error and percentile interval.

    An interval is extended to its estimate if it excludes it, as it can at a parameter's bound.
    """
    summary: dict[str, Any] = {"level": LEVEL, "refitted": len(replicates)}
    if len(replicates) < 2:
        return summary
    for name, estimate in estimates.items():
        values = np.array([replicate[name] for replicate, _ in replicates], dtype=np.float64)
        # The (B + 1)p-th order statistic, which keeps the level when B is small.
        low, high = np.quantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], 0, method="weibull")
        interval = {
            "estimate": estimate,
            "error": (values - estimate).std(axis=0, ddof=1),
            "low": np.minimum(low, estimate),
            "high": np.maximum(high, estimate),
        }
        summary.setdefault(name, interval)
    return summary


def summarise_stability(replicates: Sequence[Replicate], cluster_count: int) -> dict[str, Any]:
    """Each cluster's mean Jaccard index with the most similar cluster of a refit (Hennig 2007)."""
    values = np.array([jaccard for _, jaccard in replicates]).reshape(-1, cluster_count)
    jaccards = np.ma.masked_invalid(np.vstack([values, np.full(cluster_count, np.nan)]))
    return {
        "searched": len(replicates),
        "stability": jaccards.mean(axis=0).filled(np.nan),
        "dissolved": (jaccards <= 0.5).mean(axis=0).filled(np.nan),
    }


def compute_estimates(
    mixture: Mixture, preparation: Preparation, with_summaries: bool
) -> dict[str, Any]:
    """The weights, the family's description and summaries, and the variances of any covariances."""
    family = guard_part(mixture.family)
    estimates = {"weights": mixture.weights, **family.describe(mixture, preparation)}
    if with_summaries:
        summaries = family.summarise_components(mixture, preparation)
        estimates |= {summary.name: summary.values for summary in summaries}
    for name, values in list(estimates.items()):
        if name.rpartition(".")[2] == "covariances" and np.ndim(values) == 3:
            variances = values.diagonal(axis1=1, axis2=2).copy()
            estimates.setdefault(name.removesuffix("covariances") + "variances", variances)
    return estimates


def _is_small_numeric(values: Any) -> bool:
    is_numeric = isinstance(values, Real | np.ndarray) and np.asarray(values).dtype.kind in "fiu"
    return is_numeric and np.size(values) <= MAX_VALUES


def _is_maximum(step: Step, data: Dataset) -> bool:
    if step.rule is not None or step.labels is not None:
        return False
    start = MixtureBatch.from_mixtures([step.mixture])
    fit = fit_batch(start, SampleBatch.from_dataset(data), MAX_ITERATIONS, TOLERANCE)
    maximum = fit.log_likelihoods[0] + data.preparation.sum_log_jacobians(data.rows())
    return bool(abs(maximum - step.log_likelihood / data.design_effect) < 0.1 + 1e-5 * data.n)


def _get_labels(step: Step, data: Dataset) -> Array:
    if step.labels is not None:
        return step.labels
    return assign_labels(step, range(step.n_components), data.rows())


def _refit_by_em(step: Step, samples: SampleBatch) -> Iterator[Refit]:
    start = MixtureBatch.from_mixtures([step.mixture])
    starts = start.select_mixtures(np.zeros(len(samples), dtype=np.intp))
    fits = fit_batch(starts, samples, MAX_ITERATIONS, TOLERANCE)
    for index in np.flatnonzero(np.isfinite(fits.log_likelihoods)).tolist():
        mixture = fits.get_mixture(index)
        yield index, mixture, mixture.family.posterior(mixture, samples.template)[0].argmax(axis=1)


def _refit_by_search(
    step: Step, samples: SampleBatch, procedure: Procedure, rng: np.random.Generator
) -> Iterator[Refit]:
    """Repeat the procedure's search, for the selected k and family."""
    schema = samples.data.preparation.schema
    relevant = step.mixture.family.restrict_to_relevant(step.mixture, samples.data)[0]
    for family in procedure.families:
        if family.bind_schema(schema) in (step.mixture.family, relevant.family):
            procedure = evolve(procedure, families=(family,))
    for index, seed in enumerate(rng.integers(2**32, size=len(samples)).tolist()):
        data = samples.build_dataset(index)
        try:
            run = Run.start(data, procedure, step.n_components, seed)
            refit = run.select_step(run.search_path(data), data)
        except MixselError:
            continue
        labels = np.zeros(samples.weights.shape[1], dtype=np.intp)
        labels[samples.weights[index] > 0] = _get_labels(refit, data)
        yield index, refit.mixture, labels
