"""What all parts share: a name, options with help, and their requirements."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, Protocol

import attrs

from mixsel.model.statements import Statement


def option(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
) -> Any:
    """A field that users may set. The default of a field that holds a part is that part's name."""
    limits = {"at least": at_least, "above": above, "at most": at_most}
    bounds = {relation: limit for relation, limit in limits.items() if limit is not None}
    return attrs.field(default=default, metadata={"help": help, "bounds": bounds})


class Part(Protocol):
    """A frozen attrs class that subclasses its kind, and whose `option` fields are its options."""

    kind: ClassVar[str]

    @property
    def name(self) -> str:
        """The name that procedures refer to the part by."""

    @property
    def handles_missing(self) -> bool:
        """Whether it accepts missing values. If any part does not, incomplete rows are excluded."""
        return False

    @property
    def needs_rows(self) -> bool:
        """Whether it needs all rows in memory at once."""
        return False

    def check(self, procedure: Any) -> None:
        """Raise MixselError if the part cannot work in this `Procedure`."""
        return  # a docstring alone would make the method abstract to mypy

    def list_kernels(self, data: Any) -> Iterable[Any]:
        """The kernels that it will call on this `Dataset`.

        On a first run, another process compiles them: see `mixsel.numerics.compile.compile_ahead`.
        """
        return ()

    def describe_methods(self, result: Any) -> Iterable[Statement]:
        """What the part did for `result`, for the methods paragraph. `result` may have no rows.

        It is called on the procedure's parts, the selected family and every report section.
        """
        return ()


def get_option_fields(cls: type) -> Mapping[str, "attrs.Attribute[Any]"]:
    """The fields of an attrs class that were declared with `option`."""
    return _find_option_fields(cls)


@cache
def _find_option_fields(cls: type) -> Mapping[str, "attrs.Attribute[Any]"]:
    fields = attrs.fields(cls) if attrs.has(cls) else ()
    return {field.name: field for field in fields if "help" in field.metadata}


def is_part(value: object) -> bool:
    return Part in type(value).__mro__


def parts_in(value: Any) -> Iterator[Part]:
    """Every part within `value`, at any depth, `value` itself included."""
    if value is None or isinstance(value, str | int | float):
        return
    if is_part(value):
        yield value
    if isinstance(value, Mapping):
        value = tuple(value.values())
    elif not isinstance(value, tuple | list):
        value = [getattr(value, name) for name in get_option_fields(type(value))]
    for child in value:
        yield from parts_in(child)
