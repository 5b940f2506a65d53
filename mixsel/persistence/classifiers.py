"""A trained classifier as a JSON document. Parts are saved by name, and found in the registry."""

import json
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from mixsel.classification.anonymisation import anonymise_classifier
from mixsel.classification.evaluation import Evaluation
from mixsel.classification.trained import TrainedClassifier, TrainingSummary
from mixsel.config.options import unstructure_value
from mixsel.errors import MixselError, Note
from mixsel.model import Array, Mixture
from mixsel.model.json_values import to_json_value
from mixsel.persistence.converter import (
    structure_json,
    structure_note,
    structure_part,
    unstructure_notes,
)
from mixsel.persistence.document_validation import check_mixture, validate_reading
from mixsel.persistence.documents import FORMAT, report_damage, require_valid


def to_document(trained: TrainedClassifier) -> dict[str, Any]:
    """The document that `--json` prints and `--save` writes."""
    trained = anonymise_classifier(trained)
    data = trained.data
    transforms = {name: str(transform) for name, transform in data.transforms.items()}
    texts = [*trained.notes, *data.set_aside.values()]
    document = {
        "format": FORMAT,
        "kind": "classifier",
        "method": unstructure_value(trained.method),
        "seed": trained.seed,
        "data": attrs.asdict(data) | {"transforms": transforms},
        **{name: getattr(trained, name) for name in ("classes", "priors", "sizes", "means")},
        "evaluated_on": trained.evaluation.on,
        "accuracy": trained.accuracy,
        "confusion": trained.confusion,
        "undecided": trained.evaluation.undecided,
        "evaluations": {
            on: attrs.asdict(evaluation)
            | {"accuracy": evaluation.accuracy, "error": evaluation.error}
            for on, evaluation in trained.evaluations.items()
        },
        "parameters": trained.parameters,
        "fitted": _encode_fitted(trained.fitted),
        "notes": trained.notes,
        "messages": unstructure_notes(map(Note.from_text, texts)),
    }
    return dict(to_json_value(document))


def from_document(document: Mapping[str, Any]) -> TrainedClassifier:
    """The validated classifier. A damaged document raises MixselError."""
    with report_damage("classifier"):
        messages = document.get("messages", {})
        data = structure_json(document["data"], TrainingSummary)
        reasons = {name: structure_note(text, messages) for name, text in data.set_aside.items()}
        trained = TrainedClassifier(
            method=structure_part("classifier", document["method"]),
            fitted=_decode_fitted(document["fitted"]),
            classes=np.array(document["classes"]),
            priors=structure_json(document["priors"], Array),
            sizes=structure_json(document["sizes"], Array),
            means=structure_json(document["means"], Array),
            data=attrs.evolve(data, set_aside=reasons),
            seed=structure_json(document["seed"], int),
            evaluations={
                on: _structure_evaluation(entry) for on, entry in document["evaluations"].items()
            },
            notes=tuple(structure_note(text, messages) for text in document["notes"]),
        )
        _validate_shapes(trained)
        _validate_method_calls(trained)
    return trained


def _structure_evaluation(entry: Mapping[str, Any]) -> Evaluation:
    """Integer counts stay integers, which the converter would read as floats."""
    counts: dict[str, Any] = {name: np.array(entry[name]) for name in ("confusion", "undecided")}
    for name, values in counts.items():
        require_valid(values.dtype.kind in "if" and (values >= 0).all(), name)
    return attrs.evolve(structure_json(entry, Evaluation), **counts)


def _validate_shapes(trained: TrainedClassifier) -> None:
    data = trained.data
    (g,) = trained.classes.shape
    d = len(data.columns)
    validate_reading(data.reading)
    is_distinct = trained.classes.dtype.kind in "biufU" and len(set(trained.names)) == g
    require_valid(is_distinct and g >= 2, "classes")
    for name, shape in {"means": (g, d), "priors": (g,), "sizes": (g,)}.items():
        values = getattr(trained, name)
        require_valid(values.shape == shape and np.isfinite(values).all(), name)
    is_nested = set(data.transforms) <= set(data.columns) <= set(data.input_columns)
    require_valid(is_nested and len(set(data.columns)) == d, "data.columns")
    require_valid(trained.evaluations, "evaluations")
    for on, evaluation in trained.evaluations.items():
        class_count = len(evaluation.classes)
        shapes = evaluation.undecided.shape, evaluation.confusion.shape
        require_valid(
            class_count >= g and shapes == ((class_count,), (class_count, g)), "confusion"
        )
        require_valid(on == evaluation.on and evaluation.sizes.sum() > 0, "evaluations")


def _validate_method_calls(trained: TrainedClassifier) -> None:
    """Apply the method to the class means, so that a damaged `fitted` fails on loading."""
    g = len(trained.classes)
    with np.errstate(all="ignore"):
        discriminants = trained.method.discriminants(trained.fitted, trained.means)
        scores = trained.method.scores(trained.fitted, trained.means, trained.names)
    is_finite = discriminants.shape == (g, g) and np.isfinite(discriminants.max(axis=1)).all()
    require_valid(is_finite and all(np.shape(v) == (g,) for v in scores.values()), "fitted")
    json.dumps(to_json_value(trained.parameters))


def _encode_fitted(value: Any) -> Any:
    """`Fitted` has no annotations for cattrs, so arrays and Mixtures are tagged with a `type`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind != "f":
            return {"type": "array", "values": value}
        # JSON has no infinity, so such arrays are written as strings.
        return {"type": "reals", "values": value if np.isfinite(value).all() else value.astype(str)}
    if isinstance(value, Mixture):
        values = _encode_fitted([value.weights, value.parameters, value.shared])
        return {"type": "mixture", "family": unstructure_value(value.family), "values": values}
    if isinstance(value, Mapping):
        return {"type": "table", "values": {name: _encode_fitted(value[name]) for name in value}}
    if isinstance(value, list | tuple):
        return list(map(_encode_fitted, value))
    if value is None or isinstance(value, str | int | float | np.generic):
        return value
    raise MixselError(Note("classify.unsupported_fitted_value", type=type(value).__name__))


def _decode_fitted(entry: Any) -> Any:
    if not isinstance(entry, Mapping):
        return list(map(_decode_fitted, entry)) if isinstance(entry, list) else entry
    values = entry["values"]
    if entry["type"] in ("array", "reals"):
        return np.array(values, dtype=np.float64 if entry["type"] == "reals" else None)
    if entry["type"] != "mixture":
        return {name: _decode_fitted(value) for name, value in values.items()}
    family = structure_part("family", entry["family"])
    mixture = Mixture(family, *_decode_fitted(values))
    if family.has_moments:
        rows = mixture.moments()[0]
    else:
        rows = family.sample(mixture, np.zeros(1, np.intp), np.random.default_rng(0))
    check_mixture(mixture, rows.shape[1])
    return mixture
