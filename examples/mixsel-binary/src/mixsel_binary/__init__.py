"""Mixtures of binary columns for mixsel. The family has no means or covariances."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from attrs import frozen
from mixsel.errors import FitError
from mixsel.model import Array, ColumnType, Dataset, Mixture, Table
from mixsel.plugin import Family, hookimpl, require_values

MIXSEL_API = 1

MIN_PROBABILITY = 1e-9
"""Probabilities stay this far from 0 and 1, so that their logarithms are finite."""


@frozen
class Bernoulli(Family):
    """Independent 0/1 columns with `probabilities` (k, d) of a 1."""

    name = "bernoulli"
    handles_missing = True

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        return "nominal", "ordinal"

    def check_values(self, table: Table) -> None:
        require_values(self, table, (table.values == 0) | (table.values == 1), "0 or 1")

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        """The sum of x ln p + (1 - x) ln(1 - p) over a row's observed values."""
        probabilities = mixture["probabilities"].T
        ones = np.nan_to_num(rows)
        zeros = np.nan_to_num(1 - rows)
        return np.asarray(ones @ np.log(probabilities) + zeros @ np.log1p(-probabilities))

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        return {
            "ones": responsibilities.T @ np.nan_to_num(rows),
            "observed": responsibilities.T @ ~np.isnan(rows),
        }

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        if not statistics["observed"].all():
            raise FitError("a component has no observed value in some column")
        probabilities = statistics["ones"] / statistics["observed"]
        probabilities = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return Mixture(self, sizes / sizes.sum(), {"probabilities": probabilities})

    def n_parameters(self, k: int, d: int) -> int:
        return k - 1 + k * d

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        probabilities = mixture["probabilities"][components]
        return np.asarray(rng.random(probabilities.shape) < probabilities, dtype=np.float64)


@hookimpl
def mixsel_families() -> list[Family]:
    return [Bernoulli()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("binary.toml")]
