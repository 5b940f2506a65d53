"""Dummy-coded columns, whose mutual exclusion would otherwise count as evidence of classes.

A group's first column stands for the variable: its level is the position of the row's 1, or 0 if
there is none. The other columns become constant, so that all columns keep their indices.
"""

import math
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from mixsel.model import Array, Block, ColumnSchema

MIN_GROUP_SIZE = 3
"""A direct effect already explains two columns."""

Groups = Sequence[Sequence[int]]


def find_dummy_groups(block: Block, schema: Sequence[ColumnSchema]) -> tuple[tuple[int, ...], ...]:
    """The runs of adjacent binary columns that are never 1 in the same row, and not by chance."""
    is_one = block.rows == 1
    runs: list[list[int]] = [[]]
    for j, column in enumerate(schema):
        if column.type != "nominal" or len(column.levels) != 2:
            runs.append([])
        elif is_one[np.ix_(is_one[:, j], runs[-1])].any():
            runs.append([j])
        else:
            runs[-1].append(j)
    n = block.weights.sum()
    groups = []
    for run in runs:
        counts = block.weights @ is_one[:, run]
        expected_overlap = (counts.sum() ** 2 - counts @ counts) / n / 2
        if len(run) >= MIN_GROUP_SIZE and expected_overlap > math.log(n):
            groups.append(tuple(run))
    return tuple(groups)


def collapse_schema(schema: Sequence[ColumnSchema], groups: Groups) -> tuple[ColumnSchema, ...]:
    columns = list(schema)
    for group in groups:
        for j in group:
            level_count = len(group) + 1 if j == group[0] else 1
            columns[j] = evolve(schema[j], levels=tuple(map(str, range(level_count))))
    return tuple(columns)


def collapse_rows(rows: Array, groups: Groups) -> Array:
    """The variable is missing in a row with several 1s, or with none and a missing value."""
    collapsed = rows.copy() if groups else rows
    for group in groups:
        is_one = rows[:, group] == 1
        levels = np.where((rows[:, group] == 0).all(axis=1), 0, np.nan)
        collapsed[:, group] = 0
        collapsed[:, group[0]] = np.where(
            is_one.sum(axis=1) == 1, is_one.argmax(axis=1) + 1, levels
        )
    return collapsed


def expand_rows(rows: Array, groups: Groups) -> Array:
    """The inverse of `collapse_rows` for complete `rows`, in place."""
    for group in groups:
        rows[:, group] = rows[:, group[:1]] == np.arange(1, len(group) + 1)
    return rows
