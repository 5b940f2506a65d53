"""Many independent runs, distributed over processes or sent to a Dask cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from mixsel.execution.dask_cluster import connect_scheduler
from mixsel.execution.serialisation import call_serialised, serialise_function
from mixsel.execution.threads import count_cores, use_threads
from mixsel.plugin import Progress

S = TypeVar("S")
T = TypeVar("T")

STARTUP_SECONDS = 2.0
"""About how many seconds a new process needs to import mixsel and load its kernels."""


def generate_seeds(seed: int, runs: int) -> list[int]:
    """Independent seeds, one for each run. Asking for more runs keeps the earlier ones."""
    return list(map(int, np.random.SeedSequence(seed).generate_state(runs)))


def map_seeds(
    fn: Callable[[S], T],
    seeds: Sequence[S],
    task: str,
    *,
    workers: int | None = None,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> list[T]:
    """`[fn(seed) for seed in seeds]`, for an `fn` whose only randomness comes from its seed.

    Args:
        task: The description passed to `progress`.
        workers: How many processes to use; by default, one for each core. The runs begin in this
            one, and move to those once the time saved exceeds their start-up time.
        scheduler: A Dask `Client`, or its scheduler's address, to use in place of processes.
    """
    report_progress = progress or (lambda *_: None)
    report_progress(task, 0, len(seeds))
    results = []
    with use_threads(workers):
        for result in _iter_results(fn, seeds, workers, scheduler):
            results.append(result)
            report_progress(task, len(results), len(seeds))
    return results


def _iter_results(
    fn: Callable[[S], T], seeds: Sequence[S], workers: int | None, scheduler: Any
) -> Iterator[T]:
    run_seconds = 0.0
    for index, seed in enumerate(seeds):
        remaining = len(seeds) - index
        process_count = min(workers or count_cores(), remaining)
        saved_seconds = run_seconds * remaining * (1 - 1 / process_count)
        if scheduler is not None or saved_seconds > STARTUP_SECONDS:
            yield from _map_remotely(fn, seeds[index:], process_count, scheduler)
            return
        start = time.perf_counter()
        result = fn(seed)
        run_seconds = time.perf_counter() - start
        if index == 0:  # the first run loads the kernels
            run_seconds -= STARTUP_SECONDS
        yield result


def _map_remotely(
    fn: Callable[[S], T], seeds: Sequence[S], process_count: int, scheduler: Any
) -> Iterator[T]:
    payload = serialise_function(fn)
    with connect_scheduler(scheduler) as client:
        if client:
            # joblib's Dask back end would run the work locally if the cluster has one thread.
            payloads = [client.submit(bytes, payload)] * len(seeds)
            futures = client.map(_run_in_worker, payloads, seeds, pure=False)
            yield from (future.result() for future in futures)
        else:
            from joblib import Parallel, delayed

            tasks = (delayed(_run_in_worker)(payload, seed) for seed in seeds)
            yield from Parallel(process_count, return_as="generator")(tasks)


def _run_in_worker(payload: bytes, seed: Any) -> Any:
    with use_threads(1):
        return call_serialised(payload, seed)
