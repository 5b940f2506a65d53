"""The worked examples run, and recover the parameters of their simulated data."""

import runpy

import matplotlib
import numpy as np
import pandas as pd
import pytest

from support import EXAMPLES


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)


def test_latent_profiles(tmp_path):
    namespace = runpy.run_path(str(EXAMPLES / "latent_profiles.py"))
    result = namespace["result"]
    expected_means = [means for _, means in namespace["PROFILES"].values()]
    assert (result.family, result.data.rows_used) == ("EEI", 300)
    assert np.allclose(result.means, expected_means, atol=0.3)
    tests = result.extras["selected_bootstrap"]["tests"]
    assert [test["p"] <= 0.05 for test in tests] == [True, True, False]
    assert "BLRT p" in (tmp_path / "fit.tex").read_text()
    assert (tmp_path / "profiles.pdf").read_bytes().startswith(b"%PDF")


def test_segmentation():
    namespace = runpy.run_path(str(EXAMPLES / "segmentation.py"))
    expected_centres = [medians for _, medians, _ in namespace["SEGMENTS"].values()]
    assert np.allclose(namespace["model"].centres, expected_centres, rtol=0.08)
    assert np.array_equal(
        pd.read_csv("scored.csv").cluster, namespace["result"].predict("new-customers.csv")
    )
