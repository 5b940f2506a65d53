"""The optional capability of a family that models a response given predictors."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from mixsel.model.arrays import Array
from mixsel.model.block import Block
from mixsel.model.mixture import Family, Mixture
from mixsel.model.part import parts_in
from mixsel.model.table import Table


class FormulaFamily(Family, Protocol):
    """A family that builds its own Block from a table, with one row for each subject.

    So blocks, samples and resamples never split a subject, and sizes and criteria count subjects.
    Without a `subject`, each input row is one. The keywords of `select` set the three options.
    """

    @property
    def formula(self) -> str:
        """Such as "y ~ x". If it is empty, the family reads `Block.rows` as any other does."""

    @property
    def response_family(self) -> str:
        """The distribution of the response."""

    @property
    def subject(self) -> str:
        """The column whose equal values share one component, or ""."""

    @property
    def term_count(self) -> int:
        """The number of coefficients of a component."""

    def get_reader_settings(self) -> Mapping[str, Any]:
        """The `columns`, `roles` and `types` with which to read the formula's columns."""

    def bind_table(self, table: Table) -> "FormulaFamily":
        """The family with all that it learns from the training rows, such as factor levels."""

    def build_block(self, table: Table) -> tuple[Block, Array]:
        """The Block, with `observations`, and each input row's index in it; -1 if unusable."""

    def draw_responses(self, mixture: Mixture, block: Block, rng: np.random.Generator) -> Block:
        """`block` with responses drawn from `mixture`, at the same predictors."""

    def displace_components(self, mixture: Mixture, block: Block, noise: Array) -> Mixture:
        """`mixture` with its curves moved by `noise` (k, terms) residual standard deviations."""

    def draw_clusters(self, result: Any, ax: Any, jitter_seed: int | None) -> Any:
        """Draw the figure `clusters` on matplotlib axes, and return them. A seed displaces rows."""


def find_formula_family(family: Family) -> FormulaFamily | None:
    """`family`, or the one that it wraps, if that has a formula."""
    parts: Any = parts_in(family)
    return next(
        (part for part in parts if FormulaFamily in type(part).__mro__ and part.formula), None
    )
