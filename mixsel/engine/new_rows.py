"""Open new rows with the columns and reader settings of a fitted model."""

from collections.abc import Mapping
from typing import Any, Protocol

from mixsel.io.sources import open_rows
from mixsel.model import RowSource


class InputSummary(Protocol):
    """What a fitted model keeps of its input. `DataSummary` documents the members."""

    @property
    def columns(self) -> tuple[str, ...]: ...
    @property
    def input_columns(self) -> tuple[str, ...]: ...
    @property
    def named(self) -> bool: ...
    @property
    def reading(self) -> Mapping[str, Any]: ...


def open_new_rows(
    summary: InputSummary,
    data: Any,
    stream: bool | None,
    reading: Mapping[str, Any],
    columns: tuple[str, ...] | None = None,
) -> RowSource:
    """`data` with `columns`, by default the model's. Unnamed rows need all input columns.

    Settings in `reading` other than None and () override the saved ones.
    """
    overrides = {
        key: value
        for key, value in reading.items()
        if value is not None and not (isinstance(value, tuple) and not value)
    }
    columns = (columns or summary.columns) if summary.named else summary.input_columns
    if hasattr(data, "dtype") and data.shape[1:] == (len(summary.input_columns),):
        columns = summary.input_columns
    reading = {**summary.reading, **overrides}
    return open_rows(data, reading, fit=(columns, summary.named), stream=stream)
