"""Parts either work with a family that has no moments, or reject it before reading the data."""

import runpy

import numpy as np
import pytest
from scipy import stats

import mixsel
from support import EXAMPLES, make_blobs, raises_code

BERNOULLI = runpy.run_path(EXAMPLES / "mixsel-binary/src/mixsel_binary/__init__.py")["Bernoulli"]()
PROBABILITIES = np.repeat([[0.9, 0.1], [0.1, 0.9]], 4, axis=1)[np.arange(300) % 2]
ROWS = np.random.default_rng(0).binomial(1, PROBABILITIES).astype(float)


@pytest.mark.parametrize(
    ("procedure", "options", "part"),
    [
        ("auto", {}, "overfit"),
        ("procedure-a", {}, "descent"),
        ("l2e", {}, "l2e"),
        ("em", {"grouping": "unimodal"}, "unimodal"),
        ("em", {"grouping": "ridgeline"}, "ridgeline"),
        ("em", {"search.initialiser": "kernel"}, "kernel"),
    ],
)
def test_part_rejects_family_without_moments(procedure, options, part):
    with raises_code("capability.needs_moments", part=part, family="bernoulli"):
        mixsel.select("no-such-file.csv", procedure, options={"families": [BERNOULLI], **options})


def test_criteria_work_without_moments():
    options = {"families": [BERNOULLI], "criteria": ["icl", "local-bic", "polished-bic"]}
    result = mixsel.select(ROWS, "em", k=2, options=options)
    densities = stats.bernoulli.pmf(ROWS[:, None], result.parameters["probabilities"]).prod(axis=2)
    joint = densities * result.weights
    bic = -2 * np.log(joint.sum(axis=1)).sum() + 17 * np.log(300)
    icl = bic - 2 * np.log(joint.max(axis=1) / joint.sum(axis=1)).sum()
    expected = {"bic": bic, "icl": icl, "local-bic": bic, "polished-bic": bic}
    assert dict(result.criteria) == pytest.approx(expected, abs=1e-3)


def test_entropy_grouping_works_without_moments():
    result = mixsel.select(
        ROWS, "em", k="3:4", options={"families": [BERNOULLI], "grouping": "entropy"}
    )
    assert result.n_components > result.n_clusters == 2


def test_product_family_is_rejected_by_descent_and_scored_by_criteria():
    blocks = {"first": {"family": "gamma", "columns": ["x1"]}, "rest": {"family": "gamma"}}
    options = {"families": [{"use": "product", "blocks": blocks}]}
    rows = make_blobs(k=2)[0] + 10
    with raises_code("capability.needs_moments", part="descent"):
        mixsel.select(rows, "procedure-a", options=options)
    options |= {"criteria": ["local-bic", "polished-bic"], "grouping": "entropy"}
    result = mixsel.select(rows, "em", k="1:3", options=options)
    assert result.n_clusters == 2
    assert result.criteria["polished-bic"] == pytest.approx(result.criteria["bic"], abs=1e-3)
    # Each component has two spread parameters, so h = 2.
    local_penalty = 2 * np.log(result.weights).sum()
    assert result.criteria["local-bic"] == pytest.approx(result.criteria["bic"] + local_penalty)
