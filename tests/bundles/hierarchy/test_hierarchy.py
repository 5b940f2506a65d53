"""Trees against SciPy, and against reference implementations of the definitions."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import BisectingKMeans
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

import mixsel
from support import build_run, get_note_fields, make_blobs, raises_code

ROWS = make_blobs(3, 5, 60, 3.0)[0]
LINKAGES = ["single", "complete", "average", "weighted", "centroid", "median", "ward"]


def run_search(procedure, rows=ROWS, k=3, weights=None, **search):
    options = {f"search.{name}": value for name, value in search.items()}
    return mixsel.select(rows, procedure, k=k, weights=weights, options=options)


def compute_lance_williams_heights(distances, alpha_i, alpha_j, beta, gamma):
    distances = squareform(distances)
    sizes = dict.fromkeys(range(len(ROWS)), 1)
    heights = []
    while len(sizes) > 1:
        pair = min(combinations(sizes, 2), key=lambda pair: distances[pair])
        i, j = sorted(pair, key=sizes.get, reverse=True)
        heights.append(height := distances[i, j])
        a, b = distances[[i, j]]
        distances[i] = distances[:, i] = (
            alpha_i * a + alpha_j * b + beta * height + gamma * abs(a - b)
        )
        sizes[i] += sizes.pop(j)
    return heights


def compute_diana_heights(distances, members):
    """The diameters of all clusters that DIANA splits."""
    if len(members) < 2:
        return []
    remaining = list(members)
    group = []
    while len(remaining) > 1:
        gains = distances[np.ix_(remaining, remaining)].sum(axis=1) / (len(remaining) - 1)
        gains -= distances[np.ix_(remaining, group)].mean(axis=1) if group else 0
        if gains.max() <= 0:
            break
        group.append(remaining.pop(gains.argmax()))
    diameter = distances[np.ix_(members, members)].max()
    return [
        diameter,
        *compute_diana_heights(distances, remaining),
        *compute_diana_heights(distances, group),
    ]


@pytest.mark.parametrize("linkage", LINKAGES)
def test_linkages_match_scipy(linkage):
    result = run_search("agglomerative", linkage=linkage)
    assert result.linkage == pytest.approx(hierarchy.linkage(ROWS, linkage))
    distortion = {"single": "contracting", "complete": "dilating", "ward": "dilating"}
    code = f"hierarchy.space_{distortion.get(linkage, 'conserving')}"
    assert get_note_fields(result, code) == {"linkage": linkage}


@pytest.mark.parametrize("linkage", LINKAGES)
def test_linkage_handles_duplicate_and_incomplete_rows(linkage):
    rows = np.vstack([ROWS[:9], np.full((1, 5), np.nan), ROWS, ROWS[:3]])
    actual = run_search("agglomerative", rows, linkage=linkage).linkage
    expected = hierarchy.linkage(np.delete(rows, 9, axis=0), linkage)
    assert hierarchy.is_valid_linkage(actual)
    assert hierarchy.cophenet(actual) == pytest.approx(hierarchy.cophenet(expected))


@pytest.mark.parametrize("linkage", ["single", "average"])
@pytest.mark.parametrize(("distance", "metric"), [("manhattan", "cityblock"), ("mahalanobis",) * 2])
def test_non_euclidean_linkages_match_scipy(linkage, distance, metric):
    keys = {"VI": np.linalg.inv(np.cov(ROWS.T, bias=True))} if distance == metric else {}
    expected = hierarchy.linkage(pdist(ROWS, metric, **keys), linkage)
    assert run_search("agglomerative", linkage=linkage, distance=distance).linkage == pytest.approx(
        expected
    )


def test_flexible_and_custom_coefficients_match_reference():
    flexible = run_search("agglomerative", linkage="flexible", beta=-0.4).linkage[:, 2]
    custom = run_search("agglomerative", linkage=[0.5, 0.5, 0.1, 0.2]).linkage[:, 2]
    median = run_search("agglomerative", linkage=[0.5, 0.5, -0.25, 0], squared=True).linkage
    assert flexible == pytest.approx(compute_lance_williams_heights(pdist(ROWS), 0.7, 0.7, -0.4, 0))
    assert custom == pytest.approx(compute_lance_williams_heights(pdist(ROWS), 0.5, 0.5, 0.1, 0.2))
    assert median == pytest.approx(hierarchy.linkage(ROWS, "median"))


@pytest.mark.parametrize("coefficients", [[0, 0, 0, 0], [-1, -1, 0, 0], [1e9, 1e9, 1e9, -1e9]])
def test_extreme_coefficients_give_valid_linkage(coefficients):
    assert hierarchy.is_valid_linkage(run_search("agglomerative", linkage=coefficients).linkage)


@pytest.mark.parametrize(
    ("procedure", "key"),
    [("agglomerative", "height"), ("divisive", "height"), ("mst", "threshold")],
)
def test_cut_at_height_matches_fcluster(procedure, key):
    height = run_search(procedure).linkage[-4:-2, 2].mean()
    result = run_search(procedure, k=None, **{key: height})
    expected = hierarchy.fcluster(result.linkage, height, "distance")
    assert result.n_clusters == 4
    assert adjusted_rand_score(result.labels, expected) == 1


def test_origin_records_merged_pair():
    path = run_search("agglomerative", k="1:6").path
    for finer, step in pairwise(path):
        i, j = step.origin.components
        assert (
            step.labels == np.where(finer.labels == j, i, finer.labels - (finer.labels > j))
        ).all()


def test_diana_matches_reference():
    expected = sorted(compute_diana_heights(squareform(pdist(ROWS)), list(range(len(ROWS)))))
    assert run_search("divisive").linkage[:, 2] == pytest.approx(expected)


def test_large_data_bisection_matches_scikit_learn():
    rows = make_blobs(5, 3, 6000, 12.0)[0]
    result = run_search("divisive", rows, k=None)
    reference = BisectingKMeans(5, n_init=5, random_state=0).fit(rows)
    assert get_note_fields(result, "hierarchy.bisecting_fallback")
    assert adjusted_rand_score(result.labels, reference.labels_) > 0.99


def test_inconsistency_matches_reference():
    tree = minimum_spanning_tree(squareform(pdist(ROWS))).tocoo()
    steps = shortest_path(tree, directed=False, unweighted=True)
    expected = []
    for i, j, length in zip(tree.row, tree.col, tree.data, strict=True):
        means = []
        for end, other in ((i, j), (j, i)):
            near = (steps[end] <= 2) & (steps[end] < steps[other])
            if (edges := near[tree.row] & near[tree.col]).any():
                means.append(tree.data[edges].mean())
        expected.append(length / max(means))
    assert run_search("mst", edges="inconsistent", depth=2).linkage[:, 2] == pytest.approx(
        sorted(expected)
    )


def test_mst_separates_rings_despite_outlier():
    rows, truth = make_circles(300, noise=0.02, factor=0.4, random_state=0)
    rows[truth.argmin()] = [2.5, 0]
    assert adjusted_rand_score(run_search("mst", rows, k=2).labels, truth) == 1
    assert run_search("mst", rows, k=2, smallest=0).partition.sizes == (299, 1)


def test_initialiser_matches_ward_cut():
    data, ctx = build_run(ROWS, scale="none")
    start = ctx.part("initialiser", "hierarchical")(data, ctx.families[0], 4, ctx)
    sizes = np.bincount(hierarchy.fcluster(hierarchy.ward(ROWS), 4, "maxclust"))[1:]
    assert sorted(start.weights * len(ROWS)) == pytest.approx(sorted(sizes))


@pytest.mark.parametrize(
    ("procedure", "search"), [("agglomerative", {}), ("mst", {}), ("divisive", {"method": "diana"})]
)
def test_row_limit_raises_error(procedure, search):
    with raises_code("hierarchy.too_many_rows", row_count=20_001) as caught:
        run_search(procedure, make_blobs(n=20_001)[0], **search)
    assert "kmeans" in str(caught.value)


@pytest.mark.parametrize(
    ("procedure", "search", "code"),
    [
        ("agglomerative", {"distance": "manhattan"}, "non_euclidean_distance"),
        ("agglomerative", {"linkage": [0.5, 0.5]}, "coefficient_count"),
        ("divisive", {"method": "bisecting", "height": 1}, "height_without_tree"),
        ("mst", {"smallest": 40}, "min_size_too_large"),
    ],
)
def test_invalid_options_raise_coded_error(procedure, search, code):
    with raises_code(f"hierarchy.{code}"):
        run_search(procedure, **search)


def test_misspelt_linkage_suggests_nearest_name():
    with pytest.raises(mixsel.MixselError, match="Did you mean 'ward'"):
        run_search("agglomerative", linkage="wart")
