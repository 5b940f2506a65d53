"""Mixed units and currencies, spreadsheet errors, and a level that is called NA."""

import numpy as np
import pytest
import xlsxwriter

import mixsel
from mixsel.io.readers import delimited
from mixsel.io.tables import read_table
from support import raises_code

VALUES = np.random.default_rng(0).normal(50, 9, (60, 2)).round(1)


def write_table(directory, templates):
    path = directory / "t.csv"
    lines = [f"{a},{templates[i % len(templates)].format(b)}\n" for i, (a, b) in enumerate(VALUES)]
    path.write_text("a,b\n" + "".join(lines), "utf-8")
    return path


@pytest.mark.parametrize(
    "templates", [("${}", "¥{}"), ("{} €", "{} CHF"), ("${}", "(£{})"), ("{} kg", "{} g")]
)
def test_mixed_units_name_both_cells(templates, tmp_path):
    path = write_table(tmp_path, templates)
    with raises_code(
        "reader.mixed_units",
        cell=templates[0].format(VALUES[0, 1]),
        location="line 2",
        other_cell=templates[1].format(VALUES[1, 1]),
        other_location="line 3",
    ):
        read_table(path)
    assert read_table(path, exclude="b").columns == ("a",)


@pytest.mark.parametrize(
    "templates", [("¥{}", "{}円", "￥{}"), ("€{}", "{} EUR", "{}"), ("{} kg", "{}Kg")]
)
def test_spellings_of_one_unit_are_read(templates, tmp_path):
    np.testing.assert_array_equal(read_table(write_table(tmp_path, templates)).values, VALUES)


def test_size_labels_are_text(tmp_path):
    assert read_table(write_table(tmp_path, ("1S", "2M", "3L"))).set_aside == {"b": "text"}


@pytest.mark.parametrize("head_bytes", [2**18, 200])
@pytest.mark.parametrize("levels", [("NA", "EU", "AS"), ("NA", "1", "2")])
def test_keep_na_keeps_level(levels, head_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_BYTES", head_bytes)
    path = write_table(tmp_path, levels)
    assert read_table(path, truth="b").truth.tolist() == ["", *levels[1:]] * 20
    assert read_table(path, truth="b", keep="NA").truth.tolist() == [*levels] * 20
    table = read_table(path, types={"b": "nominal"}, keep="b=NA")
    assert [table.schema[0].levels[int(i)] for i in table.values[:3, 1]] == list(levels)
    result = mixsel.classify(path, "b", keep="NA", test=path)
    assert sorted(result.names) == sorted(levels)
    assert result.evaluations["test"].sizes.tolist() == [20, 20, 20]


def test_keep_na_leaves_measurements_missing(tmp_path):
    table = read_table(write_table(tmp_path, ("{}", "{}", "NA")), keep="NA")
    assert np.isnan(table.values[:, 1]).sum() == 20


def test_spreadsheet_error_is_missing_and_preserved(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([("a", "b"), *VALUES.tolist()]):
            sheet.write_row(index, 0, row)
        sheet.write_formula(3, 1, "=1/0", None, "#DIV/0!")
    table = read_table(tmp_path / "t.xlsx")
    expected = VALUES.copy()
    expected[2, 1] = np.nan
    np.testing.assert_array_equal(table.values, expected)
    assert table.source.cells.get_original_columns()["b"][2] == "#DIV/0!"
