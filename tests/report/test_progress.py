"""The progress bar."""

import io
import threading

import pytest
from numba.core import event

from mixsel.report import progress
from mixsel.report.renderers.terminal import make_console


class WaitableBuffer(io.StringIO):
    """A text buffer on which a test can wait for output from another thread."""

    def __init__(self):
        super().__init__()
        self.condition = threading.Condition()

    def write(self, text):
        with self.condition:
            self.condition.notify_all()
            return super().write(text)

    def wait_for_text(self, text):
        with self.condition:
            return self.condition.wait_for(lambda: text in self.getvalue(), timeout=30)


@pytest.fixture
def console(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    return make_console(file=WaitableBuffer(), force_terminal=True, width=80)


def test_no_output_before_delay(console, monkeypatch):
    monkeypatch.setattr(progress, "DISPLAY_DELAY", 600)
    with progress.show_progress(console) as update:
        update("Fitting", 1, 2)
    assert console.file.getvalue() == ""


def test_task_and_compilation_are_shown(console, monkeypatch):
    monkeypatch.setattr(progress, "DISPLAY_DELAY", 0)
    with progress.show_progress(console) as update:
        update("Fitting [each] k", 3, 12)
        assert console.file.wait_for_text("Fitting [each] k")
        assert console.file.wait_for_text("3/12")
        with event.trigger_event("numba:compile"):
            assert console.file.wait_for_text("Compiling")
    assert "\x1b[?25h" in console.file.getvalue()  # the cursor is restored


def test_bar_is_erased_before_standard_output(console, monkeypatch):
    monkeypatch.setattr(progress, "DISPLAY_DELAY", 0)
    monkeypatch.setattr("sys.stdout", console.file)
    with progress.show_progress(console):
        assert console.file.wait_for_text("Reading")
        print("report")
    assert console.file.getvalue().endswith("\x1b[2Kreport\n")
