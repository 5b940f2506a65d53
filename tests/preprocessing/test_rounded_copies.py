"""A column beside a rounded affine copy of itself."""

import numpy as np
import pandas as pd
import pytest

import mixsel

RNG = np.random.default_rng(0)
LATENT = RNG.normal(50, 10, 300) + 40 * RNG.integers(0, 2, 300)
SCORES = (LATENT - LATENT.mean()) / LATENT.std()
OTHER = RNG.normal(size=300)


def select_columns(data):
    return mixsel.select(data, "kmeans", k=1, threads=1).data.preparation.columns


@pytest.mark.parametrize("decimals", [0, 1, 8])
@pytest.mark.parametrize("copy", [SCORES, 3 - LATENT / 2.54, LATENT / LATENT.max()])
def test_one_of_column_and_rounded_copy_is_excluded(decimals, copy):
    rows = np.c_[OTHER, LATENT.round(decimals), copy.round(2)]
    assert select_columns(rows) in (("x1", "x2"), ("x1", "x3"))


def test_z_score_is_excluded_from_frame_and_file(tmp_path):
    frame = pd.DataFrame({"z": SCORES.round(2), "other": OTHER, "x": LATENT.round(3)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert select_columns(frame) == select_columns(tmp_path / "t.csv") == ("other", "x")


@pytest.mark.parametrize("decimals", [1, 2, 8])
def test_columns_with_correlation_0_999_are_kept(decimals):
    noisy = SCORES + 0.0447 * OTHER
    assert select_columns(np.c_[LATENT.round(1), noisy.round(decimals)]) == ("x1", "x2")
