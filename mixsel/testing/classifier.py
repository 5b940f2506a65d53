"""The contract of a classifier. The classes are the components of the Scene's mixture."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixsel.api.classification import classify
from mixsel.persistence.classifiers import from_document, to_document
from mixsel.plugin.plugin_errors import GuardedPart
from mixsel.testing.fixture import Scene


def _train_classifier(part: Any, fixture: Scene) -> Any:
    block = fixture.data.rows()
    classes = fixture.steps[2].memberships(block).argmax(axis=1)
    return classify(block.rows, classes, part, weights=block.weights, threads=1)


def call_classifier(part: Any, fixture: Scene) -> Any:
    fitted = _train_classifier(part, fixture).fitted
    return GuardedPart(part).discriminants(fitted, fixture.mixture.moments()[0])


def check_classifier(part: Any, fixture: Scene) -> Iterator[str]:
    classifier = GuardedPart(part)
    result = _train_classifier(part, fixture)
    rows = fixture.data.pilot.rows
    discriminants = classifier.discriminants(result.fitted, rows)
    if result.accuracy < 0.5:
        yield "It misclassifies most rows of separable classes. The largest discriminant wins."
    if not np.allclose(classifier.discriminants(result.fitted, rows[:1]), discriminants[:1]):
        yield "A row's discriminants depend on the other rows, which come in chunks of any size."
    document = json.loads(json.dumps(to_document(result)))
    loaded = from_document(document | {"method": part})  # the part need not be registered
    if not np.allclose(classifier.discriminants(loaded.fitted, rows), discriminants):
        yield "Its fitted values change when they are saved and loaded."
