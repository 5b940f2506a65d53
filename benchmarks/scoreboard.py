"""The accuracy of `auto`. Usage: python benchmarks/scoreboard.py [PART ...]

The parts are real, public, best-fit, simulated, simulated-peers and peers; the default is all but
the last. The first three need MIXSEL_DATA. `peers` reruns mclust and scikit-learn, which takes
about half an hour, and rewrites peers-simulated.tsv, which `simulated-peers` reads.
"""

import csv
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

import mixsel
from generator import SHAPES, generate_hard_problem, generate_problem
from harness import print_table
from peers import load_public_data, load_real_table, run_mclust, run_sklearn_sweep

PUBLIC_RESULTS = Path(__file__).with_name("peers.tsv")
SIMULATED_RESULTS = Path(__file__).with_name("peers-simulated.tsv")
REAL_RESULTS = Path(__file__).with_name("peers-real.tsv")
NEGATIVE_CONTROLS = {"skulls"}
"""Their classes form no clusters, so the correct k is 1. They are left out of the totals."""
TEST_SEEDS = range(1001, 1401, 2)
HARD_TEST_SEEDS = range(1001, 1481, 2)
PEER_SEEDS = range(1, 160, 2)
MCLUST_TIMEOUT = 60
NORMAL_FAMILIES = [
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE",
    "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV",
]  # fmt: skip
SUBSETS = {
    "All": lambda problem: True,
    **{f"Shape: {s}": lambda problem, shape=s: problem.shape == shape for s in SHAPES},
    "One population": lambda problem: problem.k == 1,
    "More than 12 clusters": lambda problem: problem.k > 12,
    "More than 10 columns": lambda problem: problem.rows.shape[1] > 10,
    "Closest pair under 4.5 apart": lambda problem: problem.k > 1 and problem.separation < 4.5,
    "Different spreads": lambda problem: problem.k > 1 and problem.covariance_type != "equal",
    "With outliers": lambda problem: problem.has_outliers,
}


class Score(NamedTuple):
    is_correct: bool
    ari: float
    confidence: str = ""


def read_records(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def compare_with_peers(records, load_data):
    """Print k and ARI on each data set with default options, beside the peers' `records`."""
    table = []
    scores = {"mixsel": [], "mclust": [], "sklearn": []}
    for name in dict.fromkeys(name for name, _ in records):
        rows, labels = load_data(name)
        true_k = len(set(labels))
        result = mixsel.select(rows)
        outcomes = {"mixsel": (result.n_clusters, adjusted_rand_score(labels, result.labels))}
        for tool in ("mclust", "sklearn"):
            if record := records.get((name, tool)):
                outcomes[tool] = int(record["k"]), float(record["ari"])
        expected_k = 1 if name in NEGATIVE_CONTROLS else true_k
        cells = dict.fromkeys(scores, "did not finish")
        for tool, (k, ari) in outcomes.items():
            if name not in NEGATIVE_CONTROLS:
                scores[tool].append((k == true_k, ari))
            cells[tool] = f"{f'**{k}**' if k == expected_k else k} ({ari:.2f})"
        table.append([name, true_k, *cells.values(), f"{result.separation}, {result.confidence}"])
    totals = [
        f"{sum(correct for correct, _ in pairs)} of {len(pairs)} ({np.mean(pairs, axis=0)[1]:.3f})"
        for pairs in scores.values()
    ]
    header = ["Data", "Classes", "mixsel", "mclust", "scikit-learn", "Separation, confidence"]
    print_table(header, [*table, ["Correct k (mean ARI)", "", *totals, ""]])


def score_public_data():
    records = {(r["data"], r["tool"]): r for r in read_records(PUBLIC_RESULTS) if r["ari"]}
    compare_with_peers(records, load_public_data)


def score_real_tables():
    records = {(r["data"], r["tool"]): r for r in read_records(REAL_RESULTS) if r["ari"]}
    compare_with_peers(records, load_real_table)


def score_best_fit():
    """The minimum BIC on the path minus the better peer's, with the 14 normal families."""
    records = read_records(PUBLIC_RESULTS)
    options = {"families": NORMAL_FAMILIES, "scale": "none", "criterion": "bic"}
    deltas = {}
    # On these two, a peer's best model has a collapsed component.
    for name in sorted({record["data"] for record in records} - {"ecoli", "galaxies"}):
        best = min((r for r in records if r["data"] == name), key=lambda r: float(r["bic"]))
        result = mixsel.select(load_public_data(name)[0], k=f"1:{best['k_max']}", options=options)
        deltas[name] = min(s.criteria["bic"] for s in result.path if s.ok) - float(best["bic"])
    values = np.array(list(deltas.values()))
    losses = ", ".join(f"{name} (+{delta:.1f})" for name, delta in deltas.items() if delta > 2)
    counts = [len(values), (values < -2).sum(), (abs(values) <= 2).sum(), losses or "none"]
    print_table(["Sets", "Lower BIC by more than 2", "Within 2", "Higher"], [counts])


def compute_ari(problem, labels):
    """The adjusted Rand index over the rows that are not outliers."""
    return adjusted_rand_score(problem.labels[problem.labels >= 0], labels[problem.labels >= 0])


def record_peers():
    """The peers search k = 1 to max(12, true k + 5)."""
    with SIMULATED_RESULTS.open("w") as file:
        print("seed", "tool", "k", "ari", sep="\t", file=file)
        for seed in PEER_SEEDS:
            problem = generate_problem(seed)
            max_k = max(12, problem.k + 5)
            results = {
                "mclust": run_mclust(problem.rows, max_k, MCLUST_TIMEOUT),
                "scikit-learn": run_sklearn_sweep(problem.rows, max_k),
            }
            for tool, result in results.items():
                if result:
                    ari = compute_ari(problem, result.labels)
                    print(seed, tool, result.k, f"{ari:.4f}", sep="\t", file=file, flush=True)


def format_scores(scores):
    """The count, the proportion of correct k and the mean ARI."""
    accuracy, mean_ari = np.mean([(score.is_correct, score.ari) for score in scores], axis=0)
    return [len(scores), f"{accuracy:.1%}", f"{mean_ari:.3f}"]


def score_problem(problem):
    result = mixsel.select(problem.rows)
    return Score(
        result.n_clusters == problem.k, compute_ari(problem, result.labels), result.confidence
    )


def score_simulations():
    """The held-out problems by subset and by kind, and the calibration of `confidence`."""
    problems = [generate_problem(seed) for seed in TEST_SEEDS]
    scores = [score_problem(problem) for problem in problems]
    table = []
    for name, predicate in SUBSETS.items():
        indices = [i for i, problem in enumerate(problems) if predicate(problem)]
        oracle_ari = np.mean([compute_ari(problems[i], problems[i].oracle_labels) for i in indices])
        table.append([name, *format_scores([scores[i] for i in indices]), f"{oracle_ari:.3f}"])
    print_table(["Problems", "Count", "Correct k", "Mean ARI", "True model's ARI"], table)

    hard_problems = [generate_hard_problem(seed) for seed in HARD_TEST_SEEDS]
    hard_scores = [score_problem(problem) for problem in hard_problems]
    scores_by_kind = {"All": hard_scores}
    for problem, score in zip(hard_problems, hard_scores, strict=True):
        scores_by_kind.setdefault(problem.kind.capitalize(), []).append(score)
    table = [[kind, *format_scores(group)] for kind, group in scores_by_kind.items()]
    print_table(["Hard problems", "Count", "Correct k", "Mean ARI"], table)

    scores += hard_scores
    pairs = zip(problems + hard_problems, scores, strict=True)
    subsets = {
        "All": scores,
        "One population": [score for problem, score in pairs if problem.k == 1],
        **{
            f"Confidence {level}": [score for score in scores if score.confidence == level]
            for level in ("high", "moderate", "low")
        },
    }
    table = [[name, *format_scores(group)] for name, group in subsets.items() if group]
    print_table(["Both sets", "Count", "Correct k", "Mean ARI"], table)
    high_share = np.mean([score.confidence == "high" for score in scores if score.is_correct])
    print(f'Of the correct answers, {high_share:.1%} have the confidence "high".\n')


def score_against_peers():
    """Each peer on the simulated problems that it finished, beside `auto` on the same problems."""
    problems = {seed: generate_problem(seed) for seed in PEER_SEEDS}
    scores = {seed: score_problem(problem) for seed, problem in problems.items()}
    table = []
    for tool in ("mclust", "scikit-learn"):
        records = {int(r["seed"]): r for r in read_records(SIMULATED_RESULTS) if r["tool"] == tool}
        peer = [Score(int(r["k"]) == problems[s].k, float(r["ari"])) for s, r in records.items()]
        table.append([tool, *format_scores(peer), *format_scores([scores[s] for s in records])[1:]])
    print_table(["Peer", "Count", "Its correct k", "Its ARI", "Our correct k", "Our ARI"], table)


PARTS = {
    "real": score_real_tables,
    "public": score_public_data,
    "best-fit": score_best_fit,
    "simulated": score_simulations,
    "simulated-peers": score_against_peers,
    "peers": record_peers,
}

if __name__ == "__main__":
    default = ["real", "public", "best-fit"] if "MIXSEL_DATA" in os.environ else []
    for part in sys.argv[1:] or [*default, "simulated", "simulated-peers"]:
        PARTS[part]()
