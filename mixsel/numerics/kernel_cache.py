"""A disk cache of compiled kernels in which a stale or corrupt entry is a cache miss.

numba's own cache checks only the kernel's file, and passes whatever it reads to LLVM, which aborts
on corrupt input. Here an entry's name is a digest of everything that was compiled into it, and its
content has a checksum. There is no index file for concurrent processes to disagree about.
"""

import hashlib
import inspect
import os
import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from mixsel.model.block import active_executor
from mixsel.numerics.kernel_worker import Job, job_queue

CHECKSUM_SIZE = 32
COMPILER_PATHS = [Path(__file__).with_name(name) for name in ("compile.py", "kernel_pipeline.py")]
VERSIONED_PACKAGES = {package.__name__: package.__version__ for package in (llvmlite, numba, np)}


class VerifiedCache(FunctionCache):  # type: ignore[misc]
    """Raises RuntimeError if no cache directory is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _EntryStore(function, Path(self.cache_path), self._impl.filename_base)

    def has_entry(self, signature: Any) -> bool:
        key = self._index_key(signature, cpu_target.target_context.codegen())
        return self._cache_file.get_path(key).exists()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike numba's, does not import the compiler's registries, which loading never uses."""
        job_queue.claim_job(Job(self._py_func.__module__, self._py_func.__name__, signature))
        rtsys.initialize(context)
        compiled = self._load_overload(signature, context)
        if compiled is None and active_executor.get():
            job_queue.start_processes()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A signal during code generation is handled in the ctypes callback that stores the code.
        # ctypes discards the exception, so it is raised again here.
        if not compiled.library._compiled:
            raise KeyboardInterrupt
        with suppress(OSError):  # a full disk only costs a compilation next time
            super().save_overload(signature, compiled)


class _EntryStore:
    """Implements the interface of numba's `IndexDataCacheFile`."""

    def __init__(self, function: Callable[..., Any], directory: Path, prefix: str) -> None:
        self.function = function
        self.directory = directory
        self.prefix = prefix

    def load(self, key: Any) -> Any:
        path = self.get_path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        payload = content[CHECKSUM_SIZE:]
        is_intact = content[:CHECKSUM_SIZE] == _compute_checksum(path, payload)
        return pickle.loads(payload) if is_intact else None

    def save(self, key: Any, entry: Any) -> None:
        path = self.get_path(key)
        payload = dumps(entry)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
            os.replace(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def get_path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((key, VERSIONED_PACKAGES, numba.config.OPT)).encode())
        dependencies = dict.fromkeys(_iter_dependencies(self.function, set()))
        for dependency in (*COMPILER_PATHS, *dependencies):
            digest.update(dependency.read_bytes() if isinstance(dependency, Path) else dependency)
        return self.directory / f"{self.prefix}.{digest.hexdigest()[:24]}.nbc"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _iter_dependencies(function: Any, visited: set[Any]) -> Iterator[Path | bytes]:
    """The source files of `function` and its callees, and the global constants that they read."""
    visited.add(function)
    yield Path(function.__code__.co_filename)
    names = list(_iter_global_names(function.__code__))
    modules = filter(inspect.ismodule, map(function.__globals__.get, names))
    namespaces = [vars(module) for module in modules if module.__name__ not in VERSIONED_PACKAGES]
    for namespace in (function.__globals__, *namespaces):
        for value in map(namespace.get, names):
            callee = inspect.unwrap(value) if callable(value) else None
            if isinstance(value, int | float | str | tuple | np.ndarray | np.generic):
                yield value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
            elif inspect.isfunction(callee) and callee not in visited:
                yield from _iter_dependencies(callee, visited)


def _iter_global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)
