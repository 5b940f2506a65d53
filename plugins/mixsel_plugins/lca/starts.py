"""A random start that needs no distance between rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from attrs import frozen

from mixsel.model import Array, Block, Dataset, Mixture, normalise_log_joint
from mixsel.model.keys import BEST_START_COUNT, START_COUNT
from mixsel.plugin import Context, Family, Initialiser, Statement, guard_part


@frozen
class RandomClasses(Initialiser):
    """Soft memberships that are a random function of each row's values."""

    name = "random-classes"
    handles_missing = True

    def __call__(self, data: Dataset, family: Family, k: int | None, ctx: Context) -> Mixture:
        frequencies = ctx.rng.standard_normal((data.d, k or ctx.k[-1])) / np.sqrt(data.d)
        assign = partial(_assign_rows, frequencies, ctx.rng.uniform(0, 7, frequencies.shape[1]))
        return guard_part(family).from_responsibilities(data, assign)

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        details = result.selected.details
        if details.get(START_COUNT, 0) > 1 and BEST_START_COUNT in details:
            yield Statement(
                "search",
                f"Each model was fitted by EM from {details[START_COUNT]:.0f} random starts, of "
                f"which the best were run to convergence; {details[BEST_START_COUNT]:.0f} reached "
                "the selected model's maximum.",
            )


def _assign_rows(frequencies: Array, phases: Array, block: Block) -> Array:
    return normalise_log_joint(2 * np.sin(np.nan_to_num(block.rows) @ frequencies + phases))[0]
