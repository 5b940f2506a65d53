"""A mixture density in the user's units: the truth of a simulation, or a fit to compare with it."""

from typing import Any, Self

import numpy as np
from attrs import frozen

from mixsel.analysis.draws import draw_rows, restore_recorded_values
from mixsel.errors import Note
from mixsel.model import Array, Block, Mixture, Preparation, Selection, Table

DEFAULT_ROWS = 400


@frozen(kw_only=True, eq=False)
class GenerativeModel:
    """A mixture, and the Preparation that maps it to the user's units."""

    name: str
    mixture: Mixture
    preparation: Preparation
    clusters: tuple[int, ...]
    """The cluster of each component."""
    rows: int = DEFAULT_ROWS
    """The default sample size."""
    description: str = ""

    @classmethod
    def from_selection(cls, selection: Selection) -> Self:
        name = selection.data.name
        return cls(
            name=Note("study.fit_to_file", name=name) if name else Note("study.fit_to_table"),
            mixture=selection.selected.mixture,
            preparation=selection.data.preparation,
            clusters=selection.partition.clusters,
            rows=round(selection.data.n),
        )

    @property
    def n_clusters(self) -> int:
        return len(set(self.clusters))

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters in the user's units."""
        return self.mixture.family.describe(self.mixture, self.preparation)

    def sample_table(self, row_count: int, seed: int) -> Table:
        """A sample whose `truth` is each row's cluster, or empty for noise."""
        rng = np.random.default_rng([seed, 1])  # independent of the procedures' stream
        rows, components = draw_rows(self.mixture, self.preparation, row_count, rng)
        return Table(
            values=restore_recorded_values(rows, self.preparation),
            columns=self.preparation.columns,
            schema=tuple(column for column in self.preparation.schema if column.levels),
            truth=np.array([*map(str, self.clusters), ""])[components],
            name=self.name,
        )

    def log_density(self, values: Array) -> Array:
        """The log-density (n,) at `values` (n, d), both in the user's units."""
        block = Block.of(self.preparation.prepare(values))
        log_densities = self.mixture.family.posterior(self.mixture, block)[1]
        return np.asarray(log_densities + self.preparation.compute_log_jacobians(block))
