"""The checks that apply to parts of every kind. A check yields one sentence for each fault."""

import json
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import attrs
import numpy as np

from mixsel.config.options import build_part, unstructure_value
from mixsel.errors import MixselError
from mixsel.model import Array, Step
from mixsel.plugin import attribute_part_errors, parts_in
from mixsel.plugin.loading import describe_exception
from mixsel.testing import classifier, family, kinds, pipeline
from mixsel.testing.fixture import (
    Scene,
    StreamStore,
    add_missing_values,
    copy_by_pickle,
    drop_weights,
    repeat_rows,
    stream_rows,
)

Check = Callable[[Any, Scene], Iterator[str]]

CONTRACTS: dict[str, tuple[Callable[[Any, Scene], Any] | None, Check]] = {
    "initialiser": (kinds.call_initialiser, kinds.check_initialiser),
    "fitter": (kinds.call_fitter, kinds.check_fitter),
    "merge criterion": (kinds.call_merge_criterion, kinds.check_merge_criterion),
    "distance": (kinds.call_distance, kinds.check_distance),
    "criterion": (kinds.call_criterion, kinds.check_criterion),
    "family": (family.call_family, family.check_family),
    "search": (kinds.call_search, kinds.check_search),
    "grouping": (kinds.call_grouping, kinds.check_grouping),
    "classifier": (classifier.call_classifier, classifier.check_classifier),
    "reader": (None, pipeline.check_reader),
    "preprocessor": (pipeline.call_preprocessor, pipeline.check_preprocessor),
    "analysis": (None, pipeline.check_analysis),
    "report section": (None, pipeline.check_section),
}
"""For each kind: a typical call on the Scene's rows, if it takes rows, and its specific check."""


def run_checks(part: Any, fixture: Scene) -> list[str]:
    """All faults of `part`. If the typical call fails, the checks that repeat it are skipped."""
    call, check_kind = CONTRACTS[part.kind]
    faults = _run_check(_check_call, "In a typical call: ", part, fixture) if call else []
    checks: list[tuple[Check, str]] = [] if faults else [(check_kind, "")]
    if call and not faults:
        checks += [
            (_check_determinism, "In a second call: "),
            (_check_weights, "On repeated rows: "),
            (_check_missing_values, "It sets handles_missing, but on rows with missing values: "),
            (_check_streaming, "On streamed rows: "),
        ]
    checks += [
        (_check_options, "When its options are saved and loaded: "),
        (_check_pickling, "When it is pickled for worker processes: "),
    ]
    for check, prefix in checks:
        faults += _run_check(check, prefix, part, fixture)
    return list(dict.fromkeys(faults))


def _run_check(check: Check, error_prefix: str, part: Any, fixture: Scene) -> list[str]:
    """The faults and any exception of `check`, which receives its own copy of `fixture`."""
    faults = []
    try:
        with attribute_part_errors():
            for fault in check(part, deepcopy(fixture)):
                faults.append(fault)
    except MixselError as error:
        faults.append(f"{error_prefix}{error}")
    except Exception as error:
        faults.append(f"{error_prefix}It raised {describe_exception(error)}.")
    return faults


def _check_call(part: Any, fixture: Scene) -> Iterator[str]:
    originals = [array.copy() for array in _iter_arrays(fixture)]
    _call_part(part, fixture)
    if not all(map(np.array_equal, originals, _iter_arrays(fixture))):
        yield "It modifies an input array. Work on a copy."


def _check_determinism(part: Any, fixture: Scene) -> Iterator[str]:
    if not _has_same_values(_call_part(part, fixture), _call_part(part, fixture), tolerance=0):
        yield (
            "Two calls with the same seed gave different results. Draw random numbers only from "
            "ctx.rng, and keep no state between calls."
        )


def _check_weights(part: Any, fixture: Scene) -> Iterator[str]:
    weighted = _call_part(part, fixture)
    if _has_same_values(weighted, _call_part(part, repeat_rows(fixture))):
        return
    # A difference alone is no fault: a start or a bandwidth may depend on the distinct rows.
    if _has_same_values(weighted, _call_part(part, drop_weights(fixture))):
        yield "It ignores the row weights. A row of weight 2 must count as two rows."
    elif not _needs_rows(part):
        streamed = _call_part(part, stream_rows(fixture))
        if not _has_same_values(streamed, _call_part(part, stream_rows(fixture, repeat=True))):
            yield "A row of weight 2 gives a different result from that row twice."


def _check_missing_values(part: Any, fixture: Scene) -> Iterator[str]:
    parts = parts_in([part, fixture.family])
    if fixture.data.d > 1 and all(nested.handles_missing for nested in parts):
        _call_part(part, add_missing_values(fixture))
    yield from ()


def _check_streaming(part: Any, fixture: Scene) -> Iterator[str]:
    if not _needs_rows(part):
        fixture = stream_rows(fixture)
        _call_part(part, fixture)
        if isinstance(fixture.data.store, StreamStore) and fixture.data.store.was_materialised:
            yield (
                "It calls data.rows(), which streamed data do not support. Use data.reduce or "
                "data.sample(n).rows(), or set `needs_rows = True`."
            )


def _check_options(part: Any, _: Scene) -> Iterator[str]:
    saved = json.loads(json.dumps(unstructure_value(part), allow_nan=False))
    options = saved if isinstance(saved, dict) else {}
    if build_part(part.kind, {**options, "use": part}, part.name) != part:
        yield "Its options change when they are saved and loaded. Use plain values."


def _check_pickling(part: Any, _: Scene) -> Iterator[str]:
    if copy_by_pickle(part) != part:
        yield "A pickled copy does not equal it. Decorate the class with attrs' @frozen."


def _call_part(part: Any, fixture: Scene) -> Any:
    call = CONTRACTS[part.kind][0]
    assert call is not None
    return call(part, fixture)


def _needs_rows(part: Any) -> bool:
    """A classifier always receives all its rows."""
    return part.kind == "classifier" or any(nested.needs_rows for nested in parts_in(part))


def _has_same_values(first: Any, second: Any, tolerance: float = 1e-4) -> bool:
    first_arrays = list(_iter_arrays(first))
    second_arrays = list(_iter_arrays(second))
    return len(first_arrays) == len(second_arrays) and all(
        a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)
        for a, b in zip(first_arrays, second_arrays, strict=True)
    )


def _iter_arrays(value: Any) -> Iterator[Array]:
    """Every array and number within `value`. A Step gives its model, in a canonical order."""
    if isinstance(value, np.ndarray | int | float | np.number):
        yield np.asarray(value)
    elif isinstance(value, Step):
        mixture = value.mixture
        if value.ok:
            locations = kinds.get_locations(mixture)
            keys = locations @ np.log(np.arange(locations.shape[1]) + np.pi)
            mixture = mixture.take(np.argsort(keys))
        yield from _iter_arrays((mixture, value.log_likelihood))
    elif attrs.has(type(value)):
        yield from _iter_arrays(attrs.astuple(value, recurse=False))
    elif isinstance(value, Mapping | tuple | list):
        for child in value.values() if isinstance(value, Mapping) else value:
            yield from _iter_arrays(child)
