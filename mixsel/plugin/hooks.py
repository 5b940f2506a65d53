"""The hook specifications. Hooks only register parts: the engine calls those directly."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import pluggy

from mixsel.model.mixture import Family
from mixsel.model.rule import Distance
from mixsel.plugin.classifier import Classifier
from mixsel.plugin.kinds import (
    Criterion,
    Fitter,
    Grouping,
    Initialiser,
    MergeCriterion,
    Preprocessor,
    Procedure,
    Search,
)
from mixsel.plugin.outputs import Analysis, ReportSection
from mixsel.plugin.reader import Reader

API_VERSION = 1
"""A plugin states the version that it was written for as `MIXSEL_API`."""

hookspec = pluggy.HookspecMarker("mixsel")
hookimpl = pluggy.HookimplMarker("mixsel")


@hookspec
def mixsel_initialisers() -> Iterable[Initialiser]:
    """Return initialisers, each with its default options."""
    return ()


@hookspec
def mixsel_fitters() -> Iterable[Fitter]:
    """Return fitters, each with its default options."""
    return ()


@hookspec
def mixsel_merge_criteria() -> Iterable[MergeCriterion]:
    """Return merge criteria, each with its default options."""
    return ()


@hookspec
def mixsel_distances() -> Iterable[Distance]:
    """Return distances, each with its default options."""
    return ()


@hookspec
def mixsel_criteria() -> Iterable[Criterion]:
    """Return information criteria, each with its default options."""
    return ()


@hookspec
def mixsel_families() -> Iterable[Family]:
    """Return families, each with its default options."""
    return ()


@hookspec
def mixsel_searches() -> Iterable[Search]:
    """Return searches, each with its default options."""
    return ()


@hookspec
def mixsel_groupings() -> Iterable[Grouping]:
    """Return groupings, each with its default options."""
    return ()


@hookspec
def mixsel_classifiers() -> Iterable[Classifier]:
    """Return methods for `classify`, each with its default options."""
    return ()


@hookspec
def mixsel_readers() -> Iterable[Reader]:
    """Return readers, each with its default options."""
    return ()


@hookspec
def mixsel_preprocessors() -> Iterable[Preprocessor]:
    """Return preprocessors, each with its default options."""
    return ()


@hookspec
def mixsel_analyses() -> Iterable[Analysis]:
    """Return analyses, each with its default options."""
    return ()


@hookspec
def mixsel_report_sections() -> Iterable[ReportSection]:
    """Return report sections, each with its default options."""
    return ()


@hookspec
def mixsel_procedures() -> Iterable[Path | Procedure]:
    """Return named Procedures, or paths of TOML files: then the name is the file's stem."""
    return ()


def get_protocol(hook: str) -> Any:
    """The class of the values that `hook` returns."""
    return get_args(globals()[hook].__annotations__["return"])[0]


HOOKS: dict[str, str] = {
    hook: getattr(get_protocol(hook), "kind", "procedure")
    for hook in list(globals())
    if hook.startswith("mixsel_")
}
"""The kind that each hook registers, in the order of declaration."""
