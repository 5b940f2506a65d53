"""Each segment against the total, in the user's units."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

from mixsel.model import Array, ColumnSchema
from mixsel.plugin import Analysis
from mixsel_plugins.segment.search import MIN_SEGMENT_ROWS

MEDIAN_DIGITS = 4
"""A median is one row's value, so it is rounded to this many significant digits."""
MAX_LEVELS = 12
OTHER_LEVELS = "(other)"


class ProfileEntry(NamedTuple):
    """A measurement, or one level of a categorical column, in one segment or in the total."""

    column: str
    level: str | None
    cluster: int | None
    """None for the total."""
    mean: float | None
    median: float | None
    share: float | None
    """Of a level: its proportion of the segment. Of an amount: the segment's part of its sum."""
    ratio: float | None
    """The index: the mean or proportion as a percentage of the total's. Saved as "index"."""
    difference: float | None
    """From the total, in its standard deviations."""


PROFILE_COLUMNS = tuple("index" if name == "ratio" else name for name in ProfileEntry._fields)


@frozen
class SegmentProfile(Analysis):
    """The mean, median, share and index of each cluster in each column, as the columns of a table.

    For streamed rows, they are estimated from the pilot sample.
    """

    name = "profile"

    def __call__(self, result: Any) -> dict[str, Any]:
        preparation = result.data.preparation
        if result.table is None:
            pilot = result.dataset.pilot
            values = preparation.restore(pilot.rows)
            weights = pilot.weights
            memberships = result.selected.memberships(pilot)
            labels = np.array(result.partition.clusters)[memberships.argmax(axis=1)]
        else:
            values = preparation.extract_values(result.table)
            weights = result.table.weights
            weights = np.ones(len(values)) if weights is None else weights
            labels = result.labels
        weights = weights * (result.data.n / weights[labels >= 0].sum())
        entries: list[ProfileEntry] = []
        for column, cells in zip(preparation.schema, values.T, strict=True):
            is_used = (labels >= 0) & (weights > 0) & ~np.isnan(cells)
            sample = _Sample(cells[is_used], weights[is_used], labels[is_used], result.n_clusters)
            if column.is_categorical:
                entries += _profile_levels(column, sample)
            else:
                is_amount = column.type == "count" or column.name in preparation.transforms
                entries += _profile_measurement(column.name, sample, is_amount)
        return dict(zip(PROFILE_COLUMNS, map(list, zip(*entries, strict=True)), strict=True))


class _Sample(NamedTuple):
    """The observed values of one column."""

    values: Array
    weights: Array
    labels: Array
    k: int

    def sum_by_cluster(self, terms: Any) -> Array:
        """The weighted sums (k + 1,) of `terms`; the last is the total."""
        sums = np.bincount(self.labels, self.weights * terms, self.k)
        return np.append(sums, sums.sum())

    def compute_sizes(self) -> Array:
        """`sum_by_cluster` of 1; NaN for so few observations that a statistic discloses them."""
        sizes = self.sum_by_cluster(1.0)
        return np.where(sizes >= MIN_SEGMENT_ROWS - 0.5, sizes, np.nan)

    def list_clusters(self) -> list[int | None]:
        return [*range(self.k), None]


def _profile_measurement(name: str, sample: _Sample, is_amount: bool) -> Iterator[ProfileEntry]:
    sums = sample.sum_by_cluster(sample.values)
    means = sums / sample.compute_sizes()
    deviation = np.sqrt(np.average((sample.values - means[-1]) ** 2, weights=sample.weights))
    # A ratio needs a scale with a true zero, which a few refunds do not take away.
    is_ratio_scale = sums[-1] > 0 and (sums >= 0).all()
    is_ratio_scale &= np.average(sample.values < 0, weights=sample.weights) < 0.05
    for j, cluster in enumerate(sample.list_clusters()):
        members = slice(None) if cluster is None else sample.labels == cluster
        is_disclosed = not np.isnan(means[j])
        yield ProfileEntry(
            column=name,
            level=None,
            cluster=cluster,
            mean=means[j],
            median=(
                _compute_median(sample.values[members], sample.weights[members], deviation)
                if is_disclosed
                else None
            ),
            share=sums[j] / sums[-1] if is_amount and is_ratio_scale and is_disclosed else None,
            ratio=100 * means[j] / means[-1] if is_ratio_scale else None,
            difference=(means[j] - means[-1]) / deviation,
        )


def _compute_median(values: Array, weights: Array, deviation: float) -> float:
    """The weighted median. Rounding keeps at least two digits of the column's `deviation`."""
    if weights.min() == weights.max():
        median = float(np.median(values))
    else:
        order = values.argsort()
        cumulative = weights[order].cumsum()
        middle = cumulative.searchsorted(cumulative[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
        median = float(values[order[middle]].mean())
    digits = max(MEDIAN_DIGITS, 3 + int(np.log10(abs(median) / deviation + 1)))
    return float(f"{median:.{digits}g}")


def _profile_levels(column: ColumnSchema, sample: _Sample) -> Iterator[ProfileEntry]:
    """The most frequent levels in their own order, and the others together."""
    codes = sample.values.round().astype(np.intp)
    totals = np.bincount(codes, sample.weights)
    frequent = np.argsort(-totals, kind="stable")[:MAX_LEVELS]
    shown = sorted(frequent[totals[frequent] >= MIN_SEGMENT_ROWS - 0.5])
    indicators = [(column.levels[code], codes == code) for code in shown]
    if len(shown) < np.count_nonzero(totals):
        indicators.append((OTHER_LEVELS, ~np.isin(codes, shown)))
    sizes = sample.compute_sizes()
    for level, indicator in indicators:
        shares = sample.sum_by_cluster(indicator) / sizes
        deviation = np.sqrt(shares[-1] * (1 - shares[-1])) or 1.0
        for cluster, share in zip(sample.list_clusters(), shares, strict=True):
            ratio = 100 * share / shares[-1]
            difference = (share - shares[-1]) / deviation
            yield ProfileEntry(column.name, level, cluster, None, None, share, ratio, difference)
