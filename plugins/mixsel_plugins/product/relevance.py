"""The preprocessor `relevance`: a search on the columns that show clusters, as a competitor."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, MixselError
from mixsel.model import Array, Dataset, Preparation, Step
from mixsel.plugin import Context, Family, Pilot, Preprocessed, Preprocessor, guard_part, parts_in
from mixsel.toolkit.grouping import build_groups
from mixsel_plugins.product import screening
from mixsel_plugins.product.factors import Factor
from mixsel_plugins.product.subset import SubsetFamily

MIN_IRRELEVANT_COLUMNS = 4
"""Fewer irrelevant columns, or fewer than there are relevant ones, do not mislead a search."""
MAX_SCREENED_ROWS = 2000
MAX_TESTED_BLOCKS = 6
MIN_DIP_Z = 3.0
"""A single column with a smaller dip is not searched."""
CERTAIN_DIP_Z = 6.0
"""A column with a larger dip is multimodal however many columns were screened."""
TESTED_KS = range(1, 7)


@frozen
class Relevance(Preprocessor):
    """Repeat the search on the columns that show clusters; the others share one distribution."""

    name = "relevance"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        return Preprocessed(preparation)

    def revise_path(self, path: Sequence[Step], data: Dataset, ctx: Context) -> Sequence[Step]:
        """The path on a subset of columns, if its best Step scores better over all columns."""
        if not _is_applicable(data, ctx):
            return path
        incumbent = ctx.best(path, data)
        sample = data.sample(MAX_SCREENED_ROWS)
        rows = screening.dither_rows(sample)
        levels = screening.compute_quantile_levels(rows)
        columns = _find_clustered_columns(rows, levels, incumbent, sample, ctx)
        if not _is_small_subset(len(columns), data.d):
            return path
        background, subset_path, best = _search_columns(columns, data, ctx)
        if best and best.n_components > 1:
            # Columns with a weak signal show only against the clusters.
            labels = best.memberships(_make_factor(columns, ctx).select_block(sample.pilot))
            is_relevant = screening.flag_associated_columns(levels, labels.argmax(axis=1))
            is_relevant[columns] = True
            if is_relevant.sum() > len(columns):
                columns = np.flatnonzero(is_relevant).tolist()
                if len(columns) == data.d:
                    return path
                background, subset_path, best = _search_columns(columns, data, ctx)
        if not (background and best and best.n_components > 1):
            return path
        extended = [_extend_step(step, background, columns, data) for step in subset_path]
        if incumbent:
            score, incumbent_score = ctx.score([extended[subset_path.index(best)], incumbent], data)
            # The subset is one of many (extended BIC; Chen & Chen 2008).
            if score + 2 * math.log(math.comb(data.d, len(columns))) >= incumbent_score:
                return path
        return extended


def _is_applicable(data: Dataset, ctx: Context) -> bool:
    """Without a veto, any non-normal column would count as clustered. A start has all columns."""
    return (
        _is_small_subset(1, data.d)
        and ctx.limit > 1
        and ctx.procedure.grouping.vetoes
        and all(_is_elliptical(family) for family in ctx.families)
        and not any(getattr(part, "accepts_start", False) for part in parts_in(ctx.procedure))
    )


def _is_elliptical(family: Family) -> bool:
    is_affine = family.has_moments and family.invariance == "affine"
    return is_affine and not isinstance(family, SubsetFamily)


def _is_small_subset(count: int, d: int) -> bool:
    return count > 0 and d - count >= max(count, MIN_IRRELEVANT_COLUMNS)


def _make_factor(columns: Sequence[int], ctx: Context) -> Factor:
    return Factor(name="relevant", family=ctx.families[0], indices=tuple(columns), shared=False)


def _find_clustered_columns(
    rows: Array, levels: Array, incumbent: Step | None, sample: Dataset, ctx: Context
) -> list[int]:
    """The multimodal columns, and the small blocks of dependent columns that hold clusters.

    Clusters make their columns dependent, unless they form a grid, whose margins are multimodal.
    """
    is_open = np.ones(sample.d, dtype=bool)
    if incumbent and incumbent.n_components > 1:
        labels = incumbent.memberships(sample.pilot).argmax(axis=1)
        is_explained = screening.flag_associated_columns(levels, labels)
        if not _is_small_subset(max(is_explained.sum(), 1), sample.d):
            is_open = ~is_explained
    if not is_open.any():
        return []
    dips = screening.compute_dip_scores(rows)
    candidates = []
    for block in screening.find_dependent_blocks(levels):
        if len(block) > 1 and _is_small_subset(len(block), sample.d):
            candidates.append(block)
        else:
            candidates += [[j] for j in block if dips[j] > MIN_DIP_Z]
    candidates = [block for block in candidates if is_open[block].any()]
    candidates.sort(key=lambda block: -dips[block].max())
    return sorted(
        j
        for rank, block in enumerate(candidates)
        if dips[block].max() > CERTAIN_DIP_Z
        or (rank < MAX_TESTED_BLOCKS and _has_clusters(block, sample, ctx))
        for j in block
    )


def _has_clusters(columns: Sequence[int], data: Dataset, ctx: Context) -> bool:
    """Whether clusters remain when every pair must pass its test by a further 2 ln d.

    The tail of a log-likelihood ratio is exponential, so the chance that the best of d noise
    columns passes falls as 1/d.
    """
    selected = _make_factor(columns, ctx).copy_dataset(data)
    try:
        step = ctx.select(selected, ctx.procedure, TESTED_KS)
    except MixselError:  # every candidate failed
        return False
    evidence = guard_part(ctx.procedure.grouping)(step, selected, ctx).evidence
    corrected = (evolve(test, threshold=test.threshold + 2 * math.log(data.d)) for test in evidence)
    return build_groups(step.n_components, corrected).n_clusters > 1


def _search_columns(
    columns: Sequence[int], data: Dataset, ctx: Context
) -> tuple[Step | None, list[Step], Step | None]:
    """The fit of the other columns, the path on `columns`, and its best accepted Step."""
    selected = _make_factor(columns, ctx).copy_dataset(data)
    path = list(guard_part(ctx.procedure.search)(selected, ctx))
    others = [j for j in range(data.d) if j not in columns]
    background = _fit_background(_make_factor(others, ctx).copy_dataset(data), ctx)
    return background, path, ctx.best(path, selected)


def _fit_background(data: Dataset, ctx: Context) -> Step | None:
    """The best one-component fit among the families, each without uniform noise."""
    plain = (_remove_noise(family) for family in ctx.families[::-1])
    families = {family.n_parameters(1, data.d): family for family in plain}
    fitter = ctx.part("fitter", "em", tolerance=1e-4)
    steps = []
    for family in families.values():
        with suppress(FitError):
            start = family.from_responsibilities(data, lambda block: np.ones((len(block.rows), 1)))
            steps.append(fitter(data, family.start(start, data), ctx))
    scores = ctx.score(steps, data)
    return steps[scores.argmin()] if np.isfinite(scores).any() else None


def _remove_noise(family: Any) -> Family:
    plain: Family = evolve(family, noise=False) if getattr(family, "noise", False) else family
    return plain


def _extend_step(step: Step, background: Step, columns: Sequence[int], data: Dataset) -> Step:
    """A Step on `columns` as a model of all columns."""
    family = SubsetFamily(
        family=step.mixture.family,
        background=background.mixture.family,
        irrelevant=tuple(c for j, c in enumerate(data.preparation.columns) if j not in columns),
    ).bind_schema(data.preparation.schema)
    return evolve(
        step,
        mixture=family.join_marginals(step.mixture, background.mixture),
        log_likelihood=step.log_likelihood + background.log_likelihood,
        n_parameters=step.n_parameters + background.n_parameters,
        trace={name: values + background.log_likelihood for name, values in step.trace.items()},
        tally=None,
    )
