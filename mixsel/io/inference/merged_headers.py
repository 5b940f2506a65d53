"""Column names that span several rows, of which the upper ones have merged cells."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from mixsel.io.notation import drop_blanks, format_cell, is_comment

Row = Sequence[Any]


def join_header_rows(
    names: list[str], rows: Sequence[Row], header: int, body: Sequence[Row]
) -> tuple[list[str], list[int | None]]:
    """Complete blank or repeated `names` from adjacent rows, whose cells may be merged.

    Also returns the indices of the rows that were used.
    """
    used = [j for j in range(1, len(names)) if any(drop_blanks(row[j : j + 1]) for row in body)]

    def count_distinct(candidates: Sequence[str]) -> int:
        return len({candidates[j] for j in used} - {""})

    indices: list[int | None] = [header]
    for i in (header + 1, header - 1, header + 2, header - 2):
        is_adjacent = 0 <= i < len(rows) and (i - 1 in indices or i + 1 in indices)
        if count_distinct(names) == len(used) or not is_adjacent or is_comment(rows[i]):
            continue
        other = [" ".join(format_cell(cell).split()) for cell in rows[i]] + [""] * len(names)
        upper, lower = (names, other) if i > header else (other, names)
        groups = accumulate(upper[: len(names)], _fill_merged_cell)
        joined = [
            f"{group} {cell}".strip() if _is_subheading(cell, group) else top or cell
            for group, top, cell in zip(groups, upper, lower, strict=False)
        ]
        if count_distinct(joined) > count_distinct(names) and any(upper[1:]):
            names = joined
            indices.append(i)
    return names, indices


def has_subheading_years(rows: Sequence[Row], names: Sequence[str]) -> bool:
    """Whether the first of `rows` repeats the same years below each merged cell of `names`."""
    cells = [format_cell(cell) for row in rows[:1] for cell in drop_blanks(row)]
    are_years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in cells)
    return are_years and 1 < len(set(cells)) < len(cells) and "" in names[1:]


def _fill_merged_cell(left: str, cell: str) -> str:
    return cell or left


def _is_subheading(cell: str, group: str) -> bool:
    # SurveyMonkey writes "Response" below a question that has no parts.
    return cell not in ("", group, "Response", "Open-Ended Response")
