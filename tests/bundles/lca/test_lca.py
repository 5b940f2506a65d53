"""Latent class analysis against poLCA's figures, SciPy and numerical derivatives."""

import os
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import mixsel
from mixsel.analysis.anonymisation import anonymise_result
from mixsel.report.plots.figures import build_figure
from support import get_note_fields

RATES = np.array([[8, 8, 7, 2, 3], [2, 3, 2, 7, 8]]) / 10
POLCA_FITS = {
    "carcinoma": {2: (-317.2568, 15, 62.365), 3: (-293.705, 23, 15.262), 4: (-289.2858, 31, 6.423)},
    "values": {1: (-543.6498, 4, 81.084), 2: (-504.4677, 9, 2.72), 3: (-503.3011, 14, 0.387)},
    "election": {3: (-21311.5357, 110, None)},
}


@pytest.fixture(scope="module")
def answers():
    rng = np.random.default_rng(0)
    return (rng.random((500, 5)) < RATES[1 * (rng.random(500) < 0.35)]).astype(int)


@pytest.fixture(scope="module")
def result(answers):
    return mixsel.select(np.where(answers, "yes", "no"), "lca", k="1:3")


def compute_masses(patterns, weights, rates):
    return np.where(patterns[:, None], rates, 1 - rates).prod(axis=2) @ weights


def get_rates(result):
    return np.column_stack([item[:, 1] for item in result.item_probabilities.values()])


@pytest.mark.parametrize("name", POLCA_FITS)
def test_fits_agree_with_polca(name):
    path = Path(os.environ.get("MIXSEL_DATA", ""), "latent-class", f"{name}.csv")
    if not path.exists():
        pytest.skip("needs MIXSEL_DATA")
    exclude = ["PARTY"] if name == "election" else []
    table = mixsel.select(path, "lca", k=list(POLCA_FITS[name]), exclude=exclude).fit_table()
    for index, (log_likelihood, count, g_squared) in enumerate(POLCA_FITS[name].values()):
        assert table["log-likelihood"][index] == pytest.approx(log_likelihood, abs=0.01)
        assert table["parameters"][index] == count
        assert g_squared is None or table["G²"][index] == pytest.approx(g_squared, abs=0.01)


def test_fit_statistics_match_scipy(answers, result):
    patterns = np.array(list(product([0, 1], repeat=5)))
    observed = (answers[:, None] == patterns).all(axis=2).sum(axis=0)
    expected = 500 * compute_masses(patterns, result.weights, get_rates(result))
    selected = result.to_dict()["selected"]
    assert (result.n_clusters, selected["degrees_of_freedom"]) == (2, 31 - 11)
    assert selected["chi_squared"] == pytest.approx(stats.chisquare(observed, expected)[0])
    assert selected["g_squared"] == pytest.approx(
        stats.power_divergence(observed, expected, lambda_=0)[0]
    )
    largest = result.get_analysis("item-statistics")["residuals"][0]
    cells = patterns[:, [result.columns.index(name) for name in largest["items"]]] @ [2, 1]
    margins = np.bincount(cells, observed), np.bincount(cells, expected)
    assert largest["residual"] == pytest.approx(stats.chisquare(*margins)[0])


def test_standard_errors_match_numerical_hessian(answers, result):
    def compute_log_likelihood(x):
        return np.log(compute_masses(answers, [x[0], 1 - x[0]], x[1:].reshape(2, 5))).sum()

    estimate = np.append(result.weights[0], get_rates(result))
    steps = 1e-4 * np.eye(11)
    hessian = sum(
        s
        * t
        * np.array(
            [[compute_log_likelihood(estimate + s * a + t * b) for a in steps] for b in steps]
        )
        for s, t in product([1, -1], repeat=2)
    )
    expected = np.sqrt(np.linalg.inv(-hessian / 4e-8).diagonal())
    statistics = result.get_analysis("item-statistics")
    actual = np.append(statistics["weight_errors"][0], np.array(statistics["errors"])[:, 1::2])
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def test_ordinal_standard_errors_equal_nominal_on_binary_items(answers, result):
    ordinal = mixsel.select(answers, "lca", k=2, family="ordinal-items")
    actual, expected = (fit.get_analysis("item-statistics")["errors"] for fit in (ordinal, result))
    np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_three_classes_of_four_binary_items_are_not_identified(answers):
    result = mixsel.select(answers[:, :4], "lca", k=3)
    fields = get_note_fields(result, "lca.selected_not_identified")
    assert (fields["parameter_count"], fields["rank"]) == (14, 13)
    assert "not identified" in result.fit_table()["remark"][0]
    assert "errors" not in result.get_analysis("item-statistics")


def test_boundary_estimate_is_noted(answers):
    frame = pl.DataFrame(answers).with_columns(copy=pl.col("column_0") * pl.col("column_1"))
    fields = get_note_fields(mixsel.select(frame, "lca", k=2), "lca.selected_boundary")
    assert "copy" in fields["columns"]


def test_weights_equal_repeated_rows(answers, result):
    patterns, counts = np.unique(answers, axis=0, return_counts=True)
    actual = mixsel.select(patterns, "lca", k="1:2", weights=counts).fit_table()
    for name in ("log-likelihood", "G²", "LMR"):
        assert actual[name][1] == pytest.approx(result.fit_table()[name][1], abs=1e-2)


def test_statistics_survive_saving_and_perturbation(result, tmp_path):
    result.save(tmp_path / "model.json")
    loaded = mixsel.load(tmp_path / "model.json")
    for other in (loaded, loaded.take(3), anonymise_result(result)):
        assert other.fit_table()["G²"] == result.fit_table()["G²"]
    assert loaded.get_analysis("item-statistics") == result.get_analysis("item-statistics")


@pytest.mark.parametrize("procedure", ["lca", "mixed", "segment"])
def test_rare_label_is_not_saved_and_still_matches(procedure, answers, tmp_path):
    towns = ["Zanzibar", *np.where(answers[1:100, 0] + answers[1:100, 1] == 2, "north", "south")]
    frame = pl.DataFrame(answers[:100]).with_columns(town=pl.Series(towns))
    result = mixsel.select(frame, procedure, k=2)
    result.save(tmp_path / "model.json")
    assert "Zanzibar" in result.data.preparation.schema[-1].levels
    assert "Zanzibar" not in (tmp_path / "model.json").read_text()
    loaded = mixsel.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.log_density(frame), result.log_density(frame))


def test_profile_plot_of_polytomous_items_has_a_bar_for_each_level(answers):
    result = mixsel.select(answers[:, :4] + answers[:, 1:], "lca", k=2)
    bars = build_figure(result, "profile").axes[0].containers[1::2]
    expected = np.hstack(list(result.item_probabilities.values()))
    np.testing.assert_allclose([bar.datavalues for bar in bars], expected, atol=2e-4)


def test_profile_plot_shows_every_item(result):
    lines = build_figure(result, "profile").axes[0].lines
    np.testing.assert_allclose([line.get_ydata() for line in lines], get_rates(result))
