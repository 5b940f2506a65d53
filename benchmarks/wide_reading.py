"""CPU time and peak memory of reading wide inputs, each in a new process.

python benchmarks/wide_reading.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

SHAPES = {
    "columns.npy": (100, 50_000),
    "columns.csv": (100, 50_000),
    "columns.parquet": (100, 50_000),
    "vectors.npy": (100_000, 384),
    "vectors.parquet": (100_000, 384),
}


def write_input(path: Path) -> None:
    values = np.random.default_rng(0).standard_normal(SHAPES[path.name], dtype=np.float32)
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.stem == "vectors":
        pl.DataFrame({"embedding": values}).write_parquet(path)
    elif path.suffix == ".csv":
        pl.DataFrame(values).write_csv(path, float_precision=4)
    else:
        pl.DataFrame(values).write_parquet(path)


def measure_reading(path: Path) -> None:
    from mixsel.io.tables import read_table

    read_table({"x": [0.5, 1.5, 4.5]})  # imports are not timed
    start = time.process_time()
    row_count, column_count = read_table(path).values.shape
    seconds = time.process_time() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{path.name:16} {row_count:7} x {column_count:<6} {seconds:6.2f} s {megabytes:6.0f} MB")


def main() -> None:
    if len(sys.argv) == 3:
        {"write": write_input, "read": measure_reading}[sys.argv[1]](Path(sys.argv[2]))
        return
    with tempfile.TemporaryDirectory() as directory:
        for name in SHAPES:
            for action in ("write", "read"):
                subprocess.run(
                    [sys.executable, __file__, action, Path(directory, name)], check=True
                )


if __name__ == "__main__":
    main()
