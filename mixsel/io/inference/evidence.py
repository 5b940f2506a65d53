"""What the rules in `roles` know about a column and about the table that it is in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import cast

import numpy as np
import polars as pl
from attrs import frozen

from mixsel.io.inference.association import MAX_PARTNERS, Associations
from mixsel.io.inference.column_types import UNUSABLE_KINDS, ColumnProfile, Kind, infer_kinds
from mixsel.io.inference.parsed_cells import ParsedCells
from mixsel.io.inference.posteriors import find_posterior_columns
from mixsel.model.arrays import Array

_MIN_ROWS = 20
"""In fewer rows, a column may be uniform or ordered by chance."""
_MIN_ROWS_FOR_INDEPENDENCE = 50
_MAX_ITEM_VALUE = 100


@frozen(eq=False)
class TableEvidence:
    """The columns of `parsed` that may become indicators."""

    parsed: ParsedCells
    profiles: Mapping[str, ColumnProfile]

    @cached_property
    def columns(self) -> dict[str, "ColumnEvidence"]:
        return {name: ColumnEvidence(name, j, self) for j, name in enumerate(self.profiles)}

    @cached_property
    def associations(self) -> Associations:
        return Associations({name: profile.sample for name, profile in self.profiles.items()})

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return infer_kinds(self.profiles, self.associations)

    @cached_property
    def variables(self) -> list[str]:
        """Some columns that are neither identifiers nor times, to test other columns against."""
        names = (name for name, column in self.columns.items() if not column.may_be_key)
        return list(islice(names, MAX_PARTNERS))

    @cached_property
    def items(self) -> list[str]:
        """The questionnaire items among `variables`."""
        categories = [name for name in self.variables if self.kinds[name] == "category"]
        items = [n for n in self.variables if self.kinds[n] == "scale" or self.columns[n].is_item]
        return items if len(items) > 2 or len(categories) < 5 else categories

    @cached_property
    def has_quantities(self) -> bool:
        """Whether any variable is a rating, or a measurement or count with many values."""
        return any(
            self.kinds[name] == "rating"
            or column.distinct_count > (20 if column.is_integer else 10)
            for name, column in self.columns.items()
            if not (column.is_integer and column.may_be_key)
        )

    @cached_property
    def may_have_keys(self) -> bool:
        """Whether two variables are unlike identifiers. Otherwise such numbers are the data."""
        columns = map(self.columns.__getitem__, self.variables)
        return sum(not (c.is_integer and c.high > 1000 and c.is_distinct) for c in columns) > 1

    @cached_property
    def stem_counts(self) -> Counter[str]:
        return Counter(column.stem for column in self.columns.values())

    @cached_property
    def posterior_columns(self) -> set[str]:
        samples = {name: profile.sample for name, profile in self.profiles.items()}
        return find_posterior_columns(samples, [n for n, c in self.columns.items() if c.count])


@frozen(eq=False)
class ColumnEvidence:
    """One column. Each property is computed when a rule first needs it."""

    name: str
    index: int
    table: TableEvidence

    @property
    def profile(self) -> ColumnProfile:
        return self.table.profiles[self.name]

    @property
    def kind(self) -> Kind:
        return self.table.kinds[self.name]

    @property
    def is_first(self) -> bool:
        return self.name == next(iter(self.table.parsed.columns))

    @cached_property
    def words(self) -> str:
        """The name as lower-case words, separated by single spaces."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", self.name))
        return " ".join(re.findall(r"[^\W_]+|[#〒]", spaced.lower()))

    @cached_property
    def stem(self) -> str:
        """The name without its numbers and its last word, which q1 and q2 share."""
        return re.sub(r"\d+| \w+$", "", self.words)

    def is_named(self, pattern: str) -> bool:
        return re.fullmatch(pattern, self.words) is not None

    @cached_property
    def series(self) -> pl.Series:
        """The numbers in row order, with nulls; empty for a column of categories."""
        column = self.table.parsed.columns[self.name]
        if column.values is None or column.reason:
            return pl.Series(dtype=pl.Float64)
        return column.values

    @cached_property
    def count(self) -> int:
        return self.series.count()

    @cached_property
    def values(self) -> Array:
        """The finite numbers in a sample of the rows."""
        return self.profile.sample[(np.abs(self.profile.sample) < 1e150) & (self.count > 0)]

    @cached_property
    def low(self) -> float:
        return cast(float, self.series.min()) if len(self.values) else np.nan

    @cached_property
    def high(self) -> float:
        return cast(float, self.series.max()) if len(self.values) else np.nan

    @cached_property
    def is_integer(self) -> bool:
        return len(self.values) > 0 and not (self.values % 1).any()

    @property
    def leading_values(self) -> Array:
        """Consecutive numbers from the first rows."""
        values: Array = self.series.head(20_000).cast(pl.Float64).to_numpy()
        return values.compress(np.abs(values) < 1e150)

    @cached_property
    def distinct_count(self) -> int:
        return len(self.profile.codes) or self.series.drop_nulls().n_unique()

    @property
    def is_distinct(self) -> bool:
        """Whether few values are repeated, as when some subjects were measured twice."""
        return self.distinct_count > 0.9 * self.count

    @property
    def is_unique(self) -> bool:
        return self.is_integer and self.distinct_count == self.count

    @property
    def is_sampled(self) -> bool:
        """Whether the integers are unique, although a measurement would have repeated some."""
        return self.is_unique and self.count**2 > 8 * (self.high - self.low)

    @cached_property
    def ordered_share(self) -> float:
        """The share of the steps between rows that go in the commoner direction, ties aside."""
        steps = np.sign(np.diff(self.leading_values))
        count = np.count_nonzero(steps)
        return (1 + abs(float(steps.sum())) / count) / 2 if count >= _MIN_ROWS - 1 else 0

    @cached_property
    def is_uniform(self) -> bool:
        """Whether the Kolmogorov-Smirnov distance is under 0.1, or else has p above 0.001."""
        if len(self.values) < _MIN_ROWS or not 0 < self.high - self.low < np.inf:
            return False
        positions = (np.sort(self.values) - self.low) / (self.high - self.low)
        distance = np.abs(positions - np.linspace(0, 1, len(positions))).max()
        return bool(distance < max(0.1, 1.95 / len(positions) ** 0.5))

    @cached_property
    def may_be_key(self) -> bool:
        """Whether the column may be an identifier or a time, and so is no evidence on others."""
        if self.kind in UNUSABLE_KINDS:
            return True
        is_large = self.low >= 10_000 and (self.high < 3 * self.low or self.is_uniform)
        return is_large or self.may_be_time_of_day or self.ordered_share > 0.95

    @property
    def may_be_time_of_day(self) -> bool:
        return self.table.parsed.columns[self.name].may_be_time_of_day

    @cached_property
    def neighbours(self) -> list[str]:
        """The nearest other columns that are neither identifiers nor times."""
        start = max(0, self.index - MAX_PARTNERS // 2)
        columns = islice(self.table.columns.values(), start, start + MAX_PARTNERS)
        return [other.name for other in columns if other is not self and not other.may_be_key]

    def is_related(self, names: Sequence[str]) -> bool:
        return self.table.associations.is_related(self.name, names)

    @cached_property
    def is_unrelated(self) -> bool:
        """Whether the column is independent of its neighbours, of which there are two or more."""
        is_testable = np.isfinite(self.profile.sample).sum() >= _MIN_ROWS_FOR_INDEPENDENCE
        return bool(
            is_testable and len(self.neighbours) > 1 and not self.is_related(self.neighbours)
        )

    @cached_property
    def peers(self) -> list[str]:
        """The other variables of small integers that have about the same range."""
        if not self.is_integer or max(-self.low, self.high) > _MAX_ITEM_VALUE:
            return []
        tolerance = (self.high - self.low) / 5
        return [
            other.name
            for other in map(self.table.columns.__getitem__, self.neighbours)
            if max(abs(other.low - self.low), abs(other.high - self.high)) <= tolerance
            and other.is_integer
        ]

    @cached_property
    def is_in_series(self) -> bool:
        """Whether two peers have the same stem, or else very many columns, as pixels do."""
        if self.table.stem_counts[self.stem] > MAX_PARTNERS:
            return True
        stems = [self.table.columns[name].stem for name in self.peers]
        return stems.count(self.stem) > 1 and self.stem not in ("x", "v", "")

    @cached_property
    def is_item(self) -> bool:
        """Whether the column belongs to a battery: it shares its range with related columns."""
        min_peer_count = 4 if self.kind == "binary" and not self.is_in_series else 2
        has_peers = len(self.peers) >= min_peer_count
        return self.kind == "rating" or (has_peers and self.is_related(self.peers))
