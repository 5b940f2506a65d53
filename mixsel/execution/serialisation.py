"""Send a function to another process, together with the parts that it has not installed."""

import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from importlib.metadata import entry_points
from typing import Any, TypeVar

from mixsel.errors import MixselError, Note
from mixsel.plugin import attribute_part_errors, parts_in
from mixsel.plugin.registry import get_registry

T = TypeVar("T")


def make_portable(fn: Callable[[Any], T]) -> Callable[[Any], T]:
    """`fn` in a form that registers this process's parts in the worker that calls it."""
    return partial(call_serialised, serialise_function(fn))


def serialise_function(fn: Callable[[Any], Any]) -> bytes:
    """`fn` and the registry. A part from no installed plugin is pickled with its code."""
    import cloudpickle

    entries = get_registry().entries
    installed = {point.module.partition(".")[0] for point in entry_points(group="mixsel")}
    modules = {
        type(part).__module__ for entry in entries.values() for part in parts_in(entry.value)
    }
    local = {name for name in modules if name.partition(".")[0] not in {"mixsel", *installed}}
    with ExitStack() as stack:
        for name in local.intersection(sys.modules) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            return bytes(cloudpickle.dumps((fn, entries)))
        except (TypeError, pickle.PicklingError) as error:
            raise MixselError(Note("execution.not_picklable", cause=str(error))) from error


def call_serialised(payload: bytes, argument: Any) -> Any:
    """In a worker: call the function that `serialise_function` sent."""
    with attribute_part_errors():
        return _deserialise_function(payload)(argument)


@lru_cache(maxsize=1)
def _deserialise_function(payload: bytes) -> Any:
    fn, entries = pickle.loads(payload)
    get_registry().entries.update(entries)
    return fn
