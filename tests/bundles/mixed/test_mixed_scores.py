"""The densities and scores of the bundle `mixed`, against SciPy and closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

from mixsel.model import Block, ColumnSchema
from mixsel_plugins.mixed.classes import Classes
from mixsel_plugins.mixed.copula import compute_copula_gain
from mixsel_plugins.mixed.encoding import Encoding, compute_bins
from mixsel_plugins.mixed.family import SemiparametricFamily
from mixsel_plugins.mixed.modes import count_valleys
from mixsel_plugins.mixed.pairs import PairTables
from mixsel_plugins.mixed.sample import Sample
from mixsel_plugins.mixed.trends import compute_trend_gain
from support import raises_code


def build_sample(rows, levels=()):
    kind = "nominal" if levels else "continuous"
    schema = [ColumnSchema(name=str(j), type=kind, levels=levels) for j in range(rows.shape[1])]
    block = Block.of(rows)
    return Sample(block, schema, Encoding.from_schema(schema, compute_bins(block, schema)))


def test_correlated_density_is_multivariate_normal_in_the_observed_columns():
    correlation = np.array([[1, 0.6, 0.2], [0.6, 1, -0.3], [0.2, -0.3, 1]])
    means = np.array([1.0, 2, 3])
    deviations = np.array([1, 2, 0.5])
    family = SemiparametricFamily(correlated=True)
    family = family.bind_schema(tuple(ColumnSchema(name=name) for name in "xyz"))
    ones = np.ones((1, 3))
    classes = Classes(ones, ones, means[None], deviations[None] ** 2, np.ones(3), correlation)
    rows = np.array([[0.5, 4, 2], [0.5, np.nan, 2]])
    covariance = correlation * np.outer(deviations, deviations)
    expected = [
        stats.multivariate_normal(means[index], covariance[index][:, index]).logpdf(row[index])
        for row, index in zip(rows, ~np.isnan(rows), strict=True)
    ]
    actual = family.log_density(family.build_mixture(np.ones(1), classes), rows)
    np.testing.assert_allclose(actual[:, 0], expected)


def test_unordered_bins_are_refused():
    with raises_code("mixed.invalid_bins", column="x"):
        SemiparametricFamily(bins={"x": (1.0, 0.0)}).bind_schema((ColumnSchema(name="x"),))


def test_cell_evidence_is_dirichlet_multinomial():
    sample = build_sample(np.repeat([0.0, 1, 2], [10, 20, 30])[:, None], tuple("abc"))
    counts = np.array([4, 0, 7])
    log_pmf = stats.dirichlet_multinomial.logpmf(counts, [0.25, 0.5, 0.75], 11)
    expected = log_pmf - math.log(math.comb(11, 4))
    assert sample.compute_cell_evidence(counts)[0] == pytest.approx(expected)


def test_marginal_residual_is_the_g_test_of_the_observed_pairs():
    rows = np.random.default_rng(0).integers(3, size=(200, 2)).astype(float)
    rows[:30, 0] = np.nan
    residuals = PairTables.from_sample(build_sample(rows, tuple("abc"))).marginal
    counts = stats.contingency.crosstab(*rows[30:].T).count
    expected = stats.chi2_contingency(counts, lambda_="log-likelihood")
    assert 2 * residuals.information[0, 1] == pytest.approx(expected.statistic)
    assert residuals.degrees_of_freedom[0, 1] == pytest.approx(expected.dof)


def test_copula_gain_is_the_mutual_information_whatever_the_marginals():
    normal = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 2000)
    gain = compute_copula_gain(build_sample(np.exp(normal)), np.ones((2000, 1)), np.ones(2, bool))
    assert gain == pytest.approx(-1000 * math.log(1 - np.corrcoef(normal.T)[0, 1] ** 2), rel=0.02)


@pytest.mark.parametrize(("means", "expected"), [([0, 2], 0), ([0, 5], 1), ([0, 5, 10], 2)])
def test_valleys_of_a_normal_mixture_are_counted(means, expected):
    ones = np.ones(len(means))
    assert count_valleys(ones / len(means), np.array(means, float), ones) == expected


def test_outer_bins_hold_at_least_five_rows():
    values = np.r_[np.zeros(97), 10, 20, 1000]
    assert compute_bins(Block.of(values[:, None]), [ColumnSchema(name="x")]) == {"x": (-0.5, 0.5)}


def test_trend_over_two_cells_is_the_penalised_g_test():
    counts = np.array([[60.0, 20], [30, 90]])
    test = stats.chi2_contingency(counts, correction=False, lambda_="log-likelihood")
    expected = (test.statistic - math.log(81)) / 2
    assert compute_trend_gain(counts) == pytest.approx(expected, abs=0.01)


def test_trait_density_has_the_marginals_and_the_distribution_of_its_draws():
    schema = tuple(ColumnSchema(name=name, type="nominal", levels=("a", "b")) for name in "xy")
    family = SemiparametricFamily(slopes={"x": (0, 2.0), "y": (0, -1.0)}).bind_schema(schema)
    probabilities = np.array([[0.2, 0.8, 0.6, 0.4]])
    empty = np.zeros((1, 0))
    classes = Classes(probabilities, probabilities, empty, empty, probabilities[0])
    mixture = family.build_mixture(np.ones(1), classes)
    joint = np.exp(family.log_density(mixture, np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])))
    joint = joint.reshape(2, 2)
    np.testing.assert_allclose(np.r_[joint.sum(axis=1), joint.sum(axis=0)], *probabilities, 1e-3)
    assert joint[1, 1] < 0.8 * 0.4 - 0.03
    draws = family.sample(mixture, np.zeros(20_000, int), np.random.default_rng(0))
    np.testing.assert_allclose(
        stats.contingency.crosstab(*draws.T).count / 20_000, joint, atol=0.01
    )


def test_slopes_must_match_the_levels():
    with raises_code("mixed.invalid_slopes", column="x"):
        SemiparametricFamily(slopes={"x": (1.0,)}).bind_schema((ColumnSchema(name="x"),))
