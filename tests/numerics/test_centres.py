"""The nearest-centre kernel against SciPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mixsel.model import Block
from mixsel.numerics.centres import find_nearest_centres, sum_by_nearest_centre


@pytest.mark.parametrize("offset", [1e4, 1e12])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 1, 1), (129, 3, 2), (300, 4, 7), (500, 9, 64), (1, 30, 1), (301, 45, 7)]
)
def test_nearest_centres_match_cdist(n, d, k, offset):
    rng = np.random.default_rng(d)
    rows = rng.normal(size=(n, d)) + offset
    centres = rng.normal(size=(k, d)) + offset
    weights = rng.random(n)
    squares = cdist(rows, centres, "sqeuclidean")
    labels = squares.argmin(axis=1)
    sizes, sums, inertia = sum_by_nearest_centre(centres, Block.of(rows, weights))
    assert (find_nearest_centres(rows, centres) == labels).all()
    assert sizes == pytest.approx(np.bincount(labels, weights, k))
    assert sums.sum(axis=0) == pytest.approx(weights @ (rows - centres[labels]))
    assert inertia == pytest.approx(weights @ squares.min(axis=1))


@pytest.mark.parametrize("d", [5, 45])
def test_ties_do_not_depend_on_row_position(d):
    rows = np.random.default_rng(0).integers(2, size=(2001, d)) / 10
    labels = find_nearest_centres(rows, rows[:9])
    assert (find_nearest_centres(rows[1:], rows[:9]) == labels[1:]).all()
