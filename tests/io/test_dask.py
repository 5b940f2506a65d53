"""A local Dask cluster of worker processes, compared with the same rows in memory."""

import os
import socket

import numpy as np
import pytest
from attrs import frozen
from click.testing import CliRunner

import mixsel
from mixsel import MixselError
from mixsel.cli import main
from mixsel.io.sources import open_rows
from mixsel.io.writers.labels import write_labels
from mixsel.model import Mixture
from mixsel.plugin import Family, option
from support import make_blobs, raises_code

distributed = pytest.importorskip("distributed")
da, dd, pd = map(pytest.importorskip, ["dask.array", "dask.dataframe", "pandas"])

FAST_OPTIONS = {"procedure": "em", "k": range(2, 4), "options": {"search.starts": 1}}


@frozen(kw_only=True)
class UnitNormal(Family):
    """A third-party family that is not installed on the workers: normals with unit variance."""

    name = "unit-balls"
    marker: str = option("", "A file. The first worker to remove it exits.")
    client_pid: int = option(0, "The id of the client process, which never exits.")

    def log_density(self, mixture, rows):
        if self.marker and os.getpid() != self.client_pid:
            try:
                os.remove(self.marker)
                os._exit(1)
            except FileNotFoundError:
                pass
        squares = ((rows[:, None] - mixture["means"]) ** 2).sum(axis=2)
        return -0.5 * (squares + rows.shape[1] * np.log(2 * np.pi))

    def statistics(self, rows, responsibilities):
        return {"sums": responsibilities.T @ rows}

    def maximise(self, mixture, sizes, statistics, data):
        return self.from_moments(sizes / sizes.sum(), statistics["sums"] / sizes[:, None], None)

    def n_parameters(self, k, d):
        return k - 1 + k * d

    def sample(self, mixture, components, rng):
        return rng.normal(mixture["means"][components])

    def moments(self, mixture):
        k, d = mixture["means"].shape
        return mixture["means"], np.tile(np.eye(d), (k, 1, 1))

    def from_moments(self, weights, means, covariances):
        return Mixture(self, weights, {"means": means})


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings, **quiet) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def frame():
    """Sorted by cluster, with weights, missing values, and duplicate rows at the end."""
    rows, labels = make_blobs(3, 3, 27_000, 6)
    rng = np.random.default_rng(2)
    order = np.argsort(labels, kind="stable")
    rows[rng.random(rows.shape) < 0.01] = np.nan
    order = np.concatenate([order, order[::9]])
    table = pd.DataFrame(rows[order], columns=["a", "b", "c"], index=np.arange(len(order)) * 2)
    return table.assign(w=rng.uniform(0.5, 2, len(order)), kind=labels[order].astype(str))


@pytest.fixture(scope="module")
def in_memory(frame):
    return mixsel.select(frame, weights="w", truth="kind", **FAST_OPTIONS)


def assert_same(remote, in_memory):
    assert remote.source.on_dask
    assert (remote.n_clusters, remote.data.rows_used) == (
        in_memory.n_clusters,
        in_memory.data.rows_used,
    )
    assert remote.log_likelihood == pytest.approx(in_memory.log_likelihood, rel=1e-9)
    assert np.array_equal(np.asarray(remote.labels), in_memory.labels)


@pytest.mark.parametrize("partitions", [1, 9])  # more than are merged at once
def test_frame_equals_memory(partitions, client, frame, in_memory):
    lazy = dd.from_pandas(frame, partitions)
    weights = "w" if partitions == 1 else lazy["w"]
    remote = mixsel.select(lazy, weights=weights, truth="kind", columns="a,b,c", **FAST_OPTIONS)
    assert_same(remote, in_memory)
    assert remote.agreement.counts == pytest.approx(in_memory.agreement.counts)
    if partitions == 1:
        return
    assert isinstance(remote.labels, dd.Series)
    assert np.allclose(remote.probabilities.compute(), in_memory.probabilities, equal_nan=True)
    pd.testing.assert_frame_equal(
        remote.to_frame().compute(), in_memory.to_frame(), check_dtype=False
    )


def test_array_with_uneven_and_empty_chunks(client, frame):
    rows = frame[["a", "b", "c"]].to_numpy()
    weights = frame["w"].to_numpy()
    in_memory = mixsel.select(rows, k=range(2, 4), weights=weights)
    lazy = da.from_array(rows, chunks=((1, 0, 22_999, 7000), (2, 1)))
    remote = mixsel.select(lazy, k=range(2, 4), weights=da.from_array(weights, 9000))
    assert_same(remote, in_memory)
    assert isinstance(remote.labels, da.Array)
    assert np.allclose(remote.probabilities.compute(), in_memory.probabilities, equal_nan=True)
    assert np.array_equal(in_memory.predict(lazy).compute(), in_memory.labels)


def test_workers_read_files(client, frame, tmp_path):
    dd.from_pandas(frame, 3).to_parquet(tmp_path / "in", write_index=False)
    in_memory = mixsel.select(frame, "em", k=3, weights="w")
    line = f"fit {tmp_path / 'in'} -p em -k 3 --weights w --labels {tmp_path / 'out.csv'}"
    before = client.cluster.scheduler.n_tasks
    run = CliRunner().invoke(main, [*line.split(), "--scheduler", client.scheduler.address])
    assert run.exit_code == 0, run.output
    assert client.cluster.scheduler.n_tasks > before + 6
    assert np.array_equal(pd.read_csv(tmp_path / "out.csv")["cluster"], in_memory.labels)


def test_worker_error_names_partition(client, frame):
    corrupted = frame.copy()
    corrupted.iloc[-5, 0] = np.inf
    with raises_code("reader.infinite", origin="partition 2", column="a", location="row 9996"):
        mixsel.select(dd.from_pandas(corrupted, 3), **FAST_OPTIONS)
    with pytest.raises(MixselError, match="all rows"):
        mixsel.select(dd.from_pandas(frame, 3), "agglomerative")


def test_third_party_family_survives_worker_loss(client, tmp_path):
    rows = make_blobs(3, 2, 24_000)[0]
    marker = tmp_path / "marker"
    marker.touch()
    options = {
        "search.starts": 1,
        "families": [UnitNormal(marker=str(marker), client_pid=os.getpid())],
    }
    in_memory = mixsel.select(rows, "em", k=range(2, 4), options=options)
    before = set(client.run(os.getpid).values())
    lazy = da.from_array(rows, chunks=(5000, 2))
    remote = mixsel.select(lazy, "em", k=range(2, 4), options=options, scheduler=client)
    assert not marker.exists()
    client.wait_for_workers(2, timeout=120)
    assert before - set(client.run(os.getpid).values())
    assert_same(remote, in_memory)


def test_filtered_frame_keeps_rows_and_named_index(client, frame, tmp_path):
    indexed = frame[["a", "b", "c"]][:300].rename_axis("key").assign(part=np.arange(300) // 10)
    lazy = dd.from_pandas(indexed, 30)
    source = open_rows(lazy[lazy["part"] == 2], {"exclude": "part"})
    write_labels(tmp_path / "out.csv", source, lambda table: {"copy": table.values[:, 0]})
    written = pd.read_csv(tmp_path / "out.csv", index_col="key")
    pd.testing.assert_frame_equal(written, indexed[20:30].assign(copy=indexed["a"]))


def test_unreachable_scheduler_error(monkeypatch):
    monkeypatch.setattr("mixsel.execution.dask_cluster.CONNECT_TIMEOUT", 0.3)
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound.getsockname()[1]}"
    with pytest.raises(MixselError, match=f"Cannot reach the Dask scheduler '{address}'"):
        mixsel.select(make_blobs()[0], scheduler=address)


def test_column_that_starts_late_is_used(client, frame):
    table = frame[["a", "b"]].assign(late=frame["c"].where(np.arange(len(frame)) % 10_000 > 3000))
    assert open_rows(dd.from_pandas(table, 3), {}).head.columns == ("a", "b", "late")
