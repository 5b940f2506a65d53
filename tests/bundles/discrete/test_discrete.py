"""The discrete families against SciPy's distributions and direct optimisation."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from attrs import evolve
from scipy import optimize, special, stats

import mixsel
from mixsel.model import Block, ColumnSchema, Mixture
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch
from mixsel.toolkit.em import advance_iterate, evaluate_mixture
from mixsel_plugins.discrete.counts import NegativeBinomialFamily, PoissonFamily
from mixsel_plugins.discrete.nominal import NominalFamily
from mixsel_plugins.discrete.ordinal import OrdinalFamily
from support import raises_code


def bind_levels(family, level_counts):
    levels = [tuple(map(str, range(count))) for count in level_counts]
    columns = (ColumnSchema(name=f"q{j}", type="nominal", levels=v) for j, v in enumerate(levels))
    return family.bind_schema(tuple(columns))


def fit_one_component(family, rows):
    statistics = family.statistics(rows, np.ones((len(rows), 1)))
    return family.maximise(None, np.array([len(rows)]), statistics, None)


def test_count_densities_match_scipy():
    rows = np.array([[0.0, 3.0], [7.0, np.nan]])
    parameters = {"rates": np.array([[2.0, 5.0]]), "dispersions": np.array([[0.5, 0.25]])}
    expected = {
        PoissonFamily(): stats.poisson.logpmf(rows, [2, 5]),
        NegativeBinomialFamily(): stats.nbinom.logpmf(rows, [2, 4], [2 / 4, 4 / 9]),
    }
    for family, terms in expected.items():
        actual = family.log_density(Mixture(family, np.ones(1), parameters), rows)
        np.testing.assert_allclose(actual[:, 0], np.nansum(terms, axis=1))


def test_dispersion_maximises_likelihood():
    counts = np.random.default_rng(0).negative_binomial(3, 0.2, 500)
    best = optimize.minimize_scalar(
        lambda shape: -stats.nbinom.logpmf(counts, shape, shape / (shape + counts.mean())).sum(),
        bounds=(0.1, 50),
    )
    mixture = fit_one_component(NegativeBinomialFamily(), 1.0 * counts[:, None])
    assert 1 / mixture["dispersions"].item() == pytest.approx(best.x, rel=1e-4)


def test_negative_count_is_rejected():
    rows = np.random.default_rng(0).poisson(4, (40, 2)) - 3.0
    with raises_code("model.unsupported_value"):
        mixsel.select(rows, "em", k=2, options={"families": "poisson-counts"})


def test_ordinal_m_step_matches_direct_optimisation():
    counts = np.array([[30.0, 12, 5, 1], [2, 9, 20, 14], [6, 8, 7, 9]])

    def compute_log_probabilities(x):
        logits = np.append(0, x[:3]) + np.outer(np.append(0, x[3:]), np.arange(4))
        return special.log_softmax(logits, axis=1)

    best = optimize.minimize(lambda x: -(counts * compute_log_probabilities(x)).sum(), np.zeros(5))
    family = bind_levels(OrdinalFamily(), [4])
    mixture = family.maximise(None, counts.sum(axis=1), {"counts": counts}, None)
    expected = np.exp(compute_log_probabilities(best.x))
    np.testing.assert_allclose(mixture["probabilities"], expected, atol=1e-5)
    assert family.n_parameters(3, 1) == 2 + 5


def test_prior_adds_pseudo_counts():
    mixture = fit_one_component(bind_levels(NominalFamily(prior=1), [2]), np.zeros((8, 1)))
    np.testing.assert_allclose(mixture["probabilities"], [[0.9, 0.1]])


def test_outlier_score_bounds_exact_tail():
    family = bind_levels(NominalFamily(), [2] * 8)
    rates = np.linspace(0.02, 0.2, 8)
    mixture = family.build_mixture(np.ones(1), np.column_stack([1 - rates, rates]).reshape(1, -1))
    patterns = np.array(list(product([0.0, 1.0], repeat=8)))
    masses = np.where(patterns, rates, 1 - rates).prod(axis=1)
    exact = (masses <= masses[:, None]) @ masses
    scores = family.compute_tail_probabilities(mixture, Block.of(patterns))
    assert (scores >= exact - 1e-12).all()
    assert scores[-1] < 1e-4 < scores[0]


def test_compiled_iteration_matches_interpreted():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((600, 7)) < 0.1, np.nan, rng.integers(3, size=(600, 7)))
    data = mixsel.select(rows, "lca", k=1, weights=rng.integers(1, 4, 600)).dataset
    family = NominalFamily(prior=0.5).bind_schema(data.preparation.schema)
    start = family.build_mixture(np.ones(3), rng.random((3, 21)))
    expected = advance_iterate(data, evaluate_mixture(data, start))
    fits = fit_batch(MixtureBatch.from_mixtures([start]), SampleBatch.from_dataset(data), 1, 0)
    assert fits.log_likelihoods[0] == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose(fits.parameters["probabilities"][0], expected[1]["probabilities"])


def test_product_assigns_families_by_type(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=300)
    frame = pl.DataFrame(
        {
            "height": rng.normal(100 + 30 * labels, 5),
            "visits": rng.negative_binomial(4, np.where(labels, 0.2, 0.7)),
            "rating": rng.binomial(4, 0.2 + 0.6 * labels),
            "colour": np.array(["red", "green", "blue"])[labels + rng.integers(2, size=300)],
        }
    )
    options = {"families": "by-type"}
    types = {"visits": "count", "rating": "ordinal"}
    result = mixsel.select(frame, "em", k=2, options=options, types=types)
    assert result.n_parameters == 1 + 4 + 4 + 5 + 4
    assert set(result.item_probabilities) == {"rating", "colour"}
    expected = [frame["visits"].to_numpy()[result.labels == j].mean() for j in range(2)]
    np.testing.assert_allclose(result.parameters["count.rates"][:, 0], expected, rtol=0.02)
    block = evolve(result.dataset.rows(), log_prior=np.tile([0.0, -np.inf], (300, 1)))
    assert (result.mixture.family.posterior(result.mixture, block)[0][:, 1] == 0).all()
    result.save(tmp_path / "model.json")
    assert (mixsel.load(tmp_path / "model.json").predict(frame) == result.labels).all()
    assert "visits" in result.report()
    filled = result.impute(frame.with_columns(colour=pl.lit(None, pl.String)))
    assert set(filled[:, 3]) <= {"red", "green", "blue"}
    assert "blue" not in filled[labels == 0, 3]
    filled = result.impute(frame.with_columns(height=pl.lit(None, pl.Float64)))
    assert np.corrcoef(filled[:, 0].astype(float), labels)[0, 1] > 0.9


@pytest.mark.parametrize("levels", [(1, 2, 5), ("high", "low", "mid")])
def test_sampled_and_imputed_values_are_labels(levels):
    rows = np.random.default_rng(0).choice(levels, (60, 3))
    result = mixsel.select(rows, "em", k=1, family="nominal-items")
    sampled = result.sample(50)[0]
    assert set(sampled.ravel()) == set(levels)
    assert (result.predict(sampled) == 0).all()
    np.testing.assert_array_equal(result.impute(rows), rows)
