"""The rows that represent each cluster best."""

from functools import partial

import numpy as np

from mixsel.engine import assignment
from mixsel.engine.clustering import Clustering
from mixsel.engine.labelling import Labeller
from mixsel.model import Array, Block


def find_typical_rows(result: Clustering, count: int) -> list[Array]:
    """For each cluster, the positions of its `count` rows of highest density, densest first.

    Densities are in prepared units, where a transform's Jacobian does not favour small values.
    """
    labeller = result.labeller
    score_table = partial(labeller.map_table, partial(_score_block, labeller), (-np.inf, 0))
    scores = np.asarray(result.map_rows(result.require_source(), score_table))
    # The density of an incomplete row has fewer dimensions, so complete rows come first.
    order = np.lexsort((-scores[:, 0], -scores[:, 1]))
    labels = np.asarray(result.labels)[order]
    return [order[labels == cluster][:count] for cluster in range(result.n_clusters)]


def _score_block(labeller: Labeller, block: Block) -> Array:
    """(n, 2): the joint log-density with the most probable cluster, and the observed count."""
    mixture = labeller.step.mixture
    probabilities = assignment.compute_probabilities(labeller.step, labeller.clusters, block)
    scores = mixture.family.posterior(mixture, block)[1] + np.log(probabilities.max(axis=1))
    return np.column_stack([scores, (~np.isnan(block.rows)).sum(axis=1)])
