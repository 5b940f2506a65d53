"""The built-in preprocessors: redundant columns, imputed values, scaling and rounding."""

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Note, Preparation
from mixsel.model.sampling import compute_canonical_order
from mixsel.numerics.within_spread import find_better_scale
from mixsel.plugin import Pilot, Preprocessed, Preprocessor, Procedure, hookimpl, parts_in
from mixsel.preprocessing.column_profiling import find_imputed_value, find_redundant_column
from mixsel.preprocessing.reduction import Reduction
from mixsel.preprocessing.rounded_copies import MAX_RESIDUAL, iter_rounded_copies

MIXSEL_API = 1

MIN_SCREENING_ROWS = 1000
MAX_UNSCALED_SPREAD_RATIO = 10
MAX_SCALING_ROWS = 400
"""Scales are compared by trees of at most this many rows."""
LENGTH_OPTIONS = ("height", "threshold", "width", "gap")
"""Options of a search that are lengths in prepared units."""


@frozen
class RedundantColumns(Preprocessor):
    """Exclude a column that is a linear function of others, or a rounded affine copy of one."""

    name = "redundant-columns"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        # One extreme outlier would make every pair of columns look collinear.
        with np.errstate(over="ignore"):
            is_float32 = all(map(_is_float32, pilot.values.T)) and any(
                (np.abs(column - column.round(3)) > 0).any() for column in pilot.values.T
            )
        errors = (2e-7 if is_float32 else 1e-13) * (np.abs(pilot.medians) / pilot.spreads + 1)
        # Under a huge offset the error approaches the spread, and would accept any residual.
        errors = np.minimum(errors, 3e-3)
        numeric = np.flatnonzero([not column.is_categorical for column in preparation.schema])
        rows = pilot.inliers.rows
        step = len(rows) // max(MIN_SCREENING_ROWS, 2 * len(errors))
        if step > 1 and len(numeric) > 1:
            subsample = ((rows[::step] - pilot.medians) / pilot.spreads)[:, numeric]
            if not _may_be_redundant(subsample, errors.max()):
                return Preprocessed(preparation)
        standardised = ((rows - pilot.medians) / pilot.spreads)[:, numeric]
        match = find_redundant_column(standardised, errors[numeric]) if len(numeric) else None
        names = [preparation.columns[j] for j in numeric]
        excluded = {
            names[index]: Note("preprocessing.redundant", columns=[names[j] for j in sources])
            for index, sources in ([match] if match else iter_rounded_copies(standardised))
        }
        return Preprocessed(preparation, excluded=excluded)


def _may_be_redundant(subsample: Array, error: float) -> bool:
    """A relation that holds in all rows holds in a standardised `subsample`, with a wide margin."""
    covariance = np.cov(subsample.T)
    try:
        pivots = np.linalg.cholesky(covariance).diagonal()
    except np.linalg.LinAlgError:
        return True
    variances = covariance.diagonal()
    pair_residuals = variances - covariance**2 / variances[:, None]
    has_copy = np.triu(pair_residuals < (2 * MAX_RESIDUAL) ** 2, 1).any()
    return bool(has_copy or pivots.min() < 1e3 * error + 1e-4)


def _is_float32(column: Array) -> bool:
    return np.array_equal(column, column.astype(np.float32), equal_nan=True)


@frozen
class ImputedValues(Preprocessor):
    """Treat a spike at a column's mean or median as missing values, if the procedure can."""

    name = "imputed-values"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        imputed = {}
        notes = []
        for j, column in enumerate(preparation.schema):
            if column.is_categorical or len(preparation.levels[j]):
                continue
            value = find_imputed_value(pilot.values[:, j], pilot.weights)
            if value is not None:
                imputed[column.name] = value
                share = np.average(pilot.values[:, j] == value, weights=pilot.weights)
                notes.append(Note("preprocessing.imputed", column=column.name, share=share))
        # With one column, a row that loses its value could not be assigned.
        is_applicable = imputed and len(preparation.columns) > 1
        if not (is_applicable and all(part.handles_missing for part in parts_in(pilot.procedure))):
            return Preprocessed(preparation)
        point_masses = tuple(
            mass
            for mass in preparation.point_masses
            if imputed.get(preparation.columns[mass.column]) != mass.value
        )
        revised = evolve(preparation, imputed_values=imputed, point_masses=point_masses)
        return Preprocessed(revised, notes=tuple(notes))


@frozen
class Scaling(Preprocessor):
    """Centre and scale the columns, as far as the procedure's `scale` and families allow."""

    name = "scaling"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        procedure = pilot.procedure
        invariances = [
            {"none"}
            if column.is_categorical
            else {family.get_column_family(column).invariance for family in procedure.families}
            for column in preparation.schema
        ]
        is_centred = np.array([allowed == {"affine"} for allowed in invariances])
        is_scaled = np.array(["none" not in allowed for allowed in invariances])
        spreads = preparation.spread[is_scaled]
        notes: tuple[str, ...] = ()
        # The variances of principal components are what orders them.
        scale_rule = "none" if preparation.reduction else procedure.scale
        should_scale = scale_rule == "standard"
        within_spread = None
        if scale_rule == "auto" and len(spreads) > 1:
            ratio = spreads.max() / spreads.min()
            should_scale = ratio > MAX_UNSCALED_SPREAD_RATIO
            if should_scale:
                notes = (Note("preprocessing.standardised", ratio=ratio),)
            else:
                notes = (Note("preprocessing.units_kept"),)
            if is_scaled.all() and not _has_length_option(procedure):
                within_spread = _find_within_spread(pilot, preparation, should_scale)
        medians = (pilot.medians - preparation.centre) / preparation.scale
        centre = np.where(is_centred, medians, 0.0)
        scale = np.where(is_scaled & should_scale, preparation.spread, 1.0)
        if within_spread is not None:
            scale = within_spread
            notes = (Note("preprocessing.scaled_within_clusters"),)
        return Preprocessed(preparation.rescale_columns(centre, scale), notes=notes)


def _has_length_option(procedure: Procedure) -> bool:
    """Whether the user gave a length, whose units must not depend on an estimate of clusters."""
    return any(getattr(procedure.search, name, None) is not None for name in LENGTH_OPTIONS)


def _find_within_spread(pilot: Pilot, preparation: Preparation, is_standard: bool) -> Array | None:
    """`find_better_scale` on a systematic sample of the complete rows within the fences."""
    rows = pilot.inliers.rows
    if len(rows) <= rows.shape[1]:
        return None
    order = compute_canonical_order(rows, pilot.spreads, pilot.medians)
    sample = order[:: -(-len(rows) // MAX_SCALING_ROWS)]
    block = Block.of((rows[sample] - pilot.medians) / pilot.spreads, pilot.inliers.weights[sample])
    spread = preparation.spread
    ones = np.ones(len(spread))
    scale = ones if is_standard else spread.max() / spread
    within = find_better_scale(block, scale, ones, preparation.resolution / spread / 2 + 1e-6)
    return None if within is None else np.asarray(within * spread)


@frozen
class Rounding(Preprocessor):
    """Treat discretised columns and point masses as rounded, if every family can."""

    name = "rounding"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        procedure = pilot.procedure
        is_discretised = [len(levels) > 0 for levels in preparation.levels]
        widths: Array = np.where(is_discretised, preparation.resolution, 0.0)
        for mass in preparation.point_masses:
            j = mass.column
            widths[j] = max(widths[j], mass.width / 2, preparation.resolution[j])
        widths *= [
            all(family.get_column_family(column).models_rounding for family in procedure.families)
            for column in preparation.schema
        ]
        if procedure.rounding == "none" or not widths.any():
            return Preprocessed(preparation)
        columns = [preparation.columns[j] for j in np.flatnonzero(widths)]
        with np.errstate(over="ignore"):  # the pipeline refuses such a column
            rounded = evolve(preparation, rounding=widths**2 / 12)
        return Preprocessed(rounded, notes=(Note("preprocessing.rounded", columns=columns),))


@hookimpl
def mixsel_preprocessors() -> list[Preprocessor]:
    return [Reduction(), RedundantColumns(), ImputedValues(), Scaling(), Rounding()]
