"""Join components while that lowers the classification entropy substantially."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Evidence, Groups, Step
from mixsel.plugin import Context, Grouping, option
from mixsel_plugins.groupings.agglomeration import Pair, iter_greedy_merges, merge_until_distinct

MEASURE = "entropy R-squared of the pair"
MAX_SAMPLE_ROWS = 10_000


class MergeScore(NamedTuple):
    """Orders merges: pairs that overlap first, and then by gain."""

    is_overlapping: bool
    gain: float
    """The decrease in -sum_ij p_ij ln p_ij."""
    overlap: float
    """The gain over its maximum: 0 for disjoint components, and 1 for identical ones."""


@frozen(kw_only=True)
class Entropy(Grouping):
    """Join the pair that most lowers the entropy, down to the elbow (Baudry et al. 2010)."""

    name = "entropy"
    handles_missing = True

    apart: float = option(
        0.05, "Never join a pair with less overlap than this.", at_least=0, at_most=1
    )
    together: float = option(
        0.25, "Continue past the elbow while the next pair overlaps more.", at_least=0, at_most=1
    )

    def __call__(self, step: Step, data: Dataset, ctx: Context) -> Groups:
        """The curve has an elbow even if all pairs or none are disjoint, hence the two bounds."""
        block = data.sample(MAX_SAMPLE_ROWS).rows()
        probabilities = step.mixture.family.posterior(step.mixture, block)[0]
        merges = list(iter_entropy_merges(probabilities, block.weights, self.apart))
        elbow = find_elbow(np.array([score.gain for _, score in merges]))
        evidence = []
        for index, (pair, score) in enumerate(merges):
            bound = self.apart if index < elbow else max(self.together, self.apart)
            evidence.append(
                Evidence(pair=pair, value=1 - score.overlap, threshold=1 - bound, measure=MEASURE)
            )
        return merge_until_distinct(step.n_components, evidence)


def iter_entropy_merges(
    probabilities: Array, weights: Array, min_overlap: float
) -> Iterator[tuple[Pair, MergeScore]]:
    """The merges down to one group, largest gain first; those below `min_overlap` come last."""
    shares = probabilities.T.copy()
    entropies = _compute_entropies(shares, weights)

    def score_pairs(pairs: Array) -> Iterator[MergeScore]:
        for i, j in pairs:
            gain = entropies[i] + entropies[j] - _compute_entropies(shares[i] + shares[j], weights)
            sizes = np.array([shares[i] @ weights, shares[j] @ weights]) + 1e-300
            overlap = float(np.clip(gain / (sizes @ np.log(sizes.sum() / sizes)), 0, 1))
            yield MergeScore(overlap >= min_overlap, float(gain), overlap)

    def merge_pair(i: int, j: int) -> None:
        shares[i] += shares[j]
        entropies[i] = _compute_entropies(shares[i], weights)

    return iter_greedy_merges(len(shares), score_pairs, merge_pair)


def find_elbow(gains: Array) -> int:
    """The number of merges at the breakpoint of the best two-line fit to the entropy curve."""
    curve = np.append(0, gains.cumsum())

    def compute_residual(segment: Array) -> float:
        x = np.arange(len(segment))
        return float(np.square(segment - np.polyval(np.polyfit(x, segment, 1), x)).sum())

    return min(
        range(1, len(gains)),
        key=lambda m: compute_residual(curve[: m + 1]) + compute_residual(curve[m:]),
        default=0,
    )


def _compute_entropies(shares: Array, weights: Array) -> Array:
    return np.asarray((-shares * np.log(shares + 1e-300)) @ weights)
