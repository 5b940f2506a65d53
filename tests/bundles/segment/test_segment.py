"""Segmentation, against planted segments, linear programming and polars."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

import mixsel
from mixsel.report.methods import methods_paragraph
from mixsel.report.plots.figures import build_figure
from mixsel_plugins.segment.kmeans import find_offsets
from support import EXAMPLES, make_blobs, raises_code

FAST = {"search.resamples": 4, "search.starts": 5}


def make_customers(row_count, k, seed=0):
    """Skewed spend, zero-inflated counts and an irrelevant category, in k planted segments."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=row_count)
    corners = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1], [2, 2, 2]])[labels]
    values = np.exp(3 + 2 * corners + 0.35 * rng.normal(size=corners.shape))
    columns = {
        "spend": values[:, 0].round(2),
        "basket": values[:, 1].round(2),
        "visits": values[:, 2].astype(int),
        "returns": rng.poisson(4, row_count) * (rng.random(row_count) < 0.6),
        "sex": rng.choice(["f", "m"], row_count),
    }
    return pl.DataFrame(columns), labels


@pytest.fixture(scope="module")
def customers():
    return pl.read_csv(EXAMPLES / "customers.csv")


@pytest.fixture(scope="module")
def result(customers):
    return mixsel.select(customers, "segment", options=FAST)


def test_zeros_shared_by_columns_do_not_form_a_segment():
    table, labels = make_customers(600, 4)
    is_active = np.random.default_rng(1).random(600) > 1 / 3
    table = table.drop("returns").with_columns(
        *(pl.col(name).mul(is_active).alias(f"recent {name}") for name in table.columns[:3])
    )
    result = mixsel.select(table, "segment", k=4, truth=labels, options=FAST)
    distance = result.selected.rule.distance
    scales = [indicator.scale for indicator in distance.indicators if indicator.is_floor]
    assert np.sum(np.square(scales)) * is_active.var() == pytest.approx(0.5)
    assert result.agreement.adjusted_rand > 0.9


def test_profile_figure_has_a_column_for_each_segment_and_the_total(result):
    mesh = build_figure(result, "profile").axes[0].collections[0].get_array()
    assert mesh.shape[1] == result.n_clusters + 1
    sizes = result.partition.sizes
    np.testing.assert_allclose(np.average(mesh[:, :-1], axis=1, weights=sizes), 0, atol=0.05)


def test_planted_segments_are_found_and_called_natural():
    table, labels = make_customers(600, 5)
    result = mixsel.select(table, "segment", truth=labels, options=FAST)
    assert [step.n_components for step in result.path] == [4, 5, 6]
    assert result.n_clusters == 5
    assert result.agreement.adjusted_rand > 0.9
    assert result.separation == "separated"


def test_one_population_is_not_called_natural(tmp_path):
    result = mixsel.select(make_customers(1000, 1)[0], "segment", k="4:5", options=FAST)
    result.save(tmp_path / "fit.json")
    for k in (4, 5):
        taken = mixsel.load(tmp_path / "fit.json").take(k)
        assert (taken.separation, taken.confidence) == ("none", "low")
        assert "no natural groups" in taken.report()
        assert "no natural groups" in methods_paragraph(taken)


def test_offsets_solve_the_transport_problem():
    costs = np.random.default_rng(0).random((3, 30)) + np.array([[0], [0], [2]])
    _, labels = find_offsets(costs, np.ones(30), np.full(3, 0.2))
    optimum = linprog(
        costs.ravel(),
        A_ub=-np.kron(np.eye(3), np.ones(30)),
        b_ub=np.full(3, -6),
        A_eq=np.tile(np.eye(30), 3),
        b_eq=np.ones(30),
    )
    assert costs[labels, np.arange(30)].sum() == pytest.approx(optimum.fun)


@pytest.mark.parametrize("row_count", [300, 22_000])
def test_minimum_share_holds_on_all_weighted_rows(row_count, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(row_count, 3))
    rows[: row_count // 50] += 30
    rows[rng.random(row_count) < 0.1, 0] = np.nan
    weights = rng.integers(1, 4, row_count)
    result = mixsel.select(rows, "segment", k=4, min_size="22%", weights=weights, options=FAST)
    assert np.bincount(result.labels, weights).min() >= 0.22 * weights.sum()
    result.save(tmp_path / "fit.json")
    assert np.array_equal(mixsel.load(tmp_path / "fit.json").predict(rows), result.labels)


def test_profile_matches_group_by(result, customers):
    profile = pl.DataFrame(result.get_analysis("profile")).drop_nulls("cluster")
    spend = pl.col("spend")
    expected = (
        customers.with_columns(cluster=result.labels)
        .group_by("cluster")
        .agg(
            median=spend.median(),
            index=100 * spend.mean() / customers["spend"].mean(),
            share=spend.sum() / customers["spend"].sum(),
            app=(pl.col("channel") == "app").mean(),
        )
        .sort("cluster")
    )
    for name in ("median", "index", "share"):
        actual = profile.filter(column="spend")[name]
        np.testing.assert_allclose(actual, expected[name], rtol=5e-4)
    np.testing.assert_allclose(profile.filter(level="app")["share"], expected["app"])


def test_new_customers_may_have_zeros_refunds_and_new_levels(result, customers):
    new = customers.head(3).with_columns(spend=pl.Series([0.0, -20.0, None]), channel=pl.lit("fax"))
    with pytest.warns(UserWarning, match="channel"):
        assert (result.predict(new) >= 0).all()


def test_refit_keeps_numbers_and_names(result, customers):
    named = result.with_names(list("ABCDEF")[: result.n_clusters])
    refitted = mixsel.select(customers[100:], "segment", start=named, options=FAST)
    assert refitted.names == named.names
    assert (refitted.labels == result.labels[100:]).mean() > 0.9


def test_other_procedures_reject_small_clusters():
    rows = np.vstack([make_blobs(2, n=200)[0], 60 + make_blobs(1, n=12)[0]])
    assert mixsel.select(rows, "em", k="1:3").n_clusters == 3
    result = mixsel.select(rows, "em", k="1:3", min_size=0.1)
    assert min(result.partition.sizes) >= 0.1 * len(rows)
    assert "under 10%" in methods_paragraph(result)


@pytest.mark.parametrize(
    ("min_size", "code"),
    [
        (5, "arguments.invalid_min_size"),
        ("few", "arguments.invalid_min_size"),
        (0.3, "engine.all_failed"),
    ],
)
def test_impossible_minimum_is_refused(customers, min_size, code):
    with raises_code(code):
        mixsel.select(customers, "segment", min_size=min_size)
