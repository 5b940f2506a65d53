"""The bootstrap of a result, in chunks whose outcome does not depend on the number of workers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from attrs import evolve

from mixsel.analysis import ratio, resampling
from mixsel.analysis.resampling import Replicate
from mixsel.analysis.sampling_units import SamplingUnits
from mixsel.config.arguments import validate_integer
from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note
from mixsel.execution.processes import map_seeds
from mixsel.execution.threads import use_threads
from mixsel.model.json_values import to_json_value
from mixsel.model.keys import BOOTSTRAP
from mixsel.plugin import Progress

T = TypeVar("T")
C = TypeVar("C", bound=Clustering)

Job = Callable[[int, np.random.Generator], T]
"""Computes a chunk, from its number of replicates and its random generator."""

MIN_REPLICATES = 19
"""With fewer replicates no p-value can be as low as 0.05."""
MAX_REPLICATES = 100_000
MAX_SEARCHES = 50
"""Resamples that are searched from fresh starts, for a mean Jaccard index to within about 0.03."""
MIN_SEARCHES = 20
"""The searches stop after this many if every cluster is stable in all of them."""
MAX_CHUNK_REPLICATES = 100
MAX_CHUNK_ROWS = 2**15
"""Summed over the replicates of a chunk, which has at least one."""


def validate_replicate_count(replicate_count: Any) -> int:
    return validate_integer(replicate_count, "bootstrap", MIN_REPLICATES, MAX_REPLICATES)


def add_bootstrap(
    result: C,
    replicate_count: int,
    test: bool,
    threads: int | None,
    progress: Progress | None,
    scheduler: Any,
) -> C:
    """`result` with `extras[BOOTSTRAP]`, as JSON values that are determined by its seed."""
    if result.source and not result.source.in_memory:
        raise MixselError(Note("bootstrap.streamed", hint=Note("hint.no_stream")))
    if result.dataset is None or result.recipe is None:
        raise MixselError(Note("bootstrap.no_rows"))
    units = SamplingUnits.from_dataset(result.dataset, result.rows())
    replicate_count = validate_replicate_count(replicate_count)
    data = result.dataset.holding(result.dataset.rows())
    with use_threads(threads):
        reference = resampling.Reference.from_selection(result, data, result.recipe)
        comparisons = ratio.build_comparisons(result, data) if test else []

    chunk_size = max(1, min(MAX_CHUNK_ROWS // len(units), MAX_CHUNK_REPLICATES))

    def run_jobs(task: Note, jobs: Sequence[Job[T]], stream: int, total: int) -> list[T]:
        size = min(chunk_size, max(total // 8, 1))
        sizes = [min(size, total - offset) for offset in range(0, total, size)]
        chunks = [(j, i, count) for j in range(len(jobs)) for i, count in enumerate(sizes)]
        fn = partial(_run_chunk, jobs, (result.seed, stream))
        return map_seeds(fn, chunks, task, workers=threads, progress=progress, scheduler=scheduler)

    def run_refits(task: Note, use_search: bool, stream: int, total: int) -> list[Replicate]:
        refit = partial(resampling.refit_resamples, reference, use_search, data, units)
        return list(chain.from_iterable(run_jobs(task, [refit], stream, total)))

    task = Note("bootstrap.resampling_progress")
    replicates = searches = run_refits(task, not reference.is_maximum, 1, replicate_count)
    if reference.is_maximum:
        task = Note("bootstrap.searching_progress")
        searches = run_refits(task, True, 3, min(replicate_count, MIN_SEARCHES))
        remaining = min(replicate_count, MAX_SEARCHES) - MIN_SEARCHES
        if remaining > 0 and not resampling.is_stable(searches):
            searches += run_refits(task, True, 4, remaining)
    tests = []
    if comparisons:
        jobs = [partial(ratio.simulate_statistics, null, data, units) for null, _ in comparisons]
        task = Note("bootstrap.testing_progress")
        statistics = np.concatenate(run_jobs(task, jobs, 2, replicate_count))
        tests = list(map(ratio.summarise_test, comparisons, statistics.reshape(len(jobs), -1)))
    bootstrap = {"replicates": replicate_count, "family": result.family, "tests": tests}
    bootstrap |= resampling.summarise_replicates(reference.estimates, replicates)
    if len(replicates) > 1:
        bootstrap |= resampling.summarise_stability(searches, result.n_clusters)
    return evolve(result, extras={**result.extras, BOOTSTRAP: to_json_value(bootstrap)})


def _run_chunk(jobs: Sequence[Job[T]], seed: tuple[int, int], chunk: tuple[int, int, int]) -> T:
    job_index, chunk_index, count = chunk
    return jobs[job_index](count, np.random.default_rng([*seed, job_index, chunk_index]))
