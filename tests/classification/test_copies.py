"""Copies of a row in cross-validation and standard errors, and outliers among new rows."""

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import mixsel
from mixsel.cli import main

RNG = np.random.default_rng(0)
CLASSES = np.arange(60) % 2
ROWS = RNG.normal(size=(60, 8)) + 0.3 * CLASSES[:, None]
COUNTS = RNG.integers(1, 9, 60)


@pytest.mark.parametrize("cv", ["loo", 5])
def test_copies_change_neither_predictions_nor_standard_error(cv):
    expected = mixsel.classify(ROWS, CLASSES, cv=cv, threads=1)
    actual = mixsel.classify(ROWS.repeat(4, axis=0), CLASSES.repeat(4), cv=cv, threads=1)
    assert_array_equal(actual.held_out, expected.held_out.repeat(4))
    assert actual.evaluation.error == pytest.approx(expected.evaluation.error)


def test_leave_one_out_removes_every_copy():
    rows = ROWS.repeat(COUNTS, axis=0)
    classes = CLASSES.repeat(COUNTS)
    origins = np.arange(60).repeat(COUNTS)
    actual = mixsel.classify(rows, classes, "qda", cv="loo", priors="equal", threads=1).held_out
    for index in range(0, 60, 3):
        is_kept = origins != index
        refit = mixsel.classify(rows[is_kept], classes[is_kept], "qda", priors="equal")
        assert (actual[~is_kept] == refit.predict(ROWS[[index]])).all()


def test_equal_coarse_rows_are_independent():
    classes = np.arange(400) % 2
    rows = np.random.default_rng(1).binomial(4, 0.4 + 0.2 * classes[:, None], (400, 3))
    result = mixsel.classify(rows, classes, cv="loo", threads=1)
    expected = np.sqrt(result.accuracy * (1 - result.accuracy) / 400)
    assert result.evaluation.error == pytest.approx(expected)


def test_standard_error_uses_kish_size_of_sampling_weights():
    result = mixsel.classify(ROWS, CLASSES, sampling_weights=COUNTS)
    size = COUNTS.sum() ** 2 / (COUNTS**2).sum()
    expected = np.sqrt(result.accuracy * (1 - result.accuracy) / size)
    assert result.evaluation.error == pytest.approx(expected)


def test_saved_classifier_flags_rows_outside_training_range(tmp_path):
    model = tmp_path / "model.json"
    mixsel.classify(ROWS, CLASSES).save(model)
    rows = ROWS.copy()
    rows[:3, 2] = [1000, -30, 15]
    rows[3, 0] = np.nan
    assert_array_equal(np.flatnonzero(mixsel.load(model).assign(rows)[1]["outlier"]), [0, 1, 2])
    np.save(tmp_path / "new.npy", rows)
    output = CliRunner().invoke(main, ["predict", str(model), str(tmp_path / "new.npy")]).output
    assert "3 outliers flagged" in output
