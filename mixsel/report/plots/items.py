"""Which item probabilities a profile plot shows, and in which layout."""

from collections.abc import Sequence

import numpy as np

from mixsel.model import Selection, Summary

MAX_LINE_POINTS = 100
"""Lines through more points cannot be told apart."""
MAX_LINE_ITEMS = 25
MAX_BAR_ROWS = 60
BAR_ROW_INCHES = 0.14
BAR_MARGIN_INCHES = 1.2
ITEM_GAP = 0.5
"""Between items with several rows, in rows."""


def list_item_summaries(result: Selection, columns: Sequence[str] = ()) -> list[Summary]:
    """The level probabilities of each categorical column, or of those among `columns`."""
    axes = {
        ((column.name,), column.levels)
        for column in result.data.preparation.schema
        if column.is_categorical and (not columns or column.name in columns)
    }
    return [summary for summary in result.summaries if summary.axes in axes]


def needs_bars(items: Sequence[Summary]) -> bool:
    """Whether one line for each class would be illegible, or would join the levels of an item."""
    is_crowded = len(items) > MAX_LINE_ITEMS or sum(len(i.values) for i in items) > MAX_LINE_POINTS
    return is_crowded or any(len(item.axes[1]) > 2 for item in items)


def select_levels(
    result: Selection, items: Sequence[Summary], max_rows: int
) -> list[tuple[Summary, list[int]]]:
    """The most variable items that fit in `max_rows`, with their levels: the second of two."""
    weights = result.weights
    means = [weights @ item.values[:, 0] for item in items]
    levels = [
        [1] if len(mean) == 2 else sorted(np.argsort(-mean)[:max_rows].tolist()) for mean in means
    ]
    variances = [
        (weights @ (item.values[:, 0] - mean) ** 2).sum()
        for item, mean in zip(items, means, strict=True)
    ]
    order = np.argsort(-np.array(variances), kind="stable")
    shown = order[np.cumsum([len(levels[i]) for i in order]) <= max_rows]
    return [(items[i], levels[i]) for i in sorted(shown)]


def compute_bar_size(result: Selection, items: Sequence[Summary]) -> tuple[float, float]:
    """The width and height in inches of a figure with a row of bars for each level."""
    row_count = sum(len(levels) for _, levels in select_levels(result, items, MAX_BAR_ROWS))
    return 3.0 + 0.6 * result.n_components, BAR_MARGIN_INCHES + BAR_ROW_INCHES * (row_count + 0.5)
