"""The last section: the rows and columns that were used or excluded, and the notes."""

import math
import shlex
from collections.abc import Iterable, Iterator

from mixsel.messages import Note, join_names
from mixsel.model import DataSummary, Selection
from mixsel.model.formula_family import find_formula_family
from mixsel.report.document import BulletList, Code, Document, Heading
from mixsel.report.formatting import escape_control_codes, format_amount, format_count

MAX_LISTED_EXCLUSIONS = 6
MAX_DETAILED_NAMES = 60
MAX_OPTION_LENGTH = 600

_DEFINITE_REASONS = {
    "excluded", "not_selected", "start", "weights", "truth", "role",
    "text", "mixed_text", "non_numeric", "dates", "categories", "boolean", "empty",
    "constant", "many_levels", "personal", "multiple_choice",
}  # fmt: skip
"""The `exclusion` codes of columns that the user excluded or that are not numeric."""


def build_data_section(selection: Selection, detailed: bool) -> Document:
    """Ends with the `--columns` option that includes any column excluded by a heuristic."""
    data = selection.data
    sentences = [
        _describe_usage(data, bool(find_formula_family(selection.selected.mixture.family))),
        *_describe_types(data, detailed),
        *_describe_irrelevant(selection, detailed),
        *_limit_column_notes(
            selection.notes, MAX_DETAILED_NAMES if detailed else MAX_LISTED_EXCLUSIONS
        ),
        *_describe_exclusions(data, detailed),
    ]
    option = _build_columns_option(data, detailed)
    return Document([Heading("Data and notes"), BulletList(sentences), *option])


def _limit_column_notes(texts: Iterable[str], limit: int) -> Iterator[str]:
    """The notes, with at most `limit` lines for those of one code that each name a column."""
    notes = list(map(Note.from_text, texts))
    columns_by_code: dict[str, list[str]] = {}
    for note in notes:
        if "column" in note.fields:
            columns_by_code.setdefault(note.code, []).append(note.fields["column"])
    for note in notes:
        columns = columns_by_code[note.code] if "column" in note.fields else []
        if len(columns) <= limit:
            yield note
        elif note.fields["column"] == columns[0]:
            yield f"{note} Likewise {join_names(columns[1:], limit)}."


def _describe_usage(data: DataSummary, has_formula: bool) -> str:
    rows = format_count(data.rows, "row")
    if data.rows_used != data.rows:
        rows = f"{data.rows_used:,} of {rows}"
    if data.subject_count:
        rows += f" from {format_count(data.subject_count, 'subject')}"
    if not math.isclose(data.n, data.unit_count):
        rows += f" (total weight {format_amount(data.n)})"
    transforms = data.preparation.transforms
    names = [
        f"{name} ({transforms[name].label})" if name in transforms else name
        for name in data.columns
    ]
    if has_formula:
        return f"Used {rows}."
    return f"Used {rows} and {format_count(len(names), 'column')}: {join_names(names, 8)}."


def _describe_types(data: DataSummary, detailed: bool) -> Iterator[str]:
    columns_by_type: dict[str, list[str]] = {}
    for column in data.preparation.schema:
        columns_by_type.setdefault(column.type, []).append(column.name)
    if columns_by_type.keys() - {"continuous"}:
        groups = [
            f"{column_type} ({join_names(names, MAX_DETAILED_NAMES if detailed else 4)})"
            for column_type, names in columns_by_type.items()
        ]
        yield f"Column types: {'; '.join(groups)}. --type changes one."


def _describe_irrelevant(selection: Selection, detailed: bool) -> Iterator[str]:
    names = [name for name, score in selection.column_relevance.items() if score == 0]
    if names and selection.n_clusters > 1:
        listed = join_names(names, MAX_DETAILED_NAMES if detailed else MAX_LISTED_EXCLUSIONS)
        yield f"Irrelevant to the clusters: {listed}."


def _describe_exclusions(data: DataSummary, detailed: bool) -> Iterator[str]:
    columns_by_reason: dict[str, list[str]] = {}
    for name, reason in data.set_aside.items():
        columns_by_reason.setdefault(reason, []).append(name)
    limit = MAX_DETAILED_NAMES if detailed else MAX_LISTED_EXCLUSIONS
    groups = [f"{join_names(names, limit)} ({text})" for text, names in columns_by_reason.items()]
    if omitted_count := sum(map(len, list(columns_by_reason.values())[limit:])):
        groups[limit:] = [f"and {omitted_count} more"]
    if groups:
        yield f"Excluded {'; '.join(groups)}."


def _build_columns_option(data: DataSummary, detailed: bool) -> Iterator[Code]:
    names = [name for name, reason in data.set_aside.items() if _is_heuristic(reason)]
    if not names:
        return
    if data.preparation.reduction:  # the option would list every column
        return
    option = f"--columns {shlex.quote(escape_control_codes(','.join([*data.columns, *names])))}"
    if len(option) >= MAX_OPTION_LENGTH and not detailed:
        option = "--all prints the long --columns option."
    yield Code(option, f"To cluster on {join_names(names, 3)} too:")


def _is_heuristic(reason: str) -> bool:
    area, _, name = Note.from_text(reason).code.partition(".")
    return area == "exclusion" and name not in _DEFINITE_REASONS
