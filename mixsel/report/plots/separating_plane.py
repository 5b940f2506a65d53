"""The plane in which the fewest clusters overlap."""

import numpy as np

from mixsel.analysis.cluster_moments import Moments, compute_whitening
from mixsel.model import Array
from mixsel.report.plots.axis import Axis

MAX_ITERATIONS = 100


def build_separating_axes(moments: Moments) -> tuple[Axis, ...]:
    """Two orthogonal axes in pooled standard deviations, for four or more clusters.

    Fisher's discriminants maximise the sum of squared distances between the means, which distant
    pairs dominate. These minimise a sum over pairs that is large only for close ones.
    """
    from scipy.optimize import minimize

    weights, means, covariances = moments
    whitening = compute_whitening(weights, covariances)
    centre = weights @ means
    offsets = (means - centre) @ whitening
    basis = np.linalg.svd(offsets - offsets.mean(axis=0), full_matrices=False)[2]
    basis = basis[: len(weights) - 1].T
    first, second = np.triu_indices(len(weights), 1)
    gaps = (offsets[first] - offsets[second]) @ basis

    def compute_overlap(entries: Array) -> tuple[float, Array]:
        """The log of the sum of 1 / (1 + distance²)² in the span of `entries`, and its gradient."""
        frame = entries.reshape(-1, 2)
        coefficients = gaps @ np.linalg.pinv(frame).T
        projected = coefficients @ frame.T
        closeness = 1 / (1 + (projected**2).sum(axis=1))
        total = (closeness**2).sum()
        gradient = -4 * (gaps - projected).T @ (closeness[:, None] ** 3 * coefficients)
        return float(np.log(total)), gradient.ravel() / total

    # The leading plane may be a saddle point, where some pair coincides exactly.
    start = np.eye(basis.shape[1], 2) + 0.1 * np.random.default_rng(0).normal(
        size=(basis.shape[1], 2)
    )
    options = {"maxiter": MAX_ITERATIONS}
    fitted = minimize(compute_overlap, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    frame = basis @ np.linalg.qr(fitted.x.reshape(-1, 2))[0]
    rotation = np.linalg.svd(offsets @ frame, full_matrices=False)[2].T
    rotation *= np.where(offsets[0] @ frame @ rotation > 0, -1, 1)
    directions = (whitening @ frame @ rotation).T
    return tuple(
        Axis(f"separating axis {number}", direction, -centre @ direction)
        for number, direction in enumerate(directions, 1)
    )
