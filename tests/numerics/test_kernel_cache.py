"""A stale or corrupt cache entry is a cache miss."""

import os
import subprocess
import sys

import pytest
from numba.core.registry import cpu_target

from mixsel.numerics.compile import compile_kernel

KERNEL = """
from mixsel.numerics.compile import compile_kernel
from callee import add_offset
from constants import FACTOR

@compile_kernel
def compute_value(x):
    return add_offset(x) * FACTOR

print(compute_value(1.0), len(compute_value.stats.cache_hits))
"""
CALLEE = """
from mixsel.numerics.compile import compile_helper

@compile_helper
def add_offset(x):
    return x + {offset}
"""


def run_kernel(directory, offset=1, factor=10):
    """The kernel's value, and whether it came from the cache."""
    (directory / "callee.py").write_text(CALLEE.format(offset=offset))
    (directory / "constants.py").write_text(f"FACTOR = {factor}")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
    command = [sys.executable, "-B", str(directory / "kernel.py")]
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    value, hit_count = output.stdout.split()
    return float(value), hit_count == "1"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    assert run_kernel(tmp_path) == (20, False)
    return tmp_path


def test_change_in_another_file_invalidates_entry(directory):
    assert run_kernel(directory) == (20, True)
    assert run_kernel(directory, offset=2) == (30, False)
    assert run_kernel(directory, factor=20) == (40, False)


def test_corrupt_entry_is_recompiled_and_replaced(directory):
    (path,) = directory.rglob("*.nbc")
    content = path.read_bytes()
    start = content.index(b"\x7fELF") if b"\x7fELF" in content else len(content) // 2
    for corrupt in (content[:start] + bytes(64) + content[start + 64 :], content[:100]):
        path.write_bytes(corrupt)
        assert run_kernel(directory) == (20, False)
    assert run_kernel(directory) == (20, True)


def test_interrupt_during_code_generation_is_raised(monkeypatch):
    kernel = compile_kernel(lambda: 1)
    monkeypatch.setattr(kernel._cache, "load_overload", lambda *_: None)
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)

    def interrupt_callback(frame, event, _):
        if frame.f_code.co_name == "_raw_object_cache_notify":  # called by LLVM, through ctypes
            raise KeyboardInterrupt

    cpu_target.target_context.refresh()  # generates code of its own
    previous_trace = sys.gettrace()
    sys.settrace(interrupt_callback)
    try:
        with pytest.raises(KeyboardInterrupt):
            kernel()
    finally:
        sys.settrace(previous_trace)
    assert kernel() == 1
