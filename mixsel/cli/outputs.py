"""The output options of `fit` and `show`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import click
from attrs import fields_dict, frozen

from mixsel.cli import common
from mixsel.errors import MixselError, Note

if TYPE_CHECKING:
    from mixsel.api.result import Result

FIGURE_KINDS = ("summary", "clusters", "criteria", "profile", "heatmap", "descent", "dendrogram")
_SUFFIX_MODULES = {
    "save": "mixsel.persistence.documents",
    "labels": "mixsel.io.writers.labels",
    "table": "mixsel.report.tables",
    "html": "mixsel.report.page",
    "docx": "mixsel.report.write_up",
    "plot": "mixsel.report.plots.style",
}
"""The module that defines each output's `SUFFIXES`. It is imported only for a requested output."""

naming_options = common.combine_options(
    click.option("--names", metavar="A,B,C", help="Name the clusters, largest first."),
    click.option(
        "--number-from", metavar="0|1", type=int, help="The first cluster's number.  [default: 0]"
    ),
)
output_options = common.combine_options(
    click.option("--all", "detailed", is_flag=True, help="Show every step, cluster and column."),
    common.json_option,
    common.save_option,
    common.file_option("--table", help="Write the fit table: .csv, .xlsx, .md, .tex; - prints it."),
    common.file_option("--html", help="Write a self-contained HTML report."),
    common.file_option("--docx", help="Write methods, APA tables and figures as a Word file."),
    common.plot_option,
    click.option(
        "--figure",
        metavar="KIND",
        type=click.Choice(FIGURE_KINDS),
        help=f"What --plot draws: {', '.join(FIGURE_KINDS)}.  [default: summary]",
    ),
)


@frozen(kw_only=True)
class Outputs:
    """The values of the output options."""

    detailed: bool
    as_json: bool
    save: str | None
    table: str | None
    html: str | None
    docx: str | None
    plot: str | None
    figure: str | None
    labels: str | None = None

    @classmethod
    def pop_options(cls, options: dict[str, Any]) -> "Outputs":
        """Remove the output options from a command's `options`."""
        return cls(**{name: options.pop(name) for name in fields_dict(cls) if name in options})

    @property
    def paths(self) -> dict[str, str]:
        """The path of each file to write, by option name."""
        paths = {name: getattr(self, name) for name in _SUFFIX_MODULES}
        if self.table == "-":
            del paths["table"]
        return {name: path for name, path in paths.items() if path is not None}

    def check_paths(self, *inputs: Any) -> None:
        """Reject conflicting options and invalid paths, before any computation."""
        if self.figure and not self.plot:
            raise click.UsageError(Note("cli.figure_without_plot"))
        if self.as_json and self.table == "-":
            raise click.UsageError(Note("cli.conflicting_stdout"))
        outputs = {
            f"--{name}": (path, import_module(_SUFFIX_MODULES[name]).SUFFIXES)
            for name, path in self.paths.items()
        }
        common.check_outputs(outputs, *inputs)

    def emit_result(self, result: "Result") -> None:
        """Write the files first, in case the pipe is closed. Print even if a write fails."""
        progress = common.get_progress_callback()
        try:
            for name, path in self.paths.items():
                progress(Note("cli.writing_file", path=path), 0, None)
                self._write_file(result, name, path)
        except MixselError:
            self._print_result(result)
            raise
        self._print_result(result)

    def _write_file(self, result: "Result", name: str, path: str) -> None:
        if name == "plot":
            from mixsel.report.plots import write_plot

            write_plot(result, path, self.figure or "summary")
        else:
            getattr(result, name if name == "save" else f"write_{name}")(path)

    def _print_result(self, result: "Result") -> None:
        common.get_progress_callback()(Note("cli.writing_results"), 0, None)
        if self.as_json:
            common.print_json(result.to_dict())
        elif self.table == "-":
            from mixsel.report.tables import build_fit_document

            common.print_document(build_fit_document(result))
        else:
            from mixsel.report.terminal import print_report

            print_report(result, common.create_console(), self.detailed)
