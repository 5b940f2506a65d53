"""The compiled row hashes against those of NumPy."""

import numpy as np
import pytest

from mixsel.model.sampling import hash_rows
from mixsel.numerics.hashing import MIN_COMPILED_CELLS, hash_many_rows


@pytest.mark.parametrize("order", ["C", "F"])
def test_compiled_hashes_match(order):
    rows = np.random.default_rng(0).normal(size=(MIN_COMPILED_CELLS // 5 + 3, 5))
    rows[:4, 1] = 0.0, -0.0, np.nan, -np.nan
    np.testing.assert_array_equal(hash_many_rows(rows.copy(order), 7), hash_rows(rows, 7))
