"""How often BIC alone, and BIC with each grouping, selects the true number of clusters."""

import numpy as np

import mixsel
from harness import make_parser, print_table

GROUPINGS = ("none", "ridgeline", "entropy")

# Each draws n rows of one cluster with a standard deviation of about 1.
SHAPES = {
    "normal": lambda rng, n: rng.normal(size=(n, 2)),
    "skewed": lambda rng, n: rng.gamma(3, 3**-0.5, (n, 2)),
    "boxes": lambda rng, n: rng.uniform(-1.73, 1.73, (n, 2)),
    "crosses": lambda rng, n: rng.normal(size=(n, 2)) * rng.choice([[1.4, 0.2], [0.2, 1.4]], n),
}
SETTINGS = [(shape, k, 8) for shape in SHAPES for k in (1, 3)] + [("normal", 3, 3.5)]


def count_correct(run_count):
    for shape, k, separation in SETTINGS:
        counts = dict.fromkeys(GROUPINGS, 0)
        centres = separation * np.array([[0, 0], [1, 0], [0.5, 0.87]])[np.arange(600) % k]
        for seed in range(run_count):
            rows = centres + SHAPES[shape](np.random.default_rng(seed), 600)
            for grouping in GROUPINGS:
                options = {"families": ["VVV"], "grouping": grouping, "search.starts": 10}
                counts[grouping] += mixsel.select(rows, "lpa", options=options).n_clusters == k
        yield shape, k, separation if k > 1 else "", *counts.values()


if __name__ == "__main__":
    run_count = 1 if make_parser(__doc__, "one run of each setting").parse_args().quick else 20
    print_table(["Shape", "k", "Separation in SDs", *GROUPINGS], count_correct(run_count))
    print(f"Correct selections in {run_count} runs of 600 rows.")
