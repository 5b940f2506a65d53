"""The groupings ridgeline and entropy."""

import numpy as np
import pytest
from scipy import stats

import mixsel
from mixsel_plugins.gaussian import Normal
from mixsel_plugins.groupings.entropy import find_elbow, iter_entropy_merges
from mixsel_plugins.groupings.ridgeline import iter_ratios
from support import get_note_fields, make_blobs

for_both_groupings = pytest.mark.parametrize("grouping", ["ridgeline", "entropy"])


def select_model(rows, grouping, k=range(1, 8)):
    options = {"grouping": grouping, "families": ["VVV"], "search.starts": 15}
    return mixsel.select(rows, "lpa", k=k, options=options)


def make_crosses():
    arms = np.tile([[3, 0.3], [0.3, 3]], (300, 1))
    labels = np.arange(600) // 300
    return np.random.default_rng(0).normal(size=(600, 2)) * arms + 12 * labels[:, None], labels


@pytest.mark.parametrize("seed", range(6))
def test_ridgeline_ratio_matches_density(seed):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet([4, 4])
    means = rng.normal(0, 2, (2, 3))
    roots = rng.normal(size=(2, 3, 5))
    covariances = roots @ roots.swapaxes(1, 2) / 4
    a, b = np.linalg.inv(covariances)
    ridge = [
        np.linalg.solve((1 - t) * a + t * b, (1 - t) * a @ means[0] + t * b @ means[1])
        for t in np.linspace(0, 1, 2001)
    ]
    components = zip(weights, means, covariances, strict=True)
    f = np.pad(sum(w * stats.multivariate_normal(m, c).pdf(ridge) for w, m, c in components), 1)
    peaks = np.flatnonzero((f[1:-1] > f[:-2]) & (f[1:-1] > f[2:])) + 1
    expected = f[peaks[0] : peaks[-1] + 1].min() / f[peaks].min()
    (ratio,) = iter_ratios(Normal().from_moments(weights, means, covariances), np.array([[0, 1]]))
    assert ratio == pytest.approx(expected, rel=0.01)


def test_entropy_gains_sum_to_total_and_largest_is_first():
    p = np.random.default_rng(0).dirichlet([0.2, 1, 1, 0.3], 50)
    merges = list(iter_entropy_merges(p, np.ones(50), min_overlap=0))
    assert merges[0][0] == (1, 2)
    assert sum(score.gain for _, score in merges) == pytest.approx(stats.entropy(p, axis=1).sum())
    assert find_elbow(np.array([60.0, 50, 3, 2, 1])) == 2


@for_both_groupings
def test_crossed_components_are_one_cluster(grouping, tmp_path):
    rows, labels = make_crosses()
    result = select_model(rows, grouping)
    assert (result.n_components, result.n_clusters) == (4, 2)
    assert np.mean(result.labels == labels) in (0, 1)
    result.take(3).save(tmp_path / "three.json")
    assert mixsel.load(tmp_path / "three.json").take(4).n_clusters == 2


@for_both_groupings
def test_fixed_k_is_kept_and_indistinct_pairs_are_noted(grouping):
    result = select_model(make_crosses()[0], grouping, k=4)
    assert result.n_clusters == 4
    assert get_note_fields(result, "engine.pairs_not_distinct")


@for_both_groupings
def test_separated_clusters_stay_and_skewed_population_is_joined(grouping):
    assert select_model(make_blobs(k=4, separation=6)[0], grouping).n_clusters == 4
    result = select_model(np.random.default_rng(0).lognormal(0, 0.5, (600, 2)), grouping)
    assert result.n_components > result.n_clusters == 1


@for_both_groupings
@pytest.mark.parametrize("name", ["baudry_ex4_1", "baudry_ex4_2"])
def test_baudry_examples_have_four_clusters(grouping, name, shared_data):
    result = select_model(shared_data / f"{name}.csv", grouping)
    assert result.n_components > result.n_clusters == 4
