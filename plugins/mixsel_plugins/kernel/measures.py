"""Scott and Szewczyk's similarities, ∫fg / sqrt(∫f² ∫g²), and a substitute for many columns."""

import math
from typing import ClassVar

import numpy as np
from attrs import frozen

from mixsel.model import Array, Mixture
from mixsel.plugin import MergeCriterion, Procedure
from mixsel.toolkit.capabilities import require_moments, require_overlap
from mixsel.toolkit.similarity import compute_log_norms, compute_log_overlaps, get_overlap_family
from mixsel_plugins.kernel.pairs import BATCH_ELEMENTS

MAX_SIMILARITY_COLUMNS = 4
"""Overlaps depend on volumes, which vary exponentially with the number of columns. With more, one
component absorbs kernels from all clusters under MEASURE1, and the narrowest dominates MEASURE2."""


class Similarity(MergeCriterion):
    """The cost is -ln similarity, which still orders pairs whose similarity underflows."""

    max_components: ClassVar[float] = math.inf
    """The largest mixture from which a phase is reliable."""

    def check(self, procedure: Procedure) -> None:
        require_overlap(self, procedure)

    def is_reliable(self, k: int, d: int) -> bool:
        """Whether it suits a phase that starts from k components in d columns."""
        return d <= MAX_SIMILARITY_COLUMNS and k <= self.max_components

    def measure(self, cost: float) -> float:
        return math.exp(-max(cost, 0.0))


@frozen
class Measure1(Similarity):
    """The similarity of the two components, regardless of their weights."""

    name = "measure1"
    max_components = 500  # among more kernels, isolated ones crowd out the clusters

    def __call__(self, mixture: Mixture, pairs: Array, replacements: Mixture) -> Array:
        return self.compute_costs(mixture, pairs)

    def compute_costs(self, mixture: Mixture, pairs: Array) -> Array:
        """The costs (m,), for which no replacements need to be built."""
        i, j = pairs.T
        half_log_norms = compute_log_norms(mixture) / 2
        log_overlaps = get_overlap_family(mixture).log_overlap(mixture, mixture, pairs)
        return np.asarray(half_log_norms[i] + half_log_norms[j] - log_overlaps)


@frozen
class Measure2(Similarity):
    """The similarity of the whole mixture before and after the merge."""

    name = "measure2"
    pairwise = False

    def __call__(self, mixture: Mixture, pairs: Array, replacements: Mixture) -> Array:
        """With c = w r - wi fi - wj fj, 1 - similarity² = (<c,c> - <f,c>²/<f,f>) / <f+c,f+c>."""
        i, j = pairs.T
        index = np.arange(len(pairs))
        log_overlaps = compute_log_overlaps(mixture, mixture)
        log_norms = compute_log_norms(replacements)
        log_unit = max(log_overlaps.max(), log_norms.max())
        old_old = np.exp(log_overlaps - log_unit) * mixture.weights * mixture.weights[:, None]
        new_old = np.exp(compute_log_overlaps(replacements, mixture) - log_unit)
        new_old = new_old * mixture.weights * replacements.weights[:, None]
        totals = old_old.sum(axis=1)
        ff = totals.sum()
        fc = new_old.sum(axis=1) - totals[i] - totals[j]
        cc = (
            replacements.weights**2 * np.exp(log_norms - log_unit)
            - 2 * (new_old[index, i] + new_old[index, j])
            + (old_old[i, i] + 2 * old_old[i, j] + old_old[j, j])
        )
        with np.errstate(divide="ignore", invalid="ignore"):  # the similarity may be 0
            loss = (cc - fc**2 / ff) / (ff + 2 * fc + cc)
            return np.asarray(-0.5 * np.log1p(-np.clip(loss, 0, 1)))


@frozen
class DiagonalRunnalls(MergeCriterion):
    """Runnalls' bound on a merge's loss of log-likelihood, from the columns' variances alone.

    It takes O(d) time for a pair, and needs no estimate of a small component's correlations.
    """

    name = "diagonal-runnalls"

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def __call__(self, mixture: Mixture, pairs: Array, replacements: Mixture) -> Array:
        return self.compute_costs(mixture, pairs)

    def compute_costs(self, mixture: Mixture, pairs: Array) -> Array:
        """The costs (m,): the sum over columns of (w ln v - wi ln vi - wj ln vj) / 2."""
        means, covariances = mixture.moments()
        variances = np.einsum("jaa->ja", covariances)
        log_volumes = mixture.weights * np.log(variances).sum(axis=1)
        costs = []
        size = max(1, BATCH_ELEMENTS // means.shape[1])
        for start in range(0, len(pairs), size):
            i, j = pairs[start : start + size].T
            weights = mixture.weights[i] + mixture.weights[j]
            a = (mixture.weights[i] / weights)[:, None]
            merged = a * variances[i] + (1 - a) * (variances[j] + a * (means[i] - means[j]) ** 2)
            costs.append(weights * np.log(merged).sum(axis=1) - log_volumes[i] - log_volumes[j])
        return np.asarray(np.concatenate(costs) / 2)
