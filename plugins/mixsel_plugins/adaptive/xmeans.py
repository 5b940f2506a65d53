"""x-means: split clusters in two by k-means while BIC prefers the halves."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError
from mixsel.model import Array, Dataset, Key, Mixture, Note, Step
from mixsel.numerics.merging import merge
from mixsel.numerics.partitions import labelled_mixture
from mixsel.plugin import Context, Distance, Procedure, Search, option
from mixsel.toolkit.partition_search import assign_rows, get_allowed_k, score_partition, select_rows
from mixsel_plugins.adaptive.rejoin import compute_split_gains, iter_merges
from mixsel_plugins.adaptive.splitting import initialise_kmeans, run_kmeans, split_component

INITIAL_K = Key[float]("first", "The k that x-means started from.")
SPLIT_COUNT = Key[float]("splits", "The number of splits that x-means made.")
MERGE_COUNT = Key[float]("merges", "The number of merges that x-means made.")

MAX_STALLED_ROUNDS = 3
"""Pelleg & Moore's form ends after this many consecutive rounds without a lower BIC."""


@frozen(eq=False)
class Split:
    """A candidate split of one cluster."""

    members: Array
    """The cluster's indices into `data.rows()`."""
    in_second_half: Array
    halves: Mixture | None
    """None if the cluster cannot be split."""
    gain: float
    """The decrease in BIC."""


@frozen(kw_only=True)
class XMeans(Search):
    """Split each cluster in two while that lowers its BIC."""

    name = "x-means"
    needs_rows = True

    form: Literal["ishioka", "pelleg-moore"] = option(
        "ishioka", "Recursive, with full covariances; or in rounds, with spherical clusters."
    )
    distance: Distance = option("euclidean", "The distance that k-means splits by.")
    merge: bool = option(True, "In Ishioka's form, finally merge pairs that BIC prefers as one.")
    first: tuple[int, ...] | None = option(
        None, "The initial k of Ishioka's form. By default 2, 12 and, on large data, 48."
    )

    def check(self, procedure: Procedure) -> None:
        if self.first is not None and min(self.first, default=0) < 1:
            raise MixselError(Note("adaptive.invalid_initial_k"))

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        if self.form == "ishioka":
            # Many clusters together resemble one normal, which no single split improves on.
            default_k = (2, 12, 48) if data.n_distinct >= 48 * 50 else (2, 12)
            initial_k = sorted({min(k, ctx.limit) for k in self.first or default_k})
            runs = [self._run_ishioka(data, k, ctx) for k in initial_k]
            runs = [runs[i] for i in ctx.score(runs, data).argsort(kind="stable")]
            if runs[0].ok:
                k, splits, merges = map(runs[0].details.get, (INITIAL_K, SPLIT_COUNT, MERGE_COUNT))
                ctx.note(Note("adaptive.xmeans_ishioka", initial_k=k, splits=splits, merges=merges))
        else:
            runs = [self._run_pelleg_moore(data, ctx)]
        best_by_k = {step.n_components: step for step in runs[::-1]}
        if list(best_by_k) == [ctx.limit] and ctx.limit > ctx.k[0]:
            ctx.note(Note("adaptive.xmeans_k_limit", limit=ctx.limit))
        return (best_by_k[k] for k in sorted(best_by_k))

    def _run_ishioka(self, data: Dataset, initial_k: int, ctx: Context) -> Step:
        """Ishioka (2000, 2006). The initial clusters change only by splits and merges."""
        if not (start := initialise_kmeans(data, initial_k, self.distance, ctx)).ok:
            return start
        splits = self._propose_splits(start, data, ctx)
        while len(splits) < ctx.limit:
            ctx.progress("Splitting clusters", len(splits), None)
            best = max(splits, key=lambda split: split.gain)
            if best.halves is None or (best.gain <= 0 and len(splits) in get_allowed_k(ctx)):
                break
            splits.remove(best)
            for mask in (~best.in_second_half, best.in_second_half):
                splits.append(self._propose_split(data, best.members[mask], ctx))
        labels = np.empty(data.n_distinct, np.intp)
        for j, split in enumerate(splits):
            labels[split.members] = j
        if self.merge:
            normal = labelled_mixture(data, ctx.part("family", "VVV"), labels)
            if merges := [clusters for _, clusters in iter_merges(normal, data.n, ctx)]:
                labels = merges[-1][labels]
        details: dict[str, float] = {
            INITIAL_K: initial_k,
            SPLIT_COUNT: len(splits) - initial_k,
            MERGE_COUNT: len(splits) - 1 - int(labels.max()),
        }
        return score_partition(data, ctx, labels=labels, details=details)

    def _run_pelleg_moore(self, data: Dataset, ctx: Context) -> Step:
        """Pelleg & Moore (2000). If no split has a positive gain, the best one is still made."""
        best = step = initialise_kmeans(data, ctx.k[0], self.distance, ctx)
        best_bic = math.inf
        stalled_count = 0
        while step.ok and stalled_count < MAX_STALLED_ROUNDS:
            mixture = step.mixture
            k = mixture.k
            stalled_count += 1
            ctx.progress("Splitting clusters", k, None)
            bic = compute_spherical_bic(mixture, data.n)
            if k in get_allowed_k(ctx) and bic < best_bic:
                best = step
                best_bic = bic
                stalled_count = 0
            if k == ctx.limit:
                break
            splits = self._propose_splits(step, data, ctx)
            gains = np.array([split.gain for split in splits])
            if gains.max() == -math.inf:
                break
            for j in np.argsort(-gains)[: np.clip((gains > 0).sum(), 1, ctx.limit - k)]:
                halves = splits[j].halves
                assert halves is not None
                mixture = split_component(mixture, j, halves)
            step = run_kmeans(data, mixture, self.distance, ctx)
        ctx.note(Note("adaptive.xmeans_pelleg_moore"))
        return score_partition(data, ctx, rule=best.rule) if best.ok else best

    def _propose_splits(self, step: Step, data: Dataset, ctx: Context) -> list[Split]:
        labels = assign_rows(step, data)
        clusters = (np.flatnonzero(labels == j) for j in range(step.n_components))
        return [self._propose_split(data, members, ctx) for members in clusters]

    def _propose_split(self, data: Dataset, members: Array, ctx: Context) -> Split:
        if len(members) > 1:
            cluster = select_rows(data, members)
            if (step := initialise_kmeans(cluster, 2, self.distance, ctx)).ok:
                halves = step.mixture
                if self.form == "ishioka":
                    gain = compute_split_gains(halves, np.array([[0, 1]]), cluster.n)[0]
                else:
                    gain = compute_spherical_bic(merge(halves, 0, 1), cluster.n)
                    gain -= compute_spherical_bic(halves, cluster.n)
                return Split(members, assign_rows(step, cluster) == 1, halves, float(gain))
        return Split(members, members[:0], None, -math.inf)


def compute_spherical_bic(mixture: Mixture, n: float) -> float:
    """BIC of a partition into spherical clusters with the common variance SSE / (d(n - k))."""
    means, covariances = mixture.moments()
    k, d = means.shape
    residual_dof = d * max(n - k, 1e-9)
    variance = n * mixture.weights @ np.einsum("kaa->k", covariances) / residual_dof
    entropy = -mixture.weights @ np.log(mixture.weights)
    deviance = n * d * math.log(2 * math.pi * variance) + residual_dof + 2 * n * entropy
    return float(deviance + k * (d + 1) * math.log(n))
