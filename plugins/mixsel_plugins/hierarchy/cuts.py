"""The cuts of a tree as a path of Steps."""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from attrs import evolve

from mixsel.errors import MixselError
from mixsel.model import Array, Dataset, Note, Origin, Step
from mixsel.model.keys import LINKAGE
from mixsel.plugin import Context
from mixsel.toolkit.partition_search import (
    USER_THRESHOLD,
    collect_path,
    explain_threshold,
    get_allowed_k,
    score_partition,
)
from mixsel_plugins.hierarchy.tree import Tree

MAX_LINKAGE_ROWS = 200_000
"""With more input rows, nearly all of them duplicates, no linkage matrix is stored."""


def cut_tree(
    tree: Tree, height: float | None, units: Note, data: Dataset, ctx: Context
) -> tuple[list[Step], Tree]:
    """The Steps from undoing merges highest first, and the merges in that order."""
    cuts = np.arange(len(tree.heights))[::-1]
    steps = score_cuts(tree, cuts, height, data, ctx)
    return steps, record_cuts(tree, cuts, steps, height, units, data, ctx)


def score_cuts(
    tree: Tree, cuts: Array, height: float | None, data: Dataset, ctx: Context
) -> list[Step]:
    """Steps of increasing k, as the merges `cuts` are undone in order; one Step for a `height`."""
    if height is None:
        k_values = takewhile(lambda k: k <= len(cuts) + 1, get_allowed_k(ctx))
        partitions = (tree.label_rows(cuts[: k - 1]) for k in k_values)
        steps = (score_partition(data, ctx, labels=labels) for labels in partitions)
        return collect_path(steps, data, ctx)
    # With inversions, a merge below `height` is also undone if it follows one above it.
    cuts = cuts[np.maximum.accumulate(tree.heights)[cuts] > height]
    if (k := len(cuts) + 1) > ctx.limit:
        highest = tree.heights.max()
        raise MixselError(
            Note("hierarchy.cut_too_low", height=height, k=k, limit=ctx.limit, max_height=highest)
        )
    return [score_partition(data, ctx, labels=tree.label_rows(cuts), details={USER_THRESHOLD: 1})]


def record_cuts(
    tree: Tree,
    cuts: Array,
    steps: list[Step],
    height: float | None,
    units: Note,
    data: Dataset,
    ctx: Context,
) -> Tree:
    """Store the linkage matrix and add a note on the selected cut. Returns the merges `cuts`."""
    positions = np.arange(data.n_distinct) if data.positions is None else data.positions
    positions = positions[positions >= 0]
    if len(positions) <= MAX_LINKAGE_ROWS:
        ctx.keep(LINKAGE, tree.to_linkage(positions))
    else:
        ctx.note(Note("hierarchy.linkage_omitted", limit=MAX_LINKAGE_ROWS))
    edges = tree.select_merges(cuts)
    reason = explain_threshold(ctx)
    if height is not None:
        ctx.note(Note("hierarchy.cut_at_height", height=height, units=units))
    elif (best := ctx.best(steps, data)) and 1 < (k := best.n_components) <= len(cuts):
        low, high = sorted(edges.heights[k - 2 : k])
        ctx.note(Note("hierarchy.cut_between", low=low, high=high, units=units, reason=reason))
    else:
        ctx.note(Note("hierarchy.height_units", units=units, reason=reason))
    return edges


def iter_as_merges(steps: list[Step], edges: Tree, measure_name: str) -> Iterator[Step]:
    """Nested `steps` by decreasing k, each with its Origin. `edges` are in the order of cutting."""
    for step, finer_labels in _iter_with_parent_labels(steps[::-1]):
        if finer_labels is not None:
            cut = step.n_components - 1
            pair = sorted(finer_labels[[edges.children[cut], edges.parents[cut]]].tolist())
            origin = Origin(kind="merge", components=tuple(pair), measure_name=measure_name)
            step = _set_origin(step, origin, edges.heights[cut])
        yield step


def iter_as_splits(steps: list[Step], measures: Array, measure_name: str) -> Iterator[Step]:
    """Nested `steps` by increasing k, each with its Origin. `measures` has a value per split."""
    for step, coarser_labels in _iter_with_parent_labels(steps):
        if coarser_labels is not None:
            parents = np.zeros(step.n_components, np.intp)
            parents[step.labels] = coarser_labels
            parent = int(np.bincount(parents).argmax())
            origin = Origin(kind="split", components=(parent,), measure_name=measure_name)
            step = _set_origin(step, origin, measures[step.n_components - 2])
        yield step


def _iter_with_parent_labels(steps: list[Step]) -> Iterator[tuple[Step, Array | None]]:
    """Each Step with the previous Step's labels, if both are fitted and differ by one cluster."""
    for step, previous in zip(steps, [None, *steps], strict=False):
        if previous and step.ok and abs(previous.n_components - step.n_components) == 1:
            yield step, previous.labels
        else:
            yield step, None


def _set_origin(step: Step, origin: Origin, measure: float) -> Step:
    return evolve(step, origin=evolve(origin, follows=True, measure=float(measure)))
