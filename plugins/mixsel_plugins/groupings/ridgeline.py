"""Join components while the density has no deep dip between them."""

from collections.abc import Iterator

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Evidence, Groups, Mixture, Step
from mixsel.numerics.merging import replacements
from mixsel.plugin import Context, Grouping, Procedure, option
from mixsel.toolkit.capabilities import require_moments
from mixsel.toolkit.grouping import compute_flanking_peaks
from mixsel_plugins.groupings.agglomeration import iter_greedy_merges, merge_until_distinct

MEASURE = "relative dip of the ridgeline density"

ODDS = np.exp(np.linspace(-20, 20, 801))[:, None]
"""The grid of s. Equal steps in the log odds suit components of very unequal spreads."""


@frozen(kw_only=True)
class Ridgeline(Grouping):
    """Join the pair whose density has the shallowest dip along its ridgeline (Hennig 2010)."""

    name = "ridgeline"
    handles_missing = True

    ratio: float = option(
        0.2,
        "Join a pair whose minimum density is at least this share of that at its lower mode.",
        above=0,
        at_most=1,
    )

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def __call__(self, step: Step, data: Dataset, ctx: Context) -> Groups:
        """A joined group is treated as one normal with its moments."""
        normal = ctx.part("family", "VVV")
        groups = normal.from_moments(step.mixture.weights, *step.mixture.moments())

        def merge_pair(i: int, j: int) -> None:
            nonlocal groups
            groups = groups.put([i], replacements(groups, np.array([[i, j]])))

        merges = iter_greedy_merges(groups.k, lambda pairs: iter_ratios(groups, pairs), merge_pair)
        evidence = (
            Evidence(pair=pair, value=1 - ratio, threshold=1 - self.ratio, measure=MEASURE)
            for pair, ratio in merges
        )
        return merge_until_distinct(groups.k, evidence)


def iter_ratios(mixture: Mixture, pairs: Array) -> Iterator[float]:
    """For each pair of normals, the density in the dip over that at the lower mode; 1 if unimodal.

    Every mode lies on x(s) = (A⁻¹ + s B⁻¹)⁻¹ (A⁻¹a + s B⁻¹b), s > 0 (Ray & Lindsay 2005). On axes
    where a = 0, A = I and B is diagonal, that is b s / (B + s).
    """
    i, j = pairs.T
    means, covariances = mixture.moments()
    whitening = np.linalg.inv(np.linalg.cholesky(covariances))[i]
    eigenvalues, axes = np.linalg.eigh(whitening @ covariances[j] @ whitening.mT)
    squared_shifts = np.einsum("mab,mac,mc->mb", axes, whitening, means[j] - means[i]) ** 2
    for log_weights, variances, squares in zip(
        np.log(mixture.weights[pairs]), eigenvalues.clip(1e-300), squared_shifts, strict=True
    ):
        factors = (variances + ODDS) ** -2
        first = log_weights[0] - (factors * ODDS**2) @ squares / 2
        second = log_weights[1] - (np.log(variances).sum() + factors @ (squares * variances)) / 2
        log_densities = np.logaddexp(first, second)
        yield float(np.exp((log_densities - compute_flanking_peaks(log_densities)).min()))
