from pathlib import Path

import mixsel
import numpy as np
import pytest
from mixsel.testing import check_part

from mixsel_binary import Bernoulli, mixsel_procedures

DATA = Path(__file__).parents[1] / "symptoms.csv"
TRUE_PROBABILITIES = np.array(
    [[0.1] * 8, [0.85] * 4 + [0.15] * 4, [0.2, 0.2, 0.8, 0.8, 0.85, 0.85, 0.9, 0.9]]
)


@pytest.fixture(scope="module", autouse=True)
def register_plugin():
    mixsel.register(Bernoulli)


def fit_symptoms(data=DATA, **keywords):
    return mixsel.select(data, mixsel_procedures()[0], k="1:4", **keywords)


@pytest.fixture(scope="module")
def result():
    return fit_symptoms(bootstrap=39)


def test_family_passes_contract():
    check_part(Bernoulli())


def test_fit_recovers_true_probabilities(result):
    assert result.n_clusters == 3
    np.testing.assert_allclose(result.parameters["probabilities"], TRUE_PROBABILITIES, atol=0.1)
    assert not result.outliers.any()


def test_bootstrap_intervals_are_about_probabilities(result):
    bootstrap = result.extras["selected_bootstrap"]
    assert "means" not in bootstrap
    intervals = bootstrap["probabilities"]
    estimate = result.parameters["probabilities"]
    assert ((intervals["low"] <= estimate) & (estimate <= intervals["high"])).all()
    # The binomial standard error is a lower bound that well-separated classes nearly reach.
    binomial = np.sqrt(estimate * (1 - estimate) / (600 * result.weights[:, None]))
    assert np.mean(intervals["error"] / binomial) == pytest.approx(1.05, abs=0.15)


def test_saved_result_predicts_training_labels(result, tmp_path):
    result.save(tmp_path / "fit.json")
    np.testing.assert_array_equal(mixsel.load(tmp_path / "fit.json").predict(DATA), result.labels)


def test_reports_show_probabilities(result, tmp_path):
    result.write_html(tmp_path / "report.html")
    expected = f"{result.parameters['probabilities'][1, 0]:.2f}"
    assert expected in result.report()
    assert expected in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_stream_with_many_distinct_rows_equals_memory():
    rng = np.random.default_rng(0)
    probabilities = np.tile(TRUE_PROBABILITIES, 4)[rng.integers(3, size=30_000)]
    rows = (rng.random(probabilities.shape) < probabilities).astype(float)
    options = {"search.starts": 1}
    procedure = mixsel_procedures()[0]
    in_memory, streamed = (
        mixsel.select(rows, procedure, k=3, options=options, stream=stream)
        for stream in (False, True)
    )
    assert streamed.log_likelihood == pytest.approx(in_memory.log_likelihood)
    np.testing.assert_array_equal(streamed.labels, in_memory.labels)
