"""Runnalls' merge criterion."""

import numpy as np
from attrs import frozen

from mixsel.model import Array, Mixture
from mixsel.plugin import MergeCriterion, Procedure
from mixsel.toolkit.capabilities import require_moments


@frozen
class Runnalls(MergeCriterion):
    """A bound on a merge's loss of log-likelihood: (w ln|S| - wi ln|Si| - wj ln|Sj|) / 2."""

    name = "runnalls"

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def __call__(self, mixture: Mixture, pairs: Array, replacements: Mixture) -> Array:
        before = mixture.weights * np.linalg.slogdet(mixture.moments()[1])[1]
        after = replacements.weights * np.linalg.slogdet(replacements.moments()[1])[1]
        return np.asarray((after - before[pairs].sum(axis=1)) / 2)
