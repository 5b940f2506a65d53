"""`-p regression` against flexmix's `stepFlexmix`, and its choice of k on simulated tables.

The comparison needs R with flexmix: pass `--rscript`. Both programs fit a table in memory, with
k = 1 to 5 for the simulated tables and k = 1 to 3 for flexmix's own examples.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import mixsel
from harness import make_parser, print_table, time_call

R_SCRIPT = """
suppressMessages(library(flexmix))
arguments <- commandArgs(TRUE)
set.seed(1)
data <- read.csv(arguments[1])
timing <- system.time(fits <- stepFlexmix(
  as.formula(arguments[2]), data = data, k = 1:as.integer(arguments[4]),
  nrep = as.integer(arguments[5]), model = FLXMRglm(family = arguments[3]), verbose = FALSE
))
models <- fits@models
cat(timing[["user.self"]], timing[["elapsed"]], sapply(models, function(fit) fit@k),
    sapply(models, function(fit) format(fit@logLik, digits = 12)))
"""
R_EXPORT = """
arguments <- commandArgs(TRUE)
for (name in arguments[-1]) {
  data(list = name, package = "flexmix")
  write.csv(get(name), file.path(arguments[1], paste0(name, ".csv")), row.names = FALSE)
}
"""
PUBLISHED_CASES = {
    "NPreg": ("yn ~ x + I(x^2)", "gaussian", None),
    "betablocker": ("cbind(Deaths, Total - Deaths) ~ Treatment", "binomial", "Center"),
    "bioChemists": ("art ~ fem + mar + kid5 + phd + ment", "poisson", None),
    "patent": ("Patents ~ lgRD", "poisson", None),
    "tribolium": ("cbind(Remaining, Total - Remaining) ~ Species", "binomial", None),
    "trypanosome": ("cbind(Dead, 1 - Dead) ~ log(Dose)", "binomial", None),
}
CASES = {
    "gaussian": ("y ~ x + I(x^2)", "gaussian", None),
    "poisson": ("count ~ x", "poisson", None),
    "binomial": ("cbind(successes, failures) ~ x + I(x^2)", "binomial", None),
    "gaussian, by subject": ("y ~ x + I(x^2)", "gaussian", "id"),
}


def simulate_table(row_count, k, rng, subject_size=1):
    """k classes of equal probability, with a response of each kind."""
    subjects = np.arange(row_count) // subject_size
    classes = rng.integers(k, size=subjects[-1] + 1)[subjects]
    x = rng.uniform(0, 10, row_count)
    curves = np.array([5 * x, 15 + 10 * x - x**2, 45 - 4 * x])[classes, np.arange(row_count)]
    successes = rng.binomial(20, 1 / (1 + np.exp(2.5 - curves / 10)))
    return pl.DataFrame(
        {
            "id": subjects,
            "x": x,
            "y": curves + rng.normal(0, 4, row_count),
            "count": rng.poisson(
                np.exp(np.array([2, 3, 0])[classes] + np.array([0.1, -0.2, 0.1])[classes] * x)
            ),
            "successes": successes,
            "failures": 20 - successes,
        }
    )


def run_r_script(rscript, source, directory, *arguments):
    script = directory / "script.R"
    script.write_text(source)
    command = list(map(str, [rscript, script, *arguments]))
    return subprocess.run(command, capture_output=True, check=True).stdout


def compare_with_flexmix(path, case, max_k, arguments):
    formula, family, subject = case
    grouped = f"{formula} | {subject}" if subject else formula
    peer_arguments = path, grouped, family, max_k, arguments.nrep
    output = run_r_script(arguments.rscript, R_SCRIPT, path.parent, *peer_arguments)
    cpu, wall, *values = map(float, output.split())
    table = pl.read_csv(path)
    options = {"formula": formula, "response_family": family, "subject": subject, "threads": 1}
    timings = [
        time_call(mixsel.select, table, "regression", k=f"1:{max_k}", **options) for _ in range(3)
    ]
    seconds = min(timing.get_seconds(arguments.cpu) for timing in timings)
    maxima = {step.n_components: step.log_likelihood for step in timings[0].value.path if step.ok}
    peer_fits = zip(values[:max_k], values[max_k:], strict=True)
    gains = [f"{maxima.get(k, np.nan) - peer:+z.2f}" for k, peer in peer_fits]
    peer_seconds = cpu if arguments.cpu else wall
    ratio = f"{peer_seconds / seconds:.0f}"
    return path.stem, len(table), f"{seconds:.3f}", f"{peer_seconds:.2f}", ratio, " ".join(gains)


def iter_comparisons(arguments, directory):
    for name, case in CASES.items():
        path = directory / f"{name}.csv"
        rng = np.random.default_rng(0)
        simulate_table(arguments.rows, 3, rng, 4 if case[2] else 1).write_csv(path)
        yield compare_with_flexmix(path, case, 5, arguments)
    run_r_script(arguments.rscript, R_EXPORT, directory, directory, *PUBLISHED_CASES)
    for name, case in PUBLISHED_CASES.items():
        yield compare_with_flexmix(directory / f"{name}.csv", case, 3, arguments)


def count_correct_choices(name, k, replicate_count):
    formula, family, subject = CASES[name]
    options = {"formula": formula, "response_family": family, "subject": subject, "threads": 1}
    tables = (
        simulate_table(200, k, np.random.default_rng(seed), 4 if subject else 1)
        for seed in range(replicate_count)
    )
    ks = [mixsel.select(table, "regression", **options).n_clusters for table in tables]
    return f"{ks.count(k)}/{replicate_count}"


def main():
    parser = make_parser(__doc__, "5 tables for each choice of k", has_cpu_flag=True)
    parser.add_argument("--rscript", help="the path of an Rscript that has flexmix")
    parser.add_argument("--nrep", type=int, default=5, help="stepFlexmix's starts for each k")
    parser.add_argument("--rows", type=int, default=400)
    arguments = parser.parse_args()
    if arguments.rscript:
        with tempfile.TemporaryDirectory() as directory:
            print_table(
                ["Table", "Rows", "mixsel, s", "flexmix, s", "Ratio", "Gain in log L, by k"],
                iter_comparisons(arguments, Path(directory)),
            )
    count = 5 if arguments.quick else 20
    print_table(
        ["True k found, 200 rows", "k = 1", "k = 2", "k = 3"],
        ([name, *(count_correct_choices(name, k, count) for k in (1, 2, 3))] for name in CASES),
    )


if __name__ == "__main__":
    main()
