"""Child processes that compile kernels into the disk cache before a run needs them.

numba holds a global lock while it compiles, so a second core needs a second process. A child
takes one job at a time, and exits when none is pending or when the parent exits. It is only an
optimisation: whatever it has not cached, the parent compiles.
"""

import atexit
import gc
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any, NamedTuple

import numba
from numba.core import event
from numba.core.registry import cpu_target

Process = subprocess.Popen[bytes]

MAX_PROCESSES = 3
"""Each takes a second to start, so more would not end sooner."""
WAIT_EVENT = "mixsel:compile_wait"
"""The numba event that lasts while this process waits for a child."""


class Job(NamedTuple):
    """A module-level kernel and a tuple of numba types."""

    module: str
    name: str
    signature: tuple[Any, ...]

    @property
    def kernel(self) -> Any:
        return getattr(import_module(self.module), self.name)


class _JobQueue:
    def __init__(self) -> None:
        self.condition = threading.Condition()
        self.pending: list[Job] = []
        """By size of bytecode. The largest is taken first, so that the processes end together."""
        self.running: dict[Process, Job | None] = {}
        self.process_count = 0

    def submit_jobs(self, jobs: list[Job], process_count: int) -> None:
        """Queue `jobs` for at most `process_count` children."""
        with self.condition:
            self.pending += jobs
            self.pending.sort(key=lambda job: len(job.kernel.__code__.co_code))
            self.process_count = min(process_count, MAX_PROCESSES)

    def start_processes(self) -> None:
        """Called on a cache miss, so that a job which no run needs never starts a child."""
        if not sys.executable or getattr(sys, "frozen", False):  # no interpreter to start
            return
        with self.condition, suppress(OSError):
            while len(self.running) < min(self.process_count, len(self.pending)):
                process = _start_process()
                self.running[process] = None
                threading.Thread(target=self._send_jobs, args=[process], daemon=True).start()

    def claim_job(self, job: Job) -> None:
        """Cancel `job` if it is pending. While it is running, compile pending jobs or wait."""
        while True:
            with self.condition:
                if job in self.pending:
                    self.pending.remove(job)
                if job not in self.running.values():
                    return
                if not self.pending:
                    with event.trigger_event(WAIT_EVENT):
                        self.condition.wait_for(lambda: job not in self.running.values())
                    return
                other = self.pending.pop()
            other.kernel.compile(other.signature)

    def _send_jobs(self, process: Process) -> None:
        assert process.stdin
        assert process.stdout
        with process:
            while job := self._assign_job(process, is_ready=bool(process.stdout.readline())):
                with suppress(OSError):  # the child has died, so the next read finds end of file
                    process.stdin.write(pickle.dumps(tuple(job)))

    def _assign_job(self, process: Process, is_ready: bool) -> Job | None:
        with self.condition:
            self.condition.notify_all()
            del self.running[process]
            if is_ready and self.pending:
                self.running[process] = self.pending.pop()
            return self.running.get(process)

    def kill_processes(self) -> None:
        for process in list(self.running):
            process.kill()
            process.wait()


job_queue = _JobQueue()
atexit.register(job_queue.kill_processes)
if hasattr(os, "register_at_fork"):  # a fork has neither the children nor their threads
    os.register_at_fork(after_in_child=partial(_JobQueue.__init__, job_queue))


def _start_process() -> Process:
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "NUMBA_CACHE_DIR": numba.config.CACHE_DIR,
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
    )


def _serve_jobs() -> None:
    """Write a line when ready for a job. Exit at end of file, even during a compilation."""
    jobs: SimpleQueue[Job] = SimpleQueue()

    def read_jobs() -> None:
        try:
            while True:
                jobs.put(Job(*pickle.load(sys.stdin.buffer)))
        finally:
            os._exit(0)

    gc.disable()
    sys.stdout = sys.stderr  # a plugin may print
    threading.Thread(target=read_jobs, daemon=True).start()
    cpu_target.target_context.refresh()
    try:
        while os.write(1, b"\n"):
            job = jobs.get()
            job.kernel.compile(job.signature)
    finally:
        os._exit(1)


if __name__ == "__main__":
    _serve_jobs()
