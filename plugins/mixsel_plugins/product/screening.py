"""Distribution-free statistics that locate the columns in which clusters may lie."""

import math

import numpy as np

from mixsel.model import Array, Dataset

LEVEL = 0.01
"""The familywise error rate of each set of tests, by Bonferroni's inequality."""
BIN_COUNT = 5
"""Quantile bins of each column in the test of independence."""
WINDOW_WIDTHS = (0.125, 0.25, 0.5, 1.0)
"""Of the histograms in which dips are measured, in winsorised standard deviations."""
MAX_DEVIATION = 6.0
"""The range of those histograms about the median, in the same unit."""
STEPS_PER_WINDOW = 4


def dither_rows(data: Dataset) -> Array:
    """The pilot rows (n, d) in units of spread, each value uniform over its grid cell."""
    preparation = data.preparation
    rows = data.pilot.rows
    offsets = np.random.default_rng(data.seed).uniform(-0.5, 0.5, rows.shape)
    widths = np.maximum(preparation.resolution / preparation.spread, 1e-9)
    return np.asarray(rows / preparation.spread + offsets * widths)


def compute_quantile_levels(rows: Array) -> Array:
    """Each value's rank in its column, scaled into (0, 1); NaN where it is missing."""
    is_observed = ~np.isnan(rows)
    ranks = rows.argsort(axis=0).argsort(axis=0)
    return np.where(is_observed, (ranks + 0.5) / np.maximum(is_observed.sum(axis=0), 1), np.nan)


def find_dependent_blocks(levels: Array) -> list[list[int]]:
    """The connected components of the graph that joins significantly dependent columns.

    A pair is tested by Spearman's correlation, and by Pearson's chi-squared on quantile bins.
    """
    from scipy.special import chdtri

    d = levels.shape[1]
    is_observed = ~np.isnan(levels)
    pair_counts = np.maximum(is_observed.T.astype(np.float64) @ is_observed, 1)
    ranks = np.nan_to_num(levels - 0.5) * math.sqrt(12)
    contrasts = _encode_bins(levels).reshape(len(levels), -1)
    products = (contrasts.T @ contrasts).reshape(d, BIN_COUNT, d, BIN_COUNT)
    level = LEVEL / (d * (d - 1))
    is_linked = (ranks.T @ ranks) ** 2 > pair_counts * chdtri(1, level)
    is_linked |= (products**2).sum(axis=(1, 3)) > pair_counts * chdtri((BIN_COUNT - 1) ** 2, level)
    roots = np.arange(d)
    while ((merged := np.where(is_linked, roots, roots[:, None]).min(axis=1)) < roots).any():
        roots = np.minimum(roots, merged)
    return [np.flatnonzero(roots == root).tolist() for root in np.unique(roots)]


def flag_associated_columns(levels: Array, labels: Array) -> Array:
    """Which columns (d,) differ between the `labels`: by Kruskal-Wallis, or on quantile bins."""
    from scipy.special import chdtri

    d = levels.shape[1]
    members = (labels == np.unique(labels)[:, None]).astype(np.float64)
    degrees = max(len(members) - 1, 1)
    sizes = np.maximum(members @ ~np.isnan(levels), 1)
    rank_sums = members @ np.nan_to_num(levels - 0.5)
    bin_sums = np.tensordot(members, _encode_bins(levels), 1)
    level = LEVEL / (2 * d)
    is_shifted = (12 * rank_sums**2 / sizes).sum(axis=0) > chdtri(degrees, level)
    statistics = ((bin_sums**2).sum(axis=2) / sizes).sum(axis=0)
    return np.asarray(is_shifted | (statistics > chdtri(degrees * (BIN_COUNT - 1), level)))


def compute_dip_scores(rows: Array) -> Array:
    """For each column, the largest z by which a window has fewer rows than one on each side.

    A unimodal density has no such window. The root of a Poisson count has a variance of 1/4.
    """
    d = rows.shape[1]
    deviations = rows - np.nanmedian(rows, axis=0)
    indices, columns = np.nonzero(np.abs(deviations) < MAX_DEVIATION)
    positions = deviations[indices, columns] + MAX_DEVIATION
    scores = np.zeros(d)
    for width in WINDOW_WIDTHS:
        step = width / STEPS_PER_WINDOW
        count = round(2 * MAX_DEVIATION / step) + 1
        cells = (positions / step).astype(np.intp) * d + columns
        cumulative = np.bincount(cells, minlength=count * d).reshape(count, d).cumsum(axis=0)
        roots = np.sqrt(cumulative[STEPS_PER_WINDOW:] - cumulative[:-STEPS_PER_WINDOW] + 3 / 8)
        left = np.maximum.accumulate(roots)
        right = np.maximum.accumulate(roots[::-1])[::-1]
        scores = np.maximum(scores, math.sqrt(2) * (np.minimum(left, right) - roots).max(axis=0))
    return scores


def _encode_bins(levels: Array) -> Array:
    """(n, d, bins) standardised indicators, whose products sum to Pearson residuals; 0 if NaN."""
    is_in_bin = np.floor(levels * BIN_COUNT)[:, :, None] == np.arange(BIN_COUNT)
    contrasts = (is_in_bin - ~np.isnan(levels)[:, :, None] / BIN_COUNT) * math.sqrt(BIN_COUNT)
    return np.asarray(contrasts, dtype=np.float32)
