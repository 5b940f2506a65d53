"""Checks, for `Part.check`, that the families of a procedure have an optional capability."""

from mixsel.errors import MixselError, Note
from mixsel.plugin import Part, Procedure
from mixsel.toolkit.similarity import has_overlap


def require_moments(part: Part, procedure: Procedure) -> None:
    """Raise MixselError, naming `part`, unless every family has means and covariances."""
    for family in procedure.families:
        if not family.has_moments:
            raise MixselError(
                Note(
                    "capability.needs_moments", kind=part.kind, part=part.name, family=family.label
                )
            )


def require_overlap(part: Part, procedure: Procedure) -> None:
    """Raise MixselError unless every family has overlap integrals and the moments they use."""
    require_moments(part, procedure)
    for family in procedure.families:
        if not has_overlap(family):
            raise MixselError(
                Note(
                    "capability.needs_overlap", kind=part.kind, part=part.name, family=family.label
                )
            )
