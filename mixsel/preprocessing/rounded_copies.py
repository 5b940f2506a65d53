"""Detect a column that is an affine function of another up to rounding, such as its z-score."""

from collections.abc import Iterator

import numpy as np

from mixsel.model import Array

MIN_ROWS = 20
MAX_RESIDUAL = 0.05
"""In standard deviations. On a coarser grid, rounding would explain real differences too."""
MIN_ROUNDING_ERROR = 1e-4
"""In standard deviations. Values rounded to significant digits lie on no single grid."""


def iter_rounded_copies(rows: Array) -> Iterator[tuple[int, list[int]]]:
    """Each column of complete `rows` (n, d) that copies another, with that other's index.

    Rounding never reverses the order of two rows, and moves a value by at most half the smallest
    gap in its column. Noise does both. The column with fewer distinct values is the copy.
    """
    if len(rows) < MIN_ROWS:
        return
    centred = rows - rows.mean(axis=0)
    spreads = centred.std(axis=0)
    scores = centred / np.where(spreads > 0, spreads, np.inf)
    correlations = scores.T @ scores / len(rows)
    residual_variances = 1 - correlations**2
    is_candidate = np.triu(residual_variances < MAX_RESIDUAL**2, 1)
    if not is_candidate.any():
        return
    gaps = np.diff(np.sort(scores, axis=0), axis=0)
    distinct_counts = (gaps > 0).sum(axis=0)
    errors = np.maximum(np.where(gaps > 0, gaps, np.inf).min(axis=0) / 2, MIN_ROUNDING_ERROR)
    bounds = errors[:, None] + errors
    copies: set[int] = set()
    for i, j in np.argwhere(is_candidate & (residual_variances < bounds**2)).tolist():
        if i in copies or j in copies:
            continue
        x = scores[:, i]
        y = scores[:, j] * np.sign(correlations[i, j])
        is_monotone = (np.diff(y[np.lexsort((y, x))]) >= 0).all()
        # The factor allows for the error of the fitted line.
        if is_monotone and np.abs(x - y).max() <= 2 * bounds[i, j]:
            copy, source = (i, j) if distinct_counts[i] < distinct_counts[j] else (j, i)
            copies.add(copy)
            yield copy, [source]
