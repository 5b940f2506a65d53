"""The list of procedures, and one procedure as commented TOML."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import tomlkit
from rich.text import Text
from tomlkit.items import Array, Item

from mixsel.config.options import unstructure_value
from mixsel.config.procedures import resolve_procedure
from mixsel.errors import MixselError
from mixsel.model.part import get_option_fields, is_part
from mixsel.plugin import Procedure
from mixsel.plugin.catalogue import BUILT_IN
from mixsel.plugin.registry import get_registry
from mixsel.report.document import Document, Inline, Paragraph, Span, Table
from mixsel.report.formatting import escape_control_codes

LINE_WIDTH = 80


def list_procedures() -> list[dict[str, str]]:
    """Each procedure's name and package, with its description or the problem that it has."""
    records = []
    for entry in list(get_registry().iter_entries("procedure")):
        record = {"name": get_registry().get_key(entry), "package": entry.package}
        try:
            record["description"] = resolve_procedure(record["name"]).description
        except MixselError as error:
            record["problem"] = error.note
        records.append(record)
    return sorted(records, key=lambda record: (record["package"] != BUILT_IN, record["name"]))


def build_procedures_report(records: list[dict[str, str]]) -> Document:
    """The table of `list_procedures`."""
    rows: list[list[Inline]] = []
    for record in records:
        description: list[Inline] = [record.get("description", "")]
        if "problem" in record:
            description.append(Span(f"Cannot run: {record['problem']}", "error"))
        if record["package"] != BUILT_IN:
            description.append(Span(f" ({record['package']})", "dim"))
        rows.append([Span(record["name"], "accent"), description])
    table = Table(["", ""], rows, key_count=0, alignment="ll")
    hint = "Run one: mixsel fit DATA -p NAME. See its keys: mixsel procedures NAME."
    return Document([table, Paragraph(""), Paragraph(hint, "dim")])


def format_procedure(procedure: Procedure) -> Text:
    """`procedure` as highlighted TOML, with each option's help as a comment."""
    document = tomlkit.document()
    _fill_table(document, procedure)
    text = Text("\n".join(map(escape_control_codes, document.as_string().strip().split("\n"))))
    text.highlight_regex(re.compile("^#.*", re.MULTILINE), "dim")
    text.highlight_regex(re.compile(r"^\[.*", re.MULTILINE), "bold cyan")
    return text


def format_setting(value: Any) -> str:
    """A plain option value as `--set` accepts it."""
    if isinstance(value, str) and value:
        return value
    return "unset" if value is None else _build_inline_item(value).as_string()


def _build_inline_item(value: Any) -> Item:
    """A one-line TOML value. TOML has no null, so keys with the value None are omitted."""
    if isinstance(value, Mapping):
        inline_table = tomlkit.inline_table()
        for key, child in value.items():
            if child is not None:
                inline_table[key] = _build_inline_item(child)
        return inline_table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_build_inline_item, value))
        return array
    item: Item = tomlkit.item(value)
    return item


def _fill_table(target: Any, value: Any) -> None:
    """Add the options of `value` to the TOML table `target`. Subtables must follow plain keys."""
    fields = get_option_fields(type(value))
    children = value if isinstance(value, Mapping) else {key: getattr(value, key) for key in fields}
    plain_values = unstructure_value(children)
    if is_part(value):
        target["use"] = get_registry().get_saved_name(value)
    for key in sorted(children, key=lambda key: isinstance(plain_values[key], Mapping)):
        plain_value = plain_values[key]
        section = target
        if isinstance(plain_value, Mapping):
            section = tomlkit.table(is_super_table=False)
        for line in textwrap.wrap(fields[key].metadata["help"] if fields else "", LINE_WIDTH - 2):
            section.add(tomlkit.comment(line))
        if section is not target:
            _fill_table(section, children[key])
            target[key] = section
        elif plain_value is None:
            target.add(tomlkit.comment(f"{key} is not set"))
        else:
            item = _build_inline_item(plain_value)
            if isinstance(item, Array) and len(f"{key} = {item.as_string()}") > LINE_WIDTH:
                item.multiline(True)
            target[key] = item
