"""Design-based standard errors of the class model's own parameters."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mixsel.model import Array, Mixture, Summary
from mixsel.plugin import guard_part
from mixsel_plugins.covariates.first_step import MIN_GROUP_SIZE, FirstStep
from mixsel_plugins.covariates.influence import MAX_SCORE_CELLS


def tabulate_parameters(first: FirstStep, order: Array) -> list[dict[str, Any]]:
    """A row for each weight and each scalar of the family's summaries, in the user's units.

    `order` lists the components by cluster. Those of few observations are omitted.
    """
    if first.linearisation is None:
        return []

    def summarise_mixture(mixture: Mixture) -> tuple[Summary, ...]:
        ordered = mixture.take(order)
        summaries = guard_part(mixture.family).summarise_components(ordered, first.data.preparation)
        return Summary("weights", ordered.weights), *summaries

    def flatten_mixture(mixture: Mixture) -> Array:
        return np.concatenate([summary.values for summary in summarise_mixture(mixture)], axis=None)

    mixture = first.step.mixture
    clusters = first.membership.argmax(axis=1)[order].tolist()
    is_large = mixture.weights[order] * first.observation_counts.sum() > MIN_GROUP_SIZE - 0.5
    estimates = flatten_mixture(mixture)
    rows = {
        index: {"parameter": name, "label": label, "cluster": clusters[component]}
        for index, (name, component, label) in enumerate(_iter_scalars(summarise_mixture(mixture)))
        if label is not None and is_large[component] and np.isfinite(estimates[index])
    }
    indices = list(rows)
    jacobian = first.linearisation.differentiate(lambda other: flatten_mixture(other)[indices])
    chunk_size = 1 + MAX_SCORE_CELLS // len(first.design.units)
    variances = []
    for start in range(0, len(jacobian), chunk_size):
        contributions = first.compute_fit_contributions(jacobian[start : start + chunk_size])
        variances += first.compute_covariance(contributions).diagonal().tolist()
    errors = np.sqrt(variances)
    estimates = estimates[indices]
    if not is_large.all():  # exact values would give an omitted component's by subtraction
        steps = 10 ** np.floor(np.log10(np.maximum(errors, 1e-12 * np.abs(estimates)) + 1e-300))
        estimates = (estimates / steps).round() * steps
    return [
        {**row, "estimate": estimate, "standard_error": error}
        for row, estimate, error in zip(rows.values(), estimates, errors, strict=True)
    ]


def _iter_scalars(summaries: tuple[Summary, ...]) -> Iterator[tuple[str, int, str | None]]:
    """Each scalar's parameter, component and label, which is None above a symmetric diagonal."""
    for summary in summaries:
        values = summary.values
        axes = summary.axes or [tuple(map(str, range(size))) for size in values.shape[1:]]
        is_symmetric = len(axes) == 2 and axes[0] == axes[1] and np.allclose(values, values.mT)
        for component, *indices in np.ndindex(values.shape):
            label = ", ".join(axis[index] for axis, index in zip(axes, indices, strict=True))
            is_repeated = is_symmetric and indices[0] < indices[1]
            yield summary.name, component, None if is_repeated else label
