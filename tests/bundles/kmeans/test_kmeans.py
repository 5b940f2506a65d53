"""k-means, improved k-means, the distances and fuzzy c-means."""

import runpy

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris

import mixsel
from support import EXAMPLES, build_run, make_blobs

IRIS, SPECIES = load_iris(return_X_y=True)


def build_start(centres, ctx):
    k, d = centres.shape
    return ctx.families[0].from_moments(np.full(k, 1 / k), centres, np.tile(np.eye(d), (k, 1, 1)))


@pytest.mark.parametrize("seed", range(3))
def test_iris_matches_published_error_counts(seed):
    plain = mixsel.select(IRIS, "kmeans", k=3, truth=SPECIES, seed=seed)
    improved = mixsel.select(IRIS, "improved-kmeans", k="1:5", truth=SPECIES, seed=seed)
    assert plain.agreement.misplaced == 16
    assert plain.selected.details["inertia"] == pytest.approx(78.85144)
    assert (improved.n_clusters, improved.agreement.misplaced) == (3, 3)
    assert min(improved.path, key=lambda step: step.criteria["aic"]) is improved.selected


def test_iris_without_determinant_matches_published_error_count():
    options = {"search.fitter.determinant": False}
    result = mixsel.select(IRIS, "improved-kmeans", k=3, truth=SPECIES, options=options)
    assert result.agreement.misplaced == 5


def test_distances_match_formulas():
    rng = np.random.default_rng(0)
    rows, centres, roots = (rng.normal(size=shape) for shape in ((20, 3), (2, 3), (2, 3, 5)))
    covariances = roots @ roots.mT
    ctx = build_run(rows)[1]
    actual = ctx.part("distance", "mahalanobis")(rows, centres, covariances)
    for j, precision in enumerate(np.linalg.inv(covariances)):
        expected = cdist(rows, centres, "mahalanobis", VI=precision)[:, j] ** 2
        assert actual[:, j] == pytest.approx(expected)
    for name, power in (("euclidean", 2), ("manhattan", 1)):
        expected = (np.abs(rows[:, None] - centres) ** power).sum(axis=2)
        assert ctx.part("distance", name)(rows, centres, None) == pytest.approx(expected)


def test_same_start_matches_scikit_learn():
    rows = make_blobs(5, 3, 600, 2.0)[0]
    weights = np.random.default_rng(0).integers(1, 4, 600)
    data, ctx = build_run(rows, "kmeans", weights=weights)
    start = build_start(data.preparation.prepare(rows[:6]), ctx)
    step = ctx.part("fitter", "kmeans")(data, start, ctx)
    reference = KMeans(6, init=rows[:6], n_init=1, tol=0).fit(rows, sample_weight=weights)
    assert data.preparation.restore(step.rule.centres) == pytest.approx(reference.cluster_centers_)
    assert step.details["inertia"] * data.design_effect == pytest.approx(reference.inertia_)


@pytest.mark.parametrize("distance", ["euclidean", "mahalanobis", "manhattan"])
def test_empty_centre_is_relocated(distance):
    data, ctx = build_run(make_blobs()[0], "kmeans")
    start = build_start(np.array([[0.0, 0.0], [1e3, 1e3], [1e3, 1e3]]), ctx)
    step = ctx.part("fitter", "kmeans", distance=distance)(data, start, ctx)
    assert step.ok
    assert step.mixture.weights.min() > 0


def test_manhattan_centres_are_medians():
    result = mixsel.select(IRIS, "kmeans", k=3, options={"search.fitter.distance": "manhattan"})
    medians = [np.median(IRIS[result.labels == j], axis=0) for j in range(3)]
    assert result.centres == pytest.approx(np.array(medians))


def test_large_data_fit_uses_all_rows():
    rows = make_blobs(12, 4, 40_000, 3.0)[0]
    rows[:5] += 9
    result = mixsel.select(rows, "kmeans", k=12)
    inertia = ((rows - result.means[result.labels]) ** 2).sum()
    assert result.selected.details["inertia"] == pytest.approx(inertia)
    assert inertia < 1.005 * KMeans(12, n_init=1, random_state=0).fit(rows).inertia_
    assert result.partition.sizes == tuple(np.bincount(result.labels))
    assert result.n_outliers == result.outliers.sum() > 0


def test_pooled_bic_separates_clusters_in_high_dimensions():
    rows = make_blobs(4, 10, 400)[0]
    assert mixsel.select(rows, "kmeans", k="1:6", criterion="bic").n_clusters < 4
    assert mixsel.select(rows, "kmeans", k="1:6").n_clusters == 4


def test_pooled_bic_equals_bic_for_adjacent_clusters():
    result = mixsel.select(np.random.default_rng(0).random((400, 3)), "kmeans", k="1:6")
    for step in result.path:
        assert step.criteria["pooled-bic"] == pytest.approx(step.criteria["bic"])


@pytest.mark.parametrize("m", [1.5, 2.0, 3.0])
def test_fuzzy_c_means_satisfies_bezdek_equations(m):
    options = {"search.fitter.fuzziness": m, "search.fitter.tolerance": 1e-10}
    result = mixsel.select(IRIS, "fuzzy-c-means", k=3, options=options)
    distances = cdist(IRIS, result.centres)
    weights = result.probabilities.T**m
    memberships = 1 / ((distances[:, :, None] / distances[:, None]) ** (2 / (m - 1))).sum(axis=2)
    assert result.probabilities == pytest.approx(memberships)
    assert result.centres == pytest.approx(weights @ IRIS / weights.sum(axis=1)[:, None])


@pytest.mark.parametrize("distance", ["euclidean", "mahalanobis", "manhattan"])
def test_fuzzy_c_means_objective_is_non_increasing(distance):
    data, ctx = build_run(IRIS, "fuzzy-c-means")
    start = build_start(data.preparation.prepare(IRIS[[0, 1, 60]]) + 0.01, ctx)
    fitters = (ctx.part("fitter", "fuzzy", distance=distance, iterations=i) for i in range(1, 9))
    losses = [fitter(data, start, ctx).details["loss"] for fitter in fitters]
    assert (np.diff(losses) <= 1e-9).all()
    assert losses[-1] < losses[0]


def test_coincident_fuzzy_centres_raise_error():
    rows = np.random.default_rng(0).normal(size=(200, 20))
    with pytest.raises(mixsel.MixselError, match="lower fuzziness"):
        mixsel.select(rows, "fuzzy-c-means", k=3, options={"search.fitter.fuzziness": 2})


def test_colour_example_error_decreases_with_k():
    example = runpy.run_path(str(EXAMPLES / "compress_colours.py"))
    image = example["make_landscape"](60, 90)
    two, eight = (example["compress_image"](image, k) for k in (2, 8))
    assert len(np.unique(eight.reshape(-1, 3), axis=0)) == 8
    assert example["compute_rmse"](image, eight) < example["compute_rmse"](image, two) / 2
