"""Cluster profiles: in the clustered columns by the model, and in the other columns by the rows."""

import math
from collections.abc import Collection
from itertools import product

import numpy as np
from attrs import evolve, frozen

from mixsel.analysis.cluster_moments import pool_moments
from mixsel.analysis.exposure import MIN_GROUP_SIZE, count_observations
from mixsel.analysis.sampling_units import normalise_weights
from mixsel.io.inference.personal_data import has_personal_values
from mixsel.io.tables import read_excluded_columns
from mixsel.messages import Note
from mixsel.model import Array, Selection, Table, encode_one_hot
from mixsel.numerics.classification_error import compute_joint_table, invert_error_matrix

MAX_LEVELS = 12
"""A numeric column with more distinct values gets means; a text column has its rarest pooled."""

_OMITTED_ROLES = ("subject", "psu", "known label")
_WITHHELD_REASONS = {
    "exclusion.excluded",
    "exclusion.identifier",
    "exclusion.long_identifier",
    "exclusion.leading_zeros",
    "exclusion.postcode",
}


@frozen(kw_only=True, eq=False)
class Profile:
    """One scalar parameter in every cluster. Arrays are (clusters,), in the user's units."""

    parameter: str
    """The name of its Summary."""
    labels: tuple[str, ...]
    """Its label on each axis of the Summary."""
    values: Array
    other_values: Array
    """The value in all the other clusters together; NaN if there is only one cluster."""
    scales: Array
    """The unit in which a difference is comparable between columns."""
    differences: Array
    """`values` minus `other_values`, in units of `scales`."""
    is_primary: bool = True
    """False if an earlier Summary describes the same column."""


@frozen(kw_only=True, eq=False)
class NumericAssociation:
    """An unclustered column by cluster. Arrays are (clusters,), NaN where undefined."""

    strength: float
    """The correlation ratio."""
    means: Array
    deviations: Array
    pooled_deviation: float


@frozen(kw_only=True, eq=False)
class CategoricalAssociation:
    """An unclustered column cross-tabulated with the clusters."""

    strength: float
    """Cramér's V."""
    levels: Array
    counts: Array
    """(levels, clusters), with a further row for any pooled levels. NaN if suppressed."""
    pooled_level_count: int
    sizes: Array
    """(clusters,) the column totals before suppression."""


@frozen(kw_only=True, eq=False)
class WithheldAssociation:
    """A column whose values are not disclosed."""

    strength: float


Association = NumericAssociation | CategoricalAssociation | WithheldAssociation


def compute_mean_profiles(selection: Selection) -> list[Profile]:
    """Each cluster's mean against that of all the others, for a family with moments.

    difference = (mean - others' mean) / sqrt((variance + others' variance) / 2), on the scale on
    which the column was clustered. The means are in the user's units.
    """
    preparation = selection.data.preparation
    mixture = selection.selected.mixture
    d = len(selection.columns)
    identity = evolve(preparation, centre=np.zeros(d), scale=np.ones(d), transforms={})
    parameters = mixture.family.describe(mixture, identity)
    moments = parameters["weights"], parameters["means"], parameters["covariances"]
    clusters = np.array(selection.partition.clusters)
    means, other_means, deviations = np.empty((3, selection.n_clusters, d))
    for cluster in range(selection.n_clusters):
        _, pair, covariances = pool_moments(*moments, (clusters != cluster).astype(np.intp))
        means[cluster], other_means[cluster] = pair
        deviations[cluster] = np.sqrt(covariances.mean(axis=0).diagonal())
    membership = encode_one_hot(np.sort(clusters), selection.n_clusters).T
    weights = np.stack([membership, 1 - membership]) * selection.weights
    values, other_values = weights / weights.sum(axis=2, keepdims=True) @ selection.means
    scales = deviations * preparation.compute_slopes(means)
    differences = (means - other_means) / deviations
    return [
        Profile(
            parameter="means",
            labels=(column,),
            values=values[:, j],
            other_values=other_values[:, j],
            scales=scales[:, j],
            differences=differences[:, j],
        )
        for j, column in enumerate(selection.columns)
    ]


def compute_summary_profiles(selection: Selection) -> list[Profile]:
    """Every scalar of `selection.summaries`, averaged over components by their weights.

    The scale is the standard deviation of the column that the scalar describes: 0.5, the maximum
    for an indicator, if the column is categorical. With no column it is the largest magnitude.
    """
    preparation = selection.data.preparation
    deviations = preparation.spread * preparation.scale
    column_scales = {
        column.name: 0.5 if column.is_categorical else deviation
        for column, deviation in zip(preparation.schema, deviations, strict=True)
    }
    membership = encode_one_hot(np.sort(selection.partition.clusters), selection.n_clusters).T
    weights = np.stack([membership, 1 - membership]) * selection.mixture.weights
    with np.errstate(invalid="ignore"):
        weights /= weights.sum(axis=2, keepdims=True)
    profiles = []
    first_summaries: dict[str, int] = {}
    for index, summary in enumerate(selection.summaries):
        axes = summary.axes or [tuple(map(str, range(n))) for n in summary.values.shape[1:]]
        scalars = summary.values.reshape(selection.n_components, -1).T
        for labels, scalar in zip(product(*axes), scalars, strict=True):
            values, other_values = weights @ scalar
            column = next((label for label in labels if label in column_scales), "")
            scale = column_scales.get(column) or np.abs(values).max() or 1.0
            profile = Profile(
                parameter=summary.name,
                labels=labels,
                values=values,
                other_values=other_values,
                scales=np.full(len(values), scale),
                differences=(values - other_values) / scale,
                is_primary=not column or first_summaries.setdefault(column, index) == index,
            )
            if np.isfinite(values).any():  # NaN pads columns with unequal numbers of levels
                profiles.append(profile)
    return profiles


def compute_associations(
    table: Table,
    labels: Array,
    k: int,
    design_effect: float = 1.0,
    probabilities: Array | None = None,
    fitted_columns: Collection[str] = (),
) -> dict[str, Association]:
    """Each unclustered column's association with the k clusters, strongest first.

    Constant columns, identifiers and the row weights are omitted. A column that the user excluded,
    or that may identify people, has only a strength. No statistic describes fewer than
    MIN_GROUP_SIZE observations. With posterior `probabilities` (rows, k), the statistics are
    corrected for classification error by the BCH method, except in `fitted_columns`, on which the
    labels depend directly.
    """
    associations: dict[str, Association] = {}
    weights = normalise_weights(table, labels >= 0)
    # A row that repeats under a design effect is a copy, and a fraction of an observation.
    observations = count_observations(weights, design_effect)
    if table.weights is None:
        observations = observations / design_effect
    inverse = None
    if probabilities is not None:
        used = labels >= 0
        joint_table = compute_joint_table(probabilities[used], labels[used], weights[used])
        inverse = invert_error_matrix(joint_table)
    omitted = {column.name for column in table.schema if column.role in _OMITTED_ROLES}
    for name, values in read_excluded_columns(table).items():
        is_numeric = values.dtype.kind == "f"
        mask = (labels >= 0) & (weights > 0) & (~np.isnan(values) if is_numeric else values != "")
        levels, codes = np.unique(values[mask], return_inverse=True)
        is_weight = table.weights is not None and np.array_equal(values, table.weights)
        if len(levels) < 2 or is_weight or name in omitted or _is_identifier(levels, len(codes)):
            continue
        correction = np.eye(k) if inverse is None or name in fitted_columns else inverse
        association: Association
        if is_numeric and len(levels) > MAX_LEVELS:
            is_small = np.bincount(labels[mask], observations[mask], k) < MIN_GROUP_SIZE
            association = _compare_means(
                values[mask], labels[mask], weights[mask], is_small, correction
            )
        else:
            counts, cell_sizes = (
                np.bincount(codes * k + labels[mask], amounts[mask], len(levels) * k).reshape(-1, k)
                for amounts in (weights, observations)
            )
            association = _compare_counts(levels, counts, cell_sizes, correction)
        if Note.from_text(table.set_aside[name]).code in _WITHHELD_REASONS or (
            has_personal_values(name, levels)
        ):
            association = WithheldAssociation(strength=association.strength)
        associations[name] = association
    return dict(sorted(associations.items(), key=lambda item: -item[1].strength))


def _is_identifier(levels: Array, n: int) -> bool:
    """Whether the distinct `levels` of n values are mostly unique texts, or a serial number."""
    if len(levels) <= MAX_LEVELS:
        return len(levels) == n
    if levels.dtype.kind != "f":
        return len(levels) > n / 2
    return len(levels) == n and bool((levels % 1 == 0).all() and np.ptp(levels) < 2 * n)


def _compare_means(
    values: Array, labels: Array, weights: Array, is_small: Array, correction: Array
) -> NumericAssociation:
    """`correction` (k, k) converts sums over the rows with each label into sums over clusters."""
    k = len(is_small)
    centre = np.average(values, weights=weights)
    sizes, sums, squares = (
        np.bincount(labels, weights * (values - centre) ** power, k) @ correction
        for power in range(3)
    )
    offsets = sums / np.where(sizes > 0, sizes, np.nan)
    means = centre + offsets
    within_squares = np.maximum(squares - np.nan_to_num(sums * offsets), 0)
    total_squares = squares.sum()
    strength = math.sqrt(max(0.0, 1 - within_squares.sum() / total_squares))
    return NumericAssociation(
        # An exact strength is an equation for a suppressed mean.
        strength=round(strength, 2) if is_small[labels].any() else strength,
        means=np.where(is_small, np.nan, means),
        deviations=np.sqrt(within_squares / np.where(is_small | (sizes <= 1), np.nan, sizes - 1)),
        pooled_deviation=math.sqrt(within_squares.sum() / sizes.sum()),
    )


def _compare_counts(
    levels: Array, counts: Array, cell_sizes: Array, correction: Array
) -> CategoricalAssociation:
    """`counts` holds the weight of each cell (levels, clusters), `cell_sizes` its observations."""
    is_common = cell_sizes.sum(axis=1) >= MIN_GROUP_SIZE
    common = np.flatnonzero(is_common)
    if len(levels) > MAX_LEVELS:
        common = common[np.argsort(-counts[common].sum(axis=1), kind="stable")[: MAX_LEVELS - 1]]
    rare = np.setdiff1d(np.arange(len(levels)), common)
    if len(rare):
        levels = levels[common]
        counts = np.vstack([counts[common], counts[rare].sum(axis=0)])
        cell_sizes = np.vstack([cell_sizes[common], cell_sizes[rare].sum(axis=0)])
    # The change is rounded, since an exact one is an equation for a suppressed cell.
    counts = np.maximum(counts + (counts @ correction - counts).round(), 0)
    observed = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    phi_squared = (observed**2 / np.outer(observed.sum(axis=1), observed.sum(axis=0))).sum() - 1
    strength = math.sqrt(max(phi_squared, 0.0) / max(min(observed.shape) - 1, 1))
    is_suppressed = np.column_stack(list(map(_select_suppressed_cells, cell_sizes.T)))
    return CategoricalAssociation(
        strength=round(strength, 2) if is_suppressed.any() else strength,
        levels=levels,
        counts=np.where(is_suppressed, np.nan, counts),
        pooled_level_count=len(rare),
        sizes=counts.sum(axis=0),
    )


def _select_suppressed_cells(cell_sizes: Array) -> Array:
    """Which of one cluster's cells to suppress: none, or the smallest two and all small ones.

    The cluster's total is published, so a single suppressed cell could be found by subtraction.
    """
    is_small = cell_sizes < MIN_GROUP_SIZE
    if not cell_sizes[is_small].any():
        return np.zeros(len(cell_sizes), dtype=bool)
    is_small[np.argsort(cell_sizes, kind="stable")[:2]] = True
    return is_small
