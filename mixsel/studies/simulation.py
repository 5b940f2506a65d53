"""Run every procedure on repeated samples from a known model."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from attrs import evolve, frozen

from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.execution.processes import generate_seeds, map_seeds
from mixsel.model import Table
from mixsel.plugin import Procedure, Progress
from mixsel.studies.models import GenerativeModel
from mixsel.studies.procedures import SelectFunction
from mixsel.studies.summary import ProcedureSummary, summarise_trials
from mixsel.studies.trial import Trial

# Every run's statistics stay in memory, and so does one sample for each worker.
MAX_RUNS = 1_000_000
MAX_SAMPLE_VALUES = 100_000_000


@frozen(kw_only=True, eq=False)
class Design:
    """The settings of a simulation. It is pickled to the workers."""

    model: GenerativeModel
    procedures: Mapping[str, Procedure]
    rows: int
    k: Sequence[int] | None
    transform: Mapping[str, str]
    seed: int
    select: SelectFunction

    def fit(self, table: Table, label: str, seed: int) -> Clustering:
        recipe = self.procedures[label]
        return self.select(table, recipe, k=self.k, transform=self.transform, seed=seed, threads=1)


@frozen(kw_only=True, eq=False, repr=False)
class Simulation:
    """Every procedure's trial on every sample."""

    design: Design
    trials: tuple[Trial, ...]

    @property
    def runs(self) -> int:
        return len(self.trials) // len(self.design.procedures)

    @cached_property
    def summaries(self) -> dict[str, ProcedureSummary]:
        return {
            label: summarise_trials(self.get_trials(label), self.design.model)
            for label in self.design.procedures
        }

    def get_trials(self, procedure: str) -> tuple[Trial, ...]:
        """One procedure's trials, in run order."""
        if procedure not in self.design.procedures:
            hint = suggest_name(procedure, self.design.procedures)
            raise MixselError(Note("study.unknown_procedure", label=procedure, hint=hint))
        return tuple(trial for trial in self.trials if trial.procedure == procedure)

    def refit(self, procedure: str, run: int) -> Clustering:
        """Repeat one run, counting from 1. The result has its sample in `table`."""
        if run not in range(1, self.runs + 1):
            raise MixselError(Note("study.unknown_run", run=run, run_count=self.runs))
        seed = self.get_trials(procedure)[run - 1].seed
        return self.design.fit(
            self.design.model.sample_table(self.design.rows, seed), procedure, seed
        )

    def columns(self) -> dict[str, list[Any]]:
        """The table of runs by column, one row for each trial, for any data frame's constructor."""
        rows = [trial.to_row() for trial in self.trials]
        return {name: [row[name] for row in rows] for name in rows[0]}


def run_trials(
    design: Design, run_count: int, workers: int | None, progress: Progress | None, scheduler: Any
) -> tuple[Trial, ...]:
    """The trials by run, and then by procedure. Raise MixselError if all of them fail."""
    value_count = design.rows * len(design.model.preparation.columns)
    if run_count > MAX_RUNS or value_count > MAX_SAMPLE_VALUES:
        raise MixselError(Note("study.too_large", max_runs=MAX_RUNS, max_values=MAX_SAMPLE_VALUES))
    samples = map_seeds(
        partial(_run_sample, design),
        list(enumerate(generate_seeds(design.seed, run_count), 1)),
        Note("study.progress_samples"),
        workers=workers,
        progress=progress,
        scheduler=scheduler,
    )
    trials = tuple(trial for sample in samples for trial in sample)
    if not any(trial.ok for trial in trials):
        raise MixselError(
            Note("study.all_runs_failed", label=trials[0].procedure, reason=trials[0].reason)
        )
    return trials


def _run_sample(design: Design, run_and_seed: tuple[int, int]) -> list[Trial]:
    run, seed = run_and_seed
    table = design.model.sample_table(design.rows, seed)
    trials = []
    for label in design.procedures:
        trial = Trial(run=run, seed=seed, procedure=label)
        start_time = time.perf_counter()
        try:
            clustering = design.fit(table, label, seed)
        except MixselError as error:
            trials.append(evolve(trial, reason=error.note))
        else:
            trial = evolve(trial, seconds=time.perf_counter() - start_time)
            trials.append(trial.with_selection(clustering, design.model, design.k))
    return trials
