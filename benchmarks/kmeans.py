"""Time `kmeans` at a fixed k against scikit-learn and, if it is installed, Intel's extension.

mixsel's time covers `mixsel.select` and the labels: reading, preprocessing, fitting and scoring.
A peer's covers `KMeans(k).fit`, from one k-means++ start. For equal inertia it is restarted with
new seeds until it is within 0.1% of ours. `--cpu` compares CPU time on one thread.
"""

from functools import partial
from importlib import import_module
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
from threadpoolctl import threadpool_limits

import mixsel
from harness import make_parser, print_table, time_call

SHAPES = (
    (20_000, 2, 15), (400_000, 4, 12), (200_000, 8, 20), (50_000, 32, 10), (20_000, 128, 10),
    (20_000, 384, 10),
)  # fmt: skip
"""Rows, columns and k."""
SEPARATIONS = {"separated": 12, "overlapping": 3, "unclustered": 0}
"""The typical distance from a centre to the nearest other, in standard deviations."""
INERTIA_TOLERANCE = 1e-3
MAX_RESTARTS = 5


def make_rows(n, d, k, separation, rng):
    """k normal clusters of unequal size, with unit variances."""
    centres = rng.normal(size=(k, d))
    distances = np.sort(np.linalg.norm(centres[:, None] - centres, axis=2), axis=1)
    centres *= separation / np.median(distances[:, 1])
    return centres[rng.choice(k, n, p=rng.dirichlet(np.full(k, 5)))] + rng.normal(size=(n, d))


def compute_inertia(rows, labels):
    return sum(rows[labels == j].var(axis=0).sum() * (labels == j).sum() for j in np.unique(labels))


def load_peers(threads):
    peers = {"scikit-learn": import_module("sklearn.cluster").KMeans}
    if find_spec("sklearnex"):
        peers["Intel"] = partial(import_module("sklearnex.cluster").KMeans, n_jobs=threads)
    return peers


def time_peer(peer, rows, k, target, use_cpu):
    """The seconds and inertia of one start, and the seconds to reach `target` or give up."""
    seconds = []
    inertias = []
    while len(seconds) < MAX_RESTARTS and min(inertias, default=np.inf) > target:
        timing = time_call(peer(k, random_state=len(seconds)).fit, rows)
        seconds.append(timing.get_seconds(use_cpu))
        inertias.append(timing.value.inertia_)
        if sum(seconds) > 1:  # limits the benchmark's duration, in the peer's favour
            break
    return seconds[0], inertias[0], sum(seconds)


def compare_with_peers(peers, flags):
    def fit_labels(rows, k):
        return mixsel.select(rows, "kmeans", k=k, threads=1 if flags.cpu else None).labels

    rng = np.random.default_rng(flags.seed)
    ratios = []
    for n, d, k in SHAPES:
        for index, (name, separation) in enumerate(SEPARATIONS.items()):
            rows = make_rows(n // 20 if flags.quick else n, d, k, separation, rng)
            if not index:  # the warm-up
                fit_labels(rows, k)
                for peer in peers.values():
                    peer(k, max_iter=1).fit(rows)
            timing = time_call(fit_labels, rows, k)
            seconds = timing.get_seconds(flags.cpu)
            inertia = compute_inertia(rows, timing.value)
            target = inertia * (1 + INERTIA_TOLERANCE)
            runs = [time_peer(peer, rows, k, target, flags.cpu) for peer in peers.values()]
            first_seconds, first_inertia, _ = min(runs)
            ratios.append((first_seconds / seconds, min(run[2] for run in runs) / seconds))
            yield (
                f"{len(rows):,} x {d}, k = {k}", name, f"{1000 * seconds:.0f}",
                f"{inertia / first_inertia:.4f}", *(f"{ratio:.1f}" for ratio in ratios[-1]),
            )  # fmt: skip
    for name, summarise in (("Geometric mean", geometric_mean), ("Worst", min)):
        yield name, "", "", "", *(f"**{summarise(column):.1f}**" for column in np.transpose(ratios))


def main():
    parser = make_parser(__doc__, "a smoke run on small data", has_cpu_flag=True)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the simulated tables")
    flags = parser.parse_args()
    threads = 1 if flags.cpu else None
    peers = load_peers(threads)
    header = ["Size", "Clusters", "Our ms", "Our inertia over its", "One start", "Equal inertia"]
    with threadpool_limits(threads):
        print_table(header, compare_with_peers(peers, flags))


if __name__ == "__main__":
    main()
