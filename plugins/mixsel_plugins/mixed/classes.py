"""The M-step and the log-densities of latent classes, on the features of an Encoding."""

import math

import numpy as np
from attrs import frozen

from mixsel.model import Array
from mixsel_plugins.mixed.encoding import Encoding

SHARED, MULTINOMIAL, NORMAL = range(3)
"""A column's form: one distribution over its cells for all classes, one for each, or normal."""

CELL_PSEUDO_COUNT = 0.25
"""For an average cell. Pseudo-counts follow the column's overall proportions."""
VARIANCE_PSEUDO_COUNT = 2.0
"""Rows with the pooled variance, which keep a small class from collapsing."""
MIN_PROBABILITY = 1e-12
MIN_VARIANCE_RATIO = 1e-8


@frozen(eq=False)
class Classes:
    """Estimates for every column, whatever its form, in k classes."""

    probabilities: Array
    """(k, cells)."""
    proportions: Array
    """(k, cells) the observed proportions, without pseudo-counts. Reports show these."""
    means: Array
    """(k, m), of the numeric columns."""
    variances: Array
    """(k, m)."""
    pooled: Array
    """(cells,) the probabilities over all classes."""
    correlation: Array | None = None
    """(q, q) of the normal columns within any class. If None, they are independent."""

    def select_probabilities(self, cell_forms: Array) -> Array:
        """(k, cells), with the pooled probabilities in the SHARED cells."""
        return np.where(cell_forms == SHARED, self.pooled, self.probabilities)


def estimate_classes(encoding: Encoding, sums: Array, shrinkage: float = 1.0) -> Classes:
    """From each class's sums of features (k, features). `shrinkage` scales the pseudo-counts."""
    counts = encoding.split_features(sums)[0]
    pooled = encoding.normalise_counts(counts.sum(axis=0) + MIN_PROBABILITY)
    strength = max(shrinkage, MIN_PROBABILITY)
    prior = strength * CELL_PSEUDO_COUNT * encoding.cell_counts[encoding.cell_columns] * pooled
    means, variances, _ = estimate_moments(encoding, sums, strength)
    proportions = encoding.normalise_counts(counts + MIN_PROBABILITY * prior)
    return Classes(encoding.normalise_counts(counts + prior), proportions, means, variances, pooled)


def estimate_moments(
    encoding: Encoding, sums: Array, shrinkage: float = 1.0
) -> tuple[Array, Array, Array]:
    """Means, variances and sums of squared deviations, each (k, m)."""
    _, sizes, totals, squares = encoding.split_features(sums)
    if not sizes.size:
        return sizes, sizes, sizes
    n = sizes.sum(axis=0) + 1e-300
    means = (totals + 1e-9 * totals.sum(axis=0) / n) / (sizes + 1e-9)
    deviances = np.maximum(squares - totals * means, 0)
    count = shrinkage * VARIANCE_PSEUDO_COUNT
    variances = (deviances + count * deviances.sum(axis=0) / n) / (sizes + count)
    floor = MIN_VARIANCE_RATIO * squares.sum(axis=0) / n + 1e-100
    return means, np.maximum(variances, floor), deviances


def sum_products(
    encoding: Encoding, forms: Array, features: Array, responsibilities: Array
) -> Array:
    """(k, 2q, 2q) each class's sums of products of (x, 1) in the q normal columns."""
    is_normal = forms[encoding.numeric] == NORMAL
    _, observed, values, _ = encoding.split_features(features)
    design = np.hstack([values[:, is_normal], observed[:, is_normal]])
    return np.array([(design.T * weights) @ design for weights in responsibilities.T])


def estimate_correlation(
    encoding: Encoding, forms: Array, classes: Classes, products: Array
) -> Array:
    """The pooled correlation of standardised residuals, from `sum_products`."""
    is_normal = forms[encoding.numeric] == NORMAL
    identity = np.eye(is_normal.sum())
    scaling = identity / np.sqrt(classes.variances[:, is_normal, None])
    transform = np.concatenate([scaling, -scaling * classes.means[:, is_normal, None]], axis=2)
    scatter = (transform @ products @ transform.transpose(0, 2, 1)).sum(axis=0)
    scatter += VARIANCE_PSEUDO_COUNT * identity
    deviations = np.sqrt(scatter.diagonal())
    return np.asarray(scatter / deviations / deviations[:, None])


def compute_log_densities(
    encoding: Encoding, forms: Array, classes: Classes, features: Array
) -> Array:
    """(n, k) in Fortran order, along which normalising is fastest."""
    cell_forms = forms[encoding.cell_columns]
    probabilities = classes.select_probabilities(cell_forms)
    log_heights = np.log(probabilities + MIN_PROBABILITY) - encoding.log_widths
    coefficients = log_heights * (cell_forms != NORMAL)
    is_normal = forms[encoding.numeric] == NORMAL
    if not is_normal.any():
        return np.asarray(coefficients @ encoding.split_features(features)[0].T).T
    precisions = is_normal / classes.variances
    constants = is_normal * np.log(2 * math.pi * classes.variances) + classes.means**2 * precisions
    normal = -constants / 2, classes.means * precisions, -precisions / 2
    log_densities: Array = np.hstack([coefficients, *normal]) @ features.T
    if classes.correlation is not None:
        _, observed, values, _ = encoding.split_features(features)
        scores = values[:, is_normal] - classes.means[:, None, is_normal]
        scores *= observed[:, is_normal] * np.sqrt(precisions[:, None, is_normal])
        log_densities += _compute_log_copula(classes.correlation, scores, observed[:, is_normal])
    return log_densities.T


def _compute_log_copula(correlation: Array, scores: Array, observed: Array) -> Array:
    """(k, n) the Gaussian copula's log-density at `scores` (k, n, q), which are 0 if missing."""
    identity = np.eye(len(correlation))
    products = scores @ np.linalg.inv(correlation)
    log_determinants = np.full(len(observed), np.linalg.slogdet(correlation)[1])
    if len(incomplete := np.flatnonzero(~observed.all(axis=1))):
        mask = observed[incomplete, :, None] * observed[incomplete, None, :]
        matrices = np.where(mask > 0, correlation, identity)
        solutions = np.linalg.solve(matrices, scores[:, incomplete].transpose(1, 2, 0))
        products[:, incomplete] = solutions.transpose(2, 0, 1)
        log_determinants[incomplete] = np.linalg.slogdet(matrices)[1]
    return np.asarray((np.einsum("knq,knq->kn", scores, scores - products) - log_determinants) / 2)
