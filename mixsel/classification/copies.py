"""Rows that are copies of one observation, as after a join, and the effective sample size."""

import numpy as np
from attrs import frozen

from mixsel.errors import Note
from mixsel.model import Array
from mixsel.model.sampling import PILOT_ROWS, deduplicate_hashes, hash_rows
from mixsel.preprocessing.design_effect import (
    MIN_COPY_EFFECT,
    POINT_MASS_RATIO,
    estimate_copy_effect,
)
from mixsel.toolkit.survey import is_frequency_weights


@frozen(eq=False)
class Copies:
    """How the rows of a table depend on each other."""

    design_effect: float
    """The weight that stands for one independent row."""
    groups: Array | None = None
    """(n,) the observation that each row copies, numbered from 0. None if there are no copies."""
    notes: tuple[Note, ...] = ()


def find_copies(rows: Array, classes: Array, weights: Array) -> Copies:
    """Equal rows of one class are copies if rows that are too rare to coincide by chance recur."""
    if not len(rows):
        return Copies(1.0)
    are_counts = is_frequency_weights(weights)
    independent = Copies(1.0 if are_counts else float(weights @ weights / weights.sum()))
    if (not are_counts or weights.max() == 1) and _is_distinct(rows[:, 0]):
        return independent
    hashes = hash_rows(rows) + classes.astype(np.uint64)
    first, totals, inverse = deduplicate_hashes(hashes, weights)
    if inverse is None and (not are_counts or weights.max() == 1):
        return independent
    sample = np.argsort(hashes[first])[:PILOT_ROWS]
    expansions = np.full(len(sample), len(totals) / len(sample))
    effect = estimate_copy_effect(rows[first][sample], totals[sample], expansions)
    if effect is None or (are_counts and effect == 1):
        return independent
    indices = np.arange(len(rows))
    groups = indices if inverse is None else inverse
    is_point_mass = totals > POINT_MASS_RATIO * np.quantile(totals, 0.99, method="lower")
    groups = np.where(is_point_mass[groups], len(totals) + indices, groups)
    groups = np.unique(groups, return_inverse=True)[1]
    if effect < MIN_COPY_EFFECT * independent.design_effect:  # a few ties, as in iris
        return Copies(independent.design_effect, groups)
    return Copies(effect, groups, (Note("classify.copies", size=weights.sum() / effect),))


def _is_distinct(values: Array) -> bool:
    """A test for the usual case that is faster than hashing whole rows."""
    return bool(np.diff(np.sort(values)).all())
