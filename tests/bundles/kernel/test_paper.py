"""The findings of Kaneda and Arai's sections 9 and 10, and the estimated phase boundary."""

import runpy

import numpy as np
import pytest

import mixsel
from mixsel.studies import read_model
from support import EXAMPLES, build_run, get_note_fields, make_blobs

AUTO = {"search.phases.coarse.until": "auto"}


def draw_ring(seed):
    return read_model("ring").sample_table(400, seed).values


def has_success_count(min_count, procedure, **keywords):
    """Whether k = 4 is selected on `min_count` of 100 ring samples; it stops once that is known."""
    successes = 0
    failures = 0
    while successes < min_count and failures <= 100 - min_count:
        if mixsel.select(draw_ring(successes + failures), procedure, **keywords).n_components == 4:
            successes += 1
        else:
            failures += 1
    return successes >= min_count


def test_procedure_a_recovers_ring():
    assert has_success_count(90, "procedure-a")


def test_em_recovers_ring():
    assert has_success_count(97, "em", k="1:7", options={"search.starts": 1})


def test_procedure_b_fails_on_ring():
    assert not has_success_count(66, "procedure-b")


@pytest.mark.parametrize("shortlist", [3, "all"])
def test_measure1_merges_large_components_and_measure2_absorbs_outlier(shortlist):
    rng = np.random.default_rng(0)
    means, covariances = (array[:2] for array in read_model("ring").mixture.moments())
    outliers = np.array([[-1.5, 4.0], [-1.45, 4.05]])
    large = map(rng.multivariate_normal, means, covariances, (285, 213))
    rows = np.vstack([*large, outliers])
    origins = {}
    for name in ("procedure-a", "procedure-b"):
        data, ctx = build_run(
            rows, name, scale="none", **{"search.phases.final.shortlist": shortlist}
        )
        start = ctx.families[0].from_moments(
            np.array([0.57, 0.426, 0.004]),
            data.preparation.prepare(np.vstack([means, outliers.mean(axis=0)])),
            np.array([*covariances, 0.1 * np.eye(2)]),
        )
        origins[name] = next(
            ctx.procedure.search.phases["final"].iter_merges(data, start, ctx, "")
        ).origin
    assert origins["procedure-b"].components == (0, 1)
    assert origins["procedure-b"].measure == pytest.approx(0.0287, abs=0.0005)
    assert origins["procedure-a"].components == (0, 2)
    assert origins["procedure-a"].measure > 0.99


def test_estimated_boundary_preserves_ring_result():
    fixed, estimated = (
        mixsel.select(draw_ring(0), "procedure-a", options=options) for options in ({}, AUTO)
    )
    assert (estimated.n_components, estimated.log_likelihood) == (4, fixed.log_likelihood)
    assert get_note_fields(estimated, "kernel.estimated_boundary")["k"] == 30


def test_estimated_boundary_recovers_a3(shared_data):
    result = mixsel.select(shared_data / "a3.csv", "procedure-a", options=AUTO, truth="label")
    assert result.n_components == 50
    assert result.agreement.adjusted_rand > 0.95


def test_estimated_boundary_exceeds_30_clusters():
    centres = 12 * np.indices((6, 6)).reshape(2, -1).T
    rows = centres.repeat(30, axis=0) + np.random.default_rng(0).normal(size=(1080, 2))
    options = {"search.phases.final.fitter": "none"}
    assert mixsel.select(rows, "procedure-a", options=options).n_components < 30
    assert mixsel.select(rows, "procedure-a", options=options | AUTO).n_components == 36


@pytest.mark.parametrize("procedure", ["procedure-a", "procedure-b", "l2e", "gamma-reduction"])
def test_default_options_recover_four_clusters(procedure):
    rows, labels = make_blobs(4, 2, 400, 10)
    assert mixsel.select(rows + 5, procedure, truth=labels).agreement.adjusted_rand > 0.9


def test_example_reproduces_paper_figures(capsys):
    example = runpy.run_path(EXAMPLES / "kernel_reduction.py")
    study = mixsel.simulate("ring", ["procedure-a", "procedure-b", "em"], runs=1, threads=1)
    example["print_descents"](study)
    example["print_alternative_bic"](study, 1)
    printed = capsys.readouterr().out
    assert "1, 2     0.0284  0.82577" in printed
    assert "in 1 of 1 samples" in printed
