"""The threads of one run."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from mixsel.config.arguments import validate_integer
from mixsel.model.block import active_executor

T = TypeVar("T")


@contextmanager
def use_threads(threads: int | None) -> Iterator[None]:
    """Process blocks on `threads` threads (by default, one for each available core).

    BLAS is limited to one thread: its threads would compete with these, and reorder its sums.
    """
    if threads is not None:
        threads = validate_integer(threads, "threads", 1)
    executor = None if threads == 1 else _LazyThreadPool(threads)
    token = active_executor.set(executor)
    try:
        with _blas_limit:
            yield
    finally:
        active_executor.reset(token)
        if executor:
            executor.shutdown(cancel_futures=True)


@cache
def count_cores() -> int:
    """The cores that this process may use, within its affinity and any container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


class _LazyThreadPool(Executor):
    """Created on first use, so that a run on small data does not import joblib."""

    def __init__(self, threads: int | None) -> None:
        self.threads = threads
        self.pool: Executor | None = None

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        self.pool = self.pool or ThreadPoolExecutor(self.threads or count_cores())
        return self.pool.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self.pool:
            self.pool.shutdown(wait, cancel_futures=cancel_futures)


class _BlasLimit:
    """The limit is process-wide, so the first of overlapping runs sets it and the last lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.run_count = 0
        self.stack = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.run_count:
                self.stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
            self.run_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.run_count -= 1
            if not self.run_count:
                self.stack.close()


_blas_limit = _BlasLimit()


@cache
def _get_controller() -> Any:
    import scipy.linalg  # noqa: F401 (loads the BLAS that kernels call, so that it is detected)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
