"""The leader algorithm (Hartigan 1975), whose result depends on the order of the rows."""

import math
from collections.abc import Iterator

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError
from mixsel.model import Array, Block, Dataset, Key, Note, Step
from mixsel.plugin import Context, Distance, Search, option
from mixsel.toolkit.distances import Metric, compute_centres
from mixsel.toolkit.partition_search import (
    USER_THRESHOLD,
    collect_path,
    explain_threshold,
    get_allowed_k,
    score_partition,
)

THRESHOLD = Key[float]("threshold", "A threshold at which the leader algorithm gives this Step.")

THRESHOLD_DECAY = 0.98
"""The next trial threshold, as a fraction of the smallest one that gives the current partition."""


@frozen(eq=False)
class LeaderPartition:
    """The result of one pass, which is the same for any threshold in [low, high)."""

    leaders: list[int]
    labels: Array
    total_distance: float
    """The weighted sum of the distances from rows to their leaders."""
    low: float
    high: float


@frozen(kw_only=True)
class Leader(Search):
    """In input order, a row joins the nearest leader within a threshold, or becomes a leader."""

    name = "leader"
    needs_rows = True

    distance: Distance = option("euclidean", "The distance between two rows.")
    threshold: float | None = option(
        None, "The maximum distance from a row to its leader. Default: by the criterion.", above=0
    )

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        metric = Metric.from_data(self.distance, data)
        order = _get_input_order(data)
        inverse_order = order.argsort()
        block = data.rows().take(order)

        def build_step(partition: LeaderPartition) -> Step:
            high = min(partition.high, 1.1 * partition.low or partition.high)
            details: dict[str, float] = {THRESHOLD: float(partition.low + high) / 2}
            if self.threshold is not None:
                details = {THRESHOLD: self.threshold, USER_THRESHOLD: 1}
            # The rule is saved, so it holds the clusters' centres and not their leaders' rows.
            k = len(partition.leaders)
            rule = metric.build_rule(compute_centres(self.distance, block, partition.labels, k))
            labels = partition.labels[inverse_order]
            return score_partition(data, ctx, rule=rule, labels=labels, details=details)

        units = metric.units
        if self.threshold is None:
            path = collect_path(map(build_step, _scan_thresholds(block, metric, ctx)), data, ctx)
            best = ctx.best(path, data)
        elif partition := _run_pass(block, metric, self.threshold, ctx.limit):
            best = build_step(partition)
            path = [best]
        else:
            raise MixselError(
                Note(
                    "adaptive.threshold_too_small",
                    threshold=self.threshold,
                    units=units,
                    limit=ctx.limit,
                )
            )
        if best:
            value = best.details[THRESHOLD]
            reason = explain_threshold(ctx, self.threshold)
            ctx.note(Note("adaptive.leader_threshold", threshold=value, units=units, reason=reason))
        return iter(path)


def _run_pass(block: Block, metric: Metric, threshold: float, max_k: int) -> LeaderPartition | None:
    """Assign each row to the nearest preceding leader, or make it one beyond `threshold`.

    Returns None if that gives more than `max_k` leaders.
    """
    rows = block.rows
    leaders = [0]
    high = math.inf
    min_distances = np.full(len(rows), np.inf)
    labels = np.zeros(len(rows), np.intp)
    while len(leaders) <= max_k:
        leader = leaders[-1]
        distances = metric(rows[leader:], rows[leader : leader + 1])[:, 0]
        remaining = min_distances[leader:]
        np.putmask(labels[leader:], distances < remaining, len(leaders) - 1)
        np.minimum(remaining, distances, out=remaining)
        remaining[0] = 0.0
        if not (offset := int((remaining > threshold).argmax())):
            total = block.weights @ min_distances
            return LeaderPartition(leaders, labels, total, min_distances.max(), high)
        leaders.append(leader + offset)
        high = min(high, remaining[offset])
    return None


def _get_input_order(data: Dataset) -> Array:
    """The indices into `data.rows()`, in order of first occurrence in the input."""
    if data.positions is None:
        return np.arange(data.n_distinct)
    positions = data.positions[data.positions >= 0]
    if len(positions) == data.n_distinct:
        return np.asarray(positions)
    return np.asarray(np.unique(positions, return_index=True)[1].argsort())


def _scan_thresholds(block: Block, metric: Metric, ctx: Context) -> Iterator[LeaderPartition]:
    """For each k that a decreasing threshold gives, the partition of minimum total distance.

    k is not monotonic in the threshold, so a partition is buffered until k is well beyond it.
    """
    pending: dict[int, LeaderPartition] = {}
    max_k = 2 * ctx.limit + 2
    finished_k = 0
    current = _run_pass(block, metric, math.inf, max_k)
    while current and finished_k < ctx.limit:
        k = len(current.leaders)
        is_best = k not in pending or current.total_distance < pending[k].total_distance
        if is_best and k > finished_k and k in get_allowed_k(ctx):
            pending[k] = current
        finished_k = max(finished_k, int(k / 1.1) - 2)
        yield from (pending.pop(j) for j in sorted(pending) if j <= finished_k)
        if (low := current.low) == 0:
            break
        current = _run_pass(block, metric, low * THRESHOLD_DECAY, max_k)
        skipped = range(k + 1, len(current.leaders) if current else max_k)
        if not ctx.open and any(j in ctx.k and j not in pending for j in skipped):
            current = _run_pass(block, metric, math.nextafter(low, 0), max_k)
    yield from (pending[j] for j in sorted(pending))
