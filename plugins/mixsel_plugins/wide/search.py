"""The search `communities`: graph communities in many dimensions, and many starts in few."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, MixselError
from mixsel.model import Array, Block, Dataset, Mixture, Origin, Preparation, Step
from mixsel.model.keys import NEARBY_KS
from mixsel.plugin import (
    Context,
    Fitter,
    Procedure,
    Reference,
    Search,
    Statement,
    guard_part,
    option,
)
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch, grow_starts
from mixsel.toolkit.capabilities import require_moments
from mixsel_plugins.wide.graph import (
    Graph,
    build_graph,
    compute_linkages,
    fit_within_metric,
    iter_communities,
)
from mixsel_plugins.wide.grouping import (
    LINKAGE,
    LINKED_PAIR,
    MIN_CLUSTER_ROWS,
    MIN_HIGH_DIMENSIONS,
)
from mixsel_plugins.wide.pairs import compute_distances, exclude_outliers
from mixsel_plugins.wide.partitions import (
    evaluate_labels,
    evaluate_mixture,
    fit_labels,
    fit_responsibilities,
    select_family,
)

MIN_GRAPH_DIMENSIONS = 6
"""In fewer, the angles between rows lose too much of their distances."""
MAX_METRIC_ROWS = 2000
MIN_GAIN_RATIO = 2.0
"""The within-cluster metric is fitted to the likelihood, so a small gain in it is no evidence."""
MAX_START_ROWS = 1000
"""Starts compete on a sample of this size."""
MAX_START_DIMENSIONS = 20
MIN_PARTNER_ROWS = 120
"""With fewer rows, families with more parameters than the first give spurious optima."""
MAX_SPANNED_SHARE = 0.75
"""With more clusters per dimension, their means account for the components: no subgroups remain."""
MAX_VETOED_K = 12
"""While the criterion falls, growth continues through vetoed models up to this k."""
MIN_SURVIVING_SHARE = 0.9
"""If this share of the communities are clusters, the resolution is doubled."""
MAX_OPEN_COMMUNITIES = 200
BRIEF_ITERATIONS = 8
FINALIST_COUNT = 4
MAX_FAILED_KS = 3
"""Growth stops this many k above the best accepted one."""
SEPARATE_DISTANCE = 8.0
"""In standard deviations. Links between clusters so far apart only show that they are small."""
LEIDEN = Reference(
    ("Traag, V. A.", "Waltman, L.", "van Eck, N. J."),
    2019,
    "From Louvain to Leiden: Guaranteeing well-connected communities",
    "Scientific Reports",
    "9",
    "5233",
)


@frozen(kw_only=True)
class Communities(Search):
    """Merge the communities of a neighbour graph and, in few dimensions, add components singly.

    Likelihood from random starts finds no real clusters in many dimensions. In few, it also finds
    those that differ in a direction of little variance, which distances overlook.
    """

    name = "communities"

    rows: int = option(8000, "The maximum number of rows in the graph.", at_least=10)
    starts: int = option(30, "The number of starts for each k, without the graph.", at_least=1)
    partner: str = option("auto", "The procedure whose choice also competes, in few dimensions.")
    fitter: Fitter = option(
        {"use": "em", "iterations": 30, "tolerance": 1e-3}, "Fits the best candidates."
    )

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if result.selected.origin.kind == "merge" or LINKAGE in result.selected.details:
            text = (
                "Communities of the rows' shared-neighbour graph were merged in pairs, and a "
                "mixture was fitted to each partition."
            )
            yield Statement("search", text, (LEIDEN,))
        else:
            yield Statement("search", "Mixtures were fitted by EM from multiple starts.")

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        is_high_dimensional = data.d >= MIN_HIGH_DIMENSIONS
        path = self._search_graphs(data, ctx) if data.d >= MIN_GRAPH_DIMENSIONS else []
        best = ctx.best(path, data)
        if is_high_dimensional and best and best.n_components > 1 and ctx.open:
            ctx.keep(NEARBY_KS, _list_nearby_ks(path, best, data, ctx))
        is_unstructured = best is None or best.n_components == 1 < ctx.limit
        has_graph_answer = is_high_dimensional and any(step.ok for step in path)
        if not has_graph_answer or (is_unstructured and ctx.k[-1] <= MAX_VETOED_K):
            path += self._grow_components(data, ctx)
            if not is_high_dimensional and data.n_distinct >= MIN_PARTNER_ROWS:
                with suppress(MixselError):
                    step = ctx.select(data, self.partner, None if ctx.open else ctx.k)
                    path.append(evolve(step, origin=Origin()))
        yield from path

    def refine(self, data: Dataset, step: Step, ctx: Context) -> Step:
        if LINKAGE in step.details:  # EM would move the components away from the communities
            return evolve(evaluate_mixture(step.mixture, data), details=step.details)
        return self._fit_mixture(data, step.mixture, ctx)

    def _fit_mixture(self, data: Dataset, mixture: Mixture, ctx: Context) -> Step:
        return guard_part(self.fitter)(data, mixture, ctx)

    def _grow_components(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        """For each k, the best of many starts in the first family: new ones, and the last fit's."""
        sample = exclude_outliers(data.sample(MAX_START_ROWS))
        leading = _select_leading_columns(sample)
        block = leading.rows()
        samples = SampleBatch.from_dataset(leading)
        family = ctx.families[0]
        mixture = fit_labels(family, leading, np.zeros(len(block.rows), np.intp))
        path: list[Step] = []
        for k in range(1, ctx.limit + 1):
            best = ctx.best(path, data) if ctx.open else None
            if best and k > best.n_components + MAX_FAILED_KS:
                is_falling = ctx.score(path, data).argmin() == len(path) - 1
                if data.d >= MIN_HIGH_DIMENSIONS or not is_falling or k > MAX_VETOED_K:
                    break
            if k > 1:
                previous = MixtureBatch.from_mixtures([mixture])
                starts = grow_starts(previous, samples, self.starts, ctx.rng)
                fits = _select_fits(fit_batch(starts, samples, BRIEF_ITERATIONS, 0.1), data.n)
                fits = _select_fits(fit_batch(fits, samples, 5 * BRIEF_ITERATIONS, 0.1), data.n)
                mixture = fits.get_mixture(0)
            try:
                start = mixture
                if leading is not sample:
                    start = fit_responsibilities(
                        family, sample, family.posterior(mixture, block)[0]
                    )
                path.append(self._fit_mixture(data, start, ctx))
            except FitError as error:
                path.append(Step.failed(mixture, error.note, data.d))
        yield from (step for step in path if ctx.open or step.n_components in ctx.k)

    def _search_graphs(self, data: Dataset, ctx: Context) -> list[Step]:
        """The path in the default metric, unless the within-cluster metric gains far more."""
        sample = exclude_outliers(data.sample(self.rows))
        path = self._search_resolutions(build_graph(sample.rows()), sample, data, ctx)
        if data.d < MIN_HIGH_DIMENSIONS or not any(step.ok for step in path):
            return path
        single = evaluate_labels(
            path[0].mixture.family, sample, np.zeros(sample.n_distinct, int), data
        )

        def compute_gain(steps: list[Step]) -> float:
            single_score, score = ctx.score([single, ctx.best(steps, data) or single], data)
            return max(float(single_score - score), 0.0) / data.n

        min_gain = MIN_GAIN_RATIO * compute_gain(path)
        metric, gain = fit_within_metric(sample.sample(MAX_METRIC_ROWS).rows(), ctx.rng)
        if gain < min_gain > 0:
            return path
        other = self._search_resolutions(build_graph(sample.rows(), metric), sample, data, ctx)
        return other if compute_gain(other) > min_gain else path

    def _search_resolutions(
        self, graph: Graph, sample: Dataset, data: Dataset, ctx: Context
    ) -> list[Step]:
        """The best path from communities of rising resolution.

        If hardly any of them must be merged, finer ones may be distinct too.
        """
        path: list[Step] = []
        best_k = 0
        for labels in iter_communities(graph, ctx.rng):
            count = labels.max() + 1
            if not ctx.open and count < ctx.limit:
                continue
            if count > MAX_OPEN_COMMUNITIES and path:
                break
            if path and count <= path[0].n_components:
                continue
            steps = list(self._merge_communities(graph, labels, sample, data, ctx))
            k = best.n_components if (best := ctx.best(steps, data)) else 0
            if path and k <= best_k:  # the rejected finer Steps show that k is no upper bound
                return [step for step in steps if step.n_components > path[0].n_components] + path
            path = steps
            best_k = k
            if not ctx.open or k < MIN_SURVIVING_SHARE * count:
                break
        return path

    def _merge_communities(
        self, graph: Graph, labels: Array, sample: Dataset, data: Dataset, ctx: Context
    ) -> Iterator[Step]:
        """Merge the pair that the grouping rejects or, if there is none, the most linked one."""
        family = select_family(sample, labels, data, ctx)
        origin = Origin()
        is_settled = False
        is_improved = False
        while True:
            k = int(labels.max()) + 1
            step = evaluate_labels(family, sample, labels, data)
            is_complete = data.d >= MIN_HIGH_DIMENSIONS and k > MAX_SPANNED_SHARE * data.d
            if step.ok and is_complete and not is_improved and k <= ctx.limit:
                is_improved = True
                step, labels = self._refine_partition(step, labels, sample, data, ctx)
            linkages = compute_linkages(graph, labels)
            pair: tuple[int, ...] = ()
            if step.ok and k > 1:
                distances = compute_distances(step.mixture, data.n)
                near = np.where(distances > SEPARATE_DISTANCE, 0, linkages)
                if not is_complete:
                    step = evolve(
                        step, details={LINKAGE: near.max(), LINKED_PAIR: float(near.argmax())}
                    )
                linkages += 1e-9 / (1 + distances)  # orders the pairs that have no link
            step = evolve(step, origin=origin)
            if step.ok and not is_settled:
                pair = ctx.objection(step, data)
            if ctx.open or k in ctx.k:
                yield step
            if k == 1:
                return
            is_settled = is_settled or (step.ok and not pair and k <= ctx.limit)
            if len(pair) < 2:
                first = pair[0] if pair else int(linkages.max(axis=1).argmax())
                pair = first, int(linkages[first].argmax())
            i, j = sorted(pair)
            origin = Origin(kind="merge", components=(i, j), follows=ctx.open or k in ctx.k)
            labels = np.where(labels == j, i, labels - (labels > j))

    def _refine_partition(
        self, step: Step, labels: Array, sample: Dataset, data: Dataset, ctx: Context
    ) -> tuple[Step, Array]:
        """The Step and the labels after EM, unless that empties a component."""
        fitter = ctx.part("fitter", "em", iterations=BRIEF_ITERATIONS, tolerance=1e-3)
        fit = fitter(sample, step.mixture, ctx)
        if fit.ok:
            improved = fit.memberships(sample.rows()).argmax(axis=1)
            if len(np.unique(improved)) == step.n_components:
                return evaluate_mixture(fit.mixture, data), improved
        return step, labels


def _list_nearby_ks(path: list[Step], best: Step, data: Dataset, ctx: Context) -> list[int]:
    """The other k that the grouping accepts first at twice and at half its resolution."""
    resolution = getattr(ctx.procedure.grouping, "resolution", 0.0)
    finer, coarser = path[: path.index(best)], path[path.index(best) :]
    ks = []
    for steps, limit in ((finer, 2 * resolution), (coarser, resolution / 2)):
        for step in steps:
            is_allowed = (
                step.ok and step.details.get(LINKAGE, 0.0 if step is best else np.inf) <= limit
            )
            if is_allowed and (
                step is best or not ctx.objection(evolve(step, details={LINKAGE: 0.0}), data)
            ):
                ks.append(step.n_components)
                break
    return [k for k in ks if k != best.n_components]


def _select_leading_columns(data: Dataset) -> Dataset:
    if data.d <= MAX_START_DIMENSIONS:
        return data
    preparation = data.preparation
    arrays = {
        name: getattr(preparation, name)[:MAX_START_DIMENSIONS]
        for name in ("columns", "centre", "scale", "spread", "resolution", "rounding")
    }
    block = Block.of(data.rows().rows[:, :MAX_START_DIMENSIONS], data.rows().weights)
    return Dataset.of(block, Preparation(**arrays), data.seed)


def _select_fits(fits: MixtureBatch, n: float) -> MixtureBatch:
    """The best fits, first those without a component of a few rows, which are spurious optima."""
    is_spurious = fits.weights.min(axis=1) * n < min(MIN_CLUSTER_ROWS - 0.5, n / 8)
    is_failed = ~np.isfinite(fits.log_likelihoods)
    order = np.lexsort((-fits.log_likelihoods, is_spurious, is_failed))
    return fits.select_mixtures(order[:FINALIST_COUNT])
