"""The similarity ∫fg / sqrt(∫f² ∫g²) of a fitted density to the true one, in the user's units."""

import math

import numpy as np

from mixsel.errors import MixselError
from mixsel.model import Array, Mixture
from mixsel.studies.models import GenerativeModel
from mixsel.toolkit.similarity import compute_similarity, has_overlap

DRAW_COUNT = 4000
"""From each density, where the integrals have no closed form."""


def compute_model_similarity(truth: GenerativeModel, fit: GenerativeModel) -> float:
    """From 0 to 1; NaN if the two are not densities of the same columns."""
    if truth.preparation.columns != fit.preparation.columns:
        return math.nan
    a, b = map(_restore_mixture, (truth, fit))
    try:
        if a and b and type(a.family) is type(b.family):
            return float(compute_similarity(a, b))
        return _estimate_similarity(truth, fit)
    except MixselError:
        return math.nan


def _estimate_similarity(truth: GenerativeModel, fit: GenerativeModel) -> float:
    """The three integrals, or sums for a discrete family, by importance sampling from (f + g) / 2.

    All three use the same draws, so the result is at most 1, and its error shrinks as it nears 1.
    """
    rng = np.random.default_rng(0)
    values = np.vstack([_sample_stratified(model, rng) for model in (truth, fit)])
    with np.errstate(all="ignore"):
        logs = np.array([model.log_density(values) for model in (truth, fit)])
        logs[np.isnan(logs)] = -np.inf  # outside the family's support
        logs -= np.logaddexp(*logs) / 2
        f, g = np.exp(logs - logs.max(axis=1, keepdims=True))
        return float(f @ g / np.sqrt((f @ f) * (g @ g)))


def _sample_stratified(model: GenerativeModel, rng: np.random.Generator) -> Array:
    """Unrounded rows, with each component's exact proportion to reduce the variance."""
    mixture = model.mixture
    components = mixture.weights.cumsum().searchsorted((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT)
    return model.preparation.restore(mixture.family.sample(mixture, components, rng))


def _restore_mixture(model: GenerativeModel) -> Mixture | None:
    """The mixture in the user's units, if it has overlap integrals and its moments determine it."""
    mixture = model.mixture
    family = mixture.family.unshared()
    has_closed_form = family.has_moments and has_overlap(family)
    if not has_closed_form or mixture.shared or model.preparation.transforms:
        return None
    rebuilt = family.from_moments(mixture.weights, *mixture.moments())
    if not all(np.allclose(rebuilt[name], mixture[name]) for name in mixture.parameters):
        return None
    parameters = model.parameters
    return family.from_moments(*(parameters[name] for name in ("weights", "means", "covariances")))
