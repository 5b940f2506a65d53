"""`simulate` and `compare`."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.cbook import boxplot_stats
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import mixsel
from mixsel.cli import main
from mixsel.errors import Note
from mixsel.execution.processes import generate_seeds, map_seeds
from mixsel.plugin.registry import load_plugin_file
from mixsel.studies import read_model
from mixsel.studies.similarity import compute_model_similarity
from mixsel.studies.summary import compute_box, count_selections
from mixsel.studies.trial import count_reversals
from support import EXAMPLES, get_note_fields, make_blobs, raises_code

PENGUINS = EXAMPLES / "penguins.csv"
TWO_COMPONENTS = {
    "means": [[0, 0], [3, 30]],
    "covariances": [[1, 100], [0.5, 200]],
    "weights": [2, 1],
}
SMALL_DESIGN = {"runs": 3, "rows": 120, "k": "1:4"}


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture(scope="module")
def study():
    return mixsel.simulate(
        TWO_COMPONENTS, ["em", "kmeans"], **SMALL_DESIGN | {"runs": 8}, threads=1
    )


def test_ring_has_documented_moments():
    table = read_model("ring").sample_table(40_000, 0)
    for label in "0123":
        rows = table.values[table.truth == label]
        assert len(rows) == pytest.approx(10_000, rel=0.04)
        assert_allclose(np.abs(rows.mean(axis=0)), 1.6, atol=0.03)
        assert_allclose(rows.std(axis=0), 0.87, atol=0.02)
        assert_allclose(np.corrcoef(rows.T)[0, 1], -0.55 * np.sign(rows.mean(0).prod()), atol=0.03)


@pytest.mark.parametrize("family", ["VVI", {"use": "t-VVV", "nu": 7}, "gamma"])
def test_model_has_requested_moments(family):
    model = read_model({"family": family, "means": [[3, 20]], "covariances": [[1, 16]]})
    rows = model.sample_table(50_000, 0).values
    assert_allclose([rows.mean(axis=0), rows.var(axis=0)], [[3, 20], [1, 16]], rtol=0.04)


def test_model_from_family_parameters():
    config = {"family": "t-VVV", "parameters": {"means": [[1]], "covariances": [[[4]]]}}
    model = read_model(config | {"shared": {"nu": 3}})
    values = np.array([[0.0], [9.0]])
    assert_allclose(model.log_density(values), stats.t(3, 1, 2).logpdf(values[:, 0]))
    with raises_code("study.invalid_parameters", reason=Note("study.missing_parameter", name="nu")):
        read_model(config)


@pytest.mark.parametrize(
    ("change", "code", "fields"),
    [
        ({"mean": 1}, "study.unknown_model_key", {"hint": Note("hint.nearest_name", name="means")}),
        ({"means": [[0, 0], [1]]}, "study.invalid_numbers", {"key": "means"}),
        ({"weights": [1, 2, 3]}, "study.invalid_weights", {"k": 2}),
        ({"covariances": [1, 2, 3]}, "study.covariance_shape", {"shape": (3,)}),
        ({"covariances": [[[1, 2], [2, 1]]] * 2}, "study.indefinite_covariance", {"index": 0}),
        ({"family": "EEE"}, "study.unattainable_moments", {"family": "EEE"}),
        ({"columns": ["a", "a"]}, "study.invalid_columns", {"column_count": 2}),
        ({"family": "gamma"}, "gamma.nonpositive_mean", {}),
        ({"rows": 2.5}, "config.wrong_type", {"key": "rows"}),
    ],
)
def test_invalid_model_is_rejected(change, code, fields):
    with raises_code(code, **fields):
        read_model(TWO_COMPONENTS | change)


@pytest.mark.parametrize(
    ("procedure", "options", "tolerance"),
    [
        ("em", {}, 1e-6),
        ("em", {"options": {"families": "t-EEI"}}, 0.003),
        ("em", {"transform": "asinh:20"}, 0.003),
    ],
)
def test_similarity_equals_numerical_integration(procedure, options, tolerance):
    truth = read_model(TWO_COMPONENTS)
    result = mixsel.select(truth.sample_table(60, 0), procedure, k=2, **options)
    grid = np.stack(np.meshgrid(np.linspace(-7, 9, 150), np.linspace(-90, 130, 150)), -1)
    grid = grid.reshape(-1, 2)
    parts = zip(
        TWO_COMPONENTS["weights"],
        TWO_COMPONENTS["means"],
        TWO_COMPONENTS["covariances"],
        strict=True,
    )
    f = sum(w * stats.multivariate_normal(m, np.diag(v)).pdf(grid) for w, m, v in parts)
    g = np.exp(result.log_density(grid))
    expected = f @ g / np.sqrt((f @ f) * (g @ g))
    assert expected < 0.995
    assert compute_model_similarity(truth, read_model(result)) == pytest.approx(
        expected, abs=tolerance
    )


def test_reversals_are_counted_on_both_sides_of_true_k():
    assert count_reversals({1: 9, 2: 5, 3: 1, 4: 2, 5: 3}, 3) == 0
    assert count_reversals({1: 4, 2: 5, 3: 1, 4: 2, 5: 1.5, 6: 9}, 3) == 2
    assert count_reversals({1: 9, 2: 5, 3: 1, 4: 2, 5: 3}, 5) == 2


@pytest.mark.parametrize("correct_count", [0, 17, 20])
def test_frequencies_equal_scipy(correct_count):
    incorrect_ks = [5, None, 5, *[3] * 20][: 20 - correct_count]
    frequencies = count_selections([4] * correct_count + incorrect_ks, 4)
    assert frequencies.right == correct_count / 20
    assert frequencies.error == pytest.approx(stats.binom(20, correct_count / 20).std() / 20)
    expected = stats.binomtest(correct_count, 20).proportion_ci(method="wilson")
    assert_allclose(frequencies.interval, expected, atol=1e-6)


def test_boxes_equal_matplotlib():
    values = np.random.default_rng(0).standard_t(2, 50)
    box = compute_box(values.tolist())
    (expected,) = boxplot_stats(values)
    actual = [box.low, box.first_quartile, box.median, box.third_quartile, box.high]
    assert_allclose(actual, [expected[key] for key in ("whislo", "q1", "med", "q3", "whishi")])


def test_trial_equals_select_on_its_sample(study):
    for trial in study.get_trials("em")[:4]:
        table = study.refit("kmeans", trial.run).table
        results = {
            name: mixsel.select(table, "em", k="1:4", seed=trial.seed, criterion=name)
            for name in trial.k_by
        }
        assert trial.k_by == {name: result.n_components for name, result in results.items()}
        assert trial.criteria["bic"] == results["bic"].criteria["bic"] == trial.by_k["bic"][trial.k]
        assert trial.adjusted_rand == pytest.approx(
            adjusted_rand_score(table.truth, results["bic"].labels)
        )


def test_summaries_agree_with_table_of_runs(study, tmp_path):
    study.write_table(tmp_path / "runs.csv")
    for name, runs in pd.read_csv(tmp_path / "runs.csv").groupby("procedure"):
        summary = study.summaries[name]
        similarities = runs[runs.k == 2].set_index("run").similarity
        assert summary.chosen["aic"].counts == runs.k_aic.value_counts().to_dict()
        assert summary.reversals == runs.reversals.value_counts().to_dict()
        assert summary.similarity.error == pytest.approx(runs.similarity.sem())
        assert (summary.best.run, summary.worst.run) == (
            similarities.idxmax(),
            similarities.idxmin(),
        )


def test_additional_runs_preserve_earlier_runs(study):
    shorter = mixsel.simulate(TWO_COMPONENTS, "em", **SMALL_DESIGN)
    assert [trial.to_row() for trial in shorter.trials] == [
        trial.to_row() for trial in study.get_trials("em")[:3]
    ]


def test_failed_run_is_reported_and_counts_as_incorrect(tmp_path):
    study = mixsel.simulate(TWO_COMPONENTS, ["em", "gamma-reduction"], **SMALL_DESIGN)
    assert study.summaries["gamma-reduction"].chosen["bic"].right == 0
    assert "3 runs failed" in str(study)
    json.dumps(study.to_dict(), allow_nan=False)
    study.write_table(tmp_path / "runs.parquet")
    study.plot(tmp_path / "study.svg")
    with raises_code("study.all_runs_failed", label="gamma-reduction"):
        mixsel.simulate(TWO_COMPONENTS, "gamma-reduction", **SMALL_DESIGN)


def test_saved_result_is_sampled_in_user_units(tmp_path):
    rows = make_blobs(k=2)[0] * [1e3, 1e-3] + 5e4
    mixsel.select(rows, "em", k=2).save(tmp_path / "fit.json")
    output = run_cli(
        "simulate", tmp_path / "fit.json", "-p", "em", "--runs", 2, "-k", "1:3", "--json"
    )
    document = json.loads(output.stdout)
    assert document["rows"] == 300
    assert document["procedures"]["em"]["chosen"]["bic"]["counts"] == {"2": 2}
    assert document["procedures"]["em"]["similarity"]["mean"] > 0.97
    assert_allclose(np.mean(document["procedures"]["em"]["best"]["means"], 0), rows.mean(0), 0.01)


PLUGIN = """
import numpy as np
from attrs import frozen
import mixsel
from mixsel.plugin import Criterion

TARGET_K = 3

@mixsel.register
@frozen
class FixedK(Criterion):
    name = "fixed-k"

    def __call__(self, steps, data, ctx):
        return np.array([abs(step.n_components - TARGET_K) for step in steps], float)
"""


def test_worker_processes_receive_local_parts(fresh_registry, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PLUGIN)
    load_plugin_file(tmp_path / "mine.py")
    exec(PLUGIN.replace("fixed-k", "cell").replace("= 3", "= 4"), {"__name__": "__main__"})
    by_name = {
        "file": {"extends": "em", "criterion": "fixed-k"},
        "cell": {"extends": "em", "search": {"fitter": "em"}, "criterion": "cell"},
    }
    serial = mixsel.simulate(TWO_COMPONENTS, by_name, **SMALL_DESIGN, threads=1)
    monkeypatch.setattr("mixsel.execution.processes.STARTUP_SECONDS", -1)
    parallel = mixsel.simulate(TWO_COMPONENTS, by_name, **SMALL_DESIGN, threads=2)
    assert serial.to_dict() == parallel.to_dict()
    assert [trial.k for trial in parallel.trials[:2]] == [3, 4]
    assert os.getpid() not in map_seeds(lambda _: os.getpid(), range(4), "", workers=2)


def test_short_task_runs_in_process_and_reports_progress():
    calls = []
    process_ids = map_seeds(lambda _: os.getpid(), generate_seeds(0, 3), "Runs",
                      progress=lambda *call: calls.append(call))  # fmt: skip
    assert process_ids == [os.getpid()] * 3
    assert calls == [("Runs", completed, 3) for completed in range(4)]


def test_dask_result_equals_local_result(study):
    from distributed import Client

    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **settings) as client:
        remote = mixsel.simulate(TWO_COMPONENTS, "em", **SMALL_DESIGN, scheduler=client)
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] > 0
    assert [trial.to_row() for trial in remote.trials] == [
        trial.to_row() for trial in study.get_trials("em")[:3]
    ]


def test_compare_equals_select_and_reports_agreement():
    frame = pd.read_csv(PENGUINS)
    options = {"em-2:families": "EII"}
    comparison = mixsel.compare(
        frame, ["em", "kmeans", "em"], k="1:4", truth="species", options=options
    )
    single = mixsel.select(frame, "em", k="1:4", options={"families": "EII"})
    assert comparison.results["em-2"].criteria == single.criteria
    assert comparison.results["em"].family == "VVV"
    used = single.labels >= 0
    labels = [result.labels[used] for result in comparison.results.values()]
    assert_allclose(
        comparison.agreement, [[adjusted_rand_score(a, b) for a in labels] for b in labels]
    )
    expected = [adjusted_rand_score(frame.species[used], column) for column in labels]
    assert_allclose(comparison.columns()["adjusted_rand"], expected)


def test_compare_rescales_fractional_weights():
    rows = make_blobs(3, 2, 90)[0]
    comparison = mixsel.compare(rows, ["em", "kmeans"], k=4, weights=np.full(90, 1 / 90))
    expected = adjusted_rand_score(*(result.labels for result in comparison.results.values()))
    assert comparison.agreement[0, 1] == pytest.approx(expected)
    assert expected < 1


def test_compare_continues_after_failure_and_notes_different_rows():
    rows = make_blobs()[0] - 5
    rows[:5, 0] = np.nan
    comparison = mixsel.compare(rows, ["gamma-reduction", "em", "mst"], k="1:4")
    assert list(comparison.failures) == ["gamma-reduction"]
    assert get_note_fields(comparison, "study.different_rows") == {}
    assert "same rows" in str(comparison)
    with raises_code("study.invalid_common_option", label="mst"):
        mixsel.compare(rows, ["em", "mst"], options={"search.starts": 2})


def test_cli_writes_output_files(tmp_path):
    table = tmp_path / "table.csv"
    plot = tmp_path / "plot.svg"
    labels = tmp_path / "labels.csv"
    files = ("--table", table, "--plot", plot)
    output = run_cli(
        "simulate", "ring", "-p", "em", "-p", "kmeans", "--runs", 2, "-k", "3:5", *files
    )
    assert "How often each k was selected" in output.stdout
    assert len(pd.read_csv(table)) == 4
    assert "log-likelihood" in plot.read_text()
    output = run_cli(
        "compare", PENGUINS, "-p", "em", "-p", "kmeans", "-k", 3, "--labels", labels, *files
    )
    assert "Agreement" in output.stdout
    assert pd.read_csv(table).k.tolist() == [3, 3]
    assert list(pd.read_csv(labels))[-2:] == ["cluster_em", "cluster_kmeans"]


@pytest.mark.parametrize(
    "arguments",
    [["rung"], ["absent.toml"], ["ring", "--runs", 0], ["ring", "--rows", 10**12],
     ["ring", "-p", "nothing"], ["ring", "--plot", "study.bmp"], ["ring", "--threads", 0]],
)  # fmt: skip
def test_invalid_argument_exits_2_before_running(arguments):
    output = run_cli("simulate", *arguments)
    assert (output.exit_code, output.stdout) == (2, "")


def test_samples_preserve_discrete_levels():
    responses = np.random.default_rng(0).integers(1, 6, (300, 3)) / 10
    sample = read_model(mixsel.select(responses, k=1)).sample_table(200, 0).values
    assert set(sample.ravel()) == set(responses.ravel())
