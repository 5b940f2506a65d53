"""The scores and the observed information of a mixture, by Louis's (1982) identity."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from mixsel.model import Array, Block, Mixture

CHUNK_ROWS = 2048
"""Bounds the memory of a (rows, parameters) array."""
MIN_EIGENVALUE = 1e-7
"""Of an information matrix with a unit diagonal. A smaller one counts as 0."""


class ComponentDerivatives(NamedTuple):
    """The derivatives of one component's log-density with respect to its q parameters."""

    indices: Array
    """(q,) among the parameters of all components. Shared parameters have equal indices."""
    scores: Array
    """(n, q) for each row."""
    information: Array
    """(q, q) the negative Hessian, summed over rows with the component's responsibilities."""


Differentiate = Callable[[Mixture, Block, Array], Iterable[ComponentDerivatives]]


@runtime_checkable
class Differentiable(Protocol):
    """An optional capability of a family, for standard errors and the Lo-Mendell-Rubin test."""

    def differentiate_components(
        self, mixture: Mixture, block: Block, responsibilities: Array
    ) -> Iterable[ComponentDerivatives]:
        """One item for each component. `responsibilities` (n, k) carry the row weights."""


def iter_chunks(block: Block) -> Iterator[Block]:
    """`block` in pieces of at most `CHUNK_ROWS` rows."""
    for start in range(0, max(len(block.rows), 1), CHUNK_ROWS):
        yield block.take(slice(start, start + CHUNK_ROWS))


def differentiate_mixture(
    differentiate: Differentiate, mixture: Mixture, block: Block
) -> tuple[Array, Array]:
    """Each row's score (n, p), and the block's observed information (p, p).

    The first k - 1 parameters are the logits of the weights against component 0.
    """
    k = mixture.k
    posteriors = mixture.family.posterior(mixture, block)[0]
    responsibilities = posteriors * block.weights[:, None]
    components = list(differentiate(mixture, block, responsibilities))
    size = k + max(int(component.indices.max(initial=-1)) for component in components)
    weights = mixture.weights[1:]
    scores = np.zeros((size, len(block.rows)))
    information = np.zeros((size, size))
    weight_covariance = np.diag(weights) - np.outer(weights, weights)
    information[: k - 1, : k - 1] = block.weights.sum() * weight_covariance
    for j, component in enumerate(components):
        component_indices = k - 1 + component.indices
        indices = np.append(np.arange(k - 1), component_indices)
        weight_scores = np.tile(np.eye(k)[j, 1:] - weights, (len(block.rows), 1))
        complete = np.hstack([weight_scores, component.scores]).T
        scores[indices] += complete * posteriors[:, j]
        information[np.ix_(component_indices, component_indices)] += component.information
        information[np.ix_(indices, indices)] -= (complete * responsibilities[:, j]) @ complete.T
    return scores.T, information + (scores * block.weights) @ scores.T


def invert_information(information: Array) -> Array | None:
    """The inverse, or None unless `information` is positive definite."""
    diagonal = information.diagonal()
    if not np.isfinite(information).all() or (diagonal <= 0).any():
        return None
    scales = np.sqrt(np.outer(diagonal, diagonal))
    eigenvalues, vectors = np.linalg.eigh(information / scales)
    if eigenvalues.min(initial=1) < MIN_EIGENVALUE:
        return None
    return np.asarray((vectors / eigenvalues) @ vectors.T / scales)
