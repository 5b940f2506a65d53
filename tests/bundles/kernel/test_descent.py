"""The descent and the kernel initialiser."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from attrs import frozen
from scipy import stats
from sklearn.metrics import adjusted_rand_score as adjusted_rand

import mixsel
from mixsel.numerics import merging
from mixsel.plugin import MergeCriterion
from mixsel_plugins.kernel import Kernels, bandwidth
from support import build_run, get_note_fields, make_blobs, raises_code

ROWS, LABELS = make_blobs(3, 2, 150, 10)
COARSE = "search.phases.coarse."
FINAL = "search.phases.final."
FAST_OPTIONS = {COARSE + "until": 10}


def select_model(rows=ROWS, procedure="procedure-a", k=None, weights=None, **options):
    return mixsel.select(rows, procedure, k=k, weights=weights, options=FAST_OPTIONS | options)


def test_path_descends_from_29_and_changes_one_component_per_step():
    path = mixsel.select(ROWS, "procedure-a").path
    assert [step.n_components for step in path] == list(range(29, 0, -1))
    assert not path[0].origin.follows
    for parent, step in pairwise(path):
        origin = step.origin
        i, j = step.origin.components
        assert (origin.kind, origin.follows, origin.phase) == ("merge", True, "final")
        assert origin.measure_name == "measure2"
        assert 0 < origin.measure <= 1
        assert step.mixture.weights[i] == pytest.approx(parent.mixture.weights[[i, j]].sum())
        for name, values in parent.mixture.parameters.items():
            np.testing.assert_allclose(
                np.delete(values, [i, j], 0), np.delete(step.mixture[name], i, 0)
            )


def test_likelihood_matches_reported_model():
    result = select_model()
    model = [result.parameters[name] for name in ("weights", "means", "covariances")]
    density = sum(
        w * stats.multivariate_normal(m, s).pdf(ROWS) for w, m, s in zip(*model, strict=True)
    )
    assert result.log_likelihood == pytest.approx(np.log(density).sum())


@pytest.mark.parametrize("merge", ["measure1", "runnalls"])
@pytest.mark.parametrize("fitter", ["none", "l2e"])
def test_cached_costs_match_recomputed_costs(merge, fitter):
    options = {"merge": merge, "fitter": fitter, "move": "all"}
    data, ctx = build_run(ROWS[:25], "procedure-a", **{FINAL + k: v for k, v in options.items()})
    mixture = Kernels()(data, ctx.families[0], None, ctx)
    phase = ctx.procedure.search.phases["final"]
    for candidate in phase.iter_merges(data, mixture, ctx, "final"):
        pairs = merging.all_pairs(mixture.k)
        costs = phase.merge(mixture, pairs, merging.replacements(mixture, pairs))
        assert candidate.origin.components == tuple(pairs[costs.argmin()])
        mixture = candidate.mixture


def test_pairwise_criterion_evaluates_quadratic_pair_count():
    batch_sizes = []

    @frozen
    class MeanDistance(MergeCriterion):
        name = "gap"

        def __call__(self, mixture, pairs, replacements):
            batch_sizes.append(len(pairs))
            return np.linalg.norm(np.subtract(*mixture["means"][pairs.T]), axis=1)

    select_model(**{COARSE + "merge": MeanDistance()})
    assert len(ROWS) ** 2 / 2 < sum(batch_sizes) < len(ROWS) ** 2


def test_full_shortlist_is_never_worse():
    short, full = (
        select_model(
            k=7, **{COARSE + "until": 8, FINAL + "shortlist": size}
        ).selected.origin.measure
        for size in (1, "all")
    )
    assert short <= full


@pytest.mark.parametrize(("k", "expected"), [(2, [2]), ("2,5", [5, 4, 3, 2]), ("39:40", [40, 39])])
def test_requested_k_is_respected(k, expected):
    result = mixsel.select(ROWS, "procedure-b", k=k)
    assert [step.n_components for step in result.path] == expected
    assert {step.origin.phase for step in result.path} == {"final"}
    expected_fields = {"phase": "coarse", "k": 80} if expected[0] == 40 else None
    assert get_note_fields(result, "kernel.raised_boundary") == expected_fields


def test_k_above_start_is_rejected():
    with raises_code("kernel.k_above_start", count=20, k=25):
        select_model(k=25, **{"search.initialiser.most": 20})


def test_shared_structure_is_refitted_at_each_k():
    result = select_model(k="2:4", families=["EEE", "VVV"])
    shared = [step for step in result.path if step.family == "EEE"]
    assert [step.n_components for step in shared] == [4, 3, 2]
    assert (result.family, result.n_components) == ("EEE", 3)
    by_em = mixsel.select(ROWS, "em", k=3, options={"families": ["EEE"]})
    assert result.log_likelihood == pytest.approx(by_em.log_likelihood, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "code", "fields"),
    [
        ({"families": ["t-VVV"]}, "capability.needs_overlap", {"part": "measure1"}),
        (
            {"families": [{"use": "VVV", "noise": True}]},
            "capability.needs_overlap",
            {"family": "VVV+noise"},
        ),
        ({FINAL + "until": "auto"}, "kernel.automatic_last_phase", {"phase": "final"}),
        ({FINAL + "until": 40}, "kernel.phase_order", {"phase": "final", "until": 40}),
        ({FINAL + "shortlist": 0}, "config.out_of_range", {"relation": "at least", "bound": 1}),
        (
            {"search.initialiser.bandwidth": 0},
            "config.out_of_range",
            {"relation": "above", "bound": 0},
        ),
    ],
)
def test_invalid_procedure_is_rejected_before_reading(options, code, fields):
    with raises_code(code, **fields):
        mixsel.select("no-such-file.csv", "procedure-a", options=options)


def test_small_clusters_beside_large_ones_are_not_merged():
    centres = [[0, 0], [12, 12], [24, 0], [120, 0], [145, 25], [170, 0], [145, -25]]
    labels = np.repeat(range(7), [2000, 2000, 2000, 100, 100, 100, 100])
    scales = np.where(labels < 3, 1.5, 3.0)[:, None]
    rows = np.array(centres)[labels] + scales * np.random.default_rng(0).normal(size=(6400, 2))
    result = mixsel.select(rows, "procedure-a")
    is_small = labels >= 3
    assert adjusted_rand(labels[is_small], result.labels[is_small]) > 0.9
    assert adjusted_rand(labels, result.labels) > 0.9


def test_size_limits_are_enforced():
    with raises_code("kernel.too_many_components", limit=500):
        options = {COARSE + "merge": "measure2", "search.initialiser.most": 600}
        select_model(make_blobs(n=600)[0], **options)
    with raises_code("kernel.too_many_columns", limit=200):
        select_model(make_blobs(d=201, n=10)[0])


def test_t_family_descends_by_runnalls_and_em():
    options = {COARSE + "merge": "runnalls", FINAL + "merge": "runnalls", FINAL + "fitter": "em"}
    result = select_model(k="1:4", families=["t-VVV"], **options)
    assert (result.n_components, result.family) == (3, "t-VVV")


# Kernels


def test_one_kernel_per_row():
    data, ctx = build_run(ROWS)
    kernels = Kernels(bandwidth=0.3)(data, ctx.families[0], None, ctx)
    np.testing.assert_array_equal(kernels["means"], data.rows().rows)
    np.testing.assert_allclose(kernels["covariances"], [0.09 * np.eye(2)] * len(ROWS))


def test_summary_preserves_moments_and_is_noted():
    data, ctx = build_run(make_blobs(n=3000)[0])
    kernels = Kernels(bandwidth=0.1, most=100)(data, ctx.families[0], None, ctx)
    weights = kernels.weights
    means, covariances = kernels.moments()
    total = np.cov(means.T, aweights=weights, ddof=0) + np.tensordot(weights, covariances, 1)
    assert kernels.k == 100
    np.testing.assert_allclose(total, np.cov(data.rows().rows.T, ddof=0) + 0.01 * np.eye(2))
    assert get_note_fields(ctx, "kernel.summarised_rows") == {"count": 100}


def test_large_data_are_scored_on_all_rows():
    rows, labels = make_blobs(n=25_000)
    result = select_model(rows, k="2:4", **{"search.initialiser.most": 100})
    assert not result.selected.estimated
    assert result.log_likelihood == pytest.approx(result.log_density(rows).sum())
    assert adjusted_rand(result.labels, labels) > 0.99


def test_kernels_initialise_sweep():
    result = mixsel.select(ROWS, "em", k="2:4", options={"search.initialiser": "kernel"})
    assert result.n_components == 3


def test_reference_rule_matches_silverman():
    data, ctx = build_run(ROWS)
    expected = stats.gaussian_kde(ROWS.T, "silverman").factor
    np.testing.assert_allclose(
        Kernels(bandwidth="reference").compute_bandwidths(data, ctx.families[0]), expected
    )


def test_cross_validation_minimises_unbiased_risk():
    data, ctx = build_run(ROWS[:, 0])
    x = data.rows().rows[:, 0]
    widths = np.geomspace(0.02, 0.5, 100)[:, None, None]
    gaps = x[:, None] - x
    n = len(x)
    left_out = (stats.norm.pdf(gaps, 0, widths) * (gaps != 0)).sum(axis=(1, 2)) / (n * (n - 1))
    risks = stats.norm.pdf(gaps, 0, widths * 2**0.5).mean(axis=(1, 2)) - 2 * left_out
    actual = Kernels(bandwidth="ucv").compute_bandwidths(data, ctx.families[0])
    assert actual == pytest.approx(widths[risks.argmin()].item(), rel=0.04)


def test_ties_do_not_collapse_cross_validation():
    data, ctx = build_run(np.random.default_rng(0).normal(size=300).round(1))
    assert Kernels(bandwidth="ucv").compute_bandwidths(data, ctx.families[0]) > 0.2


def test_bandwidth_follows_within_cluster_spread():
    data, ctx = build_run(make_blobs(12, 2, 600, 30)[0], scale="none")
    sample = bandwidth.build_smoothing_sample(data, ctx.families[0])
    cut = bandwidth.estimate_within_spread(sample.block, sample.spread, sample.min_bandwidths)
    assert cut.k == 12
    np.testing.assert_allclose(cut.spread, 1, rtol=0.1)
    np.testing.assert_allclose(
        Kernels().compute_bandwidths(data, ctx.families[0]), 50 ** (-1 / 6), rtol=0.1
    )


def test_distant_outlier_does_not_split_clusters():
    result = select_model(np.vstack([ROWS, [[1e4, 1e4]]]))
    assert result.partition.sizes == (50, 50, 50, 1)
    assert select_model(np.vstack([ROWS, [[1e4, 1e4]]]), k=3).partition.sizes == (51, 50, 50)


# Degenerate inputs, for procedure-a, l2e and gamma-reduction


@pytest.fixture(params=["procedure-a", "l2e", "gamma-reduction"])
def fit(request):
    options = {"search.starts": 1} if request.param == "l2e" else FAST_OPTIONS
    return partial(mixsel.select, procedure=request.param, k="1:5", options=options)


def test_result_is_invariant_to_scale_and_order(fit):
    rows = ROWS + 5
    expected = fit(rows)
    assert expected.n_components == 3
    for units in (1e-12, [1, 1e6]):
        result = fit((rows * units)[::-1, ::-1])
        assert adjusted_rand(result.labels[::-1], expected.labels) == 1
        log_jacobian = -len(rows) * np.log(np.ones(2) * units).sum()
        assert result.log_likelihood == pytest.approx(
            expected.log_likelihood + log_jacobian, abs=0.05
        )


def test_weights_equal_repeated_rows(fit):
    weights = np.arange(len(ROWS)) % 3 + 1
    weighted = fit(ROWS + 5, weights=weights)
    repeated = fit((ROWS + 5).repeat(weights, axis=0))
    assert weighted.criteria == pytest.approx(repeated.criteria)


def test_one_column(fit):
    assert fit(make_blobs(3, 1, 150, 10)[0][:, 0] + 5, options={}).n_components == 3


def test_tied_values_form_no_clusters(fit):
    items = np.random.default_rng(0).normal(3, 1, (400, 4)).round().clip(1, 5)
    assert fit(items).n_components == 1
    assert fit((ROWS + 5).round()).n_components == 3


def test_nearly_tied_values(fit):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 3, (60, 2)) + rng.normal(0, 1e-9, (60, 2))
    assert fit(rows).n_components == 4


@pytest.mark.parametrize("shape", [(2, 2), (3, 1), (5, 3), (12, 40)])
def test_tiny_and_wide_tables(fit, shape):
    result = fit(np.random.default_rng(0).normal(9, 1, shape))
    assert np.isfinite(result.log_likelihood)
    assert result.n_components <= 2


def test_many_columns():
    rows, labels = make_blobs(3, 20, 150, 12)
    result = mixsel.select(rows, "procedure-a", options={"families": ["VVI"]})
    assert adjusted_rand(result.labels, labels) == 1
    assert get_note_fields(result, "kernel.fitted_by_moments") == {"d": 20}
    spreads = np.sqrt(np.einsum("jaa->ja", result.covariances))
    assert spreads.mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("seed", range(4))
def test_small_sample_clusters_keep_their_weights(seed, k):
    rows = np.random.default_rng(seed).normal(size=(89, 4))
    rows[:44, 0] += 8
    result = mixsel.select(rows, "procedure-a", k=k)
    assert result.n_components == 2
    np.testing.assert_allclose(89 * result.weights, 44.5, atol=5)


@pytest.mark.parametrize("seed", range(6))
def test_four_clusters_of_30_rows_are_not_split(seed):
    centres = 8 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    rows = np.tile(centres, (30, 1)) + np.random.default_rng(seed).normal(size=(120, 2))
    assert mixsel.select(rows, "procedure-a").n_components == 4
