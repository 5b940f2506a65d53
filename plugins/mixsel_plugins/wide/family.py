"""The family `ppca`: a shared covariance, plus a few factors for each component."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, Note
from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.plugin import Family, Statement, option

MIN_RESPONSIBILITY = 1e-10
"""Relative to a component's largest. Other rows are left out of its scatter, which is faster."""
MIN_EIGENVALUE = 1e-9
CHUNK_ROWS = 1024
"""The factor scores of this many rows fit in the cache."""


@frozen(kw_only=True)
class PPCA(Family):
    """Normal components with covariance v_j C + B_j B_j', where B_j has `rank` columns.

    It is a mixture of probabilistic principal components (Tipping & Bishop 1999) in the coordinates
    where C, the pooled covariance, is the identity.
    """

    name = "ppca"

    rank: int = option(4, "The number of factors of each component.", at_least=0)
    shrink: bool = option(False, "Shrink each covariance towards the pooled one, by d pseudo-rows.")

    @property
    def label(self) -> str:
        return f"ppca-{self.rank}"

    @property
    def invariance(self) -> Literal["affine"]:
        return "affine"

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if result.family == self.label:
            text = (
                f"In {self.label}, each normal component has a multiple of a shared covariance, "
                f"plus {self.rank} factors of its own."
            )
            yield Statement("model", text)

    def form(self, d: int) -> object:
        return evolve(self, rank=self._limit_rank(d))

    def unshared(self) -> "PPCA":
        return self

    def n_parameters(self, k: int, d: int) -> int:
        """The first component's covariance is C itself, which is unrestricted."""
        rank = self._limit_rank(d)
        component_count = 1 + d + 1 + d * rank - rank * (rank - 1) // 2
        return d + d * (d + 1) // 2 + (k - 1) * component_count

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        distances, log_determinants = _compute_distances(mixture, rows)
        return np.asarray(-(distances + log_determinants + rows.shape[1] * np.log(2 * np.pi)) / 2)

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        from scipy.special import chdtrc

        distances = _compute_distances(mixture, block.rows)[0].min(axis=1)
        return np.asarray(chdtrc(block.rows.shape[1], distances))

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        squares = []
        for weights in responsibilities.T:
            indices = np.flatnonzero(weights > MIN_RESPONSIBILITY * weights.max())
            weighted = rows[indices] * np.sqrt(weights[indices, None])
            squares.append(weighted.T @ weighted)
        return {"sums": responsibilities.T @ rows, "squares": np.array(squares)}

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        if not sizes.min() > 1e-10 * data.n / data.n_distinct:
            raise FitError(Note("wide.empty_component"))
        means = statistics["sums"] / sizes[:, None]
        scatters = statistics["squares"] - statistics["sums"][:, :, None] * means[:, None]
        pooled = scatters.sum(axis=0) / sizes.sum()
        if (pooled.diagonal() <= np.maximum(data.floor, 1e-12 * data.preparation.spread**2)).any():
            raise FitError(Note("wide.singular_covariance"))
        prior_rows = data.d if self.shrink else 0
        covariances = (scatters + prior_rows * pooled) / (sizes + prior_rows)[:, None, None]
        # Given C, the step is exact. C has no closed-form update, so it keeps its starting value.
        shared = mixture.shared.get("covariance", pooled) if len(sizes) > 1 else pooled
        return self._factorise_covariances(sizes / sizes.sum(), means, covariances, shared)

    def moments(self, mixture: Mixture) -> tuple[Array, Array]:
        factors = mixture["factors"]
        shared = mixture["volumes"][:, None, None] * mixture.shared["covariance"]
        return mixture["means"], shared + factors @ factors.mT

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        pooled = np.tensordot(weights / weights.sum(), covariances, 1)
        return self._factorise_covariances(weights, means, covariances, pooled)

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        means, covariances = self.moments(mixture)
        rows = rng.standard_normal((len(components), means.shape[1]))
        for j, root in enumerate(np.linalg.cholesky(covariances)):
            rows[components == j] = rows[components == j] @ root.T + means[j]
        return rows

    def _limit_rank(self, d: int) -> int:
        return min(self.rank, d - 1)

    def _factorise_covariances(
        self, weights: Array, means: Array, covariances: Array, pooled: Array
    ) -> Mixture:
        k, d = means.shape
        rest = d - self._limit_rank(d)
        try:
            root = np.linalg.cholesky(pooled)
        except np.linalg.LinAlgError:
            raise FitError(Note("wide.singular_covariance")) from None
        if (root.diagonal() ** 2 < MIN_EIGENVALUE * pooled.diagonal()).any():
            raise FitError(Note("wide.singular_covariance"))
        inverse = np.linalg.inv(root)
        whitened = inverse @ covariances @ inverse.T
        volumes = np.einsum("kii->k", whitened) / d
        factors = np.zeros((k, d, 0))
        if rest < d:
            eigenvalues, vectors = np.linalg.eigh(whitened)
            volumes = eigenvalues[:, :rest].mean(axis=1).clip(MIN_EIGENVALUE)
            lengths = np.sqrt((eigenvalues[:, None, rest:] - volumes[:, None, None]).clip(0))
            factors = root @ vectors[:, :, rest:] * lengths
        parameters = {"means": means, "volumes": volumes, "factors": factors}
        return Mixture(self, weights, parameters, {"covariance": pooled})


def _compute_distances(mixture: Mixture, rows: Array) -> tuple[Array, Array]:
    """Squared Mahalanobis distances (n, k) and log-determinants (k,), by Woodbury's identity."""
    root = np.linalg.cholesky(mixture.shared["covariance"])
    inverse = np.linalg.inv(root)
    volumes = mixture["volumes"]
    k, d, rank = mixture["factors"].shape
    centre = mixture["means"].mean(axis=0)
    means = (mixture["means"] - centre) @ inverse.T
    factors = inverse @ mixture["factors"]
    cores = np.linalg.cholesky(np.eye(rank) + factors.mT @ factors / volumes[:, None, None])
    axes = np.linalg.solve(cores, factors.mT) / np.sqrt(volumes)[:, None, None]
    offsets = np.vecdot(axes, means[:, None]).ravel()
    squares = np.empty((len(rows), k))
    for start in range(0, len(rows), CHUNK_ROWS):
        span = slice(start, start + CHUNK_ROWS)
        whitened = (rows[span] - centre) @ inverse.T
        scores = (whitened @ axes.reshape(k * rank, d).T - offsets).reshape(len(whitened), k, rank)
        squares[span] = np.vecdot(whitened, whitened)[:, None] - 2 * whitened @ means.T
        squares[span] += np.vecdot(means, means) - np.einsum("nkr,nkr->nk", scores, scores)
    log_roots = np.log(root.diagonal()).sum() + np.log(np.einsum("kii->ki", cores)).sum(axis=1)
    return squares.clip(0) / volumes, d * np.log(volumes) + 2 * log_roots
