"""Inference of column types and of the order of levels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mixsel.io.inference.levels import digest_label, encode_levels, sort_scale
from mixsel.io.tables import read_matching, read_table

N = 200
rng = np.random.default_rng(0)
TRAIT = rng.normal(size=(N, 1))
RATINGS = np.clip(3 + TRAIT + rng.normal(0, 0.7, (N, 4)), 1, 5).round()


def get_types(table):
    return {column.name: column.type for column in table.schema}


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly disagree|Disagree|Neither agree nor disagree|Somewhat agree|Strongly Agree",
        "Disagree strongly|Disagree a little|Agree a little|Agree strongly",
        "Very dissatisfied|Dissatisfied|Neutral|Satisfied|Very satisfied",
        "Not at all important|Not very important|Moderately important|Extremely important",
        "Never|Rarely|Sometimes|Often|Always",
        "Poor|Fair|Good|Very good|Excellent",
        "Yes (1)|Maybe (2)|No (10)",
        "Low - 1|Some = 2|Most - 3",
        "1 - Lowest|2|3|4 - Highest",
        "1 Extremely well|2 Quite well|3 Not too well",
        "Under 18|18-24|25 to 64|65+",
        "Less than $9,000|$9,000 - $19,999|$20,000 or more",
    ],
)
def test_scale_is_sorted(scale):
    levels = scale.split("|")
    assert sort_scale([*sorted(levels), "Don't know"]) == levels


@pytest.mark.parametrize("labels", ["red|green|blue", "good|red|bad", "1a|1b|2a", "A1|B2|C3"])
def test_categories_are_no_scale(labels):
    assert sort_scale(labels.split("|")) is None


def test_types_of_a_mixed_frame():
    answers = np.array(["Never", "Rarely", "Sometimes", "Often", "Don't know"])
    frame = pd.DataFrame(RATINGS).add_prefix("q")
    frame = frame.assign(
        height=rng.normal(170, 9, N),
        age=rng.integers(18, 80, N),
        visits=rng.poisson(2, N),
        smoker=(TRAIT[:, 0] + rng.normal(size=N) > 0).astype(int),
        member=rng.random(N) < 0.5,
        blood=rng.choice([1, 2, 3, 4], N),
        city=rng.choice(["Oslo", "Oslo", " oslo.", "Rome", "?"], N),
        sport=rng.choice(answers, N),
        size=pd.Categorical(rng.choice(list("SML"), N), list("SML"), ordered=True),
        shop=pd.Categorical(rng.choice([3, 4, 5], N)),
        email=[f"u{i}@x.org" for i in range(N)],
        country="NO",
        id=np.arange(N),
    )
    table = read_table(frame, indicators="typed")
    nominal = ["smoker", "member", "blood", "city", "shop"]
    assert get_types(table) == {
        **dict.fromkeys(["q0", "q1", "q2", "q3", "sport", "size"], "ordinal"),
        **dict.fromkeys(nominal, "nominal"),
        **dict.fromkeys(["height", "age"], "continuous"),
        "visits": "count",
    }
    levels = {column.name: column.levels for column in table.schema}
    assert (levels["city"], levels["size"]) == (("Oslo", "Rome"), ("S", "M", "L"))
    assert levels["sport"] == tuple(answers[:4])
    np.testing.assert_array_equal(
        np.isnan(table.select_columns(("sport",))[:, 0]), frame.sport == "Don't know"
    )
    assert table.set_aside["email"].code == "exclusion.many_levels"
    assert table.set_aside["country"].code == "exclusion.constant"
    assert set(table.categorical_columns) == {*nominal, "sport", "size"}
    assert read_table(frame).typed_columns == table.columns
    new_rows = read_matching(frame[:3], table.columns, True, **table.reading)
    np.testing.assert_array_equal(new_rows.values, table.values[:3])
    as_nominal = read_table(frame, indicators="nominal")
    assert set(get_types(as_nominal).values()) == {"nominal"}
    assert as_nominal.set_aside["height"].code == "exclusion.many_values"
    assert "age" in as_nominal.set_aside


def test_ratings_are_told_from_codes_by_their_associations():
    assert read_table(RATINGS).categorical_columns == ()
    shuffled = np.array([0, 3, 1, 5, 2, 4])[RATINGS.astype(int)]
    assert len(read_table(shuffled).categorical_columns) == 4
    assert len(read_table(RATINGS > 3).categorical_columns) == 4


def test_sparse_counts_are_not_categories():
    counts = rng.poisson(np.geomspace(0.03, 3, 60), (N, 60))
    assert read_table(counts).categorical_columns == ()


@pytest.mark.parametrize("mark", ["Selected", 1])
def test_checkbox_columns_are_binary(mark):
    is_checked = RATINGS > 3
    frame = pd.DataFrame(np.where(is_checked, mark, None)).add_prefix("option")
    table = read_table(frame, indicators="typed")
    assert {column.levels for column in table.schema} == {("(blank)", str(mark))}
    np.testing.assert_array_equal(table.values, is_checked)
    new_rows = read_matching(frame[:1], table.columns, True, **table.reading)
    np.testing.assert_array_equal(new_rows.values, is_checked[:1])
    constants = pd.DataFrame(dict.fromkeys("abc", frame.option0) | {"v": TRAIT[:, 0]})
    assert read_table(constants, indicators="typed").columns == ("v",)


def test_digest_of_a_level_matches_its_label():
    codes, unknown = encode_levels(["a", "Rare ", "b"], np.arange(3), ["a", digest_label("rare")])
    np.testing.assert_array_equal(codes, [0, 1, np.nan])
    assert unknown == ["b"]


def test_array_of_strings():
    array = np.array([["b", "1.5"], ["a", "2.5"], ["B ", "NA"], ["a", "0.5"], ["b", "1"]])
    table = read_table(array, indicators="typed")
    assert get_types(table) == {"x1": "nominal", "x2": "continuous"}
    assert table.values[:, 0].tolist() == [1, 0, 1, 0, 1]
    assert read_matching(array[1:2], table.columns, False, **table.reading).values.tolist() == [
        [0, 2.5]
    ]


def test_ordered_categories_survive_parquet(tmp_path):
    sizes = list("SMLLMS")
    pd.DataFrame({"v": pd.Categorical(sizes, list("SML"), True)}).to_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"v": sizes}, {"v": pl.Enum(list("SML"))}).write_parquet(tmp_path / "b.parquet")
    for name in ("a.parquet", "b.parquet"):
        (column,) = read_table(tmp_path / name, indicators="typed").schema
        assert (column.type, column.levels) == ("ordinal", ("S", "M", "L"))


def test_spss_measures_and_labels(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame(rng.integers(1, 4, (40, 3)).astype(float), columns=["a", "b", "c"])
    labels = {1: "Primary", 2: "College", 3: "Doctorate"}
    pyreadstat.write_sav(
        frame,
        tmp_path / "t.sav",
        variable_value_labels={
            "a": labels,
            "b": labels,
            "c": {1: "Often", 2: "Rarely", 3: "Never"},
        },
        variable_measure={"a": "ordinal", "b": "nominal", "c": "nominal"},
    )
    table = read_table(tmp_path / "t.sav", indicators="typed")
    assert get_types(table) == {"a": "ordinal", "b": "nominal", "c": "ordinal"}
    np.testing.assert_array_equal(table.values, frame - 1)
