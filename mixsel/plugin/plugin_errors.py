"""Attribute an exception or an invalid return value to a third-party part and its package.

No class or instance is modified. `guard_part` validates one call, and `attribute_part_errors`
identifies the part from the traceback of an exception that any other call raised.
"""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

from attrs import frozen
from numpy.linalg import LinAlgError

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Dataset, Mixture, Step
from mixsel.model.guard import guard_part, is_built_in, register_proxy
from mixsel.model.part import is_part
from mixsel.plugin.catalogue import SCRIPT
from mixsel.plugin.loading import describe_exception
from mixsel.plugin.registry import get_registry
from mixsel.plugin.returns import InvalidReturnError, NotFiniteError, validate_return


class PartError(MixselError):
    """A part failed. The original exception, with its traceback, is the `__cause__`."""


@contextmanager
def attribute_part_errors(part: Any = None, method: str = "__call__") -> Iterator[None]:
    """Re-raise an exception as a PartError that names the innermost third-party part in it.

    If the traceback has no such part, the error is attributed to `method` of `part` or, without a
    `part`, propagates unchanged. `@attribute_part_errors()` also works as a decorator.
    """
    try:
        yield
    except (MixselError, MemoryError):  # deliberate, or already attributed
        raise
    except (Exception, SystemExit) as error:
        filename = None
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if call := _identify_part_call(frame):
                part, method = call
                filename = frame.f_code.co_filename
        if part is None:
            raise
        raise _build_error(error, part, method, filename) from error


@frozen
class GuardedPart:
    """The proxy that `guard_part` returns. Its methods can be pickled, as passes over data need."""

    _part: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._part.kind == "fitter":
            return _call_fitter(self._part, *args, **kwargs)
        return call_checked(self._part, "__call__", *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._part, name)
        if inspect.ismethod(member):
            return partial(call_checked, self._part, name)
        return member


register_proxy(GuardedPart)


def call_checked(part: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call `method` of `part`, validate its return value, and attribute any error."""
    with attribute_part_errors(part, method):
        function = getattr(part, method)
        value = function(*args, **kwargs)
        if kwargs:
            args = inspect.signature(function).bind(*args, **kwargs).args
        value = validate_return(part.kind, method, value, *args)
    if (part.kind, method) == ("search", "__call__"):
        return _iter_checked(part, value)
    return value


def _call_fitter(fitter: Any, data: Dataset, mixture: Mixture, *args: Any, **kwargs: Any) -> Any:
    """A third-party fitter calls the family without a guard, so its errors may be the family's."""
    family = guard_part(mixture.family)
    try:
        return call_checked(fitter, "__call__", data, mixture, *args, **kwargs)
    except FitError as error:
        return Step.failed(mixture, error.note, data.d)
    except PartError as error:
        if error.fields.get("kind") == "fitter" and family is not mixture.family:
            with suppress(FitError):  # an invalid return value of the family raises PartError
                family.n_parameters(mixture.k, data.d)
                family.maximise(mixture, *data.reduce(partial(family.expect, mixture))[1:], data)
        raise


def _iter_checked(search: Any, steps: Iterator[Any]) -> Iterator[Any]:
    """A search runs while it is iterated, after its call has returned."""
    with attribute_part_errors(search):
        yield from steps


def _identify_part_call(frame: FrameType) -> tuple[Any, str] | None:
    """The third-party part and the name of its public method or property that `frame` runs."""
    names, varargs, _, values = inspect.getargvalues(frame)
    receivers = [values.get(name) for name in names[:1]]
    if not names and varargs and isinstance(values.get(varargs), tuple):
        receivers = values[varargs][:1]
    for part in filter(is_part, receivers):
        for base in type(part).__mro__:
            if is_built_in(base):
                continue
            for name, member in vars(base).items():
                function = inspect.unwrap(getattr(member, "fget", member))
                is_public = name == "__call__" or not name.startswith("_")
                if is_public and getattr(function, "__code__", None) is frame.f_code:
                    return part, name
    return None


def _build_error(error: BaseException, part: Any, method: str, filename: str | None) -> MixselError:
    if isinstance(error, InvalidReturnError):
        failure = Note("plugin.returned", value=error.args[0])
    else:
        failure = Note("plugin.raised", exception=describe_exception(error, filename))
    fields = {
        "kind": part.kind,
        "name": part.name,
        "source": _describe_source(part),
        "method": "" if method == "__call__" else Note("plugin.in_method", name=method),
        "failure": failure,
    }
    # A collapsed component overflows in any family, so it fails only that candidate.
    if part.kind == "family" and isinstance(error, NotFiniteError | LinAlgError):
        return FitError(Note("plugin.candidate_failed", **fields))
    return PartError(Note("plugin.part_failed", **fields))


def _describe_source(part: Any) -> str:
    """The package and version of `part` or, if it is in none, its module."""
    entry = get_registry().find_entry(part)
    if entry and entry.package != SCRIPT:
        return entry.source
    if type(part).__module__ == "__main__":
        return Note("plugin.source_script")
    return Note("plugin.source_module", module=type(part).__module__)
