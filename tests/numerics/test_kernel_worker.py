"""Compilation in a child process. Each run is a separate process, with an empty cache."""

import os
import subprocess
import sys

import numba
import pytest

import mixsel
from mixsel.engine import context
from mixsel.execution.threads import use_threads
from mixsel.numerics import compile as compile_module
from mixsel.numerics import kernel_worker
from mixsel.numerics.compile import get_declared_signature
from support import EXAMPLES

KERNELS = """
from mixsel.numerics.compile import Vector, compile_kernel

@compile_kernel
def scale_first(values: Vector, factor: float) -> float:
    return values[0] * factor

@compile_kernel
def get_one() -> int:
    return 1
"""
SCRIPT = """
import sys, numpy
from mixsel.execution.threads import use_threads
from mixsel.numerics.compile import compile_ahead
from mixsel.numerics.kernel_worker import job_queue
from kernels import get_one, scale_first

with use_threads(1):
    compile_ahead(scale_first)
    assert not job_queue.pending
with use_threads(2), job_queue.condition:
    compile_ahead(scale_first)
    assert not job_queue.running
    get_one()  # a cache miss
    (process,) = job_queue.running
    assert job_queue.condition.wait_for(lambda: job_queue.running[process], timeout=120)
    if sys.argv[1] == "kill":
        process.kill()
value = scale_first(numpy.full(1, 3.0), 2.0)
print(value, len(scale_first.stats.cache_hits), process.wait(timeout=120) == 0)
"""


@pytest.mark.skipif(numba.config.NUMBA_DEFAULT_NUM_THREADS == 1, reason="needs two cores")
@pytest.mark.parametrize(("action", "expected"), [("wait", "6.0 1 True"), ("kill", "6.0 0 False")])
def test_parent_loads_entry_of_child_or_compiles_if_child_dies(tmp_path, action, expected):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "run.py").write_text(SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, tmp_path / "run.py", action]
    output = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (output.stdout.strip(), output.stderr) == (expected, "")


def test_read_only_cache_starts_no_process(monkeypatch):
    def raise_read_only(*_):
        raise RuntimeError("no locator available")

    monkeypatch.setattr(compile_module.VerifiedCache, "__init__", raise_read_only)
    monkeypatch.setattr(compile_module, "job_queue", None)
    kernel = compile_module.compile_kernel(lambda: 1)
    with use_threads(2):
        compile_module.compile_ahead(kernel)
    assert kernel() == 1


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", "")])
def test_no_process_starts_without_interpreter(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    monkeypatch.setattr(kernel_worker, "_start_process", pytest.fail)
    queue = kernel_worker._JobQueue()
    queue.submit_jobs([kernel_worker.Job(compile_module.__name__, "get_declared_signature", ())], 1)
    queue.start_processes()
    assert not queue.running


def test_listed_kernels_are_called_with_declared_signatures(monkeypatch):
    kernels = set()
    monkeypatch.setattr(context, "compile_ahead", lambda *listed: kernels.update(listed))
    mixsel.select(EXAMPLES / "penguins.csv", k="2:3")
    assert kernels
    for kernel in kernels:
        assert get_declared_signature(kernel) in kernel.signatures, kernel
