"""Descriptions of option types, for error messages and listings."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import attrs

from mixsel.errors import Note
from mixsel.plugin.catalogue import add_article
from mixsel.plugin.declaration import LIST_TYPES, TABLE_TYPES, UNION_TYPES, is_kind

_SCALAR_CODES: dict[Any, str] = {
    bool: "config.type_boolean",
    int: "config.type_integer",
    float: "config.type_number",
    str: "config.type_string",
    Any: "config.type_any",
}


def describe_type(annotation: Any) -> str:
    """The values that an option with this `annotation` accepts."""
    origin = get_origin(annotation)
    arguments = [argument for argument in get_args(annotation) if argument is not type(None)]
    if origin in UNION_TYPES:
        return Note("config.type_union", types=list(map(describe_type, arguments)))
    if origin is Literal:
        return Note("config.type_union", types=[f'"{choice}"' for choice in arguments])
    if origin in LIST_TYPES:
        return Note("config.type_list", element=describe_type(arguments[0]))
    if is_kind(annotation):
        return add_article(annotation.kind)
    return Note(_SCALAR_CODES.get(annotation, "config.type_table"))


def list_string_choices(annotation: Any) -> list[str]:
    """The strings of every Literal within `annotation`."""
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    return [choice for argument in get_args(annotation) for choice in list_string_choices(argument)]


def is_option_table(annotation: Any) -> bool:
    """Whether `annotation` is an attrs class that groups options and is not a part."""
    return attrs.has(annotation) and not is_kind(annotation)


def iter_nested_tables(annotation: Any, key: str) -> Iterator[tuple[str, type]]:
    """The dotted key and class of each option table within the option `key`."""
    if is_option_table(annotation):
        yield key, annotation
    elif get_origin(annotation) in TABLE_TYPES:
        yield from iter_nested_tables(get_args(annotation)[1], f"{key}.NAME")
    elif get_origin(annotation) in UNION_TYPES:
        for argument in get_args(annotation):
            yield from iter_nested_tables(argument, key)
