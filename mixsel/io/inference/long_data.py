"""Detect long data: several rows for each subject, one for each occasion."""

import shlex
from collections.abc import Sequence
from itertools import islice, permutations

import polars as pl

from mixsel.errors import Note
from mixsel.io.inference.evidence import TableEvidence

_SAMPLE_ROWS = 5000
_MAX_CANDIDATES = 8
"""The subject and the occasion are among the first columns."""
_MIN_SUBJECTS = 5
_MIN_OCCASIONS = 3
_TIME = r"(.* )?(time|wave|visit|occasion|session|day|week|month|year|age)s?( .*)?"


def _format_term(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def find_long_data(table: TableEvidence, responses: Sequence[str]) -> Note | None:
    """A warning that names the subject and the time, if another of `responses` was repeated."""
    head = table.parsed.cells.frame.head(_SAMPLE_ROWS)
    leading = islice(table.columns.values(), _MAX_CANDIDATES)
    columns = [column for column in leading if not head[column.name].dtype.is_object()]
    counts = {column.name: head[column.name].n_unique() for column in columns}
    for subject, time in permutations(columns, 2):
        has_repeats = _MIN_SUBJECTS <= counts[subject.name] <= len(head) / _MIN_OCCASIONS
        times = table.parsed.columns[time.name].values
        if not has_repeats or times is None or (subject.count and not subject.is_integer):
            continue
        is_named = time.is_named(_TIME)
        # Unnamed occasions are shared by the subjects, and are the fewer.
        if not is_named and not _MIN_OCCASIONS <= counts[time.name] <= counts[subject.name]:
            continue
        frame = pl.DataFrame({"s": head[subject.name], "t": times[: len(head)]}).drop_nulls()
        is_increasing = frame.select(pl.col("t").diff().over("s") > 0).to_series()
        # In a table sorted by a measurement, that would increase within any group.
        is_sorted = 2 * counts[time.name] > len(head) and time.ordered_share > 0.95
        others = [name for name in responses if name not in (subject.name, time.name)]
        is_repeated = is_increasing.all() and 2 * is_increasing.count() > len(head)
        if others and is_repeated and not is_sorted:
            formula = f"{_format_term(others[0])} ~ {_format_term(time.name)}"
            options = shlex.join(["--subject", subject.name, "--formula", formula])
            return Note("reader.long_data", subject=subject.name, time=time.name, options=options)
    return None
