"""Files that are easy to misread give the correct numbers, or an error that names the cause."""

import gzip

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from mixsel.io import limits
from mixsel.io.readers import delimited
from mixsel.io.tables import read_table
from support import get_note_fields, raises_code

nan = np.nan


@pytest.fixture
def read(tmp_path):
    def read_content(content, **reading):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **reading)

    return read_content


@pytest.mark.parametrize(
    ("content", "reading", "columns", "values"),
    [
        ("1,2\n3,4\n7,1\n", {}, "x1 x2", [[1, 2], [3, 4], [7, 1]]),
        ("1,2\n3,4\n", {"decimal": "comma"}, "x1", [[1.2], [3.4]]),
        ("1,2,3\n3,4,1\n2,2,5\n", {}, "x1 x2 x3", [[1, 2, 3], [3, 4, 1], [2, 2, 5]]),
        ("308,220\n319,271\n", {}, "x1 x2", [[308, 220], [319, 271]]),
        ("mass\n1,5\n7,25\n3,1\n", {}, "mass", [[1.5], [7.25], [3.1]]),
        ("1,05\n7,25\n", {}, "x1", [[1.05], [7.25]]),
        ("1,5\n7\n3,25\n", {}, "x1", [[1.5], [7], [3.25]]),
        ("body mass\n1.5\n\n2.5\n", {"columns": "body mass"}, None, [[1.5], [nan], [2.5]]),
        ("land,2001,2002\nA,1.5,2.5\nB,3.5,1\n", {}, "2001 2002", [[1.5, 2.5], [3.5, 1]]),
        ("2001,2002,2003\n5,7,2\n6,1,3\n", {}, "2001 2002 2003", [[5, 7, 2], [6, 1, 3]]),
        ("Survey,,\n2001,2002,2003\n5,7,2\n", {}, "2001 2002 2003", [[5, 7, 2]]),
        ("age,2001,2002\n31,5,7\n48,6,1\n", {}, "age 2001 2002", [[31, 5, 7], [48, 6, 1]]),
        ("0,1\n1.5,2.5\n3.5,0.1\n", {}, "0 1", [[1.5, 2.5], [3.5, 0.1]]),
        ("a,b\n1,2\n", {}, "a b", [[1, 2]]),
        ("a,b\nn/a,1:30\n2,2:15\n", {}, "a b", [[nan, 90], [2, 135]]),
        ("a,b\n-,-\n1,2\n", {}, "a b", [[1, 2]]),
        ("a,b\n-,-\n1,2\n-,3\n", {}, "a b", [[nan, nan], [1, 2], [nan, 3]]),
        (
            "a,b\n1,308.642\n3,2791.9\n2,3892.6\n7,3930.66\n",
            {"exclude": "a"},
            "b",
            [[308.642], [2791.9], [3892.6], [3930.66]],
        ),
        ("Run 1\na,b,c\n1,2,4\nRun 2\na,b,c\n3,4,2\n", {}, "a b c", [[1, 2, 4], [3, 4, 2]]),
        ("a,b\n,\n1,2\n,\n3,5\n", {}, "a b", [[nan, nan], [1, 2], [nan, nan], [3, 5]]),
        ("n,a\nx,NA\ny,2.5\nz,1\nw,\n", {}, "a", [[nan], [2.5], [1], [nan]]),
        ("a,b\n1,2\n3,5\nNA,NA\n", {}, "a b", [[1, 2], [3, 5], [nan, nan]]),
        ('a,b\n"1,234",5\n987,6\n', {}, "a b", [[1234, 5], [987, 6]]),
        ("a;b\n1.234;0,5\n987;6\n", {}, "a b", [[1234, 0.5], [987, 6]]),
        ("a;b\n1.234;0.5\n987;6\n", {}, "a b", [[1.234, 0.5], [987, 6]]),
        ("a;b\n1.234;5\n", {"decimal": "point"}, "a b", [[1.234, 5]]),
        ("a;b\n1.234;5\n", {"decimal": ","}, "a b", [[1234, 5]]),
        ("a,b\n12%,▲3\n7.5%,4\n", {}, "a b", [[12, -3], [7.5, 4]]),
        ("a,a,\n1,2,3.5\n", {}, "a a_2 x3", [[1, 2, 3.5]]),
        ("#,a\n#1,2.5\n#2,3.5\n", {}, "a", [[2.5], [3.5]]),
        ('a,t\n1.5,5" nail\n2.5,"two\nlines"\n', {}, "a", [[1.5], [2.5]]),
        ("a,b\n1,2\n3,4\n5,6\n", {"first_row": 3, "last_row": 3}, "a b", [[3, 4]]),
        ("a,b\n1,2\n3,4\n", {"header": 2}, "1 2", [[3, 4]]),
        ("2001,2002\n5,7\n", {"header": 0}, "x1 x2", [[2001, 2002], [5, 7]]),
        ("a\n1.5\n".encode("utf-16-le"), {"encoding": "utf-16-le"}, "a", [[1.5]]),
        ("land,1990,2000,2010\nA,1234,2234,1800\n", {}, "1990 2000 2010", [[1234, 2234, 1800]]),
        ("2024\na,b\n1.5,2\n2.5,3\n", {}, "a b", [[1.5, 2], [2.5, 3]]),
        ("Table 1 of birds\na b\n1.5 2\n2.5 3\n", {}, "a b", [[1.5, 2], [2.5, 3]]),
        ("| a | b |\n|---|---|\n| 1.5 | 2 |\n", {}, "a b", [[1.5, 2]]),
        ("a,b\nnd,nd\n1,2\n3,4\n", {"na": "nd"}, "a b", [[nan, nan], [1, 2], [3, 4]]),
        ("n,a,b\np,1,2\nq,3,4\nFrom the survey, 2009\n", {}, "a b", [[1, 2], [3, 4]]),
        ("n,a\nAda,1\nBob,7\nCy,2\nMax,4\n", {}, "a", [[1], [7], [2], [4]]),
        ("n,a\nAda,1\nBob,7\nCy,2\nMin,1\nMax,7\n", {}, "a", [[1], [7], [2]]),
        ("n,a\np,1\nq,7\nSubtotal,8\nr,2\nTotal,10\n", {}, "a", [[1], [7], [nan], [2]]),
        ("*,^a$\n1,2\n", {}, "(*) (^a$)", [[1, 2]]),
        ("a:b\n1:2\n", {"separator": ":"}, "a b", [[1, 2]]),
        ("вес\n1.5\n".encode("cp1251"), {"encoding": "cp1251"}, "вес", [[1.5]]),
        (
            "a,b\n1,<0.5\n2,inf\n3,4\n",
            {"na": ["<0.5", "inf"], "columns": "b"},
            "b",
            [[nan], [nan], [4]],
        ),
        ("a,b\n1,2\n3,4\n5,x\n", {"exclude": "b"}, "a", [[1], [3], [5]]),
    ],
)
def test_ambiguous_file_values(read, content, reading, columns, values):
    table = read(content, **reading)
    assert columns is None or table.columns == tuple(columns.split())
    np.testing.assert_array_equal(table.values, values)


def describe_cell(column, cell, line):
    return {"column": column, "cell": cell, "location": f"line {line}"}


@pytest.mark.parametrize(
    ("content", "code", "fields"),
    [
        ("a,b\n1.5,2\n2.5,3o\n3.5,4\n", "not_a_number", describe_cell("b", "3o", 3)),
        ("a,b\n1.5x,2\n2.5,3\n3.5,4\n", "not_a_number", describe_cell("a", "1.5x", 2)),
        ("a,b\noops,2\n2.5,3\n3.5,4\n", "not_a_number", describe_cell("a", "oops", 2)),
        ("a,b\n1.5,2\n2.5,3\noops,4\n", "not_a_number", describe_cell("a", "oops", 4)),
        ("n,a\np,oops\nq,2.5\nr,3.5\n", "not_a_number", describe_cell("a", "oops", 2)),
        ("n,a\np,1.5\nq,2.5\nr,oops\n", "not_a_number", describe_cell("a", "oops", 4)),
        ("a\n1.5x\n2.5\n3.5\n", "not_a_number", describe_cell("a", "1.5x", 2)),
        ("a\n1.5\n2.5\n3.5x\n", "not_a_number", describe_cell("a", "3.5x", 4)),
        ("1.5,2x\n2.5,3\n3.5,4\n", "not_a_number", describe_cell("x2", "2x", 1)),
        ("a,b\n1,10²\n2,3\n4,5\n", "not_a_number", describe_cell("b", "10²", 2)),
        (
            "a;b\n1,5;2\n2.5;3\n3,5;4\n",
            "decimal_mismatch",
            {**describe_cell("a", "2.5", 3), "decimal": ","},
        ),
        (
            "a,b\n" + "1.5,2\n" * 9 + '"3,125",4\n',
            "decimal_mismatch",
            describe_cell("a", "3,125", 11),
        ),
        ("a,b\n12%,1\n0.5,2\n0.7,4\n", "decimal_mismatch", describe_cell("a", "12%", 2)),
        ("a;b\n1.234;5\n987;6\n", "ambiguous_decimal", describe_cell("a", "1.234", 2)),
        ("a\tb\n1,234\t5\n2,345\t6\n", "ambiguous_decimal", describe_cell("a", "1,234", 2)),
        ("2001,2002\n2005,1990\n1999,2010\n", "ambiguous_header", {"number": 1}),
        ("a,b\n1.5,2\n2,5,3\n3.5,4\n", "ragged_line", {"line": 3, "count": 3}),
        ("a,b\n1,5,2,5\n3,5,4,25\n", "ragged_line", {"line": 2, "count": 4}),
        ("a b c\n1.25 2 3\n4 5\n6 7.5 8\n", "ragged_line", {"line": 3, "count": 2}),
        ('a,t\n1.5,"open\n2.5,x\n3.5,y\n', "unclosed_quote", {"line": 2}),
        ("a,b\n1,2\n3,-inf\n", "infinite", {"column": "b", "location": "line 3"}),
        ("a,b\n1,2\n3,1e999\n", "infinite", {"column": "b", "location": "line 3"}),
        ("", "no_rows", {}),
        ("a,b,c\n1.5,nd,nd\n2,3,4\n5,6,7\n", "not_a_number", describe_cell("b", "nd", 2)),
        ("a,b\n", "no_rows", {}),
        ("Delta 15 N,Delta 13 C\n", "no_rows", {}),
        (
            "a,b\n" + "".join(f"{i}.5 g,2\n" for i in range(20)) + "3 kg,4\n",
            "mixed_units",
            {**describe_cell("a", "0.5 g", 2), "other_cell": "3 kg", "other_location": "line 22"},
        ),
        ("a,b\nx,y\nz,w\n", "no_indicators", {}),
        ("a,b\n1,2\n".encode("utf-16-le"), "nul_bytes", {}),
        ('{"a": [1, 2]}', "unsupported_format", {"format": "JSON"}),
        (b"PK\x03\x04 and no more", "corrupt", {"format": "zip"}),
    ],
)
def test_error_names_cause(read, content, code, fields):
    with raises_code(f"reader.{code}", **fields):
        read(content)


def test_skipped_rows_are_noted_and_overridable(read):
    content = "Survey\nland,a\nTotal,9.5\nA,1.5\nB,3.5\nC,4.5\nMean,3.2\n"
    table = read(content)
    assert table.values.ravel().tolist() == [1.5, 3.5, 4.5]
    assert get_note_fields(table, "reader.skipped_preamble")["location"] == "line 1"
    assert get_note_fields(table, "reader.summary_row")["number"] == 7
    assert get_note_fields(table, "reader.leading_total")["number"] == 3
    assert len(read(content, first_row=3, last_row=7).values) == 5


def test_notes_omit_footer_and_comment_text(read):
    table = read(
        "For Lovelace\n\na,b\n1.5,2\n# ask Lovelace\n2.5,3\n3.5,1\n\nExported by Lovelace\n"
    )
    codes = [note.code for note in table.notes]
    assert codes == ["reader.skipped_preamble", "reader.skipped_comments", "reader.footnote"]
    assert "Lovelace" not in repr([(note, note.fields) for note in table.notes])


@pytest.fixture
def long_body(monkeypatch):
    """200 data lines, which extend beyond the head."""
    monkeypatch.setattr(delimited, "HEAD_BYTES", 500)
    return "".join(f"{i % 17}.5,{i % 13}.25\n" for i in range(200))


@pytest.mark.parametrize(
    ("line", "code", "fields"),
    [
        ("7.5,oops", "reader.not_a_number", describe_cell("b", "oops", 202)),
        ("7.5,1,2", "reader.ragged_line", {"line": 202, "count": 3}),
        ("\n1,inf", "reader.infinite", {"location": "line 203"}),
    ],
)
def test_error_beyond_head(read, long_body, line, code, fields):
    with raises_code(code, **fields):
        read(f"a,b\n{long_body}{line}\n{long_body}")


@pytest.mark.parametrize(
    ("line", "code", "fields"),
    [
        ("7.5", "reader.short_lines", {"count": 1, "line": 202}),
        ("# remark", "reader.skipped_comments", {"count": 1, "location": "line 202"}),
        ("7.5,***", "reader.missing_token", {"token": "***", "columns": ["b"]}),
    ],
)
def test_note_beyond_head(read, long_body, line, code, fields):
    assert get_note_fields(read(f"a,b\n{long_body}{line}\n{long_body}"), code) == fields


def test_blank_lines_and_empty_rows_beyond_head(read, long_body):
    values = read(f"a,b\n{long_body}\n,\n{long_body}NA,NA\n\n").values
    assert np.flatnonzero(np.isnan(values).all(axis=1)).tolist() == [200, 401]


def test_large_file_has_compact_columns(read, monkeypatch):
    body = "".join(f"{i}.5,{i % 5},{('no', 'yes')[i % 3 > 0]},{i % 3}+\n" for i in range(200))
    content = f"a,b,c,d\n{body}"
    expected = read(content, columns="*", indicators="typed")
    monkeypatch.setattr(delimited, "HEAD_BYTES", 900)
    monkeypatch.setattr(delimited, "MAX_BUFFERED_BYTES", 900)
    table = read(content, columns="*", indicators="typed")
    assert table.source.cells.frame.dtypes == [pl.Float64, pl.Int16, pl.Categorical, pl.Categorical]
    assert table.schema == expected.schema
    np.testing.assert_array_equal(table.values, expected.values)
    assert np.isnan(read(content, columns="b", na=4).values).sum() == 40
    assert read(content + "1,70000.5,no,1+\n", columns="b", keep=70000.5).values[-1] == 70000.5


def test_size_limits(read, tmp_path, monkeypatch):
    with raises_code("reader.too_many_columns", count=60_000):
        read(",".join(["1"] * 60_000))
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(1_048_575, 16_383, 2)
    with raises_code("reader.corrupt", format="workbook"):
        read_table(tmp_path / "far.xlsx")
    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", 2**20)
    with raises_code("reader.decompression_limit"):
        read(gzip.compress(b"0" * 2**23))
    monkeypatch.setattr(limits, "MAX_CELLS", 5)
    with raises_code("reader.too_many_cells", count=6):
        read("a,b\n1,2\n3,4\n5,6\n")


def test_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], dtype=object))
    with raises_code("reader.corrupt", format="NumPy"):
        read_table(tmp_path / "a.npy")


def test_invalid_paths_and_keywords(read, tmp_path):
    with raises_code("reader.unknown_keyword", hint="Did you mean 'columns'?"):
        read("a\n1\n", colums="a")
    with raises_code("reader.unknown_column", option="--columns", hint="Did you mean 'mass'?"):
        read("mass\n1\n", columns="mas")
    with raises_code("reader.no_such_file", hint="Did you mean 't.csv'?"):
        read_table(tmp_path / "t.cvs")
    with raises_code("reader.empty_header", location="line 1"):
        read("\na,b\n1,2\n", header=1)
    with raises_code("reader.is_directory", origin=str(tmp_path)):
        read_table(tmp_path)
    for code, reading in {
        "reader.unknown_encoding": {"encoding": "hex"},
        "reader.invalid_separator": {"separator": "ab"},
        "reader.invalid_decimal": {"decimal": "x"},
        "reader.beyond_end": {"header": 9},
    }.items():
        with raises_code(code):
            read("a\n1\n", **reading)


def test_public_data_keep_all_indicators(shared_data):
    for path in shared_data.glob("*.csv"):
        header = path.read_text().partition("\n")[0].split(",")
        assert read_table(path).columns == tuple(n for n in header if n != "label"), path.name


def test_public_files_as_saved(shared_data):
    directory = shared_data / "as-saved"
    with raises_code("reader.repeated_sentinel", na_flags="--na -200"):
        read_table(directory / "air_quality_uci.csv")
    air = read_table(directory / "air_quality_uci.csv", na=-200)
    assert (air.values.shape, air.values[0, 0]) == ((9357, 12), 2.6)
    assert set(air.set_aside) == {"Date", "Time", "NMHC(GT)"}
    assert set(read_table(directory / "decathlon.csv").set_aside) == {"X", "Rank", "Competition"}
    assert read_table(directory / "gistemp.csv").values[0, 0] == -0.18
    assert read_table(directory / "penguins_raw.csv").values.shape == (344, 6)
    spending = read_table(directory / "ssdse_c_2025_cp932.csv")
    assert (spending.values.shape, spending.columns[:2]) == ((47, 213), ("世帯人員", "米"))
