"""Candidates for each k from several scopes."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.model import Block, Dataset, Mixture, Note, Step
from mixsel.plugin import Context
from mixsel.toolkit.em import Control
from mixsel_plugins.mixed.classes import NORMAL, SHARED
from mixsel_plugins.mixed.dummies import Groups, collapse_rows, collapse_schema, find_dummy_groups
from mixsel_plugins.mixed.encoding import Encoding, compute_bins
from mixsel_plugins.mixed.evidence import evaluate_fit
from mixsel_plugins.mixed.family import SemiparametricFamily
from mixsel_plugins.mixed.moves import (
    MAX_K_PAST_BEST,
    PRINCIPAL_ITERATIONS,
    LocalSearch,
    iter_trait_fits,
)
from mixsel_plugins.mixed.pairs import STRONG_ASSOCIATION, PairTables, find_banded_columns
from mixsel_plugins.mixed.ranking import Candidate, find_lowest_bic, select_steps
from mixsel_plugins.mixed.sample import Fit, Sample, Scope

RESTATED_ASSOCIATION = 0.9
"""A column restates another that explains this proportion of its entropy."""
MAX_FEATURE_VALUES = 20_000_000
"""Rows times features in memory at once."""
MAX_CORRELATED_COLUMNS = 20
MIN_ROWS_PER_CORRELATED_COLUMN = 10
MIN_TRAIT_COLUMNS = 5
"""Classes and a trait are two factors, which fewer columns do not identify (Ledermann 1937)."""
FINAL_CONTROL = Control(max_iterations=40, tolerance=0.2, accelerate=False)


def iter_steps(data: Dataset, ctx: Context, cycles: int, largest: int, rows: int) -> Iterator[Step]:
    """The best Step for each k. The arguments after `ctx` are the options of the search."""
    dummies = find_dummy_groups(data.pilot, data.preparation.schema)
    schema = collapse_schema(data.preparation.schema, dummies)
    if dummies:
        spans = [f"{schema[group[0]].name} to {schema[group[-1]].name}" for group in dummies]
        ctx.note(Note("mixed.dummy_coded", columns=spans))
    bins = compute_bins(_draw_rows(data, len(data.pilot.rows), dummies), schema)
    encoding = Encoding.from_schema(schema, bins)
    row_limit = max(MAX_FEATURE_VALUES // len(encoding.cell_columns), rows)
    sample = Sample(_draw_rows(data, row_limit, dummies), schema, encoding)
    tables = PairTables.from_sample(sample)
    restated = _find_restated_columns(sample, tables)
    if restated:
        pairs = [f"{schema[j].name} (from {schema[i].name})" for j, i in restated.items()]
        ctx.note(Note("mixed.restated", columns=pairs))
    is_allowed = ~np.isin(np.arange(data.d), list(restated))

    subsample = sample
    if len(sample.block.rows) > rows:
        subsample = evolve(sample, block=_draw_rows(data, rows, dummies))
    candidates: list[Candidate] = []

    def add_candidate(scope: Scope, fit: Fit) -> None:
        ctx.progress(Note("mixed.scoring"), len(candidates), None)
        start = fit.responsibilities
        if sample is not subsample:
            mixture = _build_step(fit, subsample, bins).mixture
            start = mixture.family.responsibilities(mixture, sample.block)
        scope = evolve(scope, is_allowed=is_allowed | scope.is_allowed)
        fit = sample.fit_classes(start, scope, FINAL_CONTROL, fit.trait and fit.trait.slopes)
        evaluation = evaluate_fit(sample, tables, fit, is_allowed)
        step = _build_step(fit, sample, bins)
        candidates.append(Candidate(step, evaluation, fit.has_empty_class))

    search = LocalSearch(subsample, Scope(is_allowed), ctx.rng)
    for scope, fit in _iter_fits(search, tables, ctx, cycles, largest):
        add_candidate(scope, fit)
    is_misfit = find_lowest_bic(candidates, sample.n).evaluation.is_misfit
    for fit in _list_trait_fits(search, is_misfit, ctx):
        add_candidate(search.scope, fit)
    steps = select_steps(candidates, sample.n, ctx)
    is_whole = len(sample.block.rows) == data.n_distinct
    for step in steps:
        family: Any = step.mixture.family
        family = evolve(family, schema=tuple(data.preparation.schema), dummies=dummies)
        step = evolve(step, mixture=evolve(step.mixture, family=family))
        yield step if is_whole else _evaluate_step(step, data)


def _find_restated_columns(sample: Sample, tables: PairTables) -> dict[int, int]:
    """Each column that is nearly a function of another, and that other column."""
    banded = find_banded_columns(sample)
    determined = tables.find_determined_columns(RESTATED_ASSOCIATION)
    return {j: i for j, i in determined.items() if banded.get(i) != j} | banded


def _iter_fits(
    search: LocalSearch, tables: PairTables, ctx: Context, cycles: int, largest: int
) -> Iterator[tuple[Scope, Fit]]:
    """The best Fit for each k under independence, and under each scope that dependence needs.

    Under independence, a strongly associated pair or correlated measurements attract the
    classes, so that the partition with the most evidence need not be a local optimum.
    """
    min_k = 1 if ctx.open else ctx.k[-1]
    max_k = min(ctx.limit, largest) if ctx.open else ctx.limit
    for cycle in range(cycles):
        ctx.progress(Note("mixed.searching"), cycle, cycles)
        search.run_cycle(min_k, max_k, 1 if cycle else PRINCIPAL_ITERATIONS)
    yield from ((search.scope, fit) for fit in search.fits.values())

    sample = search.sample
    is_allowed = search.scope.is_allowed
    scopes = []
    is_free = is_allowed.copy()
    is_free[list(tables.find_determined_columns(STRONG_ASSOCIATION))] = False
    if 1 < is_free.sum() < is_allowed.sum():
        scopes.append(Scope(is_free))
    if count := sample.is_fine.sum():
        max_count = min(MAX_CORRELATED_COLUMNS, sample.n / MIN_ROWS_PER_CORRELATED_COLUMN)
        scopes.append(Scope(sample.is_fine, correlated=bool(1 < count <= max_count)))
    if min_k > search.best_k:  # selection empties the classes that the data do not support
        scopes.append(Scope(np.ones_like(is_allowed), selects=False))
    scope_max_k = min(max(search.best_k + MAX_K_PAST_BEST, min_k), max_k)
    for scope in scopes:
        other = LocalSearch(sample, scope, ctx.rng)
        other.run_cycle(min_k, scope_max_k, PRINCIPAL_ITERATIONS)
        yield from ((scope, fit) for k, fit in other.fits.items() if k > 1)


def _list_trait_fits(search: LocalSearch, is_misfit: bool, ctx: Context) -> list[Fit]:
    """The Fits of several classes with a latent trait, if local independence is rejected.

    It is if `is_misfit`, or if one of them is decisively better. Where the trait alone is best,
    classes beside it are arbitrary, and those without it are its levels.
    """
    sample = search.sample
    column_count = (search.scope.is_allowed & sample.is_nominal).sum()
    if search.best_k == 1 or column_count < MIN_TRAIT_COLUMNS:
        return []
    fits = list(iter_trait_fits(search))
    scores = [sample.score_fit(fit, search.scope) for fit in fits] or [-math.inf]
    is_decisive = max(scores) > search.scores[search.best_k] + math.log(sample.n)
    if scores[0] < max(scores):
        return fits[1:] if is_decisive or is_misfit else []
    if is_decisive:
        ctx.note(Note("mixed.explained_by_trait"))
    return []


def _draw_rows(data: Dataset, size: int, dummies: Groups) -> Block:
    """At most `size` distinct rows. Those of a sample have the weight of the rows drawn."""
    block = data.sample(min(size, len(data.pilot.rows))).pilot
    block = evolve(block, rows=collapse_rows(block.rows, dummies))
    if len(block.rows) == data.n_distinct:
        return block
    return evolve(block, weights=block.weights / max(block.weights.min(), 1.0))


def _build_step(fit: Fit, sample: Sample, bins: dict[str, tuple[float, ...]]) -> Step:
    """`fit` in the family that has its forms."""
    forms = {column.name: form for column, form in zip(sample.schema, fit.forms, strict=True)}
    slopes = np.split(fit.trait.slopes, sample.encoding.offsets[1:]) if fit.trait else []
    family = SemiparametricFamily(
        slopes={name: tuple(s.tolist()) for name, s in zip(forms, slopes, strict=False) if s.any()},
        bins={name: edges for name, edges in bins.items() if forms[name] != NORMAL},
        irrelevant=tuple(name for name, form in forms.items() if form == SHARED),
        correlated=fit.classes.correlation is not None,
        shrinkage=1.0,
        schema=tuple(sample.schema),
    )
    # The family has one cell for a normal column.
    columns = sample.encoding.cell_columns
    is_kept = fit.forms[columns] != NORMAL
    cells = np.union1d(np.flatnonzero(is_kept), sample.encoding.offsets)
    classes = evolve(
        fit.classes,
        probabilities=np.where(is_kept, fit.classes.probabilities, 1.0)[:, cells],
        proportions=np.where(is_kept, fit.classes.proportions, 1.0)[:, cells],
        pooled=np.where(is_kept, fit.classes.pooled, 1.0)[cells],
    )
    return Step(
        mixture=family.build_mixture(fit.weights, classes),
        log_likelihood=fit.log_likelihood,
        n_parameters=family.n_parameters(len(fit.weights), len(forms)),
    )


def _evaluate_step(step: Step, data: Dataset) -> Step:
    mixture: Mixture = step.mixture
    log_likelihood = data.reduce(partial(mixture.family.log_likelihood, mixture))
    return evolve(step, log_likelihood=log_likelihood)
