"""The kinds of figure, and the results to which each applies."""

from mixsel.engine.clustering import Clustering
from mixsel.errors import Note
from mixsel.model.formula_family import find_formula_family
from mixsel.model.keys import LINKAGE
from mixsel.report.plots.items import compute_bar_size, list_item_summaries, needs_bars
from mixsel.report.plots.projection import can_project, has_marker_columns
from mixsel.report.plots.tree import build_tree

PANEL_SIZES = {
    "summary": (5.4, 3.9),
    "clusters": (6.0, 4.2),
    "criteria": (6.0, 4.2),
    "profile": (6.0, 4.2),
    "heatmap": (6.0, 4.2),
    "descent": (2.5, 2.6),
    "dendrogram": (6.0, 4.2),
}
"""The width and height of one panel of each kind, in inches."""


def compute_panel_size(result: Clustering, kind: str) -> tuple[float, float]:
    """`PANEL_SIZES[kind]`, enlarged for a profile of many items."""
    width, height = PANEL_SIZES[kind]
    if kind == "profile" and needs_bars(items := list_item_summaries(result)):
        bar_width, bar_height = compute_bar_size(result, items)
        return max(width, bar_width), max(height, bar_height)
    return width, height


def find_obstacle(result: Clustering, kind: str) -> Note | None:
    """The reason why the family of `result` rules out `kind`, or None."""
    if result.selected.mixture.family.has_moments:
        return None
    if find_formula_family(result.selected.mixture.family):
        if kind in ("descent", "dendrogram"):
            return Note("formula.no_figure", kind=kind)
        return None
    if kind == "dendrogram" and result.n_clusters > 1 and not build_tree(result, 2):
        return Note("plots.no_distances", family=result.family)
    if kind == "heatmap":
        return Note("matrix.no_means", family=result.family)
    if kind == "profile" and not result.summaries:
        return Note("plots.no_summaries", family=result.family)
    if kind in ("clusters", "descent") and not can_project(result):
        return Note("plots.needs_rows", kind=kind, family=result.family)
    return None


def list_overview_kinds(result: Clustering) -> list[str]:
    """The single-panel kinds that are informative for `result`; `criteria` if none is."""
    # Principal components have no meaning as a profile, and transformed means span decades.
    has_heatmap = has_marker_columns(result)
    has_profile = len(result.model_columns) > 1 and not has_heatmap
    is_informative = {
        "clusters": True,
        "criteria": len(result.path) > 1,
        "profile": has_profile and 1 < result.n_clusters <= 20,
        "heatmap": has_heatmap and result.n_clusters > 1,
        "dendrogram": result.n_clusters > 2 or LINKAGE in result.extras,
    }
    kinds = [kind for kind, value in is_informative.items() if value]
    return [kind for kind in kinds if not find_obstacle(result, kind)] or ["criteria"]
