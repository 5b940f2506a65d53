"""The information criteria, against their formulas."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import mixsel


def test_criteria_match_formulas():
    names = ["aic", "aicc", "bic", "caic", "sabic", "icl", "local-bic"]
    result = mixsel.select(load_iris().data, "em", k=3, options={"criteria": names})
    deviance = -2 * result.log_likelihood
    p = 44
    n = 150
    bic = deviance + p * np.log(n)
    expected = [
        deviance + 2 * p,
        deviance + 2 * p + 2 * p * (p + 1) / (n - p - 1),
        bic,
        bic + p,
        deviance + p * np.log((n + 2) / 24),
        bic - 2 * np.log(result.probabilities.max(axis=1)).sum(),
        bic + 10 * np.log(result.weights).sum(),
    ]
    assert [result.criteria[name] for name in names] == pytest.approx(expected)
