"""User-supplied starting values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.errors import FitError, MixselError, Note
from mixsel.model import Array, Dataset, Mixture
from mixsel.numerics.merging import all_pairs, merge, replacements
from mixsel.numerics.partitions import centred_mixture
from mixsel.plugin import Context, Family, Initialiser, MergeCriterion, guard_part, option

MAX_ASSIGNED_ROWS = 20_000
"""The size of the sample from which omitted covariances and weights are estimated."""


@frozen(kw_only=True)
class UserStart(Initialiser):
    """Starting values in the user's units. Omitted values come from each mean's nearest rows."""

    name = "given"
    handles_missing = True
    accepts_start = True

    means: Any = option((), "For each component, its mean in each column.")
    covariances: Any = option((), "For each component, its covariance matrix or its variances.")
    weights: Any = option((), "For each component, its proportion or its size.")
    parameters: Any = option(
        (), "For a family without means, a table of its parameter arrays, in prepared units."
    )
    shared: Any = option((), "With `parameters`, a table of those that all components share.")
    merge: MergeCriterion | None = option(
        None, "Selects the pairs to merge, for a smaller k; if omitted, runnalls."
    )

    def __call__(self, data: Dataset, family: Family, k: int | None, ctx: Context) -> Mixture:
        """For a k other than the start's, components are split or merged."""
        if _is_set(self.parameters) or not family.has_moments:
            mixture = self._build_from_parameters(family)
            if k and k != mixture.k:
                raise FitError(Note("lpa.other_k", start_k=mixture.k))
        else:
            mixture = self._build_from_moments(data, family.unshared())
        while k and k > mixture.k:
            mixture = _split_largest(mixture)
        while k and k < mixture.k:
            pairs = all_pairs(mixture.k)
            criterion = self.merge or ctx.part("merge criterion", "runnalls")
            costs = guard_part(criterion)(mixture, pairs, replacements(mixture, pairs))
            mixture = merge(mixture, *pairs[costs.argmin()])
        return guard_part(family).start(mixture, data)

    def _build_from_parameters(self, family: Family) -> Mixture:
        if not (isinstance(self.parameters, Mapping) and self.parameters and _is_set(self.weights)):
            raise MixselError(Note("lpa.parameters_required", family=family.label))
        k = _parse_array(self.weights, "weights").size
        parameters = {name: _parse_array(values, name) for name, values in self.parameters.items()}
        for name, values in parameters.items():
            _check_component_count(values, name, values.shape[:1], k)
        items = self.shared.items() if isinstance(self.shared, Mapping) else ()
        shared = {name: _parse_array(values, name)[()] for name, values in items}
        return Mixture(family, self._parse_weights(k), parameters, shared)

    def _build_from_moments(self, data: Dataset, family: Family) -> Mixture:
        preparation = data.preparation
        d = data.d
        if not (isinstance(self.means, list | tuple | np.ndarray) and (k := len(self.means))):
            raise MixselError(Note("lpa.means_required"))
        means = preparation.prepare(_parse_moments(self.means, "means", [(k, d)], data))
        if len(np.unique(means, axis=0)) < k:
            raise MixselError(Note("lpa.duplicate_means"))
        if _is_set(self.covariances):
            weights = np.full(k, 1 / k)
            covariances = _parse_moments(self.covariances, "covariances", [(k, d, d), (k, d)], data)
            if covariances.ndim == 2:
                covariances = covariances[:, :, None] * np.eye(d)
            slopes = preparation.compute_slopes(means)
            covariances = covariances / slopes[:, :, None] / slopes[:, None, :]
            is_symmetric = np.allclose(covariances, covariances.mT)
            if not is_symmetric or np.linalg.eigvalsh(covariances).min() <= 0:
                raise MixselError(Note("lpa.invalid_covariances"))
        else:
            try:
                nearest = centred_mixture(data.sample(MAX_ASSIGNED_ROWS), family, means)
            except FitError as error:
                raise FitError(Note("lpa.unused_mean")) from error
            weights = nearest.weights / nearest.weights.sum()
            covariances = nearest.moments()[1]
        if _is_set(self.weights):
            weights = self._parse_weights(k)
        return guard_part(family).from_moments(weights, means, covariances)

    def _parse_weights(self, k: int) -> Array:
        weights = _parse_array(self.weights, "weights")
        _check_component_count(weights, "weights", np.atleast_1d(weights.squeeze()).shape, k)
        if weights.min() <= 0:
            raise MixselError(Note("lpa.invalid_weights"))
        return np.asarray(weights.ravel() / weights.sum())


def _split_largest(mixture: Mixture) -> Mixture:
    """Two halves one standard deviation apart on the principal axis, preserving the moments."""
    j = int(mixture.weights.argmax())
    means, covariances = mixture.moments()
    variances, axes = np.linalg.eigh(covariances[j])
    offset = axes[:, -1] * np.sqrt(variances[-1]) / 2
    halves = guard_part(mixture.family).from_moments(
        np.full(2, mixture.weights[j] / 2),
        np.array([means[j] - offset, means[j] + offset]),
        np.array([covariances[j] - np.outer(offset, offset)] * 2),
    )
    return mixture.take([*range(mixture.k), j]).put([j, mixture.k], halves)


def _is_set(values: Any) -> bool:
    return not isinstance(values, list | tuple | Mapping) or len(values) > 0


def _parse_array(values: Any, name: str) -> Array:
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise MixselError(Note("lpa.not_finite", name=name))
    return array


def _parse_moments(values: Any, name: str, shapes: list[tuple[int, ...]], data: Dataset) -> Array:
    """`values` in one of `shapes`. An axis of length 1 may be omitted."""
    array = _parse_array(values, name)
    for shape in shapes:
        if array.squeeze().shape == tuple(size for size in shape if size > 1):
            return array.reshape(shape)
    columns = data.preparation.columns
    raise MixselError(
        Note("lpa.invalid_shape", name=name, shape=array.shape, expected=shapes, columns=columns)
    )


def _check_component_count(
    array: Array, name: str, component_axes: tuple[int, ...], k: int
) -> None:
    if component_axes != (k,):
        raise MixselError(Note("lpa.invalid_component_count", name=name, shape=array.shape, k=k))
