"""Detect undeclared missing-value codes such as -999, which would form a cluster."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from mixsel.errors import MixselError, Note
from mixsel.io.column_names import group_codes_by_column
from mixsel.io.notation import format_cell, parse_numbers
from mixsel.io.settings import ReaderSettings

_CONVENTIONAL_CODE = re.compile(r"-?(9+[6-9]|9|9{2,}\.9+|8{2,}|7{2,}|6{3,})")


def _is_conventional(code: float) -> bool:
    return _CONVENTIONAL_CODE.fullmatch(format_cell(code)) is not None


def _is_sentinel(code: float, count: int, others: pl.Series) -> bool:
    """Whether `code`, which occurs `count` times, is too far from `others` to be a valid value."""
    low = others.min()
    high = others.max()
    if not isinstance(low, float) or not isinstance(high, float) or low == high:
        return False
    span = high - low
    gap = max(low - code, code - high)
    if code < 0 <= low:
        if code > -9:
            return gap >= 2 and gap > 0.25 * span
        if _is_conventional(code) or gap > 0.1 * span:
            return True
    if abs(code) in (8, 9) and low >= 1 and span >= 2 and (others == others.round()).all():
        # One digit is a code only above a rating scale, whose maximum is common, unlike a count's.
        is_scale = 20 * (others == high).sum() >= max(len(others), 60)
        return code - high >= (2 if is_scale else 4)
    if abs(code) == 9:
        return False
    if _is_conventional(code):
        return gap > span
    return gap > 5 * span and count >= 3 and others.head(1000).n_unique() >= 5


def _is_in_heavy_tail(code: float, column: pl.Series) -> bool:
    """Whether `code` is near the maximum on a logarithmic scale, as a top-coded income is."""
    others = column.filter(column < code).to_numpy()
    if not len(others) or others.min() < 0:
        return False
    return bool(code < 5 * others.max() and others.max() > max(20 * np.median(others), 1000))


def _find_sentinels(column: pl.Series, extreme: str) -> dict[float, int]:
    """The count of each sentinel at the "min" or "max" of `column`. 98 and 99 go together."""
    counts: dict[float, int] = {}
    for _ in range(3):
        code = getattr(column, extreme)()
        if code is None or not (code.is_integer() or _is_conventional(code)):
            break
        counts[code] = int((column == code).sum())
        if counts[code] == 1 and not _is_conventional(code):
            break
        column = column.filter(column != code)
        if len(column) >= 5 and all(_is_sentinel(*item, column) for item in counts.items()):
            return counts | (_find_sentinels(column, extreme) if code else {})
    return {}


def check_sentinels(
    columns: Mapping[str, pl.Series], settings: ReaderSettings, names: Sequence[str]
) -> list[Note]:
    """Raise MixselError for a repeated sentinel in `columns`, and return notes on single ones.

    `settings.keep` exempts values, and may refer to any of `names`.
    """
    exempt = group_codes_by_column(settings.keep, settings.remembered.keep, names, "--keep")
    repeated: dict[str, dict[str, int]] = {}
    suspected: dict[str, list[str]] = {}
    for name, column in columns.items():
        sentinels = _find_sentinels(column, "min") | _find_sentinels(column, "max")
        for code, count in sentinels.items():
            if code in parse_numbers(exempt[name]):
                continue
            if code and count > 1 and not _is_in_heavy_tail(code, column):
                repeated.setdefault(format_cell(code), {})[name] = count
            elif code or count < 0.05 * len(column):  # zeros are usually valid values
                suspected.setdefault(format_cell(code + 0.0), []).append(name)
    for value, counts in repeated.items():
        note = Note(
            "reader.repeated_sentinel",
            value=value,
            count=sum(counts.values()),
            columns=list(counts),
            na_flags=_format_flags("--na", repeated),
            keep_flags=_format_flags("--keep", repeated),
        )
        raise MixselError(note)
    flags = {code: _format_flags("--na", {code: group}) for code, group in suspected.items()}
    return [Note("reader.sentinel", value=c, columns=suspected[c], flags=flags[c]) for c in flags]


def _format_flags(option: str, codes: Mapping[str, Collection[str]]) -> str:
    """One flag per column, for up to three columns, since a 99 may be valid in another column."""
    entries: list[str] = []
    for code, columns in codes.items():
        entries += [code] if len(columns) > 3 else [f"{name}={code}" for name in columns]
    return " ".join(f"{option} {shlex.quote(entry)}" for entry in entries)
