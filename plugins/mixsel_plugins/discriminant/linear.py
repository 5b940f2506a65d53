"""Fisher's linear discriminant analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, Note
from mixsel.plugin import Classifier, Fitted, Lesson, Training, option
from mixsel_plugins.discriminant.covariances import (
    compute_downdates,
    compute_whiteners,
    estimate_pooled_covariance,
)


class AffineClassifier(Classifier):
    """The base class of classifiers that fit `slopes` (g, d) and `intercepts` (g,)."""

    def discriminants(self, fitted: Fitted, rows: Array) -> Array:
        values: Array = fitted["slopes"] @ rows.T  # rows along the contiguous axis
        values += fitted["intercepts"][:, None]
        return values.T


@frozen(kw_only=True)
class Linear(AffineClassifier):
    """Normal classes with a common covariance, so that the boundaries are linear.

    The canonical axes maximise the variance between classes over that within them. A row's score
    is row · coefficients - constant, which has variance 1 within classes and mean 0 over them.
    """

    name = "lda"

    shrinkage: float = option(
        0.0, "Shrink the within-class correlations by this fraction.", at_least=0, at_most=1
    )

    def fit(self, training: Training, ctx: Lesson) -> Fitted:
        hint = Note("discriminant.hint_shrinkage")
        covariance = estimate_pooled_covariance(training, self.shrinkage, hint)
        whitener = compute_whiteners(covariance)
        priors = training.priors
        centre = priors @ training.means
        means = (training.means - centre) @ whitener.T
        _, scales, axes = np.linalg.svd(np.sqrt(priors)[:, None] * means, full_matrices=False)
        rank = min(len(priors) - 1, max(1, int((scales > 1e-8 * scales[0]).sum())))
        variances = scales[:rank] ** 2
        coefficients = whitener.T @ axes[:rank].T
        # An axis's sign is arbitrary: make its largest standardised coefficient positive.
        largest = np.abs(coefficients * np.sqrt(np.diag(covariance))[:, None]).argmax(axis=0)
        coefficients *= np.sign(coefficients[largest, np.arange(rank)])
        slopes = means @ whitener
        return {
            "slopes": slopes,
            "intercepts": np.log(priors) - (means**2).sum(axis=1) / 2 - slopes @ centre,
            "coefficients": coefficients,
            "constants": centre @ coefficients,
            "proportion_of_trace": variances / (variances.sum() or 1),
        }

    def leave_one_out(self, training: Training, fitted: Fitted) -> Array | None:
        """By the Sherman-Morrison formula, in coordinates where the within-class scatter is I.

        Removing weight t from a class of size m subtracts c uu' from that scatter, where u is the
        row minus its mean and c = t m / (m - t), and scales u by m / (m - t). A deviation v then
        has the squared norm v'v + c (u'v)² / (1 - c u'u).
        """
        if self.shrinkage:
            return None
        whitener = compute_whiteners(training.scatters.sum(axis=0))
        classes = training.classes
        true_class = classes, np.arange(len(classes))
        means = (training.means - training.means[0]) @ whitener.T
        u = whitener @ (training.rows - training.means.take(classes, axis=0)).T
        uu = np.einsum("dn,dn->n", u, u)
        # w (g, n) is the mean of the row's class minus the mean of each class, so v = u + w.
        projections = means @ u
        uw = projections[true_class] - projections
        ww = np.array([((means - mean) ** 2).sum(axis=1) for mean in means]).take(classes, axis=1)
        removed, inflation, ratio = compute_downdates(training, uu)
        distances = uu + 2 * uw + ww + removed * inflation / ratio * (uu + uw) ** 2
        distances[true_class] = inflation**2 * uu / ratio
        dof = training.sizes.sum() - removed - len(means)
        return np.asarray(np.log(training.priors)[:, None] - dof / 2 * distances).T

    def scores(self, fitted: Fitted, rows: Array, names: Sequence[str]) -> dict[str, Array]:
        scores = rows @ fitted["coefficients"] - fitted["constants"]
        return dict(zip(_list_axis_names(fitted), scores.T, strict=True))

    def describe(
        self, fitted: Fitted, columns: Sequence[str], names: Sequence[str]
    ) -> dict[str, Any]:
        return {
            "formula": "score = row · coefficients - constant",
            "axes": _list_axis_names(fitted),
            **{name: fitted[name] for name in ("coefficients", "constants", "proportion_of_trace")},
        }


def _list_axis_names(fitted: Fitted) -> list[str]:
    return [f"LD{j + 1}" for j in range(len(fitted["constants"]))]
