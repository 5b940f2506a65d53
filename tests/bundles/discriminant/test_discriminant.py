"""The built-in classifiers against R's MASS, scikit-learn and refitting."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

import mixsel
from mixsel import MixselError
from mixsel.classification.fitting import LabelledRows, fit_classifier
from mixsel_plugins.discriminant import Linear, Quadratic
from support import FIXTURES, make_blobs, raises_code

MASS = json.loads((FIXTURES / "discriminant-iris.json").read_text())
IRIS, CODES = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[CODES]
METHODS = ["nearest-centre", "lda", "qda", "logistic"]


def test_mahalanobis_distances_equal_r():
    first = np.r_[0:45, 100:145]
    last = {"setosa": IRIS[45:50], "virginica": IRIS[145:]}
    rule = mixsel.classify(IRIS[first], SPECIES[first], "nearest-centre", distance="mahalanobis")
    for key, expected in MASS["squared_mahalanobis_rows_46_to_50_trained_on_1_to_45"].items():
        true, other = key.split("_to_")
        assert_allclose(rule.scores(last[true])[f"squared_distance_{other}"], expected, atol=1e-6)
        assert set(rule.predict(last[true])) == {true}


def test_lda_coefficients_constants_and_trace_equal_r():
    expected = MASS["trained_on_odd_rows"]
    actual = mixsel.classify(IRIS[::2], SPECIES[::2]).parameters
    signs = np.sign(actual["coefficients"][0] * expected["lda_coefficients"][0])
    assert_allclose(actual["coefficients"] * signs, expected["lda_coefficients"], atol=1e-6)
    assert_allclose(actual["constants"] * signs, expected["lda_constants"], atol=1e-6)
    assert_allclose(actual["proportion_of_trace"], expected["lda_proportion_of_trace"], atol=1e-6)


@pytest.mark.parametrize("method", ["lda", "qda"])
def test_confusion_tables_equal_r(method):
    tested = mixsel.classify(
        IRIS[::2], SPECIES[::2], method, test=IRIS[1::2], test_classes=SPECIES[1::2]
    )
    assert tested.confusion.tolist() == MASS["trained_on_odd_rows"][f"{method}_even_rows"]
    left_out = mixsel.classify(IRIS, SPECIES, method, cv="loo")
    assert left_out.confusion.tolist() == MASS["leave_one_out"][method]


def test_lda_scores_have_unit_variance_within_classes_and_mean_zero():
    rows = IRIS[20:]
    classes = CODES[20:]
    scores = np.column_stack([*mixsel.classify(rows, classes).scores(rows).values()])
    within = scores - np.array([scores[classes == j].mean(axis=0) for j in range(3)])[classes]
    assert_allclose(within.T @ within / (len(rows) - 3), np.eye(2), atol=1e-10)
    assert_allclose(scores.mean(axis=0), 0, atol=1e-10)


@pytest.mark.parametrize("method", ["lda", "qda"])
def test_posteriors_match_bayes_rule(method):
    rows = IRIS[30:]
    classes = CODES[30:]
    priors = [0.1, 0.2, 0.7]
    groups = [rows[classes == j] for j in range(3)]
    pooled = sum(np.cov(x.T) * (len(x) - 1) for x in groups) / (len(rows) - 3)
    joint = priors * np.column_stack([
        multivariate_normal(x.mean(0), pooled if method == "lda" else np.cov(x.T)).pdf(rows)
        for x in groups
    ])  # fmt: skip
    actual = mixsel.classify(rows, classes, method, priors=priors).predict_proba(rows)
    assert_allclose(actual, joint / joint.sum(axis=1, keepdims=True), atol=1e-10)


@pytest.mark.parametrize(
    ("method", "reference"),
    [("lda", LinearDiscriminantAnalysis), ("nearest-centre", NearestCentroid)],
)
def test_classes_equal_scikit_learn_on_many_rows(method, reference):
    rows, classes = make_blobs(k=4, d=3, n=30_000, separation=2)
    actual = mixsel.classify(rows, classes, method).predict(rows)
    assert_array_equal(actual, reference().fit(rows, classes).predict(rows))


@pytest.mark.parametrize(("k", "d"), [(2, 3), (4, 2), (4, 16)])
def test_logistic_regression_reaches_the_maximum_likelihood(k, d):
    rows, classes = make_blobs(k=k, d=d, n=1500, separation=1.5)
    rows = rows * np.geomspace(1, 50, d) + 20
    reference = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(rows, classes)
    actual = mixsel.classify(rows, classes, "logistic")
    slopes = reference.coef_ if k == 2 else reference.coef_[1:] - reference.coef_[0]
    assert not actual.notes
    assert_allclose(actual.parameters["coefficients"], slopes.T, atol=1e-5)
    assert_allclose(actual.predict_proba(rows), reference.predict_proba(rows), atol=1e-5)


def test_complete_separation_applies_weak_ridge():
    standard = (IRIS - IRIS.mean(axis=0)) / IRIS.std(axis=0)
    reference = LogisticRegression(C=10, solver="newton-cholesky", tol=1e-12).fit(standard, CODES)
    actual = mixsel.classify(IRIS, CODES, "logistic")
    assert actual.notes[0].code == "discriminant.complete_separation"
    assert_allclose(actual.predict_proba(IRIS), reference.predict_proba(standard), atol=1e-5)
    assert not mixsel.classify(IRIS[50:], CODES[50:], "logistic").notes  # almost separable


def test_logistic_priors_shift_the_odds():
    rows = IRIS[50:130]
    classes = CODES[50:130]
    plain = mixsel.classify(rows, classes, "logistic").parameters
    equal = mixsel.classify(rows, classes, "logistic", priors="equal").parameters
    assert_allclose(equal["intercepts"] - plain["intercepts"], np.log(50 / 30))


@pytest.mark.parametrize("classifier", [Linear(), Quadratic()])
def test_closed_form_leave_one_out_equals_refitting(classifier):
    rows, classes = make_blobs(k=3, d=3, n=40, separation=2)
    weights = np.random.default_rng(0).choice([0.5, 1, 3], 40)
    examples = LabelledRows(
        rows=rows, classes=classes, weights=weights, names=("a", "b", "c"),
        columns=("x", "y", "z"), priors=np.array([0.2, 0.3, 0.5]),
    )  # fmt: skip
    trained = fit_classifier(classifier, examples, 0)
    closed_form = classifier.leave_one_out(trained.training, trained.fitted)
    for i in range(40):
        reduced = weights - (np.arange(40) == i) * min(weights[i], 1)
        refitted = fit_classifier(classifier, examples.with_weights(reduced), 0).discriminants(
            rows[[i]]
        )[0]
        assert_allclose(closed_form[i] - closed_form[i, 0], refitted - refitted[0], atol=1e-8)


def test_mixtures_separate_classes_with_equal_means():
    rng = np.random.default_rng(0)
    corners = rng.choice([-3, 3], (600, 2))
    rows = corners + rng.normal(size=(600, 2))
    classes = corners.prod(axis=1) > 0
    holdout = {"test": rows[400:], "test_classes": classes[400:]}
    assert mixsel.classify(rows[:400], classes[:400], **holdout).accuracy < 0.7
    for procedure in ("auto", "kmeans"):
        actual = mixsel.classify(
            rows[:400], classes[:400], "mixture", procedure=procedure, **holdout
        )
        assert actual.accuracy > 0.97
        assert actual.parameters["components"] == [2, 2]
    means = actual.parameters["mixtures"][actual.names[1]]["means"]
    assert_allclose(np.sort(means, axis=0), [[-3, -3], [3, 3]], atol=0.4)


def test_mixtures_generalise_from_small_classes():
    rows, classes = load_wine(return_X_y=True)
    assert mixsel.classify(rows, classes, "mixture", cv=3, threads=1).accuracy > 0.9


def test_single_component_mixtures_approximate_qda():
    actual = mixsel.classify(IRIS, CODES, "mixture", procedure="em", k=1, priors=[1, 2, 3])
    qda = mixsel.classify(IRIS, CODES, "qda", priors=[1, 2, 3])
    assert_allclose(actual.predict_proba(IRIS), qda.predict_proba(IRIS), atol=0.03)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("factor", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_predictions_are_invariant_to_scale_and_offset(method, factor, offset):
    plain = mixsel.classify(IRIS, CODES, method, cv=5).predict(IRIS)
    moved = IRIS * factor + offset
    assert_array_equal(mixsel.classify(moved, CODES, method).predict(moved), plain)


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_redundant_columns_are_excluded(method):
    wider = np.column_stack([np.full(150, 0.1), IRIS, IRIS[:, 0] + IRIS[:, 2]])
    actual = mixsel.classify(wider, CODES, method)
    assert actual.data.set_aside == {"x1": "constant", "x6": "determined by x2 and x4"}
    assert_array_equal(actual.predict(wider), mixsel.classify(IRIS, CODES, method).predict(IRIS))


def test_distant_class_does_not_make_columns_redundant():
    rows = IRIS + 1e7 * (CODES == 0)[:, None]
    actual = mixsel.classify(rows, CODES, "qda", cv="loo")
    assert actual.confusion.tolist() == MASS["leave_one_out"]["qda"]


@pytest.mark.parametrize("copies", [1, 8])
def test_degenerate_class_requires_pooled_covariance(copies):
    rows = np.vstack([IRIS, [[9, 9, 9, 9]] * copies])
    classes = [*SPECIES, *["odd"] * copies]
    linear = mixsel.classify(rows, classes, cv="loo")
    assert linear.predict(rows)[-1] == "odd"
    assert linear.confusion[0, 0] == (0 if copies == 1 else 8)  # a singleton has no training row
    code = "class_too_small" if copies == 1 else "singular_class_covariance"
    for options in ({"method": "qda"}, {"method": "nearest-centre", "distance": "mahalanobis"}):
        with raises_code(f"discriminant.{code}", name="odd"):
            mixsel.classify(rows, classes, **options)
    with pytest.raises(MixselError, match="class 'odd'"):
        mixsel.classify(rows, classes, "mixture")
    shrunk = mixsel.classify(rows, classes, "qda", options={"shrinkage": 0.5})
    assert shrunk.predict(rows)[-1] == "odd"


def test_singular_pooled_covariance_error_names_cause():
    names = ("setosa", "versicolor", "virginica")
    with raises_code("discriminant.singular_pooled_covariance", names=names, direction="x5"):
        mixsel.classify(np.column_stack([IRIS, CODES]), SPECIES)
    rows, classes = make_blobs(k=2, d=30, n=20)
    with raises_code("discriminant.too_few_rows", name="0", size=10) as caught:
        mixsel.classify(rows, classes)
    assert caught.value.fields["hint"].code == "discriminant.hint_shrinkage"
    assert mixsel.classify(rows, classes, options={"shrinkage": 0.5}, cv="loo").accuracy == 1


@pytest.mark.parametrize("cv", ["loo", 5])
def test_cross_validation_handles_column_constant_in_fold(cv):
    flag = np.r_[np.zeros(150), 1, 0]
    rows = np.column_stack([np.vstack([IRIS, [[9, 9, 9, 9], [9, 8, 9, 8]]]), flag])
    assert mixsel.classify(rows, [*SPECIES, "z", "z"], cv=cv).confusion.trace() >= 145
