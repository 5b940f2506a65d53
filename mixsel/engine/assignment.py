"""Assign rows to clusters under a Step."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from attrs import evolve

from mixsel.model import (
    Agreement,
    Array,
    Block,
    Dataset,
    Groups,
    Partition,
    Preparation,
    Step,
    encode_one_hot,
)
from mixsel.numerics.agreement import (
    build_contingency_table,
    compute_adjusted_rand,
    count_misclassified,
)
from mixsel.plugin import guard_part


def compute_probabilities(step: Step, clusters: Sequence[int], block: Block) -> Array:
    """Each row's probability of each cluster, (n, clusters)."""
    membership = encode_one_hot(np.array(clusters), max(clusters) + 1)
    return np.asarray(step.memberships(block) @ membership)


def assign_labels(step: Step, clusters: Sequence[int], block: Block) -> Array:
    """Each row's most probable cluster, (n,)."""
    if len(set(clusters)) < len(clusters):
        return np.asarray(compute_probabilities(step, clusters, block).argmax(axis=1))
    components = step.rule.labels(block) if step.rule else step.memberships(block).argmax(axis=1)
    return np.asarray(np.array(clusters)[components])


def flag_outliers(step: Step, block: Block) -> Array:
    return guard_part(step.mixture.family).outliers(step.mixture, block)


def count_outliers(step: Step, data: Dataset) -> float:
    return float(data.restore_totals(data.reduce(partial(_sum_outlier_weights, step))))


def apply_fixed_k(groups: Groups, fixed: bool) -> Groups:
    """With `fixed`, every component stays a cluster, and only the evidence is kept."""
    return evolve(groups, clusters=tuple(range(len(groups.clusters)))) if fixed else groups


def build_partition(step: Step, groups: Groups | None, data: Dataset) -> Partition:
    """The Step's clusters, numbered by descending size."""
    clusters = _rank_clusters(step, groups)
    sizes = None if step.labels is not None else data.reduce(partial(_sum_sizes, step, clusters))
    return _order_clusters(step, groups, sizes, data)


def run_final_pass(step: Step, groups: Groups, data: Dataset) -> tuple[Partition, float, float]:
    """The partition, the weight of the outliers and the log-Jacobian, in at most one pass."""
    clusters = _rank_clusters(step, groups)
    preparation = data.preparation
    if not step.tally or len(set(clusters)) < len(clusters):
        sizes, outlier_weight, log_jacobian = data.reduce(
            partial(_sum_block_totals, step, clusters, preparation)
        )
        return _order_clusters(step, groups, sizes, data), outlier_weight, log_jacobian
    component_sizes, outlier_weight = step.tally
    if data.complete and not preparation.transforms:  # every row has the same Jacobian
        log_jacobian = data.n * preparation.compute_log_jacobians(data.pilot.take(slice(1)))[0]
    else:
        log_jacobian = data.reduce(preparation.sum_log_jacobians)
    sizes = np.bincount(clusters, component_sizes)
    return _order_clusters(step, groups, sizes, data), outlier_weight, log_jacobian


def compute_agreement(labels: Array, truth: Array, weights: Array, k: int) -> Agreement | None:
    """Clusters against reference classes, over the rows that have both."""
    is_known = (labels >= 0) & (truth != "")
    if not is_known.any():
        return None
    observed = build_contingency_table(truth[is_known], labels[is_known], weights[is_known])
    counts = np.zeros((len(observed), k))
    counts[:, np.unique(labels[is_known])] = observed
    return Agreement(
        adjusted_rand=compute_adjusted_rand(counts),
        misplaced=count_misclassified(counts),
        classes=tuple(map(str, np.unique(truth[is_known]))),
        counts=counts,
    )


def _rank_clusters(step: Step, groups: Groups | None) -> tuple[int, ...]:
    """The cluster of each component, numbered from 0 with no gaps."""
    clusters = groups.clusters if groups else range(step.n_components)
    ranks = {cluster: rank for rank, cluster in enumerate(sorted(set(clusters)))}
    return tuple(ranks[cluster] for cluster in clusters)


def _order_clusters(
    step: Step, groups: Groups | None, sizes: Array | None, data: Dataset
) -> Partition:
    """Ties in size are broken by location, so that the order does not depend on the start."""
    clusters = np.array(_rank_clusters(step, groups))
    if sizes is None or step.labels is not None:
        sizes = np.bincount(clusters[step.labels], data.rows().weights, clusters.max() + 1)
    mixture = step.mixture
    if mixture.family.has_moments:
        locations = mixture.moments()[0] / data.preparation.spread
    else:
        locations = next(iter(mixture.parameters.values())).reshape(mixture.k, -1)
    positions = np.bincount(clusters, locations.sum(axis=1))
    order = np.lexsort((positions, -(sizes / sizes.sum()).round(12)))
    return Partition(
        clusters=tuple(np.argsort(order)[clusters].tolist()),
        sizes=tuple(data.restore_totals(sizes[order]).tolist()),
        evidence=groups.evidence if groups else (),
    )


def _sum_sizes(step: Step, clusters: tuple[int, ...], block: Block) -> Array:
    return np.bincount(assign_labels(step, clusters, block), block.weights, max(clusters) + 1)


def _sum_outlier_weights(step: Step, block: Block) -> float:
    return float(block.weights @ flag_outliers(step, block))


def _sum_block_totals(
    step: Step, clusters: tuple[int, ...], preparation: Preparation, block: Block
) -> tuple[Array, float, float]:
    if step.rule or len(set(clusters)) < len(clusters):
        sizes = _sum_sizes(step, clusters, block)
        is_outlier = flag_outliers(step, block)
    else:
        components, is_outlier = guard_part(step.mixture.family).classify(step.mixture, block)
        sizes = np.bincount(components, block.weights, len(clusters))[np.argsort(clusters)]
    return sizes, float(block.weights @ is_outlier), preparation.sum_log_jacobians(block)
