"""AnnData, FCS, ARFF and SAS inputs, as their own libraries write them."""

import gzip
import sys

import anndata
import flowio
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from scipy import sparse

import mixsel
from mixsel.io.tables import read_table
from support import raises_code

SPILLOVER = np.array([[1, 0.3], [0.1, 1]])
CHANNELS = ["FSC-A", "SSC-A", "FITC-A", "PE-A", "PE-H", "Time"]


def write_flow_file(path, sizes, keyword="2,FITC-A,PE-A,1,0.3,0.1,1"):
    """Write two populations of these `sizes`, and return the intensities before spillover."""
    rng = np.random.default_rng(sizes)
    signals = 150 * np.sinh(rng.normal(np.repeat([[4, 0], [0, 4]], sizes, axis=0), 0.3))
    observed = signals @ SPILLOVER
    n = len(signals)
    events = np.column_stack([rng.normal(5e4, 5e3, (n, 2)), observed, observed[:, 1], range(n)])
    with path.open("wb") as file:
        markers = ["", "", "CD4", "CD8", "", ""]
        flowio.create_fcs(file, events.ravel().tolist(), CHANNELS, markers, {"spillover": keyword})
    return signals


def test_fcs_markers_are_compensated_and_transformed(tmp_path):
    signals = write_flow_file(tmp_path / "a.fcs", [30, 30])
    (tmp_path / "a.fcs.gz").write_bytes(gzip.compress((tmp_path / "a.fcs").read_bytes()))
    table = read_table(tmp_path / "a.fcs.gz")
    assert table.transforms == {"CD4": "asinh:150", "CD8": "asinh:150"}
    np.testing.assert_allclose(table.values, signals, atol=0.01)
    assert table.set_aside["Time"].code == "formats.time_channel"
    assert table.set_aside["PE-H"].code == "formats.pulse_channel"
    selected = read_table(tmp_path / "a.fcs", columns="FSC-A,CD4")
    assert (selected.columns, list(selected.transforms)) == (("FSC-A", "CD4"), ["CD4"])


def test_fcs_spillover_errors(tmp_path):
    write_flow_file(tmp_path / "a.fcs", [9, 9], "2,FITC-A,APC-A,1,0.3,0.1,1")
    assert read_table(tmp_path / "a.fcs").notes[0].code == "formats.spillover_unmatched"
    write_flow_file(tmp_path / "a.fcs", [9, 9], "2,FITC-A,PE-A,1,1,1,1")
    with raises_code("formats.invalid_spillover"):
        read_table(tmp_path / "a.fcs")


def test_mass_cytometry_has_cofactor_5(tmp_path):
    events = np.random.default_rng(0).gamma(1, 50, (40, 5))
    with (tmp_path / "a.fcs").open("wb") as file:
        channels = ["Time", "Event_length", "Nd142Di", "Sm152Di", "Residual"]
        flowio.create_fcs(file, events.ravel().tolist(), channels)
    table = read_table(tmp_path / "a.fcs")
    assert table.transforms == dict.fromkeys(table.columns, "asinh:5")
    assert table.columns == ("Nd142Di", "Sm152Di")


@pytest.mark.parametrize("stream", [False, True])
def test_fcs_files_make_one_fit(tmp_path, stream):
    paths = [tmp_path / "a.fcs", tmp_path / "b.fcs"]
    write_flow_file(paths[0], [80, 20])
    write_flow_file(paths[1], [30, 50])
    result = mixsel.select(paths, "em", k=2, stream=stream, threads=1)
    np.testing.assert_array_equal(result.predict(paths[1]), np.repeat([0, 1], [30, 50]))
    result.write_labels(tmp_path / "labels.csv")
    frame = pd.read_csv(tmp_path / "labels.csv")
    assert pd.crosstab(frame["file"], frame["cluster"]).values.tolist() == [[80, 20], [30, 50]]
    result.save(tmp_path / "result.json")
    shares = mixsel.load(tmp_path / "result.json").compute_file_shares()
    assert shares["file"] == ["a.fcs", "a.fcs", "b.fcs", "b.fcs"]
    np.testing.assert_allclose(shares["share_of_file"], [0.8, 0.2, 30 / 80, 50 / 80])
    np.testing.assert_allclose(shares["share_of_cluster"], [80 / 110, 20 / 70, 30 / 110, 50 / 70])


def build_anndata():
    rng = np.random.default_rng(0)
    groups = np.arange(60) % 2
    counts = rng.poisson(0.3 + 4 * (np.arange(80) % 2 == groups[:, None]))
    return anndata.AnnData(
        sparse.csr_matrix(counts, dtype=np.float32),
        obs=pd.DataFrame({"group": pd.Categorical(groups)}, [f"cell{i}" for i in range(60)]),
        var=pd.DataFrame(index=[f"gene{j}" for j in range(80)]),
        obsm={"X_pca": rng.normal(size=(60, 3))},
        layers={"halved": counts / 2},
    )


def test_anndata_matrices_are_selected_by_name():
    data = build_anndata()
    table = read_table(data)
    assert (table.values != sparse.csr_array(data.X)).nnz == 0
    assert table.columns == tuple(data.var_names)
    np.testing.assert_array_equal(read_table(data, columns="X_pca").values, data.obsm["X_pca"])
    np.testing.assert_array_equal(read_table(data, columns="halved").values, data.layers["halved"])
    genes = read_table(data, columns="gene5,gene2").values
    np.testing.assert_array_equal(genes, data.X.toarray()[:, [5, 2]])


def test_h5ad_labels_are_written_to_obs(tmp_path):
    data = build_anndata()
    data.raw = data
    data.write_h5ad(tmp_path / "cells.h5ad")
    result = mixsel.select(tmp_path / "cells.h5ad", "kmeans", k=2, truth="group", threads=1)
    assert result.agreement.adjusted_rand == 1
    np.testing.assert_array_equal(result.predict(data[:, ::-1]), result.labels)
    with raises_code("reader.missing_columns", columns=["gene0"]):
        result.predict(data[:, 1:])
    with raises_code("writer.is_input"):
        result.write_labels(tmp_path / "cells.h5ad")
    result.write_labels(tmp_path / "labelled.h5ad")
    labelled = anndata.read_h5ad(tmp_path / "labelled.h5ad")
    assert labelled.obs["cluster"].tolist() == list(map(str, result.labels))
    assert (labelled.raw.X != data.X).nnz == (labelled.X != data.X).nnz == 0
    frame = mixsel.select(data, "kmeans", k=2, columns="X_pca", threads=1).to_frame()
    assert frame.index.equals(data.obs_names)
    assert list(data.obs) == ["group"]


def test_arff_keeps_declared_types(tmp_path):
    header = """% comment\r\n@RELATION r\r\n@attribute 'shell length' real [0,9]
@attribute day date "yyyy-MM-dd"\n@attribute rings integer\n@attribute site{3,1,2}\n@data\n"""
    rows = "1.5,2020-01-02,4,1\n?,2020-01-03,7,3\n{0 2.5,1 2020-01-04,3 2}\n"
    (tmp_path / "a.arff").write_text(header + rows)
    table = read_table(tmp_path / "a.arff")
    assert table.columns == ("shell length", "rings")
    np.testing.assert_array_equal(table.values, [[1.5, 4], [np.nan, 7], [2.5, 0]])
    assert list(table.set_aside) == ["day", "site"]
    (tmp_path / "a.arff").write_text(header + "1.5,2020-01-02,4,9\n")
    with raises_code("reader.corrupt", format="ARFF"):
        read_table(tmp_path / "a.arff")


@pytest.mark.parametrize("version", [5, 8])
def test_sas_transport(tmp_path, version):
    frame = pd.DataFrame({"MASS": [0, 2.5, np.nan, 7.25], "SITE": ["é", "b", "b", ""]})
    frame["DAY"] = pd.date_range("2020-01-01", periods=4).date
    pyreadstat.write_xport(frame, str(tmp_path / "a.xpt"), file_format_version=version)
    table = read_table(tmp_path / "a.xpt")
    np.testing.assert_array_equal(table.values, frame[["MASS"]])
    assert table.set_aside["DAY"].code == "exclusion.dates"
    (tmp_path / "a.xpt").write_bytes((tmp_path / "a.xpt").read_bytes()[:-50])
    with raises_code("formats.truncated_transport"):
        read_table(tmp_path / "a.xpt")


def test_missing_library_is_named(tmp_path, monkeypatch):
    write_flow_file(tmp_path / "a.fcs", [9, 9])
    monkeypatch.setitem(sys.modules, "flowio", None)
    with raises_code("formats.needs_extra", extra="fcs"):
        read_table(tmp_path / "a.fcs")
