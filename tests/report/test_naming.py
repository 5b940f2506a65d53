"""Cluster names and numbering, in every output."""

import json

import numpy as np
import openpyxl
import polars as pl
import pytest
from attrs import evolve
from click.testing import CliRunner
from matplotlib.text import Text

import mixsel
from mixsel.cli import main
from mixsel.report.page import render_notebook_html
from mixsel.report.plots.figures import build_figure
from support import get_note_fields, raises_code

NAMES = ["=1+$a$", "_<b>[red]", "Young, urban"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    centres = np.repeat([[0, 0], [9, 0], [0, 9]], [60, 40, 20], axis=0)
    return np.vstack([centres + rng.normal(size=centres.shape), [np.nan, np.nan]])


@pytest.fixture(scope="module")
def named(rows):
    return mixsel.select(rows, "kmeans", k="2:4", names=NAMES)


def test_labels_stay_indices_and_frames_hold_names(named, rows):
    expected = np.repeat([0, 1, 2, -1], [60, 40, 20, 1])
    assert named.labels.tolist() == named.predict(rows).tolist() == expected.tolist()
    frame = named.to_frame()
    assert list(frame["cluster"]) == [NAMES[j] if j >= 0 else "" for j in expected]
    assert frame[f"probability_{NAMES[2]}"][110] == 1
    assert set(named.distinguishing()["cluster"]) == set(NAMES)


def test_numbering_from_one(named):
    numbered = named.with_names([], number_from=1)
    frame = numbered.to_frame()
    assert list(frame["cluster"]) == np.repeat([1, 2, 3, -1], [60, 40, 20, 1]).tolist()
    assert "probability_3" in frame
    assert "probability_0" not in frame
    assert "● 3" in numbered.report()
    assert "● 0" not in numbered.report()
    assert numbered.take(2).names == ["1", "2"]


def test_names_stay_text(named, tmp_path):
    assert all(f"● {name}" in named.report() for name in NAMES)
    page = render_notebook_html(named)
    assert "_&lt;b&gt;[red]" in page
    assert "_<b>" not in page
    named.write_labels(tmp_path / "labels.xlsx")
    cell = openpyxl.load_workbook(tmp_path / "labels.xlsx").active["C2"]
    assert (cell.value, cell.data_type) == (NAMES[0], "s")
    for kind in ("clusters", "profile", "dendrogram"):
        texts = build_figure(named, kind).findobj(Text)
        for name in NAMES:
            matches = [text for text in texts if name in text.get_text()]
            assert matches
            assert not any(text.get_parse_math() for text in matches)


def test_show_names_a_saved_result_for_predict(named, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    named.with_names([]).save("fit.json")
    np.save("new.npy", rows[[110, 0, -1]])
    runner = CliRunner()
    runner.invoke(main, ["show", "fit.json", "--names", 'A, B, "C, D"', "--save", "named.json"])
    output = runner.invoke(main, ["predict", "named.json", "new.npy", "--labels", "out.csv"]).output
    assert "C, D: 1 row" in output
    assert pl.read_csv("out.csv")["cluster"].to_list() == ["C, D", "A", None]


def test_take_drops_names(named):
    assert named.take(3).names == NAMES
    assert get_note_fields(named.take(2), "naming.names_dropped")
    assert not get_note_fields(named.take(2).with_names("A,B"), "naming.names_dropped")


def test_notes_follow_renaming(named, tmp_path):
    note = mixsel.errors.Note("engine.pairs_not_distinct", clusters=[(0, 2)])
    evolve(named, notes=(note,)).with_names("A,B,C").save(tmp_path / "fit.json")
    assert "(A, C)" in json.loads((tmp_path / "fit.json").read_text())["notes"][0]
    assert "(1, 3)" in mixsel.load(tmp_path / "fit.json").with_names([], number_from=1).notes[0]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"names": "A,B", "k": 3}, "count_outside_k"),
        ({"names": "A,B", "k": "2:4"}, "wrong_count"),
        ({"names": "A,b,B"}, "duplicate_name"),
        ({"names": "A,,B"}, "empty_name"),
        ({"names": {0: "A"}}, "invalid_names"),
        ({"number_from": 2}, "invalid_first_number"),
    ],
)
def test_invalid_naming(rows, options, code):
    with raises_code(f"naming.{code}"):
        mixsel.select(rows, "kmeans", **options)
