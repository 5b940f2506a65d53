"""The analysis's records as the blocks of a report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from mixsel.errors import Note
from mixsel.messages import join_names
from mixsel.model.keys import STRUCTURAL_MODEL
from mixsel.report.document import (
    Block,
    BulletList,
    Document,
    Figure,
    Heading,
    Inline,
    Table,
    format_cluster_label,
)
from mixsel.report.formatting import make_number_formatter
from mixsel.report.structural_tables import format_estimates, format_p_value
from mixsel_plugins.covariates.figures import draw_intervals, group_records
from mixsel_plugins.covariates.methods import describe_errors
from mixsel_plugins.covariates.terms import INTERCEPT

MAX_BRIEF_ROWS = 24
"""The brief report shortens a table of parameters or of pairwise tests to about this."""

Record = Mapping[str, Any]


def build_document(result: Any, detailed: bool) -> Document:
    if not (analysis := result.get_analysis(STRUCTURAL_MODEL)):
        return Document()
    blocks: list[Block] = []
    if analysis.get("known_classes"):
        blocks += _iter_known_blocks(result, analysis["known_classes"])
    if analysis.get("parameter_errors"):
        blocks += _iter_parameter_blocks(result, analysis, detailed)
    if analysis.get("covariate_effects"):
        blocks += _iter_covariate_blocks(result, analysis)
    if analysis.get("outcome_means"):
        blocks += _iter_outcome_blocks(result, analysis, detailed)
    if detailed and result.n_clusters > 1:
        blocks += _iter_figures(result, analysis)
    notes = [Note(entry["code"], **entry["fields"]) for entry in analysis["notes"]]
    # The result lists those of the Step that it first selected.
    if notes := [note for note in notes if note not in result.notes]:
        blocks += [Heading("Notes on these estimates"), BulletList(notes)]
    return Document(blocks)


def _compute_quantile(analysis: Record) -> float:
    """The half-width of a 95% interval, in standard errors."""
    from scipy.special import stdtrit

    return float(stdtrit(analysis["design"]["degrees_of_freedom"], 0.975))


def _iter_figures(result: Any, analysis: Record) -> Iterator[Figure]:
    effects = group_records(analysis.get("covariate_effects", ()), "term", INTERCEPT)
    means = group_records(analysis.get("outcome_means", ()), "outcome")
    log_odds = f"log odds against {result.naming.format_name(0, 'cluster')}"
    for title, panels, label in (
        ("Covariate effects", effects, log_odds),
        ("Outcome means", means, "mean or proportion"),
    ):
        if panels:
            arguments = panels, result.naming, _compute_quantile(analysis), label, panels is effects
            caption = f"{title} by cluster, with 95% confidence intervals"
            yield Figure(
                title, draw_matplotlib=partial(draw_intervals, *arguments), caption=caption
            )


def _iter_known_blocks(result: Any, classes: Sequence[Record]) -> Iterator[Block]:
    rows: list[list[Inline]] = [
        [
            format_cluster_label(row["cluster"], result.naming),
            "(further class)" if row["label"] is None else row["label"],
            f"{row['labelled_rows']:,}",
        ]
        for row in classes
    ]
    yield Heading("Known classes")
    yield Table(["cluster", "known label", "labelled rows"], rows, key_count=2)


def _iter_parameter_blocks(result: Any, analysis: Record, detailed: bool) -> Iterator[Block]:
    records = sorted(analysis["parameter_errors"], key=itemgetter("cluster"))
    cells: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        cells.setdefault((record["parameter"], record["label"]), []).append(record)
    cells = {  # without structural zeros, such as a diagonal model's covariances
        key: row
        for key, row in cells.items()
        if any(r["estimate"] or r["standard_error"] for r in row)
    }
    keys = list(cells)
    note = f"{describe_errors(analysis['design'])}."
    if not detailed:
        leading = [*dict.fromkeys(name for name, _ in keys)][:2]
        keys = [key for key in keys if key[0] in leading][:MAX_BRIEF_ROWS]
        if len(keys) < len(cells):
            note += " --all shows the other parameters."
    clusters = [record["cluster"] for record in cells[keys[0]]]
    header = ["parameter", "", *(format_cluster_label(j, result.naming) for j in clusters)]
    rows = [[*key, *_format_estimates(cells[key])] for key in keys]
    yield Heading("Parameters under the survey design", "standard errors in parentheses")
    yield Table(header, rows, key_count=2, note=note)


def _iter_covariate_blocks(result: Any, analysis: Record) -> Iterator[Block]:
    quantile = _compute_quantile(analysis)
    rows: list[list[Inline]] = []
    for record in analysis["covariate_effects"]:
        is_intercept = record["term"] == INTERCEPT
        label = format_cluster_label(record["cluster"], result.naming) if is_intercept else ""
        rows.append([label, record["term"], *_format_effect(record, quantile, is_intercept)])
    method = analysis["covariate_method"]
    if method == "three-step":
        method = "bias-adjusted three-step" if analysis["is_corrected"] else "assigned clusters"
    reference = result.naming.format_name(0, "cluster")
    note = f"{describe_errors(analysis['design'])}."
    if levels := [f"{name}[{level}]" for name, level in analysis["references"].items()]:
        note += f" Reference {'level' if len(levels) == 1 else 'levels'}: {join_names(levels)}."
    header = ["cluster", "term", "log odds", "SE", "odds ratio", "95% CI", "p"]
    yield Heading("Covariates", f"against {reference}; {method}")
    yield Table(header, rows, key_count=2, note=note)
    if tests := [test for test in analysis["covariate_tests"] if test["statistic"] is not None]:
        yield Heading("Tests of covariates", "no effect on any cluster")
        rows = [[test["covariate"], *_format_test(test)] for test in tests]
        yield Table(["covariate", "Wald", "df", "p"], rows)


def _format_effect(record: Record, quantile: float, is_intercept: bool) -> list[str]:
    estimate = record["estimate"]
    error = record["standard_error"]
    if estimate is None:
        return ["separation"]
    if error is None:
        return [f"{estimate:.3g}"]
    format_value = make_number_formatter(error, abs(estimate))
    bounds = (estimate, estimate - quantile * error, estimate + quantile * error)
    ratio, low, high = (_format_odds_ratio(bound, error) for bound in bounds)
    odds = ["", ""] if is_intercept else [ratio, f"{low} to {high}"]
    return [format_value(estimate), format_value(error), *odds, format_p_value(record["p_value"])]


def _format_odds_ratio(log_odds: float, error: float) -> str:
    """With enough decimals to show a small effect per unit."""
    ratio = math.exp(min(log_odds, 700))
    if not 0.01 <= ratio < 1000:
        return f"{ratio:.2g}"
    return f"{ratio:.{min(max(2, -math.floor(math.log10(error + 1e-300))), 10)}f}"


def _iter_outcome_blocks(result: Any, analysis: Record, detailed: bool) -> Iterator[Block]:
    rows = [
        [outcome, *_format_estimates(list(records))]
        for outcome, records in groupby(analysis["outcome_means"], itemgetter("outcome"))
    ]
    header = [
        "outcome",
        *(format_cluster_label(j, result.naming) for j in range(result.n_clusters)),
    ]
    method = "BCH" if analysis["is_corrected"] else "uncorrected"
    yield Heading("Outcomes", f"{method} means, standard errors in parentheses")
    yield Table(header, rows, note=f"{describe_errors(analysis['design'])}.")
    tests = analysis["outcome_tests"]
    note = "Not adjusted for multiple comparisons."
    if result.n_clusters == 2:
        tests = [test for test in tests if test["cluster"] is None]
    elif not detailed and len(tests) > MAX_BRIEF_ROWS:
        tests = [test for test in tests if test["cluster"] is None]
        note += " --all shows the pairs."
    rows = []
    for test in tests:
        if test["cluster"] is None:
            rows.append([test["outcome"], "all", *_format_test(test)])
        else:
            pair = " vs ".join(result.naming.format_name(test[key]) for key in ("cluster", "other"))
            rows.append(["", pair, *_format_test(test)])
    if rows:
        yield Heading("Tests of outcomes", "equal in the clusters")
        yield Table(["outcome", "clusters", "Wald", "df", "p"], rows, key_count=2, note=note)


def _format_estimates(records: Sequence[Record]) -> list[Inline]:
    errors = [record["standard_error"] for record in records]
    return format_estimates([record["estimate"] for record in records], errors)


def _format_test(test: Record) -> list[str]:
    statistic = "" if test["statistic"] is None else f"{test['statistic']:,.2f}"
    return [statistic, str(test["df"]), format_p_value(test["p_value"])]
