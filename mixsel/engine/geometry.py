"""The distances between a model's clusters, and the nesting of two models. No rows are needed."""

from collections.abc import Sequence

import numpy as np

from mixsel.engine.assignment import compute_probabilities
from mixsel.model import Array, Block, Preparation, Step, encode_one_hot
from mixsel.model.keys import MIN_DISTANCE
from mixsel.plugin import guard_part

DRAW_COUNT = 4000


def compute_min_distance(step: Step, clusters: Sequence[int], preparation: Preparation) -> float:
    """The smallest distance between components of different clusters, in standard deviations.

    It is the Mahalanobis distance under the pair's mean covariance. Without moments it is
    sqrt(-8 ln B) for the Bhattacharyya coefficient B, which is the same for two normals of equal
    covariance.
    """
    if MIN_DISTANCE in step.details:
        return step.details[MIN_DISTANCE]
    mixture = step.mixture
    is_pair = np.triu(np.not_equal.outer(clusters, clusters))
    if not mixture.family.has_moments:
        block, _ = _draw_block(step, preparation)
        roots = np.sqrt(mixture.family.posterior(mixture, block)[0] / mixture.weights)
        coefficient = ((roots.T * block.weights) @ roots)[is_pair].max(initial=1e-300)
        return float(np.sqrt(-8 * np.log(min(coefficient, 1))))
    means, covariances = mixture.moments()
    covariances = covariances + np.diag(1e-12 * preparation.spread**2)
    min_square = np.inf
    for j, others in enumerate(is_pair):
        offsets = means[others] - means[j]
        directions = np.linalg.solve((covariances[others] + covariances[j]) / 2, offsets[..., None])
        min_square = (offsets * directions[..., 0]).sum(axis=1).min(initial=min_square)
    return float(np.sqrt(max(min_square, 0)))


def compute_nesting(fine: Step, coarse: Step, preparation: Preparation) -> Array:
    """The proportion of each component of `fine` that `coarse` assigns to each of its own."""
    block, components = _draw_block(fine, preparation)
    probabilities = compute_probabilities(coarse, range(coarse.n_components), block)
    membership = encode_one_hot(components, fine.n_components)
    return np.asarray(membership.T @ probabilities / membership.sum(axis=0)[:, None])


def _draw_block(step: Step, preparation: Preparation) -> tuple[Block, Array]:
    """Equally many rows of each component, with weights that sum to 1, and their components."""
    mixture = step.mixture
    count = max(DRAW_COUNT // mixture.k, 50)
    components = np.arange(mixture.k).repeat(count)
    rows = guard_part(mixture.family).sample(mixture, components, np.random.default_rng(0))
    return Block.of(rows, mixture.weights[components] / count, preparation.rounding), components
