"""Run code that needs polars from a forked process.

A fork copies polars' thread pool without its threads, so any query in the child waits forever
(https://docs.pola.rs/user-guide/misc/multiprocessing/). Such a child delegates to a new process.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from mixsel.errors import MixselError, Note

T = TypeVar("T")

_is_polars_inherited = False


def _record_fork() -> None:
    global _is_polars_inherited
    _is_polars_inherited = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)


def is_polars_inherited() -> bool:
    """Whether this process was forked from one that had imported polars."""
    return _is_polars_inherited


def call_in_new_process(fn: Callable[..., T], *args: Any) -> T:
    """`fn(*args)` in a new interpreter. The daemons of a `Pool` cannot use `multiprocessing`."""
    from mixsel.execution.serialisation import serialise_function

    process = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=serialise_function(partial(_apply_function, fn, args)),
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    if process.returncode:
        raise MixselError(Note("execution.subprocess_failed", status=process.returncode))
    result = pickle.loads(process.stdout)
    if isinstance(result, MixselError):
        raise result
    return cast(T, result)


def _apply_function(fn: Callable[..., T], args: tuple[Any, ...], _: None) -> T:
    return fn(*args)


def _run_requested_call() -> None:
    from mixsel.execution.serialisation import call_serialised

    output = sys.stdout.buffer
    sys.stdout = sys.stderr  # a plugin may print
    try:
        result = call_serialised(sys.stdin.buffer.read(), None)
    except MixselError as error:
        result = error
    pickle.dump(result, output)


if __name__ == "__main__":
    _run_requested_call()
