"""A process that is forked after polars has run."""

import multiprocessing

import numpy as np
import polars as pl
import pytest

import mixsel
from support import make_blobs, raises_code


def fit_and_write(directory):
    result = mixsel.select(directory / "in.csv", "kmeans", k=2, threads=1)
    result.write_labels(directory / "out.csv")
    with raises_code("stream.forked"):
        mixsel.select(directory / "in.csv", stream=True)
    (directory / "report.txt").write_text(result.report(), "utf-8")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_process_fits_file(tmp_path):
    frame = pl.DataFrame(make_blobs(2, 2, 100)[0], ["a", "b"], orient="row")
    frame.with_columns(kind=pl.Series(["x", "y"] * 50)).write_csv(tmp_path / "in.csv")
    expected = mixsel.select(tmp_path / "in.csv", "kmeans", k=2, threads=1)
    context = multiprocessing.get_context("fork")
    process = context.Process(target=fit_and_write, args=[tmp_path], daemon=True)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
    assert np.array_equal(pl.read_csv(tmp_path / "out.csv")["cluster"], expected.labels)
    assert "kind" in (tmp_path / "report.txt").read_text("utf-8")
