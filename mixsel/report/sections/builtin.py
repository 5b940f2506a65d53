"""The built-in report sections. This module loads at start-up, so it imports each one on use."""

from pkgutil import resolve_name
from typing import Any

from attrs import frozen

from mixsel.plugin import ReportSection, hookimpl

MIXSEL_API = 1

_SECTIONS = {
    "answer": (0, "answer", "The number of clusters, and the evidence for it."),
    "path": (10, "path", "The criteria of the candidate models."),
    "clusters": (20, "clusters", "The size and parameters of each cluster."),
    "figures": (30, "figures", "The merge tree, the scatter plot and other figures."),
    "agreement": (40, "clusters", "The agreement of the clusters with reference classes."),
    "distinguishing": (50, "profiles", "The columns in which each cluster differs most."),
    "typical": (52, "rows", "The most typical rows of each cluster of a wide table."),
    "files": (54, "rows", "The share of each input file in each cluster."),
    "unclustered": (60, "profiles", "The association of the other columns with the clusters."),
    "bootstrap": (70, "inference", "Likelihood-ratio tests, stability and standard errors."),
    "fit": (80, "inference", "The fit table, if the procedure has more than three criteria."),
    "data": (100, "data", "The rows and columns that were used or excluded, and the notes."),
}
"""For each NAME: its position, the module that defines `build_NAME_section`, and its summary."""


def _create_section(name: str, position: float, module: str, summary: str) -> ReportSection:
    def build_document(self: ReportSection, result: Any, detailed: bool) -> Any:
        return resolve_name(f"{__package__}.{module}:build_{name}_section")(result, detailed)

    members = {
        "__module__": __name__,
        "__doc__": summary,
        "__call__": build_document,
        "name": name,
        "position": position,
    }
    section_class: Any = type(f"{name.title()}Section", (ReportSection,), members)
    section: ReportSection = frozen(section_class)()
    return section


@hookimpl
def mixsel_report_sections() -> list[ReportSection]:
    return [_create_section(name, *details) for name, details in _SECTIONS.items()]
