"""The maximin-distance algorithm (Tou & Gonzalez 1974)."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from attrs import frozen

from mixsel.errors import FitError, MixselError
from mixsel.model import Array, Block, Dataset, Key, Mixture, Note, Step
from mixsel.numerics.partitions import labelled_mixture
from mixsel.plugin import Context, Distance, Family, Initialiser, Search, option
from mixsel.toolkit.distances import Metric, compute_centres
from mixsel.toolkit.partition_search import (
    USER_THRESHOLD,
    collect_path,
    draw_start_sample,
    explain_threshold,
    get_allowed_k,
    score_partition,
)

FRACTION = Key[float]("fraction", "The smallest `fraction` at which maximin gives this Step.")


@frozen(eq=False)
class Cover:
    """Rows chosen as centres, with each row's nearest centre."""

    centres: Array
    labels: Array
    relative_radius: float
    """The covering radius, divided by the largest distance between two centres."""


def iter_covers(block: Block, metric: Metric) -> Iterator[Cover]:
    """Farthest-first traversal: for k = 1, 2, ..., add the row farthest from all centres.

    It starts at the row farthest from the mean, so it is independent of the order of the rows.
    """
    rows = block.rows
    mean = block.weights @ rows / block.weights.sum()
    centres = [int(metric(rows, mean[None]).argmax())]
    min_distances = np.full(len(rows), np.inf)
    labels = np.zeros(len(rows), np.intp)
    diameter = 0.0
    while True:
        distances = metric(rows, rows[centres[-1:]])[:, 0]
        labels = np.where(distances < min_distances, len(centres) - 1, labels)
        np.minimum(min_distances, distances, out=min_distances)
        diameter = max(diameter, distances[centres].max())
        farthest = int(min_distances.argmax())
        radius = float(min_distances[farthest])
        yield Cover(rows[centres], labels, radius / diameter if diameter else math.inf)
        if radius == 0:
            return
        centres.append(farthest)


@frozen(kw_only=True)
class Maximin(Search):
    """Make a centre of the row farthest from all centres, while it is beyond a threshold."""

    name = "maximin"
    needs_rows = True

    distance: Distance = option("euclidean", "The distance between two rows.")
    fraction: float | None = option(
        None,
        "The threshold over the largest distance between centres. Default: by the criterion.",
        above=0,
        at_most=1,
    )
    recentre: bool = option(True, "Finally, recompute each centre from its cluster's rows.")

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        metric = Metric.from_data(self.distance, data)
        covers = islice(iter_covers(data.rows(), metric), ctx.limit)
        reason = explain_threshold(ctx, self.fraction)
        if self.fraction is not None:
            for cover in covers:
                if cover.relative_radius <= self.fraction:
                    ctx.note(
                        Note("adaptive.maximin_fraction", fraction=self.fraction, reason=reason)
                    )
                    return iter([self._build_step(cover, metric, data, ctx)])
            raise MixselError(
                Note("adaptive.fraction_too_small", fraction=self.fraction, limit=ctx.limit)
            )
        steps = (
            self._build_step(cover, metric, data, ctx)
            for cover in covers
            if len(cover.centres) in get_allowed_k(ctx)
        )
        path = collect_path(steps, data, ctx)
        if (best := ctx.best(path, data)) and best.n_components > 1:
            fraction = best.details[FRACTION] * 1.0005  # so that formatting never rounds it down
            ctx.note(Note("adaptive.maximin_fraction", fraction=fraction, reason=reason))
        else:
            ctx.note(Note("adaptive.maximin_one_centre", reason=reason))
        return iter(path)

    def _build_step(self, cover: Cover, metric: Metric, data: Dataset, ctx: Context) -> Step:
        k = len(cover.centres)
        details: dict[str, float] = {FRACTION: float(cover.relative_radius)} if k > 1 else {}
        if self.fraction is not None:
            details[USER_THRESHOLD] = 1
        if self.recentre:
            centres = compute_centres(self.distance, data.rows(), cover.labels, k)
            step = score_partition(data, ctx, rule=metric.build_rule(centres), details=details)
            if step.ok:  # a recomputed centre may lose all its rows; a centre on a row cannot
                return step
        return score_partition(data, ctx, rule=metric.build_rule(cover.centres), details=details)


@frozen(kw_only=True)
class MaximinStart(Initialiser):
    """Centres on the rows that are farthest apart. It is deterministic."""

    name = "maximin"
    handles_missing = True

    distance: Distance = option("euclidean", "The distance between two rows.")

    def __call__(self, data: Dataset, family: Family, k: int | None, ctx: Context) -> Mixture:
        sample, k = draw_start_sample(data, k, ctx)
        imputed = sample.filled()
        covers = iter_covers(imputed.rows(), Metric.from_data(self.distance, imputed))
        for cover in islice(covers, k - 1, k):
            return labelled_mixture(sample, family, cover.labels)
        raise FitError(Note("adaptive.too_few_separate_rows", k=k))
