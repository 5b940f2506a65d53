"""The mean of a distal outcome in each cluster, by the BCH method (Bakk & Vermunt 2016)."""

from itertools import combinations
from typing import Any

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.model import Array, encode_one_hot
from mixsel_plugins.covariates.first_step import MIN_GROUP_SIZE, FirstStep
from mixsel_plugins.covariates.multinomial import multiply_rows
from mixsel_plugins.covariates.terms import get_levels

Row = dict[str, Any]


def tabulate_outcome(first: FirstStep, name: str, inverse: Array) -> tuple[list[Row], list[Row]]:
    """A row for each level and cluster, and the Wald tests: of all clusters, and of each pair.

    `inverse` is that of `first.error_matrix`.
    """
    is_observed = ~np.isnan(first.auxiliary[name])
    if not is_observed.any():
        raise MixselError(Note("covariates.no_complete_rows", columns=[name]))
    labels, values = _encode_outcome(first, name, is_observed)
    k = first.k
    assigned = first.labels[is_observed]
    weights = first.weights[is_observed, None] * inverse[assigned]
    sizes = weights.sum(axis=0)
    counts = np.bincount(assigned, first.observation_counts[is_observed], k)
    is_reported = (counts > MIN_GROUP_SIZE - 0.5) & (sizes > 0)
    sizes = np.where(sizes > 0, sizes, 1)
    origin = values[0]  # subtracted, so that a constant has a variance of exactly 0
    values = values - origin
    totals = weights.T @ values
    means = totals / sizes[:, None]

    # An entry [r, s] of the error matrix moves the mean of t by -residuals[t, :, r] inverse[s, t].
    residuals = (totals.T - means[:, :, None] * weights.sum(axis=0)) / sizes[:, None, None]
    derivatives = -residuals[..., None] * inverse.T[:, None, None, :]
    contributions = first.propagate_errors(derivatives.reshape(-1, k, k))
    shares = weights / sizes
    centring = shares.repeat(len(labels), axis=1) * means.ravel()
    contributions[is_observed] += multiply_rows(shares, values) - centring
    covariance = first.compute_covariance(contributions)
    errors = np.sqrt(covariance.diagonal()).reshape(means.shape)
    estimates = _truncate_proportions(means + origin, values + origin)
    estimates[~is_reported] = errors[~is_reported] = np.nan
    rows = [
        {
            "outcome": label,
            "cluster": t,
            "estimate": estimates[t, j],
            "standard_error": errors[t, j],
        }
        for j, label in enumerate(labels)
        for t in range(k)
    ]

    def test_clusters(clusters: list[int]) -> dict[str, float]:
        """The last level of a categorical outcome is implied by the others."""
        differences = np.eye(k)[clusters[1:]] - np.eye(k)[clusters[0]]
        contrasts = np.kron(differences, np.eye(max(len(labels) - 1, 1), len(labels)))
        return first.run_wald_test(contrasts @ means.ravel(), contrasts @ covariance @ contrasts.T)

    reported = np.flatnonzero(is_reported).tolist()
    if len(reported) < 2:
        return rows, []
    tests = [{"outcome": name, "cluster": None, "other": None, **test_clusters(reported)}]
    tests += [
        {"outcome": name, "cluster": a, "other": b, **test_clusters([a, b])}
        for a, b in combinations(reported, 2)
    ]
    return rows, tests


def _encode_outcome(first: FirstStep, name: str, is_observed: Array) -> tuple[list[str], Array]:
    """The observed values (n, 1) or level indicators (n, levels), and their labels.

    Rare levels are pooled, since their names and clusters would identify people.
    """
    values = first.auxiliary[name][is_observed]
    if not (levels := get_levels(first.table, name)):
        return [name], values[:, None]
    indicators = encode_one_hot(values, len(levels))
    counts = first.observation_counts[is_observed] @ indicators
    is_common = counts > MIN_GROUP_SIZE - 0.5
    labels = [f"{name}[{levels[code]}]" for code in np.flatnonzero(is_common)]
    if not counts[~is_common].any():
        return labels, indicators[:, is_common]
    pooled = indicators[:, ~is_common].sum(axis=1)
    return [*labels, f"{name}[(other)]"], np.column_stack([indicators[:, is_common], pooled])


def _truncate_proportions(means: Array, values: Array) -> Array:
    """Negative BCH weights can take the mean of 0/1 `values` outside [0, 1]."""
    if not np.isin(values, (0, 1)).all():
        return means
    means = means.clip(0, 1)
    if values.shape[1] == 1:
        return means
    return np.asarray(means / np.maximum(means.sum(axis=1, keepdims=True), 1e-300))
