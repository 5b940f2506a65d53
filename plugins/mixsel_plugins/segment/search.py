"""A segmentation for each k, compared by its stability under resampling."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, MixselError
from mixsel.model import Array, Block, Dataset, Key, Mixture, Note, Rule, Step, encode_one_hot
from mixsel.model.keys import SEPARATION_LEVEL
from mixsel.model.sampling import PILOT_ROWS
from mixsel.numerics.agreement import compute_adjusted_rand
from mixsel.numerics.partitions import unfitted
from mixsel.plugin import Context, Criterion, Initialiser, Search, guard_part, option
from mixsel_plugins.segment.distance import Features, MixedDistance
from mixsel_plugins.segment.gaps import find_natural_groups
from mixsel_plugins.segment.kmeans import Solution, find_offsets, fit_best, iter_seeds, run_kmeans
from mixsel_plugins.segment.min_size import SHARE_TOLERANCE, get_min_share

STABILITY = Key[float]("stability", "The mean adjusted Rand index with the resamples' segments.")
INSTABILITY = Key[float]("instability", "The value of the criterion `instability`.")
NATURAL_GROUPS = Key[float]("natural_groups", "The number of groups that gaps separate.")
SEGMENTS = Key[Mapping[str, Any]](
    "segments",
    'The "resamples" and their "rows", the "fitted_rows", and under each k every component\'s '
    '"share", mean "jaccard" index, natural "group" and whether it was "enlarged" to min_size.',
)

STABLE_LEVEL = 0.85
"""An agreement with the resamples that counts as stable (Hennig 2007)."""
MIN_GROUP_AGREEMENT = 0.5
MAX_RESAMPLE_ROWS = 3000
"""With unlimited rows every k is stable, so larger resamples would tell less about k."""
RESAMPLE_STARTS = 3
MIN_SEGMENT_ROWS = 5
"""The profile of a smaller segment would disclose its rows."""
MAX_CALIBRATION_PASSES = 8


@frozen
class Instability(Criterion):
    """100 (1 - stability), plus 15 for each natural group that only another k separates.

    15 is also added if a smaller k has exactly the natural groups. Merging or cutting them can be
    as stable as the groups themselves.
    """

    name = "instability"

    def check(self, procedure: Any) -> None:
        if not isinstance(procedure.search, StabilitySearch):
            raise MixselError(Note("segment.criterion_needs_search"))

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: Context) -> Array:
        return np.array([step.details.get(INSTABILITY, 100.0) for step in steps])


@frozen(kw_only=True)
class StabilitySearch(Search):
    """k-means on mixed columns with a minimum size, for each k and on bootstrap resamples."""

    name = "stability"
    handles_missing = True

    k: tuple[int, ...] = option((4, 5, 6), "The numbers of segments, unless k is given.")
    initialiser: Initialiser = option("kmeans++", "Makes the starts.")
    starts: int = option(20, "The number of starts for each k.", at_least=1)
    resamples: int = option(20, "The number of bootstrap resamples for each k.", at_least=2)

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        ks = self.k if ctx.open else ctx.k
        segmenter = _Segmenter.from_data(self, data, ctx)
        steps: list[Step] = []
        record: dict[str, Any] = {
            "resamples": self.resamples,
            "rows": segmenter.resample_size,
            "fitted_rows": len(data.pilot.rows) if data.n_distinct > len(data.pilot.rows) else None,
        }
        for k in ks:
            ctx.progress(Note("segment.progress"), len(steps), len(ks))
            try:
                step, record[str(k)] = segmenter.fit_step(k)
            except FitError as error:
                step = Step.failed(unfitted(ctx.families[0], k), error.note, data.d)
            steps.append(step)
        ctx.keep(SEGMENTS, record)
        yield from _add_instabilities(steps)


def _add_instabilities(steps: Sequence[Step]) -> Iterator[Step]:
    group_counts = {step.n_components: step.details.get(NATURAL_GROUPS, 0) for step in steps}
    max_groups = max(group_counts.values())
    has_natural_k = group_counts.get(round(max_groups)) == max_groups
    for step in steps:
        if STABILITY in step.details:
            k = step.n_components
            mismatches = max_groups - group_counts[k] + (has_natural_k and k > max_groups)
            instability = 100 * (1 - step.details[STABILITY] + (1 - STABLE_LEVEL) * mismatches)
            step = evolve(step, details={**step.details, INSTABILITY: instability})
        yield step


@frozen(kw_only=True, eq=False)
class _Segmenter:
    """What the fits of all k share."""

    search: StabilitySearch
    data: Dataset
    ctx: Context
    distance: MixedDistance
    features: Features
    """Of `data.pilot`."""
    min_share: float
    seed: int
    """Each k has its own generator, so that its segments do not depend on the range of k."""

    @classmethod
    def from_data(cls, search: StabilitySearch, data: Dataset, ctx: Context) -> "_Segmenter":
        distance = MixedDistance.from_data(data)
        return cls(
            search=search,
            data=data,
            ctx=ctx,
            distance=distance,
            features=distance.encode_rows(data.pilot.rows, data.pilot.weights),
            min_share=max(get_min_share(ctx.procedure.preprocessors), MIN_SEGMENT_ROWS / data.n),
            seed=int(ctx.rng.integers(2**63)),
        )

    @property
    def resample_size(self) -> int:
        return min(round(self.data.n), MAX_RESAMPLE_ROWS)

    def fit_step(self, k: int) -> tuple[Step, dict[str, Any]]:
        """The Step with k segments, and its entry in `SEGMENTS`."""
        if k * self.min_share > 1 + 1e-9:
            raise FitError(Note("segment.sizes_exceed_total", k=k, share=self.min_share))
        rng = np.random.default_rng([self.seed, k])
        solution = fit_best(self._draw_subsample(), self._iter_starts(k, rng), self.min_share)
        solution = solution and run_kmeans(self.features, solution.centres, self.min_share, 1e-5)
        if solution is None:
            raise FitError(Note("segment.sizes_unreachable", k=k, share=self.min_share))
        step = evolve(self._calibrate_sizes(solution), iterations=solution.iterations)
        if k == 1:
            return step, {}
        assert step.tally is not None
        assert step.rule is not None
        labels = step.rule.labels(self.data.pilot)
        indices = self._expand_weights(PILOT_ROWS)
        groups, is_separated = find_natural_groups(
            self.data.pilot.rows[indices], labels[indices], self.distance, rng
        )
        tables = self._compare_resamples(labels, k, rng)
        stability = sum(map(compute_adjusted_rand, tables)) / self.search.resamples
        jaccards = sum(map(_compute_jaccards, tables), np.zeros(k)) / self.search.resamples
        if not _is_reproduced(groups, tables):
            groups = (0,) * k
        details: dict[str, float] = {
            STABILITY: stability,
            NATURAL_GROUPS: float(max(groups) + 1),
            SEPARATION_LEVEL: float(any(groups) + (is_separated and max(groups) + 1 == k)),
        }
        entry = {
            "share": (step.tally[0] / self.data.n).tolist(),
            "enlarged": (np.asarray(step.rule.offsets) < 0).tolist(),
            "jaccard": jaccards.tolist(),
            "group": list(groups),
        }
        return evolve(step, details=details), entry

    def _expand_weights(self, max_size: int) -> Array:
        """The indices of pilot rows for a systematic sample of equally weighted observations."""
        cumulative = self.features.weights.cumsum()
        size = min(round(self.data.n), max_size)
        return np.asarray(cumulative.searchsorted((np.arange(size) + 0.5) * cumulative[-1] / size))

    def _draw_subsample(self) -> Features:
        if len(self.features.weights) <= MAX_RESAMPLE_ROWS:
            return self.features
        return self._count_rows(self._expand_weights(MAX_RESAMPLE_ROWS))

    def _count_rows(self, indices: Array) -> Features:
        distinct, counts = np.unique(indices, return_counts=True)
        return self.features.take(distinct, counts.astype(np.float64))

    def _iter_starts(self, k: int, rng: np.random.Generator) -> Iterator[Array]:
        initialiser = self.search.initialiser
        if initialiser.name == "kmeans++":  # it must measure categories by their indicators
            yield from iter_seeds(self._draw_subsample(), k, self.search.starts, rng)
            return
        for _ in range(self.search.starts):
            mixture = guard_part(initialiser)(self.data, self.ctx.families[0], k, self.ctx)
            labels = mixture.family.posterior(mixture, self.data.pilot)[0].argmax(axis=1)
            yield self.features.compute_means(labels, k)

    def _calibrate_sizes(self, solution: Solution) -> Step:
        """The Step whose Rule gives every segment its share of all rows, not only of the pilot."""
        pilot = self.data.pilot
        k = len(solution.centres)
        rule = self.distance.build_rule(solution.centres, self.data.d)
        assert isinstance(rule.distance, MixedDistance)
        costs = self.features.compute_costs(rule.distance.encode_centres(rule.centres))
        targets = np.full(k, self.min_share)
        family = guard_part(self.ctx.families[0])
        for attempt in range(MAX_CALIBRATION_PASSES):
            if (assignment := find_offsets(costs, pilot.weights, targets)) is None:
                break
            rule = evolve(rule, offsets=assignment[0])
            sizes = self.data.reduce(partial(_sum_sizes, rule))
            shortfalls = self.min_share * (1 - SHARE_TOLERANCE) - sizes / sizes.sum()
            if (shortfalls <= 0).all():
                mixture = family.from_responsibilities(self.data.holding(pilot), rule.memberships)
                return self._score_rule(rule, mixture, sizes)
            shares = np.bincount(assignment[1], pilot.weights, k) / pilot.weights.sum()
            margin = 2**attempt / len(pilot.rows)
            targets = np.where(shortfalls > 0, shares + shortfalls + margin, targets)
            if targets.sum() > 1:
                break
        raise FitError(Note("segment.sizes_unreachable", k=k, share=self.min_share))

    def _score_rule(self, rule: Rule, mixture: Mixture, sizes: Array) -> Step:
        family = mixture.family
        log_likelihood, outlier_weight = self.data.reduce(partial(family.appraise, mixture))
        return Step(
            mixture=mixture,
            log_likelihood=log_likelihood,
            n_parameters=guard_part(family).n_parameters(mixture.k, self.data.d),
            rule=rule,
            tally=(sizes, outlier_weight),
        )

    def _compare_resamples(self, labels: Array, k: int, rng: np.random.Generator) -> list[Array]:
        """For each resample that can be fitted, the counts (k, k) of `labels` by its labels."""
        indices = self._expand_weights(MAX_RESAMPLE_ROWS)
        sample = self.features.take(indices, np.ones(len(indices)))
        probabilities = self.features.weights / self.features.weights.sum()
        tables = []
        for _ in range(self.search.resamples):
            resample = self._count_rows(rng.choice(len(labels), len(indices), p=probabilities))
            starts = iter_seeds(resample, k, RESAMPLE_STARTS, rng)
            if solution := fit_best(resample, starts, self.min_share):
                pairs = labels[indices] * k + solution.assign_labels(sample)
                tables.append(np.bincount(pairs, minlength=k * k).reshape(k, k))
        return tables


def _compute_jaccards(counts: Array) -> Array:
    """Each row's largest Jaccard index with a column of the contingency table."""
    unions = counts.sum(axis=0) + counts.sum(axis=1, keepdims=True) - counts
    return np.asarray((counts / unions.clip(1)).max(axis=1))


def _is_reproduced(groups: tuple[int, ...], tables: Sequence[Array]) -> bool:
    """Whether the resamples' segments nest in `groups`. On few rows k-means can overfit a gap."""
    group_count = max(groups) + 1
    agreement = 0.0
    for counts in tables:
        by_group = encode_one_hot(np.array(groups), group_count).T @ counts
        agreement += compute_adjusted_rand(
            by_group @ encode_one_hot(by_group.argmax(0), group_count)
        )
    return agreement > MIN_GROUP_AGREEMENT * len(tables)


def _sum_sizes(rule: Rule, block: Block) -> Array:
    return np.bincount(rule.labels(block), block.weights, len(rule.centres))
