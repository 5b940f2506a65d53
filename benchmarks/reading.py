"""The time to read a clean CSV file, against polars' read_csv, at three sizes.

python benchmarks/reading.py [--rows 1000000] [--columns 5] [--quick]
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from harness import get_peak_megabytes, make_parser, print_table, time_fastest
from mixsel.io.tables import read_table


def write_csv(path, shape):
    pl.DataFrame(np.random.default_rng(0).normal(size=shape).round(6)).write_csv(path)


def measure_reads(path, warm_up_path):
    """Seconds for polars, for polars with conversion to an array, and for mixsel; mixsel's MB."""
    read_table(warm_up_path)  # excludes imports and thread pools from the measurement
    baseline = get_peak_megabytes()
    read_table(path)
    megabytes = get_peak_megabytes() - baseline
    return (
        time_fastest(lambda: pl.read_csv(path), 5),
        time_fastest(lambda: pl.read_csv(path).to_numpy(order="c"), 5),
        time_fastest(lambda: read_table(path), 5),
        megabytes,
    )


def compare_readers(row_count, column_count):
    # Each task gets a new process, because a process's peak memory never decreases.
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as directory, pool:
        path = Path(directory, "table.csv")
        warm_up_path = Path(directory, "warm-up.csv")
        write_csv(warm_up_path, (20_000, column_count))
        for n in (row_count // 10, row_count, row_count * 10):
            pool.submit(write_csv, path, (n, column_count)).result()
            *durations, megabytes = pool.submit(measure_reads, path, warm_up_path).result()
            cells = [f"{seconds * 1000:.0f} ms" for seconds in durations]
            yield f"{n:,}", *cells, f"{durations[2] / durations[0]:.2f}", f"{megabytes:.0f} MB"


if __name__ == "__main__":
    parser = make_parser(__doc__, "the same as --rows 20000")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=5)
    flags = parser.parse_args()
    header = ["Rows", "read_csv", "to an array", "mixsel", "mixsel / read_csv", "Memory"]
    print_table(header, compare_readers(20_000 if flags.quick else flags.rows, flags.columns))
