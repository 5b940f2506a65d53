"""A transform for each skewed column, so that its largest values do not define the segments."""

import numpy as np
from attrs import frozen

from mixsel.model import Array, Preparation
from mixsel.plugin import Pilot, Preprocessed, Preprocessor

MIN_SKEWNESS = 1.0
COFACTOR_QUANTILE = 0.1
SIGNED_COFACTOR_QUANTILE = 0.9
"""For values on both sides of 0, which a small cofactor would push apart into two modes."""


@frozen
class CompressSkew(Preprocessor):
    """Apply asinh(x / c) to each column whose skewness exceeds 1 and is lowered by it.

    c is the lowest decile of the nonzero magnitudes. The transform is then close to a logarithm
    for most rows, and accepts the zeros and refunds that a logarithm would not.
    """

    name = "asinh"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        transforms = {}
        for column, values in zip(preparation.schema, pilot.values.T, strict=True):
            if column.is_categorical or column.name in preparation.transforms:
                continue
            weights = pilot.weights[~np.isnan(values)]
            if cofactor := _choose_cofactor(values[~np.isnan(values)], weights):
                transforms[column.name] = f"asinh:{cofactor:g}"
        return Preprocessed(preparation, transforms=transforms)


def _choose_cofactor(values: Array, weights: Array) -> float | None:
    """The cofactor, to one significant digit, or None if `values` need no transform."""
    skewness = abs(_compute_skewness(values, weights))
    if skewness <= MIN_SKEWNESS:
        return None
    is_signed = 0.05 < np.average(values < 0, weights=weights) < 0.95
    is_nonzero = values != 0
    quantile = np.quantile(
        np.abs(values[is_nonzero]),
        SIGNED_COFACTOR_QUANTILE if is_signed else COFACTOR_QUANTILE,
        weights=weights[is_nonzero],
        method="inverted_cdf",
    )
    cofactor = float(f"{quantile:.0e}")
    is_lower = abs(_compute_skewness(np.arcsinh(values / cofactor), weights)) < skewness
    return cofactor if is_lower else None


def _compute_skewness(values: Array, weights: Array) -> float:
    deviations = values - np.average(values, weights=weights)
    deviations /= np.abs(deviations).max()
    second, third = (np.average(deviations**power, weights=weights) for power in (2, 3))
    return float(third / second**1.5)
