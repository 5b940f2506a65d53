"""The columns that mark each cluster, and the clusters' standardised means in them."""

from typing import NamedTuple

import numpy as np

from mixsel.analysis.cluster_moments import compute_cluster_moments
from mixsel.model import Array, Selection, encode_one_hot


class ColumnMeans(NamedTuple):
    """The clusters in the user's columns. A transformed column of a model is in prepared units."""

    weights: Array
    """(clusters,)."""
    means: Array
    """(clusters, columns)."""
    deviations: Array
    """(columns,) pooled within clusters."""

    @property
    def z_scores(self) -> Array:
        """(clusters, columns): `means` in standard deviations of all rows from their mean."""
        offsets = self.means - self.weights @ self.means
        spread = np.hypot(self.deviations, np.sqrt(self.weights @ offsets**2))
        return np.asarray(offsets / np.where(spread > 0, spread, np.inf))


def compute_column_means(selection: Selection) -> ColumnMeans:
    """The family must have moments."""
    if not selection.data.preparation.reduction:
        weights, means, covariances = compute_cluster_moments(selection)
        return ColumnMeans(weights, means, np.sqrt(weights @ np.einsum("kii->ki", covariances)))
    clusters = np.sort(selection.partition.clusters)
    shares = encode_one_hot(clusters, selection.n_clusters).T * selection.weights
    weights = shares.sum(axis=1)
    means = shares / weights[:, None] @ selection.means
    return ColumnMeans(weights, means, selection.column_deviations)


def rank_markers(column_means: ColumnMeans, count: int) -> list[int]:
    """The indices of `count` columns. The clusters take turns to add their best remaining marker.

    A column marks a cluster if its mean there lies above, or below, that of every other cluster.
    """
    z_scores = column_means.z_scores
    if len(z_scores) == 1:
        return list(map(int, np.argsort(-column_means.deviations, kind="stable")[:count]))
    ordered = np.sort(z_scores, axis=0)
    margins = np.maximum(z_scores - ordered[-2], ordered[1] - z_scores)
    # The second term ranks the columns of a cluster that is extreme in none, or only barely.
    scores = margins.clip(0) + np.abs(z_scores) / 2
    rankings = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return list(dict.fromkeys(rankings.T.ravel().tolist()))[:count]
