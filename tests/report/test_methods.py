"""The methods paragraph and the report state what was done."""

import re

import numpy as np
import pytest

import mixsel
from mixsel.plugin import Criterion, Reference, Statement
from mixsel.report.document import get_plain_text
from mixsel.report.methods import methods_paragraph
from mixsel.report.references import format_reference
from support import make_blobs, make_part_class

ROWS = make_blobs(3)[0]
WEIGHTS = np.random.default_rng(0).lognormal(0, 0.6, len(ROWS))


@pytest.mark.parametrize("keyword", ["weights", "sampling_weights"])
def test_sampling_weights_give_effective_size_and_no_fractional_count(keyword):
    rows = np.vstack([ROWS[1:], [[200, 200]]])
    result = mixsel.select(rows, k=3, **{keyword: WEIGHTS})
    assert result.n_outliers
    text = methods_paragraph(result)
    assert "sampling weights" in text
    assert f"n = {WEIGHTS.sum() ** 2 / (WEIGHTS @ WEIGHTS):.0f}," in text
    assert not re.search(r"\d\.\d+ (observation|row|outlier)", text + result.report())


def test_frequency_weights_give_total():
    values = np.arange(12.0)
    text = methods_paragraph(mixsel.select(values, "em", k=1, weights=np.arange(1, 13)))
    assert "12 rows" in text
    assert "represent 78 observations" in text
    assert "effective" not in text


def test_copies_give_effective_size():
    text = methods_paragraph(mixsel.select(ROWS.repeat(4, axis=0), "em", k=3))
    assert "1,200 rows" in text
    assert "n = 300," in text


@pytest.mark.parametrize(
    ("procedure", "k", "expected"),
    [("lpa", 3, "fixed the number of components at 3"), ("procedure-b", "2:5", "k = 2 to 5")],
)
def test_requested_k_is_stated(procedure, k, expected):
    assert expected in methods_paragraph(mixsel.select(ROWS, procedure, k=k))


def test_listwise_deletion_is_not_called_likelihood():
    rows = ROWS.copy()
    rows[:7, 0] = np.nan
    text = methods_paragraph(mixsel.select(rows, "kmeans", k=3))
    assert "7 further rows with missing values" in text
    assert "Missing values were handled" not in text


def test_part_adds_and_replaces_statements():
    reference = Reference(("Roe, A.", "Doe, B. C."), 2001, "Title", "Journal", "3(2)", "1-9")
    statement = Statement("choice", "We chose k by eye.", (reference,), replaces=True)
    criterion = make_part_class(
        Criterion,
        lambda self, steps, data, ctx: np.zeros(len(steps)),
        describe_methods=lambda self, result: [statement],
    )()
    text = methods_paragraph(mixsel.select(ROWS, "em", k="1:2", options={"criterion": criterion}))
    assert "We chose k by eye (Roe & Doe, 2001). The selected model" in text
    assert "lowest" not in text
    entry = get_plain_text(format_reference(reference))
    assert entry == "Roe, A., & Doe, B. C. (2001). Title. Journal, 3(2), 1\N{EN DASH}9."
