"""The report of a trained classifier."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mixsel.classification.evaluation import Evaluation
from mixsel.classification.trained import TrainedClassifier
from mixsel.messages import join_names
from mixsel.report.document import Block, Document, Heading, Inline, Paragraph, Span, Table
from mixsel.report.formatting import format_amount, format_count, format_percent
from mixsel.report.palette import colour

# The limits of a table. The JSON has the rest.
MAX_CLASSES = 12
MAX_AXES = 6
MAX_ROWS = 30
MAX_LISTED_NAMES = 12
MAX_HEADER_WIDTH = 44
"""If the class names together are longer, columns are headed by class numbers."""


def build_classification_report(trained: TrainedClassifier) -> Document:
    """Accuracy, confusion matrix, class means, the method's parameters, and the data used."""
    return Document(_iter_blocks(trained))


def _iter_blocks(trained: TrainedClassifier) -> Iterator[Block]:
    evaluation = trained.evaluation
    details = (
        f" (SE {100 * evaluation.error:.1f}) {evaluation.description}, with {trained.method.name}: "
        f"{format_amount(evaluation.confusion.trace())} of {format_amount(evaluation.sizes.sum())}."
    )
    yield Paragraph([Span(f"Accuracy {evaluation.accuracy:.1%}", "bold"), details])
    if others := list(trained.evaluations.values())[:-1]:
        accuracies = join_names(f"{other.accuracy:.1%} {other.description}" for other in others)
        yield Paragraph(f"Also {accuracies}.")
    else:
        yield Paragraph("This is optimistic: validate with --cv loo, --cv 10 or --test FILE.")
    yield Heading("Confusion matrix", "true by predicted")
    yield _build_confusion_table(evaluation, trained.names)
    yield Heading("Classes", "with their means")
    rows: list[tuple[str, Any]] = [("rows", [format_amount(size) for size in trained.sizes])]
    if trained.method.probabilistic:
        rows.append(("prior", [f"{prior:.3f}" for prior in trained.priors]))
    rows += zip(trained.columns, trained.means.T, strict=True)
    yield _build_truncated_table(_build_class_headers(trained.names), rows, 2 + MAX_AXES)
    if trained.parameters:
        yield Heading("Parameters", trained.parameters.get("formula", ""))
        yield from _iter_parameter_blocks(trained)

    data = trained.data
    yield Heading("Data", data.name)
    labels = {name: f"{transform}({name})" for name, transform in data.transforms.items()}
    columns = join_names((labels.get(name, name) for name in data.columns), MAX_LISTED_NAMES)
    yield Paragraph(f"{data.rows_used:,} of {format_count(data.rows, 'row')} used, in {columns}.")
    if data.set_aside:
        excluded = (f"{name} ({reason})" for name, reason in data.set_aside.items())
        yield Paragraph(f"Excluded: {join_names(excluded, MAX_LISTED_NAMES)}.")
    yield from map(Paragraph, trained.notes)


def _build_class_headers(names: Sequence[str]) -> list[str]:
    if sum(len(name) + 2 for name in names) <= MAX_HEADER_WIDTH:
        return list(names)
    return [f"#{j + 1}" for j in range(len(names))]


def _build_confusion_table(evaluation: Evaluation, names: Sequence[str]) -> Table:
    """With more than MAX_CLASSES, one column gives each class's most frequent error."""
    is_condensed = len(names) > MAX_CLASSES
    headers = ["most frequent error"] if is_condensed else _build_class_headers(names)
    is_numbered = not is_condensed and headers != list(names)
    has_ties = evaluation.undecided.any()
    if has_ties:
        headers.append("undecided")
    rows = []
    for j, (name, counts) in enumerate(zip(evaluation.classes, evaluation.confusion, strict=True)):
        number = f"#{j + 1} " if is_numbered and j < len(names) else ""
        cells: list[Inline] = [[Span("● ", colour(j)), Span(number, "dim"), name]]
        errors = np.where(np.arange(len(counts)) == j, 0, counts)
        if not is_condensed:
            cells += [
                Span(format_amount(count), "bold" if i == j else "") if count else Span("·", "dim")
                for i, count in enumerate(counts)
            ]
        elif errors.any():
            cells.append(f"{names[int(errors.argmax())]} ({format_amount(errors.max())})")
        else:
            cells.append("")
        if has_ties:
            cells.append(format_amount(evaluation.undecided[j]))
        if size := evaluation.sizes[j]:
            cells.append(format_percent((counts.sum() - errors.sum()) / size))
        rows.append(cells)
    return Table(["", *headers, "recall"], rows)


def _iter_parameter_blocks(trained: TrainedClassifier) -> Iterator[Block]:
    """A table of the arrays along the method's `axes`, then a line for each scalar."""
    axes = trained.parameters.get("axes", ())
    rows: list[tuple[str, Any]] = []
    scalars = []
    for name, value in trained.parameters.items():
        label = name.replace("_", " ")
        if name in ("axes", "formula"):
            continue
        if isinstance(value, str | bool | int | float):
            scalars.append(Paragraph(f"{label}: {_format_value(value)}"))
        elif isinstance(value, np.ndarray) and value.shape == (len(trained.columns), len(axes)):
            rows += zip(trained.columns, value, strict=True)
        elif isinstance(value, np.ndarray) and value.shape == (len(axes),):
            rows.append((label.removesuffix("s"), value))
        elif isinstance(value, list) and np.shape(value) == (len(axes),):
            rows.append((label, value))
    if rows:
        yield _build_truncated_table(axes, rows, MAX_AXES)
    yield from scalars


def _build_truncated_table(
    headers: Sequence[str], rows: list[tuple[str, Any]], max_columns: int
) -> Table:
    is_truncated = len(rows) > MAX_ROWS or len(headers) > max_columns
    if len(rows) > MAX_ROWS:
        rows = rows[: MAX_ROWS - 2] + rows[-2:]
    return Table(
        ["", *headers[:max_columns]],
        [[label, *map(_format_value, values[:max_columns])] for label, values in rows],
        note="Truncated: --json has all values." if is_truncated else "",
    )


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:z#.4g}".removesuffix(".")
