"""L2E as a fitter and as a procedure."""

import numpy as np
import pytest
from scipy import optimize, stats

import mixsel
from support import build_run, make_blobs


def test_single_normal_matches_direct_minimisation():
    x = np.random.default_rng(0).standard_t(3, 300)

    def compute_error(p):
        return 1 / (2 * np.sqrt(np.pi) * p[1]) - 2 * stats.norm.pdf(x, *p).mean()

    expected = optimize.minimize(compute_error, [0, 1], method="Nelder-Mead").x
    result = mixsel.select(x, "l2e", k=1)
    actual = result.means.item(), result.covariances.item() ** 0.5
    np.testing.assert_allclose(actual, expected, atol=3e-3)


def test_l2e_is_more_robust_than_em():
    rng = np.random.default_rng(0)
    centres = np.array([[0.0, 0.0], [6.0, 0.0]])
    clean = centres.repeat(300, axis=0) + rng.normal(size=(600, 2))
    rows = np.vstack([clean, rng.uniform([-6, 3], [12, 9], (50, 2))])
    errors = {}
    for procedure in ("l2e", "em"):
        result = mixsel.select(rows, procedure, k=2, options={"scale": "none"})
        means = result.means[result.means[:, 0].argsort()]
        errors[procedure] = (
            np.abs(means - centres).max(),
            np.abs(result.covariances - np.eye(2)).max(),
        )
    assert errors["l2e"][0] < min(0.2, errors["em"][0] / 2)
    assert errors["l2e"][1] < min(0.4, errors["em"][1] / 5)


def test_partial_fit_estimates_main_component_and_coverage():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(700, 2)), rng.normal(7, 3, (300, 2))])
    result = mixsel.select(rows, "l2e", k=1, options={"search.fitter.partial": True})
    assert result.selected.details["coverage"] == pytest.approx(0.7, abs=0.03)
    np.testing.assert_allclose(result.means[0], 0, atol=0.15)
    np.testing.assert_allclose(result.covariances[0], np.eye(2), atol=0.2)
    assert result.weights.sum() == pytest.approx(1)


def test_only_free_components_change():
    data, ctx = build_run(make_blobs(3, 2, 150, 3)[0])
    start = ctx.part("initialiser", "random")(data, ctx.families[0], 3, ctx)
    fitted = ctx.part("fitter", "l2e")(data, start, ctx, [0, 2]).mixture
    assert (fitted["means"] == start["means"]).all(axis=1).tolist() == [False, True, False]
    assert fitted.weights[1] == pytest.approx(start.weights[1])


def test_floor_prevents_collapse():
    data, ctx = build_run(make_blobs(2, 2, 100, 0)[0])
    means = np.array([[0, 0], data.rows().rows[0]])
    start = ctx.families[0].from_moments(
        np.array([0.99, 0.01]), means, np.eye(2) * [[[1]], [[0.01]]]
    )
    widths = ctx.part("initialiser", "kernel").compute_bandwidths(data, ctx.families[0])

    def compute_min_eigenvalue(floor):
        step = ctx.part("fitter", "l2e", floor=floor, support=0)(data, start, ctx, [1])
        return np.linalg.eigvalsh(step.mixture["covariances"][1] / np.outer(widths, widths))[0]

    assert compute_min_eigenvalue(0.9) == pytest.approx(0.9, abs=0.01)
    assert compute_min_eigenvalue(1e-4) < 1e-3


def test_floor_does_not_bind_large_narrow_cluster():
    narrow = np.random.default_rng(0).normal(40, 0.001, (200, 2))
    result = mixsel.select(np.vstack([make_blobs(2, 2, 200)[0], narrow]), "l2e", k=3)
    np.testing.assert_allclose(result.weights, [0.5, 0.25, 0.25], atol=0.06)
    np.testing.assert_allclose(np.diag(result.covariances[0]) ** 0.5, 0.001, rtol=0.2)


def test_shared_structure_is_preserved():
    result = mixsel.select(make_blobs()[0], "l2e", k=3, options={"families": ["EEE"]})
    np.testing.assert_allclose(result.covariances, result.covariances[[0, 0, 0]])


def test_polished_bic_of_single_normal_equals_maximum_likelihood_bic():
    rows = 50 * np.random.default_rng(0).standard_t(5, (200, 2))
    robust, maximum_likelihood = (mixsel.select(rows, name, k=1).criteria for name in ("l2e", "em"))
    assert robust["bic"] > robust["polished-bic"] + 1
    assert robust["polished-bic"] == pytest.approx(maximum_likelihood["bic"])
