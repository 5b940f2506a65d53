"""The split move: cut one component's rows with a hyperplane."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mixsel.model import Array, Dataset, Mixture
from mixsel.toolkit.grouping import compute_flanking_peaks
from mixsel_plugins.auto.components import Posterior, copy_component, replace_moments
from mixsel_plugins.auto.modes import compute_bimodality_ratio
from mixsel_plugins.auto.projections import bin_values

SPLIT_COUNT = 2
"""The number of splits that are proposed for one mixture."""
BINS_PER_SD = 4
MIN_GAP_Z_SCORE = 4.0
"""The depth, in standard errors, at which a histogram bin counts as a gap."""

Proposal = tuple[int, Callable[[], Mixture]]
"""A component, and the function that builds the mixture in which it is split."""


class Cut(NamedTuple):
    """One component's rows, with their coordinates on an axis that is to be cut at 0."""

    component: int
    rows: Array
    weights: Array
    coordinates: Array
    score: float

    @property
    def sides(self) -> Array:
        """0 or 1 for each row."""
        return (self.coordinates > 0).astype(np.intp)


def propose_splits(posterior: Posterior, data: Dataset) -> list[Proposal]:
    """Splits of the SPLIT_COUNT components whose rows are most bimodal.

    Moments, which are cheap, give a shortlist, and the pair test's statistic ranks it.
    """
    mixture = posterior.mixture
    is_continuous = not data.preparation.rounding.any()
    cuts = []
    for j, rows, weights in posterior.iter_members(min_rows=8):
        coordinates, score = _find_cut_axis(rows / data.preparation.spread, weights, is_continuous)
        if coordinates.min() < 0 < coordinates.max():
            cuts.append(Cut(j, rows, weights, coordinates, score))
    cuts = sorted(cuts, key=lambda cut: -cut.score)[: SPLIT_COUNT + 1 + mixture.k // 3]
    if len(cuts) > SPLIT_COUNT:
        cuts.sort(key=lambda cut: -_compute_cut_bimodality(cut))
    return [(cut.component, partial(_apply_cut, mixture, cut, data)) for cut in cuts[:SPLIT_COUNT]]


def compute_kurtosis_deficit(z: Array, weights: Array) -> tuple[Array, Array]:
    """3 + skewness² - kurtosis, less one standard error, and the skewness of `z` (..., n).

    `z` is standardised. Two groups lower the kurtosis towards 1 + skewness², which only a
    two-point distribution attains. Its two points have their midpoint at skewness / 2.
    """
    n = weights.sum()
    shares = weights / n
    squares = z * z
    skewness = (squares * z) @ shares
    return 3 + skewness**2 - (squares * squares) @ shares - math.sqrt(24 / n), skewness


def _find_cut_axis(rows: Array, weights: Array, is_continuous: bool) -> tuple[Array, float]:
    """The rows' coordinates on their most bimodal axis, and its score.

    An axis with a gap takes precedence, except on discretised values, which have gaps anyway.
    """
    axes = _project_on_candidate_axes(rows, weights)
    if not axes.size:
        return np.zeros(len(rows)), -math.inf
    if is_continuous and (gap := _find_gap(axes, weights)):
        return gap
    deficits, skewness = compute_kurtosis_deficit(axes, weights)
    best = deficits.argmax()
    return axes[best] - skewness[best] / 2, deficits[best] + skewness[best] ** 2 / 2


def _project_on_candidate_axes(rows: Array, weights: Array) -> Array:
    """Standardised coordinates (axes, n), clipped to ±4.

    The axes are the three leading principal ones and, given five rows for each dimension, those
    of minimum fourth moment and of the skewness.
    """
    n = weights.sum()
    shares = weights / n
    deviations = rows - shares @ rows
    variances, directions = np.linalg.eigh((deviations.T * shares) @ deviations)
    has_variance = variances > 1e-10 * variances[-1]
    z = deviations @ (directions[:, has_variance] / np.sqrt(variances[has_variance]))
    axes = [z[:, -3:]]
    if n > 5 * z.shape[1] > 5:
        weighted = z.T * (shares * np.vecdot(z, z))
        skewness = weighted.sum(axis=1, keepdims=True)
        axes.append(z @ np.linalg.eigh(weighted @ z)[1][:, :1])
        axes.append(z @ skewness / (np.linalg.norm(skewness) or 1))
    return np.hstack(axes).T.clip(-4, 4)


def _find_gap(axes: Array, weights: Array) -> tuple[Array, float] | None:
    """Coordinates centred on a significant dip to under half the flanking peaks; its z-score.

    Moments miss a narrow gap between flat clusters. The z-score exceeds any kurtosis deficit.
    """
    bins = (BINS_PER_SD * (axes + 4)).astype(np.intp)
    counts = np.array([np.bincount(indices, weights, 8 * BINS_PER_SD + 1) for indices in bins])
    peaks = compute_flanking_peaks(counts)
    z_scores = (peaks > 2 * counts) * (peaks - counts) / np.sqrt(peaks + counts + 1)
    if not z_scores.max() > MIN_GAP_Z_SCORE:
        return None
    axis, gap_bin = np.unravel_index(z_scores.argmax(), z_scores.shape)
    return axes[axis] + 4 - (gap_bin + 0.5) / BINS_PER_SD, z_scores.max()


def _compute_cut_bimodality(cut: Cut) -> float:
    sizes = np.bincount(cut.sides, cut.weights)
    centres = np.bincount(cut.sides, cut.weights * cut.coordinates) / sizes
    scale = (
        math.sqrt(cut.weights @ (cut.coordinates - centres[cut.sides]) ** 2 / sizes.sum()) + 0.05
    )
    sample = bin_values(cut.coordinates, cut.weights, centres, np.full(2, scale), sizes)
    return compute_bimodality_ratio(sample)


def _apply_cut(mixture: Mixture, cut: Cut, data: Dataset) -> Mixture:
    """Both halves get their pooled covariance, shrunk to the parent's by two pseudo-rows."""
    j = cut.component
    side_weights = cut.weights * (cut.sides == np.arange(2)[:, None])
    sizes = side_weights.sum(axis=1)
    centres = side_weights @ cut.rows / sizes[:, None]
    deviations = cut.rows - centres[cut.sides]
    scatter = (deviations.T * cut.weights) @ deviations
    scatter += sizes.sum() * np.diag(data.preparation.rounding)
    weights, means, covariances = copy_component(mixture, j, sizes / sizes.sum())
    means[[j, -1]] = centres
    covariances[[j, -1]] = (scatter + 2 * covariances[j]) / (sizes.sum() + 2)
    return replace_moments(mixture, weights, means, covariances)
