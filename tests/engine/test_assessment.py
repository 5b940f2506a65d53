"""`separation`, `confidence` and `alternatives`."""

import json

import numpy as np
import pytest

import mixsel
from mixsel.engine import choice_tests
from mixsel.engine.geometry import compute_min_distance
from mixsel.model.keys import SEPARATION
from mixsel.numerics.agreement import build_contingency_table, compute_adjusted_rand
from support import make_blobs

BLOBS = make_blobs(3)[0]
POPULATION = np.random.default_rng(0).normal(size=(400, 2))


def get_caveat_codes(result):
    return [caveat.code for caveat in result.assessment.caveats]


def get_assessment(result):
    return result.separation, result.confidence, result.alternatives


def draw_pair(distance, row_count=600):
    rows = np.random.default_rng(0).normal(size=(row_count, 2))
    rows[::2, 0] += distance
    return rows


@pytest.fixture(scope="module")
def nested():
    """Three regions of three clusters each, and each row's region."""
    corners = np.array([[0, 0], [1, 0], [0.5, 0.87]])
    labels = np.arange(540) % 9
    rows = 60 * corners[labels // 3] + 9 * corners[labels % 3]
    return mixsel.select(rows + np.random.default_rng(0).normal(size=rows.shape)), labels // 3


@pytest.mark.parametrize("procedure", ["auto", "em", "kmeans", "agglomerative"])
def test_clear_structure_has_high_confidence(procedure):
    assert get_assessment(mixsel.select(BLOBS, procedure)) == ("separated", "high", [])
    assert get_assessment(mixsel.select(POPULATION, procedure))[0] == "none"


@pytest.mark.parametrize(
    ("k", "code"), [("1:2", "upper_bound"), ("3:6", "smallest_k"), (3, "only_k")]
)
def test_edge_of_range_is_not_high(k, code):
    result = mixsel.select(BLOBS, k=k)
    assert result.confidence != "high"
    assert get_caveat_codes(result)[0] == f"confidence.{code}"


def test_pieces_of_skewed_population_are_not_high():
    result = mixsel.select(np.exp(POPULATION), "em")
    assert result.n_clusters > 1
    assert result.separation == "overlapping"
    assert result.confidence != "high"


def test_choice_that_changes_in_subsample_is_not_high(monkeypatch):
    assert mixsel.select(BLOBS, "em").choice_tests["subsample_k"] == 3
    monkeypatch.setattr(choice_tests, "SUBSAMPLE_FRACTION", 0.02)
    assert get_caveat_codes(mixsel.select(BLOBS, "em")) == ["confidence.unstable"]


def test_separation_is_restored_with_original_step():
    result = mixsel.select(draw_pair(3.7))
    assert result.take(1).separation == "none"
    assert result.take(1).take(2).extras[SEPARATION] == result.separation


def test_small_cluster_is_not_high():
    result = mixsel.select(np.vstack([POPULATION, POPULATION[:9] + 30]), "em")
    assert "confidence.small_cluster" in get_caveat_codes(result)


@pytest.mark.parametrize(("procedure", "k"), [("auto", "2:8"), ("auto", 3), ("kmeans", "2:5")])
def test_range_without_one_reports_one_population(procedure, k, tmp_path):
    result = mixsel.select(POPULATION, procedure, k=k)
    assert result.n_clusters > 1
    result.save(tmp_path / "result.json")
    for reported in (result, mixsel.load(tmp_path / "result.json")):
        assert get_assessment(reported) == ("none", "low", [])
        assert "no separate groups" in reported.report().splitlines()[0]


def test_range_above_true_k_does_not_report_one_population():
    result = mixsel.select(BLOBS, k="6:8")
    assert result.confidence == "low"
    assert result.separation != "none"


def test_coarser_level_is_first_alternative(nested):
    result, regions = nested
    assert (result.n_clusters, result.alternatives[0]) == (9, 3)
    coarse = result.take(3)
    table = build_contingency_table(regions, coarse.labels, np.ones(len(regions)))
    assert compute_adjusted_rand(table) == 1
    text = " ".join(result.report().split())
    for region in range(3):
        assert str(tuple(np.unique(result.labels[regions == region]).tolist())) in text
    assert (coarse.confidence, coarse.alternatives[0]) == ("moderate", 9)
    assert "cluster 0 into 3" in coarse.report()
    assert result.take(7).confidence == "low"


def test_distinct_split_that_bic_rejects_is_alternative():
    rng = np.random.default_rng(1)
    mixing = rng.normal(size=(8, 8))
    labels = np.repeat([0, 1, 2], [400, 50, 50])
    rows = rng.normal(size=(500, 8))
    rows[labels == 0] = rows[labels == 0] @ mixing + 30
    rows[labels == 2, 0] += 7
    result = mixsel.select(rows)
    assert (result.n_clusters, result.alternatives) == (2, [3])
    assert get_caveat_codes(result) == ["confidence.finer_level"]
    assert compute_adjusted_rand(build_contingency_table(labels, result.take(3).labels)) > 0.99


def test_assessment_survives_saving(nested, tmp_path):
    result = nested[0]
    result.save(tmp_path / "result.json")
    selected = json.loads((tmp_path / "result.json").read_text())["selected"]
    saved = selected["separation"], selected["confidence"], selected["alternatives"]
    loaded = mixsel.load(tmp_path / "result.json")
    assert saved == get_assessment(loaded) == get_assessment(result)
    assert get_assessment(loaded.take(3)) == get_assessment(result.take(3))
    assert get_assessment(loaded.take(3).take(9)) == saved


def test_distance_matches_mahalanobis():
    result = mixsel.select(draw_pair(5, 4000) * [1, 100], "em", k=2)
    distance = compute_min_distance(result.selected, (0, 1), result.data.preparation)
    assert distance == pytest.approx(5, rel=0.04)


@pytest.mark.usefixtures("binary_plugin")
def test_distance_without_moments_matches_bhattacharyya():
    probabilities = np.where(np.arange(600) % 2, 0.8, 0.2)[:, None]
    rows = 1.0 * (np.random.default_rng(0).random((600, 8)) < probabilities)
    result = mixsel.select(rows, "binary", k=2)
    p, q = result.parameters["probabilities"]
    expected = np.sqrt(-8 * np.log(np.sqrt(p * q) + np.sqrt((1 - p) * (1 - q))).sum())
    distance = compute_min_distance(result.selected, (0, 1), result.data.preparation)
    assert distance == pytest.approx(expected, rel=0.03)
