"""Plan the columns of a sparse or very wide matrix, and of a matrix with metadata beside it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.io import column_names, notation
from mixsel.io.inference import column_plan, column_types, row_vectors
from mixsel.io.inference.arrays import ArrayColumns
from mixsel.io.inference.column_plan import ColumnData, ColumnPlan, DeclaredColumns, FitColumns
from mixsel.io.matrices import convert_matrix, is_sparse
from mixsel.io.settings import ReaderSettings
from mixsel.model.arrays import Array
from mixsel.model.projection import Matrix, to_dense
from mixsel.model.schema import ColumnType

if TYPE_CHECKING:
    from mixsel.io.cells import Cells
    from mixsel.io.inference.parsed_cells import ParsedCells

MAX_TYPED_COLUMNS = 1000
"""No family of categorical columns fits more, so the types of a wider matrix are not inferred."""


@frozen(kw_only=True, eq=False, repr=False)
class SparseColumns(ArrayColumns):
    """The ColumnData of a `csr_array`. Only single columns are made dense."""

    values: Matrix

    def get_source(self) -> Any:
        return None

    def get_quantities(self, name: str) -> Array:
        return to_dense(self.values[:, [self.indices[name]]])[:, 0].astype(np.float64)

    def stack_numbers(self, names: Sequence[str]) -> Matrix:
        values = self.values
        if names != self.names:
            values = values[:, [self.indices[name] for name in names]]
            values.sort_indices()
        for entry in np.flatnonzero(np.isinf(values.data))[:1]:
            row = int(np.searchsorted(values.indptr, entry, side="right")) - 1
            location = self.locate_row(row)
            raise row_vectors.build_infinity_error(names[values.indices[entry]], location)
        return convert_matrix(values) if len(names) < len(self.names) else values


def build_matrix_columns(
    values: Matrix,
    names: Sequence[str],
    settings: ReaderSettings,
    locate_row: Callable[[int], Note] = row_vectors.locate_array_row,
) -> ArrayColumns:
    """The ColumnData of a result of `convert_matrix`, with NaN for the missing-value codes."""
    if not is_sparse(values):
        return ArrayColumns.from_array(values, names, settings, locate_row)
    if settings.na or settings.remembered.na:
        saved = settings.remembered.na
        codes = column_names.group_codes_by_column(settings.na, saved, names, "--na")
        by_column = values.tocsc()
        for name, stored in zip(
            names, np.split(by_column.data, by_column.indptr[1:-1]), strict=True
        ):
            if 0 in (numbers := notation.parse_numbers(codes[name])):
                raise MixselError(Note("matrix.zero_as_missing"))
            stored[np.isin(stored, numbers)] = np.nan
        values = by_column.tocsr()
    return SparseColumns(original=values, values=values, names=list(names), locate_row=locate_row)


@frozen(eq=False, repr=False)
class JoinedColumns:
    """The ColumnData of a matrix and of the cells beside it, which are the Table's source."""

    matrix: ArrayColumns
    metadata: "ParsedCells"
    key: str
    """The name of the matrix, or of the column of vectors."""

    @classmethod
    def from_cells(
        cls,
        cells: "Cells",
        key: str,
        settings: ReaderSettings,
        decimal: str | None = None,
        width: int | None = None,
    ) -> Self:
        from mixsel.io.inference.parsed_cells import ParsedCells
        from mixsel.io.vector_columns import extract_matrix

        values, names = extract_matrix(cells, key, width)
        all_names = column_names.deduplicate_names([*cells.frame.columns, *names])
        codes = settings.na + settings.remembered.na
        if settings.na:
            column_names.group_codes_by_column(settings.na, (), all_names, "--na")
        # As saved entries, the codes may name columns of the other part.
        settings = evolve(settings, na=None, remembered=evolve(settings.remembered, na=codes))
        metadata = ParsedCells.from_cells(cells, settings, decimal)
        names = all_names[cells.frame.width :]
        values = convert_matrix(values)
        if cells.native is not None and key not in metadata.columns and not is_sparse(values):
            values = values.copy()  # the user may modify the original before the rows are labelled
        matrix = build_matrix_columns(values, names, settings, cells.locate_row)
        return cls(matrix, metadata, key)

    @property
    def names(self) -> Sequence[str]:
        return [*self.metadata.names, *self.matrix.names]

    @property
    def notes(self) -> Sequence[Note]:
        return self.metadata.notes

    def _get_part(self, name: str) -> ColumnData:
        return self.matrix if name in self.matrix.indices else self.metadata

    def get_source(self) -> Any:
        return self.metadata

    def locate_row(self, row: int) -> Note:
        return self.metadata.locate_row(row)

    def get_quantities(self, name: str) -> Array | None:
        return self._get_part(name).get_quantities(name)

    def get_censoring(self, name: str) -> Array | None:
        return self._get_part(name).get_censoring(name)

    def get_declared_type(self, name: str) -> ColumnType | None:
        return self._get_part(name).get_declared_type(name)

    def stack_numbers(self, names: Sequence[str]) -> Matrix:
        in_matrix = [name for name in names if name in self.matrix.indices]
        if len(in_matrix) == len(names):
            return self.matrix.stack_numbers(in_matrix)
        others = [name for name in names if name not in self.matrix.indices]
        if not in_matrix:
            return self.metadata.stack_numbers(others)
        blocks = [self.matrix.stack_numbers(in_matrix), self.metadata.stack_numbers(others)]
        positions = {name: index for index, name in enumerate([*in_matrix, *others])}
        order = [positions[name] for name in names]
        if not is_sparse(blocks[0]):
            return np.hstack(blocks).take(order, axis=1)
        from scipy.sparse import hstack

        return convert_matrix(hstack(blocks, format="csr")[:, order])

    def factorise_column(self, name: str, as_text: bool = False) -> tuple[list[str], Array]:
        return self._get_part(name).factorise_column(name, as_text)


def build_matrix_plan(
    values: Matrix, settings: ReaderSettings, fit: FitColumns | None
) -> tuple[ColumnData, ColumnPlan]:
    """Plan the columns of a matrix, which are called x1, x2, ... or else as in `fit`."""
    if values.ndim == 1:
        values = values[None, :] if fit and len(fit[0]) > 1 else values[:, None]
    if 0 in values.shape:
        raise MixselError(Note("reader.no_columns" if values.shape[0] else "reader.no_rows"))
    names = column_names.generate_names(values.shape[1])
    if fit and (fit[1] or len(names) != settings.remembered.width):
        if len(names) != len(fit[0]):
            raise column_plan.build_width_error(len(names), fit[0])
        names = tuple(fit[0])
    data = build_matrix_columns(values, names, settings)
    return data, _build_plan(data, names, settings, fit, fit[0] if fit else (), named=False)


def build_joined_plan(
    cells: "Cells", key: str, settings: ReaderSettings, fit: FitColumns | None
) -> tuple[ColumnData, ColumnPlan]:
    """Plan the columns of the matrix `key` as indicators, and the others of `cells` as metadata."""
    from mixsel.io.vector_columns import list_selectors

    data = JoinedColumns.from_cells(cells, key, settings)
    selectors = list_selectors(settings.columns)
    if key in selectors:
        others = [selector for selector in selectors if selector != key]
        # A pattern is resolved in linear time, unlike a list of every name.
        pattern = f"{key}_*" if data.matrix.names[0].startswith(f"{key}_") else None
        expanded = [pattern] if pattern else data.matrix.names
        settings = evolve(settings, columns=[*expanded, *others] if others else None)
    inputs = _match_columns(data, fit, settings) if fit else ()
    typed = [name for name in data.metadata.names if name in settings.types]
    plan = _build_plan(data, [*data.matrix.names, *typed], settings, fit, inputs, name=cells.name)
    reasons = plan.metadata["set_aside"]
    indicators = set(plan.indicators.values())
    set_aside = {
        name: reasons.get(name, Note("matrix.metadata"))
        for name in data.metadata.names
        if name not in indicators and name != key
    }
    notes = [Note("matrix.selected", name=key, count=len(data.matrix.names)), *plan.notes]
    return data, evolve(plan, metadata={**plan.metadata, "set_aside": set_aside}, notes=notes)


def _match_columns(data: JoinedColumns, fit: FitColumns, settings: ReaderSettings) -> list[str]:
    """The input's names for a fit's columns: by name or, if either has none, by position."""
    columns, named = fit
    names = data.matrix.names
    matches = list(map(column_names.build_name_lookup(data.names), columns))
    if named and all(matches):
        return list(filter(None, matches))
    if not named and len(names) == settings.remembered.width:
        by_position = dict(zip(column_names.generate_names(len(names)), names, strict=True))
        return [by_position[name] for name in columns]
    if named and data.key not in data.metadata.columns:
        absent = [name for name, match in zip(columns, matches, strict=True) if not match]
        raise MixselError(Note("reader.missing_columns", columns=absent, hint=""))
    if len(names) != len(columns):
        raise column_plan.build_width_error(len(names), columns)
    return names


def _build_plan(
    data: ColumnData,
    defaults: Sequence[str],
    settings: ReaderSettings,
    fit: FitColumns | None,
    inputs: Sequence[str],
    **metadata: Any,
) -> ColumnPlan:
    """The indicators are `inputs` for a `fit`, and otherwise the user's columns or `defaults`."""
    if fit:
        settings = column_plan.select_fit_columns(settings, None)
    declared = DeclaredColumns.from_settings(settings, data.names)
    indicators = declared.list_candidates(inputs or defaults)
    is_dense = type(data) is ArrayColumns
    if not fit and (settings.is_typed or is_dense) and len(indicators) <= MAX_TYPED_COLUMNS:
        kinds = column_types.infer_array_kinds(data, indicators, settings.is_typed)
        metadata |= column_types.list_usable(kinds, declared.types) if is_dense else {}
        declared = column_types.apply_kinds(data, declared, kinds, settings.indicators)
        indicators = declared.list_candidates(indicators)
    if not indicators:
        raise MixselError(Note("reader.all_columns_excluded"))
    width = None if indicators == list(defaults) else len(defaults)
    metadata["set_aside"] = dict(declared.excluded)
    return column_plan.build_plan(
        data, declared, indicators, settings, fit, width=width, **metadata
    )
