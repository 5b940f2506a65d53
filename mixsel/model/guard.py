"""The call boundary between mixsel and a third-party part."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

P = TypeVar("P")

_proxy_factories: list[Callable[[Any], Any]] = []


@cache
def is_built_in(cls: type) -> bool:
    """Whether `cls` is defined in mixsel or in one of its bundles."""
    return cls.__module__.partition(".")[0] in ("mixsel", "mixsel_plugins")


def guard_part(part: P) -> P:
    """`part`, for one call: `guard_part(fitter)(...)` or `guard_part(family).maximise(...)`.

    A built-in part is returned as it is. For any other, the result is a proxy that validates
    return values and names the part in errors. Do not store the proxy or pass it on as the part.
    """
    cls: type = type(part)
    if not is_built_in(cls):
        for create_proxy in _proxy_factories:
            part = create_proxy(part)
    return part


def register_proxy(create_proxy: Callable[[Any], Any]) -> None:
    """Add a proxy to `guard_part`. It needs the registry, so `mixsel.plugin` supplies it."""
    _proxy_factories.append(create_proxy)
