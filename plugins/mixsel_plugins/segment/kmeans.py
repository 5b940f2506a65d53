"""k-means with a minimum cluster size.

A row goes to the centre with the smallest squared distance + offset. The offsets are the dual
variables of the size constraints (Bradley, Bennett & Demiriz 2000), so they apply to new rows too.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block
from mixsel.numerics.centres import seed_kmeans_plus_plus
from mixsel_plugins.segment.distance import Features
from mixsel_plugins.segment.min_size import SHARE_TOLERANCE

MAX_ITERATIONS = 100
TOLERANCE = 1e-4
"""Of the decrease in the loss, relative to the sum of squares that the centres explain."""
MAX_BIDS_PER_CENTRE = 50
SIZE_TOLERANCE = 0.02
OFFSET_DECAY = 0.7
"""An auction starts from this part of the last offsets, so that those no longer needed vanish."""


@frozen(eq=False)
class Solution:
    centres: Array
    """(k, m)."""
    offsets: Array
    loss: float
    iterations: int

    def assign_labels(self, features: Features) -> Array:
        costs = features.compute_costs(self.centres) + self.offsets[:, None]
        return np.asarray(costs.argmin(axis=0))


def find_offsets(
    costs: Array,
    weights: Array,
    min_shares: Array,
    start: Array | None = None,
    surplus: float = 0.0,
) -> tuple[Array, Array] | None:
    """Offsets (k,) under which each label has its share of `weights`, and the labels (n,).

    As in an auction, the centre with the largest shortfall lowers its offset until it wins just
    enough rows, and the proportion `surplus` more. The offsets begin at `start`, or at 0. The
    result is None if that does not end, as when tied rows cannot be divided.
    """
    k = len(costs)
    min_sizes = min_shares * weights.sum() * (1 - SHARE_TOLERANCE)
    offsets = np.zeros(k) if start is None else start.copy()
    prices = costs if start is None else costs + offsets[:, None]
    for _ in range(MAX_BIDS_PER_CENTRE * k):
        labels = prices.argmin(axis=0)
        shortfalls = min_sizes - np.bincount(labels, weights, k)
        j = int(shortfalls.argmax())
        if shortfalls[j] <= 0:
            return offsets, labels
        margins = prices[j] - np.delete(prices, j, axis=0).min(axis=0)
        order = margins.argsort()
        index = weights[order].cumsum()[:-1].searchsorted(min_sizes[j] * (1 + surplus))
        last_margin = margins[order[index]]
        if not len(larger := margins[margins > last_margin + 1e-9]):
            return None
        offsets[j] -= (last_margin + larger.min()) / 2
        prices = costs + offsets[:, None]
    return None


def run_kmeans(
    features: Features, centres: Array, min_share: float, tolerance: float = TOLERANCE
) -> Solution | None:
    """Lloyd's algorithm from `centres` (k, m); None if the sizes cannot be reached.

    The sizes hold only to within `SIZE_TOLERANCE`, which shortens the auctions many times over.
    """
    k = len(centres)
    min_shares = np.full(k, min(min_share, (1 - 2 * SIZE_TOLERANCE) / k))
    start = None
    row_indices = np.arange(len(features.weights))
    best = None
    for iteration in range(1, MAX_ITERATIONS + 1):
        costs = features.compute_costs(centres)
        assignment = find_offsets(costs, features.weights, min_shares, start, SIZE_TOLERANCE)
        if assignment is None:
            break
        offsets, labels = assignment
        loss = float(costs[labels, row_indices] @ features.weights)
        gain = best.loss - loss if best else math.inf
        if gain > 0 and iteration > 1:  # the first centres may be rows, and must not be saved
            best = Solution(centres, offsets, loss, iteration)
        if gain < 0 and start is not None:  # the old offsets won too many rows
            start = None
            continue
        if gain <= tolerance * abs(loss):
            break
        start = OFFSET_DECAY * offsets if offsets.any() and best else None
        centres = features.compute_means(labels, k)
    return best


def iter_seeds(features: Features, k: int, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """`count` sets of k-means++ centres (k, m); none if there are fewer than k rows."""
    block = Block.of(features.values.T, features.weights)
    for _ in range(count if len(block.rows) >= k else 0):
        yield seed_kmeans_plus_plus(block, k, rng)


def fit_best(features: Features, starts: Iterable[Array], min_share: float) -> Solution | None:
    """The Solution with the lowest loss from the centres in `starts`."""
    solutions = filter(None, (run_kmeans(features, centres, min_share) for centres in starts))
    return min(solutions, key=lambda solution: solution.loss, default=None)
