"""`DiscriminantClassifier`: `classify` as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mixsel.api.classification import classify
from mixsel.classification.anonymisation import anonymise_classifier
from mixsel.errors import MixselError, Note
from mixsel.model import Array, Table
from mixsel.sklearn.inputs import build_table, fit_embedding, resolve_run_settings

_ARRAY_FORMAT = {"dtype": np.float64, "order": "C"}


class DiscriminantClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier with any of the methods of `classify`.

    Args:
        method: A classifier or its name: lda, qda, logistic, nearest-centre, mixture, a plugin's.
        priors: "equal", or a number for each class. By default, the class proportions.
        options: The method's options, such as `{"distance": "mahalanobis"}`.
        random_state: The seed.
        n_jobs: The number of threads; by default, all cores. The result does not depend on it.

    Attributes:
        classes_, priors_, means_: As in `LinearDiscriminantAnalysis`.
        weights_: `priors_`, under its name in `GaussianMixture`.
        result_: The whole `Classification`, with its parameters and report, but no rows.
    """

    def __init__(
        self,
        method: Any = "lda",
        *,
        priors: Any = None,
        options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.priors = priors
        self.options = options
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        rows, y = validate_data(self, X, y, ensure_min_samples=2, **_ARRAY_FORMAT)
        check_classification_targets(y)
        table = build_table(self, rows)
        settings = resolve_run_settings(self)
        classes = y.astype(str) if y.dtype == object else y
        result = classify(
            table, classes, self.method, priors=self.priors, options=self.options, **settings
        )
        if result.data.rows_used < len(rows):
            raise MixselError(Note("sklearn.empty_class_name"))
        self.result_ = anonymise_classifier(result)
        self.classes_ = result.classes.astype(y.dtype)
        self.priors_ = self.weights_ = result.priors
        _, matrix, offset = fit_embedding(table, result.columns)
        self.means_ = self.result_.means @ matrix + offset
        return self

    def predict(self, X: Any) -> Array:
        """Each row's class. A tie goes to the first class."""
        table = self._validate_rows(X)
        indices = self.result_.predict_indices(table)
        if (ties := indices < 0).any():
            indices[ties] = self.result_.predict_proba(table.values[ties]).argmax(axis=1)
        return np.asarray(self.classes_.take(indices))

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes)."""
        table = self._validate_rows(X)
        return self.result_.predict_proba(table)

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _validate_rows(self, X: Any) -> Table:
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, **_ARRAY_FORMAT)
        return Table(values=rows, columns=self.result_.data.input_columns)
