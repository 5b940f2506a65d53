"""The gamma family and gamma-reduction."""

import numpy as np
import pytest
from attrs import evolve
from scipy import stats

import mixsel
from mixsel.model import encode_one_hot
from mixsel.plugin import OUTLIER_LEVEL
from support import build_run, raises_code

GAMMA = {"families": ["gamma"]}


def draw_rows(shapes, scales, n=450):
    labels = np.arange(n) % len(shapes)
    return np.random.default_rng(0).gamma(np.array(shapes)[labels], np.array(scales)[labels])


@pytest.mark.parametrize("shape", [0.1, 2, 5000])
def test_maximum_likelihood_matches_scipy(shape):
    x = draw_rows([shape], [300])
    result = mixsel.select(x, "em", k=1, options=GAMMA)
    a, _, scale = stats.gamma.fit(x, floc=0)
    assert result.parameters["shapes"].item() == pytest.approx(a, rel=1e-6)
    assert result.parameters["scales"].item() == pytest.approx(scale, rel=1e-6)


def test_likelihood_matches_reported_model_and_saved_model_predicts(tmp_path):
    rows = draw_rows([[3, 30], [30, 3]], [[1, 100], [1, 100]])
    result = mixsel.select(rows, "gamma-reduction")
    shapes, scales = (result.parameters[name][:, None] for name in ("shapes", "scales"))
    density = result.weights @ stats.gamma(shapes, scale=scales).pdf(rows).prod(axis=2)
    assert (result.n_components, result.n_parameters) == (2, 9)
    assert result.log_likelihood == pytest.approx(np.log(density).sum())
    result.save(tmp_path / "fit.json")
    np.testing.assert_array_equal(mixsel.load(tmp_path / "fit.json").predict(rows), result.labels)


def test_em_is_monotone():
    options = GAMMA | {"search.fitter.trace": True}
    trace = mixsel.select(draw_rows([2, 9], [1, 1]), "em", k=2, options=options).selected.trace
    assert len(trace["log_likelihood"]) > 5
    assert np.diff(trace["log_likelihood"]).min() > -1e-9


@pytest.mark.parametrize(
    ("shapes", "scales"), [([0.3], [1]), ([0.6, 30], [1, 1]), ([10, 10, 10], [1, 10, 100])]
)
def test_skewed_components_are_counted(shapes, scales):
    assert mixsel.select(draw_rows(shapes, scales), "gamma-reduction").n_components == len(shapes)


def test_skewed_tail_is_not_flagged():
    x = np.append(stats.gamma(1).ppf(np.linspace(0.001, 0.999, 999)), 30)
    assert np.flatnonzero(mixsel.select(x, "em", k=1, options=GAMMA).outliers).tolist() == [999]


@pytest.mark.parametrize("value", [0, -1.5])
def test_nonpositive_value_error_names_column_and_row(value):
    rows = draw_rows([[3, 3]], [[1, 1]])
    rows[6, 1] = value
    with raises_code("model.unsupported_value", row=7, column="x2", value=value):
        mixsel.select(rows, "gamma-reduction")


def test_predict_rejects_nonpositive_value():
    result = mixsel.select(draw_rows([3], [1]), "em", k=1, options=GAMMA)
    with raises_code("model.unsupported_value", row=2):
        result.predict(np.array([1.0, 0.0]))


def test_large_offset_is_rejected():
    rows = draw_rows([3], [1]) + 1e9
    with raises_code("gamma.shape_too_large", column="x1"):
        mixsel.select(rows, "gamma-reduction")
    data, ctx = build_run(rows, **GAMMA)
    with raises_code("gamma.shape_too_large", column="x1"):
        ctx.families[0].from_responsibilities(data, lambda block: np.ones((len(block.rows), 1)))


@pytest.fixture(scope="module")
def partition_fit():
    """A block of one column, hard labels for it, and the mixture fitted to those labels."""
    data, ctx = build_run(np.append(draw_rows([3, 40], [1, 1]), [1e-4, 120]), **GAMMA)
    block = data.rows()
    labels = (block.rows[:, 0] > np.median(block.rows)).astype(int)
    return (
        block,
        labels,
        ctx.families[0].from_responsibilities(data, lambda _: encode_one_hot(labels, 2)),
    )


def build_distributions(mixture):
    return stats.gamma(mixture["shapes"][:, 0], scale=mixture["scales"][:, 0])


def test_from_responsibilities_matches_scipy(partition_fit):
    block, labels, mixture = partition_fit
    for j in range(2):
        shape, _, scale = stats.gamma.fit(block.rows[labels == j], floc=0)
        assert mixture["shapes"][j, 0] == pytest.approx(shape, rel=1e-6)
        assert mixture["scales"][j, 0] == pytest.approx(scale, rel=1e-6)


def test_tail_probabilities_are_two_sided_and_decide_outliers(partition_fit):
    block, _, mixture = partition_fit
    distributions = build_distributions(mixture)
    expected = 2 * np.minimum(distributions.cdf(block.rows), distributions.sf(block.rows)).max(
        axis=1
    )
    tails = mixture.family.compute_tail_probabilities(mixture, block)
    np.testing.assert_allclose(tails, expected, atol=1e-12)
    np.testing.assert_array_equal(mixture.family.outliers(mixture, block), expected < OUTLIER_LEVEL)
    assert (expected < OUTLIER_LEVEL).sum() == 2


def test_log_prior_replaces_mixing_weights(partition_fit):
    block, _, mixture = partition_fit
    prior = np.random.default_rng(0).dirichlet([1, 1], len(block.rows))
    joint = prior * build_distributions(mixture).pdf(block.rows)
    log_likelihood, sizes, _ = mixture.family.expect(
        mixture, evolve(block, log_prior=np.log(prior))
    )
    assert log_likelihood == pytest.approx(np.log(joint.sum(axis=1)).sum())
    np.testing.assert_allclose(sizes, (joint / joint.sum(axis=1, keepdims=True)).sum(axis=0))
