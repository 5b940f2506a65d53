"""Copies and sampling weights add no evidence; counts of coarse values do."""

import numpy as np
import pandas as pd
import pytest

import mixsel
from support import make_blobs, raises_code

ROWS = make_blobs(3, 2, 300)[0]
RNG = np.random.default_rng(0)
REPEATS = RNG.integers(1, 12, 300)
SURVEY_WEIGHTS = RNG.lognormal(0, 0.7, 300)
ITEMS = RNG.normal(3, 1, (400, 3)).round().clip(1, 5)
ITEM_WEIGHTS = RNG.integers(800, 4000, 400)


def compute_kish_size(weights):
    return weights.sum() ** 2 / (weights @ weights)


def get_effective_size(result):
    return result.data.n / result.data.design_effect


@pytest.mark.parametrize("procedure", ["auto", "em", "kmeans"])
@pytest.mark.parametrize("rows", [ROWS, ROWS.round(2), make_blobs(3, 1, 300)[0]])
def test_joined_rows_give_original_k(procedure, rows):
    result = mixsel.select(rows.repeat(REPEATS, axis=0), procedure)
    assert result.n_clusters == 3
    assert get_effective_size(result) == pytest.approx(compute_kish_size(REPEATS), rel=0.05)
    assert result.partition.sizes == tuple(np.bincount(result.labels))


def test_uniform_copies_give_criteria_of_original():
    original = mixsel.select(ROWS, "em", k=3)
    copied = mixsel.select(ROWS.repeat(7, axis=0), "em", k=3)
    assert copied.log_likelihood == pytest.approx(7 * original.log_likelihood)
    assert copied.criteria == pytest.approx(original.criteria)
    assert copied.fit_table()["SABIC"] == pytest.approx(original.fit_table()["SABIC"])
    errors = [
        result.bootstrap(99, test=False).extras["selected_bootstrap"]["means"]["error"]
        for result in (original, copied)
    ]
    np.testing.assert_allclose(*errors, rtol=0.01)


def test_integer_weights_equal_repeated_rows():
    weighted = mixsel.select(ROWS, "em", k=3, weights=REPEATS)
    repeated = mixsel.select(ROWS.repeat(REPEATS, axis=0), "em", k=3)
    assert weighted.criteria == pytest.approx(repeated.criteria)


def test_large_integer_weights_on_fine_rows_add_no_clusters():
    assert mixsel.select(ROWS, weights=ITEM_WEIGHTS[:300]).n_clusters == 3


@pytest.mark.parametrize("keyword", ["weights", "sampling_weights"])
def test_scale_of_survey_weights_has_no_effect(keyword):
    frames = [
        pd.DataFrame(ROWS).assign(w=SURVEY_WEIGHTS * scale).rename(columns=str)
        for scale in (1, 3, 1e-200)
    ]
    results = [mixsel.select(frame, "lpa", k="2:4", **{keyword: "w"}) for frame in frames]
    for result in results:
        assert result.n_clusters == 3
        assert result.criteria == pytest.approx(results[0].criteria)
        assert get_effective_size(result) == pytest.approx(compute_kish_size(SURVEY_WEIGHTS))


def test_frequency_table_keeps_its_counts():
    patterns, counts = np.unique(ITEMS, axis=0, return_counts=True)
    for factor in (1, 100):
        result = mixsel.select(patterns, "em", k=1, weights=counts * factor)
        assert get_effective_size(result) == 400 * factor


def test_heaps_and_point_masses_are_not_copies():
    rng = np.random.default_rng(0)
    ages = rng.normal(60, 12, (3000, 2))
    heaped = np.where(rng.random(ages.shape) < 0.7, (ages / 5).round() * 5, ages.round(1))
    inflated = ages * (rng.random((3000, 1)) < 0.7)
    for rows in (heaped, heaped[:, 0], inflated, inflated[:, 0]):
        assert mixsel.select(rows, "em", k=1).data.design_effect == 1


def test_ambiguous_weights_are_refused_until_declared():
    with raises_code("preprocessing.ambiguous_weights"):
        mixsel.select(ITEMS, "em", k=1, weights=ITEM_WEIGHTS)
    survey = mixsel.select(ITEMS, "em", k=1, sampling_weights=ITEM_WEIGHTS)
    assert get_effective_size(survey) == pytest.approx(compute_kish_size(ITEM_WEIGHTS))
    options = {"duplicates": "independent"}
    counted = mixsel.select(ITEMS, "em", k=1, weights=ITEM_WEIGHTS, options=options)
    assert get_effective_size(counted) == ITEM_WEIGHTS.sum()


def test_stream_estimates_same_effect_from_its_sample():
    rows = make_blobs(3, 3, 30_000)[0].repeat(np.tile(REPEATS % 4 + 1, 100), axis=0)
    in_memory, streamed = (mixsel.select(rows, "em", k=3, stream=flag) for flag in (False, True))
    assert streamed.data.design_effect == pytest.approx(in_memory.data.design_effect)
    expected = 100 * compute_kish_size(REPEATS % 4 + 1)
    assert get_effective_size(streamed) == pytest.approx(expected, rel=0.05)
