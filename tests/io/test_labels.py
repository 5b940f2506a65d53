"""Labels are written beside the input's cells, which pass through unchanged."""

import csv
import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mixsel.io.readers import delimited
from mixsel.io.sources import open_rows, shards, text
from mixsel.io.sources.stream import MemorySource
from mixsel.io.tables import read_table
from mixsel.io.writers.labels import build_labels_frame, write_labels
from mixsel.io.writers.spreadsheets import write_sheet
from support import raises_code

ADDED = {
    "cluster": np.array([0, -1, 1]),
    "probability_0": np.array([0.75, np.nan, 0.0]),
    "outlier": np.array([False, False, True]),
}
CSV = """zip,card,mass,note
007,12345678901234567890,1.50,=1+1
010,22345678901234567891,NA,
200,32345678901234567892,-2,NA
"""


def write_table_labels(path, table, added):
    write_labels(path, MemorySource(table), lambda _: added)


def build_table_frame(table, added):
    return build_labels_frame(MemorySource(table), lambda _: added)


def write_labelled(tmp_path, content, suffix=".csv", added=ADDED, **reading):
    source = tmp_path / "in.csv"
    target = tmp_path / f"out{suffix}"
    source.write_bytes(content.encode() if isinstance(content, str) else content)
    write_table_labels(target, read_table(source, **reading), added)
    return target


def read_sheet_rows(path):
    rows = list(openpyxl.load_workbook(path).active.iter_rows())
    assert not any(cell.data_type == "f" for row in rows for cell in row)
    return [[cell.value for cell in row] for row in rows]


def test_csv(tmp_path):
    assert write_labelled(tmp_path, CSV).read_text().splitlines() == [
        "zip,card,mass,note,cluster,probability_0,outlier",
        "007,12345678901234567890,1.50,'=1+1,0,0.75,false",
        "010,22345678901234567891,NA,,-1,,false",
        "200,32345678901234567892,-2,NA,1,0,true",
    ]


def test_xlsx(tmp_path):
    assert read_sheet_rows(write_labelled(tmp_path, CSV, ".xlsx", na=-2))[1:] == [
        ["007", "12345678901234567890", 1.5, "=1+1", 0, 0.75, False],
        ["010", "22345678901234567891", "NA", None, -1, None, False],
        ["200", "32345678901234567892", -2, "NA", 1, 0, True],
    ]


def test_parquet(tmp_path):
    frame = pd.read_parquet(write_labelled(tmp_path, CSV, ".parquet"))
    assert frame.zip.tolist() == ["007", "010", "200"]
    assert frame.card[2] == "32345678901234567892"
    np.testing.assert_array_equal(frame.mass, [1.5, np.nan, -2])


@pytest.mark.parametrize(
    ("sep", "mark", "name", "encoding", "out_sep", "out_encoding"),
    [
        (";", ",", "Größe", "cp1252", ";", "cp1252"),
        (",", ".", "身長と体重", "cp932", ",", "cp932"),
        (",", ".", "身長", "utf-8", ",", "utf-8-sig"),
        (",", ".", "mass", "utf-8-sig", ",", "utf-8-sig"),
        ("\t", ".", "身長", "utf-16", "\t", "utf-16"),
        ("\t", ",", "mass", "utf-8", ";", "utf-8"),
    ],
)
def test_csv_style_follows_input(tmp_path, sep, mark, name, encoding, out_sep, out_encoding):
    content = f"{name}|b\n1.5|2\n2.5|7\n4.5|1\n".replace(".", mark).replace("|", sep)
    written = write_labelled(tmp_path, content.encode(encoding)).read_bytes()
    start = f"{name}|b|cluster|probability_0|outlier\n1.5|2|0|0.75|"
    assert written.startswith(start.replace(".", mark).replace("|", out_sep).encode(out_encoding))


def test_workbook_cells_keep_types(tmp_path):
    day = datetime.datetime(2024, 1, 31)
    rows = [["id", "day", "mass"], ["007", day, 1.5], [12, day, "n/a"], ["x", None, 3]]
    book = openpyxl.Workbook()
    for row in [["Title"], *rows]:
        book.active.append(row)
    book.save(content := io.BytesIO())
    assert [
        r[:3] for r in read_sheet_rows(write_labelled(tmp_path, content.getvalue(), ".xlsx"))
    ] == rows
    lines = write_labelled(tmp_path, content.getvalue()).read_text().splitlines()
    assert lines[2].startswith("12,2024-01-31,n/a,")
    assert pl.read_parquet(write_labelled(tmp_path, content.getvalue(), ".parquet"))["mass"][2] == 3


def test_large_file_is_reread_for_original_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", 500)
    monkeypatch.setattr(delimited, "MAX_BUFFERED_BYTES", 500)
    lines = ["who,a", "Total,9.00", *(f"NA,{i % 7}.50" for i in range(200))]
    added = {"cluster": np.zeros(200, int)}
    written = (
        write_labelled(tmp_path, "\n".join([*lines[:99], "", *lines[99:]]), added=added)
        .read_text()
        .splitlines()
    )
    assert written[1:] == [f"{line},0" for line in lines[2:]]
    table = read_table(tmp_path / "in.csv")
    (tmp_path / "in.csv").write_text("other")
    with raises_code("reader.file_changed"):
        write_table_labels(tmp_path / "out.csv", table, added)


def test_header_is_kept_and_input_is_protected(tmp_path):
    target = write_labelled(tmp_path, "Cluster,a,a\nx,1.5,2\ny,2.5,7\nz,4,1\n")
    assert target.read_text().startswith("Cluster,a,a,cluster_2,probability_0_2,outlier_2\n")
    with raises_code("writer.is_input"):
        write_table_labels(tmp_path / "in.csv", read_table(tmp_path / "in.csv"), ADDED)


def test_earlier_labels_are_excluded(tmp_path):
    assert read_table(write_labelled(tmp_path, CSV)).columns == ("mass",)


def test_frame_type_is_preserved(tmp_path):
    frame = pd.DataFrame({"a": [1.5, None, 3], 7: list("xyz")}, index=["r", "r", "s"])
    result = build_table_frame(read_table(frame), ADDED)
    pd.testing.assert_frame_equal(result, frame.assign(**ADDED))
    assert list(frame.columns) == ["a", 7]
    for frame_class in (pl.DataFrame, pa.table):
        original = frame_class({"a": [1.5, None, 3.0]})
        result = build_table_frame(read_table(original), ADDED)
        assert type(result) is type(original)
        assert np.asarray(result["cluster"]).tolist() == [0, -1, 1]
    assert list(build_table_frame(read_table([1, 2, 4]), ADDED)) == ["x1", *ADDED]


def test_pandas_index_and_dates_are_written(tmp_path):
    frame = pd.DataFrame({"a": [1.5, 2, 3], "day": pd.date_range("2024-01-30", periods=3)})
    write_table_labels(
        tmp_path / "out.xlsx", read_table(frame.set_axis(list("pqr")).rename_axis("who")), ADDED
    )
    assert read_sheet_rows(tmp_path / "out.xlsx")[1][:3] == [
        "p",
        1.5,
        datetime.datetime(2024, 1, 30),
    ]


def test_text_never_becomes_formula(tmp_path):
    texts = ["=A1", "+x", "-x", "@x", "<r>x</r>", "https://example.org", "-", "-1.5", 'a,"b"\nc']
    write_sheet(tmp_path / "a.xlsx", {"=name": texts})
    assert read_sheet_rows(tmp_path / "a.xlsx") == [[cell] for cell in ["=name", *texts]]
    write_sheet(tmp_path / "a.xlsx", {"<r>x</r>": [1]})
    assert read_sheet_rows(tmp_path / "a.xlsx") == [["<r>x</r>"], [1]]
    write_sheet(tmp_path / "a.csv", {"=name": texts})
    with (tmp_path / "a.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=name", *("'" + cell for cell in texts[:4]), *texts[4:]]


def test_failed_write_leaves_no_file(tmp_path):
    with raises_code("writer.cell_too_long"):
        write_sheet(tmp_path / "a.xlsx", {"a": ["x" * 40_000]})
    assert not list(tmp_path.iterdir())


def test_dates_before_1900_are_text(tmp_path):
    write_sheet(tmp_path / "o.xlsx", {"born": [datetime.date(y, 3, 1) for y in (1850, 1950)]})
    cells = [cell.value for cell in openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"]]
    assert cells == ["born", "1850-03-01", datetime.datetime(1950, 3, 1)]


def test_tilde_expands_in_inputs_and_outputs(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "in.csv").write_text("a,b\n1.5,2\n3.5,7\n2.5,1\n")
    table = read_table("~/in.csv")
    for alias in (tmp_path / "in.csv", "~/in.csv"):
        with raises_code("writer.is_input"):
            write_table_labels(alias, table, ADDED)
    write_table_labels("~/out.csv", table, ADDED)
    assert (tmp_path / "out.csv").read_text().startswith("a,b,cluster")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_streamed_labels_equal_in_memory_labels(suffix, encoding, tmp_path, monkeypatch):
    """The last lines change a column's type and need a byte-order mark."""
    monkeypatch.setattr(shards, "SINGLE_CHUNK_BYTES", 1)
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 2000)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 2000)
    lines = [f"{i},{i % 17}.50,{-999 if i % 50 else i % 13},{i % 23},x" for i in range(600)]
    path = tmp_path / "in.csv"
    path.write_text("\n".join(["id,a,b,c,note", *lines, "0600,1.5,7,0.5,é\n"]), encoding)
    for stream in (False, True):
        source = open_rows(path, {"na": -999, "columns": "a,b,c"}, stream=stream)
        write_labels(
            tmp_path / f"{stream}{suffix}", source, lambda t: {"twice": 2 * t.values[:, 0]}
        )
    assert len(list(source.iter_tables())) > 3
    if suffix == ".csv":
        assert (tmp_path / "True.csv").read_bytes() == (tmp_path / "False.csv").read_bytes()
        return
    written = pl.read_parquet(tmp_path / "True.parquet")
    assert written.dtypes == [pl.String, pl.Float64, pl.Int64, pl.Float64, pl.String, pl.Float64]
    assert written.equals(pl.read_parquet(tmp_path / "False.parquet"))
    assert written.row(1) == ("1", 1.5, -999, 1.0, "x", 3.0)


@pytest.mark.parametrize("build_input", [dict, lambda data: pd.DataFrame(data, dtype=object)])
def test_64_bit_identifiers_are_exact(build_input, tmp_path):
    keys = [2**53 + 1, None, 2**62 + 3]
    table = read_table(build_input({"key": keys, "a": [1.5, 2.5, 4.0]}))
    assert table.columns == ("a",)
    write_table_labels(tmp_path / "out.parquet", table, ADDED)
    assert pl.read_parquet(tmp_path / "out.parquet")["key"].to_list() == keys
    assert build_table_frame(table, ADDED)["key"].dropna().tolist() == keys[::2]


def test_frame_keeps_time_zone(tmp_path):
    times = pd.date_range("2024-01-30", periods=3, tz="Asia/Tokyo")
    pd.DataFrame({"a": [1.5, 2, 3], "time": times}).to_parquet(tmp_path / "in.parquet")
    frame = build_table_frame(read_table(tmp_path / "in.parquet"), ADDED)
    assert frame["time"].tolist() == times.tolist()
