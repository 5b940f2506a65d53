"""Statistical disclosure control: a result whose models reveal no individual row.

A component of a few rows has their values as its mean, and so has the difference between two
larger components that differ by those rows. A path with either is perturbed.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from mixsel.analysis.column_means import compute_statistics, sum_columns
from mixsel.analysis.exposure import MIN_GROUP_SIZE, Exposure
from mixsel.analysis.perturbation import PathPerturber, derive_seed
from mixsel.analysis.rare_levels import mask_rare_levels
from mixsel.analysis.resampling import compute_estimates
from mixsel.engine.clustering import Clustering
from mixsel.errors import Note
from mixsel.execution.threads import use_threads
from mixsel.model import (
    Agreement,
    Array,
    Key,
    Selection,
)
from mixsel.model.column_statistics import ColumnStatistics
from mixsel.model.json_values import to_json_value
from mixsel.model.keys import ANALYSES, BOOTSTRAP, COLUMN_STATISTICS, LINKAGE

C = TypeVar("C", bound=Clustering)

JITTER_SEED = Key[int]("jitter_seed", "If set, figures jitter rows with this seed. Never saved.")

_START_KEYS = ("means", "covariances", "parameters")


def anonymise_result(result: C) -> C:
    """`result` with shareable models and extras. Its `source` and `dataset` are kept.

    The selected Step changes only if it has an exposed component itself. Its noise is redrawn
    until the rows keep their labels or, failing that, until the fewest change.
    """
    data = result.dataset
    if data is None:
        return result
    if any(step.labels is not None for step in result.path):
        data = data.holding(data.rows())
    exposure = Exposure(result, data)
    seed = derive_seed(data.pilot.rows)
    with use_threads(result.threads):
        path = PathPerturber(exposure, seed).perturb_path()
    preparation = evolve(data.preparation, levels=exposure.filter_levels())
    summary = evolve(result.data, preparation=preparation)
    agreement = result.agreement and _rename_rare_classes(result.agreement)
    procedure = _drop_small_starts(result.procedure, data.n)
    shared = evolve(result, path=path, data=summary, agreement=agreement, procedure=procedure)
    extras = dict(result.extras)
    if outputs := result.run_analyses():  # they hold at the estimates, not at perturbed copies
        extras[ANALYSES] = outputs
    shared = mask_rare_levels(evolve(shared, extras=extras), data)
    extras = dict(shared.extras)
    if preparation.reduction and result.source:
        extras[COLUMN_STATISTICS] = _share_column_statistics(result, shared)._asdict()
    if data.d == 1:  # the heights of a tree over one column determine its values
        extras.pop(LINKAGE, None)
    is_exposed = exposure.exposed_components[result.index][result.component_order]
    if not is_exposed.any():
        return evolve(shared, extras=extras)
    if BOOTSTRAP in extras:
        rng = np.random.default_rng(seed)
        extras[BOOTSTRAP] = _shift_intervals(extras[BOOTSTRAP], result, shared, is_exposed, rng)
    note = Note("anonymisation.displaced", size=MIN_GROUP_SIZE)
    return evolve(shared, extras=extras, notes=(*shared.notes, note))


def anonymise_figures(result: C) -> C:
    """As `anonymise_result`, and figures of the result jitter its rows."""
    if result.dataset is None:
        return result
    shared = anonymise_result(result)
    seed = derive_seed(result.dataset.pilot.rows)
    notes = (*shared.notes, Note("anonymisation.jittered"))
    return evolve(shared, extras={**shared.extras, JITTER_SEED: seed}, notes=notes)


def _share_column_statistics(result: Clustering, shared: Selection) -> ColumnStatistics:
    """The exact statistics, unless a component is small: the others would determine its mean."""
    reconstructed = Selection.get_column_statistics(shared)
    if COLUMN_STATISTICS in result.extras:
        return reconstructed  # these are the shared statistics already
    sums = sum_columns(result)
    if sums.row_counts.max(axis=1).min() < MIN_GROUP_SIZE:
        return reconstructed
    return compute_statistics(result, sums, reconstructed, MIN_GROUP_SIZE)


def _drop_small_starts(config: Any, n: float) -> Any:
    """A procedure's keys, without the parameters of any given start that has a small component."""
    if not isinstance(config, Mapping):
        return config
    if config.get("weights") and min(config["weights"]) * n < MIN_GROUP_SIZE - 0.5:
        return {**config, **{key: [] for key in _START_KEYS if key in config}}
    return {key: _drop_small_starts(value, n) for key, value in config.items()}


def _rename_rare_classes(agreement: Agreement) -> Agreement:
    """Number the reference classes of few rows, since their names may be people's."""
    is_rare = agreement.counts.sum(axis=1) < MIN_GROUP_SIZE
    numbers = is_rare.cumsum()
    names = (f"#{numbers[i]}" if is_rare[i] else name for i, name in enumerate(agreement.classes))
    return evolve(agreement, classes=tuple(names))


def _shift_intervals(
    bootstrap: Mapping[str, Any],
    original: Selection,
    shared: Selection,
    is_exposed: Array,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Move each interval with its perturbed estimate. An exposed component keeps no interval.

    Bounds are widened by up to 10%, since one may come from a replicate's component of one row.
    """
    shifted = dict(bootstrap)
    preparation = original.data.preparation
    before = compute_estimates(original.mixture, preparation, with_summaries=True)
    after = compute_estimates(shared.mixture, preparation, with_summaries=True)
    for name, estimate in after.items():
        is_by_component = np.shape(estimate)[:1] == is_exposed.shape
        if name != "weights" and is_by_component and isinstance(bootstrap.get(name), Mapping):
            interval = {key: np.array(values, float) for key, values in bootstrap[name].items()}
            for key, values in interval.items():
                if key != "error":
                    values += estimate - before[name]
                if key in ("low", "high"):
                    values += (values - estimate) * rng.uniform(0, 0.1, values.shape)
                values[is_exposed] = estimate[is_exposed] if key == "estimate" else np.nan
            shifted[name] = to_json_value(interval)
    return shifted
