"""A level that first appears beyond the probed rows of a stream."""

import numpy as np
import polars as pl

from mixsel.io.sources import open_rows, shards
from mixsel.io.tables import read_table


def test_stream_finds_late_levels(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "PROBE_ROWS", 16)
    frame = pl.DataFrame(
        {
            "answer": ["Agree", "Neutral", "Disagree", "Agree"] * 10 + ["Strongly disagree"],
            "fruit": ["pear", "plum"] * 20 + ["Apple"],
        }
    )
    frame.write_parquet(tmp_path / "t.parquet")
    source = open_rows(tmp_path / "t.parquet", {"indicators": "typed"}, stream=True)
    expected = read_table(frame, indicators="typed")
    assert (source.head.schema, source.head.reading) == (expected.schema, expected.reading)
    np.testing.assert_array_equal(source.map_rows(lambda table: table.values), expected.values)

    fit = read_table(frame[:-1], indicators="typed")
    source = open_rows(tmp_path / "t.parquet", fit.reading, fit=(fit.columns, True), stream=True)
    assert np.isnan(source.map_rows(lambda table: table.values)[-1]).all()
    assert [note.fields["labels"] for note in source.head.notes] == [
        ["Strongly disagree"],
        ["Apple"],
    ]
