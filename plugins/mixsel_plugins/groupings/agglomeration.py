"""The greedy merge loop that the groupings share."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from mixsel.model import Array, Evidence, Groups
from mixsel.numerics.merging import all_pairs
from mixsel.toolkit.grouping import build_groups

Pair = tuple[int, int]
Score = TypeVar("Score", bound=tuple[float, ...] | float)


def iter_greedy_merges(
    k: int, score_pairs: Callable[[Array], Iterable[Score]], merge_pair: Callable[[int, int], None]
) -> Iterator[tuple[Pair, Score]]:
    """Yield the pair (i, j), i < j, of highest score and merge j into i, until one group remains.

    `score_pairs` is called with all pairs (m, 2), and after each merge with those that contain i.
    """
    remaining = set(range(k))
    scores: dict[Pair, Score] = {}
    pairs = all_pairs(k)
    while len(pairs):
        scores.update(zip(map(tuple, pairs.tolist()), score_pairs(pairs), strict=True))
        i, j = max(scores, key=scores.__getitem__)
        yield (i, j), scores[i, j]
        merge_pair(i, j)
        remaining.remove(j)
        scores = {pair: score for pair, score in scores.items() if j not in pair}
        pairs = np.array([sorted((i, other)) for other in remaining - {i}])


def merge_until_distinct(k: int, evidence: Iterable[Evidence]) -> Groups:
    """The groups after the merges that precede the first distinct pair in `evidence`."""
    tests = []
    for test in evidence:
        tests.append(test)
        if test.distinct:
            break
    return build_groups(k, tests)
