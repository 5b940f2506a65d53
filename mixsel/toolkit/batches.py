"""Many maximum-likelihood fits at once: from many starts, to many samples, in any family.

On small data a fit costs less than its Python overhead, so mixtures are held as stacked arrays.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Protocol, runtime_checkable

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import FitError
from mixsel.model import Array, Block, Dataset, Mixture
from mixsel.model.block import active_executor
from mixsel.plugin import Family, guard_part
from mixsel.toolkit.em import Control, evaluate_mixture, run_family_em

MIN_THREADED_VALUES = 20_000
"""In a smaller sample an interpreted fit mostly holds the GIL, so threads do not help."""


@frozen(eq=False)
class MixtureBatch:
    """m mixtures with the same family and k."""

    family: Family
    weights: Array
    """(m, k)."""
    parameters: Mapping[str, Array]
    """(m, k, ...) for each of the family's parameters."""
    shared: Array
    """(m,) objects: each mixture's `shared`."""
    log_likelihoods: Array
    """(m,); -inf after a failed fit, and NaN before any fit."""

    @classmethod
    def from_mixtures(cls, mixtures: Sequence[Mixture]) -> "MixtureBatch":
        first = mixtures[0]
        return cls(
            first.family,
            np.array([mixture.weights for mixture in mixtures]),
            {name: np.array([mixture[name] for mixture in mixtures]) for name in first.parameters},
            np.array([mixture.shared for mixture in mixtures], dtype=object),
            np.full(len(mixtures), np.nan),
        )

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def k(self) -> int:
        return int(self.weights.shape[1])

    def get_mixture(self, index: int) -> Mixture:
        parameters = {name: values[index] for name, values in self.parameters.items()}
        return Mixture(self.family, self.weights[index], parameters, self.shared[index])

    def select_mixtures(self, indices: Array) -> "MixtureBatch":
        parameters = {name: values[indices] for name, values in self.parameters.items()}
        return MixtureBatch(
            self.family,
            self.weights[indices],
            parameters,
            self.shared[indices],
            self.log_likelihoods[indices],
        )

    def select_best(self, count: int, sample_count: int = 1) -> "MixtureBatch":
        """The `count` mixtures of each sample with the highest likelihood, best first."""
        by_sample = self.log_likelihoods.reshape(sample_count, -1)
        order = np.argsort(-by_sample, axis=1, kind="stable")[:, :count]
        offsets = by_sample.shape[1] * np.arange(sample_count)[:, None]
        return self.select_mixtures((order + offsets).ravel())

    def append_batch(self, other: "MixtureBatch") -> "MixtureBatch":
        parameters = {
            name: np.concatenate([values, other.parameters[name]])
            for name, values in self.parameters.items()
        }
        return MixtureBatch(
            self.family,
            np.concatenate([self.weights, other.weights]),
            parameters,
            np.concatenate([self.shared, other.shared]),
            np.concatenate([self.log_likelihoods, other.log_likelihoods]),
        )


@frozen(eq=False)
class SampleBatch:
    """b samples of n prepared rows, under the preparation of `data`."""

    data: Dataset
    template: Block
    """n rows, whose auxiliary columns and log prior apply to every sample."""
    rows: Array
    """(b, n, d), or (1, n, d) if the samples differ only in their weights."""
    weights: Array
    """(b, n)."""

    @classmethod
    def from_dataset(cls, data: Dataset) -> "SampleBatch":
        block = data.rows()
        return cls(data, block, block.rows[None], block.weights[None])

    def __len__(self) -> int:
        return len(self.weights)

    def build_dataset(self, index: int) -> Dataset:
        """One sample, without its rows of weight 0."""
        rows = self.rows[index % len(self.rows)]
        block = evolve(self.template, rows=rows, weights=self.weights[index], complete=False)
        return self.data.holding(block.take(block.weights > 0))


@runtime_checkable
class BatchFitting(Protocol):
    """An optional capability of a family: `run_em` compiled with its own E-step and M-step."""

    def fit_batch(
        self, starts: MixtureBatch, samples: SampleBatch, max_iterations: int, tolerance: float
    ) -> MixtureBatch:
        """As the function `fit_batch`, which fits any mixture whose log-likelihood is left NaN."""


@runtime_checkable
class BatchGrowing(Protocol):
    """An optional capability of a family: the starts of `grow_starts`, all in one call."""

    def grow_batch(
        self, fits: MixtureBatch, centres: Array, keeps_fit: Array, rng: np.random.Generator
    ) -> MixtureBatch:
        """One start with k components for each of the m `fits`, which have k - 1.

        `centres` (m, k, d) are random rows. Where `keeps_fit` (m,), only the last component is new.
        """


def run_tasks(task: Callable[[int], None], task_count: int, use_threads: bool) -> None:
    """Call `task` with each index below `task_count`."""
    executor = active_executor.get()
    list((executor.map if executor and use_threads else map)(task, range(task_count)))


def fit_batch(
    starts: MixtureBatch, samples: SampleBatch, max_iterations: int, tolerance: float
) -> MixtureBatch:
    """Run EM from each start until its log-likelihood is within `tolerance` of a maximum.

    `starts` holds equally many mixtures for each sample, ordered by sample.
    """
    fits = evolve(starts, log_likelihoods=np.full(len(starts), np.nan))
    if isinstance(starts.family, BatchFitting):
        fits = starts.family.fit_batch(fits, samples, max_iterations, tolerance)
    log_likelihoods = fits.log_likelihoods
    pending = np.flatnonzero(np.isnan(log_likelihoods)).tolist()
    if not pending:
        return fits
    mixtures = [fits.get_mixture(index) for index in range(len(fits))]
    build_dataset = lru_cache(maxsize=2)(samples.build_dataset)
    control = Control(max_iterations, tolerance)

    def fit_pending(task_index: int) -> None:
        index = pending[task_index]
        data = build_dataset(index // (len(fits) // len(samples)))
        try:
            with np.errstate(all="ignore"):  # a start may be outside the parameter space
                start = evaluate_mixture(data, mixtures[index])
            log_likelihoods[index], mixtures[index], *_ = run_family_em(data, start, control)[0]
        except FitError:
            log_likelihoods[index] = -np.inf

    is_large = samples.rows[0].size > MIN_THREADED_VALUES
    run_tasks(fit_pending, len(pending), is_large and len(pending) > 1)
    return evolve(MixtureBatch.from_mixtures(mixtures), log_likelihoods=log_likelihoods)


def grow_starts(
    fits: MixtureBatch, samples: SampleBatch, count: int, rng: np.random.Generator
) -> MixtureBatch:
    """`count` starts for each sample, with one component more than its mixture in `fits`.

    A new component is centred on a random row. Two starts in three keep the fitted components and
    add one; in the third, all components are new.
    """
    sample_indices = np.arange(len(samples)).repeat(count)
    cumulative = samples.weights.cumsum().reshape(samples.weights.shape)
    totals = samples.weights.sum(axis=1)[sample_indices, None]
    uniforms = rng.random((len(sample_indices), fits.k + 1))
    targets = cumulative[sample_indices, -1:] - totals * uniforms
    rows = samples.rows.reshape(-1, samples.data.d)
    centres = rows[cumulative.ravel().searchsorted(targets) % len(rows)]
    keeps_fit = np.arange(len(sample_indices)) % count % 3 < 2
    if isinstance(fits.family, BatchGrowing):
        return fits.family.grow_batch(fits.select_mixtures(sample_indices), centres, keeps_fit, rng)
    if fits.family.has_moments:
        return _grow_from_moments(fits, sample_indices, centres, keeps_fit)
    build_dataset = lru_cache(maxsize=1)(samples.build_dataset)
    starts = [
        _grow_from_responsibilities(build_dataset(index), fits.get_mixture(index), *arguments)
        for index, *arguments in zip(sample_indices.tolist(), centres, keeps_fit, strict=True)
    ]
    return MixtureBatch.from_mixtures(starts)


def _grow_from_moments(
    fits: MixtureBatch, sample_indices: Array, centres: Array, keeps_fit: Array
) -> MixtureBatch:
    """New components have their mean at `centres` (m, k, d), and the fit's pooled covariance."""
    k = fits.k + 1
    mixtures = [fits.get_mixture(index) for index in range(len(fits))]
    moments = [mixture.moments() for mixture in mixtures]
    old_means = np.array([means for means, _ in moments])[sample_indices]
    old_covariances = np.array([covariances for _, covariances in moments])[sample_indices]
    old_weights = fits.weights[sample_indices]
    means = np.where(np.isnan(centres), old_weights[:, None] @ old_means, centres)
    pooled = np.einsum("mj,mjab->mab", old_weights, old_covariances)
    covariances = pooled[:, None].repeat(k, axis=1)
    weights = np.full((len(centres), k), 1 / k)
    weights[keeps_fit, :-1] = old_weights[keeps_fit] * (k - 1) / k
    means[keeps_fit, :-1] = old_means[keeps_fit]
    covariances[keeps_fit, :-1] = old_covariances[keeps_fit]
    shared = fits.shared[sample_indices]
    if [*map(id, moments[0])] == [*map(id, mixtures[0].parameters.values())]:
        # The moments are the parameters, which saves a call of `from_moments` per start.
        parameters = dict(zip(fits.parameters, (means, covariances), strict=True))
        return MixtureBatch(fits.family, weights, parameters, shared, np.full(len(shared), np.nan))
    starts = list(map(guard_part(fits.family).from_moments, weights, means, covariances))
    return evolve(MixtureBatch.from_mixtures(starts), shared=shared)


def _grow_from_responsibilities(
    data: Dataset, fit: Mixture, centres: Array, keeps_fit: bool
) -> Mixture:
    """New components take the rows near `centres` (k, d)."""
    block = data.rows()
    variances = np.nan_to_num(block.rows - centres[0]).var(axis=0)
    precisions = 1 / (np.where(variances > 0, variances, 1) * np.sqrt(data.d))
    assign = partial(_assign_softly, centres, precisions, fit if keeps_fit else None)
    try:
        return guard_part(fit.family).from_responsibilities(data, assign)
    except FitError:
        # Every sample needs equally many starts. A duplicated component is always valid.
        duplicated = fit.take([*range(fit.k), 0])
        return evolve(duplicated, weights=duplicated.weights / duplicated.weights.sum())


def _assign_softly(centres: Array, precisions: Array, fit: Mixture | None, block: Block) -> Array:
    """A softmax of distances (n, k). With a `fit`, its components share all but the last column.

    A hard assignment could put a parameter on a boundary, which is a fixed point of EM.
    """
    distances = np.nan_to_num(block.rows[:, None] - centres) ** 2 @ precisions
    odds = np.exp((distances.min(axis=1, keepdims=True) - distances) / 2)
    responsibilities = odds / odds.sum(axis=1, keepdims=True)
    if fit is not None:
        remainder = 1 - responsibilities[:, -1:]
        responsibilities[:, :-1] = remainder * fit.family.responsibilities(fit, block)
    return np.asarray(responsibilities)
