"""The keywords of `select` that relate the clusters to other columns, as roles and parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from mixsel.analysis.starts import renumber_clusters
from mixsel.api.result import Result
from mixsel.config.options import build_part
from mixsel.errors import MixselError, Note
from mixsel.io.column_names import resolve_columns
from mixsel.io.inference.row_vectors import convert_classes
from mixsel.io.settings import ROLE_OPTIONS, ReaderSettings, is_vector
from mixsel.io.sources.stream import MemorySource
from mixsel.io.tables import read_excluded_columns
from mixsel.model import ColumnSchema, RowSource, Selection, Table
from mixsel.model.keys import ANALYSES, STRUCTURAL_MODEL
from mixsel.model.schema import ColumnRole
from mixsel.plugin import Procedure
from mixsel.preprocessing.pipeline import Prepared
from mixsel.toolkit.design_matrices import fill_within_subjects
from mixsel.toolkit.survey import SurveyDesign, find_role_column, has_sampling_weights

COVARIATE_METHODS = ("three-step", "one-step")
FIXABLE_PARAMETERS = ("weights", "means", "covariances", "components")


def _list_selectors(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value)) if is_sequence else (str(value),)


def _parse_fixed(value: Any) -> tuple[str, ...]:
    names = [name.strip() for text in _list_selectors(value) for name in text.split(",")]
    for name in names:
        _check_choice("--fix", name, FIXABLE_PARAMETERS)
    return tuple(names)


def _check_choice(option: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        fields = {"option": option, "value": value, "choices": choices}
        raise MixselError(Note("structural.invalid_choice", **fields))


@frozen(kw_only=True, eq=False)
class StructuralRequest:
    """The keywords as the user gave them. `known`, `strata` and `psu` may be vectors."""

    covariates: tuple[str, ...] = field(converter=_list_selectors)
    covariate_method: str
    outcomes: tuple[str, ...] = field(converter=_list_selectors)
    known: Any
    strata: Any
    psu: Any
    fix: tuple[str, ...] = field(converter=_parse_fixed)

    def __attrs_post_init__(self) -> None:
        _check_choice("--covariate-method", self.covariate_method, COVARIATE_METHODS)
        if self.is_one_step and not self.covariates:
            raise MixselError(Note("structural.no_covariates"))

    @property
    def is_one_step(self) -> bool:
        return self.covariate_method == "one-step"

    @property
    def single_columns(self) -> dict[ColumnRole, Any]:
        values: dict[ColumnRole, Any]
        values = {"psu": self.psu, "stratum": self.strata, "known label": self.known}
        return {role: value for role, value in values.items() if value is not None}

    @property
    def is_empty(self) -> bool:
        return not (self.covariates or self.outcomes or self.single_columns or self.fix)

    def add_roles(self, reading: Mapping[str, Any]) -> dict[str, Any]:
        """`reading` with the columns' roles. Of a column's several roles, the last one is read."""
        roles: dict[str, str] = {
            str(name): role for role, name in self.single_columns.items() if not is_vector(name)
        }
        roles |= dict.fromkeys(self.outcomes, "outcome")
        roles |= dict.fromkeys(self.covariates, "covariate")
        if not roles:
            return dict(reading)
        return {**reading, "roles": roles | dict(ReaderSettings(roles=reading.get("roles")).roles)}

    def resolve_request(
        self, source: RowSource, recipe: Procedure, reading: Mapping[str, Any], start: Any
    ) -> "StructuralPlan":
        """`source` was opened with `add_roles(reading)`."""
        table = source.head
        if self.is_empty:
            if has_sampling_weights(table):
                recipe = _add_analysis(recipe, parameters=True)
            return StructuralPlan(source, recipe)
        names = list(table.auxiliary)
        covariates, outcomes, other_names = (
            [name for text in selectors for name in resolve_columns(text, names, "roles")]
            for selectors in (
                self.covariates,
                self.outcomes,
                ReaderSettings(roles=reading.get("roles")).roles,
            )
        )
        for role, value in self.single_columns.items():
            table = _add_role(table, role, value)
        table = _fill_subject_columns(table, [*covariates, *outcomes])
        known = find_role_column(table, "known label") if self.known is not None else None
        predictors = covariates if self.is_one_step else []
        if predictors or known or self.fix:
            recipe, shared = _adopt_family(recipe, start) if self.fix else (recipe, {})
            recipe = _add_conditioning(recipe, table, predictors, known, self.fix, shared)
        recipe = _add_analysis(
            recipe,
            covariates=list(dict.fromkeys(covariates)),
            outcomes=list(dict.fromkeys(outcomes)),
            parameters=has_sampling_weights(table)
            or bool({"psu", "stratum"} & {*self.single_columns}),
        )
        model_columns = (*other_names, *predictors, *filter(None, [known]))
        return StructuralPlan(MemorySource(table), recipe, model_columns, tuple(predictors))


@frozen(eq=False)
class StructuralPlan:
    """A source with every column, and the procedure that reads them."""

    source: RowSource
    recipe: Procedure
    model_columns: tuple[str, ...] | None = None
    """The auxiliary columns that the fit reads, if not all. The others cannot affect it."""
    required_columns: tuple[str, ...] = ()
    """A row in which one of these is missing is not fitted."""

    def prepare_rows(
        self, prepare: Callable[..., Prepared], transform: Any, **options: Any
    ) -> Prepared:
        """`prepare(source, ...)` of the columns and rows that the fit reads."""
        if self.model_columns is None:
            return prepare(self.source, transform=transform, **options)
        table = self.source.head
        is_used = np.ones(table.values.shape[0], dtype=bool)
        for name in self.required_columns:
            is_used &= ~np.isnan(table.auxiliary[name])
        if not is_used.any():
            raise MixselError(Note("structural.no_complete_rows", columns=self.required_columns))
        fitted = _select_cells(table, self.model_columns, slice(None) if is_used.all() else is_used)
        prepared = prepare(MemorySource(fitted), transform=transform, **options)
        positions = np.full(len(is_used), -1)
        positions[is_used] = prepared.data.positions
        data = evolve(prepared.data, positions=positions)
        notes = list(_iter_design_notes(table, SurveyDesign.from_table(table, data)))
        if count := int((~is_used).sum()):
            columns = [n for n in self.required_columns if np.isnan(table.auxiliary[n]).any()]
            notes.append(Note("structural.missing_covariates", count=count, columns=columns))
        summary = evolve(prepared.summary, rows=len(is_used))
        return evolve(prepared, data=data, summary=summary, notes=(*prepared.notes, *notes))


def attach_analysis(result: Result) -> Result:
    """`result` with the analysis computed, and its notes among the result's.

    Known labels 0, 1, ... become the numbers of their clusters.
    """
    analysis = result.get_analysis(STRUCTURAL_MODEL) or {}
    labels = [row["label"] for row in analysis.get("known_classes", ())]
    numbers = [str(number) for number in range(len(labels) - labels.count(None))]
    if set(numbers) <= set(labels) and labels[: len(numbers)] != numbers:
        further = [cluster for cluster, label in enumerate(labels) if label is None]
        result = renumber_clusters(result, [*map(labels.index, numbers), *further])
        analysis = result.get_analysis(STRUCTURAL_MODEL) or {}
    notes = [Note(entry["code"], **entry["fields"]) for entry in analysis.get("notes", ())]
    extras = {**result.extras, ANALYSES: {STRUCTURAL_MODEL: analysis}}
    return evolve(result, notes=tuple(dict.fromkeys([*result.notes, *notes])), extras=extras)


def _add_analysis(recipe: Procedure, **options: Any) -> Procedure:
    analysis = build_part("analysis", {"use": STRUCTURAL_MODEL, **options}, "analyses")
    others = (other for other in recipe.analyses if other.name != STRUCTURAL_MODEL)
    return evolve(recipe, analyses=(*others, analysis))


def _adopt_family(recipe: Procedure, start: Any) -> tuple[Procedure, dict[str, float]]:
    """The procedure in the family of a starting result, and that result's shared scalars."""
    if not isinstance(start, Selection):
        return recipe, {}
    mixture = start.mixture
    if mixture.family.has_moments and recipe.families[0].has_moments:
        recipe = evolve(recipe, families=(mixture.family,))
    return recipe, {name: float(v) for name, v in mixture.shared.items() if np.ndim(v) == 0}


def _add_conditioning(
    recipe: Procedure,
    table: Table,
    covariates: list[str],
    known: str | None,
    fixed: Iterable[str],
    shared: Mapping[str, float],
) -> Procedure:
    """Each component stays a cluster, since a cluster has one label and one set of log odds."""
    levels = {column.name: column.levels for column in reversed(table.schema)}
    options = {
        "use": "conditioning",
        "covariates": {name: levels[name] for name in covariates},
        "known": known or "",
        "known_levels": levels.get(known or "", ()),
        "fixed": tuple(fixed),
        "shared": shared,
    }
    grouping = recipe.grouping
    if not grouping.vetoes and (known or covariates):
        grouping = build_part("grouping", "none", "grouping")
    elif known:
        grouping = build_part(
            "grouping", {"use": "known-classes", "grouping": grouping}, "grouping"
        )
    others = (part for part in recipe.preprocessors if part.name != options["use"])
    preprocessors = (*others, build_part("preprocessor", options, "preprocessors"))
    return evolve(recipe, preprocessors=preprocessors, grouping=grouping, sample=False)


def _add_role(table: Table, role: ColumnRole, value: Any) -> Table:
    """`table` with a column in `role`: the one named `value`, or one made of that vector."""
    option = ROLE_OPTIONS[role]
    if is_vector(value):
        labels = convert_classes(value, table.values.shape[0])
        levels, codes = np.unique(labels, return_inverse=True)
        name = f"({role})"
        values = np.where(labels == "", np.nan, codes - (levels[0] == ""))
        texts = tuple(filter(None, levels.tolist()))
        column = ColumnSchema(name=name, type="nominal", levels=texts, role=role)
        return evolve(
            table, auxiliary={**table.auxiliary, name: values}, schema=(*table.schema, column)
        )
    names = resolve_columns(str(value), list(table.auxiliary), option)
    if len(names) != 1:
        raise MixselError(Note("structural.several_columns", option=option, columns=names))
    name = names[0]
    column = next(column for column in table.schema if column.name == name)
    if column.role == role:
        return table
    if role == "known label":
        raise MixselError(Note("structural.known_has_role", column=name, role=column.role))
    return evolve(table, schema=(*table.schema, evolve(column, role=role)))


def _fill_subject_columns(table: Table, names: list[str]) -> Table:
    """A value that is recorded in only some of a subject's rows, as at baseline, applies to all."""
    if (subject := find_role_column(table, "subject")) is None:
        return table
    auxiliary = dict(table.auxiliary)
    for name in names:
        if (filled := fill_within_subjects(auxiliary[name], auxiliary[subject])) is not None:
            auxiliary[name] = filled
    return evolve(table, auxiliary=auxiliary)


def _select_cells(table: Table, auxiliary_names: tuple[str, ...], rows: Any) -> Table:
    """Those rows with only those auxiliary columns. New rows are read without the others."""
    dropped = table.auxiliary.keys() - set(auxiliary_names)
    reading = dict(table.reading)
    if remembered := reading.get("remembered"):
        saved = [entry for entry in remembered.get("schema", ()) if entry["name"] not in dropped]
        reading["remembered"] = {**remembered, "schema": saved}
    return evolve(
        table,
        values=table.values[rows],
        weights=None if table.weights is None else table.weights[rows],
        auxiliary={name: v[rows] for name, v in table.auxiliary.items() if name not in dropped},
        schema=tuple(column for column in table.schema if column.name not in dropped),
        truth=None,
        reading=reading,
    )


def _iter_design_notes(table: Table, design: SurveyDesign) -> Iterator[Note]:
    if design.degrees_of_freedom < 1:
        raise MixselError(Note("sampling.no_degrees_of_freedom"))
    rows = np.flatnonzero(design.stratum_sizes[design.strata[design.units]] == 1)
    if len(rows) and (name := find_role_column(table, "stratum")):
        values = read_excluded_columns(table).get(name)
        if values is None:
            levels = next(column.levels for column in table.schema if column.name == name)
            values = np.array(levels)[table.auxiliary[name].astype(np.intp)]
        spec = ".15g" if values.dtype.kind == "f" else ""
        strata = [format(value, spec) for value in np.unique(values[rows])]
        yield Note("sampling.single_unit_strata", column=name, strata=strata)
