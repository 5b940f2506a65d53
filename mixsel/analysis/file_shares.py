"""How the rows of each input file are divided among the clusters."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import Any

import numpy as np

from mixsel.analysis.exposure import MIN_GROUP_SIZE
from mixsel.engine.clustering import Clustering
from mixsel.execution.threads import use_threads
from mixsel.io.annotated import get_annotations
from mixsel.model import Array, Table

FILE_SHARES = "file_shares"
"""The name under which `count_file_clusters` is saved among a result's analyses."""


def count_file_clusters(result: Clustering) -> dict[str, Any] | None:
    """The "files", and their "sizes" (files, clusters); None unless the files are samples.

    Hive partitions and the parts of a streamed text or Parquet table are not. A file of very few
    rows is left out, since its sizes would disclose their clusters.
    """
    source = result.source
    if source is None:
        return dict(saved) if (saved := result.get_analysis(FILE_SHARES)) else None
    is_declared = get_annotations(getattr(source.head.source, "cells", None)) is not None
    if len(source.files) < 2 or result.n_clusters == 1 or not (source.in_memory or is_declared):
        return None
    paths = list(map(str, source.files))
    directory = os.path.commonpath(paths)
    names = [os.path.relpath(path, directory) for path in paths]
    if any("=" in os.path.dirname(name) for name in names):
        return None
    assign = (lambda _: result.labels) if source.in_memory else result.labeller.assign_labels
    with use_threads(result.threads):
        sums = source.reduce_tables(partial(_sum_table, assign), add, whole=True)
    indices = [i for i, path in enumerate(paths) if sums[path, None] >= MIN_GROUP_SIZE]
    sizes = [[sums[paths[i], j] for j in range(result.n_clusters)] for i in indices]
    return {"files": [names[i] for i in indices], "sizes": sizes} if indices else None


def _sum_table(assign: Callable[[Table], Array], table: Table) -> Counter[tuple[str, int | None]]:
    """The weight in each (file, cluster), and under (file, None) the number of rows used."""
    labels = assign(table)
    weights = np.ones(len(labels)) if table.weights is None else table.weights
    cells = getattr(table.source, "cells", None)
    parts: Sequence[Any] = getattr(cells.row_locator, "parts", [cells]) if cells else []
    sums: Any = Counter()
    start = 0
    for part in parts:
        span = slice(start, start + len(part))
        start = span.stop
        is_used = (labels[span] >= 0) & (weights[span] > 0)
        sizes = np.bincount(labels[span][is_used], weights[span][is_used])
        sums.update({(str(part.files[0]), j): size for j, size in enumerate(sizes.tolist())})
        sums[str(part.files[0]), None] += int(is_used.sum())
    return Counter(sums)
