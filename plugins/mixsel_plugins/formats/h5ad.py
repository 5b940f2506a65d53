"""AnnData objects and .h5ad files."""

import io
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.plugin import AnnotatedData, NamedMatrix, Reader, ReaderInput
from mixsel_plugins.formats.libraries import use_library

_COPIED_MEMBERS = ("X", "var", "uns", "obsm", "varm", "obsp", "varp", "layers")


@frozen
class AnnDataReader(Reader):
    """AnnData and .h5ad: `X` is clustered, or the layer or `obsm` entry that `columns` names."""

    name = "anndata"

    def can_read(self, source: ReaderInput) -> bool:
        if source.open_content is None:
            return hasattr(type(source.value), "obs_names")
        return source.head.startswith(b"\x89HDF") and source.name.lower().endswith(".h5ad")

    def read_columns(self, source: ReaderInput) -> Any:
        data = source.value
        if data is None:
            with use_library("anndata", "anndata", "AnnData") as anndata:
                data = anndata.read_h5ad(source.path or io.BytesIO(source.read_content()))
        elif data.isbacked:
            data = data.to_memory()
        if not (matrices := _list_matrices(data)):
            raise MixselError(Note("formats.no_matrix"))
        columns = data.obs
        if source.value is None or not columns.shape[1]:  # a frame needs a column to have rows
            name = columns.index.name or "obs_names"
            columns = columns.assign(**{name: columns.index.to_numpy()})
            columns = columns[[name, *columns.columns.drop(name)]]
        writers = {".h5ad": partial(_write_labels, data)}
        return AnnotatedData(columns=columns, matrices=matrices, writers=writers)


def _list_matrices(data: Any) -> dict[str, NamedMatrix]:
    """`X`, the layers and the numeric `obsm` entries. All but `X` prefix their column names."""
    variables = list(map(str, data.var_names))
    matrices = {}
    if data.X is not None and variables:
        matrices["X"] = NamedMatrix(data.X, variables)
    for key, values in data.layers.items():
        matrices.setdefault(key, NamedMatrix(values, [f"{key}_{name}" for name in variables]))
    for key, entry in data.obsm.items():
        values = entry.to_numpy() if hasattr(entry, "columns") else entry
        if getattr(values, "ndim", 0) == 2 and values.dtype.kind in "fiub":
            names = getattr(entry, "columns", range(1, values.shape[1] + 1))
            matrices.setdefault(key, NamedMatrix(values, [f"{key}_{name}" for name in names]))
    return matrices


def _write_labels(data: Any, path: Path, columns: Mapping[str, Any]) -> None:
    """Write `data`, which is not modified, with `columns` added to `obs`."""
    import anndata
    import pandas as pd

    # HDF5 reads "/" in a key as a group.
    added = {name.replace("/", "_"): values for name, values in columns.items()}
    name = next(iter(added))
    labels = np.asarray(added[name])
    # scanpy colours by a categorical column of text. An unusable row has no category.
    levels = sorted(set(labels.tolist()) - {-1, "", None})
    added[name] = pd.Categorical(labels, levels).rename_categories(str)
    members = {member: getattr(data, member) for member in _COPIED_MEMBERS}
    raw = data.raw and {"X": data.raw.X, "var": data.raw.var, "varm": dict(data.raw.varm)}
    anndata.AnnData(obs=data.obs.assign(**added), raw=raw, **members).write_h5ad(path)
