"""New rows under a fit, and saved results from anywhere."""

import json
import sys
from functools import reduce
from operator import getitem

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mixsel
from mixsel import MixselError
from mixsel.cli import main
from support import EXAMPLES, FIXTURES, make_blobs, raises_code

PENGUINS = EXAMPLES / "penguins.csv"
FORMAT_1 = FIXTURES / "format-1.json"
FRAME = pd.read_csv(PENGUINS)
MEASURED = list(FRAME.columns[2:6])


@pytest.fixture(scope="module")
def fit():
    return mixsel.select(PENGUINS, "em", k=3)


def save_and_load(result, tmp_path):
    result.save(tmp_path / "fit.json")
    return mixsel.load(tmp_path / "fit.json")


def run_predict(*arguments):
    return CliRunner().invoke(main, ["predict", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("procedure", ["em", "kmeans", "fuzzy-c-means", "maximin", "isodata"])
def test_training_rows_keep_their_labels(procedure, tmp_path):
    result = mixsel.select(PENGUINS, procedure, transform={"body_mass_g": "log"})
    added = save_and_load(result, tmp_path).assign(PENGUINS)[1]
    for name, column in result.build_label_columns().items():
        np.testing.assert_array_equal(added[name], column)


def test_columns_match_by_name_or_position(fit, tmp_path):
    FRAME[MEASURED].to_csv(tmp_path / "bare.csv", header=False, index=False, na_rep="NA")
    shuffled = FRAME.iloc[:, ::-1].rename(columns=str.upper).assign(more=1.5)
    for new in (shuffled, FRAME[MEASURED].to_numpy(), tmp_path / "bare.csv"):
        np.testing.assert_array_equal(fit.predict(new), fit.labels)


def test_single_new_row(fit, tmp_path):
    row = FRAME.iloc[200]
    FRAME[200:201].to_csv(tmp_path / "one.csv", index=False, sep=";", decimal=",")
    for new in (row, row.to_dict(), row[MEASURED].tolist(), FRAME[200:201], tmp_path / "one.csv"):
        assert fit.predict(new).tolist() == [fit.labels[200]]


def test_absent_columns_are_named(fit):
    with raises_code("reader.missing_columns") as caught:
        fit.predict(FRAME.drop(columns=["bill_depth_mm", "body_mass_g"]))
    assert len(caught.value.fields["columns"]) == 2
    assert all(name in str(caught.value) for name in ("bill_depth_mm", "body_mass_g"))
    with raises_code("reader.missing_columns") as caught:
        fit.predict(FRAME.rename(columns={"body_mass_g": "body_mass"}))
    assert caught.value.fields["hint"].fields == {"name": "body_mass"}
    with raises_code("reader.width_mismatch", actual=3):
        fit.predict(np.ones((5, 3)))


def test_unnamed_table_matches_by_position(tmp_path):
    FRAME.to_csv(tmp_path / "bare.csv", header=False)
    FRAME[200:201].to_csv(tmp_path / "one.csv", header=False)
    result = mixsel.select(tmp_path / "bare.csv", "kmeans", k=3)
    assert result.columns == ("x4", "x5", "x6", "x7")
    assert save_and_load(result, tmp_path).predict(tmp_path / "one.csv") == result.labels[200]
    np.testing.assert_array_equal(result.predict(FRAME[MEASURED]), result.labels)


def test_missing_codes_and_decimal_mark_apply_to_new_rows(fit, tmp_path):
    coded = FRAME.fillna(dict.fromkeys(MEASURED, -999))
    coded.to_csv(tmp_path / "coded.csv", index=False, sep=";", decimal=",")
    result = mixsel.select(tmp_path / "coded.csv", "em", k=3, na=[-999, "sex=?"])
    result = save_and_load(result, tmp_path)
    np.testing.assert_array_equal(result.predict(coded[MEASURED], na=-1), fit.labels)
    (tmp_path / "new.csv").write_text(";".join(MEASURED) + "\n39;-999;181;3.750\n")
    values = result.assign(tmp_path / "new.csv")[0].values
    np.testing.assert_array_equal(values, [[39, np.nan, 181, 3750]])


def test_predict_command(fit, tmp_path):
    fit.save(model := tmp_path / "fit.json")
    output = run_predict(model, PENGUINS, "--labels", tmp_path / "out.csv")
    assert f"cluster 0: {(fit.labels == 0).sum()} rows" in output.stdout
    assert "2 rows could not be used" in output.stdout
    written = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(written[FRAME.columns], FRAME)
    assert written.cluster.tolist() == fit.labels.tolist()
    assert (
        json.loads(run_predict(model, PENGUINS, "--json").stdout)["cluster"] == fit.labels.tolist()
    )
    refused = run_predict(model, tmp_path / "out.csv", "--labels", tmp_path / "out.csv")
    assert (refused.exit_code, "is an input" in refused.stderr) == (2, True)


def test_predict_command_accepts_classifier(tmp_path):
    mixsel.classify(PENGUINS, "species").save(tmp_path / "rule.json")
    printed = run_predict(tmp_path / "rule.json", PENGUINS).stdout
    assert "Gentoo: 123 rows" in printed
    assert "2 rows got no class" in printed


def test_format_1_opens():
    """The fixture represents users' files, and must never be regenerated."""
    result = mixsel.load(FORMAT_1)
    assert result.n_clusters == 3
    counts = pd.crosstab(FRAME.species, result.predict(PENGUINS)).drop(columns=-1)
    np.testing.assert_array_equal(counts, result.agreement.counts)
    assert result.take(k=2).n_components == 2


def write_mutated(tmp_path, keys, value):
    document = json.loads(FORMAT_1.read_text())
    reduce(getitem, keys[:-1], document)[keys[-1]] = value
    (tmp_path / "changed.json").write_text(json.dumps(document))
    return tmp_path / "changed.json"


@pytest.mark.parametrize(
    ("keys", "value", "code"),
    [
        (["format"], 2, "newer_format"),
        (["format"], True, "not_a_result"),
        (["seed"], 10**400, "out_of_range"),
        (["selected", "n_outliers"], float("nan"), "out_of_range"),
        (["path", 1, "model", "family"], "skew-normal", "missing_part"),
        (["path", 1, "model", "family"], "this:s", "missing_part"),
        (["path", 1, "model", "parameters", "means"], [[0.0]] * 3, "damaged"),
        (["path", 1, "model", "weights"], [0.5, 0.5], "damaged"),
        (["path", 1, "partition", "clusters"], [0, 1, 7], "damaged"),
        (["data", "preparation", "scale"], [1, 1, 1, 0], "damaged"),
        (["data", "reading"], {"encoding": "idna"}, "damaged"),
        (["extras"], {"linkage": [[0, 2, 1.0, 2]]}, "damaged"),
        (["extras"], {"taken_from": 99}, "damaged"),
        (["procedure", "grouping"], None, "damaged"),
        (["data", "preparation", "centre", 0], 1e300, "damaged"),
    ],
)
def test_invalid_document_is_refused(tmp_path, keys, value, code):
    with raises_code(f"persistence.{code}"):
        mixsel.load(write_mutated(tmp_path, keys, value))
    assert "this" not in sys.modules


@pytest.mark.parametrize("content", [FORMAT_1.read_bytes()[:900], b"", b"\x80\x04", b"[" * 10**5])
def test_invalid_json_is_refused(tmp_path, content):
    (tmp_path / "cut.json").write_bytes(content)
    output = run_predict(tmp_path / "cut.json", PENGUINS)
    assert (output.exit_code, "not a whole saved result" in output.stderr) == (2, True)


def test_any_single_mutation_loads_or_raises_mixsel_error(tmp_path):
    def iter_key_paths(value, keys):
        yield keys
        if isinstance(value, dict):
            for key, child in value.items():
                yield from iter_key_paths(child, [*keys, key])
        elif isinstance(value, list) and len(value) > 1:
            yield from iter_key_paths(value[1], [*keys, 1])

    rows = FRAME[MEASURED][:3].to_numpy()
    rng = np.random.default_rng(0)
    refused = 0
    invalid_values = [None, "x", -1, 10**9, [], {}, [[1]]]
    for keys in list(iter_key_paths(json.loads(FORMAT_1.read_text()), []))[1:]:
        try:
            labels = mixsel.load(
                write_mutated(tmp_path, keys, invalid_values[rng.integers(7)])
            ).predict(rows)
        except MixselError:
            refused += 1
        else:
            assert set(labels) <= {0, 1, 2}
    assert refused > 40


def test_infinite_criterion_round_trips(tmp_path):
    result = mixsel.select(FRAME[MEASURED[:2]].dropna()[:5].to_numpy(), "em", criterion="aicc")
    result.save(tmp_path / "r.json")
    loaded = mixsel.load(tmp_path / "r.json")
    assert loaded.criteria["aicc"] == np.inf
    assert "one cluster" in loaded.report()


def test_damaged_bootstrap_is_refused(tmp_path):
    result = mixsel.select(FRAME[MEASURED[:2]], "em", k="1:2").bootstrap(20)
    mutations = [(["tests", 0, "p"], "x"), (["tests"], {}), (["means", "low"], [[1.0]])]
    mutations += [(["stability"], [1.0]), (["refitted"], None), (["weights"], [])]
    for keys, value in mutations:
        document = result.to_dict()
        reduce(getitem, keys[:-1], document["extras"]["selected_bootstrap"])[keys[-1]] = value
        (tmp_path / "r.json").write_text(json.dumps(document))
        with raises_code("persistence.damaged"):
            mixsel.load(tmp_path / "r.json")
    result.save(tmp_path / "r.json")
    assert "Stability" in mixsel.load(tmp_path / "r.json").report()


def test_mutating_input_after_fit_keeps_labels():
    rows, truth = make_blobs(3, 2)
    frame = pd.DataFrame(rows.copy(), columns=["a", "b"])
    array_result, frame_result = (mixsel.select(data, "em", k=3) for data in (rows, frame))
    rows -= rows.mean(axis=0)
    frame["a"], frame.index = 0.0, frame.index[::-1]
    assert len(set(zip(array_result.labels, truth, strict=True))) == 3
    assert frame_result.to_frame().loc[0, "cluster"] == array_result.labels[0]
    assert frame_result.to_frame()["a"].all()
