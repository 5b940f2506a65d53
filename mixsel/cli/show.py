"""`mixsel show`."""

from typing import Any

import click

from mixsel.cli import common
from mixsel.cli.outputs import Outputs, naming_options, output_options
from mixsel.errors import MixselError, Note


@click.command()
@click.argument("file", metavar="FILE.json")
@click.option("-k", metavar="K", type=int, help="Select the best step with this k.")
@click.option("--family", metavar="NAME", help="Select the best step of this family.")
@output_options
@naming_options
@common.plugin_option
def show(
    file: str,
    k: int | None,
    family: str | None,
    names: str | None,
    number_from: int | None,
    **options: Any,
) -> None:
    """Report on a saved result, or select another of its steps.

    Nothing is refitted. A saved result has no rows, so its figures show only the model.

    \b
    mixsel show result.json -k 4 --save four.json
    mixsel show result.json --names Loyal,Lapsed,New --save named.json
    """
    outputs = Outputs(**options)
    outputs.check_paths(file)
    from mixsel.api.loading import load
    from mixsel.api.result import Result

    result = load(file)
    if isinstance(result, Result):
        outputs.emit_result(result.take(k, family).with_names(names, number_from=number_from))
    elif k is not None or family or names or number_from or outputs.table or outputs.paths:
        raise MixselError(Note("cli.classifier_options", path=file))
    elif outputs.as_json:
        common.print_json(result.to_dict())
    else:
        from mixsel.report.classification import build_classification_report

        common.print_document(build_classification_report(result))
