"""Infer each column's type from its values, its declared type and the columns beside it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
from attrs import evolve, field, frozen

from mixsel.errors import Note
from mixsel.io import notation
from mixsel.io.inference import levels
from mixsel.io.inference.association import Associations
from mixsel.io.inference.column_plan import ColumnData, DeclaredColumns
from mixsel.io.inference.personal_data import is_personal
from mixsel.model.arrays import Array
from mixsel.model.schema import ColumnType

Kind = Literal[
    "measurement", "count", "rating", "score", "scale", "binary", "checkbox", "code", "category",
    "constant", "many_levels", "personal",
]  # fmt: skip
"""The evidence for a type. The messages `column_kind` describe each."""
CATEGORY_KINDS: Sequence[Kind] = ("scale", "binary", "checkbox", "code", "category")
"""The kinds that a model of rounded measurements does not describe."""
UNUSABLE_KINDS: Mapping[Kind, str] = {
    "constant": "exclusion.constant",
    "many_levels": "exclusion.many_levels",
    "personal": "exclusion.personal",
}
KIND_TYPES: Mapping[Kind, ColumnType] = {
    **dict.fromkeys((*CATEGORY_KINDS, *UNUSABLE_KINDS), "nominal"),
    **dict.fromkeys(("rating", "score", "scale"), "ordinal"),
    "measurement": "continuous",
    "count": "count",
}

MAX_LEVELS = 100
MAX_CODES = 11
"""The points of the longest usual rating scale, 0 to 10."""
_MAX_NUMERIC_LEVELS = 20
"""A measurement with more distinct values is no item of a latent class model."""
_MIN_ROWS_PER_CODE = 4
_MAX_COUNT = 1000
_SAMPLE_ROWS = 2000
_SAMPLE_COLUMNS = 200


@frozen(kw_only=True, eq=False)
class ColumnProfile:
    """The distribution of one column."""

    kind: Kind
    """From the column alone. `infer_kinds` revises it."""
    sample: Array
    """Numbers or level indices in evenly spaced rows; NaN where missing."""
    codes: Array = field(factory=lambda: np.empty(0))
    """The distinct values of a column with at most `MAX_CODES` integers."""
    counts: Array = field(factory=lambda: np.empty(0))

    @property
    def bounds(self) -> tuple[float, float]:
        return self.codes[0], self.codes[-1]

    @property
    def is_unimodal(self) -> bool:
        """Whether no count lies significantly below the counts on both of its sides."""
        counts = np.bincount((self.codes - self.codes[0]).clip(max=99).astype(int), self.counts)
        peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
        return bool((peaks - counts <= 3 * np.sqrt(peaks + counts)).all())


def sample_rows(values: Array) -> Array:
    """A copy, so that it does not keep `values` in memory."""
    return values[:: 1 + len(values) // _SAMPLE_ROWS].copy()


def _profile_numbers(values: Array) -> ColumnProfile:
    sample = sample_rows(values)
    head = sample[:200]
    if ((head != np.rint(head)) & ~np.isnan(head)).any() and len(set(head[head == head])) > 2:
        return ColumnProfile(kind="measurement", sample=sample)
    codes, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(codes) < 2:
        return ColumnProfile(kind="checkbox" if 1 in codes else "constant", sample=sample)
    is_repeated = counts.sum() >= _MIN_ROWS_PER_CODE * len(codes)
    if len(codes) == 2 and is_repeated:
        return ColumnProfile(kind="binary", sample=sample, codes=codes, counts=counts)
    if (codes % 1).any() or np.abs(codes).max() > 1e15:
        return ColumnProfile(kind="measurement", sample=sample)
    mean = np.average(codes, weights=counts)
    variance = np.average((codes - mean) ** 2, weights=counts)
    # A count starts at zero, has at least the variance of a Poisson variable, and a right tail.
    is_count = codes[0] >= 0 and variance > 0.75 * mean and 2 * mean < codes[0] + codes[-1]
    if len(codes) > MAX_CODES or not is_repeated:
        is_count &= codes[0] <= 1 and codes[-1] <= _MAX_COUNT and is_repeated | (codes[0] == 0)
        is_count &= 4 * counts[codes <= 10].sum() >= counts.sum()
        return ColumnProfile(kind="count" if is_count else "measurement", sample=sample)
    is_count &= codes[0] == 0 and codes[1] == 1 and counts[-1] < counts.max() / 3
    kind: Kind = "count" if is_count and len(codes) > 3 else "code"
    return ColumnProfile(kind=kind, sample=sample, codes=codes, counts=counts)


def profile_labels(data: ColumnData, name: str) -> ColumnProfile:
    labels, indices = data.factorise_column(name)
    sample = sample_rows(indices)
    names = levels.list_levels(labels, indices)
    may_be_scale = 2 < len(names) <= 3 * MAX_CODES and not all(map(notation.is_number, names))
    scale = levels.sort_scale(names) if may_be_scale else None
    kind: Kind = "category"
    if len(names) < 2:
        kind = "checkbox" if names else "constant"
    elif scale or data.get_declared_type(name) == "ordinal":
        kind = "scale"
    elif _has_many_levels(len(names), np.array(labels, dtype=bool).take(indices).sum()):
        kind = "many_levels"
    elif is_personal(name, names):
        kind = "personal"
    return ColumnProfile(kind=kind, sample=levels.encode_levels(labels, sample, scale or names)[0])


def _has_many_levels(level_count: int, row_count: int) -> bool:
    """Whether a column's levels identify rows, or are too many to estimate in every cluster."""
    return level_count > MAX_LEVELS or level_count > max(row_count / 2, min(row_count - 1, 3))


def profile_column(data: ColumnData, name: str) -> ColumnProfile:
    values = data.get_quantities(name)
    profile = profile_labels(data, name) if values is None else _profile_numbers(values)
    if len(profile.codes) > 2 and data.get_declared_type(name):  # numbers with value labels
        is_ordered = profile_labels(data, name).kind == "scale"
        return evolve(profile, kind="score" if is_ordered else "category")
    is_complete = profile.kind == "checkbox" and np.isnan(profile.sample).mean() < 0.05
    return evolve(profile, kind="constant") if is_complete else profile


def _find_ratings(profiles: Mapping[str, ColumnProfile], associations: Associations) -> list[str]:
    """The integer columns that form a battery of ordered answers."""
    items = {name: p for name, p in profiles.items() if len(p.codes) > 3}
    # The maximum of a scale is a common answer to several items, unlike the maximum of a count.
    scales = Counter(p.bounds for p in items.values() if 50 * p.counts[-1] >= p.counts.sum())
    items = {name: p for name, p in items.items() if p.kind != "count" or scales[p.bounds] > 1}
    bounds = Counter(profile.bounds for profile in items.values())
    shared = {key for key, count in bounds.items() if count > 2 or count == 2 < key[1] - key[0] - 1}
    names = list(items)
    if not (shared or len(items) > 2) or not associations.is_ordered(
        names, list({**items, **profiles})
    ):
        return []
    ratings = [n for n in names if items[n].bounds in shared or associations.is_related(n, names)]
    # Nobody may have chosen the answers at one end of a scale.
    return ratings + [
        name
        for name, p in profiles.items()
        if len(p.codes) == 3
        and any(low < p.codes[0] and p.codes[-1] == high for low, high in shared)
        and associations.is_related(name, ratings)
    ]


def infer_kinds(
    profiles: Mapping[str, ColumnProfile], associations: Associations | None = None
) -> dict[str, Kind]:
    """The kind of each column, given the others."""
    kinds = {name: profile.kind for name, profile in profiles.items()}
    associations = associations or Associations({n: p.sample for n, p in profiles.items()})
    kinds |= dict.fromkeys(_find_ratings(profiles, associations), "rating")
    checkboxes = [name for name in kinds if kinds[name] == "checkbox"]
    # Constants are blank in the same rows, unlike the options of a multiple-choice question.
    if len({np.isnan(profiles[name].sample).tobytes() for name in checkboxes}) < 3:
        kinds |= dict.fromkeys(checkboxes, "constant")
    is_count_matrix = list(kinds.values()).count("count") >= max(10, len(kinds) / 10)
    for name, profile in profiles.items():
        codes = profile.codes
        if kinds[name] not in ("binary", "code"):
            continue
        if is_count_matrix and codes[0] == 0 == profile.counts.argmax() and not (codes % 1).any():
            kinds[name] = "count"
        elif len(codes) > 3 and (
            codes[0] not in (0, 1) or (len(codes) > 4 and _is_score(name, profiles, associations))
        ):
            kinds[name] = "score"
    return kinds


def _is_score(name: str, profiles: Mapping[str, ColumnProfile], associations: Associations) -> bool:
    """Whether the integers of a column outside any battery are ordered."""
    if associations.is_related(name, profiles):
        return associations.is_ordered([name], list(profiles))
    counts = profiles[name].counts
    has_peak = counts.max() > 2 * max(counts[0], counts[-1]) and profiles[name].is_unimodal
    return bool(has_peak or len(profiles) == 1)


def infer_array_kinds(data: ColumnData, names: Sequence[str], is_typed: bool) -> dict[str, Kind]:
    """The kinds of `names`. A sample of a wide array usually shows that it is not categorical."""
    step = 1 if is_typed else 1 + len(names) // _SAMPLE_COLUMNS
    kinds = infer_kinds({name: profile_column(data, name) for name in names[::step]})
    if step == 1:
        return kinds
    if 4 * sum(kind in CATEGORY_KINDS for kind in kinds.values()) > len(kinds):
        return infer_array_kinds(data, names, is_typed=True)
    return dict.fromkeys(names, "measurement")


def apply_kinds(
    data: ColumnData, declared: DeclaredColumns, kinds: Mapping[str, Kind], indicators: str | None
) -> DeclaredColumns:
    """`declared` with the types and exclusions that the setting `indicators` gives to `kinds`."""
    types: dict[str, ColumnType] = {}
    excluded = {}
    for name, kind in kinds.items():
        if name in declared.types or indicators not in ("typed", "nominal"):
            continue
        types[name] = KIND_TYPES[kind] if indicators == "typed" else "nominal"
        if kind in UNUSABLE_KINDS:
            excluded[name] = Note(UNUSABLE_KINDS[kind])
        elif indicators == "nominal" and kind in ("measurement", "count"):
            labels, indices = data.factorise_column(name)
            count = len(set(labels) - {""})
            if count > _MAX_NUMERIC_LEVELS or _has_many_levels(count, len(indices)):
                excluded[name] = Note("exclusion.many_values")
    return evolve(
        declared, types={**types, **declared.types}, excluded={**excluded, **declared.excluded}
    )


def list_usable(
    kinds: Mapping[str, Kind], types: Mapping[str, ColumnType], ignored: Collection[str] = ()
) -> dict[str, tuple[str, ...]]:
    """`Table.typed_columns` and `Table.categorical_columns`. Declared `types` take precedence.

    The `ignored` columns never make the categorical ones a majority.
    """
    usable = [name for name in kinds if name in types or kinds[name] not in UNUSABLE_KINDS]
    categorical = [
        n for n in usable if types.get(n, kinds[n]) in ("ordinal", "nominal", *CATEGORY_KINDS)
    ]
    if len(usable) <= 2 * len(categorical):
        categorical = [name for name in categorical if name not in ignored]
    return {"typed_columns": tuple(usable), "categorical_columns": tuple(categorical)}
