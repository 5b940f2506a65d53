"""Bandwidth rules, and the spread within clusters on which the default rule is based."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Dataset
from mixsel.numerics.within_spread import compute_effective_size, estimate_within_spread
from mixsel.plugin import Family

F = TypeVar("F", bound=Callable[..., Any])

MAX_SAMPLE_ROWS = 2000
"""The rules compare all pairs of at most this many rows."""
MIN_RELATIVE_BANDWIDTH = 1e-6
"""Relative to a column's spread. Merging narrower kernels would give a singular covariance."""


def cache_per_dataset(function: F) -> F:
    """Cache `function(data, *arguments)` for the lifetime of `data`."""
    caches: WeakKeyDictionary[Dataset, dict[Any, Any]] = WeakKeyDictionary()

    @wraps(function)
    def call_cached(data: Dataset, *arguments: Any) -> Any:
        cache = caches.setdefault(data, {})
        if arguments not in cache:
            cache[arguments] = function(data, *arguments)
        return cache[arguments]

    return cast(F, call_cached)


@frozen(eq=False)
class SmoothingSample:
    """A sample of the rows, on the scale on which one bandwidth suits all of them."""

    block: Block
    is_logarithmic: bool
    """Ratio-scale data are smoothed in logarithms: kernel widths are proportional to means."""
    spread: Array
    """(d,) standard deviations."""
    min_bandwidths: Array
    """(d,) half the step between tied values. A narrower kernel would fit the discretisation."""
    min_widths: Array
    """(d,) the same in prepared units."""
    n: float
    """Kish's effective sample size of all distinct rows."""

    def standardise_rows(self, rows: Array) -> Array:
        """Prepared rows on the sample's scale, divided by its spread."""
        return np.asarray((np.log(rows) if self.is_logarithmic else rows) / self.spread)

    def compute_widths(self, bandwidths: Array, centres: Array) -> Array:
        """The standard deviations (k, d) of kernels at `centres` (k, d)."""
        if self.is_logarithmic:
            return np.asarray(np.maximum(bandwidths * centres, self.min_widths))
        return np.tile(bandwidths, (len(centres), 1))


@cache_per_dataset
def build_smoothing_sample(data: Dataset, family: Family) -> SmoothingSample:
    block = data.sample(MAX_SAMPLE_ROWS).filled().rows()
    spread = data.preparation.spread
    min_widths = np.maximum(data.preparation.resolution / 2, np.sqrt(2 * data.preparation.rounding))
    min_bandwidths = min_widths
    is_logarithmic = family.invariance == "scale" and bool(block.rows.min() > 0)
    if is_logarithmic:
        block = evolve(block, rows=np.log(block.rows))
        centre = np.average(block.rows, axis=0, weights=block.weights)
        min_bandwidths = min_widths / np.exp(centre)
        spread = np.sqrt(np.average((block.rows - centre) ** 2, axis=0, weights=block.weights))
    min_bandwidths = np.maximum(min_bandwidths, MIN_RELATIVE_BANDWIDTH * spread)
    spread = np.maximum(spread, min_bandwidths)
    n = compute_effective_size(data.pilot.weights) * data.n_distinct / len(data.pilot.rows)
    return SmoothingSample(block, is_logarithmic, spread, min_bandwidths, min_widths, n)


def compute_reference_bandwidths(spread: Array, n: float) -> Array:
    """The normal reference rule, s (4 / ((d + 2) n)) ^ (1 / (d + 4))."""
    d = len(spread)
    return np.asarray(spread * (4 / ((d + 2) * n)) ** (1 / (d + 4)))


@cache_per_dataset
def compute_default_bandwidths(data: Dataset, family: Family) -> Array:
    """The reference rule for one cluster, limited to half the volume of the rule for all rows.

    The rule for all rows oversmooths clusters, including those too close to be detected here.
    With one column the limit is the same as with two.
    """
    sample = build_smoothing_sample(data, family)
    cut = estimate_within_spread(sample.block, sample.spread, sample.min_bandwidths)
    limit = compute_reference_bandwidths(sample.spread, sample.n) * 0.5 ** (1 / max(data.d, 2))
    bandwidths = compute_reference_bandwidths(cut.spread, sample.n / cut.k)
    return np.asarray(np.maximum(np.minimum(limit, bandwidths), sample.min_bandwidths))


def compute_ucv_bandwidths(sample: SmoothingSample) -> Array:
    """The multiple of the spreads that minimises the unbiased estimate of integrated squared error.

    Ties drive the usual estimate to a bandwidth of zero. A row is therefore left out with all its
    duplicates, and no bandwidth below `min_bandwidths` is tried.
    """
    from scipy.spatial.distance import pdist

    rows = sample.block.rows / sample.spread
    shares = sample.block.weights / sample.block.weights.sum()
    m, d = rows.shape
    pair_weights = np.outer(shares, shares)[np.triu_indices(m, 1)]
    log_distances = np.log(pdist(rows, "sqeuclidean") + 1e-12)
    masses, edges = np.histogram(log_distances, 4000, weights=pair_weights / pair_weights.sum())
    distances = np.exp((edges[1:] + edges[:-1]) / 2)
    max_width = 1.5 * compute_reference_bandwidths(np.ones(d), sample.n)[0]
    min_width = max(max_width / 50, (sample.min_bandwidths / sample.spread).max())
    widths = np.geomspace(min(min_width, max_width), max_width, 200)
    overlaps = np.exp(-distances / (4 * widths[:, None] ** 2))
    norms = 2 ** (-d / 2) * (1 / sample.n + (1 - 1 / sample.n) * (overlaps @ masses))
    errors = (norms - 2 * (overlaps**2 @ masses)) * (widths[0] / widths) ** d
    return np.asarray(np.maximum(widths[errors.argmin()] * sample.spread, sample.min_bandwidths))
