"""The `types` and `roles` keywords, and the encoding of levels in new rows and streams."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import mixsel
from mixsel.cli import main
from mixsel.io.sources import open_rows
from mixsel.io.tables import read_matching, read_table
from mixsel.model.schema import ColumnSchema
from support import EXAMPLES, raises_code

nan = np.nan
FRAME = pd.DataFrame(
    {
        "mass": [1.5, 2.5, 4.25, 3.0],
        "q1": [10, 2, 2, None],
        "q2": [1, 0, 1, 0],
        "pain": ["none", "Severe", "mild", None],
        "age": [30.5, None, 41.0, 28.0],
        "email": ["b@x.org", "a@x.org", "b@x.org", "c@x.org"],
    }
)
READING = {
    "types": {"q*": "ordinal", "pain": "nominal"},
    "roles": {"age": "covariate", "email": "subject"},
}
EXPECTED = np.array([[1.5, 1, 1, 0], [2.5, 0, 0, 2], [4.25, 0, 1, 1], [3.0, nan, 0, nan]])


def read_new_rows(table, data):
    reading = json.loads(json.dumps(table.reading))
    return read_matching(data, table.columns, table.named, **reading)


@pytest.mark.parametrize("as_file", [False, True])
def test_types_and_roles(as_file, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    table = read_table(tmp_path / "t.csv" if as_file else FRAME, **READING)
    assert table.columns == ("mass", "q1", "q2", "pain")
    np.testing.assert_array_equal(table.values, EXPECTED)
    assert table.schema == (
        ColumnSchema(name="q1", type="ordinal", levels=("2", "10")),
        ColumnSchema(name="q2", type="ordinal", levels=("0", "1")),
        ColumnSchema(name="pain", type="nominal", levels=("none", "mild", "Severe")),
        ColumnSchema(name="age", role="covariate"),
        ColumnSchema(name="email", type="nominal", role="subject"),
    )
    np.testing.assert_array_equal(table.auxiliary["age"], FRAME["age"])
    assert table.auxiliary["email"].tolist() == [1, 0, 1, 2]
    assert "x.org" not in json.dumps(table.reading)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical(["high", "low", None], ["low", "medium", "high"])),
        pl.Series(["high", "low", None], dtype=pl.Enum(["low", "medium", "high"])),
    ],
)
def test_levels_follow_category_order(column):
    table = read_table(column.to_frame("grade"), types={"grade": "ordinal"})
    assert table.schema[0].levels == ("low", "high")
    np.testing.assert_array_equal(table.values[:, 0], [1, 0, nan])


def test_type_overrides_inference_but_not_exclude():
    frame = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (40, 3))).add_prefix("q")
    frame = frame.assign(total=frame.sum(axis=1), year=np.arange(40) % 9 + 2000)
    assert read_table(frame, types={"q*": "ordinal"}).columns == ("q0", "q1", "q2")
    table = read_table(frame, types=["*=count"], exclude="q1")
    assert table.columns == ("q0", "q2", "total", "year")
    assert read_table(frame, types={"total": "continuous"}).columns[-1] == "total"


def test_new_rows_use_saved_levels():
    table = read_table(FRAME, **READING)
    for i in range(len(FRAME)):
        row = read_new_rows(table, FRAME.iloc[[i], ::-1])
        np.testing.assert_array_equal(row.values, EXPECTED[[i]])
        assert row.schema == table.schema
    assert read_new_rows(table, FRAME.drop(columns=["age", "email"])).auxiliary == {}
    assert read_new_rows(table, FRAME.assign(email="new")).auxiliary["email"].tolist() == [0] * 4
    subset = read_matching(table, ["q1"], True, **table.reading)
    np.testing.assert_array_equal(subset.values, EXPECTED[:, [1]])
    unseen = read_new_rows(table, FRAME.assign(q1=[2, 3, 10, 2], pain=" MILD"))
    np.testing.assert_array_equal(unseen.values[:, [1, 3]].T, [[0, nan, 1, 0], [1, 1, 1, 1]])
    assert [(note.code, note.fields) for note in unseen.notes] == [
        ("reader.unseen_level", {"column": "q1", "labels": ["3"]})
    ]


def test_array_types_and_roles():
    array = np.array([[0.5, 7, 20], [1.5, 3, 30], [2.5, 7, nan]])
    table = read_table(array, types={"x2": "nominal"}, roles={"x3": "known label"})
    assert table.values.tolist() == [[0.5, 1], [1.5, 0], [2.5, 1]]
    np.testing.assert_array_equal(table.auxiliary["x3"], [0, 1, nan])
    assert read_new_rows(table, array[1:2]).auxiliary["x3"].tolist() == [1]
    assert read_new_rows(table, array[:1, :2]).values.tolist() == [[0.5, 1]]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_stream_partitions_encode_alike(suffix, tmp_path):
    write = pd.DataFrame.to_csv if suffix == ".csv" else pd.DataFrame.to_parquet
    for i in range(len(FRAME)):
        write(FRAME.iloc[[i, i]], tmp_path / f"{i}{suffix}", index=False)
    source = open_rows(tmp_path, READING, stream=True)
    np.testing.assert_array_equal(source.map_rows(lambda table: table.values)[::2], EXPECTED)
    assert source.map_rows(lambda table: table.auxiliary["email"])[::2].tolist() == [1, 0, 1, 2]


@pytest.mark.parametrize(
    ("reading", "code"),
    [
        ({"types": {"q1": "binary"}}, "reader.invalid_assignment"),
        ({"types": "ordinal"}, "reader.invalid_assignment"),
        ({"roles": {"age": "indicator"}}, "reader.invalid_assignment"),
        ({"types": {"z*": "nominal"}}, "reader.unknown_column"),
        ({"types": {"pain": "continuous"}}, "reader.text_column"),
        ({"types": {"mass": "count"}}, "reader.not_count"),
        ({"remembered": {"schema": [{"name": 1, "levels": []}]}}, "reader.invalid_saved_settings"),
    ],
)
def test_invalid_declaration(reading, code):
    with raises_code(code):
        read_table(FRAME, **reading)


def test_saved_settings_without_schema():
    reading = {"remembered": {"na": ["x2=-9"], "keep": ["99"], "decimal": ".", "width": 3}}
    table = read_matching([[1, -9, 3]], ["x2", "x3"], False, **reading)
    np.testing.assert_array_equal(table.values, [[nan, 3]])


def test_type_flag(tmp_path):
    options = ["-p", "em", "-k", "1", "--type", "ye*=continuous", "--save", tmp_path / "fit.json"]
    run = CliRunner().invoke(main, list(map(str, ["fit", EXAMPLES / "penguins.csv", *options])))
    assert run.exit_code == 0, run.output
    assert "year" in mixsel.load(tmp_path / "fit.json").columns
