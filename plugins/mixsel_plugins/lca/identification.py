"""Whether a latent class model is identified, and which estimates are on the boundary."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from attrs import frozen

from mixsel.errors import Note
from mixsel.model import Block, Dataset, Mixture, Preparation, Step
from mixsel.plugin import Context, Pilot, Preprocessed, Preprocessor
from mixsel.toolkit.cells import BOUNDARY_PROBABILITY, CellLayout
from mixsel.toolkit.information import Differentiable, differentiate_mixture

MAX_RANK_PARAMETERS = 500
"""A larger model is checked by its degrees of freedom alone."""
PATTERNS_PER_PARAMETER = 20


@frozen
class Identification(Preprocessor):
    """Notes a selected latent class model that is not identified or has boundary estimates."""

    name = "identification"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        return Preprocessed(preparation)

    def revise_path(self, path: Sequence[Step], data: Dataset, ctx: Context) -> Sequence[Step]:
        step = ctx.best(path, data)
        if step and has_item_model(step.mixture, data.preparation):
            for note in iter_estimate_notes(step.mixture, data.preparation):
                ctx.note(note)
        return path


def has_item_model(mixture: Mixture, preparation: Preparation) -> bool:
    """Whether the only class parameter is `probabilities`, with one for each level of each item."""
    level_counts = [len(column.levels) for column in preparation.schema]
    names = mixture.parameters.keys() - mixture.prior_parameters.keys()
    is_categorical = names == {"probabilities"} and all(level_counts)
    return is_categorical and mixture["probabilities"].shape[1:] == (sum(level_counts),)


def count_patterns(preparation: Preparation) -> int:
    """The number of possible response patterns."""
    return math.prod(len(column.levels) for column in preparation.schema)


def iter_estimate_notes(mixture: Mixture, preparation: Preparation) -> Iterator[Note]:
    layout = CellLayout.from_schema(preparation.schema)
    parameter_count = mixture.family.n_parameters(mixture.k, len(preparation.columns))
    rank = compute_rank(mixture, preparation, parameter_count)
    # Covariates can identify a model that its items alone do not.
    if rank < parameter_count and not mixture.prior_parameters:
        yield Note(
            "lca.selected_not_identified", k=mixture.k, parameter_count=parameter_count, rank=rank
        )
    counts = layout.sum_by_item((mixture["probabilities"] < BOUNDARY_PROBABILITY).sum(axis=0))
    if counts.any():
        columns = [preparation.columns[j] for j in np.flatnonzero(counts)]
        yield Note("lca.selected_boundary", count=int(counts.sum()), columns=columns)


def compute_rank(mixture: Mixture, preparation: Preparation, parameter_count: int) -> int:
    """The rank of the Jacobian of the pattern probabilities, at a random point (Goodman 1974).

    With 2 ceil(log2 k) + 1 items it is full (Allman, Matias & Rhodes 2009).
    """
    family = mixture.family
    layout = CellLayout.from_schema(preparation.schema)
    k = mixture.k
    has_enough_items = (layout.level_counts > 1).sum() > 2 * math.ceil(math.log2(k))
    is_large = parameter_count > MAX_RANK_PARAMETERS
    if has_enough_items or is_large or not isinstance(family, Differentiable):
        return min(parameter_count, count_patterns(preparation) - 1)
    rng = np.random.default_rng(0)
    probabilities = layout.normalise_cells(rng.uniform(0.1, 1, (k, layout.cell_count)))
    generic = Mixture(family, np.full(k, 1 / k), {"probabilities": probabilities})
    shape = PATTERNS_PER_PARAMETER * parameter_count, len(layout.level_counts)
    patterns = Block.of(np.unique(rng.integers(layout.level_counts, size=shape), axis=0))
    scores = differentiate_mixture(family.differentiate_components, generic, patterns)[0]
    return int(np.linalg.matrix_rank(scores))
