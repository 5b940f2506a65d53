"""The `mixsel` command. Each subcommand is the click command named like its module."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from importlib import import_module
from typing import Any

import click

from mixsel.cli import common, process
from mixsel.errors import MixselError, Note, suggest_name
from mixsel.report.formatting import escape_control_codes

COMMANDS = {
    "fit": "Select the number of clusters in a table, and describe them.",
    "inspect": "Show how a table is read, without fitting it.",
    "show": "Report on a saved result, or select another of its steps.",
    "predict": "Assign new rows to the clusters or classes of a saved model.",
    "compare": "Run several procedures on one table.",
    "simulate": "Run procedures on samples drawn from a known model.",
    "classify": "Train a classifier on known classes, and cross-validate it.",
    "procedures": "List the procedures, or show the keys of one.",
    "plugins": "List the installed parts, and any that failed to load.",
    "new-plugin": "Create a plugin package from a template.",
}


class _UserError(click.ClickException):
    """An error that the user can correct. Its `message` is a Note."""

    exit_code = 2

    def format_message(self) -> str:
        return "\n".join(map(escape_control_codes, self.message.split("\n")))


class _LazyGroup(click.Group):
    """Imports a command's module only to run it, and reports user errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = copy(getattr(import_module(f"mixsel.cli.{name}"), name))
        assert command.callback
        command.callback = partial(common.call_with_progress_bar, command.callback)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if name not in COMMANDS and not name.startswith("-") and not ctx.resilient_parsing:
            hint = suggest_name(name, COMMANDS)
            if "." in name:
                hint = Note("cli.fit_hint", path=escape_control_codes(name))
            ctx.fail(Note("cli.unknown_command", name=name, hint=hint))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        process.configure_process()
        # On Windows, click would expand even a quoted pattern, such as --columns "q*".
        return self.main(*args, windows_expand_args=False, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _wrap_plugin_errors():
                return super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as error:
            if process.interrupt_exit_codes:
                process.report_interrupt()
                ctx.exit(process.interrupt_exit_codes[0])
            if note := _explain_error(error):
                raise _UserError(note) from None
            raise


@contextmanager
def _wrap_plugin_errors() -> Iterator[None]:
    """`attribute_part_errors`, without importing the plugin layer for `--help`."""
    try:
        yield
    except Exception:
        if "mixsel.plugin" not in sys.modules:
            raise
        from mixsel.plugin import attribute_part_errors

        with attribute_part_errors():
            raise


def _explain_error(error: BaseException) -> Note | None:
    """The message for an error that is not a bug, or None. click handles BrokenPipeError."""
    if isinstance(error, MemoryError):
        return Note("cli.out_of_memory")
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return Note("cli.os_error", error=str(error))
    return error.note if isinstance(error, MixselError) else None


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with: mixsel fit data.csv",
)
@click.version_option(package_name="mixsel", prog_name="mixsel", message="%(prog)s %(version)s")
def main() -> None:
    """How many groups are in this table, and what are they?"""
