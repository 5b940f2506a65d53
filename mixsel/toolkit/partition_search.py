"""Shared by searches over hard partitions: samples, scores, the range of k and when to stop."""

from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve

from mixsel.errors import FitError
from mixsel.model import Array, Dataset, Key, Note, Rule, Step
from mixsel.model.sampling import draw_priority_sample, hash_rows
from mixsel.numerics.partitions import partition_step
from mixsel.plugin import Context

USER_THRESHOLD = Key[float]("given", "1 if the user's threshold determined the partition.")

MIN_START_ROWS = 2000
START_ROWS_PER_CENTRE = 100
SUBSET_PILOT_ROWS = 5000


def draw_start_sample(data: Dataset, k: int | None, ctx: Context) -> tuple[Dataset, int]:
    """An initialiser's sample, and its k: by default twice the largest, with 3 rows a centre."""
    k = k or max(ctx.k[-1], min(2 * ctx.k[-1], data.n_distinct // 3))
    sample = data.sample(max(MIN_START_ROWS, START_ROWS_PER_CENTRE * k))
    if k > sample.n_distinct:
        raise FitError(Note("partition.too_few_rows", k=k))
    return sample, k


def select_rows(data: Dataset, members: Array) -> Dataset:
    """The `data.rows()` at `members`. For large data, the pilot is independent of row order."""
    block = data.rows().take(members)
    if data.n_distinct == len(data.pilot.rows):
        return data.holding(block)
    uniforms = (hash_rows(block.rows, data.seed) + 0.5) / 2.0**64
    sampled, weights = draw_priority_sample(uniforms, block.weights, SUBSET_PILOT_ROWS)
    pilot = evolve(block.take(sampled), weights=weights).take(uniforms[sampled].argsort())
    return evolve(data.holding(block), pilot=pilot)


def assign_rows(step: Step, data: Dataset) -> Array:
    """The component of each of `data.rows()` under `step.rule`."""
    assert step.rule is not None
    return data.map(step.rule.labels)


def score_partition(
    data: Dataset,
    ctx: Context,
    *,
    rule: Rule | None = None,
    labels: Array | None = None,
    details: Mapping[str, float] | None = None,
) -> Step:
    """The `partition_step` under the family of `ctx.families` that minimises the criterion."""
    steps = [partition_step(data, family, rule=rule, labels=labels) for family in ctx.families]
    best = steps[int(ctx.score(steps, data).argmin())] if len(steps) > 1 else steps[0]
    return evolve(best, details={**(details or {}), **best.details})


def get_allowed_k(ctx: Context) -> Sequence[int]:
    """Every k that may be selected, ascending."""
    return range(1, ctx.limit + 1) if ctx.open else ctx.k


def collect_path(steps: Iterable[Step], data: Dataset, ctx: Context) -> list[Step]:
    """Consume Steps of increasing k until `ctx.k` is covered and the score stops improving."""
    path = []
    best_score = float("inf")
    best_k = 0
    for step in steps:
        k = step.n_components
        if k > ctx.limit:
            break
        path.append(step)
        ctx.progress("Scoring each k", k, max(ctx.k[-1], k))
        if (score := ctx.score([step], data)[0]) < best_score:
            best_score = score
            best_k = k
        if k >= ctx.k[-1] and (not ctx.open or k >= 1.2 * best_k + 3):
            break
    return path


def explain_threshold(ctx: Context, user_threshold: float | None = None) -> Note:
    """What determined a threshold: the user, a fixed k, or the criterion."""
    if user_threshold is not None:
        return Note("partition.set_by_user")
    if len(ctx.k) == 1 and not ctx.open:
        return Note("partition.set_by_k")
    return Note("partition.set_by_criterion")
