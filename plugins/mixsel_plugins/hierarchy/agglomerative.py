"""Agglomerative clustering by the recurrence of Lance & Williams (1967).

When clusters i and j are merged, their distance to any other cluster h becomes
alpha_i d(h, i) + alpha_j d(h, j) + beta d(i, j) + gamma |d(h, i) - d(h, j)|.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError
from mixsel.model import Block, Dataset, Mixture, Note, Step
from mixsel.numerics.partitions import labelled_mixture
from mixsel.plugin import Context, Distance, Family, Initialiser, Procedure, Search, option
from mixsel.toolkit.distances import Metric, SupportsEmbedding
from mixsel.toolkit.partition_search import draw_start_sample
from mixsel_plugins.hierarchy import tree as trees
from mixsel_plugins.hierarchy.cuts import cut_tree, iter_as_merges
from mixsel_plugins.hierarchy.kernels import BY_SIZE, CONSTANT, WARD, run_agglomeration

LinkageName = Literal[
    "ward", "single", "complete", "average", "weighted", "centroid", "median", "flexible"
]  # fmt: skip

DISTORTION_CODES = {
    -1: "hierarchy.space_contracting",
    0: "hierarchy.space_conserving",
    1: "hierarchy.space_dilating",
}


@frozen
class Recurrence:
    """The Lance-Williams recurrence of one linkage."""

    coefficients: tuple[float, ...] = (0.5, 0.5, 0.0, 0.0)
    weighting: int = CONSTANT
    is_geometric: bool = False
    """Whether it updates squared distances between centres, so that only centres are stored."""
    distortion: int = 0
    """A key of DISTORTION_CODES."""


RECURRENCES = {
    "single": Recurrence((0.5, 0.5, 0.0, -0.5), distortion=-1),
    "complete": Recurrence((0.5, 0.5, 0.0, 0.5), distortion=1),
    "average": Recurrence(weighting=BY_SIZE),
    "weighted": Recurrence(),
    "centroid": Recurrence(weighting=BY_SIZE, is_geometric=True),
    "median": Recurrence(is_geometric=True),
    "ward": Recurrence(weighting=WARD, is_geometric=True, distortion=1),
}


@frozen(kw_only=True)
class LinkageOptions:
    """The options that the search and the initialiser share."""

    linkage: LinkageName | tuple[float, ...] = option(
        "ward",
        "A named linkage, or [alpha_i, alpha_j, beta, gamma], where i is the larger cluster.",
    )
    distance: Distance = option("euclidean", "The distance between two rows.")
    beta: float = option(-0.25, "The beta of the flexible linkage.", at_least=-1, at_most=0.99)
    squared: bool = option(False, "Apply flexible or custom coefficients to squared distances.")

    def check(self, procedure: Procedure) -> None:
        if isinstance(self.linkage, tuple) and len(self.linkage) != 4:
            raise MixselError(Note("hierarchy.coefficient_count", count=len(self.linkage)))
        if self.get_recurrence().is_geometric and not isinstance(self.distance, SupportsEmbedding):
            name = self.distance.name
            raise MixselError(
                Note("hierarchy.non_euclidean_distance", linkage=self.linkage, distance=name)
            )

    def get_recurrence(self) -> Recurrence:
        if isinstance(self.linkage, str) and self.linkage in RECURRENCES:
            return RECURRENCES[self.linkage]
        flexible = ((1 - self.beta) / 2, (1 - self.beta) / 2, self.beta, 0.0)
        coefficients = flexible if isinstance(self.linkage, str) else self.linkage
        alpha_i, alpha_j, beta, gamma = coefficients
        # What the update adds to the mean distance, in a triangle with sides 1, 1.2 and 0.5.
        excess = 1.1 * (alpha_i + alpha_j - 1) + 0.5 * beta + 0.2 * gamma
        return Recurrence(coefficients, distortion=int(np.sign(round(excess, 9))))

    def build_tree(self, block: Block, metric: Metric) -> trees.Tree:
        if self.linkage == "single":
            return trees.build_spanning_tree(block.rows, metric)
        recurrence = self.get_recurrence()
        is_squared = recurrence.is_geometric or (self.squared and self.linkage not in RECURRENCES)
        if recurrence.is_geometric:
            inputs = trees.embed_points(block.rows, metric), trees.NO_DISTANCES
        else:
            condensed = trees.compute_condensed_distances(block.rows, metric)
            if is_squared:
                condensed *= condensed
            inputs = trees.NO_POINTS, condensed
        parameters = block.weights.copy(), np.array(recurrence.coefficients), recurrence.weighting
        tree = trees.Tree.from_kernel(len(block.rows), run_agglomeration, *inputs, *parameters)
        return tree.with_root_heights() if is_squared else tree


@frozen(kw_only=True)
class Agglomerative(LinkageOptions, Search):
    """Repeatedly merge the two closest clusters, and score each cut of the tree."""

    name = "agglomerative"
    needs_rows = True

    height: float | None = option(None, "The cut height. Default: by the criterion.", at_least=0)
    max_rows: int = option(20_000, "The maximum number of distinct rows.", at_least=2)

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        trees.check_row_count(data, self.max_rows, self.name)
        ctx.progress("Merging clusters", 0, None)
        metric = Metric.from_data(self.distance, data)
        tree = self.build_tree(data.rows(), metric)
        linkage = self.linkage if isinstance(self.linkage, str) else list(self.linkage)
        ctx.note(Note(DISTORTION_CODES[self.get_recurrence().distortion], linkage=linkage))
        return iter_as_merges(*cut_tree(tree, self.height, metric.units, data, ctx), "height")


@frozen(kw_only=True)
class HierarchicalStart(LinkageOptions, Initialiser):
    """The clusters of an agglomerative tree, built on a sample of large data."""

    name = "hierarchical"
    handles_missing = True

    def __call__(self, data: Dataset, family: Family, k: int | None, ctx: Context) -> Mixture:
        sample, k = draw_start_sample(data, k, ctx)
        imputed = sample.filled()
        tree = self.build_tree(imputed.rows(), Metric.from_data(self.distance, imputed))
        cuts = np.arange(sample.n_distinct - k, sample.n_distinct - 1)
        return labelled_mixture(sample, family, tree.label_rows(cuts))
