"""Agreement between two partitions."""

import numpy as np

from mixsel.model import Array


def build_contingency_table(a: Array, b: Array, weights: Array | None = None) -> Array:
    """The contingency table: row weights by the sorted distinct values of `a` and of `b`."""
    a_values, i = np.unique(a, return_inverse=True)
    b_values, j = np.unique(b, return_inverse=True)
    counts = np.bincount(i * len(b_values) + j, weights, len(a_values) * len(b_values))
    return counts.reshape(len(a_values), len(b_values)).astype(np.float64)


def compute_adjusted_rand(counts: Array) -> float:
    """Hubert and Arabie's (1985) index of a contingency table: 1 if equal, about 0 by chance."""
    joint_pairs, a_pairs, b_pairs, total_pairs = (
        float((sizes * (sizes - 1)).sum())
        for sizes in (counts, counts.sum(axis=1), counts.sum(axis=0), counts.sum(keepdims=True))
    )
    expected = a_pairs * b_pairs / total_pairs if total_pairs else 0.0
    denominator = (a_pairs + b_pairs) / 2 - expected
    return (joint_pairs - expected) / denominator if denominator else 1.0


def count_misclassified(counts: Array) -> float:
    """The weight outside the optimal one-to-one matching of a contingency table's classes."""
    from scipy.optimize import linear_sum_assignment

    return float(counts.sum() - counts[linear_sum_assignment(counts, maximize=True)].sum())
