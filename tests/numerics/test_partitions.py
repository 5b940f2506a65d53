"""Partitions as mixtures, for a family without moments."""

import pickle
import runpy

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import bernoulli

import mixsel
from mixsel.model import Block, Rule
from mixsel.numerics.partitions import centred_mixture, labelled_mixture, partition_step
from support import EXAMPLES, build_run, raises_code

Bernoulli = runpy.run_path(str(EXAMPLES / "mixsel-binary/src/mixsel_binary/__init__.py"))[
    "Bernoulli"
]
PROFILES = np.kron(np.eye(3), np.ones(6))
TRUTH = np.arange(150) % 3
ROWS = np.abs(PROFILES[TRUTH] - (np.random.default_rng(0).random((150, 18)) < 0.05))


def build_binary_run(rows=ROWS):
    data, ctx = build_run(rows, families=[Bernoulli()])
    return data, ctx, ctx.families[0]


def label_nearest(block):
    return np.nansum((block.rows[:, None] - PROFILES) ** 2, axis=2).argmin(axis=1)


def compute_cluster_means(block, labels):
    return np.array([np.average(block.rows, 0, block.weights * (labels == j)) for j in range(3)])


@pytest.mark.parametrize("row_count", [200, 40_000], ids=["one_block", "several_blocks"])
def test_start_is_shrunk_towards_overall_mean(row_count):
    data, _, family = build_binary_run()
    rng = np.random.default_rng(1)
    block = Block.of(rng.random((row_count, 18)) < np.linspace(0.1, 0.7, 18), rng.random(row_count))
    data = data.holding(block)
    labels = label_nearest(block)
    overall = np.average(block.rows, 0, block.weights)
    centres = PROFILES + 1e-6 * rng.random(PROFILES.shape)  # breaks ties between distances
    nearest = ((block.rows[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    for start, expected_labels in [
        (labelled_mixture(data, family, labels), labels),
        (centred_mixture(data, family, centres), nearest),
    ]:
        expected = 0.9 * compute_cluster_means(block, expected_labels) + 0.1 * overall
        assert start["probabilities"] == pytest.approx(expected)
        assert start.weights == pytest.approx(np.bincount(expected_labels, block.weights) / data.n)


def test_scored_partition_uses_hard_labels():
    data, ctx, family = build_binary_run()
    block = data.rows()
    labels = label_nearest(block)
    means = compute_cluster_means(block, labels)
    log_joint = bernoulli.logpmf(block.rows[:, None], means).sum(axis=2)
    log_joint += np.log(np.bincount(labels, block.weights) / data.n)
    rule = Rule(distance=ctx.part("distance", "euclidean"), centres=PROFILES)
    for partition in ({"labels": labels}, {"rule": rule}):
        step = partition_step(data, family, **partition)
        assert step.mixture["probabilities"] == pytest.approx(means, abs=1e-8)
        assert step.log_likelihood == pytest.approx(block.weights @ logsumexp(log_joint, axis=1))


def test_assign_function_can_be_pickled():
    class PicklingBernoulli(Bernoulli):
        def from_responsibilities(self, data, assign):
            return Bernoulli.from_responsibilities(self, data, pickle.loads(pickle.dumps(assign)))

    data = build_binary_run()[0]
    assert centred_mixture(data, PicklingBernoulli(), PROFILES).k == 3
    assert labelled_mixture(data, PicklingBernoulli(), label_nearest(data.rows())).k == 3


def test_empty_cluster_raises_error():
    data, _, family = build_binary_run()
    with raises_code("partition.empty_cluster"):
        centred_mixture(data, family, np.vstack([PROFILES, np.full(18, 9.0)]))


@pytest.mark.parametrize("name", ["kmeans", "kmeans++", "random", "maximin", "hierarchical"])
def test_start_does_not_use_imputed_values(name):
    rows = np.where(np.random.default_rng(2).random(ROWS.shape) < 0.1, np.nan, ROWS)
    data, ctx, _ = build_binary_run(rows)
    received = []

    class RecordingBernoulli(Bernoulli):
        def statistics(self, rows, responsibilities):
            received.append(rows)
            return Bernoulli.statistics(self, rows, responsibilities)

    start = ctx.part("initialiser", name)(data, RecordingBernoulli(), 3, ctx)
    np.testing.assert_array_equal(np.unique(np.vstack(received)), [0, 1, np.nan])
    assert 1e-3 < start["probabilities"].min() <= start["probabilities"].max() < 1 - 1e-3


@pytest.mark.parametrize(
    "procedure",
    [
        "em", "kmeans", "improved-kmeans", "fuzzy-c-means", "agglomerative", "divisive", "mst",
        "x-means", "isodata", "leader", "maximin",
    ],
)  # fmt: skip
def test_procedure_recovers_binary_classes(procedure):
    options = {"families": [Bernoulli()]}
    result = mixsel.select(ROWS, procedure, k="1:5", options=options, truth=TRUTH)
    assert result.n_clusters == 3
    assert result.agreement.adjusted_rand > 0.9
