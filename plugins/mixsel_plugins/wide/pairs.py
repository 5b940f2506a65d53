"""A cross-validated test of two neighbouring clusters in many dimensions."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixsel.model import Array, Block, Dataset, Evidence, Mixture
from mixsel.toolkit.grouping import compute_flanking_peaks

NEIGHBOUR_COUNT = 3
MAX_LEVERAGE = 0.5
MAX_OUTLIER_ROUNDS = 5
MIN_DIP_Z = 2.5
MAX_UNIMODAL_DISTANCE = 3.7
"""In standard deviations. The halves of a normal are 2.7 apart, those of a uniform 3.5, and a cut
that is chosen from the data gains a little."""
MAX_PIECE_DISTANCE = 3.1
"""Among many graph communities of one population, some pair is closer than this."""
DISTANCE_MEASURE = "cross-validated distance in SD"
DIP_MEASURE = "z of the dip in density between the pair"


class PairTest(NamedTuple):
    evidence: Evidence
    distance: float


def exclude_outliers(data: Dataset) -> Dataset:
    """`data`, or its pilot without the rows that alone are most of the variance in a direction."""
    block = data.pilot
    n, d = block.rows.shape
    is_inlier = np.ones(n, bool)
    for _ in range(MAX_OUTLIER_ROUNDS if n > 4 * d else 0):
        rows = block.rows[is_inlier] - block.rows[is_inlier].mean(axis=0)
        leverages = np.vecdot(rows @ np.linalg.pinv(rows.T @ rows, hermitian=True), rows)
        if leverages.max() <= MAX_LEVERAGE:
            break
        is_inlier[is_inlier] = leverages <= MAX_LEVERAGE
    return data if is_inlier.all() else data.holding(block.take(is_inlier))


def compute_distances(mixture: Mixture, n: float) -> Array:
    """(k, k) the distances between means, in standard deviations along the pooled discriminant.

    The squares are reduced by their expected value for equal means.
    """
    means, covariances = mixture.moments()
    directions = np.linalg.solve(np.tensordot(mixture.weights, covariances, 1), means.T).T
    directions = directions[:, None] - directions
    gaps = np.vecdot(directions, means[:, None] - means)
    variances = np.vecdot(directions @ covariances, directions)
    bias = means.shape[1] / (n * mixture.weights)
    squares = 2 * gaps**2 / (variances + variances.T + 1e-300) - bias - bias[:, None]
    return np.asarray(np.sqrt(squares.clip(0)))


def iter_pair_tests(
    mixture: Mixture, block: Block, labels: Array, has_many_communities: bool
) -> Iterator[PairTest]:
    """Each component against its nearest, closest first. Each needs two of the `labels` (n,).

    A pair is distinct if it is farther apart than the parts of one population, or if the density
    between its means has a significant dip.
    """
    weights = block.weights / block.weights.mean()
    distances = compute_distances(mixture, len(weights))
    np.fill_diagonal(distances, np.inf)
    ranks = distances.argsort(axis=1).argsort(axis=1)
    pairs = np.argwhere(np.triu(np.minimum(ranks, ranks.T) < NEIGHBOUR_COUNT, 1))
    pooled = np.tensordot(mixture.weights, mixture.moments()[1], 1)
    for i, j in sorted(pairs.tolist(), key=lambda pair: distances[tuple(pair)]):
        members = [np.flatnonzero(labels == component) for component in (i, j)]
        pair_weights = [weights[indices] for indices in members]
        scores = _project_cross_validated([block.rows[m] for m in members], pair_weights, pooled)
        yield _test_scores((i, j), scores, pair_weights, has_many_communities)


def _project_cross_validated(rows: list[Array], weights: list[Array], pooled: Array) -> list[Array]:
    """Each row on the pair's discriminant fitted without it, on which the means are 0 and 1.

    A discriminant fitted to the rows themselves would separate any two small sets. The scatter is
    shrunk towards `pooled` by d rows, and a row is removed from it by Sherman-Morrison.
    """
    means = [np.average(x, axis=0, weights=w) for x, w in zip(rows, weights, strict=True)]
    residuals = [x - mean for x, mean in zip(rows, means, strict=True)]
    scatter = sum((r.T * w) @ r for r, w in zip(residuals, weights, strict=True))
    precision = np.linalg.inv(scatter + len(pooled) * pooled)
    shift = means[1] - means[0]
    direction = precision @ shift
    scores = []
    for side, (r, w) in enumerate(zip(residuals, weights, strict=True)):
        inflation = w.sum() / (w.sum() - w)
        step = (2 * side - 1) * (inflation - 1)  # the shift loses this multiple of the residual
        leverages = np.vecdot(r @ precision, r)
        along = r @ direction
        cross = along - step * leverages
        gain = 1 / (1 - inflation * w * leverages)
        length = shift @ direction - step * (along + cross) + inflation * w * gain * cross**2
        scores.append(side + inflation * gain * cross / length)
    return scores


def _test_scores(
    pair: tuple[int, int], scores: list[Array], weights: list[Array], has_many_communities: bool
) -> PairTest:
    sides = list(zip(scores, weights, strict=True))
    low, high = means = [np.average(x, weights=w) for x, w in sides]
    variances = [
        np.average((x - m) ** 2, weights=w) for (x, w), m in zip(sides, means, strict=True)
    ]
    distance = float((high - low) / math.sqrt(np.mean(variances) + 1e-300))
    error = math.sqrt(sum(w @ w / w.sum() ** 2 for w in weights) * (1 + distance**2 / 8))
    # The minimum over many pairs is biased low already, so it needs no allowance for error.
    min_distance = MAX_PIECE_DISTANCE if has_many_communities else MAX_UNIMODAL_DISTANCE + error
    values = np.concatenate(scores)
    all_weights = np.concatenate(weights)
    all_weights *= all_weights.sum() / (all_weights @ all_weights)  # Kish's effective counts
    edges = low + max(high - low, 1e-9) * np.linspace(-0.5, 1.5, 25)
    counts = np.convolve(np.histogram(values, edges, weights=all_weights)[0], np.ones(4), "valid")
    peaks = compute_flanking_peaks(counts)  # of windows a third of the distance wide
    z = float(((peaks - counts) / np.sqrt(peaks + counts + 1e-300))[4:17].max())
    if distance <= min_distance and z > MIN_DIP_Z:
        evidence = Evidence(pair=pair, value=z, threshold=MIN_DIP_Z, measure=DIP_MEASURE)
    else:
        evidence = Evidence(
            pair=pair, value=distance, threshold=min_distance, measure=DISTANCE_MEASURE
        )
    return PairTest(evidence, distance)
