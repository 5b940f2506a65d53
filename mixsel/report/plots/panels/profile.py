"""Profiles: the clusters' means, or one of the family's summaries, with bootstrap intervals."""

import textwrap
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from attrs import frozen
from matplotlib.axes import Axes

from mixsel.analysis.cluster_moments import (
    compute_cluster_moments,
    compute_means_and_deviations,
    select_discriminating_columns,
)
from mixsel.analysis.markers import compute_column_means
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model import Array, Selection, Summary
from mixsel.model.keys import BOOTSTRAP
from mixsel.report.formatting import truncate_text
from mixsel.report.palette import GREY, colour, get_marker
from mixsel.report.plots.axis import get_column_index
from mixsel.report.plots.items import (
    BAR_MARGIN_INCHES,
    BAR_ROW_INCHES,
    ITEM_GAP,
    list_item_summaries,
    needs_bars,
    select_levels,
)
from mixsel.report.plots.panels.heatmap import select_z_scores
from mixsel.report.plots.style import (
    FOREGROUND,
    build_text_properties,
    draw_legend,
    format_legend_label,
)

MAX_ENTRIES = 40
MAX_FULL_SIZE_LABELS = 24
MAX_LABEL_WIDTH = 24
LABEL_CHARACTERS_PER_INCH = 6
COLUMN_PITCH = 1.25
"""Between the columns of bars, each of which is 1 wide."""


@frozen(eq=False)
class Profiles:
    """r lines over m entries."""

    values: Array
    """(r, m)."""
    intervals: Array | None
    """(2, r, m): the lower and upper limits."""
    clusters: Sequence[int]
    """The cluster of each line."""
    labels: list[str]
    quantity: str
    is_standardised: bool = False
    groups: Sequence[int] = ()
    """For item probabilities, the item of each entry."""


def draw_profile(
    result: Selection,
    ax: Axes,
    columns: Sequence[str] | None = None,
    standardise: bool | None = None,
    summary: str | None = None,
) -> Axes:
    """Each cluster's means, or each component's values of the `summary` with that name.

    A family without moments defaults to its item probabilities, or else its first summary. Means
    are standardised by default unless the columns share a scale, as a questionnaire's items do.
    """
    names = [columns] if isinstance(columns, str) else columns or []
    is_reduced = summary is None and result.data.preparation.reduction is not None
    is_in_inputs = is_reduced and not set(names) & set(result.model_columns)
    indices = [] if is_in_inputs else [get_column_index(result, name) for name in names]
    if is_in_inputs:
        profiles = _build_marker_profiles(result, names, standardise is not False)
    elif summary is None and (standardise or result.selected.mixture.family.has_moments):
        profiles = _build_mean_profiles(result, indices, standardise)
    elif summary is None and (items := list_item_summaries(result, names)):
        if needs_bars(items):
            return _draw_item_bars(result, ax, items)
        profiles = _build_item_profiles(result, items, MAX_ENTRIES)
        ax.set_ylim(-0.03, 1.03)
    else:
        profiles = _build_summary_profiles(result, names, summary)
    sizes = result.partition.sizes
    line_count, entry_count = profiles.values.shape
    for i, j in enumerate(profiles.clusters):
        x = np.arange(entry_count, dtype=float)
        if profiles.intervals is not None:
            x += 0.25 * (i + 0.5) / line_count - 0.125
            ax.vlines(x, *profiles.intervals[:, i], color=colour(j), lw=1.2)
        is_repeat = j in profiles.clusters[:i]
        label = None if is_repeat else format_legend_label(result, j)
        ax.plot(
            x, profiles.values[i], color=colour(j), marker=get_marker(j), ms=5, lw=1.5, label=label
        )
    if profiles.is_standardised:
        ax.axhline(0, color=GREY, lw=0.6, zorder=0)
    labels = [_shorten_label(label) for label in profiles.labels]
    style: dict[str, Any] = build_text_properties(*labels)
    if entry_count * max(len(label.encode()) for label in labels) > 44:
        style |= {"rotation": 90 if entry_count > 15 else 30, "ha": "right"}
    if entry_count > MAX_FULL_SIZE_LABELS:
        style["fontsize"] = 6
    ax.set_xticks(range(entry_count), labels, rotation_mode="anchor", **style)
    ax.set_xlim(-0.4, entry_count - 0.6)
    ax.set_ylabel(profiles.quantity, **build_text_properties(profiles.quantity))
    ax.set_title("Profiles" if profiles.intervals is None else "Profiles with 95% intervals")
    if len(sizes) <= 30:
        draw_legend(ax, ncols=1 + len(sizes) // 16)
    return ax


def _shorten_label(label: str, width: int = MAX_LABEL_WIDTH) -> str:
    """Truncate "column: level" so that both parts keep some of their text."""
    column, separator, level = label.rpartition(": ")
    if not separator:
        return truncate_text(label, width)
    level = truncate_text(level, max(width // 2, width - len(column)))
    return f"{truncate_text(column, width + 4 - len(level))}: {level}"


def _build_item_profiles(result: Selection, items: Sequence[Summary], max_rows: int) -> Profiles:
    shown = select_levels(result, items, max_rows)
    intervals = [_get_intervals(result, item.name, levels) for item, levels in shown]
    limits = [interval for interval in intervals if interval is not None]
    is_complete = len(shown) == len(items)
    return Profiles(
        np.hstack([item.values[:, 0, levels] for item, levels in shown]),
        np.concatenate(limits, axis=2) if len(limits) == len(shown) else None,
        sorted(result.partition.clusters),
        [
            f"{item.axes[0][0]}: {item.axes[1][level]}" if i == 0 else item.axes[1][level]
            for item, levels in shown
            for i, level in enumerate(levels)
        ],
        "probability" if is_complete else f"probability ({len(shown)} of {len(items)} items)",
        groups=[index for index, (_, levels) in enumerate(shown) for _ in levels],
    )


def _draw_item_bars(result: Selection, ax: Axes, items: Sequence[Summary]) -> Axes:
    """A row for each level that the figure's height allows, and a column for each component."""
    width, height = np.divide(ax.figure.bbox.size, ax.figure.dpi)
    max_rows = max(int((height - BAR_MARGIN_INCHES) / BAR_ROW_INCHES), 1)
    profiles = _build_item_profiles(result, items, max_rows)
    k, row_count = profiles.values.shape
    gap = ITEM_GAP * (len(set(profiles.groups)) < row_count)
    y = np.arange(row_count) + gap * np.array(profiles.groups)
    lefts = COLUMN_PITCH * np.arange(k)
    for i, j in enumerate(profiles.clusters):
        ax.barh(y, 1, 0.8, lefts[i], color="#eeeeee")
        ax.barh(y, profiles.values[i], 0.8, lefts[i], color=colour(j))
        if profiles.intervals is not None:
            ax.hlines(y, *(lefts[i] + profiles.intervals[:, i]), color=FOREGROUND, lw=0.8)
    labels = [
        _shorten_label(label, int(LABEL_CHARACTERS_PER_INCH * width)) for label in profiles.labels
    ]
    ax.set_yticks(y, labels, fontsize=7, **build_text_properties(*labels))
    ax.set_ylim(y[-1] + 0.7, -0.7)
    name_width = max(int(LABEL_CHARACTERS_PER_INCH * width / k), 6)
    names = [format_legend_label(result, j) for j in profiles.clusters]
    names = [textwrap.fill(name, name_width, break_on_hyphens=False) for name in names]
    ax.set_xticks(lefts + 0.5, names, fontsize=7, **build_text_properties(*names))
    ax.set_xticks(np.add.outer(lefts, [0, 1]).ravel(), ["0", "1"] * k, minor=True, fontsize=6)
    ax.set_xlim(0, lefts[-1] + 1)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.set_xlabel(profiles.quantity)
    ax.set_title("Profiles" if profiles.intervals is None else "Profiles with 95% intervals")
    return ax


def _build_mean_profiles(
    result: Selection, indices: list[int], standardise: bool | None
) -> Profiles:
    indices = indices or select_discriminating_columns(result, MAX_ENTRIES)
    means, deviations = (values[:, indices] for values in compute_means_and_deviations(result))
    weights = compute_cluster_moments(result)[0]
    centre = weights @ means
    spread = np.sqrt(weights @ (deviations**2 + (means - centre) ** 2))
    if standardise is None:
        standardise = spread.max() > 3 * spread.min() or np.ptp(centre) > 4 * spread.min()
    intervals = None
    if result.n_clusters == result.n_components:  # the bootstrap's intervals are by component
        intervals = _get_intervals(result, "means", indices)
    if standardise:
        means = (means - centre) / spread
        intervals = None if intervals is None else (intervals - centre) / spread
    labels = [result.model_columns[j] for j in indices]
    quantity = "standardised mean (z-score)" if standardise else "mean"
    return Profiles(means, intervals, range(len(means)), labels, quantity, standardise)


def _build_marker_profiles(result: Selection, names: Sequence[str], standardise: bool) -> Profiles:
    """After a reduction, the means in the input columns."""
    indices, means = select_z_scores(result, names)
    if not standardise:
        means = compute_column_means(result).means[:, indices]
    labels = [result.columns[j] for j in indices]
    quantity = "standardised mean (z-score)" if standardise else "mean"
    return Profiles(means, None, range(len(means)), labels, quantity, standardise)


def _build_summary_profiles(
    result: Selection, columns: Sequence[str], name: str | None
) -> Profiles:
    """The flattened entries of a summary: those of `columns`, or else the most variable ones."""
    summaries = {summary.name: summary for summary in result.summaries}
    name = name or next(iter(summaries))
    if name not in summaries:
        hint = suggest_name(name, summaries)
        raise MixselError(
            Note("plots.unknown_summary", family=result.family, summary=name, hint=hint)
        )
    values = summaries[name].values.reshape(result.n_components, -1)
    keys = list(product(*summaries[name].axes))
    indices = [i for column in columns for i, key in enumerate(keys) if column in key]
    if not indices:
        variances = result.weights @ (values - result.weights @ values) ** 2
        indices = sorted(np.argsort(-variances, kind="stable")[:MAX_ENTRIES].tolist())
    labels = [": ".join(keys[i]) or name for i in indices]
    clusters = sorted(result.partition.clusters)
    return Profiles(
        values[:, indices], _get_intervals(result, name, indices), clusters, labels, name
    )


def _get_intervals(result: Selection, name: str, indices: list[int]) -> Array | None:
    """The bootstrap limits (2, k, len(indices)) of the flattened parameter `name`, if any."""
    statistics = result.extras.get(BOOTSTRAP, {}).get(name)
    if not statistics:
        return None
    limits = np.array([statistics["low"], statistics["high"]], dtype=float)
    return limits.reshape(2, result.n_components, -1)[:, :, indices]
