"""Categorical and mixed tables: agreement with known classes, and the right k in simulations.

python benchmarks/mixed.py [--quick] [DIRECTORY ...]

A DIRECTORY holds tables with a `label` column. The default is the categorical and mixed tables in
$MIXSEL_DATA/real.
"""

import csv
import math
import os
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import mixsel
from harness import make_parser, print_table, time_call

PEERS_PATH = Path(__file__).with_name("peers-mixed.tsv")


def draw_items(rng, labels, item_count, level_count=2, concentration=None, peak=0.8):
    """Each class favours a random level with probability `peak`, or has Dirichlet probabilities."""
    shape = labels.max() + 1, item_count
    if concentration:
        probabilities = rng.dirichlet(np.full(level_count, concentration), shape)
    else:
        is_favoured = rng.integers(level_count, size=(*shape, 1)) == np.arange(level_count)
        probabilities = np.where(is_favoured, peak, (1 - peak) / (level_count - 1))
    uniforms = rng.random((len(labels), item_count, 1))
    return (uniforms > probabilities.cumsum(axis=2)[labels]).sum(axis=2)


def simulate_classes(rng, n, k, item_count, irrelevant_count=0, **item_options):
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 10)))
    noise = draw_items(rng, np.zeros(n, int), irrelevant_count, 3, concentration=3)
    return np.hstack([draw_items(rng, labels, item_count, **item_options), noise]), None, k


def simulate_measurements(rng, n=400):
    """Three classes in two correlated measurements, which sex shifts; region is irrelevant."""
    labels = rng.integers(3, size=n)
    categories = np.column_stack([rng.integers(2, size=n), rng.integers(4, size=n)])
    centres = np.array([[0, 0], [6, 0], [2, 6]])
    noise = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], n)
    return categories, centres[labels] + noise + categories[:, :1], 3


def simulate_mixed_types(rng, n=500):
    labels = rng.integers(3, size=n)
    shifted = 2 * labels + rng.normal(size=n)
    skewed = np.exp(labels % 2 + rng.normal(size=n) / 2)
    counts = rng.poisson(np.array([1, 4, 8])[labels])
    return draw_items(rng, labels, 4, 3), np.column_stack([shifted, skewed, counts]), 3


def simulate_skewed_null(rng, n=1000):
    inflated = rng.exponential(size=n) * (rng.random(n) < 0.3)
    numbers = [rng.lognormal(size=n), inflated, rng.random(n), rng.poisson(rng.gamma(1, 3, n))]
    return rng.integers(3, size=(n, 4)), np.column_stack(numbers), 1


def simulate_rating_null(rng, n=500):
    traits = 0.75 * rng.normal(size=(n, 1)) + 0.66 * rng.normal(size=(n, 8))
    return rng.integers(2, size=(n, 1)), 1 + np.digitize(traits, [-1.5, -0.8, -0.2, 0.6]), 1


def simulate_restated_null(rng, n=500):
    cities = rng.integers(12, size=n)
    countries = np.where(rng.random(n) < 0.05, rng.integers(3, size=n), cities // 4)
    return np.column_stack([cities, countries, rng.integers(3, size=(n, 3))]), None, 1


def simulate_trait_classes(rng, n=500):
    labels = rng.integers(2, size=n)
    logits = np.outer(labels - 0.5, np.resize([3, -3], 12)) + 1.5 * rng.normal(size=(n, 1))
    return (rng.logistic(size=logits.shape) < logits).astype(int), None, 2


def simulate_dummy_null(rng, n=500):
    return np.eye(4, dtype=int)[rng.integers(4, size=(n, 3))].reshape(n, -1), None, 1


def describe_classes(n, k, item_count, irrelevant_count=0, **item_options):
    kind = "3-level" if item_options.get("level_count") else "binary"
    classes = f"{k} classes" if k > 1 else "1 class"
    name = f"{classes}, {item_count} {kind} items, {irrelevant_count} irrelevant, n = {n}"
    return name, partial(
        simulate_classes, n=n, k=k, item_count=item_count, irrelevant_count=irrelevant_count,
        **item_options,
    )  # fmt: skip


SCENARIOS = dict(
    [
        describe_classes(200, 1, 6, concentration=2),
        describe_classes(1000, 1, 12, level_count=3, concentration=2),
        describe_classes(300, 2, 6),
        describe_classes(500, 3, 8),
        describe_classes(500, 3, 8, 8),
        describe_classes(400, 3, 6, level_count=3, concentration=1),
        describe_classes(1000, 4, 10),
        describe_classes(1000, 4, 10, 10),
        describe_classes(1000, 5, 12, level_count=3, concentration=1),
        ("2 classes and a trait, 12 binary items", simulate_trait_classes),
        ("3 classes, every type", simulate_mixed_types),
        ("3 classes in measurements, sex and region", simulate_measurements),
        ("1 class, skewed and zero-inflated", simulate_skewed_null),
        ("1 class, correlated ratings", simulate_rating_null),
        ("1 class, city and country", simulate_restated_null),
        ("1 class, dummy-coded", simulate_dummy_null),
    ]
)


def build_frame(codes, numbers):
    columns = {f"item{j}": np.array(list("abcdefghijkl"))[c] for j, c in enumerate(codes.T)}
    if numbers is not None:
        columns |= {f"x{j}": values for j, values in enumerate(numbers.T)}
    return pl.DataFrame(columns)


def iter_simulation_rows(replicate_count, outcomes):
    """`outcomes` collects, by confidence, whether each k is right."""
    for name, simulate in SCENARIOS.items():
        counts = np.zeros(2, int)
        for seed in range(replicate_count):
            codes, numbers, k = simulate(np.random.default_rng(seed))
            frame = build_frame(codes, numbers)
            result = mixsel.select(frame, threads=1)
            counts[0] += result.n_clusters == k
            outcomes[result.confidence].append(result.n_clusters == k)
            if numbers is None:
                counts[1] += mixsel.select(frame, "lca", k=f"1:{k + 1}", threads=1).n_clusters == k
        yield name, counts[0], counts[1] if numbers is None else ""


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def iter_table_rows(paths):
    peers = {row["data"]: row for row in read_rows(PEERS_PATH)}
    indices = []
    for path in paths:
        name = path.name.partition(".")[0]
        timing = time_call(mixsel.select, path, truth="label", threads=1)
        result = timing.value
        indices.append(result.agreement.adjusted_rand)
        peer = peers.get(name)
        peer_cell = f"{peer['ari']} ({peer['tool']}, k = {peer['k']})" if peer else ""
        cells = len(result.agreement.classes), result.n_clusters, f"{indices[-1]:z.3f}"
        yield name, *cells, peer_cell, f"{timing.cpu:.2f}"
    yield "mean", "", "", f"{math.fsum(indices) / len(indices):.3f}", "", ""


def list_table_groups(directories):
    if directories or "MIXSEL_DATA" not in os.environ:
        return [sorted(directory.glob("*.csv*")) for directory in directories]
    directory = Path(os.environ["MIXSEL_DATA"], "real")
    index = read_rows(directory / "INDEX.tsv")
    return [
        [directory / f"{row['name']}.csv.gz" for row in index if row["kind"] == kind]
        for kind in ("categorical", "mixed")
    ]


def main():
    parser = make_parser(__doc__, "two replicates of each simulation")
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--replicates", type=int, default=6)
    arguments = parser.parse_args()
    header = ["table", "classes", "k", "adjusted Rand index", "peer, by BIC", "CPU seconds"]
    for paths in list_table_groups(arguments.directories):
        print_table(header, iter_table_rows(paths))
    if count := 2 if arguments.quick else arguments.replicates:
        outcomes = {"high": [], "moderate": [], "low": []}
        rows = iter_simulation_rows(count, outcomes)
        print_table([f"right k, of {count}", "auto", "lca (BIC)"], rows)
        rows = ((level, len(values), sum(values)) for level, values in outcomes.items())
        print_table(["confidence", "runs", "right k"], rows)


if __name__ == "__main__":
    main()
