"""Cells whose format declares the indicators: as named columns, or as matrices beside them."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from attrs import asdict, evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.io.cells import Cells
from mixsel.io.column_names import resolve_columns
from mixsel.io.matrices import stack_matrices
from mixsel.io.settings import ReaderSettings
from mixsel.plugin import AnnotatedData, NamedMatrix


@frozen(kw_only=True, eq=False, repr=False)
class AnnotatedCells(Cells):
    """The cells of `AnnotatedData.columns`, with the rest of that reader's result."""

    annotations: AnnotatedData

    @classmethod
    def from_cells(cls, cells: Cells, annotations: AnnotatedData) -> Self:
        for matrix in annotations.matrices.values():
            if matrix.values.shape != (len(cells), len(matrix.columns)):
                raise MixselError(Note("reader.ragged_columns"))
        fields = asdict(cells.add_notes(*annotations.notes), recurse=False)
        return cls(**fields, annotations=evolve(annotations, columns=None))

    def slice_rows(self, start: int, stop: int) -> Self:
        return super().slice_rows(start, stop)._index_matrices(slice(start, stop))

    def select_rows(self, indices: Sequence[int]) -> Self:
        return super().select_rows(indices)._index_matrices(indices)

    def _index_matrices(self, rows: Any) -> Self:
        matrices = {
            key: matrix._replace(values=matrix.values[rows])
            for key, matrix in self.annotations.matrices.items()
        }
        return evolve(self, annotations=evolve(self.annotations, matrices=matrices, writers={}))

    def select_indicators(self, settings: ReaderSettings) -> ReaderSettings:
        """`settings` with the declared indicators as `columns`, unless the user selected any."""
        if settings.columns is not None or not self.annotations.indicators:
            return settings
        excluded = resolve_columns(settings.exclude, self.frame.columns, "--exclude")
        typed = [name for name in self.frame.columns if name in settings.types]
        columns = [name for name in (*self.annotations.indicators, *typed) if name not in excluded]
        if not columns:
            raise MixselError(Note("reader.all_columns_excluded"))
        return evolve(settings, columns=columns)

    def extend_metadata(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of a Table, with the declared transforms and reasons for exclusion."""
        reasons = self.annotations.exclusions
        set_aside = {
            name: reasons.get(name, reason) if reason.code == "exclusion.not_selected" else reason
            for name, reason in metadata["set_aside"].items()
        }
        transforms = {n: t for n, t in self.annotations.transforms.items() if n not in set_aside}
        return {**metadata, "set_aside": set_aside, "transforms": transforms}


def get_annotations(rows: Any) -> AnnotatedData | None:
    return rows.annotations if isinstance(rows, AnnotatedCells) else None


def concatenate_annotations(parts: Sequence[Cells], origins: Sequence[str]) -> AnnotatedData:
    """The annotations of the first of `parts`, with the matrices that all of them have."""
    all_annotations = []
    for cells, origin in zip(parts, origins, strict=True):
        if not (annotations := get_annotations(cells)):
            raise MixselError(Note("matrix.format_mismatch", origin=origin, reference=origins[0]))
        all_annotations.append(annotations)
    first = all_annotations[0]
    matrices = {}
    for key, expected in first.matrices.items():
        if all(key in annotations.matrices for annotations in all_annotations):
            blocks = [
                _align_matrix(annotations.matrices[key], expected.columns, origin, origins[0])
                for annotations, origin in zip(all_annotations, origins, strict=True)
            ]
            matrices[key] = expected._replace(values=stack_matrices(blocks))
    return evolve(first, matrices=matrices, writers=first.writers if len(parts) == 1 else {})


def _align_matrix(matrix: NamedMatrix, columns: Sequence[str], origin: str, reference: str) -> Any:
    """The values of `matrix` in the order of `columns`."""
    if list(matrix.columns) == list(columns):
        return matrix.values
    indices = {name: index for index, name in enumerate(matrix.columns)}
    if sorted(indices) != sorted(columns):
        absent = sorted(set(columns) - set(indices))
        extra = sorted(set(indices) - set(columns))
        fields = {"absent": absent, "extra": extra, "origin": origin, "reference": reference}
        raise MixselError(Note("stream.column_mismatch", **fields))
    return matrix.values[:, [indices[name] for name in columns]]
