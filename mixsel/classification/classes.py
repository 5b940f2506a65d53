"""Encoding and validation of class labels and priors."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mixsel.errors import MixselError, Note, suggest_name
from mixsel.io.inference import row_vectors
from mixsel.io.notation import format_cell
from mixsel.model import Array, Table

MAX_CLASSES = 1000
_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,14}")


def encode_classes(table: Table, classes: Any) -> tuple[Array, Array]:
    """The sorted distinct classes, and each row's index into them (rows,); -1 if it has none.

    `classes` is a vector, or else they are the text in `table.truth`. Text that stands for
    integers or booleans is converted back.
    """
    keeps_type = not (classes is None or isinstance(classes, str))
    values = np.asarray(classes if keeps_type else table.truth)
    row_count = len(table.values)
    if values.dtype.kind == "U" and isinstance(classes, list | tuple):
        objects = np.array(classes, object)
        values = np.where(objects != objects, "", values)  # NumPy has turned NaN into "nan"
    if values.shape not in ((row_count,), (row_count, 1)):
        raise row_vectors.build_length_error("classes", values.shape, row_count)
    if values.dtype.kind not in "biufU":
        keeps_type = keeps_type and any(isinstance(value, str) for value in values.flat)
        values = np.asarray(row_vectors.convert_classes(values, row_count))
    distinct, codes = _find_unique_values(values.reshape(row_count))
    is_known = distinct != "" if distinct.dtype.kind == "U" else distinct == distinct
    distinct = distinct[is_known]
    indices = np.where(is_known, is_known.cumsum() - 1, -1)
    if not keeps_type and all(map(_INTEGER_PATTERN.fullmatch, distinct.tolist())):
        distinct, indices[is_known] = np.unique(distinct.astype(int), return_inverse=True)
    elif not keeps_type and distinct.tolist() == ["False", "True"]:
        distinct = distinct == "True"
    return distinct, indices[codes]


def _find_unique_values(values: Array) -> tuple[Array, Array]:
    """`np.unique` with the inverse. A sample finds nearly all classes, which avoids a full sort."""
    distinct = np.unique(values[:: len(values) // 1000 + 1])
    codes = distinct.searchsorted(values).clip(max=len(distinct) - 1)
    if (is_unmatched := distinct[codes] != values).any():
        distinct = np.unique(np.concatenate([distinct, values[is_unmatched]]))
        codes = distinct.searchsorted(values)
    return distinct, codes


def format_class_names(classes: Array) -> tuple[str, ...]:
    """The classes as the reader formats cells. Classes of two tables are matched by these names."""
    return tuple(map(format_cell, classes.tolist()))


def validate_class_count(names: Sequence[str], row_count: int) -> None:
    """Require at least two classes, and reject a continuous column or an identifier."""
    if not names:
        raise MixselError(Note("classify.no_classes"))
    if len(names) == 1:
        raise MixselError(Note("classify.single_class", name=names[0]))
    if len(names) > min(MAX_CLASSES, max(20, row_count / 2)):
        counts = {"class_count": len(names), "row_count": row_count, "limit": MAX_CLASSES}
        raise MixselError(Note("classify.too_many_classes", **counts))


def parse_priors(priors: Any, names: Sequence[str], sizes: Array) -> Array:
    """Priors (g,) from None, "proportional", "equal", "a=1,b=3", "1,3", a mapping or a sequence."""
    if priors is None or (isinstance(priors, str) and priors in ("proportional", "equal")):
        priors = np.ones(len(names)) if priors == "equal" else sizes
    elif isinstance(priors, str):
        pairs = re.findall(r"(.+?)=([^,=]*)(?:,|$)", priors)
        priors = {name.strip(): value for name, value in pairs} or priors.split(",")
    if isinstance(priors, Mapping):
        by_name = {format_cell(name): value for name, value in priors.items()}
        if unknown := [name for name in by_name if name not in names]:
            hint = suggest_name(unknown[0], names)
            raise MixselError(Note("classify.unknown_prior_class", name=unknown[0], hint=hint))
        if missing := [name for name in names if name not in by_name]:
            raise MixselError(Note("classify.missing_prior", name=missing[0]))
        priors = [by_name[name] for name in names]
    try:
        values = np.array(priors, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (len(names),) or not (values.min() > 0 and np.isfinite(values.sum())):
        raise MixselError(
            Note("classify.invalid_priors", class_count=len(names), name=names[0], priors=priors)
        )
    return np.asarray(values / values.sum())
