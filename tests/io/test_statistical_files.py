"""SPSS and Stata files, read as they declare."""

import struct
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import mixsel
from mixsel.io.tables import read_table
from support import get_note_fields, raises_code

RNG = np.random.default_rng(0)
BASE = pd.DataFrame(RNG.normal(50, 9, (60, 2)).round(1), columns=["a", "b"])


def write_labelled(path, **reading):
    """The labels file of a fit to `path`, as text."""
    output = path.with_name("labels.csv")
    mixsel.select(path, "kmeans", k=1, threads=1, **reading).write_labels(output)
    return pd.read_csv(output, dtype=str, keep_default_na=False)


def pack_encoding_record(name):
    return struct.pack("<4i", 7, 20, 1, len(name)) + name.encode()


def count_spss_seconds(instant):
    return (instant - datetime(1582, 10, 14)).total_seconds()


@pytest.mark.parametrize(
    ("suffix", "display_format", "stored", "expected"),
    [
        ("sav", "TIME8", 30 * 3600, timedelta(hours=30)),
        ("sav", "TIME8", -90, timedelta(seconds=-90)),
        ("sav", "TIME11.2", 3600.25, time(1, 0, 0, 250_000)),
        ("sav", "DTIME11", 2 * 86400 + 5, timedelta(days=2, seconds=5)),
        ("sav", "ADATE10", count_spss_seconds(datetime(2024, 2, 29)), date(2024, 2, 29)),
        ("sav", "MOYR8", count_spss_seconds(datetime(2024, 3, 1)), date(2024, 3, 1)),
        ("sav", "DATETIME20", 86400 + 61, datetime(1582, 10, 15, 0, 1, 1)),
        ("sav", "N5", 37, "00037"),
        ("dta", "%tcHH:MM", 30 * 3600_000, timedelta(hours=30)),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 86400_000 + 1, datetime(1960, 1, 2, 0, 0, 0, 1000)),
        ("dta", "%tdDD/NN/CCYY", -1, date(1959, 12, 31)),
        ("dta", "%tw", 53, date(1961, 1, 8)),
        ("dta", "%tm", -1, date(1959, 12, 1)),
        ("dta", "%tq", 5, date(1961, 4, 1)),
        ("dta", "%th", 3, date(1961, 7, 1)),
        ("dta", "%ty", 2020, date(2020, 1, 1)),
    ],
)
def test_display_formats(suffix, display_format, stored, expected, tmp_path):
    frame = BASE.assign(v=[float(stored), np.nan] * 30)
    path = tmp_path / f"t.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_format={"v": display_format})
    table = read_table(path)
    assert table.columns[:2] == ("a", "b")
    if "TIME" in display_format[:5] or isinstance(expected, timedelta):
        assert table.values[0, 2] == (stored / 1000 if suffix == "dta" else stored)
    else:
        assert list(table.set_aside) == ["v"]
    assert list(table.source.cells.get_original_columns()["v"][:2]) == [expected, None]


def test_duration_over_24_hours_is_written(tmp_path):
    frame = BASE.assign(v=[30 * 3600.0, 6 * 3600.0] * 30)
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_format={"v": "TIME8"})
    written = write_labelled(tmp_path / "t.sav")["v"]
    assert pd.to_timedelta(written[:2]).tolist() == [timedelta(hours=30), timedelta(hours=6)]


def test_nominal_variables_and_value_labels(tmp_path):
    codes = [110.0, 250.0, 320.0, 470.0, 999.0] * 12
    ages = RNG.integers(18, 81, 60) * 1.0
    names = ["North", "East", "South", "West"]
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(
        BASE.assign(area=codes, other=ages[::-1], age=ages),
        path,
        variable_measure={"area": "nominal", "other": "nominal", "a": "nominal", "age": "scale"},
        variable_value_labels={
            "area": dict(zip(codes, [*names, "Refused"], strict=False)),
            "age": {80: "80 or over"},
        },
        missing_ranges={"area": [999]},
    )
    assert read_table(path).set_aside == {"area": "categories", "other": "categories"}
    assert read_table(path, columns="area").values[:4, 0].tolist() == codes[:4]
    assert read_table(path, truth="area").truth[:5].tolist() == [*names, ""]
    table = read_table(path, types={"area": "nominal"})
    assert table.schema[0].levels == tuple(names)
    assert table.values[:4, 2].tolist() == [0, 1, 2, 3]
    written = write_labelled(path)
    assert written["area"][:5].tolist() == [*names, "Refused"]
    assert written["age"].tolist() == [str(int(age)) for age in ages]


def test_stata_extended_missing_values_and_floats(tmp_path):
    frame = BASE.assign(v=pd.Series([1.5, "a", 2.25, "z", np.nan, 7.0] * 10, dtype=object))
    pyreadstat.write_dta(frame, tmp_path / "t.dta", missing_user_values={"v": ["a", "z"]})
    table = read_table(tmp_path / "t.dta")
    np.testing.assert_array_equal(table.values[:4, 2], [1.5, np.nan, 2.25, np.nan])
    assert get_note_fields(table, "reader.declared_missing") == {"count": 20}
    assert write_labelled(tmp_path / "t.dta")["v"][:5].tolist() == ["1.5", ".a", "2.25", ".z", ""]
    BASE.astype("float32").to_stata(tmp_path / "t.dta", write_index=False)
    assert write_labelled(tmp_path / "t.dta")["a"].astype(float).tolist() == BASE["a"].tolist()


@pytest.mark.parametrize(
    ("word", "codec", "name"),
    [
        ("東京", "euc_jp", "EUC-JP"),
        ("髙橋", "cp932", "windows-31j"),
        ("Łódź", "iso8859_2", "latin2"),
        ("Köln", "mac_roman", "macintosh"),
    ],
)
def test_encoding_declared_by_user_or_file(word, codec, name, tmp_path):
    path = tmp_path / "t.sav"
    pyreadstat.write_sav(BASE.assign(city="QQQQ"), path)
    content = path.read_bytes().replace(b"QQQQ", word.encode(codec))
    path.write_bytes(content)
    with raises_code("reader.statistical_encoding"):
        read_table(path)
    assert read_table(path, truth="city", encoding=name).truth[0] == word
    path.write_bytes(content.replace(pack_encoding_record("UTF-8"), pack_encoding_record(name)))
    assert read_table(path, truth="city").truth[0] == word
