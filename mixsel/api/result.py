"""`Result`: a Clustering with the methods that users call."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from attrs import evolve, frozen

from mixsel.analysis import column_means, draws, fit
from mixsel.analysis.anonymisation import anonymise_result
from mixsel.analysis.file_shares import FILE_SHARES, count_file_clusters
from mixsel.analysis.typical_rows import find_typical_rows
from mixsel.config.arguments import validate_integer
from mixsel.engine import assignment, step_selection
from mixsel.engine.clustering import Clustering
from mixsel.engine.new_rows import open_new_rows
from mixsel.errors import MixselError, Note
from mixsel.execution.threads import use_threads
from mixsel.io.writers.files import FilePath, check_output
from mixsel.model import Array, RowSource, Table
from mixsel.model.column_statistics import ColumnStatistics
from mixsel.model.formula_family import find_formula_family
from mixsel.model.keys import ANALYSES, CHOICE_TESTS, COLUMN_STATISTICS, FIT_STATISTICS
from mixsel.persistence import results
from mixsel.persistence.documents import write_document
from mixsel.plugin import Progress, attribute_part_errors
from mixsel.report import tables
from mixsel.report.formatting import format_count
from mixsel.report.sheet import Sheet
from mixsel.report.structural_tables import build_structural_table


@frozen(kw_only=True, eq=False, repr=False)
class Result(Clustering):
    """The selected model, the path that led to it and, unless it was loaded, the rows."""

    def __repr__(self) -> str:
        clusters = format_count(self.n_clusters, "cluster")
        columns = format_count(len(self.columns), "column")
        return (
            f"<mixsel {self.procedure['name']}: {clusters} in {self.data.rows_used:,} rows x "
            f"{columns}, {self.family}, {self.criterion} {self.criteria[self.criterion]:.1f}>"
        )

    def get_column_statistics(self) -> ColumnStatistics:
        """After a reduction, the statistics of the input columns: from the rows, if it has them."""
        return self._column_statistics

    @cached_property
    def _column_statistics(self) -> ColumnStatistics:
        reconstructed = Clustering.get_column_statistics(self)
        if self.source is None or COLUMN_STATISTICS in self.extras:
            return reconstructed
        return column_means.compute_statistics(self, column_means.sum_columns(self), reconstructed)

    @attribute_part_errors()
    def sample(self, n: int, seed: int = 0) -> tuple[Array, Array]:
        """Rows (n, columns) drawn from the model, and the cluster of each; -1 marks noise."""
        return draws.sample_clusters(self, n, seed)

    @attribute_part_errors()
    def to_frame(self) -> Any:
        """The input rows with cluster, probabilities and outlier flag, as a data frame."""
        from mixsel.io.writers.labels import build_labels_frame

        return build_labels_frame(self.require_source(), self.get_label_function())

    @attribute_part_errors()
    def write_labels(self, path: FilePath, data: Any = None, **reading: Any) -> None:
        """Write the input rows, or those of `data`, with their clusters: CSV, xlsx or Parquet.

        An AnnData input can also be written as .h5ad, with the clusters in `obs`.
        """
        from mixsel.io.writers.labels import write_labels

        with use_threads(self.threads):
            if data is None:
                write_labels(path, self.require_source(), self.get_label_function())
            else:
                write_labels(path, self.open(data, **reading), self.labeller.build_columns)

    # New rows

    def predict(self, data: Any, **reading: Any) -> Array:
        """The cluster of each row of `data`, whose columns are matched by name."""
        return self.map_rows(self.open(data, **reading), self.labeller.assign_labels)

    def predict_proba(self, data: Any, **reading: Any) -> Array:
        """Each row's probability of each cluster, (rows, clusters)."""
        return self.map_rows(self.open(data, **reading), self.labeller.compute_probabilities)

    def log_density(self, data: Any, **reading: Any) -> Array:
        """The model's log-density at each row, in the user's units; NaN if it cannot be used."""
        return self.map_rows(self.open(data, **reading), self.labeller.compute_log_densities)

    def transform(self, data: Any, **reading: Any) -> Array:
        """The rows in `model_columns`: after a reduction their scores, otherwise their values."""
        return self.map_rows(self.open(data, **reading), self.data.preparation.extract_values)

    @attribute_part_errors()
    def impute(self, data: Any, **reading: Any) -> Array:
        """The rows (rows, columns), each missing value at its expectation given the others."""
        if reduction := self.data.preparation.reduction:
            return reduction.impute_table(self.read(data, **reading))
        values = self.data.preparation.extract_values(self.read(data, **reading))
        mixture = self.selected.mixture
        if not mixture.family.handles_missing:
            raise MixselError(Note("engine.cannot_impute", family=self.family))
        preparation = self.data.preparation
        filled = mixture.family.impute(mixture, preparation.make_block(values))
        filled = np.where(np.isnan(values), preparation.restore(filled), values)
        return draws.decode_levels(filled, preparation)

    @attribute_part_errors()
    def assign(self, data: Any, **reading: Any) -> tuple[Table, dict[str, Array]]:
        """The rows of `data` as read, and the columns that `--labels` adds to them."""
        table = self.read(data, **reading)
        with use_threads(self.threads):
            return table, self.labeller.build_columns(table)

    def open(self, data: Any, stream: bool | None = None, **reading: Any) -> RowSource:
        """New rows with the fit's columns. Unnamed rows must have all of its input columns."""
        if find_formula_family(self.selected.mixture.family):
            stream = False  # a partition could split a subject
        source = open_new_rows(
            self.data, data, stream, reading, self.data.preparation.input_columns
        )
        if source.in_memory:
            self.selected.mixture.family.check_values(source.head)
        return source

    def read(self, data: Any, **reading: Any) -> Table:
        """The rows that `open` gives, all in memory."""
        return self.open(data, **reading | {"stream": False}).head

    # Analysis

    @attribute_part_errors()
    def fit_table(self) -> Sheet:
        """Every Step's likelihood, criteria, entropy, smallest class and posteriors."""
        return tables.build_fit_table(self)

    @property
    def item_probabilities(self) -> dict[str, Array]:
        """For each categorical column, the probability (k, levels) of each level in each class."""
        return {
            column: probabilities
            for name, items in self.parameters.items()
            if name.rpartition(".")[2] == "item_probabilities"
            for column, probabilities in items.items()
        }

    @property
    def covariate_effects(self) -> Sheet:
        """Each cluster's log odds against cluster 0, by term of `covariates`."""
        return build_structural_table(self, "covariate_effects")

    @property
    def covariate_tests(self) -> Sheet:
        """The Wald test of each covariate, over all clusters and levels."""
        return build_structural_table(self, "covariate_tests")

    @property
    def outcome_means(self) -> Sheet:
        """Each outcome's mean, or its levels' proportions, in each cluster."""
        return build_structural_table(self, "outcome_means")

    @property
    def outcome_tests(self) -> Sheet:
        """Wald tests that an outcome is equal in all clusters, and in each pair."""
        return build_structural_table(self, "outcome_tests")

    @property
    def parameter_errors(self) -> Sheet:
        """The model's parameters with design-based standard errors."""
        return build_structural_table(self, "parameter_errors")

    @property
    def known_classes(self) -> Sheet:
        """The label of `known` that each cluster stands for; None for a further class."""
        return build_structural_table(self, "known_classes")

    def write_table(self, path: FilePath) -> None:
        """Write the fit table as CSV, xlsx, Markdown or LaTeX."""
        self.fit_table().write(self._check_output(path))

    def distinguishing(self) -> Sheet:
        """How far each cluster lies from the others in each column, largest difference first."""
        return tables.build_distinguishing_table(anonymise_result(self))

    @attribute_part_errors()
    def find_typical_rows(self, count: int = 5) -> list[Array]:
        """For each cluster, the positions from 0 of its `count` rows of highest density."""
        return find_typical_rows(self, validate_integer(count, "count", 1))

    def compute_file_shares(self) -> Sheet:
        """For a fit to several files, each file's size and shares in each cluster."""
        from mixsel.report.sections.rows import build_file_table

        return build_file_table(self)

    def unclustered(self) -> Sheet:
        """Means and cross-tables, by cluster, of the input's columns that were not clustered."""
        return tables.build_unclustered_table(self)

    @attribute_part_errors()
    def bootstrap(
        self,
        n: int = 999,
        *,
        test: bool = True,
        threads: int | None = None,
        progress: Progress | None = None,
        scheduler: Any = None,
    ) -> Self:
        """The result with `n` bootstrap replicates, for `bootstrap_tables` and the reports.

        They give standard errors, intervals, each cluster's stability and, with `test`, the
        likelihood-ratio tests of k against k - 1.
        """
        from mixsel.analysis.bootstrap import add_bootstrap

        return add_bootstrap(self, n, test, threads or self.threads, progress, scheduler)

    def bootstrap_tables(self) -> dict[str, Sheet]:
        """The bootstrap's "tests", "stability" and "errors"."""
        return tables.build_bootstrap_tables(anonymise_result(self))

    # Reports

    @attribute_part_errors()
    def report(self) -> str:
        """The report that `mixsel fit` prints, as plain text."""
        from mixsel.report.terminal import as_text

        return as_text(self)

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw with matplotlib; `mixsel.report.plots.plot` lists the kinds and their options."""
        from mixsel.report.plots import plot

        return plot(self, *args, **options)

    def write_html(self, path: FilePath) -> None:
        """Write the report and its figures as one page that works offline."""
        from mixsel.report.page import write_html

        write_html(self, self._check_output(path))

    @attribute_part_errors()
    def write_docx(self, path: FilePath) -> None:
        """Write the methods with references, tables in APA style and figures, as a Word file."""
        from mixsel.report.write_up import write_docx

        write_docx(self, self._check_output(path))

    def _repr_html_(self) -> str:
        from mixsel.report.page import render_notebook_html

        return render_notebook_html(self)

    # Saving

    @attribute_part_errors()
    def drop_rows(self) -> Self:
        """The result with only what a saved file keeps: statistics and anonymised models."""
        partitions = {**self.partitions, self.index: self.partition}
        if self.dataset:
            rows = step_selection.get_searched_rows(self.dataset, self.start_run())
            with use_threads(self.threads):
                for i, step in enumerate(self.path):
                    if step.ok and i not in partitions:
                        partitions[i] = assignment.build_partition(step, None, rows)
        shared = anonymise_result(self)
        analyses = dict(ANALYSES.get_value(shared.extras) or {})
        if file_shares := count_file_clusters(self):
            analyses[FILE_SHARES] = file_shares
        return evolve(
            shared,
            path=tuple(evolve(step, labels=None) for step in shared.path),
            extras={
                **shared.extras,
                FIT_STATISTICS: fit.compute_fit_statistics(self),
                CHOICE_TESTS: self.choice_tests,
                ANALYSES: analyses,
            },
            partitions=partitions,
            source=None,
            dataset=None,
        )

    @attribute_part_errors()
    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints and `save` writes."""
        stripped = self.drop_rows()
        return results.to_document(stripped, stripped.partitions)

    def save(self, path: FilePath) -> None:
        """Write the result as JSON."""
        write_document(self._check_output(path), self.to_dict())

    def _check_output(self, path: FilePath) -> FilePath:
        return check_output(path, inputs=self.source.files if self.source else [])
