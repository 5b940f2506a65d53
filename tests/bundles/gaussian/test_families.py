"""The normal and t families against scipy, scikit-learn and mclust's results."""

import csv

import numpy as np
import pytest
from attrs import evolve, frozen
from scipy import optimize, special, stats
from scipy.spatial.transform import Rotation
from sklearn.mixture import GaussianMixture

from mixsel.model import Block, Mixture, encode_one_hot
from mixsel.numerics.compile import get_declared_signature
from mixsel.numerics.partitions import labelled_mixture
from mixsel.plugin import OUTLIER_LEVEL, Family
from mixsel_plugins.gaussian import Normal
from mixsel_plugins.gaussian.structures import STRUCTURES
from support import FIXTURES, build_run, make_blobs, raises_code

with (FIXTURES / "mclust-families.tsv").open() as file:
    MCLUST = list(csv.DictReader(file, delimiter="\t"))


def make_random_mixture(ctx, name, k, d, rng):
    roots = rng.normal(size=(k, d, d + 3))
    family = ctx.part("family", name)
    return family.from_moments(
        rng.dirichlet([5] * k), rng.normal(size=(k, d)), roots @ roots.mT / d
    )


def compute_scipy_log_densities(mixture, rows):
    """(n, k), from each row's observed values."""
    nu = mixture.shared.get("nu")
    log_densities = np.empty((len(rows), mixture.k))
    for i, row in enumerate(rows):
        observed = ~np.isnan(row)
        for j, (mean, covariance) in enumerate(zip(*mixture.moments(), strict=True)):
            moments = mean[observed], covariance[np.ix_(observed, observed)]
            distribution = (
                stats.multivariate_t(*moments, df=nu) if nu else stats.multivariate_normal(*moments)
            )
            log_densities[i, j] = distribution.logpdf(row[observed])
    return log_densities


@pytest.mark.parametrize("name", ["VVV", "VEI", "t-VVV", "t-EII"])
@pytest.mark.parametrize(("d", "missing_rate"), [(1, 0), (3, 0), (45, 0), (5, 0.3)])
def test_densities_match_scipy(name, d, missing_rate):
    rng = np.random.default_rng(d)
    rows = 2 * rng.normal(size=(25, d))
    weights = rng.random(25)
    rows[:, 1:][rng.random((25, d - 1)) < missing_rate] = np.nan
    mixture = make_random_mixture(build_run(rows)[1], name, 3, d, rng)
    joint = compute_scipy_log_densities(mixture, rows) + np.log(mixture.weights)
    family = mixture.family
    block = Block.of(rows, weights)
    np.testing.assert_allclose(family.log_density(mixture, rows) + np.log(mixture.weights), joint)
    np.testing.assert_allclose(
        family.posterior(mixture, block)[0], special.softmax(joint, 1), atol=1e-12
    )
    assert family.log_likelihood(mixture, block) == pytest.approx(
        weights @ special.logsumexp(joint, 1)
    )


@pytest.mark.parametrize("case", MCLUST, ids=lambda case: f"{case['data']}-{case['family']}")
def test_structures_match_mclust(case, shared_data):
    table = np.genfromtxt(shared_data / f"{case['data']}.csv", delimiter=",", skip_header=1)
    table = table[~np.isnan(table).any(axis=1)]
    data, ctx = build_run(table[:, :-1], scale="none")
    labels = np.empty(data.n_distinct, dtype=int)
    labels[data.positions] = table[:, -1] - 1
    start = labelled_mixture(data, ctx.part("family", case["family"]), labels)
    first = ctx.part("fitter", "em", iterations=0)(data, start, ctx)
    last = ctx.part("fitter", "em", tolerance=1e-9, accelerate=False)(data, start, ctx)
    assert first.n_parameters == int(case["n_parameters"])
    if case["family"] in ("EVE", "VVE"):
        # This M-step iterates, and mclust's stops early. The next test checks for a maximum.
        assert last.log_likelihood > float(case["loglik_converged"]) - 0.01
    else:
        assert first.log_likelihood == pytest.approx(float(case["loglik_one_m_step"]), abs=0.01)
        assert last.log_likelihood == pytest.approx(float(case["loglik_converged"]), abs=0.01)


@pytest.mark.parametrize("code", ["EVE", "VVE"])
@pytest.mark.parametrize("seed", range(3))
def test_common_axes_are_a_local_maximum(code, seed):
    rng = np.random.default_rng(seed)
    sizes = np.array([30.0, 50.0, 20.0])
    roots = np.diag([3, 1.5, 0.5]) + 0.4 * rng.normal(size=(3, 3, 3))
    scatter = sizes[:, None, None] * roots @ roots.mT
    fitted = STRUCTURES[code].fit_covariances(scatter, sizes)

    def compute_deviance(covariances):
        traces = np.einsum("jab,jab", np.linalg.inv(covariances), scatter)
        return sizes @ np.linalg.slogdet(covariances)[1] + traces

    def compute_profile(rotation):
        axes = np.linalg.eigh(fitted[0])[1] @ Rotation.from_rotvec(rotation).as_matrix()
        diagonals = np.diagonal(axes.T @ scatter @ axes, axis1=1, axis2=2)
        volumes = diagonals.prod(axis=1, keepdims=True) ** (1 / 3)
        variances = (
            diagonals / sizes[:, None]
            if code == "VVE"
            else diagonals / volumes * volumes.sum() / 100
        )
        return compute_deviance(axes * variances[:, None] @ axes.T)

    best = optimize.minimize(compute_profile, np.full(3, 0.02)).fun
    assert compute_deviance(fitted) == pytest.approx(best, abs=1e-5)


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize(
    ("name", "covariance_type"),
    [("VVV", "full"), ("EEE", "tied"), ("VVI", "diag"), ("VII", "spherical")],
)
@pytest.mark.parametrize("d", [3, 42])
def test_em_matches_sklearn_from_same_start(name, covariance_type, d):
    data, ctx = build_run(make_blobs(3, d, 900, separation=2.5)[0], scale="none")
    rows = data.rows().rows
    start = ctx.part("initialiser", "kmeans")(data, ctx.part("family", name), 3, ctx)
    precisions = np.linalg.inv(start["covariances"])
    diagonals = np.diagonal(precisions, axis1=1, axis2=2)
    precisions_by_type = {
        "full": precisions,
        "tied": precisions[0],
        "diag": diagonals,
        "spherical": diagonals[:, 0],
    }
    reference = GaussianMixture(
        3,
        covariance_type=covariance_type,
        reg_covar=0,
        tol=0,
        max_iter=8,
        weights_init=start.weights,
        means_init=start["means"],
        precisions_init=precisions_by_type[covariance_type],
        init_params="random",
    ).fit(rows)
    step = ctx.part("fitter", "em", iterations=8, tolerance=0, accelerate=False)(data, start, ctx)
    np.testing.assert_allclose(step.mixture["means"], reference.means_, atol=1e-9)
    assert step.log_likelihood == pytest.approx(reference.score(rows) * len(rows), rel=1e-11)


@pytest.mark.parametrize("name", [*STRUCTURES, "t-VVV", "t-EEE", "t-VEI", "t-EVE"])
@pytest.mark.parametrize(("missing_rate", "noise"), [(0, False), (0.15, False), (0.15, True)])
def test_em_is_monotone(name, missing_rate, noise):
    rng = np.random.default_rng(sum(name.encode()))
    rows = make_blobs(3, 3, 300, separation=3, seed=rng)[0] + 0.4 * rng.standard_t(3, (300, 3))
    rows[rng.random(rows.shape) < missing_rate] = np.nan
    data, ctx = build_run(rows, weights=rng.integers(1, 4, 300))
    start = ctx.part("initialiser", "kmeans")(data, ctx.part("family", name, noise=noise), 2, ctx)
    trace = ctx.part("fitter", "em", iterations=25, trace=True)(data, start, ctx).trace
    assert np.diff(trace["log_likelihood"]).min() > -1e-7
    assert (trace["lower_bound"] <= trace["log_likelihood"] + 1e-7).all()


@pytest.mark.parametrize("name", ["VVV", "t-VVV"])
def test_em_maximises_observed_data_likelihood(name):
    rng = np.random.default_rng(3)
    rows = stats.multivariate_t([0, 1], [[1, 0.8], [0.8, 2]], df=5, seed=rng).rvs(400)
    rows[(rows[:, 0] > 0.3) & (rng.random(400) < 0.6), 1] = np.nan
    data, ctx = build_run(rows, scale="none")
    family = ctx.part("family", name)
    start = ctx.part("initialiser", "kmeans")(data, family, 1, ctx)
    step = ctx.part("fitter", "em", tolerance=1e-12)(data, start, ctx)

    def compute_loss(theta):
        root = np.array([[theta[2], 0], theta[3:5]])
        parameters = {"means": theta[None, :2], "covariances": (root @ root.T)[None]}
        shared = {"nu": np.exp(theta[5])} if name != "VVV" else {}
        return -family.log_likelihood(Mixture(family, np.ones(1), parameters, shared), data.rows())

    best = optimize.minimize(compute_loss, [0, 0, 1, 0, 1, 2])
    assert step.log_likelihood == pytest.approx(-best.fun, abs=1e-5)


def test_listed_kernels_declare_their_compiled_signatures():
    data, ctx = make_heavy_tailed_run({"use": "VVV", "shrink": True}, 0.1)
    family = ctx.families[0]
    ctx.part("fitter", "em", iterations=1)(
        data, ctx.part("initialiser", "kmeans")(data, family, 2, ctx), ctx
    )
    for kernel in family.list_kernels(data):
        assert get_declared_signature(kernel) in kernel.signatures


@pytest.mark.parametrize("name", ["EEE", "t-EEE", "t-VEE", "EEI"])
@pytest.mark.parametrize("missing_rate", [0, 0.3])
def test_shared_factorisation_matches_separate_ones(name, missing_rate):
    data, ctx = make_heavy_tailed_run(name, missing_rate)
    family = ctx.families[0]
    mixture = ctx.part("initialiser", "kmeans")(data, family, 3, ctx)
    # The perturbation makes the covariances non-proportional, and `unshared` disables pooling.
    covariances = mixture["covariances"].copy()
    covariances[0, 1, 1] *= 1 + 1e-12
    separate = evolve(mixture, parameters={**mixture.parameters, "covariances": covariances})
    actual = family.expect(mixture, data.rows())
    expected = family.unshared().expect(separate, data.rows())
    assert actual[0] == pytest.approx(expected[0], rel=1e-10)
    fits = [family.maximise(mixture, *outputs[1:], data) for outputs in (actual, expected)]
    np.testing.assert_allclose(fits[0]["covariances"], fits[1]["covariances"], rtol=1e-8)
    unshared = family.unshared().maximise(mixture, *actual[1:], data)
    assert np.linalg.eigvalsh(unshared["covariances"]).min() > 0


@pytest.mark.parametrize(("d", "missing_rate"), [(5, 0.3), (45, 0)])
def test_proportional_covariances_with_distant_means_match_scipy(d, missing_rate):
    rng = np.random.default_rng(0)
    mixture = make_random_mixture(build_run(rng.normal(size=(9, 2)))[1], "VEE", 4, d, rng)
    mixture["means"][2:] += 1e6
    rows = mixture["means"].repeat(6, axis=0) + rng.normal(size=(24, d))
    rows[:, 1:][rng.random((24, d - 1)) < missing_rate] = np.nan
    joint = compute_scipy_log_densities(mixture, rows) + np.log(mixture.weights)
    actual = mixture.family.posterior(mixture, Block.of(rows))[1]
    np.testing.assert_allclose(actual, special.logsumexp(joint, 1), rtol=1e-8)


def test_distant_narrow_component_keeps_precision():
    rng = np.random.default_rng(0)
    parts = [rng.normal(0, 1, (300, 2)), rng.normal([5e3, 7e3], 1e-4, (200, 2))]
    data, ctx = build_run(np.vstack(parts), scale="none")
    start = ctx.part("initialiser", "kmeans")(data, ctx.families[0], 2, ctx)
    mixture = ctx.part("fitter", "em")(data, start, ctx).mixture
    tight = mixture["covariances"][mixture.weights.argmin()]
    np.testing.assert_allclose(tight, np.cov(parts[1].T, bias=True), rtol=1e-6)


@pytest.mark.parametrize("has_missing", [False, True])
def test_rounding_averages_log_density_over_interval(has_missing):
    rng = np.random.default_rng(1)
    rows = np.array([[0.5, np.nan if has_missing else -1.0, 0.2]])
    mixture = make_random_mixture(build_run(rng.normal(size=(9, 3)))[1], "VVV", 1, 3, rng)
    steps = np.array([1.0, 0.5, 2.0])
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * steps / np.sqrt(3)  # Gauss points
    rounded = evolve(Block.of(rows), rounding=steps**2 / 12)
    expected = compute_scipy_log_densities(mixture, rows + corners).mean()
    assert mixture.family.log_likelihood(mixture, rounded) == pytest.approx(expected)


def make_heavy_tailed_run(family, missing_rate):
    rng = np.random.default_rng(0)
    rows = make_blobs(2, 3, 300, separation=5)[0] + 0.6 * rng.standard_t(3, (300, 3))
    rows[:, 2] = rows[:, 2].round()
    rows[:, 1:][rng.random((300, 2)) < missing_rate] = np.nan
    return build_run(rows, weights=rng.integers(1, 4, 300), families=[family])


@pytest.mark.parametrize("name", ["VVV", "VEI", "t-VVV"])
@pytest.mark.parametrize(("d", "missing_rate"), [(3, 0), (45, 0), (5, 0.3)])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_log_prior_replaces_weights(name, d, missing_rate, noise):
    rng = np.random.default_rng(d)
    n = 2100 if d > 40 else 450  # more than one tile or chunk
    distinct_rows = 2 * rng.normal(size=(30, d))
    distinct_rows[:, 1:][rng.random((30, d - 1)) < missing_rate] = np.nan
    rows = np.tile(distinct_rows, (n // 30, 1))
    mixture = make_random_mixture(build_run(distinct_rows)[1], name, 3, d, rng)
    log_densities = np.tile(compute_scipy_log_densities(mixture, distinct_rows), (n // 30, 1))
    mixture = evolve(mixture, shared={**mixture.shared, "noise": noise, "log_widths": np.ones(d)})
    log_prior = np.log(rng.dirichlet([1] * 3, n))
    log_prior[::4] = [-np.inf, 0, -np.inf]
    block = evolve(Block.of(rows, rng.random(n)), log_prior=log_prior)
    joint = log_densities + log_prior + np.log1p(-noise)
    noise_joint = (np.log(noise) if noise else -np.inf) - (~np.isnan(rows)).sum(axis=1)
    totals = np.logaddexp(special.logsumexp(joint, 1), noise_joint)
    responsibilities = np.exp(joint - totals[:, None])
    family = mixture.family
    log_likelihood, sizes, statistics = family.expect(mixture, block)
    assert log_likelihood == pytest.approx(block.weights @ totals)
    assert family.log_likelihood(mixture, block) == pytest.approx(log_likelihood)
    np.testing.assert_allclose(sizes, block.weights @ responsibilities, atol=1e-9)
    probabilities, row_totals = family.posterior(mixture, block)
    np.testing.assert_allclose(probabilities, special.softmax(joint, 1), atol=1e-10)
    np.testing.assert_allclose(row_totals, totals)
    np.testing.assert_array_equal(family.classify(mixture, block)[0], joint.argmax(axis=1))
    if name == "VVV":
        deviations = rows[:, :1] - mixture["means"][:, 0]
        expected = block.weights @ (responsibilities * deviations)
        np.testing.assert_allclose(statistics["moments"][:, 0, -1], expected, atol=1e-8)
    if missing_rate:
        known = family.impute(evolve(mixture.take([1]), weights=np.ones(1)), Block.of(rows[::4]))
        np.testing.assert_allclose(family.impute(mixture, block)[::4], known)


@frozen
class KnownLabels(Family):
    """Normal components, with the prior of a row that has a known label set to that label."""

    name = "known-labels"
    inner = Normal()

    def expect(self, mixture, block):
        labels = block.auxiliary["label"]
        prior = np.where(labels[:, None] < 0, mixture.weights, encode_one_hot(labels, mixture.k))
        with np.errstate(divide="ignore"):
            return self.inner.expect(mixture, evolve(block, log_prior=np.log(prior)))

    def maximise(self, mixture, sizes, statistics, data):
        return evolve(self.inner.maximise(mixture, sizes, statistics, data), family=self)

    def n_parameters(self, k, d):
        return self.inner.n_parameters(k, d)


@pytest.mark.parametrize("known_count", [40, 200])
def test_em_fits_wrapper_with_known_labels(known_count):
    rows, labels = make_blobs(2, 2, 200, separation=2)
    labels[known_count:] = -1
    data, ctx = build_run(rows)
    data = data.holding(evolve(Block.of(rows), auxiliary={"label": labels}))
    start = Normal().from_moments(np.full(2, 0.5), rows[:2], np.array([np.eye(2)] * 2))
    step = ctx.part("fitter", "em", tolerance=1e-12)(data, evolve(start, family=KnownLabels()), ctx)
    joint = compute_scipy_log_densities(evolve(step.mixture, family=Normal()), rows)
    responsibilities = special.softmax(joint + np.log(step.mixture.weights), axis=1)
    responsibilities[:known_count] = np.eye(2)[labels[:known_count]]
    expected = responsibilities.T @ rows / responsibilities.sum(axis=0)[:, None]
    assert step.converged
    np.testing.assert_allclose(step.mixture["means"], expected, atol=1e-4)


@pytest.mark.parametrize(
    "family",
    [
        *("VVV", "EEE", "VEI", "VEV", "EVE", "t-VVV", "t-EEI"),
        {"use": "VVV", "shrink": True},
        {"use": "VVI", "noise": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_textbook_fitter_reaches_em_maximum(family, missing_rate):
    data, ctx = make_heavy_tailed_run(family, missing_rate)
    family = ctx.families[0]
    block = data.rows()
    mixture = ctx.part("initialiser", "kmeans")(data, family, 2, ctx)
    step = ctx.part("fitter", "em", iterations=20, tolerance=0, accelerate=False)(
        data, mixture, ctx
    )
    for _ in range(20):
        responsibilities = family.posterior(mixture, block)[0] * block.weights[:, None]
        statistics = family.statistics(block.rows, responsibilities)
        mixture = family.maximise(mixture, responsibilities.sum(axis=0), statistics, data)
    assert family.log_likelihood(mixture, block) == pytest.approx(step.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(mixture["means"], step.mixture["means"], atol=1e-5)


def test_textbook_fitter_estimates_nu_for_rounded_columns():
    rows = make_blobs(2, 2, 300)[0]
    rows[:, 0] = 2 * (rows[:, 0] / 2).round()
    data, ctx = build_run(rows, families="t-VVV")
    family = ctx.families[0]
    block = data.rows()
    assert block.rounding.any()
    start = ctx.part("initialiser", "kmeans")(data, family, 2, ctx)
    joint = family.log_density(start, block.rows) + np.log(start.weights)
    responsibilities = special.softmax(joint, axis=1) * block.weights[:, None]
    statistics = family.statistics(block.rows, responsibilities)
    actual = family.maximise(start, responsibilities.sum(axis=0), statistics, data)
    expected = family.maximise(start, *family.expect(start, block)[1:], data)
    assert actual.shared["nu"] == pytest.approx(expected.shared["nu"])
    assert actual.shared["nu"] != start.shared["nu"]


@pytest.mark.parametrize("family", ["VVV", "t-VVI", {"use": "VVV", "noise": True}], ids=str)
@pytest.mark.parametrize("missing_rate", [0, 0.1])
def test_responsibilities_give_weighted_moments(family, missing_rate):
    data, ctx = make_heavy_tailed_run(family, missing_rate)
    family = ctx.families[0]
    block = data.rows()

    def assign_rows(block):
        return special.expit(block.rows[:, :1] * [3, -3])

    mixture = family.from_responsibilities(data, assign_rows)
    weights = assign_rows(block) * block.weights[:, None]
    rows = np.ma.masked_invalid(block.rows)
    for j in range(2):
        mean = np.ma.average(rows, axis=0, weights=weights[:, j])
        variances = np.ma.average((rows - mean) ** 2, axis=0, weights=weights[:, j])
        np.testing.assert_allclose(mixture["means"][j], mean)
        np.testing.assert_allclose(mixture["covariances"][j].diagonal(), variances + block.rounding)
    np.testing.assert_allclose(mixture.weights, weights.sum(axis=0) / data.n)
    step = ctx.part("fitter", "em")(data, mixture, ctx)
    assert step.converged
    assert ("noise" in step.mixture.shared) == family.noise
    # Responsibilities other than the posterior are used as they are.
    statistics = family.statistics(block.rows, weights)
    updated = family.maximise(step.mixture, weights.sum(axis=0), statistics, data)
    np.testing.assert_allclose(updated["means"], mixture["means"])
    with raises_code("gaussian.empty_component"):
        family.from_responsibilities(data, lambda block: assign_rows(block) * [1, 0])


@pytest.mark.parametrize("name", ["VVV", "t-VEI"])
@pytest.mark.parametrize("missing_rate", [0, 0.3])
def test_tail_probabilities_match_chi_squared_and_outliers(name, missing_rate):
    rng = np.random.default_rng(0)
    rows = 3 * rng.normal(size=(60, 4))
    rows[:, 1:][rng.random((60, 3)) < missing_rate] = np.nan
    mixture = make_random_mixture(build_run(rows)[1], name, 2, 4, rng)
    inflation = 20 / 18 if name.startswith("t-") else 1
    expected = np.zeros(60)
    for i, observed in enumerate(~np.isnan(rows)):
        for mean, scatter in zip(*mixture.moments(), strict=True):
            z = (rows[i] - mean)[observed]
            distance = z @ np.linalg.solve(inflation * scatter[np.ix_(observed, observed)], z)
            expected[i] = max(expected[i], stats.chi2.sf(distance, observed.sum()))
    block = Block.of(rows)
    is_outlier = mixture.family.outliers(mixture, block)
    np.testing.assert_allclose(mixture.family.compute_tail_probabilities(mixture, block), expected)
    np.testing.assert_array_equal(is_outlier, expected < OUTLIER_LEVEL)
    assert 0 < is_outlier.sum() < 60
