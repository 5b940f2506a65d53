"""How often `segment` finds the planted segments, and calls those of one population natural.

python benchmarks/segments.py [REPLICATES]
"""

import sys
import time
from collections import Counter

import numpy as np
import polars as pl

import mixsel

ROW_COUNTS = (200, 2000)


def draw_customers(rng, row_count, k, separation, zero_share=0.0, correlation=0.0):
    """Spend, basket, visits, recency, age and three categories, of which sex and region are noise.

    The k segments' means are `separation` standard deviations apart, on the log scale.
    """
    labels = rng.choice(k, row_count, p=rng.dirichlet(np.full(k, 15)))
    rotation = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    simplex = np.linalg.svd(np.eye(6) - 1 / 6)[0][:, :5] * separation / np.sqrt(2)
    noise = np.sqrt(1 - correlation) * rng.normal(size=(row_count, 5))
    noise += np.sqrt(correlation) * rng.normal(size=(row_count, 1))
    scores = (simplex @ rotation)[labels] + noise
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    is_buyer = rng.random(row_count) >= zero_share
    preferred = np.where(rng.random(row_count) < 0.6, labels % 3, rng.integers(3, size=row_count))
    columns = {
        "spend": (is_buyer * np.exp(5 + 1.2 * scores[:, 0])).round(2),
        "basket": np.exp(3 + 0.7 * scores[:, 1]).round(2),
        "visits": is_buyer * np.exp(2.5 + 0.8 * scores[:, 2]).astype(int),
        "recency": np.exp(3.5 + 0.8 * scores[:, 3]).astype(int),
        "age": (45 + 9 * scores[:, 4]).astype(int),
        "channel": np.array(["app", "web", "shop"])[preferred],
        "sex": rng.choice(["f", "m"], row_count),
        "region": rng.choice(["north", "south", "east", "west"], row_count),
    }
    return pl.DataFrame(columns), labels


def build_scenarios():
    """By name, a function from a generator and a row count to a table and its true labels."""

    def draw_one(draw_rows):
        return lambda rng, n: (draw_rows(rng, n), np.zeros(n, dtype=int))

    def draw_planted(*arguments):
        return lambda rng, n: draw_customers(rng, n, *arguments)

    return {
        "one: customers": draw_planted(1, 0),
        "one: correlated, a third zeros": draw_planted(1, 0, 1 / 3, 0.5),
        "one: uniform square": draw_one(lambda rng, n: rng.random((n, 2))),
        "one: 30 normal columns": draw_one(lambda rng, n: rng.normal(size=(n, 30))),
        "one: independent categories": draw_one(
            lambda rng, n: rng.choice(list("abc"), (n, 6), p=[0.6, 0.3, 0.1])
        ),
        **{f"{k} segments, 6 SD apart": draw_planted(k, 6) for k in (4, 5, 6)},
        "5 segments, 6 SD apart, a third zeros": draw_planted(5, 6, 1 / 3),
        "5 segments, 4 SD apart": draw_planted(5, 4),
    }


def main(replicate_count=5):
    print("| Table | Rows | Called natural | Right k | Adjusted Rand |\n|---|---|---|---|---|")
    for name, draw_table in build_scenarios().items():
        for row_count in ROW_COUNTS:
            totals = Counter()
            for seed in range(replicate_count):
                table, labels = draw_table(np.random.default_rng(seed), row_count)
                result = mixsel.select(table, "segment", truth=labels, threads=1)
                totals["natural"] += result.separation != "none"
                totals["right"] += result.n_clusters == labels.max() + 1
                totals["rand"] += result.agreement.adjusted_rand / replicate_count
            recovery = f"{totals['right']} | {totals['rand']:.2f}" if labels.any() else " | "
            print(f"| {name} | {row_count} | {totals['natural']}/{replicate_count} | {recovery} |")
    table, _ = draw_customers(np.random.default_rng(0), 1_000_000, 5, 6)
    start = time.process_time()
    mixsel.select(table, "segment", threads=1)
    print(f"A million rows: {time.process_time() - start:.1f} s of CPU time.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
