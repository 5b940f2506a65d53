"""Run these with the package installed."""

from pathlib import Path

import mixsel
import numpy as np
import pytest
from mixsel.model import Block, Mixture
from mixsel.numerics.merging import replacements
from mixsel.testing import Scene, check_plugin
from scipy import integrate, stats

from mixsel_counts import Hellinger, Poisson

PACKAGE_ROOT = Path(__file__).parent.parent
VISITS = PACKAGE_ROOT / "visits.csv"
COUNTS = np.loadtxt(VISITS, delimiter=",", skiprows=1, usecols=(0, 1, 2))
PAIR = np.array([[0, 1]])


def make_poisson_mixture(*rates):
    return Mixture(Poisson(), np.full(len(rates), 1 / len(rates)), {"rates": np.array(rates)})


def compute_distance(mixture):
    return Hellinger(weighted=False)(mixture, PAIR, replacements(mixture, PAIR))[0]


def test_parts_satisfy_contracts():
    check_plugin("mixsel-counts")


def test_density_matches_scipy_on_observed_values():
    actual = Poisson().log_density(
        make_poisson_mixture([2.0, 5.0]), np.array([[0, 7], [3, np.nan]])
    )
    expected = [stats.poisson.logpmf([0, 7], [2, 5]).sum(), stats.poisson.logpmf(3, 2)]
    assert actual[:, 0] == pytest.approx(expected)


def test_only_far_tails_are_outliers():
    block = Block.of(np.array([[0.0], [2.0], [9.0]]))
    assert Poisson().outliers(make_poisson_mixture([0.1]), block).tolist() == [False, False, True]


def test_hellinger_agrees_with_summation_and_quadrature():
    x = np.arange(100)
    overlap = np.sqrt(stats.poisson.pmf(x, 2) * stats.poisson.pmf(x, 7)).sum()
    assert compute_distance(make_poisson_mixture([2.0], [7.0])) == pytest.approx(1 - overlap)
    means = np.array([[0.0], [2.0]])
    variances = np.array([[[1.0]], [[9.0]]])
    normals = Scene.of().family.from_moments(np.full(2, 0.5), means, variances)
    overlap = integrate.quad(lambda x: np.sqrt(stats.norm.pdf(x, [0, 2], [1, 3]).prod()), -30, 30)
    assert compute_distance(normals) == pytest.approx(1 - overlap[0])


@pytest.mark.parametrize(
    ("procedure", "options"),
    [
        ("counts", {}),
        ("counts", {"search.initialiser": "kernel"}),
        ("em", {"families": "poisson"}),
        ("auto", {"families": "poisson", "search.merge": "hellinger"}),
    ],
)
def test_searches_recover_three_groups(procedure, options):
    result = mixsel.select(VISITS, procedure, k="1:6", truth="group", options=options)
    assert result.n_clusters == 3
    assert result.agreement.adjusted_rand > 0.85
    rates = np.array(sorted(result.parameters["rates"].tolist()))
    assert rates == pytest.approx(np.array([[1, 0.5, 2], [5, 9, 14], [7, 2, 4]]), rel=0.2)


@pytest.mark.parametrize("procedure", ["kmeans", "x-means", "agglomerative", "divisive", "mst"])
def test_partitions_are_scored_as_poisson_mixtures(procedure):
    result = mixsel.select(COUNTS, procedure, k=3, options={"families": "poisson"})
    parameters = result.parameters
    densities = stats.poisson.pmf(COUNTS[:, None], parameters["rates"]).prod(axis=2)
    assert result.log_likelihood == pytest.approx(np.log(densities @ parameters["weights"]).sum())


def test_hellinger_merges_normal_components():
    centres = np.repeat([[0, 0], [8, 0], [0, 8]], 50, axis=0)
    rows = centres + np.random.default_rng(0).normal(size=centres.shape)
    options = {"search.phases.coarse.merge": "hellinger", "search.phases.final.merge": "hellinger"}
    assert mixsel.select(rows, "procedure-a", options=options).n_clusters == 3


def test_loaded_result_predicts(tmp_path):
    result = mixsel.select(COUNTS, "counts", k=3)
    result.save(tmp_path / "visits.json")
    assert np.array_equal(mixsel.load(tmp_path / "visits.json").predict(COUNTS), result.labels)


def test_simulation_recovers_k():
    study = mixsel.simulate(PACKAGE_ROOT / "visits.toml", ["counts"], runs=5, k="1:5", threads=1)
    assert [run["k"] for run in study.to_dict()["trials"]] == [3] * 5


@pytest.mark.parametrize("value", [2.5, -1])
def test_non_count_values_are_rejected(value):
    rows = np.vstack([COUNTS, [1, value, 1]])
    with pytest.raises(mixsel.MixselError) as fit_error:
        mixsel.select(rows, "counts")
    with pytest.raises(mixsel.MixselError) as predict_error:
        mixsel.select(COUNTS, "counts", k=2).predict(rows)
    for fields in (fit_error.value.fields, predict_error.value.fields):
        assert (fields["row"], fields["column"], fields["value"]) == (301, "x2", value)
