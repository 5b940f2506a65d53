"""The matplotlib panels. Each takes a result, the axes to draw on, and its options."""

from collections.abc import Callable
from typing import Any, cast

from matplotlib.axes import Axes

from mixsel.analysis.anonymisation import JITTER_SEED
from mixsel.config.options import build_registered_parts
from mixsel.engine.clustering import Clustering
from mixsel.model import Array
from mixsel.model.formula_family import find_formula_family
from mixsel.plugin import ReportSection, guard_part
from mixsel.report.plots.kinds import list_overview_kinds
from mixsel.report.plots.panels.clusters import draw_clusters, draw_descent, split_axes
from mixsel.report.plots.panels.criteria import draw_criteria
from mixsel.report.plots.panels.dendrogram import draw_dendrogram
from mixsel.report.plots.panels.heatmap import draw_heatmap
from mixsel.report.plots.panels.profile import draw_profile


def get_panel(result: Clustering, kind: str) -> Callable[..., Any]:
    """The function that draws `kind`: a section's, a formula family's or the default."""
    for section in build_registered_parts(ReportSection.kind):
        if draw_panel := guard_part(section).get_panels(result).get(kind):
            return cast(Callable[..., Any], draw_panel)
    family = find_formula_family(result.selected.mixture.family)
    if family is None or kind != "clusters":
        return PANELS[kind]
    return lambda result, ax: family.draw_clusters(result, ax, JITTER_SEED.get_value(result.extras))


def draw_summary(result: Clustering, ax: Axes) -> Array:
    """The clusters, the criteria, the profiles and the tree, where they are informative."""
    kinds = list_overview_kinds(result)
    axes = split_axes(ax, len(kinds), 2)
    for kind, panel in zip(kinds, axes, strict=True):
        get_panel(result, kind)(result, panel)
    return axes


PANELS: dict[str, Callable[..., Any]] = {
    "summary": draw_summary,
    "clusters": draw_clusters,
    "criteria": draw_criteria,
    "profile": draw_profile,
    "heatmap": draw_heatmap,
    "descent": draw_descent,
    "dendrogram": draw_dendrogram,
}
