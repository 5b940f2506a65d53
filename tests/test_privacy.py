"""No shareable output contains a row, an excluded column's values, or a local path."""

import base64
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import mixsel
from mixsel.plugin.registry import get_registry
from mixsel.report.plots import path_animation
from mixsel.report.plots.panels import clusters as cluster_panels
from mixsel.report.plots.projection import project_data
from mixsel.sklearn import DiscriminantClassifier, MixtureSelector
from support import get_note_fields, make_blobs

COLUMNS = ["height", "weight", "pulse"]
PRECISION = 0.001
OUTLIER = [91.357, 73.791, 85.913]
ROWS, GROUPS = make_blobs(k=3, d=3, n=90)
ROWS = np.vstack([OUTLIER, ROWS[1:] + 30]).round(3)
CLASSES = np.array(["lone", "pair", "pair", *np.array(list("abc"))[GROUPS[3:]]])
OUTLIER_INCOME = 86421.9
SECRETS = ["example.org", "Quillfeather", "Lovelace", "Zanzibar", "sergeant", "private_directory"]
FORMULA_PROCEDURES = ["regression", "trajectories"]
PROCEDURES = sorted({*get_registry().list_keys("procedure")} - {*FORMULA_PROCEDURES, "lca"})


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    indices = np.arange(len(ROWS))
    frame = pd.DataFrame(ROWS, columns=COLUMNS).assign(
        sender=[f"person{i % 6}@example.org" for i in indices],
        entered_by=[f"{('Ada', 'Ann')[i % 2]} Lovelace" for i in indices],
        grade=[("sergeant", "corporal")[i % 2] for i in indices],
        town=["Zanzibar", *(("north", "south")[i % 2] for i in indices[1:])],
        income=[OUTLIER_INCOME, *(1000 + indices[1:] ** 2 / 8)],
    )
    path = tmp_path_factory.mktemp("private_directory") / "people.csv"
    path.write_text(frame.to_csv(index=False) + "Exported by Marian Quillfeather\n")
    return path


def select_rows(source, procedure, **options):
    return mixsel.select(source, procedure, columns=COLUMNS, exclude=["grade"], **options)


def iter_vectors(value, length=3):
    """Every list of `length` numbers in parsed JSON."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        if len(value) == length and all(isinstance(item, float) for item in value):
            yield value
        for item in value:
            yield from iter_vectors(item, length)


def assert_no_rows(candidates, rows=ROWS):
    """No candidate rounds to a row."""
    errors = np.abs(np.reshape(candidates, (-1, 1, rows.shape[1])) - rows).max(axis=2)
    assert np.flatnonzero((errors < PRECISION).any(axis=0)).tolist() == []


def assert_no_secrets(text):
    assert [secret for secret in SECRETS if secret in text] == []


def assert_private_document(document):
    assert_no_secrets(json.dumps(document))
    vectors = np.reshape(list(iter_vectors(document)), (-1, len(COLUMNS)))
    assert_no_rows(vectors)
    if preparation := document.get("data", {}).get("preparation"):
        rows = ROWS
        if projection := preparation.get("projection"):
            rows = (ROWS - projection["offset"]) @ projection["matrix"]
            vectors = np.array(list(iter_vectors(document, rows.shape[1])))
        assert_no_rows(vectors * preparation["scale"] + preparation["centre"], rows)


def get_moments(mixture):
    """Means and covariances, also of the family `semiparametric` on numeric columns."""
    if mixture.family.name == "semiparametric":
        return mixture["means"], mixture["variances"][:, None] * np.eye(len(COLUMNS))
    return mixture.moments()


def assert_private_path(result):
    """Recover rows from pairs of components, and from a Step's total minus its large components."""
    n = result.data.n
    steps = [step for step in result.path if step.ok]
    sizes = np.concatenate([step.mixture.weights for step in steps]) * n
    means = np.vstack([get_moments(step.mixture)[0] for step in steps])
    covariances = np.vstack([get_moments(step.mixture)[1] for step in steps])
    sums = sizes[:, None] * means
    larger, smaller = np.nonzero(np.abs(sizes[:, None] - sizes - 1) < 0.01)
    candidates = [means, sums[larger] - sums[smaller]]
    spreads = np.sqrt(np.einsum("kii->ki", covariances))
    candidates += [means + spreads, means - spreads]
    totals = [n * step.mixture.weights @ get_moments(step.mixture)[0] for step in steps]
    for step in steps:
        weights = n * step.mixture.weights
        candidates.append(totals - (weights * (weights > 1.5)) @ get_moments(step.mixture)[0])
    rows = result.transform(ROWS) if result.data.preparation.projection else ROWS
    assert_no_rows(result.data.preparation.restore(np.vstack(candidates)), rows)


@pytest.mark.parametrize("procedure", PROCEDURES)
def test_saved_result_is_private_and_predicts_the_same(procedure, source, tmp_path):
    result = select_rows(source, procedure)
    result.save(tmp_path / "fit.json")
    document = json.loads((tmp_path / "fit.json").read_text())
    loaded = mixsel.load(tmp_path / "fit.json")
    assert_private_document(document)
    assert_private_path(loaded)
    np.testing.assert_array_equal(loaded.predict(source), result.predict(source))
    assert result.to_dict() == document
    assert loaded.to_dict()["path"] == document["path"]
    index = max(i for i, step in enumerate(result.path) if step.ok)
    assert loaded.take(step=index).partition.sizes == result.take(step=index).partition.sizes
    assert result.to_frame()["height"][0] == OUTLIER[0]


def test_saved_latent_classes_are_private_and_predict_the_same(source, tmp_path):
    frame = pd.DataFrame(np.where(np.median(ROWS, axis=0) < ROWS, "high", "low"), columns=COLUMNS)
    frame["town"] = pd.read_csv(source)["town"]
    result = mixsel.select(frame, "lca", k="1:3")
    result.save(tmp_path / "fit.json")
    loaded = mixsel.load(tmp_path / "fit.json")
    assert "town" in loaded.columns
    assert_no_secrets((tmp_path / "fit.json").read_text())
    np.testing.assert_allclose(loaded.predict_proba(frame), result.predict_proba(frame), atol=1e-9)


@pytest.mark.parametrize("procedure", FORMULA_PROCEDURES)
def test_saved_regression_is_private_and_predicts_the_same(procedure, source, tmp_path):
    options = {"formula": "height ~ weight + pulse", "subject": "sender", "k": "1:2", "threads": 1}
    result = mixsel.select(source, procedure, **options)
    result.save(tmp_path / "fit.json")
    text = (tmp_path / "fit.json").read_text()
    assert_no_secrets(text)
    assert_no_rows(list(iter_vectors(json.loads(text))))
    assert not any(str(value) in text for value in OUTLIER)
    np.testing.assert_array_equal(mixsel.load(tmp_path / "fit.json").predict(source), result.labels)


def test_noise_box_and_row_centres_are_private(source):
    options = {"families": [{"use": "VVV", "noise": True}]}
    box = select_rows(source, "em", k=1, options=options).drop_rows()
    shared = box.selected.mixture.shared
    assert_no_rows(box.data.preparation.restore([shared["lows"] + np.exp(shared["log_widths"])]))
    result = select_rows(source, "maximin", k=4, options={"search.recentre": False})
    assert_private_document(result.to_dict())
    np.testing.assert_array_equal(result.drop_rows().predict(source), result.labels)


def test_start_partition_is_private(source):
    labels = np.array([3, *GROUPS[1:]])
    result = select_rows(source, "em", start=labels, options={"families": ["EII"]})
    assert_private_document(result.to_dict())
    assert get_note_fields(result.drop_rows(), "anonymisation.displaced") == {"size": 5}


def test_fit_without_small_groups_is_unchanged():
    result = mixsel.select(ROWS[1:], "em", k="1:3")
    for shared, step in zip(result.drop_rows().path, result.path, strict=True):
        assert shared.mixture is step.mixture


def test_page_and_tables_are_private(source, tmp_path, monkeypatch):
    projections = []

    def record_projection(*arguments):
        projections.append(project_data(*arguments))
        return projections[-1]

    monkeypatch.setattr(path_animation, "project_data", record_projection)
    monkeypatch.setattr(cluster_panels, "project_data", record_projection)
    result = select_rows(source, "agglomerative", k="2:4", truth="town")
    result = result.take(4).bootstrap(19, test=False)
    assert result.partition.sizes[-1] == 1
    result.write_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    images = re.findall(r"base64,([^\"]+)", page)
    texts = [page, result._repr_html_(), *(base64.b64decode(x).decode("latin-1") for x in images)]
    sheets = [result.fit_table(), result.distinguishing(), result.unclustered()]
    for sheet in [*sheets, *result.bootstrap_tables().values()]:
        sheet.write(tmp_path / "table.csv")
        texts.append((tmp_path / "table.csv").read_text(encoding="utf-8"))
    for text in texts:
        assert_no_secrets(text)
        assert not re.search(r"91\.357|91\.35699|86,?42[12]", text)
    assert "north" in page
    assert_private_document(result.to_dict())

    exact = project_data(result, len(ROWS))
    assert len(projections) >= 3
    for projection in projections:
        assert np.abs(projection.points - exact.points).max(axis=1).min() > PRECISION


def test_small_cell_has_a_complementary_suppression():
    towns = np.array(["north", "south", "east"])[np.arange(89) // 3 % 3]
    towns[(GROUPS[1:] == 0) & (towns == "east")] = "north"
    towns[np.flatnonzero(GROUPS[1:] == 0)[0]] = "east"
    frame = pd.DataFrame(ROWS[1:], columns=COLUMNS).assign(town=towns)
    sheet = mixsel.select(frame, "kmeans", k=3).unclustered()
    assert sorted(sheet[f"cluster {j}"].count(None) for j in range(3)) == [0, 0, 2]


@pytest.mark.parametrize("method", ["lda", "logistic", "nearest-centre"])
def test_classifier_is_private_and_predicts_the_same(method, source, tmp_path):
    trained = mixsel.classify(source, CLASSES, method, columns=COLUMNS)
    trained.save(tmp_path / "classifier.json")
    assert_private_document(json.loads((tmp_path / "classifier.json").read_text()))
    loaded = mixsel.load(tmp_path / "classifier.json")
    np.testing.assert_array_equal(loaded.predict(source), trained.predict(source))
    assert np.abs(loaded.means[-1] - ROWS[1:3].mean(axis=0)).max() > PRECISION


def test_pickled_estimators_are_private():
    selector = pickle.loads(pickle.dumps(MixtureSelector("procedure-b").fit(ROWS)))
    assert_no_rows(selector.means_)
    assert_private_path(selector.result_)
    np.testing.assert_array_equal(selector.predict(ROWS), selector.labels_)
    classifier = DiscriminantClassifier().fit(ROWS, CLASSES)
    assert_no_rows(classifier.means_)
    for estimator in (selector, classifier):
        content = pickle.dumps(estimator)
        assert not any(row.tobytes() in content for row in ROWS)


def test_studies_are_private(source):
    comparison = mixsel.compare(source, ["kmeans", "leader"], columns=COLUMNS, exclude=["grade"])
    assert_private_document(comparison.to_dict())
    failures = mixsel.compare(-ROWS, ["kmeans", "gamma-reduction"], k=2).to_dict()["failures"]
    assert "91.357" not in failures["gamma-reduction"]
    model = select_rows(source, "agglomerative", k=4)
    assert_private_document(mixsel.simulate(model, "kmeans", runs=1, threads=1).to_dict())
