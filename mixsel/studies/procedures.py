"""The procedures of a study, each under a unique label."""

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, count
from typing import Any

from attrs import evolve

from mixsel.config.options import build_part
from mixsel.config.procedures import ProcedureLike, resolve_procedure
from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model.part import get_option_fields
from mixsel.plugin import Procedure

Procedures = ProcedureLike | Iterable[ProcedureLike] | Mapping[str, ProcedureLike]
SelectFunction = Callable[..., Clustering]
"""`mixsel.select`, which the layer above passes in."""

CRITERIA = ("aic", "bic")
"""Every study reports these, in addition to each procedure's criteria."""


def resolve_procedures(
    procedures: Procedures, criterion: str | None, options: Mapping[str, Any] | None
) -> dict[str, Procedure]:
    """The validated procedures by label. An option `LABEL:KEY` applies to that procedure alone."""
    labelled = _label_procedures(procedures)
    options = dict(options or {})
    if criterion:
        options["criterion"] = criterion
    overrides: dict[str, dict[str, Any]] = {label: {} for label in ("", *labelled)}
    for key, value in options.items():
        label, _, option = key.rpartition(":")
        if label not in overrides:
            hint = suggest_name(label, labelled)
            raise MixselError(Note("study.unknown_option_prefix", key=key, hint=hint))
        overrides[label][option] = value
    resolved = {}
    for label, procedure in labelled.items():
        try:
            procedure = resolve_procedure(procedure, overrides[""] | overrides[label])
        except MixselError as error:
            is_common = overrides[""] and len(labelled) > 1
            code = "study.invalid_common_option" if is_common else "study.invalid_procedure"
            raise MixselError(Note(code, label=label, reason=error.note)) from None
        present = {part.name for part in procedure.criteria}
        added = [
            build_part("criterion", name, "criteria") for name in CRITERIA if name not in present
        ]
        resolved[label] = evolve(procedure, criteria=(*procedure.criteria, *added))
    return resolved


def _label_procedures(procedures: Any) -> dict[str, Procedure]:
    """A mapping gives the labels, unless it has a procedure's keys. A repeated name is numbered."""
    procedure_keys = {"extends", *get_option_fields(Procedure)}
    if isinstance(procedures, Mapping) and procedure_keys.isdisjoint(procedures):
        labelled = {str(label): resolve_procedure(value) for label, value in procedures.items()}
    else:
        is_single = isinstance(procedures, str | os.PathLike | Mapping)
        if is_single or not isinstance(procedures, Iterable):
            procedures = [procedures]
        labelled = {}
        for procedure in map(resolve_procedure, procedures):
            labels = chain([procedure.name], (f"{procedure.name}-{i}" for i in count(2)))
            labelled[next(label for label in labels if label not in labelled)] = procedure
    if not labelled:
        raise MixselError(Note("study.no_procedures"))
    return labelled
