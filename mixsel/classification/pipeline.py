"""Train a classifier, and evaluate it on training, held-out and test rows."""

from functools import partial
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.analysis.sampling_units import normalise_weights
from mixsel.classification.classes import encode_classes, format_class_names, validate_class_count
from mixsel.classification.copies import find_copies
from mixsel.classification.cross_validation import cross_validate
from mixsel.classification.decisions import UNUSABLE
from mixsel.classification.evaluation import evaluate_predictions
from mixsel.classification.fitting import fit_classifier
from mixsel.classification.inputs import TrainingSet, read_test_table
from mixsel.classification.trained import TrainedClassifier
from mixsel.errors import MixselError, Note
from mixsel.execution.threads import use_threads
from mixsel.model import Array, Table
from mixsel.plugin import Classifier, Progress, Training, attribute_part_errors
from mixsel.plugin.returns import validate_return


def run_classification(
    classifier: Classifier,
    training_set: TrainingSet,
    cv: int | str | None,
    test: Any,
    test_classes: Any,
    seed: int,
    threads: int | None,
    progress: Progress | None,
) -> TrainedClassifier:
    """The trained classifier with its evaluations. The arguments are those of `classify`."""
    examples = training_set.examples
    with use_threads(threads):
        fit = fit_classifier(classifier, examples, seed, progress)
    training = fit.training
    g = len(training.names)
    with attribute_part_errors(classifier, "discriminants"):
        row = training.rows[:1]
        discriminants = classifier.discriminants(fit.fitted, row)
        validate_return("classifier", "discriminants", discriminants, fit.fitted, row, g)
    summary = training_set.summary.exclude_columns(fit.excluded)
    copies = find_copies(examples.rows, examples.classes, examples.weights)
    trained = TrainedClassifier(
        method=classifier,
        fitted=fit.fitted,
        classes=training_set.classes,
        priors=training.priors,
        sizes=training.sizes,
        means=training.means,
        data=evolve(summary, outlier_radii=_compute_outlier_radii(training)),
        seed=seed,
        notes=(*training_set.notes, *copies.notes, *fit.notes),
        threads=threads,
        table=training_set.table,
        examples=examples,
    )
    evaluate = partial(
        evaluate_predictions,
        examples.names,
        g,
        examples.classes,
        examples.weights,
        copies.design_effect,
    )
    predicted = trained.predict_indices(training_set.table)[training_set.is_used]
    evaluations = {"training": evaluate(predicted, "training", Note("classify.on_training_rows"))}
    if test is not None:  # read first, so that an invalid file fails before the cross-validation
        test = read_test_table(trained, test, test_classes, training_set.reading)
    held_out = None
    if cv:
        predicted = cross_validate(fit, examples, copies.groups, cv, seed, threads, progress)
        held_out = np.full(len(training_set.is_used), UNUSABLE)
        held_out[training_set.is_used] = predicted
        code = "classify.by_leave_one_out" if cv == "loo" else "classify.by_folds"
        evaluations["cv"] = evaluate(predicted, "cv", Note(code, fold_count=cv))
    trained = evolve(trained, evaluations=evaluations, test_table=test, held_out=held_out)
    return _add_test_evaluation(trained, test, test_classes) if test else trained


def _compute_outlier_radii(training: Training) -> dict[str, float]:
    """Twice each column's largest deviation, in whole standard deviations to disclose no row."""
    n = training.sizes.sum()
    centre = training.sizes @ training.means / n
    spreads = np.sqrt(np.diag(training.scatter) / n)
    low = _reduce_columns(np.minimum, training.rows)
    high = _reduce_columns(np.maximum, training.rows)
    radii = np.ceil(2 * np.maximum(high - centre, centre - low) / spreads) * spreads
    return dict(zip(training.columns, radii.tolist(), strict=True))


def _reduce_columns(ufunc: np.ufunc, rows: Array) -> Array:
    """`ufunc.reduce(rows)`, 256 rows at a time: NumPy's inner loop is slow on one short row."""
    n, d = rows.shape
    stop = n - n % 256
    if stop:
        folded = ufunc.reduce(rows[:stop].reshape(-1, 256 * d)).reshape(256, d)
        rows = np.vstack([folded, rows[stop:]])
    return np.asarray(ufunc.reduce(rows))


def _add_test_evaluation(
    trained: TrainedClassifier, table: Table, classes: Any
) -> TrainedClassifier:
    """`trained` with the evaluation "test", if the rows of `table` have classes."""
    predicted = trained.predict_indices(table)
    if table.truth is None and classes is None:
        return evolve(trained, notes=(*trained.notes, Note("classify.unlabelled_test_rows")))
    distinct, indices = encode_classes(table, classes)
    test_names = format_class_names(distinct)
    names = tuple(dict.fromkeys((*trained.names, *test_names)))
    validate_class_count(names, 2 * len(names))
    true = np.array([*map(names.index, test_names), -1])[indices]
    is_counted = (true >= 0) & (predicted != UNUSABLE)
    weights = normalise_weights(table, is_counted)
    code = "classify.on_test_file" if table.name else "classify.on_test_rows"
    description = Note(code, name=table.name)
    g = len(trained.classes)
    is_used = is_counted & (weights > 0)
    rows = table.select_columns(trained.columns)[is_used]
    effect = find_copies(rows, true[is_used], weights[is_used]).design_effect
    evaluation = evaluate_predictions(
        names, g, true, weights, effect, predicted, "test", description
    )
    if not evaluation.sizes.any():
        raise MixselError(Note("classify.no_usable_test_rows"))
    notes = list(trained.notes)
    if uncounted := int((~is_counted).sum()):
        notes.append(Note("classify.uncounted_test_rows", row_count=uncounted))
    if names[g:]:
        notes.append(Note("classify.unseen_test_classes", names=names[g:]))
    evaluations = {**trained.evaluations, "test": evaluation}
    return evolve(trained, evaluations=evaluations, notes=tuple(notes))
