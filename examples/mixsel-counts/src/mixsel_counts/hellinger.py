"""The Hellinger merge criterion."""

import numpy as np
from attrs import frozen
from mixsel.model import Array, Mixture
from mixsel.plugin import MergeCriterion, option

from mixsel_counts.poisson import Poisson


@frozen(kw_only=True)
class Hellinger(MergeCriterion):
    """The squared Hellinger distance, 1 - ∫ √(f g). Other families are treated as normal."""

    name = "hellinger"

    weighted: bool = option(
        True, "Multiply by wi wj / (wi + wj), so that small components merge first."
    )

    def __call__(self, mixture: Mixture, pairs: Array, replacements: Mixture) -> Array:
        if isinstance(mixture.family, Poisson):
            bhattacharyya = _compute_poisson_bhattacharyya(mixture, *pairs.T)
        else:
            bhattacharyya = _compute_normal_bhattacharyya(mixture, *pairs.T)
        distances = -np.expm1(-bhattacharyya)
        sizes = mixture.weights[pairs].prod(axis=1) / replacements.weights
        return np.asarray(sizes * distances if self.weighted else distances)


def _compute_poisson_bhattacharyya(mixture: Mixture, i: Array, j: Array) -> Array:
    """-ln Σ √(f g) = Σ (√a - √b)² / 2."""
    roots = np.sqrt(mixture["rates"])
    return np.asarray(((roots[i] - roots[j]) ** 2).sum(axis=1) / 2)


def _compute_normal_bhattacharyya(mixture: Mixture, i: Array, j: Array) -> Array:
    """-ln ∫ √(f g) = δ'S⁻¹δ / 8 + ln(|S| / √(|Si| |Sj|)) / 2, with δ = mi - mj, S = (Si + Sj) / 2."""
    means, covariances = mixture.moments()
    deltas = means[i] - means[j]
    pooled = (covariances[i] + covariances[j]) / 2
    mahalanobis = (deltas * np.linalg.solve(pooled, deltas[:, :, None])[:, :, 0]).sum(axis=1)
    log_determinants = np.linalg.slogdet(covariances)[1]
    log_ratio = np.linalg.slogdet(pooled)[1] - (log_determinants[i] + log_determinants[j]) / 2
    return np.asarray(mahalanobis / 8 + log_ratio / 2)
