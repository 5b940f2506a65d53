"""The errors of assigning each row to one cluster, and the weights that undo them."""

import numpy as np

from mixsel.model import Array, encode_one_hot

MAX_CONDITION_NUMBER = 1e6


def compute_joint_table(probabilities: Array, labels: Array, weights: Array) -> Array:
    """(k, k) the expected weight of the rows of cluster t that have the label s, at [t, s]."""
    k = probabilities.shape[1]
    return np.asarray(probabilities.T @ (encode_one_hot(labels, k) * weights[:, None]))


def invert_error_matrix(joint_table: Array) -> Array | None:
    """The inverse of P(label | cluster); None if it is singular, as when a label is unused.

    Row s holds the BCH weights, for every cluster, of a row with the label s (Bolck, Croon &
    Hagenaars 2004). They sum to 1, and some are negative.
    """
    matrix = joint_table / np.maximum(joint_table.sum(axis=1, keepdims=True), 1e-300)
    return np.linalg.inv(matrix) if np.linalg.cond(matrix) < MAX_CONDITION_NUMBER else None
