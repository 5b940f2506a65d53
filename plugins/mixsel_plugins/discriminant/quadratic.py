"""Quadratic discriminant analysis."""

import numpy as np
from attrs import frozen

from mixsel.model import Array, Note
from mixsel.plugin import Classifier, Fitted, Lesson, Training, option
from mixsel.toolkit.distances import compute_mahalanobis
from mixsel_plugins.discriminant.covariances import (
    compute_downdates,
    compute_whiteners,
    estimate_class_covariances,
)


@frozen(kw_only=True)
class Quadratic(Classifier):
    """Normal classes with separate covariances, so that the boundaries are quadratic."""

    name = "qda"

    shrinkage: float = option(
        0.0, "The weight of the pooled covariance in each class's.", at_least=0, at_most=1
    )

    def fit(self, training: Training, ctx: Lesson) -> Fitted:
        hint = Note("discriminant.hint_lda")
        whiteners = compute_whiteners(estimate_class_covariances(training, self.shrinkage, hint))
        log_roots = np.log(np.diagonal(whiteners, axis1=1, axis2=2)).sum(axis=1)  # -ln|S| / 2
        return {
            "means": training.means,
            "whiteners": whiteners,
            "intercepts": np.log(training.priors) + log_roots - log_roots.max(),
        }

    def discriminants(self, fitted: Fitted, rows: Array) -> Array:
        distances = compute_mahalanobis(rows, fitted["means"], fitted["whiteners"])
        return np.asarray(fitted["intercepts"][:, None] - distances / 2).T

    def leave_one_out(self, training: Training, fitted: Fitted) -> Array | None:
        """As in `Linear`, for the row's class only. Its determinant is scaled by 1 - c u'u."""
        if self.shrinkage:
            return None
        d = len(training.columns)
        distances = compute_mahalanobis(training.rows, fitted["means"], fitted["whiteners"])
        true_class = training.classes, np.arange(len(training.classes))
        dof = training.sizes[training.classes] - 1
        uu = distances[true_class] / dof
        removed, inflation, ratio = compute_downdates(training, uu)
        reduced_dof = np.where(dof - removed < d, np.nan, dof - removed)
        log_determinant_change = np.log(ratio) + d * np.log(dof / reduced_dof)
        distances[true_class] = reduced_dof * inflation**2 * uu / ratio + log_determinant_change
        return np.asarray(fitted["intercepts"][:, None] - distances / 2).T
