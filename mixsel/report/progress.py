"""A progress bar that appears after a delay, and is erased when the work ends."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO, cast

from attrs import define, field
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from mixsel.report.formatting import escape_control_codes

if TYPE_CHECKING:
    from mixsel.plugin import Progress

DISPLAY_DELAY = 1.5
"""Seconds before the bar appears."""
_COMPILATION_TASK = ("Compiling, on this first run only", 0, None)


@define
class _ProgressState:
    task: tuple[str, int, int | None] = ("Reading", 0, None)
    compilation_depth: int = 0
    start_time: float = field(factory=time.monotonic)

    def set_task(self, task: str, completed: int, total: int | None) -> None:
        self.task = task, completed, total

    def __rich__(self) -> RenderableType:
        task, completed, total = self.task
        if self.compilation_depth:
            task, completed, total = _COMPILATION_TASK
        minutes, seconds = divmod(int(time.monotonic() - self.start_time), 60)
        count = f"{completed:,}/{total:,}  " if total else f"{completed:,}  " if completed else ""
        line = Table.grid(padding=(0, 2))
        line.add_row(
            Text(escape_control_codes(task), no_wrap=True, overflow="ellipsis"),
            ProgressBar(
                total or None, completed, width=24, complete_style="cyan", pulse_style="cyan"
            ),
            Text(f"{count}{minutes}:{seconds:02}", "dim", no_wrap=True),
        )
        return line


class _NotifyingStream:
    """A text stream that calls `before_write` before each write."""

    def __init__(self, stream: TextIO, before_write: Callable[[], None]) -> None:
        self.stream = stream
        self.before_write = before_write

    def write(self, text: str) -> int:
        if text:
            self.before_write()
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def show_progress(console: Console) -> Iterator["Progress"]:
    """Yield a callback that costs one assignment: another thread draws the bar.

    The bar is erased at the first write to standard output, which may share its terminal.
    """
    state = _ProgressState()
    live = Live(state, console=console, transient=True, refresh_per_second=8, redirect_stdout=False)
    timer = threading.Timer(DISPLAY_DELAY, live.start)

    def erase_bar() -> None:
        timer.cancel()
        timer.join()
        live.stop()

    with ExitStack() as stack:
        timer.start()
        stack.callback(erase_bar)
        stack.enter_context(redirect_stdout(cast(TextIO, _NotifyingStream(sys.stdout, erase_bar))))
        stack.enter_context(_track_compilation(state))
        yield state.set_task


@contextmanager
def _track_compilation(state: _ProgressState) -> Iterator[None]:
    from numba.core import event

    from mixsel.numerics.kernel_worker import WAIT_EVENT

    class CompilationListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            state.compilation_depth += 1

        def on_end(self, _: object) -> None:
            state.compilation_depth -= 1

    with (
        event.install_listener("numba:compile", CompilationListener()),
        event.install_listener(WAIT_EVENT, CompilationListener()),
    ):
        yield
