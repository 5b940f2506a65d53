"""The Dataset of a family with a formula. No preprocessor applies: the formula prepares columns."""

from collections.abc import Iterator

import numpy as np
from attrs import evolve

from mixsel.errors import Note
from mixsel.model import Array, Dataset, DataSummary, Preparation, Table
from mixsel.model.formula_family import FormulaFamily
from mixsel.toolkit.survey import has_sampling_weights


def prepare_subjects(
    table: Table, family: FormulaFamily, seed: int
) -> tuple[Dataset, DataSummary, tuple[str, ...]]:
    """The Dataset with one row for each subject, its summary, and notes on the excluded rows."""
    block, positions = family.build_block(table)
    notes = [*table.notes, *_iter_exclusion_notes(table, positions < 0)]
    weights = block.weights
    design_effect = 1.0
    if has_sampling_weights(table):
        weights = weights / weights.mean()
        design_effect = float(weights @ weights / weights.sum())
        notes.append(Note("preprocessing.sampling_weights", size=len(weights) / design_effect))
    zeros = np.zeros(1)
    preparation = Preparation(
        columns=table.columns,
        centre=zeros,
        scale=np.ones(1),
        spread=np.array([max(block.rows.std(), 1e-9 * np.abs(block.rows).max()) or 1.0]),
        resolution=zeros,
        rounding=zeros,
    )
    if declared := tuple(column for column in table.schema if column.name in table.columns):
        preparation = evolve(preparation, schema=declared)
    data = Dataset.of(evolve(block, weights=weights / design_effect), preparation, seed)
    summary = DataSummary(
        name=table.name,
        rows=len(positions),
        rows_used=int((positions >= 0).sum()),
        subject_count=len(weights) if family.subject else None,
        n=float(weights.sum()),
        design_effect=design_effect,
        preparation=preparation,
        set_aside={
            name: Note("formula.not_in_formula") if _is_unselected(reason) else reason
            for name, reason in table.set_aside.items()
            if name not in table.auxiliary
        },
        named=table.named,
        input_columns=table.columns,
        uses_incomplete=False,
        incomplete_rows=int(np.isnan([*_get_columns(table).values()]).any(axis=0).sum()),
        reading=table.reading,
    )
    return evolve(data, positions=positions, design_effect=design_effect), summary, tuple(notes)


def _is_unselected(reason: str) -> bool:
    return Note.from_text(reason).code == "exclusion.not_selected"


def _get_columns(table: Table) -> dict[str, Array]:
    """The columns that every row must have."""
    roles = {column.name: column.role for column in table.schema}
    required = {n: values for n, values in table.auxiliary.items() if roles[n] != "known label"}
    return {table.columns[0]: table.values[:, 0], **required}


def _iter_exclusion_notes(table: Table, is_unused: Array) -> Iterator[Note]:
    missing = {name: np.isnan(values) & is_unused for name, values in _get_columns(table).items()}
    is_incomplete = np.any(list(missing.values()), axis=0)
    if count := int(is_incomplete.sum()):
        columns = [name for name, is_missing in missing.items() if is_missing.any()]
        yield Note("formula.incomplete_rows", count=count, columns=columns)
    if count := int((is_unused & ~is_incomplete).sum()):
        yield Note("preprocessing.zero_weight_rows", count=count)
    if subject := next((c.name for c in table.schema if c.role == "subject"), None):
        codes = table.auxiliary[subject]
        if count := len(np.setdiff1d(codes[~np.isnan(codes)], codes[~is_unused])):
            yield Note("formula.excluded_subjects", count=count)
