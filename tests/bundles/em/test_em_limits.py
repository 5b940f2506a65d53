"""EM's lower bound, and k-means as EM's limit."""

import numpy as np
import pytest
from attrs import evolve, frozen
from scipy import special, stats
from sklearn.cluster import KMeans

import mixsel
from mixsel_plugins.gaussian import Normal
from support import build_run, make_blobs


def compute_log_joint(mixture, rows):
    normals = map(stats.multivariate_normal, *mixture.moments())
    return np.array([normal.logpdf(rows) for normal in normals]).T + np.log(mixture.weights)


def test_trace_has_likelihood_and_lower_bound():
    data, ctx = build_run(make_blobs(3, 2, 150, 3)[0])
    start = ctx.part("initialiser", "random")(data, ctx.families[0], 3, ctx)
    rows = data.rows().rows
    step = ctx.part("fitter", "em", iterations=1, trace=True)(data, start, ctx)
    before = compute_log_joint(start, rows)
    after = compute_log_joint(step.mixture, rows)
    q = special.softmax(before, axis=1)
    likelihoods = [special.logsumexp(joint, axis=1).sum() for joint in (before, after)]
    np.testing.assert_allclose(step.trace["log_likelihood"], likelihoods)
    assert step.trace["lower_bound"][1] == pytest.approx((q * after + special.entr(q)).sum())


def test_lower_bound_lies_between_successive_likelihoods():
    rows = 100 * make_blobs(3, 2, 150, 3)[0]
    result = mixsel.select(rows, "em", k=3, options={"search.fitter.trace": True})
    likelihood, bound = (result.selected.trace[n] for n in ("log_likelihood", "lower_bound"))
    assert (likelihood[:-1] <= bound[1:] + 1e-9).all()
    assert (bound <= likelihood + 1e-9).all()
    assert likelihood[-1] == pytest.approx(result.log_likelihood)


@frozen(kw_only=True)
class KnownVariance(Normal):
    """Only the weights and the means are estimated."""

    def maximise(self, mixture, sizes, statistics, data):
        fitted = super().maximise(mixture, sizes, statistics, data)
        return evolve(fitted, parameters={**mixture.parameters, "means": fitted["means"]})


def test_em_tends_to_kmeans_as_variance_vanishes():
    data, ctx = build_run(make_blobs(3, 2, 150, 2)[0])
    rows = data.rows().rows
    lloyd = KMeans(3, init=rows[::50], n_init=1, tol=0).fit(rows)
    errors = []
    for variance in (0.3, 0.03, 1e-6):
        start = KnownVariance().from_moments(
            np.ones(3) / 3, rows[::50], variance * np.array([np.eye(2)] * 3)
        )
        step = ctx.part("fitter", "em", tolerance=1e-12, accelerate=False)(data, start, ctx)
        errors.append(np.abs(step.mixture["means"] - lloyd.cluster_centers_).max())
    assert errors[0] > errors[1] > 1e-3 > 1e-9 > errors[2]
    np.testing.assert_allclose(step.memberships(data.rows()), np.eye(3)[lloyd.labels_], atol=1e-9)
