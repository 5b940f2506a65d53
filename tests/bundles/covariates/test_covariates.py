"""Covariates, outcomes, survey designs, known labels and fixed parameters."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy import optimize, stats
from scipy.special import expit

import mixsel
from mixsel.analysis.sampling_units import SamplingUnits
from mixsel.cli.fit import fit
from mixsel.report.methods import methods_paragraph
from mixsel_plugins.covariates import influence
from support import get_note_fields, raises_code

PROFILES = np.array([[0, 0, 0, 0], [1, 1, 1, 1], [1, 1, -1, -1]])


def make_survey(n=600, seed=0, separation=1.35):
    """The frame, and each row's true class."""
    rng = np.random.default_rng(seed)
    age = rng.normal(40, 10, n)
    is_male = rng.random(n) < 0.5
    logits = np.column_stack([0 * age, 0.05 * (age - 56) + 0.5 * is_male, -0.08 * (age - 25)])
    classes = (logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    items = separation * PROFILES[classes] + rng.normal(size=(n, 4))
    columns = {f"q{j + 1}": values for j, values in enumerate(items.T)} | {
        "age": age,
        "sex": np.where(is_male, "male", "female"),
        "income": 10 + classes + rng.normal(size=n),
        "smoker": np.where(rng.random(n) < 0.2 + 0.2 * classes, "yes", "no"),
        "region": np.arange(n) % 5,
        "school": np.arange(n) % 40,
        "weight": rng.uniform(0.5, 3, n),
    }
    return pl.DataFrame(columns), classes


def fit_profiles(frame, k=3, **keywords):
    defaults = {"family": "VVI", "columns": "q*", "options": {"search.starts": 10}, "threads": 1}
    return mixsel.select(frame, "lpa", k=k, **defaults | keywords)


FRAME, CLASSES = make_survey()
RELATED = {"covariates": "age,sex", "outcomes": ["income", "smok*"]}
DESIGN = {"sampling_weights": "weight", "strata": "region", "psu": "school"}


def mask_cells(frame, name, mask):
    return frame.with_columns(pl.when(pl.Series(~mask)).then(pl.col(name)).alias(name))


@pytest.fixture(scope="module")
def three_step():
    return fit_profiles(FRAME, **RELATED)


# Agreement with other programs


def test_three_step_estimates_match_stepmix(three_step):
    """StepMix 3.0.0 with modal assignment, and the ML and BCH corrections."""
    effects = three_step.covariate_effects
    assert list(effects.columns) == ["cluster", "term", "estimate", "standard_error", "p_value"]
    assert effects["cluster"] == [1, 1, 1, 2, 2, 2]
    assert effects["term"] == ["Intercept", "age", "sex[male]"] * 2
    expected = [-3.1596, 0.055599, 0.596529, 2.806575, -0.09441, -0.457216]
    assert effects["estimate"] == pytest.approx(expected, rel=1e-3)
    means = three_step.outcome_means
    assert list(means.columns) == ["outcome", "cluster", "estimate", "standard_error"]
    assert means["outcome"][::3] == ["income", "smoker[no]", "smoker[yes]"]
    assert means["estimate"][:3] == pytest.approx([10.073293, 10.988241, 12.082699], abs=3e-4)
    assert means["estimate"][6:] == pytest.approx([0.1932, 0.420559, 0.624496], abs=3e-4)


def test_one_step_fit_matches_stepmix(tmp_path):
    result = fit_profiles(FRAME, covariates="age,sex", covariate_method="one-step")
    assert result.log_likelihood == pytest.approx(-3811.40043, abs=1e-3)
    assert result.n_parameters == 24 + 6
    expected = [-3.332425, 0.062002, 0.671456, 2.819666, -0.09203, -0.476971]
    assert result.covariate_effects["estimate"] == pytest.approx(expected, rel=1e-3)
    result.save(tmp_path / "result.json")
    loaded = mixsel.load(tmp_path / "result.json")
    assert np.allclose(loaded.predict_proba(FRAME), result.probabilities)
    densities = stats.multivariate_normal
    joint = [
        weight * densities(mean, covariance).pdf(FRAME[:, :4])
        for weight, mean, covariance in zip(
            result.weights, result.means, result.covariances, strict=True
        )
    ]
    assert np.allclose(loaded.predict_proba(FRAME[:, :4]), (joint / np.sum(joint, axis=0)).T)


def test_one_step_fit_matches_polca(shared_data):
    path = shared_data / "latent-class" / "election.csv"
    result = mixsel.select(path, "lca", k=3, covariates="PARTY", covariate_method="one-step")
    assert result.log_likelihood == pytest.approx(-20609.2728, abs=0.01)
    assert (result.n_parameters, result.data.rows_used, result.data.rows) == (112, 1760, 1785)
    assert result.covariate_effects["estimate"][1::2] == pytest.approx([0.7796, -0.6018], abs=2e-3)
    assert get_note_fields(result, "structural.missing_covariates")["count"] == 25


LONELY = FRAME.with_columns(region=pl.when(pl.col("school") == 7).then(9).otherwise("region"))


@pytest.mark.parametrize(
    ("frame", "design", "expected"),
    [
        (FRAME, DESIGN, [0.05965555, 0.05212929, 0.02171671]),
        (FRAME, {}, [0.05487336, 0.05664440, 0.02117469]),
        (FRAME, {"strata": FRAME["region"]}, [0.05491605, 0.05668303, 0.02110938]),
        (LONELY, DESIGN, [0.05996074, 0.05232091, 0.02177196]),
    ],
)
def test_one_class_errors_match_svymean(frame, design, expected):
    """R's survey 4.4.8, with survey.lonely.psu = "adjust"."""
    design = {"sampling_weights": "weight", **design}
    result = fit_profiles(frame, 1, outcomes="income,smoker", **design)
    for name, values in (
        ("estimate", [0.72665075, 10.75258558, 0.64488756]),
        ("standard_error", expected),
    ):
        actual = [result.parameter_errors[name][1], *result.outcome_means[name][:2]]
        assert actual == pytest.approx(values, rel=1e-5)
    lonely = {"column": "region", "strata": ["9"]} if frame is LONELY else None
    assert get_note_fields(result, "sampling.single_unit_strata") == lonely


def test_units_without_outcome_stay_in_design():
    frame = mask_cells(FRAME, "income", FRAME["school"].to_numpy() < 3)
    result = fit_profiles(frame, 1, outcomes="income", **DESIGN)
    assert result.outcome_means["standard_error"] == pytest.approx([0.04850982], rel=1e-6)
    assert get_note_fields(result, "covariates.missing_outcome")["count"] == 45


@pytest.mark.parametrize("max_cells", [influence.MAX_SCORE_CELLS, 15 * 100])
def test_errors_match_stacked_estimating_equations(monkeypatch, max_cells):
    """The sandwich of all three steps at once, by numerical derivatives in explicit parameters."""
    monkeypatch.setattr(influence, "MAX_SCORE_CELLS", max_cells)
    rng = np.random.default_rng(1)
    z = rng.normal(size=600)
    classes = rng.random(600) < expit(z - 0.7)
    x = 3.2 * classes + rng.normal(size=600)
    y = classes + rng.normal(size=600)
    frame = {"q": x, "z": z, "y": y, "unit": np.arange(600)}
    result = fit_profiles(frame, 2, covariates="z", outcomes="y", psu="unit")
    labels = np.eye(2)[result.labels]

    def compute_equations(theta):
        means, deviations, errors, slopes, outcomes = theta[1:].reshape(5, 2)
        scores = (x[:, None] - means) / deviations
        joint = [1 - theta[0], theta[0]] * stats.norm.pdf(scores) / deviations
        posteriors = joint / joint.sum(axis=1, keepdims=True)
        matrix = np.column_stack([1 - errors, errors])
        prior = expit(slopes[0] + slopes[1] * z)
        joint = np.column_stack([1 - prior, prior]) * (labels @ matrix.T)
        residuals = joint[:, 1] / joint.sum(axis=1) - prior
        columns = [posteriors[:, 1] - theta[0], posteriors * scores, posteriors * (scores**2 - 1)]
        columns += [posteriors * (labels[:, 1:] - errors), residuals, residuals * z]
        return np.column_stack([*columns, labels @ np.linalg.inv(matrix) * (y[:, None] - outcomes)])

    def sum_equations(theta):
        return compute_equations(theta).sum(axis=0)

    start = [result.weights[1], *result.means[:, 0], 1, 1, 0.1, 0.9, 0, 1, 0, 1]
    theta = optimize.fsolve(sum_equations, start)
    jacobian = optimize.approx_fprime(theta, sum_equations)
    expected = np.linalg.norm(np.linalg.solve(jacobian, compute_equations(theta).T), axis=1)
    expected *= (600 / 599) ** 0.5
    tables = result.parameter_errors, result.covariate_effects, result.outcome_means
    estimates, errors = (
        [*tables[0][name][1:4], *tables[1][name], *tables[2][name]]
        for name in ("estimate", "standard_error")
    )
    indices = [0, 1, 2, 7, 8, 9, 10]
    assert (np.abs(estimates - theta[indices]) < 0.05 * expected[indices]).all()
    assert errors == pytest.approx(expected[indices], rel=0.005)


def test_wald_tests_match_statsmodels_on_separated_clusters():
    """MNLogit and OLS of statsmodels 0.15.0 with HC0 errors, which lack the factor n / (n - 1)."""
    result = fit_profiles(make_survey(separation=9)[0], covariates="age", outcomes="income")
    effects = result.covariate_effects
    assert effects["estimate"] == pytest.approx([-2.65591648, 0.05326389, 2.62046656, -0.09276507])
    errors = np.array([0.48218241, 0.01112189, 0.50725687, 0.01378958])
    assert effects["standard_error"] == pytest.approx(errors * (600 / 599) ** 0.5)
    expected = np.array([365.62885, 106.9655, 354.48397, 111.21614]) * 599 / 600
    tests = result.outcome_tests
    assert tests["statistic"] == pytest.approx(expected)
    assert tests["df"] == [2, 1, 1, 1]
    assert tests["p_value"][1] == pytest.approx(stats.f.sf(expected[1], 1, 599), rel=1e-4, abs=0)


# Invariances


def test_three_step_leaves_classes_unchanged(three_step):
    plain = fit_profiles(FRAME)
    assert np.array_equal(plain.probabilities, three_step.probabilities)
    with raises_code("structural.not_requested", option="--covariates"):
        _ = plain.covariate_effects


def test_unclustered_table_has_same_correction(three_step):
    table = fit_profiles(FRAME).unclustered()
    index = table["column"].index("income")
    means = [table[f"cluster {j}"][index] for j in range(3)]
    assert means == pytest.approx(three_step.outcome_means["estimate"][:3])


def test_frequency_weights_equal_repeated_rows():
    counts = 1 + np.arange(600) % 3
    options = {"duplicates": "independent", "search.starts": 10}
    weighted = fit_profiles(FRAME, weights=counts, options=options, **RELATED)
    repeated = fit_profiles(FRAME[np.arange(600).repeat(counts)], options=options, **RELATED)
    for name in ("covariate_effects", "outcome_means"):
        expected = getattr(repeated, name)["standard_error"]
        assert getattr(weighted, name)["standard_error"] == pytest.approx(expected, rel=1e-3)


def test_effects_follow_units_of_covariate(three_step):
    frame = FRAME.with_columns(age=1e9 + 1e4 * pl.col("age"))
    effects = fit_profiles(frame, covariates="age,sex").covariate_effects
    for name in ("estimate", "standard_error"):
        assert 1e4 * effects[name][1] == pytest.approx(three_step.covariate_effects[name][1])


def test_bootstrap_resamples_units_within_strata():
    result = fit_profiles(FRAME, 1, **DESIGN)
    units = SamplingUnits.from_dataset(result.dataset, result.table)
    weights = units.resample_weights(4000, np.random.default_rng(0))
    values = result.data.preparation.restore(result.dataset.rows().rows)[:, 0]
    assert (weights @ values / weights.sum(axis=1)).std() == pytest.approx(0.05965555, rel=0.04)


# Degenerate inputs


@pytest.mark.parametrize("method", ["three-step", "one-step"])
def test_degenerate_covariates_are_named(method):
    frame, classes = make_survey(separation=4)
    frame = frame.with_columns(
        months=12 * pl.col("age"),
        constant=1,
        exposed=pl.Series((classes != 2) & (np.arange(600) % 2 == 0)).cast(int),
    )
    frame = mask_cells(frame, "age", np.arange(600) < 20)
    result = fit_profiles(frame, covariates="age,months,constant,exposed", covariate_method=method)
    assert get_note_fields(result, "covariates.collinear") == {"term": "months", "others": ["age"]}
    assert get_note_fields(result, "covariates.constant") == {"column": "constant"}
    assert get_note_fields(result, "covariates.selected_separation") == {"terms": ["exposed"]}
    area = "covariates" if method == "three-step" else "structural"
    assert get_note_fields(result, f"{area}.missing_covariates")["count"] == 20
    assert [value is None for value in result.covariate_effects["estimate"]] == [False] * 5 + [True]
    assert "separation" in result.report()


def test_complete_separation_leaves_no_estimate():
    frame, classes = make_survey(separation=4)
    frame = frame.with_columns(score=pl.Series(classes + np.arange(600) / 700))
    result = fit_profiles(frame, covariates="score")
    assert result.covariate_effects["estimate"] == [None] * 4


def test_small_groups_are_not_disclosed():
    frame, classes = make_survey(separation=9)
    frame = mask_cells(frame, "income", (classes == 2) & (np.cumsum(classes == 2) > 2))
    frame = frame.with_columns(smoker=frame["smoker"].clone().scatter([0], "cigars"))
    result = fit_profiles(frame, outcomes="income,smoker")
    assert [value is None for value in result.outcome_means["estimate"][:3]] == [False, False, True]
    assert "cigars" not in json.dumps(result.to_dict())


@pytest.mark.parametrize(
    ("keywords", "code"),
    [
        ({"covariates": "agee"}, "reader.unknown_column"),
        ({"covariates": "name"}, "covariates.too_many_levels"),
        ({"covariates": "age", "covariate_method": "two"}, "structural.invalid_choice"),
        ({"covariate_method": "one-step"}, "structural.no_covariates"),
        ({"covariates": "age", "stream": True}, "structural.needs_rows"),
        ({"strata": "school", "psu": "school"}, "sampling.no_degrees_of_freedom"),
        ({"psu": "s*l,region"}, "structural.several_columns"),
        ({"strata": [None] + ["a"] * 599}, "sampling.missing_design"),
        ({"known": "region"}, "covariates.k_below_known"),
        ({"known": [-1] * 600}, "covariates.no_labels"),
        ({"fix": "means"}, "structural.fix_needs_start"),
    ],
)
def test_invalid_request_names_cause(tmp_path, keywords, code):
    frame = FRAME.with_columns(name=pl.format("person {}", pl.int_range(600)))
    frame.write_csv(tmp_path / "survey.csv")
    with raises_code(code):
        fit_profiles(tmp_path / "survey.csv", 2, **keywords)


# Known labels, fixed parameters and cluster numbers


def test_known_labels_hold_and_further_class_is_found(tmp_path):
    is_labelled = (np.arange(600) % 5 == 0) & (CLASSES < 2)
    frame = FRAME.with_columns(
        kind=pl.Series(np.where(is_labelled, np.array([*"abc"])[CLASSES], ""))
    )
    result = fit_profiles(frame, "2:4", known="kind")
    assert result.known_classes["label"] == ["a", "b", None]
    assert np.array_equal(result.probabilities[is_labelled], np.eye(3)[CLASSES[is_labelled]])
    densities = [
        stats.multivariate_normal(*moments).pdf(FRAME[:, :4])
        for moments in zip(result.means, result.covariances, strict=True)
    ]
    joint = np.transpose(densities) * result.weights
    likelihoods = np.where(is_labelled, joint[np.arange(600), CLASSES], joint.sum(axis=1))
    assert result.log_likelihood == pytest.approx(np.log(likelihoods).sum())
    result.save(tmp_path / "result.json")
    assert np.array_equal(mixsel.load(tmp_path / "result.json").predict(frame), result.labels)


def test_auto_keeps_overlapping_known_classes_under_their_numbers():
    rng = np.random.default_rng(0)
    classes = (rng.random(300) < 0.7).astype(int)
    known = np.where(np.arange(300) % 2, classes, -1)
    result = mixsel.select(rng.normal(size=(300, 2)) + classes[:, None], known=known, threads=1)
    assert (result.n_clusters, result.separation) == (2, "overlapping")
    assert "confidence.smallest_k" not in [note.code for note in result.assessment.caveats]
    assert np.array_equal(result.labels[known >= 0], known[known >= 0])


@pytest.fixture(scope="module")
def next_month():
    """Rows in which the earlier result's smallest class is the largest."""
    frame, classes = make_survey(1200, seed=1)
    return frame.filter((classes == 2) | (np.arange(1200) % 4 == 0))


def test_start_keeps_cluster_numbers_and_names(three_step, next_month, tmp_path):
    three_step.with_names("low,high,mixed").save(tmp_path / "earlier.json")
    result = fit_profiles(next_month, None, start=tmp_path / "earlier.json")
    assert np.argmax(result.partition.sizes) == 2
    assert np.abs(result.means - three_step.means).max() < 0.7
    assert result.names == ["low", "high", "mixed"]
    assert np.bincount(result.labels).tolist() == list(result.partition.sizes)


def test_start_matches_levels_by_label():
    """The level "a" is absent from the later rows, so their level indices differ."""
    rng = np.random.default_rng(0)
    classes = (np.arange(300) >= 200).astype(int)
    items = np.array([*"bc"])[classes[:, None] ^ (rng.random((300, 5)) < 0.1)]
    items[:10] = "a"
    frame = pl.DataFrame(items, orient="row")
    earlier = mixsel.select(frame, "lca", k=2, threads=1)
    later = mixsel.select(frame[160:], "lca", start=earlier, threads=1)
    assert np.mean(later.labels == classes[160:]) > 0.95


def test_search_without_initialiser_keeps_cluster_numbers(three_step, next_month):
    result = mixsel.select(next_month, "agglomerative", columns="q*", start=three_step, threads=1)
    distances = np.linalg.norm(result.means[:, None] - three_step.means, axis=2)
    assert distances.argmin(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("fix", "parameter_count"),
    [("weights", 24), ("means", 14), ("covariances", 14), ("components", 2)],
)
def test_fixed_parameters_hold_and_others_are_maximal(three_step, next_month, fix, parameter_count):
    result = fit_profiles(next_month, None, start=three_step, fix=fix)
    assert result.n_parameters == parameter_count
    rows = next_month[:, :4].to_numpy()
    posteriors = result.probabilities
    shares = posteriors / posteriors.sum(axis=0)
    variances = np.einsum("nk,nkd->kd", shares, (rows[:, None] - result.means) ** 2)
    stationary = {
        "weights": posteriors.mean(axis=0),
        "means": shares.T @ rows,
        "covariances": variances[:, :, None] * np.eye(4),
    }
    for name, expected in stationary.items():
        if name == fix or (fix == "components" and name != "weights"):
            assert np.allclose(getattr(result, name), getattr(three_step, name))
        else:
            assert np.allclose(getattr(result, name), expected, atol=2e-3)


# Outputs


def test_command_reports_and_saves_tables(tmp_path):
    FRAME.write_csv(tmp_path / "survey.csv")
    arguments = "-p lpa -k 2:3 --family VVI --columns q* --covariates age,sex --outcomes income"
    arguments += " --sampling-weights weight --strata region --psu school --names a,b,c --save"
    paths = str(tmp_path / "result.json"), str(tmp_path / "survey.csv")
    output = CliRunner().invoke(fit, [*arguments.split(), *paths], catch_exceptions=False).output
    loaded = mixsel.load(paths[0])
    assert f"{np.exp(loaded.covariate_effects['estimate'][1]):.2f}" in output
    assert "a vs b" in output
    assert loaded.outcome_means["cluster"] == ["a", "b", "c"]
    document = json.loads((tmp_path / "result.json").read_text())
    assert document["selected"]["outcome_means"]["estimate"] == loaded.outcome_means["estimate"]
    assert "40 primary sampling units" in methods_paragraph(loaded)
    assert len(loaded.predict(FRAME.with_columns(sex=pl.lit("other")))) == 600
    with raises_code("structural.not_saved"):
        _ = loaded.take(2).outcome_means


@pytest.mark.parametrize("method", ["three-step", "one-step"])
def test_subject_counts_once(method):
    """With separated trajectories, the effects are those of one row for each subject."""
    frame, classes = make_survey(150, separation=9)
    subjects = np.arange(150).repeat(3)
    noise = np.random.default_rng(2).normal(size=450)
    times = np.arange(450) % 3
    rows = {"id": subjects, "t": times, "y": 20.0 * classes[subjects] + times + noise}
    rows["age"] = frame["age"].to_numpy()[subjects]
    keywords = {"formula": "y ~ t", "subject": "id", "k": 3, "covariate_method": method}
    actual = mixsel.select(rows, "regression", covariates="age", **keywords).covariate_effects
    expected = fit_profiles(frame, covariates="age").covariate_effects
    for name in ("estimate", "standard_error"):
        assert actual[name] == pytest.approx(expected[name], rel=1e-3)
    with raises_code("covariates.varies_within_subject", column="t"):
        mixsel.select(rows, "regression", covariates="t", **keywords)


def test_take_estimates_other_step():
    taken = fit_profiles(FRAME, "2:3", **RELATED).take(2)
    expected = fit_profiles(FRAME, 2, **RELATED).covariate_effects["estimate"]
    assert taken.covariate_effects["estimate"] == pytest.approx(expected, abs=0.01)
