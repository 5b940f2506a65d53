"""How often each partition method, with default options, recovers four normal clusters.

They have 100 rows each, in random order, and the nearest two are 8 standard deviations apart.
A run succeeds if it gives four clusters with an adjusted Rand index above 0.9.
"""

import runpy
from pathlib import Path

import numpy as np

import mixsel
from harness import make_parser, print_table

make_blobs = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "support.py"))["make_blobs"]
DIMENSIONS = (1, 2, 3, 5, 10)
PROCEDURES = (
    "kmeans", "improved-kmeans", "fuzzy-c-means", "agglomerative", "divisive", "mst", "x-means",
    "isodata", "leader", "maximin",
)  # fmt: skip


def is_recovered(procedure, d, seed):
    rows, truth = make_blobs(4, d, 400, 8.0, seed)
    order = np.random.default_rng(seed).permutation(400)
    result = mixsel.select(rows[order], procedure, truth=truth[order])
    return result.n_clusters == 4 and result.agreement.adjusted_rand > 0.9


def count_successes(seeds):
    for procedure in PROCEDURES:
        counts = (sum(is_recovered(procedure, d, seed) for seed in seeds) for d in DIMENSIONS)
        yield f"`{procedure}`", *counts


if __name__ == "__main__":
    run_count = 2 if make_parser(__doc__, "two runs of each setting").parse_args().quick else 50
    header = [f"Correct of {run_count}, by columns", *DIMENSIONS]
    print_table(header, count_successes(range(1000, 1000 + run_count)))
