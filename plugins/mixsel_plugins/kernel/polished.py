"""A criterion for fits that do not maximise the likelihood."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Step
from mixsel.plugin import Context, Criterion, option


@frozen(kw_only=True)
class PolishedBIC(Criterion):
    """The BIC that a model reaches after a few EM iterations. The model itself is unchanged.

    BIC assumes maximum likelihood. At any other estimate it includes the estimation error, and
    favours extra components that only compensate for it.
    """

    name = "polished-bic"

    iterations: int = option(3, "The number of EM iterations before scoring.", at_least=1)

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        def compute_log_likelihoods(iterations: int) -> Array:
            fitter = ctx.part("fitter", "em", iterations=iterations)
            return np.array([fitter(data, step.mixture, ctx).log_likelihood for step in steps])

        gains = compute_log_likelihoods(self.iterations) - compute_log_likelihoods(0)
        # Where EM fails the gain is NaN, and fmax leaves the plain BIC.
        return np.asarray(ctx.part("criterion", "bic")(steps, data, ctx) - 2 * np.fmax(gains, 0))
