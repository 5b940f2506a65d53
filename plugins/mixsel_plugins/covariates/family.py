"""A family whose component probabilities depend on each row's covariates and known label."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from attrs import evolve, frozen

from mixsel.model import (
    Array,
    Block,
    ColumnSchema,
    ColumnType,
    Dataset,
    Mixture,
    Preparation,
    Summary,
    Table,
)
from mixsel.model.mixture import PRIOR_PREFIX
from mixsel.plugin import Family, guard_part, option
from mixsel_plugins.covariates import multinomial
from mixsel_plugins.covariates.terms import Term, build_design

LOGITS = f"{PRIOR_PREFIX}logits"
"""(k, 1 + terms) on the whitened design. Unused if there are no terms."""
KNOWN_CODES = f"{PRIOR_PREFIX}known"
"""(k,) the level of the known label that each component stands for, or -1."""
KNOWN_COUNT = "known_count"
"""In the `shared` of the mixture that a grouping tests: how many leading components are known."""

FixedName = Literal["weights", "means", "covariances", "components"]


@frozen(kw_only=True)
class ConditionalFamily(Family):
    """Another family, with a prior for each row and optionally with some parameters held fixed.

    A row without all its covariates has the mixing weights as its prior.
    """

    name = "conditional"

    family: Family = option("VVV", "The family of the components.")
    terms: tuple[Term, ...] = option((), "The predictors of a multinomial logistic prior.")
    whitening: tuple[tuple[float, ...], ...] = option((), "Multiplies the design matrix.")
    known: str = option("", "The column of known labels.")
    known_codes: tuple[int, ...] = option((), "Its levels that are components, as indices.")
    fixed: tuple[FixedName, ...] = option((), "The parameters that the M-step leaves unchanged.")

    # The wrapped mixture

    def unwrap_mixture(self, mixture: Mixture) -> Mixture:
        parameters = dict(mixture.parameters)
        for name in (LOGITS, KNOWN_CODES):
            parameters.pop(name, None)
        return Mixture(self.family, mixture.weights, parameters, mixture.shared)

    def wrap_mixture(self, inner: Mixture) -> Mixture:
        """`inner` with no covariate effects, and its leading components as the known classes."""
        logits = np.zeros((inner.k, 1 + len(self.terms)))
        logits[:, 0] = np.log(np.maximum(inner.weights, 1e-300))
        codes = np.array([*self.known_codes, *[-1] * inner.k][: inner.k], dtype=np.float64)
        parameters = {**inner.parameters, LOGITS: logits, KNOWN_CODES: codes}
        return Mixture(self, inner.weights, parameters, inner.shared)

    def _build_design(self, block: Block) -> Array | None:
        """The whitened design, if the block has the covariates."""
        if not self.terms or any(term.column not in block.auxiliary for term in self.terms):
            return None
        design = build_design(self.terms, block.auxiliary, len(block.rows))
        return np.asarray(design @ np.array(self.whitening))

    def _compute_log_prior(self, mixture: Mixture, block: Block, design: Array | None) -> Array:
        """(n, k) before any known label is applied."""
        with np.errstate(divide="ignore"):
            default = np.log(mixture.weights) if block.log_prior is None else block.log_prior
        if design is None:
            return np.broadcast_to(default, (len(block.rows), mixture.k))
        log_prior = multinomial.compute_log_prior(mixture[LOGITS], design)
        return np.where(np.isnan(log_prior), default, log_prior)

    def _apply_labels(self, mixture: Mixture, block: Block, log_prior: Array) -> Block:
        if self.known in block.auxiliary:
            matches = block.auxiliary[self.known][:, None] == mixture[KNOWN_CODES].round()
            log_prior = np.where(matches.any(axis=1, keepdims=True) & ~matches, -np.inf, log_prior)
        return evolve(block, log_prior=log_prior)

    def _call_inner(self, method: str, mixture: Mixture, block: Block) -> Any:
        log_prior = self._compute_log_prior(mixture, block, self._build_design(block))
        conditioned = self._apply_labels(mixture, block, log_prior)
        return getattr(guard_part(self.family), method)(self.unwrap_mixture(mixture), conditioned)

    # EM

    def expect(self, mixture: Mixture, block: Block) -> tuple[float, Array, Mapping[str, Array]]:
        """The wrapped family's E-step, and the derivatives of the prior's expected likelihood."""
        family = guard_part(self.family)
        inner = self.unwrap_mixture(mixture)
        design = self._build_design(block)
        log_prior = self._compute_log_prior(mixture, block, design)
        block = self._apply_labels(mixture, block, log_prior)
        log_likelihood, sizes, statistics = family.expect(inner, block)
        if design is None:
            return log_likelihood, sizes, statistics
        responsibilities = family.responsibilities(inner, block).T * block.weights
        masses = responsibilities.sum(axis=0)  # below the weights where a row may be noise
        priors = np.exp(log_prior)
        derivatives = {
            f"{LOGITS}.gradient": (responsibilities - priors.T * masses) @ design,
            f"{LOGITS}.information": multinomial.compute_information(priors, design, masses),
        }
        return log_likelihood, sizes, {**statistics, **derivatives}

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        """The wrapped family's M-step, and one Newton step for the logits (Lange 1995)."""
        statistics = dict(statistics)
        gradient = statistics.pop(f"{LOGITS}.gradient", None)
        information = statistics.pop(f"{LOGITS}.information", None)
        previous = self.unwrap_mixture(mixture)
        if not previous.parameters:
            return self.wrap_mixture(
                guard_part(self.family).maximise(previous, sizes, statistics, data)
            )
        updated = self._maximise_free(previous, sizes, statistics, data)
        logits = mixture[LOGITS]
        if gradient is not None and information is not None:
            logits = logits + multinomial.compute_newton_step(gradient, information)
        parameters = {**updated.parameters, LOGITS: logits, KNOWN_CODES: mixture[KNOWN_CODES]}
        weights = mixture.weights if "weights" in self.fixed else updated.weights
        return Mixture(self, weights, parameters, updated.shared)

    @property
    def _fixed_moments(self) -> set[str]:
        moments = {"means", "covariances"}
        return moments if "components" in self.fixed else moments & set(self.fixed)

    def _maximise_free(
        self, previous: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        fixed = self._fixed_moments
        if not fixed:
            return guard_part(self.family).maximise(previous, sizes, statistics, data)
        if len(fixed) == 2:
            return evolve(previous, weights=sizes / sizes.sum())
        family = self.family.unshared() if "means" in fixed else self.family
        updated = guard_part(family).maximise(previous, sizes, statistics, data)
        means, covariances = updated.moments()
        if "means" in fixed:  # the scatter about the fixed means
            shifts = means - previous.moments()[0]
            moments = previous.moments()[0], covariances + shifts[:, :, None] * shifts[:, None]
            shared = updated.shared
        else:
            moments = means, previous.moments()[1]
            shared = previous.shared
        return evolve(
            guard_part(self.family).from_moments(updated.weights, *moments), shared=shared
        )

    def n_parameters(self, k: int, d: int) -> int:
        component_count = self.family.n_parameters(k, d) - (k - 1)
        fixed_counts = {"means": k * d, "covariances": component_count - k * d}
        prior_count = 0 if "weights" in self.fixed else (k - 1) * (1 + len(self.terms))
        return (
            prior_count + component_count - sum(map(fixed_counts.__getitem__, self._fixed_moments))
        )

    # Delegated, under the row's prior

    def posterior(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        probabilities, log_densities = self._call_inner("posterior", mixture, block)
        return probabilities, log_densities

    def responsibilities(self, mixture: Mixture, block: Block) -> Array:
        return np.asarray(self._call_inner("responsibilities", mixture, block))

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        return np.asarray(self._call_inner("compute_tail_probabilities", mixture, block))

    def impute(self, mixture: Mixture, block: Block) -> Array:
        return np.asarray(self._call_inner("impute", mixture, block))

    # Delegated

    @property
    def label(self) -> str:
        return self.family.label

    @property
    def handles_missing(self) -> bool:
        return self.family.handles_missing

    @property
    def has_moments(self) -> bool:
        return self.family.has_moments

    @property
    def column_types(self) -> tuple[ColumnType, ...]:
        return self.family.column_types

    @property
    def invariance(self) -> Literal["affine", "scale", "none"]:
        return self.family.invariance

    @property
    def models_rounding(self) -> bool:
        return self.family.models_rounding

    def get_column_family(self, column: ColumnSchema) -> Family:
        return self.family.get_column_family(column)

    def bind_schema(self, schema: tuple[ColumnSchema, ...]) -> "ConditionalFamily":
        return evolve(self, family=self.family.bind_schema(schema))

    def check_values(self, table: Table) -> None:
        self.family.check_values(table)

    def unshared(self) -> "ConditionalFamily":
        return evolve(self, family=self.family.unshared())

    def list_relevant_columns(self, d: int) -> Sequence[int]:
        return self.family.list_relevant_columns(d)

    def restrict_to_relevant(self, mixture: Mixture, data: Dataset) -> tuple[Mixture, Dataset]:
        inner, data = self.family.restrict_to_relevant(self.unwrap_mixture(mixture), data)
        return evolve(inner, shared={**inner.shared, KNOWN_COUNT: len(self.known_codes)}), data

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        return guard_part(self.family).log_density(self.unwrap_mixture(mixture), rows)

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        return guard_part(self.family).statistics(rows, responsibilities)

    def moments(self, mixture: Mixture) -> tuple[Array, Array]:
        return self.unwrap_mixture(mixture).moments()

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        return self.wrap_mixture(guard_part(self.family).from_moments(weights, means, covariances))

    def from_responsibilities(self, data: Dataset, assign: Callable[[Block], Array]) -> Mixture:
        return self.wrap_mixture(guard_part(self.family).from_responsibilities(data, assign))

    def start(self, mixture: Mixture, data: Dataset) -> Mixture:
        if mixture.family == self:
            return mixture
        return self.wrap_mixture(guard_part(self.family).start(mixture, data))

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        return guard_part(self.family).sample(self.unwrap_mixture(mixture), components, rng)

    def draw(
        self, mixture: Mixture, n: int, preparation: Preparation, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        return guard_part(self.family).draw(self.unwrap_mixture(mixture), n, preparation, rng)

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        return guard_part(self.family).describe(self.unwrap_mixture(mixture), preparation)

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        inner = self.unwrap_mixture(mixture)
        return guard_part(self.family).summarise_components(inner, preparation)
