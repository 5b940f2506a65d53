"""The local search over partitions: split a class or merge two, then run EM."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from attrs import define, field
from scipy.special import gammaln

from mixsel.model import Array
from mixsel.toolkit.em import Control
from mixsel_plugins.mixed.criterion import MIN_CLASS_GAIN
from mixsel_plugins.mixed.modes import find_best_cuts
from mixsel_plugins.mixed.sample import Fit, Sample, Scope

CONTROL = Control(max_iterations=30, tolerance=1.0, accelerate=False)
MOVE_COUNT = 2
"""The number of splits of each kind, of merges and of traits that are fitted at each k."""
MAX_K_PAST_BEST = 2
MANY_CLASSES = 12
MAX_TRAIT_K = 6
"""A trait multiplies the cost of EM by its number of nodes."""
PRINCIPAL_ITERATIONS = 8
SPLIT_SHARE = 0.95
"""The proportion of a row that a split gives to the row's own side."""
MIN_CELL_VARIANCE = 0.02
"""Keeps the residuals of rare cells from dominating a principal direction."""


@define(eq=False)
class LocalSearch:
    """The best Fit found so far for each k, within one Scope."""

    sample: Sample
    scope: Scope
    rng: np.random.Generator
    fits: dict[int, Fit] = field(factory=dict)
    scores: dict[int, float] = field(factory=dict)

    @property
    def best_k(self) -> int:
        return max(self.scores, key=self.scores.__getitem__)

    def run_cycle(self, min_k: int, max_k: int, power_iterations: int) -> None:
        """Split up to `min_k` and then while the score improves, and merge back down."""
        self._try_start(np.ones((len(self.sample.block.rows), 1)))
        for k in range(1, max_k):
            if k >= min_k and self._is_exhausted(k):
                break
            responsibilities = self.fits[k].responsibilities
            splits = [*_iter_principal_splits(self, responsibilities, power_iterations)]
            if power_iterations == PRINCIPAL_ITERATIONS:
                splits += _iter_threshold_splits(self.sample, self.scope, responsibilities)
            for j, is_moved in splits:
                moved = responsibilities[:, j] * np.where(is_moved, SPLIT_SHARE, 1 - SPLIT_SHARE)
                start = np.column_stack([responsibilities, moved])
                start[:, j] -= moved
                self._try_start(start)
        for k in range(len(self.fits), 2, -1):
            for start in _iter_merges(self.sample, self.scope, self.fits[k].responsibilities):
                self._try_start(start)

    def _is_exhausted(self, k: int) -> bool:
        """Whether the score has peaked or, among many classes, the last ones have added little."""
        if k >= self.best_k + MAX_K_PAST_BEST:
            return True
        return (
            k >= MANY_CLASSES
            and self.scores[k] - self.scores[k - 2] < MIN_CLASS_GAIN * self.sample.n
        )

    def _try_start(self, responsibilities: Array) -> None:
        fit = self.sample.fit_classes(responsibilities, self.scope, CONTROL)
        score = self.sample.score_fit(fit, self.scope)
        k = len(fit.weights)
        if k not in self.scores or score > self.scores[k]:
            self.fits[k] = fit
            self.scores[k] = score


def iter_trait_fits(search: LocalSearch) -> Iterator[Fit]:
    """The Fits of `search` from one class upward, with a latent trait, while that gains.

    The slopes start from the leading directions of the residuals.
    """
    sample = search.sample
    encoding = sample.encoding
    is_loaded = (search.scope.is_allowed & sample.is_nominal)[encoding.cell_columns]
    for k in range(1, min(search.best_k, MAX_TRAIT_K) + 1):
        fit = search.fits[k]
        expected = fit.responsibilities @ fit.classes.probabilities
        residuals = sample.cells - expected * sample.observed[:, encoding.cell_columns]
        scales = is_loaded / np.sqrt(fit.classes.pooled + MIN_CELL_VARIANCE)
        residuals *= scales * np.sqrt(sample.block.weights[:, None])
        directions = search.rng.standard_normal((len(scales), MOVE_COUNT))
        for _ in range(2 * PRINCIPAL_ITERATIONS):
            directions = np.linalg.qr(residuals.T @ (residuals @ directions))[0]
        fit = max(
            (
                sample.fit_classes(fit.responsibilities, search.scope, CONTROL, direction * scales)
                for direction in directions.T
            ),
            key=partial(sample.score_fit, scope=search.scope),
        )
        if sample.score_fit(fit, search.scope) <= search.scores[k]:
            return
        yield fit


def _iter_principal_splits(
    search: LocalSearch, responsibilities: Array, power_iterations: int
) -> Iterator[tuple[int, Array]]:
    """The best splits along each class's leading direction of residuals, and the rows moved.

    With few `power_iterations` the directions are nearly random.
    """
    sample = search.sample
    encoding = sample.encoding
    weights = responsibilities.T * sample.block.weights
    counts = weights @ sample.cells
    means = encoding.normalise_counts(counts)
    precisions = search.scope.is_allowed[encoding.cell_columns] / (means + MIN_CELL_VARIANCE)
    scores = search.rng.standard_normal(weights.shape)
    for _ in range(power_iterations):
        sums = (weights * scores) @ sample.cells
        directions = (
            sums - means * encoding.sum_cells(sums)[:, encoding.cell_columns]
        ) * precisions
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        directions -= encoding.sum_cells(directions * means)[:, encoding.cell_columns]
        scores = directions @ sample.cells.T
    moved = (weights * (scores > 0)) @ sample.cells
    evidence = sample.compute_cell_evidence(np.array([moved, (counts - moved).clip(0), counts]))
    gains = (evidence[0] + evidence[1] - evidence[2]).clip(0) @ search.scope.is_allowed
    sizes = weights.sum(axis=1)
    moved_sizes = (weights * (scores > 0)).sum(axis=1)
    gains -= _compute_pooling_gain(moved_sizes, sizes - moved_sizes)
    for j in np.argsort(-gains)[:MOVE_COUNT]:
        yield j, scores[j] > 0


def _iter_threshold_splits(
    sample: Sample, scope: Scope, responsibilities: Array
) -> Iterator[tuple[int, Array]]:
    """The cuts of one measurement in one class that explain most of its variance there."""
    cuts = []
    for column in np.flatnonzero(sample.is_fine & scope.is_allowed):
        values = sample.block.rows[:, column]
        order = np.argsort(values)[: np.isfinite(values).sum()]
        weights = responsibilities.T[:, order] * sample.block.weights[order]
        ratios, indices = find_best_cuts(values[order], weights)
        thresholds = values[order[indices]]
        cuts += [(ratios[j], j, column, thresholds[j]) for j in range(len(ratios))]
    for _, j, column, threshold in sorted(cuts, reverse=True)[:MOVE_COUNT]:
        yield j, sample.block.rows[:, column] > threshold


def _iter_merges(sample: Sample, scope: Scope, responsibilities: Array) -> Iterator[Array]:
    """The responsibilities after each of the merges that lose the least marginal likelihood."""
    weights = responsibilities.T * sample.block.weights
    counts = weights @ sample.cells
    sizes = weights.sum(axis=1)
    first, second = np.triu_indices(len(sizes), 1)
    evidence = sample.compute_cell_evidence(counts)
    merged = sample.compute_cell_evidence(counts[first] + counts[second])
    merged += evidence.sum(axis=0) - evidence[first] - evidence[second]
    gains = np.maximum(merged, sample.compute_cell_evidence(sample.cell_totals)) @ scope.is_allowed
    gains += _compute_pooling_gain(sizes[first], sizes[second])
    for pair in np.argsort(-gains)[:MOVE_COUNT]:
        start = responsibilities.copy()
        start[:, first[pair]] += start[:, second[pair]]
        yield np.delete(start, second[pair], axis=1)


def _compute_pooling_gain(first_sizes: Array, second_sizes: Array) -> Array:
    """The change in the log prior of the labels when two classes become one."""
    pooled = gammaln(first_sizes + second_sizes + 1)
    return np.asarray(pooled - gammaln(first_sizes + 1) - gammaln(second_sizes + 1))
