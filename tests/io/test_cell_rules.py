"""Durations, suffixes, special missing values, lists of answers and censored values."""

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from mixsel.io.inference import cell_rules
from mixsel.io.tables import read_matching, read_table

nan = np.nan
rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1:26:07", "59:30", "DNF", "02:03.5"], [5167, 3570, nan, 123.5]),
        (["1 day, 2:00:00", "0 days 00:00:09"], [93600, 9]),
        (["1h 2m 3s", "45m", "PT1H30S"], [3723, 2700, 3630]),
        ([timedelta(minutes=2), None], [120, nan]),
        (["26 min", "31 min"], [26, 31]),
        (["2.9M", "230K", "950", "1.5k", "2B"], [2.9e6, 230e3, 950, 1500, 2e9]),
        (["$1.2m", "$3bn"], [1.2e6, 3e9]),
        (["1,5 Mio", "2,25 Mio"], [1.5e6, 2.25e6]),
        (["3 thousand", "1.5 million"], [3e3, 1.5e6]),
        (["1,5 Tsd.", "2,25 Mrd."], [1.5e3, 2.25e9]),
        (["2.9M"], [2.9e6]),
        (["1.8m", "2.1m"], [1.8, 2.1]),
        (["1.5", ".a", ".Z", "._"], [1.5, nan, nan, nan]),
        ([*map(str, range(20, 35)), "R", "D"], [*range(20, 35), nan, nan]),
        (["0", "3", "5+"], [0, 3, 5]),
    ],
)
def test_notation(cells, expected):
    values = read_table(pd.DataFrame({"v": cells}), columns="v").values[:, 0]
    np.testing.assert_allclose(values, expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1 2 7 1,2 1,7 2,7", True),
        ("3 1;2;3 2;3 2", True),
        ("1 1,5 2 2,5 5", False),
        ("1 1,3 1,7 2,3 3,3 3", False),
        ("1,2 1,4 1,7 1,9 2", False),
    ],
)
def test_multiple_choice(cells, expected):
    assert cell_rules.is_multiple_choice(pl.Series(cells.split())) == expected


@pytest.mark.parametrize("levels", [("<=50K", ">50K"), ("<5", "5", ">5"), ("5K", "10K")])
def test_labels_that_resemble_numbers_stay_distinct(levels):
    frame = pd.DataFrame({"v": levels * 20, "w": rng.normal(size=20 * len(levels))})
    assert read_table(frame, truth="v").truth.tolist() == frame.v.tolist()
    table = read_table(frame, types={"v": "nominal"})
    assert set(table.schema[0].levels) == set(levels)


def test_frequent_word_among_few_numbers_is_a_level():
    table = read_table({"v": ["2", "3", "4", "5more"] * 20}, indicators="typed")
    assert table.schema[0].levels == ("2", "3", "4", "5more")


def test_bounds_alone_are_categories():
    table = read_table({"v": ["<=50K", ">50K"] * 20}, indicators="typed")
    assert (table.schema[0].type, table.schema[0].levels) == ("nominal", ("<=50K", ">50K"))


def test_partly_labelled_scale_is_ordinal():
    levels = ("1 - Never", "2", "3", "4", "5 - Always")
    table = read_table({"v": rng.choice(levels, 60)}, indicators="typed")
    assert (table.schema[0].type, table.schema[0].levels) == ("ordinal", levels)


@pytest.mark.parametrize(
    ("distribution", "limit", "label"),
    [
        (stats.lognorm(0.8), 0.5, "<0.5"),
        (stats.lognorm(0.8), 0.5, "<LOD"),
        (stats.norm(0, 2), -1, "< -1"),
        (stats.norm(80, 10), 90, "90+"),
    ],
)
def test_censored_values_follow_the_tail(distribution, limit, label):
    truth = distribution.rvs(1500, random_state=0)
    is_censored = truth > limit if "+" in label else truth < limit
    frame = pd.DataFrame({"v": np.where(is_censored, label, truth.round(4).astype(str))})
    frame["w"] = rng.normal(size=len(frame))
    table = read_table(frame)
    values = table.values[:, 0]
    assert [note.code for note in table.notes] == ["reader.censored"]
    np.testing.assert_array_equal(values[~is_censored], truth.round(4)[~is_censored])
    assert stats.kstest(values, distribution.cdf).statistic < 0.04
    assert len(set(values[is_censored])) == is_censored.sum()
    row = is_censored.argmax()
    reading = json.loads(json.dumps(table.reading))
    new_row = read_matching(frame.iloc[[row]], table.columns, True, **reading)
    np.testing.assert_array_equal(new_row.values, table.values[[row]])
    assert np.isnan(read_table(frame, na=label).values[:, 0]).sum() == is_censored.sum()
