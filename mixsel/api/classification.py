"""`classify` and its result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from attrs import asdict, frozen

from mixsel.classification.cross_validation import parse_cv
from mixsel.classification.inputs import build_classifier, read_training_set
from mixsel.classification.pipeline import run_classification
from mixsel.classification.trained import TrainedClassifier
from mixsel.config.arguments import validate_integer
from mixsel.engine.context import parse_k
from mixsel.errors import MixselError, Note
from mixsel.io.writers.files import FilePath, check_output
from mixsel.io.writers.labels import build_labels_frame, write_labels
from mixsel.model import Array, RowSource, Table
from mixsel.persistence import classifiers
from mixsel.persistence.documents import write_document
from mixsel.plugin import Classifier, Progress, attribute_part_errors
from mixsel.preprocessing.pipeline import TransformLike


@frozen(kw_only=True, eq=False, repr=False)
class Classification(TrainedClassifier):
    """A trained classifier and its accuracy. `print(result)` gives the report."""

    def predict(self, data: Any, **reading: Any) -> Array:
        """Each row's class; None if the row has a missing value, or two classes tie."""
        return self.decode_classes(self.predict_indices(self._read_values(data, reading)))

    def predict_proba(self, data: Any, **reading: Any) -> Array:
        """Posterior probabilities (rows, classes); NaN for a row with a missing value."""
        return self.compute_probabilities(self._read_values(data, reading))

    def scores(self, data: Any, **reading: Any) -> dict[str, Array]:
        """The method's scores for each row: LD1, LD2, ..., or the distance to each class."""
        return self.compute_scores(self.read(data, **reading))

    def assign(self, data: Any, **reading: Any) -> tuple[Table, dict[str, Array]]:
        """The rows of `data` as read, and the columns that `--labels` adds to them."""
        table = self.read(data, **reading)
        return table, self.build_label_columns(table)

    def write_labels(self, path: FilePath, data: Any = None, **reading: Any) -> None:
        """Write rows with their classes: those of `data`, else the test rows, else the input."""
        path = self._check_output(path)
        write_labels(path, self._open_labelled_rows(data, reading), self.build_label_columns)

    def to_frame(self, data: Any = None, **reading: Any) -> Any:
        """What `write_labels` writes, as a data frame."""
        source = self._open_labelled_rows(data, reading | {"stream": False})
        return build_labels_frame(source, self.build_label_columns)

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints and `save` writes."""
        return classifiers.to_document(self)

    def save(self, path: FilePath) -> None:
        """Write the classifier as JSON, for `mixsel.load` and `mixsel predict`."""
        write_document(self._check_output(path), self.to_dict())

    def __repr__(self) -> str:
        return (
            f"<mixsel {self.method.name}: {len(self.classes)} classes, {len(self.columns)} columns,"
            f" accuracy {self.accuracy:.1%} {self.evaluation.description}>"
        )

    def __str__(self) -> str:
        from mixsel.report.classification import build_classification_report
        from mixsel.report.renderers.terminal import render_text

        return render_text(build_classification_report(self))

    def _read_values(self, data: Any, reading: Mapping[str, Any]) -> Table:
        """As `read`, but a float64 matrix bypasses the reader, which costs more than LDA."""
        columns = self.data.input_columns
        is_plain = type(data) is np.ndarray and data.dtype == np.float64 and data.flags.c_contiguous
        is_matching = is_plain and data.shape[1:] == (len(columns),) and len(data)
        if is_matching and not (reading or self.data.reading):
            return Table(values=data, columns=columns)
        return self.read(data, **reading)

    def _open_labelled_rows(self, data: Any, reading: Mapping[str, Any]) -> RowSource:
        if data is None:
            data = self.test_table or self.table
        if data is None:
            raise MixselError(Note("classify.no_rows"))
        return self.open(data, **reading)

    def _check_output(self, path: FilePath) -> Path:
        tables = filter(None, (self.table, self.test_table))
        return check_output(path, inputs=[file for table in tables for file in table.files])


@attribute_part_errors()
def classify(
    data: Any,
    classes: Any = None,
    method: str | Classifier | Mapping[str, Any] = "lda",
    *,
    priors: Any = None,
    cv: int | str | None = None,
    test: Any = None,
    test_classes: Any = None,
    distance: Any = None,
    procedure: Any = None,
    k: Any = None,
    criterion: str | None = None,
    options: Mapping[str, Any] | None = None,
    transform: TransformLike = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Classification:
    """Train a classifier on the known classes of `data`, and estimate its accuracy.

    Args:
        classes: A column's name, or one class for each row. Rows without one are only predicted.
        method: A classifier or its name; `mixsel plugins` lists them.
        priors: "equal", or a number for each class, in a dict or in their sorted order. By
            default, the class proportions.
        cv: "loo" for leave-one-out, or a number of stratified folds.
        test: Test rows, with the same class column or with `test_classes`.
        distance, procedure, k, criterion: Shorthand for the method's options of those names.
        options: The method's options.

    The other arguments are those of `select`.
    """
    parse_k(k)  # an invalid k fails before the table is read
    shorthand = {"distance": distance, "procedure": procedure, "k": k, "criterion": criterion}
    shorthand = {name: value for name, value in shorthand.items() if value is not None}
    classifier = build_classifier(method, {**shorthand, **(options or {})})
    if priors is not None and not classifier.probabilistic:
        raise MixselError(Note("classify.priors_unsupported", method=classifier.name))
    cv = parse_cv(cv)
    seed = validate_integer(seed, "seed", 0)
    training_set = read_training_set(data, classes, priors, transform, reading)
    trained = run_classification(
        classifier, training_set, cv, test, test_classes, seed, threads, progress
    )
    return Classification(**asdict(trained, recurse=False))


def load_classifier(document: Mapping[str, Any]) -> Classification:
    """The classifier in a document from `Classification.to_dict`."""
    return Classification(**asdict(classifiers.from_document(document), recurse=False))
