"""How separate the clusters are, how far to trust their number, and which other numbers hold."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

from attrs import frozen

from mixsel.engine.choice_tests import DECISIVE_DELTA, ChoiceTests, compute_weakest_margin
from mixsel.engine.geometry import compute_min_distance, compute_nesting
from mixsel.engine.refinement import MIN_CLUSTER_ROWS
from mixsel.engine.step_selection import find_step_index
from mixsel.errors import Note
from mixsel.model import Array, Evidence, Partition, Selection
from mixsel.model.formula_family import find_formula_family
from mixsel.model.keys import (
    FINER_LEVEL,
    MIN_K,
    NEARBY_KS,
    REQUESTED_K,
    SEPARATION,
    SEPARATION_LEVEL,
    TAKEN_FROM,
)

WEAK_DELTA = 2.0
"""A difference in -2 log L or in BIC that is hardly evidence at all (Raftery 1995)."""
MISFIT_GAIN = 0.1
"""In -2 log L per observation. With enough rows, any smaller departure in shape is significant."""
SEPARATED_DISTANCE = 4.0
"""In standard deviations. The halves of one normal are 2.7 apart, and those of a uniform 3.5."""
LEVEL_RATIO = 1.25
"""At a level, the closest clusters are this many times as far apart as with one more cluster."""
MIN_NESTED_PROPORTION = 0.9
MAX_LEVELS = 3

_BOUND_CODES = ("engine.k_at_upper_bound", "engine.criterion_still_falling")


@frozen(kw_only=True, eq=False)
class Assessment:
    """What the path and the tests say about the selected number of clusters."""

    separation: str
    confidence: Literal["high", "moderate", "low"]
    caveats: tuple[Note, ...]
    """Why the confidence is not high. Two, or one of severity "warning", make it low."""
    alternatives: tuple[int, ...]
    """The other supported numbers of components, best first."""
    nestings: Mapping[int, Array]
    """For each alternative that nests with the selected Step: the component of the coarser of the
    two that contains each component of the finer."""


def assess_selection(
    selection: Selection, original_partition: Partition, tests: ChoiceTests
) -> Assessment:
    """Assess `selection`, which may have been taken from the path.

    `original_partition` holds the clusters of the procedure's own choice.
    """
    k = selection.n_components
    original = selection.extras.get(TAKEN_FROM, selection.index)
    original_k = selection.path[original].n_components
    deltas = _compute_candidate_deltas(selection, original, tests)
    is_one_population = tests.get("unrestricted_k") == 1
    levels = [] if is_one_population else _find_coarser_levels(selection, original)
    levels += _list_finer_levels(selection, original)
    levels[:0] = _list_nearby_ks(selection)
    supported = list(dict.fromkeys([original_k, *sorted(deltas, key=deltas.__getitem__), *levels]))
    if is_one_population:
        caveats = [Note("confidence.one_population")]
        supported = [other for other in supported if other == 1]
    elif k == original_k:
        caveats = list_caveats(selection, original_partition, tests)
    elif k in supported:
        caveats = [Note("confidence.alternative_taken", k=original_k)]
    else:
        caveats = [Note("confidence.unsupported_taken", k=original_k)]
    if selection.selected.details.get(SEPARATION_LEVEL) == 0:
        caveats.insert(0, Note("confidence.no_gaps"))
    confidence: Literal["high", "moderate", "low"] = "high"
    if caveats:
        confidence = "low" if len(caveats) > 1 or caveats[0].severity == "warning" else "moderate"
    alternatives = tuple(other for other in supported if other not in (k, selection.n_clusters))
    nestings = {other: _match_nested(selection, selection.index, other) for other in alternatives}
    return Assessment(
        separation="none" if is_one_population else _classify_separation(selection),
        confidence=confidence,
        caveats=tuple(caveats),
        alternatives=alternatives,
        nestings={other: parents for other, parents in nestings.items() if parents is not None},
    )


def list_caveats(selection: Selection, partition: Partition, tests: ChoiceTests) -> list[Note]:
    """The caveats about the procedure's own choice, whose clusters are `partition`."""
    index = selection.extras.get(TAKEN_FROM, selection.index)
    caveats = [
        *_iter_range_caveats(selection, index, tests),
        *_iter_candidate_caveats(selection, index, tests),
        *_iter_cluster_caveats(selection, index, partition),
    ]
    if (k := tests.get("subsample_k")) not in (None, selection.path[index].n_components):
        caveats.append(Note("confidence.unstable", k=k))
    return caveats


def _classify_separation(selection: Selection) -> str:
    """The procedure's own value, or else that of the distances and any pair tests."""
    partition = selection.partition
    if selection.n_clusters == 1:
        return "none"
    if (level := SEPARATION_LEVEL.get_value(selection.selected.details)) is not None:
        return "separated" if level > 1 else "overlapping" if level else "none"
    if separation := SEPARATION.get_value(selection.extras):
        return separation
    distance = compute_min_distance(
        selection.selected, partition.clusters, selection.data.preparation
    )
    are_distinct = all(test.distinct for test in _list_pair_tests(partition))
    return "separated" if are_distinct and distance >= SEPARATED_DISTANCE else "overlapping"


def _list_pair_tests(partition: Partition) -> tuple[Evidence, ...]:
    """The grouping's evidence about components of different clusters."""
    clusters = partition.clusters
    return tuple(test for test in partition.evidence if len({clusters[j] for j in test.pair}) > 1)


def _compute_deltas(selection: Selection, index: int) -> dict[int, float]:
    """By path index, each usable Step's criterion minus that of the Step at `index`."""
    path = selection.path
    score = path[index].criteria[selection.criterion]
    return {i: step.criteria[selection.criterion] - score for i, step in enumerate(path) if step.ok}


def _compute_candidate_deltas(
    selection: Selection, index: int, tests: ChoiceTests
) -> dict[int, float]:
    """For each other k that is neither vetoed nor decisively worse, its criterion's excess.

    A search stops testing above a vetoed k, so an untested Step there counts as vetoed.
    """
    path = selection.path
    k = path[index].n_components
    is_accepted_by_index = dict.fromkeys(selection.vetoed, False)
    is_accepted_by_index |= {
        candidate["index"]: candidate["accepted"] for candidate in tests.get("candidates", ())
    }
    vetoed_ks = (
        path[i].n_components for i, is_accepted in is_accepted_by_index.items() if not is_accepted
    )
    limit = min((other for other in vetoed_ks if other > k), default=math.inf)
    deltas: dict[int, float] = {}
    for i, delta in _compute_deltas(selection, index).items():
        other = path[i].n_components
        if other != k and delta < DECISIVE_DELTA and is_accepted_by_index.get(i, other < limit):
            deltas[other] = min(delta, deltas.get(other, math.inf))
    return deltas


def _iter_range_caveats(selection: Selection, index: int, tests: ChoiceTests) -> Iterator[Note]:
    k = selection.path[index].n_components
    ks = {step.n_components for step in selection.path if step.ok}
    requested = REQUESTED_K.get_value(selection.extras)
    codes = {Note.from_text(note).code for note in selection.notes}
    if (unrestricted_k := tests.get("unrestricted_k")) not in (None, k):
        yield Note("confidence.other_k_unrestricted", k=unrestricted_k)
    elif len(ks) == 1 or requested == [k]:
        yield Note("confidence.only_k")
    elif not codes.isdisjoint(_BOUND_CODES):
        yield Note("confidence.upper_bound", k=k)
    elif k == max(ks):
        yield Note("confidence.largest_k", k=k)
    elif k > selection.extras.get(MIN_K, 1) and (
        k == min(ks) or "engine.k_at_lower_bound" in codes
    ):
        yield Note("confidence.smallest_k", k=k)


def _iter_candidate_caveats(selection: Selection, index: int, tests: ChoiceTests) -> Iterator[Note]:
    if deltas := _compute_candidate_deltas(selection, index, tests):
        k = min(deltas, key=deltas.__getitem__)
        if deltas[k] < -WEAK_DELTA:
            yield Note("confidence.better_candidate", k=k)
        elif deltas[k] < WEAK_DELTA:
            yield Note("confidence.tied_candidate", k=k)
        else:
            yield Note("confidence.close_candidate", k=k)
        return
    if nearby := _list_nearby_ks(selection):
        yield Note("confidence.nearby_settings", ks=sorted(nearby))
        return
    if finer := _list_finer_levels(selection, index):
        yield Note("confidence.finer_level", k=finer[-1])
        return
    deltas_by_index = _compute_deltas(selection, index)
    for test in tests.get("candidates", ()):
        is_narrow = test["margin"] is not None and -2 * WEAK_DELTA < test["margin"] <= 0
        if is_narrow and deltas_by_index[test["index"]] < WEAK_DELTA:
            yield Note("confidence.narrow_veto", k=selection.path[test["index"]].n_components)
            return


def _iter_cluster_caveats(selection: Selection, index: int, partition: Partition) -> Iterator[Note]:
    """Overlap is no caveat if a pair test passed, and the criterion asks for no more components.

    If it does, the clusters do not have the family's shape, and may be pieces of a skewed one.
    """
    step = selection.path[index]
    data = selection.data
    min_gain = max(DECISIVE_DELTA, MISFIT_GAIN * data.n / data.design_effect)
    is_misfit = any(
        delta < -min_gain and selection.path[i].n_components > step.n_components
        for i, delta in _compute_deltas(selection, index).items()
    )
    if len(partition.sizes) == 1:
        if is_misfit:
            yield Note("confidence.irregular_population")
        return
    margin = compute_weakest_margin(_list_pair_tests(partition))
    if index in selection.vetoed:
        yield Note("confidence.vetoed")
    elif margin is not None and margin < DECISIVE_DELTA:
        yield Note("confidence.weak_pair")
    elif is_misfit or margin is None:
        distance = compute_min_distance(step, partition.clusters, data.preparation)
        if distance < SEPARATED_DISTANCE:
            yield Note("confidence.overlap", distance=distance)
    if (size := min(partition.sizes) / data.design_effect) < MIN_CLUSTER_ROWS:
        yield Note("confidence.small_cluster", size=round(size))


def _list_nearby_ks(selection: Selection) -> list[int]:
    usable = {step.n_components for step in selection.path if step.ok}
    return [k for k in NEARBY_KS.get_value(selection.extras) or () if k in usable]


def _list_finer_levels(selection: Selection, index: int) -> list[int]:
    """The larger k whose clusters are all decisively distinct, although the criterion is worse."""
    ks = {step.n_components for step in selection.path if step.ok and FINER_LEVEL in step.details}
    return sorted(k for k in ks if k > selection.path[index].n_components)


def _find_coarser_levels(selection: Selection, index: int) -> list[int]:
    """The smaller k at which the clusters join into groups that are clearly farther apart."""
    step = selection.path[index]
    preparation = selection.data.preparation
    ks = {other.n_components for other in selection.path if other.ok}
    finer_distance = compute_min_distance(step, range(step.n_components), preparation)
    min_distance = max(finer_distance, SEPARATED_DISTANCE)
    ratios = {}
    for k in sorted((k for k in ks if 1 < k < step.n_components), reverse=True):
        coarse_index = find_step_index(selection, k, None, None)
        distance = compute_min_distance(selection.path[coarse_index], range(k), preparation)
        is_level = distance > max(LEVEL_RATIO * finer_distance, min_distance)
        if is_level and coarse_index not in selection.vetoed:
            ratios[k] = distance / max(finer_distance, 1)
        finer_distance = distance
    ranked = sorted(ratios, key=ratios.__getitem__, reverse=True)
    return [k for k in ranked if _match_nested(selection, index, k) is not None][:MAX_LEVELS]


def _match_nested(selection: Selection, index: int, k: int) -> Array | None:
    """The coarser model's component for each of the finer's; None if the two do not nest."""
    steps = selection.path[index], selection.path[find_step_index(selection, k, None, None)]
    if find_formula_family(steps[0].mixture.family):  # the model cannot draw its predictors
        return None
    coarse, fine = sorted(steps, key=lambda step: step.n_components)
    proportions = compute_nesting(fine, coarse, selection.data.preparation)
    parents: Array = proportions.argmax(axis=1)
    is_nested = fine.mixture.weights @ proportions.max(axis=1) >= MIN_NESTED_PROPORTION
    return parents if is_nested and len(set(parents)) == coarse.n_components > 1 else None
