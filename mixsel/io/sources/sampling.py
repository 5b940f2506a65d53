"""Sample the cells of a whole stream, where its first rows cannot decide a column's role."""

import io
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from attrs import evolve

from mixsel.io.cells import Cells
from mixsel.io.readers.files import annotate_errors
from mixsel.io.sources.shards import Shard

RUN_ROWS = 64
"""Rows are sampled in consecutive runs, so that a running number is still recognised."""
RUN_COUNT = 256


class Run(NamedTuple):
    key: float
    """Uniformly distributed. The runs with the smallest keys are the sample."""
    origin: str
    cells: Cells


def merge_runs(samples: Iterable[Sequence[Run]]) -> list[Run]:
    """The `RUN_COUNT` runs of smallest key in consecutive `samples`, in row order."""
    merged: list[Run] = []
    for sample in samples:
        merged = [*merged, *sample]
        indices = np.argsort([run.key for run in merged])[:RUN_COUNT]
        merged = [merged[i] for i in sorted(indices)]
    return merged


def sample_runs(shard: Shard) -> list[Run]:
    values = [value.item() for value in shard.partition.values()]
    seed = zlib.crc32(repr((os.path.basename(shard.origin), shard.offset, values)).encode())
    rng = np.random.default_rng(seed)
    runs: list[Run] = []
    with annotate_errors(shard.origin):
        for chunk in shard.iter_rows(None):
            assert isinstance(chunk, Cells)
            keys = rng.random(-(-len(chunk) // RUN_ROWS))
            threshold = np.sort(np.r_[keys, [run.key for run in runs]])[:RUN_COUNT].max(initial=0)
            indices = np.flatnonzero(keys <= threshold).tolist()
            if chunk.separator is not None and len(indices):
                chunk = evolve(chunk, frame=pl.DataFrame(chunk.get_original_columns()))
            added = [Run(keys[i], shard.origin, _copy_run(chunk, i * RUN_ROWS)) for i in indices]
            runs = merge_runs([runs, added])
    return runs


def _copy_run(chunk: Cells, start: int) -> Cells:
    """The run from row `start`, without references that would keep `chunk` in memory."""
    cells = chunk.slice_rows(start, start + RUN_ROWS)
    native: Any = None if cells.native is None else cells.native.iloc[:0].copy()
    frame = pl.DataFrame.deserialize(io.BytesIO(cells.frame.serialize()))
    return evolve(cells, frame=frame, load_original=None, native=native)
