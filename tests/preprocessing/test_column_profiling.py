"""Heaping is judged by the rows that were observed, whatever weights they carry."""

import numpy as np
import pytest

from mixsel.preprocessing.column_profiling import profile_columns


@pytest.mark.parametrize("weight", [3.0, 250.0])
def test_weighted_continuous_columns_are_not_heaped(weight):
    values = np.random.default_rng(0).normal(size=(5000, 200))
    profiles = profile_columns(values, np.full(len(values), weight))
    assert [j for j, profile in enumerate(profiles) if len(profile.levels)] == []
