"""Assignment of rows to centres, for methods that partition by a distance."""

from typing import ClassVar, Protocol

import numpy as np
from attrs import frozen

from mixsel.model.arrays import Array, encode_one_hot
from mixsel.model.block import Block
from mixsel.model.guard import guard_part
from mixsel.model.part import Part


class Distance(Part, Protocol):
    """Measures how far rows lie from centres."""

    kind: ClassVar[str] = "distance"

    def __call__(self, rows: Array, centres: Array, covariances: Array | None) -> Array:
        """(n, k) from rows (n, d), centres (k, d) and, if it uses them, covariances (k, d, d)."""

    @property
    def squared(self) -> bool:
        """Whether the values are squares of a length."""
        return False

    @property
    def uses_covariances(self) -> bool:
        """Whether it needs a covariance for each centre."""
        return False

    def nearest(
        self, rows: Array, centres: Array, covariances: Array | None, offsets: Array | None = None
    ) -> Array:
        """The centre (n,) with the smallest distance + offset."""
        distances = guard_part(self)(rows, centres, covariances)
        return np.asarray((distances if offsets is None else distances + offsets).argmin(axis=1))


@frozen(kw_only=True, eq=False)
class Rule:
    """Assign a row to the centre with the smallest distance + offset. Prepared units."""

    distance: Distance
    centres: Array
    covariances: Array | None = None
    offsets: Array | None = None
    fuzziness: float | None = None
    """If set, memberships are proportional to distance ** (-1 / (fuzziness - 1))."""

    def labels(self, block: Block) -> Array:
        """Each row's centre, (n,)."""
        return guard_part(self.distance).nearest(
            block.rows, self.centres, self.covariances, self.offsets
        )

    def memberships(self, block: Block) -> Array:
        """(n, k), each row summing to 1."""
        if self.fuzziness is None:
            return encode_one_hot(self.labels(block), len(self.centres))
        distances = guard_part(self.distance)(block.rows, self.centres, self.covariances) + 1e-300
        power = 1 / (self.fuzziness - 1)
        affinities = (distances.min(axis=1, keepdims=True) / distances) ** power
        return np.asarray(affinities / affinities.sum(axis=1, keepdims=True))
