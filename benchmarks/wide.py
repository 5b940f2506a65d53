"""Accuracy, speed and memory on wide tables.

The real tables are read from the directory MIXSEL_DATA. The peer is 50 principal components and a
scikit-learn BIC sweep over four covariance types and k = 1..12. With --scanpy, only the largest
simulated table is measured, against scanpy.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from harness import get_peak_megabytes, make_parser, print_table, time_call

TABLES = (
    "digits", "mnist_pca50", "mnist_raw", "embed_agnews", "golub", "srbct", "nir_textile",
    "colon_alon",
)  # fmt: skip
SHAPES = {
    "100,000 x 384": (100_000, 384),
    "300 x 1,000": (300, 1000),
    "100 x 50,000": (100, 50_000),
}
CHUNK_ROWS = 2000


def make_rows(n, d, k, factor_count, seed=0):
    """Normal groups that share factors of decreasing variance; float32 if the rows are many."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k
    centres = rng.normal(size=(k, d)) / 2
    loadings = rng.normal(size=(factor_count, d)) / np.sqrt(np.arange(1, factor_count + 1))[:, None]
    rows = rng.standard_normal((n, d), dtype=np.float32 if n > 10_000 else np.float64)
    size = min(CHUNK_ROWS, 1 + 10**6 // d)
    for start in range(0, n, size):
        chunk = labels[start : start + size]
        factors = 0.3 * rng.normal(size=(len(chunk), factor_count))
        rows[start : start + size] += centres[chunk] + factors @ loadings
    return rows, labels


def select_labels(rows, procedure="auto", **reading):
    import mixsel

    return mixsel.select(rows, procedure, **reading).labels


def run_peer(rows):
    from sklearn.decomposition import PCA

    from peers import run_sklearn_sweep

    return run_sklearn_sweep(PCA(min(50, len(rows)), random_state=0).fit_transform(rows), 12)[1]


def run_scanpy(rows):
    import scanpy

    data = scanpy.AnnData(rows)
    scanpy.pp.pca(data, 50)
    scanpy.pp.neighbors(data)
    scanpy.tl.leiden(data, flavor="igraph", n_iterations=2)
    return data.obs["leiden"].cat.codes.to_numpy()


def format_score(truth, labels):
    from sklearn.metrics import adjusted_rand_score

    score = adjusted_rand_score(truth, labels)
    return score, f"{score:.2f} ({len(np.unique(labels))})"


def iter_real_rows(names, procedures, use_cpu):
    from peers import load_real_table

    scores = []
    for name in names:
        rows, truth = load_real_table(name)
        methods = [partial(select_labels, procedure=procedure) for procedure in procedures]
        path = Path(os.environ["MIXSEL_DATA"], "real", f"{name}.csv.gz")
        file_labels = select_labels(path, exclude="label")  # also loads the compiled kernels
        timings = [time_call(method, rows) for method in (*methods, run_peer)]
        labelings = [file_labels, *(timing.value for timing in timings)]
        values, texts = zip(*(format_score(truth, labels) for labels in labelings), strict=True)
        scores.append(values)
        seconds = timings[0].get_seconds(use_cpu)
        yield name, *texts, f"{seconds:.2f}", f"{timings[-1].get_seconds(use_cpu) / seconds:.1f}"
    yield "Mean", *(f"{mean:.2f}" for mean in np.mean(scores, axis=0)), "", ""


def iter_null_rows(repeats):
    """How often one population is reported as one cluster."""
    for n, d, factor_count in ((100, 5000, 0), (5000, 500, 0), (60, 2000, 4), (1000, 300, 20)):
        tables = (make_rows(n, d, 1, factor_count, seed)[0] for seed in range(repeats))
        count = sum(select_labels(rows).max() == 0 for rows in tables)
        yield f"{n:,} x {d:,}, {factor_count} factors", f"{count} of {repeats}"


def measure_shape(shape, peer, use_cpu):
    """Print one row. It runs in its own process, since peak memory never falls."""
    n, d = SHAPES[shape]
    method = run_scanpy if peer else select_labels
    method(make_rows(10_000 if peer else 300, 64, 3, 20)[0])
    rows, truth = make_rows(n, d, 12 if n > 1000 else 3, 60 if n > 1000 else 2)
    timing = time_call(method, rows)
    peak = get_peak_megabytes()
    limit = 3 * rows.nbytes / 1e6 + 300
    seconds = timing.get_seconds(use_cpu)
    print(
        format_score(truth, timing.value)[1],
        f"{seconds:.1f}",
        f"{peak:.0f}",
        f"{limit:.0f}",
        sep="\t",
    )


def iter_shape_rows(shapes, scanpy_python, use_cpu):
    runs = [(shape, "mixsel", sys.executable) for shape in shapes]
    if scanpy_python:
        runs.append((next(iter(SHAPES)), "scanpy", scanpy_python))
    for shape, method, python in runs:
        flags = ["--shape", shape]
        if method == "scanpy":
            flags.append("--peer")
        if use_cpu:
            flags.append("--cpu")
        output = subprocess.run(
            [python, __file__, *flags], check=True, capture_output=True, text=True
        )
        yield shape, method, *output.stdout.strip().split("\t")


def main():
    parser = make_parser(__doc__, "only the small tables", has_cpu_flag=True)
    parser.add_argument("--procedures", default="auto", help="comma-separated; the first is timed")
    parser.add_argument("--scanpy", metavar="PYTHON", help="an interpreter that has scanpy")
    parser.add_argument("--shape", choices=SHAPES, help="measure only this simulated table")
    parser.add_argument("--peer", action="store_true", help="with --shape, measure scanpy")
    arguments = parser.parse_args()
    if arguments.shape:
        measure_shape(arguments.shape, arguments.peer, arguments.cpu)
        return
    # These come first, since a child process inherits the peak memory of its parent.
    shapes = list(SHAPES)[1:2] if arguments.quick else list(SHAPES)
    if arguments.scanpy:
        shapes = list(SHAPES)[:1]
    header = ["Table", "Method", "Adjusted Rand index (k)", "Seconds", "Peak MB", "Limit MB"]
    print_table(header, iter_shape_rows(shapes, arguments.scanpy, arguments.cpu))
    if arguments.scanpy:
        return
    if "MIXSEL_DATA" in os.environ:
        procedures = arguments.procedures.split(",")
        header = [
            "Adjusted Rand index (k)",
            "auto, file",
            *procedures,
            "Peer",
            "Seconds",
            "Speed-up",
        ]
        names = TABLES[4:] if arguments.quick else TABLES
        print_table(header, iter_real_rows(names, procedures, arguments.cpu))
    print_table(["One population", "One cluster"], iter_null_rows(2 if arguments.quick else 3))


if __name__ == "__main__":
    main()
