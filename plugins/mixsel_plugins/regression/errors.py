"""Standard errors of the coefficients, and the terms that have none."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Mixture
from mixsel.model.formula_family import find_formula_family
from mixsel.model.keys import STRUCTURAL_MODEL
from mixsel.plugin import Analysis
from mixsel.toolkit.design_matrices import invert_identified
from mixsel.toolkit.em import evaluate_mixture
from mixsel_plugins.regression.family import Regression
from mixsel_plugins.regression.likelihood import (
    COEFFICIENTS,
    FACTORS,
    VARIANCES,
    evaluate_components,
)

STEP_SIZE = 1e-6


def get_regression(result: Any) -> Regression | None:
    """The selected Step's regression family, which another family may wrap."""
    family = find_formula_family(result.selected.mixture.family)
    return family if isinstance(family, Regression) else None


@frozen
class CoefficientErrors(Analysis):
    """Standard errors of a regression's coefficients: design-based, or else model-based."""

    name = "coefficient-errors"

    def __call__(self, result: Any) -> Mapping[str, Any]:
        if (family := get_regression(result)) is None:
            return {}
        data = result.dataset
        mixture = result.selected.mixture.take(result.component_order)
        structural = result.get_analysis(STRUCTURAL_MODEL) or {}
        records = [
            r for r in structural.get("parameter_errors", ()) if r["parameter"] == COEFFICIENTS
        ]
        errors = np.full(mixture[COEFFICIENTS].shape, np.nan)
        for record in records:
            index = family.design.names.index(record["label"])
            errors[record["cluster"], index] = record["standard_error"]
        if not records:
            whitening = np.array(family.design.whitening)
            with suppress(FitError, np.linalg.LinAlgError):
                covariances = whitening @ _compute_covariances(mixture, data) @ whitening.T
                variances = covariances.diagonal(axis1=1, axis2=2)
                errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        is_separated = find_separated_terms(family, mixture, data)
        labels = result.labels
        return {
            "standard_errors": np.where(is_separated, np.nan, errors),
            "is_design_based": bool(records),
            "separated_terms": [list(compress(family.design.names, row)) for row in is_separated],
            "row_counts": np.bincount(labels[labels >= 0], minlength=result.n_clusters),
        }


def find_separated_terms(family: Regression, mixture: Mixture, data: Dataset) -> Array:
    """(k, p) whether each component's likelihood is flat along each term.

    Random effects are left out: large ones reduce the information, but cause no divergence.
    """
    block = data.rows()
    responsibilities = mixture.family.posterior(mixture, block)[0].T * block.weights
    observations = family.get_observations(block)
    evaluation = evaluate_components(family.response_family, 0, mixture.parameters, observations)
    whitening = np.array(family.design.whitening)
    matrices = evaluation.sum_statistics(responsibilities)["information"]
    return np.array([invert_identified(information, whitening)[1] for information in matrices])


def _compute_covariances(mixture: Mixture, data: Dataset) -> Array:
    """(k, p, p) for the whitened coefficients, by supplemented EM (Meng & Rubin 1991).

    Adding t'beta to the log-likelihood moves its maximum by Cov t. It moves one EM step by the
    complete-data covariance times t, and so the fixed point by (I - J)^-1 times that, where J is
    the Jacobian of the EM map. This needs no derivative of the other parameters.
    """
    k, p = mixture[COEFFICIENTS].shape
    variances = mixture.parameters.get(VARIANCES, np.ones(k))
    arrays = {COEFFICIENTS: mixture[COEFFICIENTS], "weights": mixture.weights, **mixture.parameters}
    units = {COEFFICIENTS: np.sqrt(variances)[:, None], VARIANCES: variances}
    units["weights"] = mixture.weights
    if FACTORS in arrays:
        units[FACTORS] = 1 + np.abs(mixture[FACTORS])
    scales = np.concatenate(
        [np.broadcast_to(units.get(name, 1.0), values.shape) for name, values in arrays.items()],
        axis=None,
    )
    edges = np.cumsum([values.size for values in arrays.values()])[:-1]

    def apply_em_step(vector: Array) -> Array:
        pieces = zip(arrays.items(), np.split(vector * scales, edges), strict=True)
        parameters = {name: piece.reshape(values.shape) for (name, values), piece in pieces}
        weights = parameters.pop("weights")
        start = evolve(mixture, weights=weights, parameters=parameters)
        updated = mixture.family.maximise(*evaluate_mixture(data, start)[1:], data)
        values = {"weights": updated.weights, **updated.parameters}
        return np.asarray(np.concatenate([values[name] for name in arrays], axis=None) / scales)

    vector = np.concatenate(list(arrays.values()), axis=None) / scales
    identity = np.eye(len(vector))
    images = np.array([apply_em_step(vector + STEP_SIZE * shift) for shift in identity])
    jacobian = (images - apply_em_step(vector)).T / STEP_SIZE
    inflation = np.linalg.pinv(identity - jacobian, 1e-8)[: k * p, : k * p]
    blocks = np.einsum("jajb->jab", inflation.reshape(k, p, k, p))
    information = evaluate_mixture(data, mixture)[3]["information"]
    complete = np.linalg.pinv(information, 1e-12, hermitian=True) * variances[:, None, None]
    return np.asarray(blocks @ complete)
