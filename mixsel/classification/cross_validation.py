"""Leave-one-out and stratified k-fold cross-validation."""

import numbers
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mixsel.classification.decisions import choose_classes
from mixsel.classification.fitting import ClassifierFit, LabelledRows, fit_classifier
from mixsel.errors import FitError, MixselError, Note
from mixsel.execution.processes import map_seeds
from mixsel.execution.threads import use_threads
from mixsel.model import Array
from mixsel.model.sampling import hash_rows
from mixsel.plugin import Classifier, Progress, guard_part
from mixsel.toolkit.survey import is_frequency_weights

MAX_REFITS = 5000
"""Leave-one-out without a closed form refits once for each row."""


def parse_cv(cv: Any) -> int | str | None:
    """None, "loo", or a number of folds."""
    if cv is None or (isinstance(cv, str) and cv.lower() in ("loo", "leave-one-out")):
        return cv and "loo"
    fold_count = int(cv) if isinstance(cv, str) and cv.isdecimal() else cv
    if not isinstance(fold_count, numbers.Integral) or int(fold_count) < 2:
        raise MixselError(Note("classify.invalid_cv", cv=cv))
    return int(fold_count)


def assign_stratified_folds(rows: Array, classes: Array, fold_count: int, seed: int) -> Array:
    """Each row's fold (n,): round-robin within classes, in the order of the rows' hashes."""
    n = len(rows)
    if fold_count > n:
        raise MixselError(Note("classify.too_many_folds", fold_count=fold_count, row_count=n))
    folds = np.empty(n, np.intp)
    folds[np.lexsort((hash_rows(rows, seed), classes))] = np.arange(n) % fold_count
    return folds


def cross_validate(
    fit: ClassifierFit,
    examples: LabelledRows,
    groups: Array | None,
    cv: int | str,
    seed: int,
    threads: int | None,
    progress: Progress | None,
) -> Array:
    """Each row's class index (n,) under a fit without that row, and with the same priors.

    Rows with the same value in `groups` (n,) are copies, and are held out together.
    """
    classifier = fit.classifier
    discriminants = None
    if cv == "loo":
        with use_threads(threads):
            discriminants = guard_part(classifier).leave_one_out(fit.training, fit.fitted)
    if discriminants is None:
        discriminants = np.full((len(examples.rows), len(examples.names)), np.nan)
    removes_one_repeat = cv == "loo" and groups is None and is_frequency_weights(examples.weights)
    if groups is None:
        groups = np.arange(len(examples.rows))
    test_sets: Sequence[Array]
    if isinstance(cv, int):
        members = np.empty(groups.max() + 1, np.intp)
        members[groups] = np.arange(len(groups))
        folds = assign_stratified_folds(examples.rows[members], examples.classes[members], cv, seed)
        test_sets = _split_indices(folds[groups], np.arange(len(groups)))
    else:
        if not removes_one_repeat:  # a closed form removes one row, and a weight of at most 1
            discriminants[(examples.weights > 1) | (np.bincount(groups) > 1)[groups]] = np.nan
        test_sets = _split_indices(groups, np.flatnonzero(np.isnan(discriminants.T.max(axis=0))))
    if len(test_sets) > MAX_REFITS:
        fields = {"fit_count": len(test_sets), "method": classifier.name, "limit": MAX_REFITS}
        raise MixselError(Note("classify.too_many_refits", **fields))
    refit = partial(_score_held_out_rows, classifier, examples, removes_one_repeat, seed)
    task = Note("classify.progress_cv")
    scores = map_seeds(refit, test_sets, task, workers=threads, progress=progress)
    for indices, values in zip(test_sets, scores, strict=True):
        discriminants[indices] = values
    return choose_classes(discriminants, classifier.probabilistic)


def _split_indices(keys: Array, indices: Array) -> list[Array]:
    """`indices`, in one array for each value of `keys[indices]`."""
    ordered = indices[np.argsort(keys[indices], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(keys[ordered], prepend=-1)))[1:]


def _score_held_out_rows(
    classifier: Classifier,
    examples: LabelledRows,
    removes_one_repeat: bool,
    seed: int,
    indices: Array,
) -> Array:
    """The discriminants of the rows at `indices` under a fit to the other rows."""
    weights = examples.weights.copy()
    weights[indices] = weights[indices] - 1 if removes_one_repeat else 0
    remaining = examples.with_weights(weights)
    with suppress(FitError):
        return fit_classifier(classifier, remaining, seed).discriminants(examples.rows[indices])
    try:  # the held-out rows may carry all of a column's within-class variance
        fit = fit_classifier(classifier, remaining, seed, lenient=True)
    except FitError as error:
        raise MixselError(
            Note("classify.refit_failed", row_count=len(indices), reason=error.note)
        ) from None
    return fit.discriminants(examples.rows[indices])
