"""The outcome of a run."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from attrs import field, frozen

from mixsel.errors import MixselError, Note
from mixsel.model.arrays import Array
from mixsel.model.column_statistics import ColumnStatistics, reconstruct_statistics
from mixsel.model.formula_family import find_formula_family
from mixsel.model.guard import guard_part
from mixsel.model.keys import BOOTSTRAP, COLUMN_STATISTICS, LINKAGE, RATIO_TESTS
from mixsel.model.mixture import Mixture, Summary
from mixsel.model.naming import Naming
from mixsel.model.preparation import Preparation
from mixsel.model.relevance import compute_column_relevance
from mixsel.model.step import Evidence, Step


@frozen(kw_only=True, eq=False)
class DataSummary:
    """What was read and what was used. It holds no row of the data."""

    name: str
    rows: int
    rows_used: int
    subject_count: int | None = None
    """If the rows belong to subjects. Then `n`, sizes and criteria count those."""
    n: float
    """The total weight of the rows used."""
    design_effect: float = 1.0
    """n over the effective sample size. Criteria use log L and n divided by it."""
    preparation: Preparation
    set_aside: Mapping[str, str]
    """Each excluded column, with the reason."""
    named: bool
    input_columns: tuple[str, ...]
    """The indicators that were read, before constant and redundant ones were excluded."""
    uses_incomplete: bool
    """Whether rows with missing values are used, and so get a cluster."""
    incomplete_rows: int = 0
    """The number of rows with both observed and missing values."""
    reading: Mapping[str, Any]
    """The reader settings that also apply to new rows."""

    @property
    def unit_count(self) -> int:
        """How many units were clustered: subjects, or else rows."""
        return self.subject_count or self.rows_used

    @property
    def unit_noun(self) -> str:
        return "subject" if self.subject_count else "row"

    @property
    def columns(self) -> tuple[str, ...]:
        """The indicators. After a reduction, the model's dimensions are `preparation.columns`."""
        reduction = self.preparation.reduction
        return reduction.input_columns if reduction else self.preparation.columns


@frozen(kw_only=True, eq=False)
class Partition:
    """The clusters that one Step makes of the rows. Clusters count from 0, largest first."""

    clusters: tuple[int, ...]
    """The cluster of each component."""
    sizes: tuple[float, ...]
    """The weight of the rows assigned to each cluster."""
    evidence: tuple[Evidence, ...] = ()
    """The grouping's tests; its pairs are component indices."""


@frozen(kw_only=True, eq=False)
class Agreement:
    """The clusters against reference classes."""

    adjusted_rand: float
    misplaced: float
    """The weight of the rows outside the best one-to-one matching of clusters and classes."""
    classes: tuple[str, ...]
    counts: Array
    """(classes, clusters)."""


@frozen(kw_only=True, eq=False, repr=False)
class Selection:
    """A path of Steps in the user's units, and the one that was selected."""

    procedure: Mapping[str, Any]
    """The procedure's TOML keys with all defaults, with its `name` and the parts' `versions`."""
    seed: int
    data: DataSummary
    path: tuple[Step, ...]
    index: int
    """The selected Step's index in `path`."""
    partition: Partition
    criterion: str
    vetoed: tuple[int, ...] = ()
    """Indices of the Steps that the grouping tested and rejected."""
    n_outliers: float | None = None
    """The total weight of the outliers, if known."""
    agreement: Agreement | None = None
    notes: tuple[str, ...] = ()
    extras: Mapping[str, Any] = field(factory=dict)
    """Arrays or plain JSON values that parts store, each under a declared `Key`."""
    naming: Naming = field(factory=Naming)
    """How outputs display a cluster's index."""

    @property
    def names(self) -> list[str]:
        """Each cluster as displayed: its name, or else its number."""
        return [self.naming.format_name(cluster) for cluster in range(self.n_clusters)]

    @property
    def selected(self) -> Step:
        return self.path[self.index]

    @property
    def n_components(self) -> int:
        return self.selected.n_components

    @property
    def n_clusters(self) -> int:
        return len(self.partition.sizes)

    @property
    def family(self) -> str:
        return self.selected.family

    @property
    def log_likelihood(self) -> float:
        return self.selected.log_likelihood

    @property
    def n_parameters(self) -> int:
        return self.selected.n_parameters

    @property
    def criteria(self) -> Mapping[str, float]:
        return self.selected.criteria

    @property
    def columns(self) -> tuple[str, ...]:
        return self.data.columns

    @property
    def model_columns(self) -> tuple[str, ...]:
        """The dimensions of `parameters`: `columns` or, after a reduction, its components."""
        return self.data.preparation.columns

    @property
    def is_weighted(self) -> bool:
        """Whether sums of weights, such as the clusters' sizes, are not counts of rows."""
        sizes = np.array(self.partition.sizes)
        return bool(self.data.n != self.data.unit_count or (sizes != sizes.round()).any())

    @property
    def parameters(self) -> dict[str, Any]:
        """The selected model in the user's units, its components in `component_order`."""
        return self.mixture.family.describe(self.mixture, self.data.preparation)

    @property
    def component_order(self) -> Array:
        """The selected Step's component indices by cluster, and then by descending weight."""
        return np.lexsort((-self.selected.mixture.weights, np.array(self.partition.clusters)))

    @property
    def mixture(self) -> Mixture:
        """The selected mixture in prepared units, its components in `component_order`.

        It has the family of the components, without any prior that depends on the row.
        """
        mixture = self.selected.mixture
        return mixture.family.unwrap_mixture(mixture).take(self.component_order)

    @property
    def summaries(self) -> tuple[Summary, ...]:
        """The family's labelled parameters in the user's units, components in `component_order`."""
        return guard_part(self.mixture.family).summarise_components(
            self.mixture, self.data.preparation
        )

    @property
    def weights(self) -> Array:
        """(components,), in `component_order`."""
        return np.asarray(self.parameters["weights"])

    @property
    def means(self) -> Array:
        """(components, columns); NaN for a categorical column, unless its levels are numbers."""
        if self.data.preparation.reduction:
            return self.get_column_statistics().means
        means = self._get_moment("means").copy()
        items = self.parameters.get("item_probabilities", {})
        for j, column in enumerate(self.data.preparation.schema):
            with suppress(KeyError, ValueError):
                means[:, j] = items[column.name] @ np.array(column.levels, dtype=np.float64)
        return means

    @property
    def coefficients(self) -> Array:
        """(components, terms) of a regression. `parameters["terms"]` names them."""
        if "coefficients" not in self.parameters:
            raise MixselError(Note("formula.no_coefficients", family=self.family))
        return np.asarray(self.parameters["coefficients"])

    @property
    def covariances(self) -> Array:
        """(components, d, d), in the d `model_columns`."""
        return self._get_moment("covariances")

    @property
    def centres(self) -> Array:
        """The centres that rows are assigned to, if the method has any; otherwise `means`.

        In a transformed column it is the back-transformed location: the median, not the mean.
        """
        preparation = self.data.preparation
        if preparation.reduction:
            return self.means
        if rule := self.selected.rule:
            return preparation.restore(rule.centres[self.component_order])
        if preparation.transforms:
            return preparation.restore(self.mixture.moments()[0])
        return self.means

    @property
    def column_relevance(self) -> dict[str, float]:
        """By column, a score from 0 to 1; 0 if the column does not distinguish the clusters."""
        return dict(zip(self.columns, self._relevance_scores.tolist(), strict=True))

    @cached_property
    def _relevance_scores(self) -> Array:
        data = self.data
        scores = np.zeros(len(self.columns))
        if self.n_clusters > 1 and data.preparation.reduction:
            scores = self.get_column_statistics().relevance
        elif self.n_clusters > 1 and find_formula_family(self.selected.mixture.family):
            scores += 1  # the response is the only indicator
        elif self.n_clusters > 1:
            n = data.n / data.design_effect
            scores = compute_column_relevance(self.selected.mixture, data.preparation.schema, n)
        return scores

    @property
    def column_deviations(self) -> Array:
        """(columns,) the pooled standard deviations within components."""
        if self.data.preparation.reduction:
            return self.get_column_statistics().deviations
        return np.asarray(np.sqrt(self.weights @ np.einsum("kii->ki", self.covariances)))

    def get_column_statistics(self) -> ColumnStatistics:
        """After a reduction: as saved or, for another Step, reconstructed from the loadings."""
        if saved := COLUMN_STATISTICS.get_value(self.extras):
            return ColumnStatistics(*(np.array(saved[n], float) for n in ColumnStatistics._fields))
        reduction = self.data.preparation.reduction
        assert reduction is not None
        n = self.data.n / self.data.design_effect
        means = self._get_moment("means")
        if (deviations := self.parameters.get("deviations")) is None:
            covariances = self.covariances
        else:
            covariances = deviations[:, :, None] ** 2 * np.eye(means.shape[1])
        return reconstruct_statistics(reduction, self.weights, means, covariances, n)

    @property
    def linkage(self) -> Array:
        """The tree over the rows used, as `scipy.cluster.hierarchy` takes it."""
        if LINKAGE not in self.extras:
            raise MixselError(Note("engine.no_linkage", procedure=self.procedure["name"]))
        return np.asarray(self.extras[LINKAGE], dtype=np.float64)

    def get_ratio_tests(self) -> Mapping[str, Any] | None:
        """The bootstrap's "tests", "family" and "replicates", which hold for every Step."""
        bootstrap = BOOTSTRAP.get_value(self.extras)
        if bootstrap and bootstrap["tests"]:
            return bootstrap
        return RATIO_TESTS.get_value(self.extras) or bootstrap

    def _get_moment(self, name: str) -> Array:
        parameters = self.parameters
        if name not in parameters:
            raise MixselError(Note("model.no_moments", family=self.family))
        return np.asarray(parameters[name])
