"""How many groups are in this table, and what are they?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mixsel.errors import MixselError

if TYPE_CHECKING:
    from mixsel.api.classification import classify
    from mixsel.api.inspection import inspect
    from mixsel.api.loading import load
    from mixsel.api.result import Result
    from mixsel.api.selection import select
    from mixsel.api.studies import compare, simulate
    from mixsel.plugin import Procedure
    from mixsel.plugin.registry import register

__all__ = [
    "MixselError", "Procedure", "Result", "classify", "compare", "inspect", "load", "register",
    "select", "simulate",
]  # fmt: skip

# Imported on first use, so that `mixsel --help` loads no numerical library.
_HOMES = {
    "select": "api.selection",
    "Procedure": "plugin",
    "Result": "api.result",
    "inspect": "api.inspection",
    "load": "api.loading",
    "classify": "api.classification",
    "compare": "api.studies",
    "simulate": "api.studies",
    "register": "plugin.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mixsel' has no attribute {name!r}")
    return getattr(import_module(f"mixsel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
