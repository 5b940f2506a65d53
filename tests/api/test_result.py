"""Densities, samples, imputation and `take`."""

import json
import pickle

import numpy as np
import pytest
from attrs import evolve
from scipy import stats

import mixsel
from support import EXAMPLES, make_blobs, raises_code

ROWS, LABELS = make_blobs(n=240, separation=7)
ROWS = ROWS * [1, 300] + [0, 1e4]


@pytest.fixture(scope="module")
def result():
    options = {"families": ["EEI", "VVV"]}
    return mixsel.select(ROWS, "em", k=range(1, 5), options=options, truth=LABELS)


@pytest.fixture(scope="module")
def loaded(result, tmp_path_factory):
    result.save(path := tmp_path_factory.mktemp("saved") / "result.json")
    return mixsel.load(path)


def test_log_density_matches_reported_parameters(result, loaded):
    components = zip(result.weights, result.means, result.covariances, strict=True)
    expected = np.log(sum(w * stats.multivariate_normal(m, c).pdf(ROWS) for w, m, c in components))
    assert np.allclose(result.log_density(ROWS), expected)
    assert np.allclose(loaded.log_density(ROWS), expected)
    assert expected.sum() == pytest.approx(result.log_likelihood)


def test_transformed_column_density_is_in_user_units():
    x = np.random.default_rng(0).lognormal(2, 0.5, 200)
    result = mixsel.select(x, "em", k=1, transform="log")
    expected = stats.lognorm(np.log(x).std(), scale=np.exp(np.log(x).mean())).logpdf(x)
    assert np.allclose(result.log_density(x), expected)
    assert stats.kstest(np.log(result.sample(2000)[0][:, 0]), "norm", (2, 0.5)).statistic < 0.06


def test_samples_match_cluster_moments(result):
    rows, clusters = result.sample(30_000, seed=1)
    assert np.allclose(np.bincount(clusters) / 30_000, result.weights, atol=0.01)
    for j, (mean, covariance) in enumerate(zip(result.means, result.covariances, strict=True)):
        z = (rows[clusters == j] - mean) / np.sqrt(covariance.diagonal())
        assert np.allclose([z.mean(axis=0), z.std(axis=0) - 1], 0, atol=0.04)
    assert np.array_equal(result.sample(5, seed=1)[0], result.sample(5, seed=1)[0])
    with raises_code("arguments.integer_below_minimum"):
        result.sample(2.5)


@pytest.mark.parametrize("transform", [None, "log1p"])
def test_samples_lie_on_observed_grid(transform, tmp_path):
    items = np.random.default_rng(0).normal(4, 0.7, (3000, 2)).round()
    mixsel.select(items, "em", k=1, transform=transform).save(tmp_path / "items.json")
    rows = mixsel.load(tmp_path / "items.json").sample(20_000)[0]
    assert set(rows.ravel()) <= set(items.ravel())
    assert np.allclose(rows.var(axis=0), items.var(axis=0), rtol=0.1 if transform else 0.04)


def test_samples_keep_point_mass_and_noise():
    rng = np.random.default_rng(0)
    spend = np.where(rng.random(900) < 0.3, 0, rng.normal(50, 8, 900))
    rows = mixsel.select(spend, "em", k=2).sample(5000)[0]
    assert np.mean(rows == 0) == pytest.approx(0.3, abs=0.05)
    noisy = np.vstack([rng.normal(size=(400, 2)), rng.uniform(-5, 25, (100, 2))])
    result = mixsel.select(noisy, "em", k=1, options={"families": [{"use": "VVV", "noise": True}]})
    rows, clusters = result.sample(5000)
    assert np.mean(clusters == -1) == pytest.approx(0.2, abs=0.03)
    assert np.allclose(rows[clusters == -1].mean(axis=0), 10, atol=1.5)


def test_imputation_equals_regression():
    x = np.random.default_rng(0).multivariate_normal([5, 100], [[1, 8], [8, 100]], 200)
    result = mixsel.select(x, "em", k=1)
    line = stats.linregress(x[:, 0], x[:, 1])
    filled = result.impute([[6.1, np.nan], [np.nan, np.nan], [0.1, 0.2]])
    assert filled[0].tolist() == [6.1, pytest.approx(line.intercept + 6.1 * line.slope)]
    assert np.allclose(filled[1], x.mean(axis=0))
    assert filled[2].tolist() == [0.1, 0.2]


def test_take_agrees_between_live_and_loaded_result(result, loaded):
    for i, step in enumerate(result.path):
        live, saved = result.take(step=step), loaded.take(step.n_components, step.family)
        assert live.index == saved.index == i
        assert live.log_likelihood == pytest.approx(live.log_density(ROWS).sum())
        assert np.bincount(live.labels).tolist() == list(saved.partition.sizes)
        assert np.array_equal(live.labels, saved.predict(ROWS))
        assert live.agreement.counts.shape == (3, step.n_components)
        assert live.notes == saved.notes


def test_take_replaces_step_specific_notes():
    options = {"search.fitter.iterations": 2}
    result = mixsel.select(ROWS, "em", k=range(1, 6), options=options).bootstrap(19, test=False)
    unconverged = result.take(5)
    assert [note.code for note in unconverged.notes].count("engine.not_converged") == 1
    assert "selected_bootstrap" not in unconverged.extras
    single = unconverged.take(1)
    assert [(note.code, note.fields["k"]) for note in single.notes] == [("engine.step_taken", 3)]
    assert single.take(3).notes == result.notes
    assert "taken_from" not in single.take(3).extras


def test_take_by_family_skips_vetoed_steps(result):
    best = result.take(family="VVV").index
    assert evolve(result, vetoed=(best,)).take(family="VVV").index != best
    taken = evolve(result, vetoed=(best,)).take(3, "VVV")
    assert taken.index == best
    assert taken.notes[-1].code == "engine.vetoed_step_taken"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"k": 9}, "engine.k_not_on_path"),
        ({"k": "3"}, "arguments.integer_below_minimum"),
        ({"family": "vvv"}, "engine.family_not_on_path"),
        ({"step": 8}, "arguments.integer_out_of_range"),
    ],
)
def test_take_refuses_unknown_step(result, arguments, code):
    with raises_code(code):
        result.take(**arguments)


def test_taken_step_is_saved_as_selected(loaded, tmp_path):
    loaded.take(2).save(tmp_path / "two.json")
    assert json.loads((tmp_path / "two.json").read_text())["selected"]["n_clusters"] == 2
    assert mixsel.load(tmp_path / "two.json").take(3).index == loaded.index


def test_result_pickles(loaded):
    from_file = mixsel.select(EXAMPLES / "penguins.csv", "em", k=3)
    copy = pickle.loads(pickle.dumps(from_file))
    assert np.array_equal(copy.labels, from_file.labels)
    assert copy.to_dict() == from_file.to_dict()
    assert pickle.loads(pickle.dumps(loaded)).to_dict() == loaded.to_dict()


@pytest.mark.parametrize("method", ["save", "write_table", "write_labels", "write_html"])
def test_output_never_overwrites_input(method, tmp_path):
    np.savetxt(path := tmp_path / "rows.csv", ROWS, delimiter=",", header="a,b", comments="")
    before = path.read_bytes()
    with raises_code("writer.is_input"):
        getattr(mixsel.select(path, "em", k=2), method)(path)
    assert path.read_bytes() == before
