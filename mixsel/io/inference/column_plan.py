"""The role of every column, decided once and applied to each partition of the rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from attrs import evolve, field, frozen

from mixsel.errors import MixselError, Note
from mixsel.io import notation
from mixsel.io.column_names import expand_pattern, find_name, resolve_column, resolve_columns
from mixsel.io.inference import levels, row_vectors
from mixsel.io.settings import ROLE_OPTIONS, CensoredTail, ReaderSettings, format_schema, is_vector
from mixsel.model.arrays import Array
from mixsel.model.schema import ColumnRole, ColumnSchema, ColumnType
from mixsel.model.table import Table

FitColumns = tuple[Sequence[str], bool]
"""The columns that new rows must have, and whether the fit's table had a header."""
UNIT_ROLES = ("subject", "stratum", "psu")
"""Their levels are identifiers: case-sensitive, never saved, and inferred again for new rows."""
QUANTITY_ROLES = ("covariate", "outcome")
UNSEEN_LEVEL = "reader.unseen_level"


class ColumnData(Protocol):
    """The columns of one partition, whether it came as cells or as an array."""

    @property
    def names(self) -> Sequence[str]:
        """All column names, in the input's order."""

    @property
    def notes(self) -> Sequence[Note]:
        """What the reader reported about these rows."""

    def get_source(self) -> Any:
        """The value of `Table.source`."""

    def locate_row(self, row: int) -> Note:
        """The location in the input of the row with this index."""

    def get_quantities(self, name: str) -> Array | None:
        """The column as (rows,) numbers, or None if it holds text or categories."""

    def get_censoring(self, name: str) -> Array | None:
        """(rows,) -1 below a limit, 1 above one and otherwise 0; None if no cell is censored."""

    def get_declared_type(self, name: str) -> ColumnType | None:
        """The type that the frame or file declares."""

    def stack_numbers(self, names: Sequence[str]) -> Array:
        """The columns (rows, len(names)). Raises MixselError for text or an infinite value."""

    def factorise_column(self, name: str, as_text: bool = False) -> tuple[list[str], Array]:
        """The column's labels in level order, and each row's index (rows,) into them.

        The label "" is a missing value. With `as_text`, cells are not parsed as numbers.
        """


@frozen(kw_only=True)
class DeclaredColumns:
    """The roles and types that the user's settings assign, by input column name."""

    selected: Sequence[str]
    """The value of `columns`. If it is empty, the indicators are inferred."""
    excluded: Mapping[str, Note]
    weights: str | None
    truth: str | None
    types: Mapping[str, ColumnType]
    roles: Mapping[str, ColumnRole]

    @classmethod
    def from_settings(cls, settings: ReaderSettings, names: Sequence[str]) -> Self:
        def resolve_name(argument: Any, option: str) -> str | None:
            if argument is None or is_vector(argument):
                return None
            return resolve_column(argument, names, option)

        selected = resolve_columns(settings.columns, names, "--columns")
        weights = resolve_name(settings.weights, "--weights") or resolve_name(
            settings.sampling_weights, "--sampling-weights"
        )
        truth = resolve_name(settings.truth, "--truth")
        roles = {
            name: role
            for selector, role in settings.roles.items()
            for name in resolve_columns(selector, names, ROLE_OPTIONS[role])
        }
        reasons: dict[str | None, Note] = {}
        if selected:
            reasons = dict.fromkeys(set(names) - set(selected), Note("exclusion.not_selected"))
        for name in resolve_columns(settings.exclude, names, "--exclude"):
            reasons[name] = Note("exclusion.excluded")
        if (start := resolve_name(settings.start, "--start")) not in selected:
            reasons[start] = Note("exclusion.start")
        reasons |= {name: Note("exclusion.role", role=role) for name, role in roles.items()}
        reasons |= {weights: Note("exclusion.weights"), truth: Note("exclusion.truth")}
        return cls(
            selected=selected,
            excluded={name: reasons[name] for name in names if name in reasons},
            weights=weights,
            truth=truth,
            types={
                name: column_type
                for pattern, column_type in settings.types.items()
                for name in expand_pattern(pattern, names, "--type")
            },
            roles=roles,
        )

    def list_candidates(self, defaults: Sequence[str]) -> list[str]:
        """The selected columns, or else `defaults`, without the excluded ones."""
        return [name for name in self.selected or defaults if name not in self.excluded]

    def build_schema(self, data: ColumnData, indicators: Sequence[str]) -> list[ColumnSchema]:
        """The schema of the typed `indicators` and of the auxiliary columns."""
        schema = []
        for name in [*filter(self.types.__contains__, indicators), *self.roles]:
            role = self.roles.get(name, "indicator")
            is_quantity = role in QUANTITY_ROLES and data.get_quantities(name) is not None
            column_type = self.types.get(name, "continuous" if is_quantity else "nominal")
            schema.append(_add_levels(ColumnSchema(name=name, type=column_type, role=role), data))
        return schema


def _add_levels(
    column: ColumnSchema, data: ColumnData, name: str = "", late_labels: Collection[str] = ()
) -> ColumnSchema:
    """`column` with the levels in `late_labels` and in the column `name`, by default its own."""
    if not column.is_categorical:
        return column
    name = name or column.name
    labels, indices = data.factorise_column(name)
    if column.role in UNIT_ROLES:
        names = list(dict.fromkeys(filter(None, [*labels, *late_labels])))
    else:
        names = levels.list_levels(labels, indices, late_labels)
    if (
        len(names) == 1
        and column.role == "indicator"
        and "" in np.array(labels)[np.unique(indices)]
    ):
        return evolve(column, levels=(levels.BLANK_LEVEL, *names))
    if not data.get_declared_type(name) and late_labels:
        names.sort(key=str.lower)
    if all(map(notation.is_number, names)):
        names.sort(key=notation.parse_number)
    elif column.role not in UNIT_ROLES and (scale := levels.sort_scale(names)):
        declared_type = data.get_declared_type(name)
        in_file_order = [level for level in names if level in scale]
        if declared_type == "ordinal" or (declared_type and in_file_order == scale[::-1]):
            scale = in_file_order
        names = scale if column.type == "ordinal" else list(dict.fromkeys([*scale, *names]))
    return evolve(column, levels=tuple(names))


@frozen(kw_only=True, eq=False)
class ColumnPlan:
    """How the columns of an input become a Table. It infers nothing, so all partitions agree."""

    indicators: Mapping[str, str]
    """The input's name for each of `Table.columns`."""
    auxiliary: Mapping[str, str]
    """The input's name for each column of `Table.auxiliary`."""
    schema: Sequence[ColumnSchema]
    weights: str | None
    truth: str | None
    tails: Sequence[CensoredTail] = ()
    censored: Collection[str] = ()
    """The columns whose censoring `notes` report."""
    metadata: Mapping[str, Any] = field(factory=dict)
    """The fields of Table that do not depend on the rows."""
    notes: Sequence[Note] = ()

    def list_model_columns(self) -> list[str]:
        """The input columns that a fit reads: all that are used, except `truth`."""
        names = [*self.indicators.values(), *self.auxiliary.values(), self.weights]
        return list(dict.fromkeys(filter(None, names)))

    def build_table(
        self, data: ColumnData, vectors: Mapping[str, Any], whole: bool = True
    ) -> Table:
        """The Table of `data`. `vectors` may hold "weights" and "truth", with one value per row.

        Only if `whole` does the Table have `truth` and `source`.
        """
        schema = {column.name: column for column in self.schema}
        notes = [*data.notes, *self.notes]

        def encode_column(name: str, column: ColumnSchema | None = None) -> Array:
            if column and column.is_categorical:
                return _encode_levels(data, name, column, notes)
            return _encode_numbers(data, name, column)

        if schema.keys() & self.indicators.keys():
            for j, (key, name) in enumerate(self.indicators.items()):
                column = encode_column(name, schema.get(key))
                if not j:
                    values = np.empty((len(column), len(self.indicators)))
                values[:, j] = column
        else:
            values = data.stack_numbers(list(self.indicators.values()))
        sides = _find_censoring(data, {**self.indicators, **self.auxiliary}, self.schema)
        # A stream's sample may have had no censored cell in a column.
        late = [key for key in sides if key not in self.censored]
        notes += [Note("reader.censored_at_limit", columns=[key]) for key in late]
        if sides and self.tails:
            from mixsel.io.inference.censoring import substitute_censored

            substitute_censored(values, list(self.indicators), sides, self.tails)
        weights = encode_column(self.weights) if self.weights else vectors.get("weights")
        if weights is not None:
            weights = row_vectors.convert_weights(weights, values.shape[0], data.locate_row)
        truth = None
        if whole and self.truth:
            truth = extract_labels(data, self.truth)
        elif whole and "truth" in vectors:
            truth = row_vectors.convert_classes(vectors["truth"], values.shape[0])
        auxiliary = {key: encode_column(name, schema[key]) for key, name in self.auxiliary.items()}
        return Table(
            values=values,
            columns=tuple(self.indicators),
            auxiliary=auxiliary,
            weights=weights,
            truth=truth,
            notes=tuple(notes),
            source=data.get_source() if whole else None,
            **self.metadata,
        )

    def extend_levels(
        self, data: ColumnData, unseen: Collection[tuple[str, str]], is_fitted: bool
    ) -> Self:
        """The plan with the `unseen` (column, label) pairs of rows beyond the sample `data`.

        If the model `is_fitted`, only identifiers are added, and other labels are reported.
        """
        names = {**self.indicators, **self.auxiliary}
        schema = []
        notes = list(self.notes)
        for column in self.schema:
            name = names[column.name]
            labels = sorted(label for key, label in unseen if key == name)
            if labels and is_fitted and column.role not in UNIT_ROLES:
                notes.append(Note(UNSEEN_LEVEL, column=name, labels=labels))
            elif labels:
                column = _add_levels(column, data, name, labels)
            schema.append(column)
        shareable = _hide_subjects(schema)
        saved = {**self.metadata["reading"]["remembered"], "schema": format_schema(shareable)}
        metadata = {**self.metadata, "schema": shareable, "reading": {"remembered": saved}}
        return evolve(self, schema=schema, metadata=metadata, notes=notes)


def find_unseen_labels(table: Table) -> set[tuple[str, str]]:
    """The (column, label) pairs of `table` that are missing because they are no level."""
    notes = [note for note in map(Note.from_text, table.notes) if note.code == UNSEEN_LEVEL]
    return {(note.fields["column"], label) for note in notes for label in note.fields["labels"]}


def extract_labels(data: ColumnData, name: str) -> Array:
    """A column as (rows,) text, with "" for a missing value."""
    labels, indices = data.factorise_column(name)
    return np.array(labels, dtype=str).take(indices)


def _encode_numbers(data: ColumnData, name: str, column: ColumnSchema | None) -> Array:
    values = data.stack_numbers([name])[:, 0]
    if column and column.type == "count":
        for row in np.flatnonzero((values < 0) | (values % 1 > 0))[:1]:
            cell = notation.format_cell(values[row])
            location = data.locate_row(int(row))
            raise MixselError(Note("reader.not_count", column=name, cell=cell, location=location))
    return values


def _encode_levels(data: ColumnData, name: str, column: ColumnSchema, notes: list[Note]) -> Array:
    """The level indices (rows,). Other labels become NaN, and are reported in `notes`."""
    # Parsed as numbers, a partition that holds only the level "none" would be all missing.
    as_text = not all(map(notation.is_number, column.levels))
    labels, indices = data.factorise_column(name, as_text)
    values, unknown = levels.encode_levels(
        labels, indices, column.levels, column.role not in UNIT_ROLES
    )
    if column.type == "ordinal" and (skipped := list(filter(levels.is_non_response, unknown))):
        notes.append(Note("reader.non_response", column=name, labels=skipped))
        unknown = [label for label in unknown if label not in skipped]
    if unknown:
        notes.append(Note(UNSEEN_LEVEL, column=name, labels=unknown))
    return values


def _find_censoring(
    data: ColumnData, names: Mapping[str, str], schema: Sequence[ColumnSchema]
) -> dict[str, Array]:
    """`get_censoring` of each numeric column that has censored cells, under its key in `names`."""
    categorical = {column.name for column in schema if column.is_categorical}
    all_sides = {key: data.get_censoring(names[key]) for key in names if key not in categorical}
    return {key: sides for key, sides in all_sides.items() if sides is not None}


def _hide_subjects(schema: Sequence[ColumnSchema]) -> tuple[ColumnSchema, ...]:
    """Subject levels identify people, and the schema is written to files that are shared."""
    return tuple(evolve(c, levels=()) if c.role in UNIT_ROLES else c for c in schema)


def build_plan(
    data: ColumnData,
    declared: DeclaredColumns,
    names: Sequence[str],
    settings: ReaderSettings,
    fit: FitColumns | None,
    *,
    has_saved_names: bool = True,
    decimal: str | None = None,
    width: int | None = None,
    **metadata: Any,
) -> ColumnPlan:
    """The plan for the indicators `names`, with the declared schema or else that of the `fit`.

    Only if the input `has_saved_names` are the fit's auxiliary columns looked up in it.
    """
    if fit and len(names) != len(fit[0]):
        raise MixselError(Note("reader.indicator_has_role"))
    indicators = dict(zip(fit[0] if fit else names, names, strict=True))
    auxiliary = {name: name for name in declared.roles}
    if not (schema := declared.build_schema(data, names)):
        saved_names = data.names if has_saved_names else []
        for column in settings.remembered.schema:
            if column.name in indicators:
                schema.append(column)
            elif column.role != "indicator" and (name := find_name(column.name, saved_names)):
                auxiliary[column.name] = name
                # A fit does not save its subjects, and new rows have their own.
                is_unit = column.role in UNIT_ROLES
                schema.append(_add_levels(column, data, name) if is_unit else column)
    tails = [tail for tail in settings.remembered.tails if tail.column in indicators]
    if not fit and (sides := _find_censoring(data, indicators, schema)):
        from mixsel.io.inference.censoring import fit_tails

        categorical = {column.name for column in schema if column.is_categorical}
        numeric = [name for name in names if name not in categorical]
        tails = fit_tails(data.stack_numbers(numeric), numeric, sides)
    drawn = {tail.column for tail in tails}
    censored = list(_find_censoring(data, indicators | auxiliary, schema))
    shareable = _hide_subjects(schema)
    return ColumnPlan(
        indicators=indicators,
        auxiliary=auxiliary,
        schema=schema,
        weights=declared.weights,
        truth=declared.truth,
        tails=tails,
        censored={*censored, *drawn},
        notes=[
            Note("reader.censored" if key in drawn else "reader.censored_at_limit", columns=[key])
            for key in censored
        ],
        metadata={
            **metadata,
            "schema": shareable,
            "reading": settings.to_saved_keywords(decimal, width, shareable, tails),
            "has_sampling_weights": settings.sampling_weights is not None,
        },
    )


def select_fit_columns(settings: ReaderSettings, names: Sequence[str] | None) -> ReaderSettings:
    """`settings` for new rows: the indicators are `names`, and the fit's schema applies."""
    return evolve(settings, columns=names, exclude=None, types=None, roles=None, indicators=None)


def build_width_error(width: int, columns: Sequence[str]) -> MixselError:
    note = Note("reader.width_mismatch", expected=len(columns), columns=columns, actual=width)
    return MixselError(note)
