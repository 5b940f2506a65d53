"""The regression of cluster on covariates, with sandwich standard errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Mixture
from mixsel.toolkit.design_matrices import compute_whitening, invert_identified, is_varying
from mixsel.toolkit.survey import find_role_column
from mixsel_plugins.covariates import multinomial
from mixsel_plugins.covariates.family import LOGITS, ConditionalFamily
from mixsel_plugins.covariates.first_step import FirstStep
from mixsel_plugins.covariates.terms import (
    INTERCEPT,
    Term,
    build_design,
    get_levels,
    select_terms,
)

Row = dict[str, Any]


@frozen(eq=False)
class Regression:
    """The log odds of each other cluster against cluster 0, on the whitened design."""

    terms: Sequence[Term]
    whitening: Array
    coefficients: Array
    """((k - 1) terms,)."""
    contributions: Array
    """(rows, (k - 1) terms) each row's weighted influence on them."""
    is_separated: Array
    """((k - 1) terms,) whether a coefficient in the user's units has no finite estimate."""


def fit_three_step(first: FirstStep, columns: Sequence[str]) -> tuple[Regression, list[Note]]:
    """Vermunt's (2010) estimator: the modal cluster is an indicator with known error rates."""
    is_complete = ~np.isnan([first.auxiliary[name] for name in columns]).any(axis=0)
    if not is_complete.any():
        raise MixselError(Note("covariates.no_complete_rows", columns=list(columns)))
    auxiliary = {name: first.auxiliary[name][is_complete] for name in columns}
    if subject := find_role_column(first.table, "subject"):
        for name, values in auxiliary.items():
            if is_varying(values, first.auxiliary[subject][is_complete]):
                raise MixselError(Note("covariates.varies_within_subject", column=name))
    levels = {name: get_levels(first.table, name) for name in columns}
    weights = first.weights[is_complete]
    terms, notes = select_terms(levels, auxiliary, weights)
    labels = first.labels[is_complete]
    design = build_design(terms, auxiliary, len(weights))
    whitening = compute_whitening(design, weights)
    design = design @ whitening
    log_densities = np.log(np.maximum(first.error_matrix, 1e-100)).T[labels]
    coefficients = multinomial.fit_coefficients(design, log_densities, weights)
    priors, posteriors, log_likelihoods = multinomial.evaluate_model(
        coefficients, design, log_densities
    )
    information = multinomial.compute_observed_information(priors, posteriors, design, weights)
    inverse, is_separated = invert_identified(information, whitening)

    # The derivative of the score with respect to each entry of the error matrix.
    k = first.k
    ratios = priors * (weights * np.exp(-log_likelihoods))[:, None]
    derivatives = np.zeros((k, design.shape[1], k, k))
    for label in range(k):
        rows = labels == label
        products = multinomial.multiply_rows(posteriors[rows], design[rows])
        derivatives[..., label] = -(products.T @ ratios[rows]).reshape(k, -1, k)
        derivatives[range(k), :, range(k), label] += ratios[rows].T @ design[rows]
    scores = first.propagate_errors(derivatives[1:].reshape(-1, k, k))
    residuals = (posteriors - priors)[:, 1:] * weights[:, None]
    scores[is_complete] += multinomial.multiply_rows(residuals, design)
    regression = Regression(
        terms, whitening, coefficients[1:].ravel(), scores @ inverse, is_separated
    )
    return regression, notes


def extract_one_step(first: FirstStep, family: ConditionalFamily) -> Regression:
    """The coefficients of a joint fit, in which each cluster is one component."""
    order = first.membership.argmax(axis=0)

    def get_contrasts(mixture: Mixture) -> Array:
        return np.asarray(mixture[LOGITS][order[1:]] - mixture[LOGITS][order[0]]).ravel()

    mixture = first.step.mixture
    whitening = np.array(family.whitening)
    design = build_design(family.terms, first.auxiliary, len(first.used)) @ whitening
    priors = np.exp(multinomial.compute_log_prior(mixture[LOGITS][order], design))
    information = multinomial.compute_information(priors, design, first.weights)
    coefficients = get_contrasts(mixture)
    contributions = np.full((len(design), len(coefficients)), np.nan)
    if first.linearisation:
        jacobian = first.linearisation.differentiate(get_contrasts)
        contributions = first.compute_fit_contributions(jacobian)
    is_separated = invert_identified(information, whitening)[1]
    return Regression(family.terms, whitening, coefficients, contributions, is_separated)


def tabulate_effects(first: FirstStep, regression: Regression) -> tuple[list[Row], list[Row]]:
    """A row for each cluster and term, and the Wald test of each covariate."""
    labels = [INTERCEPT, *(term.label for term in regression.terms)]
    unwhitening = np.kron(np.eye(first.k - 1), regression.whitening)
    estimates = np.where(regression.is_separated, np.nan, unwhitening @ regression.coefficients)
    covariance = first.compute_covariance(regression.contributions @ unwhitening.T)
    errors = np.where(regression.is_separated, np.nan, np.sqrt(covariance.diagonal()))

    def test_coefficients(indices: Any) -> dict[str, float]:
        return first.run_wald_test(estimates[indices], covariance[np.ix_(indices, indices)])

    effects = [
        {
            "cluster": 1 + index // len(labels),
            "term": labels[index % len(labels)],
            "estimate": estimates[index],
            "standard_error": errors[index],
            "p_value": test_coefficients([index])["p_value"],
        }
        for index in range(len(estimates))
    ]
    columns = np.array(["", *(term.column for term in regression.terms)] * (first.k - 1))
    tests = [
        {"covariate": name, **test_coefficients(np.flatnonzero(columns == name))}
        for name in dict.fromkeys(term.column for term in regression.terms)
    ]
    return effects, tests
