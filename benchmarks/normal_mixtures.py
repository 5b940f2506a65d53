"""The speed of lpa and the bootstrap beside mclust, of missing values, and of a first run."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

import mixsel
from harness import make_parser, print_table, time_call
from speed import make_normal_rows

FAMILIES = ["EEI", "VVI", "EEE", "VVV"]
R_PROLOGUE = """suppressMessages(library(mclust)); set.seed(0)
x <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
invisible(Mclust(x[1:30, 1], G = 1:2, verbose = FALSE))
"""
R_SWEEP = """models <- c("EEI", "VVI", "EEE", "VVV")
times <- system.time(fit <- Mclust(x, 1:9, models, verbose = FALSE))
cat(times[c(3, 1)], fit$BIC)"""
R_BOOTSTRAP = """fit <- Mclust(x, {k}, "{family}", verbose = FALSE)
cat(system.time(MclustBootstrap(fit, {count}, verbose = FALSE))[c(3, 1)])"""


def run_mclust_script(script, rows, flags):
    """The seconds that `script` reports, and the other numbers that it prints."""
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "fit.R"), Path(directory, "rows.csv")
        paths[0].write_text(R_PROLOGUE + script)
        np.savetxt(paths[1], rows, delimiter=",")
        output = subprocess.check_output([os.environ.get("RSCRIPT", "Rscript"), *paths], text=True)
    numbers = np.array(output.replace("NA", "nan").split(), dtype=float)
    return numbers[int(flags.cpu)], numbers[2:]


def time_best(flags, fn, *args, repeats=2, **kwargs):
    """The value of `fn`, and its minimum seconds. The first call of several is the warm-up."""
    threads = 1 if flags.cpu else None
    timings = [time_call(fn, *args, threads=threads, **kwargs) for _ in range(repeats)]
    return timings[0].value, min(timing.get_seconds(flags.cpu) for timing in timings)


def time_lpa(flags):
    def iter_rows():
        for n, d, k in ((500, 5, 3), (2000, 3, 5), (8000, 8, 3), (40_000, 5, 5)):
            rows = make_normal_rows(n * (20 if n == 500 and flags.quick else 1), d, k, 2.0)
            repeats = 2 if n < 10_000 else 1
            result, seconds = time_best(flags, mixsel.select, rows, "lpa", k="1:9", repeats=repeats)
            peer_seconds, peer_scores = run_mclust_script(R_SWEEP, rows, flags)
            peer_scores = -peer_scores.reshape(len(FAMILIES), -1)
            scores = np.full(peer_scores.shape, np.inf)
            for step in filter(lambda step: step.ok, result.path):
                scores[FAMILIES.index(step.family), step.n_components - 1] = step.criteria["bic"]
            gains = (peer_scores - scores) / 2
            counts = (gains > 0.1).sum(), (abs(gains) <= 0.1).sum(), (gains < -0.1).sum()
            best_gain = (np.nanmin(peer_scores) - scores.min()) / 2
            ratio = peer_seconds / seconds
            yield (
                f"{len(rows):,} x {d}",
                f"{seconds:.2f}",
                f"{ratio:.1f}",
                f"{best_gain:+.2f}",
                *counts,
            )

    header = ["`lpa`, k = 1 to 9", "Seconds", "Mclust", "Gain in log L, selected"]
    print_table([*header, "Maxima higher", "Equal", "Lower"], iter_rows())


def time_missing_values(flags):
    def iter_rows():
        for n, k, spread in ((1000, 3, 1.5), (5000, 5, 1.0), (20_000, 3, 0.8)):
            rows = make_normal_rows(n, 20, k, spread)
            incomplete = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
            runs = [time_best(flags, mixsel.select, table) for table in (rows, incomplete)]
            ratio = f"{runs[0][1] / runs[1][1]:.2f}"
            yield f"{len(rows):,} x 20, {k} clusters", ratio, *(run[0].n_clusters for run in runs)

    header = ["`auto`, 10% missing", "The complete table", "k, complete", "k, incomplete"]
    print_table(header, iter_rows())


def time_bootstrap(flags):
    count = 49 if flags.quick else 999
    cases = [
        ("iris", load_iris().data, "VVV", 2),
        ("iris", load_iris().data, "VEV", 3),
        ("simulated", make_normal_rows(1000, 4, 3, 1.5), "EEE", 3),
        ("simulated", make_normal_rows(5000, 6, 4, 1.5), "VVV", 4),
    ]

    def iter_rows():
        for name, rows, family, k in cases:
            result = mixsel.select(
                rows, "lpa", k=k, options={"families": [family], "scale": "none"}
            )
            seconds = time_best(flags, result.bootstrap, count, test=False)[1]
            script = R_BOOTSTRAP.format(k=k, family=family, count=count)
            ratio = run_mclust_script(script, rows, flags)[0] / seconds
            label = f"{name}, {len(rows):,} x {rows.shape[1]}, {family}, k = {k}"
            yield label, f"{seconds:.2f}", f"{ratio:.1f}"

    print_table(
        [f"Errors and stability, {count} resamples", "Seconds", "MclustBootstrap"], iter_rows()
    )


def time_first_runs(_flags):
    """Each command starts with an empty kernel cache. The times are wall-clock."""
    run_python = partial(subprocess.run, check=True, capture_output=True)
    import_command = [sys.executable, "-c", "import sklearn.mixture"]
    baseline = min(time_call(run_python, import_command).wall for _ in range(3))
    complete = load_iris().data
    incomplete = np.where(np.random.default_rng(0).random(complete.shape) < 0.05, np.nan, complete)

    def iter_rows():
        for name, rows in (("iris", complete), ("iris with missing values", incomplete)):
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "rows.csv")
                np.savetxt(path, rows, "%.1f", ",", header="a,b,c,d", comments="")
                command = [sys.executable, "-m", "mixsel", "fit", path, "-p", "lpa"]
                environment = os.environ | {"NUMBA_CACHE_DIR": f"{directory}/kernels"}
                first, second = (time_call(run_python, command, env=environment) for _ in range(2))
            is_same = first.value.stdout == second.value.stdout
            yield (
                name,
                f"{first.wall:.1f}",
                f"{baseline / first.wall:.2f}",
                "yes" if is_same else "no",
            )

    header = [
        "The first `lpa`",
        "Seconds",
        "Importing sklearn.mixture",
        "Same output as the second",
    ]
    print_table(header, iter_rows())


PARTS = {
    "lpa": time_lpa,
    "missing": time_missing_values,
    "bootstrap": time_bootstrap,
    "first-lpa": time_first_runs,
}

if __name__ == "__main__":
    parser = make_parser(__doc__, "a twentieth of the rows", has_cpu_flag=True)
    parser.add_argument("part", choices=PARTS)
    flags = parser.parse_args()
    PARTS[flags.part](flags)
