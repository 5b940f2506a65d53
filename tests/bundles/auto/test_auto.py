"""The default procedure: its search, the pair test, and transforms."""

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

import mixsel
from mixsel_plugins.gaussian.structures import STRUCTURES
from support import make_blobs, raises_code

MCLUST_OPTIONS = {"families": list(STRUCTURES), "scale": "none", "criterion": "bic"}


def test_default_finds_three_clusters_in_iris_and_wine():
    for data in (load_iris(), load_wine()):
        result = mixsel.select(data.data)
        assert result.n_clusters == 3
        assert adjusted_rand_score(data.target, result.labels) > 0.9


def test_bic_choice_on_iris_matches_mclust():
    result = mixsel.select(load_iris().data, options={**MCLUST_OPTIONS, "grouping": "none"})
    assert (result.n_components, result.family) == (2, "VEV")
    assert result.criteria["bic"] == pytest.approx(561.7, abs=0.1)


def test_pair_test_vetoes_bic_optimum_on_skewed_population():
    rows = np.random.default_rng(0).lognormal(0, 0.6, (1500, 2))
    result = mixsel.select(rows, criterion="bic")
    best = min((step for step in result.path if step.ok), key=lambda step: step.criteria["bic"])
    assert result.n_clusters == 1 < best.n_components
    assert result.path.index(best) in result.vetoed
    assert mixsel.select(rows, criterion="bic", options={"grouping": "none"}).n_clusters > 1


def test_pair_test_joins_components_without_veto():
    rng = np.random.default_rng(0)
    labels = np.arange(1600) % 2
    rows = rng.random((1600, 2)) + np.outer(labels, [2, 0])
    result = mixsel.select(rows, "em", options={"grouping": {"use": "unimodal", "veto": False}})
    assert result.n_components > result.n_clusters == 2
    assert adjusted_rand_score(labels, result.labels) == 1


def test_same_seed_gives_same_result():
    rows = make_blobs(5, 3, 400, separation=3)[0]
    assert mixsel.select(rows, seed=4).to_dict() == mixsel.select(rows, seed=4).to_dict()


def test_noise_share_is_estimated():
    rng = np.random.default_rng(0)
    rows = np.r_[make_blobs(2, 2, 900)[0], rng.uniform(-30, 30, (100, 2))]
    result = mixsel.select(
        rows, k=2, options={"scale": "none", "families": {"use": "EII", "noise": True}}
    )
    assert result.parameters["noise"] == pytest.approx(0.1, abs=0.015)
    np.testing.assert_allclose(result.covariances, [np.eye(2)] * 2, atol=0.15)


def test_log_transform_reports_original_units(tmp_path):
    values = np.random.default_rng(0).lognormal(3, 0.5, 400)
    result = mixsel.select(values, "em", k=1, transform="log")
    sigma, _, median = stats.lognorm.fit(values, floc=0)
    assert result.log_likelihood == pytest.approx(
        stats.lognorm.logpdf(values, sigma, 0, median).sum()
    )
    assert result.means[0, 0] == pytest.approx(stats.lognorm.mean(sigma, 0, median))
    result.save(tmp_path / "fit.json")
    loaded = mixsel.load(tmp_path / "fit.json")
    assert loaded.log_density(values).sum() == pytest.approx(result.log_likelihood)


@pytest.mark.parametrize("transform", ["log1p", "asinh:5"])
def test_transformed_density_integrates_to_one(transform):
    result = mixsel.select(
        np.random.default_rng(0).gamma(4, 5, 300), "em", k=2, transform=transform
    )
    grid = np.linspace(-0.99 if transform == "log1p" else -50, 600, 20_000)
    assert integrate.trapezoid(np.exp(result.log_density(grid)), grid) == pytest.approx(1, abs=1e-3)


def test_log_transform_error_names_column_and_row():
    with raises_code("model.transform_domain", column="x1", value=0, row=3):
        mixsel.select([2.0, 1, 0, 5], transform={"x1": "log"})


@pytest.mark.parametrize("seed", range(3))
def test_small_counts_under_log1p_are_not_split(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(1500) % 3
    rows = np.c_[rng.lognormal(1.6 * labels + 3, 0.35), rng.poisson(np.array([1, 60, 9])[labels])]
    result = mixsel.select(rows, transform={"x1": "log", "x2": "log1p"})
    assert adjusted_rand_score(labels, result.labels) > 0.97


def test_discretised_variance_is_corrected():
    values = np.random.default_rng(0).normal(0.3, 0.8, 40_000).round()
    assert mixsel.select(values, "em", k=1).covariances[0, 0, 0] == pytest.approx(0.64, abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_fixed_k_keeps_rare_cluster(seed):
    rows, labels = make_blobs(5, 4, 12_000, seed=seed)
    is_kept = (labels > 0) | (np.arange(12_000) < 100)  # 20 rows of the first
    result = mixsel.select(rows[is_kept], k=5)
    assert sorted(result.partition.sizes)[0] == pytest.approx(20, abs=1)


@pytest.mark.parametrize(("d", "ratio"), [(8, 3.0), (20, 1.9)])
def test_concentric_clusters_are_separated_by_scale(d, ratio):
    labels = np.arange(800) % 2
    rows = np.random.default_rng(0).normal(size=(800, d)) * ratio ** labels[:, None]
    result = mixsel.select(rows)
    assert result.n_clusters == 2
    assert adjusted_rand_score(labels, result.labels) > 0.8


def test_continuous_scale_mixture_is_one_cluster():
    rng = np.random.default_rng(0)
    assert (
        mixsel.select(rng.normal(size=(800, 20)) * rng.lognormal(0, 0.4, (800, 1))).n_clusters == 1
    )


def test_noise_does_not_absorb_uniform_clusters():
    labels = np.arange(800) % 5 // 2
    widths = np.array([[1.4, 0.7], [1.4, 0.7], [0.5, 0.4]])
    centres = np.array([-1.35, 1.35, 0])
    samples = (np.random.default_rng(seed).uniform(-1, 1, (800, 2)) for seed in range(10))
    tables = (sample * widths[labels] + np.outer(centres[labels], [0, 1]) for sample in samples)
    assert sum(mixsel.select(rows).n_clusters == 3 for rows in tables) >= 8


@pytest.mark.parametrize("seed", range(3))
def test_narrow_gap_between_uniform_clusters_is_detected(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(3000) % 5
    widths = [[0.4, 0.8, 2], [0.35, 2.3, 1], [0.4, 2, 2], [0.35, 2.5, 2], [0.8, 0.8, 1]]
    rows = rng.uniform(-1, 1, (3000, 3)) * np.array(widths)[labels]
    rows[:, 0] += np.array([0.7, 2, 3.2, 4.35, 6.1])[labels]
    assert adjusted_rand_score(labels, mixsel.select(rows).labels) > 0.95


@pytest.mark.parametrize(
    ("distribution", "seed", "n", "d"),
    [(stats.t(3), 6, 10_000, 5), (stats.lognorm(1), 1, 2000, 2), (stats.halfnorm(), 5, 5000, 10)],
    ids=["tails", "shoulder", "noise"],
)
def test_large_sample_of_one_population_is_one_cluster(distribution, seed, n, d):
    assert (
        mixsel.select(distribution.rvs((n, d), np.random.default_rng([seed, d, n]))).n_clusters == 1
    )
