"""The path as reports show it: the best Step of each k, with components tracked across k.

At the selected Step, a component's id is its cluster's number. It keeps that id at every other k.
A merged pair keeps the id of its heavier component, and a new component takes the next free id.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from mixsel.model import Array, Mixture, Naming, Selection, Step

MIN_CHAIN_FRACTION = 0.75
"""A path is a chain if this fraction of its adjacent Steps are related by a merge or a split."""


@frozen(eq=False)
class Stage:
    """A Step with its position and score on the path."""

    index: int
    """The Step's index in the path."""
    step: Step
    score: float
    """The selection criterion; infinity if the Step failed."""
    vetoed: bool
    ids: tuple[int, ...] = ()
    """The id of each component. Only tracked Stages have them."""
    pair: tuple[int, int] | None = None
    """The ids that were merged, or split apart, to derive this Step from its neighbour."""
    naming: Naming = field(factory=Naming)
    """Displays `ids`. Only at the selected Step are they clusters, and so have names."""

    @property
    def k(self) -> int:
        return self.step.n_components

    def describe_origin(self) -> str:
        """The merge or split that derived the Step from its neighbour; empty if none did."""
        if self.pair is None:
            return ""
        first, second = (j + self.naming.number_from for j in self.pair)
        if self.step.origin.kind == "merge":
            return f"merged {first} and {second}"
        return f"split {second} from {first}"


def list_stages(selection: Selection) -> list[Stage]:
    """A Stage for each Step, in path order."""
    scores = (step.criteria[selection.criterion] for step in selection.path)
    vetoed = set(selection.vetoed)
    numbering = Naming(number_from=selection.naming.number_from)
    return [
        Stage(
            index,
            step,
            score if math.isfinite(score) else math.inf,
            index in vetoed,
            naming=numbering,
        )
        for index, (step, score) in enumerate(zip(selection.path, scores, strict=True))
    ]


def list_best_stages(
    selection: Selection, key: Callable[[Stage], Any] = attrgetter("k")
) -> list[Stage]:
    """The best Stage for each value of `key`, ascending. The selected Stage wins its group."""
    ranked = sorted(
        list_stages(selection),
        key=lambda stage: (stage.index != selection.index, not stage.step.ok, stage.score),
    )
    best = {key(stage): stage for stage in reversed(ranked)}
    return [best[value] for value in sorted(best)]


def find_derived_stage(coarse: Stage, fine: Stage) -> Stage | None:
    """`coarse` if one merge derived it from `fine`, `fine` if one split derived it, or None."""
    for child, parent, kind, size in ((coarse, fine, "merge", 2), (fine, coarse, "split", 1)):
        origin = child.step.origin
        adjacent = child.index == parent.index + 1 and fine.k == coarse.k + 1
        if adjacent and origin.follows and (origin.kind, len(origin.components)) == (kind, size):
            return child
    return None


def is_chain(stages: list[Stage]) -> bool:
    """Whether most of `stages`, in ascending order of k, were derived from a neighbour."""
    links = [find_derived_stage(*pair) is not None for pair in pairwise(stages)]
    return bool(links) and sum(links) >= MIN_CHAIN_FRACTION * len(links)


def is_descent(stages: list[Stage]) -> bool:
    """Whether `stages` form a chain that started at the largest k."""
    return is_chain(stages) and stages[0].index > stages[-1].index


def find_reversals(stages: list[Stage], selected_index: int) -> set[int]:
    """The path indices at which the criterion rises up to `selected_index`, or falls after it."""
    fitted = sorted((stage for stage in stages if stage.step.ok), key=lambda stage: stage.index)
    return {
        b.index
        for a, b in pairwise(fitted)
        if (b.score > a.score if b.index <= selected_index else b.score < a.score)
    }


def compute_score_gaps(stages: list[Stage]) -> Array:
    """Each score's excess over the minimum, scaled to [0, 1]; NaN for a failed Step.

    The scale is logarithmic, so that differences of a few points are visible beside thousands.
    """
    scores = np.array([stage.score if stage.score < math.inf else math.nan for stage in stages])
    gaps = scores - np.fmin.reduce(scores)
    if not len(positive := gaps[gaps > 0]):
        return np.asarray(gaps)
    unit = np.clip(positive.min(), positive.max() / 2000, positive.max() / 20)
    return np.asarray(np.log1p(gaps / unit) / np.log1p(positive.max() / unit))


def track_components(selection: Selection) -> list[Stage]:
    """The best fitted Stage of each k, with its `ids` and `pair`."""
    stages = [stage for stage in list_best_stages(selection) if stage.step.ok]
    selected = find_selected_position(selection, stages)
    spread = selection.data.preparation.spread
    stages[selected] = evolve(stages[selected], ids=_assign_selected_ids(selection))
    if selection.n_clusters == selection.n_components:
        stages[selected] = evolve(stages[selected], naming=selection.naming)
    for i in (*reversed(range(selected)), *range(selected, len(stages) - 1)):
        coarse, fine = stages[i : i + 2]
        child = find_derived_stage(coarse, fine)
        sources = child.step.origin.components if child else ()
        weights = fine.step.mixture.weights
        merged = sorted(sources, key=lambda j: -weights[j]) if child is coarse else []
        features = _extract_features((coarse.step.mixture, fine.step.mixture), spread)
        matches = _match_greedily(features[0], features[1], excluded=merged[1:])
        unmatched = np.setdiff1d(np.arange(fine.k), matches)
        if i < selected:
            stages[i] = evolve(coarse, ids=tuple(fine.ids[j] for j in matches))
        else:
            ids = np.empty(fine.k, dtype=int)
            ids[matches] = coarse.ids
            ids[unmatched] = np.arange(coarse.k, fine.k)
            stages[i + 1] = evolve(fine, ids=tuple(ids.tolist()))
        if child:
            retained = merged[0] if merged else matches[sources[0]]
            pair = stages[i + 1].ids[retained], stages[i + 1].ids[unmatched[0]]
            child_position = i if child is coarse else i + 1
            stages[child_position] = evolve(stages[child_position], pair=pair)
    return stages


def find_selected_position(selection: Selection, stages: list[Stage]) -> int:
    """The position of the selected Step in `stages`."""
    return [stage.index for stage in stages].index(selection.index)


def _assign_selected_ids(selection: Selection) -> tuple[int, ...]:
    """A cluster's heaviest component gets its number; other ids start at `n_clusters`."""
    clusters = selection.partition.clusters
    free_ids = iter(range(selection.n_clusters, len(clusters)))
    ids: dict[int, int] = {}
    for j in np.argsort(-selection.selected.mixture.weights, kind="stable"):
        ids[j] = next(free_ids) if clusters[j] in ids.values() else clusters[j]
    return tuple(ids[j] for j in range(len(clusters)))


def _extract_features(mixtures: tuple[Mixture, Mixture], spread: Array) -> list[Array]:
    """For each mixture, a (k, m) array by which its components are compared with the other's.

    These are means and standard deviations or, without moments, weights and common parameters.
    """
    first, second = mixtures
    names = [name for name in first.parameters if first.family == second.family]
    features = []
    for mixture in mixtures:
        if first.family.has_moments and second.family.has_moments:
            means, covariances = mixture.moments()
            columns = [means / spread, np.sqrt(np.einsum("kii->ki", covariances)) / spread]
        else:
            columns = [mixture.weights, *(mixture[name].reshape(mixture.k, -1) for name in names)]
        features.append(np.nan_to_num(np.column_stack(columns), posinf=0, neginf=0))
    return features


def _match_greedily(coarse: Array, fine: Array, excluded: list[int]) -> Array:
    """A distinct row index of `fine` for each row of `coarse`, nearest pairs first."""
    distances = (coarse**2).sum(axis=1)[:, None] - 2 * coarse @ fine.T + (fine**2).sum(axis=1)
    distances[:, excluded] = np.inf
    matches = np.empty(len(coarse), dtype=np.intp)
    for _ in matches:
        i, j = divmod(int(distances.argmin()), len(fine))
        matches[i] = j
        distances[i] = distances[:, j] = np.inf
    return matches
