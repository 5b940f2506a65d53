"""From discriminants (n, g) to class indices and posterior probabilities."""

import numpy as np

from mixsel.model import Array

UNUSABLE = -1
"""The class index of a row with a missing value."""
UNDECIDED = -2
"""The class index of a row for which two classes tie."""
TIE_TOLERANCE = 1e-10
"""Discriminants within this relative distance differ by rounding error alone."""


def choose_classes(discriminants: Array, probabilistic: bool) -> Array:
    """Each row's class index (n,), or UNDECIDED."""
    is_maximum = _flag_maxima(discriminants, probabilistic).view(np.uint8)
    indices = np.einsum("g,gn->n", np.arange(len(is_maximum), dtype=np.int16), is_maximum)
    return np.where(is_maximum.sum(axis=0, dtype=np.int16) == 1, indices, np.int16(UNDECIDED))


def compute_posteriors(discriminants: Array, probabilistic: bool) -> Array:
    """(n, g), each row summing to 1. If not `probabilistic`, uniform over the tied maxima."""
    values = np.ascontiguousarray(discriminants.T)
    with np.errstate(invalid="ignore"):  # a row outside every class's support gives NaN
        if probabilistic:
            odds = np.exp(values - values.max(axis=0))
        else:
            odds = _flag_maxima(discriminants, False).astype(np.float64)
        odds /= odds.sum(axis=0)
    return np.asarray(odds.T)


def _flag_maxima(discriminants: Array, probabilistic: bool) -> Array:
    """Which classes attain each row's maximum: (g, n), as NumPy is slow along a short last axis."""
    values = np.ascontiguousarray(discriminants.T)
    maximum = values.max(axis=0)
    # A log posterior is dimensionless, so it also gets an absolute tolerance.
    return np.asarray(values >= maximum - TIE_TOLERANCE * (np.abs(maximum) + probabilistic))
