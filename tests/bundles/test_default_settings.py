"""Every procedure recovers clear clusters with no options, in many columns and beside noise."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import adjusted_rand_score

import mixsel
from mixsel.numerics import merging
from support import EXAMPLES, build_run, get_note_fields, make_blobs, raises_code

PARTITION_PROCEDURES = (
    "kmeans", "improved-kmeans", "fuzzy-c-means", "agglomerative", "divisive", "mst", "x-means",
    "isodata", "leader", "maximin",
)  # fmt: skip


def make_simplex(n, d, seed=0):
    """Four positive unit normal clusters, all 8 standard deviations apart in 4 of d columns."""
    labels = np.arange(n) % 4
    centres = 30 + np.eye(4, d) * 8 / np.sqrt(2)
    return centres[labels] + np.random.default_rng(seed).normal(size=(n, d)), labels


def make_noisy_blobs(d, ratio):
    """Three clusters in d columns, and a noise column of `ratio` times their total spread."""
    rows, labels = make_blobs(3, d, 240)
    noise = np.random.default_rng(1).normal(0, ratio * rows.std(axis=0).min(), len(rows))
    return np.column_stack([rows, noise]), labels


def assert_recovered(result, labels):
    assert result.n_clusters == labels.max() + 1
    assert adjusted_rand_score(labels, result.labels) > 0.95


def list_note_codes(result):
    return [note.code for note in result.notes]


@pytest.mark.parametrize(
    "procedure", ["em", "l2e", "procedure-a", "procedure-b", "gamma-reduction"]
)
@pytest.mark.parametrize("shape", [(150, 10), (400, 25)])
def test_mixture_procedures_in_many_columns(procedure, shape):
    rows, labels = make_simplex(*shape)
    assert_recovered(mixsel.select(rows, procedure, k="1:6"), labels)


@pytest.mark.parametrize("procedure", ["improved-kmeans", "fuzzy-c-means"])
def test_centre_procedures_in_50_columns(procedure):
    rows, labels = make_simplex(400, 50)
    assert_recovered(mixsel.select(rows, procedure, k="1:5"), labels)


def test_descent_to_fixed_k_in_many_columns():
    rows, labels = make_simplex(400, 25)
    result = mixsel.select(rows, "procedure-a", k=4)
    assert result.selected.family == "VVV"
    assert_recovered(result, labels)


@pytest.mark.parametrize(
    ("procedure", "options"),
    [("em", {"families": "VVV"}), ("procedure-a", {"search.fallback": False})],
)
def test_one_option_disables_fallbacks(procedure, options):
    rows = make_simplex(150, 10)[0]
    result = mixsel.select(rows, procedure, k="1:6", options=options)
    assert {step.family for step in result.path} == {"VVV"}
    assert "kernel.fallback_merge" not in list_note_codes(result)
    default = mixsel.select(rows, procedure, k="1:6")
    fields = get_note_fields(default, "partition.fallback_family")
    assert (fields["family"], fields["preferred"]) == ("EEI", "VVV")
    assert fields["k"] < 4


def test_fallback_families_add_no_overlapping_component():
    """By BIC alone, EEE with four components is better."""
    result = mixsel.select(EXAMPLES / "penguins.csv", "em", k="1:5")
    assert [step.family for step in result.path] == ["VVV"] * 5
    assert result.n_clusters == 3


def test_fallback_family_fits_columns_constant_within_clusters():
    rows = load_digits().data[:500]
    with raises_code("engine.all_failed"):
        mixsel.select(rows, "em", k=10, family="VVV")
    assert mixsel.select(rows, "em", k=10).n_clusters == 10


def test_procedure_a_on_ring_of_4000_rows():
    rng = np.random.default_rng(25)
    signs = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]])[rng.integers(4, size=4000)]
    correlations = -0.55 * signs.prod(axis=1)
    first, second = rng.normal(size=(4000, 2)).T
    second = correlations * first + np.sqrt(1 - correlations**2) * second
    rows = 1.6 * signs + 0.87 * np.column_stack([first, second])
    assert mixsel.select(rows, "procedure-a").n_clusters == 4


def test_improved_kmeans_keeps_small_clusters_whole():
    rows, labels = make_blobs(4, 2, 60, seed=2)
    result = mixsel.select(rows, "improved-kmeans", k="1:7")
    assert_recovered(result, labels)
    assert min(result.path, key=lambda step: step.criteria["aic"]).n_components > 4


@pytest.mark.parametrize("procedure", PARTITION_PROCEDURES)
@pytest.mark.parametrize(("d", "ratio"), [(2, 9), (1, 40)])
def test_partitions_beside_wide_noise_column(procedure, d, ratio):
    rows, labels = make_noisy_blobs(d, ratio)
    assert_recovered(mixsel.select(rows, procedure, k="1:6"), labels)


def test_within_cluster_scale_is_estimated_and_named():
    rows = make_noisy_blobs(2, 9)[0]
    result = mixsel.select(rows, "agglomerative")
    np.testing.assert_allclose(result.data.preparation.scale, [1, 1, rows[:, 2].std()], rtol=0.15)
    units = get_note_fields(result, "hierarchy.cut_between")["units"]
    assert units.code == "partition.within_cluster_units"


def test_user_threshold_keeps_original_units():
    rows = make_noisy_blobs(2, 9)[0]
    result = mixsel.select(rows, "agglomerative", options={"search.height": 300})
    assert (result.data.preparation.scale == 1).all()


def test_iris_keeps_original_units():
    assert (mixsel.select(load_iris().data, "kmeans", k=3).data.preparation.scale == 1).all()


def test_diagonal_runnalls_equals_runnalls_for_diagonal_family():
    rows = make_simplex(40, 5)[0]
    mixture = mixsel.select(rows, "em", k=4, family="VVI").mixture
    ctx = build_run(rows)[1]
    pairs = merging.all_pairs(4)
    costs = [
        ctx.part("merge criterion", name)(mixture, pairs, merging.replacements(mixture, pairs))
        for name in ("diagonal-runnalls", "runnalls")
    ]
    np.testing.assert_allclose(*costs)
