"""Tables as offices, accounts and survey tools write them."""

import datetime
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mixsel.io.tables import read_table
from support import get_note_fields, raises_code

N = 120
rng = np.random.default_rng(1)
VALUES = rng.normal([50, 170], 9, (N, 2)).round(1)
BASE = pd.DataFrame(VALUES, columns=["a", "b"])


def draw_integers(low, high):
    return rng.integers(low, high + 1, N)


def format_lines(template, rows=VALUES):
    return "".join(template.format(*row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read_text(text, saved_as="utf-8", **reading):
        (tmp_path / "t.csv").write_bytes(text.encode(saved_as))
        return read_table(tmp_path / "t.csv", **reading)

    return read_text


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", "Größe Füße élève Qualität Maß Temp°C µg l’eau Preis€ Año Überschuß"),
        ("cp932", "年 値 体重 ｳﾘｱｹﾞ 問1 Q1_満足度 x座標 がく片の長さ 幅"),
    ],
)
def test_encoding_detected_from_one_word(read, encoding, names):
    for name in names.split():
        table = read(f"{name};b\n" + format_lines("{};{}"), encoding)
        assert table.columns == (name, "b")
        assert get_note_fields(table, "reader.encoding") == {"encoding": encoding}


@pytest.mark.parametrize("template", ["({})", "(${})", " $({})", " $ ({})", "{}-"])
def test_accounting_negatives(read, template):
    cells = [(a, template.format(b) if i % 3 else b) for i, (a, b) in enumerate(VALUES)]
    table = read("a,b\n" + format_lines("{},{}", cells))
    np.testing.assert_array_equal(table.values[:, 1], VALUES[:, 1] * np.tile([1, -1, -1], N // 3))
    assert get_note_fields(table, "reader.accounting_negative") == {"columns": ["b"]}


def test_single_parenthesised_cell_is_error(read):
    with raises_code("reader.not_a_number", cell="(3)", location="line 3"):
        read("a,b\n1,2\n4,(3)\n" + format_lines("{},{}"))


@pytest.mark.parametrize("template", ["CHF {}", "{} kr", "\\{}"])
def test_currencies(read, template):
    np.testing.assert_array_equal(read("a;b\n" + format_lines("{};" + template)).values, VALUES)


def test_tab_separated_thousands_are_ambiguous(read):
    text = "Umsatz\tKosten\n732\t5\n56.159\t7\n1.200\t3\n"
    with raises_code("reader.ambiguous_decimal"):
        read(text, "utf-16")
    assert list(read(text, "utf-16", decimal="comma").values[:, 0]) == [732, 56159, 1200]


@pytest.mark.parametrize(("mark", "separator"), [(",", ";"), (".", ","), (".", "\t")])
@pytest.mark.parametrize("others", ["7{}", "7{}.5", "{}"])
def test_thousands_parsed_as_fraction_is_error(read, mark, separator, others):
    rows = [f"1.5|{others.format(100 + 7 * i)}" for i in range(N)]
    rows[9] = "2.5|8.217"
    text = "\n".join(["a|b", *rows]).replace(".", mark).replace("|", separator)
    with raises_code(
        "reader.suspected_thousands", column="b", cell=f"8{mark}217", location="line 11"
    ):
        read(text)
    table = read(text, decimal=mark)
    assert table.values[9, 1] == 8.217
    assert get_note_fields(table, "reader.small_fraction")["location"] == "line 11"


@pytest.mark.parametrize("template", ["{:.3f}", "{:.4g}", "{:.1f}"])
def test_genuine_fractions_beside_thousands(read, template):
    values = np.r_[VALUES[:20, 0] / 9, VALUES[20:, 0] * 90] / 1.01
    text = "a,b\n" + format_lines("1.5," + template, values[:, None])
    np.testing.assert_allclose(read(text).values[:, 1], values, rtol=0.02)


@pytest.mark.parametrize("zero", [" -   ", " $-   ", " $ -   ", " -   € "])
def test_accounting_dash_is_zero(read, zero):
    table = read(f"a;b\n1.5;{zero}\n2.5;-\n" + format_lines("{}; {} "))
    np.testing.assert_array_equal(table.values[:, 1], [0, np.nan, *VALUES[:, 1]])
    assert get_note_fields(table, "reader.accounting_zero") == {"columns": ["b"]}


def test_column_name_starts_with_hash(read):
    assert read("# of eggs,b\n" + format_lines("{},{}")).columns == ("# of eggs", "b")


@pytest.mark.parametrize("label", ["East Total", "東京 集計", "Total", "Summe Nord"])
def test_subtotal_rows_are_masked(read, label):
    groups = (
        format_lines("x,{},{}", g) + format_lines(label + ",{:.1f},{:.1f}", [g.sum(0)])
        for g in np.split(VALUES, 3)
    )
    text = (
        "name,a,b\n" + "".join(groups) + format_lines("Grand Total,{:.1f},{:.1f}", [VALUES.sum(0)])
    )
    values = read(text).values
    np.testing.assert_array_equal(values[~np.isnan(values[:, 0])], VALUES)
    assert not np.isnan(read(text, keep="subtotals").values).any()


@pytest.mark.parametrize(("label", "has_note"), [("Colgate Total", False), ("Total", True)])
def test_rows_only_labelled_total_are_kept(read, label, has_note):
    rows = [(label if i % 40 == 20 else "x", *row) for i, row in enumerate(VALUES)]
    table = read("name,a,b\n" + format_lines("{},{},{}", rows))
    np.testing.assert_array_equal(table.values, VALUES)
    assert bool(table.notes) == has_note


def test_detached_unlabelled_means_are_excluded(read):
    above = "a,b\n" + format_lines("{},{}") + "\n"
    table = read(above + format_lines("{:.2f},{:.2f}", [VALUES.mean(0), VALUES.std(0)]))
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.notes[0].code == "reader.summary_row"
    assert len(read(above + format_lines("{},{}", VALUES[:2])).values) == N + 2


@pytest.mark.parametrize(("top", "code"), [(5, -1), (5, 8), (7, 9)])
def test_one_digit_sentinel_on_rating_scale(top, code):
    items = pd.DataFrame({f"q{j}": draw_integers(1, top) for j in range(3)})
    items.loc[::9, "q2"] = code
    with raises_code("reader.repeated_sentinel", na_flags=f"--na q2={code}"):
        read_table(items)


@pytest.mark.parametrize(
    "columns",
    [
        {
            "lines_of_code": draw_integers(10, 5000),
            "spend_to_date": draw_integers(10**4, 9 * 10**4),
        },
        {"spend_last_year": draw_integers(1800, 2100), "percentile_rank": draw_integers(1, 99)},
        {"cell number": rng.permutation(9000)[:N], "glucose_target": draw_integers(90, 105)},
        {
            "leaf_no": rng.poisson(12, N),
            "cap": draw_integers(10, 900),
            "weight": rng.normal(1.3, 0.1, N),
        },
        {
            "change": draw_integers(-1, 30),
            "visits": np.r_[1 + rng.poisson(1.5, N - 3).clip(0, 5), 7, 9, 9],
        },
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_indicators_with_code_like_names_are_kept(columns):
    assert read_table(BASE.assign(**columns)).set_aside == {}


@pytest.mark.parametrize(
    ("names", "values", "reason"),
    [
        ("CUSTOMERID Kundennummer 会員No orders_id phone", draw_integers(1, 10**6), "identifier"),
        ("InvoiceNo", draw_integers(536000, 536080), "unrelated"),
        ("SEQN pid", rng.permutation(9000)[:N], "identifier"),
        ("ZIP5 zip_cd 〒", draw_integers(10000, 99999), "postcode"),
        ("Geburtsjahr birthyear year_of_birth", draw_integers(1940, 2000), "year"),
        ("signup", 20200000 + draw_integers(1, 12) * 100 + draw_integers(1, 28), "dates"),
        ("created_at", draw_integers(16 * 10**8, 17 * 10**8), "dates"),
        ("都道府県 state", draw_integers(1, 47), "code"),
        ("age_group size_class", draw_integers(1, 5), "label"),
        ("store_no StoreNumber 店舗 region Subject room_no", draw_integers(1, 40), "code"),
        ("CAP cp codigo_postal", rng.choice([10100, 20121, 50100, 80121], N), "postcode"),
        ("weight pweight final_wt", rng.dirichlet([9] * N) * N, "survey_weights"),
        ("no_churn", draw_integers(0, 1), "low_cardinality"),
    ],
)
def test_business_columns_are_excluded(names, values, reason):
    for name in names.split():
        excluded = read_table(BASE.assign(**{name: values})).set_aside
        assert list(excluded) == [name]
        assert excluded[name].code == f"exclusion.{reason}"


def test_fully_labelled_spss_values_are_categories(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    jobs = {j: f"job {j}" for j in range(1, 25)}
    frame = BASE.assign(job=draw_integers(1, 24) * 1.0, age=draw_integers(18, 80) * 1.0)
    labels = {"job": jobs, "age": {80: "80 or over"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels)
    assert read_table(tmp_path / "t.sav").set_aside == {"job": "categories"}


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_libreoffice_workbooks(suffix):
    """Each has a cover sheet, a title, a margin, an empty cell and a total by formula."""
    table = read_table(Path(__file__).parents[1] / "data" / f"survey.{suffix}")
    expected = [[171.5, 160.25, 182, 158.75, 166.125, 175], [70, 52, 81, np.nan, 58, 66]]
    np.testing.assert_array_equal(table.values.T, expected)
    assert table.columns == ("身長", "体重")
    originals = table.source.build_typed_columns(allow_mixed=True)
    assert (originals["ID"][1], originals["日付"][1]) == ("00007", datetime.date(2024, 1, 2))


def test_xlsb_workbook(tmp_path):
    """No library writes xlsb, so its few records are packed here."""

    def pack_record(kind, body=b""):
        return bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + (
            bytes([len(body)]) + body
        )

    def encode_string(words):
        return struct.pack("<I", len(words)) + words.encode("utf-16-le")

    sheet = (
        pack_record(0x81) + pack_record(0x94, struct.pack("<4I", 0, N, 0, 1)) + pack_record(0x91)
    )
    for i, row in enumerate([("a", "b"), *VALUES]):
        sheet += pack_record(0, struct.pack("<I21x", i))
        for j, cell in enumerate(row):
            value = struct.pack("<d", cell) if i else encode_string(cell)
            sheet += pack_record(5 if i else 6, struct.pack("<II", j, 0) + value)
    entry = pack_record(
        0x9C, struct.pack("<II", 0, 1) + encode_string("rId1") + encode_string("data")
    )
    with zipfile.ZipFile(tmp_path / "t.xlsb", "w") as book:
        book.writestr("[Content_Types].xml", "<Types/>")
        book.writestr("xl/workbook.bin", entry + pack_record(0x90) + pack_record(0x84))
        book.writestr("xl/worksheets/sheet1.bin", sheet + pack_record(0x92))
        book.writestr(
            "xl/_rels/workbook.bin.rels",
            '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin" Type="http://'
            'schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>',
        )
    np.testing.assert_array_equal(read_table(tmp_path / "t.xlsb").values, VALUES)
