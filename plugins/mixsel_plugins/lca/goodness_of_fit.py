"""The likelihood-ratio and Pearson statistics of the table of response patterns."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.model.sampling import hash_rows
from mixsel.plugin import Analysis, Statement
from mixsel_plugins.lca.identification import compute_rank, count_patterns, has_item_model

MAX_PATTERN_COUNT = 10**300
"""More overflow a float."""


@frozen
class GoodnessOfFit(Analysis):
    """G², χ² and their degrees of freedom for each latent class model, on the complete rows."""

    name = "goodness-of-fit"
    extends_fit_table = True

    def __call__(self, result: Any) -> Mapping[str, Any]:
        data = result.dataset
        pattern_count = count_patterns(data.preparation)
        steps: list[dict[str, float]] = [{} for _ in result.path]
        has_rows = result.source is None or result.source.in_memory
        if len(data.pilot.rows) == data.n_distinct:
            data = data.holding(data.pilot)
        elif not has_rows:
            return {"steps": steps}
        indices, counts = _count_complete_patterns(data)
        for statistics, step in zip(steps, result.path, strict=True):
            is_plain = step.ok and step.mixture.family.unwrap_mixture(step.mixture) is step.mixture
            if not is_plain or not has_item_model(step.mixture, data.preparation):
                continue
            rank = compute_rank(step.mixture, data.preparation, step.n_parameters)
            statistics["rank_deficiency"] = step.n_parameters - rank
            if pattern_count < MAX_PATTERN_COUNT:
                statistics["degrees_of_freedom"] = float(pattern_count - 1 - step.n_parameters)
            if len(counts) and not step.estimated:
                log_densities = data.map(partial(_compute_log_densities, step.mixture))
                statistics |= _compare_counts(counts, log_densities[indices])
        return {"steps": steps}

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        steps = (result.get_analysis(self.name) or {}).get("steps")
        statistics = steps[result.index] if steps else {}
        if None not in map(statistics.get, ("g_squared", "chi_squared", "degrees_of_freedom")):
            rows = "complete rows" if result.data.incomplete_rows else "response patterns"
            yield Statement(
                "assessment",
                f"Its fit to the {rows} was G² = {statistics['g_squared']:.2f} and Pearson "
                f"χ² = {round(statistics['chi_squared'], 2):.9g}, with "
                f"{statistics['degrees_of_freedom']:.10g} degrees of freedom.",
            )


def _count_complete_patterns(data: Dataset) -> tuple[Array, Array]:
    """The index of one row with each complete pattern, and the pattern's weight.

    Rows with one pattern are separate in `data` if their auxiliary columns differ.
    """
    hashes = data.map(_hash_block)
    weights = data.map(_compute_complete_weights)
    complete = np.flatnonzero(weights)
    _, first, inverse = np.unique(hashes[complete], return_index=True, return_inverse=True)
    return complete[first], np.bincount(inverse, weights[complete])


def _hash_block(block: Block) -> Array:
    return hash_rows(block.rows)


def _compute_complete_weights(block: Block) -> Array:
    return np.asarray(block.weights * ~np.isnan(block.rows).any(axis=1))


def _compute_log_densities(mixture: Mixture, block: Block) -> Array:
    return mixture.family.posterior(mixture, block)[1]


def _compare_counts(counts: Array, log_probabilities: Array) -> dict[str, float]:
    """Over all patterns, sum (o - e)² / e = sum o² / e - n, to which empty ones add nothing."""
    log_ratios = np.log(counts / counts.sum()) - log_probabilities
    with np.errstate(over="ignore"):
        chi_squared = float(counts @ np.expm1(log_ratios))
    return {"g_squared": max(2 * float(counts @ log_ratios), 0), "chi_squared": max(chi_squared, 0)}
