"""Timing, flags and Markdown output that the benchmark scripts share."""

import argparse
import sys
import time
from itertools import chain
from typing import Any, NamedTuple


class Timing(NamedTuple):
    """A call's return value, and its wall-clock and CPU seconds."""

    value: Any
    wall: float
    cpu: float

    def get_seconds(self, use_cpu):
        return self.cpu if use_cpu else self.wall


def time_call(fn, *args, **kwargs):
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    value = fn(*args, **kwargs)
    return Timing(value, time.perf_counter() - wall_start, time.process_time() - cpu_start)


def time_fastest(fn, repeats=3):
    """The minimum wall-clock seconds of `repeats` calls, after one warm-up call."""
    fn()
    return min(time_call(fn).wall for _ in range(repeats))


def get_peak_megabytes():
    """The peak resident memory of this process."""
    import resource  # POSIX only

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def make_parser(description, quick_help, has_cpu_flag=False):
    """A parser with `--quick` and, optionally, `--cpu`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help=quick_help)
    if has_cpu_flag:
        parser.add_argument("--cpu", action="store_true", help="use CPU time, on a busy machine")
    return parser


def print_table(header, rows):
    """Print a Markdown table, each row as soon as the iterable `rows` yields it."""
    for cells in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(flush=True)
