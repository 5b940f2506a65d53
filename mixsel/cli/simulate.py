"""`mixsel simulate`."""

from typing import Any

import click

from mixsel.cli import common
from mixsel.errors import Note


@click.command()
@click.argument("model")
@common.procedures_option
@click.option("--runs", metavar="N", type=int, help="The number of samples.  [default: 100]")
@click.option("--rows", metavar="N", type=int, help="The sample size.  [default: the model's]")
@common.search_options
@click.option("--scheduler", metavar="ADDRESS", help="Distribute the samples over a Dask cluster.")
@common.json_option
@click.option("--table", metavar="FILE", help="Write one row for each run: .csv, .xlsx, .parquet.")
@common.plot_option
def simulate(
    model: str, as_json: bool, table: str | None, plot: str | None, **options: Any
) -> None:
    """Run procedures on samples drawn from a known model.

    MODEL is ring, a TOML file, or a result saved by fit. To change a key of one procedure alone,
    write --set NAME:KEY=VALUE.

    \b
    mixsel simulate ring -p procedure-a -p em --runs 100 --plot study.png
    """
    import mixsel
    from mixsel.io.writers import spreadsheets
    from mixsel.report.plots import figures
    from mixsel.report.study import build_study_report

    outputs = {"--table": (table, spreadsheets.SUFFIXES), "--plot": (plot, figures.SUFFIXES)}
    common.check_outputs(outputs, model)
    progress = common.get_progress_callback()
    study = mixsel.simulate(model, progress=progress, **common.drop_unset_options(options))
    progress(Note("cli.writing_results"), 0, None)
    if table:
        study.write_table(table)
    if plot:
        study.plot(plot)
    if as_json:
        common.print_json(study.to_dict())
    else:
        common.print_document(build_study_report(study))
