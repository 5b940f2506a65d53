"""Rejection of values outside a family's support."""

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Table
from mixsel.model.part import Part


def require_values(family: Part, table: Table, allowed: Array, what: str) -> None:
    """Raise MixselError for the first value that is neither missing nor `allowed` (rows, columns).

    `what` completes the sentence "The family takes only values that are ...".
    """
    if not isinstance(table.values, np.ndarray):
        raise MixselError(Note("matrix.sparse_family", family=family.name))
    is_invalid = ~allowed & ~np.isnan(table.values)
    if is_invalid.any():
        row, column = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        raise MixselError(
            Note(
                "model.unsupported_value",
                family=family.name,
                requirement=what,
                row=int(row) + 1,
                column=table.columns[column],
                value=table.values[row, column],
            )
        )
