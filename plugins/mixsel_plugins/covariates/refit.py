"""Refit a search's path with one-step covariates, known labels or fixed parameters.

The search runs unchanged, on its compiled kernels, and its Steps are the starts.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Array, Block, Dataset, Mixture, Preparation, Step
from mixsel.model.keys import MIN_K, REMAINING_GAIN
from mixsel.plugin import (
    Context,
    Family,
    Pilot,
    Preprocessed,
    Preprocessor,
    guard_part,
    option,
    parts_in,
)
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch, grow_starts
from mixsel.toolkit.design_matrices import compute_whitening
from mixsel_plugins.covariates.family import ConditionalFamily, FixedName
from mixsel_plugins.covariates.terms import (
    build_design,
    check_level_count,
    select_terms,
)

MAX_FAMILIES = 4
MAX_K_PAST_BEST = 2
GROWN_START_COUNT = 6
SCREENING_ITERATIONS = 8
SCREENING_MARGIN = 10.0
"""A fit that is further behind than this is not continued."""
LOOSE_TOLERANCE = 0.01
MAX_LOOSE_ITERATIONS = 200
TOLERANCE = 1e-5
"""The log-likelihood gain that may remain. It is small, so that a diverging logit is evident."""
MAX_ITERATIONS = 2000
UNLABELLED_LEVEL = "-1"
"""As in scikit-learn, and in the labels that mixsel writes."""


@frozen(kw_only=True)
class Conditioning(Preprocessor):
    """Refits the path with a prior for each row, or with parameters held at their start."""

    name = "conditioning"

    covariates: Mapping[str, tuple[str, ...]] = option({}, "Each covariate, with any levels.")
    known: str = option("", "The column of known labels.")
    known_levels: tuple[str, ...] = option((), "Its levels.")
    fixed: tuple[FixedName, ...] = option((), "The parameters that keep their starting values.")
    shared: Mapping[str, float] = option({}, "Starting values of shared parameters, such as nu.")

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        return Preprocessed(preparation)

    def revise_path(self, path: Sequence[Step], data: Dataset, ctx: Context) -> Sequence[Step]:
        if not (self.covariates or self.known or self.fixed):
            return path
        if any(step.rule or step.labels is not None for step in path):
            raise MixselError(Note("covariates.needs_posteriors", procedure=ctx.procedure.name))
        template = self._build_template(data, ctx)
        if self.fixed:
            return list(_iter_fixed_fits(template, self.shared, data, ctx))
        usable = [step for step in path if step.ok]
        ranked = [usable[index] for index in ctx.score(usable, data).argsort(kind="stable")]
        # The search's own choice leads, and Steps with too few components come last.
        ranked[:0] = filter(None, [ctx.best(usable, data)])
        ranked.sort(key=lambda step: step.n_components < len(template.known_codes))
        if not ranked:
            return path
        scores = [ctx.score([step], data) for step in (ranked[0], evolve(ranked[0], details={}))]
        if np.allclose(scores[0], scores[1]):  # the criterion needs only the likelihood
            families = list(dict.fromkeys(step.mixture.family for step in ranked))[:MAX_FAMILIES]
            ks = range(len(template.known_codes) or ctx.k[0], ctx.limit + 1)
            steps = [
                step
                for family in families
                for step in _iter_fits(evolve(template, family=family), ranked, ks, data, ctx)
            ]
        else:
            ctx.note(Note("covariates.criterion_kept"))
            steps = list(_iter_scored_fits(template, ranked, data, ctx))
        if not steps:
            raise MixselError(Note("covariates.no_start", procedure=ctx.procedure.name))
        steps.sort(key=lambda step: step.n_components)
        return list(_finish_leading_steps(steps, data, ctx))

    def _build_template(self, data: Dataset, ctx: Context) -> ConditionalFamily:
        block = data.rows()
        for name in filter(None, [*self.covariates, self.known]):
            if name not in block.auxiliary:
                raise MixselError(Note("covariates.column_not_read", column=name))
            check_level_count(name, self.covariates.get(name, self.known_levels), data.n)
        family = ConditionalFamily(known=self.known, fixed=self.fixed)
        if self.covariates:
            if "weights" in self.fixed:
                raise MixselError(Note("covariates.fixed_weights"))
            terms, notes = select_terms(self.covariates, block.auxiliary, block.weights)
            for note in notes:
                ctx.note(note)
            design = build_design(terms, block.auxiliary, len(block.rows))
            whitening = compute_whitening(design, block.weights).tolist()
            family = evolve(family, terms=tuple(terms), whitening=tuple(map(tuple, whitening)))
        if self.known:
            codes = tuple(
                code
                for code, level in enumerate(self.known_levels)
                if level != UNLABELLED_LEVEL and code in block.auxiliary[self.known]
            )
            if not codes:
                raise MixselError(Note("covariates.no_labels", column=self.known))
            if len(codes) > ctx.limit:
                fields = {"column": self.known, "count": len(codes), "k": ctx.limit}
                raise MixselError(Note("covariates.k_below_known", **fields))
            family = evolve(family, known_codes=codes)
            ctx.keep(MIN_K, len(codes))
        return family


def _iter_fits(
    family: ConditionalFamily, ranked: Sequence[Step], ks: range, data: Dataset, ctx: Context
) -> Iterator[Step]:
    """A Step for each k. Starts come from the path, and from the fit with one component fewer."""
    known_count = len(family.known_codes)
    samples = SampleBatch.from_dataset(data)
    previous = None
    best_score = np.inf
    best_k = ks.start
    searched_k = ranked[0].n_components
    for k in ks:
        if ctx.open and k > max(best_k, searched_k) + MAX_K_PAST_BEST:
            return
        ctx.progress(Note("covariates.refitting_progress"), k - ks.start, None)
        mixtures = [step.mixture for step in ranked if step.n_components == k]
        mixtures = [*mixtures[:1], *(m for m in mixtures[1:] if m.family == family.family)]
        if k == known_count:
            with suppress(FitError):
                assign = partial(_assign_known, family, min((data.d + 2) / data.n, 1 / k))
                mixtures.append(guard_part(family.family).from_responsibilities(data, assign))
        starts = _convert_starts(family, mixtures, data)
        steps = [_fit_mixture(start, data, ctx) for start in _screen_starts(starts, samples)]
        if previous and not (steps and k < searched_k - MAX_K_PAST_BEST):
            smaller = MixtureBatch.from_mixtures([family.unwrap_mixture(previous.mixture)])
            grown = grow_starts(smaller, samples, GROWN_START_COUNT, ctx.rng)
            starts = _convert_starts(family, [*map(grown.get_mixture, range(len(grown)))], data)
            bound = steps[0].log_likelihood - SCREENING_MARGIN if steps and steps[0].ok else -np.inf
            for start in _screen_starts(starts, samples, bound):
                step = _fit_mixture(start, data, ctx)
                if not _has_spurious_component(step, known_count, data):
                    steps.append(step)
        if not steps:
            previous = None
            continue
        step = max(steps, key=lambda step: step.log_likelihood if step.ok else -np.inf)
        previous = step if step.ok else None
        score = ctx.score([step], data)[0]
        if score < best_score and not ctx.objection(step, data):
            best_score = score
            best_k = k
        if ctx.open or k in ctx.k:
            yield step


def _iter_scored_fits(
    template: ConditionalFamily, ranked: Sequence[Step], data: Dataset, ctx: Context
) -> Iterator[Step]:
    """Refits that keep their Steps' `details`, for a criterion that only the search can compute."""
    min_k = max(len(template.known_codes), ctx.k[0])
    sources = {step.n_components: step for step in ranked[::-1]}
    ks = [k for k in sources if min_k <= k <= ranked[0].n_components + MAX_K_PAST_BEST]
    for k in ks or [min_k]:
        source = sources.get(k, evolve(ranked[0], details={}))
        family = evolve(template, family=source.mixture.family)
        for step in _iter_fits(family, ranked, range(k, k + 1), data, ctx):
            yield evolve(step, details={**source.details, **step.details})


def _iter_fixed_fits(
    template: ConditionalFamily, shared: Mapping[str, float], data: Dataset, ctx: Context
) -> Iterator[Step]:
    """A Step from the user's start in each family that can hold its fixed parameters."""
    parts: Iterator[Any] = parts_in(ctx.procedure)
    initialiser = next((part for part in parts if getattr(part, "accepts_start", False)), None)
    if initialiser is None:
        raise MixselError(Note("covariates.fixed_needs_start"))
    families: Sequence[Family] = ctx.families
    if not families[0].has_moments:
        if {"means", "covariances"} & set(template.fixed):
            raise MixselError(Note("covariates.fixed_needs_moments", family=families[0].label))
        families = families[:1]
    elif {"covariances", "components"} & set(template.fixed):
        covariances = initialiser(data, ctx.part("family", "VVV"), None, ctx).moments()[1]
        families = [
            family
            for family in families
            if np.allclose(initialiser(data, family, None, ctx).moments()[1], covariances)
        ]
        if not families:
            raise MixselError(Note("covariates.fixed_structure", procedure=ctx.procedure.name))
        families = families[:1]  # the others hold the same model
    for family in families:
        start = initialiser(data, family, None, ctx)
        start = evolve(
            start, shared={name: shared.get(name, v) for name, v in start.shared.items()}
        )
        if start.k < len(template.known_codes):
            fields = {"column": template.known, "count": len(template.known_codes), "k": start.k}
            raise MixselError(Note("covariates.k_below_known", **fields))
        for mixture in _convert_starts(evolve(template, family=family), [start], data):
            yield _fit_mixture(mixture, data, ctx, is_final=True)


def _assign_known(family: ConditionalFamily, share: float, block: Block) -> Array:
    """Labelled rows in their class, and a `share` of every row, so that none is degenerate."""
    return np.asarray((block.auxiliary[family.known][:, None] == family.known_codes) + share)


def _convert_starts(
    family: ConditionalFamily, mixtures: Sequence[Mixture], data: Dataset
) -> list[Mixture]:
    """`mixtures` in `family`, led by the components that best match the known classes."""
    starts = []
    for mixture in mixtures:
        with suppress(FitError):
            inner = guard_part(family.family).start(mixture, data)
            inner = evolve(inner, weights=inner.weights / inner.weights.sum())
            if family.known_codes:
                from scipy.optimize import linear_sum_assignment

                overlaps = np.nan_to_num(data.reduce(partial(_sum_overlaps, family, inner)))
                matched = linear_sum_assignment(overlaps, maximize=True)[1]
                inner = inner.take([*matched, *np.setdiff1d(range(inner.k), matched)])
            starts.append(family.wrap_mixture(inner))
    return starts


def _sum_overlaps(family: ConditionalFamily, inner: Mixture, block: Block) -> Array:
    labelled = _assign_known(family, 0.0, block).T * block.weights
    return np.asarray(labelled @ guard_part(inner.family).posterior(inner, block)[0])


def _screen_starts(
    starts: Sequence[Mixture], samples: SampleBatch, bound: float = -np.inf
) -> list[Mixture]:
    """The start that leads after a few iterations, unless its log-likelihood is below `bound`."""
    if len(starts) < 2:
        return list(starts)
    batch = MixtureBatch.from_mixtures(starts)
    best = fit_batch(batch, samples, SCREENING_ITERATIONS, LOOSE_TOLERANCE).select_best(1)
    return [best.get_mixture(0)] if best.log_likelihoods[0] >= bound else []


def _fit_mixture(start: Mixture, data: Dataset, ctx: Context, is_final: bool = False) -> Step:
    tolerance = TOLERANCE if is_final else LOOSE_TOLERANCE
    iterations = MAX_ITERATIONS if is_final else MAX_LOOSE_ITERATIONS
    fitter = ctx.part(
        "fitter", "em", iterations=iterations, tolerance=max(tolerance / data.n, 1e-11)
    )
    step: Step = fitter(data, start, ctx)
    return step


def _finish_leading_steps(steps: Sequence[Step], data: Dataset, ctx: Context) -> Iterator[Step]:
    """The Steps, of which those that may be selected are converged to `TOLERANCE`."""
    best = ctx.best(steps, data)
    scores = ctx.score(steps, data)
    for step, score in zip(steps, scores, strict=True):
        if step is best or (step.ok and score <= scores.min() + SCREENING_MARGIN):
            final = _fit_mixture(step.mixture, data, ctx, is_final=True)
            details = {key: value for key, value in step.details.items() if key != REMAINING_GAIN}
            iterations = step.iterations + final.iterations
            yield evolve(final, iterations=iterations, details={**details, **final.details})
        else:
            yield step


def _has_spurious_component(step: Step, known_count: int, data: Dataset) -> bool:
    """Random starts find maxima at which a component fits a few rows near a hyperplane."""
    sizes = step.mixture.weights[known_count:] * data.n
    return step.mixture.family.has_moments and bool((sizes < 2 * (data.d + 1)).any())
