"""Functions that groupings share."""

from collections.abc import Iterable

import numpy as np

from mixsel.model import Array, Evidence, Groups


def build_groups(k: int, evidence: Iterable[Evidence]) -> Groups:
    """The clusters of k components after joining every pair that is not distinct."""
    evidence = tuple(evidence)
    clusters = np.arange(k)
    for i, j in (test.pair for test in evidence if not test.distinct):
        clusters[clusters == clusters[j]] = clusters[i]
    return Groups(clusters=tuple(clusters.tolist()), evidence=evidence)


def compute_flanking_peaks(values: Array) -> Array:
    """At each index of the last axis, the lower of the maxima to its left and to its right.

    Both include the index itself, so the result exceeds `values` only in a dip between two modes.
    """
    left = np.maximum.accumulate(values, axis=-1)
    right = np.maximum.accumulate(values[..., ::-1], axis=-1)
    return np.asarray(np.minimum(left, right[..., ::-1]))
