"""The registry of this process: installed plugins, and what scripts and files add to them."""

import hashlib
import os
import sys
import threading
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from mixsel.errors import MixselError, Note
from mixsel.plugin.catalogue import SCRIPT, Entry, Registry
from mixsel.plugin.loading import PluginLoader, active_loader, build_entry, find_installed_plugins

_lock = threading.RLock()


def get_registry() -> Registry:
    """Everything that is registered. The installed plugins are loaded on first use."""
    with _lock:
        registry, pending = _get_state()
        # A plugin that uses mixsel during its import sees the earlier ones, so all built-in parts.
        while pending and active_loader.get() is None:
            loader, entry_point = pending[0]
            loader.load_plugin(entry_point.load)
            pending.pop(0)
            registry.problems += loader.problems
            for entry in loader.entries.values():
                registry.add_entry(entry)
        return registry


def register(*parts: Any) -> Any:
    """Register parts and procedures by name in this process, with no packaging.

    Each is a part, a part's class, a `Procedure` with a name, or a TOML file's path. Registering a
    name again replaces it, so a notebook cell can run twice; a name that a package has is rejected.
    It also works as a class decorator, above `@frozen`.
    """
    if loader := active_loader.get():
        for part in parts:
            loader.add_value(part)
    else:
        _add_entries([build_entry(part, None, SCRIPT, "") for part in parts])
    return parts[0] if len(parts) == 1 and isinstance(parts[0], type) else None


def load_plugin_file(path: str | os.PathLike[str]) -> None:
    """Run a Python file as a plugin. It may implement hooks, or call `register`."""
    path = Path(path)
    if path.suffix != ".py" or not path.is_file():
        raise MixselError(Note("plugin.file_not_found", path=path))
    get_registry()
    loader = PluginLoader(path.stem, path.name, "")
    loader.load_plugin(partial(_import_file, path.resolve()))
    if causes := [problem.cause for problem in loader.problems]:
        raise MixselError(Note("plugin.file_failed", path=path, causes=causes))
    if not loader.entries:
        raise MixselError(Note("plugin.file_empty", path=path))
    _add_entries(list(loader.entries.values()))


@cache
def _get_state() -> tuple[Registry, list[Any]]:
    """The registry, and the installed plugins that are not yet loaded."""
    return Registry(), find_installed_plugins()


def _add_entries(entries: list[Entry]) -> None:
    """Add all `entries` or, if another package has one of their names, none."""
    registry = get_registry()
    new_entries = []
    for entry in entries:
        same_name = registry.list_named(entry.kind, entry.name)
        conflicts = [other for other in same_name if other.package != entry.package]
        if any(other.value == entry.value for other in conflicts):
            continue
        if conflicts:
            package = conflicts[0].package
            raise MixselError(
                Note("plugin.name_taken", kind=entry.kind, name=entry.name, package=package)
            )
        new_entries.append(entry)
    for entry in new_entries:
        registry.add_entry(entry)


def _import_file(path: Path) -> ModuleType:
    """Execute `path` as a module whose name shadows no other, and write no bytecode."""
    module = ModuleType(f"plugin_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
