"""A third-party reader for a new file format and for a Python object."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from attrs import frozen
from click.testing import CliRunner

import mixsel
from mixsel.cli import main
from mixsel.io.sources import shards
from mixsel.io.tables import read_table
from mixsel.plugin import Reader
from mixsel.plugin.registry import get_registry
from support import make_blobs

ROWS, CLASSES = make_blobs(2, 2, 60)
COLUMNS = {"name": [f"case {i}" for i in range(60)], "a": list(ROWS[:, 0]), "b": list(ROWS[:, 1])}


@frozen
class Dataset:
    variables: dict


@frozen
class JsonReader(Reader):
    """Reads a JSON object of columns, or a Dataset."""

    name = "json-columns"

    def can_read(self, source):
        return source.name.endswith(".columns") or isinstance(source.value, Dataset)

    def read_columns(self, source):
        if source.value is not None:
            return source.value.variables
        with source.open_content() as content:
            return json.load(content)


@pytest.fixture(autouse=True)
def registered_reader(monkeypatch):
    monkeypatch.setattr(get_registry(), "entries", dict(get_registry().entries))
    mixsel.register(JsonReader)


@pytest.mark.parametrize("stream_flag", ["--stream", "--no-stream"])
@pytest.mark.parametrize("name", ["t.columns", "t.columns.gz"])
def test_fit_predict_and_labels(name, stream_flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shards, "SINGLE_CHUNK_BYTES", 1)
    content = json.dumps(COLUMNS).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    for command in (
        f"fit {name} -p em -k 2 --labels fit.csv --save fit.json",
        f"predict fit.json {name} --labels predict.csv",
    ):
        run = CliRunner().invoke(main, [*command.split(), stream_flag])
        assert run.exit_code == 0, run.output
    for output in ("fit.csv", "predict.csv"):
        written = pd.read_csv(output)
        pd.testing.assert_frame_equal(written[list(COLUMNS)], pd.DataFrame(COLUMNS))
        assert abs(np.corrcoef(written["cluster"], CLASSES)[0, 1]) == pytest.approx(1)


def test_python_object():
    np.testing.assert_array_equal(read_table(Dataset(COLUMNS)).values, ROWS)


def test_reader_exception_names_part_and_file(tmp_path):
    (tmp_path / "t.columns").write_text("{")
    with pytest.raises(mixsel.MixselError, match="json-columns") as caught:
        read_table(tmp_path / "t.columns")
    assert caught.value.fields["origin"] == str(tmp_path / "t.columns")
