"""The registry as plain values: the source of `mixsel plugins` and of the reference page."""

from collections.abc import Iterator
from typing import Any

import attrs

from mixsel.config.option_types import describe_type, iter_nested_tables
from mixsel.config.options import build_part, unstructure_value
from mixsel.config.procedures import resolve_procedure
from mixsel.errors import MixselError, Note
from mixsel.model.part import get_option_fields
from mixsel.plugin.catalogue import BUILT_IN, Entry, Problem, Registry
from mixsel.plugin.declaration import get_option_types
from mixsel.plugin.hooks import API_VERSION, HOOKS
from mixsel.plugin.registry import get_registry


def build_inventory() -> dict[str, Any]:
    """Every part, procedure and problem. Each entry is built once, to detect its errors."""
    registry = get_registry()
    records = []
    problems = [*registry.problems, *_iter_name_conflicts(registry)]
    for entry in sorted(registry.entries.values(), key=_get_sort_key):
        try:
            records.append(_describe_entry(entry, registry.get_key(entry)))
        except MixselError as error:
            cause = Note(
                "plugin.unusable_entry", kind=entry.kind, name=entry.name, cause=error.note
            )
            problems.append(Problem(entry.name, entry.package, cause))
    return {
        "api": API_VERSION,
        "parts": [record for record in records if record["kind"] != "procedure"],
        "procedures": [record for record in records if record["kind"] == "procedure"],
        "problems": [attrs.asdict(problem) for problem in problems],
    }


def describe_options(template: Any, prefix: str = "") -> dict[str, dict[str, Any]]:
    """The type, default and help of each option, those of nested tables included, by dotted key."""
    cls: type = type(template)
    types = get_option_types(cls)
    options = {}
    for name, field in get_option_fields(cls).items():
        bounds = [f"{relation} {bound:g}" for relation, bound in field.metadata["bounds"].items()]
        options[prefix + name] = {
            "type": ", ".join([describe_type(types[name]), *bounds]),
            "default": unstructure_value(getattr(template, name)),
            "help": field.metadata["help"],
        }
        for key, table_class in iter_nested_tables(types[name], prefix + name):
            options |= describe_options(table_class(), f"{key}.")
    return options


def _get_sort_key(entry: Entry) -> tuple[Any, ...]:
    """By package, kind and name. Families keep their registration order, from simple to complex."""
    name = "" if entry.kind == "family" else entry.name
    return entry.package != BUILT_IN, entry.package, list(HOOKS.values()).index(entry.kind), name


def _describe_entry(entry: Entry, name: str) -> dict[str, Any]:
    record = {"kind": entry.kind, "name": name, "package": entry.package, "version": entry.version}
    if entry.kind == "procedure":
        return {**record, "summary": resolve_procedure(name).description, "options": {}}
    build_part(entry.kind, name, name)
    summary = " ".join((type(entry.value).__doc__ or "").strip().partition("\n\n")[0].split())
    return {**record, "summary": summary, "options": describe_options(entry.value)}


def _iter_name_conflicts(registry: Registry) -> Iterator[Problem]:
    for entry in registry.entries.values():
        if registry.get_key(entry) != entry.name:
            packages = {other.package for other in registry.list_named(entry.kind, entry.name)}
            cause = Note(
                "plugin.name_conflict",
                kind=entry.kind,
                name=entry.name,
                packages=sorted(packages - {entry.package}),
                qualified_name=entry.qualified_name,
            )
            yield Problem(entry.name, entry.package, cause)
