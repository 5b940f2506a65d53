"""Selection of indicators, and conversion of arrays, weights and reference classes."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mixsel.io.tables import read_excluded_columns, read_table
from support import raises_code

N = 120
rng = np.random.default_rng(0)
BASE = pd.DataFrame(rng.normal(50, 10, (N, 3)).round(1), columns=["a", "b", "c"])
EXACT = rng.normal(50, 10, (N, 4))


def draw_integers(low, high):
    return rng.integers(low, high + 1, N)


def with_code(values, code, times=5):
    return np.r_[values[times:], [code] * times]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("v", np.arange(N) + 101, "sequence"),
        ("v", np.tile(np.arange(1, 41), 3), "sequence"),
        ("v", rng.permutation(N) + 1, "sequence"),
        ("v", np.sort(rng.choice(150, N, replace=False)), "sequence"),
        ("Unnamed: 0", rng.choice(999, N, replace=False), "identifier"),
        ("customerID", draw_integers(1, 10**6), "identifier"),
        ("学籍番号", draw_integers(1, 10**6), "identifier"),
        ("v", draw_integers(10**17, 10**18), "long_identifier"),
        ("v", [f"{v:05}" for v in draw_integers(1, 20000)], "leading_zeros"),
        ("Zip Code", draw_integers(10000, 99999), "postcode"),
        ("year_built", draw_integers(1950, 2020), "year"),
        ("Rank", draw_integers(1, 50), "rank"),
        ("true_label", draw_integers(0, 14), "label"),
        ("date", draw_integers(45000, 45300), "dates"),
        ("v", pd.date_range("2020", periods=N), "dates"),
        ("v", draw_integers(0, 1), "low_cardinality"),
        ("v", draw_integers(1, 3), "low_cardinality"),
        ("v", draw_integers(1, 6), "low_cardinality"),
        ("v", draw_integers(0, 1) == 1, "boolean"),
        ("v", pd.Categorical(draw_integers(1, 30)), "categories"),
        ("v", ["x", "y"] * 60, "text"),
        ("v", with_code(EXACT[:, 0], np.nan, 90), "mostly_missing"),
        ("v", BASE.sum(axis=1).round(), "sum"),
        ("v", BASE.mean(axis=1).round(1), "mean"),
        ("v", BASE.a + BASE.c, "sum"),
    ],
)
def test_non_indicator_is_excluded_unless_selected(name, values, reason):
    frame = BASE.assign(**{name: values})
    table = read_table(frame)
    assert list(table.set_aside) == [name]
    assert table.set_aside[name].code == f"exclusion.{reason}"
    assert len(read_excluded_columns(table)[name]) == N
    if reason != "text" and not isinstance(values, pd.DatetimeIndex):
        assert read_table(frame, columns=["a", name]).columns == ("a", name)


def test_exclusion_reason_fields():
    def get_reason(values):
        return read_table(BASE.assign(v=values)).set_aside["v"]

    assert get_reason(BASE.sum(axis=1).round()).fields == {"columns": ["a", "b", "c"]}
    assert get_reason(BASE.mean(axis=1).round(1)).fields == {"columns": ["a", "b", "c"]}
    assert get_reason(BASE.a + BASE.c).fields == {"columns": ["a", "c"]}
    assert get_reason(with_code(EXACT[:, 0], np.nan, 90)).fields == {"share": 0.75}
    assert read_table(BASE.assign(year=2007 + np.arange(N) % 9)).set_aside == {"year": "a year"}


@pytest.mark.parametrize(
    "columns",
    [
        {"v": rng.poisson(1.5, N)},
        {"v": rng.poisson(0.3, N)},
        {"age": np.resize([8, 12, 10, 14], N)},
        {"children": draw_integers(0, 3)},
        {"age": np.sort(draw_integers(18, 80))},
        {"v": np.sort(rng.lognormal(8, 1, N).round())},
        {"v": 10**9 + (10**6 * (BASE.a + rng.normal(0, 3, N))).round()},
        {"years_of_school": draw_integers(8, 20), "visits_per_year": draw_integers(0, 40)},
        {"class_size": draw_integers(15, 35), "NO": rng.choice(900, N, replace=False)},
        {"X": rng.choice(10**5, N, replace=False)},
        {"calm": draw_integers(1, 5), "warm": draw_integers(1, 5), "bold": draw_integers(2, 5)},
        {f"q{j}": draw_integers(0, 1) for j in range(4)},
        {"spend": np.where(draw_integers(0, 2), rng.normal(500, 5, N), 0)},
        {"v": np.minimum(EXACT[:, 0], 55)},
        {"v": BASE.sum(axis=1) + rng.normal(0, 0.5, N)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_indicators_are_kept(columns):
    assert read_table(BASE.assign(**columns)).set_aside == {}


def test_correlated_columns_are_not_means():
    trait = rng.normal(3, 1.2, (30, 1))
    items = np.clip(trait + rng.normal(0, 0.2, (30, 6)), 1, 5).round()
    spectra = (EXACT[:, :1] * np.sin(np.linspace(1, 1.5, 40)) + EXACT[:, 1:2]).round(2)
    for values in (items, spectra):
        assert read_table(pd.DataFrame(values).add_prefix("w")).set_aside == {}


def test_nested_rounded_totals():
    a, b, c, d = EXACT.T
    frame = pd.DataFrame({"all": a + b + c + d, "ab": a + b, "a": a, "b": b, "c": c, "d": d})
    assert read_table(frame.round(1)).columns == ("a", "b", "c", "d")


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (EXACT[:, 0], -999),
        (EXACT[:, 0], 9999),
        (EXACT[:, 0], 999.9),
        (EXACT[:, 0], 5000),
        (draw_integers(2, 1400), -200),
        (draw_integers(1000, 10**5), -99),
        (draw_integers(1, 5), 9),
        (with_code(draw_integers(1, 5), 98), 99),
    ],
)
def test_repeated_sentinel_is_error(values, code):
    frame = BASE.assign(n_v=with_code(values, code))
    with raises_code("reader.repeated_sentinel", columns=["n_v"]) as caught:
        read_table(frame)
    assert f"--na n_v={code}" in caught.value.fields["na_flags"]
    assert f"--keep n_v={code}" in caught.value.fields["keep_flags"]
    declared = read_table(frame, na={"n_v": [code, 98]}).values[:, 3]
    np.testing.assert_array_equal(np.isnan(declared), frame.n_v.isin([code, 98]))
    np.testing.assert_array_equal(read_table(frame, keep=[code, 98]).values, frame)


def test_weights_and_truth_by_name_or_vector():
    frame = pd.DataFrame(
        {"a, b": [1.5, 2, 4], "w": [1, 0, 2], "t": ["-", None, "+"], "k": [1, 2, None]}
    )
    table = read_table(frame, columns="a, b", weights="W", truth="t")
    assert (table.columns, table.weights.tolist()) == (("a, b",), [1, 0, 2])
    assert table.truth.tolist() == ["-", "", "+"]
    for truth in ("k", frame.k, frame.k.astype("Int64")):
        assert read_table(frame, truth=truth).truth.tolist() == ["1", "2", ""]


@pytest.mark.parametrize(
    ("data", "reading", "code", "fields"),
    [
        ([[1, 2], [3, np.inf]], {}, "infinite", {"column": "x2", "location": "row 2"}),
        ([[1, 2], [3, "x"]], {}, "not_a_number", {"column": "x2", "location": "row 2"}),
        ([[1, 2], [3]], {}, "ragged_rows", {}),
        (np.empty((0, 2)), {}, "no_rows", {}),
        (BASE[:0], {}, "no_rows", {}),
        (np.ones((2, 2, 2)), {}, "array_dimensions", {"dimensions": 3}),
        (np.ones(3, complex), {}, "array_dtype", {}),
        (None, {}, "unsupported_object", {"type": "NoneType"}),
        ([1, 2], {"weights": [1, -1]}, "invalid_weight", {"location": "row 2", "value": "-1"}),
        ([1, 2], {"weights": [1]}, "vector_shape", {"rows": 2}),
        ([1, 2], {"weights": [0, 0]}, "zero_weights", {}),
        ({"a": [1, 2], "w": [1, None]}, {"weights": "w"}, "missing_weight", {"location": "row 2"}),
        (
            {"a": [1, 2], "t": ["x", "y"]},
            {"columns": "t"},
            "text_column",
            {"location": "row 1", "cell": "x"},
        ),
    ],
)
def test_invalid_input_errors(data, reading, code, fields):
    with raises_code(f"reader.{code}", **fields):
        read_table(data, **reading)


def test_array_roles_are_not_inferred():
    values = np.c_[np.arange(N), with_code(EXACT[:, 0], -999)]
    table = read_table(values)
    assert table.values is values
    assert (table.columns, table.named) == (("x1", "x2"), False)
    assert read_table(table) is table
    assert np.isnan(read_table(values, na=-999).values).sum() == 5
    assert not np.isnan(values).any()
    assert np.isnan(read_table(np.ma.masked_equal(values, -999)).values).sum() == 5


def test_vectors_and_series():
    for vector in ([1, 2, 3, 4, 5], pd.Series(range(1, 6)), pl.Series("id", range(1, 6))):
        assert read_table(vector).values.tolist() == [[1], [2], [3], [4], [5]]


def test_input_frame_is_not_modified():
    frame = BASE.assign(v=with_code(EXACT[:, 0], -999))
    before = frame.copy()
    read_table(frame, na=-999)
    pd.testing.assert_frame_equal(frame, before)


def test_arrays_do_not_import_polars():
    code = (
        "import sys, mixsel.io.tables as t; t.read_table([1, 2]); sys.exit('polars' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
