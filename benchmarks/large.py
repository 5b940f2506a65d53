"""A streamed fit of Parquet files much larger than its memory: the result and each pass's cost.

python benchmarks/large.py [--rows 20000000] [--quick]

The files, 64 bytes a row, go to a temporary directory. Each measurement runs in a new process.
"""

import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness import get_peak_megabytes, make_parser, print_table, time_call

COLUMN_COUNT = 8
ROWS_PER_FILE = 1_000_000
WARM_UP_ROWS = 90_000
PROPORTIONS = (0.35, 0.25, 0.2, 0.12, 0.078, 0.002)
EXTRAPOLATED_ROWS = 10**9
EXTRAPOLATED_WORKERS = 50


class PassCost(NamedTuple):
    wall: float
    cpu: float
    task_bytes: int
    result_bytes: int


class FitCost(NamedTuple):
    k: int
    rows_used: int
    wall: float
    cpu: float
    megabytes: float
    shard_count: int
    passes: list[PassCost]


def write_files(directory, row_count):
    """Six normal clusters with different covariances, sorted so that no file has them all."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    shape = len(PROPORTIONS), COLUMN_COUNT
    centres = rng.normal(scale=3, size=shape)
    roots = np.eye(COLUMN_COUNT) + rng.normal(scale=0.2, size=(*shape, COLUMN_COUNT))
    directory.mkdir()
    for start in range(0, row_count, ROWS_PER_FILE):
        indices = np.arange(start, min(start + ROWS_PER_FILE, row_count))
        labels = np.cumsum(PROPORTIONS).searchsorted((indices + 0.5) / row_count)
        values = rng.normal(size=(len(indices), COLUMN_COUNT))
        for j in np.unique(labels):
            values[labels == j] = values[labels == j] @ roots[j] + centres[j]
        table = pa.table({f"v{j}": column for j, column in enumerate(values.T)})
        pq.write_table(table, directory / f"part-{start // ROWS_PER_FILE}.parquet")


def measure_reads(directory):
    """Wall and CPU seconds of one read from the page cache on all cores: the median of three."""
    import polars as pl
    import pyarrow.parquet as pq

    def decode_file(path):
        file = pq.ParquetFile(path, buffer_size=2**18, pre_buffer=False)
        for _ in file.iter_batches(2**17, use_threads=False):
            pass

    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        readers = {
            "`pyarrow.parquet.read_table`": lambda: pq.read_table(directory).num_rows,
            "`polars.read_parquet`": lambda: pl.read_parquet(directory).height,
            "decoding and discarding each batch": lambda: list(
                pool.map(decode_file, directory.iterdir())
            ),
        }
        runs = {name: [time_call(read)[1:] for _ in range(3)] for name, read in readers.items()}
    return {name: tuple(np.median(times, axis=0)) for name, times in runs.items()}


def load_kernels(warm_up_directory):
    import mixsel

    mixsel.select(warm_up_directory, k=range(1, 4), stream=True)


def measure_fit(directory, warm_up_directory):
    import mixsel
    from mixsel.execution.serialisation import serialise_function
    from mixsel.io.sources.stream import Stream

    load_kernels(warm_up_directory)
    reduce_tables = Stream.reduce_tables
    calls = []

    def record_pass(stream, fn, merge, **options):
        timing = time_call(reduce_tables, stream, fn, merge, **options)
        calls.append((timing, (stream.reader, fn)))
        return timing.value

    Stream.reduce_tables = record_pass
    result, wall, cpu = time_call(mixsel.select, directory, stream=True)
    megabytes = get_peak_megabytes()
    passes = [
        PassCost(*times, len(serialise_function(task)), len(pickle.dumps(value)))
        for (value, *times), task in calls
    ]
    shard_count = len(result.source.shards)
    return FitCost(
        result.n_clusters, result.data.rows_used, wall, cpu, megabytes, shard_count, passes
    )


def measure_dask_fit(directory, warm_up_directory):
    """The number of clusters and the wall seconds, with two single-threaded worker processes."""
    from distributed import Client, LocalCluster

    import mixsel

    cluster = LocalCluster(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=60,
        scheduler_kwargs={"dashboard": False},
        n_workers=2,
        threads_per_worker=1,
    )
    with cluster, Client(cluster) as client:
        client.run(load_kernels, warm_up_directory)
        mixsel.select(warm_up_directory, k=2, scheduler=client)
        timing = time_call(mixsel.select, directory, scheduler=client)
    return timing.value.n_clusters, timing.wall


def run_in_process(fn, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(fn, *args).result()


def print_fits(fits, dask_k, dask_wall):
    rows = [
        [
            f"{n:,}",
            f.k,
            f"{f.rows_used:,}",
            f"{f.megabytes:.0f} MB",
            f"{f.wall:.1f}",
            f"{f.cpu:.1f}",
        ]
        for n, f in fits.items()
    ]
    rows.append([f"{max(fits):,}, on two Dask workers", dask_k, "", "", f"{dask_wall:.1f}", ""])
    header = ["Rows", "Clusters found, of 6", "Rows used", "Peak memory", "Seconds", "CPU seconds"]
    print_table(header, rows)


def print_reads(fit, reads):
    header = ["One read of the files by", "Seconds", "The fit, in reads", "The same, by CPU time"]
    rows = (
        [name, f"{wall:.2f}", f"{fit.wall / wall:.1f}", f"{fit.cpu / cpu:.1f}"]
        for name, (wall, cpu) in reads.items()
    )
    print_table(header, rows)


def print_passes(fit, row_count, byte_count):
    header = ["Pass", "Million rows a second", "For each core", "Read"]
    rows = (
        [
            f"EM {i}" if i else "Sample",
            *(f"{row_count / seconds / 1e6:.1f}" for seconds in (cost.wall, cost.cpu)),
            f"{byte_count / 1e6:,.0f} MB",
            *(f"{size / 1e3:,.1f} kB" for size in (cost.task_bytes, cost.result_bytes)),
        ]
        for i, cost in enumerate(fit.passes)
    )
    print_table([*header, "Sent to a worker", "Sent by a task"], rows)
    factor = EXTRAPOLATED_ROWS / row_count
    pass_cpu = sum(cost.cpu for cost in fit.passes)
    read_rate = np.mean([byte_count / cost.cpu for cost in fit.passes])
    task_count = fit.shard_count * factor
    result_bytes = task_count * sum(cost.result_bytes for cost in fit.passes)
    print(
        f"Estimate, not measured: a billion such rows on {EXTRAPOLATED_WORKERS} workers of one "
        f"core take {pass_cpu * factor / EXTRAPOLATED_WORKERS:.0f} s for the {len(fit.passes)} "
        f"passes and {fit.cpu - pass_cpu:.0f} s for the search, if storage gives each worker "
        f"{read_rate / 1e6:.0f} MB a second. At 100 MB a second the passes take "
        f"{len(fit.passes) * byte_count * factor / EXTRAPOLATED_WORKERS / 1e8:.0f} s. The "
        f"{task_count:,.0f} tasks of each pass send {result_bytes / 1e9:.1f} GB in all."
    )


def main():
    parser = make_parser(__doc__, "a smoke run on 400,000 rows")
    parser.add_argument("--rows", type=int, default=20_000_000)
    flags = parser.parse_args()
    row_count = 400_000 if flags.quick else flags.rows
    sizes = row_count // 4, row_count
    with tempfile.TemporaryDirectory() as root:
        directories = {n: Path(root, str(n)) for n in (WARM_UP_ROWS, *sizes)}
        for n, directory in directories.items():
            run_in_process(write_files, directory, n)
        warm_up = directories[WARM_UP_ROWS]
        largest = directories[row_count]
        run_in_process(load_kernels, warm_up)  # compilation would inflate the peak memory
        fits = {n: run_in_process(measure_fit, directories[n], warm_up) for n in sizes}
        reads = run_in_process(measure_reads, largest)
        print_fits(fits, *run_in_process(measure_dask_fit, largest, warm_up))
        print_reads(fits[row_count], reads)
        byte_count = sum(path.stat().st_size for path in largest.iterdir())
        print_passes(fits[row_count], row_count, byte_count)


if __name__ == "__main__":
    main()
