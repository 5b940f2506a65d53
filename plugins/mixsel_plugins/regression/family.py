"""Regressions as mixture components, with optional random effects."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from attrs import evolve, field, frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Array, Block, ColumnSchema, Dataset, Mixture, Preparation, Summary, Table
from mixsel.model.formula_family import FormulaFamily
from mixsel.model.observations import Observations
from mixsel.plugin import Statement, option
from mixsel_plugins.regression import binding, likelihood
from mixsel_plugins.regression.design import Design
from mixsel_plugins.regression.expressions import parse_factor
from mixsel_plugins.regression.formula import parse_formula
from mixsel_plugins.regression.likelihood import COEFFICIENTS, FACTORS, VARIANCES, Arrays

START_ITERATIONS = 10
"""M-steps from fixed responsibilities, for the models whose M-step is not exact."""
_VARIANCES_HELP = "Whether the residual and random-effect variances differ between components."


@frozen(kw_only=True)
class Regression(FormulaFamily):
    """A generalised linear model in each component (DeSarbo & Cron 1988).

    A Block without `observations` is read as repeated responses at the mean predictors.
    """

    name = "regression"
    needs_rows = True
    effect_count = 0
    """The number of random effects: the intercept, and then the slope."""

    formula: str = option("", 'The response and the terms, such as "y ~ x + I(x**2)".')
    response_family: Literal["gaussian", "poisson", "binomial"] = option(
        "gaussian", "The distribution of the response, with its canonical link."
    )
    subject: str = option("", "The column whose equal values share one component.")
    time: str = option("", "The column of the random slope. By default, the first that varies.")
    variances: Literal["varying", "equal"] = option("varying", _VARIANCES_HELP)
    design: Design = option(Design(), "What the fit learned from its rows. It is set by the fit.")
    width: int = field(default=1)

    # Tables

    def get_reader_settings(self) -> Mapping[str, Any]:
        formula = parse_formula(self.formula)
        response, *others = formula.list_response_columns()
        predictors = formula.list_predictor_columns()
        for name in {response, self.subject} & {*predictors} | {response} & {self.subject}:
            raise MixselError(Note("regression.repeated_column", column=name))
        if not self.subject and self.name != Regression.name:
            raise MixselError(Note("regression.needs_subject"))
        roles = {name: "covariate" for name in [*others, *predictors] if name != response}
        factor = parse_factor(formula.response)
        is_binary = self.response_family == "binomial" and factor.column and not factor.function
        return {
            "columns": [response],
            "roles": roles | ({self.subject: "subject"} if self.subject else {}),
            "types": {response: "nominal"} if is_binary else {},
        }

    def bind_table(self, table: Table) -> "Regression":
        arguments = self.formula, self.response_family, self.subject, self.time
        return evolve(self, design=binding.fit_design(table, *arguments))

    def bind_schema(self, schema: tuple[ColumnSchema, ...]) -> "Regression":
        return evolve(self, width=len(schema))

    def build_block(self, table: Table) -> tuple[Block, Array]:
        return binding.build_block(table, self.design, self.response_family, self.subject)

    def get_observations(self, block: Block) -> Observations:
        if block.observations is not None:
            return block.observations
        n, d = block.rows.shape
        means = self.design.means
        values = np.tile([0, 1, np.dot(means, self.design.origin), 0, *means], (n * d, 1))
        values[:, likelihood.RESPONSE] = block.rows.ravel()
        return Observations(values, np.full(n, d))

    # EM

    def evaluate_components(self, parameters: Arrays, block: Block) -> likelihood.Evaluation:
        return likelihood.evaluate_components(
            self.response_family, self.effect_count, parameters, self.get_observations(block)
        )

    def update_parameters(
        self, parameters: Arrays, sizes: Array, statistics: Arrays, k: int
    ) -> Arrays:
        """The M-step of any number of mixtures, each with k consecutive components."""
        pool_size = k if self.variances == "equal" else 1
        return likelihood.update_parameters(parameters, sizes, statistics, pool_size)

    def build_initial_parameters(self, k: int) -> Arrays:
        parameters: dict[str, Array] = {COEFFICIENTS: np.zeros((k, self.term_count))}
        if self.response_family == "gaussian":
            parameters[VARIANCES] = np.full(k, self.design.min_variance)
        if self.effect_count:
            parameters[FACTORS] = np.tile(np.diag([1.0, self.effect_count - 1]), (k, 1, 1))
        return parameters

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        return self.evaluate_components(mixture.parameters, Block.of(rows)).log_densities.T

    def statistics(self, rows: Array, responsibilities: Array) -> Arrays:
        parameters = self.build_initial_parameters(responsibilities.shape[1])
        return self._sum_statistics(parameters, lambda _: responsibilities, Block.of(rows))[1]

    def _sum_statistics(
        self, parameters: Arrays, assign: Callable[[Block], Array], block: Block
    ) -> tuple[Array, Arrays]:
        responsibilities = assign(block).T * block.weights
        statistics = self.evaluate_components(parameters, block).sum_statistics(responsibilities)
        return responsibilities.sum(axis=1), statistics

    def _infer_components(
        self, mixture: Mixture, block: Block, row_weights: Array
    ) -> tuple[Array, Array, Any]:
        """The responsibilities (k, n), the log-densities (n,), and `Evaluation.sum_statistics`."""
        log_densities, sum_statistics = self.evaluate_components(mixture.parameters, block)
        weights = mixture.weights[None]
        if block.log_prior is not None:
            log_densities += block.log_prior.T
            weights = np.ones(weights.shape)
        inferred = likelihood.compute_responsibilities(log_densities, weights, row_weights)
        return inferred[0], inferred[1][0], sum_statistics

    def posterior(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        ones = np.ones(len(block.rows))
        probabilities, log_densities, _ = self._infer_components(mixture, block, ones)
        return probabilities.T, log_densities

    def expect(self, mixture: Mixture, block: Block) -> tuple[float, Array, Arrays]:
        weights = block.weights
        responsibilities, logs, sum_statistics = self._infer_components(mixture, block, weights)
        return float(weights @ logs), responsibilities.sum(axis=1), sum_statistics(responsibilities)

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Arrays, data: Dataset
    ) -> Mixture:
        if not sizes.min() > 0:
            raise FitError(Note("regression.small_component"))
        previous = mixture.parameters or self.build_initial_parameters(mixture.k)
        parameters = self.update_parameters(previous, sizes, statistics, mixture.k)
        if VARIANCES in parameters and not parameters[VARIANCES].min() > self.design.min_variance:
            raise FitError(Note("regression.collapsed_component"))
        return Mixture(self, sizes / sizes.sum(), parameters)

    def from_responsibilities(self, data: Dataset, assign: Callable[[Block], Array]) -> Mixture:
        parameters = self.build_initial_parameters(assign(data.pilot).shape[1])
        is_exact = self.response_family == "gaussian" and not self.effect_count
        for _ in range(1 if is_exact else START_ITERATIONS):
            sizes, statistics = data.reduce(partial(self._sum_statistics, parameters, assign))
            if not sizes.min() > 0:
                raise FitError(Note("regression.small_component"))
            parameters = dict(self.update_parameters(parameters, sizes, statistics, len(sizes)))
            if VARIANCES in parameters:
                parameters[VARIANCES] = parameters[VARIANCES].clip(self.design.min_variance)
        return Mixture(self, sizes / sizes.sum(), parameters)

    def n_parameters(self, k: int, d: int) -> int:
        q = self.effect_count
        variance_count = 1 + q * (q + 1) // 2 if self.response_family == "gaussian" else 0
        copy_count = 1 if self.variances == "equal" else k
        return k - 1 + k * self.term_count + copy_count * variance_count

    # Draws

    def _draw_values(
        self,
        mixture: Mixture,
        components: Array,
        observations: Observations,
        rng: np.random.Generator,
    ) -> Array:
        columns = observations.values.T
        repeated = observations.repeat_by_row(components)
        fixed = (mixture[COEFFICIENTS][repeated].T * columns[likelihood.PREDICTORS :]).sum(axis=0)
        means = likelihood.compute_means(self.response_family, fixed + columns[likelihood.OFFSET])
        if self.response_family == "poisson":
            return rng.poisson(means.clip(max=1e15)).astype(np.float64)
        if self.response_family == "binomial":
            return rng.binomial(columns[likelihood.TRIALS].astype(np.int64), means).astype(float)
        noise = rng.normal(size=len(means))
        if self.effect_count:
            effects = mixture[FACTORS][components] @ rng.normal(size=(len(components), 2, 1))
            intercepts, slopes = observations.repeat_by_row(effects[:, :, 0].T)
            noise += intercepts + slopes * columns[likelihood.TIME]
        return np.asarray(means + np.sqrt(mixture[VARIANCES][repeated]) * noise)

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        observations = self.get_observations(Block.of(np.zeros((len(components), self.width))))
        return self._draw_values(mixture, components, observations, rng).reshape(-1, self.width)

    def draw(
        self, mixture: Mixture, n: int, preparation: Preparation, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        if self.formula:
            raise MixselError(Note("regression.cannot_sample"))
        return FormulaFamily.draw(self, mixture, n, preparation, rng)

    def draw_responses(self, mixture: Mixture, block: Block, rng: np.random.Generator) -> Block:
        observations = self.get_observations(block)
        components = rng.choice(mixture.k, len(block.rows), p=mixture.weights)
        values = observations.values.copy()
        responses = self._draw_values(mixture, components, observations, rng)
        values[:, likelihood.RESPONSE] = responses
        totals = observations.sum_by_row(responses / values[:, likelihood.TRIALS].clip(1))
        rows = (totals / observations.counts)[:, None]
        return evolve(block, rows=rows, observations=Observations(values, observations.counts))

    def displace_components(self, mixture: Mixture, block: Block, noise: Array) -> Mixture:
        """A whitened coefficient is a root mean square change of the linear predictor."""
        if self.response_family == "gaussian":
            deviation = np.sqrt(mixture.weights @ mixture[VARIANCES])
        else:  # about the standard deviation of the logarithm of a count
            responses = self.get_observations(block).values[:, likelihood.RESPONSE]
            deviation = 1 / np.sqrt(1 + responses.mean())
        coefficients = mixture[COEFFICIENTS] + deviation * noise / np.sqrt(noise.shape[1])
        return evolve(mixture, parameters={**mixture.parameters, COEFFICIENTS: coefficients})

    @property
    def term_count(self) -> int:
        return len(self.design.names)

    # Results

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """Of a subject's squared Mahalanobis distance or, for counts, of its deviance."""
        from scipy.special import chdtrc

        observations = self.get_observations(block)
        deviances = likelihood.compute_deviances(
            self.response_family, self.effect_count, mixture.parameters, observations
        )
        return np.asarray(chdtrc(observations.counts, deviances.min(axis=0).clip(0)))

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        summaries = self.summarise_components(mixture, preparation)
        description = {summary.name: summary.values for summary in summaries}
        return {"weights": mixture.weights, "terms": list(self.design.names), **description}

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        coefficients = self.design.restore_coefficients(mixture[COEFFICIENTS])
        summaries = [Summary("coefficients", coefficients, (self.design.names,))]
        if self.response_family == "gaussian":
            summaries.append(Summary("residual_sd", np.sqrt(mixture[VARIANCES])))
        if q := self.effect_count:
            mean, deviation = self.design.time_moments
            factors = np.array([[1, -mean / deviation], [0, 1 / deviation]]) @ mixture[FACTORS]
            matrices = mixture[VARIANCES][:, None, None] * factors @ factors.transpose(0, 2, 1)
            axis = ("Intercept", self.design.time)[:q]
            summaries.append(Summary("random_covariance", matrices[:, :q, :q], (axis, axis)))
        return tuple(summaries)

    def draw_clusters(self, result: Any, ax: Any, jitter_seed: int | None) -> Any:
        from mixsel_plugins.regression.figure import draw_curves

        return draw_curves(result, self, ax, jitter_seed)

    def describe_methods(self, result: Any) -> Iterable[Statement]:
        from mixsel_plugins.regression.methods import iter_statements

        return iter_statements(result, self) if self.formula else ()


@frozen(kw_only=True)
class GrowthCurve(Regression):
    """Latent class growth analysis: a mean curve in each component (Nagin 1999)."""

    name = "LCGA"

    variances: Literal["varying", "equal"] = option("equal", _VARIANCES_HELP)


@frozen(kw_only=True)
class RandomIntercept(GrowthCurve):
    """A growth mixture with a random intercept for each subject (Verbeke & Lesaffre 1996)."""

    name = "random-intercept"
    effect_count = 1


@frozen(kw_only=True)
class RandomSlope(GrowthCurve):
    """A growth mixture with a correlated random intercept and slope (Verbeke & Lesaffre 1996)."""

    name = "random-slope"
    effect_count = 2
