"""Multinomial logistic regression of a latent cluster on a whitened design matrix.

Coefficients are (k, terms). Adding one vector to all k rows does not change the model.
"""

import numpy as np

from mixsel.model import Array, normalise_log_joint

MAX_ITERATIONS = 200
MAX_STEP = 2.0
"""The largest change of a coefficient in one Newton step, in log odds per standard deviation."""
TOLERANCE = 1e-12
"""The log-likelihood gain per observation at convergence."""


def compute_log_prior(coefficients: Array, design: Array) -> Array:
    """log P(cluster | covariates), (n, k)."""
    logits = design @ coefficients.T
    return np.asarray(logits - normalise_log_joint(logits)[1][:, None])


def multiply_rows(factors: Array, design: Array) -> Array:
    """The row-wise Kronecker product (n, k terms) of `factors` (n, k) and `design`."""
    return np.asarray(factors[:, :, None] * design[:, None, :]).reshape(len(design), -1)


def compute_information(probabilities: Array, design: Array, weights: Array) -> Array:
    """The sum over rows of w (diag(p) - pp') x zz', without the first cluster's coefficients."""
    term_count = design.shape[1]
    products = multiply_rows(probabilities[:, 1:], design)
    weighted = products.T * weights
    blocks = np.arange(products.shape[1]) // term_count
    diagonal = np.tile(weighted @ design, probabilities.shape[1] - 1) * (blocks[:, None] == blocks)
    return np.asarray(diagonal - weighted @ products)


def compute_newton_step(gradient: Array, information: Array) -> Array:
    """A bounded ascent step (k, terms) from `gradient` (k, terms). Its first row is 0."""
    step = np.zeros(gradient.shape)
    if information.size:
        eigenvalues, vectors = np.linalg.eigh(information)
        curvatures = np.maximum(np.abs(eigenvalues), 1e-13 * np.abs(eigenvalues).max() + 1e-100)
        lengths = np.clip(gradient[1:].ravel() @ vectors / curvatures, -MAX_STEP, MAX_STEP)
        step[1:] = (vectors @ lengths).reshape(step[1:].shape)
    return step


def evaluate_model(
    coefficients: Array, design: Array, log_densities: Array
) -> tuple[Array, Array, Array]:
    """The priors (n, k), posteriors (n, k) and log-likelihoods (n,)."""
    log_prior = compute_log_prior(coefficients, design)
    return np.exp(log_prior), *normalise_log_joint(log_prior + log_densities)


def compute_observed_information(
    priors: Array, posteriors: Array, design: Array, weights: Array
) -> Array:
    """The complete information less the missing information."""
    complete, missing = (compute_information(p, design, weights) for p in (priors, posteriors))
    return np.asarray(complete - missing)


def fit_coefficients(design: Array, log_densities: Array, weights: Array) -> Array:
    """The maximum likelihood, given each row's log-density (n, k) under each cluster."""
    coefficients = np.zeros((log_densities.shape[1], design.shape[1]))
    priors, posteriors, log_likelihoods = evaluate_model(coefficients, design, log_densities)
    for iteration in range(MAX_ITERATIONS):
        # The likelihood is not concave. The first steps are EM's, which stay in the basin.
        if iteration < 3:
            information = compute_information(priors, design, weights)
        else:
            information = compute_observed_information(priors, posteriors, design, weights)
        step = compute_newton_step((posteriors - priors).T * weights @ design, information)
        for fraction in 0.5 ** np.arange(30):
            trial = evaluate_model(coefficients + fraction * step, design, log_densities)
            if (gain := weights @ (trial[2] - log_likelihoods)) >= 0:
                coefficients = coefficients + fraction * step
                priors, posteriors, log_likelihoods = trial
                break
        if gain <= TOLERANCE * weights.sum():
            break
    return coefficients
