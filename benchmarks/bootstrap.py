"""Compare the bootstrap with mclust's or, with --simulate, measure its size and coverage."""

import argparse
import json
import subprocess
import time
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

import mixsel

CASES = [("faithful", "VVV", 2), ("faithful", "EEE", 3), ("iris", "VVV", 2), ("iris", "VEV", 2)]

MCLUST = """
suppressMessages(library(mclust))
arguments <- commandArgs(TRUE)
x <- get(arguments[1]); x <- as.matrix(x[sapply(x, is.numeric)])
family <- arguments[2]; k <- as.integer(arguments[3]); B <- as.integer(arguments[4])
set.seed(1)
fit <- Mclust(x, k, family, control = emControl(tol = 1e-8), verbose = FALSE)
errors <- system.time(drawn <- MclustBootstrap(fit, B, verbose = FALSE))
tests <- system.time(lrt <- mclustBootstrapLRT(x, family, B, maxG = k, verbose = FALSE))
se <- summary(drawn, "se")
order <- order(-tabulate(fit$classification))
values <- list(
  rows = t(x), columns = ncol(x), errors = errors[c(1, 3)], tests = tests[c(1, 3)],
  weights = se$pro[order], means = se$mean[, order], covariances = se$variance[, , order],
  statistic = lrt$obs, p = lrt$p.value, critical = apply(lrt$boot, 2, quantile, 0.95)
)
lists <- sapply(values, function(value) paste(as.numeric(value), collapse = ","))
cat("{", paste0('"', names(values), '": [', lists, "]", collapse = ","), "}")
"""


def compare_with_mclust(cases, replicates, use_cpu_time):
    clock = time.process_time if use_cpu_time else time.perf_counter
    speeds = []
    tests = []
    for name, family, k in cases:
        command = ["Rscript", "-e", MCLUST.replace("\n  ", " "), name, family, k, replicates]
        output = subprocess.run([*map(str, command)], capture_output=True, check=True).stdout
        reference = json.loads(output)
        rows = np.reshape(reference["rows"], (-1, reference["columns"][0]))
        options = {"families": [family], "scale": "none"}
        threads = 1 if use_cpu_time else None
        result = mixsel.select(rows, "lpa", k=range(1, k + 2), options=options, threads=threads)
        result = result.take(k)
        result.bootstrap(19)
        start = clock()
        result.bootstrap(replicates, test=False)
        middle = clock()
        bootstrap = result.bootstrap(replicates).extras["selected_bootstrap"]
        error_time = middle - start
        total_time = clock() - middle
        parameters = ("weights", "means", "covariances")
        ratios = np.concatenate(
            [np.ravel(bootstrap[key]["error"]) / reference[key] for key in parameters]
        )
        clock_index = 0 if use_cpu_time else 1
        reference_error_time = reference["errors"][clock_index]
        reference_total_time = reference_error_time + reference["tests"][clock_index]
        speeds.append(
            f"| {name}, {family}, k = {k} | {np.median(ratios):.2f} ({ratios.min():.2f} to "
            f"{ratios.max():.2f}) | {reference_error_time / error_time:.1f} | "
            f"{reference_total_time / total_time:.1f} |"
        )
        for i, test in enumerate(bootstrap["tests"][: len(reference["p"])]):
            format_specs = {"statistic": ".1f", "critical": ".1f", "p": ".3f"}
            pairs = (
                f"{test[key]:{spec}} / {reference[key][i]:{spec}}"
                for key, spec in format_specs.items()
            )
            tests.append(f"| {name}, {family} | {i + 2} against {i + 1} | {' | '.join(pairs)} |")
    print("| Data | Our errors over mclust's: median (range) | Speed: errors | Errors and tests |")
    print("|---|---|---|---|", *speeds, "", sep="\n")
    print("| Data | Test | Statistic: ours / mclust's | 5% point | p |")
    print("|---|---|---|---|---|", *tests, sep="\n")
    print(f"\nThe ratio of two errors has a Monte Carlo error of {replicates**-0.5:.2f} or more.")


class Scenario(NamedTuple):
    name: str
    family: str
    rows: int
    weights: list
    means: list
    sds: list
    runs: int
    nu: float = 0
    rounded: bool = False
    missing_rate: float = 0

    def draw_rows(self, rng):
        components = rng.choice(len(self.weights), self.rows, p=self.weights)
        means = np.array(self.means)[components]
        sds = np.array(self.sds)[components, None]
        noise = rng.normal(size=means.shape)
        if self.nu:  # with variance 1
            noise /= np.sqrt(rng.chisquare(self.nu, (self.rows, 1)) / (self.nu - 2))
        rows = means + sds * noise
        rows = rows.round().clip(1, 7) if self.rounded else rows
        return np.where(rng.random(rows.shape) < self.missing_rate, np.nan, rows)


SCENARIOS = [
    Scenario("One normal", "VVV", 200, [1], [[0, 0]], [1], 600),
    Scenario("Two overlapping, 7:3", "VVV", 400, [0.7, 0.3], [[0, 0], [3, 2]], [1, 0.8], 400),
    Scenario("Two profiles", "EEI", 300, [0.6, 0.4], [[0] * 4, [2] * 4], [1, 1], 400),
    Scenario("Two t, 6 df", "t-EEE", 300, [0.5, 0.5], [[0, 0], [4, 2]], [1, 1], 300, nu=6),
    Scenario(
        "Two profiles, 7-point items", "EEI", 300, [0.6, 0.4], [[3] * 4, [5] * 4], [0.8, 0.8], 400,
        rounded=True,
    ),
    Scenario("One normal, 10% missing", "VVI", 150, [1], [[0] * 3], [1], 150, missing_rate=0.1),
]  # fmt: skip


def run_scenario(scenario, seed):
    """Whether the test rejects the true k, and the coverage rate of each kind of interval."""
    k = len(scenario.weights)
    rows = scenario.draw_rows(np.random.default_rng([seed, scenario.rows]))
    options = {"families": [scenario.family], "search.starts": 10}
    result = mixsel.select(rows, "lpa", k=range(1, k + 2), options=options, seed=seed, threads=1)
    result = result.take(k)
    # With 19 replicates, p <= 0.05 is an exact 5% test: their number affects only its power.
    rejected = result.bootstrap(19).extras["selected_bootstrap"]["tests"][-1]["p"] <= 0.05
    bootstrap = result.bootstrap(199, test=False).extras["selected_bootstrap"]
    distances = np.linalg.norm(result.means[:, None] - scenario.means, axis=2)
    order = linear_sum_assignment(distances)[1]
    covered = []
    truth = {
        "weights": np.array(scenario.weights),
        "means": np.array(scenario.means),
        "variances": np.square(scenario.sds)[:, None],
    }
    for name, values in truth.items():
        low = bootstrap[name]["low"]
        high = bootstrap[name]["high"]
        covered.append(np.mean((low <= values[order]) & (values[order] <= high)))
    return rejected, covered[0] if k > 1 else np.nan, *covered[1:]


def simulate_scenarios(run_fraction):
    print("| True model | Family | Rows | Runs | Rejects | Covers: weights | Means | Variances |")
    print("|---|---|---|---|---|---|---|---|")
    for scenario in SCENARIOS:
        runs = max(2, int(scenario.runs * run_fraction))
        outcomes = 100 * np.array([run_scenario(scenario, seed) for seed in range(runs)])
        rates = zip(outcomes.mean(axis=0), outcomes.std(axis=0) / np.sqrt(runs), strict=True)
        cells = ("" if np.isnan(rate) else f"{rate:.1f} ± {error:.1f}" for rate, error in rates)
        name, family, rows = scenario[:3]
        print(f"| {name} | {family} | {rows} | {runs} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run")
    parser.add_argument("--cpu", action="store_true", help="count CPU time on one core")
    parser.add_argument("--simulate", action="store_true", help="percentages, in about 4 minutes")
    flags = parser.parse_args()
    if flags.simulate:
        simulate_scenarios(0.02 if flags.quick else 1)
    else:
        compare_with_mclust(
            CASES[: 1 if flags.quick else None], 49 if flags.quick else 999, flags.cpu
        )


if __name__ == "__main__":
    main()
