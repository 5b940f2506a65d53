"""Classification by distance."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from attrs import frozen

from mixsel.model import Array, Note
from mixsel.plugin import Classifier, Distance, Fitted, Lesson, Training, guard_part, option
from mixsel_plugins.discriminant.covariances import (
    estimate_class_covariances,
    estimate_pooled_covariance,
)


@frozen(kw_only=True)
class NearestCentre(Classifier):
    """The class whose mean is nearest, by any distance."""

    name = "nearest-centre"
    probabilistic = False

    distance: Distance = option("euclidean", "The distance from a row to a class's mean.")
    covariance: Literal["own", "pooled"] = option(
        "own", "For a distance that uses one: each class's covariance, or the pooled one."
    )
    scale: Literal["auto", "standard", "none"] = option(
        "auto", "Standardise the columns: if their scales differ tenfold, always, or never."
    )

    def fit(self, training: Training, ctx: Lesson) -> Fitted:
        scales = np.sqrt(np.diag(training.scatter) / training.sizes.sum())
        units = np.ones(len(scales))
        covariances = None
        if self.distance.uses_covariances and self.covariance == "own":
            covariances = estimate_class_covariances(training, 0, Note("discriminant.hint_pooled"))
        elif self.distance.uses_covariances:
            pooled = estimate_pooled_covariance(training, 0, Note("discriminant.hint_distance"))
            covariances = pooled[None].repeat(len(training.names), axis=0)
        elif self.scale == "standard":
            units = scales
        elif self.scale == "auto" and (ratio := scales.max() / scales.min()) > 10:
            units = scales
            ctx.note(Note("discriminant.standardised", ratio=ratio))
        return {"centres": training.means / units, "units": units, "covariances": covariances}

    def discriminants(self, fitted: Fitted, rows: Array) -> Array:
        scaled = rows if (fitted["units"] == 1).all() else rows / fitted["units"]
        return -guard_part(self.distance)(scaled, fitted["centres"], fitted["covariances"])

    def scores(self, fitted: Fitted, rows: Array, names: Sequence[str]) -> dict[str, Array]:
        prefix = "squared_distance" if self.distance.squared else "distance"
        distances = -self.discriminants(fitted, rows).T
        return {f"{prefix}_{name}": values for name, values in zip(names, distances, strict=True)}

    def describe(
        self, fitted: Fitted, columns: Sequence[str], names: Sequence[str]
    ) -> dict[str, Any]:
        return {"distance": self.distance.name, "standardised": bool((fitted["units"] != 1).any())}
