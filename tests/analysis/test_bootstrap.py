"""The likelihood-ratio test, standard errors and stability."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from attrs import evolve, frozen

import mixsel
from mixsel.analysis import ratio, resampling
from mixsel.analysis.sampling_units import SamplingUnits
from mixsel.io.tables import read_table
from mixsel.model import Summary
from mixsel.toolkit.batches import MixtureBatch, SampleBatch, fit_batch
from mixsel_plugins.gaussian import Normal
from support import EXAMPLES, build_run, make_blobs, raises_code

LABELS = np.arange(200) % 2
ROWS = np.random.default_rng(0).normal(size=(200, 2)) + 8 * LABELS[:, None]


def run_bootstrap(result, n, **options):
    return result.bootstrap(n, **options).extras["selected_bootstrap"]


@pytest.mark.parametrize(
    "family",
    [
        *("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV", "VEV", "t-EEE"),
        {"use": "t-VVV", "shrink": True},
        {"use": "t-VEI", "nu": 5},
        {"use": "VVI", "noise": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_batch_reaches_same_maximum_as_fitter(family, missing_rate):
    rng = np.random.default_rng(0)
    rows = make_blobs(k=2, d=3, separation=5)[0] + 0.4 * rng.standard_t(3, (300, 3))
    rows[:, 2] = rows[:, 2].round()
    weights = rng.integers(1, 4, 300)
    rows[rng.random(rows.shape) < missing_rate] = np.nan
    data, ctx = build_run(rows, weights=weights, families=[family])
    start = ctx.part("initialiser", "kmeans")(data, ctx.families[0], 2, ctx)
    step = ctx.part("fitter", "em", tolerance=1e-11)(data, start, ctx)
    fits = fit_batch(
        MixtureBatch.from_mixtures([start]), SampleBatch.from_dataset(data), 1000, 1e-8
    )
    assert fits.log_likelihoods[0] == pytest.approx(step.log_likelihood, abs=1e-4)
    assert np.allclose(fits.get_mixture(0)["covariances"], step.mixture.moments()[1], atol=1e-4)


@pytest.mark.parametrize("procedure", ["em", "kmeans"])
def test_errors_of_separated_clusters_match_formulas(procedure):
    """The clusters are equal in size, so that k-means' labels switch from resample to resample."""
    options = {"search.starts": 1, "scale": "standard"}
    result = mixsel.select(ROWS * [1, 5] + 1e6, procedure, k=2, options=options)
    errors = run_bootstrap(result, 400, test=False)
    variances = result.covariances.diagonal(axis1=1, axis2=2)
    assert np.allclose(errors["weights"]["error"], np.sqrt(0.25 / 200), rtol=0.12)
    assert np.allclose(errors["means"]["error"], np.sqrt(variances / 100), rtol=0.12)
    squares = (ROWS * [1, 5] + 1e6 - result.means[result.labels]) ** 2
    expected = [squares[result.labels == j].std(axis=0) / 10 for j in range(2)]
    assert np.allclose(errors["variances"]["error"], expected, rtol=0.12)
    widths = np.subtract(errors["means"]["high"], errors["means"]["low"])
    assert np.allclose(widths, 3.92 * np.sqrt(variances / 100), rtol=0.2)
    assert min(errors["stability"]) > 0.99


def test_halves_of_one_cluster_are_unstable():
    jaccards = run_bootstrap(mixsel.select(ROWS, "kmeans", k=3), 60, test=False)["stability"]
    assert jaccards[0] > max(jaccards[1:])
    assert max(jaccards[1:]) < 0.7


def test_statistic_matches_path_and_retains_true_k():
    result = mixsel.select(ROWS, "em", k=range(1, 4), bootstrap=99)
    two, three = result.extras["selected_bootstrap"]["tests"]
    gain = result.path[1].log_likelihood - result.path[0].log_likelihood
    assert (two["statistic"], two["p"]) == (pytest.approx(2 * gain), 0.01)
    assert three["p"] > 0.05
    assert result.fit_table()["BLRT p"] == [None, 0.01, three["p"]]


def test_fixed_k_fits_null_model_off_path():
    fixed, swept = (
        run_bootstrap(mixsel.select(ROWS, "em", k=k), 19)["tests"] for k in (2, range(1, 3))
    )
    assert fixed[0]["statistic"] == pytest.approx(swept[0]["statistic"])


def test_p_values_are_uniform_under_null():
    rng = np.random.default_rng(0)
    results = (mixsel.select(rng.normal(size=(60, 2)), "em", k=1, seed=seed) for seed in range(80))
    p = np.array([run_bootstrap(result, 19)["tests"][0]["p"] for result in results])
    assert p.mean() == pytest.approx(0.525, abs=0.09)
    assert np.mean(p <= 0.05) <= 0.125


def test_replicates_have_data_grid_and_missing_pattern(monkeypatch):
    rng = np.random.default_rng(0)
    recorded_samples = []
    rows = rng.normal(3, 1, (200, 3)).round()
    rows[:50, 1] = np.nan
    monkeypatch.setattr(
        ratio,
        "_compute_statistics",
        lambda _, samples, *rest: recorded_samples.append(samples) or np.ones(len(samples)),
    )
    result = mixsel.select(rows, "em", k=1)
    result.bootstrap(19)
    drawn = result.data.preparation.restore(recorded_samples[-1].rows[0])
    assert np.isnan(drawn).sum(axis=0).tolist() == [0, 50, 0]
    assert np.allclose(drawn[:, 0], drawn[:, 0].round())


def test_weights_equal_repeats_for_any_thread_count():
    counts = np.arange(200) % 3 + 1
    weighted = run_bootstrap(mixsel.select(ROWS, "em", k=2, weights=counts), 40)
    assert weighted == run_bootstrap(
        mixsel.select(ROWS.repeat(counts, axis=0), "em", k=2), 40, threads=1
    )


def test_resample_weight_equals_dataset_weight():
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    data = build_run(ROWS, weights=weights)[0]
    table = read_table(ROWS, weights=weights / weights.sum())
    assert SamplingUnits.from_dataset(data, table).weights.sum() == pytest.approx(data.n)


def test_survey_weights_are_resampled_with_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    weights = rng.lognormal(0, 0.8, 300)
    result = mixsel.select(x, "em", k=1, weights=weights)
    linearised = np.sqrt(np.sum((weights * (x - result.means[0])) ** 2)) / weights.sum()
    errors = run_bootstrap(result, 400, test=False)
    assert errors["means"]["error"][0][0] == pytest.approx(linearised, rel=0.12)
    plain, weighted = (
        run_bootstrap(fit, 99)["tests"][0] for fit in (mixsel.select(x, "em", k=1), result)
    )
    # On the effective sample size, the weights do not inflate the statistic.
    assert weighted["critical"] == pytest.approx(plain["critical"], rel=0.4)


def test_stability_is_per_cluster_for_grouped_components():
    crosses = np.vstack(
        [
            ROWS[LABELS == 0] * 0.3,
            np.random.default_rng(0).normal(size=(300, 2))
            * np.repeat([[4, 0.3], [0.3, 4]], 150, axis=0)
            + 30,
        ]
    )
    result = mixsel.select(crosses, "lpa", k=range(1, 4), options={"grouping": "ridgeline"})
    tables = result.bootstrap(19, test=False).bootstrap_tables()
    assert tables["stability"]["Jaccard"] == [1, 1]
    assert list(dict.fromkeys(tables["errors"]["cluster"])) == ["0.1", "0.2", "1"]


def test_bootstrap_is_saved_and_reports_progress(tmp_path):
    calls = []
    result = mixsel.select(ROWS, "em", k=2).bootstrap(19, progress=lambda *call: calls.append(call))
    result.save(tmp_path / "result.json")
    loaded = mixsel.load(tmp_path / "result.json")
    assert loaded.extras["selected_bootstrap"] == result.extras["selected_bootstrap"]
    assert "Likelihood-ratio tests" in loaded.report()
    assert len({task for task, done, total in calls if done == total}) == 3
    with raises_code("bootstrap.no_rows"):
        loaded.bootstrap()


def test_failed_refits_are_counted(monkeypatch):
    result = mixsel.select(ROWS[:8], "em", k=2).bootstrap(40)
    refitted = result.extras["selected_bootstrap"]["refitted"]
    assert 1 < refitted < 40
    assert f"({40 - refitted} more could not be fitted)" in result.bootstrap_tables()["errors"].note
    monkeypatch.setattr(resampling, "refit_resamples", lambda *_: [])
    assert "No resample" in result.bootstrap(19).report()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"bootstrap": 5}, "arguments.integer_out_of_range"),
        (
            {
                "bootstrap": 19,
                "weights": np.full(200, 1e5),
                "options": {"duplicates": "independent"},
            },
            "sampling.too_many_units",
        ),
        ({"bootstrap": True}, "arguments.integer_out_of_range"),
    ],
)
def test_invalid_arguments_raise(options, code):
    with raises_code(code):
        mixsel.select(ROWS, "em", k=1, **options)


@pytest.mark.parametrize("statistic", [37.5, 38.5])
def test_critical_value_agrees_with_p(statistic):
    null = SimpleNamespace(k=1)
    test = ratio.summarise_test(ratio.Comparison(null, statistic), np.arange(1.0, 40))
    assert test["critical"] == pytest.approx(38)
    assert (test["p"] <= 0.05) == (statistic > 38)


@frozen(kw_only=True)
class FixedCovariances(Normal):
    def maximise(self, mixture, sizes, statistics, data):
        fitted = super().maximise(mixture, sizes, statistics, data)
        return evolve(fitted, parameters={**mixture.parameters, "means": fitted["means"]})


@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_batch_of_resamples_matches_separate_fits(missing_rate):
    rng = np.random.default_rng(0)
    rows = make_blobs(k=2, d=3)[0]
    rows[:, 1:][rng.random((len(rows), 2)) < missing_rate] = np.nan
    data, ctx = build_run(rows)
    start = ctx.part("initialiser", "kmeans")(data, ctx.families[0], 2, ctx)
    weights = rng.poisson(1.0, (3, data.n_distinct)).astype(float)
    samples = evolve(SampleBatch.from_dataset(data), weights=weights)
    fits = fit_batch(MixtureBatch.from_mixtures([start] * 3), samples, 100, 1e-8)
    fitter = ctx.part("fitter", "em", tolerance=1e-11)
    expected = [fitter(samples.build_dataset(i), start, ctx).log_likelihood for i in range(3)]
    np.testing.assert_allclose(fits.log_likelihoods, expected, atol=1e-5)


def test_stability_searches_stop_early_only_for_stable_clusters():
    for k, expected in ((2, 20), (3, 50)):
        result = mixsel.select(ROWS, "em", k=k, options={"search.starts": 1, "families": ["EII"]})
        assert run_bootstrap(result, 60, test=False)["searched"] == expected


def test_batch_calls_overridden_m_step():
    data = build_run(ROWS)[0]
    covariances = np.array([np.eye(2)] * 2)
    start = FixedCovariances().from_moments(np.full(2, 0.5), np.eye(2), covariances)
    fits = fit_batch(MixtureBatch.from_mixtures([start]), SampleBatch.from_dataset(data), 5, 0.0)
    assert np.isfinite(fits.log_likelihoods[0])
    np.testing.assert_array_equal(fits.parameters["covariances"][0], covariances)


def test_t_and_noise_parameters_are_saved():
    options = {"families": [{"use": "t-VVV", "noise": True}]}
    result = mixsel.select(ROWS, "em", k=2, options=options).bootstrap(19, test=False)
    assert list(result.extras["selected_bootstrap"]) == [
        *("replicates", "family", "tests", "level", "refitted", "weights", "means", "covariances"),
        *("noise", "scatters", "nu", "variances", "searched", "stability", "dissolved"),
    ]
    assert set(result.bootstrap_tables()["errors"]["parameter"]) == {"weight", "mean", "variance"}


@pytest.mark.usefixtures("binary_plugin")
@pytest.mark.parametrize("missing_rate", [0, 0.05])
def test_bernoulli_errors_are_binomial(missing_rate):
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    rows = 1.0 * (rng.random((400, 12)) < np.where(labels, 0.85, 0.15)[:, None])
    rows[:, 0] = labels  # its probabilities are at their bounds
    rows[:, 1:][rng.random((400, 11)) < missing_rate] = np.nan
    result = mixsel.select(rows, "binary", k=2)
    intervals = run_bootstrap(result, 200, test=False)["probabilities"]
    p = result.parameters["probabilities"]
    np.testing.assert_allclose(intervals["estimate"], p)
    assert (intervals["low"] <= p).all()
    assert (p <= intervals["high"]).all()
    expected = np.sqrt(p * (1 - p) / (200 * (1 - missing_rate)))
    np.testing.assert_allclose(intervals["error"], expected, rtol=0.2, atol=1e-3)
    widths = np.subtract(intervals["high"], intervals["low"])
    np.testing.assert_allclose(widths, 3.92 * expected, rtol=0.3, atol=1e-3)
    result = result.bootstrap(19)
    tables = result.bootstrap_tables()
    assert tables["tests"]["p"][0] == 0.05
    assert tables["tests"]["statistic"][1] < 2 * tables["tests"]["5% point"][1]
    assert tables["errors"]["parameter"] == (["weight"] + ["probability"] * 12) * 2
    assert tables["errors"]["column"][1:13] == list(result.columns)


def test_poisson_rates_get_errors():
    poisson = runpy.run_path(EXAMPLES / "mixsel-counts/src/mixsel_counts/poisson.py")["Poisson"]()
    rows = np.random.default_rng(0).poisson(np.where(LABELS, 40, 4)[:, None], (200, 2))
    result = mixsel.select(rows, "em", k=2, options={"families": [poisson]})
    errors = run_bootstrap(result, 200, test=False)["rates"]["error"]
    np.testing.assert_allclose(errors, np.sqrt(result.parameters["rates"] / 100), rtol=0.25)
    assert "rate" in result.bootstrap(19).bootstrap_tables()["errors"]["parameter"]


@frozen(kw_only=True)
class DoubledMeans(Normal):
    """Its only summary is not among the values of `describe`."""

    def summarise_components(self, mixture, preparation):
        means = self.describe(mixture, preparation)["means"]
        return (Summary("doubles", 2 * means, (preparation.columns,)),)


def test_custom_summary_gets_intervals():
    result = mixsel.select(ROWS, "em", k=2, options={"families": [DoubledMeans()]})
    result = result.bootstrap(19, test=False)
    bootstrap = result.extras["selected_bootstrap"]
    assert np.allclose(bootstrap["doubles"]["low"], np.multiply(bootstrap["means"]["low"], 2))
    assert set(result.bootstrap_tables()["errors"]["parameter"]) == {"weight", "double"}


def test_batch_uses_log_prior_of_each_sample():
    data, ctx = build_run(ROWS)
    start = ctx.part("initialiser", "kmeans")(data, ctx.families[0], 2, ctx)
    block = evolve(data.rows(), log_prior=np.where(np.eye(2)[LABELS], 0, -np.inf))
    weights = np.random.default_rng(0).integers(3, size=(2, 200)).astype(float)
    samples = evolve(SampleBatch.from_dataset(data.holding(block)), weights=weights)
    fits = fit_batch(MixtureBatch.from_mixtures([start] * 2), samples, 10, 1e-6)
    for means, sample_weights in zip(fits.parameters["means"], weights, strict=True):
        expected = np.average(block.rows, axis=0, weights=sample_weights * LABELS)
        np.testing.assert_allclose(means[1], expected)


def test_transformed_mean_has_interval_around_sample_mean():
    values = np.random.default_rng(0).lognormal(2, 1, 2000)
    result = mixsel.select(values, "em", k=1, transform="log")
    errors = result.bootstrap(99, test=False).bootstrap_tables()["errors"]
    assert errors["parameter"] == ["weight", "mean", "variance"]
    assert errors["low"][1] < values.mean() < errors["high"][1]


def test_stability_is_low_if_partition_depends_on_seed():
    """Two components can divide a ring of clusters along any diameter, each a local maximum."""
    angles = 2 * np.pi * (np.arange(480) % 8) / 8
    rows = 20 * np.c_[np.cos(angles), np.sin(angles)]
    rows += np.random.default_rng(0).normal(size=rows.shape)
    result = mixsel.select(rows, "em", k=2, family="VVV")
    assert max(run_bootstrap(result, 40, test=False)["stability"]) < 0.75


def test_tests_start_at_two_and_survive_take(tmp_path):
    result = mixsel.select(make_blobs(7, 2, 210)[0], "em", k="5:8", family="EII", bootstrap=19)
    expected = result.bootstrap_tables()["tests"]
    assert expected["k"] == list(range(2, result.n_components + 2))
    result.save(tmp_path / "result.json")
    for taken in (result.take(5), mixsel.load(tmp_path / "result.json").take(5).take(6)):
        assert taken.bootstrap_tables().keys() == {"tests"}
        assert taken.bootstrap_tables()["tests"]["p"] == expected["p"]
        assert taken.fit_table()["BLRT p"] == result.fit_table()["BLRT p"]
        assert "Likelihood-ratio tests" in taken.report()


def test_product_family_lists_variances():
    rows = np.c_[ROWS, ROWS[::-1] ** 2]
    blocks = {"a": {"family": "VVV"}, "b": {"family": "VVV", "columns": ["x3", "x4"]}}
    result = mixsel.select(
        rows, "em", k=2, options={"families": [{"use": "product", "blocks": blocks}]}
    )
    errors = result.bootstrap(19, test=False).bootstrap_tables()["errors"]
    variances = errors.where(name == "a.variance" for name in errors["parameter"])
    assert variances["column"] == ["x1", "x2"] * 2
    expected = result.parameters["a.covariances"].diagonal(axis1=1, axis2=2)
    assert variances["estimate"] == pytest.approx(expected.ravel())
    assert not any("covariance" in name for name in errors["parameter"])
