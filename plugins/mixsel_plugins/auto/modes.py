"""The log-likelihood ratio of bimodal against unimodal shapes for a univariate sample."""

import math

import numpy as np

from mixsel_plugins.auto import shapes
from mixsel_plugins.auto.projections import BinnedSample

START_QUANTILES = np.array([0.16, 0.5, 0.84])
MIN_HEAVY_TAIL_RANGE = 5
"""In standard deviations. A uniform spans 3.5, so a shorter range shows no heavy tails."""

Starts = dict[int, list[float]]


def compute_bimodality_ratio(sample: BinnedSample, stop_ratio: float = math.inf) -> float:
    """The best log-likelihood of the bimodal shapes minus the best of the unimodal shapes.

    Each parameter beyond four is penalised by ln(n)/2. Fitting stops as soon as the ratio is known
    to exceed `stop_ratio`.
    """
    if len(sample.points) < 4:
        return 0.0
    starts = _compute_starts(sample)
    unimodal = fit_unimodal_shapes(sample, starts)
    target = unimodal + stop_ratio + 1e-6
    bimodal = -math.inf
    for shape in shapes.BIMODAL:
        bimodal = max(bimodal, _fit_shape(sample, shape, starts[shape], target))
        if bimodal >= target:
            break
    return bimodal - unimodal if math.isfinite(bimodal - unimodal) else 0.0


def fit_unimodal_shapes(sample: BinnedSample, starts: Starts | None = None) -> float:
    """The best penalised log-likelihood of the unimodal shapes."""
    starts = starts or _compute_starts(sample)
    is_long = sample.points[-1] - sample.points[0] > MIN_HEAVY_TAIL_RANGE
    candidates = (shape for shape in shapes.UNIMODAL if is_long or shape not in shapes.HEAVY_TAILED)
    return max(_fit_shape(sample, shape, starts[shape]) for shape in candidates)


def _fit_shape(
    sample: BinnedSample, shape: int, start: list[float], target: float = math.inf
) -> float:
    penalty = (len(start) - 4) * math.log(sample.weights.sum() + 1) / 2
    work = np.empty((shapes.WORK_ROWS, max(len(sample.points), shapes.MAX_PARAMETERS + 1)))
    log_likelihood = shapes.maximise_likelihood(
        shape,
        np.array(start),
        shapes.BOUNDS[shape],
        sample.points,
        sample.weights,
        target + penalty,
        work,
    )
    return log_likelihood - penalty


def _compute_starts(sample: BinnedSample) -> Starts:
    """Starting values: from quantiles for unimodal shapes, from the components for bimodal ones."""
    cumulative = sample.weights.cumsum()
    indices = cumulative.searchsorted(cumulative[-1] * START_QUANTILES)
    lower, median, upper = sample.points[indices].tolist()
    log_scale = math.log(max((upper - lower) / 2, 0.05))
    skew = max(-2.0, min(2.0, -4 * median))
    share = sample.share
    first, second = sample.scales
    pooled = math.sqrt((1 - share) * first**2 + share * second**2)
    log_ratio = math.log(second / first)

    def build_start(scale: float, scale_sum: float, *others: float) -> list[float]:
        logit = math.log(share / (1 - share))
        return [0.0, math.log(scale), logit, sample.gap / scale_sum, *others]

    return {
        shapes.SINH_ARCSINH: [median, log_scale, skew / 2, 0.0],
        shapes.JOHNSON: [median, log_scale, skew, 0.4],
        shapes.TWO_PIECE: [median / 2, 0.35, skew, math.log(2)],
        shapes.CONTAMINATED: [median, log_scale + 0.4, 0.0, math.log(4), -3.5],
        shapes.STUDENT: [median, log_scale - 0.1, skew / 2, 0.25],
        shapes.EQUAL_NORMALS: build_start(pooled, 2 * pooled),
        shapes.NORMALS: build_start(first, first + second, log_ratio),
        shapes.STUDENTS: build_start(0.9 * pooled, 1.8 * pooled, 0.15),
        shapes.GENERALISED_NORMALS: build_start(1.7 * pooled, 3.4 * pooled, math.log(3)),
        shapes.TWO_PIECES: build_start(
            1.4 * first, 1.4 * (first + second), log_ratio, math.log(2), 0.0
        ),
    }
