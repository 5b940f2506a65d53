"""The product family against densities from SciPy, and against equivalent single families."""

import numpy as np
import pytest
from scipy import stats

import mixsel
from support import make_blobs, raises_code

pytestmark = pytest.mark.usefixtures("binary_plugin")

BLOCKS = {
    "measures": {"family": "VVV", "columns": ["x", "y"]},
    "items": {"family": "bernoulli", "columns": ["q*"]},
    "noise": {"family": "VVI", "shared": True},
}


def fit_product(data, blocks, **keywords):
    options = {"families": [{"use": "product", "blocks": blocks}], "search.fitter.tolerance": 1e-10}
    return mixsel.select(data, "em", options=options, **keywords)


def make_mixed_columns(missing_share=0.0):
    rng = np.random.default_rng(0)
    rows, labels = make_blobs(2, 2, 400, separation=3)
    items = rng.random((400, 3)) < np.array([[0.1], [0.9]])[labels]
    values = np.column_stack([rows * [1, 100], items, rng.normal(50, 9, 400)])
    values[:, :5][rng.random((400, 5)) < missing_share] = np.nan
    return dict(zip(["x", "y", "q1", "q2", "q3", "z"], values.T, strict=True)), labels


def test_product_of_single_columns_equals_diagonal_family():
    rows = make_blobs(2, 2, separation=4)[0]
    rows[::7, 0] = np.nan
    product = fit_product(rows, {"a": {"columns": ["x1"]}, "b": {}}, k=2)
    diagonal = mixsel.select(rows, "em", k=2, family="VVI")
    assert product.n_parameters == diagonal.n_parameters
    assert product.log_likelihood == pytest.approx(diagonal.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(product.parameters["b.means"][:, 0], diagonal.means[:, 1], atol=1e-2)


def test_mixed_likelihood_matches_scipy():
    columns, labels = make_mixed_columns()
    result = fit_product(columns, BLOCKS, k="1:3", columns=list(columns), truth=labels)
    values = np.column_stack(list(columns.values()))
    fitted = result.parameters
    densities = sum(
        fitted["weights"][j]
        * stats.multivariate_normal(
            fitted["measures.means"][j], fitted["measures.covariances"][j]
        ).pdf(values[:, :2])
        * stats.bernoulli(fitted["items.probabilities"][j]).pmf(values[:, 2:5]).prod(axis=1)
        for j in range(2)
    )
    noise = stats.norm(values[:, 5].mean(), values[:, 5].std()).logpdf(values[:, 5])
    assert result.n_clusters == 2
    assert result.log_likelihood == pytest.approx((np.log(densities) + noise).sum())
    assert result.n_parameters == 1 + 2 * (5 + 3) + 2
    assert result.agreement.adjusted_rand > 0.9
    types = [column.type for column in result.data.preparation.schema]
    assert types == ["continuous"] * 2 + ["nominal"] * 3 + ["continuous"]


def test_incomplete_fit_saves_reports_and_bootstraps(tmp_path):
    columns, _ = make_mixed_columns(missing_share=0.15)
    result = fit_product(columns, BLOCKS, k=2, columns=list(columns)).bootstrap(19, test=False)
    result.save(tmp_path / "fit.json")
    loaded = mixsel.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.predict(columns), result.labels)
    assert result.outliers.sum() == 0
    assert "q2" in loaded.report()
    intervals = loaded.extras["selected_bootstrap"]["items.probabilities"]
    np.testing.assert_allclose(intervals["estimate"], result.parameters["items.probabilities"])


@pytest.mark.parametrize(
    ("blocks", "code"),
    [
        ({"a": {"columns": ["x1"]}}, "product.unassigned_column"),
        ({"a": {"columns": ["x9"]}, "b": {}}, "product.unmatched_pattern"),
        ({"a": {"family": "bernoulli", "columns": ["x1"]}, "b": {}}, "model.unsupported_value"),
        ({"a": {"family": {"use": "VVV", "noise": True}}}, "product.not_composable"),
    ],
)
def test_invalid_blocks_are_refused(blocks, code):
    with raises_code(code):
        fit_product(make_blobs()[0], blocks, k=2)
