"""BIC for few rows per dimension."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Step
from mixsel.plugin import Context, Criterion, Statement
from mixsel_plugins.wide.grouping import MIN_HIGH_DIMENSIONS


@frozen
class SmallSampleBIC(Criterion):
    """BIC whose penalty is multiplied by n / (n - d - k), as AICc's is in multivariate regression.

    With few rows per dimension, some partition of any normal sample is nearly separated. In many
    dimensions, ln n becomes ln(n / k): a component's parameters are estimated from its own rows,
    and graph communities, unlike the best of many EM starts, are not selected for their likelihood.
    """

    name = "small-sample-bic"

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        size = "n / k" if len(result.model_columns) >= MIN_HIGH_DIMENSIONS else "n"
        yield Statement(
            "search",
            "For n rows, d dimensions and k components, each parameter beyond those of one normal "
            f"had the penalty ln({size}) n / (n - d - k).",
        )

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        n = data.n
        statistics = [
            (s.log_likelihood, s.n_parameters - _count_base_parameters(s, data.d), s.n_components)
            for s in steps
        ]
        log_likelihoods, added, k = np.array(statistics).reshape(-1, 3).T
        # Every model is charged one full covariance. Principal components are uncorrelated by
        # construction, so a diagonal family would otherwise get the rotation at no cost.
        base_penalty = data.d * (data.d + 3) / 2 * np.log(n)
        log_sizes = np.log(n / k).clip(2) if data.d >= MIN_HIGH_DIMENSIONS else np.log(n)
        penalty = added * log_sizes * n / np.maximum(n - data.d - k, 1)
        return np.asarray(-2 * log_likelihoods + base_penalty + penalty)


def _count_base_parameters(step: Step, d: int) -> int:
    """The Step's parameters that one normal with a full covariance has too."""
    return min(step.mixture.family.n_parameters(1, d), step.n_parameters, d * (d + 3) // 2)
