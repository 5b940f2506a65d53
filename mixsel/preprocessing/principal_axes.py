"""Principal axes of dense or sparse rows: how many exceed noise, and which columns carry them.

Both decisions depend only on the covariance matrix. For one normal population with any covariance
the scores therefore remain spherical after whitening, and neither decision can create clusters.
"""

import math
from typing import NamedTuple

import numpy as np

from mixsel.model import Array
from mixsel.model.projection import Matrix, scale_values, sum_squares, to_dense

MAX_EXACT_SIZE = 1200
"""A larger Gram matrix is never formed."""
SOLVER_ITERATIONS = 6
OVERSAMPLING = 10
MIN_EIGENVALUE_RATIO = 1e-6
"""To the largest eigenvalue. Smaller ones are float32 rounding error."""
EDGE_Z = 2.0
"""In units of the Tracy-Widom scale; noise exceeds it with a probability of about 0.01."""
SCREENING_Z = 3.0
SCREENING_ROUNDS = 2
MAX_HIDDEN_COUNT = 10
"""With this many components, no others are sought in columns of small variance."""
MAX_HIDDEN_SHARE = 0.5
"""Of a column's variance. If the components explain less, they omit the column."""
MAX_FLATNESS = 2.0
MAX_DISCRETE_LEVELS = 10


class PrincipalAxes(NamedTuple):
    matrix: Array
    """(d, q): the scores are the centred rows @ matrix."""
    basis: Array
    """(n, q) orthonormal: the standardised scores, times the root of each row's share."""


def find_principal_axes(values: Matrix, shares: Array, max_count: int) -> PrincipalAxes:
    """From 1 to `max_count` axes of float32 `values` (n, d), whose row weights `shares` sum to 1.

    With more columns than rows, plain principal components are inconsistent, since the noise of
    all columns adds up (Johnstone & Lu 2009). Each column is then weighted by the variance that the
    components explain in it beyond chance, which is iterated from its whole variance.
    """
    n, d = values.shape
    effective_n = 1 / (shares @ shares)
    roots = np.sqrt(shares).astype(np.float32)
    rows = scale_values(values, roots, 0)
    variances = (sum_squares(rows, 0) - (roots @ rows) ** 2).clip(0).astype(np.float64)
    deviations = np.sqrt(variances / variances.max())

    def fit_components(weights: Array, is_isotropic: bool) -> tuple[int, Array, Array, Array]:
        basis = _compute_basis(rows, roots, weights, min(max_count, n - 1, d))
        loadings = rows.T @ basis
        weighted = scale_values(loadings, weights, 0)
        count = _count_components(weighted, variances * weights**2, effective_n, is_isotropic)
        return count, weights, basis, loadings

    fit = fit_components(deviations, False) if d > n else fit_components(np.ones(d), True)
    if d > n and fit[0] < min(max_count, MAX_HIDDEN_COUNT):
        # Noise in the columns of largest variance may hide a correlation between others.
        inverses = np.divide(1, deviations, out=np.zeros(d), where=deviations > 1e-4)
        fit = max(fit, fit_components(inverses, False), key=lambda fit: fit[0])
    count, weights, basis, loadings = fit
    # Components of uncorrelated columns may be mere noise that exceeds the other columns' variance.
    is_uncorrelated = count == 0 or (
        d <= n and _count_components(loadings, variances, effective_n, False) == 0
    )
    if is_uncorrelated and isinstance(values, np.ndarray):
        flat = _find_flat_columns(values, shares, min(max_count, MAX_HIDDEN_COUNT))
        explained = sum_squares(loadings[flat, :count], 1) / variances[flat]
        if len(flat) and explained.max() < MAX_HIDDEN_SHARE:
            _, weights, basis, loadings = fit_components(np.isin(np.arange(d), flat) * 1.0, True)
            return _build_axes(weights, basis, loadings)
    count = max(count, 1)
    basis = basis[:, :count]
    loadings = loadings[:, :count]
    chance = (count + SCREENING_Z * math.sqrt(2 * count)) / effective_n
    for _ in range(SCREENING_ROUNDS if d > n else 0):
        excess = (sum_squares(loadings, 1) - chance * variances).clip(0)
        if np.count_nonzero(excess) <= count:
            break
        weights = np.sqrt(excess / excess.max())
        basis = _compute_basis(rows, roots, weights, count)
        loadings = rows.T @ basis
    return _build_axes(weights, basis, loadings)


def _build_axes(weights: Array, basis: Array, loadings: Array) -> PrincipalAxes:
    matrix = loadings * weights[:, None]
    matrix /= np.sqrt(sum_squares(matrix, 0))
    matrix *= weights[:, None]
    matrix *= np.where(matrix.max(axis=0) >= -matrix.min(axis=0), 1, -1)
    return PrincipalAxes(matrix, basis)


def _compute_basis(rows: Matrix, roots: Array, weights: Array, count: int) -> Array:
    """At most `count` leading left singular vectors of the centred, column-weighted rows.

    Centring is the projection I - roots roots', so sparse rows stay sparse.
    """
    from scipy.linalg import eigh, qr

    if (weights != 1).any():
        rows = scale_values(
            rows if weights.all() else rows[:, weights > 0], weights[weights > 0], 1
        )
    n, d = rows.shape
    count = min(count, d)

    def centre_vectors(vectors: Array) -> Array:
        return np.asarray(vectors - np.outer(roots, roots @ vectors))

    def multiply_gram(vectors: Array) -> Array:
        return centre_vectors(rows @ (rows.T @ centre_vectors(vectors)))

    if min(n, d) > MAX_EXACT_SIZE:
        # Randomised subspace iteration (Halko, Martinsson & Tropp 2011).
        vectors = np.random.default_rng(0).standard_normal((n, count + OVERSAMPLING), np.float32)
        for _ in range(SOLVER_ITERATIONS):
            vectors = qr(multiply_gram(vectors), mode="economic", overwrite_a=True)[0]
        gram = vectors.T @ multiply_gram(vectors)
        eigenvalues, rotation = eigh(gram, subset_by_index=(OVERSAMPLING, len(gram) - 1))
        vectors = vectors @ rotation
    elif n <= d:
        gram = centre_vectors(centre_vectors(to_dense(rows @ rows.T)).T)
        eigenvalues, vectors = eigh(gram, subset_by_index=(n - count, n - 1))
    else:
        means = roots @ rows
        gram = to_dense(rows.T @ rows) - np.outer(means, means)
        eigenvalues, vectors = eigh(gram, subset_by_index=(d - count, d - 1))
        vectors = rows @ vectors
    order = np.argsort(-eigenvalues)[
        : (eigenvalues >= MIN_EIGENVALUE_RATIO * eigenvalues.max()).sum()
    ]
    vectors = centre_vectors(vectors[:, order])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=0), dtype=np.float32)


def _count_components(loadings: Array, variances: Array, n: float, is_isotropic: bool) -> int:
    """The number of components up to the last whose variance exceeds that of noise.

    The noise has independent columns, with the variances v that the earlier components leave or,
    if `is_isotropic`, with their mean. Its largest eigenvalue tends to the minimum over t of
    1/t + sum(v / (1 - t v)) / n (deflated deterministic parallel analysis; Dobriban & Owen 2019).
    """
    d = int(np.count_nonzero(variances))
    eigenvalues = sum_squares(loadings, 0)
    noise = variances.copy()
    count = 0
    for index, eigenvalue in enumerate(eigenvalues):
        rows = max(n - 1 - index, 1)
        columns = max(d - index, 1)
        edge = noise.sum() * (rows**-0.5 + columns**-0.5) ** 2
        if not is_isotropic:
            ratios = noise / (noise.max() + 1e-300)
            t = np.append(1 - np.geomspace(0.01, 0.95, 12), 1 / (1 + math.sqrt(d / rows)))
            bounds = 1 / t + (ratios / (1 - t[:, None] * ratios)).sum(axis=1) / rows
            edge = max(edge, bounds.min() * noise.max())
        scale = (rows**-0.5 + columns**-0.5) ** (1 / 3) / (rows**0.5 + columns**0.5)
        if eigenvalue > edge * (1 + EDGE_Z * scale):
            count = index + 1
        elif not is_isotropic:  # deflating by noise would understate the largest variances
            break
        noise = (noise - loadings[:, index] ** 2).clip(0)
    return count


def _find_flat_columns(values: Array, shares: Array, max_count: int) -> Array:
    """The continuous columns that are significantly flatter than a normal, flattest first.

    Kurtosis less squared skewness is 3 for a normal column and 1 for two point masses.
    """
    n = 1 / (shares @ shares)
    shares = shares.astype(np.float32)
    z = values - shares @ values
    z /= np.sqrt(np.einsum("i,ij,ij->j", shares, z, z)).clip(1e-30)
    cubes = z * z
    cubes *= z
    flatness = (np.einsum("i,ij,ij->j", shares, cubes, z) - (shares @ cubes) ** 2).clip(1)
    # The logarithm has standard error sqrt(24 / n) / 3.
    limit = 3 * math.exp(-(math.sqrt(2 * math.log(z.shape[1])) + 1) * math.sqrt(24 / n) / 3)
    candidates = np.flatnonzero(flatness < min(limit, MAX_FLATNESS))
    is_continuous = [len(np.unique(values[:200, j])) > MAX_DISCRETE_LEVELS for j in candidates]
    candidates = candidates[np.array(is_continuous, bool)]
    return np.asarray(candidates[flatness[candidates].argsort()[:max_count]])
