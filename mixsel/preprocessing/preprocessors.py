"""Profile the pilot sample, and run the procedure's preprocessors on it."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.model import Array, ColumnSchema, Preparation
from mixsel.model.block import copy_rows
from mixsel.plugin import Family, Pilot, Preprocessed, Procedure, guard_part
from mixsel.preprocessing.column_profiling import profile_columns
from mixsel.preprocessing.row_scan import RowFilter

MAX_MAGNITUDE = 1e150
"""Sums of squares of larger values, or of values below its inverse, leave the float range."""
MAX_LEVELS = 1000


def run_preprocessors(
    values: Array,
    weights: Array,
    row_filter: RowFilter,
    declared: Sequence[ColumnSchema],
    procedure: Procedure,
    fixed_columns: Collection[str] = (),
) -> Preprocessed:
    """The final Preparation, or else the first result that excludes, projects or transforms.

    `values` (n, d) are the distinct rows that `row_filter` gives. No preprocessor may transform
    `fixed_columns`.
    """
    columns = row_filter.columns
    d = len(columns)
    zeros = np.zeros(d)
    ones = np.ones(d)
    preparation = Preparation(
        columns=columns, centre=zeros, scale=ones, spread=ones, resolution=zeros, rounding=zeros
    )
    values = copy_rows(values, "F")  # preprocessors work on columns
    results = profile_columns(values, weights)
    profiles = [profile for profile in results if profile]
    if len(profiles) < d:
        excluded = {
            name: Note(
                "preprocessing.empty" if np.isnan(column).all() else "preprocessing.constant"
            )
            for name, column, profile in zip(columns, values.T, results, strict=True)
            if not profile
        }
        return Preprocessed(preparation, excluded=excluded)

    by_name = {column.name: column for column in declared}
    masses = [pair for profile in profiles for pair in profile.point_masses]
    preparation = evolve(
        preparation,
        spread=np.array([profile.spread for profile in profiles]),
        resolution=np.array([profile.resolution for profile in profiles]),
        levels=tuple(profile.levels for profile in profiles),
        point_masses=tuple(mass for mass, _ in masses),
        transforms=row_filter.transforms,
        projection=row_filter.projection,
        schema=tuple(
            _resolve_schema(name, column, by_name, procedure.families)
            for name, column in zip(columns, values.T, strict=True)
        ),
    )
    notes: list[str] = []
    pilot = Pilot(
        values=values,
        weights=weights,
        medians=np.array([profile.median for profile in profiles]),
        spreads=preparation.spread,
        fences=np.array([profile.fences for profile in profiles]).T,
        procedure=procedure,
    )
    for preprocessor in procedure.preprocessors:
        result = guard_part(preprocessor)(pilot, preparation)
        transforms = {
            name: text
            for name, text in result.transforms.items()
            if name in columns
            and name not in row_filter.transforms
            and name not in fixed_columns
            and text != "none"
        }
        if result.excluded or result.projection or transforms:
            return evolve(result, transforms=transforms)
        preparation = result.preparation
        if not result.transforms:  # otherwise its notes describe transforms that were skipped
            notes += result.notes
    for mass, share in masses[::-1]:
        name = columns[mass.column]
        transform = row_filter.transforms.get(name)
        value = float(transform.invert_values(np.array(mass.value)) if transform else mass.value)
        is_imputed = preparation.imputed_values.get(name) == mass.value
        if not (is_imputed or preparation.schema[mass.column].is_categorical):
            notes.insert(0, Note("preprocessing.point_mass", column=name, share=share, value=value))
    _check_magnitudes(values, preparation)
    return Preprocessed(preparation, notes=tuple(notes))


def _resolve_schema(
    name: str, values: Array, declared: Mapping[str, ColumnSchema], families: Sequence[Family]
) -> ColumnSchema:
    """The declared schema of a column, or else the first type that its family accepts."""
    column = declared.get(name, ColumnSchema(name=name))
    column_families = [family.get_column_family(column) for family in families]
    if name in declared:
        for family in column_families:
            if column.type not in family.column_types:
                raise MixselError(
                    Note(
                        "model.unsupported_column_type",
                        family=family.label,
                        accepted=family.column_types,
                        column=name,
                        type=column.type,
                    )
                )
        return column
    column = ColumnSchema(name=name, type=column_families[0].column_types[0])
    if not column.is_categorical:
        return column
    codes = values[~np.isnan(values)]
    if (codes % 1).any() or codes.min() < 0 or codes.max() >= MAX_LEVELS:
        raise MixselError(Note("preprocessing.not_level_codes", column=name, type=column.type))
    return evolve(column, levels=tuple(map(str, range(int(codes.max()) + 1))))


def _check_magnitudes(values: Array, preparation: Preparation) -> None:
    extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    deviations = np.abs(extremes - preparation.centre).max(axis=0)
    is_large = deviations / MAX_MAGNITUDE > preparation.scale
    for j in np.flatnonzero(is_large | (preparation.spread < 1 / MAX_MAGNITUDE)):
        code = "preprocessing.values_too_large" if is_large[j] else "preprocessing.values_too_small"
        raise MixselError(Note(code, column=preparation.columns[j]))
