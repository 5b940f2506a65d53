"""The influence of each row on a fitted mixture of any family, for sandwich standard errors.

No family supplies derivatives, and its parameters may be constrained. But an M-step with slightly
perturbed row weights stays within the model, so as many random perturbations as free parameters
span its tangent space. Finite differences along them give each row's scores and the Jacobian J of
the EM map. The observed information is the complete information times I - J (Dempster et al. 1977).
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.plugin import guard_part
from mixsel.toolkit.em import evaluate_mixture

MAX_PARAMETERS = 1000
EXTRA_DIRECTIONS = 10
"""Directions beyond the parameter count keep the random basis well conditioned."""
MAX_SCORE_CELLS = 10_000_000
"""With more rows x directions, only a sample is perturbed. The result is the same, since the EM
steps use all rows."""
STEP_SIZE = 1e-4
RANK_TOLERANCE = 1e-8
"""A direction with a smaller relative squared score, such as a probability of 0, is held fixed."""


@frozen(eq=False)
class Linearisation:
    """The first-order dependence of a maximum-likelihood fit on the weights of its rows."""

    data: Dataset
    base: Mixture
    neighbours: Sequence[Mixture]
    """m mixtures, each `STEP_SIZE` from `base` in a random direction."""
    inverse_information: Array
    """(m, m) in those directions."""
    scores: Array | None
    """(n, m) for `data.rows()`, unless they are too many to keep."""

    @classmethod
    def from_fit(cls, data: Dataset, mixture: Mixture, parameter_count: int) -> "Linearisation":
        direction_count = parameter_count + EXTRA_DIRECTIONS
        rows = data.rows()
        rng = np.random.default_rng(data.seed)
        row_count = len(rows.weights)
        fraction = MAX_SCORE_CELLS / direction_count / row_count
        indices = np.flatnonzero(rng.random(row_count) < fraction)
        block = rows if fraction >= 1 else rows.take(indices)
        weights = block.weights
        uniforms = rng.uniform(-1, 1, (len(indices), direction_count))
        shifts = uniforms * np.minimum(np.sqrt(weights * weights.mean()), 100 * weights)[:, None]
        base = _apply_em_step(data, mixture)
        neighbours = []
        for shift in shifts.T:
            perturbed = rows.weights.copy()
            perturbed[indices] += STEP_SIZE * shift
            neighbours.append(
                _apply_em_step(data.holding(evolve(rows, weights=perturbed)), mixture)
            )
        scores = _compute_scores(base, neighbours, block)
        next_base, *next_neighbours = (_apply_em_step(data, m) for m in (base, *neighbours))
        next_scores = _compute_scores(next_base, next_neighbours, block)
        eigenvalues, vectors = np.linalg.eigh(scores.T * weights @ scores)
        is_kept = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]
        is_kept[:EXTRA_DIRECTIONS] = False
        basis = vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
        orthonormal = (scores @ basis).T
        complete_information = orthonormal @ shifts @ basis
        jacobian = orthonormal * weights @ next_scores @ basis
        information = complete_information - complete_information @ jacobian
        inverse = basis @ np.linalg.pinv(information, 1e-6) @ basis.T
        return cls(data, base, neighbours, inverse, scores if fraction >= 1 else None)

    def differentiate(self, fn: Callable[[Mixture], Array]) -> Array:
        """The Jacobian (q, m) of `fn`, which gives q numbers."""
        values = np.array([np.ravel(fn(mixture)) for mixture in (self.base, *self.neighbours)])
        return np.asarray((values[1:] - values[0]).T / STEP_SIZE)

    def compute_influence(self, jacobian: Array) -> Array:
        """(n, q): the change in the q numbers per unit of weight of each of `data.rows()`."""
        coefficients = (jacobian @ self.inverse_information).T
        if self.scores is not None:
            return np.asarray(self.scores @ coefficients)
        return self.data.map(partial(self._project_scores, coefficients))

    def _project_scores(self, coefficients: Array, block: Block) -> Array:
        return np.asarray(_compute_scores(self.base, self.neighbours, block) @ coefficients)


def _apply_em_step(data: Dataset, mixture: Mixture) -> Mixture:
    _, _, sizes, statistics = evaluate_mixture(data, mixture)
    return guard_part(mixture.family).maximise(mixture, sizes, statistics, data)


def _compute_scores(base: Mixture, neighbours: Sequence[Mixture], block: Block) -> Array:
    """The derivative (n, m) of each row's log-density from `base` towards each neighbour."""
    posterior = guard_part(base.family).posterior
    log_densities = np.array([posterior(mixture, block)[1] for mixture in (base, *neighbours)])
    return np.asarray((log_densities[1:] - log_densities[0]).T / STEP_SIZE)
