"""Operations on components that the search moves and the pair test share."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Mixture
from mixsel.plugin import Family, guard_part

MIN_RESPONSIBILITY = 0.02
"""A row counts as a member of each component whose responsibility for it exceeds this."""


@frozen(eq=False)
class Posterior:
    """One E-step of `mixture` on `block`, computed on first use."""

    mixture: Mixture
    block: Block

    @cached_property
    def e_step(self) -> tuple[Array, Array]:
        """Component probabilities (n, k), given that a row is not noise, and log densities (n,)."""
        return self.mixture.family.posterior(self.mixture, self.block)

    @cached_property
    def responsibilities(self) -> Array:
        """(k, n), summing to less than 1 for a row that may be noise."""
        if self.mixture.shared.get("noise"):
            return self.mixture.family.responsibilities(self.mixture, self.block).T
        return self.e_step[0].T

    @cached_property
    def rows(self) -> Array:
        """(n, d) with missing values at their expectations."""
        if self.block.complete:
            return self.block.rows
        return self.mixture.family.impute(self.mixture, self.block)

    def iter_members(self, min_rows: int) -> Iterator[tuple[int, Array, Array]]:
        """The index, member rows and row weights of each component with `min_rows` members."""
        for j, shares in enumerate(self.responsibilities):
            members = np.flatnonzero(shares > MIN_RESPONSIBILITY)
            if len(members) >= min_rows:
                weights = shares[members] * self.block.weights[members]
                yield j, self.rows.take(members, axis=0), weights


def count_component_parameters(family: Family, d: int) -> int:
    """The number of parameters that one more component adds."""
    return guard_part(family).n_parameters(3, d) - guard_part(family).n_parameters(2, d)


def replace_moments(mixture: Mixture, weights: Array, means: Array, covariances: Array) -> Mixture:
    """A mixture with these moments, and the family and shared values of `mixture`."""
    replaced = guard_part(mixture.family).from_moments(weights / weights.sum(), means, covariances)
    return evolve(replaced, shared=mixture.shared)


def copy_component(mixture: Mixture, j: int, shares: Array) -> tuple[Array, Array, Array]:
    """Weights, means and covariances with a copy of j appended; `shares` (2,) divide its weight."""
    index = np.append(np.arange(mixture.k), j)
    weights, means, covariances = (array[index] for array in (mixture.weights, *mixture.moments()))
    weights[[j, -1]] *= shares
    return weights, means, covariances


def compute_squared_distances(deviations: Array, covariances: Array) -> Array:
    """Squared Mahalanobis lengths (..., n) of `deviations` (..., n, d) under (..., d, d)."""
    return np.asarray(np.vecdot(deviations @ np.linalg.inv(covariances), deviations))


def compute_centre_distances(mixture: Mixture) -> Array:
    """(k, k): [i, j] is the squared Mahalanobis distance of mean j under component i, above 0."""
    means, covariances = mixture.moments()
    distances = compute_squared_distances(means - means[:, None], covariances)
    return np.asarray(np.abs(distances) + 1e-200)
