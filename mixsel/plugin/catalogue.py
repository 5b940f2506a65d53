"""Resolution of names to parts. It does not depend on the order in which plugins load."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from attrs import define, field, frozen

from mixsel.errors import MixselError, Note, suggest_name

BUILT_IN = "mixsel"
"""The package of mixsel's own parts."""
SCRIPT = "script"
"""The package of the parts that a script or notebook registers."""


@frozen
class Entry:
    """A part with its default options, or a procedure or its path, with its package."""

    kind: str
    name: str
    value: Any
    package: str
    version: str

    @property
    def qualified_name(self) -> str:
        """`PACKAGE:NAME`, which is unique whatever else is installed."""
        return f"{self.package}:{self.name}"

    @property
    def source(self) -> str:
        """The package and its version."""
        return f"{self.package} {self.version}".strip()


@frozen
class Problem:
    """The reason why a plugin, or one of its parts, is unusable."""

    plugin: str
    package: str
    cause: str


@define
class Registry:
    """The registered parts and procedures, and the problems found while loading them."""

    entries: dict[tuple[str, str], Entry] = field(factory=dict)
    """By kind and name. An entry with a conflicting name is under its qualified name."""
    problems: list[Problem] = field(factory=list)

    def add_entry(self, entry: Entry) -> None:
        """In a name conflict a built-in entry keeps the name, and all others are qualified."""
        existing = self.list_named(entry.kind, entry.name)
        for other in existing:
            del self.entries[other.kind, self.get_key(other)]
        same_name = [other for other in existing if other.package != entry.package] + [entry]
        for other in same_name:
            keeps_name = len(same_name) == 1 or other.package == BUILT_IN
            self.entries[other.kind, other.name if keeps_name else other.qualified_name] = other

    def get_key(self, entry: Entry) -> str:
        """The name by which a procedure refers to `entry`."""
        is_qualified = (entry.kind, entry.qualified_name) in self.entries
        return entry.qualified_name if is_qualified else entry.name

    def iter_entries(self, kind: str) -> Iterator[Entry]:
        """The entries of one kind, in registration order."""
        return (entry for entry in self.entries.values() if entry.kind == kind)

    def list_keys(self, kind: str) -> list[str]:
        """The names by which a procedure refers to the entries of one kind."""
        return [key for entry_kind, key in self.entries if entry_kind == kind]

    def list_named(self, kind: str, name: str) -> list[Entry]:
        """The entries of all packages that have this unqualified `name`."""
        return [entry for entry in self.iter_entries(kind) if entry.name == name]

    def find_entry(self, part: Any) -> Entry | None:
        """The entry with the class and name of `part`, whatever its options."""
        for entry in self.list_named(part.kind, part.name):
            if _get_class_path(entry.value) == _get_class_path(part):
                return entry
        return None

    def get_saved_name(self, part: Any) -> str:
        """The name of `part` in a saved result. It never resolves to a different part."""
        if entry := self.find_entry(part):
            return self.get_key(entry)
        return f"{SCRIPT}:{part.name}" if self.list_named(part.kind, part.name) else str(part.name)

    def find(self, kind: str, name: str) -> Entry:
        """The entry `name` or `PACKAGE:NAME`. Case matters only where it distinguishes entries."""
        if entry := self.entries.get((kind, name)):
            return entry
        for entry in self.iter_entries(kind):
            if entry.qualified_name == name:
                return entry
        if same_name := self.list_named(kind, name):
            choices = sorted(entry.qualified_name for entry in same_name)
            raise MixselError(Note("plugin.ambiguous_name", kind=kind, name=name, choices=choices))
        matches = [key for key in self.list_keys(kind) if _fold_name(key) == _fold_name(name)]
        if len(matches) == 1:
            return self.entries[kind, matches[0]]
        raise MixselError(self._describe_unknown_name(kind, name))

    def _describe_unknown_name(self, kind: str, name: str) -> Note:
        kinds = sorted(entry.kind for entry in self.entries.values() if entry.name == name)
        packages = sorted({problem.package for problem in self.problems})
        return Note(
            "plugin.unknown_name",
            kind=kind,
            name=name,
            other_kind=Note("plugin.other_kind", kind=kinds[0]) if kinds else "",
            hint=suggest_name(name, self.list_keys(kind)),
            warning=Note("plugin.partly_loaded", packages=packages) if packages else "",
        )


def add_article(noun: str) -> str:
    """`noun` with its indefinite article."""
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def _fold_name(name: str) -> str:
    """Case-folded and NFKC-normalised, which maps full-width letters to ASCII."""
    return unicodedata.normalize("NFKC", name).casefold()


def _get_class_path(part: object) -> tuple[str, str]:
    """Module and qualified name. Re-running a notebook cell creates a new class with these."""
    return type(part).__module__, type(part).__qualname__
