"""Run a procedure: search, score, group and select."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from attrs import evolve

from mixsel.config.procedures import to_config
from mixsel.engine import assignment
from mixsel.engine.context import KLike, Run
from mixsel.engine.refinement import ADDITIVE_DETAILS, refine_on_all_rows, select_search_sample
from mixsel.model import Dataset, Note, Partition, Selection, Step
from mixsel.model.keys import MIN_K, REQUESTED_K
from mixsel.plugin import Procedure, Progress
from mixsel.preprocessing.pipeline import Prepared

LOG_LIKELIHOOD_TRACES = ("log_likelihood", "lower_bound")
STEP_NOTE_CODES = (
    "engine.pairs_not_distinct",
    "engine.not_converged",
    "engine.selected_is_estimate",
    "engine.empty_clusters",
)
"""The codes of `iter_step_notes`."""


def run_procedure(
    prepared: Prepared,
    procedure: Procedure,
    k: KLike = None,
    seed: int = 0,
    progress: Progress | None = None,
    on_step: Callable[[Step], object] | None = None,
) -> Selection:
    data = prepared.data
    run = Run.start(data, procedure, k, seed, progress)
    if not run.open:
        run.keep(REQUESTED_K, list(run.k))
    sample = select_search_sample(data, run)
    searched = run.search_path(sample, on_step)
    if sample is data:
        path = searched
        selected = tested = run.select_step(path, data)
    else:
        path, parents = refine_on_all_rows(searched, sample, data, run)
        usable = [step for step in parents if step.ok]
        if len(usable) > 1:  # a criterion may cost a pass over the rows
            usable = run.rank_steps(usable, data)
        selected = usable[0] if usable else run.select_step([*parents], data)
        tested = parents[selected]
    groups = run.group_components(selected, sample)
    groups = assignment.apply_fixed_k(groups, run.has_fixed_k or procedure.grouping.vetoes)
    partition, outlier_weight, log_jacobian = assignment.run_final_pass(selected, groups, data)
    if not run.is_accepted(tested, sample):
        run.note(Note("engine.all_vetoed"))
    for note in (
        *iter_step_notes(selected, partition),
        *_iter_path_notes(selected, path, data, run),
    ):
        run.note(note)
    return Selection(
        procedure=to_config(procedure),
        seed=seed,
        data=prepared.summary,
        path=_score_in_user_units(path, log_jacobian, data, run),
        index=path.index(selected),
        partition=partition,
        criterion=procedure.criterion.name,
        vetoed=tuple(index for index, step in enumerate(searched) if run.objections.get(step)),
        n_outliers=float(data.restore_totals(outlier_weight)),
        notes=(*prepared.notes, *run.notes),
        extras=run.extras,
    )


def _score_in_user_units(
    path: Sequence[Step], log_jacobian: float, data: Dataset, run: Run
) -> tuple[Step, ...]:
    """The Steps with the log-likelihood in the user's units, and every reported criterion."""
    steps = [_shift_log_likelihood(step, log_jacobian) for step in path]
    criteria = {part.name: part for part in (*run.procedure.criteria, run.procedure.criterion)}
    scores = np.full((len(steps), len(criteria)), np.nan)
    for estimated, rows in ((False, data), (True, data.sample(len(data.pilot.rows)))):
        indices = [i for i, step in enumerate(steps) if step.estimated == estimated and step.ok]
        for column, criterion in enumerate(criteria.values()):
            scores[indices, column] = run.score([steps[i] for i in indices], rows, criterion)
    return tuple(
        _scale_totals(evolve(step, criteria=dict(zip(criteria, row, strict=True))), data)
        for step, row in zip(steps, scores.tolist(), strict=True)
    )


def _scale_totals(step: Step, data: Dataset) -> Step:
    """The Step with its sums over rows under the input's weights."""
    effect = data.design_effect
    if effect == 1:
        return step
    return evolve(
        step,
        log_likelihood=step.log_likelihood * effect,
        details={
            key: value * effect if key in ADDITIVE_DETAILS else value
            for key, value in step.details.items()
        },
        trace={
            name: values * effect if name in LOG_LIKELIHOOD_TRACES else values
            for name, values in step.trace.items()
        },
    )


def _shift_log_likelihood(step: Step, shift: float) -> Step:
    trace = {
        name: values + shift if name in LOG_LIKELIHOOD_TRACES else values
        for name, values in step.trace.items()
    }
    return evolve(step, log_likelihood=float(step.log_likelihood + shift), trace=trace)


def iter_step_notes(step: Step, partition: Partition) -> Iterator[Note]:
    """The notes that describe the selected Step, and so change when another is taken."""
    rejected = (evidence.pair for evidence in partition.evidence if not evidence.distinct)
    pairs = sorted(sorted(partition.clusters[j] for j in pair) for pair in rejected)
    if pairs_by_cluster := [(a, b) for a, b in pairs if a != b]:
        yield Note("engine.pairs_not_distinct", clusters=pairs_by_cluster)
    if not step.converged:
        yield Note("engine.not_converged", iterations=step.iterations)
    if step.estimated:
        yield Note("engine.selected_is_estimate")
    if empty := [j for j, size in enumerate(partition.sizes) if size == 0]:
        yield Note("engine.empty_clusters", clusters=empty)


def _iter_path_notes(
    selected: Step, path: Sequence[Step], data: Dataset, run: Run
) -> Iterator[Note]:
    k = selected.n_components
    ks = {step.n_components for step in path if run.is_in_range(step)}
    if len(ks) > 1 and k == max(ks) and k < data.n_distinct:
        if not run.open:
            yield Note("engine.k_at_upper_bound", k=k)
        elif k >= run.k[-1]:
            yield Note("engine.criterion_still_falling", k=k)
    if len(ks) > 1 and k == min(ks) > run.extras.get(MIN_K, 1) and not run.open:
        yield Note("engine.k_at_lower_bound", k=k)
    usable = {step.family for step in path if step.ok}
    if reasons := {step.family: step.reason for step in path[::-1] if step.family not in usable}:
        reason = next(iter(reasons.values()))
        yield Note("engine.families_failed", families=sorted(reasons), reason=reason)
