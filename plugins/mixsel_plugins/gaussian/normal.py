"""The normal family."""

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Mixture
from mixsel.plugin import Gradient, Overlapping
from mixsel_plugins.gaussian import overlap
from mixsel_plugins.gaussian.elliptical import LOG_DENSITY, Elliptical
from mixsel_plugins.gaussian.expectation import compute_precisions, run_e_step


@frozen(kw_only=True)
class Normal(Elliptical, Overlapping):
    """Normal components whose volume, shape and orientation are Equal, Variable or the Identity."""

    @property
    def name(self) -> str:
        return self.structure.code

    @property
    def has_overlap(self) -> bool:
        return not self.noise

    @property
    def has_full_normals(self) -> bool:
        return type(self) is Normal and not (self.noise or self.structure.diagonal)

    def log_overlap(self, a: Mixture, b: Mixture, pairs: Array) -> Array:
        logs = np.empty(len(pairs))
        overlap.compute_log_overlaps(*a.moments(), *b.moments(), np.ascontiguousarray(pairs), logs)
        return logs

    def overlap_gradient(self, a: Mixture, b: Mixture, log_unit: float) -> Gradient:
        means, covariances = a.moments()
        sums = np.zeros((a.k, b.k)), np.zeros(means.shape), np.zeros(covariances.shape)
        overlap.compute_gradients(means, covariances, *b.moments(), b.weights, log_unit, *sums)
        return sums[0], sums[1], self._mask_gradients(sums[2])

    def density_gradient(self, a: Mixture, block: Block, log_unit: float) -> Gradient:
        """An E-step that weights each row by its density. Rounding is a normal convolution.

        With P the precision and z = row - mean: d phi/dm = phi Pz, d phi/dS = phi (Pzz'P - P) / 2.
        """
        diagonal = self.structure.diagonal
        covariances = a["covariances"] + np.diag(block.rounding)
        convolved = Mixture(self, np.ones(a.k), {"means": a["means"], "covariances": covariances})
        no_rounding = np.zeros(len(block.rounding))
        unrounded = Block(block.rows, block.weights, no_rounding, block.complete)
        outputs = run_e_step(convolved, diagonal, unrounded, row_output_count=3).row_outputs
        weights = block.weights * np.exp(outputs[LOG_DENSITY] - log_unit)
        weighted = Block(block.rows, weights, no_rounding, block.complete)
        sizes, _, moments, _ = run_e_step(convolved, diagonal, weighted, with_moments=True)
        precisions = compute_precisions(covariances, diagonal)[0]
        mean_gradients = np.vecdot(precisions, moments[:, None, :-1, -1])
        sandwich = precisions @ moments[:, :-1, :-1] @ precisions
        covariance_gradients = (sandwich - sizes[:, None, None] * precisions) / 2
        return sizes, mean_gradients, self._mask_gradients(covariance_gradients)

    def _mask_gradients(self, gradients: Array) -> Array:
        return gradients * np.eye(gradients.shape[1]) if self.structure.diagonal else gradients
