"""Select the indicators among parsed cells, and record why each other column is excluded."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.io import column_names
from mixsel.io.cells import Cells
from mixsel.io.inference import column_plan, column_types, roles
from mixsel.io.inference.column_plan import ColumnPlan, DeclaredColumns, FitColumns
from mixsel.io.inference.evidence import TableEvidence
from mixsel.io.inference.long_data import find_long_data
from mixsel.io.inference.parsed_cells import ParsedCells
from mixsel.io.inference.sentinels import check_sentinels
from mixsel.io.inference.totals import find_totals
from mixsel.io.settings import ReaderSettings

_CATEGORY_REASONS = {
    f"exclusion.{name}" for name in ("text", "mixed_text", "categories", "boolean", "leading_zeros")
}
"""The reasons of the parser that do not keep a column from a model of categories."""


def build_cells_plan(
    cells: Cells, settings: ReaderSettings, fit: FitColumns | None
) -> tuple[ParsedCells, ColumnPlan]:
    """Parse `cells`, and plan their columns: as in `fit`, or else as declared and inferred."""
    parsed = ParsedCells.from_cells(cells, settings)
    names = list(parsed.columns)
    if fit:
        settings = column_plan.select_fit_columns(settings, _match_columns(parsed, *fit, settings))
    declared = DeclaredColumns.from_settings(settings, names)
    user_types = declared.types
    usable: dict[str, Any] = {}
    notes: list[Note] = []
    if not fit:
        declared, usable, notes = _infer_columns(parsed, declared, settings)
    candidates = declared.list_candidates(names)
    types = declared.types
    if fit:
        saved = {column.name: column.type for column in settings.remembered.schema}
        types = {n: saved[key] for key, n in zip(fit[0], candidates, strict=False) if key in saved}
    quantities = _get_quantities(parsed, candidates, types)
    numeric_roles = [
        name
        for name, role in declared.roles.items()
        if role in column_plan.QUANTITY_ROLES and parsed.get_quantities(name) is not None
    ]
    notes += check_sentinels(
        quantities | _get_quantities(parsed, numeric_roles, types), settings, names
    )
    totals = {} if declared.selected else find_totals(pl.DataFrame(quantities))
    totals = {name: reason for name, reason in totals.items() if name not in user_types}
    reasons = {**totals, **declared.excluded}
    excluded = {name: reasons[name] for name in names if name in reasons}
    indicators = [name for name in candidates if name not in excluded]
    if not indicators:
        listed = [Note("reader.column_reason", column=n, reason=excluded[n]) for n in excluded]
        raise MixselError(Note("reader.no_indicators", reasons=listed[:8]))
    plan = column_plan.build_plan(
        parsed,
        declared,
        indicators,
        settings,
        fit,
        has_saved_names=cells.named or len(names) == settings.remembered.width,
        decimal=parsed.decimal,
        width=len(names) if not cells.named and len(indicators) < len(names) else None,
        set_aside={name: excluded[name] for name in excluded if not _is_padding(parsed, name)},
        name=cells.name,
        named=cells.named,
        **{key: tuple(n for n in group if n not in totals) for key, group in usable.items()},
    )
    used = [*indicators, *plan.auxiliary.values()]
    column_notes = [note for name in used for note in parsed.columns[name].notes]
    notes[:0] = _merge_notes([*column_notes, *plan.notes])
    if renamed := [name for name in names if parsed.header[name].strip() not in ("", name)]:
        notes.insert(0, Note("reader.renamed_columns", columns=renamed))
    return parsed, evolve(plan, notes=notes)


def _infer_columns(
    parsed: ParsedCells, declared: DeclaredColumns, settings: ReaderSettings
) -> tuple[DeclaredColumns, dict[str, Any], list[Note]]:
    """`declared` with the inferred exclusions and types, the usable columns, and notes."""
    names = declared.list_candidates(parsed.names)
    inferred = [name for name in names if not declared.selected and name not in declared.types]
    reasons = {name: reason for name in inferred if (reason := _get_cell_reason(parsed, name))}
    unusable = {name for name, reason in reasons.items() if reason.code not in _CATEGORY_REASONS}
    profiles = {name: _profile_column(parsed, name) for name in names if name not in unusable}
    table = TableEvidence(parsed, profiles)
    kinds = dict(table.kinds)
    codes = []
    for column in (table.columns[name] for name in inferred if name in profiles):
        if not (rule := roles.find_rule(column)):
            continue
        if settings.is_typed or column.name not in reasons:
            reasons[column.name] = Note(rule.reason)
        if not rule.is_category:
            del kinds[column.name]
            continue
        codes.append(column)
        if rule.reason != "exclusion.low_cardinality":
            kinds[column.name] = column_types.profile_labels(parsed, column.name).kind
    notes = []
    responses = [name for name in inferred if name not in reasons]
    if "subject" not in declared.roles.values() and (note := find_long_data(table, responses)):
        notes.append(note)
        for name in {note.fields["subject"], note.fields["time"]}.intersection(inferred):
            reasons.setdefault(name, Note("exclusion.long_data"))
            kinds.pop(name, None)
    responses = [name for name in responses if name not in reasons]
    for name, reason in _find_mostly_missing(parsed, responses).items():
        reasons[name] = reason
        if kinds[name] != "checkbox":
            del kinds[name]
    if settings.is_typed:
        reasons = {name: reason for name, reason in reasons.items() if name not in kinds}
    declared = evolve(declared, excluded={**reasons, **declared.excluded})
    # Integer codes that are unrelated to everything are no reason to use a model of categories.
    ignored = {column.name for column in codes} if all(c.is_unrelated for c in codes) else set()
    usable = column_types.list_usable(kinds, declared.types, ignored)
    return column_types.apply_kinds(parsed, declared, kinds, settings.indicators), usable, notes


def _profile_column(parsed: ParsedCells, name: str) -> column_types.ColumnProfile:
    if parsed.columns[name].values is None:  # the first rows reveal an identifier without a sort
        leading_cells = set(map(str, parsed.cells.frame[name].head(2000).to_list()))
        if len(leading_cells) > 5 * column_types.MAX_LEVELS:
            sample = column_types.sample_rows(np.zeros(len(parsed.cells)))
            return column_types.ColumnProfile(kind="many_levels", sample=sample)
    return column_types.profile_column(parsed, name)


def _find_mostly_missing(parsed: ParsedCells, names: Sequence[str]) -> dict[str, Note]:
    """Columns with under half the values of the most complete one, so a sparse table keeps all."""
    # Cells that failed to parse are null too, but must be reported.
    columns = {n: parsed.columns[n].values for n in names if not parsed.columns[n].error}
    counts = {name: values.count() for name, values in columns.items() if values is not None}
    max_count = max(counts.values(), default=0)
    return {
        name: Note("exclusion.mostly_missing", share=1 - count / len(parsed.cells))
        for name, count in counts.items()
        if 2 * count < max_count
    }


def _get_cell_reason(parsed: ParsedCells, name: str) -> Note | None:
    column = parsed.columns[name]
    is_empty = column.values is not None and not column.values.count() and not column.error
    return column.reason or (Note("exclusion.empty") if is_empty else None)


def _get_quantities(
    parsed: ParsedCells, names: Sequence[str], types: Mapping[str, str]
) -> dict[str, pl.Series]:
    """The values of those of `names` whose magnitudes are meaningful under their `types`."""
    return {
        name: parsed.get_numbers(name)
        for name in names
        if types.get(name) != "nominal"
        and (types.get(name) != "ordinal" or parsed.columns[name].is_valid_numeric)
    }


def _merge_notes(notes: Sequence[Note]) -> list[Note]:
    """`notes`, with one note for all columns that share a finding."""
    groups: dict[tuple[str, str], tuple[Note, list[str]]] = {}
    for note in notes:
        key = (note.code, repr({**note.fields, "columns": None}))
        groups.setdefault(key, (note, []))[1].extend(note.fields["columns"])
    return [Note(note.code, **{**note.fields, "columns": group}) for note, group in groups.values()]


def _is_padding(parsed: ParsedCells, name: str) -> bool:
    """Whether a column has neither a name nor a value, as after a trailing separator."""
    values = parsed.columns[name].values
    return not parsed.header[name].strip(" ,;") and values is not None and not values.count()


def _match_columns(
    parsed: ParsedCells, columns: Sequence[str], named: bool, settings: ReaderSettings
) -> list[str]:
    """The input's names for a fit's `columns`: by name if both have headers, or by position."""
    names = list(parsed.columns)
    if named and parsed.cells.named:
        matches = list(map(column_names.build_name_lookup(names), columns))
        if absent := [name for name, match in zip(columns, matches, strict=True) if not match]:
            unmatched = [name for name in names if name not in matches]
            hint = column_names.suggest_nearest_name(absent[0], unmatched)
            raise MixselError(Note("reader.missing_columns", columns=absent, hint=hint))
        return list(filter(None, matches))
    if not named and len(names) == settings.remembered.width:
        by_position = dict(zip(column_names.generate_names(len(names)), names, strict=True))
        if set(columns) <= set(by_position):
            return [by_position[name] for name in columns]
    if parsed.cells.named and set(columns) <= set(names):
        return list(columns)
    declared = DeclaredColumns.from_settings(evolve(settings, types=None, roles=None), names)
    candidates = declared.list_candidates(names)
    has_levels = any(column.is_categorical for column in settings.remembered.schema)
    if not declared.selected and not (has_levels and len(candidates) == len(columns)):
        candidates = [name for name in candidates if parsed.columns[name].values is not None]
    if len(candidates) > len(columns) and not declared.selected:
        excluded = _infer_columns(parsed, declared, settings)[0].excluded
        candidates = [name for name in candidates if name not in excluded]
    if len(candidates) != len(columns):
        raise column_plan.build_width_error(len(candidates), columns)
    return candidates
