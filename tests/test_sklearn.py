"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import nan_euclidean_distances
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from mixsel.sklearn import DiscriminantClassifier, MixtureSelector
from support import EXAMPLES, make_blobs, raises_code

ROWS, CLASSES = make_blobs(k=3, d=3, n=240)
ROWS = ROWS[CLASSES.argsort()][30:220] * [1, 10, 100]
CLASSES = np.sort(CLASSES)[30:220]
METHODS = ["lda", "qda", "logistic", "nearest-centre", "mixture"]


@pytest.mark.parametrize(
    "estimator", [MixtureSelector(), *map(DiscriminantClassifier, METHODS)], ids=repr
)
def test_estimator_checks(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("estimator", [MixtureSelector(n_components=2), DiscriminantClassifier()])
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_matches_gaussian_mixture():
    selector = MixtureSelector("em").fit(ROWS)
    start = {
        f"{name}_init": getattr(selector, f"{name}_") for name in ("weights", "means", "precisions")
    }
    reference = GaussianMixture(3, reg_covar=0, tol=1e-9, **start).fit(ROWS)
    fitted = {name for name in vars(reference) if name.endswith("_")}
    assert fitted <= set(vars(selector))
    for name in fitted - {"n_iter_", "lower_bounds_"}:
        assert_allclose(getattr(selector, name), getattr(reference, name), rtol=1e-5, err_msg=name)
    new_rows = ROWS[::3] + 0.5
    for method in ("predict", "predict_proba", "score", "score_samples", "aic", "bic"):
        assert_allclose(
            getattr(selector, method)(new_rows), getattr(reference, method)(new_rows), 1e-5, 1e-9
        )
    rows, clusters = selector.sample(500)
    assert (selector.predict(rows) == clusters).mean() > 0.99
    assert_array_equal(selector.fit_predict(ROWS), reference.predict(ROWS))


def test_excluded_columns_keep_positions():
    def add_redundant_columns(rows):
        return np.column_stack([np.full(len(rows), 7.0), rows, rows[:, 0] + rows[:, 1]])

    narrow, wide = (
        MixtureSelector("em", n_components=3).fit(x) for x in (ROWS, add_redundant_columns(ROWS))
    )
    assert_allclose(wide.means_, add_redundant_columns(narrow.means_))
    covariances = wide.covariances_
    assert_allclose(covariances @ wide.precisions_ @ covariances, covariances, atol=1e-6)
    rows = wide.sample(5)[0]
    assert_allclose(rows, add_redundant_columns(rows[:, 1:4]))


def test_pipelines_searches_and_pickles():
    frame = pd.DataFrame(ROWS, columns=["year", "id", "x"])
    folds = [(np.arange(190)[i::2], np.arange(190)[1 - i :: 2]) for i in (0, 1)]
    mixtures = make_pipeline(StandardScaler(), MixtureSelector("em"))
    search = GridSearchCV(mixtures, {"mixtureselector__n_components": [1, 2, 3]}, cv=folds)
    assert search.fit(frame).best_params_ == {"mixtureselector__n_components": 3}
    classifiers = GridSearchCV(
        DiscriminantClassifier(), {"method": METHODS[:3]}, scoring="neg_log_loss"
    )
    assert classifiers.fit(frame, np.array(list("abc"), object)[CLASSES]).best_score_ > -0.05
    assert classifiers.best_estimator_.result_.columns == ("year", "id", "x")
    for fitted in (search, classifiers):
        assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(frame), fitted.predict(frame))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_transform_of_wide_rows(convert):
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    rows = (rng.normal(size=(90, 1200)) + 2 * (np.arange(1200) % 3 == classes[:, None])).clip(0)
    model = MixtureSelector("kmeans", n_components=3).fit(convert(rows))
    assert adjusted_rand_score(classes, model.labels_) == 1
    centres = [rows[model.labels_ == j].mean(axis=0) for j in range(3)]
    assert_allclose(model.cluster_centers_, centres, atol=1e-6)
    assert model.covariances_.shape[1] == len(model.result_.model_columns)
    rows[0, :50] = np.nan
    assert_allclose(model.transform(convert(rows)), nan_euclidean_distances(rows, centres), 1e-6)


def test_warm_start_keeps_components_and_their_order():
    model = MixtureSelector("em", warm_start=True).fit(ROWS)
    labels = model.labels_
    weights = np.where(labels == 2, 5, 1)  # the smallest cluster becomes the largest
    assert_array_equal(model.fit(ROWS, sample_weight=weights).labels_, labels)
    assert {step.n_components for step in model.result_.path} == {3}
    assert model.set_params(n_components=2).fit(ROWS).n_components_ == 2


def test_scores_fall_with_distance_under_noise():
    outliers = np.random.default_rng(0).uniform(-40, 40, (12, 3)) * [1, 10, 100]
    rows = np.vstack([ROWS, outliers])
    options = {"families": [{"use": "VVV", "noise": True}]}
    model = MixtureSelector(n_components=3, options=options).fit(rows)
    assert model.outliers_[-12:].all()
    assert_array_equal(model.predict_outliers(rows), model.outliers_)
    ray = ROWS.max(axis=0) + np.geomspace(1, 1e4, 20)[:, None] * [1, 10, 100]
    assert (np.diff(model.score_samples(ray)) < -0.1).all()
    assert_allclose(model.score(rows) * len(rows), model.result_.log_likelihood, 1e-3)


def test_frame_with_categories():
    frame = pd.DataFrame({"x": ROWS[:, 0], "id": ROWS[:, 1], "kind": np.array([*"abc"])[CLASSES]})
    frame["code"] = pd.Categorical(np.array([30, 10, 20])[CLASSES])
    model = MixtureSelector(n_components=3).fit(frame)
    types = {column.name: column.type for column in model.result_.data.preparation.schema}
    assert types == {"x": "continuous", "id": "continuous", "kind": "nominal", "code": "nominal"}
    assert adjusted_rand_score(CLASSES, model.predict(frame)) == 1
    assert_array_equal(model.transform(frame).argmin(axis=1), model.labels_)


def test_tie_goes_to_first_class():
    rows = np.array([[-2, -1, 0, 1, 2, 2, 3, 4, 5, 6]]).T
    classifier = DiscriminantClassifier().fit(rows, ["b"] * 5 + ["a"] * 5)
    assert classifier.predict([[2], [0]]).tolist() == ["a", "b"]


@pytest.mark.parametrize("procedure", ["auto", "kmeans", "agglomerative"])
def test_fitted_selector_stores_no_rows(procedure):
    model = MixtureSelector(procedure, n_components=3).fit(ROWS)
    pickled = pickle.dumps(model)
    prepared = model.result_.data.preparation.prepare(ROWS)
    for values in (ROWS[:, 0], prepared[:, 0]):
        # A column's median is its centre, and its minimum a bound of the noise component.
        ranks = {rank for rank, value in enumerate(np.sort(values)) if value.tobytes() in pickled}
        assert ranks <= {0, 94, 95}
    assert_array_equal(pickle.loads(pickled).predict(ROWS), model.labels_)
    assert "3 clusters" in model.result_.report()


def test_empty_class_name_raises():
    with raises_code("sklearn.empty_class_name"):
        DiscriminantClassifier().fit(ROWS, np.array(["", "a", "b"])[CLASSES])


def test_empty_column_name():
    frame = pd.DataFrame(ROWS, columns=[" a", "a ", ""])
    model = MixtureSelector("kmeans", n_components=3).fit(frame)
    assert_array_equal(model.predict(frame), model.labels_)


def test_family_without_moments(binary_plugin):
    rows = pd.read_csv(EXAMPLES / "mixsel-binary/symptoms.csv").to_numpy(float)
    model = MixtureSelector("kmeans", n_components=3).fit(ROWS)
    model.set_params(procedure="binary").fit(rows)
    assert not {"means_", "covariances_", "precisions_", "precisions_cholesky_"} & set(vars(model))
    probabilities = model.result_.parameters["probabilities"]
    densities = np.where(rows[:, None], probabilities, 1 - probabilities).prod(axis=2)
    assert_allclose(model.score_samples(rows), np.log(densities @ model.weights_))
    assert_array_equal(model.predict(rows), model.labels_)
    assert set(model.sample(20)[0].ravel()) == {0, 1}


def test_min_size_excludes_small_cluster():
    sizes = [100, 100, 15]
    rows = np.random.default_rng(0).normal(np.repeat([[0, 0], [20, 0], [0, 9]], sizes, axis=0))
    assert MixtureSelector().fit(rows).n_clusters_ == 3
    assert MixtureSelector(min_size=0.1).fit(rows).n_clusters_ == 2
