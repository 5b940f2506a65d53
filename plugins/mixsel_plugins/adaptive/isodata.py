"""ISODATA (Ball & Hall 1965; Tou & Gonzalez 1974)."""

from collections.abc import Iterator

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Dataset, Key, Mixture, Note, Step
from mixsel.numerics.merging import all_pairs, merge
from mixsel.plugin import Context, Distance, Search, option
from mixsel.toolkit.distances import Metric, describe_units
from mixsel.toolkit.partition_search import (
    USER_THRESHOLD,
    assign_rows,
    collect_path,
    explain_threshold,
    score_partition,
)
from mixsel_plugins.adaptive.splitting import initialise_kmeans, run_kmeans, split_component

WIDTH = Key[float]("width", "The standard deviation above which clusters were split.")
GAP = Key[float]("gap", "The distance below which centres were merged.")

DEFAULT_GAP_WIDTHS = 1.5
"""The halves of a normal are 1.6 standard deviations apart, so a split is not undone by a merge."""

WIDTH_DECAY = 0.97
"""The maximum ratio of a trial width to the previous one."""

MAX_STALLED_WIDTHS = 8
"""The search ends after this many consecutive widths that add no cluster."""


@frozen(kw_only=True)
class Isodata(Search):
    """k-means that discards small clusters, merges close ones and splits wide ones."""

    name = "isodata"

    distance: Distance = option("euclidean", "The distance from a row or a centre to a centre.")
    width: float | None = option(
        None,
        "Split a cluster above this standard deviation in any column. Default: by the criterion.",
        above=0,
    )
    gap: float | None = option(
        None, "Merge centres that are closer than this. By default, 1.5 widths.", at_least=0
    )
    smallest: float | None = option(
        None,
        "Discard a cluster below this fraction of the rows. By default 0.005, except for outliers.",
        at_least=0,
        at_most=0.5,
    )
    rounds: int = option(100, "The maximum number of discard, merge or split rounds.", at_least=1)

    @property
    def _min_weight(self) -> float:
        return 0.005 if self.smallest is None else self.smallest

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        start = initialise_kmeans(data, ctx.k[0], self.distance, ctx)
        if not start.ok:
            return iter([start])
        if ctx.limit == ctx.k[0]:
            ctx.note(Note("adaptive.isodata_fixed_k"))
            return iter([score_partition(data, ctx, rule=start.rule)])
        # The default gap is a multiple of the width, so it is Euclidean.
        distance = ctx.part("distance", "euclidean") if self.gap is None else self.distance
        metric = Metric.from_data(distance, data)
        if self.width is None:
            path = collect_path(self._scan_widths(start, metric, data, ctx), data, ctx)
            best = ctx.best(path, data)
        else:
            step = self._run_rounds(start, self.width, metric, data, ctx)[0]
            step = evolve(step, details={**step.details, USER_THRESHOLD: 1})
            best = _score_all_rows(step, data, ctx)
            path = [best]
        if best:
            note = Note(
                "adaptive.isodata_thresholds",
                width=best.details[WIDTH],
                units=describe_units(data),
                reason=explain_threshold(ctx, self.width),
                gap=best.details[GAP],
                gap_units=metric.units,
                percentage=100 * self._min_weight,
            )
            ctx.note(note)
        return iter(path)

    def refine(self, data: Dataset, step: Step, ctx: Context) -> Step:
        refined = run_kmeans(data, step.mixture, self.distance, ctx)
        return evolve(refined, details={**step.details, **refined.details})

    def _scan_widths(
        self, step: Step, metric: Metric, data: Dataset, ctx: Context
    ) -> Iterator[Step]:
        """The best partition of each k, as the width falls below that of the widest cluster."""
        width = 1.001 * _compute_widths(step.mixture).max()
        retained = data
        stalled_count = 0
        candidates: list[Step] = []
        while stalled_count < MAX_STALLED_WIDTHS:
            step, retained = self._run_rounds(step, width, metric, retained, ctx)
            stalled_count += 1
            if candidates and step.n_components > candidates[0].n_components:
                yield candidates[ctx.score(candidates, data).argmin()]
                candidates = []
                stalled_count = 0
            if not candidates or step.n_components == candidates[0].n_components:
                candidates.append(_score_all_rows(step, data, ctx))
            widths = _compute_widths(step.mixture).max(axis=1)
            widest = max(widths[widths <= width], default=width)
            width = min(widest, width * WIDTH_DECAY**stalled_count) * 0.999
        yield candidates[ctx.score(candidates, data).argmin()]

    def _run_rounds(
        self, step: Step, width: float, metric: Metric, data: Dataset, ctx: Context
    ) -> tuple[Step, Dataset]:
        """Discard, merge or split, and rerun k-means, until stable. Also returns the rows retained.

        A discarded cluster's rows are excluded, or an outlier would be split off repeatedly.
        k stays within its range regardless of the thresholds.
        """
        gap = DEFAULT_GAP_WIDTHS * width if self.gap is None else self.gap
        visited = set()
        rounds = 0
        while rounds < self.rounds:
            mixture = step.mixture
            retained = data
            state = np.sort(mixture.weights).round(12).tobytes()
            can_shrink = mixture.k > ctx.k[0]
            if can_shrink and (small := self._find_small_cluster(mixture)) is not None:
                start = mixture.take(np.delete(np.arange(mixture.k), small))
                retained = data.holding(data.rows().take(assign_rows(step, data) != small))
            elif can_shrink and (pair := _find_close_pair(mixture, gap, metric)):
                start = merge(mixture, *pair)
            elif state in visited:
                break  # splits and merges form a cycle, which ends on the merge
            elif (start := self._split_wide_clusters(mixture, width, data, ctx)).k == mixture.k:
                break
            if not (refitted := run_kmeans(retained, start, self.distance, ctx)).ok:
                break
            visited.add(state)
            step = refitted
            data = retained
            rounds += 1
        details: dict[str, float] = {WIDTH: float(width), GAP: float(gap)}
        step = evolve(step, converged=rounds < self.rounds, iterations=rounds, details=details)
        return step, data

    def _find_small_cluster(self, mixture: Mixture) -> int | None:
        """The smallest cluster to discard, if any.

        By default, clusters of outliers stay: in another cluster they would bias the criterion.
        """
        order = mixture.weights.argsort()
        small, others = np.split(order, [(mixture.weights < self._min_weight).sum()])
        if self.smallest is None and len(small) and len(others):
            centres = Block.of(mixture["means"][small])
            small = small[~mixture.family.outliers(mixture.take(others), centres)]
        return int(small[0]) if len(small) else None

    def _split_wide_clusters(
        self, mixture: Mixture, width: float, data: Dataset, ctx: Context
    ) -> Mixture:
        """Split each wide cluster whose halves could both be large enough to keep."""
        widths = _compute_widths(mixture)
        is_large = mixture.weights >= 2 * max(self._min_weight, 1 / data.n)
        for j in np.argsort(-widths.max(axis=1)):
            if is_large[j] and widths[j].max() > width and mixture.k < ctx.limit:
                mixture = split_component(mixture, j, _build_halves(mixture, j, widths[j]))
        return mixture


def _score_all_rows(step: Step, data: Dataset, ctx: Context) -> Step:
    scored = score_partition(data, ctx, rule=step.rule, details=step.details)
    return evolve(scored, converged=step.converged, iterations=step.iterations)


def _find_close_pair(mixture: Mixture, gap: float, metric: Metric) -> list[int]:
    """The closest two centres if they are within `gap`, or an empty list."""
    pairs = all_pairs(mixture.k)
    distances = metric(mixture["means"], mixture["means"])[pairs[:, 0], pairs[:, 1]]
    return list(pairs[distances.argmin()]) if distances.min() < gap else []


def _compute_widths(mixture: Mixture) -> Array:
    """Each cluster's standard deviation in each column, (k, d)."""
    return np.asarray(np.diagonal(mixture["covariances"], axis1=1, axis2=2) ** 0.5)


def _build_halves(mixture: Mixture, j: int, widths: Array) -> Mixture:
    """Two copies of component j, offset by ±0.5 standard deviations along its widest column."""
    halves = mixture.take([j, j])
    column = (widths / widths.max()).round(9).argmax()
    halves["means"][:, column] += np.array([-0.5, 0.5]) * widths[column]
    return evolve(halves, weights=np.full(2, 0.5))
