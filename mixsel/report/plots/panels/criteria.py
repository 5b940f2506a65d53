"""The information criteria against k."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model import Selection
from mixsel.report.formatting import escape_control_codes, format_criterion_name
from mixsel.report.palette import GREY
from mixsel.report.plots.style import (
    FOREGROUND,
    OUTSIDE_LEGEND,
    build_text_properties,
    set_integer_ticks,
)

_FAMILY_MARKERS = "s^vD<>Ph*pd"
_SELECTED_STYLE: dict[str, Any] = {"mfc": "none", "mec": "#cc3311", "ms": 11, "mew": 1.6}


def draw_criteria(result: Selection, ax: Axes, criterion: str | None = None) -> Axes:
    """A line for each family or, with one family, for the selection criterion, BIC and AIC."""
    name = criterion or result.criterion
    if name not in result.criteria:
        hint = suggest_name(name, result.criteria)
        raise MixselError(Note("plots.unknown_criterion", criterion=name, hint=hint))
    families = dict.fromkeys([result.family, *(step.family for step in result.path if step.ok)])
    quantity = format_criterion_name(name)
    if len(families) > 1 or criterion:
        lines = {family: _find_best_scores(result, family, name) for family in families}
    else:
        lines = {
            format_criterion_name(key): _find_best_scores(result, result.family, key)
            for key in (name, "bic", "aic")
            if key in result.criteria
        }
        quantity = "criterion" if len(lines) > 1 else quantity
    colours = colormaps["viridis"](np.linspace(0.25, 0.85, len(lines)))
    for i, (label, scores) in enumerate(lines.items()):
        style = {"color": colours[i - 1], "marker": _FAMILY_MARKERS[i % 11], "lw": 0.9, "ms": 3}
        if i == 0:
            style |= {"color": FOREGROUND, "marker": "o", "lw": 1.5, "zorder": 3}
        ax.plot(list(scores), list(scores.values()), label=escape_control_codes(label), **style)
    if vetoed := [result.path[i] for i in result.vetoed]:
        x, y = np.transpose([(step.n_components, step.criteria[name]) for step in vetoed])
        ax.plot(x, y, "x", color=GREY, ms=7, mew=1, zorder=4, label="not distinct")
    selected = result.criteria[name]
    ax.plot(result.n_components, selected, "o", label="selected", zorder=5, **_SELECTED_STYLE)
    values = np.array([score for scores in lines.values() for score in scores.values()])
    if np.isfinite(values).any():  # a few very poor fits must not compress the rest
        minimum = np.nanmin(values)
        height = 4 * (max(np.nanquantile(values, 0.75), selected) - minimum)
        if 0 < height < np.nanmax(values) - minimum:
            ax.set_ylim(minimum - height / 20, minimum + height)
    set_integer_ticks(ax)
    ax.set_ylabel(f"{quantity} (lower is better)", **build_text_properties(quantity))
    remark = " (partly estimated)" if any(step.estimated for step in result.path) else ""
    ax.set_xlabel(f"number of components, k{remark}")
    ax.set_title("Criteria by k and family" if len(families) > 1 else "Criteria by k")
    ax.legend(ncols=1 + len(lines) // 18, **OUTSIDE_LEGEND)
    return ax


def _find_best_scores(result: Selection, family: str, criterion: str) -> dict[int, float]:
    """The minimum score of `family` at each k; NaN, which breaks the line, if it has none."""
    steps = [step for step in result.path if step.family == family]
    best = dict.fromkeys(sorted(step.n_components for step in steps), np.nan)
    for step in steps:
        if np.isfinite(score := step.criteria[criterion]):
            best[step.n_components] = np.fmin(best[step.n_components], score)
    return best
