"""x-means, ISODATA, leader and maximin, and the properties common to all partition methods."""

import numpy as np
import pytest
from attrs import frozen
from scipy.spatial.distance import cdist, pdist
from scipy.stats import multivariate_normal, norm
from sklearn.metrics import adjusted_rand_score

import mixsel
from mixsel.numerics.partitions import labelled_mixture
from mixsel.plugin import Distance
from mixsel_plugins.adaptive.rejoin import compute_split_gains
from mixsel_plugins.adaptive.xmeans import compute_spherical_bic
from support import build_run, get_note_fields, make_blobs, raises_code

ROWS, TRUTH = make_blobs(4, 2, 200, 10.0)
METHODS = [
    *((name, {}) for name in ("kmeans", "fuzzy-c-means", "agglomerative", "divisive", "mst")),
    *((name, {}) for name in ("x-means", "isodata", "leader", "maximin")),
    ("divisive", {"method": "bisecting"}),
    ("x-means", {"form": "pelleg-moore"}),
]
parametrize_methods = pytest.mark.parametrize(("procedure", "search"), METHODS, ids=str)


@frozen
class Chebyshev(Distance):
    name = "chebyshev"

    def __call__(self, rows, centres, covariances):
        return np.abs(rows[:, None] - centres).max(axis=2)


def with_distance(procedure, search, distance):
    key = "fitter.distance" if procedure in ("kmeans", "fuzzy-c-means") else "distance"
    linkage = {"linkage": "average"} if procedure == "agglomerative" else {}
    return {**search, **linkage, key: distance}


def run_search(procedure, search, rows=ROWS, **keywords):
    options = {f"search.{name}": value for name, value in search.items()}
    return mixsel.select(rows, procedure, options=options, **keywords)


@parametrize_methods
@pytest.mark.parametrize("d", [1, 2, 5, 10])
def test_defaults_recover_four_clusters(procedure, search, d):
    rows, truth = make_blobs(4, d, 400, 10.0, seed=d)
    result = run_search(procedure, search, rows, truth=truth)
    assert result.n_clusters == 4
    assert result.agreement.adjusted_rand > 0.95


@parametrize_methods
@pytest.mark.parametrize("shape", [(300, 2), (12, 30)])
def test_single_normal_gives_one_cluster(procedure, search, shape):
    assert (
        run_search(procedure, search, np.random.default_rng(0).normal(size=shape)).n_clusters == 1
    )


@parametrize_methods
def test_result_has_requested_k(procedure, search):
    assert [run_search(procedure, search, k=k).n_clusters for k in (1, 3, 7)] == [1, 3, 7]
    assert run_search(procedure, search, k="5:7").n_clusters in (5, 6, 7)


@parametrize_methods
def test_weights_equal_repeated_rows_at_any_scale(procedure, search):
    counts = np.random.default_rng(0).integers(1, 4, len(ROWS))
    weighted = run_search(procedure, search, weights=counts, k="3:6")
    repeated = run_search(procedure, search, ROWS.repeat(counts, axis=0) * 1e-9, k="3:6")
    shift = -2 * counts.sum() * np.log(1e-9)
    assert (weighted.labels.repeat(counts) == repeated.labels).all()
    assert weighted.log_likelihood + shift == pytest.approx(repeated.log_likelihood)


@parametrize_methods
def test_custom_distance_recovers_clusters(procedure, search):
    result = run_search(procedure, with_distance(procedure, search, Chebyshev()), truth=TRUTH)
    assert result.agreement.adjusted_rand > 0.95


@parametrize_methods
@pytest.mark.parametrize("distance", ["mahalanobis", "manhattan"])
def test_distance_survives_save_and_load(procedure, search, distance, tmp_path):
    result = run_search(procedure, with_distance(procedure, search, distance), k=4)
    result.save(tmp_path / "saved.json")
    predicted = mixsel.load(tmp_path / "saved.json").predict(ROWS)
    assert adjusted_rand_score(result.labels, TRUTH) > 0.9
    assert (predicted == result.predict(ROWS)).all()
    assert (predicted == result.labels).mean() > 0.97


@pytest.mark.parametrize("procedure", ["mst", "isodata", "x-means"])
def test_distant_outliers_do_not_split_clusters(procedure):
    rows, truth = make_blobs(3, 2, 900, 10.0)
    result = run_search(procedure, {}, np.vstack([rows, [[300, 300], [-200, 100]]]))
    assert adjusted_rand_score(result.labels[:900], truth) == 1


@pytest.mark.parametrize("procedure", ["x-means", "divisive", "maximin"])
def test_large_data_labels_are_independent_of_row_order(procedure):
    rows = make_blobs(3, 2, 21_000, 4.0)[0]
    forwards, backwards = (run_search(procedure, {}, rows[::step], k=5).labels for step in (1, -1))
    assert (forwards == backwards[::-1]).all()


def test_leader_matches_sequential_reference():
    leaders = []
    labels = []
    for row in ROWS:
        distances = [np.linalg.norm(row - leader) for leader in leaders]
        if min(distances, default=np.inf) > 2.5:
            leaders.append(row)
            distances.append(0)
        labels.append(np.argmin(distances))
    result = run_search("leader", {"threshold": 2.5})
    assert adjusted_rand_score(result.labels, labels) == 1
    assert (result.predict(ROWS) == cdist(ROWS, result.centres).argmin(axis=1)).all()


def test_maximin_matches_reference():
    centres = [ROWS[cdist(ROWS, [ROWS.mean(axis=0)]).argmax()]]
    while (distances := cdist(ROWS, centres).min(axis=1)).max() > 0.15 * pdist(centres).max(
        initial=0
    ):
        centres.append(ROWS[distances.argmax()])
    result = run_search("maximin", {"fraction": 0.15, "recentre": False})
    assert np.sort(result.centres, axis=0) == pytest.approx(np.sort(centres, axis=0))


@pytest.mark.parametrize(
    ("procedure", "key", "code"),
    [
        ("leader", "threshold", "adaptive.leader_threshold"),
        ("maximin", "fraction", "adaptive.maximin_fraction"),
        ("isodata", "width", "adaptive.isodata_thresholds"),
    ],
)
def test_reported_threshold_reproduces_labels(procedure, key, code):
    selected = run_search(procedure, {})
    assert get_note_fields(selected, code)["reason"].code == "partition.set_by_criterion"
    # The value as printed, after rounding, is what a user passes back.
    (note,) = (note for note in selected.notes if note.code == code)
    (value, *_) = (float(word) for word in note.split() if word[0].isdigit() and word[-1].isdigit())
    assert (run_search(procedure, {key: value}).labels == selected.labels).all()


@pytest.mark.parametrize(("procedure", "key"), [("leader", "threshold"), ("maximin", "fraction")])
def test_tiny_threshold_exceeds_k_limit(procedure, key):
    with raises_code(f"adaptive.{key}_too_small", limit=200):
        run_search(procedure, {key: 1e-6}, make_blobs()[0])


def test_isodata_splits_merges_and_discards():
    rng = np.random.default_rng(0)
    rows = np.repeat([0, 9, 20, 60.0], [200, 200, 10, 200]) + rng.normal(size=610)
    assert run_search("isodata", {"width": 1.3}, rows).partition.sizes == (200, 200, 200, 10)
    assert run_search("isodata", {"width": 1.3, "smallest": 0.05}, rows).partition.sizes == (
        210,
        200,
        200,
    )
    assert run_search("isodata", {"width": 1.3, "gap": 30}, rows).partition.sizes == (410, 200)
    assert run_search("isodata", {"width": 99}, rows).n_clusters == 1


def test_x_means_split_criteria_match_formulas():
    data, ctx = build_run(make_blobs(2, 3, 200, 3.0)[0], "x-means")
    rows = data.rows().rows
    n, d = rows.shape
    labels = (rows[:, 0] > 0.3).astype(int)
    mixture = labelled_mixture(data, ctx.families[0], labels)
    halves = [rows[labels == j] for j in (0, 1)]

    def compute_deviance(x):
        return -2 * multivariate_normal(x.mean(axis=0), np.cov(x.T, bias=True)).logpdf(x).sum()

    shift = halves[0].mean(axis=0) - halves[1].mean(axis=0)
    beta = shift @ shift / np.sqrt(sum((half @ shift).var() for half in halves))
    split_bic = (
        sum(map(compute_deviance, halves)) - 2 * n * np.log(0.5 / norm.cdf(beta)) + 18 * np.log(n)
    )
    merged_bic = compute_deviance(rows) + 9 * np.log(n)
    assert compute_split_gains(mixture, np.array([[0, 1]]), n)[0] == pytest.approx(
        merged_bic - split_bic
    )

    residuals = np.vstack([half - half.mean(axis=0) for half in halves])
    log_likelihood = norm(0, np.sqrt((residuals**2).sum() / (d * (n - 2)))).logpdf(residuals).sum()
    log_likelihood += sum(len(half) * np.log(len(half) / n) for half in halves)
    assert compute_spherical_bic(mixture, n) == pytest.approx(-2 * log_likelihood + 8 * np.log(n))


def test_rejoin_merges_cluster_split_by_diana():
    rows = make_blobs(4, 3, 400, seed=23)[0]
    result = mixsel.select(rows, "divisive")
    assert result.n_components > result.n_clusters == 4


@pytest.mark.parametrize("procedure", ["maximin", "isodata"])
def test_rejoin_merges_clusters_split_on_noise_column(procedure):
    labels = np.arange(240) % 4
    centres = 8 * np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    rows = (centres[labels] + np.random.default_rng(5).normal(size=(240, 3))) * [1, 100, 0.01]
    result = mixsel.select(rows, procedure, truth=labels)
    assert result.n_components > result.n_clusters == 4
    assert result.agreement.adjusted_rand > 0.85
