"""Bias and coverage of covariate effects and outcome means, and speed against StepMix.

python benchmarks/covariates.py [--replicates 1000] [--stepmix PYTHON]
"""

import json
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment
from scipy.stats import t as student

import mixsel
from harness import make_parser, print_table, time_call

ROW_COUNT = 1000
PSU_COUNT = 100
STRATUM_COUNT = 10
INTERCEPTS = np.array([0.0, -0.7, -1.1])
SLOPES = np.array([[0.0, 0.0], [0.8, -0.6], [-0.6, 0.8]])
"""(classes, covariates): a standard normal `x` and a binary `g` with the values -0.5 and 0.5."""
OUTCOME_MEANS = np.array([1.0, 2.0, 3.0])
PATTERNS = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]])
PROFILE_DISTANCE = 1.42
ITEM_PROBABILITY = 0.82
"""Both give an entropy near 0.7."""
MAX_K = 5

STEPMIX_SCRIPT = """
import json, sys, time, warnings
import pandas as pd
from stepmix import StepMix
warnings.simplefilter("ignore")
frame = pd.read_csv(sys.argv[1])
items = frame.filter(like="q")
options = dict(measurement=sys.argv[2], n_init=int(sys.argv[4]), random_state=0, progress_bar=0)
start = time.process_time()
fits = [StepMix(k, **options).fit(items) for k in range(1, int(sys.argv[3]) + 1)]
best = min(fits, key=lambda fit: fit.bic(items))
likelihoods = [fit.score(items) * len(items) for fit in fits]
for structural, columns, correction in ("covariate", ["x", "g"], "ML"), ("gaussian_diag", ["y"], "BCH"):
    model = StepMix(best.n_components, structural=structural, n_steps=3, correction=correction, **options)
    model.fit(items, frame[columns])
print(json.dumps([time.process_time() - start, likelihoods]))
"""  # noqa: E501


def simulate_sample(procedure, is_clustered, rng):
    """A frame and its true classes.

    In the clustered design, the rows of a PSU share 30% of the variance of the covariate and of
    the outcome's error, and 30% of them share the uniform variate that decides their class. Rows
    with a high outcome are sampled at half the rate, and weighted accordingly.
    """
    size = 2 * ROW_COUNT if is_clustered else ROW_COUNT
    psu = np.arange(size) % PSU_COUNT
    share = 0.3 * is_clustered

    def draw_normal():
        shared = rng.normal(size=PSU_COUNT)[psu]
        return share**0.5 * shared + (1 - share) ** 0.5 * rng.normal(size=size)

    covariates = np.column_stack([draw_normal(), rng.integers(2, size=size) - 0.5])
    odds = np.exp(INTERCEPTS + covariates @ SLOPES.T)
    uniforms = np.where(rng.random(size) < share, rng.random(PSU_COUNT)[psu], rng.random(size))
    classes = (odds.cumsum(axis=1) / odds.sum(axis=1, keepdims=True) < uniforms[:, None]).sum(1)
    if procedure == "lpa":
        items = PROFILE_DISTANCE * PATTERNS[classes] + rng.normal(size=(size, 6))
    else:
        items = (PATTERNS[classes] ^ (rng.random((size, 6)) > ITEM_PROBABILITY)).astype(int)
    outcome = OUTCOME_MEANS[classes] + draw_normal()
    weights = np.where(outcome > 1.7, 3.0, 1.5) if is_clustered else np.ones(size)
    frame = pl.DataFrame(
        {f"q{j + 1}": column for j, column in enumerate(items.T)}
        | {"x": covariates[:, 0], "g": covariates[:, 1], "y": outcome, "weight": weights}
        | {"psu": psu, "stratum": psu % STRATUM_COUNT}
    )
    is_sampled = rng.random(size) < 1 / weights
    return frame.filter(is_sampled), classes[is_sampled]


def run_replicate(procedure, is_clustered, method, seed):
    """The entropy, and the estimates and errors of the 4 slopes and 3 means in true class order."""
    frame, classes = simulate_sample(procedure, is_clustered, np.random.default_rng(seed))
    design = {"sampling_weights": "weight", "strata": "stratum", "psu": "psu"}
    result = mixsel.select(
        frame,
        procedure,
        k=3,
        family="EEI" if procedure == "lpa" else None,
        options={"search.starts": 10},
        columns="q*",
        covariates="x,g",
        covariate_method=method,
        outcomes="y",
        threads=1,
        **(design if is_clustered else {}),
    )
    probabilities = result.probabilities
    order = linear_sum_assignment(np.eye(3)[classes].T @ probabilities, maximize=True)[1]
    entropy = 1 + (probabilities * np.log(probabilities + 1e-300)).sum(axis=1).mean() / np.log(3)
    values = []
    for name in ("estimate", "standard_error"):
        slopes = np.array(result.covariate_effects[name], dtype=float).reshape(2, 3)[:, 1:]
        means = np.array(result.outcome_means[name], dtype=float)[order]
        # Cluster 0 is the reference, so a sample in which another class is largest has no slopes.
        slopes = slopes[order[1:] - 1] if order[0] == 0 else np.full((2, 2), np.nan)
        values.append([*slopes.ravel(), *means])
    return entropy, *values


def iter_simulation_rows(replicate_count, procedures, method):
    truth = np.array([*SLOPES[1:].ravel(), *OUTCOME_MEANS])
    for procedure, is_clustered in product(procedures, (False, True)):
        replicates = [
            run_replicate(procedure, is_clustered, method, seed) for seed in range(replicate_count)
        ]
        entropies, estimates, errors = map(np.array, zip(*replicates, strict=True))
        quantile = student.ppf(0.975, PSU_COUNT - STRATUM_COUNT if is_clustered else ROW_COUNT - 1)
        is_covered = np.where(np.isnan(errors), np.nan, abs(estimates - truth) <= quantile * errors)
        biases = 100 * np.abs(np.nanmean(estimates, axis=0) / truth - 1)
        coverages = 100 * np.nanmean(is_covered, axis=0)
        cells = [procedure, "clustered" if is_clustered else "simple", f"{entropies.mean():.2f}"]
        for part in (slice(4), slice(4, None)):
            cells.append(f"{biases[part].max():.1f}%")
            cells.append(f"{coverages[part].min():.1f} to {coverages[part].max():.1f}%")
        yield [*cells, int(np.isnan(errors).any(axis=1).sum())]


def iter_speed_rows(procedures, python, start_count):
    """Both select k by BIC from equally many starts, then relate covariates and an outcome."""
    for procedure in procedures:
        measurement = "gaussian_diag" if procedure == "lpa" else "binary"
        frame, _ = simulate_sample(procedure, False, np.random.default_rng(0))
        options = {"k": range(1, MAX_K + 1), "family": "VVI" if procedure == "lpa" else None}
        options |= {"options": {"search.starts": start_count}, "columns": "q*", "threads": 1}
        options |= {"covariates": "x,g", "outcomes": "y"}
        mixsel.select(frame, procedure, **options)
        timing = time_call(mixsel.select, frame, procedure, **options)
        with tempfile.TemporaryDirectory() as directory:
            frame.write_csv(path := Path(directory, "sample.csv"))
            arguments = map(str, (path, measurement, MAX_K, start_count))
            output = subprocess.check_output([python, "-I", "-c", STEPMIX_SCRIPT, *arguments])
        seconds, likelihoods = json.loads(output.splitlines()[-1])
        gains = [
            step.log_likelihood - likelihoods[step.mixture.k - 1] for step in timing.value.path
        ]
        yield [
            procedure,
            f"{timing.cpu:.2f}",
            f"{seconds:.1f}",
            f"{seconds / timing.cpu:.0f}",
            " ".join(f"{gain:+.2f}" for gain in gains),
        ]


def main():
    parser = make_parser(__doc__, "20 replicates")
    parser.add_argument("--replicates", type=int, default=100, help="for each row of the table")
    parser.add_argument("--procedure", action="append", choices=("lpa", "lca"))
    parser.add_argument("--method", default="three-step", choices=("three-step", "one-step"))
    parser.add_argument("--stepmix", metavar="PYTHON", help="an interpreter that has stepmix")
    parser.add_argument("--starts", type=int, default=10, help="for each k, against StepMix")
    arguments = parser.parse_args()
    procedures = arguments.procedure or ("lpa", "lca")
    if arguments.stepmix:
        header = ["procedure", "mixsel CPU s", "StepMix CPU s", "ratio", "log L gain, by k"]
        print_table(header, iter_speed_rows(procedures, arguments.stepmix, arguments.starts))
        return
    header = ["procedure", "design", "entropy", "slope bias", "slope coverage", "mean bias"]
    header += ["mean coverage", "samples without slopes"]
    replicate_count = 20 if arguments.quick else arguments.replicates
    print_table(header, iter_simulation_rows(replicate_count, procedures, arguments.method))


if __name__ == "__main__":
    main()
