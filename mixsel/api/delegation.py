"""Hand a table to the procedure that `Procedure.delegates` names for its kind."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.analysis.exposure import MIN_GROUP_SIZE
from mixsel.api.result import Result
from mixsel.errors import MixselError, Note
from mixsel.io.readers.dispatch import read_input
from mixsel.io.settings import ReaderSettings
from mixsel.model import RowSource, Table
from mixsel.model.keys import REQUESTED_K
from mixsel.numerics.agreement import build_contingency_table
from mixsel.plugin import Procedure
from mixsel.preprocessing.pipeline import MAX_COLUMNS

MIN_GRAPH_COLUMNS = 40
MIN_GRAPH_ROWS = 1000
MIN_IDENTIFYING_COLUMNS = 3
"""Fewer categorical columns cannot identify latent classes."""
MIN_PURITY = 0.95
"""A partition refines another if this share of rows is in their cluster's majority cluster."""
TEXT_ERROR_CODES = ("reader.no_indicators", "reader.text_column")
"""The errors of reading categories as numbers."""


def buffer_pipe(data: Any, reading: Mapping[str, Any]) -> Any:
    """`data` or, if it is a pipe, which cannot be read twice, its cells."""
    is_pipe = isinstance(data, str | os.PathLike) and (data == "-" or Path(data).is_fifo())
    return read_input(data, ReaderSettings.from_keywords(reading)) if is_pipe else data


def open_delegated(
    recipe: Procedure,
    resolve_delegate: Callable[[str], Procedure],
    open_source: Callable[[Procedure], RowSource],
) -> tuple[Procedure, RowSource, Note | None]:
    """The procedure that the table's columns call for, its rows, and the reason for a delegate."""
    delegates = recipe.delegates

    def open_categorical(name: str) -> tuple[Procedure, RowSource, Note]:
        delegate = resolve_delegate(name)
        return delegate, open_source(delegate), Note("engine.mostly_categorical")

    try:
        source = open_source(recipe)
    except MixselError as error:
        if not (delegates.categorical and error.code in TEXT_ERROR_CODES):
            raise
        return open_categorical(delegates.categorical)
    # Only a reduction takes more columns, so there codes such as 0, 1 and 2 count as numbers.
    is_narrow = len(source.head.columns) <= MAX_COLUMNS
    if delegates.categorical and is_narrow and _is_categorical(source.head):
        return open_categorical(delegates.categorical)
    table = source.head
    if delegates.wide and _is_wide(table, delegates.wide_columns):
        delegate = resolve_delegate(delegates.wide)
        if delegate.indicators != recipe.indicators:
            source = open_source(delegate)
        return delegate, source, Note("engine.wide_table", count=len(table.columns))
    return recipe, source, None


def run_with_delegates(
    recipe: Procedure,
    resolve_delegate: Callable[[str], Procedure],
    open_source: Callable[[Procedure], RowSource],
    fit_source: Callable[[Procedure, RowSource], Result],
) -> Result:
    """The result of `recipe` or of one of its delegates."""

    def fit_delegate(delegate: Procedure, source: RowSource, reason: str) -> Result:
        result = fit_source(delegate, source)
        note = Note(
            "engine.delegated", procedure=recipe.name, delegate=delegate.name, reason=reason
        )
        return evolve(result, notes=(note, *result.notes))

    procedure, source, reason = open_delegated(recipe, resolve_delegate, open_source)
    delegated = fit_delegate(procedure, source, reason) if reason else None
    if delegated:
        if procedure.name != recipe.delegates.categorical or _has_decisive_categories(delegated):
            return delegated
        with suppress(MixselError):
            source = open_source(recipe)
            if not set(source.head.columns).intersection(source.head.categorical_columns):
                return _choose_result(fit_source(recipe, source), delegated)
        return delegated
    result = fit_source(recipe, source)
    table = source.head
    categorical = recipe.delegates.categorical
    unused = [name for name in table.categorical_columns if name not in table.columns]
    if not (categorical and unused):
        return result
    if result.n_clusters == 1 and REQUESTED_K.get_value(result.extras) != [1]:
        delegate = resolve_delegate(categorical)
        reason = Note("engine.no_clusters_in_measurements")
        delegated = fit_delegate(delegate, open_source(delegate), reason)
        return _choose_result(result, delegated)
    note = Note("engine.categories_unused", columns=unused, delegate=categorical)
    return evolve(result, notes=(*result.notes, note))


def _uses_categories(result: Result) -> bool:
    """Whether a categorical column distinguishes the clusters."""
    relevance = result.column_relevance
    schema = result.data.preparation.schema
    return any(column.is_categorical and relevance.get(column.name) for column in schema)


def _has_decisive_categories(result: Result) -> bool:
    """Whether categories are relevant, and enough to identify classes by themselves."""
    count = sum(column.is_categorical for column in result.data.preparation.schema)
    return count >= MIN_IDENTIFYING_COLUMNS and _uses_categories(result)


def _choose_result(measured: Result, delegated: Result) -> Result:
    """`delegated`, unless it contradicts `measured`, whose model is robust to outliers and skew.

    Irrelevant categories must change no cluster. Relevant ones may split separated clusters, but
    must neither merge them nor isolate a few rows.
    """
    uses_categories = _uses_categories(delegated)
    if uses_categories and (measured.n_clusters == 1 or measured.separation != "separated"):
        return delegated
    if not set(measured.columns) <= set(delegated.columns):
        return delegated
    table = delegated.require_source().head
    labels = np.array([result.labeller.assign_labels(table) for result in (delegated, measured)])
    is_used = (labels >= 0).all(axis=0)
    weights = None if table.weights is None else table.weights[is_used]
    counts = build_contingency_table(labels[0, is_used], labels[1, is_used], weights)
    is_refinement = counts.max(axis=1).sum() >= MIN_PURITY * counts.sum()
    may_split = uses_categories and min(delegated.partition.sizes) >= MIN_GROUP_SIZE
    if is_refinement and (may_split or delegated.n_clusters == measured.n_clusters):
        return delegated
    unused = [name for name in delegated.columns if name not in measured.columns]
    note = Note("engine.categories_unused", columns=unused, delegate=delegated.procedure["name"])
    return evolve(measured, notes=(*measured.notes, note))


def _is_wide(table: Table, min_columns: int) -> bool:
    """With many rows, the neighbour graph already beats full covariances in fewer columns."""
    n, d = table.values.shape
    is_sparse = not isinstance(table.values, np.ndarray)
    return is_sparse or d >= min_columns or (d >= MIN_GRAPH_COLUMNS and n >= MIN_GRAPH_ROWS)


def _is_categorical(table: Table) -> bool:
    """Whether an indicator was declared categorical, or half of the usable columns are so."""
    if any(column.is_categorical and column.role == "indicator" for column in table.schema):
        return True
    return 0 < len(table.typed_columns) <= 2 * len(table.categorical_columns)
