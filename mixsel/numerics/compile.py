"""Decorators that compile numerical loops with numba."""

from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from typing import Annotated, Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from mixsel.model import Array
from mixsel.model.block import active_executor
from mixsel.numerics.kernel_cache import VerifiedCache
from mixsel.numerics.kernel_pipeline import KernelCompiler, ScalarKernelCompiler
from mixsel.numerics.kernel_worker import Job, job_queue

F = TypeVar("F", bound=Callable[..., Any])

# Annotations that give `compile_ahead` a kernel's signature.
Vector = Annotated[Array, numba.float64[::1]]
Matrix = Annotated[Array, numba.float64[:, ::1]]
Tensor = Annotated[Array, numba.float64[:, :, ::1]]

# Reordered sums let loops use vector instructions; infinities and NaN keep their meaning.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
    "pipeline_class": KernelCompiler,
}
_requested_kernels: set[Any] = set()


def compile_kernel(function: F, **options: Any) -> F:
    """Compile on first use, and cache on disk if a cache directory is writable."""
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    with suppress(RuntimeError):
        dispatcher._cache = VerifiedCache(function)
    return cast(F, dispatcher)


def compile_scalar_kernel(function: F) -> F:
    """For a kernel whose loops are short: without vectorisation it compiles in 30% less time."""
    return compile_kernel(function, pipeline_class=ScalarKernelCompiler)


def compile_helper(function: F) -> F:
    """Compile a function that only kernels call, which is faster than compiling a kernel."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def compile_inlined_helper(function: F) -> F:
    """A helper that is always inlined, so that the loop around its call can vectorise."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def compile_inlined_callback(function: F) -> F:
    """Inline before type inference. That resolves callbacks, so that the kernel can be cached."""
    return cast(F, numba.njit(inline="always")(function))


def make_jitable(function: F) -> F:
    """Keep a function plain Python, and compile it only for the kernels that call it."""
    return cast(F, register_jitable(pipeline_class=KernelCompiler, no_cfunc_wrapper=True)(function))


def compile_ahead(*kernels: Any) -> None:
    """Start compiling, in child processes, those of `kernels` that are not cached.

    Each parameter must be annotated as bool, int, float or `Annotated[..., numba type]`.
    Does nothing if the run has one thread or no cache directory is writable.
    """
    if executor := active_executor.get():
        core_count = numba.config.NUMBA_DEFAULT_NUM_THREADS
        process_count = min(getattr(executor, "threads", None) or core_count, core_count) - 1
        if process_count and (jobs := list(filter(None, map(_create_job, kernels)))):
            job_queue.submit_jobs(jobs, process_count)


def _create_job(kernel: Any) -> Job | None:
    """None if `kernel` cannot be cached, is cached, or has been requested before."""
    cache = getattr(kernel, "_cache", None)
    if not isinstance(cache, VerifiedCache) or kernel in _requested_kernels:
        return None
    _requested_kernels.add(kernel)
    job = Job(kernel.__module__, kernel.__name__, get_declared_signature(kernel))
    return None if cache.has_entry(job.signature) else job


def get_declared_signature(kernel: Any) -> tuple[Any, ...]:
    """The numba types of the parameters of `kernel`, from their annotations."""
    annotations = [
        parameter.annotation for parameter in signature(kernel.py_func).parameters.values()
    ]
    return tuple(
        numba.typeof(annotation())
        if annotation in (bool, int, float)
        else annotation.__metadata__[0]
        for annotation in annotations
    )
