"""The log-likelihood and outliers of a normal mixture, without its negligible terms.

Every component at every row costs n k d². The nearest component costs n d², and a bound that costs
n k d shows at which rows the others matter.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.model.mixture import OUTLIER_LEVEL
from mixsel.numerics.centres import find_nearest_centres, group_indices
from mixsel.numerics.hashing import hash_many_rows

MIN_COLUMNS = 12
MIN_COST = 2e7
"""In n k d² of the pilot. With a lower cost or fewer columns, the bound saves no time."""
MAX_EXACT_COLUMNS = 100
MAX_EXACT_COST = 2e9
"""Beyond both, the other components' terms take longer than the fit, and are sampled."""
SAMPLED_ROWS = 1000
"""Of the pilot's rows. All rows are sampled at the same rate."""
PROBE_ROWS = 200
PANEL_COLUMNS = 64
"""A triangular product in panels of this width skips most of the zeros."""
NEGLIGIBLE_LOG_RATIO = -30.0
"""A term this far below the nearest component's changes a log-density by under 1e-13."""


class Appraisal(NamedTuple):
    log_likelihood: float
    outlier_weight: float
    is_estimate: bool = False
    """Whether the log-likelihood has a sampled term. `outlier_weight` is always exact."""


def score_mixture(data: Dataset, mixture: Mixture) -> Appraisal:
    """`Family.appraise`, summed over `data`. Raises FitError."""
    pilot_size = len(data.pilot.rows)
    cost = pilot_size * mixture.k * data.d**2
    is_costly = data.d >= MIN_COLUMNS and mixture.k > 2 and cost >= MIN_COST
    is_applicable = is_costly and mixture.family.has_full_normals and data.complete
    if is_applicable and (normals := _Normals.from_mixture(mixture, data.preparation.rounding)):
        is_sampled = data.d > MAX_EXACT_COLUMNS and cost > MAX_EXACT_COST
        rate = min(SAMPLED_ROWS / pilot_size, 1.0) if is_sampled else 1.0
        probe = data.pilot.take(np.arange(0, pilot_size, 1 + pilot_size // PROBE_ROWS))
        if rate < 1 or normals.evaluate_nearest(probe.rows)[2].mean() < 0.5:
            total, outlier_weight, omitted = data.reduce(partial(_score_block, normals, rate))
            return Appraisal(total, outlier_weight, omitted > 0)
    return Appraisal(*data.reduce(partial(mixture.family.appraise, mixture)))


@frozen(eq=False)
class _Normals:
    """The factorised components, and a linear bound on each one's distance.

    For any u, the squared distance z'S⁻¹z is at least (u'z)² / u'Su (Cauchy-Schwarz).
    With u = S⁻¹(m_h - m) for a component (m, S), that is an equality at another mean m_h.
    """

    means: Array
    whiteners: Array
    """(k, d, d) lower triangular inverses of the Cholesky factors."""
    constants: Array
    """(k,) log weights plus log normalising constants."""
    rounding_terms: Array
    """(k,) what `Block.rounding` adds to each squared distance."""
    separations: Array
    """(k, k) at [h, j], the Mahalanobis distance of mean h under component j."""
    gradients: Array
    """(k, k, d) the gradients of those distances."""

    @classmethod
    def from_mixture(cls, mixture: Mixture, rounding: Array) -> "_Normals | None":
        """None if a covariance is singular."""
        from scipy.linalg.lapack import dpotrf, dtrtri

        means, covariances = mixture.moments()
        k, d = means.shape
        whiteners = covariances.copy()
        for matrix in whiteners:
            if dpotrf(matrix.T, overwrite_a=True)[1] or dtrtri(matrix.T, overwrite_c=True)[1]:
                return None
        log_roots = np.log(whiteners.diagonal(axis1=1, axis2=2)).sum(axis=1)
        shifts = (means - means[:, None]) @ whiteners.mT
        separations = np.linalg.norm(shifts, axis=2)
        gradients = shifts @ whiteners / (separations[..., None] + 1e-300)
        return cls(
            means,
            whiteners,
            np.log(mixture.weights) + log_roots - d / 2 * math.log(2 * math.pi),
            (whiteners**2).sum(axis=1) @ rounding if rounding.any() else np.zeros(k),
            separations.T,
            np.ascontiguousarray(gradients.transpose(1, 0, 2)),
        )

    def compute_distances(self, j: int, z: Array) -> Array:
        """The squared Mahalanobis distances (n,) of the deviations `z` from component `j`."""
        distances = np.full(len(z), self.rounding_terms[j])
        for stop in range(PANEL_COLUMNS, z.shape[1] + PANEL_COLUMNS, PANEL_COLUMNS):
            whitened = z[:, :stop] @ self.whiteners[j, stop - PANEL_COLUMNS : stop, :stop].T
            distances += np.vecdot(whitened, whitened)
        return distances

    def evaluate_nearest(self, rows: Array) -> tuple[Array, Array, Array]:
        """The nearest mean's log joint density and squared distance, and whether others matter."""
        joints = np.empty(len(rows))
        distances = np.empty(len(rows))
        is_shared = np.empty(len(rows), bool)
        groups = group_indices(find_nearest_centres(rows, self.means), len(self.means))
        for h, members in enumerate(groups):
            z = rows.take(members, axis=0)
            z -= self.means[h]
            distances[members] = distance = self.compute_distances(h, z)
            joints[members] = joint = self.constants[h] - distance / 2
            lengths = self.gradients[h] @ z.T + self.separations[h, :, None]
            upper_bounds = self.constants[:, None] - lengths**2 / 2
            upper_bounds[h] = -np.inf
            is_shared[members] = ~(upper_bounds.max(axis=0) < joint + NEGLIGIBLE_LOG_RATIO)
        return joints, distances, is_shared


def _score_block(normals: _Normals, rate: float, block: Block) -> tuple[float, float, int]:
    """`Family.appraise`, and the number of rows that the sample at `rate` omitted.

    All components are evaluated at every possible outlier, and at a sample of the rows where they
    matter. That corrects the nearest component's terms, as a Horvitz-Thompson estimator.
    """
    from scipy.special import chdtri

    threshold = chdtri(block.rows.shape[1], OUTLIER_LEVEL)
    joints, distances, is_shared = normals.evaluate_nearest(block.rows)
    is_far = distances > threshold
    is_shared &= ~is_far
    is_drawn = is_shared.copy()
    if rate < 1 and is_shared.any():
        is_drawn &= hash_many_rows(block.rows, 1) < np.uint64(rate * 2.0**64)
    weights = block.weights * (is_far + is_drawn / rate)
    total = (block.weights - weights) @ joints
    outlier_weight = 0.0
    if len(indices := np.flatnonzero(weights)):
        rows = block.rows.take(indices, axis=0)
        squares = np.array(
            [normals.compute_distances(j, rows - mean) for j, mean in enumerate(normals.means)]
        )
        total += weights[indices] @ np.logaddexp.reduce(normals.constants[:, None] - squares / 2)
        outlier_weight = weights[indices] @ (squares.min(axis=0) > threshold)
    return float(total), float(outlier_weight), int(is_shared.sum() - is_drawn.sum())
