"""Validation of a loaded result. Compiled kernels trust the array shapes that they are given."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.io.settings import ReaderSettings
from mixsel.model import Array, DataSummary, Mixture, Partition, Preparation, Selection, Step
from mixsel.model.keys import BOOTSTRAP, COLUMN_STATISTICS, FIT_STATISTICS, LINKAGE, TAKEN_FROM
from mixsel.persistence.converter import structure_json
from mixsel.persistence.documents import require_valid


@frozen
class _RatioTest:
    k: int
    replicates: int
    statistic: float
    critical: float
    p: float


@frozen
class _Bootstrap:
    replicates: int
    refitted: int
    family: str
    level: float
    tests: tuple[_RatioTest, ...]


def validate_selection(selection: Selection, partitions: Mapping[int, Partition]) -> None:
    """Raise ValueError or TypeError if values of the right types do not fit together."""
    _validate_data(selection.data)
    _validate_procedure(selection.procedure)
    require_valid(selection.index >= 0 and selection.selected.ok, "selected.index")
    for parent, step in pairwise(selection.path):
        components = step.origin.components if step.origin.follows else ()
        require_valid(all(0 <= j < parent.n_components for j in components), "path.origin")
    for index, step in enumerate(selection.path):
        require_valid(step.n_components > 0, "path.model.weights")
        require_valid(step.criteria.keys() == selection.criteria.keys(), "path.criteria")
        if step.ok:
            _validate_step(step, partitions[index], len(selection.model_columns))
    require_valid(selection.criterion in selection.criteria, "selected.criterion")
    require_valid(len(selection.naming.names) in (0, selection.n_clusters), "naming.names")
    if (agreement := selection.agreement) is not None:
        shape = len(agreement.classes), selection.n_clusters
        require_valid(_is_finite(agreement.counts, shape), "agreement.counts")
        require_valid((agreement.counts >= 0).all(), "agreement.counts")
    _validate_extras(selection)


def validate_reading(reading: Mapping[str, Any]) -> None:
    """Only the settings that a fit remembers may come from a file."""
    require_valid(set(reading) <= {"remembered"}, "data.reading")
    ReaderSettings.from_keywords(reading)


def check_mixture(mixture: Mixture, d: int) -> None:
    """Its arrays must have the shapes that its family itself makes for these k and d."""
    k = mixture.k
    family = mixture.family
    weights = mixture.weights
    require_valid(_is_finite(weights, (k,)) and (weights >= 0).all(), "weights")
    require_valid(0 < weights.sum() < 1.001, "weights")
    require_valid(all(len(values) == k for values in mixture.parameters.values()), "parameters")
    with np.errstate(all="ignore"):
        if not family.has_moments:
            rows = family.sample(mixture, np.arange(k), np.random.default_rng(0))
            require_valid(_is_finite(rows, (k, d)), "parameters")
            require_valid(
                _is_finite(family.log_density(mixture, rows).diagonal(), (k,)), "parameters"
            )
            return
        means, covariances = mixture.moments()
        require_valid(
            _is_finite(means, (k, d)) and _is_finite(covariances, (k, d, d)), "parameters"
        )
        require_valid((np.einsum("kii->ki", covariances) > 0).all(), "parameters")
        reference = family.from_moments(weights, means, covariances)
    saved = {**mixture.parameters, **mixture.shared}
    for name, expected in {**reference.parameters, **reference.shared}.items():
        values = np.asarray(saved[name], dtype=np.float64)
        require_valid(values.shape == np.shape(expected), name)
        require_valid(np.isfinite(values).all() or not np.isfinite(expected).all(), name)


def validate_preparation(preparation: Preparation) -> None:
    columns = preparation.columns
    d = len(columns)
    require_valid(0 < d == len(set(columns)), "columns")
    require_valid(tuple(column.name for column in preparation.schema) == columns, "schema")
    require_valid(set(preparation.transforms) <= set(columns), "transforms")
    for name in ("centre", "scale", "spread", "resolution", "rounding"):
        require_valid(_is_finite(getattr(preparation, name), (d,)), name)
    require_valid((preparation.scale > 0).all() and (preparation.rounding >= 0).all(), "scale")
    # A float cannot resolve values whose spread is below 1e-16 of their magnitude.
    spreads = preparation.scale * preparation.spread
    require_valid((np.abs(preparation.centre) / 1e17 < spreads).all(), "centre")
    for mass in preparation.point_masses:
        require_valid(0 <= mass.column < d and math.isfinite(mass.value + mass.width), "piles")
    require_valid(len(preparation.levels) in (0, d), "levels")
    require_valid(all(_is_finite(grid, (grid.size,)) for grid in preparation.levels), "levels")
    if projection := preparation.projection:
        input_count = len(projection.input_columns)
        require_valid(_is_finite(projection.offset, (input_count,)), "projection.offset")
        require_valid(_is_finite(projection.matrix, (input_count, d)), "projection.matrix")
        require_valid(0 < projection.total < math.inf, "projection.total")
        if (loadings := projection.loadings) is not None:
            residuals = np.asarray(projection.residuals, dtype=np.float64)
            require_valid(_is_finite(loadings, (d, input_count)), "projection.loadings")
            require_valid(_is_finite(residuals, (input_count,)), "projection.residuals")
            require_valid(residuals.min() >= 0, "projection.residuals")
        require_valid(set(projection.transforms) <= set(projection.input_columns), "transforms")


def _is_finite(values: Array, shape: tuple[int, ...]) -> bool:
    return values.shape == shape and bool(np.isfinite(values).all())


def _validate_data(data: DataSummary) -> None:
    validate_preparation(data.preparation)
    require_valid(set(data.preparation.input_columns) <= set(data.input_columns), "data.columns")
    require_valid(0 < data.rows_used <= data.rows and data.n > 0, "data.rows_used")
    require_valid(data.design_effect > 0, "data.design_effect")
    validate_reading(data.reading)


def _validate_procedure(procedure: Mapping[str, Any]) -> None:
    """The keys that reports quote. Its parts are validated when they are built."""
    parts = [procedure["grouping"], *procedure.get("criteria", [])]
    texts = [part["use"] if isinstance(part, dict) else part for part in parts]
    texts += [procedure["name"], procedure["scale"], procedure.get("description", "")]
    require_valid(all(isinstance(text, str) for text in texts), "procedure")


def _validate_step(step: Step, partition: Partition, d: int) -> None:
    k = step.n_components
    check_mixture(step.mixture, d)
    require_valid(math.isfinite(step.log_likelihood), "path.log_likelihood")
    if rule := step.rule:
        arrays = rule.centres, rule.covariances, rule.offsets
        for values, shape in zip(arrays, ((k, d), (k, d, d), (k,)), strict=True):
            require_valid(values is None or _is_finite(values, shape), "path.model.rule")
        require_valid(rule.fuzziness is None or rule.fuzziness > 1, "path.model.rule.fuzziness")
    clusters = partition.clusters
    sizes = partition.sizes
    require_valid(len(clusters) == k and set(clusters) == set(range(len(sizes))), "path.partition")
    require_valid(min(sizes) >= 0 and sum(sizes) > 0, "path.partition.sizes")
    components = (j for evidence in partition.evidence for j in evidence.pair)
    require_valid(all(0 <= j < k for j in components), "path.partition.evidence")


def _validate_extras(selection: Selection) -> None:
    """The keys that mixsel itself reads. A plugin's may hold anything."""
    extras = selection.extras
    if (statistics := FIT_STATISTICS.get_value(extras)) is not None:
        structure_json([entry or {} for entry in statistics], list[dict[str, float]])
        require_valid(len(statistics) == len(selection.path), FIT_STATISTICS)
    if COLUMN_STATISTICS in extras:
        means, *others = selection.get_column_statistics()
        d = len(selection.columns)
        require_valid(_is_finite(means, (selection.n_components, d)), COLUMN_STATISTICS)
        require_valid(all(_is_finite(values, (d,)) for values in others), COLUMN_STATISTICS)
    if LINKAGE in extras:
        _validate_linkage(selection.linkage)
    if BOOTSTRAP in extras:
        _validate_bootstrap(extras[BOOTSTRAP], selection)
    original_index = structure_json(extras.get(TAKEN_FROM, selection.index), int)
    require_valid(original_index >= 0 and selection.path[original_index].ok, TAKEN_FROM)


def _validate_linkage(merges: Array) -> None:
    """Merge i joins two earlier nodes, and every node but the root is joined once."""
    merge_count = len(merges)
    require_valid(_is_finite(merges, (merge_count, 4)), LINKAGE)
    children = merges[:, :2]
    require_valid((children.max(axis=1) <= merge_count + np.arange(merge_count)).all(), LINKAGE)
    require_valid(np.array_equal(np.sort(children.ravel()), np.arange(2 * merge_count)), LINKAGE)


def _validate_bootstrap(bootstrap: Mapping[str, Any], selection: Selection) -> None:
    require_valid(isinstance(bootstrap["tests"], list), BOOTSTRAP)
    if structure_json(bootstrap, _Bootstrap).refitted < 2:
        return
    stability = np.array([bootstrap["stability"], bootstrap["dissolved"]], dtype=np.float64)
    require_valid(stability.shape == (2, selection.n_clusters), BOOTSTRAP)
    shapes = {summary.name: summary.values.shape for summary in selection.summaries}
    shapes["weights"] = (selection.n_components,)
    shapes["variances"] = shapes.get(
        "variances", (selection.n_components, len(selection.model_columns))
    )
    for name in {"weights"} | (shapes.keys() & bootstrap.keys()):
        statistics = [bootstrap[name][key] for key in ("estimate", "error", "low", "high")]
        require_valid(np.array(statistics, dtype=np.float64).shape == (4, *shapes[name]), BOOTSTRAP)
