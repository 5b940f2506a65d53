"""Read a Table in a new process, for a forked process that cannot use polars."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from mixsel.execution.forking import call_in_new_process
from mixsel.model import Array, Table


@frozen(eq=False, repr=False)
class DetachedCells:
    """A `Table.source` whose ParsedCells stay pickled. Unpickling it elsewhere restores them."""

    payload: bytes
    files: Sequence[Path]
    excluded_columns: Mapping[str, Array]

    def extract_column(self, name: str) -> Array:
        return self.excluded_columns[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.payload,)


def read_detached(read: Callable[..., Table], *args: Any) -> Table:
    """`read(*args)`, without a call of polars in this process."""
    table, fields = call_in_new_process(_read_and_detach, read, args)
    return evolve(table, source=DetachedCells(*fields)) if fields else table


def _read_and_detach(read: Callable[..., Table], args: Sequence[Any]) -> tuple[Table, Any]:
    table = read(*args)
    source = table.source
    if source is None or isinstance(source, Mapping):
        return table, None
    excluded = {name: source.extract_column(name) for name in table.set_aside}
    return evolve(table, source=None), (pickle.dumps(source), source.files, excluded)
