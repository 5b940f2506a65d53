"""Degenerate, discretised and contaminated data under default settings."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import mixsel
from support import get_note_fields, make_blobs, raises_code

ROWS, LABELS = make_blobs(3, 3, 330, seed=1)
IS_KEPT = np.arange(330) >= 60 * LABELS  # unequal sizes
ROWS = ROWS[IS_KEPT]
LABELS = LABELS[IS_KEPT]
SEEDS = range(3)


@pytest.fixture(scope="module")
def baseline():
    result = mixsel.select(ROWS)
    assert adjusted_rand_score(LABELS, result.labels) == 1
    return result


def assert_recovered(result, labels, min_adjusted_rand=0.95):
    is_labelled = labels >= 0
    assert result.n_clusters == labels.max() + 1
    assert adjusted_rand_score(labels[is_labelled], result.labels[is_labelled]) >= min_adjusted_rand


def has_note(result, code):
    return get_note_fields(result, code) is not None


@pytest.mark.parametrize("factor", [1e-4, 1e-12, 1e12, 1e150, [1, 1e6, 1]])
def test_result_is_scale_invariant(baseline, factor):
    result = mixsel.select(ROWS * factor)
    np.testing.assert_array_equal(result.labels, baseline.labels)
    np.testing.assert_allclose(result.means, baseline.means * factor, rtol=1e-6)
    jacobian = len(ROWS) * np.log(np.ones(3) * factor).sum()
    assert result.log_likelihood + jacobian == pytest.approx(baseline.log_likelihood)


@pytest.mark.parametrize(("factor", "size"), [(1e160, "large"), (1e-200, "small")])
def test_unscaled_extreme_units_are_rejected(factor, size):
    with raises_code(f"preprocessing.values_too_{size}", column="x1"):
        mixsel.select(ROWS * factor, "kmeans")


@pytest.mark.filterwarnings("error")
def test_float32_max_value_is_outlier():
    result = mixsel.select(np.vstack([ROWS, [3.4e38, 0, 0]]))
    assert_recovered(result, np.append(LABELS, -1), 1)
    assert result.outliers[-1]


@pytest.mark.parametrize(("offset", "dtype"), [(1e9, np.float64), (1e4, np.float32)])
def test_offset_only_shifts_means(baseline, offset, dtype):
    result = mixsel.select((ROWS + offset).astype(dtype))
    np.testing.assert_array_equal(result.labels, baseline.labels)
    np.testing.assert_allclose(result.means - offset, baseline.means, atol=1e-3)
    np.testing.assert_allclose(result.covariances, baseline.covariances, atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_clusters_are_invariant_to_order_scale_and_offset(seed):
    rng = np.random.default_rng(seed)
    rows = make_blobs(rng.integers(2, 6), 3, 250, separation=3.5, seed=seed)[0]
    order = rng.permutation(250)
    columns = rng.permutation(3)
    transformed = (rows * 10.0 ** rng.uniform(-6, 6, 3))[order][:, columns]
    first = mixsel.select(rows)
    second = mixsel.select(transformed + 100 * transformed.std(axis=0))
    np.testing.assert_array_equal(second.labels, first.labels[order])


@pytest.mark.parametrize("seed", range(4))
def test_integer_weights_equal_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    rows = make_blobs(3, 2, 200, separation=5, seed=seed)[0]
    weights = rng.integers(0, 4, 200)
    weighted = mixsel.select(rows, weights=weights)
    repeated = mixsel.select(rows.repeat(weights, 0))
    assert weighted.criteria == repeated.criteria
    np.testing.assert_array_equal(weighted.labels.repeat(weights), repeated.labels)


@pytest.mark.parametrize("total", [1, 100 / 7, 5e7 / 3])
def test_fractional_weights_are_rescaled(total):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(ROWS))
    result = mixsel.select(ROWS, weights=weights * total / weights.sum())
    assert_recovered(result, LABELS, 1)
    assert result.criteria == pytest.approx(
        mixsel.select(ROWS, weights=weights / weights.mean()).criteria
    )
    assert has_note(result, "preprocessing.sampling_weights")


@pytest.mark.parametrize(
    ("weight", "code"), [(-1, "reader.invalid_weight"), (np.nan, "reader.missing_weight")]
)
def test_invalid_weight_is_rejected(weight, code):
    with raises_code(code):
        mixsel.select(ROWS, weights=np.r_[weight, np.ones(len(ROWS) - 1)])


def quantise_items(latent, cuts=(-1.5, -0.5, 0.5, 1.5)):
    return 1.0 + np.digitize(latent, cuts)


@pytest.mark.parametrize("seed", SEEDS)
def test_five_point_items(seed):
    rng = np.random.default_rng(seed)
    assert mixsel.select(quantise_items(rng.normal(size=(400, 4)))).n_clusters == 1
    labels = np.arange(400) % 3
    profiles = np.array([[-1.2, -1.2, -1.2, -1.2], [1.2, 1.2, -1.2, -1.2], [1.2, 1.2, 1.2, 1.2]])
    result = mixsel.select(quantise_items(profiles[labels] + 0.6 * rng.normal(size=(400, 4))))
    assert_recovered(result, labels, 0.9)
    assert has_note(result, "preprocessing.rounded")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("n", "d"), [(400, 5), (2500, 5), (400, 12)])
def test_skewed_correlated_items_with_ceilings_are_one_cluster(n, d, seed):
    rng = np.random.default_rng(seed)
    latent = 0.65 * rng.normal(size=(n, 1)) + 0.76 * rng.normal(size=(n, d))
    cuts = stats.norm.ppf([0.03, 0.09, 0.16, 0.36, 0.68])
    assert mixsel.select(quantise_items(latent + rng.uniform(-0.3, 0.3, d), cuts)).n_clusters == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_zero_inflated_population_is_one_cluster(seed):
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(0, 0.7, 900)
    visits = rng.poisson(1.2 * activity)
    spend = (visits * rng.lognormal(3, 0.5, 900)).round(2)
    assert 0.28 < (spend == 0).mean() < 0.4
    assert mixsel.select(np.c_[spend, visits]).n_clusters == 1
    assert (
        mixsel.select(np.c_[rng.lognormal(3, 1, 900), rng.lognormal(1, 0.8, 900)]).n_clusters == 1
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_zero_inflated_segments_are_recovered(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(900) % 3
    visits = rng.poisson(np.array([0.05, 9, 35])[labels])
    spend = np.where(visits > 0, rng.lognormal(np.array([2, 4.5, 6.3])[labels], 0.3), 0).round(2)
    assert_recovered(mixsel.select(np.c_[spend, visits]), labels, 0.9)


def test_no_component_collapses_on_one_bin(shared_data):
    result = mixsel.select(shared_data / "pearson_crabs.csv")
    assert result.n_clusters <= 2
    assert np.sqrt(result.covariances).min() > 0.004


@pytest.mark.parametrize("seed", SEEDS)
def test_binned_measurements(seed):
    rng = np.random.default_rng(seed)
    assert mixsel.select(rng.normal(size=3000).round(0)).n_clusters == 1
    labels = np.arange(2000) % 2
    assert_recovered(mixsel.select((3 * rng.normal(6 * labels)).round(0)), labels)


def test_constant_and_redundant_columns_are_excluded(baseline):
    result = mixsel.select(np.c_[ROWS.sum(axis=1), ROWS, np.full(len(ROWS), 7.0)])
    reasons = result.data.set_aside
    codes = {column: reason.code for column, reason in reasons.items()}
    assert codes == {"x1": "preprocessing.redundant", "x5": "preprocessing.constant"}
    assert list(reasons["x1"].fields["columns"]) == ["x2", "x3", "x4"]
    np.testing.assert_array_equal(result.labels, baseline.labels)


def test_large_offset_excludes_no_column():
    assert not mixsel.select(ROWS + 1e13).data.set_aside


def test_nearly_constant_column():
    result = mixsel.select(np.c_[ROWS, np.arange(len(ROWS)) == 5])
    assert_recovered(result, LABELS, 1)
    assert any("x4" in note for note in result.notes) or "x4" in result.data.set_aside


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("share", [0.08, 0.2])
def test_point_mass_at_ceiling(share, seed):
    rows, labels = make_blobs(3, 2, 900, separation=9, seed=seed)
    rows[:, 0] = np.minimum(rows[:, 0], np.quantile(rows[:, 0], 1 - share))
    result = mixsel.select(rows)
    assert_recovered(result, labels)
    assert get_note_fields(result, "preprocessing.point_mass")["column"] == "x1"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("k", [2, 5])
def test_long_parallel_clusters(k, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(150 * k) % k
    rows = np.c_[rng.normal(0, 40, len(labels)), rng.normal(7 * labels)] @ [[1, 1], [-1, 1]]
    assert_recovered(mixsel.select(rows), labels)


@pytest.mark.parametrize("seed", SEEDS)
def test_overlapping_clusters_converge(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(2000, 2)) + np.outer(np.arange(2000) % 4 == 0, [2.2, 2.2])
    result = mixsel.select(rows)
    assert (result.n_clusters, result.selected.converged) == (2, True)
    np.testing.assert_allclose(result.weights, [0.75, 0.25], atol=0.03)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("count", "scale"), [(1, 1e9), (3, 100), (8, 1e4), (15, 40)])
def test_distant_outliers_are_flagged_and_form_no_cluster(count, scale, seed):
    outliers = np.random.default_rng(seed).normal(0, scale, (count, 3))
    result = mixsel.select(np.r_[ROWS, outliers])
    assert_recovered(result, np.r_[LABELS, [-1] * count], 0.99)
    assert result.outliers[len(ROWS) :].mean() > 0.9
    assert result.outliers[: len(ROWS)].mean() < 0.02
    assert result.labels.min() == 0


def test_four_close_outliers_form_no_cluster():
    assert_recovered(mixsel.select(np.r_[ROWS, 60 + ROWS[:4] / 20]), np.r_[LABELS, [-1] * 4], 1)


@pytest.mark.parametrize("procedure", ["auto", "em", "kmeans"])
def test_fewer_distinct_rows_than_k(procedure):
    rows = np.array([[0.0, 0], [5, 1], [1, 9]]).repeat(30, axis=0)
    result = mixsel.select(rows, procedure, k=range(1, 9))
    assert max(step.n_components for step in result.path) <= 3
    assert min(result.partition.sizes) > 0
    assert get_note_fields(result, "engine.k_capped")["limit"] == 3
    assert mixsel.select(rows, procedure, k=3).partition.sizes == (30, 30, 30)
    with raises_code("engine.k_exceeds_rows", k=5, count=3):
        mixsel.select(rows, procedure, k=5)


@pytest.mark.parametrize("seed", SEEDS)
def test_more_columns_than_rows(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(45) % 3
    rows = rng.normal(size=(45, 80)) + 1.5 * rng.normal(size=(3, 80))[labels]
    for width, code in ((80, "preprocessing.reduced"), (63, "engine.families_failed")):
        result = mixsel.select(rows[:, :width])
        assert_recovered(result, labels, 1)
        assert has_note(result, code)
    assert mixsel.select(rng.normal(size=(45, 80))).n_clusters == 1


def test_list_input():
    rows, labels = make_blobs(3, 1, 300)
    result = mixsel.select(rows[:, 0].tolist())
    assert_recovered(result, labels)
    assert not {"t-EEE", "t-VVV"} & {step.family for step in result.path}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "distribution", ["normal", "uniform", "exponential", "laplace", "standard_cauchy"]
)
def test_one_population_is_one_cluster(distribution, seed):
    result = mixsel.select(getattr(np.random.default_rng(seed), distribution)(size=(500, seed + 1)))
    assert result.n_clusters == 1
    assert result.outliers.mean() < (0.25 if distribution == "standard_cauchy" else 0.06)


@pytest.mark.parametrize("n", [2, 3, 5, 9, 20])
def test_tiny_table_is_one_cluster(n):
    assert mixsel.select(np.random.default_rng(n).normal(size=(n, 2))).n_clusters == 1


def test_open_range_stops_at_largest_k():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 2)) @ rng.normal(size=(2, 12)) + 0.01 * rng.normal(
        size=(1500, 12)
    )
    result = mixsel.select(rows, "em", options={"families": "EEI", "search.largest": 16})
    assert result.n_components == 16
    assert has_note(result, "engine.criterion_still_falling")


def test_open_range_grows_and_upper_bound_is_noted():
    rng = np.random.default_rng(0)
    labels = np.arange(36 * 40) % 36
    rows = 8 * np.c_[labels // 6, labels % 6] + rng.normal(size=(len(labels), 2))
    assert_recovered(mixsel.select(rows), labels)
    assert has_note(mixsel.select(ROWS, k=range(1, 4)), "engine.k_at_upper_bound")


@pytest.mark.parametrize("seed", SEEDS)
def test_missing_values(seed):
    rows, labels = make_blobs(3, 4, 450, separation=10, seed=seed)
    rows[np.random.default_rng(seed).random(rows.shape) < 0.15] = np.nan
    rows[7] = np.nan
    labels[7] = -1
    result = mixsel.select(rows)
    assert_recovered(result, labels, 0.93)
    assert result.labels[7] == -1
    assert result.data.rows_used == (~np.isnan(rows).all(axis=1)).sum()
    one_population = np.random.default_rng(seed).normal(size=(400, 3))
    assert mixsel.select(np.where(np.isnan(rows[:400, :3]), np.nan, one_population)).n_clusters == 1


@pytest.mark.parametrize(
    ("rows", "code", "fields"),
    [
        (np.r_[ROWS, [[0, np.inf, 0]]], "reader.infinite", {"column": "x2"}),
        (ROWS[:0], "reader.no_rows", {}),
        (ROWS[:1], "preprocessing.too_few_rows", {"count": 1}),
        (np.ones((9, 2)), "preprocessing.no_columns", {}),
        (np.array([["a", "b"], ["c", "d"]]), "reader.no_indicators", {}),
    ],
)
def test_unusable_table_error_names_cause(rows, code, fields):
    with raises_code(code, **fields) as caught:
        mixsel.select(rows)
    if code == "reader.infinite":
        assert str(len(rows)) in caught.value.fields["location"]


def test_failed_candidate_has_reason_and_search_continues():
    result = mixsel.select(make_blobs(2, 3, 30, separation=15)[0], "em", k=range(1, 11))
    failed = [step for step in result.path if step.status != "ok"]
    assert failed
    assert all(step.reason for step in failed)
    assert [step.n_components for step in result.path if step.family == "VVV"] == [*range(1, 11)]


@pytest.mark.parametrize("k", [1, 2, 3, 7])
def test_fixed_k_is_exact(k):
    result = mixsel.select(ROWS, k=k)
    assert result.n_components == result.n_clusters == len(set(result.labels)) == k
    assert has_note(result, "engine.pairs_not_distinct") == (k > 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_clusters_differing_in_scale(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(600) % 2
    noise = rng.normal(size=(600, 5))
    assert_recovered(mixsel.select(noise * (1 + 4 * labels[:, None])), labels, 0.85)
    assert_recovered(
        mixsel.select(noise * (1 + 3 * labels[:, None]) + np.outer(labels, [8, 0, 0, 0, 0])),
        labels,
        0.85,
    )
