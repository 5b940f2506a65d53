"""`simulate`, `compare` and `start=` with a family that has no means or covariances."""

import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixsel
from mixsel.plugin.registry import load_plugin_file
from mixsel.studies import read_model
from support import EXAMPLES, get_note_fields, raises_code

PROBABILITIES = np.array([[0.9, 0.9, 0.8, 0.2, 0.1], [0.1, 0.2, 0.2, 0.9, 0.8]])
MODEL = {"family": "bernoulli", "parameters": {"probabilities": PROBABILITIES.tolist()}}
LABELS = (np.arange(300) % 3 == 0).astype(int)
ROWS = 1.0 * (np.random.default_rng(0).random((300, 5)) < PROBABILITIES[LABELS])
NO_ITERATIONS = {"search.fitter.iterations": 0}


@pytest.fixture(autouse=True)
def binary_plugin(fresh_registry):
    load_plugin_file(EXAMPLES / "mixsel-binary/src/mixsel_binary/__init__.py")


def compute_pattern_probabilities(weights, probabilities):
    patterns = np.array(list(itertools.product([False, True], repeat=5)))[:, None]
    return np.where(patterns, probabilities, 1 - probabilities).prod(axis=2) @ weights


def test_simulation_similarity_equals_sum_over_patterns():
    study = mixsel.simulate(MODEL, "binary", runs=2, rows=80, k="1:3", threads=1)
    f = compute_pattern_probabilities([0.5, 0.5], PROBABILITIES)
    for trial in study.trials:
        g = compute_pattern_probabilities(
            trial.parameters["weights"], trial.parameters["probabilities"]
        )
        assert trial.k == 2
        assert trial.similarity == pytest.approx(f @ g / np.sqrt((f @ f) * (g @ g)), abs=0.005)
    assert "the best is run" in str(study)
    json.dumps(study.to_dict(), allow_nan=False)


def test_model_requires_family_parameters():
    with raises_code("study.parameters_required", family="bernoulli"):
        read_model({"family": "bernoulli", "means": PROBABILITIES})


def test_comparison_equals_select():
    comparison = mixsel.compare(ROWS, ["binary", "kmeans"], k=2, truth=LABELS)
    assert comparison.results["binary"].criteria == mixsel.select(ROWS, "binary", k=2).criteria
    assert comparison.agreement[0, 1] > 0.8
    assert get_note_fields(comparison, "study.different_types") == {}
    assert "bernoulli" in str(comparison)
    json.dumps(comparison.to_dict(), allow_nan=False)


def test_start_from_partition_has_class_proportions():
    result = mixsel.select(ROWS, "binary", start=LABELS, options=NO_ITERATIONS)
    expected = [ROWS[label == LABELS].mean(axis=0) for label in (0, 1)]
    assert_allclose(result.parameters["probabilities"], expected, atol=0.06)  # it is smoothed


def test_start_from_result_matches_columns_by_name():
    columns = dict(zip("abcde", ROWS.T, strict=True))
    first = mixsel.select(columns, "binary", k=2, columns=list("abcde"))
    reordered = dict(reversed(columns.items()))
    result = mixsel.select(
        reordered, "binary", start=first, columns=list("edcba"), options=NO_ITERATIONS
    )
    assert result.columns == tuple("edcba")
    expected = first.parameters["probabilities"][:, ::-1]
    assert_allclose(result.parameters["probabilities"], expected, atol=0.005)


def test_start_from_means_is_rejected():
    with raises_code("start.no_moments", family="bernoulli"):
        mixsel.select(ROWS, "binary", start=PROBABILITIES)
