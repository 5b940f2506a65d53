"""The vectorised trees of single columns against SciPy's."""

import numpy as np
import pytest

from mixsel.model import Block
from mixsel.numerics.within_spread import find_best_cut, find_column_cuts


@pytest.mark.parametrize("is_weighted", [False, True])
def test_column_cuts_match_general_tree(is_weighted):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 4)) + rng.integers(4, size=(200, 4)) * [0, 3, 9, 40]
    rows = np.column_stack([rows, rng.integers(3, size=200)])
    weights = rng.uniform(1, 3, 200) if is_weighted else np.ones(200)
    scale = rows.std(axis=0)
    min_spread = scale / 100
    ks, spreads = find_column_cuts(Block.of(rows, weights), scale, min_spread)
    cuts = [
        find_best_cut(Block.of(rows[:, [a]], weights), scale[[a]], min_spread[[a]])
        for a in range(5)
    ]
    assert ks.tolist() == [cut.k for cut in cuts]
    assert ks[[0, 3, 4]].tolist() == [1, 4, 3]
    assert spreads == pytest.approx([cut.spread[0] for cut in cuts])
