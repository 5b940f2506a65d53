"""Sparse matrices, wide arrays and columns of vectors."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import mixsel
from mixsel.io.sources import open_rows
from mixsel.io.tables import read_matching, read_table
from support import raises_code

LABELS = np.arange(90) % 3
VECTORS = (
    np.random.default_rng(0).normal(size=(90, 70)) + 3 * (np.arange(70) % 3 == LABELS[:, None])
).astype(np.float32)
METADATA = {"title": [f"document {i}" for i in range(90)], "score": np.linspace(0, 1, 90) ** 2}


@pytest.mark.parametrize("build", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_matrix_keeps_its_values(build):
    table = read_table(build(VECTORS.clip(0)), exclude="x2", weights=np.ones(90))
    assert isinstance(table.values, sparse.csr_array)
    np.testing.assert_array_equal(table.values.toarray(), np.delete(VECTORS.clip(0), 1, axis=1))
    matched = read_matching(build(VECTORS.clip(0)), table.columns, False, **table.reading)
    assert (matched.values != table.values).nnz == 0


def test_sparse_matrix_is_not_made_dense():
    matrix = sparse.eye_array(20_000, format="csr")  # 3.2 GB if dense
    tracemalloc.start()
    read_table(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20


def test_sparse_matrix_reports_infinity_and_applies_missing_codes():
    values = VECTORS.clip(0)
    values[7, 4] = -9
    assert np.isnan(read_table(sparse.csr_array(values), na=-9).values[7, 4])
    values[7, 4] = np.inf
    with raises_code("reader.infinite", column="x5", location="row 8"):
        read_table(sparse.csr_array(values))


def test_sparse_fit_predicts_and_writes_labels(tmp_path):
    matrix = sparse.csr_array(VECTORS.clip(0))
    result = mixsel.select(matrix, "kmeans", k=3, truth=LABELS, threads=1)
    assert result.agreement.adjusted_rand == 1
    np.testing.assert_array_equal(result.predict(matrix.toarray()), result.labels)
    result.write_labels(tmp_path / "labels.csv")
    for frame in (pd.read_csv(tmp_path / "labels.csv"), result.to_frame()):
        assert list(frame.columns[:2]) == ["index", "cluster"]
        np.testing.assert_array_equal(frame["cluster"], result.labels)


FRAMES = {
    "pandas arrays": lambda: pd.DataFrame({**METADATA, "embedding": list(VECTORS)}),
    "pandas lists": lambda: pd.DataFrame({**METADATA, "embedding": VECTORS.tolist()}),
    "pandas text": lambda: pd.DataFrame({**METADATA, "embedding": map(str, VECTORS.tolist())}),
    "mapping": lambda: {**METADATA, "embedding": VECTORS},
    "polars": lambda: pl.DataFrame({**METADATA, "embedding": VECTORS}),
    "pyarrow": lambda: pa.table({**METADATA, "embedding": list(VECTORS)}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_vector_column_holds_the_indicators(kind):
    table = read_table(FRAMES[kind]())
    np.testing.assert_array_equal(table.values, VECTORS)
    assert list(table.set_aside) == ["title", "score"]
    assert read_table(FRAMES[kind](), columns="score").columns == ("score",)
    both = read_table(FRAMES[kind](), columns="embedding,score")
    np.testing.assert_array_equal(both.values, np.column_stack([VECTORS, METADATA["score"]]))


def test_missing_and_ragged_vectors():
    cells = [None, *VECTORS[1:]]
    assert np.isnan(read_table(pd.DataFrame({"v": cells})).values[0]).all()
    cells[50] = cells[50][:9]
    with raises_code("matrix.ragged_vectors", column="v", expected=70, actual=9, location="row 51"):
        read_table(pd.DataFrame({"v": cells}))


def test_parquet_vectors_are_streamed_predicted_and_labelled(tmp_path):
    path = tmp_path / "documents.parquet"
    FRAMES["pandas arrays"]().to_parquet(path, row_group_size=40)
    tables = open_rows(path, {}, stream=True).iter_tables()
    np.testing.assert_array_equal(np.vstack([table.values for table in tables]), VECTORS)
    result = mixsel.select(path, "kmeans", k=3, threads=1)
    for rows in (
        VECTORS,
        pd.Series(list(VECTORS)),
        FRAMES["polars"]().rename({"embedding": "vector"}),
    ):
        np.testing.assert_array_equal(result.predict(rows), result.labels)
    for suffix, read_frame in (("parquet", pd.read_parquet), ("csv", pd.read_csv)):
        result.write_labels(tmp_path / f"labels.{suffix}")
        frame = read_frame(tmp_path / f"labels.{suffix}")
        np.testing.assert_array_equal(frame["cluster"], result.labels)
        np.testing.assert_allclose(read_table(frame).values, VECTORS, rtol=1e-6)
