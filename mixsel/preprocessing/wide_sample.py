"""The sample of input rows on which a reduction is fitted, and counts of their missing values."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from mixsel.model import Array, RowSource, Table
from mixsel.model.projection import (
    Matrix,
    apply_transforms,
    get_stored_values,
    iter_chunks,
    replace_values,
)
from mixsel.model.sampling import PILOT_ROWS
from mixsel.model.transforms import Transform
from mixsel.preprocessing.row_scan import DistinctRows

MAX_SAMPLE_VALUES = 10**7
MIN_SAMPLE_ROWS = 2000
"""The sample has up to this many rows, however many values they hold."""


class WideSample(NamedTuple):
    """Distinct rows in the order of their hashes, so that row order has no effect."""

    values: Matrix
    hashes: Array
    weights: Array
    incomplete: int
    """The number of input rows with both observed and missing values."""


def draw_wide_sample(
    source: RowSource, columns: tuple[str, ...], transforms: Mapping[str, Transform], seed: int
) -> WideSample:
    """A priority sample of the usable rows, as transformed float64 values. Sparse stays sparse."""
    head = source.head
    row_values = max(head.values.size // head.values.shape[0], 1)
    size = int(np.clip(MAX_SAMPLE_VALUES // row_values, MIN_SAMPLE_ROWS, PILOT_ROWS))
    sample = source.reduce_tables(partial(_sample_table, size, seed), partial(_merge_samples, size))
    values = sample.values.astype(np.float64, copy=False)
    if columns != head.columns:
        values = values[:, np.isin(head.columns, columns)]
    weights = sample.weights
    if len(weights) == size:  # a sampled row represents at least the threshold weight
        uniforms = DistinctRows(weights, sample.hashes, weights).uniforms
        weights = np.maximum(weights, (weights / uniforms).min())
    values = apply_transforms(values, columns, transforms)
    return WideSample(values, sample.hashes, weights, sample.incomplete)


def _sample_table(size: int, seed: int, table: Table) -> WideSample:
    n, d = table.values.shape
    rng = np.random.default_rng(seed)
    multipliers = rng.integers(2**64, size=d, dtype=np.uint64) | np.uint64(1)
    hashes = np.empty(n, np.uint64)
    missing_counts = np.empty(n, np.uint64)
    for span, values in iter_chunks(table, table.columns):
        stored = get_stored_values(values) + 0.0  # -0 becomes 0
        is_missing = np.isnan(stored)
        stored[is_missing] = np.nan  # NaN has many bit patterns
        bits = stored.view(np.uint64)
        bits ^= bits >> np.uint64(32)
        hashes[span] = replace_values(values, bits) @ multipliers
        missing_counts[span] = replace_values(values, is_missing).sum(axis=1)
    weights = np.ones(n) if table.weights is None else table.weights
    is_usable = (missing_counts < d) & (weights > 0)
    incomplete = int(np.count_nonzero(missing_counts[is_usable]))
    return _select_rows(size, WideSample(table.values, hashes, weights * is_usable, incomplete))


def _select_rows(size: int, sample: WideSample) -> WideSample:
    """The `size` distinct rows of highest priority."""
    hashes, first, inverse = np.unique(sample.hashes, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, sample.weights)
    indices = np.flatnonzero(weights)
    ranks = DistinctRows(first, hashes, weights).uniforms[indices] / weights[indices]
    indices = np.sort(indices[ranks.argsort()[:size]])
    values = sample.values[first[indices]]
    return WideSample(values, hashes[indices], weights[indices], sample.incomplete)


def _merge_samples(size: int, a: WideSample, b: WideSample) -> WideSample:
    from scipy import sparse

    stack_rows = np.vstack if isinstance(a.values, np.ndarray) else sparse.vstack
    merged = WideSample(
        stack_rows([a.values, b.values]),
        np.concatenate([a.hashes, b.hashes]),
        np.concatenate([a.weights, b.weights]),
        a.incomplete + b.incomplete,
    )
    return _select_rows(size, merged)
