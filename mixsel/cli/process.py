"""Process-wide settings, which are applied only when mixsel is the main program."""

import atexit
import gc
import io
import os
import signal
import socket
import sys
import threading
import time
import warnings
from functools import cache
from typing import Any, NoReturn

from mixsel.report.formatting import escape_control_codes

ERASE_LINE = b"\r\x1b[2K"
SHOW_CURSOR = b"\x1b[?25h"
HANDLED_SIGNALS = (signal.SIGINT, signal.SIGTERM)
UNWIND_TIMEOUT = 0.5
"""Seconds that the main thread has to handle a KeyboardInterrupt."""

interrupt_exit_codes: list[int] = []
"""The exit code, 128 + the signal's number, of each SIGINT or SIGTERM received.

Compiled code converts a KeyboardInterrupt to other errors, or drops it, so the cause is recorded.
"""


def configure_process() -> None:
    """Set up garbage collection, warnings, standard output and signal handlers."""
    # Cycle collection over the libraries' objects, on import and at exit, would take a third of
    # a small fit's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {escape_control_codes(message)}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for names that the encoding cannot represent
    for signal_number in HANDLED_SIGNALS:
        signal.signal(signal_number, _handle_signal)
    _start_watchdog()
    sys.unraisablehook = _handle_unraisable


def _handle_signal(signal_number: int, _: object) -> NoReturn:
    interrupt_exit_codes.append(128 + signal_number)
    raise KeyboardInterrupt


def _handle_unraisable(error: Any) -> None:
    """Exit at once on an interrupt inside a callback from C, from which it cannot propagate."""
    if not interrupt_exit_codes:
        sys.__unraisablehook__(error)
        return
    _exit_process(interrupt_exit_codes[0])


def _start_watchdog() -> None:
    """Exit `UNWIND_TIMEOUT` after a signal, if compiled code or a worker thread delays the exit.

    Python runs a handler only between bytecodes, but writes to the wakeup socket at once.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    if hasattr(os, "register_at_fork"):  # a signal to a fork must not end this process
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def wait_for_signal() -> None:
        while (signal_number := ord(reader.recv(1))) not in HANDLED_SIGNALS:
            pass
        time.sleep(UNWIND_TIMEOUT)
        _exit_process(128 + signal_number)

    threading.Thread(target=wait_for_signal, daemon=True).start()


@cache
def report_interrupt() -> None:
    """Print the message, once."""
    os.write(2, b"\nInterrupted.\n")


def _exit_process(exit_code: int) -> NoReturn:
    try:
        writers = sys.modules.get("mixsel.io.writers.files")
        for path in list(writers.temporary_paths if writers else ()):
            path.unlink(missing_ok=True)
        if os.isatty(2):
            os.write(2, ERASE_LINE + SHOW_CURSOR)
        report_interrupt()
    finally:
        os._exit(exit_code)
