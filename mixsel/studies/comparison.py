"""Run several procedures on one table."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
from attrs import frozen

from mixsel.analysis.sampling_units import normalise_weights
from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note
from mixsel.model import Array, Table
from mixsel.numerics.agreement import build_contingency_table, compute_adjusted_rand
from mixsel.plugin import Procedure, Progress
from mixsel.studies.procedures import CRITERIA, SelectFunction

WARM_UP_ROWS = 60


@frozen(kw_only=True, eq=False, repr=False)
class ProcedureComparison:
    """Each procedure's result, or the reason for its failure."""

    table: Table
    results: Mapping[str, Clustering]
    seconds: Mapping[str, float]
    failures: Mapping[str, str]

    @classmethod
    def run_procedures(
        cls,
        table: Table,
        procedures: Mapping[str, Procedure],
        select: SelectFunction,
        progress: Progress | None,
        **settings: Any,
    ) -> Self:
        """Time `select(table, procedure, **settings)` for each procedure, sequentially."""
        results = {}
        seconds = {}
        failures = {}
        for index, (label, procedure) in enumerate(procedures.items()):
            if progress:
                progress(Note("study.progress_procedure", label=label), index, len(procedures))
            _load_kernels(table, procedure, select)
            start_time = time.perf_counter()
            try:
                results[label] = select(table, procedure, **settings)
                seconds[label] = time.perf_counter() - start_time
            except MixselError as error:
                failures[label] = error.note
        if not results:
            reasons = list(dict.fromkeys(failures.values()))
            raise MixselError(Note("study.all_procedures_failed", reasons=reasons))
        return cls(table=table, results=results, seconds=seconds, failures=failures)

    @cached_property
    def agreement(self) -> Array:
        """The adjusted Rand index of each pair of results, on the rows that both could use."""
        labels = [result.labels for result in self.results.values()]
        agreement = np.eye(len(labels))
        for i, j in zip(*np.triu_indices(len(labels), 1), strict=True):
            is_shared = (labels[i] >= 0) & (labels[j] >= 0)
            weights = normalise_weights(self.table, is_shared)
            counts = build_contingency_table(
                labels[i][is_shared], labels[j][is_shared], weights[is_shared]
            )
            agreement[i, j] = agreement[j, i] = compute_adjusted_rand(counts)
        return agreement

    @property
    def notes(self) -> list[Note]:
        """The reasons why the criteria are not comparable, if any."""
        summaries = [result.data for result in self.results.values()]
        notes = []
        if len({(summary.rows_used, summary.columns) for summary in summaries}) > 1:
            notes.append(Note("study.different_rows"))
        if len({bool(summary.preparation.rounding.any()) for summary in summaries}) > 1:
            notes.append(Note("study.different_rounding"))
        if len({summary.preparation.columns for summary in summaries}) > 1 and any(
            summary.preparation.reduction for summary in summaries
        ):
            notes.append(Note("study.different_reductions"))
        schemas = [summary.preparation.schema for summary in summaries]
        if len({sum(column.is_categorical for column in schema) for schema in schemas}) > 1:
            notes.append(Note("study.different_types"))
        return notes

    def to_rows(self) -> list[dict[str, Any]]:
        """The statistics of each procedure that gave a result."""
        return [
            {
                "procedure": label,
                "k": result.n_clusters,
                "n_components": result.n_components,
                "family": result.family,
                "rows_used": result.data.rows_used,
                "log_likelihood": result.log_likelihood,
                "n_parameters": result.n_parameters,
                **{criterion: result.criteria[criterion] for criterion in CRITERIA},
                "seconds": self.seconds[label],
                "adjusted_rand": result.agreement.adjusted_rand if result.agreement else math.nan,
                "misplaced": result.agreement.misplaced if result.agreement else math.nan,
            }
            for label, result in self.results.items()
        ]

    def columns(self) -> dict[str, list[Any]]:
        """`to_rows()` by column, then the agreement with each procedure."""
        rows = self.to_rows()
        agreement = zip(self.results, self.agreement.tolist(), strict=True)
        return {name: [row[name] for row in rows] for name in rows[0]} | {
            f"agreement_{label}": column for label, column in agreement
        }


def _load_kernels(table: Table, procedure: Procedure, select: SelectFunction) -> None:
    """Run on a few rows, so that no procedure's time includes loading compiled code."""
    subsample = slice(None, None, table.values.shape[0] // WARM_UP_ROWS + 1)
    truth = None if table.truth is None else table.truth[subsample]
    with suppress(MixselError):
        select(table.values[subsample], procedure, k="2:3", truth=truth, threads=1)
