"""The exact means of a reduced model's components in the input columns, from one pass."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import evolve

from mixsel.analysis.profiles import Profile
from mixsel.engine.clustering import Clustering
from mixsel.execution.threads import use_threads
from mixsel.model import Array, Selection, Table, encode_one_hot
from mixsel.model.block import add_terms, sum_terms
from mixsel.model.column_statistics import ColumnStatistics, compute_relevance
from mixsel.model.projection import Matrix, get_stored_values, iter_chunks, replace_values

MARKERS_PER_CLUSTER = 10


class ColumnSums(NamedTuple):
    """Sums over each component's observed values, (components, inputs), less `origin`."""

    origin: Array
    row_counts: Array
    sizes: Array
    sums: Array
    squares: Array


def sum_columns(result: Clustering) -> ColumnSums:
    """Each row counts for its most probable component."""
    source = result.require_source()
    labeller = evolve(result.labeller, clusters=tuple(result.component_order.argsort().tolist()))
    has_labels = source.in_memory and result.n_clusters == result.n_components
    assign = (lambda _: result.labels) if has_labels else labeller.assign_labels
    origin = np.zeros(len(result.columns))
    if isinstance(first := next(iter_chunks(source.head, result.columns))[1], np.ndarray):
        origin = np.nan_to_num(np.fmax.reduce(first))  # squares about it keep their digits
    sum_table = partial(_sum_table, assign, result.columns, origin, result.n_components)
    with use_threads(result.threads):
        return ColumnSums(origin, *source.reduce_tables(sum_table, add_terms))


def compute_statistics(
    result: Clustering, sums: ColumnSums, fallback: ColumnStatistics, min_rows: int = 1
) -> ColumnStatistics:
    """A mean of fewer than `min_rows` values is replaced by that of `fallback`."""
    sizes = sums.sizes
    means = sums.sums / sizes.clip(1e-300)
    within = (sums.squares - means * sums.sums).sum(axis=0).clip(0)
    deviations = np.sqrt(within / sizes.sum(axis=0).clip(1e-300))
    means += sums.origin
    # Sampling weights have any scale.
    effective_sizes = sizes * (result.data.n / result.data.design_effect / sizes.max(axis=1).sum())
    relevance = compute_relevance(effective_sizes, means, deviations)
    is_disclosed = sums.row_counts >= min_rows
    return ColumnStatistics(
        np.where(is_disclosed, means, fallback.means),
        np.where(is_disclosed.any(axis=0), deviations, fallback.deviations),
        relevance,
    )


def compute_marker_profiles(selection: Selection) -> list[Profile]:
    """Each cluster against the others, in the columns where any cluster differs most."""
    membership = encode_one_hot(np.sort(selection.partition.clusters), selection.n_clusters).T
    weights = np.stack([membership, 1 - membership]) * selection.weights
    values, other_values = weights / weights.sum(axis=2, keepdims=True) @ selection.means
    gaps = values - other_values
    scales = np.maximum(selection.column_deviations, 1e-3 * np.abs(gaps).max(axis=0))
    is_relevant = selection.get_column_statistics().relevance > 0
    differences = np.divide(gaps, scales, out=np.zeros(gaps.shape), where=is_relevant)
    markers = np.unique(np.argsort(-np.abs(differences), axis=1)[:, :MARKERS_PER_CLUSTER])
    return [
        Profile(
            parameter="means",
            labels=(selection.columns[j],),
            values=values[:, j],
            other_values=other_values[:, j],
            scales=np.full(selection.n_clusters, scales[j]),
            differences=differences[:, j],
        )
        for j in markers[is_relevant[markers]]
    ]


def _sum_table(
    assign: Callable[[Table], Array], columns: tuple[str, ...], origin: Array, k: int, table: Table
) -> tuple[Array, ...]:
    labels = assign(table)
    weights = np.ones(len(labels)) if table.weights is None else table.weights
    return sum_terms(
        _sum_chunk(values, origin, labels[span, None] == np.arange(k), weights[span, None])
        for span, values in iter_chunks(table, columns)
    )


def _sum_chunk(
    values: Matrix, origin: Array, is_member: Array, weights: Array
) -> tuple[Array, ...]:
    values = values - origin if isinstance(values, np.ndarray) else values.copy()
    stored = get_stored_values(values)
    is_missing = np.isnan(stored)
    stored[is_missing] = 0
    weighted = (is_member * weights).T
    counts = []
    for membership in (weighted > 0, weighted):
        totals = membership.sum(axis=1, dtype=np.float64)[:, None] + np.zeros(len(origin))
        if is_missing.any():
            totals -= membership @ replace_values(values, is_missing.astype(np.float64))
        counts.append(totals)
    return *counts, weighted @ values, weighted @ (values * values)
