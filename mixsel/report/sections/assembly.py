"""The report as the sequence of all registered sections."""

from collections.abc import Mapping
from itertools import chain

from attrs import evolve, fields_dict

from mixsel.config.options import build_registered_parts
from mixsel.engine.clustering import Clustering
from mixsel.errors import Note
from mixsel.plugin import ReportSection, attribute_part_errors, guard_part
from mixsel.plugin.registry import get_registry
from mixsel.plugin.returns import InvalidReturnError
from mixsel.report.document import Block, Document


def build_report(result: Clustering, detailed: bool = False) -> Document:
    """All sections as one Document, for any renderer."""
    return Document(chain.from_iterable(build_sections(result, detailed).values()))


@attribute_part_errors()
def build_sections(
    result: Clustering, detailed: bool, overrides: Mapping[str, Document] | None = None
) -> dict[str, Document]:
    """The Document of each registered section by its registry key, in ascending position.

    `overrides` has the Document to use for a section of that name, unless another replaces it.
    """
    sections = build_registered_parts(ReportSection.kind)
    sections.sort(key=lambda section: (section.position, section.name))
    documents: dict[int, Document] = {}
    replaced: set[str] = set()
    for section in sorted(sections, key=lambda section: not section.replaces):
        if section.name in replaced:
            continue
        if overrides and section.name in overrides:
            documents[id(section)] = overrides[section.name]
        else:
            documents[id(section)] = _build_section(section, result, detailed)
            replaced.update(section.replaces if documents[id(section)] else ())
    return {
        get_registry().get_saved_name(section): documents.get(id(section), Document())
        for section in sections
    }


def _build_section(section: ReportSection, result: Clustering, detailed: bool) -> Document:
    guarded = guard_part(section)
    document: Document = guarded(result, detailed)
    if guarded is section:
        return document
    if not isinstance(document, Document):
        with attribute_part_errors(section):
            actual = type(document).__name__
            raise InvalidReturnError(Note("plugin.wrong_type", actual=actual, expected="Document"))
    return Document(_wrap_callbacks(block, section) for block in document)


def _wrap_callbacks(block: Block, section: ReportSection) -> Block:
    """Name `section` in the errors of the block's callbacks, which a renderer calls later."""
    members = {name: getattr(block, name) for name in fields_dict(type(block))}
    callbacks = {
        name: attribute_part_errors(section)(member)
        for name, member in members.items()
        if callable(member)
    }
    return evolve(block, **callbacks)
