"""Validation of the numeric arguments of public functions."""

import numbers
from typing import Any

from mixsel.errors import MixselError, Note


def validate_integer(value: Any, name: str, minimum: int, maximum: int | None = None) -> int:
    """`value` as an int within the inclusive bounds. `name` is the parameter's name."""
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if is_integer and value >= minimum and (maximum is None or value <= maximum):
        return int(value)
    fields = {"name": name, "value": value, "minimum": minimum}
    if maximum is None:
        raise MixselError(Note("arguments.integer_below_minimum", **fields))
    raise MixselError(Note("arguments.integer_out_of_range", maximum=maximum, **fields))
