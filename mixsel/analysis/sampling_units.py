"""The observations that weighted rows stand for."""

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Dataset, Table
from mixsel.toolkit.survey import SurveyDesign, find_role_column, is_frequency_weights

MAX_UNITS = 1_000_000


def normalise_weights(table: Table, is_used: Array) -> Array:
    """Each row's reported weight. Sampling weights average 1 over `is_used`."""
    if table.weights is None:
        return np.ones(len(is_used))
    positive = table.weights[is_used & (table.weights > 0)]
    if positive.size and (table.has_sampling_weights or not is_frequency_weights(positive)):
        return np.asarray(table.weights / positive.mean())
    return table.weights


@frozen(eq=False)
class SamplingUnits:
    """The observations that the bootstrap resamples."""

    row_indices: Array
    """(n,) each observation's index into the Dataset's rows, ascending."""
    weights: Array
    """(n,)."""
    design: SurveyDesign | None = None
    """If set, its units are resampled within strata. `design.units` follows `row_indices`."""

    @classmethod
    def from_dataset(cls, data: Dataset, table: Table) -> "SamplingUnits":
        """Each repeat of a row, each row with a sampling weight, or each group of copies.

        With strata, PSUs or subjects, each input row is an observation of its unit.
        """
        assert data.positions is not None
        is_used = data.positions >= 0
        roles = ["stratum", "psu"]
        if data.pilot.observations:  # a row of `data` is a subject, which its first row represents
            first_rows = np.unique(data.positions, return_index=True)[1]
            is_used &= np.isin(np.arange(len(is_used)), first_rows)
        else:
            roles.append("subject")
        indices = data.positions[is_used]
        weights = normalise_weights(table, is_used)[is_used]
        if any(find_role_column(table, role) for role in roles):
            design = SurveyDesign.from_table(table, data)
            order = np.argsort(indices, kind="stable")
            design = evolve(design, units=design.units[is_used][order])
            _check_unit_count(len(indices))
            return cls(indices[order], weights[order] / data.design_effect, design)
        if data.design_effect == 1 and is_frequency_weights(weights):
            _check_unit_count(data.n)
            return cls(np.sort(indices.repeat(weights.astype(np.intp))), np.ones(round(data.n)))
        if not np.isclose(data.design_effect, weights @ weights / weights.sum()):
            weights = np.bincount(indices, weights)  # equal rows are copies of one observation
            indices = np.arange(len(weights))
        _check_unit_count(len(indices))
        order = np.lexsort((weights, indices))
        return cls(indices[order], weights[order] / data.design_effect)

    def __len__(self) -> int:
        return len(self.row_indices)

    def resample_weights(self, count: int, rng: np.random.Generator) -> Array:
        """The row weights (count, distinct rows) of `count` resamples with replacement."""
        row_count = self.row_indices[-1] + 1
        if self.design:
            multipliers = self.design.draw_multipliers(count, rng)[:, self.design.units]
            return np.array([np.bincount(self.row_indices, w) for w in multipliers * self.weights])
        draws = rng.integers(len(self), size=(count, len(self)))
        cells = self.row_indices[draws] + row_count * np.arange(count)[:, None]
        totals = np.bincount(cells.ravel(), self.weights[draws].ravel(), count * row_count)
        return totals.reshape(count, row_count)


def _check_unit_count(count: float) -> None:
    if count > MAX_UNITS:
        raise MixselError(Note("sampling.too_many_units", unit_count=count, limit=MAX_UNITS))
