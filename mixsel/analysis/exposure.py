"""Which components and levels of a result would disclose individual rows."""

from functools import cached_property, partial

import numpy as np
from attrs import frozen

from mixsel.engine.clustering import Clustering
from mixsel.model import (
    Array,
    Block,
    Dataset,
    Step,
    encode_one_hot,
)
from mixsel.model.sampling import hash_rows
from mixsel.toolkit.survey import is_frequency_weights

MIN_GROUP_SIZE = 5
"""A statistic of fewer observations is not disclosed."""


def count_observations(weights: Array, design_effect: float = 1.0) -> Array:
    """The observations that each row stands for: its frequency, or 1 for copies and weights."""
    is_frequency = design_effect == 1 and is_frequency_weights(weights)
    return weights if is_frequency else np.ones(len(weights))


@frozen(eq=False)
class Exposure:
    """What the path of `result` exposes, as judged on `data.pilot`."""

    result: Clustering
    data: Dataset

    def filter_levels(self) -> tuple[Array, ...]:
        """The levels of each discretised column, without the rare ones that are off its grid."""
        preparation = self.data.preparation
        filtered = []
        for j, levels in enumerate(preparation.levels):
            is_kept = np.ones(len(levels), dtype=bool)
            if len(levels):
                column = self.data.pilot.rows[:, j]
                codes = ((levels[1:] + levels[:-1]) / 2).searchsorted(column)
                counts = np.bincount(
                    codes, self.observation_counts * ~np.isnan(column), len(levels)
                )
                gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
                is_adjacent = np.minimum(gaps[1:], gaps[:-1]) < 1.5 * preparation.resolution[j]
                is_kept = is_adjacent | (counts >= MIN_GROUP_SIZE)
            filtered.append(levels[is_kept])
        return tuple(filtered)

    @cached_property
    def exposed_components(self) -> dict[int, Array]:
        """For each usable Step, whether each component is small or has a row as its centre."""
        return {
            index: is_small | self._find_row_centres(self.result.path[index])
            for index, is_small in self.small_components.items()
        }

    @cached_property
    def observation_counts(self) -> Array:
        return count_observations(self.data.pilot.weights, self.data.design_effect)

    @cached_property
    def small_components(self) -> dict[int, Array]:
        small = {}
        for index, step in enumerate(self.result.path):
            if step.ok:
                sizes = step.mixture.weights * self.data.n
                if self.data.n_distinct == len(self.observation_counts):
                    sizes = np.minimum(
                        sizes, self.observation_counts @ self.compute_memberships(step)
                    )
                small[index] = sizes < MIN_GROUP_SIZE - 0.5
        return small

    def compute_memberships(self, step: Step) -> Array:
        """The weights (n, k) with which the rows entered the Step's estimates."""
        labels = step.labels
        if labels is None and step.rule:
            labels = step.rule.labels(self.data.pilot)
        if labels is None:
            return step.memberships(self.data.pilot)
        return encode_one_hot(labels, step.n_components)

    @cached_property
    def _row_centre_hashes(self) -> Array:
        """The hashes of the rules' centres that equal a row of few observations."""
        centres = [step.rule.centres for step in self.result.path if step.ok and step.rule]
        if not centres:
            return np.zeros(0, np.uint64)
        hashes = np.unique(hash_rows(np.vstack(centres)))
        counts = self.data.reduce(partial(_count_matches, hashes, self.data.design_effect))
        return np.asarray(hashes[(counts > 0) & (counts < MIN_GROUP_SIZE)])

    def _find_row_centres(self, step: Step) -> Array:
        if step.rule is None:
            return np.zeros(step.n_components, dtype=bool)
        return np.isin(hash_rows(step.rule.centres), self._row_centre_hashes, kind="sort")

    def has_isolating_difference(self) -> bool:
        """Whether a linear combination of hard components' sums is the sum of a few rows.

        Rows with equal memberships form a cell, which is isolated if its leverage is 1.
        """
        indicators = []
        for index in self.small_components:
            memberships = self.compute_memberships(self.result.path[index])
            is_member = memberships > 0.5
            indicators.append(is_member[:, np.abs(memberships - is_member).max(axis=0) < 1e-3])
        design = np.hstack(indicators)
        if design.shape[1] < 2:
            return False
        patterns = hash_rows(np.packbits(design, axis=1).astype(np.float64))
        _, first, cells = np.unique(patterns, return_index=True, return_inverse=True)
        vectors, values, _ = np.linalg.svd(design[first].astype(np.float64), full_matrices=False)
        leverages = (vectors[:, values > 1e-8] ** 2).sum(axis=1)
        is_small = np.bincount(cells, self.observation_counts) < MIN_GROUP_SIZE
        return bool((is_small & (leverages > 1 - 1e-6)).any())


def _count_matches(hashes: Array, design_effect: float, block: Block) -> Array:
    """The number of observations whose row has each of the sorted `hashes`."""
    row_hashes = hash_rows(block.rows)
    indices = hashes.searchsorted(row_hashes).clip(max=len(hashes) - 1)
    counts = count_observations(block.weights, design_effect) * (hashes[indices] == row_hashes)
    return np.bincount(indices, counts, len(hashes))
