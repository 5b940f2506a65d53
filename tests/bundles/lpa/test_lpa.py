"""The procedure lpa, and user-supplied starting values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import mixsel
from support import EXAMPLES, make_blobs, raises_code

ROWS, LABELS = make_blobs(n=150, separation=4)
ROWS = ROWS * [1, 20] + [0, 500]
MEANS = ROWS[:3]
SYMPTOMS = EXAMPLES / "mixsel-binary/symptoms.csv"
ONE_STEP = {"search.fitter.iterations": 1}


def test_likelihoods_match_sklearn():
    result = mixsel.select(ROWS, "lpa", k=3)
    assert [step.family for step in result.path] == ["EEI", "VVI", "EEE", "VVV"]
    for family, name in (("VVI", "diag"), ("EEE", "tied"), ("VVV", "full")):
        start = [ROWS[j == LABELS].mean(axis=0) for j in range(3)]
        reference = GaussianMixture(
            3, covariance_type=name, tol=1e-9, reg_covar=0, means_init=start
        )
        selected = result.take(family=family)
        assert selected.criteria["bic"] == pytest.approx(reference.fit(ROWS).bic(ROWS), abs=1e-3)
        assert selected.selected.details["reached"] >= 5


def test_multistart_finds_best_known_maxima(shared_data):
    result = mixsel.select(shared_data / "faithful.csv", "lpa")
    assert (result.n_clusters, result.family) == (3, "EEE")
    assert result.criteria["bic"] == pytest.approx(2314.30, abs=0.02)
    assert result.take(3, "VVV").log_likelihood == pytest.approx(-1114.44, abs=0.01)


@pytest.mark.parametrize(("profiles", "k"), [([[3] * 4], 1), ([[2] * 4, [4, 4, 2, 2], [4] * 4], 3)])
def test_likert_items_give_true_profile_count(profiles, k):
    rng = np.random.default_rng(0)
    items = rng.normal(np.array(profiles)[np.arange(400) % k], 0.6 if k > 1 else 1)
    assert mixsel.select(items.round().clip(1, 5), "lpa").n_clusters == k


def test_spurious_component_is_rejected():
    rows = np.random.default_rng(0).normal(size=(60, 2))
    rows[:3] = [0.5, -0.5] + 1e-3 * rows[:3]
    options = {"families": ["VVI"], "search.starts": 200}
    assert mixsel.select(rows, "lpa", k=range(1, 4), options=options).n_clusters == 1


def test_open_range_grows_while_score_improves():
    result = mixsel.select(make_blobs(k=8, n=240)[0], "lpa", options={"families": ["EEI"]})
    assert (result.n_clusters, len(result.path)) == (8, 10)


def test_sampled_search_matches_sklearn_on_any_thread_count():
    rows, labels = make_blobs(k=3, d=6, n=3600)
    options = {"families": ["EEI", "VVV"], "search.starts": 12}
    results = [mixsel.select(rows, "lpa", k="1:5", options=options, threads=t) for t in (1, 2)]
    serial, threaded = ([step.log_likelihood for step in result.path] for result in results)
    assert serial == threaded
    assert results[0].selected.details["starts"] == 12
    assert results[0].take(5, "VVV").selected.details["starts"] == 6
    start = [rows[labels == j].mean(axis=0) for j in range(3)]
    reference = GaussianMixture(3, tol=1e-9, reg_covar=0, means_init=start).fit(rows)
    assert results[0].take(3, "VVV").criteria["bic"] == pytest.approx(reference.bic(rows), abs=0.02)


def test_starting_values_use_user_units():
    covariances = np.array([np.diag([1.0, 400])] * 3)
    weights = np.array([0.5, 0.3, 0.2])
    start = {"means": MEANS, "covariances": [[1, 400]] * 3, "weights": [5, 3, 2]}
    result = mixsel.select(ROWS, "em", start=start, options=ONE_STEP)
    parts = zip(weights, MEANS, covariances, strict=True)
    joint = np.array([w * stats.multivariate_normal(m, c).pdf(ROWS) for w, m, c in parts])
    responsibilities = joint / joint.sum(axis=0)
    expected = responsibilities @ ROWS / responsibilities.sum(axis=1, keepdims=True)
    assert np.allclose(np.sort(result.means, axis=0), np.sort(expected, axis=0))
    assert result.selected.details["starts"] == 1


def test_kmeans_from_centres_matches_sklearn():
    result = mixsel.select(ROWS, "kmeans", start=MEANS, options={"scale": "none"})
    reference = KMeans(3, init=MEANS, tol=0).fit(ROWS)
    assert np.allclose(np.sort(result.centres, axis=0), np.sort(reference.cluster_centers_, axis=0))


@pytest.mark.parametrize("transform", [None, "asinh"])
def test_partition_start_has_its_moments(transform):
    options = {"search.fitter.iterations": 0}
    result = mixsel.select(ROWS, "em", start=LABELS, options=options, transform=transform)
    forward, inverse = (np.arcsinh, np.sinh) if transform else (np.asarray, np.asarray)
    means = inverse([forward(ROWS[j == LABELS]).mean(axis=0) for j in range(3)])
    assert np.allclose(np.sort(result.centres, axis=0), np.sort(means, axis=0))
    variances = [forward(ROWS[j == LABELS, 1]).var() for j in range(3)]
    fitted = result.mixture["covariances"][:, 1, 1] * result.data.preparation.scale[1] ** 2
    assert np.allclose(np.sort(fitted), np.sort(variances))


@pytest.mark.parametrize(
    "reading",
    [{}, {"columns": "a,b"}, {"truth": "guess"}, {"exclude": ["c"]}, {"exclude": "c,guess"}],
)
def test_incomplete_start_column_is_excluded(reading):
    partial_labels = np.where(np.arange(150) < 30, LABELS + 0.5, np.nan)
    frame = pd.DataFrame(ROWS, columns=["a", "b"]).assign(guess=partial_labels, c="text")
    result = mixsel.select(frame, "lpa", start="guess", **reading)
    assert (result.columns, result.n_clusters) == (("a", "b"), 3)


@pytest.mark.parametrize("procedure", ["auto", "lpa", "procedure-b", "fuzzy-c-means"])
def test_saved_start_is_merged_for_smaller_k(procedure, tmp_path):
    rows = make_blobs(n=150)[0]
    mixsel.select(rows, "em", k=4).save(tmp_path / "four.json")
    result = mixsel.select(rows, procedure, k=range(2, 5), start=tmp_path / "four.json")
    assert result.n_clusters == 3
    assert result.procedure["search"]["initialiser"]["use"] == "given"


def test_start_is_split_for_larger_k():
    result = mixsel.select(ROWS, "em", k=range(1, 5), start=LABELS.clip(0, 1))
    assert (result.n_clusters, [step.ok for step in result.path]) == (3, [True] * 4)


def test_uncompetitive_family_stops_early():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 1)) + rng.normal(0, 0.05, (400, 4))
    result = mixsel.select(rows, "lpa", options={"search.starts": 5})
    diagonal = [step.criteria["bic"] for step in result.path if step.family == "EEI"]
    assert result.n_clusters == 1
    assert diagonal[-1] == min(diagonal)
    assert 6 <= len(diagonal) < 20


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"start": "guess"}, "reader.unknown_column"),
        ({"start": LABELS[:-1]}, "start.invalid_shape"),
        ({"start": np.arange(150)}, "start.too_many_clusters"),
        ({"start": np.full(150, np.nan)}, "start.empty_partition"),
        ({"start": [["a", "b"]]}, "start.not_numeric"),
        ({"start": {"weights": [1]}}, "start.means_required"),
        ({"start": {"means": 3}}, "start.means_required"),
        ({"start": MEANS, "procedure": "mst"}, "start.unsupported_search"),
        ({"start": MEANS[:, :1]}, "lpa.invalid_shape"),
        ({"start": MEANS * np.nan}, "lpa.not_finite"),
        ({"start": MEANS[[0, 0]]}, "lpa.duplicate_means"),
        ({"start": {"means": MEANS, "weights": [1, 0, 1]}}, "lpa.invalid_weights"),
        ({"start": {"means": MEANS, "weights": [1, 1]}}, "lpa.invalid_component_count"),
        ({"start": {"means": MEANS, "covariances": -np.ones((3, 2))}}, "lpa.invalid_covariances"),
        ({"options": {"search.initialiser": "given"}}, "lpa.means_required"),
    ],
)
def test_invalid_start_raises(arguments, code):
    with raises_code(code):
        mixsel.select(ROWS, **{"procedure": "em"} | arguments)


def test_misspelt_start_key_gets_suggestion():
    with raises_code("start.unknown_key") as caught:
        mixsel.select(ROWS, "em", start={"means": MEANS, "covariance": 1})
    assert caught.value.fields["hint"].fields == {"name": "covariances"}


def test_mean_without_rows_fails_the_fit():
    with raises_code("engine.all_failed") as caught:
        mixsel.select(ROWS, "em", start=[[0, 500], [1e6, 500]])
    assert caught.value.fields["reason"].code == "lpa.unused_mean"


@pytest.mark.usefixtures("binary_plugin")
def test_multistart_fits_family_without_moments():
    options = {"families": ["bernoulli"], "search.starts": 15}
    result = mixsel.select(SYMPTOMS, "lpa", k=range(1, 5), options=options)
    expected = mixsel.select(SYMPTOMS, "binary", k=3)
    assert result.n_clusters == 3
    assert result.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-2)
    assert result.selected.details["reached"] >= 8  # only 3 starts are the initialiser's


@pytest.mark.usefixtures("binary_plugin")
def test_start_without_moments_needs_parameters():
    rows = np.random.default_rng(0).integers(2, size=(50, 2))
    probabilities = [[0.2, 0.3], [0.7, 0.9]]
    start = {"use": "given", "weights": [3, 1], "parameters": {"probabilities": probabilities}}
    options = {"search.initialiser": start, "search.fitter.iterations": 0}
    path = mixsel.select(rows, "binary", k=range(2, 4), options=options).path
    np.testing.assert_allclose(path[0].mixture["probabilities"], probabilities)
    np.testing.assert_allclose(path[0].mixture.weights, [0.75, 0.25])
    assert path[1].reason.code == "lpa.other_k"
    with raises_code("lpa.parameters_required", family="bernoulli"):
        mixsel.select(rows, "binary", options={"search.initialiser": "given"})
