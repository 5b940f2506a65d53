"""The criteria for hard partitions."""

import math
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Mixture, Step
from mixsel.numerics.partitions import compute_pooling_gain
from mixsel.plugin import Context, Criterion, guard_part

_GAINS: WeakKeyDictionary[Mixture, dict[tuple[float, float], float]] = WeakKeyDictionary()
"""By n and penalty. A run scores a Step several times, and a gain costs k factorisations."""


@frozen
class PooledBIC(Criterion):
    """BIC, with the covariances of well-separated clusters pooled wherever that lowers it.

    Plain BIC penalises a separate covariance for every cluster, so in high dimensions it merges
    clusters that are far apart. For a family without covariances, this is plain BIC.
    """

    name = "pooled-bic"

    def compute_penalty(self, n: float) -> float:
        """The penalty for each parameter."""
        return math.log(n)

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        penalty = self.compute_penalty(data.n)
        scores = [-2 * step.log_likelihood + step.n_parameters * penalty for step in steps]
        gains = [_compute_gain(step.mixture, data, penalty) for step in steps]
        return np.asarray(np.subtract(scores, gains))


@frozen
class PooledHQ(PooledBIC):
    """Like pooled-bic, with Hannan and Quinn's penalty of 2 ln ln n, and at least AIC's 2.

    It stays near AIC, but grows with n, so that chance splits of a cluster die out.
    """

    name = "pooled-hq"

    def compute_penalty(self, n: float) -> float:
        return 2 * math.log(max(math.log(n), math.e))


def _compute_gain(mixture: Mixture, data: Dataset, penalty: float) -> float:
    family = mixture.family
    if not family.has_moments:
        return 0.0
    gains = _GAINS.setdefault(mixture, {})
    if (data.n, penalty) in gains:
        return gains[data.n, penalty]
    d = data.d
    count_parameters = guard_part(family).n_parameters
    covariance_parameters = count_parameters(2, d) - count_parameters(1, d) - 1 - d
    sizes = mixture.weights * data.n
    gain = compute_pooling_gain(sizes, *mixture.moments(), covariance_parameters, penalty)
    return gains.setdefault((data.n, penalty), float(gain))
