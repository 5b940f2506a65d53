"""Options and outputs that were defined for measurements, on tables with categorical columns."""

import json

import numpy as np
import polars as pl
import pytest

import mixsel
from support import get_note_fields, make_blobs, raises_code

ROWS, CLASSES = make_blobs(n=240)
RNG = np.random.default_rng(0)
ITEMS = (RNG.random((240, 9)) < np.where(np.arange(9) % 3 == CLASSES[:, None], 0.9, 0.1)) * 1.0
MEASUREMENTS = pl.DataFrame({"a": ROWS[:, 0], "b": ROWS[:, 1]})
ANSWERS = {f"q{j}": np.where(ITEMS[:, j], "yes", "no") for j in range(6)}
MIXED = MEASUREMENTS.with_columns(**ANSWERS)
WIDE = 2 * RNG.normal(size=(3, 70))[CLASSES] + RNG.normal(size=(240, 70))
RARE_LABEL = "anna@example.org"
"""It sorts first, so it would be the reference level."""


def make_labels(rare_count):
    labels = np.random.default_rng(1).choice(["north", "south"], 240).astype(object)
    labels[:rare_count] = RARE_LABEL
    return pl.Series(labels.tolist())


def test_transform_without_column_skips_categories():
    bare = mixsel.select(MIXED, k=3, transform="asinh")
    named = mixsel.select(MIXED, k=3, transform={"a": "asinh", "b": "asinh"})
    assert bare.log_likelihood == named.log_likelihood
    with raises_code("preprocessing.categorical_transform", column="q0"):
        mixsel.select(MIXED, transform={"q0": "log1p"})


def test_means_of_binary_array_are_proportions():
    result = mixsel.select(ITEMS, k=3)
    expected = [ITEMS[result.labels == cluster].mean(axis=0) for cluster in range(3)]
    np.testing.assert_allclose(result.means, expected, atol=0.03)


@pytest.mark.parametrize("rows", [ITEMS, WIDE])
def test_auto_takes_starting_partition_on_any_numeric_table(rows):
    result = mixsel.select(rows, start=CLASSES, truth=CLASSES)
    assert result.agreement.adjusted_rand > 0.9


@pytest.mark.parametrize("method", ["three-step", "one-step"])
def test_rare_covariate_level_is_masked_and_is_not_the_reference(method, tmp_path):
    frame = MEASUREMENTS.with_columns(site=make_labels(1))
    result = mixsel.select(
        frame, "lpa", k=3, family="EEI", covariates="site", covariate_method=method
    )
    result.save(path := tmp_path / "fit.json")
    assert RARE_LABEL not in path.read_text()
    assert get_note_fields(result, "anonymisation.masked_levels")["columns"] == ["site"]
    effects = result.covariate_effects
    estimates = dict(zip(effects["term"], effects["estimate"], strict=True))
    assert abs(estimates["site[south]"]) < 1
    assert (mixsel.load(path).predict(frame) == result.labels).all()


def test_predictor_level_of_one_subject_is_masked():
    subjects = np.arange(240) // 6
    frame = MEASUREMENTS.with_columns(site=make_labels(6), subject=subjects)
    result = mixsel.select(frame, "regression", k=1, formula="a ~ site", subject="subject")
    assert RARE_LABEL not in json.dumps(result.to_dict())
    assert (result.predict(frame) == 0).all()


def test_comparison_lists_every_fitted_column():
    report = str(mixsel.compare(MIXED, ["auto", "kmeans"], k=3))
    assert "q0" in report
    assert "Excluded" not in report


def test_comparison_warns_of_principal_components():
    comparison = mixsel.compare(WIDE, ["wide", "kmeans"], k=3)
    assert get_note_fields(comparison, "study.different_reductions") == {}


@pytest.mark.parametrize("keywords", [{"psu": np.arange(240) % 30}, {"types": {"site": "ordinal"}}])
def test_rare_indicator_level_is_masked_in_design_errors_and_ordinal_columns(keywords):
    frame = pl.DataFrame(ANSWERS).with_columns(site=make_labels(2))
    assert RARE_LABEL not in json.dumps(mixsel.select(frame, "mixed", k=2, **keywords).to_dict())


def test_saved_result_with_masked_level_can_fix_components(tmp_path):
    frame = pl.DataFrame(ANSWERS).with_columns(site=make_labels(2))
    first = mixsel.select(frame, "lca", k=2)
    first.save(path := tmp_path / "fit.json")
    second = mixsel.select(frame, "lca", start=path, fix="components")
    np.testing.assert_allclose(second.item_probabilities["site"], first.item_probabilities["site"])


def test_classifier_rejects_categories():
    with raises_code("classify.categorical_column", column="q0"):
        mixsel.classify(MIXED, CLASSES, types={"q0": "nominal"})
    with raises_code("classify.no_numeric_columns"):
        mixsel.classify(pl.DataFrame(ANSWERS), CLASSES)


@pytest.mark.parametrize("kind", ["outliers", "grid", "curve"])
def test_two_categorical_columns_change_no_cluster(kind):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 2))
    if kind == "curve":
        rows[:, 1] = rows[:, 0] ** 2 + 0.3 * rows[:, 1]
    else:
        rows += 8 * rng.integers(3 if kind == "grid" else 2, size=(400, 2))
    if kind == "outliers":
        rows[:4] = 300 * rng.normal(size=(4, 2))
    frame = pl.DataFrame(rows, schema=["a", "b"])
    categories = {name: rng.choice(["u", "v", "w"], 400) for name in ("sex", "region")}
    if kind == "outliers":  # here a category is relevant
        categories["sex"][(rows[:, 0] > 4) & (rng.random(400) < 0.6)] = "u"
    result = mixsel.select(frame.with_columns(**categories), truth=mixsel.select(frame).labels)
    assert result.n_clusters == {"outliers": 4, "grid": 9, "curve": 1}[kind]
    assert result.agreement.misplaced <= 8


@pytest.mark.parametrize(
    ("name", "template"), [("handler", "anna{}@example.org"), ("interviewer", "Anna Meyer{}")]
)
def test_repeated_personal_values_are_not_clustered_or_shared(name, template):
    values = pl.Series([template.format(index % 6) for index in range(240)])
    result = mixsel.select(pl.DataFrame(ANSWERS).with_columns(values.alias(name)), k=2)
    assert result.data.set_aside[name].code == "exclusion.personal"
    assert values[0] not in json.dumps(result.to_dict()) + str(result.unclustered())


@pytest.mark.parametrize("offset", [5e6, 1e9])
def test_offset_measurements_beside_categories_are_clustered(offset):
    """Neither column is uniform, as an identifier or a time would be."""
    rows = offset + 8 * np.eye(3)[CLASSES, :2] + np.random.default_rng(2).normal(size=(240, 2))
    frame = pl.DataFrame(rows, schema=["a", "b"])
    frame = frame.with_columns(site=make_labels(0), team=make_labels(0).reverse())
    assert mixsel.select(frame).n_clusters == 3
