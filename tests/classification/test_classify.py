"""Behaviour common to all classifiers: reading, ties, cross-validation, saving and the command."""

import functools
import itertools
import json
import operator

import numpy as np
import pandas as pd
import pytest
from attrs import frozen
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestCentroid

import mixsel
from mixsel.api.classification import load_classifier
from mixsel.classification.cross_validation import assign_stratified_folds
from mixsel.cli import main
from mixsel.errors import MixselError, Note
from mixsel.plugin import Classifier
from mixsel.report.classification import build_classification_report
from mixsel_plugins.discriminant import Linear
from support import EXAMPLES, get_note_fields, make_blobs, raises_code

PENGUINS = EXAMPLES / "penguins.csv"
ROWS, CLASSES = make_blobs(k=3, d=2, n=90, separation=2.5)
METHODS = ["nearest-centre", "lda", "qda", "logistic"]


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize("method", METHODS)
def test_tie_is_undecided(method):
    rows = [0.1, 0.2, 0.3, 0.5, 0.6, 0.7]
    classes = list("aaabbb")
    new = np.array([0.4, 0.39, 0.41])
    classifier = mixsel.classify(rows, classes, method, test=new, test_classes=list("aab"))
    assert classifier.predict(new).tolist() == [None, "a", "b"]
    assert classifier.assign(new)[1]["undecided"].tolist() == [True, False, False]
    assert classifier.evaluation.undecided.tolist() == [1, 0]
    assert classifier.accuracy == 2 / 3
    assert "undecided" in str(classifier)


@pytest.mark.parametrize(
    "classes", [[10, 2, 33], ["b", "a", "c"], [0.5, 1.0, 2.0], ["1", "01", "2"]]
)
def test_classes_keep_their_type(classes, tmp_path):
    rows, indices = make_blobs()
    expected = np.array(classes)[indices]
    for vector in (
        expected,
        expected.tolist(),
        pd.Series(expected),
        pd.Series(expected, dtype="category"),
    ):
        assert_array_equal(mixsel.classify(rows, vector).predict(rows), expected, strict=True)
    mixsel.classify(rows, expected).save(tmp_path / "classifier.json")
    assert_array_equal(
        mixsel.load(tmp_path / "classifier.json").predict(rows), expected, strict=True
    )


def test_boolean_column_predicts_booleans():
    rows, indices = make_blobs(k=2)
    frame = pd.DataFrame(rows, columns=["a", "b"]).assign(bought=indices == 1)
    assert_array_equal(mixsel.classify(frame, "bought").predict(frame), indices == 1, strict=True)


def test_rare_class_is_encoded():
    rows, classes = make_blobs(n=5000)
    classes[[1, 2]] = 7
    assert mixsel.classify(rows, classes).sizes.tolist()[-1] == 2


def test_unlabelled_rows_are_predicted_and_incomplete_rows_are_not():
    rows, classes = make_blobs()
    frame = pd.DataFrame(rows, columns=["a", "b"]).assign(kind=pd.array(classes * 5, "Int64"))
    frame.loc[0, "a"] = None
    frame.loc[1, "kind"] = None
    for classifier in (
        mixsel.classify(frame, "kind"),
        mixsel.classify(frame[["a", "b"]], frame.kind),
    ):
        assert classifier.data.rows_used == 298
        assert get_note_fields(classifier, "classify.incomplete_rows") == {"row_count": 1}
        assert get_note_fields(classifier, "classify.unlabelled_rows") == {"row_count": 1}
        assert classifier.predict(frame[["b", "a"]])[:3].tolist() == [None, 5, 10]
        assert np.isnan(classifier.predict_proba(frame)[0]).all()


@pytest.mark.parametrize("method", METHODS)
def test_integer_weights_equal_repeated_rows(method):
    weights = np.random.default_rng(1).integers(0, 3, 90)
    weighted = mixsel.classify(ROWS, CLASSES, method, weights=weights, cv="loo", threads=1)
    rows = ROWS.repeat(weights, axis=0)
    classes = CLASSES.repeat(weights)
    repeated = mixsel.classify(rows, classes, method, cv="loo", threads=1)
    assert_array_equal(weighted.confusion, repeated.confusion)
    assert_allclose(weighted.predict_proba(ROWS), repeated.predict_proba(ROWS), atol=1e-6)


def test_folds_are_stratified_and_agree_with_scikit_learn():
    rows = ROWS[:80]
    classes = np.minimum(CLASSES[:80], 1)
    folds = assign_stratified_folds(rows, classes, 7, seed=3)
    assert all(np.ptp(np.bincount(folds[classes == j])) <= 1 for j in (0, 1))
    assert (folds != assign_stratified_folds(rows, classes, 7, seed=4)).any()
    actual = mixsel.classify(rows, classes, "nearest-centre", cv=7, seed=3).held_out
    expected = cross_val_predict(NearestCentroid(), rows, classes, cv=PredefinedSplit(folds))
    assert_array_equal(actual, expected)
    reversed_fit = mixsel.classify(rows[::-1], classes[::-1], "nearest-centre", cv=7, seed=3)
    assert_array_equal(reversed_fit.held_out[::-1], actual)


@pytest.mark.parametrize("priors", ["0=2,1=1,2=1", "2,1,1", {1: 0.25, 0: 0.5, "2": 0.25}])
def test_prior_formats_are_equivalent(priors):
    assert mixsel.classify(ROWS, CLASSES, priors=priors).priors.tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize(
    ("options", "code", "fields"),
    [
        ({"classes": None}, "classify.classes_required", {}),
        ({"classes": [1] * 90}, "classify.single_class", {"name": "1"}),
        ({"classes": [np.nan] * 90}, "classify.no_classes", {}),
        ({"classes": [0, 1]}, "reader.vector_shape", {"rows": 90}),
        (
            {"data": PENGUINS, "classes": "specis"},
            "reader.unknown_column",
            {"option": "--class", "hint": Note("hint.nearest_name", name="species")},
        ),
        (
            {"method": "ldaa"},
            "config.invalid_value",
            {"key": "method", "cause": "There is no classifier 'ldaa'. Did you mean 'lda'?"},
        ),
        ({"distance": "manhattan"}, "config.unknown_option", {"name": "lda"}),
        ({"test": ROWS[:, :1]}, "reader.width_mismatch", {"expected": 2}),
        ({"classes": ROWS[:, 0]}, "classify.too_many_classes", {"class_count": 90}),
        ({"priors": {0: 1, 1: 1}}, "classify.missing_prior", {"name": "2"}),
        ({"priors": "7=1"}, "classify.unknown_prior_class", {"name": "7"}),
        ({"truth": "x1"}, "classify.truth_conflict", {}),
        ({"priors": [1, -1, 1]}, "classify.invalid_priors", {}),
        ({"priors": "equal", "method": "nearest-centre"}, "classify.priors_unsupported", {}),
        ({"cv": 1}, "classify.invalid_cv", {"cv": 1}),
        ({"cv": 91}, "classify.too_many_folds", {"fold_count": 91}),
        ({"seed": -1}, "arguments.integer_below_minimum", {"name": "seed"}),
        ({"data": ROWS * 1e200}, "classify.values_overflow", {}),
        ({"data": np.ones((90, 2))}, "preprocessing.no_columns", {}),
        (
            {"data": ROWS[:9], "classes": CLASSES[:9], "method": "qda", "cv": "loo"},
            "classify.refit_failed",
            {"row_count": 1},
        ),
    ],
)
def test_invalid_argument_is_rejected(options, code, fields):
    with raises_code(code, **fields):
        mixsel.classify(**{"data": ROWS, "classes": CLASSES, **options})


def test_too_many_refits_are_rejected():
    rows, classes = make_blobs(n=6000)
    assert mixsel.classify(rows, classes, cv="loo").accuracy > 0.99
    with raises_code("classify.too_many_refits", fit_count=6000):
        mixsel.classify(rows, classes, "nearest-centre", cv="loo")


def test_unseen_test_class_is_misclassified():
    rows, classes = make_blobs()
    classifier = mixsel.classify(
        rows[classes > 0], classes[classes > 0], test=rows, test_classes=classes
    )
    assert classifier.evaluation.classes == ("1", "2", "0")
    assert classifier.confusion.shape == (3, 2)
    assert classifier.accuracy == 2 / 3
    assert get_note_fields(classifier, "classify.unseen_test_classes") == {"names": ("0",)}
    assert classifier.notes[-1] in str(classifier)


@pytest.mark.parametrize("method", [*METHODS, "mixture"])
def test_saved_classifier_round_trips(method, tmp_path):
    classifier = mixsel.classify(PENGUINS, "species", method, transform={"body_mass_g": "log"})
    classifier.save(tmp_path / "classifier.json")
    loaded = mixsel.load(tmp_path / "classifier.json")
    assert_array_equal(loaded.predict_proba(PENGUINS), classifier.predict_proba(PENGUINS))
    assert loaded.to_dict() == classifier.to_dict()
    assert str(loaded) == str(classifier)
    assert [note.code for note in loaded.notes] == [note.code for note in classifier.notes]


def iter_key_paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value))[:2]:
            yield from iter_key_paths(value[key], (*path, key))


@pytest.mark.parametrize(
    "method",
    ["lda", {"use": "nearest-centre", "distance": "mahalanobis"}, {"use": "mixture", "k": 1}],
    ids=str,
)
def test_damaged_document_is_rejected_or_usable(method):
    rows, classes = make_blobs(2, 2, 60)
    document = mixsel.classify(rows, classes, method).to_dict()
    rejection_count = 0
    text = json.dumps(document)
    damages = itertools.cycle([None, [], "x", [1.0], {}])
    for *path, last in list(iter_key_paths(document))[1:]:
        for damage in itertools.islice(damages, 2):
            damaged = json.loads(text)
            functools.reduce(operator.getitem, path, damaged)[last] = damage
            try:
                classifier = load_classifier(damaged)
                classifier.assign(rows[:2])
                classifier.to_dict()
                build_classification_report(classifier)
            except MixselError:
                rejection_count += 1
    assert rejection_count > 60


def test_class_column_is_excluded_from_predictors():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=200), "dose": rng.choice([0.5, 2.5], 200)})
    classifier = mixsel.classify(frame, frame["dose"], "logistic", cv=5)
    assert classifier.columns == ("a",)
    assert {name: note.code for name, note in classifier.data.set_aside.items()} == {
        "dose": "exclusion.truth"
    }
    assert classifier.accuracy < 0.65
    assert len(classifier.predict(frame[["a"]])) == 200


def test_nan_among_strings_is_missing_class():
    classifier = mixsel.classify([0.0, 1, 2, 5, 6, 7], [np.nan, "a", "a", "b", "b", "b"])
    assert (classifier.names, classifier.data.rows_used) == (("a", "b"), 5)


@pytest.mark.parametrize("weight", [1 / len(ROWS), 512.5])
def test_constant_fractional_weights_equal_no_weights(weight):
    frame = pd.DataFrame(ROWS).assign(y=CLASSES, w=weight)
    classifier = mixsel.classify(frame, "y", "logistic", weights="w", cv=3, test=frame)
    plain = mixsel.classify(frame, "y", "logistic", exclude="w", cv=3, test=frame)
    assert classifier.notes[0].code == "classify.weights_rescaled"
    for on, expected in plain.evaluations.items():
        assert classifier.evaluations[on].confusion == pytest.approx(expected.confusion)
        assert classifier.evaluations[on].error == pytest.approx(expected.error, abs=1e-8)


@pytest.mark.parametrize("method", ["lda", "nearest-centre"])
def test_leave_one_out_removes_whole_sampling_weight(method):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 4))
    classes = np.arange(30) % 2
    weights = rng.uniform(0.5, 6, 30)
    options = {"priors": "equal"} if method == "lda" else {}
    classifier = mixsel.classify(rows, classes, method, weights=weights, cv="loo", **options)
    for i, is_kept in enumerate(~np.eye(30, dtype=bool)):
        refit = mixsel.classify(
            rows[is_kept], classes[is_kept], method, weights=weights[is_kept], **options
        )
        assert classifier.held_out[i] == refit.predict(rows[i])[0]


def test_output_cannot_overwrite_input(tmp_path):
    train = tmp_path / "a.csv"
    test = tmp_path / "b.csv"
    for path in (train, test):
        pd.read_csv(PENGUINS).to_csv(path, index=False)
    classifier = mixsel.classify(train, "species", test=test)
    writers = (
        classifier.save,
        classifier.write_labels,
        mixsel.classify(tmp_path, "species").save,
        mixsel.compare(train, ["em"], k=1).write_table,
        mixsel.select(train, "em", k=1, stream=True).write_table,
    )
    for write in writers:
        with raises_code("writer.is_input"):
            write(train)


def test_plugin_classifier_cross_validates_and_saves(fresh_registry, tmp_path):
    @mixsel.register
    @frozen
    class Medians(Classifier):
        name = "medians"
        probabilistic = False

        def fit(self, training, ctx):
            groups = (training.rows[training.classes == j] for j in range(len(training.names)))
            return {"medians": np.array([np.median(rows, axis=0) for rows in groups])}

        def discriminants(self, fitted, rows):
            return -np.abs(rows[:, None] - fitted["medians"]).sum(axis=2)

    rows, classes = make_blobs()
    classifier = mixsel.classify(rows, classes, "medians", cv=3)
    classifier.save(tmp_path / "classifier.json")
    assert classifier.accuracy == 1
    assert_array_equal(mixsel.load(tmp_path / "classifier.json").predict(rows), classes)


def test_cli_trains_evaluates_and_predicts(tmp_path):
    frame = pd.read_csv(PENGUINS)
    train = tmp_path / "a.csv"
    test = tmp_path / "b.csv"
    model = tmp_path / "classifier.json"
    labels = tmp_path / "labels.csv"
    frame[::2].to_csv(train, index=False)
    frame.iloc[1::2, ::-1].to_csv(test, index=False)
    output = run_cli("classify", train, "--class", "species", "--cv", "5", "--test", test, "--json",
               "--save", model, "--labels", labels)  # fmt: skip
    document = json.loads(output.stdout)
    written = pd.read_csv(labels).dropna(subset="predicted")
    assert document["confusion"] == pd.crosstab(written.species, written.predicted).values.tolist()
    assert document["accuracy"] == (written.species == written.predicted).mean() > 0.95
    assert list(document["evaluations"]) == ["training", "cv", "test"]
    frame[1::2].drop(columns="species").to_csv(test, index=False)
    assert "Gentoo" in run_cli("predict", model, test, "--labels", labels).stdout
    assert_allclose(pd.read_csv(labels).dropna(subset="predicted").LD1, written.LD1)
    assert (
        "only predicted" in run_cli("classify", train, "--class", "species", "--test", test).stdout
    )
    output = run_cli("classify", train, "--class", "species", "--test", test, "--labels", test)
    assert (output.exit_code, "it is an input" in output.stderr) == (2, True)


def test_report_escapes_class_names():
    names = np.array(["[bold]a[/]", "\x1b[31mb", "=1+1"])
    report = str(mixsel.classify(ROWS, names[CLASSES], "logistic"))
    assert "[bold]a[/]" in report
    assert "\x1b" not in report


def test_infinite_value_error_names_column_and_row():
    classifier = mixsel.classify(ROWS, CLASSES)
    rows = np.tile(ROWS, (400, 1))
    rows[-1, 1] = -np.inf
    with raises_code("reader.infinite", column="x2", location=Note("reader.row", number=len(rows))):
        classifier.predict(rows)


@pytest.mark.parametrize(
    ("method", "value"),
    [("discriminants", np.ones((1, 2))), ("leave_one_out", np.ones(3)), ("describe", None)],
)
def test_invalid_return_value_names_classifier(method, value):
    members = {"name": "odd", "__module__": __name__, method: lambda self, *_: value}
    part = frozen(type("Odd", (Linear,), members))
    with raises_code("plugin.part_failed", kind="classifier", name="odd") as caught:
        str(mixsel.classify(ROWS, CLASSES, part(), cv="loo"))
    assert caught.value.fields["method"].fields == {"name": method}
    assert caught.value.fields["failure"].code == "plugin.returned"


def test_saved_classifier_is_rejected_as_start_or_model(tmp_path):
    path = tmp_path / "classifier.json"
    mixsel.classify(ROWS, CLASSES).save(path)
    with raises_code("persistence.not_a_clustering"):
        mixsel.select(ROWS, "em", start=path)
    with raises_code("persistence.not_a_clustering"):
        mixsel.simulate(path)


def test_streamed_labels_equal_in_memory_labels(tmp_path):
    classifier = mixsel.classify(PENGUINS, "species")
    classifier.write_labels(tmp_path / "streamed.csv", PENGUINS, stream=True)
    streamed = pd.read_csv(tmp_path / "streamed.csv")
    expected = classifier.to_frame(PENGUINS)
    assert streamed.predicted.fillna("").tolist() == expected.predicted.fillna("").tolist()
    assert_allclose(streamed.LD1, expected.LD1)
