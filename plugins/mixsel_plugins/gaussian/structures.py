"""Covariance structures: constraints on volume, shape and orientation that compose."""

from itertools import product

import numpy as np
from attrs import frozen

from mixsel.errors import FitError, Note
from mixsel.model import Array
from mixsel_plugins.gaussian.covariances import fit_eigenvalues, fit_volume_and_shape


@frozen
class Structure:
    """covariance_j = volume_j D_j A_j D_j'. Each factor is Equal, Variable, or the Identity."""

    volume: str
    shape: str
    orientation: str

    @property
    def code(self) -> str:
        return self.volume + self.shape + self.orientation

    @property
    def diagonal(self) -> bool:
        return self.orientation == "I"

    @property
    def shares_only_axes(self) -> bool:
        return self.shape + self.orientation == "VE"

    @property
    def shares_only_shape(self) -> bool:
        return self.shape + self.orientation == "EV"

    @property
    def pooled(self) -> bool:
        """Whether all components have the same covariance, which depends on the pooled scatter."""
        return "V" not in self.code

    def n_parameters(self, k: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": k}
        return (
            copies[self.volume]
            + copies[self.shape] * (d - 1)
            + copies[self.orientation] * d * (d - 1) // 2
        )

    def fit_covariances(self, scatter: Array, sizes: Array, previous: Array | None = None) -> Array:
        """Maximum-likelihood covariances (k, d, d) for each component's summed `scatter`.

        An iterative solution runs to convergence or, from `previous` covariances of this structure,
        for one ascent step, which suffices for generalised EM.
        """
        if self.shares_only_axes:
            return self._fit_common_axes(scatter, sizes, previous)
        if previous is not None and self.volume + self.shape == "VE":
            volumes = np.einsum("jaa->j", previous)
            max_sweeps = 1
        else:
            volumes = np.ones(len(sizes))
            max_sweeps = 100
        covariances = np.zeros(scatter.shape)
        inputs = scatter, sizes, self.volume == "E", "IEV".index(self.shape)
        if self.shares_only_shape:
            column = fit_eigenvalues(*inputs, volumes, max_sweeps, covariances)
        else:
            column = fit_volume_and_shape(*inputs, self.diagonal, volumes, max_sweeps, covariances)
        if column >= 0:
            raise FitError(Note("gaussian.singular_covariance"))
        return covariances

    def _fit_variances(self, axis_scatter: Array, sizes: Array) -> Array:
        """Volume and shape (k, d) from the scatter along fixed axes."""
        matrices = axis_scatter[:, :, None] * np.eye(axis_scatter.shape[1])
        fitted = Structure(self.volume, self.shape, "I").fit_covariances(matrices, sizes)
        return np.diagonal(fitted, axis1=1, axis2=2)

    def _fit_common_axes(self, scatter: Array, sizes: Array, previous: Array | None) -> Array:
        """One shared orientation, by Jacobi rotations of disjoint pairs of axes (Flury 1984).

        With fixed variances, the best angle for a pair has a closed form. The result is the local
        maximum reached from the pooled axes. Convergence is slow near tied eigenvalues.
        """
        axes = np.linalg.eigh((scatter if previous is None else previous).sum(axis=0))[1]
        a = np.arange(len(axes))
        for _ in range(max(50, 1500 // len(axes)) if previous is None else 1):
            max_angle = 0.0
            for b in (a[:, None] - a) % len(a):
                rotated = axes.T @ scatter @ axes
                sign = np.sign(b - a)
                diagonals = np.diagonal(rotated, axis1=1, axis2=2)
                precisions = 1 / self._fit_variances(diagonals, sizes)
                contrast = precisions[:, b] - precisions
                sine = 2 * sign * (contrast * rotated[:, a, b]).sum(axis=0)
                cosine = (contrast * (diagonals - diagonals[:, b])).sum(axis=0) + 1e-300
                angles = sign * np.arctan2(sine, cosine) / 2
                axes = axes * np.cos(angles) + axes[:, b] * np.sin(angles)
                max_angle = max(max_angle, np.abs(angles).max())
            if max_angle < 1e-6:
                break
        diagonals = np.diagonal(axes.T @ scatter @ axes, axis1=1, axis2=2)
        return np.asarray((axes * self._fit_variances(diagonals, sizes)[:, None, :]) @ axes.T)


STRUCTURES = {
    volume + shape + orientation: Structure(volume, shape, orientation)
    for orientation, shape, volume in product("IEV", "IEV", "EV")
    if shape != "I" or orientation == "I"
}
"""The 14 structures, by code: a sphere has no orientation."""
