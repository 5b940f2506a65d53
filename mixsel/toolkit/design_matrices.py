"""What regressions share: collinearity, whitening, separation and subject-level columns."""

from collections.abc import Iterator

import numpy as np

from mixsel.model import Array

COLLINEARITY_TOLERANCE = 1e-7
"""A column is aliased if earlier columns leave less than this share of its standard deviation."""
ROUNDING_TOLERANCE = 1e-12
"""The same share of its largest magnitude, for a column that is constant or far from 0."""
MIN_INFORMATION = 0.02
"""In a direction of the whitened coefficients, it is a standard error of 7 on the link scale."""


def iter_aliased_columns(design: Array) -> Iterator[tuple[int, list[int]]]:
    """Each column that is a combination of earlier, estimable ones, with their indices."""
    scaled = design / _compute_scales(design)
    tolerances = COLLINEARITY_TOLERANCE * scaled.std(axis=0) + ROUNDING_TOLERANCE
    triangle = np.asarray(np.linalg.qr(scaled, mode="r")) / np.sqrt(len(design))
    kept: list[int] = []
    for index, column in enumerate(triangle.T):
        slopes = np.linalg.lstsq(triangle[:, kept], column)[0]
        if np.linalg.norm(column - triangle[:, kept] @ slopes) > tolerances[index]:
            kept.append(index)
        else:
            is_involved = np.abs(slopes) > 1e-6 * np.abs(slopes).max(initial=0)
            yield index, np.compress(is_involved, kept).tolist()


def compute_whitening(design: Array, weights: Array) -> Array:
    """The upper triangular matrix that gives `design` orthogonal columns of mean square 1.

    Coefficients c of `design @ whitening` are `c @ whitening.T` in the user's units.
    """
    scales = _compute_scales(design)
    weighted = np.sqrt(weights / weights.sum())[:, None] * (design / scales)
    triangle = np.asarray(np.linalg.qr(weighted, mode="r"))
    return np.asarray(np.linalg.inv(triangle) * np.sign(triangle.diagonal()) / scales[:, None])


def invert_identified(information: Array, whitening: Array) -> tuple[Array, Array]:
    """The inverse on the identified directions, and which unwhitened coefficients diverge.

    `information` is that of one or more stacked vectors of whitened coefficients, with weights
    that sum to the number of observations.
    """
    eigenvalues, vectors = np.linalg.eigh(information)
    is_identified = eigenvalues > MIN_INFORMATION
    inverse = vectors[:, is_identified] / eigenvalues[is_identified] @ vectors[:, is_identified].T
    contrasts = np.kron(np.eye(len(information) // len(whitening)), whitening)
    loadings = np.linalg.norm(contrasts @ vectors[:, ~is_identified], axis=1)
    return inverse, loadings > 0.01 * np.linalg.norm(contrasts, axis=1)


def fill_within_subjects(values: Array, subjects: Array) -> Array | None:
    """Each row's subject's observed value; None if `values` differ within a subject.

    A row whose subject is NaN keeps its own value.
    """
    indices = np.unique(subjects, return_inverse=True, equal_nan=False)[1]
    is_observed = ~np.isnan(values)
    by_subject = np.full(len(values), np.nan)
    by_subject[indices[is_observed]] = values[is_observed]
    filled = by_subject[indices]
    return filled if (filled == values)[is_observed].all() else None


def is_varying(values: Array, subjects: Array) -> bool:
    """Whether the observed `values` differ among the rows of some subject."""
    return fill_within_subjects(values, subjects) is None


def _compute_scales(design: Array) -> Array:
    maxima = np.abs(design).max(axis=0)
    return np.where(maxima > 0, maxima, 1)
