"""Strata and primary sampling units, and the variance of a total under that design."""

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Dataset, Table


def is_frequency_weights(weights: Array) -> bool:
    """Whether all weights are integers, and so count observations. Others are sampling weights."""
    return bool((weights == weights.round()).all())


def has_sampling_weights(table: Table) -> bool:
    """Whether the weights were declared as sampling weights, or are not all integers."""
    weights = table.weights
    return weights is not None and (table.has_sampling_weights or not is_frequency_weights(weights))


def find_role_column(table: Table, role: str) -> str | None:
    """The name of the first auxiliary column with this role."""
    return next((column.name for column in table.schema if column.role == role), None)


@frozen(eq=False)
class SurveyDesign:
    """Units that were drawn independently, with replacement, within strata."""

    units: Array
    """(rows,) the unit of each input row."""
    strata: Array
    """(units,) the stratum of each unit."""
    frequencies: Array
    """(units,) how many identical units each stands for."""

    @classmethod
    def from_table(cls, table: Table, data: Dataset) -> "SurveyDesign":
        """A unit is a PSU, or else a subject, a group of copies of one row, or a row.

        PSUs are nested in strata. Rows that `data` does not use still count, as a subpopulation's
        complement does.
        """
        assert data.positions is not None
        row_count = table.values.shape[0]
        strata = _read_codes(table, "stratum")
        strata = np.zeros(row_count, np.intp) if strata is None else strata
        units = _read_codes(table, "psu")
        if units is None and (subject := find_role_column(table, "subject")):
            units = np.nan_to_num(table.auxiliary[subject], nan=-1).astype(np.intp) + 1
        if units is None and not has_sampling_weights(table):
            if data.design_effect == 1:
                frequencies = np.ones(row_count) if table.weights is None else table.weights
                return cls(np.arange(row_count), strata, frequencies)
            units = data.positions + 1
        units = np.arange(row_count) if units is None else units
        keys = strata * (units.max() + 1) + units
        _, first_rows, units = np.unique(keys, return_index=True, return_inverse=True)
        return cls(units, strata[first_rows], np.ones(len(first_rows)))

    @property
    def stratum_sizes(self) -> Array:
        """The number of units in each stratum."""
        return np.bincount(self.strata, self.frequencies)

    @property
    def degrees_of_freedom(self) -> int:
        """The number of units less the number of strata."""
        return int(np.maximum(self.stratum_sizes - 1, 0).sum())

    def compute_covariance(self, contributions: Array) -> Array:
        """The covariance (q, q) of the sum of weighted `contributions` (rows, q).

        A stratum with one unit is centred at the grand mean, which is conservative.
        """
        frequencies = self.frequencies[:, None]
        sizes = self.stratum_sizes[:, None]
        totals = _sum_by_group(contributions, self.units)
        means = _sum_by_group(totals, self.strata) / np.maximum(sizes, 1)
        means = np.where(sizes == 1, totals.sum(axis=0) / sizes.sum(), means)
        deviations = totals / np.maximum(frequencies, 1) - means[self.strata]
        factors = frequencies * (sizes / np.maximum(sizes - 1, 1))[self.strata]
        return np.asarray(deviations.T @ (factors * deviations))

    def draw_multipliers(self, count: int, rng: np.random.Generator) -> Array:
        """Weight factors (count, units) of the bootstrap that draws n - 1 of a stratum's n units.

        It is due to Rao & Wu (1988). A stratum's only unit gets 0 or 2, which has variance 1.
        """
        multipliers = np.zeros((count, len(self.strata)))
        order = np.argsort(self.strata, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(self.strata[order])) + 1):
            frequencies = self.frequencies[members]
            size = int(frequencies.sum())
            if size > 1:
                draws = rng.multinomial(size - 1, frequencies / size, count)
                multipliers[:, members] = draws * size / (size - 1) / np.maximum(frequencies, 1)
            else:
                multipliers[:, members] = 2 * rng.integers(2, size=(count, 1))
        return multipliers


def _read_codes(table: Table, role: str) -> Array | None:
    if (name := find_role_column(table, role)) is None:
        return None
    values = table.auxiliary[name]
    if missing_count := int(np.isnan(values).sum()):
        raise MixselError(Note("sampling.missing_design", column=name, count=missing_count))
    return np.unique(values, return_inverse=True)[1]


def _sum_by_group(values: Array, groups: Array) -> Array:
    return np.column_stack([np.bincount(groups, column) for column in values.T])
