"""Summary statistics of one procedure's trials. The field names are JSON keys."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from attrs import frozen

from mixsel.studies.models import GenerativeModel
from mixsel.studies.procedures import CRITERIA
from mixsel.studies.trial import Trial

Z = 1.959964
"""The normal quantile of a 95% interval."""


@frozen
class MeanEstimate:
    """A mean over the runs, and its Monte Carlo standard error."""

    mean: float
    error: float


@frozen(kw_only=True)
class SelectionFrequencies:
    """How often each k was selected. A failed run counts as incorrect."""

    counts: Mapping[int, int]
    errors: Mapping[int, float]
    """The standard error of each k's proportion of the runs."""
    right: float
    """The proportion of the runs that selected the true k."""
    error: float
    interval: tuple[float, float]
    """Wilson's 95% interval, which unlike the standard error does not vanish at 0 or 1."""


@frozen(kw_only=True)
class BoxStatistics:
    """Tukey's box plot: whiskers end at the last values within 1.5 interquartile ranges."""

    runs: int
    low: float
    first_quartile: float
    median: float
    third_quartile: float
    high: float


@frozen(kw_only=True, eq=False)
class ProcedureSummary:
    """One procedure's accuracy over all runs."""

    chosen: Mapping[str, SelectionFrequencies]
    """By the `procedure` itself, and by the lowest `aic` and `bic` on its path."""
    reversals: Mapping[int, int]
    """The number of runs with each number of reversals."""
    mean_reversals: MeanEstimate
    similarity: MeanEstimate
    adjusted_rand: MeanEstimate
    best: Trial | None
    """The fit most similar to the truth, among those with the true k if there are any."""
    worst: Trial | None
    boxes: Mapping[str, Mapping[int, BoxStatistics]]
    failures: int


def summarise_trials(trials: Sequence[Trial], truth: GenerativeModel) -> ProcedureSummary:
    chosen = {"procedure": count_selections([trial.k for trial in trials], truth.n_clusters)}
    for name in CRITERIA:
        chosen[name] = count_selections([trial.k_by.get(name) for trial in trials], truth.mixture.k)
    measured = [trial for trial in trials if math.isfinite(trial.similarity)]
    ranked = [trial for trial in measured if trial.k == truth.n_clusters] or measured
    ranked.sort(key=lambda trial: trial.similarity)
    reversals = [trial.reversals for trial in trials if trial.reversals is not None]
    return ProcedureSummary(
        chosen=chosen,
        reversals=dict(Counter(sorted(reversals))),
        mean_reversals=_estimate_mean(reversals),
        similarity=_estimate_mean(trial.similarity for trial in trials),
        adjusted_rand=_estimate_mean(trial.adjusted_rand for trial in trials),
        best=ranked[-1] if ranked else None,
        worst=ranked[0] if ranked else None,
        boxes={
            name: {k: compute_box(values) for k, values in group_by_k(trials, name).items()}
            for name in (*CRITERIA, "log_likelihood")
        },
        failures=sum(not trial.ok for trial in trials),
    )


def _estimate_mean(values: Iterable[float]) -> MeanEstimate:
    finite = [value for value in values if math.isfinite(value)]
    error = np.std(finite, ddof=1) / math.sqrt(len(finite)) if len(finite) > 1 else math.nan
    return MeanEstimate(float(np.mean(finite)) if finite else math.nan, float(error))


def count_selections(selected_ks: Sequence[int | None], true_k: int) -> SelectionFrequencies:
    """`selected_ks` has one entry for each run; None for a failed one."""
    n = len(selected_ks)
    counts = dict(Counter(sorted(filter(None, selected_ks))))
    errors = {k: math.sqrt(count * (n - count) / n) / n for k, count in counts.items()}
    proportion = counts.get(true_k, 0) / n
    error = errors.get(true_k, 0.0)
    shrinkage = Z * Z / n
    centre = proportion + shrinkage / 2
    half_width = Z * math.sqrt(error**2 + shrinkage / (4 * n))
    low = max((centre - half_width) / (1 + shrinkage), 0)
    high = min((centre + half_width) / (1 + shrinkage), 1)
    return SelectionFrequencies(
        counts=counts, errors=errors, right=proportion, error=error, interval=(low, high)
    )


def compute_box(values: Sequence[float]) -> BoxStatistics:
    first, median, third = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
    whisker_length = 1.5 * (third - first)
    return BoxStatistics(
        runs=len(values),
        low=min(first, *(value for value in values if value >= first - whisker_length)),
        first_quartile=first,
        median=median,
        third_quartile=third,
        high=max(third, *(value for value in values if value <= third + whisker_length)),
    )


def group_by_k(trials: Iterable[Trial], statistic: str) -> dict[int, list[float]]:
    """The finite values of "aic", "bic" or "log_likelihood" at each k, over the runs."""
    values: dict[int, list[float]] = {}
    for trial in trials:
        for k, value in trial.by_k.get(statistic, {}).items():
            if math.isfinite(value):
                values.setdefault(k, []).append(value)
    return dict(sorted(values.items()))
