"""Read and validate the model that a simulation samples from."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve

from mixsel.config.options import build_part, structure_value
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.model import Array, Block, ColumnSchema, Mixture, Preparation, Selection
from mixsel.plugin import Family
from mixsel.studies.models import DEFAULT_ROWS, GenerativeModel

_BUILT_IN_PATHS = {path.stem: path for path in Path(__file__).parent.glob("*.toml")}
_KEYS = (
    "description", "rows", "columns", "family", "weights", "means", "covariances", "parameters",
    "shared",
)  # fmt: skip


def read_model(source: Any) -> GenerativeModel:
    """The model for a built-in name, a TOML file, a mapping of its keys, or a Selection."""
    if isinstance(source, GenerativeModel):
        return source
    if isinstance(source, Selection):
        return GenerativeModel.from_selection(source)
    if isinstance(source, Mapping):
        return _build_model(source, Note("study.unnamed_model"))
    if not isinstance(source, str | os.PathLike):
        raise MixselError(Note("study.invalid_model_type", value=source))
    path = _BUILT_IN_PATHS.get(str(source), Path(source))
    if path.suffix.lower() != ".toml":
        raise MixselError(Note("study.unknown_model", name=str(source), names=[*_BUILT_IN_PATHS]))
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MixselError(
            Note("study.unreadable_model", path=path, reason=error.strerror)
        ) from error
    except ValueError as error:
        raise MixselError(Note("study.invalid_toml", path=path, reason=str(error))) from error
    return _build_model(config, path.stem)


def _build_model(config: Mapping[str, Any], name: str) -> GenerativeModel:
    for key in config:
        if key not in _KEYS:
            hint = suggest_name(str(key), _KEYS)
            raise MixselError(Note("study.unknown_model_key", key=key, hint=hint))
    family = build_part("family", config.get("family", "VVV"), "family")
    if "parameters" in config:
        mixture = _build_from_parameters(family, config)
    else:
        mixture = _build_from_moments(family, config)
    d = _sample_trial_rows(mixture).shape[1]
    default_columns = [f"x{j + 1}" for j in range(d)]
    columns = structure_value(tuple[str, ...], config.get("columns", default_columns), "columns")
    if len(set(columns)) != d or len(columns) != d:
        raise MixselError(Note("study.invalid_columns", column_count=d, columns=list(columns)))
    schema = tuple(ColumnSchema(name=column, type=family.column_types[0]) for column in columns)
    return GenerativeModel(
        name=name,
        mixture=evolve(mixture, family=mixture.family.bind_schema(schema)),
        preparation=evolve(_make_identity_preparation(columns), schema=schema),
        clusters=tuple(range(mixture.k)),
        rows=structure_value(int, config.get("rows", DEFAULT_ROWS), "rows"),
        description=structure_value(str, config.get("description", ""), "description"),
    )


def _build_from_moments(family: Family, config: Mapping[str, Any]) -> Mixture:
    if not family.has_moments:
        raise MixselError(Note("study.parameters_required", family=family.label))
    means = _parse_numbers(config.get("means"), "means")
    if means.ndim not in (1, 2):
        raise MixselError(Note("study.invalid_means"))
    means = means.reshape(len(means), -1)
    k, d = means.shape
    weights = _parse_weights(config, k)
    covariances = _parse_covariances(config, k, d)
    identity = _make_identity_preparation(("",) * d)
    with np.errstate(all="ignore"):
        # A family's `moments` may be a multiple of the covariance, as the t's scatter matrix is.
        unscaled = family.describe(family.from_moments(weights, means, covariances), identity)
        multiple = unscaled["covariances"][0].trace() / covariances[0].trace()
        mixture = family.from_moments(weights, means, covariances / multiple)
        actual = family.describe(mixture, identity)
    spreads = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    errors = np.abs(actual["covariances"] - covariances) / spreads[:, :, None] / spreads[:, None, :]
    if not (errors.max() < 1e-3 and np.allclose(actual["means"], means)):
        raise MixselError(Note("study.unattainable_moments", family=family.label))
    return mixture


def _build_from_parameters(family: Family, config: Mapping[str, Any]) -> Mixture:
    if config.keys() & {"means", "covariances"}:
        raise MixselError(Note("study.conflicting_parameters"))

    def parse_table(key: str) -> dict[str, Any]:
        table = structure_value(dict[str, Any], config.get(key, {}), key)
        return {name: _parse_numbers(value, name)[()] for name, value in table.items()}

    parameters = parse_table("parameters")
    lengths = {np.shape(values)[:1] for values in parameters.values()}
    if len(lengths) != 1 or () in lengths:
        raise MixselError(Note("study.invalid_parameter_lengths"))
    weights = _parse_weights(config, *lengths.pop())
    return Mixture(family, weights, parameters, parse_table("shared"))


def _sample_trial_rows(mixture: Mixture) -> Array:
    """One row (k, d) from each component. Raise MixselError if the parameters are unusable."""
    family = mixture.family
    reason: str = Note("study.non_finite_density")
    try:
        with np.errstate(all="ignore"):
            rows = family.sample(mixture, np.arange(mixture.k), np.random.default_rng(0))
            family.describe(mixture, _make_identity_preparation(("",) * rows.shape[1]))
            if np.isfinite(family.posterior(mixture, Block.of(rows))[1]).all():
                return rows
    except KeyError as error:
        reason = Note("study.missing_parameter", name=error.args[0])
    except (ValueError, TypeError, IndexError) as error:
        reason = error.note if isinstance(error, MixselError) else str(error)
    raise MixselError(Note("study.invalid_parameters", family=family.label, reason=reason))


def _parse_weights(config: Mapping[str, Any], k: int) -> Array:
    weights = _parse_numbers(config.get("weights", [1] * k), "weights")
    if weights.shape != (k,) or weights.min() <= 0:
        raise MixselError(Note("study.invalid_weights", k=k))
    return np.asarray(weights / weights.sum())


def _parse_covariances(config: Mapping[str, Any], k: int, d: int) -> Array:
    """(k, d, d) from one common variance, or each component's variance, diagonal or matrix."""
    covariances = _parse_numbers(config.get("covariances", 1.0), "covariances")
    if covariances.shape not in ((), (k,), (k, d), (k, d, d)):
        raise MixselError(Note("study.covariance_shape", k=k, d=d, shape=covariances.shape))
    if covariances.ndim < 3:
        covariances = np.broadcast_to(covariances.T, (d, k)).T[:, :, None] * np.eye(d)
    for j, matrix in enumerate(covariances):
        if not np.allclose(matrix, matrix.T, atol=0) or np.linalg.eigvalsh(matrix)[0] <= 0:
            raise MixselError(Note("study.indefinite_covariance", index=j))
    return covariances


def _parse_numbers(value: Any, key: str) -> Array:
    try:
        numbers = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if not numbers.size or not np.isfinite(numbers).all():
        raise MixselError(Note("study.invalid_numbers", key=key))
    return numbers


def _make_identity_preparation(columns: tuple[str, ...]) -> Preparation:
    zeros = np.zeros(len(columns))
    ones = np.ones(len(columns))
    return Preparation(
        columns=columns, centre=zeros, scale=ones, spread=ones, resolution=zeros, rounding=zeros
    )
