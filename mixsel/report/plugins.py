"""The listing of registered parts."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from mixsel.report.document import (
    Block,
    Document,
    Heading,
    Inline,
    LineBreak,
    Paragraph,
    Span,
    Table,
)
from mixsel.report.procedures import format_setting

NAME_WIDTH = 20

Record = Mapping[str, Any]
"""One part or procedure of `build_inventory`."""


def build_plugins_report(inventory: Mapping[str, Any], detailed: bool = False) -> Document:
    """Each package's parts by kind. Problems come last, where they stay on screen."""
    blocks: list[Block] = []
    records = [*inventory["parts"], *inventory["procedures"]]
    for package in dict.fromkeys(record["package"] for record in records):
        package_records = [record for record in records if record["package"] == package]
        blocks.append(Heading(f"{package} {package_records[0]['version']}".strip()))
        for kind, kind_records in groupby(package_records, itemgetter("kind")):
            rows = [_build_row(*variants, detailed) for variants in group_variants(kind_records)]
            blocks += [Heading(kind, level=3), Table(["", ""], rows, key_count=0, alignment="ll")]
    if problems := inventory["problems"]:
        rows = [[Span(problem["package"], "error"), problem["cause"]] for problem in problems]
        blocks.append(Heading("Problems", "everything else works"))
        blocks.append(Table(["", ""], rows, key_count=0, alignment="ll"))
    if not detailed:
        blocks += [Paragraph(""), Paragraph("Describe a part: mixsel plugins NAME", "dim")]
    return Document(blocks)


def group_variants(records: Iterable[Record]) -> Iterator[tuple[list[str], Record]]:
    """Consecutive parts that differ only in name: their names, and the first one's record."""
    for _, group in groupby(records, lambda row: {**row, "name": row["summary"] or row["name"]}):
        variants = list(group)
        yield [variant["name"] for variant in variants], variants[0]


def _build_row(names: list[str], record: Record, detailed: bool) -> list[Inline]:
    label = names[0]
    description: list[Inline] = [record["summary"]]
    if len(names) > 1:
        label = f"{len(names)} variants"
        description = [Span(" ".join(names), "accent"), LineBreak(), *description]
    options = record["options"]
    settings = {key: f"{key}={format_setting(options[key]['default'])}" for key in options}
    if detailed:
        for key, option in options.items():
            description += [LineBreak(), LineBreak(), Span(settings[key], "bold")]
            description += [Span(f"  {option['type']}", "dim"), LineBreak(), option["help"]]
    elif options:
        top_level = [text for key, text in settings.items() if "." not in key]
        description += [LineBreak(), Span("  ".join(top_level), "dim")]
    return [Span(f"  {label}".ljust(NAME_WIDTH), "accent"), description]
