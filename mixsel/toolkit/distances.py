"""Lengths and centres under any registered distance."""

from typing import Protocol, Self, runtime_checkable

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Note, Rule
from mixsel.numerics.partitions import compute_centred_sums, compute_cluster_moments
from mixsel.plugin import Distance, guard_part


@runtime_checkable
class SupportsEmbedding(Protocol):
    """A distance that is Euclidean after a linear map, if all centres share one covariance."""

    def embed_rows(self, rows: Array, covariance: Array | None) -> Array:
        """The mapped rows (n, d)."""


@runtime_checkable
class SupportsCentre(Protocol):
    """A distance whose sum over a cluster is minimised by a point other than the mean."""

    def compute_centre(self, rows: Array, weights: Array) -> Array:
        """That point (..., d) for rows (n, d) with weights (..., n)."""


@frozen(eq=False)
class Metric:
    """A distance between rows. If it uses a covariance, that is the covariance of all rows."""

    distance: Distance
    covariance: Array | None
    units: Note

    @classmethod
    def from_data(cls, distance: Distance, data: Dataset) -> Self:
        if not distance.uses_covariances:
            return cls(distance, None, describe_units(data))
        origin = data.pilot.rows[:1]
        covariance = compute_cluster_moments(data, origin, compute_centred_sums(data, origin))[2][0]
        return cls(distance, covariance, Note("partition.mahalanobis_units"))

    def __call__(self, rows: Array, centres: Array) -> Array:
        """Lengths (n, k), never their squares."""
        values = guard_part(self.distance)(rows, centres, self.build_rule(centres).covariances)
        return np.sqrt(np.maximum(values, 0)) if self.distance.squared else values

    def build_rule(self, centres: Array) -> Rule:
        """The rule that assigns each row to the nearest of `centres` (k, d)."""
        shared = None if self.covariance is None else self.covariance[None].repeat(len(centres), 0)
        return Rule(distance=self.distance, centres=centres, covariances=shared)


def compute_centres(distance: Distance, block: Block, labels: Array, k: int) -> Array:
    """The centre (k, d) of each cluster under `distance`; NaN for an empty cluster."""
    if not isinstance(distance, SupportsCentre):
        sums = [np.bincount(labels, column * block.weights, k) for column in block.rows.T]
        sizes = np.bincount(labels, block.weights, k)
        return np.asarray(np.column_stack(sums) / np.where(sizes, sizes, np.nan)[:, None])
    centres = np.full((k, block.rows.shape[1]), np.nan)
    for j in np.flatnonzero(np.bincount(labels)):
        cluster = block.take(np.flatnonzero(labels == j))
        centres[j] = distance.compute_centre(cluster.rows, cluster.weights)
    return centres


def compute_mahalanobis(rows: Array, centres: Array, whiteners: Array) -> Array:
    """|W_j (x - m_j)|², (k, n), from rows (n, d), centres (k, d) and whiteners (k, d, d)."""
    distances = np.empty((len(centres), len(rows)))
    columns = np.ascontiguousarray(rows.T)
    for centre, whitener, out in zip(centres, whiteners, distances, strict=True):
        whitened = whitener @ (columns - centre[:, None])
        np.einsum("dn,dn->n", whitened, whitened, out=out)
    return distances


def describe_units(data: Dataset) -> Note:
    """The units of the prepared values."""
    if (is_scaled := data.preparation.scale != 1).any():
        if np.allclose(data.preparation.spread[is_scaled], 1):
            return Note("partition.standardised_units")
        return Note("partition.within_cluster_units")
    if data.preparation.transforms:
        return Note("partition.transformed_units")
    return Note("partition.original_units")
