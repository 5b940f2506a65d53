"""Rows sampled from a mixture, with the discretisation and point masses of the user's data."""

import numpy as np

from mixsel.config.arguments import validate_integer
from mixsel.model import Array, Mixture, Preparation, Selection


def draw_rows(
    mixture: Mixture, preparation: Preparation, n: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Prepared rows (n, d), and the component of each; -1 for noise."""
    rows, components = mixture.family.draw(mixture, n, preparation, rng)
    for j, levels in enumerate(preparation.levels):
        if len(levels):
            midpoints = (levels[1:] + levels[:-1]) / 2
            rows[:, j] = levels[midpoints.searchsorted(rows[:, j])]
    for mass in preparation.point_masses:
        offsets = rows[:, mass.column] - mass.value
        is_censored = (np.abs(offsets) < mass.width / 2) | (mass.side * offsets > 0)
        rows[is_censored, mass.column] = mass.value
    return rows, components


def restore_recorded_values(rows: Array, preparation: Preparation) -> Array:
    """Sampled rows in the user's units. A discrete 3 is restored as 3, not 2.9999999999999996."""
    values = preparation.restore(rows)
    discretised = {j for j, levels in enumerate(preparation.levels) if len(levels)}
    for j in discretised | {mass.column for mass in preparation.point_masses}:
        values[:, j] = values[:, j].round(12 - int(np.log10(np.abs(values[:, j]).max() or 1)))
    return values


def decode_levels(values: Array, preparation: Preparation) -> Array:
    """`values` (n, d) with each level index as its label; objects unless all are numbers."""
    for j, column in enumerate(preparation.schema):
        if column.levels:
            try:
                labels = np.array(column.levels, dtype=np.float64)
            except ValueError:
                labels = np.array(column.levels, dtype=object)
                values = values.astype(object, copy=False)
            values[:, j] = labels[values[:, j].astype(np.float64).round().astype(np.intp)]
    return values


def sample_clusters(selection: Selection, n: int, seed: int) -> tuple[Array, Array]:
    """Rows (n, columns) sampled from the selected model, and the cluster of each; -1 for noise."""
    preparation = selection.data.preparation
    rng = np.random.default_rng(validate_integer(seed, "seed", 0))
    n = validate_integer(n, "n", 1)
    rows, components = draw_rows(selection.selected.mixture, preparation, n, rng)
    clusters = np.array([*selection.partition.clusters, -1])
    values = decode_levels(restore_recorded_values(rows, preparation), preparation)
    if preparation.reduction:
        values = preparation.reduction.sample_inputs(values, rng)
    return values, clusters[components]
