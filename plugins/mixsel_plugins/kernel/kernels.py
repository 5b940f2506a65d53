"""The kernel density estimate as a starting mixture."""

from typing import Literal

import numpy as np
from attrs import frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Array, Dataset, Mixture
from mixsel.numerics import merging
from mixsel.numerics.centres import find_nearest_centres
from mixsel.numerics.partitions import compute_cluster_sums
from mixsel.plugin import (
    Context,
    Family,
    Initialiser,
    MergeCriterion,
    Procedure,
    guard_part,
    option,
)
from mixsel.toolkit.capabilities import require_moments
from mixsel_plugins.kernel import bandwidth
from mixsel_plugins.kernel.pairs import CostTable

MAX_COLUMNS = 200
"""Comparing two components factorises a d x d matrix, and a descent compares all pairs."""
MAX_ELEMENTS = 20_000
"""The limit on kernels times columns, which reduces the kernels to no fewer than MIN_KERNELS."""
MIN_KERNELS = 300
"""Enough for a start that a fitter will improve."""


@frozen(kw_only=True)
class Kernels(Initialiser):
    """One narrow component on each row: a kernel density estimate."""

    name = "kernel"
    handles_missing = True

    bandwidth: Literal["auto", "reference", "ucv"] | float = option(
        "auto",
        "A rule (by the spread within clusters, normal reference, unbiased cross-validation), "
        "or the kernels' standard deviation in the scaled columns.",
        above=0,
    )
    multiple: float = option(1.0, "Multiplies the bandwidth.", above=0)
    most: int = option(
        500, "The maximum number of kernels; more rows are summarised.", at_least=2, at_most=5000
    )

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def __call__(self, data: Dataset, family: Family, k: int | None, ctx: Context) -> Mixture:
        """If k is given, the kernels are merged down to it by Runnalls' criterion."""
        if data.d > MAX_COLUMNS:
            raise MixselError(Note("kernel.too_many_columns", limit=MAX_COLUMNS, d=data.d))
        count = min(self.most, max(MIN_KERNELS, MAX_ELEMENTS // data.d))
        if k is None:
            mixture = self.estimate_density(data, family.unshared(), count)
            if data.n_distinct > count:
                ctx.note(Note("kernel.summarised_rows", count=mixture.k))
        else:
            merge = ctx.part("merge criterion", "runnalls")
            count = min(count, max(MIN_KERNELS, 2 * k))
            mixture = _reduce_kernels(data, self, family.unshared(), merge, count, k)
            if mixture.k < k:
                raise FitError(Note("kernel.too_few_kernels", count=mixture.k))
        return guard_part(family).start(mixture, data)

    def estimate_density(self, data: Dataset, family: Family, count: int) -> Mixture:
        """At most `count` kernels. One that represents several rows preserves their moments."""
        sample = bandwidth.build_smoothing_sample(data, family)
        block = data.sample(len(data.pilot.rows)).filled().rows()
        weights = block.weights
        means = block.rows
        scatter = np.zeros(())
        if len(means) > count:
            centres = data.sample(count).filled().rows().rows
            labels = find_nearest_centres(
                sample.standardise_rows(block.rows), sample.standardise_rows(centres)
            )
            occupied, labels = np.unique(labels, return_inverse=True)
            weights, sums, products = compute_cluster_sums(block, labels, centres[occupied])
            shifts = sums / weights[:, None]
            means = centres[occupied] + shifts
            scatter = products / weights[:, None, None] - shifts[:, :, None] * shifts[:, None, :]
        widths = sample.compute_widths(self.compute_bandwidths(data, family), means)
        covariances = scatter + widths[:, :, None] ** 2 * np.eye(data.d)
        return guard_part(family).from_moments(weights / weights.sum(), means, covariances)

    def compute_bandwidths(self, data: Dataset, family: Family) -> Array:
        """(d,) standard deviations of a kernel."""
        sample = bandwidth.build_smoothing_sample(data, family)
        match self.bandwidth:
            case "auto":
                widths = bandwidth.compute_default_bandwidths(data, family)
            case "reference":
                widths = bandwidth.compute_reference_bandwidths(sample.spread, sample.n)
            case "ucv":
                widths = bandwidth.compute_ucv_bandwidths(sample)
            case number:
                widths = np.full(data.d, number)
        minimum = bandwidth.MIN_RELATIVE_BANDWIDTH * sample.spread
        return np.asarray(np.clip(self.multiple * widths, minimum, 1e6 * sample.spread))


@bandwidth.cache_per_dataset
def _reduce_kernels(
    data: Dataset, kernels: Kernels, family: Family, merge: MergeCriterion, count: int, k: int
) -> Mixture:
    """`count` kernels merged down to k via the powers of two, which a sweep over k then reuses."""
    if k >= count:
        return kernels.estimate_density(data, family, count)
    larger = _reduce_kernels(data, kernels, family, merge, count, 1 << k.bit_length())
    table = CostTable(merge, larger)
    while table.mixture.k > k:
        pair, _ = table.find_cheapest_pair()
        table.record_merge(pair, merging.merge(table.mixture, *pair))
    return table.mixture
