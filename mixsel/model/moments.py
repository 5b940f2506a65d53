"""Defaults for families that have means and covariances."""

import numpy as np
from numpy.polynomial import hermite_e

from mixsel.errors import FitError, MixselError, Note
from mixsel.model.arrays import Array
from mixsel.model.preparation import Preparation

QUADRATURE_NODES = 64
"""Accurate for the variance of a lognormal with a sigma of up to about 5."""
MAX_OFFSET = 1e150
"""Keeps the square of a back-transformed node finite."""


def compute_ellipsoid_tails(means: Array, covariances: Array, rows: Array) -> Array:
    """The chi-squared tail probability (n,) of each row's smallest Mahalanobis distance."""
    from scipy.special import chdtrc

    deviations = np.nan_to_num(rows[None] - means[:, None])
    try:
        distances = (deviations @ np.linalg.inv(covariances) * deviations).sum(axis=2)
    except np.linalg.LinAlgError as error:
        raise FitError(Note("model.singular_covariance")) from error
    return np.asarray(chdtrc(means.shape[1], np.maximum(distances.min(axis=0), 0)))


def restore_moments(
    means: Array, covariances: Array, preparation: Preparation
) -> tuple[Array, Array]:
    """Prepared means (k, d) and covariances (k, d, d) as those of the rows in the user's units."""
    with np.errstate(over="ignore", invalid="ignore"):
        if preparation.transforms:
            means, restored = _integrate_moments(means, covariances, preparation)
        else:
            means, restored = linearise_moments(means, covariances, preparation)
    before = np.einsum("kii->ki", covariances)
    after = np.einsum("kii->ki", restored)
    for invalid, size in ((np.isinf(after), "large"), ((after < 1e-307) & (before > 0), "small")):
        if len(indices := np.nonzero(invalid & np.isfinite(before))[1]):
            column = preparation.columns[indices[0]]
            raise MixselError(Note("model.variance_out_of_range", column=column, size=size))
    return means, restored


def linearise_moments(
    means: Array, covariances: Array, preparation: Preparation
) -> tuple[Array, Array]:
    """The moments in the user's units by the delta method, which `Preparation` can invert."""
    slopes = preparation.compute_slopes(means)
    return preparation.restore(means), covariances * slopes[:, :, None] * slopes[:, None, :]


def _integrate_moments(
    means: Array, covariances: Array, preparation: Preparation
) -> tuple[Array, Array]:
    """The moments of back-transformed normal components, by Gauss-Hermite quadrature.

    A component of another shape counts as the normal with its moments, since a t has no finite
    mean after exp. With each column's inverse transform expanded in orthonormal Hermite
    polynomials, Cov(i, j) = sum_m a_im a_jm r^m for the correlation r (Mehler's formula).
    """
    nodes, weights = hermite_e.hermegauss(QUADRATURE_NODES)
    weights /= weights.sum()
    polynomials = hermite_e.hermevander(nodes, QUADRATURE_NODES - 1)
    polynomials /= np.sqrt(weights @ polynomials**2)
    deviations = np.sqrt(np.einsum("kii->ki", covariances))
    centres = preparation.restore(means)
    coefficients = np.zeros((QUADRATURE_NODES, *means.shape))
    coefficients[1] = deviations * preparation.scale
    for name, transform in preparation.transforms.items():
        j = preparation.columns.index(name)
        points = (means[:, j] + nodes[:, None] * deviations[:, j]) * preparation.scale[j]
        offsets = transform.invert_values(points + preparation.centre[j]) - centres[:, j]
        coefficients[:, :, j] = (polynomials.T * weights) @ offsets.clip(-MAX_OFFSET, MAX_OFFSET)
    divisors = np.where(deviations > 0, deviations, 1)
    correlations = covariances / divisors[:, :, None] / divisors[:, None, :]
    restored = np.zeros_like(covariances)
    for terms in coefficients[:0:-1]:
        restored = (restored + terms[:, :, None] * terms[:, None, :]) * correlations
    return centres + coefficients[0], restored
