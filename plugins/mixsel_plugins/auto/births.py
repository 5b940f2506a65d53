"""The birth move: add a component for a small cluster that no split would find."""

import numpy as np

from mixsel.errors import FitError, Note
from mixsel.model import Dataset, Mixture
from mixsel_plugins.auto.components import Posterior, replace_moments

MIN_ROWS = 40
MAX_CANDIDATE_CENTRES = 250


def add_component(posterior: Posterior, data: Dataset) -> Mixture:
    """Add a component where rows of low density, relative to their component's peak, lie close.

    Each such row is tried as the centre of a low-weight copy of its component, and the centre
    with the largest leave-one-out gain in log-likelihood is used.
    """
    mixture = posterior.mixture
    if len(posterior.block.rows) < MIN_ROWS:
        raise FitError(Note("auto.too_few_rows_for_birth", min_rows=MIN_ROWS))
    means, covariances = mixture.moments()
    probabilities, log_densities = posterior.e_step
    labels = probabilities.argmax(axis=1)
    log_peaks = -np.linalg.slogdet(2 * np.pi * covariances)[1] / 2
    relative_log_densities = log_densities - (np.log(mixture.weights) + log_peaks)[labels]
    candidates = np.argsort(relative_log_densities)[: min(MAX_CANDIDATE_CENTRES, len(labels) // 5)]
    rows = posterior.rows[candidates]
    weights = posterior.block.weights[candidates]
    labels = labels[candidates]
    distances = np.empty((len(rows), len(rows)))
    for j in np.unique(labels):
        z = (rows - means[j]) @ np.linalg.inv(np.linalg.cholesky(covariances[j])).T
        norms = np.vecdot(z, z)
        distances[labels == j] = norms[labels == j, None] + norms - 2 * z[labels == j] @ z.T
    # The squared distance between two rows of a cluster is twice that of a row from the centre.
    log_joint = np.log(min(10 / data.n, 0.1)) + log_peaks[labels, None] - distances / 4
    # The upper limit keeps one pair of distant outliers from deciding the centre.
    odds = np.exp((log_joint - log_densities[candidates]).clip(-30, 3))
    np.fill_diagonal(odds, 0)
    best = (np.log1p(odds) @ weights).argmax()
    member_weights = weights * odds[best] / (1 + odds[best])
    member_weights[best] = weights[best]
    return replace_moments(
        mixture,
        np.append(mixture.weights, max(member_weights.sum(), 4) / data.n),
        np.vstack([means, member_weights @ rows / member_weights.sum()]),
        np.concatenate([covariances, covariances[labels[best], None]]),
    )
