"""Which segments are natural: those that a gap in the density separates from the others.

Categories, integers and point masses leave gaps in any population. They are first replaced by
latent values whose joint density is unimodal if the columns are independent.
"""

from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mixsel.model import Array, encode_one_hot
from mixsel.toolkit.grouping import compute_flanking_peaks
from mixsel_plugins.segment.distance import MixedDistance

MIN_DIP = 0.25
"""The relative fall of the density between two segments that makes a gap."""
MIN_SEPARATING_DIP = 0.5
"""Groups with a smaller dip overlap. Equal normals reach it about 3.6 standard deviations apart."""
MIN_DIP_Z = 3.0
"""In standard errors, allowing for the many pairs and windows that are examined."""
CYLINDER_COVERAGE = 0.75
MIN_POINT_MASS = 0.1
MIN_DONOR_SHARE = 0.25
MAX_DETERMINATION = 0.9
"""A categorical column restates another that explains more of its variation than this."""


class NaturalGroups(NamedTuple):
    groups: tuple[int, ...]
    """For each segment, the group of those that it is joined to without a gap."""
    is_separated: bool
    """Whether every gap between two groups is deep."""


class _Dip(NamedTuple):
    """The fall of the density between two centres."""

    depth: float
    """Relative to the lower of the peaks on either side."""
    z: float


def find_natural_groups(
    rows: Array, labels: Array, distance: MixedDistance, rng: np.random.Generator
) -> NaturalGroups:
    """Join segments until a gap separates every two groups. `rows` (n, d) have equal weights.

    Pairs with no dip are joined first. A dip that is not significant is then tested again between
    the larger groups, so that cutting a group into small segments does not hide its gaps.
    """
    groups = np.arange(labels.max() + 1)
    points = _project_discriminants(_build_latent_points(rows, labels, distance, rng), labels)
    while True:
        pairs = combinations(np.unique(groups).tolist(), 2)
        dips = {pair: _measure_dip(points, groups[labels], pair) for pair in pairs}
        joins = [pair for pair, dip in dips.items() if dip.depth < MIN_DIP]
        weakest = sorted(dips, key=lambda pair: dips[pair].z)[:1]
        if not (joins := joins or [pair for pair in weakest if dips[pair].z < MIN_DIP_Z]):
            break
        for i, j in joins:  # a group's number is that of one of its segments
            groups[groups == groups[j]] = groups[i]
    numbers = np.unique(groups, return_inverse=True)[1]
    depth = min((dip.depth for dip in dips.values()), default=0)
    return NaturalGroups(tuple(numbers.tolist()), depth >= MIN_SEPARATING_DIP)


def _project_discriminants(points: Array, labels: Array) -> Array:
    """Coordinates (n, < k) in the span of the segments' centres, whitened within segments."""
    memberships = encode_one_hot(labels, labels.max() + 1)
    centres = memberships.T @ points / memberships.sum(axis=0).clip(1)[:, None]
    residuals = points - centres[labels]
    scales = residuals.std(axis=0) + 1e-3
    directions = np.linalg.svd((centres - centres[0])[1:] / scales, full_matrices=False)[2]
    basis = (directions / scales).T
    projected = residuals @ basis
    variances, axes = np.linalg.eigh(projected.T @ projected / len(points))
    return np.asarray(points @ basis @ axes / np.sqrt(variances.clip(1e-6)))


def _measure_dip(points: Array, labels: Array, pair: tuple[int, int]) -> _Dip:
    """The most significant dip along the line between the centres of two labels.

    All rows in a cylinder around that line are counted. The pair's own rows would not do: other
    segments take more rows near their boundary, which makes a dip in any population.
    """
    first, second = (labels == label for label in pair)
    if not (first.any() and second.any()):
        return _Dip(0.0, 0.0)
    points = points - points[first].mean(axis=0)
    direction = points[second].mean(axis=0)
    squared_length = direction @ direction + 1e-300
    positions = points @ direction / squared_length
    squared_radii = np.einsum("ij,ij->i", points, points) - positions**2 * squared_length
    limit = np.quantile(squared_radii[first | second], CYLINDER_COVERAGE) + 1e-9 * squared_length
    cumulative = np.sort(positions[squared_radii <= limit]).searchsorted(np.linspace(-0.5, 1.5, 25))
    counts = cumulative[4:] - cumulative[:-4]  # in windows a third of the distance wide
    peaks = compute_flanking_peaks(counts).clip(1)
    scores = (peaks - counts) / np.sqrt(peaks + counts)
    index = 4 + scores[4:17].argmax()
    return _Dip(float(1 - counts[index] / peaks[index]), float(scores[index]))


def _build_latent_points(
    rows: Array, labels: Array, distance: MixedDistance, rng: np.random.Generator
) -> Array:
    """Continuous features (n, m). A point mass at either end of a column becomes a category."""
    features = []
    categoricals = []
    amounts = {amount.column: amount for amount in distance.amounts}
    for j, values in enumerate(rows.T):
        if np.isnan(values).all():
            continue
        if (amount := amounts.get(j)) is None:
            levels = [indicator.level for indicator in distance.indicators if indicator.column == j]
            categoricals.append(np.where(np.isin(values, levels) | np.isnan(values), values, -1))
            continue
        deviations = (values - amount.origin).clip(-amount.limit, amount.limit)
        sides = _find_point_masses(values if amount.floor is None else values.clip(amount.floor))
        if np.nan_to_num(sides).any():
            categoricals.append(sides)
        if len(np.unique(interior := deviations[sides == 0])) > 1:
            features.append(np.full(len(rows), np.nan))
            features[-1][sides == 0] = _flatten_pole(_spread_ties(interior, rng)) / interior.std()
    # The recorded values only break ties, between segments that have no amount in common.
    tie_breakers = [1e-3 * rows[:, j] / amount.limit for j, amount in amounts.items()]
    neighbours = _rank_neighbours([*features, *tie_breakers], labels)
    impute = partial(_impute_from_segments, labels, neighbours, rng)
    features = list(map(impute, features))
    for codes in _drop_restatements(list(map(impute, categoricals))):
        features += list(_draw_utilities(codes, rng))
    return np.array(features or [np.zeros(len(rows))]).T


def _find_point_masses(values: Array) -> Array:
    """-1 or 1 for a value in a point mass at the minimum or maximum, 0 for another, or NaN."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    sides = np.where(np.isnan(values), np.nan, 0.0)
    for side, end, neighbour in ((-1, 0, 1), (1, -1, -2)):
        is_peak = len(counts) > 1 and counts[end] > counts[neighbour]
        if is_peak and counts[end] >= MIN_POINT_MASS * counts.sum():
            sides[values == distinct[end]] = side
    return sides


def _spread_ties(values: Array, rng: np.random.Generator) -> Array:
    """Each value drawn uniformly between the midpoints to its neighbouring distinct values."""
    distinct, codes = np.unique(values, return_inverse=True)
    padded = np.pad(distinct, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.asarray(rng.uniform(edges[codes], edges[codes + 1]))


def _flatten_pole(values: Array) -> Array:
    """`values`, with an exponential tail as their lowest decile if the density has a pole there.

    After a transform, a pole at the minimum, as of a gamma with a small shape, is a second mode.
    """
    minimum, lower, upper, first, second = np.quantile(values, [0, 0.025, 0.05, 0.1, 0.2])
    if 3 * (lower - minimum) >= upper - minimum:
        return values
    tail = values.argsort()[: len(values) // 10]
    flattened = values.copy()
    flattened[tail] = first + (second - first) * np.log(np.arange(1, len(tail) + 1) / len(tail))
    return flattened


def _rank_neighbours(features: list[Array], labels: Array) -> Array:
    """For each segment, all segments (k, k), by the distance in the features that both have."""
    k = labels.max() + 1
    squares = np.zeros((k, k))
    for values in features:
        is_donor = _find_donor_segments(values, labels)
        observed_counts = np.bincount(labels, ~np.isnan(values)).clip(1)
        means = np.bincount(labels, np.nan_to_num(values)) / observed_counts
        squares += np.outer(is_donor, is_donor) * np.subtract.outer(means, means) ** 2
    return np.asarray((squares - np.eye(k)).argsort(axis=1))


def _find_donor_segments(values: Array, labels: Array) -> Array:
    shares = np.bincount(labels, ~np.isnan(values)) / np.bincount(labels).clip(1)
    return np.asarray(shares >= min(MIN_DONOR_SHARE, shares.max()))


def _impute_from_segments(
    labels: Array, neighbours: Array, rng: np.random.Generator, values: Array
) -> Array:
    """Hot-deck imputation from each row's segment, or from the nearest that has enough values.

    Segments that differ only in whether a value is zero then get no gap in its amount.
    """
    is_missing = np.isnan(values)
    is_donor = _find_donor_segments(values, labels)
    filled = values.copy()
    for label in np.unique(labels[is_missing]):
        donor = neighbours[label][is_donor[neighbours[label]].argmax()]
        recipients = is_missing & (labels == label)
        filled[recipients] = rng.choice(values[~is_missing & (labels == donor)], recipients.sum())
    return filled


def _drop_restatements(columns: list[Array]) -> list[Array]:
    """The level codes of each column that no finer one determines (Goodman-Kruskal tau)."""
    kept: list[Array] = []
    all_codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    for codes in sorted(all_codes, key=np.max, reverse=True):
        if codes.any() and all(_compute_tau(other, codes) <= MAX_DETERMINATION for other in kept):
            kept.append(codes)
    return kept


def _compute_tau(predictor: Array, response: Array) -> float:
    width = response.max() + 1
    counts = np.bincount(predictor * width + response, minlength=(predictor.max() + 1) * width)
    joint = counts.reshape(-1, width) / len(response)
    baseline = (joint.sum(axis=0) ** 2).sum()
    return float(((joint**2 / joint.sum(axis=1, keepdims=True)).sum() - baseline) / (1 - baseline))


def _draw_utilities(codes: Array, rng: np.random.Generator) -> Array:
    """Gumbel utilities (levels, n), given that each row's level has the largest.

    Over all rows they are independent, so their density is log-concave whatever the shares.
    """
    shares = np.bincount(codes)[:, None] / len(codes)
    delays = rng.exponential(size=(len(shares), len(codes))) / shares
    delays[codes, np.arange(len(codes))] = 0
    utilities: Array = -np.log(rng.exponential(size=len(codes)) + delays)
    return utilities[:1] - utilities[1:] if len(shares) == 2 else utilities
