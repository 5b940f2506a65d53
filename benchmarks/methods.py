"""Time the partition methods other than k-means against the fastest library that has each.

mixsel's time covers `mixsel.select` and the labels: reading, preprocessing, fitting and scoring.
The peer's covers its fit and its labels. Needs scikit-learn; fastcluster and
scikit-fuzzy are included if installed. `--cpu` compares CPU time on one thread.
"""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from scipy.cluster.hierarchy import fcluster
from threadpoolctl import threadpool_limits

import mixsel
from harness import make_parser, print_table, time_call

FLAGS = make_parser(__doc__, "a smoke run on small data", has_cpu_flag=True).parse_args()
THREADS = 1 if FLAGS.cpu else None
SIZE_DIVISOR = 20 if FLAGS.quick else 1
K_SELECTING_PROCEDURES = (
    "kmeans", "improved-kmeans", "x-means", "isodata", "leader", "maximin", "divisive",
    "fuzzy-c-means",
)  # fmt: skip


def make_blobs(n, d, k, spread):
    """k unit normal clusters, whose centres have the standard deviation `spread`."""
    rng = np.random.default_rng(0)
    n //= SIZE_DIVISOR
    return rng.normal(0, spread, (k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def make_method(procedure, k, **search):
    """A function from rows to mixsel's labels."""
    options = {f"search.{name}": value for name, value in search.items()}
    return lambda rows: mixsel.select(rows, procedure, k=k, options=options, threads=THREADS).labels


def load_peers(**peers):
    """From name=(module name, fn(module, rows)), the installed peers as functions of the rows."""
    return {
        name: partial(fn, import_module(module))
        for name, (module, fn) in peers.items()
        if find_spec(module.partition(".")[0])
    }


def load_linkage_peers(linkage, k):
    def cut_tree(function_name, module, rows):
        return fcluster(getattr(module, function_name)(rows, linkage), k, "maxclust")

    has_vector_form = linkage in ("single", "centroid", "median", "ward")
    fastest_function = "linkage_vector" if has_vector_form else "linkage"
    return load_peers(
        scipy=("scipy.cluster.hierarchy", partial(cut_tree, "linkage")),
        fastcluster=("fastcluster", partial(cut_tree, fastest_function)),
    )


def fit_bisecting(module, rows):
    return module.BisectingKMeans(12, random_state=0).fit(rows).labels_


def fit_fuzzy(module, rows):
    return module.cmeans(rows.T, 8, 2.0, 0.005, 1000, seed=0)[1].argmax(axis=0)


def iter_cases():
    """Each case's name, rows, mixsel method and peers."""
    rows = make_blobs(6000, 4, 8, 4)
    for linkage in ("ward", "single", "complete", "average", "weighted", "centroid", "median"):
        method = make_method("agglomerative", 8, linkage=linkage)
        yield f"agglomerative, {linkage}", rows, method, load_linkage_peers(linkage, 8)
    yield "mst", rows, make_method("mst", 8), load_linkage_peers("single", 8)
    method = make_method("agglomerative", 8)
    yield "agglomerative, ward", make_blobs(4000, 50, 8, 1), method, load_linkage_peers("ward", 8)
    method = make_method("divisive", 12, method="bisecting")
    peers = load_peers(sklearn=("sklearn.cluster", fit_bisecting))
    yield "divisive, bisecting", make_blobs(200_000, 4, 12, 4), method, peers
    peers = load_peers(skfuzzy=("skfuzzy.cluster", fit_fuzzy))
    yield "fuzzy-c-means", make_blobs(50_000, 4, 8, 4), make_method("fuzzy-c-means", 8), peers


def time_method(method, rows):
    """The seconds and the labels of one call, after a warm-up on an eighth of the rows."""
    method(rows[: max(len(rows) // 8, 100)])
    timing = time_call(method, rows)
    return timing.get_seconds(FLAGS.cpu), timing.value


def compute_inertia(rows, labels):
    return sum(rows[labels == j].var(axis=0).sum() * (labels == j).sum() for j in set(labels))


def compare_with_peers():
    for name, rows, method, peers in iter_cases():
        if peers:
            seconds, labels = time_method(method, rows)
            runs = {peer: time_method(fn, rows) for peer, fn in peers.items()}
            fastest = min(runs, key=lambda peer: runs[peer][0])
            peer_seconds, peer_labels = runs[fastest]
            inertia_ratio = compute_inertia(rows, labels) / compute_inertia(rows, peer_labels)
            shape = f"{len(rows):,} x {rows.shape[1]}"
            yield name, shape, fastest, f"{peer_seconds / seconds:.1f}", f"{inertia_ratio:.3f}"


def measure_scaling(rows):
    for procedure in K_SELECTING_PROCEDURES:
        small = time_method(make_method(procedure, None), rows[: len(rows) // 10])[0]
        large = time_method(make_method(procedure, None), rows)[0]
        yield procedure, f"{small:.2f}", f"{large / small:.1f}"


def main():
    import_module("sklearn.cluster")  # loads its thread pools, so that they can be limited
    with threadpool_limits(THREADS):
        header = ["Method", "Rows x columns", "Fastest peer", "Its time over ours"]
        print_table([*header, "Our inertia over its"], compare_with_peers())
        rows = make_blobs(200_000, 4, 8, 6)
        header = ["Choosing k", f"Seconds at {len(rows) // 10:,} x 4"]
        print_table([*header, "Times that at ten times the rows"], measure_scaling(rows))


if __name__ == "__main__":
    main()
