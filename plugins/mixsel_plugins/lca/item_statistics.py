"""Standard errors of the item probabilities, and bivariate residuals."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.model.block import sum_terms
from mixsel.model.keys import STRUCTURAL_MODEL
from mixsel.plugin import Analysis, Statement
from mixsel.toolkit.cells import BOUNDARY_PROBABILITY, CellLayout
from mixsel.toolkit.information import (
    Differentiable,
    differentiate_mixture,
    invert_information,
    iter_chunks,
)
from mixsel_plugins.lca.identification import compute_rank, has_item_model

MAX_PARAMETERS = 2000
MAX_CELLS = 2000
MAX_RESIDUALS = 1000
"""The largest are kept."""
MIN_CLASS_SIZE = 5
"""The standard errors of a smaller class would reveal its rows."""


@frozen
class ItemStatistics(Analysis):
    """The standard errors and bivariate residuals of the selected latent class model."""

    name = "item-statistics"

    def __call__(self, result: Any) -> Mapping[str, Any]:
        data = result.dataset
        mixture = result.selected.mixture
        if not has_item_model(mixture, data.preparation):
            return {}
        layout = CellLayout.from_schema(data.preparation.schema)
        statistics: dict[str, Any] = {}
        if layout.cell_count <= MAX_CELLS:
            statistics["residuals"] = _compute_residuals(result.mixture, layout, data)
        count = result.n_parameters
        if not isinstance(mixture.family, Differentiable) or count > MAX_PARAMETERS:
            return statistics
        has_design_errors = (result.get_analysis(STRUCTURAL_MODEL) or {}).get("parameter_errors")
        if not has_design_errors and compute_rank(mixture, data.preparation, count) == count:
            statistics |= _compute_errors(result.mixture, layout, data)
        return statistics

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        statistics = result.get_analysis(self.name) or {}
        if statistics.get("residuals"):
            yield Statement(
                "assessment",
                "Local independence was assessed by bivariate residuals, of which the largest was "
                f"{statistics['residuals'][0]['residual']:.2f}.",
            )
        if "errors" in statistics:
            yield Statement(
                "inference",
                "The table of item probabilities has standard errors from the observed "
                "information matrix, with estimates on the boundary held fixed.",
            )


def _compute_errors(mixture: Mixture, layout: CellLayout, data: Dataset) -> dict[str, Any]:
    """The delta method, from the logits to the weights (k,) and probabilities (k, cells)."""
    covariance = invert_information(data.reduce(partial(_sum_information, mixture)))
    if covariance is None:
        return {"is_singular": True}
    k = mixture.k
    weights = mixture.weights
    jacobian = (np.diag(weights) - np.outer(weights, weights))[:, 1:]
    weight_errors = _propagate_errors(jacobian, covariance[: k - 1, : k - 1])
    # The derivative of a log probability is the score of a row with that response alone.
    rows = np.full((layout.cell_count, data.d), np.nan)
    rows[np.arange(layout.cell_count), layout.items] = layout.list_levels()
    assert isinstance(mixture.family, Differentiable)
    components = mixture.family.differentiate_components(
        mixture, Block.of(rows), np.zeros((len(rows), k))
    )
    errors = []
    for probabilities, (indices, scores, _) in zip(
        mixture["probabilities"], components, strict=True
    ):
        class_covariance = covariance[np.ix_(k - 1 + indices, k - 1 + indices)]
        is_interior = np.minimum(probabilities, 1 - probabilities) >= BOUNDARY_PROBABILITY
        values = probabilities * _propagate_errors(scores, class_covariance)
        errors.append(np.where(is_interior & (values > 0), values, np.nan))
    is_small = weights * data.n < MIN_CLASS_SIZE
    return {"weight_errors": weight_errors, "errors": np.where(is_small[:, None], np.nan, errors)}


def _propagate_errors(jacobian: Array, covariance: Array) -> Array:
    return np.asarray(np.sqrt(((jacobian @ covariance) * jacobian).sum(axis=1).clip(0)))


def _sum_information(mixture: Mixture, block: Block) -> Array:
    assert isinstance(mixture.family, Differentiable)
    differentiate = partial(differentiate_mixture, mixture.family.differentiate_components, mixture)
    return sum_terms(differentiate(chunk)[1] for chunk in iter_chunks(block))


def _compute_residuals(mixture: Mixture, layout: CellLayout, data: Dataset) -> list[dict[str, Any]]:
    """For each pair of items, Pearson's χ² of the rows with both, over its degrees of freedom."""

    def sum_by_pair(values: Array) -> Array:
        return layout.sum_by_item(layout.sum_by_item(values).T)

    observed = data.reduce(partial(_cross_tabulate, layout))
    probabilities = mixture["probabilities"]
    totals = sum_by_pair(observed)[np.ix_(layout.items, layout.items)]
    expected = totals * ((probabilities.T * mixture.weights) @ probabilities)
    statistics = sum_by_pair((observed - expected) ** 2 / np.maximum(expected, 1e-300))
    degrees = np.outer(layout.level_counts - 1, layout.level_counts - 1)
    pairs = np.argwhere(np.triu(degrees, 1))
    residuals = (statistics / degrees.clip(1))[tuple(pairs.T)]
    columns = data.preparation.columns
    return [
        {"items": [columns[j] for j in pairs[index]], "residual": residuals[index]}
        for index in np.argsort(-residuals, kind="stable")[:MAX_RESIDUALS]
    ]


def _cross_tabulate(layout: CellLayout, block: Block) -> Array:
    encoded = (
        layout.encode_rows(chunk.rows) * np.sqrt(chunk.weights)[:, None]
        for chunk in iter_chunks(block)
    )
    return np.asarray(sum_terms(indicators.T @ indicators for indicators in encoded))
