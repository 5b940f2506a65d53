"""The report of a simulation."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mixsel.report.document import Block, Document, Heading, Inline, Paragraph, Span, Table
from mixsel.report.formatting import (
    format_count,
    format_criterion_name,
    format_percent,
    make_number_formatter,
)
from mixsel.report.palette import colour
from mixsel.studies.simulation import Simulation
from mixsel.studies.summary import (
    BoxStatistics,
    MeanEstimate,
    ProcedureSummary,
    SelectionFrequencies,
)

BOX_WIDTH = 26
MAX_BOXES = 14
MAX_BINS = 9
# Beyond these, the parameters of the best and worst fits are only in the JSON.
MAX_COMPONENTS = 8
MAX_COLUMNS = 3
BOX_PLOT_LABELS = {"bic": "BIC", "log_likelihood": "log-likelihood"}


def build_study_report(simulation: Simulation) -> Document:
    """Selection frequencies, accuracy, reversals, and each procedure's criteria by k."""
    return Document(_iter_blocks(simulation))


def _iter_blocks(simulation: Simulation) -> Iterator[Block]:
    design = simulation.design
    model = design.model
    summaries = simulation.summaries
    samples = f"{format_count(simulation.runs, 'sample')} of {format_count(design.rows, 'row')}"
    clusters = format_count(model.n_clusters, "cluster")
    columns = format_count(len(model.preparation.columns), "column")
    yield Paragraph(
        [Span(samples, "bold"), f" from {model.name}, which has {clusters} in {columns}."]
    )
    yield Heading("How often each k was selected", "± Monte Carlo standard error")
    yield _build_frequency_table(simulation)
    yield Heading("Selected models against the true model", "mean ± standard error")
    yield _build_accuracy_table(simulation)
    if any(summary.reversals for summary in summaries.values()):
        yield Heading("Reversals", "runs by steps where BIC moves against the true k")
        yield _build_reversal_table(summaries)
    for index, (label, summary) in enumerate(summaries.items()):
        yield Heading(label, "whiskers, quartiles and median by k")
        if summary.boxes["bic"]:
            yield _build_box_table(summary, model.mixture.k, colour(index))
        if (best := summary.best) and (worst := summary.worst):
            k = model.n_clusters
            among = f"the fits with k = {k}" if best.k == k else f"all fits (none has k = {k})"
            yield Paragraph(
                f"Of {among}, the best is run {best.run} (similarity {best.similarity:.4f}) "
                f"and the worst is run {worst.run} (similarity {worst.similarity:.4f})."
            )
            yield from _iter_component_table(model.parameters, best.parameters, worst.parameters)
        if failed := [trial for trial in simulation.get_trials(label) if not trial.ok]:
            first_failure = f"Run {failed[0].run}: {failed[0].reason}"
            yield Paragraph(
                f"{format_count(len(failed), 'run')} failed. {first_failure}", "warning"
            )


def get_selection_frequencies(
    simulation: Simulation, label: str
) -> dict[str, SelectionFrequencies]:
    """The frequencies by each criterion and, where it differs from those, by the procedure."""
    chosen = dict(simulation.summaries[label].chosen)
    by_procedure = chosen.pop("procedure")
    by_criterion = {format_criterion_name(name): value for name, value in chosen.items()}
    if chosen.get(simulation.design.procedures[label].criterion.name) == by_procedure:
        return by_criterion
    return {"own": by_procedure, **by_criterion}


def _build_frequency_table(simulation: Simulation) -> Table:
    summaries = simulation.summaries
    true_k = simulation.design.model.n_clusters
    groups = {label: get_selection_frequencies(simulation, label) for label in summaries}
    ks = [k for group in groups.values() for entry in group.values() for k in entry.counts]
    bins = _make_bins(min(true_k, *ks), max(true_k, *ks), true_k)
    rows: list[list[Inline]] = []
    for label, group in groups.items():
        for index, (criterion, entry) in enumerate(group.items()):
            counts = [
                Span(_format_bin_count(entry.counts, values), "bold" if true_k in values else "")
                for values in bins.values()
            ]
            correct = Span(format_percent(entry.right), "bold"), f" ±{100 * entry.error:2.0f}"
            interval = Span("-".join(f"{100 * bound:.0f}" for bound in entry.interval), "dim")
            rows.append(["" if index else label, criterion, *counts, correct, interval])
    headers = [Span(name, "bold" if true_k in values else "dim") for name, values in bins.items()]
    return Table(["", "by", *headers, "correct", "95% CI"], rows, key_count=2)


def _make_bins(low: int, high: int, centre: int) -> dict[str, range]:
    """A bin for each of `low` to `high`. Beyond MAX_BINS, the outer bins pool the tails."""
    first = max(low, min(centre - MAX_BINS // 3, high - MAX_BINS + 1))
    last = min(high, first + MAX_BINS - 1)
    bins = {}
    for k in range(first, last + 1):
        values = range(low if k == first else k, (high if k == last else k) + 1)
        pooled_label = f"<{k + 1}" if k == first else f"{k}+"
        bins[str(k) if len(values) == 1 else pooled_label] = values
    return bins


def _format_bin_count(counts: Mapping[int, int], values: range) -> str:
    total = sum(count for value, count in counts.items() if value in values)
    return f"{total:,}" if total else "·"


def _build_accuracy_table(simulation: Simulation) -> Table:
    rows = []
    for label, summary in simulation.summaries.items():
        seconds = [trial.seconds for trial in simulation.get_trials(label) if trial.ok]
        means = _format_mean(summary.similarity, 4), _format_mean(summary.adjusted_rand, 3)
        rows.append([label, *means, f"{np.median(seconds):.3g}" if seconds else ""])
    return Table(["", "similarity", "adjusted Rand", "median seconds"], rows)


def _build_reversal_table(summaries: Mapping[str, ProcedureSummary]) -> Table:
    bins = _make_bins(0, max(n for summary in summaries.values() for n in summary.reversals), 0)
    rows = []
    for label, summary in summaries.items():
        if summary.reversals:
            counts = [_format_bin_count(summary.reversals, values) for values in bins.values()]
            rows.append([label, *counts, _format_mean(summary.mean_reversals, 2)])
    return Table(["", *bins, "mean"], rows)


def _format_mean(estimate: MeanEstimate, decimals: int) -> str:
    values = filter(math.isfinite, (estimate.mean, estimate.error))
    return " ± ".join(f"{value:.{decimals}f}" for value in values)


def _build_box_table(summary: ProcedureSummary, true_k: int, style: str) -> Table:
    all_ks = list(summary.boxes["bic"])
    ks = sorted(sorted(all_ks, key=lambda k: abs(k - true_k))[:MAX_BOXES])
    header = ["k"]
    rows: list[list[Inline]] = [[Span(str(k), "bold" if k == true_k else "")] for k in ks]
    for statistic, label in BOX_PLOT_LABELS.items():
        boxes = [summary.boxes[statistic][k] for k in ks]
        low = min(box.low for box in boxes)
        high = max(box.high for box in boxes)
        format_number = make_number_formatter((high - low) / 3, max(abs(low), abs(high)))
        header += ["median", label]
        for row, box in zip(rows, boxes, strict=True):
            row += [format_number(box.median), _draw_box(box, low, high, style)]
    note = f"--plot shows every k, up to {max(all_ks)}." if len(ks) < len(all_ks) else ""
    return Table(header, rows, alignment="rrlrl", note=note)


def _draw_box(box: BoxStatistics, low: float, high: float, style: str) -> Inline:
    values = np.array([box.low, box.first_quartile, box.median, box.third_quartile, box.high])
    positions = (values - low) / (high - low or 1) * (BOX_WIDTH - 1)
    start, first, median, third, end = positions.round().astype(int).tolist()
    return (
        " " * start,
        Span("─" * (first - start), "dim"),
        Span("━" * (median - first) + "●" + "━" * (third - median), style),
        Span("─" * (end - third), "dim"),
    )


def _iter_component_table(truth: Mapping[str, Any], *fits: Mapping[str, Any]) -> Iterator[Table]:
    """Weights and means, matched to the true components, if all models have few and as many."""
    from scipy.optimize import linear_sum_assignment

    shapes = {np.shape(parameters.get("means", ())) for parameters in (truth, *fits)}
    if len(shapes) > 1 or not {"means", "covariances"} <= truth.keys():
        return
    k, d = truth["means"].shape
    if k > MAX_COMPONENTS or d > MAX_COLUMNS:
        return
    spreads = np.sqrt(np.diagonal(truth["covariances"], axis1=1, axis2=2).mean(axis=0))
    formatters = list(map(make_number_formatter, spreads, np.abs(truth["means"]).max(axis=0)))
    columns = []
    for parameters in (truth, *fits):
        distances = (((truth["means"][:, None] - parameters["means"]) / spreads) ** 2).sum(axis=2)
        order = linear_sum_assignment(distances)[1]
        fields = [[f"{weight:.2f}" for weight in parameters["weights"][order]]]
        for format_number, means in zip(formatters, parameters["means"][order].T, strict=True):
            fields.append([format_number(mean) for mean in means])
        aligned = [[text.rjust(max(map(len, texts))) for text in texts] for texts in fields]
        components = zip(*aligned, strict=True)
        columns.append([f"{weight} at {', '.join(mean)}" for weight, *mean in components])
    header = ["true weight, mean", "best", "worst"]
    yield Table(header, list(zip(*columns, strict=True)), alignment="rrr")
