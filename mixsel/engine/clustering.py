"""A Selection together with the rows that it was fitted to."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
from attrs import evolve, field, frozen

from mixsel.engine import assignment, step_selection
from mixsel.engine.assessment import Assessment, assess_selection, list_caveats
from mixsel.engine.choice_tests import ChoiceTests, run_choice_tests, select_on_subsample
from mixsel.engine.context import Run
from mixsel.engine.labelling import Labeller, build_label_columns
from mixsel.errors import MixselError, Note
from mixsel.execution.threads import use_threads
from mixsel.model import (
    Array,
    Dataset,
    Partition,
    RowSource,
    Selection,
    Step,
    Table,
    encode_one_hot,
)
from mixsel.model.json_values import to_json_value
from mixsel.model.keys import ANALYSES, CHOICE_TESTS, TAKEN_FROM
from mixsel.model.naming import NamesLike, Naming, parse_names
from mixsel.plugin import Procedure, attribute_part_errors, guard_part


@frozen(kw_only=True, eq=False, repr=False)
class Clustering(Selection):
    """What analyses and reports read. `source` and `dataset` are None in a loaded result."""

    source: RowSource | None = None
    dataset: Dataset | None = None
    threads: int | None = None
    recipe: Procedure | None = None
    """The parts that `procedure` names."""
    partitions: Mapping[int, Partition] = field(factory=dict)
    """The clusters of other Steps, by path index: of all usable Steps, in a loaded result."""

    @property
    def table(self) -> Table | None:
        """The input table, if it is in memory."""
        return self.source.head if self.source and self.source.in_memory else None

    def require_source(self) -> RowSource:
        if self.source is None:
            raise MixselError(Note("engine.no_rows"))
        return self.source

    def rows(self) -> Table:
        """The input table."""
        source = self.require_source()
        if not source.in_memory:
            raise MixselError(Note("engine.rows_streamed", hint=Note("hint.no_stream")))
        return source.head

    def start_run(self) -> Run:
        """A new context for the same procedure and rows."""
        if self.dataset is None or self.recipe is None:
            raise MixselError(Note("engine.no_rows"))
        return Run.start(self.dataset, self.recipe, None, self.seed)

    @property
    def labeller(self) -> Labeller:
        return Labeller(self.data, self.selected, self.partition.clusters, self.naming)

    def map_rows(self, source: RowSource, fn: Callable[[Table], Array]) -> Array:
        """`source.map_rows(fn)` on this result's threads. Warns of categories that are new."""
        for note in map(Note.from_text, source.head.notes):
            if note.code == "reader.unseen_level":
                warnings.warn(note, stacklevel=3)
        with use_threads(self.threads), attribute_part_errors():
            return source.map_rows(fn)

    @cached_property
    def labels(self) -> Array:
        """Each input row's cluster; -1 for a row that could not be used."""
        data = self.dataset
        if self.selected.rule and data and data.positions is not None and data.positions.min() >= 0:
            assign = partial(assignment.assign_labels, self.selected, self.partition.clusters)
            with use_threads(self.threads), attribute_part_errors():
                labels = data.map(assign)[data.positions]  # these rows are prepared already
        else:
            labels = self.map_rows(self.require_source(), self.labeller.assign_labels)
        return self._apply_step_labels(labels, lambda clusters: clusters)

    @cached_property
    def probabilities(self) -> Array:
        """(rows, clusters); NaN for a row that could not be used."""
        probabilities = self.map_rows(self.require_source(), self.labeller.compute_probabilities)
        return self._apply_step_labels(probabilities, partial(encode_one_hot, k=self.n_clusters))

    @cached_property
    def outliers(self) -> Array:
        """Whether each input row lies outside every cluster. It still has a label."""
        return self.map_rows(self.require_source(), self.labeller.flag_outliers)

    @cached_property
    def choice_tests(self) -> ChoiceTests:
        """As saved, or computed when first needed, which may cost another search."""
        if self.dataset is None or self.recipe is None:
            return cast("ChoiceTests", self.extras.get(CHOICE_TESTS, {}))
        with use_threads(self.threads), attribute_part_errors():
            tests = run_choice_tests(self, self.dataset, self.start_run())
            if not list_caveats(self, self._get_original_partition(), tests):
                tests["subsample_k"] = select_on_subsample(self, self.dataset, self.start_run())
        return tests

    @cached_property
    def _analyses(self) -> dict[str, Any]:
        return dict(ANALYSES.get_value(self.extras) or {})

    def get_analysis(self, name: str) -> Mapping[str, Any] | None:
        """The output of the procedure's analysis `name`: as saved, or computed when first needed.

        It is None if the procedure has no such analysis, or after `take` on a loaded result.
        """
        for analysis in self.recipe.analyses if self.recipe and self.dataset else ():
            if analysis.name == name and name not in self._analyses:
                with use_threads(self.threads), attribute_part_errors():
                    self._analyses[name] = to_json_value(guard_part(analysis)(self))
        return self._analyses.get(name)

    def run_analyses(self) -> dict[str, Any]:
        """The output of every analysis, by name."""
        for analysis in self.recipe.analyses if self.recipe else ():
            self.get_analysis(analysis.name)
        return dict(self._analyses)

    @cached_property
    def assessment(self) -> Assessment:
        """`separation`, `confidence` and `alternatives`, with their reasons."""
        tests = self.choice_tests
        with use_threads(self.threads), attribute_part_errors():
            return assess_selection(self, self._get_original_partition(), tests)

    def _get_original_partition(self) -> Partition:
        """The clusters of the procedure's own choice."""
        return self.partitions.get(self.extras.get(TAKEN_FROM, -1), self.partition)

    @property
    def separation(self) -> str:
        """One of "separated", "overlapping" and, for one population, "none"."""
        return self.assessment.separation

    @property
    def confidence(self) -> str:
        """How far to trust the number of clusters: "high", "moderate" or "low"."""
        return self.assessment.confidence

    @property
    def alternatives(self) -> list[int]:
        """Other supported numbers of clusters, best first. `take(k)` gives each."""
        return list(self.assessment.alternatives)

    def build_label_columns(self) -> dict[str, Array]:
        """The columns that `--labels` adds to the input rows."""
        return build_label_columns(self.labels, self.probabilities, self.outliers, self.naming)

    def _apply_step_labels(self, values: Array, convert: Callable[[Array], Array]) -> Array:
        """Overwrite the rule's `values` with the Step's stored labels, if it has any."""
        labels = self.selected.labels
        positions = self.dataset.positions if self.dataset else None
        if labels is not None and positions is not None:
            clusters = np.array(self.partition.clusters)[labels[positions[positions >= 0]]]
            values[positions >= 0] = convert(clusters)
        return values

    @attribute_part_errors()
    def take(
        self, k: int | None = None, family: str | None = None, *, step: int | Step | None = None
    ) -> Self:
        """The result with another Step selected, and one cluster for each component.

        That is the best Step of that `k`, or `family`, or both; or `step`, a Step of `path` or its
        index. Cluster names are dropped, since the clusters differ.
        """
        if k is None and family is None and step is None:
            return self
        index = step_selection.find_step_index(self, k, family, step)
        if index == self.index:
            return self
        partition = self.partitions.get(index)
        outlier_weight = None
        if self.dataset:
            with use_threads(self.threads):
                partition = partition or step_selection.partition_by_component(
                    self.path[index], self.dataset, self.start_run()
                )
                outlier_weight = assignment.count_outliers(self.path[index], self.dataset)
        if partition is None:
            raise MixselError(Note("engine.step_without_partition"))
        changes: Mapping[str, Any] = step_selection.build_step_changes(self, index, partition)
        return evolve(
            self,
            **changes,
            n_outliers=outlier_weight,
            agreement=None,
            partitions={**self.partitions, self.index: self.partition},
        ).with_agreement()

    def with_names(self, names: NamesLike | None = None, *, number_from: int | None = None) -> Self:
        """The result with its clusters named, or numbered from 0 or 1, in every output.

        None keeps a setting, and `names=[]` removes the names. `labels` and `predict` remain
        indices from 0.
        """
        naming = Naming(
            self.naming.names if names is None else parse_names(names),
            self.naming.number_from if number_from is None else number_from,
        )
        if naming == self.naming:
            return self
        if len(naming.names) not in (0, self.n_clusters):
            fields = {"count": len(naming.names), "k": self.n_clusters}
            raise MixselError(Note("naming.wrong_count", **fields))
        notes = [
            naming.format_note(note)
            for note in self.notes
            if not (naming.names and Note.from_text(note).code == "naming.names_dropped")
        ]
        return evolve(self, naming=naming, notes=tuple(notes))

    def with_agreement(self) -> Self:
        """The result with its clusters compared to the reference classes, if there are any."""
        if self.source is None or self.source.head.truth is None:
            return self
        assign = self.labeller.assign_labels if self.table is None else lambda _: self.labels
        with use_threads(self.threads):
            agreement = self.labeller.compute_agreement(self.source, assign)
        return evolve(self, agreement=agreement)

    def get_label_function(self) -> Callable[[Table], Mapping[str, Array]]:
        """The function from a partition of `source` to its label columns."""
        if self.table is None:
            return self.labeller.build_columns
        return lambda _: self.build_label_columns()
