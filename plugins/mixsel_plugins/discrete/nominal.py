"""The unrestricted latent class model."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, ColumnType, Dataset, Mixture
from mixsel.plugin import Reference, Statement
from mixsel_plugins.discrete.items import ItemFamily

if TYPE_CHECKING:
    from mixsel.toolkit.batches import MixtureBatch, SampleBatch

GOODMAN_1974 = Reference(
    ("Goodman, L. A.",),
    1974,
    "Exploratory latent structure analysis using both identifiable and unidentifiable models",
    "Biometrika",
    "61(2)",
    "215-231",
)


@frozen(kw_only=True)
class NominalFamily(ItemFamily):
    """Binary or nominal items that are independent within a class (Goodman 1974)."""

    name = "nominal-items"
    indicators = "nominal"

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        return "nominal", "ordinal"

    def n_parameters(self, k: int, d: int) -> int:
        return k - 1 + k * (self.layout.cell_count - d)

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        return self.build_mixture(sizes, statistics["counts"] + self.prior)

    def fit_batch(
        self, starts: "MixtureBatch", samples: "SampleBatch", max_iterations: int, tolerance: float
    ) -> "MixtureBatch":
        from mixsel.toolkit.em import Control
        from mixsel_plugins.discrete.batch import fit_compiled_batch

        if samples.template.log_prior is not None:
            return starts
        control = Control(max_iterations, float(tolerance), True, 1)
        return fit_compiled_batch(starts, samples, control, self.layout, self.prior)

    def grow_batch(
        self, fits: "MixtureBatch", centres: Array, keeps_fit: Array, rng: np.random.Generator
    ) -> "MixtureBatch":
        """A new class averages a row and random probabilities, or splits a fitted class."""
        m, k, d = centres.shape
        layout = self.layout
        noise = layout.normalise_cells(rng.standard_exponential((m, k, layout.cell_count)))
        patterns = layout.encode_rows(centres.reshape(-1, d)).reshape(noise.shape)
        fitted = fits.parameters["probabilities"]
        pooled = fits.weights[:, None] @ fitted
        probabilities = layout.normalise_cells(noise + pooled + patterns)
        weights = np.full((m, k), 1 / k)
        # Shrinkage moves the fitted classes off the boundary, which is a fixed point of EM.
        probabilities[keeps_fit, :-1] = (0.95 * fitted + 0.05 * noise[:, :-1])[keeps_fit]
        weights[keeps_fit, :-1] = fits.weights[keeps_fit] * (k - 1) / k
        splits = np.flatnonzero(keeps_fit)[::2]
        parents = fitted[splits, rng.integers(k - 1, size=len(splits))]
        probabilities[splits, -1] = 0.7 * parents + 0.3 * probabilities[splits, -1]
        return evolve(fits, weights=weights, parameters={"probabilities": probabilities})

    def build_design(self, component: int, probabilities: Array) -> tuple[Array, Array]:
        """Each class has its own logits, of `CellLayout.find_free_cells`."""
        free = [self.layout.find_free_cells(row) for row in probabilities[: component + 1]]
        indices = sum(map(len, free[:-1])) + np.arange(len(free[-1]))
        return indices, 1.0 * (np.arange(self.layout.cell_count)[:, None] == free[-1])

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        yield Statement(
            "model",
            "In the latent class model, the items were nominal and independent within a class.",
            (GOODMAN_1974,),
        )
        if self.prior:
            yield Statement("model", self.format_prior().strip())
