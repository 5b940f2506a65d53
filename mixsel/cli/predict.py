"""`mixsel predict`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mixsel.cli import common
from mixsel.cli.reading import reading_options
from mixsel.errors import MixselError, Note

if TYPE_CHECKING:
    from mixsel.model import Array, Table


@click.command()
@click.argument("model", metavar="FILE.json")
@click.argument("inputs", metavar="DATA...", nargs=-1, required=True)
@common.labels_option
@common.json_option
@common.plugin_option
@reading_options
@common.stream_option
def predict(
    model: str,
    inputs: tuple[str, ...],
    labels: str | None,
    as_json: bool,
    stream: bool | None,
    **reading: Any,
) -> None:
    """Assign each row of DATA to a cluster or class of the model saved in FILE.json.

    Columns are matched by name, in any order. DATA may be several files, a directory or a glob
    pattern.
    """
    from mixsel.api.loading import load
    from mixsel.api.result import Result
    from mixsel.execution.threads import use_threads
    from mixsel.io.sources.paths import list_input_files
    from mixsel.io.writers.labels import SUFFIXES, LabelColumns, write_labels
    from mixsel.model.json_values import to_json_value
    from mixsel.report.prediction import LabelCounts, build_prediction_report

    data = inputs[0] if len(inputs) == 1 else list(map(Path, inputs))
    common.check_outputs({"--labels": (labels, SUFFIXES)}, model, *list_input_files(data))
    fitted = load(model)
    source = fitted.open(data, stream=stream, **common.drop_unset_options(reading))
    if as_json and not source.in_memory:
        raise MixselError(Note("cli.streamed_json", hint=Note("hint.no_stream")))
    is_clustering = isinstance(fitted, Result)
    build_columns: LabelColumns
    build_columns = fitted.labeller.build_columns if is_clustering else fitted.build_label_columns
    counts = LabelCounts(names=fitted.naming.names if is_clustering else ())
    columns: dict[str, Array] = {}
    progress = common.get_progress_callback()

    def label_partition(table: "Table") -> Mapping[str, "Array"]:
        nonlocal columns
        progress("Labelling rows", counts.by_label.total(), None)
        columns = dict(build_columns(table))
        counts.add_columns(columns)
        return columns

    with use_threads(None):
        if labels:
            write_labels(labels, source, label_partition)
        else:
            for table in source.iter_tables():
                label_partition(table)
    if as_json:
        document = {"rows": counts.by_label.total(), **columns, "notes": source.head.notes}
        common.print_json(to_json_value(document))
    else:
        common.print_document(build_prediction_report(source.head, counts, labels))
