"""Deterministic smoothing of discretised values and point masses, which would look like modes."""

import math

import numpy as np
from attrs import evolve

from mixsel.model import Array, Block, PointMass, Preparation

DITHER_POINT_COUNT = 3000
"""Dithering yields about this many points in total, and at least three for each value."""
POINT_MASS_ROW_COUNT = 200
"""The rows on point masses are replicated to about this many."""


def dither_values(values: Array, weights: Array, variances: Array) -> tuple[Array, Array]:
    """Several copies of each value, spread over a triangular kernel, and their weights.

    A half-width of one grid step interpolates a discrete distribution with no spurious modes.
    """
    copies = max(3, DITHER_POINT_COUNT // len(values))
    levels = (np.arange(copies) + _generate_golden_sequence(len(values))[:, None]) / copies
    offsets = np.sqrt(6 * variances)[..., None] * _compute_triangular_quantiles(levels, -1, 1)
    return (values[:, None] + offsets).ravel(), weights.repeat(copies) / copies


def compute_grid_steps(rows: Array, preparation: Preparation) -> Array:
    """Each column's grid step (d,) or, since a transform stretches a grid, each value's (n, d)."""
    if not preparation.transforms:
        return preparation.resolution
    gaps = np.diff(np.sort(preparation.restore(rows), axis=0), axis=0)
    min_gaps = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    return np.asarray(np.nan_to_num(min_gaps / preparation.compute_slopes(rows), posinf=0))


def repeat_point_mass_rows(block: Block, preparation: Preparation) -> Block:
    """Divide the weight of each row on a point mass among copies, so that it can be smoothed."""
    if not (point_masses := _list_wide_point_masses(preparation)):
        return block
    is_tied = np.any([_match_point_mass(block.rows, mass) for mass in point_masses], axis=0)
    shares = block.weights * is_tied / (block.weights @ is_tied or 1)
    copies = np.maximum(1, POINT_MASS_ROW_COUNT * shares).astype(np.intp)
    index = np.arange(len(copies)).repeat(copies)
    return evolve(block, weights=block.weights / copies).take(index)


def smooth_point_masses(rows: Array, preparation: Preparation) -> Array:
    """Spread each point mass on the scale of the adjacent values; at a limit, mostly beyond it."""
    for mass in _list_wide_point_masses(preparation):
        rows = rows.copy()
        is_tied = _match_point_mass(rows, mass)
        levels = _generate_golden_sequence(is_tied.sum())
        if mass.side:
            offsets = mass.side * _compute_triangular_quantiles(levels, -1.25, 2)
        else:
            offsets = _compute_triangular_quantiles(levels, -1, 1)
        rows[is_tied, mass.column] += mass.width * offsets
    return rows


def _list_wide_point_masses(preparation: Preparation) -> list[PointMass]:
    """The point masses that dithering by one grid step would not smooth."""
    limits = 10 * preparation.resolution
    return [mass for mass in preparation.point_masses if mass.width > limits[mass.column]]


def _match_point_mass(rows: Array, mass: PointMass) -> Array:
    return np.asarray(np.abs(rows[:, mass.column] - mass.value) <= 1e-9 * mass.width)


def _generate_golden_sequence(n: int) -> Array:
    """A low-discrepancy sequence in (0, 1): n multiples of the golden ratio, modulo 1."""
    return (np.arange(n) * (math.sqrt(5) - 1) / 2 + 0.5) % 1


def _compute_triangular_quantiles(levels: Array, low: float, high: float) -> Array:
    """Quantiles of the triangular distribution from `low` to `high` with its mode at 0."""
    span = high - low
    below_mode = low + np.sqrt(-low * span * levels)
    above_mode = high - np.sqrt(high * span * (1 - levels))
    return np.where(levels < -low / span, below_mode, above_mode)
