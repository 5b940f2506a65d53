"""Sections 9 to 11 of Kaneda and Arai's paper, on our reconstruction of their ring.

python examples/kernel_reduction.py [--runs 100] [--plot ring.png]
"""

import argparse

import numpy as np
from scipy import stats

import mixsel
from mixsel.numerics import merging
from mixsel.toolkit.similarity import compute_similarity


def print_selections(study):
    print("Sections 9 and 11: the ring, by both procedures and by EM\n")
    print(study)


def print_descents(study):
    print("\nSection 10: component sizes along the descent, in the first sample\n")
    for name in ("procedure-a", "procedure-b"):
        result = study.refit(name, 1)
        print(f"{name} selects k = {result.n_components}")
        for k in (14, 9, 7, 6, 4):
            sizes = np.sort(result.take(k).weights)[::-1] * result.data.n
            print(f"  k = {k:2}: ", *(f"{size:3.0f}" for size in sizes))

    print("\nThe two right-hand components (1, 2) and an outlying pair of kernels (3)\n")
    ring = study.design.model.mixture
    means, covariances = ring.moments()
    mixture = ring.family.from_moments(
        np.array([0.57, 0.426, 0.004]),
        np.array([*means[:2], [-1.5, 4.0]]),
        np.array([*covariances[:2], 0.1 * np.eye(2)]),
    )
    print("pair   MEASURE1  MEASURE2 of the moment merge")
    for i, j in merging.all_pairs(3):
        pair_similarity = compute_similarity(mixture.take([i]), mixture.take([j]))
        mixture_similarity = compute_similarity(mixture, merging.merge(mixture, i, j))
        print(f"{i + 1}, {j + 1}   {pair_similarity:8.3g}  {mixture_similarity:.5f}")


def print_alternative_bic(study, run_count):
    """EM's fits, rescored by sum_j w_j sum_i ln phi_j(x_i) in place of the likelihood."""
    selected_ks = []
    for run in range(1, run_count + 1):
        result = study.refit("em", run)
        scores = {}
        rows = result.table.values
        for step in result.path:
            if step.ok and 2 <= step.n_components <= 10:
                fit = result.take(step.n_components)
                normals = map(stats.multivariate_normal, fit.means, fit.covariances)
                objective = fit.weights @ [normal.logpdf(rows).sum() for normal in normals]
                scores[step.n_components] = step.n_parameters * np.log(len(rows)) - 2 * objective
        selected_ks.append(min(scores, key=scores.get))
    print(
        "\nSection 11: with the weights outside the logarithm, EM's BIC selects k = 2, as in the\n"
        f"paper, in {selected_ks.count(2)} of {run_count} samples."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="samples of the ring")
    parser.add_argument("--plot", help="an output file for the selected k and the box plots")
    flags = parser.parse_args()
    study = mixsel.simulate("ring", ["procedure-a", "procedure-b", "em"], runs=flags.runs)
    print_selections(study)
    print_descents(study)
    print_alternative_bic(study, min(flags.runs, 20))
    if flags.plot:
        study.plot(flags.plot)


if __name__ == "__main__":
    main()
