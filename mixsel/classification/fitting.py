"""Fit a classifier to labelled rows: sufficient statistics and redundant columns."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
from attrs import evolve, frozen

from mixsel.classification.context import TrainingContext
from mixsel.errors import MixselError, Note
from mixsel.model import Array, Block
from mixsel.model.block import active_executor, sum_terms
from mixsel.numerics.partitions import compute_cluster_sums
from mixsel.plugin import Classifier, Fitted, Progress, Training, guard_part
from mixsel.preprocessing.column_profiling import find_redundant_column

T = TypeVar("T")

CHUNK_ROWS = 8192
"""Chunks of this many rows fit the CPU cache."""


@frozen(kw_only=True, eq=False)
class LabelledRows:
    """Complete rows with their classes. `Training` documents the fields; a class may be empty."""

    rows: Array
    classes: Array
    weights: Array
    names: tuple[str, ...]
    columns: tuple[str, ...]
    priors: Array

    def with_weights(self, weights: Array) -> "LabelledRows":
        """The rows whose new weight is positive."""
        is_kept = weights > 0
        return evolve(
            self, rows=self.rows[is_kept], classes=self.classes[is_kept], weights=weights[is_kept]
        )


@frozen(kw_only=True, eq=False)
class ClassifierFit:
    """A classifier's fit to the usable columns and non-empty classes of its input."""

    classifier: Classifier
    fitted: Fitted
    training: Training
    column_indices: list[int]
    is_class_present: Array
    excluded: Mapping[str, str]
    """Each constant or redundant column, with the reason."""
    notes: tuple[str, ...]

    def discriminants(self, rows: Array) -> Array:
        """(n, g) of rows with all input columns. An empty class gets minus infinity."""
        values = np.full((len(rows), len(self.is_class_present)), -np.inf)
        rows = rows[:, self.column_indices]
        classifier = guard_part(self.classifier)
        values[:, self.is_class_present] = classifier.discriminants(self.fitted, rows)
        return values


def fit_classifier(
    classifier: Classifier,
    examples: LabelledRows,
    seed: int,
    progress: Progress | None = None,
    lenient: bool = False,
) -> ClassifierFit:
    """Fit `classifier`. `lenient` also excludes the columns that are constant within classes."""
    is_class_present = np.bincount(examples.classes, minlength=len(examples.names)) > 0
    training = _build_training(examples, is_class_present)
    excluded = _find_unusable_columns(training, lenient)
    indices = [j for j, name in enumerate(training.columns) if name not in excluded]
    if not indices:
        raise MixselError(Note("preprocessing.no_columns"))
    if excluded:
        training = evolve(
            training,
            rows=training.rows.take(indices, axis=1),
            columns=tuple(training.columns[j] for j in indices),
            means=training.means[:, indices],
            scatters=training.scatters[:, indices][:, :, indices],
        )
    context = TrainingContext(seed, progress)
    return ClassifierFit(
        classifier=classifier,
        fitted=guard_part(classifier).fit(training, context),
        training=training,
        column_indices=indices,
        is_class_present=is_class_present,
        excluded=excluded,
        notes=tuple(context.notes),
    )


def map_chunks(fn: Callable[[slice], T], n: int, size: int) -> list[T]:
    """`fn` of each slice of `size` of the n rows; on the active threads if there are 3 or more."""
    chunks = [slice(start, start + size) for start in range(0, max(n, 1), size)]
    executor = active_executor.get()
    return list(executor.map(fn, chunks) if executor and len(chunks) > 2 else map(fn, chunks))


def _build_training(examples: LabelledRows, is_present: Array) -> Training:
    """The rows with the size, mean and scatter matrix of each non-empty class."""
    rows = examples.rows
    n, d = rows.shape
    g = int(is_present.sum())
    classes = examples.classes if is_present.all() else (is_present.cumsum() - 1)[examples.classes]
    member_indices = np.zeros(g, np.intp)
    member_indices[classes] = np.arange(n)
    origins = rows[member_indices]  # sums about a class member lose no digits to a large offset
    block = Block(rows, examples.weights, np.zeros(d), True)

    def sum_chunk(chunk: slice) -> tuple[Array, Array, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            return compute_cluster_sums(block.take(chunk), classes[chunk], origins)

    sizes, first, second = sum_terms(map_chunks(sum_chunk, n, max(CHUNK_ROWS, 4 * g * d)))
    if not np.isfinite(second).all():
        raise MixselError(Note("classify.values_overflow"))
    shifts = first / sizes[:, None]
    return Training(
        rows=rows,
        classes=classes,
        weights=examples.weights,
        names=tuple(examples.names[j] for j in np.flatnonzero(is_present)),
        columns=examples.columns,
        priors=examples.priors[is_present] / examples.priors[is_present].sum(),
        sizes=sizes,
        means=origins + shifts,
        scatters=second - first[:, :, None] * shifts[:, None, :],
    )


def _find_unusable_columns(training: Training, lenient: bool) -> dict[str, str]:
    """The columns that are constant or linearly dependent on others, with the reason."""
    n = training.sizes.sum()
    columns = training.columns
    tolerance = 8 * np.spacing(np.abs(training.means).max(axis=0))
    total_spreads = np.sqrt(np.maximum(np.diag(training.scatter), 0) / n)
    # Scaled by the total spread, one distant class would make all columns look collinear.
    within = training.scatters.sum(axis=0) / n
    within_spreads = np.sqrt(np.maximum(np.diag(within), 0))
    is_constant = (within_spreads if lenient else total_spreads) <= tolerance
    reasons: dict[str, str] = {
        columns[j]: Note("preprocessing.constant") for j in np.flatnonzero(is_constant)
    }
    scales = np.where(within_spreads > tolerance, within_spreads, total_spreads)
    while kept := [j for j, name in enumerate(columns) if name not in reasons]:
        correlations = within[np.ix_(kept, kept)] / np.outer(scales[kept], scales[kept])
        if np.linalg.eigvalsh(correlations)[0] > 1e-9:
            break
        rows = (training.rows[:, kept] - training.means[0, kept]) / scales[kept]
        if not (dependency := find_redundant_column(rows, np.full(len(kept), 1e-5))):
            break
        predictors = [columns[kept[j]] for j in dependency[1]]
        reasons[columns[kept[dependency[0]]]] = Note("preprocessing.redundant", columns=predictors)
    return reasons
