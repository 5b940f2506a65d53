"""The array type in signatures, and membership matrices from labels or log-densities."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def encode_one_hot(labels: Array, k: int) -> Array:
    """(n, k) with a 1 at each row's label."""
    return np.asarray(labels[:, None] == np.arange(k), dtype=np.float64)


def normalise_log_joint(log_joint: Array) -> tuple[Array, Array]:
    """The probabilities (n, k) and log marginal densities (n,) from log(prior x density)."""
    maximum = log_joint.max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):  # a row that is impossible under every component
        odds = np.exp(log_joint - maximum)
    total = odds.sum(axis=1, keepdims=True)
    return odds / total, (maximum + np.log(total))[:, 0]
