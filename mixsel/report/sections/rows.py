"""The sections on where the clusters' rows lie in the input: by position, and by file."""

import numpy as np

from mixsel.analysis.file_shares import count_file_clusters
from mixsel.analysis.typical_rows import find_typical_rows
from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note
from mixsel.report.document import Document, Heading, Inline, Table, format_cluster_label
from mixsel.report.formatting import format_amount, format_count, truncate_text
from mixsel.report.sheet import Sheet

TYPICAL_ROW_COUNT = 5
MAX_BRIEF_LINES = 12
MAX_DETAILED_LINES = 200
MAX_FILE_NAME_WIDTH = 40


def build_typical_section(result: Clustering, detailed: bool) -> Document:
    """After a reduction, whose columns may mean nothing to a reader, the rows to look at."""
    if not result.data.preparation.reduction or result.table is None or result.n_clusters == 1:
        return Document()
    rows = [
        [format_cluster_label(cluster, result.naming), ", ".join(map(str, positions))]
        for cluster, positions in enumerate(find_typical_rows(result, TYPICAL_ROW_COUNT))
    ]
    limit = MAX_DETAILED_LINES if detailed else MAX_BRIEF_LINES
    table = Table(
        ["", ""], rows[:limit], key_count=2, note=_describe_rest(len(rows) - limit, "cluster")
    )
    return Document([Heading("Typical rows", "positions in the table, from 0"), table])


def build_files_section(result: Clustering, detailed: bool) -> Document:
    """For a fit to several files, the percentage of each file's rows in each cluster."""
    if not (counts := count_file_clusters(result)):
        return Document()
    limit = MAX_DETAILED_LINES if detailed else MAX_BRIEF_LINES
    rows = []
    for name, sizes in zip(counts["files"][:limit], counts["sizes"], strict=False):
        shares = [f"{size / sum(sizes):.1%}" for size in sizes]
        rows.append([truncate_text(name, MAX_FILE_NAME_WIDTH), format_amount(sum(sizes)), *shares])
    header: list[Inline] = ["file", "weight" if result.is_weighted else "rows"]
    header += [format_cluster_label(j, result.naming) for j in range(result.n_clusters)]
    table = Table(header, rows, note=_describe_rest(len(counts["files"]) - limit, "file"))
    return Document([Heading("Files", "share of each file in each cluster"), table])


def _describe_rest(count: int, noun: str) -> str:
    return f"And {format_count(count, f'more {noun}')}." if count > 0 else ""


def build_file_table(result: Clustering) -> Sheet:
    """One row for each file and cluster."""
    if not (counts := count_file_clusters(result)):
        raise MixselError(Note("matrix.no_file_shares"))
    sizes = np.array(counts["sizes"], dtype=float)
    clusters = list(map(result.naming.get_label, range(result.n_clusters)))
    columns = {
        "file": [name for name in counts["files"] for _ in clusters],
        "cluster": clusters * len(sizes),
        "size": sizes.ravel().tolist(),
        "share_of_file": (sizes / sizes.sum(axis=1, keepdims=True)).ravel().tolist(),
        "share_of_cluster": (sizes / np.maximum(sizes.sum(axis=0), 1e-300)).ravel().tolist(),
    }
    texts = {name: [f"{share:.1%}" for share in columns[name]] for name in list(columns)[3:]}
    texts["size"] = list(map(format_amount, columns["size"]))
    return Sheet(title="Files", note="", columns=columns, texts=texts, keys=2)
