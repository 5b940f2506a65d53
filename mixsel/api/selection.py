"""`select`: from a table to a Result."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import asdict, evolve

from mixsel.analysis import starts
from mixsel.analysis.rare_levels import mask_rare_covariate_levels
from mixsel.api.delegation import buffer_pipe, run_with_delegates
from mixsel.api.formula import (
    add_formula_columns,
    apply_formula,
    attribute_column_errors,
    bind_formula,
)
from mixsel.api.loading import load_result
from mixsel.api.min_size import add_min_size, check_min_size, parse_min_size
from mixsel.api.result import Result
from mixsel.api.structural import StructuralRequest, attach_analysis
from mixsel.config.arguments import validate_integer
from mixsel.config.procedures import ProcedureLike, resolve_procedure
from mixsel.engine.context import KLike, parse_k
from mixsel.engine.revision import try_proposed_transforms
from mixsel.engine.run import run_procedure
from mixsel.errors import MixselError, Note
from mixsel.execution.dask_cluster import connect_scheduler
from mixsel.execution.threads import use_threads
from mixsel.io.sources import is_streamed, open_rows
from mixsel.io.sources.stream import MemorySource
from mixsel.model import RowSource, Selection, Step, Table
from mixsel.model.naming import NamesLike, Naming, parse_names
from mixsel.plugin import Procedure, Progress, attribute_part_errors, parts_in
from mixsel.plugin.kinds import Delegates
from mixsel.preprocessing.pipeline import TransformLike, prepare_dataset


@attribute_part_errors()
def select(
    data: Any,
    procedure: ProcedureLike = "auto",
    *,
    k: KLike = None,
    criterion: str | None = None,
    family: str | Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
    transform: TransformLike = None,
    start: Any = None,
    fix: str | Sequence[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    covariate_method: str = "three-step",
    outcomes: str | Sequence[str] | None = None,
    known: Any = None,
    strata: Any = None,
    psu: Any = None,
    formula: str | None = None,
    response_family: str | None = None,
    subject: str | None = None,
    min_size: float | str | None = None,
    names: NamesLike | None = None,
    number_from: int | None = None,
    bootstrap: int = 0,
    seed: int = 0,
    threads: int | None = None,
    stream: bool | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
    on_step: Callable[[Step], object] | None = None,
    **reading: Any,
) -> Result:
    """Find how many clusters `data` holds, and what they are.

    Args:
        data: An array, a sparse matrix, a data frame, an AnnData, a Dask frame or array, the path
            of a file, a directory or a pattern, or a list of files.
        procedure: A procedure's name, a TOML file, or a `Procedure`.
        k: A number of clusters, or a range of them. By default the range grows as needed.
        criterion: The criterion that selects, in place of the procedure's own.
        family: The family or families to try, in place of the procedure's own.
        options: The procedure's keys to override, dotted where nested.
        transform: For example `{"income": "log", "cd4": "asinh:150"}`, or `"log1p"` for all.
            By default the procedure may fit transforms; `"none"` prevents that.
        start: Starting values, or a starting partition: a column's name or a label for each row.
        fix: Which of "weights", "means", "covariances" and "components" keep their `start`.
        covariates: Columns or patterns that predict the cluster, for `covariate_effects`.
        covariate_method: "three-step", which leaves the clusters as they are, or "one-step".
        outcomes: Columns or patterns to compare between the clusters, for `outcome_means`.
        known: A column's name or a label for each row. Rows that have a label keep that class.
        strata: The strata of a survey: a column's name or a value for each row.
        psu: Its primary sampling units, likewise.
        formula: The response and terms of a regression, such as "y ~ x + I(x**2)".
        response_family: Its distribution: "gaussian" (the default), "poisson" or "binomial".
        subject: A column's name. The rows that have one value in it share a cluster.
        min_size: The least share of the rows in a cluster: 0.05 or "5%". Models with a smaller
            cluster are rejected, unless the procedure constrains its clusters to it.
        names: A name for each cluster, largest first, for every output.
        number_from: 1 numbers the clusters from 1 in every output. `labels` still count from 0.
        bootstrap: How many resamples to draw for standard errors.
        seed: The same seed gives the same result.
        threads: How many threads to use. The result does not depend on it.
        stream: Whether to read the rows a chunk at a time. By default, large data are.
        scheduler: A Dask scheduler's address, or a `Client`, whose workers make the passes.
        progress: Called with a task's description, the amount completed, and the total.
        on_step: Called with every Step as the search yields it, in prepared units.
        **reading: `columns`, `exclude`, `weights`, `truth` and the reader's other options.
    """
    k = parse_k(k)
    seed = validate_integer(seed, "seed", 0)
    min_share = None if min_size is None else parse_min_size(min_size)
    if names is not None:
        names = parse_names(names)
    _check_naming(Naming(tuple(names or ()), number_from or 0), k)
    shortcuts = {"criterion": criterion, "families": family}
    overrides = {key: value for key, value in shortcuts.items() if value}
    resolve_recipe = partial(resolve_procedure, options={**(options or {}), **overrides})
    recipe = apply_formula(
        resolve_recipe(procedure), formula=formula, response_family=response_family, subject=subject
    )
    reading = add_formula_columns(recipe, reading)
    if bootstrap:
        from mixsel.analysis.bootstrap import validate_replicate_count

        validate_replicate_count(bootstrap)
    request = StructuralRequest(
        covariates=covariates,
        covariate_method=covariate_method,
        outcomes=outcomes,
        known=known,
        strata=strata,
        psu=psu,
        fix=fix,
    )
    if request.fix and start is None:
        raise MixselError(Note("structural.fix_needs_start"))
    if starts.is_start_file(start):
        start = load_result(start)
    if request.fix and isinstance(start, Selection) and transform is None:
        transform = {name: str(form) for name, form in start.data.preparation.transforms.items()}
    if start is not None and not isinstance(start, Selection):
        reading = starts.exclude_start_column(start, reading)
        recipe = evolve(recipe, delegates=Delegates())  # a delegate's search may take no start
    data = buffer_pipe(data, reading)

    def open_source(recipe: Procedure) -> RowSource:
        obstacle = _find_streaming_obstacle(recipe, start, bootstrap)
        if not request.is_empty:
            obstacle = Note("structural.needs_rows", hint=Note("hint.no_stream"))
        # Small files may be read locally: the cluster may be meant for the bootstrap alone.
        remote = scheduler is not None and not obstacle
        streamed = is_streamed(data, reading, stream, remote)
        if streamed and obstacle:
            raise MixselError(obstacle)
        settings = {"indicators": recipe.indicators, **request.add_roles(reading)}
        with attribute_column_errors(recipe):
            return open_rows(data, settings, stream=streamed, remote=remote)

    def fit_source(recipe: Procedure, source: RowSource) -> Result:
        if min_share is not None:
            recipe = add_min_size(recipe, min_share)
        if source.in_memory and source.head.auxiliary:
            source = MemorySource(mask_rare_covariate_levels(source.head))
        recipe = bind_formula(recipe, source.head)
        plan = request.resolve_request(source, recipe, reading, start)
        source = plan.source
        recipe = plan.recipe
        table = source.head if source.in_memory else None
        prepare = partial(
            prepare_dataset,
            procedure=recipe,
            seed=seed,
            progress=progress,
            max_k=k[-1] if k else None,
        )
        prepare_rows = partial(plan.prepare_rows, prepare)
        transforms = _add_default_transforms(transform, source.head.transforms)
        prepared = prepare_rows(transforms)
        ks: KLike = k
        if start is not None:
            recipe, ks = starts.apply_start(start, recipe, k, table, prepared.data, request.fix)
        run_search = partial(
            run_procedure, procedure=recipe, k=ks, seed=seed, progress=progress, on_step=on_step
        )
        selection = run_search(prepared)
        if start is None and not transforms:
            prepared, selection = try_proposed_transforms(
                prepared, selection, recipe, prepare_rows, run_search
            )
        check_min_size(selection, min_share or 0)
        if isinstance(start, Selection):
            selection = starts.match_cluster_numbers(selection, start, prepared.data, table)
        if table and isinstance(table.source, Mapping) and not _is_encoded(table):
            # Rows are labelled on demand, by when the user may have changed their array.
            source = MemorySource(evolve(table, values=table.values.copy()))
        return Result(
            **asdict(selection, recurse=False),
            source=source,
            dataset=prepared.data,
            recipe=recipe,
            threads=threads,
        ).with_agreement()

    with connect_scheduler(scheduler, progress) as client, use_threads(threads):
        result = run_with_delegates(recipe, resolve_recipe, open_source, fit_source)
        if not request.is_empty:
            result = attach_analysis(result)
        result = result.with_names(names, number_from=number_from)
        if bootstrap:
            return result.bootstrap(bootstrap, threads=threads, progress=progress, scheduler=client)
        return result


def _add_default_transforms(transform: TransformLike, defaults: Mapping[str, str]) -> TransformLike:
    """The transforms that the input's format implies, overridden by the user's `transform`."""
    if not defaults:
        return transform
    if isinstance(transform, Mapping):
        return {**defaults, **transform}
    texts = [transform] if isinstance(transform, str) else transform or ()
    return [*(f"{name}={text}" for name, text in defaults.items()), *texts]


def _is_encoded(table: Table) -> bool:
    """Whether the reader made level indices, so that `table.values` is not the user's array."""
    return any(column.is_categorical and column.role == "indicator" for column in table.schema)


def _check_naming(naming: Naming, ks: Sequence[int] | None) -> None:
    """Reject, before the search, a number of names that no requested k can give."""
    count = len(naming.names)
    if count and ks and (count > ks[-1] or (len(ks) == 1 and count != ks[0])):
        raise MixselError(Note("naming.count_outside_k", count=count, ks=ks))


def _find_streaming_obstacle(recipe: Procedure, start: Any, bootstrap: int) -> Note | None:
    """The error to raise if the rows are streamed."""
    hint = Note("hint.no_stream")
    if part := next((part for part in parts_in(recipe) if part.needs_rows), None):
        return Note(
            "engine.part_needs_rows",
            procedure=recipe.name,
            kind=part.kind,
            part=part.name,
            hint=hint,
        )
    if isinstance(start, str):
        return Note("engine.start_needs_rows", hint=hint)
    return Note("engine.bootstrap_needs_rows", hint=hint) if bootstrap else None
