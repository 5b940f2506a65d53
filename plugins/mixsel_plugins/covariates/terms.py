"""Covariates and outcomes as numeric terms, and the design matrix of the covariates."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Table
from mixsel.plugin import option
from mixsel.toolkit.design_matrices import iter_aliased_columns

INTERCEPT = "Intercept"
MAX_LEVELS = 60
MIN_REFERENCE_SIZE = 5
"""A smaller reference level is absent from some cluster, so that every log odds diverges."""


@frozen(kw_only=True)
class Term:
    """A numeric column, or the 0/1 indicator of one level of a categorical column."""

    column: str = option("", "The column's name.")
    level: str = option("", "The level's label; empty for a numeric column.")
    code: int = option(0, "The level's index among the column's levels.")
    reference: str = option("", "The level that it is compared with.")

    @property
    def label(self) -> str:
        return f"{self.column}[{self.level}]" if self.level else self.column

    def evaluate_rows(self, auxiliary: Mapping[str, Array]) -> Array:
        """(n,), NaN where the column is missing."""
        values = auxiliary[self.column]
        return np.where(np.isnan(values), np.nan, values == self.code) if self.level else values


def get_levels(table: Table, name: str) -> tuple[str, ...]:
    """The levels of an auxiliary column; none if it is numeric."""
    if name not in table.auxiliary:
        raise MixselError(Note("covariates.column_not_read", column=name))
    levels = next(column.levels for column in table.schema if column.name == name)
    check_level_count(name, levels, table.values.shape[0] if table.weights is None else np.inf)
    return levels


def check_level_count(name: str, levels: Sequence[str], observation_count: float) -> None:
    """Refuse a column such as an identifier, whose levels would be published as terms."""
    if len(levels) > min(MAX_LEVELS, max(observation_count / 2, 2)):
        raise MixselError(Note("covariates.too_many_levels", column=name, count=len(levels)))


def build_design(terms: Sequence[Term], auxiliary: Mapping[str, Array], row_count: int) -> Array:
    """(row_count, 1 + terms), with the intercept first."""
    return np.column_stack([np.ones(row_count), *(term.evaluate_rows(auxiliary) for term in terms)])


def select_terms(
    levels: Mapping[str, Sequence[str]], auxiliary: Mapping[str, Array], weights: Array
) -> tuple[list[Term], list[Note]]:
    """The estimable terms of the covariates in `levels`, and a note on each of the others.

    `auxiliary` holds rows with no missing covariate. The reference is the first level whose
    `weights` sum to `MIN_REFERENCE_SIZE`.
    """
    terms = list(_iter_terms(levels, auxiliary, weights))
    design = build_design(terms, auxiliary, len(auxiliary[terms[0].column]))
    notes = {}
    for index, indices in iter_aliased_columns(design):
        term = terms[index - 1]
        if others := [terms[other - 1].label for other in indices if other]:
            notes[term] = Note("covariates.collinear", term=term.label, others=others)
        else:
            notes[term] = Note("covariates.constant", column=term.column)
    return [term for term in terms if term not in notes], list(notes.values())


def _iter_terms(
    levels: Mapping[str, Sequence[str]], auxiliary: Mapping[str, Array], weights: Array
) -> Iterator[Term]:
    for name, labels in levels.items():
        sizes = np.bincount(auxiliary[name].astype(np.intp), weights) if labels else np.zeros(0)
        codes = np.flatnonzero(sizes).tolist()
        codes.sort(key=lambda code: bool(sizes[code] < MIN_REFERENCE_SIZE))
        if len(codes) < 2:
            yield Term(column=name)
        for code in codes[1:]:
            yield Term(column=name, level=labels[code], code=code, reference=labels[codes[0]])
