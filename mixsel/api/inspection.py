"""`inspect`: how a table would be read, without fitting it."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mixsel.api.delegation import buffer_pipe, open_delegated
from mixsel.config.procedures import ProcedureLike, resolve_procedure
from mixsel.errors import MixselError, Note
from mixsel.io.inference import column_types
from mixsel.io.inference.arrays import ArrayColumns
from mixsel.io.inference.column_plan import ColumnData, DeclaredColumns
from mixsel.io.settings import ReaderSettings
from mixsel.io.sources import open_rows
from mixsel.model import RowSource, Table
from mixsel.plugin import Procedure, attribute_part_errors
from mixsel.preprocessing.pipeline import prepare_dataset
from mixsel.report.inspection import InspectedColumn, Inspection

_MAX_INVALID_COLUMNS = 20
_KIND_CODES = {
    "measurement": "column_kind.measurement",
    "count": "column_kind.count",
    "rating": "column_kind.rating",
    "score": "column_kind.score",
    "scale": "column_kind.scale",
    "binary": "column_kind.binary",
    "checkbox": "column_kind.checkbox",
    "code": "column_kind.code",
    "category": "column_kind.category",
    "constant": "column_kind.constant",
    "many_levels": "column_kind.many_levels",
    "personal": "column_kind.personal",
}
_DECLARED_ROLES = {
    "exclusion.weights": "weight",
    "exclusion.truth": "truth",
    "exclusion.excluded": "excluded",
    "exclusion.not_selected": "excluded",
}


@attribute_part_errors()
def inspect(
    data: Any, procedure: ProcedureLike = "auto", *, stream: bool | None = None, **reading: Any
) -> Inspection:
    """The rows that `select` would find in `data`, and each column's type, role and missing share.

    A column that would stop `select` is listed with its error.

    Args:
        data: As for `select`.
        procedure: The procedure whose choice of columns is shown.
        stream: Whether to read the rows a chunk at a time. By default, large data are.
        **reading: `columns`, `exclude`, `types` and the reader's other options.
    """
    data = buffer_pipe(data, reading)
    errors: dict[str, str] = {}

    def open_source(recipe: Procedure) -> RowSource:
        while True:
            exclude = _extend_selector(reading.get("exclude"), list(errors))
            settings = {"indicators": recipe.indicators, **reading, "exclude": exclude}
            try:
                return open_rows(data, settings, stream=stream)
            except MixselError as error:
                if errors and error.code == "reader.no_indicators":
                    raise MixselError(next(iter(errors.values()))) from None
                names = _list_invalid_columns(error)
                if errors.keys() >= set(names) or len(errors) > _MAX_INVALID_COLUMNS:
                    raise
                errors.update(dict.fromkeys(names, error.note))

    recipe, source, _ = open_delegated(resolve_procedure(procedure), resolve_procedure, open_source)
    table = source.head
    row_count = table.values.shape[0]
    excluded = table.set_aside
    try:
        prepared = prepare_dataset(source, recipe)
    except MixselError as error:
        notes = (*table.notes, error.note)
    else:
        row_count = prepared.summary.rows
        excluded = prepared.summary.set_aside
        notes = prepared.notes
    # Only the types and roles are needed: the reasons in `excluded` cover the other settings.
    settings = ReaderSettings(types=reading.get("types"), roles=reading.get("roles"))
    return Inspection(
        name=table.name,
        rows=row_count,
        procedure=recipe.name,
        columns=tuple(_describe_columns(table, settings, excluded, errors)),
        notes=notes,
        sampled_rows=None if source.in_memory else table.values.shape[0],
    )


def _extend_selector(selector: Any, names: list[str]) -> Any:
    if isinstance(selector, str):
        return ",".join([selector, *names])
    return [*(() if selector is None else selector), *names]


def _list_invalid_columns(error: MixselError) -> list[str]:
    if error.code == "reader.repeated_sentinel":
        return list(error.fields["columns"])
    # `open_delegated` handles a selected column of text.
    is_invalid = "column" in error.fields and error.code != "reader.text_column"
    return [error.fields["column"]] if is_invalid else []


def _get_column_data(table: Table) -> ColumnData | None:
    """None for a sparse matrix, which has no columns to parse."""
    if isinstance(table.source, Mapping):
        values = np.column_stack(list(table.source.values()))
        return ArrayColumns.from_array(values, list(table.source), ReaderSettings())
    return table.source if hasattr(table.source, "factorise_column") else None


def _compute_missing_share(data: ColumnData, name: str) -> float:
    if (values := data.get_quantities(name)) is not None:
        return float(np.isnan(values).mean())
    labels, indices = data.factorise_column(name)
    return float((np.array(labels) == "").take(indices).mean())


def _describe_columns(
    table: Table, settings: ReaderSettings, excluded: Mapping[str, str], errors: Mapping[str, str]
) -> Iterator[InspectedColumn]:
    data = _get_column_data(table)
    values = table.values
    if isinstance(values, np.ndarray):
        missing_counts = np.isnan(values).sum(axis=0)
    else:
        missing_counts = np.bincount(values.indices, np.isnan(values.data), values.shape[1])
    shares = dict(zip(table.columns, (missing_counts / values.shape[0]).tolist(), strict=True))
    # The columns of a matrix beside the cells are not parsed.
    parsed_names = [n for n in data.names if n in excluded or n in shares] if data else []
    names = list(dict.fromkeys([*parsed_names, *shares]))
    kinds = column_types.infer_array_kinds(data, parsed_names, is_typed=True) if data else {}
    declared = DeclaredColumns.from_settings(settings, names)
    schema = {column.name: column for column in table.schema}
    for name in names:
        kind = kinds.get(name, "measurement")
        column_type: str = column_types.KIND_TYPES[kind]
        levels = schema[name].levels if name in schema else ()
        role = "excluded"
        flag = f"--type {shlex.quote(f'{name}={column_type}')}"
        if name not in excluded:
            role = "indicator"
            column_type = schema[name].type if name in schema else "continuous"
            reason = Note("column_kind.declared" if name in declared.types else _KIND_CODES[kind])
            if levels:
                reason = Note("column_kind.with_levels", reason=reason, levels=levels)
            flag = f"--exclude {shlex.quote(name)}"
        elif name in errors:
            role = "invalid"
            reason = Note.from_text(errors[name])
            flag = f"--exclude {shlex.quote(name)}"
        else:
            reason = Note.from_text(excluded[name])
            role = declared.roles.get(name) or _DECLARED_ROLES.get(reason.code, role)
            if kind in ("many_levels", "personal"):
                column_type = "text"
            if reason.code == "exclusion.dates":
                column_type = "date"
            # No flag brings back a column that preprocessing excludes or that has no categories.
            is_unusable = name in shares or kind in column_types.UNUSABLE_KINDS
            if is_unusable or reason.code in _DECLARED_ROLES or name in declared.roles:
                flag = ""
        yield InspectedColumn(
            name=name,
            type=column_type,
            role=role,
            missing_share=_compute_missing_share(data, name)
            if data and name not in shares
            else shares[name],
            reason=reason,
            flag=flag,
            levels=levels,
        )
