"""`start=`: the user's starting values or partition, as the options of an initialiser."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from mixsel.analysis.rare_levels import match_levels
from mixsel.config.options import configure_options
from mixsel.engine.assignment import compute_probabilities
from mixsel.engine.labelling import Labeller
from mixsel.engine.run import STEP_NOTE_CODES, iter_step_notes
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.io.column_names import find_name
from mixsel.io.tables import read_excluded_columns
from mixsel.model import (
    Array,
    Block,
    Dataset,
    Mixture,
    Preparation,
    Selection,
    Table,
    encode_one_hot,
)
from mixsel.model.moments import linearise_moments
from mixsel.model.part import get_option_fields
from mixsel.numerics.partitions import labelled_mixture
from mixsel.plugin import Family, Initialiser, Procedure
from mixsel.plugin.registry import get_registry

S = TypeVar("S", bound=Selection)

_MOMENT_KEYS = ("weights", "means", "covariances")
_MISSING_LABELS = ("", "nan", "None", "<NA>", "-1", "-1.0")


def is_start_file(start: Any) -> bool:
    """Whether `start` is the path of a saved result, which the caller must load."""
    return isinstance(start, os.PathLike) or (isinstance(start, str) and start.endswith(".json"))


def exclude_start_column(start: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """The reader's settings, which exclude the column that `start` names, if it names one."""
    return {**reading, "start": start} if isinstance(start, str) else dict(reading)


def apply_start(
    start: Any,
    procedure: Procedure,
    k: Sequence[int] | None,
    table: Table | None,
    data: Dataset,
    fixed: Sequence[str] = (),
) -> tuple[Procedure, Sequence[int]]:
    """The procedure with `start` as its only start, and `k` or else the start's k.

    A search that takes no start runs afresh, at the k of a starting result.
    `fixed` names the parameters that will keep these values, which must then be exact.
    """
    search = procedure.search
    options = get_option_fields(type(search))
    kinds = {name: getattr(getattr(search, name), "kind", "") for name in options}
    option = next((name for name, kind in kinds.items() if kind == Initialiser.kind), None)
    if option is None and isinstance(start, Selection) and not fixed:
        return procedure, k or [start.n_clusters]
    if option is None:
        raise MixselError(Note("start.unsupported_search", procedure=procedure.name))
    family = procedure.families[0].bind_schema(data.preparation.schema).unshared()
    if isinstance(start, Selection) and _is_projected(start, data):
        if fixed:
            raise MixselError(Note("start.fixed_projection"))
        components = _label_table(start, range(start.n_components), table).astype(str)
        values = _describe_mixture(_fit_partition(components, data, family), data)
    elif isinstance(start, Selection):
        values = _convert_selection(start, data, family, "components" in fixed)
    elif (labels := _read_labels(start, table)) is not None:
        values = _describe_mixture(_fit_partition(labels, data, family), data)
    else:
        values = _parse_moments(start, table, data, family)
    registry = get_registry()
    entry = next(
        entry for entry in registry.iter_entries(Initialiser.kind) if entry.value.accepts_start
    )
    changes: dict[str, Any] = {
        option: {"use": registry.get_key(entry), **_convert_to_lists(values)}
    }
    if "starts" in options:
        changes["starts"] = 1
    recipe = evolve(procedure, search=configure_options(search, changes, "start"))
    return recipe, k or [len(values["means" if "means" in values else "weights"])]


def _convert_to_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _convert_to_lists(value[name]) for name in value}
    return np.asarray(value).tolist()


def _describe_mixture(mixture: Mixture, data: Dataset) -> dict[str, Any]:
    """The moments in the user's units or, for a family without any, the prepared parameters."""
    family = mixture.family
    if family.has_moments:
        means, covariances = linearise_moments(*mixture.moments(), data.preparation)
        return {"weights": mixture.weights, "means": means, "covariances": covariances}
    return {"weights": mixture.weights, "parameters": mixture.parameters, "shared": mixture.shared}


def _convert_selection(
    start: Selection, data: Dataset, family: Family, is_exact: bool
) -> dict[str, Any]:
    """An earlier result's moments or parameters or, unless `is_exact`, an M-step from them."""
    columns = data.preparation.columns
    start_columns = start.data.preparation.columns
    if missing := [name for name in columns if name not in start_columns]:
        raise MixselError(Note("start.missing_column", column=missing[0]))
    if family.has_moments and start.mixture.family.has_moments:
        indices = [start_columns.index(name) for name in columns]
        # The initialiser inverts the delta method of any transform.
        means, covariances = linearise_moments(*start.mixture.moments(), start.data.preparation)
        covariances = covariances[:, indices][:, :, indices]
        return {"weights": start.weights, "means": means[:, indices], "covariances": covariances}
    if extra := [name for name in start_columns if name not in columns]:
        raise MixselError(Note("start.extra_column", column=extra[0]))
    mixture = start.mixture
    if mixture.family.label == family.label and _has_same_units(
        start.data.preparation, data.preparation
    ):
        return _describe_mixture(mixture, data)
    if is_exact:
        raise MixselError(Note("start.other_units", family=mixture.family.label))
    assign = partial(_compute_posteriors, start.mixture, start.data.preparation, data.preparation)
    return _describe_mixture(family.from_responsibilities(data, assign), data)


def _is_projected(start: Selection, data: Dataset) -> bool:
    """Whether either side is reduced, so that only the rows are comparable, not the parameters."""
    return bool(start.data.preparation.projection or data.preparation.projection)


def _label_table(start: Selection, clusters: Sequence[int], table: Table | None) -> Array:
    if table is None:
        raise MixselError(Note("start.streamed_partition"))
    if missing := set(start.data.preparation.input_columns).difference(table.columns):
        raise MixselError(Note("start.extra_column", column=min(missing)))
    return Labeller(start.data, start.selected, tuple(clusters)).assign_labels(table)


def _has_same_units(a: Preparation, b: Preparation) -> bool:
    """`a` may be saved, with digests for its rare levels."""
    is_same_schema = len(a.schema) == len(b.schema) and all(
        evolve(saved, levels=column.levels) == column
        and match_levels(column.levels, saved.levels) == list(range(len(saved.levels)))
        for saved, column in zip(a.schema, b.schema, strict=True)
    )
    is_same_scale = np.array_equal([a.centre, a.scale], [b.centre, b.scale])
    return is_same_schema and a.transforms == b.transforms and is_same_scale


def _compute_posteriors(
    mixture: Mixture, mixture_units: Preparation, block_units: Preparation, block: Block
) -> Array:
    """Columns and levels are matched by name. One that the other side lacks is missing."""
    restored = block_units.restore(block.rows).T
    columns = {c.name: (c, values) for c, values in zip(block_units.schema, restored, strict=True)}
    values = np.full((len(block.rows), len(mixture_units.columns)), np.nan)
    for j, target in enumerate(mixture_units.schema):
        source, values[:, j] = columns.get(target.name, (target, np.nan))
        if source.levels != target.levels:
            lookup = np.array([*match_levels(source.levels, target.levels), np.nan])
            is_level = np.isin(values[:, j], range(len(source.levels)))
            values[:, j] = lookup[np.where(is_level, values[:, j], -1).astype(np.intp)]
    converted = evolve(mixture_units.make_block(values), auxiliary=block.auxiliary)
    return np.nan_to_num(mixture.family.posterior(mixture, converted)[0], nan=1 / mixture.k)


def match_cluster_numbers(result: S, start: Selection, data: Dataset, table: Table | None) -> S:
    """`result` with the numbers, and any names, of the clusters of `start` that share most rows.

    Further clusters follow. If there are fewer clusters, they keep their order.
    """
    from scipy.optimize import linear_sum_assignment

    if _is_projected(start, data):
        earlier, current = (
            encode_one_hot(_label_table(side, side.partition.clusters, table), side.n_clusters)
            for side in (start, result)
        )
    else:
        block = data.pilot
        units = start.data.preparation, data.preparation
        membership = encode_one_hot(np.array(start.partition.clusters), start.n_clusters)
        earlier = _compute_posteriors(start.selected.mixture, *units, block) @ membership
        current = compute_probabilities(result.selected, result.partition.clusters, block)
        current *= block.weights[:, None]
    overlaps = earlier.T @ current
    matched = linear_sum_assignment(overlaps, maximize=True)[1].tolist()
    further = [cluster for cluster in range(result.n_clusters) if cluster not in matched]
    renumbered = renumber_clusters(result, [*matched, *further])
    if result.n_clusters == start.n_clusters:
        return evolve(renumbered, naming=start.naming)
    note = Note("start.other_cluster_count", k=result.n_clusters, start_k=start.n_clusters)
    return evolve(renumbered, notes=(*renumbered.notes, note))


def renumber_clusters(result: S, order: Sequence[int]) -> S:
    """`result` with its cluster `order[j]` as cluster j."""
    numbers = np.argsort(order)
    partition = evolve(
        result.partition,
        clusters=tuple(numbers[list(result.partition.clusters)].tolist()),
        sizes=tuple(result.partition.sizes[cluster] for cluster in order),
    )
    agreement = result.agreement
    notes = [note for note in result.notes if Note.from_text(note).code not in STEP_NOTE_CODES]
    return evolve(
        result,
        partition=partition,
        agreement=agreement and evolve(agreement, counts=agreement.counts[:, order]),
        notes=(*notes, *iter_step_notes(result.selected, partition)),
    )


def _parse_moments(
    start: Any, table: Table | None, data: Dataset, family: Family
) -> dict[str, Any]:
    """Means, and any weights and covariances, from a mapping, a frame or an array."""
    if not family.has_moments:
        raise MixselError(Note("start.no_moments", family=family.label))
    if not isinstance(start, Mapping):
        if table is None:
            raise MixselError(Note("start.streamed_partition"))
        columns = data.preparation.columns
        if hasattr(type(start), "columns") and set(columns) <= set(start.columns):
            start = start[list(columns)]
        cells = np.asarray(start, dtype=object)
        if not (cells.ndim == 2 or cells.ndim == 1 == data.d):
            fields = {"row_count": table.values.shape[0], "d": data.d, "shape": cells.shape}
            raise MixselError(Note("start.invalid_shape", **fields))
        start = {"means": cells}
    # Other keys are ignored, so that a result's `parameters` can be passed.
    if singular := [name for name in start if f"{name}s" in _MOMENT_KEYS]:
        hint = suggest_name(singular[0], _MOMENT_KEYS)
        raise MixselError(Note("start.unknown_key", key=singular[0], hint=hint))
    values = {name: _parse_numbers(start[name], name) for name in _MOMENT_KEYS if name in start}
    if "means" not in values or values["means"].ndim == 0:
        raise MixselError(Note("start.means_required"))
    return values


def _parse_numbers(values: Any, name: str) -> Array:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise MixselError(Note("start.not_numeric", name=name)) from error


def _read_labels(start: Any, table: Table | None) -> Array | None:
    """Each row's label as text, if `start` is a column's name or has one value for each row."""
    if table is None or isinstance(start, Mapping):
        return None
    if isinstance(start, str):
        excluded = read_excluded_columns(table)
        if (name := find_name(start, list(excluded))) is None:
            raise MixselError(Note("start.clustered_column", column=start))
        return excluded[name].astype(str)
    cells = np.asarray(start, dtype=object)
    return cells.astype(str) if cells.shape == (table.values.shape[0],) else None


def _fit_partition(labels: Array, data: Dataset, family: Family) -> Mixture:
    """One component for each label's rows. Rows with a missing label, or -1, are ignored."""
    assert data.positions is not None
    is_labelled = ~np.isin(labels, _MISSING_LABELS) & (data.positions >= 0)
    if not is_labelled.any():
        raise MixselError(Note("start.empty_partition"))
    indices = data.positions[is_labelled]
    distinct, components = np.unique(labels[is_labelled], return_inverse=True)
    if len(distinct) - 1 >= max(20, min(len(indices) / 2, 1000)):
        raise MixselError(Note("start.too_many_clusters", k=len(distinct)))
    block = (data.filled() if family.has_moments else data).rows().take(indices)
    repeat_counts = np.bincount(data.positions[data.positions >= 0])[indices]
    labelled = data.holding(evolve(block, weights=block.weights / repeat_counts))
    return labelled_mixture(labelled, family, components)
