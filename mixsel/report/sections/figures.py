"""The section of figures."""

from functools import partial

from mixsel.engine.clustering import Clustering
from mixsel.report.document import Document, Figure
from mixsel.report.plots.figures import build_figure
from mixsel.report.plots.kinds import list_overview_kinds
from mixsel.report.plots.path_animation import render_scatter_svg
from mixsel.report.plots.projection import can_project, project_data
from mixsel.report.plots.text_plots import draw_scatter, draw_tree
from mixsel.report.plots.tree import build_tree

TREE_WIDTH = 32
PLOT_HEIGHT = 8
MAX_POINTS = 1500
CAPTIONS = {
    "criteria": "Criteria by the number of components",
    "profile": "Cluster profiles",
    "heatmap": "Standardised means of the marker columns",
}


def build_figures_section(result: Clustering, detailed: bool) -> Document:
    """The tree, the scatter plot and, if `detailed`, the criteria and profiles, where they apply.

    The last two have no text form.
    """
    builders = {kind: partial(build_figure, result, kind) for kind in list_overview_kinds(result)}
    height = PLOT_HEIGHT + 4 if result.n_clusters > PLOT_HEIGHT else PLOT_HEIGHT
    figures = []
    if tree := build_tree(result, max(height, result.n_clusters) if detailed else height):
        figure = Figure(
            tree.title,
            tree.subtitle,
            draw_text=partial(draw_tree, tree),
            draw_matplotlib=builders.get("dendrogram"),
            caption=f"{tree.title}: {tree.subtitle}",
            min_width=TREE_WIDTH,
            max_width=TREE_WIDTH,
        )
        figures.append(figure)
    if can_project(result):
        data = project_data(result, MAX_POINTS)
        title = "Histogram" if data.is_univariate else "Rows"
        figure = Figure(
            title if data.has_rows else "Model",
            "" if data.is_univariate else f"↑ {data.axes[1].name}",
            draw_text=partial(draw_scatter, result, data, height=height),
            draw_matplotlib=builders["clusters"],
            draw_html=partial(render_scatter_svg, result),
            caption="The observations by cluster" if data.has_rows else "The fitted clusters",
        )
        figures.append(figure)
    for kind, caption in CAPTIONS.items():
        if detailed and kind in builders:
            figures.append(
                Figure(kind.capitalize(), draw_matplotlib=builders[kind], caption=caption)
            )
    return Document(figures)
