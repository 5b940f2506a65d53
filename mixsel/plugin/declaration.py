"""Validation of a part's class against the Protocol of its kind."""

import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin

import attrs

from mixsel.errors import MixselError, Note
from mixsel.model.guard import is_built_in
from mixsel.model.part import Part, get_option_fields, option

# The generic types that an option may have.
LIST_TYPES = (tuple, list, Sequence)
TABLE_TYPES = (Mapping, dict)
UNION_TYPES = (Union, types.UnionType)

_UNPROCESSED_OPTION = type(option(None, ""))
"""What `option` returns. An instance remains on a class that attrs has not decorated."""


def validate_part(value: Any, kind: str | None = None) -> Any:
    """`value` as a correctly declared part of `kind`. A class gives its default instance."""
    cls = value if isinstance(value, type) else type(value)
    title = getattr(value, "__name__", cls.__name__)
    if not is_kind(cls) or not hasattr(cls, "kind"):
        raise MixselError(Note("plugin.not_a_part", cls=title))
    if kind is not None and cls.kind != kind:
        raise MixselError(Note("plugin.wrong_kind", cls=title, actual=cls.kind, expected=kind))
    if not is_built_in(cls):
        _validate_class(cls)
    if value is cls:
        try:
            value = cls()
        except TypeError as error:
            raise MixselError(Note("plugin.no_default", cls=title, cause=str(error))) from error
    name = value.name
    if not isinstance(name, str) or not name.isprintable() or not name or set(name) & set(":, "):
        raise MixselError(Note("plugin.invalid_name", cls=title, example=title.lower()))
    return value


def is_kind(annotation: Any) -> bool:
    """Whether `annotation` is the Protocol of a kind, or a subclass of one."""
    return Part in getattr(annotation, "__mro__", ())


def get_kind(cls: type) -> type:
    """The Protocol that a part's class implements."""
    return next(base for base in reversed(cls.__mro__) if "kind" in vars(base))


def list_methods(cls: type) -> dict[str, Callable[..., Any]]:
    """`__call__` and the public methods of `cls`, by name."""
    methods = inspect.getmembers(cls, inspect.isfunction)
    return {name: method for name, method in methods if name == "__call__" or name[0] != "_"}


def is_required(method: Callable[..., Any]) -> bool:
    """Whether a Protocol's method has no body although it must return a value."""
    code = method.__code__
    has_constants = not set(code.co_consts) <= {method.__doc__, None}
    if has_constants or code.co_code != _do_nothing.__code__.co_code:
        return False
    return_type = method.__annotations__.get("return")
    return return_type is not None and type(None) not in get_args(return_type)


@cache
def get_option_types(cls: type) -> Mapping[str, Any]:
    """The type of each option: its annotation, or else the type of its default."""
    return {name: _resolve_type(cls, field) for name, field in get_option_fields(cls).items()}


def _do_nothing() -> None:
    """The bytecode of a function that has only a docstring."""


def _resolve_type(cls: type, field: "attrs.Attribute[Any]") -> Any:
    """attrs stores the result in `field`, so it reaches workers that lack the class's module."""
    if field.type is None:
        return type(field.default)
    owner = next(base for base in cls.__mro__ if field.name in inspect.get_annotations(base))
    module = sys.modules.get(owner.__module__)
    # mixsel.plugin is the fallback, so that kinds may be imported for type checking only.
    namespace = {**vars(sys.modules["mixsel.plugin"]), **getattr(module, "__dict__", {})}
    # A class with this annotation alone, as those of other members need not be resolvable.
    holder = type("Holder", (), {"__annotations__": {field.name: field.type}})
    try:
        attrs.resolve_types(holder, namespace, attribs=[field], include_extras=False)
    except NameError as error:
        raise MixselError(
            Note("plugin.unresolved_type", cls=cls.__name__, name=field.name, cause=str(error))
        ) from error
    return field.type


@cache
def _validate_class(cls: type) -> None:
    kind = get_kind(cls)
    defaults = list_methods(kind)
    overridden = {name for name, method in defaults.items() if getattr(cls, name) is not method}
    _validate_fields(cls, binds_schema="bind_schema" in overridden)
    required = {name for name, method in defaults.items() if is_required(method)}
    if "expect" in overridden:  # only the default E-step calls `statistics`
        required.discard("statistics")
    if overridden & {"moments", "from_moments"}:
        required |= {"moments", "from_moments"}
    if missing := [_format_signature(kind, name) for name in sorted(required - overridden)]:
        raise MixselError(Note("plugin.missing_methods", cls=cls.__name__, signatures=missing))
    for name in sorted(overridden):
        method = inspect.getattr_static(cls, name)
        try:
            if inspect.isfunction(method):
                inspect.signature(method).bind(*inspect.signature(defaults[name]).parameters)
        except TypeError:
            expected = _format_signature(kind, name)
            raise MixselError(
                Note("plugin.wrong_signature", cls=cls.__name__, name=name, expected=expected)
            ) from None
    for name, _ in inspect.getmembers(kind, lambda member: isinstance(member, property)):
        if inspect.isfunction(getattr(cls, name)):
            raise MixselError(Note("plugin.not_a_property", cls=cls.__name__, name=name))


def _validate_fields(cls: Any, binds_schema: bool) -> None:
    unprocessed = inspect.getmembers(cls, lambda member: isinstance(member, _UNPROCESSED_OPTION))
    if unprocessed or cls.__hash__ is None:
        raise MixselError(Note("plugin.not_frozen", cls=cls.__name__))
    option_types = get_option_types(cls)
    for field in attrs.fields(cls) if attrs.has(cls) else ():
        if field.inherited or not field.init or field.name in option_types:
            continue
        # Other fields are not saved, so the part's name or the schema must determine them.
        is_named = isinstance(cls.name, property) or hasattr(get_kind(cls), field.name)
        is_bound = binds_schema and field.kw_only and field.default is not attrs.NOTHING
        if not is_named and not is_bound:
            raise MixselError(Note("plugin.not_an_option", cls=cls.__name__, name=field.name))
    for name, annotation in option_types.items():
        if name == "use" or name.startswith("_"):
            raise MixselError(Note("plugin.reserved_option", cls=cls.__name__, name=name))
        if not _is_serialisable(annotation):
            raise MixselError(Note("plugin.unsupported_type", cls=cls.__name__, name=name))


def _is_serialisable(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (*LIST_TYPES, *TABLE_TYPES, *UNION_TYPES):
        arguments = [argument for argument in get_args(annotation) if argument is not ...]
        return bool(arguments) and all(map(_is_serialisable, arguments))
    is_scalar = annotation in (bool, int, float, str, type(None), Any)
    return is_scalar or origin is Literal or is_kind(annotation) or attrs.has(annotation)


def _format_signature(kind: type, name: str) -> str:
    return f"`{name}({', '.join(inspect.signature(getattr(kind, name)).parameters)})`"
