"""The base of the normal and t families: a structure, optional noise, and the E and M steps."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError, Note
from mixsel.model import Array, Block, Dataset, Mixture, Preparation
from mixsel.plugin import OUTLIER_LEVEL, Family, Statement, option
from mixsel.toolkit.batches import MixtureBatch, SampleBatch
from mixsel.toolkit.em import Control
from mixsel_plugins.gaussian.batch import fit_compiled_batch
from mixsel_plugins.gaussian.covariances import (
    EMPTY_COMPONENT,
    TOO_FEW_ROWS,
    Limits,
    add_pseudo_rows,
    centre_moments,
    compute_noise_proportion,
    compute_scatter,
    fit_volume_and_shape,
    invert_matrices,
)
from mixsel_plugins.gaussian.degrees import update_nu
from mixsel_plugins.gaussian.expectation import Outputs, list_pass_kernels, run_e_step
from mixsel_plugins.gaussian.methods import describe_family
from mixsel_plugins.gaussian.structures import STRUCTURES, Structure
from mixsel_plugins.gaussian.sums import centre_raw_sums, compute_raw_sums
from mixsel_plugins.gaussian.tiles import LOG_LIKELIHOOD, NOISE

INITIAL_NOISE = 0.02
"""The noise proportion that EM starts from."""

# The last rows of `Outputs.row_outputs`. The responsibilities precede them.
LOG_DENSITY, MIN_DISTANCE, NOISE_PROBABILITY = range(-3, 0)


Expectation = tuple[float, Array, Mapping[str, Array]]


@frozen(kw_only=True)
class Elliptical(Family):
    """Parameters `means` (k, d) and `covariances` (k, d, d); for the t, the latter are scatters."""

    structure: Structure = STRUCTURES["VVV"]
    noise: bool = option(False, "Add a uniform component over the data's range, for outliers.")
    most_noise: float = option(
        1.0, "The maximum noise proportion. A fit that exceeds it fails.", above=0, at_most=1
    )
    shrink: bool = option(
        False, "Shrink each component's shape towards the pooled shape, by a few pseudo-rows."
    )
    fallback: bool = option(
        False, "In a sweep or descent, compete only if the other families fail or may undercount."
    )

    handles_missing = True
    models_rounding = True

    @property
    def label(self) -> str:
        return f"{self.name}+noise" if self.noise else self.name

    @property
    def invariance(self) -> Literal["affine"]:
        return "affine"

    @property
    def estimates_nu(self) -> bool:
        return False

    def form(self, d: int) -> object:
        return (type(self), self.structure.volume, self.noise) if d == 1 else self

    def unshared(self) -> "Elliptical":
        return evolve(self, structure=STRUCTURES["VVI" if self.structure.diagonal else "VVV"])

    def n_parameters(self, k: int, d: int) -> int:
        """Noise has two parameters: its proportion and its volume."""
        shared_count = 2 * self.noise + self.estimates_nu
        return k - 1 + k * d + self.structure.n_parameters(k, d) + shared_count

    def list_kernels(self, data: Dataset) -> list[Any]:
        e_step = list_pass_kernels(self.structure.diagonal, data.d, data.complete)
        m_step = [invert_matrices, fit_volume_and_shape, centre_moments]
        return [*e_step, *m_step, *([add_pseudo_rows] if self.shrink else [])]

    def moments(self, mixture: Mixture) -> tuple[Array, Array]:
        return mixture["means"], mixture["covariances"]

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        if self.structure.code != "VVV":
            scatter = covariances * weights[:, None, None]
            covariances = self.structure.fit_covariances(scatter, weights)
        parameters = {
            "means": np.ascontiguousarray(means),
            "covariances": np.ascontiguousarray(covariances),
        }
        return Mixture(self, weights, parameters)

    def start(self, mixture: Mixture, data: Dataset) -> Mixture:
        shared = self._initialise_shared(mixture.shared, data)
        if getattr(mixture.family, "structure", None) != self.structure:
            mixture = Family.start(self, mixture, data)
        return Mixture(self, mixture.weights, mixture.parameters, shared)

    def _initialise_shared(self, previous: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
        """The initial `Mixture.shared`, with the values of `previous` where it has them."""
        if not self.noise:
            return {}
        lows = previous.get("lows")
        log_widths = previous.get("log_widths")
        if lows is None:
            lows, highs = data.bounds
            log_widths = np.log(np.maximum(highs - lows, data.preparation.spread))
        noise = previous.get("noise") or INITIAL_NOISE
        return {"lows": lows, "log_widths": log_widths, "noise": noise}

    # The E-step

    def expect(self, mixture: Mixture, block: Block) -> Expectation:
        return _to_expectation(self._sum_moments(mixture, block, 0))

    def expect_and_count(
        self, mixture: Mixture, block: Block
    ) -> tuple[Expectation, tuple[Array, float]]:
        outputs = self._sum_moments(mixture, block, 3 + mixture.k)
        labels, is_outlier = self._classify_rows(mixture, block, outputs.row_outputs)
        return _to_expectation(outputs), block.tally(labels, is_outlier, mixture.k)

    def log_likelihood(self, mixture: Mixture, block: Block) -> float:
        return float(run_e_step(mixture, self.structure.diagonal, block).totals[LOG_LIKELIHOOD])

    def posterior(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        """The probabilities are conditional on the row not being noise."""
        outputs = conditional = self._evaluate_rows(mixture, block, mixture.k)
        if mixture.shared.get("noise"):
            conditional = self._evaluate_rows(_remove_noise(mixture), block, mixture.k)
        return conditional[:LOG_DENSITY].T, outputs[LOG_DENSITY]

    def responsibilities(self, mixture: Mixture, block: Block) -> Array:
        return self._evaluate_rows(mixture, block, mixture.k)[:LOG_DENSITY].T

    def log_density(self, mixture: Mixture, rows: Array) -> Array:
        block = Block.of(rows)
        unweighted = evolve(_remove_noise(mixture), weights=np.ones(mixture.k))
        components = (unweighted.take([j]) for j in range(mixture.k))
        return np.column_stack(
            [self._evaluate_rows(component, block)[LOG_DENSITY] for component in components]
        )

    def statistics(self, rows: Array, responsibilities: Array) -> Mapping[str, Array]:
        """Raw sums, which `maximise` accepts as well as the centred moments of `expect`."""
        return compute_raw_sums(rows, responsibilities)

    def compute_tail_probabilities(self, mixture: Mixture, block: Block) -> Array:
        """The chi-squared tail of the smallest Mahalanobis distance over the observed columns."""
        from scipy.special import chdtrc

        distances = self._evaluate_rows(mixture, block)[MIN_DISTANCE]
        return np.asarray(chdtrc(_count_observed(block), distances / _compute_inflation(mixture)))

    def outliers(self, mixture: Mixture, block: Block) -> Array:
        return _flag_outliers(mixture, block, self._evaluate_rows(mixture, block))

    def classify(self, mixture: Mixture, block: Block) -> tuple[Array, Array]:
        return self._classify_rows(mixture, block, self._evaluate_rows(mixture, block, mixture.k))

    def appraise(self, mixture: Mixture, block: Block) -> tuple[float, float]:
        outputs = self._evaluate_rows(mixture, block)
        is_outlier = _flag_outliers(mixture, block, outputs)
        return float(block.weights @ outputs[LOG_DENSITY]), float(block.weights @ is_outlier)

    def impute(self, mixture: Mixture, block: Block) -> Array:
        rows = block.rows.copy()
        indices = np.flatnonzero(np.isnan(rows).any(axis=1))
        incomplete = evolve(block.take(indices), weights=np.ones(len(indices)))
        expected = np.zeros(incomplete.rows.shape)
        run_e_step(_remove_noise(mixture), self.structure.diagonal, incomplete, imputed=expected)
        rows[indices] = np.where(np.isnan(incomplete.rows), expected, incomplete.rows)
        return rows

    def _sum_moments(self, mixture: Mixture, block: Block, row_output_count: int) -> Outputs:
        return run_e_step(
            mixture,
            self.structure.diagonal,
            block,
            with_moments=True,
            pooled=self.structure.pooled,
            row_output_count=row_output_count,
        )

    def _evaluate_rows(self, mixture: Mixture, block: Block, k: int = 0) -> Array:
        """`Outputs.row_outputs` with unit row weights, including `k` rows of responsibilities."""
        unweighted = evolve(block, weights=np.ones(len(block.rows)))
        diagonal = self.structure.diagonal
        return run_e_step(mixture, diagonal, unweighted, row_output_count=3 + k).row_outputs

    def _classify_rows(self, mixture: Mixture, block: Block, outputs: Array) -> tuple[Array, Array]:
        responsibilities = outputs[:LOG_DENSITY]
        # `argmax(axis=0)`, in operations along the rows, which are several times faster.
        ranks = np.arange(mixture.k, 0, -1, dtype=np.min_scalar_type(mixture.k))[:, None]
        is_maximum = ~(responsibilities < responsibilities.max(axis=0))
        labels = mixture.k - (is_maximum * ranks).max(axis=0).astype(np.intp)
        # The responsibilities of a noise row may all underflow to 0.
        if len(noise_rows := np.flatnonzero(outputs[NOISE_PROBABILITY] > 0.5)):
            labels[noise_rows] = self.posterior(mixture, block.take(noise_rows))[0].argmax(axis=1)
        return labels, _flag_outliers(mixture, block, outputs)

    # The M-step

    def maximise(
        self, mixture: Mixture, sizes: Array, statistics: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        if "moments" not in statistics:
            return self._maximise_raw_sums(mixture, sizes, statistics, data)
        moments = statistics["moments"]
        parameters = self._fit_components(
            mixture["means"].copy(), mixture["covariances"], sizes, moments, data
        )
        size = sizes.sum()
        shared = dict(mixture.shared)
        if "noise" in shared:
            shared["noise"] = compute_noise_proportion(statistics["totals"][NOISE], data.n)
            if shared["noise"] > self.most_noise:
                raise FitError(Note("gaussian.too_much_noise", limit=self.most_noise))
        if self.estimates_nu:
            mass = float(moments[:, -1, -1].sum())
            shared["nu"] = update_nu(shared["nu"], float(size), mass, statistics["totals"].tolist())
        return Mixture(self, sizes / size, parameters, shared)

    def _maximise_raw_sums(
        self, mixture: Mixture, sizes: Array, raw_sums: Mapping[str, Array], data: Dataset
    ) -> Mixture:
        """The M-step from `statistics`, which is exact for normal components and complete rows.

        The t's row weights, noise and missing values also depend on `mixture`. If the sums come
        from its own posterior on `data`, the E-step is therefore repeated to obtain them. With any
        other responsibilities, components get their weighted moments and nu and noise are fixed.
        """
        shared = self._initialise_shared(mixture.shared, data)
        if mixture.parameters and (shared or not data.complete):
            mixture = evolve(mixture, shared=shared)
            _, joint_sizes, statistics = data.reduce(partial(self.expect, mixture))
            matches = partial(np.allclose, sizes, rtol=1e-9, atol=0)
            if matches(joint_sizes) or any(
                map(matches, data.reduce(partial(_sum_posteriors, mixture)))
            ):
                return Elliptical.maximise(self, mixture, joint_sizes, statistics, data)
        means, moments = centre_raw_sums(sizes, raw_sums, data)
        previous = mixture.parameters.get("covariances")
        parameters = self._fit_components(means, previous, sizes, moments, data)
        return Mixture(self, sizes / sizes.sum(), parameters, shared)

    def _fit_components(
        self, means: Array, previous: Array | None, sizes: Array, moments: Array, data: Dataset
    ) -> dict[str, Array]:
        """The parameters from `moments` about `means`, which are updated in place."""
        structure = self.structure
        diagonal = structure.diagonal
        k, d = means.shape
        scatter = np.empty((k, d, d))
        work = np.zeros((k, d, d))
        scratch = np.empty(k)
        sizes = sizes.copy()
        reference = np.tile(np.eye(d), (k, 1, 1)) if previous is None else previous
        status = compute_scatter(
            moments, structure.volume == "E", diagonal, self._compute_limits(data, k), reference,
            sizes, means, scatter, scratch, work,
        )  # fmt: skip
        if status == EMPTY_COMPONENT:
            raise FitError(Note("gaussian.empty_component"))
        if status == TOO_FEW_ROWS:
            raise FitError(Note("gaussian.too_few_rows", minimum=d + 1))
        if status:
            raise FitError(Note("gaussian.singular_covariance"))
        covariances = structure.fit_covariances(scatter, sizes, previous)
        if (index := invert_matrices(covariances, diagonal, data.floor, work, scratch)) >= 0:
            column = data.preparation.columns[index]
            raise FitError(Note("gaussian.collapsed_component", column=column))
        return {"means": means, "covariances": covariances}

    def _compute_limits(self, data: Dataset, k: int) -> Limits:
        structure = self.structure
        min_mass = 1e-10 * data.n / data.n_distinct
        if self.shrink and structure.shape == "V":
            return min_mass, 0.0, 3.0 if structure.diagonal else data.d + 2.0
        return min_mass, data.d + 1.0 if structure.code[1:] == "VV" and k > 1 else 0.0, 0.0

    def fit_batch(
        self, starts: MixtureBatch, samples: SampleBatch, max_iterations: int, tolerance: float
    ) -> MixtureBatch:
        """`BatchFitting`. Returns `starts` unfitted where the compiled iteration does not apply."""
        structure = self.structure
        cls = type(self)
        is_overridden = (cls.expect, cls.maximise) != (Elliptical.expect, Elliptical.maximise)
        has_prior = samples.template.log_prior is not None
        if is_overridden or has_prior or structure.shares_only_axes:
            return starts
        # The compiled E-step at a start or an extrapolated point includes an M-step, so it counts.
        control = Control(max(max_iterations - 1, 1), float(tolerance), True, restart_cost=1)
        limits = self._compute_limits(samples.data, starts.k)
        return fit_compiled_batch(starts, samples, control, structure, limits, self.estimates_nu)

    # Results

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if result.family == self.label:
            yield describe_family(self.label, self.structure, len(result.model_columns), self.noise)

    def sample(self, mixture: Mixture, components: Array, rng: np.random.Generator) -> Array:
        means = mixture["means"]
        factors = np.linalg.cholesky(mixture["covariances"])
        rows = rng.standard_normal((len(components), means.shape[1]))
        if nu := mixture.shared.get("nu"):
            rows /= np.sqrt(rng.chisquare(nu, (len(rows), 1)) / nu)
        for j in range(mixture.k):
            rows[components == j] = rows[components == j] @ factors[j].T + means[j]
        return rows

    def draw(
        self, mixture: Mixture, n: int, preparation: Preparation, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        unrounded = _subtract_rounding(mixture, preparation)
        rows, components = Family.draw(self, unrounded, n, preparation, rng)
        if proportion := mixture.shared.get("noise"):
            is_noise = rng.random(n) < proportion
            widths = np.exp(mixture.shared["log_widths"])
            uniforms = rng.random((is_noise.sum(), len(widths)))
            rows[is_noise] = mixture.shared["lows"] + widths * uniforms
            components[is_noise] = -1
        return rows, components

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        noise = {"noise": mixture.shared["noise"]} if "noise" in mixture.shared else {}
        return Family.describe(self, _subtract_rounding(mixture, preparation), preparation) | noise


def _remove_noise(mixture: Mixture) -> Mixture:
    return evolve(mixture, shared={**mixture.shared, "noise": 0.0})


def _subtract_rounding(mixture: Mixture, preparation: Preparation) -> Mixture:
    """Rounding adds step²/12 to a variance, and so does modelling it. Subtract both."""
    if not preparation.rounding.any():
        return mixture
    covariances = mixture["covariances"]
    variances = preparation.rounding.copy()
    variances[[point_mass.column for point_mass in preparation.point_masses]] /= 2
    correction = np.diag(2 * variances)
    # Scale the correction down where it would make a covariance indefinite.
    ratios = np.linalg.eigvals(np.linalg.solve(covariances, correction)).real
    factors = np.minimum(1, 0.95 / ratios.max(axis=1))[:, None, None]
    corrected = covariances - factors * correction
    return evolve(mixture, parameters={**mixture.parameters, "covariances": corrected})


def _to_expectation(outputs: Outputs) -> Expectation:
    statistics = {"moments": outputs.moments, "totals": outputs.totals}
    return outputs.totals[LOG_LIKELIHOOD], outputs.sizes, statistics


def _sum_posteriors(mixture: Mixture, block: Block) -> tuple[Array, ...]:
    """The sizes by `posterior`, and by `log_density`, which has no rounding variance."""
    blocks = (block, Block.of(block.rows))
    return tuple(block.weights @ mixture.family.posterior(mixture, rows)[0] for rows in blocks)


def _count_observed(block: Block) -> Any:
    """The degrees of freedom of each row's distance, at least 1; a scalar for a complete block."""
    if block.complete:
        return block.rows.shape[1]
    return np.maximum((~np.isnan(block.rows)).sum(axis=1), 1)


def _compute_inflation(mixture: Mixture) -> float:
    """The ratio of a component's covariance to its scatter: nu / (nu - 2) for the t."""
    return float(1 / (1 - 2 / mixture.shared.get("nu", np.inf)))


def _flag_outliers(mixture: Mixture, block: Block, outputs: Array) -> Array:
    """Tail probabilities below `OUTLIER_LEVEL`, by comparing distances with d quantiles."""
    from scipy.special import chdtri

    quantiles = chdtri(np.arange(1, block.rows.shape[1] + 1), OUTLIER_LEVEL)
    thresholds = _compute_inflation(mixture) * quantiles
    return np.asarray(outputs[MIN_DISTANCE] > thresholds[_count_observed(block) - 1])
