"""The design matrix of a formula. All that it learns from the training rows is numbers and text."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Table
from mixsel.plugin import option
from mixsel.toolkit.design_matrices import compute_whitening, iter_aliased_columns
from mixsel_plugins.regression.expressions import Factor, Interpreter, fold_name, parse_factor
from mixsel_plugins.regression.formula import ParsedFormula

MAX_COEFFICIENTS = 60
"""The sufficient statistics of a block grow with its square."""


@frozen(eq=False)
class Columns:
    """The columns that a formula reads, on some rows. A categorical column holds level indices."""

    values: Mapping[str, Array]
    levels: Mapping[str, tuple[str, ...]]

    @classmethod
    def from_table(cls, table: Table) -> "Columns":
        levels = {column.name: column.levels for column in table.schema if column.is_categorical}
        return cls({table.columns[0]: table.values[:, 0], **table.auxiliary}, levels)

    @property
    def row_count(self) -> int:
        return len(next(iter(self.values.values())))

    def resolve_name(self, name: str) -> str:
        matches = (key for key in self.values if fold_name(key) == fold_name(name))
        if (match := name if name in self.values else next(matches, None)) is None:
            raise MixselError(Note("reader.missing_columns", columns=[name], hint=""))
        return match

    def get_values(self, name: str) -> Array:
        return self.values[self.resolve_name(name)]

    def get_numbers(self, name: str) -> Array:
        if self.resolve_name(name) in self.levels:
            raise MixselError(Note("regression.not_numeric", column=name))
        return self.get_values(name)

    def take_rows(self, index: Array) -> "Columns":
        return evolve(self, values={name: values[index] for name, values in self.values.items()})


class Matrices(NamedTuple):
    """A formula's values on m rows. They are not finite where it is undefined."""

    predictors: Array
    """(m, p)."""
    offsets: Array
    names: list[str]


@frozen(kw_only=True)
class Design:
    """A formula bound to its training rows. The default has only an intercept."""

    response: str = option("", "The left side.")
    terms: tuple[tuple[str, ...], ...] = option(((),), "The factors of each term.")
    names: tuple[str, ...] = option(("Intercept",), "The name of each coefficient.")
    state: Mapping[str, tuple[float, ...]] = option({}, "Factor levels and other constants.")
    labels: Mapping[str, tuple[str, ...]] = option({}, "The labels of each factor's levels.")
    whitening: tuple[tuple[float, ...], ...] = option(((1.0,),), "Makes the columns orthonormal.")
    origin: tuple[float, ...] = option((0.0,), "Whitened coefficients are stored relative to it.")
    means: tuple[float, ...] = option((1.0,), "The means of the whitened columns.")
    time: str = option("", "The column of the random slope, and of the figure's x axis.")
    time_moments: tuple[float, ...] = option((0.0, 1.0), "Its mean and standard deviation.")
    time_range: tuple[float, ...] = option((0.0, 1.0), "Its approximate range, for the figure.")
    reference: Mapping[str, float] = option({}, "Each predictor's mean or mode; the time first.")
    min_variance: float = option(1e-300, "A component with a smaller variance has collapsed.")

    def __hash__(self) -> int:
        return hash((self.response, self.terms))

    @classmethod
    def from_formula(cls, formula: ParsedFormula, columns: Columns, rows: Array) -> "Design":
        """The design of complete `columns`. `rows` are their indices in the table, for errors."""
        design = cls(response=formula.response, terms=formula.terms, state={}, labels={})
        builder = _Builder(columns, dict(design.state), dict(design.labels))
        predictors, offsets, names = builder.build_matrices(formula.terms)
        responses = builder.evaluate_response(formula.response)
        named = [*zip(names, predictors.T, strict=True), ("offset", offsets)]
        for name, values in [*named, (formula.response.replace("`", ""), sum(responses))]:
            if len(invalid := np.flatnonzero(~np.isfinite(values))):
                fields = {"term": name, "count": len(invalid), "row": int(rows[invalid[0]]) + 1}
                raise MixselError(Note("regression.not_finite", **fields))
        if len(rows) <= len(names):
            raise MixselError(Note("regression.too_few_rows", count=len(rows), size=len(names)))
        for index, indices in iter_aliased_columns(predictors):
            if np.ptp(predictors[:, index]) == 0:
                raise MixselError(Note("regression.constant_term", term=names[index]))
            others = [names[other] for other in indices]
            raise MixselError(Note("regression.collinear_terms", term=names[index], others=others))
        whitening = compute_whitening(predictors, np.ones(len(rows)))
        return evolve(
            design,
            names=tuple(names),
            state=builder.state,
            labels=builder.labels,
            whitening=tuple(map(tuple, whitening.tolist())),
            origin=(0.0,) * len(names),
            means=tuple((predictors.mean(axis=0) @ whitening).tolist()),
        )

    def build_matrices(self, columns: Columns) -> Matrices:
        return _Builder(columns, dict(self.state), dict(self.labels)).build_matrices(self.terms)

    def evaluate_response(self, columns: Columns) -> list[Array]:
        """The response or, for `cbind`, the successes and the failures."""
        return _Builder(columns, dict(self.state), {}).evaluate_response(self.response)

    def list_columns(self) -> list[str]:
        return ParsedFormula(self.response, self.terms).list_predictor_columns()

    def restore_coefficients(self, coefficients: Array) -> Array:
        """A mixture's (k, p) parameters in the user's units."""
        return np.asarray((coefficients + self.origin) @ np.array(self.whitening).T)


@frozen(eq=False)
class _Builder:
    """Adds to `state` and `labels` whatever they lack."""

    columns: Columns
    state: dict[str, tuple[float, ...]]
    labels: dict[str, tuple[str, ...]]

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.columns.get_numbers, self.columns.row_count, self.state)

    @np.errstate(all="ignore")
    def evaluate_response(self, text: str) -> list[Array]:
        factor = parse_factor(text)
        if factor.column and not factor.function:
            return [self.columns.get_values(factor.column)]
        return [self.interpreter.evaluate_node(node) for node in factor.arguments]

    @np.errstate(all="ignore")
    def build_matrices(self, terms: tuple[tuple[str, ...], ...]) -> Matrices:
        """As in R, a factor loses its first level if the term without it is in the model."""
        ones = np.ones(self.columns.row_count)
        offsets = 0 * ones
        names: list[str] = []
        predictors = []
        spanned = set(map(frozenset, terms))
        for term in terms:
            factors = list(map(parse_factor, term))
            if [factor.function for factor in factors] == ["offset"]:
                offsets = offsets + self.interpreter.evaluate_node(factors[0].arguments[0])
                continue
            codings = [
                list(self._iter_columns(factor, frozenset(term) - {factor.text} in spanned))
                for factor in factors
            ]
            if len(term) == 1 and term[0] in self.labels:
                spanned.add(frozenset())
            if len(names) + prod(map(len, codings)) > MAX_COEFFICIENTS:
                raise _build_size_error(":".join(term))
            for combination in product(*codings):
                names.append(":".join(name for name, _ in combination) or "Intercept")
                predictors.append(prod((values for _, values in combination), start=ones))
        if not names:
            raise MixselError(Note("regression.no_terms"))
        return Matrices(np.column_stack(predictors), offsets, names)

    def _iter_columns(self, factor: Factor, drops_first: bool) -> Iterator[tuple[str, Array]]:
        name = factor.text.replace("`", "").replace(" ** ", "**")
        column = factor.column and self.columns.resolve_name(factor.column)
        if factor.function in ("offset", "cbind"):
            raise MixselError(Note("regression.misplaced_function", function=factor.function))
        if factor.function.endswith("poly"):
            for index, values in enumerate(self.interpreter.evaluate_polynomial(factor).T):
                yield f"{name}[{index + 1}]", values
        elif factor.function or column in self.columns.levels:
            yield from self._iter_indicators(factor, name, column, drops_first)
        else:
            yield name, self.interpreter.evaluate_node(factor.arguments[0])

    def _iter_indicators(
        self, factor: Factor, name: str, column: str | None, drops_first: bool
    ) -> Iterator[tuple[str, Array]]:
        """They are NaN for a level that the training rows lack."""
        if column:
            values = self.columns.values[column]
        else:
            values = self.interpreter.evaluate_node(factor.arguments[0])
        if factor.text not in self.state:
            distinct = np.unique(values).tolist()
            if len(distinct) < 2:
                raise MixselError(Note("regression.constant_term", term=name))
            if len(distinct) > MAX_COEFFICIENTS:
                raise _build_size_error(name)
            texts = self.columns.levels.get(column or "")
            self.state[factor.text] = tuple(distinct)
            self.labels[factor.text] = tuple(
                texts[int(code)] if texts else f"{code:.15g}" for code in distinct
            )
        codes = self.state[factor.text]
        is_known = np.isin(values, codes)
        for code, label in list(zip(codes, self.labels[factor.text], strict=True))[drops_first:]:
            yield f"{name}[{label}]", np.where(is_known, values == code, np.nan)


def _build_size_error(term: str) -> MixselError:
    fields = {"term": term.replace("`", ""), "limit": MAX_COEFFICIENTS}
    return MixselError(Note("regression.too_many_coefficients", **fields))
