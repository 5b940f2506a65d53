"""Options and output helpers that the commands share. Options are named as `select`'s keywords."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mixsel.errors import MixselError, Note

if TYPE_CHECKING:
    from rich.console import Console

    from mixsel.plugin import Progress
    from mixsel.report.document import Document

Command = TypeVar("Command", bound=Callable[..., Any])

_PLUGIN_FILES_KEY = "mixsel.plugin_files"
_PROGRESS_KEY = "mixsel.progress"


def combine_options(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds all of `options`, in order."""

    def apply_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def drop_unset_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that have a value, so that the others keep their Python defaults."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def _parse_settings(_: click.Context, __: click.Parameter, settings: tuple[str, ...]) -> Any:
    if not settings:
        return None
    from mixsel.config.procedures import parse_settings

    return parse_settings(settings)


def _load_plugins(ctx: click.Context, _: click.Parameter, paths: tuple[str, ...]) -> None:
    ctx.meta[_PLUGIN_FILES_KEY] = paths
    for path in paths:
        from mixsel.plugin.registry import load_plugin_file

        load_plugin_file(path)


procedures_option = click.option(
    "-p",
    "--procedure",
    "procedures",
    metavar="NAME",
    multiple=True,
    help="A procedure's name or TOML file. Repeatable.",
)
set_option = click.option(
    "--set",
    "options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_settings,
    help="Override a key of the procedure. Repeatable.",
)
plugin_option = click.option(
    "--plugin",
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=_load_plugins,
    help="Load plugin parts from a Python file. Repeatable.",
)
search_options = combine_options(
    click.option("-k", metavar="K", help="The number of clusters (3), or a range (1:12)."),
    click.option("--criterion", metavar="NAME", help="The selection criterion: bic, aic, icl, ..."),
    set_option,
    click.option(
        "--transform",
        metavar="[COLUMN=]FORM",
        multiple=True,
        help="log, log1p, asinh or asinh:150. Repeatable.",
    ),
    click.option("--seed", metavar="N", type=int, default=0, help="The random seed.  [default: 0]"),
    click.option("--threads", metavar="N", type=int, help="Threads to use.  [default: all cores]"),
    plugin_option,
)
stream_option = click.option(
    "--stream/--no-stream",
    default=None,
    help="Read in chunks, or load into memory.  [default: by file size]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not the report.")
file_option = partial(click.option, metavar="FILE")
save_option = file_option("--save", metavar="FILE.json", help="Save the result, without the rows.")
labels_option = file_option("--labels", help="Write the rows with clusters and probabilities.")
plot_option = file_option("--plot", help="Write a figure: .png, .svg or .pdf.")


def check_outputs(outputs: Mapping[str, tuple[str | None, Any]], *inputs: Any) -> None:
    """Validate `outputs`, `{flag: (path, allowed suffixes)}`, against `inputs` and one another."""
    from mixsel.io.writers.files import check_output

    inputs += click.get_current_context().meta.get(_PLUGIN_FILES_KEY, ())
    flags_by_path: dict[Any, str] = {}
    for flag, (path, suffixes) in outputs.items():
        if path is not None:
            resolved_path = check_output(path, suffixes, filter(None, inputs)).resolve()
            first = flags_by_path.setdefault(resolved_path, flag)
            if first != flag:
                raise MixselError(Note("cli.duplicate_output", first=first, second=flag, path=path))


def print_json(document: Mapping[str, Any]) -> None:
    """Print `document` in ASCII, which every encoding of standard output can represent."""
    click.echo(json.dumps(document, allow_nan=False))


def print_document(document: "Document") -> None:
    """Print `document` to standard output."""
    from mixsel.report.renderers import terminal

    terminal.print_document(document, create_console())


def create_console(stderr: bool = False) -> "Console":
    """A console that prints strings literally, without markup or emoji."""
    from mixsel.report.renderers.terminal import make_console

    return make_console(stderr=stderr)


def call_with_progress_bar(callback: Callable[..., Any], /, **parameters: Any) -> Any:
    """Run a command's `callback`. If stderr is a terminal, a bar shows until the command prints."""
    if not sys.stderr.isatty():
        return callback(**parameters)
    from mixsel.report.progress import show_progress

    with show_progress(create_console(stderr=True)) as progress:
        click.get_current_context().meta[_PROGRESS_KEY] = progress
        return callback(**parameters)


def get_progress_callback() -> "Progress":
    """The callback that updates the current command's bar."""
    meta = click.get_current_context().meta
    progress: Progress = meta.get(_PROGRESS_KEY, lambda task, completed, total: None)
    return progress
