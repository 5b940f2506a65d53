"""The moments of the selected model's clusters, each of which may pool several components."""

import numpy as np

from mixsel.model import Array, Selection, encode_one_hot

Moments = tuple[Array, Array, Array]
"""Weights (c,), means (c, d) and covariances (c, d, d)."""


def pool_moments(weights: Array, means: Array, covariances: Array, clusters: Array) -> Moments:
    """The moments of the `clusters` (k,) of k components, by the law of total covariance."""
    proportions = encode_one_hot(clusters, clusters.max() + 1) * weights[:, None]
    totals = proportions.sum(axis=0)
    proportions /= totals
    centres = proportions.T @ means
    offsets = means - centres[clusters]
    second_moments = covariances + offsets[:, :, None] * offsets[:, None, :]
    return totals, centres, np.tensordot(proportions.T, second_moments, axes=1)


def compute_cluster_moments(selection: Selection) -> Moments:
    """The clusters' moments in prepared units."""
    mixture = selection.selected.mixture
    return pool_moments(mixture.weights, *mixture.moments(), np.array(selection.partition.clusters))


def compute_means_and_deviations(selection: Selection) -> tuple[Array, Array]:
    """The clusters' means and standard deviations in the user's units, each (c, d)."""
    clusters = np.sort(selection.partition.clusters)
    _, means, covariances = pool_moments(
        selection.weights, selection.parameters["means"], selection.covariances, clusters
    )
    return means, np.sqrt(np.einsum("kii->ki", covariances))


def select_discriminating_columns(selection: Selection, limit: int) -> list[int]:
    """The sorted indices of the `limit` columns with the largest between/within variance ratio."""
    weights, means, covariances = compute_cluster_moments(selection)
    between = weights @ (means - weights @ means) ** 2
    ratios = between / (weights @ np.einsum("kii->ki", covariances))
    return sorted(np.argsort(-ratios.round(9), kind="stable")[:limit].tolist())


def compute_whitening(weights: Array, covariances: Array) -> Array:
    """The (d, d) matrix A for which the pooled covariance of rows @ A is the identity."""
    within = np.tensordot(weights, covariances, axes=1)
    deviations = np.sqrt(np.diag(within))
    values, vectors = np.linalg.eigh(within / deviations / deviations[:, None])
    return np.asarray(vectors / np.sqrt(np.maximum(values, 1e-10)) / deviations[:, None])
