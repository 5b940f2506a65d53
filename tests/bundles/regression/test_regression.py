"""Mixtures of regressions against flexmix, statsmodels and directly computed likelihoods."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy import stats
from scipy.special import logsumexp

import mixsel
from mixsel.cli.fit import fit as fit_command
from mixsel.report.methods import methods_paragraph
from mixsel.report.plots.figures import build_figure
from support import raises_code


def simulate_table(subject_count=60, seed=0):
    """Two classes of subjects, with 1 to 6 visits at unequal times."""
    rng = np.random.default_rng(seed)
    subjects = np.arange(subject_count).repeat(1 + np.arange(subject_count) % 6)
    n = len(subjects)
    classes = (rng.random(subject_count) < 0.4)[subjects]
    t = rng.uniform(1, 5, n)
    intercepts, slopes = rng.normal(size=(2, subject_count))[:, subjects]
    return pl.DataFrame(
        {
            "id": subjects,
            "t": t,
            "group": rng.choice(["a", "b", "c"], n),
            "body mass": rng.normal(size=n),
            "y": 10
            + np.where(classes, 4, -1) * t
            + intercepts
            + slopes * t / 2
            + rng.normal(size=n),
            "count": rng.poisson(t),
            "successes": rng.binomial(8, t / 6),
            "answer": np.where(rng.random(n) < t / 6, "yes", "no"),
            "truth": classes.astype(int),
            "w": 1 + subjects % 2,
        }
    )


TABLE = simulate_table()


def fit_table(formula, table=TABLE, procedure="regression", k=1, **options):
    return mixsel.select(table, procedure, formula=formula, k=k, threads=1, **options)


def get_errors(result):
    return np.array(result.get_analysis("coefficient-errors")["standard_errors"], dtype=float)


@pytest.fixture(scope="module")
def growth():
    return fit_table("y ~ t", procedure="trajectories", k="1:3", subject="id")


@pytest.mark.parametrize(
    ("name", "formula", "options", "log_likelihood", "parameter_count", "coefficients"),
    [
        ("npreg", "yn ~ x + x2", {"k": 2}, -642.5452, 9, [14.7179, 9.8458, -0.9683]),
        (
            "npreg",
            "yp ~ x",
            {"k": 2, "response_family": "poisson"},
            -440.6403,
            5,
            [1.8643, -0.1619],
        ),
        (
            "npreg",
            "yn ~ x + x2",
            {"k": 2, "subject": "id2"},
            -561.5651,
            9,
            [14.639, 9.8812, -0.9737],
        ),
        (
            "chick_weight",
            "weight ~ Time + I(Time^2)",
            {"k": 3, "subject": "Chick"},
            -2549.6411,
            14,
            [35.9893, 6.9053, 0.055],
        ),
    ],
)
def test_fit_matches_flexmix(name, formula, options, log_likelihood, parameter_count, coefficients):
    path = Path(os.environ.get("MIXSEL_DATA", ""), "latent-class", f"{name}.csv")
    if not path.exists():
        pytest.skip("MIXSEL_DATA is not set")
    result = fit_table(formula, path, **options)
    assert -1e-3 < result.log_likelihood - log_likelihood < 0.02
    assert result.n_parameters == parameter_count
    assert np.abs(result.coefficients - coefficients).max(axis=1).min() < 0.01


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ t * group + `body mass`", "gaussian"),
        ("count ~ group + offset(log(t))", "poisson"),
        ("cbind(successes, 8 - successes) ~ I(t^2)", "binomial"),
        ("answer ~ I(t**2)", "binomial"),
    ],
)
def test_one_component_matches_statsmodels_glm(formula, family):
    api = pytest.importorskip("statsmodels.api")
    t = TABLE["t"].to_numpy()
    ones = np.ones(len(t))
    b, c = (1.0 * (TABLE["group"] == level).to_numpy() for level in "bc")
    successes = TABLE["successes"].to_numpy()
    response, columns = {
        "y": (TABLE["y"], [ones, t, b, c, TABLE["body mass"], t * b, t * c]),
        "count": (TABLE["count"], [ones, b, c]),
        "cbind(successes,": (np.column_stack([successes, 8 - successes]), [ones, t**2]),
        "answer": (1.0 * (TABLE["answer"] == "yes").to_numpy(), [ones, t**2]),
    }[formula.split()[0]]
    expected = api.GLM(
        np.asarray(response),
        np.column_stack(columns),
        getattr(api.families, family.title())(),
        offset=np.log(t) * (family == "poisson"),
    ).fit()
    result = fit_table(formula, response_family=family)
    correction = np.sqrt(expected.df_resid / len(t)) if family == "gaussian" else 1
    assert result.log_likelihood == pytest.approx(expected.llf, abs=1e-6)
    np.testing.assert_allclose(result.coefficients[0], expected.params, atol=1e-5)
    np.testing.assert_allclose(get_errors(result)[0], expected.bse * correction, rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("family", "count"), [("random-intercept", 1), ("random-slope", 2)])
def test_one_class_growth_model_matches_statsmodels(family, count):
    api = pytest.importorskip("statsmodels.api")
    design = np.column_stack([np.ones(len(TABLE)), TABLE["t"]])
    model = api.MixedLM(TABLE["y"].to_numpy(), design, TABLE["id"].to_numpy(), design[:, :count])
    expected = model.fit(reml=False)
    result = fit_table("y ~ t", procedure="trajectories", subject="id", family=family)
    assert result.log_likelihood == pytest.approx(expected.llf, abs=1e-3)
    np.testing.assert_allclose(result.coefficients[0], expected.fe_params, atol=1e-3)
    np.testing.assert_allclose(get_errors(result)[0], expected.bse_fe, rtol=0.01)
    np.testing.assert_allclose(
        result.parameters["random_covariance"][0], expected.cov_re, atol=0.05
    )


def test_growth_mixture_has_the_multivariate_normal_likelihood(growth):
    assert (growth.n_clusters, growth.family, growth.n_parameters) == (2, "random-slope", 9)
    parameters = growth.parameters
    total = 0
    for rows in TABLE.partition_by("id"):
        design = np.column_stack([np.ones(len(rows)), rows["t"]])
        covariance = design @ parameters["random_covariance"][0] @ design.T
        covariance += parameters["residual_sd"][0] ** 2 * np.eye(len(rows))
        residuals = rows["y"].to_numpy() - growth.coefficients @ design.T
        densities = stats.multivariate_normal(cov=covariance).logpdf(residuals)
        total += logsumexp(densities, b=growth.weights)
    assert growth.log_likelihood == pytest.approx(total)
    assert growth.criteria["bic"] == pytest.approx(-2 * total + 9 * np.log(60))
    assert growth.log_density(TABLE).sum() == pytest.approx(total)
    assert np.mean(growth.labels == TABLE["truth"].to_numpy()) > 0.97
    assert (growth.data.rows_used, sum(growth.partition.sizes)) == (len(TABLE), 60)


def test_standard_errors_match_numerical_hessian():
    numdiff = pytest.importorskip("statsmodels.tools.numdiff")
    result = fit_table("y ~ t", k=2)
    t, y = TABLE.select("t", "y").to_numpy().T

    def compute_log_likelihood(vector):
        means = vector[[0, 2], None] + vector[[1, 3], None] * t
        densities = stats.norm.pdf(y, means, vector[4:6, None])
        return np.log([vector[6], 1 - vector[6]] @ densities).sum()

    vector = np.r_[result.coefficients.ravel(), result.parameters["residual_sd"], result.weights[0]]
    covariance = np.linalg.inv(-numdiff.approx_hess(vector, compute_log_likelihood))
    np.testing.assert_allclose(get_errors(result).ravel(), covariance.diagonal()[:4] ** 0.5, 1e-3)


def test_saved_result_predicts_new_subjects_with_training_constants(tmp_path):
    result = fit_table("y ~ poly(t, 2) + scale(body mass) + group", k=2, subject="id")
    result.save(tmp_path / "fit.json")
    loaded = mixsel.load(tmp_path / "fit.json")
    is_new = (TABLE["id"] < 9).to_numpy()
    new_rows = TABLE.filter(is_new).with_columns(id=pl.format("new {}", "id")).reverse()
    np.testing.assert_allclose(loaded.predict_proba(new_rows), result.probabilities[is_new][::-1])
    with pytest.warns(UserWarning, match="unseen"):
        assert set(loaded.predict(new_rows.with_columns(group=pl.lit("unseen")))) == {-1}
    np.testing.assert_allclose(get_errors(loaded), get_errors(result))
    assert "poly(t, 2)[2]" in loaded.report()


def test_formula_runs_no_code_when_given_or_loaded(growth, tmp_path):
    """formulaic evaluates the arguments of a stateful transform on the left of a `~`."""
    marker = tmp_path / "marker"
    expression = f"center(open('{marker.as_posix()}', 'w'))"
    for formula in (f"y ~ {expression}", f"{expression} ~ t"):
        with raises_code("regression.invalid_factor"):
            fit_table(formula)
    with raises_code("regression.invalid_response"):
        fit_table(f"y ~ '`' + {expression} ~ '`'")
    document = json.dumps(growth.to_dict()).replace("`t`", expression)
    (tmp_path / "fit.json").write_text(document)
    with raises_code("regression.invalid_factor"):
        mixsel.load(tmp_path / "fit.json").predict(TABLE)
    assert not marker.exists()


def test_saved_result_displaces_only_small_cluster(tmp_path):
    """Subject 5 is a cluster of its own, whose exact curve must not be shared."""
    table = TABLE.with_columns(y=pl.col("y") + 100 * (pl.col("id") == 5))
    result = fit_table("y ~ t", table, "trajectories", 3, subject="id", family="LCGA")
    assert result.partition.sizes[2] == 1
    result.save(tmp_path / "fit.json")
    loaded = mixsel.load(tmp_path / "fit.json")
    shifts = (loaded.coefficients - result.coefficients) @ [[1, 1], [1, 5]]
    distances = np.abs(shifts).max(axis=1) / result.parameters["residual_sd"]
    assert distances[:2].max() < 0.1 < distances[2]
    np.testing.assert_array_equal(
        loaded.parameters["residual_sd"], result.parameters["residual_sd"]
    )
    np.testing.assert_array_equal(get_errors(loaded), get_errors(result))
    np.testing.assert_array_equal(loaded.predict(table), result.labels)


def test_design_based_errors_match_clustered_sandwich():
    result = fit_table("y ~ t", sampling_weights="w", psu="id")
    design = np.column_stack([np.ones(len(TABLE)), TABLE["t"]])
    weighted = design.T * TABLE["w"].to_numpy()
    scores = weighted * (TABLE["y"].to_numpy() - design @ result.coefficients[0])
    totals = [np.bincount(TABLE["id"], row) for row in np.linalg.solve(weighted @ design, scores)]
    expected = np.linalg.norm(totals, axis=1) * np.sqrt(60 / 59)
    np.testing.assert_allclose(get_errors(result)[0], expected, rtol=1e-3)


@pytest.mark.parametrize("method", ["three-step", "one-step"])
def test_value_in_one_row_applies_to_subject(method):
    table = TABLE.with_columns(pl.col("body mass").first().over("id"), z=pl.col("id") % 7 / 2)
    sparse = table.with_columns(
        pl.when(pl.col("id").is_first_distinct()).then(pl.col("body mass", "z"))
    )
    options = {"covariates": "z", "outcomes": "body mass", "covariate_method": method}
    expected, result = (
        fit_table("y ~ t", t, k=2, subject="id", **options) for t in (table, sparse)
    )
    assert result.data.rows_used == len(TABLE)
    assert result.outcome_means["estimate"] == expected.outcome_means["estimate"]
    assert result.covariate_effects["estimate"] == expected.covariate_effects["estimate"]


def test_incomplete_rows_are_counted_and_unlabelled():
    is_missing = pl.int_range(pl.len()) < 2
    table = TABLE.with_columns(y=pl.when(~is_missing).then("y"))
    result = fit_table("y ~ t", table, k=2, subject="id")
    fields = {note.code: note.fields for note in result.notes}
    assert fields["formula.incomplete_rows"] == {"count": 2, "columns": ["y"]}
    assert fields["formula.excluded_subjects"] == {"count": 1}
    assert np.flatnonzero(result.labels < 0).tolist() == [0, 1]
    expected = fit_table("y ~ t", TABLE[2:], k=2, subject="id")
    assert result.log_likelihood == pytest.approx(expected.log_likelihood)


def test_weight_counts_as_repeated_subject():
    copies = TABLE.filter(pl.col("w") == 2).with_columns(id=pl.col("id") + 1000)
    expected = fit_table("y ~ t", pl.concat([TABLE, copies]), k=2, subject="id")
    result = fit_table("y ~ t", k=2, subject="id", weights="w")
    assert result.criteria["bic"] == pytest.approx(expected.criteria["bic"])


def test_separation_names_its_term():
    table = TABLE.with_columns(answer=(pl.col("answer") == "yes") & (pl.col("group") != "c"))
    result = fit_table("answer ~ t + group", table, response_family="binomial")
    (note,) = (note for note in result.notes if note.code == "regression.separation")
    assert note.fields["terms"] == ["group[c]"]
    assert np.isnan(get_errors(result)[0]).tolist() == [False, False, False, True]


def test_large_random_intercept_is_not_separation():
    table = TABLE.with_columns(y=pl.col("y") + 1000 * (pl.col("id") % 7))
    result = fit_table("y ~ t", table, "trajectories", subject="id", family="random-intercept")
    assert not result.notes
    assert get_errors(result)[0, 0] == pytest.approx(2000 / np.sqrt(60), rel=0.05)


def test_tied_responses_make_no_collapsed_component():
    result = fit_table("count ~ t", k="1:4")
    steps = [step for step in result.path if step.ok]
    assert min(result.take(step=step).parameters["residual_sd"].min() for step in steps) > 0.1


@pytest.mark.parametrize(
    ("formula", "options", "code"),
    [
        ("y ~ t + I(2 * t + 1)", {}, "regression.collinear_terms"),
        ("y ~ t + I(id < 1)", {}, "regression.single_row_term"),
        ("y ~ log(t - 2)", {}, "regression.not_finite"),
        ("y ~ t | id", {}, "regression.grouping_in_formula"),
        ("y ~ t +", {}, "regression.invalid_formula"),
        ("y ~ I(group * 2)", {}, "regression.not_numeric"),
        ("y ~ absent", {}, "reader.unknown_column"),
        ("y ~ t", {"response_family": "poisson"}, "regression.invalid_poisson"),
        ("group ~ t", {"response_family": "binomial"}, "regression.not_binary"),
        ("y ~ t", {"procedure": "trajectories"}, "regression.needs_subject"),
        ("y ~ t", {"subject": "id", "weights": "count"}, "regression.varying_weights"),
        ("y ~ t", {"procedure": "em"}, "formula.unsupported"),
        (None, {}, "formula.required"),
    ],
)
def test_invalid_model_names_its_cause(formula, options, code):
    with raises_code(code):
        fit_table(formula, **options)


def test_bootstrap_resamples_whole_subjects():
    """Resampled rows would give the far smaller model-based error of independent rows."""
    result = fit_table("y ~ 1", subject="id").bootstrap(99, test=False, threads=1)
    influences = (TABLE["y"].to_numpy() - result.coefficients[0]) / len(TABLE)
    expected = np.linalg.norm(np.bincount(TABLE["id"], influences))
    error = result.extras["selected_bootstrap"]["coefficients"]["error"][0][0]
    assert error == pytest.approx(expected, rel=0.2)
    assert error > 1.5 * get_errors(result)[0, 0]


def test_figure_has_mean_curves_over_subjects(growth):
    ax = build_figure(growth, "clusters").axes[0]
    for line, (intercept, slope) in zip(ax.lines, growth.coefficients, strict=True):
        np.testing.assert_allclose(line.get_ydata(), intercept + slope * line.get_xdata())
    assert len(ax.collections[-1].get_paths()) == 60
    assert "210 observations of 60 subjects" in methods_paragraph(growth)


def test_command_line_passes_formula_options(tmp_path):
    TABLE.write_csv(tmp_path / "long.csv")
    options = ["-p", "trajectories", "--formula", "count ~ t", "--subject", "id", "-k", "1"]
    arguments = [str(tmp_path / "long.csv"), *options, "--response-family", "poisson", "--json"]
    selected = json.loads(CliRunner().invoke(fit_command, arguments).stdout)["selected"]
    assert (selected["family"], selected["terms"]) == ("LCGA", ["Intercept", "t"])
