"""Convert an estimator's `X` and parameters, and map results back to the columns of `X`."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve
from joblib import effective_n_jobs
from sklearn.utils import check_random_state

from mixsel.io.tables import read_table
from mixsel.model import Array, Table, encode_one_hot


def build_table(estimator: Any, rows: Array, weights: Any = None) -> Table:
    """Every column is an indicator, as for an array. A frame contributes only its names."""
    table = evolve(read_table(rows, weights=weights), typed_columns=(), categorical_columns=())
    names = tuple(getattr(estimator, "feature_names_in_", ()))
    named = len(set(names) - {""}) == len(table.columns)
    return evolve(table, columns=names, named=True, source=None) if named else table


def has_categories(X: Any) -> bool:
    """Whether `X` is a data frame with a column of text or categories."""
    if hasattr(X, "iloc") and X.ndim == 2:
        return any(dtype.kind not in "fiub" for dtype in X.infer_objects().dtypes)
    if not hasattr(type(X), "columns"):
        return False
    import narwhals as nw

    dtypes = nw.from_native(X).collect_schema().dtypes()
    return not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes)


def resolve_run_settings(estimator: Any) -> dict[str, Any]:
    seed = estimator.random_state
    jobs = estimator.n_jobs
    if not isinstance(seed, numbers.Integral):
        seed = check_random_state(seed).randint(2**31 - 1)
    return {"seed": seed, "threads": None if jobs is None else effective_n_jobs(jobs)}


class Embedding(NamedTuple):
    """all columns = clustered columns @ matrix + offset."""

    indices: Array
    """The positions of the clustered columns in X."""
    matrix: Array
    offset: Array


def fit_embedding(table: Table, columns: tuple[str, ...]) -> Embedding:
    """Regress each excluded column on the others: exact, as it is constant or collinear."""
    indices = np.array([table.columns.index(name) for name in columns])
    matrix = encode_one_hot(indices, len(table.columns))
    offset = np.zeros(len(table.columns))
    has_weight = slice(None) if table.weights is None else table.weights > 0
    values = table.select_columns(table.columns)[has_weight]
    for j in np.setdiff1d(range(len(table.columns)), indices):
        rows = values[:, [*indices, j]]
        rows = rows[~np.isnan(rows).any(axis=1)]
        if len(rows):
            means = rows.mean(axis=0)
            deviations = rows - means
            scale = np.abs(deviations[:, :-1]).max(axis=0).clip(np.finfo(float).tiny)
            matrix[:, j] = np.linalg.lstsq(deviations[:, :-1] / scale, deviations[:, -1])[0] / scale
            offset[j] = means[-1] - means[:-1] @ matrix[:, j]
        else:
            offset[j] = np.nan
    return Embedding(indices, matrix, offset)
