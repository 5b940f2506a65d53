"""Information criteria: -2 log L plus a penalty, lower being better."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Step
from mixsel.plugin import Context, Criterion, Statement, guard_part, hookimpl

MIXSEL_API = 1


class Penalised(Criterion):
    """A criterion whose penalty depends on the numbers of parameters p and of rows n alone."""

    def compute_penalty(self, p: Array, n: float) -> Array:
        """The penalty for each of the parameter counts `p`."""
        raise NotImplementedError

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        log_likelihoods = np.array([step.log_likelihood for step in steps])
        p = np.array([step.n_parameters for step in steps], dtype=np.float64)
        return np.asarray(-2 * log_likelihoods + self.compute_penalty(p, data.n))


@frozen
class AIC(Penalised):
    """Akaike's criterion: -2 log L + 2p."""

    name = "aic"

    def compute_penalty(self, p: Array, n: float) -> Array:
        return 2 * p


@frozen
class AICc(Penalised):
    """AIC for small samples: AIC + 2p(p + 1)/(n - p - 1); infinite unless n > p + 1."""

    name = "aicc"

    def compute_penalty(self, p: Array, n: float) -> Array:
        return np.where(n > p + 1, 2 * p * n / np.maximum(n - p - 1, 1e-12), np.inf)


@frozen
class BIC(Penalised):
    """The Bayesian criterion: -2 log L + p ln n."""

    name = "bic"

    def compute_penalty(self, p: Array, n: float) -> Array:
        return np.asarray(p * np.log(n))


@frozen
class CAIC(Penalised):
    """Consistent AIC: -2 log L + p (ln n + 1)."""

    name = "caic"

    def compute_penalty(self, p: Array, n: float) -> Array:
        return np.asarray(p * (np.log(n) + 1))


@frozen
class SABIC(Penalised):
    """Sample-size adjusted BIC: -2 log L + p ln((n + 2)/24)."""

    name = "sabic"

    def compute_penalty(self, p: Array, n: float) -> Array:
        return np.asarray(p * np.log((n + 2) / 24))


@frozen
class ICL(Criterion):
    """Integrated completed likelihood: BIC - 2 sum of ln(each row's largest probability)."""

    name = "icl"

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        log_probabilities = data.reduce(partial(_sum_log_max_probabilities, steps))
        return np.asarray(BIC()(steps, data, ctx) - 2 * log_probabilities)


@frozen
class LocalBIC(Criterion):
    """BIC that penalises a component's covariance parameters by that component's size.

    BIC + h sum_j ln w_j, where h is what one more component adds beyond its weight, its mean and
    a single volume. Those parameters are estimated from n w_j rows, not n. Uniform noise adds 2
    for each of the 2d bounds of its support, which is the gain from fitting them to the same rows.
    """

    name = "local-bic"

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if result.criterion == self.name:
            yield Statement(
                "choice",
                "Local BIC is BIC with each component's covariance parameters penalised by that "
                "component's size rather than by the sample size.",
            )

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        return BIC()(steps, data, ctx) + [_compute_local_penalty(step, data) for step in steps]


def _sum_log_max_probabilities(steps: Sequence[Step], block: Block) -> Array:
    posteriors = (step.mixture.family.posterior(step.mixture, block)[0] for step in steps)
    return np.array([block.weights @ np.log(posterior.max(axis=1)) for posterior in posteriors])


def _compute_local_penalty(step: Step, data: Dataset) -> float:
    family = guard_part(step.mixture.family)
    d = len(family.list_relevant_columns(data.d))
    h = family.n_parameters(2, d) - family.n_parameters(1, d) - 1 - d
    # Each parameter still costs at least 2, as in AIC, however small its component.
    shares = np.maximum(step.mixture.weights, min(np.e**2 / data.n, 1))
    noise_penalty = 4 * d if "noise" in step.mixture.shared else 0
    return noise_penalty + (float(h * np.log(shares).sum()) if h > 1 else 0.0)


@hookimpl
def mixsel_criteria() -> list[Criterion]:
    return [AIC(), AICc(), BIC(), CAIC(), SABIC(), ICL(), LocalBIC()]
