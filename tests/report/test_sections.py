"""Third-party sections, and the reports of families without moments."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from attrs import evolve
from matplotlib.figure import Figure as MatplotlibFigure

import mixsel
from mixsel.model import Summary
from mixsel.plugin import ReportSection
from mixsel.report.document import Document, Figure, Heading, Paragraph, Responsive
from mixsel.report.methods import methods_paragraph
from mixsel.report.page import render_page
from mixsel.report.renderers.latex import render_latex
from mixsel.report.renderers.markdown import render_markdown
from mixsel.report.sections.assembly import build_report
from mixsel.report.terminal import as_text
from support import EXAMPLES, make_blobs, make_part_class, raises_code

BINARY_EXAMPLE = EXAMPLES / "mixsel-binary"
Bernoulli = runpy.run_path(str(BINARY_EXAMPLE / "src/mixsel_binary/__init__.py"))["Bernoulli"]


@pytest.fixture(scope="module")
def result():
    return mixsel.select(make_blobs(2, n=60)[0], "em", k=2)


@pytest.fixture(scope="module")
def binary_result():
    options = {"families": [Bernoulli()]}
    return mixsel.select(BINARY_EXAMPLE / "symptoms.csv", "em", k="2:4", options=options)


def register_section(call, **members):
    mixsel.register(make_part_class(ReportSection, call, **members))


def test_third_party_section_appears_in_every_format(result, fresh_registry):
    def build_section(self, result, detailed):
        figure = Figure("Blank", draw_matplotlib=MatplotlibFigure)
        return Document([Heading("Mine"), Paragraph(f"k is {result.n_clusters}"), figure])

    register_section(build_section, position=15)
    document = build_report(result)
    pages = render_page(result), result._repr_html_()
    for text in (result.report(), *pages, render_markdown(document), render_latex(document)):
        assert text.index("into 2 clusters") < text.index("k is 2") < text.index("mean ±SD")
    assert all('alt="Figure: Blank"' in page for page in pages)


@pytest.mark.parametrize(
    "call",
    [
        lambda self, result, detailed: 1 / 0,
        lambda self, result, detailed: "text",
        lambda self, result, detailed: Document([Responsive(lambda width: 1 / 0)]),
    ],
    ids=["raises", "wrong_type", "callback_raises"],
)
def test_section_error_names_part(result, fresh_registry, call):
    register_section(call)
    with raises_code("plugin.part_failed", kind="report section", name="mine"):
        result.report()


def test_registration_imports_no_renderer_or_engine():
    script = "import sys, mixsel.report.sections.builtin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"rich", "matplotlib", "mixsel.engine"}.isdisjoint(modules)


def test_moment_free_clusters_table_shows_summaries(binary_result):
    lines = as_text(binary_result).partition("Clusters  probabilities")[2].splitlines()[3:11]
    assert [line.split()[0] for line in lines] == list(binary_result.columns)
    shown = np.array([line.split()[1:] for line in lines], dtype=float)
    weights = binary_result.probabilities
    expected = binary_result.table.values.T @ weights / weights.sum(axis=0)
    assert shown == pytest.approx(expected, abs=0.007)


def test_moment_free_distinguishing_table(binary_result):
    table = pd.DataFrame(binary_result.distinguishing().columns).query("cluster == 0")
    rows = pd.DataFrame(binary_result.table.values, columns=binary_result.columns)[table["column"]]
    weights = binary_result.probabilities[:, 0]
    estimates = np.average(rows, axis=0, weights=weights)
    others = np.average(rows, axis=0, weights=1 - weights)
    assert np.allclose(table[["estimate", "others"]].T, [estimates, others], atol=2e-3)
    assert np.allclose(table["difference"], estimates - others, atol=4e-3)
    assert table["difference"].abs().is_monotonic_decreasing


def test_moment_free_reports_mention_no_moments(binary_result):
    markup = render_page(binary_result) + binary_result._repr_html_()
    page_text = re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", markup)
    for text in (as_text(binary_result, True), methods_paragraph(binary_result), page_text):
        assert not re.search(r"(?i)\b(means?|SDs?|ellipses?|standardised|nan)\b", text)


def test_summaries_with_levels_and_without_axes(binary_result):
    def summarise_components(self, mixture, preparation):
        ones = mixture["probabilities"][:, :2]
        axes = preparation.columns[:2], ("no", "yes")
        return (
            Summary("probabilities", np.stack([1 - ones, ones], axis=2), axes),
            Summary("odds", ones / (1 - ones), axes[:1]),
            Summary("rate", mixture.weights * 1000),
        )

    family = make_part_class(Bernoulli, summarise_components=summarise_components)()
    step = binary_result.selected
    step = evolve(step, mixture=evolve(step.mixture, family=family))
    result = evolve(binary_result, path=(step,), index=0)
    brief = as_text(result)
    assert "cough: yes (probabilities)" in brief
    assert re.search(rf"\nrate +{1000 * result.weights[0]:.0f} ", brief)
    assert "--all adds odds." in brief
    assert "fever (odds)" in as_text(result, everything=True)


def test_product_family_reports_each_column_by_its_block():
    rng = np.random.default_rng(0)
    labels = np.arange(300) < 200
    frame = pd.DataFrame(
        {
            "mass": rng.normal(5000 + 100 * labels, 500),
            "price": np.exp(rng.normal(6 * labels, 1)),
            "item": (rng.random(300) < np.where(labels, 0.9, 0.1)).astype(float),
        }
    )
    blocks = {"measures": {"family": "VVV"}, "items": {"family": Bernoulli(), "columns": ["item"]}}
    options = {"families": [{"use": "product", "blocks": blocks}]}
    result = mixsel.select(
        frame, "em", k=2, columns=list(frame), transform={"price": "log"}, options=options
    )
    weights = result.probabilities[:, 0]
    log_mean = np.average(np.log(frame["price"]), weights=weights)
    log_variance = np.average((np.log(frame["price"]) - log_mean) ** 2, weights=weights)
    expected = {
        "mass (means)": np.average(frame["mass"], weights=weights),
        "price (means)": np.exp(log_mean + log_variance / 2),
        "item (probabilities)": np.average(frame["item"], weights=weights),
    }
    header, first_row = as_text(result, width=100).partition("\nClusters")[2].splitlines()[1:3]
    assert re.split("  +", header.strip())[1:] == list(expected)
    shown = [float(cell.replace(",", "")) for cell in first_row.split()[4:]]
    assert shown == pytest.approx(list(expected.values()), rel=0.02)
    assert result.distinguishing()["column"][2] == "mass"  # a large difference only in its units
    assert "product" in methods_paragraph(result)
    assert "covariances" in render_page(result)
