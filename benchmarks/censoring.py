"""How often `auto` finds the true number of clusters when values are censored.

Compares the reader's draws from the tail with half the limit and with missing values.
Run: python benchmarks/censoring.py [REPLICATES]
"""

import sys

import numpy as np

import mixsel

ROW_COUNT = 400
CENSORED_SHARES = (0.1, 0.3)


def draw_rows(scenario: str, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    noise = rng.normal(size=(ROW_COUNT, 3))
    if scenario == "three clusters":
        centres = np.array([[4, 10, 16], [10, 16, 4], [16, 4, 10]])
        return centres[rng.integers(3, size=ROW_COUNT)] + noise, 3
    if scenario == "one normal":
        return 5 + noise, 1
    correlated = 0.8 * rng.normal(size=(ROW_COUNT, 1)) + 0.6 * noise
    return (np.exp(correlated / 2) if scenario == "one log-normal" else 5 + correlated), 1


def count_successes(scenario: str, share: float, replicate_count: int) -> dict[str, int]:
    counts = dict.fromkeys(("tail", "half the limit", "missing"), 0)
    for seed in range(replicate_count):
        rows, k = draw_rows(scenario, np.random.default_rng(seed))
        rows = rows.round(3)
        limit = round(float(np.quantile(rows, share)), 2)
        substitutes = {"tail": f"<{limit}", "half the limit": str(limit / 2), "missing": ""}
        for method, substitute in substitutes.items():
            cells = np.where(rows < limit, substitute, rows.astype(str))
            result = mixsel.select(dict(zip("abc", cells.T, strict=True)), threads=1)
            counts[method] += result.n_clusters == k
    return counts


if __name__ == "__main__":
    replicate_count = int(sys.argv[1]) if len(sys.argv) > 1 else 10
    for scenario in ("one normal", "one correlated", "one log-normal", "three clusters"):
        for share in CENSORED_SHARES:
            counts = count_successes(scenario, share, replicate_count)
            print(f"{scenario}, {share:.0%} censored, of {replicate_count}: {counts}", flush=True)
