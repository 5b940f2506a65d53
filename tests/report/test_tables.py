"""The fit table, the cluster profiles, and their file formats."""

import csv
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

import mixsel
from mixsel.report.renderers.terminal import render_text
from mixsel.report.sections.profiles import build_unclustered_section
from mixsel.report.tables import build_fit_document
from mixsel.report.terminal import as_text
from support import EXAMPLES, make_blobs

UNSAFE_NAMES = ["=1+1", r"\input{x} $a_b$ 5% & #", "<b>|*x*|[a](b)", "[red]\x1b[2J"]


@pytest.fixture(scope="module")
def penguins():
    return mixsel.select(EXAMPLES / "penguins.csv", "em", k=range(1, 5)).take(3)


@pytest.fixture(scope="module")
def unsafe_result():
    rows, labels = make_blobs(k=2, d=4, n=80)
    frame = pd.DataFrame(rows, columns=UNSAFE_NAMES).assign(
        **{"@x": np.array(UNSAFE_NAMES)[labels * 2]}
    )
    return mixsel.select(frame, "lpa", k=2, options={"families": ["EEI"]}, bootstrap=19)


def test_fit_statistics_match_definitions(penguins):
    row = pd.DataFrame(penguins.fit_table().columns).set_index("k").loc[3]
    used = penguins.labels >= 0
    p = penguins.probabilities[used]
    labels = penguins.labels[used]
    n = used.sum()
    deviance = -2 * penguins.log_likelihood
    averages = [p[labels == j, j].mean() for j in range(3)]
    expected = {
        "parameters": 44,
        "starts": 3,
        "AIC": deviance + 88,
        "BIC": deviance + 44 * np.log(n),
        "SABIC": deviance + 44 * np.log((n + 2) / 24),
        "CAIC": deviance + 44 * (np.log(n) + 1),
        "ICL": deviance + 44 * np.log(n) - 2 * np.log(p.max(axis=1)).sum(),
        "entropy": 1 - stats.entropy(p, axis=1).mean() / np.log(3),
        "smallest n": np.bincount(labels).min(),
        "smallest %": 100 * np.bincount(labels).min() / n,
        "posterior min": min(averages),
        "posterior max": max(averages),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert row["remark"] == "chosen"


@pytest.mark.parametrize("procedure", ["auto", "kmeans", "agglomerative"])
def test_fit_table_survives_saving(procedure, tmp_path):
    result = mixsel.select(make_blobs(n=90)[0], procedure, k=range(1, 5))
    result.save(tmp_path / "result.json")
    sheet = result.fit_table()
    assert sheet.columns == mixsel.load(tmp_path / "result.json").fit_table().columns
    assert len(sheet) == len(result.path)
    selected = sheet.where("chosen" in (remark or "") for remark in sheet["remark"])
    assert selected["smallest n"] == [30]


def test_failed_step_has_reason_and_no_statistics():
    result = mixsel.select(make_blobs(d=4, n=14)[0], "em", k=range(1, 5), family="VVV")
    sheet = result.fit_table()
    assert result.path[-1].reason
    assert sheet["remark"][-1] == f"failed: {result.path[-1].reason}"
    assert (sheet["BIC"][-1], sheet["entropy"][-1]) == (None, None)


def test_spreadsheets_have_full_precision(penguins, tmp_path):
    for name, read in (
        ("fit.csv", pd.read_csv),
        ("fit.xlsx", partial(pd.read_excel, engine="openpyxl")),
    ):
        penguins.write_table(tmp_path / name)
        assert read(tmp_path / name)["BIC"].tolist() == pytest.approx(penguins.fit_table()["BIC"])
    with pytest.raises(mixsel.MixselError, match="must end in"):
        penguins.write_table(tmp_path / "fit.docx")


def test_difference_is_cohens_d():
    rows = make_blobs(separation=30)[0]
    result = mixsel.select(rows * [1, 1000], "em", k=3)
    sheet = result.distinguishing()
    for cluster, name, difference in zip(
        *map(sheet.columns.get, ["cluster", "column", "difference"]), strict=True
    ):
        column = rows[:, result.columns.index(name)]
        members = column[result.labels == cluster]
        rest = column[result.labels != cluster]
        spread = np.sqrt((members.var() + rest.var()) / 2)
        assert difference == pytest.approx((members.mean() - rest.mean()) / spread)


def test_unclustered_columns_match_pandas():
    rng = np.random.default_rng(0)
    rows, labels = make_blobs(n=150, separation=16)  # no classification error to correct
    frame = pd.DataFrame(rows, columns=["a", "b"]).assign(
        age=np.where(rng.random(150) < 0.1, np.nan, rng.normal(40 + 5 * labels, 5)),
        town=np.where(rng.random(150) < 0.5, labels, 3).astype(str).astype(object) + "ville",
        name=[f"person {i}" for i in range(150)],
        count=rng.integers(1, 4, 150),
    )
    result = mixsel.select(frame, "em", k=3, columns="a,b", weights="count")
    actual = pd.DataFrame(result.unclustered().columns).set_index(["column", "value"])
    repeated = frame.assign(cluster=result.labels).loc[frame.index.repeat(frame["count"])]
    ages = repeated.groupby("cluster")["age"]
    counts = pd.crosstab(repeated.town, repeated.cluster)
    assert set(actual.index.get_level_values(0)) == {"age", "town"}
    assert np.allclose(actual.loc["age"].iloc[:, :3], [ages.mean(), ages.std()])
    assert np.allclose(actual.loc["town"].iloc[:, :3], counts)
    assert np.allclose(actual.loc["town", "association"], stats.contingency.association(counts))
    shares = frame.assign(count=1 / 150)
    plain = mixsel.select(frame.drop(columns="count"), "em", k=3, columns="a,b").unclustered()
    scaled = mixsel.select(shares, "em", k=3, columns="a,b", weights="count").unclustered()
    assert scaled["cluster 0"] == pytest.approx(plain["cluster 0"])
    fitted = ages.transform("mean").corr(repeated["age"])
    assert np.allclose(actual.loc["age", "association"], fitted)


def test_user_text_is_escaped(unsafe_result, tmp_path):
    sheet = unsafe_result.distinguishing()
    for name in ("a.csv", "a.xlsx", "a.md", "a.tex"):
        sheet.write(tmp_path / name)
    with open(tmp_path / "a.csv", encoding="utf-8") as file:
        assert "'=1+1" in {row["column"] for row in csv.DictReader(file)}
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["B"]
    assert {cell.data_type for cell in cells} == {"s"}
    latex, markdown = ((tmp_path / name).read_text() for name in ("a.tex", "a.md"))
    assert r"\textbackslash{}input\{x\} \$a\_b\$ 5\% \& \#" in latex
    assert r"\<b\>\|\*x\*\|\[a\](b)" in markdown
    shown = as_text(unsafe_result, everything=True)
    sheets = (
        sheet,
        unsafe_result.unclustered(),
        unsafe_result.fit_table(),
        *unsafe_result.bootstrap_tables().values(),
    )
    pages = "".join(sheet._repr_html_() for sheet in sheets)
    assert "[red]\\x1b[2J" in shown
    assert "&lt;b&gt;" in pages
    assert "<b>" not in pages
    assert "\x1b" not in latex + markdown + shown + pages


def test_brief_section_only_names_associated_columns(penguins):
    brief = render_text(build_unclustered_section(penguins, detailed=False))
    full = render_text(build_unclustered_section(penguins, detailed=True))
    assert len(brief.splitlines()) == 2
    assert "species (0.9" in brief
    assert "Gentoo" in full


@pytest.mark.parametrize("width", [40, 80])
def test_wide_table_is_split_without_loss(penguins, width):
    shown = render_text(build_fit_document(penguins), width)
    assert max(map(len, shown.splitlines())) <= width
    assert all(f"{step.criteria['bic']:.1f}" in shown for step in penguins.path)
