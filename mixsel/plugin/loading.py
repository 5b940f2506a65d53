"""Load a plugin's module into entries. Every failure is recorded as a Problem."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from importlib.metadata import EntryPoint, distributions
from pathlib import Path
from typing import Any

import pluggy
from attrs import define, field

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.plugin import hooks
from mixsel.plugin.catalogue import BUILT_IN, Entry, Problem
from mixsel.plugin.declaration import validate_part
from mixsel.plugin.kinds import Procedure

active_loader: ContextVar["PluginLoader | None"] = ContextVar("active_loader", default=None)
"""The loader of the plugin that is being imported. It receives the calls of `register`."""


@define
class PluginLoader:
    """Collects the entries and problems of one plugin."""

    plugin: str
    package: str
    version: str
    entries: dict[tuple[str, str], Entry] = field(factory=dict)
    problems: list[Problem] = field(factory=list)

    def load_plugin(self, import_plugin: Callable[[], object]) -> None:
        """Import the plugin and call its hooks. An invalid part does not affect the others."""
        # A plugin's output must not corrupt a command's JSON on standard output.
        with ExitStack() as stack, redirect_stdout(sys.stderr), self._record_failure():
            stack.callback(active_loader.reset, active_loader.set(self))
            try:
                manager = _create_manager(import_plugin())
            except BaseException:
                self.entries.clear()
                raise
            for hook, kind in hooks.HOOKS.items():
                with self._record_failure():
                    for hook_result in getattr(manager.hook, hook)():
                        self._add_hook_result(hook_result, kind)

    def add_value(self, value: Any, kind: str | None = None) -> None:
        """Add the entry of a part or procedure."""
        entry = build_entry(value, kind, self.package, self.version)
        first = self.entries.setdefault((entry.kind, entry.name), entry)
        if first.value != entry.value:
            raise MixselError(Note("plugin.duplicate_name", kind=entry.kind, name=entry.name))

    def _add_hook_result(self, hook_result: Any, kind: str) -> None:
        is_collection = isinstance(hook_result, Iterable) and not isinstance(hook_result, str)
        for value in hook_result if is_collection else [hook_result]:
            with self._record_failure():
                self.add_value(value, kind)

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a plugin may even call sys.exit
            cause = error.note if isinstance(error, MixselError) else describe_exception(error)
            self.problems.append(Problem(self.plugin, self.package, cause))


def build_entry(value: Any, kind: str | None, package: str, version: str) -> Entry:
    """The entry of a part, a part's class, a Procedure or a TOML file's path."""
    if kind in (None, "procedure") and isinstance(value, Procedure):
        if value.name == Procedure().name:
            raise MixselError(Note("plugin.unnamed_procedure"))
        return Entry("procedure", value.name, value, package, version)
    if kind == "procedure" or (kind is None and isinstance(value, str | os.PathLike)):
        if not str(value).endswith(".toml") or not Path(value).is_file():
            raise MixselError(Note("plugin.not_a_procedure", value=str(value)))
        return Entry("procedure", Path(value).stem, Path(value).resolve(), package, version)
    part = validate_part(value, kind)
    return Entry(part.kind, part.name, part, package, version)


def find_installed_plugins() -> list[tuple[PluginLoader, EntryPoint]]:
    """The installed plugins, not yet imported, with the built-in ones first.

    The working directory, which Python may put first on `sys.path`, is not searched.
    """
    search_path = [
        entry for index, entry in enumerate(sys.path) if entry and (index or entry != os.getcwd())
    ]
    plugins: dict[tuple[str, str], tuple[PluginLoader, EntryPoint]] = {}
    for distribution in distributions(path=search_path):
        if "[mixsel]" in (distribution.read_text("entry_points.txt") or ""):
            package = distribution.name.lower().replace("_", "-")
            version = distribution.version
            for entry_point in distribution.entry_points.select(group="mixsel"):
                loader = PluginLoader(entry_point.name, package, version)
                plugins.setdefault((package, entry_point.name), (loader, entry_point))
    return [plugins[key] for key in sorted(plugins, key=lambda key: (key[0] != BUILT_IN, key))]


def describe_exception(error: BaseException, filename: str | None = None) -> Note:
    """The exception with its innermost line in `filename` or, by default, outside the loader."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == filename or (filename is None and not _is_loader_file(frame.filename))
    ]
    exception = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    if not frames or isinstance(error, SyntaxError):  # whose message includes the location
        return Note("plugin.exception", exception=exception)
    file = Path(frames[-1].filename).name
    return Note("plugin.located_exception", exception=exception, file=file, line=frames[-1].lineno)


def _is_loader_file(filename: str) -> bool:
    is_standard = "importlib" in filename or filename.endswith("contextlib.py")
    return is_standard or Path(filename).parent == Path(__file__).parent


def _create_manager(plugin: object) -> pluggy.PluginManager:
    """A manager for this plugin alone, so that no other plugin can make its hooks fail."""
    version = getattr(plugin, "MIXSEL_API", 1)
    if version != hooks.API_VERSION:
        raise MixselError(Note("plugin.api_mismatch", actual=version, expected=hooks.API_VERSION))
    manager = pluggy.PluginManager("mixsel")
    manager.add_hookspecs(hooks)
    for name in dir(plugin):
        hook_options = manager.parse_hookimpl_opts(plugin, name)
        if name in hooks.HOOKS and hook_options is None:
            raise MixselError(Note("plugin.unmarked_hook", name=name))
        if hook_options and name not in hooks.HOOKS and not hook_options.get("optionalhook"):
            hint = suggest_name(name, hooks.HOOKS)
            raise MixselError(Note("plugin.unknown_hook", name=name, hint=hint))
    manager.register(plugin)
    return manager
