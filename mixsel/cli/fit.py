"""`mixsel fit`."""

from pathlib import Path
from typing import Any

import click

from mixsel.cli import common
from mixsel.cli.outputs import Outputs, naming_options, output_options
from mixsel.cli.reading import reading_options

SECTION_TITLES = {
    "procedure": "Method",
    "formula": "Regressions and trajectories",
    "covariates": "Other variables",
    "detailed": "Output",
    "columns": "Input",
    "help": "Help",
}
"""The options that start a section of the help, with its title."""


class _SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        title = "Options"
        for parameter in self.get_params(ctx):
            title = SECTION_TITLES.get(parameter.name or "", title)
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


@click.command(cls=_SectionedCommand)
@click.argument("inputs", metavar="DATA...", nargs=-1, required=True)
@click.option(
    "-p", "--procedure", metavar="NAME", help="A procedure's name or TOML file.  [default: auto]"
)
@click.option("--family", metavar="NAME", multiple=True, help="A family to fit. Repeatable.")
@common.search_options
@click.option("--min-size", metavar="SHARE", help="The least share of a cluster, such as 5%.")
@click.option("--start", metavar="COLUMN|FILE", help="Start from a partition or a saved result.")
@click.option(
    "--fix", metavar="A,B", help="Keep the start's weights, means, covariances or components."
)
@click.option(
    "--bootstrap", metavar="N", type=int, help="Replicates for tests of k and standard errors."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run the data passes on a Dask cluster.")
@click.option("--formula", metavar="TEXT", help='A regression, such as "y ~ x + I(x**2)".')
@click.option(
    "--response-family", metavar="NAME", help="gaussian, poisson or binomial.  [default: gaussian]"
)
@click.option("--subject", metavar="COLUMN", help="Rows with one value share a cluster.")
@click.option("--covariates", metavar="A,B", multiple=True, help="Predictors of the cluster.")
@click.option(
    "--covariate-method", metavar="NAME", help="three-step or one-step.  [default: three-step]"
)
@click.option("--outcomes", metavar="A,B", multiple=True, help="Columns to compare by cluster.")
@click.option("--known", metavar="COLUMN", help="Rows with a label keep that class.")
@click.option("--strata", metavar="COLUMN", help="A survey's strata.")
@click.option("--psu", metavar="COLUMN", help="A survey's primary sampling units.")
@output_options
@naming_options
@common.labels_option
@reading_options
@common.stream_option
def fit(inputs: tuple[str, ...], **options: Any) -> None:
    """Select the number of clusters in a table, and describe them.

    DATA is a delimited text file, a workbook, a Parquet, .npy, .h5ad or FCS file, several such
    files, a directory or glob pattern of them, or - for standard input.

    \b
    mixsel fit penguins.csv
    mixsel fit survey.xlsx -p lpa -k 1:6 --table fit.xlsx --html report.html
    """
    from mixsel.io.sources import check_labels_path
    from mixsel.io.sources.paths import list_input_files

    data = inputs[0] if len(inputs) == 1 else list(map(Path, inputs))
    outputs = Outputs.pop_options(options)
    outputs.check_paths(*list_input_files(data), options["procedure"], options["start"])
    if outputs.labels:
        check_labels_path(outputs.labels, data, options["stream"], options["scheduler"] is not None)
    from mixsel.api.selection import select

    progress = common.get_progress_callback()
    result = select(data, progress=progress, **common.drop_unset_options(options))
    outputs.emit_result(result)
