"""The options that control how a table is read, shared by every command that takes one."""

from functools import partial
from typing import Any

import click

from mixsel.cli.common import combine_options


def _replace_empty_with_none(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> Any:
    return values or None


def _join_values(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


_columns_option = partial(click.option, metavar="A,B", multiple=True, callback=_join_values)
_repeatable_option = partial(click.option, multiple=True, callback=_replace_empty_with_none)
_line_option = partial(click.option, metavar="LINE", type=int)

reading_options = combine_options(
    _columns_option("--columns", help="Use exactly these columns, or patterns such as 'q*'."),
    _columns_option("--exclude", help="Exclude these columns."),
    _repeatable_option(
        "--type",
        "types",
        metavar="COLUMN=TYPE",
        help="Fit a column or pattern as continuous, count, ordinal or nominal. Repeatable.",
    ),
    click.option("--weights", metavar="COLUMN", help="How many times each row is repeated."),
    click.option("--sampling-weights", metavar="COLUMN", help="Survey weights, of any scale."),
    click.option("--truth", metavar="COLUMN", help="Known classes to compare the clusters with."),
    _repeatable_option("--na", metavar="[COLUMN=]VALUE", help="A missing-value code. Repeatable."),
    _repeatable_option(
        "--keep",
        metavar="[COLUMN=]VALUE",
        help="A valid value that resembles a missing-value code, or `subtotals`. Repeatable.",
    ),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet, by name or number from 1."),
    click.option("--encoding", metavar="NAME", help="The text encoding, such as cp932 or cp1252."),
    click.option("--separator", metavar="CHAR", help="The delimiter: a character, tab or space."),
    click.option("--decimal", metavar="MARK", help="The decimal mark: point or comma."),
    _line_option("--header", help="The line of the column names; 0 if there is none."),
    _line_option("--first-row", help="The line where the data start."),
    _line_option("--last-row", help="The line where the data end."),
)
"""An option for each keyword of `read_table`. Its value is None if the user omits it."""
