"""Distances from rows to centres."""

import numpy as np
from attrs import frozen

from mixsel.errors import FitError
from mixsel.model import Array, Note
from mixsel.numerics.centres import find_nearest_centres
from mixsel.plugin import Distance
from mixsel.toolkit.distances import compute_mahalanobis


@frozen
class Euclidean(Distance):
    """The squared Euclidean distance."""

    name = "euclidean"
    squared = True

    def __call__(self, rows: Array, centres: Array, covariances: Array | None) -> Array:
        return _compute_distances(rows, centres, "sqeuclidean")

    def nearest(
        self, rows: Array, centres: Array, covariances: Array | None, offsets: Array | None = None
    ) -> Array:
        if offsets is None:
            return find_nearest_centres(rows, centres)
        return Distance.nearest(self, rows, centres, covariances, offsets)

    def embed_rows(self, rows: Array, covariance: Array | None) -> Array:
        return rows


@frozen
class Mahalanobis(Distance):
    """The squared distance under each centre's covariance: (x - m)' S⁻¹ (x - m)."""

    name = "mahalanobis"
    squared = True
    uses_covariances = True

    def __call__(self, rows: Array, centres: Array, covariances: Array | None) -> Array:
        return compute_mahalanobis(rows, centres, _compute_whiteners(covariances)).T

    def embed_rows(self, rows: Array, covariance: Array | None) -> Array:
        return np.asarray(rows @ _compute_whiteners(covariance).T)


@frozen
class Manhattan(Distance):
    """The sum of the absolute differences. A cluster's centre is then its median."""

    name = "manhattan"

    def __call__(self, rows: Array, centres: Array, covariances: Array | None) -> Array:
        return _compute_distances(rows, centres, "cityblock")

    def compute_centre(self, rows: Array, weights: Array) -> Array:
        """Each column's weighted median: the midpoint of the lower and the upper one."""
        medians = []
        for column in rows.T:
            order = column.argsort()
            cumulative = weights[..., order].cumsum(axis=-1)
            total = cumulative[..., -1:]
            ranks = [(cumulative < total * (0.5 + e)).sum(axis=-1) for e in (-1e-12, 1e-12)]
            medians.append(column[order[ranks]].mean(axis=0))
        return np.stack(medians, axis=-1)


def _compute_distances(rows: Array, centres: Array, metric: str) -> Array:
    from scipy.spatial.distance import cdist

    # With rows along the contiguous axis, reductions over centres are vectorised.
    return np.asarray(cdist(centres, rows, metric).T)


def _compute_whiteners(covariances: Array | None) -> Array:
    assert covariances is not None
    try:
        return np.linalg.inv(np.linalg.cholesky(covariances))
    except np.linalg.LinAlgError as error:
        raise FitError(Note("kmeans.singular_covariance")) from error
