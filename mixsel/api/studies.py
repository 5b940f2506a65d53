"""`simulate`, `compare` and their results."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from attrs import evolve, frozen

from mixsel.analysis.anonymisation import anonymise_result
from mixsel.api.delegation import TEXT_ERROR_CODES, buffer_pipe
from mixsel.api.loading import load_result
from mixsel.api.result import Result
from mixsel.api.selection import select
from mixsel.config.arguments import validate_integer
from mixsel.engine.context import KLike, parse_k
from mixsel.errors import MixselError
from mixsel.io.sources import open_rows, read_all_rows
from mixsel.io.writers.files import FilePath, check_output
from mixsel.io.writers.labels import write_labels
from mixsel.io.writers.spreadsheets import write_sheet
from mixsel.persistence import studies as documents
from mixsel.plugin import Procedure, Progress, attribute_part_errors
from mixsel.plugin.registry import get_registry
from mixsel.preprocessing.pipeline import TransformLike, parse_transforms
from mixsel.report.comparison import build_comparison_report
from mixsel.report.renderers.terminal import render_text
from mixsel.report.study import build_study_report
from mixsel.studies import read_model
from mixsel.studies.comparison import ProcedureComparison
from mixsel.studies.procedures import Procedures, resolve_procedures
from mixsel.studies.simulation import Design, Simulation, run_trials


@frozen(kw_only=True, eq=False, repr=False)
class Study(Simulation):
    """The result of `simulate`. `print(study)` gives the report."""

    def refit(self, procedure: str, run: int) -> Result:
        """Repeat one run, counting from 1. The Result has its sample in `table`."""
        return cast(Result, super().refit(procedure, run))

    def write_table(self, path: FilePath) -> None:
        """Write `columns()` as CSV, xlsx or Parquet."""
        write_sheet(path, self.columns())

    def plot(self, path: FilePath | None = None) -> Any:
        """The matplotlib figure of the selected k and box plots by k; saved if `path` is set."""
        from mixsel.report.plots.studies import plot_simulation

        return plot_simulation(self, path)

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return documents.build_simulation_document(self)

    def __repr__(self) -> str:
        rates = ", ".join(
            f"{label} {summary.chosen['procedure'].right:.0%}"
            for label, summary in self.summaries.items()
        )
        return f"<mixsel study of {self.design.model.name}, correct k: {rates}>"

    def __str__(self) -> str:
        return render_text(build_study_report(self))


@frozen(kw_only=True, eq=False, repr=False)
class Comparison(ProcedureComparison):
    """The result of `compare`. `print(comparison)` gives the report."""

    results: Mapping[str, Result]

    def write_table(self, path: FilePath) -> None:
        """Write `columns()` as CSV, xlsx or Parquet."""
        write_sheet(check_output(path, inputs=self.table.files), self.columns())

    def write_labels(self, path: FilePath) -> None:
        """Write the input rows with a cluster column for each procedure."""
        columns = {f"cluster_{label}": result.labels for label, result in self.results.items()}
        path = check_output(path, inputs=self.table.files)
        write_labels(path, open_rows(self.table, {}), lambda _: columns)

    def plot(self, path: FilePath | None = None) -> Any:
        """The matplotlib figure of each procedure's BIC by k; saved if `path` is set."""
        from mixsel.report.plots.studies import plot_comparison

        return plot_comparison(self, path)

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return documents.build_comparison_document(self)

    def __repr__(self) -> str:
        ks = ", ".join(f"{label} {result.n_clusters}" for label, result in self.results.items())
        return f"<mixsel comparison, clusters: {ks}>"

    def __str__(self) -> str:
        return render_text(build_comparison_report(self))


@attribute_part_errors()
def simulate(
    model: Any = "ring",
    procedures: Procedures = "auto",
    *,
    runs: int = 100,
    rows: int | None = None,
    k: KLike = None,
    criterion: str | None = None,
    options: Mapping[str, Any] | None = None,
    transform: TransformLike = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> Study:
    """Draw `runs` samples from `model`, and run every procedure on each.

    Args:
        model: "ring", a TOML file or a dict of its keys, a result, or a saved result's path.
        procedures: One procedure, a list of them, or a dict from labels to procedures.
        rows: The sample size. By default, the model's.
        options: As for `select`. A key written `NAME:KEY` applies to that procedure alone.
        threads: The number of worker processes. The result does not depend on it.
        scheduler: A Dask `Client`, or its scheduler's address, to use instead of processes.

    The other arguments are those of `select`.
    """
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".json":
        model = evolve(read_model(load_result(model)), name=Path(model).name)
    model = read_model(anonymise_result(model) if isinstance(model, Result) else model)
    runs = validate_integer(runs, "runs", 1)
    transforms = parse_transforms(transform, model.preparation.columns, model.preparation.schema)
    design = Design(
        model=model,
        rows=validate_integer(model.rows if rows is None else rows, "rows", 2),
        seed=validate_integer(seed, "seed", 0),
        procedures=resolve_procedures(procedures, criterion, options),
        k=parse_k(k),
        transform={name: str(value) for name, value in transforms.items()},
        select=select,
    )
    return Study(design=design, trials=run_trials(design, runs, threads, progress, scheduler))


@attribute_part_errors()
def compare(
    data: Any,
    procedures: Procedures | None = None,
    *,
    k: KLike = None,
    criterion: str | None = None,
    options: Mapping[str, Any] | None = None,
    transform: TransformLike = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Comparison:
    """Run each of `procedures` on `data`, sequentially so that their times are comparable.

    Args:
        procedures: A list of procedures, or a dict from labels to them. By default, all that are
            installed.
        options: As for `select`. A key written `NAME:KEY` applies to that procedure alone.

    The other arguments are those of `select`.
    """
    if procedures is None:
        procedures = sorted(get_registry().list_keys("procedure"))
    resolved = resolve_procedures(procedures, criterion, options)
    settings = {"k": parse_k(k), "transform": transform, "seed": seed, "threads": threads}
    data = buffer_pipe(data, reading)
    try:
        table = read_all_rows(data, reading)
    except MixselError as error:
        if error.code not in TEXT_ERROR_CODES:
            raise
        table = read_all_rows(data, {**reading, "indicators": "typed"})

    def select_rows(rows: Any, procedure: Procedure, **keywords: Any) -> Result:
        """`select`. A procedure that takes categories reads the columns of `table` by itself."""
        takes_categories = procedure.indicators != "numeric" or procedure.delegates.categorical
        if rows is table and table.categorical_columns and takes_categories:
            return select(data, procedure, stream=False, **keywords, **reading)
        return select(rows, procedure, **keywords)

    comparison = Comparison.run_procedures(table, resolved, select_rows, progress, **settings)
    tables = (result.rows() for result in comparison.results.values())
    return evolve(comparison, table=min(tables, key=lambda other: len(other.columns)))
