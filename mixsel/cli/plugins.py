"""`mixsel plugins`."""

import click

from mixsel.cli.common import json_option, print_document, print_json
from mixsel.errors import MixselError, Note, suggest_name

_FILTER_KEYS = ("name", "kind", "package")
_SECTIONS = ("parts", "procedures", "problems")


@click.command()
@click.argument("name", required=False)
@click.option(
    "--plugin", "files", metavar="FILE.py", multiple=True, help="Also list the parts of this file."
)
@json_option
def plugins(name: str | None, files: tuple[str, ...], as_json: bool) -> None:
    """List every part with its package, version and options, and any that failed to load.

    NAME selects a part, a kind or a package, and describes each option.
    """
    from mixsel.config.inventory import build_inventory
    from mixsel.plugin.registry import load_plugin_file
    from mixsel.report.plugins import build_plugins_report

    failures = []
    for file in files:
        try:
            load_plugin_file(file)
        except MixselError as error:
            failures.append({"plugin": file, "package": file, "cause": error.note})
    inventory = build_inventory()
    inventory["problems"] += failures
    if name is not None:
        records = [record for section in _SECTIONS for record in inventory[section]]
        valid_names = [record[key] for record in records for key in _FILTER_KEYS if key in record]
        if name not in valid_names:
            hint = suggest_name(name, valid_names)
            raise MixselError(Note("plugin.unknown_filter", name=name, hint=hint))
        for section in _SECTIONS:
            inventory[section] = [
                record for record in inventory[section] if name in map(record.get, _FILTER_KEYS)
            ]
    if as_json:
        print_json(inventory)
    else:
        print_document(build_plugins_report(inventory, detailed=name is not None))
