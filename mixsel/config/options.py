"""Conversion between plain TOML values and parts, by a strict cattrs converter."""

import math
import numbers
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, get_args, get_origin

import attrs
import numpy as np
from cattrs import BaseConverter
from cattrs.cols import list_structure_factory, mapping_structure_factory

from mixsel.config.option_errors import OptionError, TypeMismatchError, structure_elements
from mixsel.config.option_types import is_option_table
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model.part import get_option_fields, is_part
from mixsel.plugin.catalogue import BUILT_IN
from mixsel.plugin.declaration import (
    LIST_TYPES,
    TABLE_TYPES,
    UNION_TYPES,
    get_option_types,
    is_kind,
    validate_part,
)
from mixsel.plugin.registry import get_registry

Hook = Callable[[Any, Any], Any]

POSITION_KEYS = {"before": 0, "after": 1}
"""Keys that position a named table, such as a phase, each with its offset from the anchor."""

_BOUND_TESTS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le}
_SCALAR_TYPES: dict[type, Any] = {
    bool: bool | np.bool_,
    int: numbers.Integral,
    float: numbers.Real,
    str: str,
}


def structure_value(annotation: Any, value: Any, key: str) -> Any:
    """`value` as the type `annotation`. An error starts with the dotted `key`."""
    return _call_at_key(key, _converter.structure, value, annotation)


def build_part(kind: str, value: Any, key: str) -> Any:
    """A part from its name, from a table with `use` and options, or from an object."""
    return _call_at_key(key, _build_part, kind, value)


def configure_options(template: Any, options: Mapping[str, Any], key: str) -> Any:
    """A copy of `template` with `options` set, and with every option validated and built."""
    return _call_at_key(key, _apply_options, template, options)


def build_registered_parts(kind: str) -> list[Any]:
    """Every registered part of `kind` with its default options, plugins' before built-in ones."""
    entries = sorted(get_registry().iter_entries(kind), key=lambda entry: entry.package == BUILT_IN)
    return [configure_options(entry.value, {}, entry.name) for entry in entries]


def unstructure_value(value: Any, *, objects: bool = False) -> Any:
    """The plain values that `structure_value` converts back into `value`.

    With `objects`, `use` holds the part itself, so that it need not be registered.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {name: unstructure_value(child, objects=objects) for name, child in value.items()}
    if isinstance(value, tuple | list):
        return [unstructure_value(child, objects=objects) for child in value]
    if not (is_part(value) or attrs.has(type(value))):
        return value
    options = {name: getattr(value, name) for name in get_option_fields(type(value))}
    table = unstructure_value(options, objects=objects)
    if not is_part(value):
        return table
    use = value if objects else get_registry().get_saved_name(value)
    return {"use": use, **table} if table else use


def _call_at_key(key: str, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except OptionError as error:
        raise error.to_error(key) from None


def _is_part_reference(value: Any) -> bool:
    return isinstance(value, str) or callable(value) or is_part(value)


def _build_part(kind: str, value: Any) -> Any:
    options = dict(value) if isinstance(value, Mapping) else {"use": value}
    use = options.pop("use", None)
    if not _is_part_reference(use):
        names = get_registry().list_keys(kind)
        raise OptionError(lambda key: Note("config.missing_use", key=key, kind=kind, names=names))
    try:
        if isinstance(use, str):
            template = get_registry().find(kind, use).value
        else:
            template = validate_part(use, kind)
    except MixselError as error:
        cause = error.note
        raise OptionError(lambda key: Note("config.invalid_value", key=key, cause=cause)) from None
    return _apply_options(template, options)


@cache
def _get_option_hooks(cls: type) -> dict[str, tuple[Hook, Any, Mapping[str, Any]]]:
    """The structure hook, type and metadata of each option."""
    types = get_option_types(cls)
    return {
        name: (_converter.get_structure_hook(types[name]), types[name], field.metadata)
        for name, field in get_option_fields(cls).items()
    }


def _apply_options(template: Any, options: Mapping[str, Any]) -> Any:
    cls: type = type(template)
    hooks = _get_option_hooks(cls)
    unknown_keys = [str(name) for name in options if name not in hooks]
    values = dict.fromkeys(hooks)
    for name, (hook, annotation, metadata) in hooks.items():
        try:
            values[name] = hook(options.get(name, getattr(template, name)), annotation)
            _validate_bounds(values[name], metadata["bounds"])
        except OptionError as error:
            if isinstance(error, TypeMismatchError) and not error.help:
                if unknown_keys and name not in options:
                    continue  # a misspelt key explains why this one is missing
                error.help = metadata["help"]
            error.key = f".{name}{error.key}"
            raise
    if unknown_keys:
        raise OptionError(partial(_describe_unknown_key, unknown_keys[0], template, values))
    return attrs.evolve(template, **values) if values else template


def _validate_bounds(value: Any, bounds: Mapping[str, float]) -> None:
    for relation, bound in bounds.items():
        if isinstance(value, int | float) and not _BOUND_TESTS[relation](value, bound):
            raise OptionError(partial(_describe_bound, relation, bound, value))


def _describe_bound(relation: str, bound: float, value: float, key: str) -> Note:
    return Note("config.out_of_range", key=key, relation=relation, bound=bound, value=value)


def _describe_unknown_key(name: str, template: Any, values: Mapping[str, Any], key: str) -> Note:
    """The hint lists the nested keys with this `name` or, if there are none, the nearest key."""
    nested_keys = _iter_keys(unstructure_value(values), key)
    if matches := [nested for nested in nested_keys if nested.endswith(f".{name}")]:
        hint = Note("config.nested_keys", keys=matches)
    else:
        hint = suggest_name(name, values if key else [*values, "extends"])
    key = f"{key}.{name}".removeprefix(".")
    if is_part(template):
        return Note(
            "config.unknown_option", key=key, kind=template.kind, name=template.name, hint=hint
        )
    return Note("config.unknown_key", key=key, hint=hint)


def _iter_keys(table: Any, key: str) -> Iterator[str]:
    if isinstance(table, list) and table:
        table = table[0]
    for name, value in table.items() if isinstance(table, Mapping) else ():
        nested_key = f"{key}.{name}".removeprefix(".")
        yield nested_key
        yield from _iter_keys(value, nested_key)


# Structure hooks. Those of cattrs would coerce: 2.7 to 2, "false" to True, "ab" to ("a", "b").


def _structure_scalar(value: Any, annotation: type) -> Any:
    is_valid = isinstance(value, _SCALAR_TYPES[annotation])
    if isinstance(value, bool) and annotation is not bool:
        is_valid = False
    if not is_valid or (annotation is float and not math.isfinite(value)):
        raise TypeMismatchError(value, annotation)
    return annotation(value)


def _structure_literal(value: Any, annotation: Any) -> Any:
    choices = get_args(annotation) or (None,)
    if not isinstance(value, str | int | None) or value not in choices:
        raise TypeMismatchError(value, annotation)
    return value


def _structure_any(value: Any, _: Any = None) -> Any:
    """Lists and arrays become tuples, so that a part equals its saved copy."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_structure_any, value)) if isinstance(value, list | tuple) else value


def _structure_union(value: Any, annotation: Any) -> Any:
    """The first member that accepts `value`."""
    if value is None and type(None) in annotation.__args__:
        return None
    for member in annotation.__args__:
        try:
            return _converter.structure(value, member)
        except TypeMismatchError as error:
            if error.help:
                raise
    raise TypeMismatchError(value, annotation)


def _structure_part(value: Any, annotation: Any) -> Any:
    if not (_is_part_reference(value) or isinstance(value, Mapping)):
        raise TypeMismatchError(value, annotation)
    return _build_part(annotation.kind, value)


def _structure_option_table(value: Any, annotation: type) -> Any:
    if isinstance(value, Mapping):
        return _apply_options(annotation(), value)
    if not isinstance(value, annotation):
        raise TypeMismatchError(value, annotation)
    return _apply_options(value, {})


def _create_list_hook(annotation: Any) -> Hook:
    """The result is a tuple. A single value stands for a list of one."""
    hook = list_structure_factory(annotation, _converter)

    def structure_list(value: Any, _: Any) -> tuple[Any, ...]:
        if isinstance(value, np.ndarray) or annotation.__args__[0] is Any:
            value = _structure_any(value)
        elements = value if isinstance(value, list | tuple) else [value]
        return tuple(structure_elements(hook, elements, annotation))

    return structure_list


def _create_mapping_hook(annotation: Any) -> Hook:
    value_type = get_args(annotation)[1]
    hook = mapping_structure_factory(dict[Hashable, value_type], _converter)  # type: ignore[valid-type]

    def structure_mapping(value: Any, _: Any) -> Any:
        if not isinstance(value, Mapping):
            raise TypeMismatchError(value, annotation)
        if is_option_table(value_type):
            value = _sort_tables(value, value_type)
        return structure_elements(hook, value, annotation)

    return structure_mapping


def _sort_tables(tables: Mapping[str, Any], cls: type) -> dict[str, Any]:
    """Move each table that has `before = "NAME"` or `after = "NAME"`, and remove that key."""
    order = list(tables)
    positioned = dict(tables)
    for name, table in tables.items():
        for position, offset in POSITION_KEYS.items():
            if isinstance(table, Mapping) and position in table and not hasattr(cls, position):
                positioned[name] = dict(positioned[name])
                anchor = positioned[name].pop(position)
                order.remove(name)
                if anchor not in order:
                    error = OptionError(partial(_describe_unknown_anchor, str(anchor), order))
                    error.key = f".{name}.{position}"
                    raise error
                order.insert(order.index(anchor) + offset, name)
    return {name: positioned[name] for name in order}


def _describe_unknown_anchor(name: str, names: list[str], key: str) -> Note:
    return Note("config.unknown_anchor", key=key, name=name, hint=suggest_name(name, names))


def _has_origin(origins: Sequence[Any], annotation: Any) -> bool:
    return get_origin(annotation) in origins


def _create_converter() -> BaseConverter:
    converter = BaseConverter()
    for scalar_type in _SCALAR_TYPES:
        converter.register_structure_hook(scalar_type, _structure_scalar)
    register_hook = converter.register_structure_hook_func
    register_hook(lambda cls: cls in (Any, Hashable), _structure_any)
    register_hook(lambda cls: cls is type(None), _structure_literal)
    register_hook(partial(_has_origin, [Literal]), _structure_literal)
    register_hook(partial(_has_origin, UNION_TYPES), _structure_union)
    register_hook(is_option_table, _structure_option_table)
    register_hook(is_kind, _structure_part)
    register_factory = converter.register_structure_hook_factory
    register_factory(partial(_has_origin, LIST_TYPES), _create_list_hook)
    register_factory(partial(_has_origin, TABLE_TYPES), _create_mapping_hook)
    return converter


_converter = _create_converter()
