"""Large data in memory: the sample, the passes that finish on all rows, and threads."""

import threading

import numpy as np
import pytest
from attrs import frozen

import mixsel
from mixsel.model import Memory
from mixsel.preprocessing import datasets, row_scan
from mixsel_plugins.em import lookahead
from mixsel_plugins.gaussian.normal import Normal
from support import build_run, make_blobs

THREADS_SEEN = set()


@frozen(kw_only=True)
class ThreadRecordingNormal(Normal):
    def expect(self, mixture, block):
        THREADS_SEEN.add(threading.get_ident())
        return Normal.expect(self, mixture, block)


def test_cluster_of_one_row_in_500_is_detected():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 3], [50_000, 33_000, 16_800, 200])
    centres = np.array([[0, 0, 0, 0], [9, 0, 0, 0], [0, 9, 0, 0], [5, 5, 9, 0]])
    result = mixsel.select(centres[labels] + rng.normal(size=(100_000, 4)))
    assert result.n_clusters == 4
    assert result.partition.sizes[3] == pytest.approx(200, abs=4)
    assert (result.labels != labels).sum() < 10


@pytest.mark.parametrize(("correlation", "family"), [(0.016, "EEE"), (0.0, "EEI")])
def test_all_rows_support_model_that_sample_cannot(correlation, family):
    covariance = np.full((6, 6), correlation) + np.eye(6) * (1 - correlation)
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(6), covariance, 300_000)
    options = {"families": ["EEI", "EEE"]}
    assert mixsel.select(rows[:20_000], "em", k=1, options=options).family == "EEI"
    assert mixsel.select(rows, "em", k=1, options=options).family == family


def test_thread_count_is_respected_and_result_is_identical():
    rows, results = make_blobs(3, 3, 90_000, 5)[0], []
    for threads in (1, 2, 3):
        THREADS_SEEN.clear()
        result = mixsel.select(
            rows, "em", k=3, threads=threads, options={"families": [ThreadRecordingNormal()]}
        )
        worker_threads = THREADS_SEEN - {threading.get_ident()}
        assert len(worker_threads) == 0 if threads == 1 else 1 <= len(worker_threads) <= threads
        results.append(result)
    for result in results[1:]:
        assert result.log_likelihood == results[0].log_likelihood
        assert np.array_equal(result.probabilities, results[0].probabilities)


@pytest.mark.parametrize(
    ("family", "separation", "max_passes"), [("VVV", 10, 3), ("VVV", 3, 6), ("t-VEE", 4, 5)]
)
def test_lookahead_reaches_em_optimum_in_few_passes(family, separation, max_passes, monkeypatch):
    rows, passes, reduce = make_blobs(3, 3, 82_000, separation)[0], [], Memory.reduce
    rows[::200, 1] = np.nan
    monkeypatch.setattr(
        "mixsel_plugins.em.lookahead.MIN_ITERATIONS", 200
    )  # as for millions of rows
    options = {"families": [family], "search.starts": 1}
    with monkeypatch.context() as plain:
        plain.setattr("mixsel_plugins.em.lookahead.is_pilot_small", lambda data: False)
        slow = mixsel.select(rows, "em", k=3, options=options | {"search.fitter.tolerance": 1e-8})
    monkeypatch.setattr(
        Memory, "reduce", lambda self, fn: passes.append(len(self.whole.rows)) or reduce(self, fn)
    )
    fast = mixsel.select(rows, "em", k=3, options=options)
    assert fast.selected.converged
    assert fast.log_likelihood == pytest.approx(slow.log_likelihood, abs=3e-7 * len(rows))
    assert passes.count(len(rows)) <= max_passes
    assert fast.partition.sizes == tuple(np.bincount(fast.labels))
    assert fast.n_outliers == fast.outliers.sum()


def test_lookahead_stops_when_em_is_slow(monkeypatch):
    rows, steps, posterior = np.random.default_rng(0).random((90_000, 3)), [], Normal.posterior
    monkeypatch.setattr(
        Normal, "posterior", lambda *arguments: steps.append(1) or posterior(*arguments)
    )
    result = mixsel.select(rows, "em", k=4, options={"search.starts": 1})
    assert result.selected.converged
    assert 0 < len(steps) < 40


def test_rare_cluster_needs_no_extra_pass(monkeypatch):
    rng, passes, reduce = np.random.default_rng(0), [], Memory.reduce
    centres = rng.normal(scale=4, size=(3, 8))
    rows = centres.repeat([120_000, 79_600, 400], axis=0) + rng.normal(size=(200_000, 8))
    monkeypatch.setattr(
        Memory, "reduce", lambda self, fn: passes.append(len(self.whole.rows)) or reduce(self, fn)
    )
    result = mixsel.select(rows, "em", start={"means": centres}, options={"families": ["t-VVV"]})
    assert result.partition.sizes == (120_000, 79_600, 400)
    assert passes.count(len(rows)) <= 3


@pytest.mark.parametrize("procedure", ["auto", "em", "kmeans"])
def test_final_pass_totals_match_rows(procedure):
    rng = np.random.default_rng(1)
    rows = np.exp(np.vstack([make_blobs(3, 2, 30_000)[0], rng.uniform(-40, 40, (150, 2))]) / 9)
    weights = rng.integers(1, 4, len(rows))
    result = mixsel.select(rows, procedure, k=3, weights=weights, transform="log")
    assert result.partition.sizes == pytest.approx(np.bincount(result.labels, weights))
    assert result.n_outliers == pytest.approx(weights @ result.outliers)
    assert result.n_outliers > 0
    assert result.log_likelihood == pytest.approx(weights @ result.log_density(rows))
    assert not result.selected.estimated


def test_haste_affects_only_models_far_from_best():
    rows = make_blobs(n=2500)[0]
    loose, strict = (
        mixsel.select(rows, "em", k="1:6", options={"search.haste": haste}) for haste in (100, 1)
    )
    assert loose.n_clusters == strict.n_clusters == 3
    for fast, slow in zip(loose.path, strict.path, strict=True):
        assert (fast.log_likelihood == slow.log_likelihood) == (fast.n_components <= 4)
    assert [note.code for note in loose.notes] == ["sweep.loose_tolerance"]
    assert strict.notes == ()


def test_subsample_moves_start_towards_optimum_of_all_rows(monkeypatch):
    monkeypatch.setattr(datasets, "MIN_SUBSAMPLED_ROWS", 0)
    monkeypatch.setattr(row_scan, "MIN_SUBSAMPLE_SHIFT", 1)
    rows, labels = make_blobs(2, 2, 170_000, 12)
    data, ctx = build_run(rows)
    means = data.preparation.prepare(np.array([rows[labels == j].mean(axis=0) for j in range(2)]))
    start = ctx.families[0].from_moments(np.array([0.2, 0.8]), means + 1, np.array([np.eye(2)] * 2))
    improved = lookahead.refine_start(data, start, 1e-7)
    assert improved["means"] == pytest.approx(means, abs=0.015)  # 4 standard errors
    assert improved.weights == pytest.approx(np.bincount(labels) / len(labels), abs=0.02)
