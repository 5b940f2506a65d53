"""From a RowSource to the Dataset that a procedure runs on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.io.sources.stream import MemorySource
from mixsel.model import Array, ColumnSchema, Dataset, DataSummary, RowSource, Table
from mixsel.model.formula_family import find_formula_family
from mixsel.model.transforms import Transform
from mixsel.plugin import Procedure, Progress, parts_in
from mixsel.preprocessing.datasets import build_dataset
from mixsel.preprocessing.design_effect import estimate_weighting
from mixsel.preprocessing.preprocessors import run_preprocessors
from mixsel.preprocessing.reduction import Reduced, Reduction
from mixsel.preprocessing.row_scan import RowCounts, RowFilter, scan_rows
from mixsel.preprocessing.subjects import prepare_subjects

MAX_COLUMNS = 1000
"""Without a reduction, every component holds a d x d matrix."""

TransformLike = str | Iterable[str] | Mapping[str, str] | None


@frozen(eq=False)
class Prepared:
    data: Dataset
    summary: DataSummary
    notes: tuple[str, ...]


def prepare_dataset(
    source: RowSource | Table,
    procedure: Procedure,
    transform: TransformLike = None,
    seed: int = 0,
    progress: Progress | None = None,
    exclusions: Mapping[str, str] | None = None,
    max_k: int | None = None,
) -> Prepared:
    """Exclude the columns and rows that cannot be used, and prepare the rest.

    `exclusions` are columns that an earlier run excluded, each with the reason. `max_k` is the
    largest number of clusters that the user requested, if any.
    """
    source = MemorySource(source) if isinstance(source, Table) else source
    table = source.head
    if family := find_formula_family(procedure.families[0]):
        if parse_transforms(transform, table.columns):
            raise MixselError(Note("formula.conflicting_option", option="--transform"))
        return Prepared(*prepare_subjects(table, family, seed))
    transform_texts = _resolve_transform_texts(transform, table.columns, table.schema)
    row_filter = RowFilter(
        columns=table.columns,
        transforms=parse_transforms(transform_texts, table.columns),
        uses_incomplete=all(part.handles_missing for part in parts_in(procedure)),
    )
    excluded = {**table.set_aside, **(exclusions or {})}
    if exclusions:
        row_filter = row_filter.exclude_columns(exclusions)
    notes: list[str] = []
    reduced = _reduce_columns(source, procedure, row_filter, seed, max_k)
    if reduced:
        row_filter = row_filter.project_columns(reduced.projection)
        notes += reduced.notes
    while True:  # excluding a column changes which rows are complete and which are equal
        if progress and not source.in_memory:
            progress(Note("preprocessing.sampling_rows"), 0, None)
        scan = scan_rows(source, row_filter, seed, procedure.families)
        _check_row_count(scan.counts, row_filter.columns, procedure)
        pilot = scan.distinct.draw_pilot(scan.counts.n)
        values = pilot.rows[:, : len(row_filter.columns)]
        weighting = estimate_weighting(
            scan, pilot, row_filter, procedure, table.has_sampling_weights
        )
        weights = pilot.weights / (weighting.unit * weighting.design_effect)
        fixed_columns = row_filter.columns if reduced else transform_texts
        result = run_preprocessors(
            values, weights, row_filter, table.schema, procedure, fixed_columns
        )
        notes += result.notes
        if result.excluded:
            excluded |= {name: Note.from_text(text) for name, text in result.excluded.items()}
            remaining = row_filter.exclude_columns(result.excluded)
            if remaining.columns == row_filter.columns:
                raise MixselError(
                    Note("preprocessing.unknown_excluded", columns=[*result.excluded])
                )
            if not remaining.columns:
                raise MixselError(Note("preprocessing.no_columns"))
            row_filter = remaining
        elif result.projection:
            if row_filter.projection:
                raise MixselError(Note("preprocessing.second_projection"))
            row_filter = row_filter.project_columns(result.projection)
        elif result.transforms:
            added = parse_transforms(result.transforms, row_filter.columns)
            row_filter = evolve(row_filter, transforms={**row_filter.transforms, **added})
        else:
            break

    preparation = result.preparation
    notes += source.get_notes()
    data = build_dataset(source, row_filter, scan, pilot, preparation, weighting, seed)
    summary = DataSummary(
        name=table.name,
        rows=scan.counts.rows,
        rows_used=scan.counts.used,
        n=scan.counts.n / weighting.unit,
        design_effect=weighting.design_effect,
        preparation=preparation,
        set_aside=excluded,
        named=table.named,
        input_columns=table.columns,
        uses_incomplete=row_filter.uses_incomplete or bool(reduced),
        incomplete_rows=reduced.incomplete_rows if reduced else scan.counts.incomplete,
        reading=table.reading,
    )
    row_notes = _iter_row_notes(scan.counts, row_filter, procedure)
    all_notes = dict.fromkeys((*table.notes, *scan.notes, *row_notes, *weighting.notes, *notes))
    return Prepared(data, summary, tuple(map(Note.from_text, all_notes)))


def _reduce_columns(
    source: RowSource, procedure: Procedure, row_filter: RowFilter, seed: int, max_k: int | None
) -> Reduced | None:
    """The procedure's reduction or, if no model could be fitted without one, the default."""
    table = source.head
    for part in (*procedure.preprocessors, Reduction(min_columns=MAX_COLUMNS + 1)):
        reduction = (
            part.adapt_to_k(max_k, table.values.shape[0]) if isinstance(part, Reduction) else None
        )
        if reduction and reduction.accepts_table(table, procedure):
            return reduction.reduce_source(source, row_filter.columns, row_filter.transforms, seed)
    if len(table.columns) > MAX_COLUMNS:
        note = Note("preprocessing.too_many_columns", count=len(table.columns), limit=MAX_COLUMNS)
        raise MixselError(note)
    return None


def find_usable_rows(values: Array, uses_incomplete: bool) -> Array:
    """Which rows (n,) have enough observed values to be assigned a cluster."""
    missing = np.isnan(values)
    if not missing.any():
        return np.ones(len(values), dtype=bool)
    return np.asarray(~(missing.all(axis=1) if uses_incomplete else missing.any(axis=1)))


def parse_transforms(
    transform: TransformLike, columns: tuple[str, ...], schema: Sequence[ColumnSchema] = ()
) -> dict[str, Transform]:
    """From a mapping or texts like "income=log"; a bare "log" applies to every numeric column."""
    texts = _resolve_transform_texts(transform, columns, schema)
    return {name: Transform.parse(text) for name, text in texts.items() if text != "none"}


def _resolve_transform_texts(
    transform: TransformLike, columns: tuple[str, ...], schema: Sequence[ColumnSchema]
) -> dict[str, str]:
    """The text for each column that `transform` mentions, which may be "none"."""
    if isinstance(transform, Mapping):
        pairs = list(transform.items())
    else:
        texts = [transform] if isinstance(transform, str) else list(transform or ())
        pairs = [text.rpartition("=")[::2] for text in texts]
    transforms: dict[str, str] = {}
    known = set(columns)
    categorical = {column.name for column in schema if column.is_categorical}
    numeric = [name for name in columns if name not in categorical]
    for name, text in pairs:
        if name != "" and name not in known:
            hint = suggest_name(str(name), columns)
            raise MixselError(
                Note("preprocessing.unknown_transform_column", column=name, hint=hint)
            )
        if name in categorical and text != "none":
            raise MixselError(Note("preprocessing.categorical_transform", column=name))
        transforms |= dict.fromkeys([name] if name else numeric, str(text))
    return transforms


def _check_row_count(counts: RowCounts, columns: tuple[str, ...], procedure: Procedure) -> None:
    if counts.used >= 2:
        return
    if counts.rows - counts.blank - counts.zero_weight < 2:
        raise MixselError(Note("preprocessing.too_few_rows", count=counts.used))
    raise MixselError(
        Note(
            "preprocessing.too_few_complete_rows",
            procedure=procedure.name,
            count=counts.used,
            column=columns[counts.missing.argmax()],
        )
    )


def _iter_row_notes(
    counts: RowCounts, row_filter: RowFilter, procedure: Procedure
) -> Iterator[Note]:
    if counts.blank:
        yield Note("preprocessing.blank_rows", count=counts.blank)
    if counts.zero_weight:
        yield Note("preprocessing.zero_weight_rows", count=counts.zero_weight)
    if counts.incomplete and row_filter.uses_incomplete:
        yield Note("preprocessing.incomplete_used", count=counts.incomplete)
    elif counts.incomplete:
        name = procedure.name
        yield Note("preprocessing.incomplete_excluded", count=counts.incomplete, procedure=name)
