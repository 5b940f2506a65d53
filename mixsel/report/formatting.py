"""Formatting of names and numbers for reports."""

import math
import re
from collections.abc import Callable, Iterable

from rich.cells import cell_len, set_cell_size

from mixsel.messages import join_names

# Control codes, line separators, bidirectional overrides, and undecodable bytes of a file name.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_codes(text: object) -> str:
    """`text` with each control code as an escape sequence such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_count(n: float, noun: str, plural: str = "") -> str:
    """`1 row`, `1,200 rows`. A sum of weights need not be an integer."""
    return f"{format_amount(n)} {noun if n == 1 else plural or noun + 's'}"


def format_amount(n: float) -> str:
    """A count or a sum of weights: three significant digits if it is small and fractional."""
    return f"{n:,.0f}" if n == round(n) or n >= 100 else f"{n:.3g}"


def format_percent(fraction: float) -> str:
    """An integer percentage that is 0% or 100% only if `fraction` is exactly 0 or 1."""
    if 0 < fraction <= 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 else f"{fraction:.0%}"


def format_integer_range(values: Iterable[int]) -> str:
    """`1 to 12` for three or more consecutive integers, and otherwise their list."""
    values = sorted(set(values))
    if 2 < len(values) == values[-1] - values[0] + 1:
        return f"{values[0]} to {values[-1]}"
    return join_names(values, 12)


def format_criterion_name(name: str) -> str:
    """`bic` as BIC, `aicc` as AICc and `local-bic` as local BIC. Other names are unchanged."""
    if match := re.fullmatch(r"(?:(\w+)-)?((?:a|b|ca|sab|d|hq)ic|icl)(c?)", name):
        return f"{match[1] or ''} {match[2].upper()}{match[3]}".lstrip()
    return escape_control_codes(name)


def format_delta_name(criterion: str) -> str:
    """The name of a difference in `criterion`: `ΔBIC`, `Δ local BIC`."""
    name = format_criterion_name(criterion)
    return f"Δ{name}" if name[:1].isupper() else f"Δ {name}"


def make_number_formatter(precision: float, max_magnitude: float) -> Callable[[float], str]:
    """A formatter for numbers up to `max_magnitude`, to the second digit of `precision`."""
    precision = precision if 0 < precision < math.inf else 1.0
    decimals = 1 - math.floor(math.log10(precision))
    if decimals > 6 or precision >= 1e8:
        digits = decimals + math.floor(math.log10(max(max_magnitude, precision)))
        return lambda value: f"{value:z.{min(digits, 15) if abs(value) > 100 * precision else 2}e}"
    return lambda value: f"{value:z,.{max(decimals, 0)}f}"


def truncate_text(text: str, width: int) -> str:
    """`text` in at most `width` cells. The middle is elided, as names often differ at the end."""
    text = escape_control_codes(text)
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], width // 3).rstrip()[::-1]
    return f"{set_cell_size(text, width - 1 - width // 3).rstrip()}…{tail}"
