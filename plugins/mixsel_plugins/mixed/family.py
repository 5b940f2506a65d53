"""The family `semiparametric`: latent classes over categories, histograms and normal columns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from attrs import asdict, evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.messages import join_names
from mixsel.model import (
    Array,
    Block,
    ColumnSchema,
    ColumnType,
    Dataset,
    Mixture,
    Preparation,
    Summary,
    normalise_log_joint,
)
from mixsel.model.moments import restore_moments
from mixsel.plugin import Family, Reference, Statement, option
from mixsel_plugins.mixed.classes import (
    MULTINOMIAL,
    NORMAL,
    SHARED,
    Classes,
    compute_log_densities,
    estimate_classes,
    estimate_correlation,
    sum_products,
)
from mixsel_plugins.mixed.dummies import collapse_rows, collapse_schema, expand_rows
from mixsel_plugins.mixed.encoding import Encoding
from mixsel_plugins.mixed.trait import (
    NODE_WEIGHTS,
    compute_node_probabilities,
    compute_trait_posterior,
)

_TRAIT_REFERENCE = Reference(
    ("Gollini, I.", "Murphy, T. B."),
    2014,
    "Mixture of latent trait analyzers for model-based clustering of categorical data",
    "Statistics and Computing",
    "24(4)",
    "569-588",
)


@frozen(kw_only=True)
class SemiparametricFamily(Family):
    """Columns of any type. Within a class each is categorical, normal or a histogram.

    Every column has estimates for each class, but the density pools those of an irrelevant one.
    """

    name = "semiparametric"
    handles_missing = True

    bins: Mapping[str, tuple[float, ...]] = option(
        {}, "Edges, in prepared units, of the numeric columns that are histograms, not normal."
    )
    irrelevant: tuple[str, ...] = option((), "Categorical or binned columns that classes share.")
    slopes: Mapping[str, tuple[float, ...]] = option(
        {}, "For nominal columns that share a latent trait, the slope of each level's logit."
    )
    dummies: tuple[tuple[int, ...], ...] = option(
        (), "Groups of indices of binary columns, each the dummy coding of one variable."
    )
    correlated: bool = option(False, "Whether the normal columns have a common correlation matrix.")
    shrinkage: float = option(0.0, "The strength of the priors; 0 for none.", at_least=0)
    schema: tuple[ColumnSchema, ...] = ()

    def __hash__(self) -> int:
        return hash((tuple(self.bins), self.irrelevant, self.correlated, self.schema))

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        return "continuous", "count", "ordinal", "nominal"

    @property
    def invariance(self) -> Literal["affine", "scale", "none"]:
        return "affine"

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.from_schema(collapse_schema(self.schema, self.dummies), self.bins)

    @cached_property
    def forms(self) -> Array:
        """(d,) SHARED, MULTINOMIAL or NORMAL."""
        has_cells = [column.is_categorical or column.name in self.bins for column in self.schema]
        is_shared = [column.name in self.irrelevant for column in self.schema]
        return np.where(has_cells, np.where(is_shared, SHARED, MULTINOMIAL), NORMAL)

    @cached_property
    def cell_slopes(self) -> Array:
        """(cells,); 0 in a column without `slopes`."""
        pairs = zip(self.schema, self.encoding.cell_counts, strict=True)
        return np.concatenate([self.slopes.get(column.name, [0.0] * n) for column, n in pairs])

    def bind_schema(self, schema: tuple[ColumnSchema, ...]) -> "SemiparametricFamily":
        for name, edges in self.bins.items():
            if len(edges) < 2 or not (np.diff(edges) > 0).all():
                raise MixselError(Note("mixed.invalid_bins", column=name))
        binary = {j for j, column in enumerate(schema) if len(column.levels) == 2}
        if not all(group and binary.issuperset(group) for group in self.dummies):
            raise MixselError(Note("mixed.invalid_dummies"))
        for column in collapse_schema(schema, self.dummies):
            if len(self.slopes.get(column.name, column.levels)) != len(column.levels):
                raise MixselError(Note("mixed.invalid_slopes", column=column.name))
        return evolve(self, schema=schema)

    def list_relevant_columns(self, d: int) -> list[int]:
        is_relevant = self.forms != SHARED
        for group in self.dummies:
            is_relevant[list(group)] = is_relevant[group[0]]
        return np.flatnonzero(is_relevant).tolist()

    def n_parameters(self, k: int, d: int) -> int:
        free_cells = self.encoding.cell_counts - 1
        q = int((self.forms == NORMAL).sum())
        count = k - 1 + np.choose(self.forms, [free_cells, k * free_cells, 2 * k]).sum()
        count += sum(len(slopes) - 1 for slopes in self.slopes.values())
        return int(count) + (q * (q - 1) // 2 if self.correlated else 0)

    # EM

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        return self._compute_log_densities(mixture, self._encode_rows(rows))

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        return self._sum_features(self._encode_rows(rows), responsibilities)

    def expect(self, mixture: Mixture, block: Block) -> tuple[float, Array, Mapping[str, Array]]:
        """As the default, but encodes the rows once."""
        features = self._encode_rows(block.rows)
        with np.errstate(divide="ignore"):
            log_prior = np.log(mixture.weights) if block.log_prior is None else block.log_prior
        log_joint = self._compute_log_densities(mixture, features) + log_prior
        responsibilities, log_densities = normalise_log_joint(log_joint)
        responsibilities *= block.weights[:, None]
        statistics = self._sum_features(features, responsibilities)
        return float(block.weights @ log_densities), responsibilities.sum(axis=0), statistics

    def _encode_rows(self, rows: Array) -> Array:
        return self.encoding.encode_rows(collapse_rows(rows, self.dummies))

    def _compute_log_densities(self, mixture: Mixture, features: Array) -> Array:
        classes = _get_classes(mixture)
        log_densities = compute_log_densities(self.encoding, self.forms, classes, features)
        if self.slopes:
            cells = self.encoding.split_features(features)[0]
            log_densities += compute_trait_posterior(*self._expand_nodes(classes), cells)[1].T
        return log_densities

    def _expand_nodes(self, classes: Classes) -> tuple[Array, Array]:
        """The cells' probabilities in each class, and in each class at each value of the trait."""
        marginal = classes.select_probabilities(self.forms[self.encoding.cell_columns])
        return marginal, compute_node_probabilities(self.encoding, marginal, self.cell_slopes)

    def _sum_features(self, features: Array, responsibilities: Array) -> Mapping[str, Array]:
        statistics = {"sums": responsibilities.T @ features}
        if self.correlated:
            products = sum_products(self.encoding, self.forms, features, responsibilities)
            statistics["products"] = products
        return statistics

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        classes = estimate_classes(self.encoding, statistics["sums"], self.shrinkage)
        if self.correlated:
            products = statistics["products"]
            correlation = estimate_correlation(self.encoding, self.forms, classes, products)
            classes = evolve(classes, correlation=correlation)
        return self.build_mixture((sizes + 1e-12) / (sizes + 1e-12).sum(), classes)

    def build_mixture(self, weights: Array, classes: Classes) -> Mixture:
        parameters = asdict(classes, recurse=False, filter=lambda _, value: value is not None)
        shared: dict[str, Array] = {
            key: parameters.pop(key) for key in ("pooled", "correlation") if key in parameters
        }
        return Mixture(self, weights, parameters, shared)

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        classes = _get_classes(mixture)
        encoding = self.encoding
        probabilities = self._expand_nodes(classes)[1]
        nodes = rng.choice(len(NODE_WEIGHTS), len(components), p=NODE_WEIGHTS)
        rows = rng.random((len(components), len(self.schema)))
        for j, edges in enumerate(encoding.edges):
            bounds = probabilities[..., encoding.list_cells(j)].cumsum(axis=2)[..., :-1]
            cells = (rows[:, j, None] > bounds[components, nodes]).sum(axis=1)
            is_level = self.schema[j].is_categorical
            rows[:, j] = cells if is_level else rng.uniform(edges[cells], edges[cells + 1])
        is_normal = self.forms[encoding.numeric] == NORMAL
        scores = rng.standard_normal((len(rows), is_normal.sum()))
        if classes.correlation is not None:
            scores = scores @ np.linalg.cholesky(classes.correlation).T
        index = np.ix_(components, is_normal)
        values = classes.means[index] + scores * np.sqrt(classes.variances[index])
        rows[:, encoding.numeric[is_normal]] = values
        return expand_rows(rows, self.dummies)

    # Results

    def impute(self, mixture: Mixture, block: Block) -> Array:
        """A numeric column gets its posterior mean, and a categorical one its likeliest level."""
        posterior = self.posterior(mixture, block)[0]
        expected = np.empty_like(block.rows)
        for j in range(len(self.schema)):
            probabilities = mixture["probabilities"][:, self.encoding.list_cells(j)]
            expected[:, j] = (posterior @ probabilities).argmax(axis=1)
        expected[:, self.encoding.numeric] = posterior @ mixture["means"]
        return np.where(np.isnan(block.rows), expand_rows(expected, self.dummies), block.rows)

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        """`means` and `deviations` are (k, d), and NaN for a categorical column."""
        means, variances = np.ones((2, mixture.k, len(self.schema)))
        means[:, self.encoding.numeric] = mixture["means"]
        variances[:, self.encoding.numeric] = mixture["variances"]
        if preparation.transforms:
            covariances = variances[:, :, None] * np.eye(len(self.schema))
            means, covariances = restore_moments(means, covariances, preparation)
            deviations = np.sqrt(np.einsum("kii->ki", covariances))
        else:
            means = preparation.restore(means)
            deviations = np.sqrt(variances) * preparation.scale
        is_categorical = [column.is_categorical for column in self.schema]
        items = np.split(mixture["proportions"], self.encoding.offsets[1:], axis=1)
        for group in self.dummies:
            for j, shares in zip(group, items[group[0]].T[1:], strict=True):
                items[j] = np.column_stack([1 - shares, shares])
        return {
            "weights": mixture.weights,
            "means": np.where(is_categorical, np.nan, means),
            "deviations": np.where(is_categorical, np.nan, deviations),
            "item_probabilities": {
                column.name: item
                for column, item in zip(self.schema, items, strict=True)
                if column.is_categorical
            },
        }

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        description = self.describe(mixture, preparation)
        numeric = self.encoding.numeric
        axes = (tuple(self.schema[j].name for j in numeric),)
        moments = [
            Summary(name, description[name][:, numeric], axes) for name in ("means", "deviations")
        ]
        levels = {column.name: column.levels for column in self.schema}
        items = [
            Summary(f"{name} probabilities", values[:, None], ((name,), levels[name]))
            for name, values in description["item_probabilities"].items()
        ]
        return *items, *(moments if len(numeric) else ())

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        text = "Within a class, each categorical column was multinomial"
        is_normal = self.forms == NORMAL
        numeric = [self.schema[j].name for j in self.encoding.numeric]
        if normal := [self.schema[j].name for j in np.flatnonzero(is_normal)]:
            correlation = (
                " with a correlation matrix common to all classes" if self.correlated else ""
            )
            text += f"; a normal distribution{correlation} was fitted to {join_names(normal, 6)}"
        if binned := [name for name in numeric if name not in normal]:
            text += f"; a histogram on quantile bins was fitted to {join_names(binned, 6)}"
        if self.dummies:
            text += "; mutually exclusive binary columns counted as one nominal variable"
        if self.slopes:
            text += (
                "; the logits of the nominal columns were linear in one normal latent trait, with "
                "slopes common to all classes"
            )
        text += ". Columns were otherwise independent given the class."
        yield Statement("model", text, (_TRAIT_REFERENCE,) if self.slopes else ())


def _get_classes(mixture: Mixture) -> Classes:
    return Classes(**mixture.parameters, **mixture.shared)
