"""The tables that relate the clusters to covariates, outcomes and a survey design."""

from typing import Any, NamedTuple

import numpy as np

from mixsel.engine.clustering import Clustering
from mixsel.errors import MixselError, Note
from mixsel.model.keys import STRUCTURAL_MODEL, TAKEN_FROM
from mixsel.report.document import Inline, Span
from mixsel.report.formatting import make_number_formatter
from mixsel.report.sheet import Sheet, format_values


class _Layout(NamedTuple):
    title: str
    option: str
    keys: tuple[str, ...]
    values: tuple[str, ...]
    note: str = ""


_ESTIMATES = "estimate", "standard_error"
_TESTS = "statistic", "df", "p_value"
_LAYOUTS = {
    "covariate_effects": _Layout(
        "covariate effects", "--covariates", ("cluster", "term"), (*_ESTIMATES, "p_value"),
        "Log odds against the first cluster.",
    ),
    "covariate_tests": _Layout("tests of covariates", "--covariates", ("covariate",), _TESTS),
    "outcome_means": _Layout("outcome means", "--outcomes", ("outcome", "cluster"), _ESTIMATES),
    "outcome_tests": _Layout(
        "tests of outcomes", "--outcomes", ("outcome", "cluster", "other"), _TESTS,
        "A row with no pair of clusters tests all of them.",
    ),
    "parameter_errors": _Layout(
        "design-based standard errors", "--sampling-weights, --strata or --psu",
        ("parameter", "label", "cluster"), _ESTIMATES,
    ),
    "known_classes": _Layout("known classes", "--known", ("cluster",), ("label", "labelled_rows")),
}  # fmt: skip


def format_p_value(p_value: float | None) -> str:
    """Three decimals, or `<0.001`."""
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_estimates(estimates: Any, errors: Any = None) -> list[Inline]:
    """Each as "estimate (standard error)", to the second digit of the median error.

    Either may be None or NaN.
    """
    values = np.array(estimates, dtype=np.float64)
    errors = np.broadcast_to(np.array(errors, dtype=np.float64), values.shape)
    magnitude = float(np.nanmax(np.abs(values), initial=0))
    known_errors = errors[errors > 1e-9 * magnitude]
    precision = float(np.median(known_errors)) if len(known_errors) else magnitude / 10
    format_number = make_number_formatter(precision, magnitude)
    return [
        (
            "" if np.isnan(value) else format_number(value),
            "" if np.isnan(error) else Span(f" ({format_number(error)})", "dim"),
        )
        for value, error in zip(values, errors, strict=True)
    ]


def build_structural_table(result: Clustering, name: str) -> Sheet:
    """The analysis's records under `name`. Raises MixselError if it has none."""
    layout = _LAYOUTS[name]
    analysis = result.get_analysis(STRUCTURAL_MODEL)
    if analysis is None and result.dataset is None and TAKEN_FROM in result.extras:
        raise MixselError(Note("structural.not_saved", table=layout.title))
    if analysis is None or name not in analysis:
        raise MixselError(
            Note("structural.not_requested", table=layout.title, option=layout.option)
        )
    columns = {key: [row[key] for row in analysis[name]] for key in (*layout.keys, *layout.values)}
    for key in columns.keys() & {"cluster", "other"}:
        columns[key] = [None if j is None else result.naming.get_label(j) for j in columns[key]]
    texts = {
        key: format_values(columns[key], ".4g") for key in columns.keys() & {*_ESTIMATES, *_TESTS}
    }
    if "p_value" in columns:
        texts["p_value"] = list(map(format_p_value, columns["p_value"]))
    return Sheet(
        title=layout.title.capitalize(),
        note=layout.note,
        columns=columns,
        texts=texts,
        keys=len(layout.keys),
    )
