"""`mixsel inspect`."""

from typing import Any

import click

from mixsel.cli import common
from mixsel.cli.reading import reading_options


@click.command()
@click.argument("data")
@click.option(
    "-p", "--procedure", metavar="NAME", help="Read as this procedure does.  [default: auto]"
)
@click.option("--all", "detailed", is_flag=True, help="List every column of a wide table.")
@common.json_option
@common.plugin_option
@reading_options
@common.stream_option
def inspect(data: str, detailed: bool, as_json: bool, **options: Any) -> None:
    """Show how a table is read, without fitting it.

    Lists the rows found and each column's type, role and missing share, with the reason and the
    flag that changes it.

    \b
    mixsel inspect survey.csv
    mixsel inspect survey.csv --type region=nominal --na -99
    """
    from mixsel.api import inspection
    from mixsel.report.inspection import build_inspection_report

    result = inspection.inspect(data, **common.drop_unset_options(options))
    if as_json:
        common.print_json(result.to_dict())
    else:
        common.print_document(build_inspection_report(result, detailed))
