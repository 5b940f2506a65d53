"""The method, the training rows and the test rows, from the arguments of `classify`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.analysis.sampling_units import normalise_weights
from mixsel.classification.classes import (
    encode_classes,
    format_class_names,
    parse_priors,
    validate_class_count,
)
from mixsel.classification.fitting import LabelledRows
from mixsel.classification.trained import TrainedClassifier, TrainingSummary
from mixsel.config.options import build_part
from mixsel.engine.context import parse_k
from mixsel.errors import MixselError, Note
from mixsel.io.sources import read_all_rows
from mixsel.model import Array, Table
from mixsel.model.projection import apply_transforms
from mixsel.plugin import Classifier
from mixsel.preprocessing.pipeline import (
    MAX_COLUMNS,
    TransformLike,
    find_usable_rows,
    parse_transforms,
)

MAX_SCATTER_VALUES = 100_000_000
"""Every class holds a d x d scatter matrix."""
_FILE_FORMAT_SETTINGS = ("encoding", "separator", "decimal")


@frozen(kw_only=True, eq=False)
class TrainingSet:
    """A table, and its rows that have a class, a positive weight and no missing value."""

    table: Table
    is_used: Array
    examples: LabelledRows
    classes: Array
    """The distinct classes of `examples`, of the input's type."""
    summary: TrainingSummary
    reading: Mapping[str, Any]
    """The user's reader settings, some of which apply to the test rows too."""
    notes: tuple[str, ...]


def build_classifier(method: Any, options: Mapping[str, Any]) -> Classifier:
    """The classifier `method` with `options`, whose keys are dotted where nested."""
    config = dict(method) if isinstance(method, Mapping) else {"use": method}
    for key, value in options.items():
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, range):
            value = list(parse_k(value) or ()) if key == "k" else list(value)
        name, dot, nested_key = key.partition(".")
        if dot:
            part = config.get(name, {})
            value = {**(part if isinstance(part, Mapping) else {"use": part}), nested_key: value}
        config[name] = value
    classifier: Classifier = build_part("classifier", config, "method")
    return classifier


def read_training_set(
    data: Any, classes: Any, priors: Any, transform: TransformLike, reading: Mapping[str, Any]
) -> TrainingSet:
    """Read `data`. `classes` is a column's name or a vector; `reading["truth"]` is a synonym."""
    if classes is None:
        classes = reading.get("truth")
    elif reading.get("truth") is not None:
        raise MixselError(Note("classify.truth_conflict"))
    if classes is None:
        raise MixselError(Note("classify.classes_required"))
    class_column = classes if isinstance(classes, str) else None
    table = _read_table(data, {**reading, "truth": class_column})
    if not isinstance(table.values, np.ndarray):
        raise MixselError(Note("matrix.sparse_classifier"))
    for column in table.schema:
        if column.is_categorical and column.role == "indicator":
            raise MixselError(Note("classify.categorical_column", column=column.name))
    distinct, indices = encode_classes(table, classes)
    summary = TrainingSummary(
        name=table.name,
        rows=len(table.values),
        rows_used=len(table.values),
        class_column=class_column or "",
        columns=table.columns,
        input_columns=table.columns,
        named=table.named,
        transforms=parse_transforms(transform, table.columns),
        set_aside=table.set_aside,
        reading=table.reading,
    ).exclude_columns(_find_class_column(table, classes))
    columns = summary.columns
    rows = apply_transforms(table.select_columns(columns), columns, summary.transforms)

    is_complete = find_usable_rows(rows, False)
    is_used = is_complete & (indices >= 0)
    weights = normalise_weights(table, is_used)
    notes = list(table.notes)
    if table.weights is not None and not np.array_equal(table.weights, weights):
        notes.append(Note("classify.weights_rescaled"))
    is_used &= weights > 0
    if not is_used.all():
        if incomplete_count := int((~is_complete).sum()):
            notes.append(Note("classify.incomplete_rows", row_count=incomplete_count))
        if unlabelled_count := int((is_complete & (indices < 0)).sum()):
            notes.append(Note("classify.unlabelled_rows", row_count=unlabelled_count))
        rows = rows[is_used]
        weights = weights[is_used]
        present, indices = np.unique(indices[is_used], return_inverse=True)
        distinct = distinct[present]

    names = format_class_names(distinct)
    validate_class_count(names, round(max(len(rows), weights.sum())))
    column_limit = min(MAX_COLUMNS, int((MAX_SCATTER_VALUES / len(names)) ** 0.5))
    if len(columns) > column_limit:
        counts = {"column_count": len(columns), "class_count": len(names), "limit": column_limit}
        raise MixselError(Note("classify.too_many_columns", **counts))
    priors = parse_priors(priors, names, np.bincount(indices, weights))
    return TrainingSet(
        table=table,
        is_used=is_used,
        examples=LabelledRows(
            rows=rows, classes=indices, weights=weights, names=names, columns=columns, priors=priors
        ),
        classes=distinct,
        summary=evolve(summary, rows_used=len(rows)),
        reading=reading,
        notes=tuple(notes),
    )


def _read_table(data: Any, reading: Mapping[str, Any]) -> Table:
    """The reader takes the classes as `truth`, so its errors must be made to name --class."""
    try:
        return read_all_rows(data, reading)
    except MixselError as error:
        if error.code == "reader.no_indicators":
            raise MixselError(Note("classify.no_numeric_columns", **error.fields)) from None
        if error.fields.get("option") != "--truth":
            raise
        raise MixselError(Note(error.code, **{**error.fields, "option": "--class"})) from None


def _find_class_column(table: Table, classes: Any) -> dict[str, str]:
    """The column that equals `classes`, as in `classify(frame, frame["y"])`, with the reason."""
    name = str(getattr(classes, "name", ""))
    values = np.asarray(classes)
    if name not in table.columns or len(table.columns) < 2 or values.dtype.kind not in "biuf":
        return {}
    is_equal = np.array_equal(table.values[:, table.columns.index(name)], values, equal_nan=True)
    return {name: Note("exclusion.truth")} if is_equal else {}


def read_test_table(
    trained: TrainedClassifier, data: Any, classes: Any, reading: Mapping[str, Any]
) -> Table:
    """The test rows, with the training table's class and weight columns if they have them."""
    settings = {key: reading.get(key) for key in _FILE_FORMAT_SETTINGS}
    table = trained.read(data, **settings)
    available = {name.casefold() for name in table.set_aside}
    candidates = {
        "truth": trained.data.class_column if classes is None else classes,
        "weights": reading.get("weights"),
        "sampling_weights": reading.get("sampling_weights"),
    }
    roles = {
        role: name
        for role, name in candidates.items()
        if isinstance(name, str) and name.casefold() in available
    }
    if isinstance(classes, str):
        roles["truth"] = classes
    cells = getattr(table.source, "cells", data)  # standard input cannot be opened twice
    return trained.read(cells, **settings, **roles) if roles else table
