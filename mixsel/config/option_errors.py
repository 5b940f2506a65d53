"""Errors in option values. Each collects its dotted key as it propagates out of nested tables."""

from collections.abc import Callable
from typing import Any

from cattrs import IterableValidationError

from mixsel.config.option_types import describe_type, list_string_choices
from mixsel.errors import MixselError, Note, suggest_name


class OptionError(Exception):
    """An invalid option. `build_note` takes the full dotted key, known only at the top level."""

    def __init__(self, build_note: Callable[[str], Note]) -> None:
        self.build_note = build_note
        self.key = ""

    def to_error(self, root_key: str) -> MixselError:
        """The error for the user, with `root_key` in front of the collected key."""
        return MixselError(self.build_note(f"{root_key}{self.key}".removeprefix(".")))


class TypeMismatchError(OptionError):
    """`value` is not of the type `annotation`. Another member of a union may still accept it."""

    def __init__(self, value: Any, annotation: Any) -> None:
        super().__init__(self._build_note)
        self.value = value
        self.annotation = annotation
        self.help = ""
        """The help of the enclosing option. Once it is set, no union retries the value."""

    def _build_note(self, key: str) -> Note:
        choices = list_string_choices(self.annotation)
        hint = ""
        if len(choices) > 1 and isinstance(self.value, str):
            hint = f" {suggest_name(self.value, choices)}"
        return Note(
            "config.wrong_type",
            key=key,
            expected=describe_type(self.annotation),
            actual=Note("config.no_value") if self.value is None else repr(self.value),
            hint=hint,
            help=f" ({self.help})" if self.help else "",
        )


def structure_elements(hook: Callable[[Any, Any], Any], collection: Any, annotation: Any) -> Any:
    """Call a cattrs collection `hook`, and raise its first error with that element's key."""
    try:
        return hook(collection, annotation)
    except IterableValidationError as group:
        error, location = group.group_exceptions()[0][0]
    del error.__notes__  # the key replaces the location that cattrs attached
    if isinstance(error, OptionError):
        index = location.index
        error.key = (f"[{index}]" if isinstance(index, int) else f".{index}") + error.key
    raise error
