"""The manual's code runs, its links resolve, and its reference page matches the code."""

import re
import runpy

import pytest
from click.testing import CliRunner

from manual import CODE_BLOCK, run_page
from mixsel.cli import main
from support import EXAMPLES

ROOT = EXAMPLES.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_runs(page, tmp_path, monkeypatch, fresh_registry):
    run_page(page, tmp_path, monkeypatch)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", page.read_text(encoding="utf-8")), re.M)
    return ["", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    prose = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert target.suffix != ".md" or anchor in list_anchors(target), f"{name}#{anchor}"


def test_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs/make_reference.py"))["build_reference"]()
    actual = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert actual == expected, "Run: python docs/make_reference.py"


def test_readme_shows_real_output():
    lines = CliRunner().invoke(main, ["fit", str(EXAMPLES / "penguins.csv")]).stdout.splitlines()
    answer = [lines[0], *(line for line in lines if line.startswith("● ") and "±" in line)]
    assert len(answer) == 4
    assert set(answer) <= set((ROOT / "README.md").read_text(encoding="utf-8").splitlines())
