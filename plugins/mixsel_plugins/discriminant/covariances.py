"""Unbiased class covariances. A singular one raises FitError with its class and columns."""

import numpy as np

from mixsel.errors import FitError
from mixsel.model import Array, Note
from mixsel.plugin import Training

MIN_EIGENVALUE = 1e-11
"""A correlation matrix with a smaller eigenvalue is singular."""

MIN_REMAINING_FRACTION = 1e-6
"""A row is left out by refitting if its removal leaves less of the weight or scatter than this."""


def estimate_pooled_covariance(training: Training, shrinkage: float, hint: Note) -> Array:
    """The within-class covariance (d, d), with its correlations multiplied by 1 - shrinkage."""
    g, d = training.means.shape
    n = training.sizes.sum()
    if n - g < (1 if shrinkage else d):
        note = Note(
            "discriminant.too_few_rows",
            row_count=n,
            class_count=g,
            column_count=d,
            min_rows=g + d,
            name=training.names[training.sizes.argmin()],
            size=training.sizes.min(),
            hint=hint if n > g else Note("discriminant.hint_more_rows"),
        )
        raise FitError(note)
    unshrunk = training.scatters.sum(axis=0) / (n - g)
    covariance: Array = (1 - shrinkage) * unshrunk + shrinkage * np.diag(np.diag(unshrunk))
    if singular := _find_singular_covariance(covariance[None], training):
        code = "discriminant.singular_pooled_covariance"
        raise FitError(Note(code, names=training.names, direction=singular[1]))
    return covariance


def estimate_class_covariances(training: Training, shrinkage: float, hint: Note) -> Array:
    """Each class's covariance (g, d, d), shrunk towards the pooled one by `shrinkage`."""
    sizes = training.sizes
    min_rows = len(training.columns) + 1
    if not shrinkage and (size := sizes.min()) < min_rows:
        name = training.names[sizes.argmin()]
        raise FitError(
            Note("discriminant.class_too_small", name=name, size=size, min_rows=min_rows, hint=hint)
        )
    covariances: Array = training.scatters / np.maximum(sizes - 1, 1)[:, None, None]
    if shrinkage:
        pooled = estimate_pooled_covariance(training, 0.0, Note("discriminant.hint_fewer_columns"))
        fractions = np.where(sizes < 2, 1.0, shrinkage)[:, None, None]
        covariances = (1 - fractions) * covariances + fractions * pooled
    if singular := _find_singular_covariance(covariances, training):
        j, direction = singular
        name = training.names[j]
        raise FitError(
            Note(
                "discriminant.singular_class_covariance", name=name, direction=direction, hint=hint
            )
        )
    return covariances


def compute_whiteners(covariances: Array) -> Array:
    """Lower triangular W (..., d, d) with W S W' = I, accurate for columns of any scale."""
    scales = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))[..., None, :]
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariances / scales / scales.mT)) / scales)


def compute_downdates(training: Training, uu: Array) -> tuple[Array, Array, Array]:
    """For removing each row's weight t from its class of size m: t, m / (m - t) and 1 - c u'u.

    The scatter loses c uu', where u is the whitened deviation and c = t m / (m - t).
    The values are NaN where the downdate would be numerically unstable.
    """
    removed = np.minimum(training.weights, 1)
    sizes = training.sizes[training.classes]
    remaining = sizes - removed
    inflation = sizes / np.where(remaining > MIN_REMAINING_FRACTION * sizes, remaining, np.nan)
    ratio = 1 - removed * inflation * uu
    return removed, inflation, np.where(ratio > MIN_REMAINING_FRACTION, ratio, np.nan)


def _find_singular_covariance(covariances: Array, training: Training) -> tuple[int, str] | None:
    """The index of the first singular covariance, and its column or combination of columns."""
    variances = np.diagonal(covariances, axis1=1, axis2=2)
    is_constant = variances <= (8 * np.spacing(np.abs(training.means).max(axis=0))) ** 2
    if is_constant.any():
        j, column = np.argwhere(is_constant)[0]
        return int(j), training.columns[column]
    correlations = covariances / np.sqrt(variances[:, :, None]) / np.sqrt(variances[:, None, :])
    is_singular = np.linalg.eigvalsh(correlations)[:, 0] < MIN_EIGENVALUE
    if not is_singular.any():
        return None
    loadings = np.abs(np.linalg.eigh(correlations[is_singular.argmax()])[1][:, 0])
    columns = [training.columns[j] for j in np.argsort(-loadings)[:4] if loadings[j] > 1e-3]
    return int(is_singular.argmax()), Note("discriminant.linear_combination", columns=columns)
