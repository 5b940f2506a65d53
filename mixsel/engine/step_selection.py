"""Select another Step of the path."""

import math
from typing import Any

from mixsel.config.arguments import validate_integer
from mixsel.engine import assignment
from mixsel.engine.context import Run
from mixsel.engine.refinement import select_search_sample
from mixsel.engine.run import STEP_NOTE_CODES, iter_step_notes
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model import Dataset, Naming, Partition, Selection, Step
from mixsel.model.keys import BOOTSTRAP, ORIGINAL_SEPARATION, RATIO_TESTS, SEPARATION, TAKEN_FROM

_TAKEN_CODES = ("engine.step_taken", "engine.vetoed_step_taken")


def find_step_index(
    selection: Selection, k: int | None, family: str | None, step: int | Step | None
) -> int:
    """The index of the usable Step that matches all the arguments that are not None.

    Among several, it is the procedure's choice, or else the one with the best criterion. With no
    `k`, Steps that the grouping vetoed come last.
    """
    path = selection.path
    indices = list(range(len(path)))
    if isinstance(step, Step):
        if step not in path:
            raise MixselError(Note("engine.step_not_on_path"))
        indices = [path.index(step)]
    elif step is not None:
        indices = [validate_integer(step, "step", 0, len(path) - 1)]
    if family is not None:
        families = dict.fromkeys(path[index].family for index in indices)
        if not (indices := [index for index in indices if path[index].family == family]):
            hint = suggest_name(str(family), families)
            raise MixselError(Note("engine.family_not_on_path", family=family, hint=hint))
    if k is not None:
        k = validate_integer(k, "k", 1)
        ks = sorted({path[index].n_components for index in indices})
        if not (indices := [index for index in indices if path[index].n_components == k]):
            raise MixselError(Note("engine.k_not_on_path", k=k, ks=ks))
    if not (usable := [index for index in indices if path[index].ok]):
        raise MixselError(Note("engine.step_failed", reason=path[indices[0]].reason))

    def rank_index(index: int) -> tuple[bool, bool, float]:
        score = path[index].criteria[selection.criterion]
        is_vetoed = k is None and index in selection.vetoed
        is_other = index != _get_original_index(selection)
        return is_other, is_vetoed, math.inf if math.isnan(score) else score

    return min(usable, key=rank_index)


def partition_by_component(step: Step, data: Dataset, run: Run) -> Partition:
    """Each component as a cluster, as with a fixed k, and the grouping's evidence."""
    groups = run.group_components(step, select_search_sample(data, run))
    return assignment.build_partition(step, assignment.apply_fixed_k(groups, fixed=True), data)


def get_searched_rows(data: Dataset, run: Run) -> Dataset:
    """All the rows or, if the search used a sample, that sample weighted to represent all."""
    return data if select_search_sample(data, run) is data else data.sample(len(data.pilot.rows))


def build_step_changes(selection: Selection, index: int, partition: Partition) -> dict[str, Any]:
    """The fields of `selection` that differ when the Step at `index` is selected."""
    stale_codes = (*STEP_NOTE_CODES, *_TAKEN_CODES)
    codes = {note: Note.from_text(note).code for note in selection.notes}
    notes = [
        note for note, code in codes.items() if code not in stale_codes and ".selected_" not in code
    ]
    extras = {
        name: value
        for name, value in selection.extras.items()
        if not name.startswith("selected_") and name != TAKEN_FROM
    }
    if (bootstrap := BOOTSTRAP.get_value(selection.extras)) and bootstrap["tests"]:
        extras[RATIO_TESTS] = {name: bootstrap[name] for name in ("replicates", "family", "tests")}
    original_index = _get_original_index(selection)
    if SEPARATION in selection.extras:
        extras[ORIGINAL_SEPARATION] = selection.extras[SEPARATION]
    if index == original_index and ORIGINAL_SEPARATION in extras:
        extras[SEPARATION] = extras.pop(ORIGINAL_SEPARATION)
    if index != original_index:
        extras[TAKEN_FROM] = original_index
        original = selection.path[original_index]
        notes.append(
            Note(
                _TAKEN_CODES[index in selection.vetoed],
                procedure=selection.procedure["name"],
                k=original.n_components,
                family=original.family,
            )
        )
    if names := selection.naming.names:
        notes.append(Note("naming.names_dropped", names=names))
    notes += iter_step_notes(selection.path[index], partition)
    naming = Naming(number_from=selection.naming.number_from)
    return {
        "index": index,
        "partition": partition,
        "notes": tuple(map(naming.format_note, notes)),
        "naming": naming,
        "extras": extras,
    }


def _get_original_index(selection: Selection) -> int:
    return int(selection.extras.get(TAKEN_FROM, selection.index))
