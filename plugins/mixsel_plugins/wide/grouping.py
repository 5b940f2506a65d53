"""The grouping `modular`: clusters are distinct in pairs, and few neighbours link them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Dataset, Evidence, Groups, Key, Step
from mixsel.model.keys import SEPARATION
from mixsel.plugin import Context, Grouping, Procedure, Statement, guard_part, option
from mixsel.toolkit.capabilities import require_moments
from mixsel.toolkit.grouping import build_groups
from mixsel_plugins.wide.pairs import PairTest, compute_distances, exclude_outliers, iter_pair_tests

LINKAGE = Key[float]("linkage", "The largest linkage of two communities that are not far apart.")
LINKED_PAIR = Key[float]("linked_pair", "Those components i and j, as i k + j.")
LINKAGE_MEASURE = "log ratio of expected to observed links between neighbours"
SIZE_MEASURE = "rows in the smaller cluster"
MIN_HIGH_DIMENSIONS = 11
MIN_CLUSTER_ROWS = 6
SEPARATED_DISTANCE = 4.0
MANY_COMMUNITIES = 5


@frozen(kw_only=True)
class Modular(Grouping):
    """A pair test, and a veto on communities whose merge would raise the graph's modularity.

    In embeddings and images every group has real subgroups, so significance alone sets no limit.
    """

    name = "modular"

    resolution: float = option(
        1 / 3, "Communities with more than this share of the expected links are one.", above=0
    )
    test: str = option("unimodal", "The grouping for EM fits in at most 10 dimensions.")

    @property
    def vetoes(self) -> bool:
        return True

    def check(self, procedure: Procedure) -> None:
        require_moments(self, procedure)

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if _uses_graph_tests(result.selected, len(result.model_columns)):
            text = (
                "Neighbouring clusters had to be distinct along a cross-validated discriminant, "
                f"and separate communities at a modularity resolution of {self.resolution:.2g}."
            )
        else:
            text = f"Neighbouring clusters had to be distinct by the {self.test} test."
        yield Statement("search", text)

    def __call__(self, step: Step, data: Dataset, ctx: Context) -> Groups:
        if not _uses_graph_tests(step, data.d):
            return self._build_test(ctx)(step, exclude_outliers(data), ctx)
        tests = list(self._iter_tests(step, data))
        if tests:
            is_separated = all(
                t.distance >= SEPARATED_DISTANCE and t.evidence.distinct for t in tests
            )
            ctx.keep(SEPARATION, "separated" if is_separated else "overlapping")
        return build_groups(step.n_components, (test.evidence for test in tests))

    def objection(self, step: Step, data: Dataset, ctx: Context) -> tuple[int, ...]:
        if not _uses_graph_tests(step, data.d):
            return self._build_test(ctx).objection(step, exclude_outliers(data), ctx)
        evidence = (test.evidence for test in self._iter_tests(step, data))
        return next((test.pair for test in evidence if not test.distinct), ())

    def _build_test(self, ctx: Context) -> Grouping:
        grouping: Grouping = ctx.part("grouping", self.test)
        return guard_part(grouping)

    def _iter_tests(self, step: Step, data: Dataset) -> Iterator[PairTest]:
        k = step.n_components
        if k == 1:
            return
        if (linkage := step.details.get(LINKAGE, 0.0)) > self.resolution:
            evidence = Evidence(
                pair=divmod(int(step.details[LINKED_PAIR]), k),
                value=-math.log(linkage),
                threshold=-math.log(self.resolution),
                measure=LINKAGE_MEASURE,
            )
            yield PairTest(evidence, 0.0)
        block = exclude_outliers(data).pilot
        labels = step.memberships(block).argmax(axis=1)
        counts = np.bincount(labels, minlength=k)
        if counts.min() >= MIN_CLUSTER_ROWS:
            has_many_communities = k >= MANY_COMMUNITIES and LINKAGE in step.details
            yield from iter_pair_tests(step.mixture, block, labels, has_many_communities)
            return
        smallest = int(counts.argmin())
        distances = compute_distances(step.mixture, data.n)[smallest]
        distances[smallest] = np.inf
        pair = smallest, int(distances.argmin())
        evidence = Evidence(
            pair=pair, value=int(counts.min()), threshold=MIN_CLUSTER_ROWS - 1, measure=SIZE_MEASURE
        )
        yield PairTest(evidence, 0.0)


def _uses_graph_tests(step: Step, d: int) -> bool:
    return d >= MIN_HIGH_DIMENSIONS or LINKAGE in step.details
