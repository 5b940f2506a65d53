"""Deduplication and sampling that depend on the rows' values, never on their order."""

from typing import Any

import numpy as np

from mixsel.model.arrays import Array
from mixsel.model.block import map_spans

PILOT_ROWS = 20_000
"""The maximum number of distinct rows that preprocessing examines, and that a sample holds."""

_HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HASH_CHUNK_ROWS = 8192
"""Small enough to stay in the CPU cache."""


def hash_rows(rows: Array, seed: int = 0) -> Array:
    """A seeded 64-bit hash of each row's values, (n,)."""
    hashes = np.full(len(rows), (seed * 0x2545F4914F6CDD1D + 1) % 2**64, dtype=np.uint64)
    for start in range(0, len(rows), _HASH_CHUNK_ROWS):
        chunk_hashes = hashes[start : start + _HASH_CHUNK_ROWS]
        values = rows[start : start + _HASH_CHUNK_ROWS] + 0.0  # -0 becomes 0
        values[np.isnan(values)] = np.nan  # NaN has many bit patterns
        for column in values.view(np.uint64).T:
            update_hash(chunk_hashes, column)
    return hashes


def update_hash(state: Any, bits: Any) -> Any:
    """One round of `hash_rows`: in place on uint64 arrays, or on scalars in a kernel."""
    state ^= bits
    for multiplier in _HASH_MULTIPLIERS:
        state ^= state >> np.uint64(32)
        state *= multiplier
    return state


def deduplicate_hashes(hashes: Array, weights: Array) -> tuple[Array | slice, Array, Array | None]:
    """The rows to keep, their summed weights and, if any row repeats, the inverse indices."""
    ordered = np.sort(hashes)
    if (ordered[1:] != ordered[:-1]).all():
        return slice(None), weights, None
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first, np.bincount(inverse, weights), inverse


def draw_priority_sample(
    uniforms: Array, weights: Array, size: int, n: float | None = None
) -> tuple[Array, Array]:
    """The indices of a sample of `size` rows, and its weights, which sum to `n` or to `weights`.

    Priority sampling (Duffield, Lund & Thorup 2007): the rows with the smallest uniform / weight
    are drawn, and each represents the larger of its weight and the threshold weight.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    ranks = uniforms / weights
    order = np.argpartition(ranks, size)
    indices = np.sort(order[:size])
    adjusted = np.maximum(weights[indices], 1 / ranks[order[size]])
    return indices, adjusted * ((n or weights.sum()) / adjusted.sum())


def compute_canonical_order(rows: Array, spread: Array, centre: Array | float = 0.0) -> Array:
    """An order of (rows - centre) / spread that ignores units, offsets and the columns' order.

    Rows with fewer missing values come first.
    """

    def standardise_rows(index: Array | slice) -> tuple[Array, Array]:
        z = rows[index] - centre
        z /= spread
        missing = np.isnan(z)
        if missing.any():
            z[missing] = 0
        return z, missing

    def compute_keys(span: slice) -> Array:
        z = standardise_rows(span)[0]
        sums = z @ ones
        magnitudes = np.abs(z, out=z)
        magnitudes *= np.sqrt(magnitudes)
        sums += 0.318 * (magnitudes @ ones)
        return np.asarray(sums.clip(max=1e38), np.float32)  # discards rounding error

    d = rows.shape[1]
    ones = np.ones(d)
    keys = np.concatenate(map_spans(compute_keys, rows))
    order = np.argsort(keys)
    is_repeat = keys[order[1:]] == keys[order[:-1]]
    ties = np.flatnonzero(np.append(is_repeat, False) | np.append(False, is_repeat))
    tied = order[ties]
    z, missing = standardise_rows(tied)
    tie_breakers = z @ np.sqrt(np.arange(2.0, d + 2)) + missing @ np.arange(d) ** 1.5
    order[ties] = tied[np.lexsort((tied, tie_breakers, keys[tied]))]
    if np.isnan(rows.min()):
        order = order[np.isnan(rows).sum(axis=1)[order].argsort(kind="stable")]
    return order
