"""Validation of the values that a part's methods return.

Each validator takes the value and then the call's arguments. It returns the value, with a list
converted to an array.
"""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Block, Dataset, Groups, Mixture, Step, Summary, Table
from mixsel.plugin.kinds import Pilot, Preprocessed

WEIGHT_SUM_TOLERANCE = 1e-6


class InvalidReturnError(Exception):
    """Its Note states the returned value and the expected one."""


class NotFiniteError(InvalidReturnError):
    """NaN or infinity, which a degenerate candidate can cause in a correct part."""


def validate_return(kind: str, method: str, value: Any, *args: Any) -> Any:
    """Validate the `value` that `method` of a part of this `kind` returned for `args`."""
    validate = _VALIDATORS.get((kind, method))
    return validate(value, *args) if validate else value


def _validate_type(cls: type, value: Any, *_: Any) -> Any:
    if not isinstance(value, cls):
        actual = "None" if value is None else type(value).__name__
        raise InvalidReturnError(Note("plugin.wrong_type", actual=actual, expected=cls.__name__))
    return value


def _validate_array(
    value: Any, shape: tuple[int, ...], name: str, allowed_infinity: float = 0.0
) -> Array:
    """Real numbers of this `shape`, each finite or equal to `allowed_infinity`."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        _validate_type(np.ndarray, value)
        raise InvalidReturnError(Note("plugin.not_real", name=name))
    if array.shape != shape:
        raise InvalidReturnError(
            Note("plugin.wrong_shape", name=name, actual=array.shape, expected=shape)
        )
    is_invalid = ~np.isfinite(array) & (array != allowed_infinity)
    if is_invalid.any():
        raise NotFiniteError(Note("plugin.not_finite", name=name, value=array[is_invalid].flat[0]))
    return array


def _count_columns(value: Any) -> int:
    return int(np.atleast_2d(value).shape[-1])


def _validate_mixture(value: Any, k: int | None = None, is_normalised: bool = True) -> Mixture:
    """`is_normalised` is false for a subset of components, whose weights need not sum to 1."""
    mixture: Mixture = _validate_type(Mixture, value)
    if k is not None and mixture.k != k:
        raise InvalidReturnError(Note("plugin.wrong_component_count", actual=mixture.k, expected=k))
    _validate_array(_validate_type(np.ndarray, mixture.weights), (mixture.k,), "weights")
    for name, values in mixture.parameters.items():
        shape = (mixture.k, *np.shape(values)[1:])
        _validate_array(_validate_type(np.ndarray, values), shape, f"parameters[{name!r}]")
    total = mixture.weights.sum()
    if (mixture.weights < 0).any() or (is_normalised and abs(total - 1) > WEIGHT_SUM_TOLERANCE):
        raise InvalidReturnError(Note("plugin.invalid_weights", total=total))
    return mixture


def _validate_start(
    value: Any, data: Dataset, _: Any = None, k: int | None = None, *__: Any
) -> Mixture:
    """A normalised mixture whose moments, if it has any, have the dimension of `data`."""
    mixture = _validate_mixture(value, k)
    if mixture.family.has_moments:
        means, covariances = mixture.moments()
        _validate_array(means, (mixture.k, data.d), "means")
        _validate_array(covariances, (mixture.k, data.d, data.d), "covariances")
    return mixture


def _validate_step(value: Any, data: Dataset, *_: Any) -> Step:
    step: Step = _validate_type(Step, value)
    if not step.ok:
        if not step.reason:
            raise InvalidReturnError(Note("plugin.missing_reason"))
        return step
    _validate_start(step.mixture, data)
    if not isinstance(step.log_likelihood, numbers.Real) or not math.isfinite(step.log_likelihood):
        raise InvalidReturnError(Note("plugin.invalid_likelihood", value=step.log_likelihood))
    _validate_parameter_count(step.n_parameters)
    return step


def _validate_steps(value: Any, data: Dataset, *_: Any) -> Iterator[Step]:
    return map(partial(_validate_step, data=data), _validate_type(Iterable, value))


def _validate_parameter_count(value: Any, *_: Any) -> Any:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InvalidReturnError(Note("plugin.invalid_parameter_count", value=repr(value)))
    return value


def _validate_distances(value: Any, rows: Array, centres: Array, *_: Any) -> Array:
    distances = _validate_array(value, (len(rows), len(centres)), "distances", math.inf)
    # The tolerance covers the rounding error of |x|² - 2x·c + |c|².
    if distances.size and distances.min() < -1e-8 * (1 + np.square(centres).max()):
        raise InvalidReturnError(Note("plugin.negative_distances"))
    return distances


def _validate_groups(value: Any, step: Step, *_: Any) -> Groups:
    groups: Groups = _validate_type(Groups, value)
    _validate_array(groups.clusters, (step.n_components,), "clusters")
    return groups


def _validate_preprocessed(value: Any, pilot: Pilot, *_: Any) -> Preprocessed:
    result: Preprocessed = _validate_type(Preprocessed, value)
    d = pilot.values.shape[1]
    for name in ("centre", "scale"):
        _validate_array(getattr(result.preparation, name), (d,), f"{name}s")
    if projection := result.projection:
        _validate_array(projection.offset, (d,), "offsets")
        _validate_array(projection.matrix, (d, len(projection.columns)), "projection coefficients")
    return result


def _validate_log_densities(value: Any, mixture: Mixture, rows: Array, *_: Any) -> Array:
    """Outside the support, where studies and classifiers also evaluate it, NaN becomes -inf."""
    try:
        return _validate_array(value, (len(rows), mixture.k), "log-densities", -math.inf)
    except NotFiniteError:
        try:
            mixture.family.check_values(Table(values=rows, columns=("",) * rows.shape[1]))
        except MixselError:
            return np.where(np.isfinite(value), value, -np.inf)
        raise


def _validate_statistics(value: Any, *_: Any) -> Any:
    for name, sums in _validate_type(Mapping, value).items():
        _validate_array(sums, np.shape(sums), f"statistics[{name!r}]")
    return value


def _validate_expectation(value: Any, mixture: Mixture, *_: Any) -> Any:
    if not isinstance(value, tuple | list) or len(value) != 3:
        raise InvalidReturnError(Note("plugin.invalid_expectation"))
    _validate_array(value[1], (mixture.k,), "sizes")
    return value


def _validate_moments(value: Any, mixture: Mixture, *_: Any) -> tuple[Array, Array]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise InvalidReturnError(Note("plugin.invalid_moments"))
    d = _count_columns(value[0])
    means = _validate_array(value[0], (mixture.k, d), "means")
    return means, _validate_array(value[1], (mixture.k, d, d), "covariances")


def _validate_sample(value: Any, mixture: Mixture, components: Array, *_: Any) -> Array:
    d = _count_columns(mixture.moments()[0] if mixture.family.has_moments else value)
    return _validate_array(value, (len(components), d), "rows")


def _validate_row_values(name: str, value: Any, _: Mixture, block: Block) -> Array:
    return _validate_array(value, (len(block.rows),), name)


def _validate_summaries(value: Any, *_: Any) -> tuple[Summary, ...]:
    return tuple(_validate_type(Summary, summary) for summary in _validate_type(Iterable, value))


def _validate_discriminants(
    value: Any, _: Any, rows: Array, class_count: int | None = None
) -> Array:
    """The call's arguments do not include `class_count`, so `classify` passes it once."""
    shape = (len(rows), class_count or _count_columns(value))
    return _validate_array(value, shape, "discriminants", -math.inf)


def _validate_leave_one_out(value: Any, training: Any, *_: Any) -> Any:
    if value is not None:
        finite = np.nan_to_num(_validate_type(np.ndarray, value))  # NaN requests a refit
        _validate_discriminants(finite, None, training.rows, len(training.names))
    return value


_VALIDATORS: dict[tuple[str, str], Callable[..., Any]] = {
    ("initialiser", "__call__"): _validate_start,
    ("fitter", "__call__"): _validate_step,
    ("merge criterion", "__call__"): lambda value, _, pairs, *__: _validate_array(
        value, (len(pairs),), "costs", math.inf
    ),
    ("distance", "__call__"): _validate_distances,
    ("criterion", "__call__"): lambda value, steps, *_: _validate_array(
        value, (len(steps),), "scores", math.inf
    ),
    ("search", "__call__"): _validate_steps,
    ("search", "refine"): _validate_step,
    ("grouping", "__call__"): _validate_groups,
    ("preprocessor", "__call__"): _validate_preprocessed,
    ("analysis", "__call__"): partial(_validate_type, Mapping),
    ("classifier", "fit"): partial(_validate_type, Mapping),
    ("classifier", "discriminants"): _validate_discriminants,
    ("classifier", "leave_one_out"): _validate_leave_one_out,
    ("classifier", "scores"): partial(_validate_type, Mapping),
    ("classifier", "describe"): partial(_validate_type, Mapping),
    ("family", "log_density"): _validate_log_densities,
    ("family", "statistics"): _validate_statistics,
    ("family", "maximise"): lambda value, mixture, *_: _validate_mixture(value, mixture.k),
    ("family", "n_parameters"): _validate_parameter_count,
    ("family", "sample"): _validate_sample,
    ("family", "moments"): _validate_moments,
    ("family", "from_moments"): lambda value, weights, *_: _validate_mixture(
        value, len(weights), is_normalised=False
    ),
    ("family", "from_responsibilities"): lambda value, data, *_: _validate_start(value, data),
    ("family", "compute_tail_probabilities"): partial(_validate_row_values, "tail probabilities"),
    ("family", "outliers"): partial(_validate_row_values, "outlier flags"),
    ("family", "expect"): _validate_expectation,
    ("family", "describe"): partial(_validate_type, Mapping),
    ("family", "summarise_components"): _validate_summaries,
}
"""The validator of each kind and method."""
