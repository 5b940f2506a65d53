"""The labelled sample of rows that figures draw, and its moments if the family has none."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve, frozen

from mixsel.analysis.cluster_moments import Moments
from mixsel.engine import assignment
from mixsel.engine.clustering import Clustering
from mixsel.model import Array, Block, Preparation, Step

JITTER = 0.3
"""The half-width of the uniform noise on a discrete value, in steps of its grid."""


@frozen(eq=False)
class RowSample:
    """Weighted rows in prepared units. A loaded result has none."""

    block: Block
    indices: Array
    """The rows' indices in `Dataset.rows()`. They are valid if any Step stores labels."""

    def assign_labels(self, step: Step, ids: Sequence[int]) -> Array:
        """The entry of `ids` for each row's component under `step`."""
        if not len(self.indices):
            return self.indices
        if step.labels is not None:
            return np.asarray(np.array(ids)[step.labels[self.indices]])
        return assignment.assign_labels(step, ids, self.block)

    def expand_weights(self, size: int) -> "RowSample":
        """At most `size` rows of equal weight, by systematic resampling."""
        cumulative = self.block.weights.cumsum()
        count = min(size, max(round(cumulative[-1]), len(cumulative)))
        weight = cumulative[-1] / count
        index = np.searchsorted(cumulative, (np.arange(count) + 0.5) * weight)
        block = evolve(self.block.take(index), weights=np.full(count, weight))
        return RowSample(block, self.indices[index])


def sample_rows(result: Clustering, size: int) -> RowSample:
    """At most `size` rows. Without moments, duplicates are repeated, so that jitter shows them."""
    data = result.dataset
    if data is None:
        return RowSample(Block.of(np.empty((0, len(result.model_columns)))), np.zeros(0, dtype=int))
    if all(step.labels is None for step in result.path):
        block = data.sample(size).rows()
        sample = RowSample(block, np.arange(len(block.rows)))
    else:
        indices = np.sort(np.random.default_rng(0).permutation(data.n_distinct)[:size])
        sample = RowSample(data.rows().take(indices), indices)
    return sample if result.selected.mixture.family.has_moments else sample.expand_weights(size)


def encode_features(
    rows: Array, labels: Array, preparation: Preparation, one_hot: bool
) -> tuple[Array, list[str]]:
    """Complete and jittered features (n, m) of prepared `rows`, and the column of each feature.

    With `one_hot`, a nominal column with more than two levels gives an indicator for each level.
    A missing value is replaced by the mean of the rows that have the same label.
    """
    rng = np.random.default_rng(0)
    features = []
    columns = []
    for j, column in enumerate(preparation.schema):
        values = rows[:, [j]]
        levels = np.unique(values[~np.isnan(values)])
        step = preparation.resolution[j]
        if one_hot and column.type == "nominal" and len(levels) > 2:
            values = np.where(np.isnan(values), np.nan, values == levels)
            step = 1.0
        elif column.type != "continuous" and not step:
            step = np.diff(levels).min() if len(levels) > 1 else 1.0
        jitter = JITTER * step * rng.uniform(-1, 1, values.shape)
        features.append(_fill_missing(values, labels) + jitter)
        columns += [column.name] * values.shape[1]
    return np.hstack(features), columns


def estimate_moments(features: Array, labels: Array) -> Moments:
    """The sample moments of each label's `features`, with the pooled covariance for all.

    A label that no row has gets weight 0 and the overall mean.
    """
    counts = np.bincount(labels)
    means = _compute_label_means(features, labels)
    residuals = features - means[labels]
    pooled = residuals.T @ residuals / len(labels)
    pooled += np.diag(1e-9 * features.var(axis=0) + 1e-30)  # a feature may be constant by label
    return counts / len(labels), means, np.broadcast_to(pooled, (len(counts), *pooled.shape))


def _fill_missing(values: Array, labels: Array) -> Array:
    if not np.isnan(values).any():
        return values
    return np.where(np.isnan(values), _compute_label_means(values, labels)[labels], values)


def _compute_label_means(values: Array, labels: Array) -> Array:
    """The mean (c, m) of each label's observed values, or of all of them if it has none."""
    membership = labels == np.arange(labels.max() + 1)[:, None]
    sums = membership @ np.nan_to_num(values)
    counts = membership @ (1.0 - np.isnan(values))
    overall = sums.sum(axis=0) / counts.sum(axis=0).clip(1)
    return np.asarray(np.where(counts > 0, sums / counts.clip(1), overall))
