"""Every supported format and dialect of one table gives exactly the same numbers."""

import bz2
import csv
import gzip
import io
import lzma
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import mixsel
from mixsel import MixselError
from mixsel.io.readers import delimited
from mixsel.io.settings import ReaderSettings
from mixsel.io.tables import read_matching, read_table
from support import get_note_fields, raises_code

NAMES = ("length", "depth", "mass")
_rng = np.random.default_rng(0)
VALUES = _rng.normal([40, -1, 3700], [2, 1, 300], (60, 3))
VALUES[30:] += [12, 6, 1900]
VALUES = VALUES.round(2)
VALUES[7, 1] = np.nan
FRAME = pd.DataFrame(VALUES, columns=NAMES)
TO_COMMA = str.maketrans(".,", ",.")


def format_text(
    sep=",", format_number=repr, na="", top=(), units=(), foot=(), header=NAMES, end="\n"
):
    rows = [[na if np.isnan(v) else format_number(v) for v in row] for row in VALUES.tolist()]
    out = io.StringIO()
    above = [row for row in (header, units) if row]
    csv.writer(out, delimiter=sep, lineterminator=end).writerows([*top, *above, *rows, *foot])
    return out.getvalue()


def format_with_comma(value):
    return repr(value).replace(".", ",")


def compress_zip(content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("inner.csv", content)
    return out.getvalue()


def collect_bytes(write):
    out = io.BytesIO()
    write(out)
    return out.getvalue()


def build_workbook(*sheets):
    book = openpyxl.Workbook()
    for i, rows in enumerate(sheets):
        sheet = book.create_sheet(f"part {i + 1}")
        for row in rows:
            sheet.append([None if cell != cell else cell for cell in row])
    del book["Sheet"]
    return collect_bytes(book.save)


SUMS = np.nansum(VALUES, axis=0).round(2).tolist()
STYLES = {
    "comma": format_text(),
    "semicolon": format_text(";"),
    "tab": format_text("\t"),
    "bar": format_text("|"),
    "single spaces": format_text(" ", na="NA"),
    "aligned spaces": FRAME.to_string(index=False),
    "aligned with a hole": FRAME.to_string(index=False, na_rep=""),
    "printed with row names": FRAME.to_string(),
    "space after comma": format_text().replace(",", ", "),
    "decimal comma": format_text(";", format_with_comma),
    "decimal comma, tab": format_text("\t", format_with_comma),
    "decimal comma, spaces": format_text(" ", format_with_comma, na="NA"),
    "decimal comma, quoted": format_text(",", format_with_comma),
    "thousands": format_text(format_number="{:,}".format),
    "thousands, German": format_text(";", lambda v: f"{v:,}".translate(TO_COMMA)),
    "thousands, French": format_text(
        ";", lambda v: f"{v:,}".replace(",", "\u202f").replace(".", ",")
    ),
    "thousands, Swiss": format_text(";", lambda v: f"{v:,}".replace(",", "'")),
    "currency": format_text(format_number=lambda v: f"${v:,}".replace("$-", "-$")),
    "units in cells": format_text(format_number="{} mm".format),
    "exponents": format_text(format_number="{:.8E}".format),
    "full width": format_text(
        format_number=lambda v: "".join(chr(ord(c) + 0xFEE0) for c in repr(v))
    ),
    "true minus": format_text().replace("-", "−"),
    "title": format_text(top=[["Survey of 2009"], []]),
    "title with separators": format_text(top=[["Survey", "", ""], ["", "", ""]]),
    "export details": format_text(top=[["Rows", 60], ["Exported", "2024-01-01"], []]),
    "comments": format_text(top=[["# made by hand", " in 2009", " twice"]], foot=[["# end"]]),
    "sep line": "sep=;\n" + format_text(";"),
    "numpy header": collect_bytes(lambda f: np.savetxt(f, VALUES, header=" ".join(NAMES))),
    "units": format_text(units=["mm", "mm", "g"]),
    "units in words": format_text(units=["inches", "fathoms", "stone"]),
    "units for one": format_text(units=["", "", "g"]),
    "units above": format_text(top=[["(mm)", "(cm)", "(g)"]]),
    "groups above": format_text(top=[["bill", "", "body"]]),
    "footer": format_text(foot=[[], ["Source: field notes, 2009"]]),
    "footer with no gap": format_text(foot=[["Measured by hand", "", ""]]),
    "totals with no label": format_text(foot=[SUMS]),
    "totals with a label": format_text(foot=[["Total", *SUMS[1:]]]),
    "blank lines": format_text().replace("\n", "\n\n"),
    "empty margins": "".join(f",{line},,\n" for line in format_text().splitlines())
    + ",,,,,\n" * 99,
    "R row names": FRAME.set_index(FRAME.index + 1).to_csv(index_label=False),
    "pandas index": FRAME.to_csv(),
    "CRLF": format_text(end="\r\n"),
    "CR": format_text(end="\r"),
    "no last line end": format_text().rstrip(),
    "BOM": format_text().encode("utf-8-sig"),
    "UTF-16": format_text("\t", end="\r\n").encode("utf-16"),
    "cp932": format_text(top=[["ペンギンの測定値"]]).encode("cp932"),
    "cp1252": format_text(";", format_with_comma, top=[["Größe der Vögel"]]).encode("cp1252"),
    **{
        f"missing as {na}": format_text(na=na)
        for na in ("NA", "N/A", "NaN", ".", "-", "***", "#DIV/0!")
    },
    "gzip": gzip.compress(format_text().encode()),
    **{f"bzip2 level {level}": bz2.compress(format_text().encode(), level) for level in (1, 5, 9)},
    "xz": lzma.compress(format_text().encode()),
    "zip": compress_zip(format_text()),
    "Parquet": collect_bytes(FRAME.to_parquet),
    "xlsx": build_workbook([NAMES, *VALUES.tolist()]),
    "xlsx with trimmings": build_workbook(
        [["Read me"], ["Version", 2]],
        [["Survey"], [], [None, *NAMES], [None, "mm", "mm", "g"]]
        + [[None, *row] for row in VALUES.tolist()]
        + [["Total", *SUMS], [], ["Source: notes"]],
    ),
    "xlsx with numbers as text": build_workbook(
        [NAMES, *([format_with_comma(a), b, c] for a, b, c in VALUES.tolist())]
    ),
}
HEADERLESS = {
    "no header": format_text(header=()),
    "no header, a title": format_text(";", format_with_comma, header=(), top=[["Survey"], []]),
    "npy": collect_bytes(lambda f: np.save(f, VALUES)),
}


def write_file(tmp_path, content):
    path = tmp_path / "table.dat"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture(params=["in Python", "by polars"])
def both_parsers(request, monkeypatch):
    if request.param == "by polars":
        monkeypatch.setattr(delimited, "HEAD_BYTES", 800)
        monkeypatch.setattr(delimited, "MAX_BUFFERED_BYTES", 800)


@pytest.mark.usefixtures("both_parsers")
@pytest.mark.parametrize("style", STYLES | HEADERLESS)
def test_format_gives_exact_values(style, tmp_path):
    table = read_table(write_file(tmp_path, (STYLES | HEADERLESS)[style]))
    assert table.columns == (NAMES if style in STYLES else ("x1", "x2", "x3"))
    np.testing.assert_array_equal(table.values, VALUES)


def test_format_gives_identical_fit(tmp_path):
    def fit(data):
        result = mixsel.select(data, "kmeans", k=2)
        return result.log_likelihood, result.labels.tolist()

    clean = fit(VALUES)
    for style, content in (STYLES | HEADERLESS).items():
        assert fit(write_file(tmp_path, content)) == clean, style


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype("Float64"),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype(object),
        FRAME.astype(str),
        FRAME.set_index(pd.date_range("2020", periods=60)),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME, nan_to_null=False).lazy(),
        pa.Table.from_pandas(FRAME),
        FRAME.to_dict("list"),
        FRAME.to_records(index=False),
    ],
)
def test_frames(frame):
    table = read_table(frame)
    assert table.columns == NAMES
    assert table.values.flags.c_contiguous
    np.testing.assert_array_equal(table.values, VALUES)


def test_compression_is_detected_by_content(tmp_path):
    (tmp_path / "t.csv.gz").write_text(format_text(header=("BZh", "b", "c")))
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv.gz").values, VALUES)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(STYLES["gzip"])))
    np.testing.assert_array_equal(read_table("-").values, VALUES)


def test_spss_and_stata_declared_missing_values(tmp_path):
    pyreadstat.write_sav(FRAME.fillna(-9), tmp_path / "a.sav", missing_ranges={"depth": [-9]})
    FRAME.to_stata(tmp_path / "a.dta", write_index=False)
    for name in ("a.sav", "a.dta"):
        np.testing.assert_array_equal(read_table(tmp_path / name).values, VALUES)
    assert get_note_fields(read_table(tmp_path / "a.sav"), "reader.declared_missing") == {
        "count": 1
    }


def test_sheet_by_name_and_number(tmp_path):
    path = write_file(tmp_path, build_workbook([NAMES, *VALUES.tolist()], [["a"], [1.5], [2.5]]))
    assert get_note_fields(read_table(path), "reader.sheet_selected")["others"] == ["part 2"]
    for sheet in ("part 2", 2, "2"):
        assert read_table(path, sheet=sheet).values.tolist() == [[1.5], [2.5]]
    with raises_code("reader.unknown_sheet", hint="Did you mean 'part 2'?"):
        read_table(path, sheet="prt 2")


@pytest.mark.parametrize(
    ("names", "encodings"),
    [
        (("身長", "体重", "年収"), ("utf-8", "utf-16", "cp932")),
        (("地域の値", "ｶﾅ", "人口密度"), ("utf-8", "cp932")),
        (("Größe", "Höhe", "Länge (µm)"), ("utf-8", "utf-16", "cp1252")),
        (("Âge", "durée", "prix €"), ("utf-8", "utf-8-sig", "cp1252")),
        (("Länge", "b", "c"), ("utf-8", "cp1252")),
        (("température", "b", "c"), ("utf-8", "cp1252")),
    ],
)
def test_column_names_survive_encoding(names, encodings, tmp_path):
    for encoding in encodings:
        assert (
            read_table(write_file(tmp_path, format_text(header=names).encode(encoding))).columns
            == names
        )


def test_head_format_parses_later_lines():
    lines = format_text(";", format_with_comma, top=[["Survey"]]).splitlines(keepends=True)
    text_format = delimited.find_format("".join(lines[:20]), ReaderSettings())
    cells = delimited.parse_lines("".join(lines[42:]), text_format, 43)
    np.testing.assert_array_equal(read_matching(cells, NAMES, True).values, VALUES[40:])
    assert cells.locate_row(0) == "line 43"


@pytest.mark.usefixtures("both_parsers")
@pytest.mark.parametrize("seed", range(60))
def test_random_dialects(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def choose_option(*choices):
        return choices[rng.integers(len(choices))]

    n = rng.integers(12, 70)
    d = rng.integers(1, 6)
    values = rng.normal(size=(n, d)) * 10.0 ** rng.integers(0, 6, d)
    values = values.round(choose_option(1, 2, 4))
    if d > 1:
        values[rng.integers(1, n - 1, 3), rng.integers(d, size=3)] = np.nan
    sep = choose_option(",", ";", "\t", " ")
    european = choose_option(True, False)
    text_format = choose_option("{}", "{:,}")
    na = choose_option("NA", "NaN", ".", "-", *([] if sep == " " else [""]))
    formatted = np.vectorize(
        lambda v: text_format.format(v).translate(TO_COMMA if european else {})
    )(values)
    names = [f"{choose_option('mass', 'größe', 'a b')}{'_' * j}" for j in range(d)]
    rows = [names, *np.where(np.isnan(values), na, formatted).tolist()]
    if choose_option(True, False):
        index = rng.integers(d + 1)
        for i, row in enumerate(rows):
            row.insert(index, choose_option("a,b", "x; y", 'say "hi"', "plain") if i else "remark")
        names = [name for name in names if name != "remark"]
    rows = [
        *choose_option([], [["Title"], []], [["# note"]]),
        *rows,
        *choose_option([], [[], ["Source: us"]]),
    ]
    out = io.StringIO()
    quoting = choose_option(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    end = choose_option("\n", "\r\n")
    csv.writer(out, delimiter=sep, quoting=quoting, lineterminator=end).writerows(rows)
    table = read_table(
        write_file(tmp_path, out.getvalue().encode(choose_option("utf-8", "utf-8-sig", "utf-16")))
    )
    assert table.columns == tuple(names)
    np.testing.assert_array_equal(table.values, values)


@pytest.mark.usefixtures("both_parsers")
@pytest.mark.parametrize(
    "style",
    ["units", "thousands, German", "aligned spaces", "UTF-16", "gzip", "xlsx", "Parquet", "npy"],
)
def test_corrupt_bytes_give_table_or_error(style, tmp_path):
    rng = np.random.default_rng(1)
    original = write_file(tmp_path, (STYLES | HEADERLESS)[style]).read_bytes()
    for _ in range(12):
        content = bytearray(original[: rng.choice([len(original), rng.integers(1, len(original))])])
        for index in rng.integers(len(content), size=rng.integers(1, 6)):
            content[index] = rng.choice([rng.integers(256), *b'\n\r",; \0'])
        try:
            table = read_table(write_file(tmp_path, bytes(content)))
        except MixselError:
            continue
        assert table.values.shape[1] == len(table.columns) > 0
        assert not np.isinf(table.values).any()
