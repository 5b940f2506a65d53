"""From a table to a formula's Design, and to a Block with one row for each subject."""

import numpy as np
from attrs import evolve

from mixsel.errors import MixselError, Note
from mixsel.model import Array, Block, Table
from mixsel.model.observations import Observations
from mixsel.toolkit.design_matrices import is_varying
from mixsel.toolkit.survey import has_sampling_weights
from mixsel_plugins.regression.design import Columns, Design
from mixsel_plugins.regression.expressions import parse_factor
from mixsel_plugins.regression.formula import ParsedFormula, parse_formula
from mixsel_plugins.regression.likelihood import PREDICTORS, RESPONSE, TRIALS

MIN_VARIANCE_RATIO = 1e-10
"""Of the pooled residual variance. A smaller one is rounding error in the cross-products."""


def fit_design(table: Table, text: str, response_family: str, subject: str, time: str) -> Design:
    """Raises MixselError if the formula cannot be estimated from `table`."""
    formula = parse_formula(text)
    columns = Columns.from_table(table)
    rows = _find_usable_rows(table, formula, subject)
    if len(rows) < 2:
        name = max(columns.values, key=lambda name: np.isnan(columns.values[name]).sum())
        raise MixselError(Note("regression.no_complete_rows", count=len(rows), column=name))
    columns = columns.take_rows(rows)
    levels = columns.levels.get(table.columns[0])
    if levels is not None and (response_family != "binomial" or len(levels) != 2):
        fields = {"column": table.columns[0], "count": len(levels)}
        raise MixselError(Note("regression.not_binary", **fields))
    design = Design.from_formula(formula, columns, rows)
    weights = table.weights
    if subject and weights is not None and is_varying(weights[rows], columns.get_values(subject)):
        raise MixselError(Note("regression.varying_weights", subject=subject))
    if time := _select_time(design, columns, subject, time):
        times = columns.get_numbers(time)
        moments = float(times.mean()), float(times.std() or 1)
        design = evolve(design, time=columns.resolve_name(time), time_moments=moments)
    design = _add_reference(design, columns)
    values = _stack_values(design, columns, response_family, rows)
    if weights is None or has_sampling_weights(table):
        _check_leverages(design, values, rows)
    return _add_origin(design, values, response_family)


def _check_leverages(design: Design, values: Array, rows: Array) -> None:
    """A coefficient that one row determines is unidentified in a mixture, and discloses the row."""
    predictors = values[:, PREDICTORS:]
    leverages = (predictors**2).sum(axis=1) / len(values)
    for index in np.flatnonzero((leverages > 1 - 1e-9) & (values[:, TRIALS] == 1))[:1]:
        whitening = np.array(design.whitening)
        loadings = np.abs(whitening @ predictors[index]) / np.linalg.norm(whitening, axis=1)
        fields = {"term": design.names[loadings.argmax()], "row": int(rows[index]) + 1}
        raise MixselError(Note("regression.single_row_term", **fields))


def _add_reference(design: Design, columns: Columns) -> Design:
    """The time's range is trimmed and rounded, so that it discloses no row."""
    categorical = [parse_factor(text).list_columns() for text in design.labels]
    modal = {columns.resolve_name(name) for names in categorical for name in names}
    reference = {}
    for name in map(columns.resolve_name, filter(None, [design.time, *design.list_columns()])):
        values = columns.values[name]
        distinct, counts = np.unique(values, return_counts=True)
        reference[name] = float(distinct[counts.argmax()] if name in modal else values.mean())
    if not design.time:
        return evolve(design, reference=reference)
    digits = 1 - int(np.floor(np.log10(design.time_moments[1])))
    limits = np.quantile(columns.values[design.time], [0.01, 0.99]).round(digits)
    return evolve(design, reference=reference, time_range=tuple(limits.tolist()))


def _add_origin(design: Design, values: Array, response_family: str) -> Design:
    """The origin is the least-squares fit on the link scale, so that sums do not cancel."""
    y, trials, offsets = values.T[:3]
    name = design.response.replace("`", "")
    if np.ptp(y) == 0 and np.ptp(trials) == 0:
        raise MixselError(Note("regression.constant_response", response=name))
    linear = y
    if response_family != "gaussian":
        linear = np.log((y + 0.5) / (1 if response_family == "poisson" else trials - y + 0.5))
    predictors = values[:, PREDICTORS:]
    origin = (linear - offsets) @ predictors / len(y)
    origin += (linear - offsets - predictors @ origin) @ predictors / len(y)
    variance = float(np.mean((linear - offsets - predictors @ origin) ** 2))
    if response_family == "gaussian" and variance <= (1e-13 * np.abs(y).max()) ** 2:
        raise MixselError(Note("regression.exact_fit", response=name))
    grid_variance = min(np.diff(np.unique(y)).min(initial=np.inf) ** 2 / 48, variance / 10)
    min_variance = float(max(grid_variance, MIN_VARIANCE_RATIO * variance))
    return evolve(design, origin=tuple(origin.tolist()), min_variance=min_variance)


def _select_time(design: Design, columns: Columns, subject: str, time: str) -> str:
    """`time`, or else the first numeric predictor, preferring one that varies within subjects."""
    factors = [parse_factor(text) for term in design.terms for text in term]
    offsets = {name for f in factors if f.function == "offset" for name in f.list_columns()}
    names = [n for n in design.list_columns() if columns.resolve_name(n) not in columns.levels]
    names.sort(key=offsets.__contains__)
    if subject:
        codes = columns.get_values(subject)
        names.sort(key=lambda name: not is_varying(columns.get_values(name), codes))
    return time or next(iter(names), "")


def _list_columns(formula: ParsedFormula, subject: str) -> list[str]:
    names = [*formula.list_response_columns(), *formula.list_predictor_columns(), subject]
    return list(filter(None, names))


def _find_usable_rows(table: Table, formula: ParsedFormula, subject: str) -> Array:
    columns = Columns.from_table(table)
    is_usable = np.ones(columns.row_count, bool) if table.weights is None else table.weights > 0
    for name in _list_columns(formula, subject):
        is_usable &= ~np.isnan(columns.get_values(name))
    return np.flatnonzero(is_usable)


def _stack_values(design: Design, columns: Columns, response_family: str, rows: Array) -> Array:
    """The `Observations.values` of complete rows."""
    predictors, offsets, _ = design.build_matrices(columns)
    y, *failures = design.evaluate_response(columns)
    if failures and response_family != "binomial":
        raise MixselError(Note("regression.misplaced_function", function="cbind"))
    trials = y + failures[0] if failures else np.ones(len(y))
    if response_family != "gaussian":
        is_invalid = (y < 0) | (y % 1 > 0)
        if response_family == "binomial":
            is_invalid |= (y > trials) | (trials % 1 > 0)
        for index in np.flatnonzero(is_invalid)[:1]:
            fields = {"response": design.response.replace("`", ""), "row": int(rows[index]) + 1}
            if response_family == "poisson":
                raise MixselError(Note("regression.invalid_poisson", **fields))
            raise MixselError(Note("regression.invalid_binomial", **fields))
    mean, deviation = design.time_moments
    times = (columns.get_numbers(design.time) - mean) / deviation if design.time else 0 * trials
    with np.errstate(invalid="ignore"):
        whitened = predictors @ np.array(design.whitening)
        return np.column_stack([y, trials, offsets + whitened @ design.origin, times, whitened])


def build_block(
    table: Table, design: Design, response_family: str, subject: str
) -> tuple[Block, Array]:
    """Subjects are ordered by their mean response, so that the input's order has no effect."""
    formula = ParsedFormula(design.response, design.terms)
    columns = Columns.from_table(table)
    rows = _find_usable_rows(table, formula, subject)
    values = _stack_values(design, columns.take_rows(rows), response_family, rows)
    is_finite = np.isfinite(values).all(axis=1)
    rows = rows[is_finite]
    values = values[is_finite]
    codes = columns.get_values(subject)[rows] if subject else rows
    indices = np.unique(codes, return_inverse=True)[1]
    counts = np.bincount(indices)
    responses = values[:, RESPONSE] / values[:, TRIALS].clip(1)
    means = np.bincount(indices, responses) / counts
    order = np.lexsort((np.bincount(indices, values[:, -1]), means))
    indices = np.argsort(order)[indices]
    positions = np.full(columns.row_count, -1)
    positions[rows] = indices
    observations = Observations(values[np.argsort(indices, kind="stable")], counts[order])

    def collapse_column(column: Array) -> Array:
        collapsed = np.full(len(counts), np.nan)
        is_observed = (positions >= 0) & ~np.isnan(column)
        collapsed[positions[is_observed]] = column[is_observed]
        return collapsed

    formula_names = set(map(columns.resolve_name, _list_columns(formula, subject)))
    prior_names = {c.name for c in table.schema if c.role in ("covariate", "known label")}
    for name in sorted(prior_names - formula_names) if subject else ():
        if is_varying(table.auxiliary[name][rows], codes):
            raise MixselError(Note("regression.varying_column", column=name, subject=subject))
    weights = None if table.weights is None else collapse_column(table.weights)
    auxiliary = {name: collapse_column(column) for name, column in table.auxiliary.items()}
    block = Block.of(means[order, None], weights)
    return evolve(block, auxiliary=auxiliary, observations=observations), positions
