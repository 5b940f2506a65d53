"""One phase of a descent: a sequence of merges under one criterion and one fitter."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Dataset, Mixture, Origin, Step
from mixsel.numerics import merging
from mixsel.plugin import OUTLIER_LEVEL, Context, Fitter, MergeCriterion, guard_part, option
from mixsel_plugins.kernel.pairs import (
    MAX_COST,
    CostTable,
    Pair,
    compute_merge_costs,
    exclude_separated_pairs,
    find_near_pairs,
)

NEIGHBOUR_COUNT = 5
"""A shortlist is selected from each component's pairs with this many nearest others."""
SMALL_SAMPLE_ROWS = 300
"""Up to this many rows, clusters have spurious modes."""
MAX_UNCACHED_COMPONENTS = 500
"""The limit for a merge criterion that is not pairwise, whose costs cannot be cached."""


class Candidate(NamedTuple):
    """A mixture of the descent, with the fitter's Step if there is one."""

    mixture: Mixture
    origin: Origin = Origin()
    fit: Step | None = None


@frozen(kw_only=True)
class Phase:
    """One phase of a descent: how pairs are selected, and how their replacements are fitted."""

    until: int | Literal["auto"] = option(
        1, 'The number of components at which it ends; "auto" estimates it.', at_least=1
    )
    merge: MergeCriterion = option("measure1", "Selects the pair to merge.")
    fitter: Literal["none"] | Fitter = option(
        "none", 'Fits the new component; with "none" it keeps the moments of its pair.'
    )
    move: Literal["new", "all"] = option("new", "The components that are fitted after a merge.")
    shortlist: int | Literal["all"] = option(
        3, "The number of trial fits, for a merge criterion that is not pairwise.", at_least=1
    )

    def iter_merges(
        self, data: Dataset, mixture: Mixture, ctx: Context, name: str
    ) -> Iterator[Candidate]:
        """The mixture after each merge, down to one component. `name` is the phase's."""
        if not self.merge.pairwise and mixture.k > MAX_UNCACHED_COMPONENTS:
            raise MixselError(
                Note(
                    "kernel.too_many_components",
                    phase=name,
                    merge=self.merge.name,
                    limit=MAX_UNCACHED_COMPONENTS,
                    count=mixture.k,
                )
            )
        table = CostTable(self.merge, mixture) if self.merge.pairwise else None
        while mixture.k > 1:
            if table:
                pair, cost = table.find_cheapest_pair()
                fit = None
            else:
                pair, cost, fit = self._select_by_trial_fits(data, mixture, ctx)
            merged = merging.merge(mixture, *pair)
            if self.move == "all" or fit is None:
                fit = self.try_fit(data, merged, ctx, None if self.move == "all" else [pair[0]])
            mixture = fit.mixture if fit else merged
            origin = Origin(
                kind="merge",
                components=pair,
                measure=self.merge.measure(cost),
                measure_name=self.merge.name,
                phase=name,
            )
            yield Candidate(mixture, origin, fit)
            if table:
                table.record_merge(pair, mixture, _list_changed(merged, mixture) if fit else ())

    def try_fit(
        self, data: Dataset, mixture: Mixture, ctx: Context, free: list[int] | None
    ) -> Step | None:
        """The fit of the `free` components; None if there is no fitter or it fails."""
        if isinstance(self.fitter, str):
            return None
        step = guard_part(self.fitter)(data, mixture, ctx, free)
        return step if step.ok and step.n_components == mixture.k else None

    def _select_by_trial_fits(
        self, data: Dataset, mixture: Mixture, ctx: Context
    ) -> tuple[Pair, float, Step | None]:
        """Fit a replacement for each pair on the shortlist, and return the cheapest."""
        pairs = self._build_shortlist(data, mixture, ctx)
        replacements = merging.replacements(mixture, pairs)
        fits = []
        for index, (i, j) in enumerate(pairs.tolist()):
            fit = self.try_fit(data, mixture.merged(i, j, replacements.take([index])), ctx, [i])
            fits.append(fit)
            if fit:
                replacements = replacements.put([index], fit.mixture.take([i]))
        costs = np.fmin(guard_part(self.merge)(mixture, pairs, replacements), MAX_COST)
        best = costs.argmin()
        return tuple(pairs[best].tolist()), float(costs[best]), fits[best]

    def _build_shortlist(self, data: Dataset, mixture: Mixture, ctx: Context) -> Array:
        """The pairs (m, 2) of lowest cost before any fit.

        A robust fit ends near the pair's moments or near its heavier member, so both are evaluated.
        """
        from scipy.special import chdtri

        if self.shortlist == "all":
            return merging.all_pairs(mixture.k)
        # Absorbing a distant outlier costs little overlap, but ruins the likelihood of every later
        # model. Where a criterion selects among those, the nearer merges therefore come first.
        max_distance = 2 * chdtri(data.d, OUTLIER_LEVEL) if len(ctx.k) > 1 else np.inf
        pairs = find_near_pairs(mixture, max(NEIGHBOUR_COUNT, self.shortlist), max_distance)
        # A small sample has spurious modes. Merging one into another cluster can change the
        # density less than merging it within its cluster, and no later merge returns its weight.
        if data.n_distinct <= SMALL_SAMPLE_ROWS:
            pairs = exclude_separated_pairs(mixture, pairs, data.n_distinct, len(ctx.k) == 1)
        weights = mixture.weights[pairs]
        heavier = mixture.take(pairs[np.arange(len(pairs)), weights.argmax(axis=1)])
        heavier = evolve(heavier, weights=weights.sum(axis=1))
        absorption_costs = guard_part(self.merge)(mixture, pairs, heavier)
        costs = np.fmin(compute_merge_costs(self.merge, mixture, pairs), absorption_costs)
        return pairs[costs.argsort(kind="stable")[: self.shortlist]]


def _list_changed(before: Mixture, after: Mixture) -> list[int]:
    """The components that a fitter changed."""
    is_changed: Array = ~np.isclose(before.weights, after.weights, rtol=1e-12, atol=0)
    for name, values in before.parameters.items():
        is_changed |= (values != after[name]).reshape(before.k, -1).any(axis=1)
    return list(np.flatnonzero(is_changed))
