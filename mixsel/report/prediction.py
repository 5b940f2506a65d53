"""The summary that `mixsel predict` prints."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import define, field

from mixsel.messages import join_names
from mixsel.model import Array, Table
from mixsel.report.document import BulletList, Document, Paragraph
from mixsel.report.formatting import format_count, format_percent


@define
class LabelCounts:
    """The number of rows with each label, accumulated over partitions."""

    label_name: str = ""
    """The name of the first label column: "cluster", or that of the predicted class."""
    by_label: Counter[Any] = field(factory=Counter)
    outlier_count: int = 0
    names: Sequence[str] = ()
    """The clusters' names in order, if the labels are names."""

    def add_columns(self, columns: Mapping[str, Array]) -> None:
        """Count one partition's label columns."""
        self.label_name, labels = next(iter(columns.items()))
        self.by_label.update(labels.tolist())
        if "outlier" in columns:
            self.outlier_count += int(columns["outlier"].sum())


def build_prediction_report(head: Table, counts: LabelCounts, labels_path: str | None) -> Document:
    """The rows in each cluster or class, and the reader's notes on the first partition, `head`."""
    is_clustering = counts.label_name == "cluster"
    by_label = counts.by_label.copy()
    row_count = by_label.total()
    remarks = []
    no_cluster = "" if counts.names else -1
    if unlabelled_count := by_label.pop(no_cluster if is_clustering else None, 0):
        reason = "could not be used, because of missing values" if is_clustering else "got no class"
        remarks.append(f"{format_count(unlabelled_count, 'row')} {reason}.")
    if counts.outlier_count:
        remarks.append(f"{format_count(counts.outlier_count, 'outlier')} flagged.")
    remarks += head.notes
    remarks.append(f"Wrote {labels_path}." if labels_path else "--labels FILE writes the labels.")
    title = f"{head.name}: {format_count(row_count, 'row')}, with {join_names(head.columns, 12)}."
    prefix = "" if counts.names else f"{counts.label_name} "
    sizes = [
        f"{prefix}{label}: {format_count(n, 'row')} ({format_percent(n / row_count)})"
        for label in counts.names or sorted(by_label)
        if (n := by_label[label])
    ]
    return Document([Paragraph(title, "bold"), BulletList(sizes), *map(Paragraph, ["", *remarks])])
