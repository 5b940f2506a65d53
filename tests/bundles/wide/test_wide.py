"""The procedure `wide`, its family and its pair test."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import mixsel
from mixsel.model import Block
from mixsel_plugins.wide.family import PPCA
from mixsel_plugins.wide.graph import build_graph, compute_linkages
from mixsel_plugins.wide.pairs import _project_cross_validated


def make_population(n, d, rank, seed=0):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(n, rank)) / np.sqrt(np.arange(1, rank + 1))
    return factors @ rng.normal(size=(rank, d)) + rng.normal(size=(n, d))


def make_groups(n, d, k, rank):
    labels = np.arange(n) % k
    centres = 2 * np.random.default_rng(1).normal(size=(k, d))
    return make_population(n, d, rank) + centres[labels], labels


@pytest.mark.parametrize(("n", "d", "rank"), [(100, 5000, 0), (60, 500, 3), (300, 100, 14)])
def test_one_population_is_one_cluster(n, d, rank):
    assert mixsel.select(make_population(n, d, rank)).n_clusters == 1


def test_groups_in_30_of_3000_columns_are_found_with_those_columns():
    labels = np.arange(90) % 3
    rows = make_population(90, 3000, 0)
    rows[:, :30] += 2 * (labels[:, None] == np.arange(30) // 10)
    result = mixsel.select(rows)
    assert adjusted_rand_score(labels, result.labels) == 1
    assert np.flatnonzero(list(result.column_relevance.values())).tolist() == list(range(30))


def test_standardised_groups_in_one_column_are_found():
    labels = np.arange(200) % 2
    rows = make_population(200, 100, 0)
    rows[:, 7] += 20 * labels
    assert adjusted_rand_score(labels, mixsel.select(rows / rows.std(axis=0)).labels) == 1


def test_groups_beside_noise_columns_of_larger_variance_are_found():
    labels = np.arange(1000) % 3
    rows = make_population(1000, 52, 0) * np.repeat([1, 9], [2, 50])
    rows[:, :2] += np.array([[0, 0], [7, 0], [0, 7]])[labels]
    assert adjusted_rand_score(labels, mixsel.select(rows).labels) > 0.99


def test_graph_finds_groups_despite_factors_outlier_and_missing_values():
    rows, labels = make_groups(300, 100, 5, 12)
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    rows[0, 0] = 1e6
    result = mixsel.select(rows)
    assert len(result.model_columns) > 10
    assert adjusted_rand_score(labels[1:], result.labels[1:]) == 1
    assert result.separation == "separated"
    assert result.take(4).n_clusters == 4


def test_requested_k_may_exceed_number_of_communities():
    result = mixsel.select(make_groups(240, 64, 2, 12)[0], k=14)
    assert result.n_components == 14
    assert result.selected.ok


def test_ppca_density_equals_normal_density():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(3, 6, 9))
    family = PPCA(rank=2)
    mixture = family.from_moments(np.full(3, 1 / 3), rng.normal(size=(3, 6)), roots @ roots.mT)
    rows = rng.normal(size=(10, 6))
    moments = zip(*mixture.moments(), strict=True)
    expected = [multivariate_normal(*pair).logpdf(rows) for pair in moments]
    np.testing.assert_allclose(family.log_density(mixture, rows).T, expected)


def test_cross_validated_scores_equal_refits():
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=(9, 4)), rng.normal(size=(7, 4)) + 1]
    weights = [rng.uniform(0.5, 2, len(side)) for side in rows]
    scores = _project_cross_validated(rows, weights, np.eye(4))
    for side in (0, 1):
        reduced = [w.copy() for w in weights]
        reduced[side][0] = 0
        pairs = list(zip(rows, reduced, strict=True))
        low, high = (np.average(x, axis=0, weights=w) for x, w in pairs)
        scatter = sum(np.cov(x.T, aweights=w, ddof=0) * w.sum() for x, w in pairs)
        direction = np.linalg.solve(scatter + 4 * np.eye(4), high - low)
        expected = (rows[side][0] - low) @ direction / ((high - low) @ direction)
        assert scores[side][0] == pytest.approx(expected)


def test_linkage_is_one_for_random_labels_and_zero_for_separate_groups():
    rows, labels = make_groups(400, 30, 2, 0)
    graph = build_graph(Block.of(rows))
    random_labels = np.random.default_rng(0).integers(2, size=400)
    assert compute_linkages(graph, labels)[0, 1] == 0
    assert compute_linkages(graph, random_labels)[0, 1] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("n", "spread", "factor_scale"),
    [(300, 0.45, 0.2), (500, 0.6, 0.8)],
    ids=["few_rows", "factors"],
)
def test_ten_groups_are_found_beside_shared_factors(n, spread, factor_scale):
    labels = np.arange(n) % 10
    centres = spread * np.random.default_rng(1).normal(size=(10, 200))
    rows = make_population(n, 200, 0) + factor_scale * make_population(n, 200, 14, 2)
    result = mixsel.select(rows + centres[labels])
    assert adjusted_rand_score(labels, result.labels) > 0.95
    assert max(step.n_components for step in result.path) > result.n_clusters == 10


@pytest.mark.parametrize("k", [1, 3])
def test_lognormal_groups_are_found_on_log_scale(k):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % k
    rows = np.exp(1.5 * rng.normal(size=(k, 80))[labels] + 2 * rng.normal(size=(300, 80)))
    result = mixsel.select(rows)
    assert result.n_clusters == k
    assert adjusted_rand_score(labels, result.predict(rows)) > 0.9


def test_float32_vectors_are_not_widened():
    rows = make_population(100, 80, 2).astype(np.float32)
    assert mixsel.select(rows).table.values.dtype == np.float32
