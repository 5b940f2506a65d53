"""The univariate shapes and the bimodality ratio, against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import integrate, stats

from mixsel_plugins.auto import shapes
from mixsel_plugins.auto.modes import compute_bimodality_ratio
from mixsel_plugins.auto.projections import bin_values


def compute_log_likelihood(shape, theta, points, weights):
    """The log-likelihood at `theta`: with a target of -inf, the maximiser takes no step."""
    work = np.empty((shapes.WORK_ROWS, max(len(points), 8)))
    return shapes.maximise_likelihood(
        shape, np.array(theta), shapes.BOUNDS[shape], points, weights, -np.inf, work
    )


@pytest.mark.parametrize("shape", [*shapes.UNIMODAL, *shapes.BIMODAL])
def test_shape_is_density_with_declared_mode_count(shape):
    shape_parameters = {
        shapes.CONTAMINATED: [0.4, 1.0, -3.0],
        shapes.TWO_PIECES: [0.3, 2.0, 0.4, 1.0, 0.5],
        shapes.STUDENTS: [0.3, 2.0, 0.1],
        shapes.GENERALISED_NORMALS: [0.3, 2.0, 1.0],
        shapes.NORMALS: [0.3, 2.0, 0.4],
        shapes.EQUAL_NORMALS: [0.3, 2.0],
    }.get(shape, [0.4, 0.3])
    grid = np.linspace(-25, 25, 501)
    density = np.exp(
        [
            compute_log_likelihood(shape, [0.2, -0.1, *shape_parameters], grid, weights)
            for weights in np.eye(501)
        ]
    )
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=2e-3)
    peaks = (
        (density[1:-1] > density[:-2] + 1e-12)
        & (density[1:-1] >= density[2:])
        & (density[1:-1] > 0.02)
    )
    assert peaks.sum() == (1 if shape in shapes.UNIMODAL else 2)


@pytest.mark.parametrize("seed", range(3))
def test_maximum_likelihood_matches_scipy(seed):
    points = np.sort(stats.johnsonsu(-1, 1.5).rvs(300, random_state=seed))
    expected = stats.johnsonsu.logpdf(points, *stats.johnsonsu.fit(points)).sum()
    theta = np.array([0.5, 0, 0.5, 0.4])
    work = np.empty((shapes.WORK_ROWS, 300))
    bounds = shapes.BOUNDS[shapes.JOHNSON]
    actual = shapes.maximise_likelihood(
        shapes.JOHNSON, theta, bounds, points, np.ones(300), np.inf, work
    )
    assert actual == pytest.approx(expected, abs=0.05)
    assert stats.johnsonsu.median(*stats.johnsonsu.fit(points)) == pytest.approx(theta[0], abs=0.02)


@pytest.mark.parametrize(
    ("draw_sample", "mode_count"),
    [
        (lambda rng: rng.normal(size=1000), 1),
        (lambda rng: rng.random(1000), 1),
        (lambda rng: rng.lognormal(0, 0.7, 1000), 1),
        (lambda rng: rng.standard_t(3, 1000), 1),
        (lambda rng: rng.normal(3.5 * (np.arange(1000) % 2)), 2),
        (lambda rng: rng.random(1000) + 1.3 * (np.arange(1000) % 2), 2),
    ],
)
def test_median_cut_passes_only_for_bimodal_sample(draw_sample, mode_count):
    pass_count = 0
    for seed in range(10):
        values = draw_sample(np.random.default_rng(seed))
        halves = np.array_split(np.sort(values), 2)
        centres = np.mean(halves, axis=1)
        scales = np.std(halves, axis=1)
        pass_count += (
            compute_bimodality_ratio(bin_values(values, np.ones(1000), centres, scales, np.ones(2)))
            > 3
        )
    assert pass_count == (10 if mode_count == 2 else 0)
