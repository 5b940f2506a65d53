"""Replace the labels of rare categories, which may be free text or names, by digests."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from mixsel.analysis.exposure import MIN_GROUP_SIZE, count_observations
from mixsel.errors import Note
from mixsel.io import notation
from mixsel.io.inference.levels import digest_label, is_non_response, sort_scale
from mixsel.model import Array, Block, ColumnSchema, Dataset, Selection, Table
from mixsel.model.keys import ANALYSES
from mixsel.toolkit.survey import find_role_column, has_sampling_weights

S = TypeVar("S", bound=Selection)


def mask_rare_levels(result: S, data: Dataset) -> S:
    """`result` with `digest_label` for each rare text level. New rows still match the digest."""
    preparation = result.data.preparation
    if not (masked := _mask_columns(data)):
        return result
    schema = tuple(masked.get(column.name, column) for column in preparation.schema)
    reading = _replace_saved_levels(result.data.reading, masked)
    path = tuple(
        evolve(step, mixture=evolve(step.mixture, family=step.mixture.family.bind_schema(schema)))
        for step in result.path
    )
    summary = evolve(result.data, preparation=evolve(preparation, schema=schema), reading=reading)
    note = Note("anonymisation.masked_levels", columns=list(masked), size=MIN_GROUP_SIZE)
    extras = dict(result.extras)
    if ANALYSES in extras:
        replacements = {
            f"{column.name}, {label}": f"{column.name}, {digest}"
            for column in preparation.schema
            for label, digest in zip(
                column.levels, masked.get(column.name, column).levels, strict=True
            )
        }
        extras[ANALYSES] = _replace_strings(extras[ANALYSES], replacements)
    return evolve(result, path=path, data=summary, extras=extras, notes=(*result.notes, note))


def _replace_strings(value: Any, replacements: Mapping[str, str]) -> Any:
    """A JSON `value` with `replacements`. Analyses label a level as "column, level"."""
    if isinstance(value, Mapping):
        return {key: _replace_strings(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_strings(item, replacements) for item in value]
    return replacements.get(value, value) if isinstance(value, str) else value


def match_levels(levels: Sequence[str], saved_levels: Sequence[str]) -> list[float]:
    """The index of each of `levels`, or else of its digest, in `saved_levels`; NaN if absent."""
    indices = {label: float(index) for index, label in enumerate(saved_levels)}
    return [indices.get(label, indices.get(digest_label(label), np.nan)) for label in levels]


def mask_rare_covariate_levels(table: Table) -> Table:
    """`table` with `digest_label` for each covariate's text level that few subjects or rows have.

    It precedes the fit, because terms, notes and the procedure's options all copy the labels.
    """
    masked: dict[str, ColumnSchema] = {}
    for column in table.schema:
        if column.role == "covariate" and column.is_categorical:
            is_common = _count_holders(table, column) >= MIN_GROUP_SIZE
            masked |= _mask_column(column, set(np.compress(is_common, column.levels)))
    if not masked:
        return table
    schema = tuple(
        evolve(column, levels=masked[column.name].levels) if column.name in masked else column
        for column in table.schema
    )
    note = Note("anonymisation.masked_levels", columns=list(masked), size=MIN_GROUP_SIZE)
    reading = _replace_saved_levels(table.reading, masked)
    return evolve(table, schema=schema, reading=reading, notes=(*table.notes, note))


def _count_holders(table: Table, column: ColumnSchema) -> Array:
    """(levels,) how many subjects, or else observations, have each level of an auxiliary column."""
    codes = table.auxiliary[column.name]
    rows = np.flatnonzero(~np.isnan(codes))
    if subject := find_role_column(table, "subject"):
        pairs = np.column_stack([codes, table.auxiliary[subject]])[rows]
        rows = rows[np.unique(pairs, axis=0, return_index=True)[1]]
    weights = None if table.weights is None or has_sampling_weights(table) else table.weights[rows]
    return np.bincount(codes[rows].astype(np.intp), weights, len(column.levels))


def _replace_saved_levels(
    reading: Mapping[str, Any], masked: Mapping[str, ColumnSchema]
) -> Mapping[str, Any]:
    """`reading` with the levels of `masked` in the schema that new rows are read with."""
    if "schema" not in (remembered := reading.get("remembered", {})):
        return reading
    entries = [
        {**entry, "levels": list(masked[entry["name"]].levels)}
        if entry["name"] in masked
        else entry
        for entry in remembered["schema"]
    ]
    return {**reading, "remembered": {**remembered, "schema": entries}}


def _mask_columns(data: Dataset) -> dict[str, ColumnSchema]:
    """The changed indicators. A label that is common in any of them is kept."""
    schema = data.preparation.schema
    indices = [j for j, column in enumerate(schema) if column.is_categorical]
    count_levels = partial(_count_levels, schema, indices, data.design_effect)
    counts = count_levels(data.pilot)
    if all(values.min() >= MIN_GROUP_SIZE for values in counts):
        return {}
    counts = data.reduce(count_levels)
    common = {
        schema[j].levels[level]
        for j, values in zip(indices, counts, strict=True)
        for level in np.flatnonzero(values >= MIN_GROUP_SIZE)
    }
    masked: dict[str, ColumnSchema] = {}
    for column in map(schema.__getitem__, indices):
        masked |= _mask_column(column, common)
    return masked


def _mask_column(column: ColumnSchema, common: Collection[str]) -> dict[str, ColumnSchema]:
    """The masked `column` by name; empty if unchanged. Numbers and rating scales are kept."""
    levels = tuple(
        label
        if label in common or notation.is_number(label) or is_non_response(label)
        else digest_label(label)
        for label in column.levels
    )
    if levels == column.levels or sort_scale(column.levels):
        return {}
    return {column.name: evolve(column, levels=levels)}


def _count_levels(
    schema: tuple[ColumnSchema, ...], indices: list[int], design_effect: float, block: Block
) -> tuple[Array, ...]:
    weights = count_observations(block.weights, design_effect)
    return tuple(
        np.bincount(
            np.nan_to_num(block.rows[:, j]).astype(np.intp),
            weights * ~np.isnan(block.rows[:, j]),
            len(schema[j].levels),
        )
        for j in indices
    )
