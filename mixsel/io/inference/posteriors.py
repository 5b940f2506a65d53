"""Detect the class probabilities that another program saved beside its indicators."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mixsel.model.arrays import Array

_MAX_CLASSES = 30
_TOTALS = (1, 100)
"""Probabilities are saved as fractions or as percentages."""


def _iter_simplices(columns: Mapping[str, Array], total: int) -> Iterator[tuple[list[str], Array]]:
    """Consecutive columns that sum to `total` in every row, and their rows as fractions."""
    names = [n for n, c in columns.items() if not ((c < 0) | (c > total)).any() and (c > 0).any()]
    means = np.cumsum([0, *(np.nanmean(columns[name]) / total for name in names)])
    for start, stop in enumerate(np.searchsorted(means, means[:-1] + 0.99)):
        if 1 < len(group := names[start:stop]) <= _MAX_CLASSES:
            rows = np.column_stack([columns[name] for name in group]) / total
            # Zeros and ones are dummy variables, unless they are named as probabilities.
            are_dummies = not (rows % 1 > 0).any() and "prob" not in group[0].lower()
            errors = np.abs(rows.sum(axis=1) - 1)
            if not are_dummies and np.nanmax(errors, initial=0) < 0.0051 * len(group):
                yield group, rows


def _is_derived(column: Array, rows: Array) -> bool:
    """Whether `column` is the modal class of `rows`, its probability, or the uncertainty."""
    is_clear = rows.max(axis=1) > 0.55
    column = np.nan_to_num(column[is_clear])
    certainty = rows[is_clear].max(axis=1)
    classes = rows[is_clear].argmax(axis=1)
    if 1 < len(set(classes)) == len(set(column)) == len(set(zip(classes, column, strict=True))):
        return True
    candidates = [(column / total, c) for total in _TOTALS for c in (certainty, 1 - certainty)]
    return any(np.abs(a - b).max() < min(0.011, b.std()) for a, b in candidates)


def find_posterior_columns(samples: Mapping[str, Array], numeric: Sequence[str]) -> set[str]:
    """The probabilities among the `numeric` columns, and the columns that are derived from them."""
    matches: set[str] = set()
    for total in _TOTALS:
        for names, rows in _iter_simplices({name: samples[name] for name in numeric}, total):
            # The parts of a composition also have a constant sum, but one rarely takes nearly all.
            certainty = 1 if "prob" in names[0].lower() else np.nanmedian(rows.max(axis=1))
            if not certainty > 0.7:
                continue
            others = samples.keys() - names
            derived = {name for name in others if _is_derived(samples[name], rows)}
            if (derived or certainty > 0.9) and len(others - derived) > (0 if derived else 1):
                matches |= {*names, *derived}
    return matches
