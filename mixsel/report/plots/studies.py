"""The figures of a simulation and of a comparison."""

from typing import TYPE_CHECKING

from mixsel.io.writers.files import FilePath
from mixsel.report.formatting import escape_control_codes
from mixsel.report.palette import GREY, colour, get_marker
from mixsel.report.plots.figures import draw_box_plot
from mixsel.report.plots.style import (
    build_text_properties,
    open_figure,
    save_figure,
    set_integer_ticks,
)
from mixsel.report.study import BOX_PLOT_LABELS, get_selection_frequencies
from mixsel.studies.comparison import ProcedureComparison
from mixsel.studies.simulation import Simulation
from mixsel.studies.summary import group_by_k
from mixsel.studies.trial import find_best_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_simulation(simulation: Simulation, path: FilePath | None) -> "Figure":
    """A row for each procedure: the selected k, then box plots by k. Columns share their axes."""
    summaries = simulation.summaries
    true_k = simulation.design.model.n_clusters
    with open_figure(12, 0.3 + 2.7 * len(summaries)) as fig:
        axes = fig.subplots(
            len(summaries), 3, sharex="col", sharey="col", squeeze=False, width_ratios=[2, 3, 3]
        )
        for label, (frequency_ax, *box_axes) in zip(summaries, axes, strict=True):
            _plot_frequencies(frequency_ax, simulation, label)
            for ax, (statistic, ylabel) in zip(box_axes, BOX_PLOT_LABELS.items(), strict=True):
                draw_box_plot(
                    ax, group_by_k(simulation.get_trials(label), statistic), ylabel=ylabel
                )
        max_k = max(k for summary in summaries.values() for k in summary.boxes["bic"])
        for ax in axes.flat:
            ax.axvline(true_k, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
            ax.tick_params(labelbottom=True)
        for ax in axes[0, 1:]:
            ax.set_xlim(0.3, max(max_k, true_k) + 0.7)
    if path is not None:
        save_figure(fig, path)
    return fig


def _plot_frequencies(ax: "Axes", simulation: Simulation, label: str) -> None:
    by_criterion = get_selection_frequencies(simulation, label)
    width = 0.8 / len(by_criterion)
    for i, (criterion, frequencies) in enumerate(by_criterion.items()):
        ax.bar(
            [k - 0.4 + (i + 0.5) * width for k in frequencies.counts],
            [100 * count / simulation.runs for count in frequencies.counts.values()],
            width,
            yerr=[100 * error for error in frequencies.errors.values()],
            color=colour(len(by_criterion) - 1 - i),
            error_kw={"linewidth": 0.7},
            label=criterion,
        )
    ax.set_title(escape_control_codes(label), **build_text_properties(label))
    ax.set(xlabel="selected k", ylabel="% of runs", ylim=(0, 103))
    ax.legend(loc="upper right")
    set_integer_ticks(ax)


def plot_comparison(comparison: ProcedureComparison, path: FilePath | None) -> "Figure":
    """Each procedure's lowest BIC by k, with a marker on its selected model."""
    max_k = max(12, 2 * max(result.n_components for result in comparison.results.values()))
    with open_figure(7.5, 4.4) as fig:
        ax = fig.add_subplot()
        handles = []
        for i, result in enumerate(comparison.results.values()):
            steps = find_best_steps(step for step in result.path if step.n_components <= max_k)
            scores = [step.criteria["bic"] for step in steps.values()]
            ax.plot(list(steps), scores, color=colour(i), lw=1)
            selected = [result.n_components], [result.criteria["bic"]]
            handles += ax.plot(
                *selected, get_marker(i), color=colour(i), mec="white", ms=9, zorder=3
            )
        fig.legend(
            handles, [*map(escape_control_codes, comparison.results)], loc="outside right upper"
        )
        ax.set(xlabel="components, k", ylabel="BIC", title="BIC path and selected model")
        set_integer_ticks(ax)
    if path is not None:
        save_figure(fig, path)
    return fig
