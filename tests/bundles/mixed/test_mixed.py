"""The procedure `mixed` on simulated tables whose classes are known."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import mixsel
from support import get_note_fields

LETTERS = np.array(list("abcdefghijkl"))
PATTERNS = np.array([[1] * 9, [0] * 9, [1, 0] * 4 + [0]])


def build_frame(codes, **numbers):
    return pl.DataFrame({f"q{j}": LETTERS[column] for j, column in enumerate(codes.T)} | numbers)


def draw_items(rng, labels, error=0.12):
    return PATTERNS[labels] ^ (rng.random((len(labels), PATTERNS.shape[1])) < error)


@pytest.fixture(scope="module")
def table():
    """Three classes in nine items, a skewed amount and a length; q9 and `noise` are irrelevant."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 300, p=[0.5, 0.3, 0.2])
    length = 50 + 8 * labels + rng.normal(size=300)
    length[::20] = np.nan
    frame = build_frame(
        np.column_stack([draw_items(rng, labels), rng.integers(3, size=300)]),
        amount=rng.exponential(10.0**labels) * (rng.random(300) < 0.7),
        length=length,
        noise=rng.lognormal(size=300),
    )
    return frame, labels


@pytest.fixture(scope="module")
def result(table):
    return mixsel.select(table[0], "mixed")


def test_classes_and_relevant_columns_are_recovered(table, result):
    assert adjusted_rand_score(table[1], result.labels) > 0.97
    assert [name for name, score in result.column_relevance.items() if not score] == ["q9", "noise"]
    assert result.separation == "separated"


def test_auto_delegates_a_largely_categorical_table(table, result):
    delegated = mixsel.select(table[0])
    assert get_note_fields(delegated, "engine.delegated")["delegate"] == "mixed"
    np.testing.assert_array_equal(delegated.labels, result.labels)


def test_parameters_are_the_shares_and_means_of_the_clusters(table, result):
    frame = table[0].fill_nan(None).with_columns(cluster=result.labels)
    expected = frame.group_by("cluster").agg((pl.col("q9") == "b").mean(), pl.mean("length"))
    expected = expected.sort("cluster")
    probabilities = result.parameters["item_probabilities"]["q9"]
    np.testing.assert_allclose(probabilities[:, 1], expected["q9"], atol=0.02)
    means = result.means[:, result.columns.index("length")]
    np.testing.assert_allclose(means, expected["length"], atol=0.05)


def test_missing_length_is_imputed_from_the_class(table, result):
    imputed = np.asarray(result.impute(table[0]))[::20, result.columns.index("length")]
    assert np.median(np.abs(imputed - (50 + 8 * table[1][::20]))) < 0.5


def test_log_likelihood_is_that_of_the_reported_model(table, result):
    assert result.log_likelihood == pytest.approx(result.log_density(table[0]).sum())


def test_saved_result_predicts_and_reports(table, result, tmp_path):
    result.save(tmp_path / "result.json")
    loaded = mixsel.load(tmp_path / "result.json")
    np.testing.assert_array_equal(loaded.predict(table[0]), result.labels)
    assert "category shares and means" in str(loaded.report())


def test_streamed_rows_give_the_same_partition(table, result, tmp_path):
    table[0].write_csv(tmp_path / "rows.csv")
    streamed = mixsel.select(tmp_path / "rows.csv", "mixed", stream=True)
    assert streamed.partition.sizes == result.partition.sizes


def test_frequency_weights_equal_repeated_rows():
    rng = np.random.default_rng(1)
    frame = build_frame(draw_items(rng, rng.integers(2, size=200)))
    repeated = mixsel.select(frame, "mixed")
    weighted = mixsel.select(frame.group_by(frame.columns).len(), "mixed", weights="len")
    assert weighted.n_clusters == repeated.n_clusters == 2
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood)


def test_sample_of_rows_is_searched_and_all_rows_are_fitted(table):
    result = mixsel.select(table[0], "mixed", options={"search.rows": 150})
    assert adjusted_rand_score(table[1], result.labels) > 0.97


def draw_independent_columns(rng, n):
    inflated = rng.exponential(size=n) * (rng.random(n) < 0.3)
    return build_frame(rng.integers(3, size=(n, 4)), x=rng.lognormal(size=n), y=inflated)


def draw_correlated_ratings(rng, n):
    traits = rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, 6))
    return pl.DataFrame(1 + np.digitize(traits, [-2, -1, 0, 1]))


def draw_cities(rng, n, error=0.05):
    cities = rng.integers(12, size=n)
    countries = np.where(rng.random(n) < error, rng.integers(3, size=n), cities // 4)
    return build_frame(np.column_stack([cities, countries, rng.integers(2, size=(n, 2))]))


def draw_age_groups(rng, n):
    ages = rng.integers(18, 80, n)
    codes = np.column_stack([np.digitize(ages, [30, 45, 60]), rng.integers(3, size=(n, 2))])
    return build_frame(codes, age=ages)


@pytest.mark.parametrize(
    "draw", [draw_independent_columns, draw_correlated_ratings, draw_cities, draw_age_groups]
)
def test_one_population_is_one_cluster(draw):
    assert mixsel.select(draw(np.random.default_rng(2), 400), "mixed").n_clusters == 1


def test_fixed_k_divides_one_population_and_says_so():
    result = mixsel.select(draw_independent_columns(np.random.default_rng(2), 150), "mixed", k=2)
    assert min(result.partition.sizes) > 0
    assert (result.separation, result.confidence) == ("none", "low")


@pytest.mark.parametrize("error", [0, 0.08])
def test_restated_column_does_not_split_classes(error):
    rng = np.random.default_rng(3)
    labels = rng.integers(2, size=400)
    locations = draw_cities(rng, 400, error).select(city="q0", country="q1")
    result = mixsel.select(build_frame(draw_items(rng, labels)).hstack(locations), "mixed")
    assert adjusted_rand_score(labels, result.labels) > 0.95
    if not error:
        assert get_note_fields(result, "mixed.restated") == {"columns": ["country (from city)"]}


def test_one_bimodal_measurement_with_skewed_modes_is_two_clusters():
    rng = np.random.default_rng(4)
    labels = rng.integers(2, size=600)
    frame = build_frame(rng.integers(3, size=(600, 3)), x=12 * labels + rng.gamma(2, size=600))
    assert adjusted_rand_score(labels, mixsel.select(frame, "mixed").labels) > 0.97


def test_sex_does_not_split_penguin_species(shared_data):
    result = mixsel.select(shared_data / "real/penguins_mixed.csv.gz", "mixed", truth="label")
    assert result.agreement.adjusted_rand > 0.9
    assert result.column_relevance["sex"] == 0


def test_mean_of_a_transformed_column_is_in_its_units(table, tmp_path):
    frame, labels = table
    spend = np.random.default_rng(5).lognormal(3.0 * labels)
    frame = frame.with_columns(spend=spend).drop("amount", "noise")
    result = mixsel.select(frame, "mixed", transform={"spend": "log"})
    result.save(tmp_path / "result.json")
    means = mixsel.load(tmp_path / "result.json").means[:, -1]
    expected = [spend[result.labels == cluster].mean() for cluster in range(3)]
    np.testing.assert_allclose(means, expected, rtol=0.2)  # the medians are 40% lower


def draw_trait_items(rng, labels):
    """Twelve items. Their logits differ by 3 between classes, and by 1.5 per SD of a trait."""
    shifts = np.outer(labels - 0.5, np.resize([3, -3], 12))
    logits = shifts + 1.5 * rng.normal(size=(len(labels), 1))
    return build_frame((rng.logistic(size=logits.shape) < logits).astype(int))


def test_trait_within_classes_adds_no_class(tmp_path):
    rng = np.random.default_rng(6)
    labels = rng.integers(2, size=500)
    frame = draw_trait_items(rng, labels)
    result = mixsel.select(frame, "mixed")
    assert adjusted_rand_score(labels, result.labels) > 0.85
    log_odds_ratios = np.diff(list(result.mixture.family.slopes.values()))
    assert abs(log_odds_ratios.mean()) == pytest.approx(1.5, abs=0.25)
    result.save(tmp_path / "result.json")
    np.testing.assert_array_equal(
        mixsel.load(tmp_path / "result.json").predict(frame), result.labels
    )


def test_levels_of_one_trait_are_noted():
    result = mixsel.select(draw_trait_items(np.random.default_rng(7), np.zeros(400)), "mixed")
    assert get_note_fields(result, "mixed.explained_by_trait") == {}
    assert result.confidence != "high"


@pytest.mark.parametrize("numbers", [[], ["length"]])
def test_compare_gives_each_procedure_the_categories(table, numbers):
    frame = table[0].select("^q.$", *numbers)
    comparison = mixsel.compare(frame, ["auto", "mixed"], k=2)
    for result in comparison.results.values():
        assert result.columns == tuple(frame.columns) == comparison.table.columns


def draw_dummies(levels, name):
    return pl.DataFrame({name: LETTERS[levels]}).to_dummies()


def test_independent_dummy_coded_variables_are_one_cluster():
    levels = np.random.default_rng(8).integers(4, size=(2, 300))
    frame = draw_dummies(levels[0], "x").hstack(draw_dummies(levels[1], "y")[:, 1:])
    result = mixsel.select(frame)
    assert result.n_clusters == 1
    assert get_note_fields(result, "mixed.dummy_coded") == {"columns": ["x_a to x_d", "y_b to y_d"]}


def test_dummy_coding_gives_the_model_of_the_variable(tmp_path):
    rng = np.random.default_rng(9)
    labels = rng.integers(2, size=200)
    items = build_frame(draw_items(rng, labels)[:, :4])
    levels = labels + rng.integers(2, size=200)
    expected = mixsel.select(items.with_columns(x=LETTERS[levels]))
    frame = items.hstack(draw_dummies(levels, "x"))
    mixsel.select(frame).save(tmp_path / "result.json")
    result = mixsel.load(tmp_path / "result.json")
    np.testing.assert_array_equal(result.predict(frame), expected.labels)
    assert result.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.5)
    np.testing.assert_allclose(
        result.item_probabilities["x_c"][:, 1], expected.item_probabilities["x"][:, 2], atol=0.01
    )
    assert result.column_relevance["x_c"] > 0
    assert (result.sample(50)[0][:, 4:].sum(axis=1) == 1).all()
