"""Overlap integrals: the optional capability of a family that similarity and L2E require."""

from typing import Protocol, runtime_checkable

from mixsel.model import Array, Block, Mixture

Gradient = tuple[Array, Array, Array]
"""Values, and gradients with respect to each component's mean (k, d) and covariance (k, d, d)."""


@runtime_checkable
class Overlapping(Protocol):
    """A family whose overlap integrals have a closed form.

    The densities may be those of any fixed transform of the rows, the same in all three methods.
    Gradients are with respect to the moments, so a fitter can update through `from_moments`.
    Densities are divided by exp(`log_unit`), which keeps them in range with many columns.
    """

    @property
    def has_overlap(self) -> bool:
        """False if an option removes the closed form."""
        return True

    def log_overlap(self, a: Mixture, b: Mixture, pairs: Array) -> Array:
        """ln ∫ f_i g_j, without weights, for each (i of `a`, j of `b`) in `pairs` (m, 2)."""

    def overlap_gradient(self, a: Mixture, b: Mixture, log_unit: float) -> Gradient:
        """∫ f_i g_j (ka, kb), and for each i the gradients of its sum over j, weighted by `b`."""

    def density_gradient(self, a: Mixture, block: Block, log_unit: float) -> Gradient:
        """The weighted sum of f_i over the rows (ka,), and its gradients."""
