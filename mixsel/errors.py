"""The exceptions that mixsel raises for invalid input, and the Notes that they carry."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from mixsel.messages import Note, register_messages

__all__ = ["FitError", "MixselError", "Note", "register_messages", "suggest_name"]

MAX_LISTED_NAMES = 20


class MixselError(ValueError):
    """An error that the user can correct. Its argument is a `Note`, or plain text."""

    @property
    def note(self) -> Note:
        """The message."""
        is_coded = len(self.args) == 1 and isinstance(self.args[0], Note)
        return self.args[0] if is_coded else Note.from_text(str(self), severity="error")

    @property
    def code(self) -> str:
        """A stable identifier of the cause, such as "reader.no_rows"."""
        return self.note.code

    @property
    def fields(self) -> Mapping[str, Any]:
        """The values that the message names."""
        return self.note.fields


class FitError(MixselError):
    """One candidate cannot be fitted. Its Step records the reason, and the search continues."""


def suggest_name(name: str, valid_names: Iterable[str]) -> Note:
    """A hint with the valid name nearest to `name`, or else with all valid names."""
    by_folded = {valid.casefold(): valid for valid in valid_names}
    if matches := get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5):
        return Note("hint.nearest_name", name=by_folded[matches[0]])
    names = list(by_folded.values())
    if len(names) > MAX_LISTED_NAMES:
        return Note("hint.first_names", names=names[:MAX_LISTED_NAMES])
    return Note("hint.all_names", names=names) if names else Note("hint.no_names")
