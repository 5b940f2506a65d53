"""The criterion `mixed-bic`."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Key, Step
from mixsel.plugin import Context, Criterion

LOG_BAYES_FACTOR = Key[float]("log_bayes_factor", "Against one class, both with dependence.")
MISFIT_PENALTY = Key[float]("misfit_penalty", "0 unless local independence is rejected.")

ENTROPY_WEIGHT = 4.0
"""Cutting one continuum more finely gains about 3 in log-likelihood per unit of entropy."""
MIN_CLASS_GAIN = 0.05
"""In log-likelihood per row. With enough rows, any smaller dependence would buy a class."""


@frozen
class MixedBic(Criterion):
    """-2 log Bayes factor against one class, as the search `latent-classes` estimates it.

    It is BIC for the Steps of any other search.
    """

    name = "mixed-bic"

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        if not all(LOG_BAYES_FACTOR in step.details for step in steps):
            return np.asarray(ctx.part("criterion", "bic")(steps, data, ctx))
        return np.array(
            [2 * (step.details[MISFIT_PENALTY] - step.details[LOG_BAYES_FACTOR]) for step in steps]
        )
