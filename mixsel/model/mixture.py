"""A mixture and the family of its components. Each refers to the other."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from attrs import evolve, field, frozen

from mixsel.errors import MixselError, Note
from mixsel.model.arrays import Array, normalise_log_joint
from mixsel.model.block import Block
from mixsel.model.dataset import Dataset
from mixsel.model.guard import guard_part
from mixsel.model.moments import compute_ellipsoid_tails, restore_moments
from mixsel.model.part import Part
from mixsel.model.preparation import Preparation
from mixsel.model.schema import ColumnSchema, ColumnType
from mixsel.model.table import Table

OUTLIER_LEVEL = 1e-4
"""A row is an outlier when its tail probability is below this under every component."""
PRIOR_PREFIX = "prior."
"""Starts the name of a parameter that sets a row's prior from its auxiliary columns."""


@frozen(eq=False, repr=False)
class Mixture:
    """k components of one family, in prepared units. `mixture["means"]` reads a parameter."""

    family: "Family"
    weights: Array
    """(k,), summing to 1."""
    parameters: Mapping[str, Array]
    """Arrays whose first axis indexes the components."""
    shared: Mapping[str, Any] = field(factory=dict)
    """Numbers and arrays that belong to the whole mixture."""

    @property
    def k(self) -> int:
        """The number of components."""
        return len(self.weights)

    @property
    def prior_parameters(self) -> dict[str, Array]:
        """The parameters that describe who is in a component, and not its distribution."""
        return {name: self[name] for name in self.parameters if name.startswith(PRIOR_PREFIX)}

    def __getitem__(self, name: str) -> Array:
        return self.parameters[name]

    def __repr__(self) -> str:
        return f"Mixture({self.family.label}, k={self.k})"

    def moments(self) -> tuple[Array, Array]:
        """Means (k, d) and covariances (k, d, d), if the family `has_moments`."""
        return guard_part(self.family).moments(self)

    def take(self, components: Sequence[int] | Array) -> "Mixture":
        """Those components, in that order, with their weights unchanged."""
        index = np.asarray(components, dtype=np.intp)
        parameters = {name: values[index] for name, values in self.parameters.items()}
        return Mixture(self.family, self.weights[index], parameters, self.shared)

    def put(self, components: Sequence[int] | Array, other: "Mixture") -> "Mixture":
        """A copy with `other`'s components, and their weights, at those indices."""
        index = np.asarray(components, dtype=np.intp)
        weights = self.weights.copy()
        weights[index] = other.weights
        parameters = {name: values.copy() for name, values in self.parameters.items()}
        for name, values in parameters.items():
            values[index] = other[name]
        return evolve(self, weights=weights, parameters=parameters)

    def merged(self, i: int, j: int, replacement: "Mixture") -> "Mixture":
        """`replacement` at the lower of the indices i and j, with the higher removed."""
        remaining = np.arange(self.k - 1)
        remaining[max(i, j) :] += 1
        return self.take(remaining).put([min(i, j)], replacement)


@frozen(eq=False)
class Summary:
    """One parameter of every component, as reports and the bootstrap present it."""

    name: str
    values: Array
    """(k, ...) in the user's units."""
    axes: tuple[tuple[str, ...], ...] = ()
    """The labels along each axis after the first, such as the column names."""


class Family(Part, Protocol):
    """A component distribution. Five methods are required; the others are derived from them.

    Means and covariances are optional: define `moments` and `from_moments` to offer them.
    """

    kind: ClassVar[str] = "family"

    # Required

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        """log f_j(row), (n, k), without the mixing weights."""

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        """Sums over rows that `maximise` needs. `responsibilities` (n, k) carry the row weights."""

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        """The M-step; `sizes` (k,) are the summed responsibilities. May raise FitError."""

    def n_parameters(self, k: int, d: int) -> int:
        """Free parameters of a k-component mixture, its k - 1 weights included."""

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        """One row (n, d) from each of the `components` (n,)."""

    # Optional capability: moments

    @property
    def has_moments(self) -> bool:
        """Whether it defines `moments` and `from_moments`, which merges and ellipses need."""
        return type(self).moments is not Family.moments

    def moments(self, mixture: Mixture) -> tuple[Array, Array]:
        """Means (k, d) and covariances (k, d, d)."""
        raise MixselError(Note("model.no_moments", family=self.label))

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        """The mixture nearest to these moments."""
        raise MixselError(Note("model.no_moments", family=self.label))

    @property
    def has_full_normals(self) -> bool:
        """Whether the density and outliers are those of normals with the full `moments`."""
        return False

    # Declarations

    @property
    def label(self) -> str:
        """The family's name in reports."""
        return self.name

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        """The column types that it accepts. A column with no declared type takes the first."""
        return "continuous", "count"

    @property
    def indicators(self) -> Literal["numeric", "typed", "nominal"]:
        """How columns are read for it, if the procedure's `indicators` is "numeric"."""
        return "numeric"

    @property
    def invariance(self) -> Literal["affine", "scale", "none"]:
        """What preprocessing may do to a column: centre and scale it, only scale it, or neither."""
        return "none"

    @property
    def models_rounding(self) -> bool:
        """Whether the E-step uses `Block.rounding`."""
        return False

    def get_column_family(self, column: ColumnSchema) -> "Family":
        """The family that models `column`, whose `column_types` and `invariance` apply to it."""
        return self

    def bind_schema(self, schema: tuple[ColumnSchema, ...]) -> "Family":
        """The family for these columns. Override it to store levels in a keyword-only field."""
        return self

    def check_values(self, table: Table) -> None:
        """Raise MixselError, naming column and row, for a value outside the family's support."""
        return  # a docstring alone would make the method abstract to mypy

    def form(self, d: int) -> object:
        """Equal for families that coincide in d dimensions, so that only one of them is fitted."""
        return self

    def unshared(self) -> "Family":
        """The family with no parameter shared between components, in which merges are made."""
        return self

    def list_relevant_columns(self, d: int) -> Sequence[int]:
        """The indices of the columns whose distribution may differ between components."""
        return range(d)

    def restrict_to_relevant(self, mixture: Mixture, data: Dataset) -> tuple[Mixture, Dataset]:
        """The marginal mixture of those columns, and their data, which the grouping tests."""
        return mixture, data

    def unwrap_mixture(self, mixture: Mixture) -> Mixture:
        """If this family only adds a prior to another, the mixture in that other family."""
        return mixture

    # Starts

    def from_responsibilities(self, data: Dataset, assign: Callable[[Block], Array]) -> Mixture:
        """The mixture whose components fit the rows that `assign(block)` (n, k) gives them.

        The default is one M-step, whose `mixture` has weights and no parameters.
        """
        sizes, statistics = data.reduce(partial(_sum_statistics, self, assign))
        return guard_part(self).maximise(
            Mixture(self, sizes / sizes.sum(), {}), sizes, statistics, data
        )

    def start(self, mixture: Mixture, data: Dataset) -> Mixture:
        """A mixture of any family as a start for this one."""
        if mixture.family == self:
            return mixture
        if self.has_moments and mixture.family.has_moments:
            return guard_part(self).from_moments(mixture.weights, *mixture.moments())
        return guard_part(self).from_responsibilities(
            data, partial(mixture.family.responsibilities, mixture)
        )

    # The E-step. Override these for speed.

    def posterior(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        """Each row's component probabilities (n, k) and its log mixture density (n,).

        `block.log_prior`, if set, replaces the log of the mixing weights.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            log_prior = np.log(mixture.weights) if block.log_prior is None else block.log_prior
            log_joint = guard_part(self).log_density(mixture, block.rows) + log_prior
        return normalise_log_joint(log_joint)

    def responsibilities(self, mixture: Mixture, block: Block) -> Array:
        """The probabilities (n, k), which sum to less than 1 where a row may be noise."""
        return self.posterior(mixture, block)[0]

    def expect(self, mixture: Mixture, block: Block) -> tuple[float, Array, Mapping[str, Array]]:
        """The E-step on one block: its log-likelihood, the sizes (k,) and the statistics."""
        probabilities, log_densities = self.posterior(mixture, block)
        responsibilities = probabilities * block.weights[:, None]
        statistics = guard_part(self).statistics(block.rows, responsibilities)
        return float(block.weights @ log_densities), responsibilities.sum(axis=0), statistics

    def log_likelihood(self, mixture: Mixture, block: Block) -> float:
        """The block's weighted log-likelihood."""
        return float(block.weights @ self.posterior(mixture, block)[1])

    def classify(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        """Each row's most probable component, and `outliers`."""
        labels = self.posterior(mixture, block)[0].argmax(axis=1)
        return labels, guard_part(self).outliers(mixture, block)

    def appraise(self, mixture: Mixture, block: Block) -> tuple[float, float]:
        """`log_likelihood`, and the total weight of the `outliers`."""
        is_outlier = guard_part(self).outliers(mixture, block)
        return self.log_likelihood(mixture, block), float(block.weights @ is_outlier)

    def expect_and_count(
        self, mixture: Mixture, block: Block
    ) -> tuple[tuple[float, Array, Mapping[str, Array]], tuple[Array, float]]:
        """`expect`, and the weights of each component's rows and of the outliers by `classify`."""
        expectation = guard_part(self).expect(mixture, block)
        return expectation, block.tally(*self.classify(mixture, block), mixture.k)

    # Results

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """The outlier score (n,): each row's largest tail probability under any component.

        The default uses normal ellipsoids. Without moments, or for categories, it is 1.
        """
        if not self.has_moments or self.column_types[0] in ("ordinal", "nominal"):
            return np.ones(len(block.rows))
        return compute_ellipsoid_tails(*guard_part(self).moments(mixture), block.rows)

    def outliers(self, mixture: Mixture, block: Block) -> Array:
        """Which rows (n,) belong to no component: those with a score below `OUTLIER_LEVEL`."""
        return guard_part(self).compute_tail_probabilities(mixture, block) < OUTLIER_LEVEL

    def impute(self, mixture: Mixture, block: Block) -> Array:
        """The rows with missing values at their expectations. The default ignores correlation."""
        expected = self.posterior(mixture, block)[0] @ guard_part(self).moments(mixture)[0]
        return np.where(np.isnan(block.rows), expected, block.rows)

    def draw(
        self, mixture: Mixture, n: int, preparation: Preparation, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Rows (n, d) before any rounding, and their components; -1 for noise."""
        components = rng.choice(mixture.k, n, p=mixture.weights)
        return guard_part(self).sample(mixture, components, rng), components

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        """`result.parameters`: the weights, any moments and the parameters, in the user's units.

        The default omits the parameters if columns may have been scaled.
        """
        description = dict(mixture.parameters if self.invariance == "none" else {})
        description["weights"] = mixture.weights
        if self.has_moments:
            means, covariances = restore_moments(*guard_part(self).moments(mixture), preparation)
            description |= {"means": means, "covariances": covariances}
        return description

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        """What reports and the bootstrap show, most informative first.

        The default is every numeric array (k, ...) of `describe`, except the weights.
        """
        columns = preparation.columns
        summaries = []
        for name, values in guard_part(self).describe(mixture, preparation).items():
            is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "fiub"
            if name != "weights" and is_numeric and values.shape[:1] == (mixture.k,):
                axes = tuple(
                    columns if size == len(columns) else tuple(map(str, range(size)))
                    for size in values.shape[1:]
                )
                summaries.append(Summary(name, values, axes))
        return tuple(summaries)


def _sum_statistics(
    family: Family, assign: Callable[[Block], Array], block: Block
) -> tuple[Array, Mapping[str, Array]]:
    responsibilities = assign(block) * block.weights[:, None]
    return responsibilities.sum(axis=0), guard_part(family).statistics(block.rows, responsibilities)
