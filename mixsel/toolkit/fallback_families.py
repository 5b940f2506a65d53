"""Cheaper families that compete only where the preferred families would undercount clusters."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from mixsel.model import Dataset, Note, Step
from mixsel.plugin import Context, Family, guard_part

MIN_FALLBACK_COLUMNS = 3
"""With fewer columns, a full covariance has at most three parameters, so little can be saved."""
MIN_VALUES_PER_PARAMETER = 4
"""A shared covariance lets components have one row each, and its likelihood then has no bound."""
MAX_K_PAST_BEST = 3
"""Fits at ascending k stop after this many without a better score."""


def split_families(ctx: Context) -> tuple[Sequence[Family], Sequence[Family]]:
    """The preferred families, of which there is at least one, and those with `fallback` set."""
    fallbacks = [family for family in ctx.families if getattr(family, "fallback", False)]
    preferred = [family for family in ctx.families if family not in fallbacks]
    return (preferred, fallbacks) if preferred else (fallbacks, preferred)


def iter_with_fallbacks(
    search: Callable[[Sequence[Family]], Iterable[Step]], data: Dataset, ctx: Context
) -> Iterator[Step]:
    """The Steps of `search(families)` for the preferred families, and then for the fallbacks.

    The fallbacks are fitted if no preferred model is usable, or if the best may have too few
    components. Their Steps are yielded only if they change the selected k, with and without a
    penalty for overlap.
    """
    preferred, fallbacks = split_families(ctx)
    steps = []
    for step in search(preferred):
        steps.append(step)
        yield step
    has_choice = data.d >= MIN_FALLBACK_COLUMNS and len(ctx.k) > 1
    if not fallbacks or (not has_choice and any(step.ok for step in steps)):
        return
    best = ctx.best(steps, data)
    if best and not _is_split_unaffordable(best, data):
        return
    max_parameters = data.n * data.d / MIN_VALUES_PER_PARAMETER if has_choice else math.inf
    fallback_steps = [
        step
        for step in search(fallbacks)
        if step.n_parameters <= max_parameters or step.n_components == ctx.k[0]
    ]
    winner = ctx.best([best, *fallback_steps] if best else fallback_steps, data)
    if not winner:
        return
    if best:
        k = best.n_components
        if k == winner.n_components or k == _select_distinct_k([best, *fallback_steps], data, ctx):
            return
        fields = {"family": winner.family, "preferred": best.family, "k": k}
        ctx.note(Note("partition.fallback_family", **fields))
    yield from fallback_steps


def stop_past_best(steps: Iterable[Step], data: Dataset, ctx: Context) -> Iterator[Step]:
    """`steps`, in ascending k, up to MAX_K_PAST_BEST beyond the best.

    Redundant components converge slowly, and the preferred families already cover the range of k.
    """
    best_score = math.inf
    best_k = math.inf
    for step in steps:
        yield step
        if (score := ctx.score([step], data)[0]) < best_score:
            best_score = score
            best_k = step.n_components
        if step.n_components >= best_k + MAX_K_PAST_BEST:
            return


def _select_distinct_k(steps: Sequence[Step], data: Dataset, ctx: Context) -> int:
    """The k that minimises the criterion plus twice the classification entropy, as ICL does.

    A simpler family adds overlapping components to imitate the shapes that it cannot fit.
    """
    from scipy.special import entr

    steps = [step for step in steps if step.ok and (ctx.open or step.n_components in ctx.k)]
    pilot = data.pilot
    entropies = [pilot.weights @ entr(step.memberships(pilot)).sum(axis=1) for step in steps]
    return steps[int((ctx.score(steps, data) + 2 * np.array(entropies)).argmin())].n_components


def _is_split_unaffordable(step: Step, data: Dataset) -> bool:
    """Whether some component has fewer rows than BIC's penalty for one more component.

    Splitting m rows into halves D standard deviations apart lowers -2 ln L by about
    m ln((1 + D²/4) / 4), which is m at D = 6.3. Such a component could thus hide distinct clusters.
    """
    count_parameters = guard_part(step.mixture.family).n_parameters
    k = step.n_components
    penalty = (count_parameters(k + 1, data.d) - count_parameters(k, data.d)) * math.log(data.n)
    return bool(step.mixture.weights.min() * data.n < penalty)
