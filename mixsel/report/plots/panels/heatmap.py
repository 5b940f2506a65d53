"""A heat map of the clusters' standardised means in their marker columns."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from mixsel.analysis.markers import compute_column_means, rank_markers
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model import Array, Selection
from mixsel.report.formatting import truncate_text
from mixsel.report.plots.style import build_text_properties, format_legend_label

MAX_COLUMNS = 30
MAX_LABEL_WIDTH = 20
MAX_COLOUR_LIMIT = 3.0
"""In standard deviations. A small, distant cluster would otherwise leave the others pale."""


def select_z_scores(result: Selection, names: Sequence[str]) -> tuple[list[int], Array]:
    """The indices of the input columns `names` or else of the markers, and the clusters' means."""
    column_means = compute_column_means(result)
    z_scores = column_means.z_scores
    for name in (name for name in names if name not in result.columns):
        hint = suggest_name(str(name), result.columns)
        raise MixselError(Note("plots.unknown_column", column=name, hint=hint))
    indices = list(map(result.columns.index, names))
    if not indices:
        markers = np.array(rank_markers(column_means, MAX_COLUMNS))
        clusters = np.abs(z_scores[:, markers]).argmax(axis=0)
        indices = markers[np.lexsort((-z_scores[clusters, markers], clusters))].tolist()
    return indices, z_scores[:, indices]


def draw_heatmap(result: Selection, ax: Axes, columns: Sequence[str] | None = None) -> Axes:
    """Clusters by `columns`: by default the markers, ordered by the cluster that they mark."""
    names = [columns] if isinstance(columns, str) else list(columns or ())
    indices, values = select_z_scores(result, names)
    limit = min(np.abs(values).max(), MAX_COLOUR_LIMIT) or 1.0
    image = ax.pcolormesh(values, cmap="RdBu_r", vmin=-limit, vmax=limit, ec="white", lw=0.3)
    ax.invert_yaxis()
    labels = [truncate_text(result.columns[j], MAX_LABEL_WIDTH) for j in indices]
    style = {"fontsize": 7 if len(labels) > 15 else 9, **build_text_properties(*labels)}
    ax.set_xticks(np.arange(len(labels)) + 0.5, labels, rotation=90, **style)
    labels = [format_legend_label(result, j) for j in range(result.n_clusters)]
    style = {"fontsize": min(9, 150 / len(labels)), **build_text_properties(*labels)}
    ax.set_yticks(np.arange(len(labels)) + 0.5, labels, **style)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_ylabel("cluster")
    is_subset = not names and len(indices) < len(result.columns)
    ax.set_title(
        f"Markers: {len(indices)} of {len(result.columns):,} columns" if is_subset else "Means"
    )
    colour_axes = ax.inset_axes((1.02, 0, 0.03, 1))
    extend = "both" if np.abs(values).max() > limit else "neither"
    ax.figure.colorbar(image, colour_axes, label="standardised mean (z-score)", extend=extend)
    return ax
