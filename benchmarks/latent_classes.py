"""`lca` against poLCA and StepMix: CPU seconds and the maximum at each k, on one thread.

The peers run in other interpreters, named by RSCRIPT and STEPMIX_PYTHON. Times exclude start-up.
"""

import argparse
import os
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import mixsel
from harness import get_peak_megabytes, print_table, time_call

POLCA = """
suppressMessages(library(poLCA)); arguments <- commandArgs(TRUE); set.seed(0)
items <- read.csv(arguments[1])
model <- as.formula(paste0("cbind(", paste(names(items), collapse = ","), ") ~ 1"))
fit <- function(k) poLCA(model, items, k, nrep = as.integer(arguments[3]), na.rm = FALSE,
                         calc.se = FALSE, verbose = FALSE)$llik
seconds <- system.time(maxima <- sapply(seq(as.integer(arguments[2])), fit))
cat(sprintf("%.4f", c(seconds[1] + seconds[2], maxima)))
"""
STEPMIX = """
import sys, time, numpy as np
from stepmix import StepMix
items = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1) - 1
kind = "binary" if items.max() == 1 else "categorical"
options = dict(measurement=kind, n_init=int(sys.argv[3]), random_state=0, progress_bar=0)
start = time.process_time()
fits = [StepMix(k + 1, **options).fit(items) for k in range(int(sys.argv[2]))]
print(time.process_time() - start, *(fit.score(items) * len(items) for fit in fits))
"""
PEERS = {
    "poLCA": [os.environ.get("RSCRIPT", "Rscript"), "-e", POLCA],
    "StepMix": [os.environ.get("STEPMIX_PYTHON", "python"), "-c", STEPMIX],
}
CASES = {"1,000 x 10 binary": (1000, 10, 2), "2,000 x 12 of 4 levels": (2000, 12, 4)}
MAX_K = 6


def simulate_items(row_count, item_count, level_count, class_count=4):
    """Levels coded from 1, as poLCA needs."""
    rng = np.random.default_rng(0)
    classes = rng.integers(class_count, size=row_count)
    columns = {}
    for item in range(item_count):
        bounds = rng.dirichlet(np.ones(level_count), class_count).cumsum(axis=1)[classes, :-1]
        columns[f"q{item}"] = 1 + (rng.random((row_count, 1)) > bounds).sum(axis=1, dtype=np.int8)
    return pl.DataFrame(columns)


def select_classes(path):
    return mixsel.select(path, "lca", k=range(1, MAX_K + 1), threads=1)


def iter_comparisons(cases, start_count, path):
    for name in cases:
        simulate_items(*CASES[name]).write_csv(path)
        select_classes(path)
        timing = time_call(select_classes, path)
        maxima = np.array([step.log_likelihood for step in timing.value.path])
        yield name, "mixsel", f"{timing.cpu:.3f}", "", ""
        for peer, command in PEERS.items():
            arguments = [*command, str(path), str(MAX_K), str(start_count)]
            run = subprocess.run(arguments, capture_output=True, text=True, check=False)
            if run.returncode:
                yield name, peer, "failed", "", run.stderr.strip().splitlines()[-1]
                continue
            seconds, *peer_maxima = map(float, run.stdout.split()[-1 - MAX_K :])
            gains = " ".join(f"{gain:+z.2f}" for gain in maxima - peer_maxima)
            yield name, peer, f"{seconds:.1f}", f"{seconds / timing.cpu:.0f}", gains


def iter_test_sizes(sample_count=200):
    """How often the Lo-Mendell-Rubin test rejects a true k at the 5% level."""

    def draw_items(rng, k):
        return 1 * (rng.random((500, 8)) < 0.2 + 0.6 * rng.integers(k, size=(500, 1)))

    def draw_normals(rng, k):
        return rng.normal(size=(300, 4)) + 2 * rng.integers(k, size=(300, 1))

    designs = {("lca", "nominal-items"): draw_items, ("lpa", "EEI"): draw_normals}
    designs["lpa", "VVI"] = draw_normals
    for (procedure, family), k in product(designs, (1, 2)):
        p_values = []
        for seed in range(sample_count):
            rows = designs[procedure, family](np.random.default_rng(seed), k)
            result = mixsel.select(rows, procedure, k=[k, k + 1], family=family, threads=1)
            p_values.append(result.get_analysis("lo-mendell-rubin")["steps"][1].get("lmr_p", 1))
        yield procedure, family, k, f"{np.mean(np.less(p_values, 0.05)):.1%}"


def measure_large(path, kind):
    items = simulate_items(1_000_000, 30, 2)
    if kind in ("csv", "parquet"):
        getattr(items, f"write_{kind}")(path)
    data = {"array": items.to_numpy(), "frame": items}.get(kind, path)
    timing = time_call(lambda: mixsel.select(data, "lca", threads=1).labels)
    return kind, timing.value.max() + 1, f"{timing.cpu:.0f}", f"{get_peak_megabytes():.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=10, help="the peers' starts for each k")
    parser.add_argument("--all", action="store_true", help="also the table of polytomous items")
    parser.add_argument("--lmr", action="store_true", help="the size of the LMR test instead")
    kinds = ["array", "frame", "csv", "parquet"]
    parser.add_argument("--large", choices=kinds, help="a million rows of 30 items instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.lmr:
            print_table(["procedure", "family", "true k", "rejected"], iter_test_sizes())
        elif kind := arguments.large:
            row = measure_large(Path(directory, f"items.{kind}"), kind)
            print_table(["input", "k", "seconds", "peak MB"], [row])
        else:
            cases = list(CASES)[: None if arguments.all else 1]
            header = ["table", "program", "seconds", "ratio", "mixsel's gain in log L at each k"]
            path = Path(directory, "items.csv")
            print_table(header, iter_comparisons(cases, arguments.starts, path))


if __name__ == "__main__":
    main()
