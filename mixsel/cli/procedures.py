"""`mixsel procedures`."""

import click

from mixsel.cli import common


@click.command()
@click.argument("name", required=False)
@common.set_option
@common.json_option
@common.plugin_option
def procedures(name: str | None, options: dict[str, object] | None, as_json: bool) -> None:
    """List the procedures, or print one as TOML with every key explained.

    NAME is a procedure's name or TOML file. The output can be edited and run.

    \b
    mixsel procedures em > mine.toml
    """
    from mixsel.config.procedures import resolve_procedure, to_config
    from mixsel.report.procedures import build_procedures_report, format_procedure, list_procedures

    if name is not None:
        procedure = resolve_procedure(name, options)
        if as_json:
            common.print_json(to_config(procedure))
        else:
            common.create_console().print(format_procedure(procedure), soft_wrap=True)
    elif options:
        raise click.UsageError("--set changes one procedure: give its NAME too.")
    elif as_json:
        common.print_json({"procedures": list_procedures()})
    else:
        common.print_document(build_procedures_report(list_procedures()))
