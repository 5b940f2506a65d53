"""The pruned log-likelihood and outlier weight against SciPy's densities."""

import numpy as np
import pytest
from attrs import evolve
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import chi2, multivariate_normal

from mixsel.model import Rule
from mixsel.numerics import appraisal
from mixsel.numerics.partitions import partition_step
from mixsel_plugins.kmeans import Euclidean
from support import build_run


def score_partition(separation):
    """A Step of six heavy-tailed clusters, and by SciPy its log-likelihood, the standard error
    of sampling the other components' terms, and its outlier weight.
    """
    rng = np.random.default_rng(0)
    centres = np.eye(6, 70) * np.c_[[separation, separation, 60, 60, 60, 60]]
    rows = centres[rng.integers(6, size=3000)] + rng.standard_t(8, (3000, 70))
    data, ctx = build_run(rows, "kmeans", scale="none")
    data = data.holding(evolve(data.rows(), weights=rng.uniform(1, 2, 3000)))
    rule = Rule(distance=Euclidean(), centres=data.preparation.prepare(centres))
    step = partition_step(data, ctx.families[0], rule=rule)
    assert step.mixture.family.has_full_normals
    normals = list(map(multivariate_normal, *step.mixture.moments()))
    block = data.rows()
    log_densities = np.column_stack([normal.logpdf(block.rows) for normal in normals])
    distances = 2 * ([normal.logpdf(normal.mean) for normal in normals] - log_densities)
    joints = log_densities + np.log(step.mixture.weights)
    terms = block.weights * logsumexp(joints, axis=1)
    nearest = cdist(block.rows, step.mixture.moments()[0]).argmin(axis=1)
    corrections = terms - block.weights * joints[range(3000), nearest]
    standard_error = np.sqrt((3000 / appraisal.SAMPLED_ROWS - 1) * corrections @ corrections)
    outlier_weight = block.weights @ (chi2.sf(distances.min(axis=1), 70) < 1e-4)
    return step, terms.sum(), standard_error, outlier_weight


@pytest.mark.parametrize("separation", [1.0, 60.0])
def test_pruned_appraisal_is_exact(separation):
    step, log_likelihood, _, outlier_weight = score_partition(separation)
    assert not step.estimated
    assert step.log_likelihood == pytest.approx(log_likelihood, rel=1e-12)
    assert step.tally[1] == pytest.approx(outlier_weight)
    assert outlier_weight > 0


@pytest.mark.parametrize(("separation", "is_estimate"), [(1.0, True), (60.0, False)])
def test_sampled_term_is_marked_as_estimate(monkeypatch, separation, is_estimate):
    monkeypatch.setattr(appraisal, "MAX_EXACT_COLUMNS", 0)
    monkeypatch.setattr(appraisal, "MAX_EXACT_COST", 0)
    step, log_likelihood, standard_error, outlier_weight = score_partition(separation)
    assert step.estimated == is_estimate
    assert step.log_likelihood == pytest.approx(log_likelihood, rel=1e-12, abs=3 * standard_error)
    assert step.tally[1] == pytest.approx(outlier_weight)
