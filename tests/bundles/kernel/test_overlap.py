"""Overlap integrals, both measures and the L2E criterion, against quadrature and differences."""

import numpy as np
import pytest
from scipy import stats

from mixsel.model import Mixture
from mixsel.numerics import merging
from mixsel.toolkit.similarity import compute_log_overlaps, compute_similarity
from mixsel_plugins.gamma import Gamma
from mixsel_plugins.gaussian import Normal, Student
from mixsel_plugins.kernel import Measure1, Measure2
from mixsel_plugins.kernel.squared_error import SquaredError
from support import build_run, make_blobs, raises_code


def make_normals(k, d, seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(k, d, d)) / 2
    covariances = roots @ roots.mT + 0.3 * np.eye(d)
    return Normal().from_moments(rng.dirichlet([4] * k), rng.normal(size=(k, d)), covariances)


def make_gammas(k, d, seed):
    rng = np.random.default_rng(seed)
    parameters = {"shapes": rng.uniform(0.4, 6, (k, d)), "scales": rng.uniform(0.3, 2, (k, d))}
    return Mixture(Gamma(), rng.dirichlet([4] * k), parameters)


def compute_densities(mixture, points):
    """(k, n) by scipy.stats; for a gamma, the density of ln x at ln x = `points`."""
    if "means" in mixture.parameters:
        return np.array(
            [
                stats.multivariate_normal(*moments).pdf(points)
                for moments in zip(*mixture.moments(), strict=True)
            ]
        )
    shapes = mixture["shapes"][:, None]
    scales = mixture["scales"][:, None]
    return stats.loggamma(shapes, np.log(scales)).pdf(points).prod(axis=2)


def integrate_products(a, b):
    """∫ f_i g_j by the trapezoidal rule, nearly exact for smooth, vanishing integrands."""
    d = a.moments()[0].shape[1]
    step = 0.15
    axis = np.arange(-10 if "means" in a.parameters else -20, 10, step)
    points = np.stack(np.meshgrid(*[axis] * d), axis=-1).reshape(-1, d)
    return compute_densities(a, points) @ compute_densities(b, points).T * step**d


def integrate_similarity(a, b):
    ab, aa, bb = (
        f.weights @ integrate_products(f, g) @ g.weights for f, g in [(a, b), (a, a), (b, b)]
    )
    return ab / np.sqrt(aa * bb)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("make_mixture", [make_normals, make_gammas])
def test_overlaps_match_quadrature(make_mixture, d):
    a = make_mixture(3, d, 0)
    b = make_mixture(2, d, 1)
    expected = integrate_products(a, b)
    np.testing.assert_allclose(np.exp(compute_log_overlaps(a, b)), expected, rtol=1e-6)
    np.testing.assert_allclose(a.family.overlap_gradient(a, b, -1.0)[0], expected * np.e, rtol=1e-6)
    assert compute_similarity(a, b) == pytest.approx(integrate_similarity(a, b), rel=1e-6)
    assert compute_similarity(a, a) == pytest.approx(1)


def test_high_dimensional_overlaps_match_scipy():
    a = make_normals(3, 9, 0).take([0, 0, 1, 2, 2])  # repeats share a factor
    means, covariances = a.moments()
    expected = [
        [
            stats.multivariate_normal(m, s + t).logpdf(n)
            for n, t in zip(means, covariances, strict=True)
        ]
        for m, s in zip(means, covariances, strict=True)
    ]
    np.testing.assert_allclose(compute_log_overlaps(a, a), expected)


@pytest.mark.parametrize("make_mixture", [make_normals, make_gammas])
def test_measures_match_similarity_by_quadrature(make_mixture):
    mixture = make_mixture(4, 1, 2)
    pairs = merging.all_pairs(4)
    replacements = merging.replacements(mixture, pairs)
    first, second = (merge(mixture, pairs, replacements) for merge in (Measure1(), Measure2()))
    for (i, j), first_cost, second_cost in zip(pairs, first, second, strict=True):
        pair_similarity = integrate_similarity(mixture.take([i]), mixture.take([j]))
        mixture_similarity = integrate_similarity(mixture, merging.merge(mixture, i, j))
        assert Measure1().measure(first_cost) == pytest.approx(pair_similarity, rel=1e-6)
        assert Measure2().measure(second_cost) == pytest.approx(mixture_similarity, rel=1e-6)


def test_similarity_rejects_family_without_overlap():
    a = make_normals(2, 1, 0)
    for b in (make_gammas(2, 1, 0), Student().from_moments(a.weights, *a.moments())):
        for pair in ((a, b), (b, a)):
            is_first_student = isinstance(pair[0].family, Student)
            code = "capability.no_overlap" if is_first_student else "capability.no_joint_overlap"
            with raises_code(code):
                compute_similarity(*pair)


def build_objective(family, free, partial, d):
    """L2E's objective, and a point near its start."""
    data, ctx = build_run(make_blobs(3, d, 90, 3)[0] + 9, families=[family])
    mixture = ctx.part("initialiser", "kmeans")(data, ctx.families[0], 3, ctx)
    error = SquaredError(data, mixture, np.array(free), np.full((len(free), d), 0.1), partial)
    return data, error, error.start + ctx.rng.normal(0, 0.03, len(error.start))


@pytest.mark.parametrize("family", ["VVV", "VVI", "gamma"])
@pytest.mark.parametrize(("free", "partial"), [([1], False), ([0, 1, 2], False), ([0, 2], True)])
def test_l2e_gradient_matches_finite_differences(family, free, partial):
    _, error, x = build_objective(family, free, partial, 3)
    differences = [(error(x + h)[0] - error(x - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(x))]
    np.testing.assert_allclose(error(x)[1], differences, atol=1e-7)


@pytest.mark.parametrize("family", ["VVV", "gamma"])
@pytest.mark.parametrize("free", [[1], [0, 1, 2]])
def test_l2e_objective_matches_integrated_squared_error(family, free):
    data, error, x = build_objective(family, free, True, 1)
    points = np.log(data.rows().rows) if family == "gamma" else data.rows().rows

    def integrate_error(mixture):
        w = mixture.weights
        grid = np.linspace(-4, 4, 2001)[:, None]
        square = np.trapezoid((w @ compute_densities(mixture, grid)) ** 2, grid[:, 0])
        return square - 2 * (w @ compute_densities(mixture, points)).mean()

    change = (error(x)[0] - error(error.start)[0]) * np.exp(error.log_unit)
    expected = integrate_error(error.build_mixture(x)) - integrate_error(
        error.build_mixture(error.start)
    )
    assert change == pytest.approx(expected, rel=1e-5)
