"""A minimum cluster size for any procedure."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Block, Dataset, Note, Preparation, Step
from mixsel.plugin import Context, Pilot, Preprocessed, Preprocessor, Statement, guard_part, option

SHARE_TOLERANCE = 1e-12
"""The relative rounding error of a sum of weights."""


@frozen(kw_only=True)
class MinSize(Preprocessor):
    """Reject each model that has a cluster below a share of the rows. `min_size=` adds it.

    The search `stability` instead constrains its segments to that share.
    """

    name = "min-size"

    share: float = option(0.05, "The least share of the total weight.", at_least=0, at_most=1)

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        return Preprocessed(preparation)

    def revise_path(self, path: Sequence[Step], data: Dataset, ctx: Context) -> Sequence[Step]:
        return [self._check_step(step, data, ctx) if step.ok else step for step in path]

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if any(Note.from_text(step.reason).code == "segment.too_small" for step in result.path):
            text = (
                f"Models with a cluster of under {100 * self.share:g}% of the rows were rejected."
            )
            yield Statement("search", text)

    def _check_step(self, step: Step, data: Dataset, ctx: Context) -> Step:
        k = step.n_components
        if step.tally:
            sizes = step.tally[0]
        elif step.labels is not None:
            sizes = np.bincount(step.labels, data.rows().weights, k)
        else:
            sizes = data.reduce(partial(_sum_sizes, step))
        min_size = self.share * sizes.sum() * (1 - SHARE_TOLERANCE)
        grouping = guard_part(ctx.procedure.grouping)
        if sizes.min() < min_size and not grouping.vetoes and len(ctx.k) > 1:
            mixture, relevant = step.mixture.family.restrict_to_relevant(step.mixture, data)
            clusters = grouping(evolve(step, mixture=mixture), relevant, ctx).clusters
            sizes = np.bincount(np.unique(clusters, return_inverse=True)[1], sizes)
        if sizes.min() >= min_size:
            return step
        reason = Note("segment.too_small", percent=100 * self.share)
        return evolve(Step.failed(step.mixture, reason, data.d), origin=step.origin)


def get_min_share(preprocessors: Sequence[Any]) -> float:
    """The share that these preprocessors, or their saved keys, require; 0 if none does."""
    shares = [part.share for part in preprocessors if isinstance(part, MinSize)]
    shares += [
        p["share"] for p in preprocessors if isinstance(p, dict) and p["use"] == MinSize.name
    ]
    return float(max(shares, default=0))


def _sum_sizes(step: Step, block: Block) -> Array:
    return np.bincount(step.memberships(block).argmax(axis=1), block.weights, step.n_components)
