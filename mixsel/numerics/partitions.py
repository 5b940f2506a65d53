"""Hard partitions as mixtures, so that every method shares the criteria and the reports."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from attrs import evolve

from mixsel.errors import FitError, Note
from mixsel.model import Array, Block, Dataset, Mixture, Rule, Step, encode_one_hot
from mixsel.model.keys import INERTIA
from mixsel.numerics.appraisal import score_mixture
from mixsel.numerics.centres import find_nearest_centres, group_indices
from mixsel.plugin import Family, guard_part

ClusterSums = tuple[Array, Array, Array]
"""Sizes (k,), and sums of deviations (k, d) and of their outer products (k, d, d)."""

START_SMOOTHING = 0.1
"""The share of each row's responsibility that a start without moments spreads over all clusters.
A hard start can put a probability at 0 or 1, which is a fixed point of EM."""

MIN_POOLING_DISTANCE = 5.0
"""Pooled standard deviations between centres. The parts of one cluster are closer (2.7 for the
halves of a normal, 3.5 for a uniform), and pooling would under-penalise splitting it."""

_LABEL_COLUMN = "\0label"
"""The auxiliary column that keeps labels aligned with rows when a Block is split or sampled."""


def labelled_mixture(data: Dataset, family: Family, labels: Array) -> Mixture:
    """The start implied by `labels`, which number `data.rows()` from 0 with no gaps."""
    if family.has_moments:
        data = data.filled()
        return _fit_moments(data, family, *_compute_labelled_sums(data, labels))
    k = labels.max() + 1
    return _fit_labels(_attach_labels(data, labels), family, _get_labels, k, START_SMOOTHING)


def centred_mixture(data: Dataset, family: Family, centres: Array) -> Mixture:
    """The start implied by assigning each row to the nearest of `centres` (k, d)."""
    if family.has_moments:
        data = data.filled()
        return _fit_moments(data, family, centres, compute_centred_sums(data, centres))
    return _fit_labels(
        data, family, partial(_label_nearest, centres), len(centres), START_SMOOTHING
    )


def partition_step(
    data: Dataset, family: Family, *, rule: Rule | None = None, labels: Array | None = None
) -> Step:
    """A hard partition, scored as the mixture that its clusters imply.

    Pass the `rule` that defines it, or the `labels` of `data.rows()` if no rule can. With labels,
    new rows are assigned by the `rule` if there is one, and otherwise by the mixture.
    Its `inertia` is the sum of squares about the cluster means, in the user's units.
    """
    if labels is not None:
        centres, sums = _compute_labelled_sums(data, labels)
    elif rule is not None:
        centres = rule.centres
        sums = data.reduce(partial(compute_rule_sums, rule))
    else:
        raise TypeError("partition_step requires `rule` or `labels`")
    sizes, first, second = sums
    try:
        if family.has_moments:
            mixture = _fit_moments(data, family, centres, sums)
        elif labels is not None:
            mixture = _fit_labels(_attach_labels(data, labels), family, _get_labels, len(centres))
        else:
            assert rule is not None
            mixture = _fit_labels(data, family, rule.labels, len(centres))
        tally = None
        is_estimate = False
        if family.has_moments or data.n_distinct > len(data.pilot.rows):  # saves a pass
            log_likelihood, outlier_weight, is_estimate = score_mixture(data, mixture)
            tally = sizes, outlier_weight
        else:
            log_likelihood = data.reduce(partial(family.log_likelihood, mixture))
    except FitError as error:
        return Step.failed(unfitted(family, len(centres)), error.note, data.d)
    squares = np.einsum("kaa->a", second) - (first**2 / sizes[:, None]).sum(axis=0)
    return Step(
        mixture=mixture,
        log_likelihood=log_likelihood,
        n_parameters=guard_part(family).n_parameters(mixture.k, data.d),
        rule=rule,
        labels=labels,
        tally=tally,
        estimated=is_estimate,
        details={INERTIA: float(np.maximum(squares, 0) @ data.preparation.scale**2)},
    )


def unfitted(family: Family, k: int) -> Mixture:
    """A mixture with no parameters, for a Step that failed before it had any."""
    return Mixture(family, np.full(k, 1 / k), {})


def compute_cluster_sums(block: Block, labels: Array, centres: Array) -> ClusterSums:
    """The ClusterSums of `labels` (n,), about `centres` (k, d)."""
    k, d = centres.shape
    is_weighted = (block.weights != 1).any()
    first = np.empty((k, d))
    second = np.empty((k, d, d))
    for j, members in enumerate(group_indices(labels, k)):
        root_weights = np.sqrt(block.weights[members])
        deviations = block.rows.take(members, axis=0)
        deviations -= centres[j]
        if is_weighted:
            deviations *= root_weights[:, None]
        first[j] = root_weights @ deviations
        np.matmul(deviations.T, deviations, out=second[j])
    return np.bincount(labels, block.weights, k), first, second


def compute_rule_sums(rule: Rule, block: Block) -> ClusterSums:
    """The ClusterSums of the clusters that `rule` defines, about its centres."""
    return compute_cluster_sums(block, rule.labels(block), rule.centres)


def compute_centred_sums(data: Dataset, centres: Array) -> ClusterSums:
    """The ClusterSums with each row assigned to the nearest of `centres` (k, d)."""
    return data.reduce(partial(_compute_nearest_sums, centres))


def compute_cluster_moments(
    data: Dataset, centres: Array, sums: ClusterSums
) -> tuple[Array, Array, Array]:
    """Sizes (k,), means (k, d) and covariances (k, d, d) from the `sums` about `centres`.

    A cluster with fewer than 2(d + 1) rows, or a degenerate covariance, is shrunk towards the
    pooled covariance by d + 1 pseudo-rows, so that its likelihood is defined and bounded.
    """
    sizes, first, second = sums
    k, d = centres.shape
    check_cluster_sizes(sizes)
    shifts = first / sizes[:, None]
    scatter = first[:, :, None] * -shifts[:, None, :]
    scatter += second
    scatter[:, range(d), range(d)] += sizes[:, None] * data.preparation.rounding
    spread = data.preparation.spread
    within = scatter.sum(axis=0)
    # With few rows the pooled covariance is degenerate too. Its prior is one of k equal cells
    # that cover the data, which gains no likelihood over a single cluster.
    prior = np.diag(spread**2) / k ** (2 / d)
    pooled = (within + (d + 1) * prior) / (max(sizes.sum() - k, 0) + d + 1)
    if _is_degenerate(within[None], sizes.sum(keepdims=True), data.floor)[0]:
        pooled = np.diag(np.maximum(np.diag(pooled), (spread / k) ** 2))
    is_shrunk = sizes < 2 * (d + 1)
    is_shrunk[~is_shrunk] = _is_degenerate(scatter[~is_shrunk], sizes[~is_shrunk], data.floor)
    for j in np.flatnonzero(is_shrunk):
        scatter[j] += (d + 1) * pooled
    covariances = np.divide(scatter, (sizes + (d + 1) * is_shrunk)[:, None, None], out=scatter)
    return sizes, centres + shifts, covariances


def check_cluster_sizes(sizes: Array) -> None:
    """Raise FitError if any of `sizes` (k,) is not positive."""
    if (sizes <= 0).any():
        raise FitError(Note("partition.empty_cluster"))


def update_free_components(before: Mixture, after: Mixture, free: Sequence[int]) -> Mixture:
    """`before` with the `free` components of `after`, rescaled to their previous total weight."""
    updated = after.take(free)
    scale = before.weights[list(free)].sum() / updated.weights.sum()
    return before.put(free, evolve(updated, weights=updated.weights * scale))


def compute_pooling_gain(
    sizes: Array, means: Array, covariances: Array, n_parameters: int, penalty: float | None = None
) -> Array:
    """The decrease in BIC, at least 0, when clusters (..., k) pool their covariances.

    Pooling saves (k - 1) times a covariance's `n_parameters`, each worth `penalty` (by default
    ln n), and costs Box's M: n ln|pooled| - sum_j n_j ln|S_j|. The gain is 0 if any pair is within
    MIN_POOLING_DISTANCE.
    """
    n = sizes.sum(axis=-1)
    k = sizes.shape[-1]
    pooled = np.einsum("...k,...kab->...ab", sizes / n[..., None], covariances)
    centred = means - means[..., :1, :]
    products = centred @ np.linalg.solve(pooled, centred.mT)
    norms = np.diagonal(products, axis1=-2, axis2=-1)
    is_close = norms[..., None] + norms[..., None, :] - 2 * products < MIN_POOLING_DISTANCE**2
    is_separated = is_close.sum(axis=(-2, -1)) == k
    if not is_separated.any():
        return np.zeros(n.shape)
    log_volumes = (sizes * np.linalg.slogdet(covariances)[1]).sum(axis=-1)
    saving = (k - 1) * n_parameters * (np.log(n) if penalty is None else penalty)
    gain = saving - n * np.linalg.slogdet(pooled)[1] + log_volumes
    return np.where(is_separated, np.maximum(gain, 0), 0.0)


def _fit_moments(data: Dataset, family: Family, centres: Array, sums: ClusterSums) -> Mixture:
    sizes, means, covariances = compute_cluster_moments(data, centres, sums)
    mixture = guard_part(family).from_moments(sizes / sizes.sum(), means, covariances)
    return guard_part(family).start(mixture, data)


def _fit_labels(
    data: Dataset,
    family: Family,
    label_rows: Callable[[Block], Array],
    k: int,
    smoothing: float = 0.0,
) -> Mixture:
    """The mixture for responsibilities (1 - smoothing) [label = j] + smoothing n_j / n.

    Smoothing in proportion to n_j preserves the weights, and does not swamp a small cluster.
    """
    sizes = data.reduce(partial(_sum_weights, label_rows, k))
    check_cluster_sizes(sizes)
    assign = partial(_smooth_labels, label_rows, sizes / sizes.sum(), smoothing)
    return guard_part(family).from_responsibilities(data, assign)


def _sum_weights(label_rows: Callable[[Block], Array], k: int, block: Block) -> Array:
    return np.bincount(label_rows(block), block.weights, k)


def _smooth_labels(
    label_rows: Callable[[Block], Array], weights: Array, smoothing: float, block: Block
) -> Array:
    return (1 - smoothing) * encode_one_hot(label_rows(block), len(weights)) + smoothing * weights


def _attach_labels(data: Dataset, labels: Array) -> Dataset:
    block = data.rows()
    return data.holding(evolve(block, auxiliary={**block.auxiliary, _LABEL_COLUMN: labels}))


def _get_labels(block: Block) -> Array:
    return block.auxiliary[_LABEL_COLUMN]


def _label_nearest(centres: Array, block: Block) -> Array:
    """The nearest centre (n,), measured on each row's observed values."""
    if block.complete:
        return find_nearest_centres(block.rows, centres)
    return np.asarray(np.argmin([np.nansum((block.rows - c) ** 2, axis=1) for c in centres], 0))


def _compute_labelled_sums(data: Dataset, labels: Array) -> tuple[Array, ClusterSums]:
    """An arbitrary member (k, d) of each cluster, and the ClusterSums about those members."""
    block = data.rows()
    members = np.zeros(labels.max() + 1, np.intp)
    members[labels] = np.arange(len(labels))
    return block.rows[members], compute_cluster_sums(block, labels, block.rows[members])


def _compute_nearest_sums(centres: Array, block: Block) -> ClusterSums:
    return compute_cluster_sums(block, find_nearest_centres(block.rows, centres), centres)


def _is_degenerate(scatter: Array, sizes: Array, floor: Array) -> Array:
    """Whether each covariance, scatter / size, is singular or below `floor` in some direction."""
    from scipy.linalg.lapack import dpotrf

    is_degenerate = np.empty(len(sizes), bool)
    for j, matrix in enumerate(scatter):
        excess = matrix.copy()
        excess.flat[:: len(floor) + 1] -= sizes[j] * floor + 1e-11 * matrix.diagonal()
        is_degenerate[j] = dpotrf(excess.T, lower=True, clean=False, overwrite_a=True)[1] != 0
    return is_degenerate
