"""The Lo-Mendell-Rubin test's derivatives and reference distribution."""

from itertools import product

import numpy as np
import pytest
from attrs import evolve

import mixsel
from mixsel.model import Block
from mixsel.toolkit.information import differentiate_mixture
from mixsel_plugins.lpa.lo_mendell_rubin import compute_upper_tail
from mixsel_plugins.lpa.normal_derivatives import differentiate_normal
from support import make_blobs


@pytest.mark.parametrize("value", [-4.0, 3.5, 8.0, 20.0])
def test_upper_tail_matches_simulation(value):
    weights = np.array([2.0, 1.0, 1.0, 0.8, 0.7, -0.5, -1.5])
    draws = np.random.default_rng(0).chisquare(1, (100_000, 7)) @ weights
    assert compute_upper_tail(weights, value) == pytest.approx((draws > value).mean(), rel=0.1)


@pytest.mark.parametrize("family", ["VVI", "EEE"])
def test_information_matches_numerical_hessian(family):
    rows = make_blobs(2, 2, 80, separation=3)[0]
    result = mixsel.select(rows, "em", k=2, options={"families": family})
    mixture = result.mixture
    rows = result.dataset.rows().rows.copy()
    rows[-10:, 0] = np.nan
    block = Block.of(rows, None, np.array([0.02, 0.01]))

    def compute_log_likelihood(x):
        odds = mixture.weights * np.exp([0, x[0]])
        change = x[5:].reshape(2, 2, 1) * np.eye(2) if family == "VVI" else x[[[5, 6], [6, 7]]]
        means = mixture["means"] + x[1:5].reshape(2, 2)
        parameters = {"means": means, "covariances": mixture["covariances"] + change}
        moved = evolve(mixture, weights=odds / odds.sum(), parameters=parameters)
        return mixture.family.log_likelihood(moved, block)

    information = differentiate_mixture(differentiate_normal, mixture, block)[1]
    steps = 1e-4 * np.eye(len(information))
    hessian = sum(
        s * t * np.array([[compute_log_likelihood(s * a + t * b) for a in steps] for b in steps])
        for s, t in product([1, -1], repeat=2)
    )
    np.testing.assert_allclose(information, -hessian / 4e-8, rtol=1e-3, atol=1e-2)


def test_fit_table_has_adjusted_statistic():
    rows = make_blobs(2, 2, 200)[0]
    table = mixsel.select(rows, "lpa", k="1:2", options={"families": "EEI"}).fit_table()
    assert table["LMR p"][0] is None
    assert table["LMR p"][1] < 0.001
    ratio = 2 * np.diff(table["log-likelihood"]).item()
    assert table["LMR"][1] == pytest.approx(ratio / (1 + 1 / (3 * np.log(200))))
