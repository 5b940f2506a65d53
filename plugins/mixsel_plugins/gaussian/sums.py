"""Sufficient statistics that depend on the responsibilities alone, and not on a mixture."""

from collections.abc import Mapping

import numpy as np

from mixsel.errors import FitError, Note
from mixsel.model import Array, Dataset


def compute_raw_sums(rows: Array, responsibilities: Array) -> dict[str, Array]:
    """Sums (k, d, d) of r x_a x_b, r x_a and r over the rows in which a and b are both observed."""
    observed = np.asarray(~np.isnan(rows), np.float64)
    values = np.nan_to_num(rows)
    factors = {
        "products": (values, values),
        "sums": (values, observed),
        "counts": (observed, observed),
    }
    return {
        name: np.array([(left.T * weights) @ right for weights in responsibilities.T])
        for name, (left, right) in factors.items()
    }


def centre_raw_sums(
    sizes: Array, raw_sums: Mapping[str, Array], data: Dataset
) -> tuple[Array, Array]:
    """Means (k, d), and the moments (k, d + 1, d + 1) about them in the layout of the E-step.

    Means and variances are those of each column's observed values. A missing value adds nothing to
    a covariance, which keeps it positive semi-definite.
    """
    counts = raw_sums["counts"].diagonal(axis1=1, axis2=2)
    if not sizes.min() > 0:
        raise FitError(Note("gaussian.empty_component"))
    if not counts.min() > 0:
        column = data.preparation.columns[counts.min(axis=0).argmin()]
        raise FitError(Note("gaussian.unobserved_column", column=column))
    means = raw_sums["sums"].diagonal(axis1=1, axis2=2) / counts
    cross = raw_sums["sums"] * means[:, None]
    outer = means[:, :, None] * means[:, None]
    scatter = raw_sums["products"] - cross - cross.mT + raw_sums["counts"] * outer
    inflation = np.sqrt(sizes[:, None] / counts)
    k, d = means.shape
    moments = np.zeros((k, d + 1, d + 1))
    moments[:, :d, :d] = scatter * inflation[:, :, None] * inflation[:, None]
    moments[:, range(d), range(d)] += sizes[:, None] * data.preparation.rounding
    moments[:, d, d] = sizes
    return np.ascontiguousarray(means), moments
