"""Merging the clusters of a partition that BIC prefers as one normal."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Dataset, Groups, Mixture, Step
from mixsel.numerics.merging import all_pairs, merge, merge_moments
from mixsel.numerics.partitions import compute_pooling_gain
from mixsel.plugin import Context, Grouping, guard_part
from mixsel.toolkit.centre_fitter import estimate_moments
from mixsel.toolkit.partition_search import USER_THRESHOLD, get_allowed_k


@frozen
class Rejoin(Grouping):
    """Merge the clusters of a partition while that lowers the criterion.

    A partition from the user's threshold, marked `given` in its details, is not changed.
    """

    name = "rejoin"
    handles_missing = True

    def __call__(self, step: Step, data: Dataset, ctx: Context) -> Groups:
        family = step.mixture.family
        clusters = np.arange(step.n_components)

        def score_mixture(normal: Mixture) -> float:
            mixture = guard_part(family).start(normal, data)
            candidate = evolve(
                step,
                mixture=mixture,
                log_likelihood=data.reduce(partial(family.log_likelihood, mixture)),
                n_parameters=guard_part(family).n_parameters(mixture.k, data.d),
            )
            return float(ctx.score([candidate], data)[0])

        if not USER_THRESHOLD.get_value(step.details):
            normal_family = ctx.part("family", "VVV")
            normal = step.mixture
            if not family.has_moments:
                normal = normal_family.from_moments(normal.weights, *estimate_moments(data, normal))
            normal = normal_family.start(normal, data)
            best_score = score_mixture(normal)
            for merged, merged_clusters in iter_merges(normal, data.n, ctx):
                if (score := score_mixture(merged)) >= best_score:
                    break
                clusters = merged_clusters
                best_score = score
        return Groups(clusters=tuple(clusters.tolist()))


def iter_merges(mixture: Mixture, n: float, ctx: Context) -> Iterator[tuple[Mixture, Array]]:
    """Merge the pair with the most negative split gain, while there is one and k is allowed.

    Yields the merged mixture, and the index in it of each original component.
    """
    clusters = np.arange(mixture.k)
    while mixture.k - 1 in get_allowed_k(ctx):
        pairs = all_pairs(mixture.k)
        gains = compute_split_gains(mixture, pairs, n)
        if gains.min() >= 0:
            return
        i, j = pairs[gains.argmin()]
        mixture = merge(mixture, i, j)
        clusters = np.where(clusters == j, i, clusters - (clusters > j))
        yield mixture, clusters


def compute_split_gains(mixture: Mixture, pairs: Array, n: float) -> Array:
    """Ishioka's BIC of each pair (m, 2) as one normal minus its BIC as two, on the pair's rows.

    As two it is -2(l1 + l2 + n ln alpha) + 2q ln n, with q = d(d + 3)/2, alpha = 0.5/Phi(beta) and
    beta = |m1 - m2| / sqrt(u'(V1 + V2)u), u being the unit vector between the means. The two share
    a covariance if they are well separated and that lowers it.
    """
    from scipy.special import log_ndtr

    means, covariances = mixture.moments()
    merged_weights, _, merged_covariances = merge_moments(mixture, pairs)
    d = means.shape[1]
    sizes = n * mixture.weights[pairs]
    merged_sizes = n * merged_weights
    differences = means[pairs[:, 0]] - means[pairs[:, 1]]
    variances = np.einsum("ma,mhab,mb->m", differences, covariances[pairs], differences)
    beta = (differences**2).sum(axis=1) / np.sqrt(variances + 1e-300)
    gains = merged_sizes * np.linalg.slogdet(merged_covariances)[1]
    gains -= (sizes * np.linalg.slogdet(covariances)[1][pairs]).sum(axis=1)
    gains += 2 * merged_sizes * (math.log(0.5) - log_ndtr(beta))
    gains -= d * (d + 3) / 2 * np.log(np.maximum(merged_sizes, 2))
    gains += compute_pooling_gain(sizes, means[pairs], covariances[pairs], d * (d + 1) // 2)
    return np.asarray(gains)
