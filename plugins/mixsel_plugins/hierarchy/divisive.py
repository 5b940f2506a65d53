"""Divisive clustering: from one cluster, split one at a time."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError
from mixsel.model import Array, Block, Dataset, Note, Step
from mixsel.plugin import Context, Distance, Procedure, Search, option
from mixsel.toolkit.distances import Metric
from mixsel.toolkit.partition_search import (
    assign_rows,
    collect_path,
    explain_threshold,
    get_allowed_k,
    score_partition,
    select_rows,
)
from mixsel_plugins.hierarchy.cuts import cut_tree, iter_as_splits
from mixsel_plugins.hierarchy.kernels import run_diana
from mixsel_plugins.hierarchy.tree import Tree, check_row_count, compute_condensed_distances


@frozen(kw_only=True)
class Divisive(Search):
    """Repeatedly split the widest cluster, by DIANA or by k-means."""

    name = "divisive"
    needs_rows = True

    method: Literal["auto", "diana", "bisecting"] = option(
        "auto", "DIANA, bisecting k-means, or DIANA up to max_rows and bisecting beyond."
    )
    distance: Distance = option("euclidean", "The distance between rows, or to a centre.")
    height: float | None = option(
        None, "With DIANA, split all clusters of a larger diameter than this.", at_least=0
    )
    max_rows: int = option(5000, "The maximum number of distinct rows for DIANA.", at_least=2)

    def check(self, procedure: Procedure) -> None:
        if self.height is not None and self.method == "bisecting":
            raise MixselError(Note("hierarchy.height_without_tree"))

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        ctx.progress("Splitting clusters", 0, None)
        if self.method == "auto" and self.height is None and data.n_distinct > self.max_rows:
            ctx.note(Note("hierarchy.bisecting_fallback", max_rows=self.max_rows))
        elif self.method != "bisecting":
            return self._run_diana(data, ctx)
        return self._run_bisecting(data, ctx)

    def _run_diana(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        check_row_count(data, self.max_rows, "DIANA")
        block = data.rows()
        metric = Metric.from_data(self.distance, data)
        condensed = compute_condensed_distances(block.rows, metric)
        splits = Tree.from_kernel(data.n_distinct, run_diana, condensed, block.weights)
        tree = splits.select_merges(np.arange(data.n_distinct - 1)[::-1]).sort_by_height()
        steps, edges = cut_tree(tree, self.height, metric.units, data, ctx)
        return iter_as_splits(steps, edges.heights, "diameter")

    def _run_bisecting(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        fractions: list[float] = []
        steps = (
            score_partition(data, ctx, labels=labels.copy())
            for k, labels in enumerate(self._iter_bisections(data, fractions, ctx), 1)
            if k in get_allowed_k(ctx)
        )
        path = collect_path(steps, data, ctx)
        ctx.note(Note("hierarchy.bisected", reason=explain_threshold(ctx)))
        return iter_as_splits(path, np.array(fractions), "share of inertia")

    def _iter_bisections(
        self, data: Dataset, fractions: list[float], ctx: Context
    ) -> Iterator[Array]:
        """Labels for k = 1, 2, ... Appends each split cluster's share of inertia to `fractions`."""
        initialiser = ctx.part("initialiser", "kmeans", tries=3)
        fitter = ctx.part("fitter", "kmeans", distance=self.distance)
        labels = np.zeros(data.n_distinct, np.intp)
        inertias = [1.0]
        members = [np.arange(data.n_distinct)]
        yield labels
        while max(inertias) > 0:
            j = int(np.argmax(inertias))
            cluster = select_rows(data, members[j]) if len(members) > 1 else data
            sample = data.holding(cluster.pilot)
            step = fitter(sample, initialiser(sample, ctx.families[0], 2, ctx), ctx)
            if not step.ok:
                inertias[j] = 0.0
                continue
            fractions.append(inertias[j] / sum(inertias))
            in_second_half = assign_rows(step, cluster) == 1
            members.append(members[j].compress(in_second_half))
            members[j] = members[j].compress(~in_second_half)
            labels[members[-1]] = len(inertias)
            sample_labels = assign_rows(step, sample)
            inertias[j] = _compute_inertia(sample.rows().take(sample_labels == 0))
            inertias.append(_compute_inertia(sample.rows().take(sample_labels == 1)))
            yield labels


def _compute_inertia(block: Block) -> float:
    deviations = block.rows - block.rows[0]
    deviations -= block.weights @ deviations / block.weights.sum()
    return float((block.weights @ deviations**2).sum())
