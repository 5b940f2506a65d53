"""A table of results that can be displayed, or written for a spreadsheet or a paper."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, pairwise
from typing import Any

from attrs import evolve, field, frozen

from mixsel.io.writers.files import FilePath, check_output, write_atomically
from mixsel.report.document import Details, Document, Heading, Table
from mixsel.report.renderers import html, latex, markdown

SUFFIXES = (".csv", ".tsv", ".xlsx", ".md", ".tex")
MAX_EXPANDED_ROWS = 24
"""In HTML, a report collapses a longer table."""


@frozen(kw_only=True, eq=False, repr=False)
class Sheet:
    """Named columns of equal length. `pandas.DataFrame(sheet.columns)` converts it."""

    title: str
    note: str
    columns: Mapping[str, Sequence[Any]]
    """Plain values at full precision; None for a missing value."""
    texts: Mapping[str, Sequence[str]] = field(factory=dict)
    """The formatted columns, for those that are not displayed as `str` of each value."""
    headings: Mapping[str, str] = field(factory=dict)
    """The displayed heading of each column for which that is not its name."""
    keys: int = 1
    """The number of leading columns that identify a row."""

    def __getitem__(self, name: str) -> Sequence[Any]:
        return self.columns[name]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def header(self) -> list[str]:
        return [self.headings.get(name, name) for name in self.columns]

    def format_rows(self) -> list[list[str]]:
        """The formatted cells, unescaped."""
        columns = (self.texts.get(name) or format_values(self[name]) for name in self.columns)
        return [list(row) for row in zip(*columns, strict=True)]

    def where(self, mask: Iterable[bool]) -> "Sheet":
        """The rows for which `mask` is true."""
        mask = list(mask)
        return evolve(
            self,
            columns={name: list(compress(self[name], mask)) for name in self.columns},
            texts={name: list(compress(texts, mask)) for name, texts in self.texts.items()},
        )

    def to_table(self, compact: bool = False) -> Table:
        """A block of a Document. `compact` omits empty columns and keys repeated from above."""
        header = self.header
        rows = self.format_rows()
        if compact:
            for previous, row in reversed(list(pairwise(rows))):
                for j in range(self.keys - 1):
                    if row[j] != previous[j]:
                        break
                    row[j] = ""
            mask = [j < self.keys or any(row[j] for row in rows) for j in range(len(header))]
            header, *rows = (list(compress(row, mask)) for row in (header, *rows))
        return Table(header, rows, key_count=self.keys, note=self.note)

    def to_document(self, subtitle: str = "") -> Document:
        """The title and the table as a report shows them."""
        table = self.to_table(compact=True)
        if len(self) > MAX_EXPANDED_ROWS:
            return Document(
                [Heading(self.title, subtitle), Details(f"{len(self):,} rows", [table])]
            )
        return Document([Heading(self.title, subtitle), table])

    def to_markdown(self) -> str:
        """A pipe table, followed by the note."""
        return markdown.render_markdown([self.to_table()])

    def to_latex(self) -> str:
        """A `table` to `\\input`, which needs the packages booktabs and graphicx."""
        return latex.render_table(self.to_table(), self.title) + "\n"

    def write(self, path: FilePath) -> None:
        """Write CSV, TSV, xlsx, Markdown or LaTeX, according to the suffix of `path`."""
        suffix = check_output(path, SUFFIXES).suffix.lower()
        if suffix in (".md", ".tex"):
            text = self.to_markdown() if suffix == ".md" else self.to_latex()
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(text, encoding="utf-8")
        else:
            from mixsel.io.writers.spreadsheets import write_sheet

            write_sheet(path, self.columns)

    def __repr__(self) -> str:
        from mixsel.report.renderers.terminal import render_text

        return render_text(Document([self.to_table(compact=True)])).rstrip()

    def _repr_html_(self) -> str:
        return html.render_table(self.to_table())


def format_values(values: Iterable[Any], format_spec: str = "") -> list[str]:
    """Format each value with `format_spec`, and None as an empty string."""
    return ["" if value is None else format(value, format_spec) for value in values]


def transpose_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    """The columns of `rows` under their `names`, also if there are no rows."""
    return {name: [row[j] for row in rows] for j, name in enumerate(names)}
