"""Substitute censored values by draws from the column's tail beyond their limit.

A constant, such as half the limit, would be a point mass and therefore a cluster. The tail is
extrapolated by regression on order statistics: it is normal, or log-normal in a positive column,
with the slope that the normal quantile plot has next to the limit. A row's position in the tail is
drawn given its other columns, since a loss of correlation would also look like a cluster.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from attrs import evolve
from scipy.special import ndtr, ndtri

from mixsel.io.settings import CensoredTail
from mixsel.model.arrays import Array
from mixsel.model.sampling import hash_rows

_MIN_DISTINCT_VALUES = 12
"""With fewer, a value such as 5+ is the last point of a scale, and keeps its number."""
_MAX_PREDICTORS = 8
_SWEEP_COUNT = 6
_SAMPLE_ROWS = 20_000


def _fit_marginal_tails(name: str, values: Array, sides: Array) -> list[CensoredTail]:
    observed = values[(sides == 0) & np.isfinite(values)]
    if len(np.unique(observed)) < _MIN_DISTINCT_VALUES:
        return []
    is_positive = bool(np.nanmin(values) > 0)
    row_count = len(observed) + np.count_nonzero(sides)
    tails = []
    for side in map(int, np.unique(sides[sides != 0])):
        share = float(np.count_nonzero(sides == side) / row_count)
        # Only the nearest values are used, since farther ones may belong to other clusters.
        count = min(len(observed), max(_MIN_DISTINCT_VALUES, round(row_count * share / 2)))
        nearest = np.sort(observed)[::-side][:count]
        quantiles = ndtri(share + (np.arange(count) + 0.5) / row_count)
        slope = np.polyfit(quantiles, np.log(nearest) if is_positive else nearest, 1)[0]
        tail = CensoredTail(
            column=name,
            side=side,
            share=share,
            slope=abs(float(slope)),
            limit=float(f"{nearest[0]:.3g}"),
            is_positive=is_positive,
            is_integer=not (observed % 1).any(),
        )
        tails.append(tail)
    return tails


def _fit_predictors(tail: CensoredTail, values: Array, names: Sequence[str]) -> CensoredTail:
    """`tail` with the regression of its column's normal scores on the most correlated columns."""
    index = names.index(tail.column)
    rows = values[np.isfinite(values[:, index])]
    ranks = (-tail.side * rows[:, index]).argsort().argsort()
    scores = ndtri((ranks + 0.5) / len(rows))
    features = np.ma.masked_invalid(np.arcsinh(rows))  # a logarithm that also takes negatives
    centres = features.mean(axis=0).filled(0)
    features = (features - centres).filled(0)
    strengths = np.abs(scores @ features) / np.maximum(np.linalg.norm(features, axis=0), 1e-300)
    strengths[index] = 0
    # Each strength is a z-score, so weaker ones are noise.
    indices = [j for j in np.argsort(-strengths)[:_MAX_PREDICTORS] if strengths[j] > 3]
    slopes = np.linalg.lstsq(features[:, indices], scores, rcond=None)[0]
    predictors = {names[j]: [centres[j], b] for j, b in zip(indices, slopes, strict=True)}
    deviation = float(np.std(scores - features[:, indices] @ slopes))
    return evolve(tail, predictors=predictors, deviation=max(deviation, 0.05))


def fit_tails(
    values: Array, names: Sequence[str], sides: Mapping[str, Array]
) -> list[CensoredTail]:
    """The tails of the columns in `sides`, by stochastic EM. `values` hold the limits, or NaN."""
    tails = [t for n in sides for t in _fit_marginal_tails(n, values[:, names.index(n)], sides[n])]
    rows = slice(None, None, 1 + len(values) // _SAMPLE_ROWS)
    for _ in range(_SWEEP_COUNT):
        completed = values[rows].copy()
        substitute_censored(completed, names, {name: sides[name][rows] for name in sides}, tails)
        tails = [_fit_predictors(tail, completed, names) for tail in tails]
    return tails


def _compute_keys(rows: Array) -> Array:
    """A uint64 key for each row, which other rows change only if they are equal to it."""
    keys = hash_rows(rows)
    order = np.argsort(keys, kind="stable")
    keys[order] += (np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])).astype("u8")
    return np.asarray(keys)


def substitute_censored(
    values: Array, names: Sequence[str], sides: Mapping[str, Array], tails: Sequence[CensoredTail]
) -> None:
    """Replace the limits in `values` (rows, columns) by Gibbs sampling, seeded by each row."""
    groups = []
    for tail in (tail for tail in tails if tail.column in sides):
        rows = np.flatnonzero(sides[tail.column] == tail.side)
        index = names.index(tail.column)
        limits = np.nan_to_num(values[rows, index], nan=tail.limit)
        groups.append((tail, rows, index, limits, _compute_keys(values[rows])))
    rng = np.random.default_rng(0)
    for tail, rows, index, limits, keys in groups * _SWEEP_COUNT:
        uniforms = keys * (rng.integers(2**64, dtype=np.uint64) | np.uint64(1)) / 2.0**64
        means = np.zeros(len(rows))
        for name in filter(names.__contains__, tail.predictors):
            centre, slope = tail.predictors[name]
            means += slope * np.nan_to_num(np.arcsinh(values[rows, names.index(name)]) - centre)
        bounds = np.maximum((ndtri(tail.share) - means) / tail.deviation, -8)
        depths = tail.deviation * (bounds - ndtri(uniforms.clip(1e-6, 1 - 1e-6) * ndtr(bounds)))
        offsets = tail.side * tail.slope * depths
        draws = limits * np.exp(offsets) if tail.is_positive else limits + offsets
        values[rows, index] = np.floor(draws) if tail.is_integer else draws
