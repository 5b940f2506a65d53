"""Initialisers that choose k centres, and assign each row to the nearest."""

from functools import partial

import numpy as np
from attrs import frozen

from mixsel.model import Array, Dataset, Mixture
from mixsel.numerics.centres import run_lloyd, seed_kmeans_plus_plus, sum_by_nearest_centre
from mixsel.numerics.partitions import centred_mixture
from mixsel.plugin import Context, Family, Initialiser, option
from mixsel.toolkit.partition_search import draw_start_sample

RESTART_BUDGET = 60_000
"""The limit on restarts x rows x centres. One run is always made."""


class CentreInitialiser(Initialiser):
    """The base class of initialisers that choose centres on a sample."""

    handles_missing = True

    def choose_centres(self, sample: Dataset, k: int, ctx: Context) -> Array:
        """Centres (k, d) for a `sample` without missing values."""
        raise NotImplementedError

    def __call__(self, data: Dataset, family: Family, k: int | None, ctx: Context) -> Mixture:
        sample, k = draw_start_sample(data, k, ctx)
        return centred_mixture(sample, family, self.choose_centres(sample.filled(), k, ctx))


@frozen(kw_only=True)
class RandomStart(CentreInitialiser):
    """Centres on distinct rows drawn at random."""

    name = "random"

    def choose_centres(self, sample: Dataset, k: int, ctx: Context) -> Array:
        block = sample.rows()
        return ctx.rng.choice(block.rows, k, replace=False, p=block.weights / block.weights.sum())


@frozen(kw_only=True)
class PlusPlusStart(CentreInitialiser):
    """Centres on rows drawn far apart, by greedy k-means++."""

    name = "kmeans++"

    def choose_centres(self, sample: Dataset, k: int, ctx: Context) -> Array:
        return seed_kmeans_plus_plus(sample.rows(), k, ctx.rng)


@frozen(kw_only=True)
class KMeansStart(CentreInitialiser):
    """Euclidean k-means from a k-means++ start."""

    name = "kmeans"

    iterations: int = option(100, "The maximum number of k-means iterations.", at_least=0)
    tries: int = option(1, "Keep the best of this many runs; fewer if k is large.", at_least=1)
    surplus: float = option(
        0.0, "Seed surplus * k extra centres, then merge the nearest.", at_least=0, at_most=4
    )

    def choose_centres(self, sample: Dataset, k: int, ctx: Context) -> Array:
        run_count = min(self.tries, RESTART_BUDGET // (sample.n_distinct * k))
        if k == 1 or run_count <= 1:
            return self._run_kmeans(sample, k, self.surplus, ctx)
        runs = [
            self._run_kmeans(sample, k, 0.0 if i % 2 else self.surplus, ctx)
            for i in range(run_count)
        ]
        return min(runs, key=lambda run: sample.reduce(partial(sum_by_nearest_centre, run))[2])

    def _run_kmeans(self, sample: Dataset, k: int, surplus: float, ctx: Context) -> Array:
        seed_count = min(k + round(surplus * k), sample.n_distinct)
        centres = seed_kmeans_plus_plus(sample.rows(), seed_count, ctx.rng)
        if seed_count > k:
            centres = run_lloyd(sample, centres, 3)
            sizes = sample.reduce(partial(sum_by_nearest_centre, centres))[0]
            centres = _merge_centres(centres, np.maximum(sizes, 1e-100), k)
        return run_lloyd(sample, centres, self.iterations)


def _merge_centres(centres: Array, sizes: Array, k: int) -> Array:
    """k centres, by Ward's agglomeration. Overwrites `centres` and `sizes`."""

    def compute_costs(i: int) -> Array:
        costs = ((centres - centres[i]) ** 2).sum(axis=1) / (1 / sizes + 1 / sizes[i]) + mask
        costs[i] = np.inf
        return np.asarray(costs)

    mask = np.zeros(len(centres))  # infinite for a centre that was merged into another
    costs = np.array([compute_costs(i) for i in range(len(centres))])
    for _ in range(len(centres) - k):
        i, j = divmod(int(costs.argmin()), len(centres))
        sizes[i] += sizes[j]
        centres[i] += (centres[j] - centres[i]) * sizes[j] / sizes[i]
        mask[j] = costs[j] = costs[:, j] = np.inf
        costs[i] = costs[:, i] = compute_costs(i)
    return np.asarray(centres[mask == 0])
