"""The HTML page, in a browser if one is installed, and the notebook display."""

import re
import shutil

import numpy as np
import polars as pl
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

import mixsel
from mixsel.report.methods import methods_paragraph
from mixsel.report.page import render_notebook_html, render_page
from mixsel.report.palette import colour
from support import make_blobs

NAMES = ["<img src=x onerror=document.title=1>", "</script>$x$ ${title} 体重"]


@pytest.fixture(scope="module")
def result():
    rows, labels = make_blobs(3, n=150)
    frame = pl.DataFrame(rows, schema=NAMES).with_columns(
        pl.Series("<b id=b>", np.take([*NAMES, "&amp;"], labels))
    )
    return mixsel.select(frame, "procedure-a")


@pytest.fixture(scope="module")
def browser(result, tmp_path_factory):
    binary = shutil.which("chromium")
    driver = shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    path = tmp_path_factory.mktemp("page") / "report.html"
    result.write_html(path)
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        chrome.set_window_size(1100, 900)
        chrome.get(path.as_uri())
        yield chrome


def find_visible(browser, selector):
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter(e => e.getBoundingClientRect().width)"""
    return browser.execute_script(script, selector)


def test_page_loads_without_requests(browser):
    assert browser.title == "The table holds 3 clusters."
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    widths = browser.execute_script("return [...document.images].map(e => e.naturalWidth)")
    assert len(widths) == 4
    assert min(widths) > 0


def test_slider_steps_through_descent(browser, result):
    def get_state():
        (caption,) = find_visible(browser, ".caption")
        fills = """return [...document.querySelectorAll('.rows circle')]
            .map(e => e.getAttribute('fill'))"""
        return (
            len(find_visible(browser, ".frame path")),
            caption.text,
            browser.execute_script(fills),
        )

    (slider,) = find_visible(browser, "input")
    k, caption, fills = get_state()
    assert (k, [fills.count(colour(j)) for j in range(3)]) == (3, list(result.partition.sizes))
    assert "Selected model" in caption
    slider.send_keys(Keys.RIGHT)
    k, caption, fills = get_state()
    assert (k, len(set(fills))) == (2, 2)
    assert f"{result.take(2).criteria['bic']:.1f}" in caption
    slider.send_keys(Keys.HOME)
    assert get_state()[0] == 29
    find_visible(browser, ".stop.chosen")[0].click()
    assert get_state()[0] == 3


def test_ellipses_contain_most_rows(browser):
    fraction = browser.execute_script("""
        const paths = [...document.querySelectorAll('.frame[data-k="3"] path')];
        const rows = [...document.querySelectorAll('.rows circle')];
        const centre = (e) => ({x: e.cx.baseVal.value, y: e.cy.baseVal.value});
        const isInside = (e) => paths.some(p => p.isPointInFill(centre(e)));
        return rows.filter(isInside).length / rows.length""")
    assert 0.8 < fraction < 0.98


def test_user_text_is_escaped(browser, result):
    text = browser.execute_script("return document.body.innerText")
    assert all(name in text for name in (*NAMES, "<b id=b>", "&amp;"))
    assert find_visible(browser, "#b, img[onerror]") == []
    assert not re.search("<img|</?script|<b id", render_notebook_html(result))


def test_page_fits_phone_width(browser):
    browser.set_window_size(420, 800)
    assert browser.execute_script("return document.body.scrollWidth <= window.innerWidth")
    browser.set_window_size(1100, 900)


def test_million_rows_stay_under_2_mb():
    result = mixsel.select(make_blobs(4, n=1_000_000)[0], "em", k="3:5")
    page = render_page(result)
    assert "1,000,000" in page
    assert len(page.encode()) < 2_000_000


def test_two_hundred_clusters_stay_under_2_mb():
    result = mixsel.select(np.random.default_rng(0).random((5000, 8)), "kmeans", k=200)
    assert len(render_page(result).encode()) < 2_000_000


def test_page_of_saved_one_column_result(tmp_path):
    result = mixsel.select(make_blobs(2, d=1)[0], "em", k="1:3")
    result.save(tmp_path / "r.json")
    assert render_page(mixsel.load(tmp_path / "r.json")).count("<g class=frame") == 3
    assert not re.search(r"\bnan\b", render_notebook_html(result))


def test_notebook_display_is_small(result):
    html = result._repr_html_()
    assert "holds 3 clusters" in html
    assert html.count("<circle") == 150
    assert len(html) < 60_000


def test_methods_paragraph_states_facts():
    rows = np.exp(make_blobs(3)[0])
    rows[0] = np.nan
    rows[1, 0] = np.nan
    result = mixsel.select(rows, "em", k="1:4", transform={"x1": "log", "x2": "log"}, seed=7)
    text = methods_paragraph(result)
    delta = min(result.take(k).criteria["bic"] for k in (2, 4)) - result.criteria["bic"]
    for fact in (
        "299 observations of 2 variables (x1 and x2)",
        "“em” (normal mixtures",
        "with seed 7",
        "excluded 1 further row",
        "log to x1 and x2",
        "Missing values were handled",
        "4 models with 1 to 4 components",
        "lowest BIC = -2 log L + p ln n (Schwarz, 1978)",
        f"(ΔBIC = {delta:.1f})",
        "3 components of the family VVV",
        f"log-likelihood {result.log_likelihood:.1f}, 17 parameters",
    ):
        assert fact in text
    assert "lowest" not in methods_paragraph(result.take(2))
    assert "Missing" not in methods_paragraph(mixsel.select(rows[2:], "em", k=1))
