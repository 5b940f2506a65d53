"""The Word file, read back with python-docx, and the write-up on the HTML page."""

import re

import docx
import numpy as np
import pytest
from docx.oxml.ns import qn

import mixsel
from mixsel.report.document import Table
from mixsel.report.methods import methods_paragraph
from mixsel.report.renderers.docx import render_docx
from support import make_blobs, raises_code

NAMES = ["<w:b/> & co", "=A1\x1b"]


@pytest.fixture(scope="module")
def result():
    return mixsel.select(make_blobs(2, d=1, n=100)[0], "em", k="1:3", names=NAMES)


@pytest.fixture(scope="module")
def document(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("write_up") / "paper.docx"
    result.write_docx(path)
    return docx.Document(path)


def read_cells(table):
    return [[cell.text for cell in row.cells] for row in table.rows]


def test_every_citation_is_in_the_reference_list(result, document):
    texts = [paragraph.text for paragraph in document.paragraphs]
    assert methods_paragraph(result) in texts
    cited = set(re.findall(r"[(;] ?([A-Z]\w+)[^,();]*, (\d{4})", methods_paragraph(result)))
    entries = texts[texts.index("References") + 1 :]
    assert {re.match(r"(\w+).*?\((\d{4})\)", entry).groups() for entry in entries} == cited
    assert ("Schwarz", "1978") in cited


def test_tables_hold_the_result_under_numbered_captions(result, document):
    fit, clusters = map(read_cells, document.tables[:2])
    expected = [result.take(k).criteria["bic"] for k in (1, 2, 3)]
    actual = [float(row[fit[0].index("BIC")]) for row in fit[1:]]
    np.testing.assert_allclose(actual, expected, atol=0.05)
    assert [row[0] for row in clusters[1:]] == ["● <w:b/> & co", "● =A1\\x1b"]
    labels = [p.text.split("\n")[0] for p in document.paragraphs if p.style.name == "Caption"]
    assert labels == ["Table 1", "Table 2", "Figure 1", "Figure 2"]
    assert len(document.inline_shapes) == 2
    borders = document.tables[0]._tbl.tblPr.find(qn("w:tblBorders"))
    assert [border.tag for border in borders] == [qn("w:top"), qn("w:bottom")]


def test_wide_table_is_divided_without_losing_cells(tmp_path):
    values = [f"{j:08}" for j in range(30)]
    table = Table(["key", *values], [["a", *values]], label="Table 1")
    (tmp_path / "wide.docx").write_bytes(render_docx([table]))
    rows = [read_cells(part)[1] for part in docx.Document(tmp_path / "wide.docx").tables]
    assert len(rows) > 1
    assert {row[0] for row in rows} == {"a"}
    assert [cell for row in rows for cell in row[1:]] == values


def test_other_suffix_is_refused(result, tmp_path):
    with raises_code("writer.unknown_suffix"):
        result.write_docx(tmp_path / "paper.doc")
