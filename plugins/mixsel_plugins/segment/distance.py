"""A squared Euclidean distance for rows of measurements, ratings and categories."""

import math
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from attrs import evolve, frozen

from mixsel.model import Array, Dataset, Rule
from mixsel.plugin import Distance, option

MAX_DEVIATIONS = 4.0
"""A measurement is winsorised this many standard deviations from its median. A group of 6% of the
rows can lie that far out, and a few extreme values cannot move a centre."""
NOMINAL_VARIANCE = 0.5
"""The total variance of a nominal column's indicators, against 1 for a measurement. One split
explains all of a binary column but 64% of a normal one, so at 1 the categories would dominate."""
MIN_DIVERSITY = 0.25
"""The least Gini-Simpson index by which a nominal column is scaled, so rare levels stay near."""
MIN_LEVEL_SHARE = 0.01
"""Rarer levels get no indicator."""
MIN_ZERO_SHARE = 0.1
MAX_TIED_SHARE = 0.25
"""A column in which one value has more of the positive rows is a small count."""
MIN_ZERO_CORRELATION = 0.9
"""Between the indicators of zero of two columns that have the same zeros."""
SHARE_DECIMALS = 2


@frozen(eq=False)
class Features:
    """n weighted rows in the m dimensions in which the distance is Euclidean."""

    values: Array
    """(m, n); 0 where missing."""
    observed: Array | None
    """(m, n): 1 where observed, and 0 where missing. None if no value is missing."""
    weights: Array

    def take(self, indices: Array, weights: Array) -> "Features":
        """The rows at `indices`, with new `weights`."""
        observed = None if self.observed is None else self.observed.take(indices, axis=1)
        return Features(self.values.take(indices, axis=1), observed, weights)

    def compute_costs(self, centres: Array) -> Array:
        """Squared distances (k, n) over the observed features, less each row's squared norm."""
        costs: Array = -2 * centres @ self.values
        squares = centres**2
        costs += squares.sum(1, keepdims=True) if self.observed is None else squares @ self.observed
        return costs

    def compute_means(self, labels: Array, k: int) -> Array:
        """The mean (k, m) of each label's observed values; 0 if it has none."""
        memberships = (labels == np.arange(k)[:, None]) * self.weights
        if self.observed is None:
            totals = memberships.sum(axis=1, keepdims=True)
        else:
            totals = memberships @ self.observed.T
        return np.asarray(memberships @ self.values.T / np.maximum(totals, 1e-300))


@frozen(kw_only=True)
class Amount:
    """The feature scale * (value - origin) of a measurement, count or rating."""

    column: int = option(0, "The column's index.", at_least=0)
    origin: float = option(0.0, "Its median.")
    limit: float = option(MAX_DEVIATIONS, "The largest deviation from `origin`.")
    scale: float = option(1.0, "The factor of the deviation.", above=0)
    floor: float | None = option(None, "A value up to this is a zero, and has no amount.")


@frozen(kw_only=True)
class Indicator:
    """The feature scale * [value = level]."""

    column: int = option(0, "The column's index.", at_least=0)
    level: float = option(0.0, "The level's code. Lower values count too if `is_floor`.")
    scale: float = option(1.0, "The factor of the indicator.", above=0)
    is_floor: bool = option(False, "Whether it marks the zeros of an amount.")


@frozen(kw_only=True)
class MixedDistance(Distance):
    """Squared Euclidean over the observed values, with nominal levels as indicators.

    The search `stability` estimates the options. Without them, every column is used as it is.
    """

    name = "mixed"
    squared = True
    handles_missing = True

    amounts: tuple[Amount, ...] = option((), "The numeric features.")
    indicators: tuple[Indicator, ...] = option((), "The binary features.")
    shares: tuple[tuple[float, ...], ...] = option(
        (), "For each centre, the proportion of its rows that has each indicator."
    )

    @classmethod
    def from_data(cls, data: Dataset) -> Self:
        """The features of every column, scaled on the pilot."""
        floors = _find_floors(data)
        features = [f for j in range(data.d) for f in _iter_features(data, j, floors.get(j))]
        return cls(
            amounts=tuple(feature for feature in features if isinstance(feature, Amount)),
            indicators=tuple(feature for feature in features if isinstance(feature, Indicator)),
        )

    def __call__(self, rows: Array, centres: Array, covariances: Array | None) -> Array:
        features = self.encode_rows(rows)
        costs = features.compute_costs(self.encode_centres(centres))
        return np.asarray(np.maximum(costs + (features.values**2).sum(axis=0), 0).T)

    def nearest(
        self, rows: Array, centres: Array, covariances: Array | None, offsets: Array | None = None
    ) -> Array:
        costs = self.encode_rows(rows).compute_costs(self.encode_centres(centres))
        return np.asarray((costs if offsets is None else costs + offsets[:, None]).argmin(axis=0))

    def encode_rows(self, rows: Array, weights: Array | None = None) -> Features:
        """The Features of prepared rows (n, d): the amounts, and then the indicators."""
        columns = np.array(rows.T, order="C")
        features = []
        for amount in self.amounts:
            cells = columns[amount.column]
            if amount.floor is not None:
                cells = np.where(cells <= amount.floor, np.nan, cells)
            features.append(
                amount.scale * (cells - amount.origin).clip(-amount.limit, amount.limit)
            )
        for indicator in self.indicators:
            cells = columns[indicator.column]
            is_level = cells <= indicator.level if indicator.is_floor else cells == indicator.level
            features.append(indicator.scale * is_level + 0 * cells)  # NaN stays NaN
        values = np.array(features) if features else columns
        observed = None
        if (is_missing := np.isnan(values)).any():
            values[is_missing] = 0
            observed = 1.0 - is_missing
        return Features(values, observed, np.ones(len(rows)) if weights is None else weights)

    def encode_centres(self, centres: Array) -> Array:
        """The features (k, m) of a Rule's `centres` (k, d)."""
        amounts = [a.scale * (centres[:, a.column] - a.origin) for a in self.amounts]
        pairs = zip(self.indicators, np.array(self.shares).T, strict=True)
        features = [*amounts, *(indicator.scale * shares for indicator, shares in pairs)]
        return np.array(features).T if features else centres

    def build_rule(self, centres: Array, d: int) -> Rule:
        """The Rule of `centres` (k, m). In a nominal column, `Rule.centres` holds the mode."""
        features: list[Amount | Indicator] = [*self.amounts, *self.indicators]
        unscaled = centres / [feature.scale for feature in features]
        shares = unscaled[:, len(self.amounts) :].round(SHARE_DECIMALS)
        rows = np.empty((len(centres), d))
        for row, row_shares in zip(rows, shares, strict=True):
            for index in row_shares.argsort():
                row[self.indicators[index].column] = self.indicators[index].level
        for amount, deviations in zip(self.amounts, unscaled.T, strict=False):
            rows[:, amount.column] = amount.origin + deviations
        return Rule(distance=evolve(self, shares=tuple(map(tuple, shares.tolist()))), centres=rows)


class _Floor(NamedTuple):
    value: float
    """The prepared value of 0."""
    multiplicity: float
    """The number of columns that have the same zeros, and so share one indicator's weight."""


def _iter_features(data: Dataset, j: int, floor: _Floor | None) -> Iterator[Amount | Indicator]:
    """The features of column j. Ratings are standardised here, and measurements beforehand."""
    preparation = data.preparation
    column = preparation.schema[j]
    is_observed = ~np.isnan(data.pilot.rows[:, j])
    values = data.pilot.rows[is_observed, j]
    weights = data.pilot.weights[is_observed] / data.pilot.weights[is_observed].sum()
    if column.type == "nominal":
        shares = np.bincount(values.astype(np.intp), weights)
        scale = _compute_indicator_scale(shares)
        for level in np.flatnonzero(shares >= min(MIN_LEVEL_SHARE, shares.max())):
            yield Indicator(column=j, level=float(level), scale=scale)
        return
    spread = float(preparation.spread[j])
    scale = 1 / spread if column.is_categorical else 1.0
    if floor:
        share = weights[values <= floor.value].sum()
        # One indicator stands for the two of a binary column.
        indicator_scale = _compute_indicator_scale(np.array([share, 1 - share]))
        indicator_scale *= math.sqrt(2 / floor.multiplicity)
        yield Indicator(column=j, level=floor.value, scale=indicator_scale, is_floor=True)
        weights = weights[values > floor.value]
        values = values[values > floor.value]
        winsorised = values.clip(*np.quantile(values, [0.01, 0.99]))
        deviation = math.sqrt(np.cov(winsorised, aweights=weights, ddof=0))
        deviation = deviation if np.ptp(winsorised) else spread
        scale = spread / deviation
        spread = deviation
    # The more of its values are tied, the more a column splits like a category.
    shares = _compute_value_shares(values, weights)
    scale *= math.sqrt(max(1 - float(shares @ shares), NOMINAL_VARIANCE))
    median = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    yield Amount(
        column=j,
        origin=median,
        limit=MAX_DEVIATIONS * spread,
        scale=scale,
        floor=floor.value if floor else None,
    )


def _compute_value_shares(values: Array, weights: Array) -> Array:
    return np.asarray(
        np.bincount(np.unique(values, return_inverse=True)[1], weights) / weights.sum()
    )


def _compute_indicator_scale(shares: Array) -> float:
    return math.sqrt(NOMINAL_VARIANCE / max(1 - float(shares @ shares), MIN_DIVERSITY))


def _find_floors(data: Dataset) -> dict[int, _Floor]:
    """The zero-inflated columns, in which having an amount is a feature apart from its size.

    The zeros of a small count are merely its lowest value, unless they are those of a zero-inflated
    column, as the orders of customers without spend are.
    """
    preparation = data.preparation
    zeros = (0 - preparation.centre) / preparation.scale
    weights = data.pilot.weights
    scores = {}
    inflated = []
    for j, (column, values) in enumerate(zip(preparation.schema, data.pilot.rows.T, strict=True)):
        transform = preparation.transforms.get(column.name)
        if column.is_categorical or (transform and (transform.form == "log" or transform.origin)):
            continue
        shares = weights * ~np.isnan(values) / (weights @ ~np.isnan(values))
        zero_share = shares @ (values == zeros[j])
        is_positive = values > zeros[j]
        if (
            zero_share < MIN_ZERO_SHARE
            or shares @ (values < zeros[j]) > 0.05
            or not is_positive.any()
        ):
            continue
        scores[j] = np.where(np.isnan(values), np.nan, (values == zeros[j]) - zero_share)
        if _compute_value_shares(values[is_positive], weights[is_positive]).max() < MAX_TIED_SHARE:
            inflated.append(j)
    if not inflated:
        return {}
    columns = np.array(list(scores))
    stacked = np.array(list(scores.values()))
    centred = np.nan_to_num(stacked)
    squares = (centred**2 * weights) @ ~np.isnan(stacked).T  # over the rows that have both columns
    is_same = (centred * weights) @ centred.T > MIN_ZERO_CORRELATION * np.sqrt(squares * squares.T)
    has_floor = is_same[:, np.isin(columns, inflated)].any(axis=1)
    pairs = zip(columns.tolist(), is_same[:, has_floor].sum(axis=1).tolist(), strict=True)
    return {j: _Floor(float(zeros[j]), count) for j, count in compress(pairs, has_floor)}
