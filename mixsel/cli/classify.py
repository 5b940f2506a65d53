"""`mixsel classify`."""

from typing import Any

import click

from mixsel.cli import common
from mixsel.cli.reading import reading_options
from mixsel.errors import Note


@click.command()
@click.argument("data")
@click.option("--class", "classes", metavar="COLUMN", help="The column of known classes.")
@click.option(
    "--method",
    metavar="NAME",
    help="lda, qda, logistic, nearest-centre, mixture, or a plugin's.  [default: lda]",
)
@click.option("--cv", metavar="loo|N", help="Cross-validate: leave one out, or N stratified folds.")
@click.option("--test", metavar="FILE", help="Evaluate on the rows of another file.")
@click.option("--priors", metavar="A=P,B=Q", help="Or equal.  [default: the class proportions]")
@click.option("--distance", metavar="NAME", help="For nearest-centre.  [default: euclidean]")
@click.option("-p", "--procedure", metavar="NAME", help="For mixture.  [default: auto]")
@common.search_options
@common.json_option
@common.save_option
@click.option(
    "--labels", metavar="FILE", help="Write the rows, or the test rows, with classes and scores."
)
@reading_options
def classify(
    data: str, as_json: bool, save: str | None, labels: str | None, **options: Any
) -> None:
    """Train a classifier on known classes, and cross-validate it.

    --set changes an option of the method. -k and --criterion apply to each class's mixture.

    \b
    mixsel classify penguins.csv --class species --cv loo --save classifier.json
    mixsel predict classifier.json new.csv
    """
    import mixsel
    from mixsel.io.sources.paths import list_input_files
    from mixsel.io.writers import spreadsheets
    from mixsel.report.classification import build_classification_report

    outputs = {"--save": (save, (".json",)), "--labels": (labels, spreadsheets.SUFFIXES)}
    common.check_outputs(outputs, *list_input_files(data), *list_input_files(options["test"]))
    progress = common.get_progress_callback()
    result = mixsel.classify(data, progress=progress, **common.drop_unset_options(options))
    progress(Note("cli.writing_results"), 0, None)
    if save:
        result.save(save)
    if labels:
        result.write_labels(labels)
    if as_json:
        common.print_json(result.to_dict())
    else:
        common.print_document(build_classification_report(result))
