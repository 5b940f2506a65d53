"""The confusion matrix and accuracy of a classifier."""

import math
from typing import Literal

import numpy as np
from attrs import frozen

from mixsel.classification.decisions import UNDECIDED, UNUSABLE
from mixsel.model import Array


@frozen(kw_only=True, eq=False)
class Evaluation:
    """Predicted against true classes. Counts are sums of row weights."""

    on: Literal["training", "cv", "test"]
    description: str
    classes: tuple[str, ...]
    """The true classes: those of the training rows, then any that only the test rows have."""
    confusion: Array
    """(true classes, training classes), true by predicted."""
    undecided: Array
    """The weight of the tied rows of each true class. They count as misclassified."""
    design_effect: float = 1.0
    """The weight that stands for one independent row."""

    @property
    def sizes(self) -> Array:
        """The weight of each true class."""
        return np.asarray(self.confusion.sum(axis=1) + self.undecided)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.sizes.sum())

    @property
    def error(self) -> float:
        """The binomial standard error of the accuracy, at the effective sample size."""
        effective_size = self.sizes.sum() / self.design_effect
        return math.sqrt(max(self.accuracy * (1 - self.accuracy), 0) / effective_size)


def evaluate_predictions(
    names: tuple[str, ...],
    g: int,
    true: Array,
    weights: Array,
    design_effect: float,
    predicted: Array,
    on: Literal["training", "cv", "test"],
    description: str,
) -> Evaluation:
    """Cross-tabulate indices into `names` against indices into its first g. -1 is not counted."""
    width = g - UNDECIDED
    cells = (true + 1) * width + (predicted - UNDECIDED)
    counts = np.bincount(cells, weights, (len(names) + 1) * width).reshape(-1, width)[1:]
    counts = np.delete(counts, UNUSABLE - UNDECIDED, axis=1)
    if (counts == counts.round()).all():
        counts = counts.astype(np.int64)
    return Evaluation(
        on=on,
        description=description,
        classes=names,
        confusion=counts[:, 1:],
        undecided=counts[:, 0],
        design_effect=design_effect,
    )
