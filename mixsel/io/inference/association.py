"""Tests of association between columns of any type, on a sample of the rows.

A column is expanded in orthonormal polynomials of its ranks. Under independence, the scaled
product of two such contrasts is standard normal, and their squares sum to a chi-squared statistic.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
from attrs import field, frozen

from mixsel.model.arrays import Array

MAX_PARTNERS = 60
_DEGREE = 4
_CRITICAL_Z = 3.7
"""One-sided p = 0.0001: about 0.001 over the ten partners of a typical column."""


def _build_contrasts(values: Array) -> Array:
    """(rows, _DEGREE), with zeros for missing values and for the degrees that the levels lack."""
    is_observed = np.isfinite(values)
    distinct, ranks = np.unique(values[is_observed], return_inverse=True)
    contrasts = np.zeros((len(values), _DEGREE))
    if (degree := min(_DEGREE, len(distinct) - 1)) > 0:
        powers = np.vander(ranks / (len(distinct) - 1) - 0.5, degree + 1, increasing=True)
        contrasts[is_observed, :degree] = np.linalg.qr(powers)[0][:, 1:]
    return contrasts


def _is_significant(statistic: float, degrees_of_freedom: float) -> bool:
    """The chi-squared test, by the Wilson-Hilferty approximation."""
    variance = 2 / (9 * max(degrees_of_freedom, 1))
    z = ((statistic / max(degrees_of_freedom, 1)) ** (1 / 3) - 1 + variance) / variance**0.5
    return bool(z > _CRITICAL_Z)


@frozen(eq=False)
class Associations:
    """The associations among `samples`: (rows,) numbers or level indices, by column name."""

    samples: Mapping[str, Array]
    _contrasts: dict[str, Array] = field(factory=dict)

    def _compute_squares(self, name: str, partners: Iterable[str]) -> list[Array]:
        """For each partner, the squared z-scores (degrees, degrees), with NaN for absent ones."""
        names = [name, *islice((other for other in partners if other != name), MAX_PARTNERS)]
        for key in set(names) - self._contrasts.keys():
            self._contrasts[key] = _build_contrasts(self.samples[key])
        left = self._contrasts[name]
        squares = []
        for right in map(self._contrasts.__getitem__, names[1:]):
            # The sum of squared products keeps the test valid for rare levels and missing values.
            variances = (left**2).T @ right**2
            squares.append((left.T @ right) ** 2 / np.where(variances > 1e-20, variances, np.nan))
        return squares

    def is_related(self, name: str, partners: Iterable[str]) -> bool:
        """Whether the column depends on any of `partners`, by a trend or in any other way."""
        return any(
            _is_significant(np.nansum(squares), np.isfinite(squares).sum())
            or _is_significant(squares[0, 0], 1)
            for squares in self._compute_squares(name, partners)
        )

    def is_ordered(self, names: Sequence[str], partners: Sequence[str]) -> bool:
        """Whether the columns depend on `partners` through trends, as ratings do.

        If the codes are arbitrary, cubic contrasts carry as much association as linear ones.
        """
        squares = [s for name in names[:12] for s in self._compute_squares(name, partners)]
        by_degree = np.concatenate([np.empty((_DEGREE, 0)), *squares], axis=1)
        linear = by_degree[0][np.isfinite(by_degree[0])]
        irregular = by_degree[2:][np.isfinite(by_degree[2:])]
        if not len(irregular) or not any(self.is_related(name, partners) for name in names[:12]):
            return False
        return bool(irregular.mean() - 1 < 0.5 * (linear.mean() - 1))
