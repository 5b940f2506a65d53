"""Figures, checked through the artists on their axes."""

import warnings
from itertools import pairwise

import matplotlib
import numpy as np
import polars as pl
import pytest
from attrs import evolve
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import mixsel
from mixsel.cli.outputs import FIGURE_KINDS
from mixsel.model import ColumnSchema
from mixsel.model.naming import Naming
from mixsel.report.document import get_plain_text
from mixsel.report.palette import COLOURS, colour
from mixsel.report.plots.figures import build_figure, draw_box_plot, plot, write_plot
from mixsel.report.plots.kinds import PANEL_SIZES, list_overview_kinds
from mixsel.report.plots.panels import PANELS
from mixsel.report.plots.path_animation import render_path_animation
from mixsel.report.plots.projection import project_data
from mixsel.report.plots.sampling import JITTER, encode_features
from mixsel.report.plots.style import render_figure
from mixsel.report.plots.text_plots import draw_tree
from mixsel.report.plots.tree import Node, Tree, build_tree
from mixsel.report.stages import track_components
from support import EXAMPLES, make_blobs, raises_code

matplotlib.use("agg")


@pytest.fixture(scope="module")
def result():
    rows = make_blobs(3, n=240)[0] * [1, 50]
    return mixsel.select(rows, "em", k="1:4", options={"families": ["VVV", "EEI"]})


@pytest.fixture(scope="module")
def descent():
    return mixsel.select(make_blobs(4, n=120)[0], "procedure-a").take(4)


@pytest.fixture
def binary_result(binary_plugin):
    return mixsel.select(
        EXAMPLES / "mixsel-binary/symptoms.csv", "binary", k="2:4", options={"search.starts": 1}
    )


def draw_kind(result, kind, **options):
    return plot(result, kind, Figure().add_subplot(), **options)


@pytest.mark.parametrize("family", ["VVV", "t-VVV"])
def test_ellipse_covers_90_percent(family):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(8000, 2)) @ [[3, 1], [0, 0.5]]
    if family == "t-VVV":
        rows /= np.sqrt(rng.chisquare(4, (8000, 1)) / 4)
    result = mixsel.select(rows, "em", k=1, options={"families": [family]})
    (ellipse,) = draw_kind(result, "clusters").patches
    assert Path(ellipse.get_xy()).contains_points(rows).mean() == pytest.approx(0.9, abs=0.012)


def test_transformed_axis_uses_original_units():
    rows = np.exp(make_blobs(2, n=2000)[0])
    result = mixsel.select(rows, "em", k=2, transform="log")
    ax = draw_kind(result, "clusters")
    inside = sum(Path(patch.get_xy()).contains_points(rows) for patch in ax.patches)
    assert inside.mean() == pytest.approx(0.9, abs=0.02)
    low, middle, high = ax.transData.transform([[1, 1], [10, 10], [100, 100]])
    assert np.allclose(middle - low, high - middle)


def test_cluster_colours_are_consistent(result):
    ax = draw_kind(result, "clusters")
    for j, points in enumerate(ax.collections[:3]):
        assert to_hex(points.get_facecolor()[0]) == colour(j)
        assert (result.predict(np.array(points.get_offsets())) == j).all()
    assert [line.get_color() for line in draw_kind(result, "profile").lines[:3]] == list(
        COLOURS[:3]
    )
    for patch in draw_kind(result, "descent", k=3)[0].patches:
        centre = patch.get_xy().mean(axis=0, keepdims=True)
        assert to_hex(patch.get_edgecolor()) == colour(result.predict(centre)[0])


@pytest.mark.parametrize(
    "colour_matrix",
    [  # Machado, Oliveira & Fernandes (2009), at full severity
        np.eye(3),
        [[0.1523, 1.0526, -0.2049], [0.1145, 0.7863, 0.0992], [-0.0039, -0.0481, 1.0520]],
        [[0.3673, 0.8606, -0.2280], [0.2801, 0.6725, 0.0474], [-0.0118, 0.0429, 0.9689]],
        [[1.2555, -0.0767, -0.1788], [-0.0784, 0.9308, 0.1476], [0.0047, 0.6914, 0.3039]],
    ],
    ids=["typical", "protanopia", "deuteranopia", "tritanopia"],
)
def test_palette_is_colour_blind_safe(colour_matrix):
    rgb = np.array(list(map(to_rgb, COLOURS)))
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    to_xyz = np.array(
        [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
    )
    x, y, z = np.cbrt(
        (linear @ np.transpose(colour_matrix)).clip(0, 1) @ to_xyz.T / to_xyz.sum(1)
    ).T
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    distances = np.linalg.norm(lab[:, None] - lab, axis=2)
    assert distances[np.triu_indices(len(lab), 1)].min() > 15


def test_projection_matches_lda():
    rows, labels = make_blobs(3, d=6, n=600)
    rows = rows @ np.random.default_rng(1).normal(size=(6, 6))
    result = mixsel.select(rows, "em", k=3, options={"scale": "none"}, start=labels)
    data = project_data(result, 600)
    rows = result.data.preparation.restore(data.sample.block.rows)
    scores = LinearDiscriminantAnalysis().fit_transform(rows, data.clusters)
    assert np.abs(np.diag(np.corrcoef(data.points.T, scores.T), 2)).min() > 0.999


def test_single_cluster_projection_matches_pca():
    rows = np.random.default_rng(0).normal(size=(300, 4)) @ np.triu(np.ones((4, 4)))
    data = project_data(mixsel.select(rows, "em", k=1), 300)
    standard = (
        data.sample.block.rows - data.sample.block.rows.mean(0)
    ) / data.sample.block.rows.std(0)
    scores = np.linalg.svd(standard, full_matrices=False)[0][:, :2]
    assert np.abs(np.diag(np.corrcoef(data.points.T, scores.T), 2)).min() > 0.999


def test_density_and_histogram_have_equal_area():
    rows = np.round(make_blobs(2, d=1, n=1000)[0][:, 0], 1)
    ax = draw_kind(mixsel.select(rows, "em", k=2), "clusters")
    counts, edges, _ = ax.patches[-1].get_data()
    x, y = ax.lines[2].get_data()
    assert np.allclose(counts, np.histogram(rows, edges)[0])
    assert np.trapezoid(y, x) / (edges[1] - edges[0]) == pytest.approx(1000, rel=0.01)


def test_criteria_are_drawn_by_family(result):
    lines = {
        line.get_label(): line for line in draw_kind(result, "criteria", criterion="aic").lines
    }
    for family in ("VVV", "EEI"):
        expected = [step.criteria["aic"] for step in result.path if step.family == family]
        assert np.allclose(lines[family].get_ydata(), expected)
    assert lines["selected"].get_xydata().tolist() == [[3, result.criteria["aic"]]]


def test_profiles_standardise_only_mixed_scales(result):
    raw = draw_kind(result, "profile", standardise=False)
    assert np.allclose([line.get_ydata() for line in raw.lines], result.means)
    rows = result.table.values
    lines = draw_kind(result, "profile").lines[:3]
    expected = (result.means - rows.mean(0)) / rows.std(0)
    assert np.allclose([line.get_ydata() for line in lines], expected, atol=1e-3)
    rescaled = mixsel.select(rows / rows.std(0), "em", k=3)
    assert draw_kind(rescaled, "profile").get_ylabel() == "mean"


def test_profiles_show_bootstrap_intervals(result):
    resampled = result.bootstrap(19, test=False, threads=1)
    statistics = resampled.extras["selected_bootstrap"]["means"]
    bars = draw_kind(resampled, "profile", standardise=False).collections[1].get_segments()
    assert np.allclose(np.array(bars)[:, :, 1].T, [statistics["low"][1], statistics["high"][1]])


def test_descent_panels_surround_selected_k(descent):
    axes = draw_kind(descent, "descent")
    ks = [len(ax.patches) for ax in axes]
    assert (ks[0], ks[-5:]) == (29, [6, 5, 4, 3, 2])
    assert axes[-3].get_title() == "k = 4, selected"


def test_dendrogram_heights_match_linkage():
    result = mixsel.select(make_blobs(3, n=60)[0], "agglomerative")
    ax = draw_kind(result, "dendrogram", leaves=10)
    assert np.allclose(
        np.unique([line.get_ydata() for line in ax.lines])[1:], result.linkage[-9:, 2]
    )
    assert sum(int(label.get_text()) for label in ax.get_xticklabels()) == 60


def test_box_positions_equal_k():
    ax = draw_box_plot(Figure().add_subplot(), {5: [1, 2, 9, np.nan], 2: [4, 6], 3: []}, "BIC")
    medians = [line.get_xydata().mean(0).tolist() for line in ax.lines if line.get_lw() == 1.4]
    assert np.allclose(medians, [[2, 5], [5, 2]])


@pytest.mark.parametrize(
    ("suffix", "signature"), [(".png", b"\x89PNG"), (".svg", b"<?xml"), (".PDF", b"%PDF")]
)
def test_files_are_reproducible(result, tmp_path, suffix, signature):
    for name in "ab":
        write_plot(result, tmp_path / f"{name}{suffix}", "clusters")
    a, b = (path.read_bytes() for path in tmp_path.iterdir())
    assert a.startswith(signature)
    assert a == b


def test_every_kind_draws_loaded_result(result, tmp_path):
    result.save(tmp_path / "r.json")
    loaded = mixsel.load(tmp_path / "r.json")
    assert tuple(PANELS) == tuple(PANEL_SIZES) == FIGURE_KINDS
    assert all(ax.has_data() for kind in PANELS for ax in build_figure(loaded, kind).axes)


def test_plot_uses_pyplot_and_preserves_rc_params(result):
    from matplotlib import pyplot

    before = dict(matplotlib.rcParams)
    assert result.plot().figure is pyplot.gcf()
    pyplot.close()
    assert dict(matplotlib.rcParams) == before


def test_column_names_are_not_parsed_as_math():
    names = [r"$\frac{$ and $", "a_b^c\x07"]
    ax = draw_kind(
        mixsel.select(pl.DataFrame(make_blobs(2)[0], schema=names), "em", k=2), "profile"
    )
    ax.figure.draw_without_rendering()  # the first name is invalid mathtext
    assert [label.get_text() for label in ax.get_xticklabels()] == [names[0], r"a_b^c\x07"]


def test_japanese_labels_use_fallback_font():
    if not any("CJK" in font.name for font in matplotlib.font_manager.fontManager.ttflist):
        pytest.skip("no Japanese font is installed")
    result = mixsel.select(pl.DataFrame(make_blobs(2)[0], schema=["身長", "体重"]), "em", k=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # matplotlib warns of each missing glyph
        draw_kind(result, "clusters").figure.draw_without_rendering()
        assert b"NotoSansCJK" in render_figure(build_figure(result, "profile"), "pdf")


@pytest.mark.parametrize(
    ("kind", "options", "code", "fields"),
    [
        ("cluster", {}, "plots.unknown_kind", {"hint": "Did you mean 'clusters'?"}),
        ("clusters", {"column": "x1"}, "plots.unknown_option", {"hint": "Did you mean 'columns'?"}),
        ("clusters", {"columns": ["x1", "x3"]}, "plots.unknown_column", {"column": "x3"}),
        ("clusters", {"columns": "x1"}, "plots.column_count", {"columns": "x1"}),
        ("criteria", {"criterion": "icl"}, "plots.unknown_criterion", {"criterion": "icl"}),
        ("descent", {"k": 9}, "plots.panel_count", {"available": "1 to 4"}),
        ("profile", {"summary": "rates"}, "plots.unknown_summary", {"summary": "rates"}),
    ],
)
def test_invalid_options_raise(result, kind, options, code, fields):
    with raises_code(code, **fields):
        draw_kind(result, kind, **options)


@pytest.mark.parametrize("factor", [1e200, 1e-200])
def test_variance_overflow_raises(factor):
    result = mixsel.select(make_blobs(3, 2)[0] * [1, factor], "em", k=3)
    with raises_code("plots.values_out_of_range"):
        project_data(result, 10)


def test_component_ids_persist_along_chain(descent):
    stages = track_components(descent)
    assert next(stage.ids for stage in stages if stage.k == 4) == descent.partition.clusters
    for coarse, fine in pairwise(stages):
        assert set(coarse.pair) == {fine.ids[j] for j in coarse.step.origin.components}
        assert set(fine.ids) - set(coarse.ids) == {coarse.pair[1]}
        for j in set(coarse.ids) - set(coarse.pair):  # procedure A moves no other component
            a, b = (stage.step.mixture["means"][stage.ids.index(j)] for stage in (coarse, fine))
            assert np.allclose(a, b)


def test_merge_tree_follows_chain(descent):
    tree = build_tree(descent, 8)
    expected = {step.origin.measure for step in descent.path if step.n_components < 4}
    assert tree.subtitle == "the path's merges"
    assert {node.measure for node in tree.root.list_merges()} == expected


def test_merge_tree_without_chain_matches_single_linkage(result):
    tree = build_tree(result, 8)
    pooled = np.tensordot(result.weights, result.covariances, 1)
    expected = hierarchy.single(pdist(result.means, "mahalanobis", VI=np.linalg.inv(pooled)))
    assert tree.subtitle == "by closeness"
    assert np.allclose(sorted(node.height for node in tree.root.list_merges()), expected[:, 2])


def test_row_tree_is_top_of_linkage(tmp_path):
    rows, labels = make_blobs(3, n=90)
    fitted = mixsel.select(rows[(labels < 1) | (np.arange(90) > 20 * labels)], "agglomerative")
    fitted.save(tmp_path / "r.json")
    sizes = np.bincount(hierarchy.fcluster(fitted.linkage, 8, "maxclust"))[1:]
    for result in (fitted, mixsel.load(tmp_path / "r.json")):
        root = build_tree(result, 8).root
        leaves = root.list_leaves()
        assert sorted(leaf.size for leaf in leaves) == sorted(sizes)
        heights = sorted(node.height for node in root.list_merges())
        assert np.allclose(heights, fitted.linkage[-7:, 2])
        totals = [sum(leaf.size for leaf in leaves if leaf.clusters == {j}) for j in range(3)]
        assert totals == list(fitted.partition.sizes)
        assert "Dendrogram" in result.report()


def test_text_tree_is_to_scale():
    a, b, c = (Node(1, frozenset([j])) for j in range(3))
    root = Node(3, frozenset(range(3)), 8, 8, (Node(2, frozenset([0, 1]), 4, 4, (a, b)), c))
    lines = draw_tree(Tree(root, "", "", "height", Naming()), 18)
    assert [get_plain_text(line).rstrip() for line in lines] == [
        "● 0 ────┬───┐",
        "● 1 ────┘   │ 4.00",
        "● 2 ────────┘ 8.00",
        "            height",
    ]


def test_every_kind_draws_without_moments(binary_result):
    with raises_code("matrix.no_means"):
        build_figure(binary_result, "heatmap")
    kinds = [kind for kind in PANELS if kind != "heatmap"]
    axes = [ax for kind in kinds for ax in build_figure(binary_result, kind).axes]
    assert all(ax.lines or ax.collections for ax in axes)
    assert not any(ax.patches for ax in axes)
    assert render_path_animation(binary_result).count("<g class=frame") == 3
    assert "discriminant 1" in binary_result.report()


def test_jittered_points_reproduce_every_row(binary_result):
    ax = draw_kind(binary_result, "clusters", columns=["fever", "cough"])
    for j, collection in enumerate(ax.collections[:3]):
        points = np.array(collection.get_offsets())
        expected = binary_result.table.values[binary_result.labels == j, :2]
        assert sorted(points.round().tolist()) == sorted(expected.tolist())
        assert 0.9 * JITTER < np.abs(points - points.round()).max() <= JITTER


def test_projection_without_moments_matches_lda(binary_result):
    data = project_data(binary_result, 5000)
    preparation = binary_result.data.preparation
    features, _ = encode_features(data.sample.block.rows, data.clusters, preparation, one_hot=True)
    scores = LinearDiscriminantAnalysis().fit_transform(features, data.clusters)
    assert np.abs(np.diag(np.corrcoef(data.points.T, scores.T), 2)).min() > 0.999


def test_nominal_levels_are_one_hot_encoded(result):
    schema = (ColumnSchema(name="x1", type="nominal"),)
    preparation = evolve(result.data.preparation, schema=schema)
    rows = np.array([[0], [1], [2], [np.nan]])
    features, columns = encode_features(rows, np.array([0, 0, 1, 1]), preparation, one_hot=True)
    assert columns == ["x1"] * 3
    assert np.array_equal(features.round(), np.eye(3)[[0, 1, 2, 2]])


def test_profiles_without_moments_show_summary_and_intervals(binary_result):
    resampled = binary_result.bootstrap(19, test=False, threads=1)
    statistics = resampled.extras["selected_bootstrap"]["probabilities"]
    ax = draw_kind(resampled, "profile")
    probabilities = binary_result.parameters["probabilities"]
    assert np.allclose([line.get_ydata() for line in ax.lines], probabilities)
    assert tuple(label.get_text() for label in ax.get_xticklabels()) == binary_result.columns
    bars = np.array(ax.collections[1].get_segments())
    assert np.allclose(bars[:, :, 1].T, [statistics["low"][1], statistics["high"][1]])
    ax = draw_kind(binary_result, "profile", columns=["rash", "fever"])
    assert np.allclose([line.get_ydata() for line in ax.lines], probabilities[:, [5, 0]])


def test_one_column_without_moments_gets_histogram(binary_plugin):
    result = mixsel.select(np.repeat([0.0, 1.0], [30, 70]), "binary", k=1)
    ax = draw_kind(result, "clusters")
    counts = ax.patches[0].get_data().values
    assert np.allclose(counts[counts > 0], [30, 70])
    assert not ax.lines
    assert "Histogram" in result.report()
    assert "nan" not in result._repr_html_()


def test_kinds_that_need_rows_or_moments_are_omitted(binary_result):
    result = binary_result.drop_rows()
    assert list_overview_kinds(result) == ["criteria", "profile"]
    assert len(build_figure(result, "summary").axes) == 2
    assert render_path_animation(result) == ""
    for kind in ("clusters", "descent"):
        with raises_code("plots.needs_rows", kind=kind, family="bernoulli"):
            build_figure(result, kind)
    with raises_code("plots.no_distances"):
        build_figure(result, "dendrogram")
    with raises_code("model.no_moments"):
        build_figure(result, "profile", standardise=True)
