"""Connect to a Dask cluster, and reduce tasks on it."""

import importlib.metadata
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from mixsel.errors import MixselError, Note
from mixsel.execution.serialisation import make_portable
from mixsel.plugin import Progress

T = TypeVar("T")


CONNECT_TIMEOUT = 4
"""Seconds for a scheduler to answer."""
FAN_IN = 8
"""How many results one task merges."""


@contextmanager
def connect_scheduler(scheduler: Any, progress: Progress | None = None) -> Iterator[Any]:
    """The `Client` for an address, a cluster or a Client, which computes all Dask work meanwhile.

    With None, nothing changes: Dask keeps the scheduler that the user has set.
    """
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise MixselError(Note("execution.dask_missing")) from error
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, Client):
            if not scheduler:  # Dask would start a local cluster
                raise MixselError(Note("execution.empty_address"))
            try:
                client = stack.enter_context(Client(scheduler, timeout=CONNECT_TIMEOUT))
            except (OSError, TypeError, ValueError) as error:
                note = Note(
                    "execution.scheduler_unreachable", scheduler=scheduler, cause=str(error)
                )
                raise MixselError(note) from error
        _check_workers(client, progress)
        # Not through Dask's config: a nanny pickles that to restart a lost worker.
        stack.enter_context(client.as_current())
        yield client


def _check_workers(client: Any, progress: Progress | None) -> None:
    expected = importlib.metadata.version("mixsel")
    versions = client.run(importlib.metadata.version, "mixsel", on_error="return")
    for worker, version in versions.items():
        if isinstance(version, ImportError):
            raise MixselError(
                Note("execution.worker_without_mixsel", worker=worker, expected=expected)
            )
        if isinstance(version, str) and version != expected:
            raise MixselError(
                Note("execution.worker_version", worker=worker, version=version, expected=expected)
            )
    if not versions and progress:
        progress(Note("execution.waiting_for_worker"), 0, None)


def fold_tasks(
    task: Callable[[Any], T], partitions: Sequence[Any], merge: Callable[[list[T]], T]
) -> T:
    """`merge` of each partition's `task`, in a fixed tree on the workers."""
    import dask

    job = dask.delayed(make_portable(task), traverse=False)
    level = [dask.delayed(operator.call)(job, partition) for partition in partitions]
    while len(level) > 1:
        groups = (level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN))
        level = [dask.delayed(merge)(group) for group in groups]
    root: T = compute_delayed(level[0])
    return root


def compute_delayed(delayed: Any) -> Any:
    """The value of a Dask task, or a MixselError if the cluster fails."""
    # Dask also runs without `distributed`, on threads.
    worker_error: Any = getattr(sys.modules.get("distributed"), "KilledWorker", ())
    try:
        return delayed.compute()
    except worker_error as error:
        raise MixselError(Note("execution.workers_killed")) from error
    except (CancelledError, ConnectionError) as error:
        raise MixselError(Note("execution.work_cancelled", cause=str(error))) from error
