"""A skewed, curved, heaped or imputed population is one cluster; overlapping groups are groups."""

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.metrics import adjusted_rand_score

import mixsel
from support import get_note_fields, make_blobs


def draw_lognormal_groups():
    labels = np.arange(400) % 2
    logs = np.random.default_rng(0).normal(size=(400, 3)) + np.outer(labels, [3, -3, 2])
    return np.exp(logs), labels


def round_to_heaps(values, step, rng):
    steps = np.where(rng.random(values.shape) < 0.5, step, 1)
    return (values / steps).round() * steps


def draw_arc(rng, n=1500):
    angles = rng.uniform(0, np.pi, n)
    return rng.normal(1, 0.12, (n, 1)) * np.c_[np.cos(angles), np.sin(angles)]


def draw_parabola(rng, n=1000):
    abscissa = rng.normal(size=n)
    return np.c_[abscissa, abscissa**2 + rng.normal(0, 0.25, n)]


POPULATIONS = {
    "parabola": draw_parabola,
    "lognormal": lambda rng: rng.lognormal(0, 2, (1000, 3)),
    "arc": draw_arc,
    "simplex": lambda rng: rng.dirichlet(np.ones(7), 1200),
    "proportions": lambda rng: rng.beta(0.5, 8, (1000, 4)),
    "heaped-5": lambda rng: round_to_heaps(rng.normal(70, 12, (3000, 1)), 5, rng),
    "heaped-10": lambda rng: round_to_heaps(rng.normal(70, 12, (3000, 2)), 10, rng),
}


@pytest.mark.parametrize("kind", POPULATIONS)
def test_population_is_one_cluster(kind):
    result = mixsel.select(POPULATIONS[kind](np.random.default_rng(0)))
    assert (result.n_clusters, result.separation) == (1, "none")


def test_compact_cluster_beside_diffuse_ones_is_found():
    rng = np.random.default_rng(10)
    means = np.array([[0, 0, 0, 0, 0], [-2, 4, 5, -0.6, -1.3], [1.4, -2.7, -1.4, 20, 7]])
    scales = np.array([[1, 1, 1, 1, 1], [2.3, 2, 4.7, 0.8, 0.15], [1.4, 0.9, 1.2, 25, 8]])
    labels = np.repeat([0, 1, 2], [150, 35, 30])
    skewed = (rng.gamma(2, size=(215, 5)) - 2) / np.sqrt(2)
    errors = np.where(labels[:, None] > 0, skewed, rng.normal(size=(215, 5)))
    result = mixsel.select(means[labels] + scales[labels] * errors, transform="none")
    assert result.n_clusters == 3
    assert adjusted_rand_score(labels, result.labels) > 0.8


def test_lognormal_groups_are_recovered_in_any_units(tmp_path):
    rows, labels = draw_lognormal_groups()
    result = mixsel.select(rows)
    assert adjusted_rand_score(labels, result.labels) > 0.9
    assert list(get_note_fields(result, "auto.transformed")["columns"]) == ["x1", "x2", "x3"]
    np.testing.assert_array_equal(mixsel.select(500 - 7 * rows).labels, result.labels)
    result.save(tmp_path / "fit.json")
    loaded = mixsel.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.predict(rows), result.labels)
    assert np.isfinite(loaded.log_density(-rows)).all()  # below the fitted origins


def test_fitted_transform_gives_density_in_original_units():
    values = np.random.default_rng(0).lognormal(1, 1, 600)
    result = mixsel.select(values)
    sigma, _, median = stats.lognorm.fit(values, floc=0)
    expected = stats.lognorm.logpdf(values, sigma, 0, median).sum()
    assert result.log_likelihood == pytest.approx(expected, abs=3)
    grid = np.geomspace(1e-3, 1e3, 5000)
    assert integrate.trapezoid(np.exp(result.log_density(grid)), grid) == pytest.approx(1, abs=0.01)


def test_no_transform_is_fitted_to_normal_clusters_or_if_disabled():
    assert not mixsel.select(make_blobs(3, 3, 300)[0]).data.preparation.transforms
    rows, _ = draw_lognormal_groups()
    assert not mixsel.select(rows, transform="none").data.preparation.transforms


def test_narrow_clusters_at_multiples_of_ten_are_not_heaps():
    labels = np.arange(1500) % 5
    values = np.random.default_rng(0).normal(10 * labels, 0.7).round()
    assert adjusted_rand_score(labels, mixsel.select(values).labels) == 1


@pytest.mark.parametrize("statistic", [np.nanmean, np.nanmedian])
def test_imputed_values_are_missing_values(statistic):
    rows, _ = make_blobs(3, 4, 300, separation=10)
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    result = mixsel.select(np.where(np.isnan(rows), statistic(rows, axis=0), rows))
    expected = mixsel.select(rows)
    assert result.n_clusters == 3
    np.testing.assert_array_equal(result.labels, expected.labels)
    # The median of an odd count is also an observed value, which is lost.
    np.testing.assert_allclose(result.means, expected.means, atol=0.02)
    assert get_note_fields(result, "preprocessing.imputed")


@pytest.mark.parametrize(("gap", "expected"), [(2.9, "overlapping"), (7, "separated")])
def test_separation_follows_gap(gap, expected):
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    rows[::2, 0] += gap
    result = mixsel.select(rows)
    assert (result.n_clusters, result.separation) == (2, expected)


def test_crossing_groups_are_overlapping():
    labels = np.arange(600) % 2
    noise = np.random.default_rng(0).normal(size=(600, 2))
    rows = noise * np.array([[1, 0.15], [0.15, 1]])[labels]
    result = mixsel.select(rows)
    assert (result.n_clusters, result.separation) == (2, "overlapping")
    assert adjusted_rand_score(labels, result.labels) > 0.55


def test_shoulder_is_a_cluster_only_without_separated_clusters():
    rng = np.random.default_rng(0)
    shouldered = np.r_[rng.normal(0, 1, 4500), rng.normal(2.6, 1, 1500)]
    assert mixsel.select(shouldered).n_clusters == 2
    result = mixsel.select(np.r_[shouldered, rng.normal(15, 1, 600)])
    assert (result.n_clusters, result.separation) == (2, "separated")
