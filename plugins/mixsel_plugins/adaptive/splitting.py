"""The k-means and split operations that x-means and ISODATA share."""

from attrs import evolve

from mixsel.model import Dataset, Mixture, Step
from mixsel.plugin import Context, Distance


def run_kmeans(data: Dataset, start: Mixture, distance: Distance, ctx: Context) -> Step:
    """k-means from `start`."""
    step: Step = ctx.part("fitter", "kmeans", distance=distance)(data, start, ctx)
    return step


def initialise_kmeans(data: Dataset, k: int, distance: Distance, ctx: Context) -> Step:
    """k-means from a new start. Its mixture is normal, regardless of `ctx.families`."""
    initialiser = ctx.part("initialiser", "kmeans", tries=4, surplus=1)
    return run_kmeans(data, initialiser(data, ctx.part("family", "VVV"), k, ctx), distance, ctx)


def split_component(mixture: Mixture, j: int, halves: Mixture) -> Mixture:
    """The mixture with component j replaced by the two `halves`, at the indices j and k."""
    scaled = evolve(halves, weights=halves.weights * mixture.weights[j])
    return mixture.take([*range(mixture.k), j]).put([j, mixture.k], scaled)
