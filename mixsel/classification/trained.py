"""A trained classifier, applied to the rows of a Table."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from mixsel.classification.classes import format_class_names
from mixsel.classification.decisions import UNDECIDED, UNUSABLE, choose_classes, compute_posteriors
from mixsel.classification.evaluation import Evaluation
from mixsel.classification.fitting import CHUNK_ROWS, LabelledRows, map_chunks
from mixsel.engine.new_rows import open_new_rows
from mixsel.errors import MixselError, Note
from mixsel.execution.threads import use_threads
from mixsel.io.sources.stream import MemorySource
from mixsel.model import Array, RowSource, Table
from mixsel.model.projection import apply_transforms
from mixsel.model.transforms import Transform
from mixsel.plugin import Classifier, Fitted, guard_part

MAX_SERIAL_VALUES = 2**17
"""Up to this many values, setting up threads takes longer than the work."""
CHUNK_VALUES = 2**18
"""Wide rows are processed in chunks of this many values, which fit the CPU cache."""


@frozen(kw_only=True, eq=False)
class TrainingSummary:
    """The training table without its rows. `DataSummary` documents the fields."""

    name: str
    rows: int
    rows_used: int
    class_column: str
    """Empty if the classes were passed as a vector."""
    columns: tuple[str, ...]
    input_columns: tuple[str, ...]
    named: bool
    transforms: Mapping[str, Transform]
    set_aside: Mapping[str, str]
    reading: Mapping[str, Any]
    outlier_radii: Mapping[str, float] = field(factory=dict)
    """By column, the distance from the training mean beyond which a row is an outlier."""

    def exclude_columns(self, reasons: Mapping[str, str]) -> "TrainingSummary":
        """The summary with the columns in `reasons` moved to `set_aside`."""
        return evolve(
            self,
            columns=tuple(name for name in self.columns if name not in reasons),
            transforms={
                name: form for name, form in self.transforms.items() if name not in reasons
            },
            set_aside={**self.set_aside, **reasons},
        )


@frozen(kw_only=True, eq=False, repr=False)
class TrainedClassifier:
    """A classifier's fit and evaluations. A loaded one has no tables and no `held_out`."""

    method: Classifier
    fitted: Fitted
    classes: Array
    """Sorted, and of the input's type."""
    priors: Array
    sizes: Array
    means: Array
    """(classes, columns), after any transform."""
    data: TrainingSummary
    seed: int
    evaluations: Mapping[str, Evaluation] = field(factory=dict)
    """Under "training", then under "cv" and "test" if those were requested."""
    notes: tuple[str, ...] = ()
    threads: int | None = None
    table: Table | None = None
    examples: LabelledRows | None = None
    """The training rows."""
    test_table: Table | None = None
    held_out: Array | None = None
    """Each input row's index into `classes` under cross-validation; negative if it has none."""

    @property
    def names(self) -> tuple[str, ...]:
        return format_class_names(self.classes)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.data.columns

    @property
    def evaluation(self) -> Evaluation:
        """The least biased one: on test rows, else cross-validated, else on training rows."""
        return list(self.evaluations.values())[-1]

    @property
    def accuracy(self) -> float:
        return self.evaluation.accuracy

    @property
    def confusion(self) -> Array:
        """The confusion matrix, true by predicted."""
        return self.evaluation.confusion

    @cached_property
    def parameters(self) -> Mapping[str, Any]:
        """The method's estimates, such as LDA's `coefficients`."""
        return guard_part(self.method).describe(self.fitted, self.columns, self.names)

    def open(self, data: Any, stream: bool | None = None, **reading: Any) -> RowSource:
        """New rows with the classifier's columns. Unnamed rows must have all input columns."""
        if isinstance(data, Table) and set(self.columns) <= set(data.columns):
            return MemorySource(data)
        return open_new_rows(self.data, data, stream, reading)

    def read(self, data: Any, **reading: Any) -> Table:
        """The rows that `open` gives, all in memory."""
        return self.open(data, **reading | {"stream": False}).head

    def predict_indices(self, table: Table) -> Array:
        """Each row's index into `classes`, or UNDECIDED, or UNUSABLE."""
        return self._map_rows(table, partial(self._reduce_discriminants, choose_classes), UNUSABLE)

    def decode_classes(self, indices: Array) -> Array:
        """The classes at `indices`, with None for UNDECIDED and UNUSABLE."""
        if indices.min() >= 0:
            return self.classes.take(indices)
        return np.array([*self.classes.tolist(), None, None], dtype=object)[indices]

    def compute_probabilities(self, table: Table) -> Array:
        """(rows, classes); NaN for a row with a missing value."""
        fn = partial(self._reduce_discriminants, compute_posteriors)
        return self._map_rows(table, fn, np.nan)

    def compute_scores(self, table: Table) -> dict[str, Array]:
        """The method's named scores (rows,); NaN for a row with a missing value."""

        def score_rows(rows: Array) -> dict[str, Array]:
            return guard_part(self.method).scores(self.fitted, rows, self.names)

        if not (score_names := list(score_rows(self.means))):
            return {}
        scores = self._map_rows(
            table, lambda rows: np.column_stack([*score_rows(rows).values()]), np.nan
        )
        return dict(zip(score_names, scores.T, strict=True))

    def build_label_columns(self, table: Table) -> dict[str, Array]:
        """The columns that `--labels` adds to the rows of `table`."""
        indices = self.predict_indices(table)
        columns = {"predicted": self.decode_classes(indices), "undecided": indices == UNDECIDED}
        if self.held_out is not None and table is self.table:
            columns["predicted_cv"] = self.decode_classes(self.held_out)
        if self.method.probabilistic:
            probabilities = zip(self.names, self.compute_probabilities(table).T, strict=True)
            columns |= {f"probability_{name}": column for name, column in probabilities}
        columns |= self.compute_scores(table)
        if self.data.outlier_radii:
            columns["outlier"] = self.flag_outliers(table)
        return columns

    def flag_outliers(self, table: Table) -> Array:
        """Whether each row has a value far outside the range of the training rows."""
        centre = self.sizes @ self.means / self.sizes.sum()
        radii = np.array([self.data.outlier_radii.get(name, np.inf) for name in self.columns])
        return self._map_rows(table, lambda rows: (abs(rows - centre) > radii).any(axis=1), False)

    def _reduce_discriminants(self, fn: Callable[[Array, bool], Array], rows: Array) -> Array:
        discriminants = guard_part(self.method).discriminants(self.fitted, rows)
        return fn(discriminants, self.method.probabilistic)

    def _map_rows(self, table: Table, fn: Callable[[Array], Array], fill_value: float) -> Array:
        """`fn` of the transformed rows, with `fill_value` for those with a missing value."""
        columns = self.columns
        values = apply_transforms(table.select_columns(columns), columns, self.data.transforms)

        def map_chunk(chunk: slice) -> Array:
            rows = values[chunk]
            if np.vdot(rows, rows) < np.inf:  # checked by chunk, which also loads it into the cache
                return fn(rows)
            for i, j in np.argwhere(np.isinf(rows))[:1].tolist():
                location = Note("reader.row", number=chunk.start + i + 1)
                raise MixselError(Note("reader.infinite", column=columns[j], location=location))
            is_missing = np.isnan(rows)
            results = fn(np.where(is_missing, self.means[0], rows))
            results[is_missing.any(axis=1)] = fill_value
            return results

        if self.threads is None and values.size <= MAX_SERIAL_VALUES:
            return map_chunk(slice(0, None))
        with use_threads(self.threads):
            chunk_rows = min(CHUNK_ROWS, max(CHUNK_VALUES // values.shape[1], 512))
            return np.concatenate(map_chunks(map_chunk, len(values), chunk_rows))
