"""Reports of a table that was reduced to principal components."""

import itertools
import re

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import mixsel
from mixsel.report.plots.axis import build_discriminant_axes, project_rows
from mixsel.report.plots.figures import build_figure
from mixsel.report.plots.separating_plane import build_separating_axes
from mixsel.report.renderers.html import render_html
from mixsel.report.sections.assembly import build_report

CLASSES = np.repeat(range(4), [45, 40, 35, 30])
IS_MARKER = np.arange(2000) // 20 == CLASSES[:, None]
ROWS = np.random.default_rng(0).normal(size=IS_MARKER.shape) + 5 * IS_MARKER


@pytest.fixture(scope="module")
def result():
    return mixsel.select(ROWS, "wide", k=4, threads=1)


def test_typical_rows_are_nearest_to_the_centres(result):
    scores = result.transform(ROWS)
    for cluster, positions in enumerate(result.find_typical_rows(3)):
        assert (CLASSES[positions] == cluster).all()
        distances = np.linalg.norm(scores - scores[cluster == CLASSES].mean(axis=0), axis=1)
        assert distances[positions].max() < np.median(distances[cluster == CLASSES])


def test_heatmap_shows_z_scores_of_markers(result):
    ax = build_figure(result, "heatmap").axes[0]
    indices = [int(label.get_text()[1:]) - 1 for label in ax.get_xticklabels()]
    assert [key for key, _ in itertools.groupby(j // 20 for j in indices)] == [0, 1, 2, 3]
    z_scores = ((ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0))[:, indices]
    expected = [z_scores[cluster == CLASSES].mean(axis=0) for cluster in range(4)]
    np.testing.assert_allclose(ax.collections[0].get_array(), expected, atol=0.02)


def test_profile_shows_means_of_input_columns(result):
    ax = build_figure(result, "profile", columns=["x1", "x21"], standardise=False).axes[0]
    expected = [ROWS[cluster == CLASSES][:, [0, 20]].mean(axis=0) for cluster in range(4)]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected)


def test_detailed_report_names_few_columns(result):
    blocks = [block for block in build_report(result, True) if not hasattr(block, "draw_html")]
    assert 20 < len(set(re.findall(r"\bx\d+\b", render_html(blocks)))) < 150


def test_separating_axes_show_clusters_that_discriminants_superimpose():
    means = np.array([[30, 0, 0], [0, 30, 0], [0, 0, 4], [0, 0, -4]], dtype=float)
    moments = (np.full(4, 0.25), means, np.tile(np.eye(3), (4, 1, 1)))
    assert pdist(project_rows(build_discriminant_axes(moments, "abc"), means)).min() < 0.01
    assert pdist(project_rows(build_separating_axes(moments), means)).min() > 7
