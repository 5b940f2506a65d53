"""`MixtureSelector`: `select` as a scikit-learn estimator."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from attrs import evolve
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from mixsel.api.result import Result
from mixsel.api.selection import select
from mixsel.config.procedures import ProcedureLike, resolve_procedure
from mixsel.engine.context import KLike, parse_k
from mixsel.errors import MixselError, Note
from mixsel.io.matrices import MIN_WIDE_COLUMNS, is_sparse
from mixsel.io.tables import read_table
from mixsel.model import Array, encode_one_hot
from mixsel.model.projection import Matrix, get_stored_values, iter_chunks, replace_values
from mixsel.sklearn.inputs import build_table, fit_embedding, has_categories, resolve_run_settings

_ALLOW_NAN = {
    "dtype": [np.float64, np.float32],
    "order": "C",
    "accept_sparse": "csr",
    "ensure_all_finite": "allow-nan",
}
_MOMENT_ATTRIBUTES = (
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "cluster_centers_",
)


class MixtureSelector(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    DensityMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """A mixture that selects its number of components, with the interface of `GaussianMixture`.

    Args:
        procedure: A procedure's name, a TOML file, or a `Procedure`.
        n_components: A number, or a range to select from. By default the range grows as needed.
        criterion: The selection criterion. By default, the procedure's.
        min_size: The least share of the rows in a cluster, such as 0.05.
        options: The procedure's keys to override, dotted where nested.
        warm_start: Whether `fit` starts from the previous fit, and keeps its number of components.
        random_state: The seed.
        n_jobs: The number of threads; by default, all cores. The result does not depend on it.

    Attributes:
        weights_, converged_, n_iter_, lower_bound_, lower_bounds_: As in `GaussianMixture`.
        means_, covariances_, precisions_, precisions_cholesky_: As in `GaussianMixture` with full
            covariances. They are absent if the family has no moments: see `result_.summaries`.
            After a reduction, all but `means_` are in `result_.model_columns`.
        cluster_centers_: (clusters, columns), as in `KMeans`, if the family has moments.
        outliers_: Whether each training row lies outside every cluster.
        n_components_, n_clusters_, labels_: The selected sizes, and each training row's cluster.
        result_: The `Result`, with its path and report but no rows, as if it had been saved.
    """

    def __init__(
        self,
        procedure: ProcedureLike = "auto",
        *,
        n_components: KLike = None,
        criterion: str | None = None,
        min_size: float | str | None = None,
        options: Mapping[str, Any] | None = None,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.procedure = procedure
        self.n_components = n_components
        self.criterion = criterion
        self.min_size = min_size
        self.options = options
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """NaN marks a missing value. A weight of 2 is the same as a repeated row."""
        previous = getattr(self, "result_", None) if self.warm_start else None
        result = self._select_model(self._read_training_rows(X, sample_weight, previous), previous)
        step = result.selected
        self.n_components_ = result.n_components
        self.n_clusters_ = result.n_clusters
        self.labels_ = result.labels
        self.outliers_ = result.outliers
        self.weights_ = result.weights
        self._n_features_out = result.n_clusters
        self.converged_ = step.converged
        self.n_iter_ = step.iterations
        self.lower_bound_ = step.log_likelihood / result.data.n
        trace = step.trace.get("log_likelihood", np.zeros(1))
        self.lower_bounds_ = (trace - trace[-1]) / result.data.n + self.lower_bound_
        self.result_ = result.drop_rows()
        table = result.rows()
        is_complete = result.columns == table.columns
        self._embedding = None if is_complete else fit_embedding(table, result.columns)
        for name in _MOMENT_ATTRIBUTES:  # those of an earlier fit
            self.__dict__.pop(name, None)
        if step.mixture.family.has_moments:
            self._set_moments(self.result_)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return np.asarray(self.fit(X, sample_weight=sample_weight).labels_)

    def predict(self, X: Any) -> Array:
        """Each row's cluster; -1 for a row that cannot be used."""
        rows = self._validate_rows(X)
        return self.result_.predict(rows)

    def predict_proba(self, X: Any) -> Array:
        """(rows, clusters). A sparse `X` needs at least 64 columns."""
        rows = self._validate_rows(X)
        # On a sparse matrix of 3 columns, `check_estimator` requires a classifier's output from
        # any `predict_proba`, or else an error.
        if is_sparse(rows) and rows.shape[1] < MIN_WIDE_COLUMNS:
            raise TypeError(Note("sklearn.narrow_sparse", count=MIN_WIDE_COLUMNS))
        return self.result_.predict_proba(rows)

    def predict_outliers(self, X: Any) -> Array:
        """Whether each row lies outside every cluster."""
        rows = self._validate_rows(X)
        result = self.result_
        return result.map_rows(result.open(rows), result.labeller.flag_outliers)

    def transform(self, X: Any) -> Array:
        """Each row's Euclidean distance to each of `cluster_centers_`, (rows, clusters).

        The observed columns stand for the missing ones. Without centres, it is 1 - `predict_proba`.
        """
        rows = self._validate_rows(X)
        if not hasattr(self, "cluster_centers_"):
            return 1 - self.result_.predict_proba(rows)
        table = self.result_.read(rows) if self._has_categories else read_table(rows)
        chunks = iter_chunks(table, table.columns)
        return np.vstack(
            [_compute_distances(values, self.cluster_centers_) for _, values in chunks]
        )

    def score_samples(self, X: Any) -> Array:
        """The log-density at each row; NaN for a row that cannot be used.

        A noise component is left out, since its constant density would give all outliers one score.
        """
        rows = self._validate_rows(X)
        return _remove_noise(self.result_).log_density(rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows that can be used, with any noise component."""
        log_likelihood, n = self._sum_log_densities(X, sample_weight)
        return log_likelihood / n

    def aic(self, X: Any) -> float:
        """-2 log L + 2p on the rows of X."""
        return -2 * self._sum_log_densities(X)[0] + 2 * self.result_.n_parameters

    def bic(self, X: Any) -> float:
        """-2 log L + p ln n on the rows of X."""
        log_likelihood, n = self._sum_log_densities(X)
        return float(-2 * log_likelihood + self.result_.n_parameters * np.log(n))

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows drawn from the model, and the cluster of each."""
        check_is_fitted(self)
        rows, clusters = self.result_.sample(n_samples, resolve_run_settings(self)["seed"])
        return self._embed_rows(rows), clusters

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _read_training_rows(self, X: Any, weights: Any, previous: Result | None) -> dict[str, Any]:
        """The arguments of `select` that describe the rows. Every column is an indicator."""
        reset = previous is None
        self._has_categories = has_categories(X)
        if self._has_categories:
            validate_data(self, X, reset=reset, skip_check_array=True)
            return {"data": X, "columns": "*", "weights": weights}
        rows = validate_data(self, X, reset=reset, ensure_min_samples=2, **_ALLOW_NAN)
        if resolve_procedure(self.procedure, self.options or {}).indicators == "numeric":
            return {"data": build_table(self, rows, weights)}
        if hasattr(self, "feature_names_in_"):
            return {"data": X, "columns": "*", "weights": weights}
        return {"data": rows, "weights": weights}

    def _select_model(self, arguments: Mapping[str, Any], previous: Result | None) -> Result:
        run_selection = partial(
            select,
            procedure=self.procedure,
            criterion=self.criterion,
            min_size=self.min_size,
            options=self.options,
            **arguments,
            **resolve_run_settings(self),
        )
        ks = parse_k(self.n_components)
        if previous is None or (ks and previous.n_components not in ks):
            return run_selection(k=ks)
        try:
            return run_selection(k=previous.n_components, start=previous)
        except MixselError as error:
            if error.code != "start.unsupported_search":
                raise
        return run_selection(k=previous.n_components)  # a tree, for example, has no start

    def _embed_rows(self, rows: Array) -> Array:
        """Rows in the clustered columns, as rows in all columns."""
        return rows @ self._embedding.matrix + self._embedding.offset if self._embedding else rows

    def _set_moments(self, result: Result) -> None:
        self.means_ = self._embed_rows(result.means)
        clusters = np.sort(result.partition.clusters)
        shares = encode_one_hot(clusters, result.n_clusters).T * result.weights
        centres = shares / shares.sum(axis=1, keepdims=True) @ result.centres
        self.cluster_centers_ = self._embed_rows(centres)
        indices = np.arange(len(result.model_columns))
        self.covariances_ = result.covariances
        if self._embedding and not result.data.preparation.reduction:
            indices, matrix, _ = self._embedding
            self.covariances_ = matrix.T @ result.covariances @ matrix
        self.precisions_cholesky_ = np.zeros_like(self.covariances_)
        factors = np.triu(np.linalg.inv(np.linalg.cholesky(result.covariances)).swapaxes(1, 2))
        self.precisions_cholesky_[:, indices[:, None], indices] = factors
        self.precisions_ = self.precisions_cholesky_ @ self.precisions_cholesky_.swapaxes(1, 2)

    def _validate_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        options = {"skip_check_array": True} if self._has_categories else _ALLOW_NAN
        return validate_data(self, X, reset=False, **options)

    def _sum_log_densities(self, X: Any, sample_weight: Any = None) -> tuple[float, float]:
        rows = self._validate_rows(X)
        log_densities = self.result_.log_density(rows)
        weights = np.ones(len(log_densities))
        if sample_weight is not None:
            weights = np.asarray(sample_weight, float)
        used = ~np.isnan(log_densities) & (weights > 0)
        return (float(weights[used] @ log_densities[used]), float(weights[used].sum()) or np.nan)


def _remove_noise(result: Result) -> Result:
    """`result` with the selected mixture's components alone."""
    mixture = result.selected.mixture
    if not mixture.shared.get("noise"):
        return result
    step = evolve(result.selected, mixture=evolve(mixture, shared={**mixture.shared, "noise": 0.0}))
    return evolve(result, path=(step,), index=0)


def _compute_distances(values: Matrix, centres: Array) -> Array:
    """(rows, centres), over the observed columns and scaled up to all; NaN for an empty row."""
    centres = np.nan_to_num(centres)
    is_missing = np.isnan(get_stored_values(values))
    missing = replace_values(values, is_missing.astype(np.float64))
    if isinstance(values, np.ndarray):
        squares = np.column_stack([np.nansum((values - centre) ** 2, axis=1) for centre in centres])
    else:
        values = replace_values(values, np.nan_to_num(values.data))
        squares = (values * values).sum(axis=1)[:, None] - 2 * values @ centres.T
        squares += (centres**2).sum(axis=1) - missing @ centres.T**2
    observed_shares = 1 - missing.sum(axis=1)[:, None] / values.shape[1]
    return np.asarray(np.sqrt(squares.clip(0) / np.where(observed_shares, observed_shares, np.nan)))
