"""Clusters in a few columns, beside many irrelevant ones."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import mixsel
from mixsel.model import ColumnSchema, Mixture
from mixsel.model.relevance import compute_column_relevance
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch
from mixsel_plugins.gaussian import Normal
from mixsel_plugins.product import screening
from support import raises_code

CENTRES = np.array([[0, 0], [1, 0.2], [0.3, 1], [1.3, 1.3]])
NOISE_SAMPLERS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "correlated": lambda rng, shape: rng.normal(size=shape) + rng.normal(size=(shape[0], 1)),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "uniform": lambda rng, shape: rng.uniform(size=shape),
}


def make_table(separation=6.0, noise="normal", noise_count=20, seed=0):
    """400 rows whose first two columns hold four clusters, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(len(CENTRES), size=400)
    signal = separation * CENTRES[labels] + rng.normal(size=(400, 2))
    return np.hstack([signal, NOISE_SAMPLERS[noise](rng, (400, noise_count))]), labels


def list_relevant_indices(result):
    return np.flatnonzero(list(result.column_relevance.values())).tolist()


@pytest.fixture(scope="module")
def table():
    return make_table()[0]


@pytest.fixture(scope="module")
def result(table):
    return mixsel.select(table, threads=1)


@pytest.mark.parametrize(
    ("noise", "separation", "noise_count"),
    [("normal", 20, 50), ("correlated", 6, 20), ("skewed", 6, 20), ("uniform", 5, 20)],
)
def test_clusters_are_found_beside_noise(noise, separation, noise_count):
    rows, labels = make_table(separation, noise, noise_count)
    result = mixsel.select(rows, threads=1)
    assert result.n_clusters == 4
    assert adjusted_rand_score(labels, result.labels) > 0.9
    assert list_relevant_indices(result) == [0, 1]


@pytest.mark.parametrize("noise", ["normal", "uniform"])
def test_pure_noise_is_one_cluster(noise):
    result = mixsel.select(make_table(noise=noise, noise_count=30)[0][:, 2:], threads=1)
    assert result.n_clusters == 1
    assert list_relevant_indices(result) == []


def test_screening_corrects_for_best_of_many_columns():
    rng = np.random.default_rng(5)
    rng.standard_normal((60, 40))
    rows = rng.random((60, 40))
    assert mixsel.select(rows[:, 20], threads=1).n_clusters > 1
    assert mixsel.select(rows, threads=1).n_clusters == 1


def test_missing_values_are_used():
    rows, labels = make_table(8, noise_count=12)
    rows[np.random.default_rng(1).random(rows.shape) < 0.03] = np.nan
    rows[0, :2] = np.nan
    result = mixsel.select(rows, threads=1)
    assert result.n_clusters == 4
    assert adjusted_rand_score(labels, result.labels) > 0.85
    np.testing.assert_allclose(result.probabilities[0], result.weights)


def test_likelihood_covers_all_columns(table):
    result = mixsel.select(table, family="VVI", threads=1)
    components = zip(result.weights, result.means, result.covariances, strict=True)
    densities = sum(w * stats.multivariate_normal(m, c).pdf(table) for w, m, c in components)
    assert result.log_likelihood == pytest.approx(np.log(densities).sum())
    assert result.n_parameters == 3 + 4 * (2 + 2) + 20 * 2
    np.testing.assert_allclose(result.means[:, 2:], np.tile(table[:, 2:].mean(axis=0), (4, 1)))


def test_saved_result_keeps_subset(result, table, tmp_path):
    path = tmp_path / "result.json"
    result.save(path)
    document = json.loads(path.read_text())
    loaded = mixsel.load(path)
    assert document["data"]["columns"] == list(result.columns)
    assert document["selected"]["column_relevance"] == pytest.approx(loaded.column_relevance)
    assert loaded.column_relevance == pytest.approx(result.column_relevance, abs=1e-2)
    assert (loaded.predict(table) == result.labels).all()
    assert list_relevant_indices(loaded.take(3)) == [0, 1]


def test_batch_refits_both_factors_to_each_sample(result):
    data = result.dataset
    block = data.rows()
    weights = np.random.default_rng(0).poisson(1.0, (2, len(block.rows))).astype(float)
    samples = SampleBatch(data, block, block.rows[None], weights)
    fits = fit_batch(MixtureBatch.from_mixtures([result.mixture] * 4), samples, 100, 1e-6)
    for index in range(4):
        mixture = fits.get_mixture(index)
        sample = samples.build_dataset(index // 2).rows()
        expected = np.average(sample.rows[:, 2:], axis=0, weights=sample.weights)
        np.testing.assert_allclose(mixture.moments()[0][0, 2:], expected, atol=0.02)
        log_likelihood = mixture.family.log_likelihood(mixture, sample)
        assert fits.log_likelihoods[index] == pytest.approx(log_likelihood)


def test_bootstrap_covers_all_columns():
    result = mixsel.select(make_table(20, noise_count=4)[0], k=4, family="EEI", bootstrap=19)
    errors = np.array(result.extras["selected_bootstrap"]["means"]["error"])
    assert result.mixture.family.name == "subset"
    assert errors[:, 2:].mean() == pytest.approx(1 / np.sqrt(400), rel=0.3)


def test_report_names_irrelevant_columns(result):
    assert f"Irrelevant to the clusters: {result.columns[2]}," in result.report()


@pytest.mark.parametrize("procedure", ["em", "kmeans"])
def test_relevance_of_other_procedures(procedure):
    result = mixsel.select(make_table(20, noise_count=2)[0], procedure, k=4, threads=1)
    assert list_relevant_indices(result) == [0, 1]


def test_relevance_is_r_squared_or_variance_contrast():
    means = np.array([[-1.0, 0, 0], [1.0, 0, 0]])
    covariances = np.array([np.diag([1.0, 1, 1]), np.diag([1.0, 9, 1])])
    mixture = Mixture(Normal(), np.full(2, 0.5), {"means": means, "covariances": covariances})
    schema = tuple(ColumnSchema(name=name) for name in "abc")
    scores = compute_column_relevance(mixture, schema, 1e9)
    np.testing.assert_allclose(scores, [1 / 2, 1 - 3 / 5, 0], rtol=1e-5)


def test_dependent_blocks_include_nonlinear_pairs():
    rows = np.random.default_rng(0).normal(size=(400, 6))
    rows[:, 3] += 2 * rows[:, 0] ** 2
    rows[:, 5] += rows[:, 3]
    blocks = screening.find_dependent_blocks(screening.compute_quantile_levels(rows))
    assert blocks == [[0, 3, 5], [1], [2], [4]]


def test_subset_refuses_unknown_column(table):
    with raises_code("product.invalid_subset"):
        mixsel.select(table, "em", k=2, options={"families": {"use": "subset", "irrelevant": "?"}})
