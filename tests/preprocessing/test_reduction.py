"""The reduction of wide tables, and the results in the input columns."""

import json

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

import mixsel
from mixsel.config.procedures import resolve_procedure
from mixsel.model import Table
from mixsel.preprocessing import principal_axes
from mixsel.preprocessing.pipeline import prepare_dataset
from support import get_note_fields, raises_code

RNG = np.random.default_rng(0)
LABELS = np.arange(90) % 3
ROWS = RNG.normal(size=(90, 200)) + RNG.normal(size=(3, 200))[LABELS] + 50


def make_factor_rows(n=300, d=80, rank=4):
    rng = np.random.default_rng(1)
    return rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d)) + rng.normal(size=(n, d))


def make_table(values):
    return Table(values=values, columns=tuple(f"x{j}" for j in range(values.shape[1])))


def fit_projection(values, transform=None):
    prepared = prepare_dataset(make_table(values), resolve_procedure("wide"), transform)
    return prepared.summary.preparation.projection


def compute_scores(values):
    return fit_projection(values).project_table(make_table(values))


@pytest.fixture(scope="module")
def result():
    return mixsel.select(ROWS, "kmeans", k=3, options={"preprocessors": ["reduction", "scaling"]})


def test_scores_equal_principal_components_of_true_rank():
    rows = make_factor_rows()
    expected = PCA(4, svd_solver="full").fit_transform(rows)
    scores = compute_scores(rows)
    np.testing.assert_allclose(np.abs(scores - scores.mean(axis=0)), np.abs(expected), atol=1e-3)


def test_iterative_solver_finds_same_subspace(monkeypatch):
    rows = make_factor_rows()
    exact = fit_projection(rows).matrix
    monkeypatch.setattr(principal_axes, "MAX_EXACT_SIZE", 10)
    assert subspace_angles(fit_projection(rows).matrix, exact).max() < 0.01


def test_scores_ignore_row_order():
    order = np.random.default_rng(0).permutation(len(ROWS))
    np.testing.assert_allclose(compute_scores(ROWS[order]), compute_scores(ROWS)[order], atol=1e-6)


def test_sparse_counts_give_scores_of_dense_counts():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(size=300) + rng.normal(size=(3, 300)) - 2)
    counts = rng.poisson(rates[LABELS] * rng.uniform(1, 3, (90, 1))).astype(float)
    projection = fit_projection(sparse.csr_array(counts))
    assert projection.normalisation == "counts"
    scores = projection.project_table(make_table(sparse.csr_array(counts)))
    np.testing.assert_allclose(scores, compute_scores(counts), atol=1e-2)
    np.testing.assert_allclose(projection.project_table(make_table(3 * counts)), scores, atol=1e-6)
    with raises_code("preprocessing.sparse_transform", transform="log"):
        fit_projection(sparse.csr_array(counts), "log")


def test_unit_rows_are_directions_and_pixels_are_not_counts():
    directions = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    scaled_scores = fit_projection(directions).project_table(make_table(ROWS))
    np.testing.assert_allclose(scaled_scores, compute_scores(directions), atol=1e-8)
    assert fit_projection((100 * (ROWS - 50)).clip(0, 100).round()).normalisation == "none"


def test_columns_in_different_units_are_standardised():
    rows = make_factor_rows()
    scores = compute_scores(rows * np.geomspace(1e-3, 1e3, rows.shape[1]))
    expected = PCA(4).fit_transform(rows / rows.std(axis=0))
    assert subspace_angles(scores[:, :4], expected).max() < 0.01


def test_incomplete_row_gets_least_squares_scores():
    rows = make_factor_rows()
    projection = fit_projection(rows)
    incomplete = rows[:6].copy()
    incomplete[:, 40:] = np.nan
    incomplete[0] = np.nan
    scores = projection.project_table(make_table(incomplete))
    deviations = (rows[1:6] - projection.offset)[:, :40]
    expected = np.linalg.lstsq(projection.matrix[:40], deviations.T)[0].T
    assert np.isnan(scores[0]).all()
    np.testing.assert_allclose(scores[1:], expected, atol=0.5)


def test_results_are_in_input_columns_after_loading(result, tmp_path):
    result.save(tmp_path / "result.json")
    loaded = mixsel.load(tmp_path / "result.json")
    means = [ROWS[result.labels == j].mean(axis=0) for j in range(3)]
    deviations = (ROWS - np.array(means)[result.labels]).std(axis=0)
    assert get_note_fields(result, "preprocessing.reduced") == {"columns": 200, "count": 2}
    for fit in (result, loaded):
        assert len(fit.columns) == len(fit.column_relevance) == 200
        assert fit.covariances.shape == (3, 2, 2)
        np.testing.assert_allclose(fit.means, means)
        np.testing.assert_allclose(fit.column_deviations, deviations)
        np.testing.assert_array_equal(fit.predict(ROWS), result.labels)
        np.testing.assert_array_equal(fit.transform(ROWS), result.transform(ROWS))
    rows, clusters = loaded.sample(3000)
    np.testing.assert_allclose(rows[clusters == 0].mean(axis=0), means[0], atol=0.5)


def test_impute_fills_input_columns(result):
    incomplete = ROWS.copy()
    incomplete[:, :20] = np.nan
    imputed = result.impute(incomplete)
    np.testing.assert_array_equal(imputed[:, 20:], ROWS[:, 20:])
    assert (imputed - ROWS)[:, :20].std() < 1.05  # the noise has standard deviation 1


@pytest.mark.parametrize(("row_count", "outlier_scale"), [(2, 1), (3, 1), (12, 1), (12, 30)])
def test_saved_vectors_do_not_span_any_row(row_count, outlier_scale):
    rows = np.random.default_rng(0).normal(size=(row_count, 400))
    rows[0] *= outlier_scale
    result = mixsel.select(rows, "kmeans", k=2, options={"preprocessors": ["reduction", "scaling"]})
    document = json.loads(json.dumps(result.to_dict()))
    projection = document["data"]["preparation"]["projection"]
    vectors = [projection["offset"], *projection["loadings"], *document["selected"]["means"]]
    basis = np.column_stack([*vectors, projection["matrix"]])
    errors = rows.T - basis @ np.linalg.lstsq(basis, rows.T)[0]
    assert errors.std(axis=0).min() > 0.4


def test_requested_k_keeps_only_tall_table_exact():
    rows = make_factor_rows(150, 120)
    assert len(mixsel.select(rows, "kmeans", k=1).model_columns) == 120
    assert len(mixsel.select(rows[:100], "kmeans", k=1).model_columns) == 4
