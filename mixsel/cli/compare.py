"""`mixsel compare`."""

from typing import Any

import click

from mixsel.cli import common
from mixsel.cli.reading import reading_options
from mixsel.errors import Note


@click.command()
@click.argument("data")
@common.procedures_option
@common.search_options
@common.json_option
@click.option("--table", metavar="FILE", help="Write the comparison: .csv, .xlsx or .parquet.")
@click.option("--labels", metavar="FILE", help="Write the rows with each procedure's cluster.")
@common.plot_option
@reading_options
def compare(
    data: str,
    as_json: bool,
    table: str | None,
    labels: str | None,
    plot: str | None,
    **options: Any,
) -> None:
    """Run several procedures on one table.

    Without -p, every installed procedure runs. To change a key of one procedure alone, write
    --set NAME:KEY=VALUE.

    \b
    mixsel compare penguins.csv -p auto -p em -p kmeans --truth species
    """
    import mixsel
    from mixsel.io.sources.paths import list_input_files
    from mixsel.io.writers import spreadsheets
    from mixsel.report.comparison import build_comparison_report
    from mixsel.report.plots import figures

    outputs = {
        "--table": (table, spreadsheets.SUFFIXES),
        "--labels": (labels, spreadsheets.SUFFIXES),
    }
    common.check_outputs({**outputs, "--plot": (plot, figures.SUFFIXES)}, *list_input_files(data))
    progress = common.get_progress_callback()
    comparison = mixsel.compare(data, progress=progress, **common.drop_unset_options(options))
    progress(Note("cli.writing_results"), 0, None)
    if table:
        comparison.write_table(table)
    if labels:
        comparison.write_labels(labels)
    if plot:
        comparison.plot(plot)
    if as_json:
        common.print_json(comparison.to_dict())
    else:
        common.print_document(build_comparison_report(comparison))
