"""The table of coefficients, and the blocks around it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from mixsel.messages import join_names
from mixsel.report.document import (
    Block,
    Figure,
    Heading,
    Inline,
    Paragraph,
    Table,
    format_cluster_label,
)
from mixsel.report.formatting import format_amount, format_percent
from mixsel.report.plots.figures import build_figure
from mixsel.report.structural_tables import format_estimates
from mixsel_plugins.regression.errors import CoefficientErrors
from mixsel_plugins.regression.family import Regression
from mixsel_plugins.regression.figure import describe_curves

MAX_CORRELATION = 0.999
_SCALES = {"gaussian": "", "poisson": " on the log scale", "binomial": " on the log-odds scale"}


def iter_blocks(result: Any, family: Regression, detailed: bool) -> Iterator[Block]:
    analysis = result.get_analysis(CoefficientErrors.name) or {}
    response = family.design.response.replace("`", "")
    if levels := result.data.preparation.schema[0].levels:
        response += f" = {levels[-1]}"
    clusters = range(result.n_clusters)
    rows = [*_iter_size_rows(result, family, analysis), *_iter_parameter_rows(result, analysis)]
    note = f"Coefficients for {response}{_SCALES[family.response_family]}"
    note += ", with standard errors in parentheses." if analysis else "."
    if analysis.get("is_design_based"):
        note += " They are design-based."
    elif analysis and result.data.design_effect != 1:
        note += " They are model-based, at the effective sample size."
    if family.effect_count and family.variances == "equal" and result.n_clusters > 1:
        note += " The clusters share their variances."
    if family.effect_count > 1:
        note += f" The random intercept is at {family.design.time} = 0."
        if (np.abs(_compute_correlations(result.parameters)) > MAX_CORRELATION).any():
            note += " A correlation of ±1 is a boundary estimate: one random effect would suffice."
    yield Heading("Clusters", family.formula)
    yield Table(["", *(format_cluster_label(j, result.naming) for j in clusters)], rows, note=note)
    for cluster, terms in enumerate(analysis.get("separated_terms", ())):
        if terms:
            name = result.naming.format_name(cluster, "cluster")
            yield Paragraph(
                f"In {name}, {join_names(terms, 6)} cannot be estimated, because of perfect "
                "separation or too few rows.",
                "warning",
            )
    title = "Trajectories" if family.subject else "Regressions"
    draw_figure = partial(build_figure, result, "clusters")
    yield Figure(title, draw_matplotlib=draw_figure, caption=describe_curves(result, family))
    if detailed and len(result.path) > 1:
        draw_figure = partial(build_figure, result, "criteria")
        caption = "Criteria by the number of components"
        yield Figure("Criteria", draw_matplotlib=draw_figure, caption=caption)


def _iter_size_rows(
    result: Any, family: Regression, analysis: Mapping[str, Any]
) -> Iterator[list[Inline]]:
    sizes = result.partition.sizes
    label = "Weight" if result.is_weighted else "Subjects" if family.subject else "Rows"
    yield [label, *(f"{format_amount(n)} ({format_percent(n / sum(sizes))})" for n in sizes)]
    if analysis and label != "Rows":
        yield ["Rows", *map(format_amount, analysis["row_counts"])]


def _iter_parameter_rows(result: Any, analysis: Mapping[str, Any]) -> Iterator[list[Inline]]:
    parameters = result.parameters
    coefficients = parameters["coefficients"]
    errors = np.array(analysis.get("standard_errors", np.nan * coefficients), dtype=np.float64)
    for term, values, term_errors in zip(
        parameters["terms"], coefficients.T, errors.T, strict=True
    ):
        yield [term, *format_estimates(values, term_errors)]
    others = {}
    if "random_covariance" in parameters:
        covariances = parameters["random_covariance"]
        deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2)).T
        others = dict(zip(("Random intercept SD", "Random slope SD"), deviations, strict=False))
        if len(deviations) > 1:
            others["Their correlation"] = _compute_correlations(parameters)
    if "residual_sd" in parameters:
        others["Residual SD"] = parameters["residual_sd"]
    for label, values in others.items():
        yield [label, *format_estimates(values)]


def _compute_correlations(parameters: Mapping[str, Any]) -> Any:
    """(k,) between the random intercept and slope."""
    matrices = parameters["random_covariance"]
    return matrices[:, 0, 1] / (np.sqrt(matrices[:, 0, 0]) * np.sqrt(matrices[:, 1, 1]) + 1e-300)
