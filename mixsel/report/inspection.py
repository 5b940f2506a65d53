"""The result of `inspect`, and its report."""

from typing import Any

from attrs import asdict, frozen

from mixsel.report.document import BulletList, Code, Document, Heading, Paragraph, Table
from mixsel.report.formatting import format_count, format_percent

MAX_LISTED_COLUMNS = 60


@frozen(kw_only=True)
class InspectedColumn:
    """How one column is read."""

    name: str
    type: str
    """A column type, or "date" or "text"."""
    role: str
    """One of "indicator", "excluded" and "invalid" (it would stop a fit), or a declared role."""
    missing_share: float
    reason: str
    """Why the column has its role or, if it is an indicator, its type."""
    flag: str
    """The option that changes the role."""
    levels: tuple[str, ...] = ()


@frozen(kw_only=True, repr=False)
class Inspection:
    """How a table is read. `print` shows it as `mixsel inspect` does."""

    name: str
    rows: int
    procedure: str
    """The procedure that would fit the table."""
    columns: tuple[InspectedColumn, ...]
    notes: tuple[str, ...]
    sampled_rows: int | None = None
    """For a stream, the number of rows from which the missing shares were estimated."""

    def to_dict(self) -> dict[str, Any]:
        """The members as plain JSON."""
        return asdict(self)

    def __repr__(self) -> str:
        from mixsel.report.renderers.terminal import render_text

        return render_text(build_inspection_report(self))


def build_inspection_report(inspection: Inspection, detailed: bool = False) -> Document:
    """Unless `detailed`, a wide table lists only its first indicators and its other columns."""
    columns = inspection.columns
    indicators = [column.name for column in columns if column.role == "indicator"]
    omitted = set() if detailed else set(indicators[MAX_LISTED_COLUMNS:])
    rows = [
        [
            c.name,
            c.type,
            c.role,
            format_percent(c.missing_share),
            "see below" if c.role == "invalid" else c.reason,
        ]
        for c in columns
        if c.name not in omitted
    ]
    outcome = f"The procedure {inspection.procedure} would cluster on {len(indicators):,}."
    if invalid_count := sum(column.role == "invalid" for column in columns):
        outcome = f"{format_count(invalid_count, 'column')} would stop a fit."
    shape = f"{format_count(inspection.rows, 'row')} and {format_count(len(columns), 'column')}"
    summary = f"{shape}. {outcome}"
    remarks = [*dict.fromkeys(c.reason for c in columns if c.role == "invalid"), *inspection.notes]
    if omitted:
        remarks.append(f"--all lists {format_count(len(omitted), 'more indicator')}.")
    if inspection.sampled_rows:
        remarks.append(f"Missing shares are from a sample of {inspection.sampled_rows:,} rows.")
    flags = [column.flag for column in columns if column.role == "excluded" and column.flag]
    if not detailed:
        flags = flags[:MAX_LISTED_COLUMNS]
    note = "--type COLUMN=TYPE sets a column's type, and --exclude COLUMN excludes it."
    header = ["Column", "Type", "Role", "Missing", "Reason"]
    return Document(
        [
            Heading(inspection.name or "Table", level=1),
            Paragraph(summary),
            Table(header, rows, key_count=0, alignment="lllrl", note=note),
            *([BulletList(remarks)] if remarks else []),
            *(Code(flag, "" if i else "To include a column:") for i, flag in enumerate(flags)),
        ]
    )
