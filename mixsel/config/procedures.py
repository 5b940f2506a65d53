"""Procedures from names, TOML files and objects, with `extends` and dotted overrides."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from attrs import evolve

from mixsel.config.options import POSITION_KEYS, configure_options, unstructure_value
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.plugin import Procedure, attribute_part_errors, parts_in
from mixsel.plugin.registry import get_registry

ProcedureLike = str | os.PathLike[str] | Procedure | Mapping[str, Any]

DELEGATED_KEYS = ("analyses", "delegates", "duplicates", "sample")
"""The keys whose overrides also apply to a delegate. Any other override disables delegation."""


@attribute_part_errors()
def resolve_procedure(source: ProcedureLike, options: Mapping[str, Any] | None = None) -> Procedure:
    """The procedure with every part built and validated."""
    if not isinstance(source, str | os.PathLike | Procedure | Mapping):
        raise MixselError(Note("config.invalid_procedure", value=repr(source)))
    options = {} if options is None else options
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise MixselError(Note("config.invalid_options", value=repr(options)))
    name, table = _load_table(source, Path(), ())
    if any(key.partition(".")[0] not in DELEGATED_KEYS for key in options):
        table = {**table, "delegates": {}}
    for key, override in options.items():
        for segment in reversed(key.split(".")):
            override = {segment: override}
        table = _merge_tables(_fill_defaults(table), override)
    procedure: Procedure = configure_options(Procedure(name=name), table, "")
    if not procedure.families:
        raise MixselError(Note("config.no_families", key="families"))
    for part in parts_in(procedure):
        part.check(procedure)
    settings = [procedure.indicators, *(family.indicators for family in procedure.families)]
    return evolve(procedure, indicators=next((s for s in settings if s != "numeric"), "numeric"))


def to_config(procedure: Procedure) -> dict[str, Any]:
    """The procedure as plain values, with all defaults and the package version of every part."""
    entries = map(get_registry().find_entry, parts_in(procedure))
    versions = {f"{entry.kind} {entry.name}": entry.source for entry in entries if entry}
    return {"name": procedure.name, **unstructure_value(procedure), "versions": versions}


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE strings as options. A value is TOML, a bare word, or comma-separated bare words."""
    options = {}
    for setting in settings:
        key, separator, text = map(str.strip, setting.partition("="))
        if not separator or not key:
            raise MixselError(Note("config.invalid_setting", setting=setting))
        try:
            options[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            words = [word.strip(" '\"") for word in text.strip("[]").split(",")]
            options[key] = words if len(words) > 1 or text.startswith("[") else text
    return options


def _load_table(
    source: ProcedureLike, directory: Path, visited: tuple[Path, ...], package: str = ""
) -> tuple[str, dict[str, Any]]:
    """A procedure's name, and its keys merged over those of the procedure that it extends.

    Only a string that ends in .toml is a path, so no file in `directory` shadows a name.
    """
    if isinstance(source, Procedure):
        return source.name, unstructure_value(source, objects=True)
    if isinstance(source, str) and not source.lower().endswith(".toml"):
        entry = get_registry().find("procedure", source)
        return entry.name, _load_table(entry.value, directory, visited, entry.package)[1]
    if isinstance(source, Mapping):
        name = Procedure().name
        table = dict(source)
    else:
        path = directory / source
        if path.resolve() in visited:
            raise MixselError(Note("config.circular_extends", file=path.name))
        name = path.stem
        table = _resolve_package_names(_read_toml(path), package)
        directory = path.parent
        visited = (*visited, path.resolve())
    # `to_config` adds these two keys, and its output can be run again.
    name = str(table.pop("name", name))
    table.pop("versions", None)
    base = table.pop("extends", None)
    if base is None:
        return name, table
    if not isinstance(base, str | os.PathLike | Procedure):
        raise MixselError(Note("config.invalid_extends", key="extends", value=repr(base)))
    try:
        inherited = _load_table(base, directory, visited)[1]
    except MixselError as error:
        if error.fields.get("key") == "extends":
            raise
        raise MixselError(Note("config.invalid_value", key="extends", cause=error.note)) from None
    inherited = {**_fill_defaults(inherited), "delegates": {}}
    return name, dict(_merge_tables(inherited, table))


_parse_toml = lru_cache(tomllib.loads)
"""Its results are shared, and `_resolve_package_names` copies them."""


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return _parse_toml(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MixselError(
            Note("config.unreadable_file", path=path, cause=error.strerror)
        ) from error
    except UnicodeDecodeError as error:
        raise MixselError(Note("config.not_utf8", path=path)) from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MixselError(Note("config.invalid_toml", path=path, cause=str(error))) from error


def _resolve_package_names(value: Any, package: str) -> Any:
    """In a package's procedure, a name that other packages also register means its own part."""
    if isinstance(value, dict):
        return {key: _resolve_package_names(child, package) for key, child in value.items()}
    if isinstance(value, list):
        return [_resolve_package_names(child, package) for child in value]
    if not isinstance(value, str):
        return value
    keys = {key for _, key in get_registry().entries}
    return f"{package}:{value}" if f"{package}:{value}" in keys and value not in keys else value


def _fill_defaults(table: Mapping[str, Any]) -> dict[str, Any]:
    """`table` with every default written out, so that an override can address a nested one."""
    try:
        return dict(unstructure_value(configure_options(Procedure(), table, ""), objects=True))
    except MixselError:
        return dict(table)  # the override may correct the error


def _merge_tables(base: Any, override: Any, key: str = "") -> Any:
    """`override` merged over `base`. A table keeps the base's keys unless it names another part."""
    if not isinstance(override, Mapping):
        return override
    if isinstance(base, list) and "use" not in override:
        return [_merge_tables(element, override, key) for element in base]
    if base is None or isinstance(base, list):
        return dict(override)
    merged = dict(base) if isinstance(base, Mapping) else {"use": base}
    if "use" in override and _get_part_name(override["use"]) != _get_part_name(merged.get("use")):
        return dict(override)
    if key and merged and all(map(_is_named_table, merged.values())):
        _validate_table_names(merged, override, key)
    for name, value in override.items():
        merged[name] = _merge_tables(merged.get(name), value, f"{key}.{name}".removeprefix("."))
    return merged


def _is_named_table(value: Any) -> bool:
    return isinstance(value, Mapping) and "use" not in value


def _validate_table_names(base: Mapping[str, Any], override: Mapping[str, Any], key: str) -> None:
    """A new table, such as a phase, needs two keys or a position, so that a typo adds none."""
    for name, table in override.items():
        is_new = name not in base and isinstance(table, Mapping)
        if is_new and len(table) < 2 and POSITION_KEYS.keys().isdisjoint(table):
            hint = suggest_name(str(name), base)
            raise MixselError(Note("config.unknown_table", key=f"{key}.{name}", hint=hint))


def _get_part_name(part: Any) -> Any:
    return getattr(part, "name", part)
