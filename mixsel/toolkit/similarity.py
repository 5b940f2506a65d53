"""Overlap integrals, and the similarity of two densities (Scott & Szewczyk 2001)."""

from typing import cast

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Mixture
from mixsel.plugin import Overlapping, guard_part


def compute_similarity(a: Mixture, b: Mixture) -> float:
    """∫fg / sqrt(∫f² ∫g²) of two mixtures in the same units: 1 if equal, 0 if disjoint.

    They may differ in k and covariance structure, but must have the same parameter names, and
    overlap integrals (`has_overlap`).
    """
    if set(a.parameters) != set(b.parameters) or not has_overlap(b.family):
        raise MixselError(
            Note("capability.no_joint_overlap", first=a.family.label, second=b.family.label)
        )
    log_product = _compute_log_inner_product(a, b)
    log_norm = (_compute_log_inner_product(a, a) + _compute_log_inner_product(b, b)) / 2
    return float(min(1.0, np.exp(log_product - log_norm)))


def has_overlap(family: object) -> bool:
    """Whether `family` implements `Overlapping` under its current options."""
    return bool(getattr(family, "has_overlap", False))


def get_overlap_family(mixture: Mixture) -> Overlapping:
    """The mixture's family behind `guard_part`, for calls of its overlap methods."""
    if not has_overlap(mixture.family):
        raise MixselError(Note("capability.no_overlap", family=mixture.family.label))
    return cast(Overlapping, guard_part(mixture.family))


def compute_log_overlaps(a: Mixture, b: Mixture) -> Array:
    """ln ∫ f_i g_j for all components, without weights, (ka, kb)."""
    pairs = np.indices((a.k, b.k)).reshape(2, -1).T
    return get_overlap_family(a).log_overlap(a, b, pairs).reshape(a.k, b.k)


def compute_log_norms(mixture: Mixture) -> Array:
    """ln ∫ f_i² of each component, (k,)."""
    pairs = np.arange(mixture.k).repeat(2).reshape(-1, 2)
    return get_overlap_family(mixture).log_overlap(mixture, mixture, pairs)


def _compute_log_inner_product(a: Mixture, b: Mixture) -> float:
    log_overlaps = compute_log_overlaps(a, b)
    maximum = log_overlaps.max()
    return float(maximum + np.log(a.weights @ np.exp(log_overlaps - maximum) @ b.weights))
