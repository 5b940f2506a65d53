"""Every cell of every type comes out unchanged, by every route and in every output format."""

import csv
import datetime
import errno
import zipfile
from decimal import Decimal
from zoneinfo import ZoneInfo

import dask
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mixsel.io.readers import delimited
from mixsel.io.sources import open_rows, shards, text
from mixsel.io.tables import read_table
from mixsel.io.writers.labels import build_labels_frame, write_labels
from mixsel.io.writers.spreadsheets import write_sheet
from support import raises_code

ROW_COUNT = 24
INDIA = datetime.timezone(datetime.timedelta(hours=5, minutes=30))
FIRST_TIME = datetime.datetime(2021, 3, 1)
TEXTS = ["1.50", "1e3", "-0.135 mm", "=1+1", "<r>x</r>", 'a,"b"', "身長", "NA", "TRUE"]
COLUMNS = {
    "int64": (pa.int64(), lambda i: (-1) ** i * (2**62 + i)),
    "uint64": (pa.uint64(), lambda i: 2**63 + i),
    "int128": (pa.decimal128(38), lambda i: 2**80 + i),
    "small": (pa.int64(), lambda i: i % 1000),
    "float": (pa.float64(), lambda i: i / 7e5),
    "zeros": (pa.string(), lambda i: f"{i % 1000:05}"),
    "decimal": (pa.decimal128(30, 10), lambda i: Decimal(i**2) + Decimal("0.0000000001")),
    "boolean": (pa.bool_(), lambda i: i % 2 == 0),
    "date": (pa.date32(), lambda i: datetime.date(1850, 1, 1) + datetime.timedelta(i % 70_000)),
    "naive": (pa.timestamp("us"), lambda i: FIRST_TIME + datetime.timedelta(seconds=i / 4)),
    "nanoseconds": (pa.timestamp("ns"), lambda i: pd.Timestamp(10**18 + i)),
    "zoned": (
        pa.timestamp("us", "America/New_York"),
        lambda i: datetime.datetime.fromtimestamp(i, ZoneInfo("America/New_York")),
    ),
    "offset": (pa.timestamp("us", "+05:30"), lambda i: datetime.datetime.fromtimestamp(i, INDIA)),
    "duration": (pa.duration("us"), lambda i: datetime.timedelta(seconds=i % 10**6 - 300_000)),
    "category": (pa.dictionary(pa.int32(), pa.string()), lambda i: ["01", "b", "10"][i % 3]),
    "text": (pa.string(), lambda i: TEXTS[i % len(TEXTS)]),
}


def generate_cells(seed):
    """Each column has nulls, and one third of some column is all null."""
    rng = np.random.default_rng(seed)
    cells = {}
    for name, (_, build_cell) in COLUMNS.items():
        is_null = rng.random(ROW_COUNT) < 0.2
        is_null[: ROW_COUNT // 3] |= rng.random() < 0.3
        draws = rng.integers(10**8, size=ROW_COUNT).tolist()
        cells[name] = [None if n else build_cell(i) for n, i in zip(is_null, draws, strict=True)]
    return cells | {"x": rng.normal(size=ROW_COUNT).tolist()}


def build_input(route, cells, directory):
    types = {name: arrow_type for name, (arrow_type, _) in COLUMNS.items()}
    table = pa.table({name: pa.array(column, types.get(name)) for name, column in cells.items()})
    if route in ("dict", "pyarrow"):
        return cells if route == "dict" else table
    if route == "objects":
        return pd.DataFrame(cells, dtype=object)
    if route == "polars":  # it has no fixed offsets
        return pl.from_arrow(table.drop_columns("offset"))
    if route in ("pandas", "dask"):
        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        frame = table.to_pandas(types_mapper=(nullable | {pa.bool_(): pd.BooleanDtype()}).get)
        with dask.config.set({"dataframe.convert-string": False}):
            return frame if route == "pandas" else dd.from_pandas(frame, 3)
    directory.mkdir()
    layout, suffix = route.split(".")
    size = ROW_COUNT if layout == "file" else ROW_COUNT // 3
    for start in range(0, ROW_COUNT, size):
        path = directory / f"{start}.{suffix}"
        part = {name: column[start : start + size] for name, column in cells.items()}
        if suffix == "csv":
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([list(part), *zip(*part.values(), strict=True)])
        else:
            pq.write_table(table.slice(start, size), path)
    return path if layout == "file" else directory


def read_output(output, source, directory):
    def compute_columns(table):
        return {"copy": table.values[:, 0]}

    if output == "frame":
        frame = build_labels_frame(source, compute_columns)
        frame = frame.compute() if hasattr(frame, "compute") else frame
        if isinstance(frame, pd.DataFrame):
            return {name: [None if pd.isna(c) else c for c in frame[name]] for name in frame}
        return pa.table(frame).to_pydict()
    path = directory / f"out.{output}"
    write_labels(path, source, compute_columns)
    if output == "parquet":
        return pq.read_table(path).to_pydict()
    if output == "csv":
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [[cell or None for cell in row] for row in csv.reader(file)]
    else:
        rows = list(openpyxl.load_workbook(path, data_only=True).active.values)
    return {column[0]: list(column[1:]) for column in zip(*rows, strict=True)}


def assert_same_cell(actual, expected, allow_text):
    if expected is None or isinstance(expected, str):
        assert actual == expected
        return
    assert allow_text or not isinstance(actual, str)
    if isinstance(expected, bool):
        assert str(actual).lower() == str(expected).lower()
    elif isinstance(expected, float):
        assert float(actual) == expected
    elif isinstance(expected, int | Decimal):
        assert Decimal(str(actual)) == expected
    elif isinstance(expected, datetime.timedelta):
        assert pd.Timedelta(actual) == expected
    else:
        assert pd.Timestamp(actual).isoformat() == pd.Timestamp(expected).isoformat()


FILE_ROUTES = ["file.csv", "parts.csv", "file.parquet", "parts.parquet"]
ROUTES = [
    *((route, False) for route in ["dict", "objects", "pandas", "polars", "pyarrow", *FILE_ROUTES]),
    *((route, True) for route in ["dask", *FILE_ROUTES]),
]


@pytest.mark.parametrize(("route", "stream"), ROUTES)
def test_cells_are_unchanged(route, stream, tmp_path):
    cells = generate_cells(seed=ROUTES.index((route, stream)))
    source = open_rows(build_input(route, cells, tmp_path / "in"), {"columns": "x"}, stream=stream)
    outputs = ["csv", "parquet"]
    if not stream:
        outputs.append("xlsx")
    if not stream or route == "dask":
        outputs.append("frame")
    if route == "polars":
        del cells["offset"]
    for output in outputs:
        written = read_output(output, source, tmp_path)
        assert list(written) == [*cells, "copy"]
        allow_text = output in ("csv", "xlsx") or route.endswith("csv")
        for name, column in cells.items():
            for actual, expected in zip(written[name], column, strict=True):
                is_escaped = output == "csv" and expected == "=1+1"
                assert_same_cell(actual, "'=1+1" if is_escaped else expected, allow_text)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_hive_partition_keys_are_columns(suffix, stream, tmp_path):
    keys = ["zip=007/year=2020", "zip=a%2Fb/year=2021", "zip=b/year=__HIVE_DEFAULT_PARTITION__"]
    root = tmp_path / "run=1"
    for i, key in enumerate(keys):
        (root / key).mkdir(parents=True)
        frame = pl.DataFrame({"x": [i + 0.5, i + 0.25]})
        getattr(frame, f"write_{suffix}")(root / key / f"part.{suffix}")
    for data in (root, str(root / "*" / "*" / f"*.{suffix}")):
        source = open_rows(data, {}, stream=stream)
        assert source.head.columns == ("x",)
        written = read_output("parquet", source, tmp_path)
        assert list(written) == ["x", "zip", "year", "copy"]
        assert written["zip"][::2] == ["007", "a/b", "b"]
        assert written["year"][::2] == [2020, 2021, None]
    years = open_rows(root, {"columns": "year"}, stream=stream).map_rows(lambda t: t.values[:, 0])
    np.testing.assert_array_equal(years[::2], [2020, 2021, np.nan])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("second", [[2**63 + 1, 7], [np.nan, np.nan], [None, None], [0.5, 7.0]])
def test_identifiers_survive_parts_of_other_types(second, stream, tmp_path):
    (tmp_path / "in").mkdir()
    for i, keys in enumerate([[2**53 + 1, -(2**60) - 1], second]):
        table = pa.table({"key": pa.array(pd.Series(keys)), "x": [0.5, 1.5]})
        pq.write_table(table, tmp_path / "in" / f"{i}.parquet")
    source = open_rows(tmp_path / "in", {"columns": "x"}, stream=stream)
    for output in ("csv", "parquet"):
        written = [c and Decimal(str(c)) for c in read_output(output, source, tmp_path)["key"]]
        assert written == [2**53 + 1, -(2**60) - 1, *(None if pd.isna(c) else c for c in second)]


@pytest.mark.parametrize("output", ["csv", "xlsx", "parquet", "frame"])
def test_negative_quantity_reads_back(output, tmp_path):
    lengths = ["-0.135 mm", "+2.5 mm", "1.25 mm"]
    (tmp_path / "in.csv").write_text("\n".join(["length,x", *(f"{c},1.5" for c in lengths)]))
    written = read_output(output, open_rows(tmp_path / "in.csv", {}), tmp_path)
    assert written["length"] == lengths
    if output == "csv":
        assert read_table(tmp_path / "out.csv").values[:, 0].tolist() == [-0.135, 2.5, 1.25]


def test_number_followed_by_operator_is_escaped(tmp_path):
    formulas = ["-2+3", "-5e3/A1", "-5%/A1", "+1-555-1234", "-1 day+A1", "-2 mm|x"]
    write_sheet(tmp_path / "out.csv", {"a": formulas})
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == ["'" + f for f in formulas]


def test_list_cells_are_written_as_lists(tmp_path):
    write_sheet(tmp_path / "out.csv", {"a": pl.Series([[1, 2], [3]])})
    assert (tmp_path / "out.csv").read_text().splitlines() == ["a", '"[1, 2]"', "[3]"]


def test_late_cp1252_byte_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SINGLE_CHUNK_BYTES", 1)
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 2000)
    monkeypatch.setattr(delimited, "HEAD_BYTES", 2000)
    lines = ["x,town", *(f"{i % 17}.5,Bonn" for i in range(900)), "1.5,Köln\n"]
    (tmp_path / "in.csv").write_text("\n".join(lines), "cp1252")
    for stream in (False, True):
        source = open_rows(tmp_path / "in.csv", {}, stream=stream)
        write_labels(tmp_path / "out.csv", source, lambda _: {})
        assert (tmp_path / "out.csv").read_text("cp1252") == "\n".join(lines)


@pytest.mark.parametrize("stream", [False, True])
def test_mixed_encodings_are_written_as_utf8(stream, tmp_path):
    (tmp_path / "in").mkdir()
    towns = {"cp932": "東京都と大阪府", "cp1252": "Köln", "utf-8": "Łódź"}
    for i, (encoding, town) in enumerate(towns.items()):
        (tmp_path / "in" / f"{i}.csv").write_text(f"x,town\n{i}.5,{town}\n2.5,Bonn\n", encoding)
    written = read_output("csv", open_rows(tmp_path / "in", {}, stream=stream), tmp_path)
    assert written["town"][::2] == list(towns.values())


def test_full_disk_while_writing_xlsx(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "write", raise_disk_full)
    with raises_code("writer.os_error", cause="No space left on device"):
        write_sheet(tmp_path / "out.xlsx", {"a": [1]})
    assert not list(tmp_path.iterdir())
