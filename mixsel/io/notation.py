"""Notations of numbers and missing values. The patterns are valid in both `re` and polars."""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase
from typing import Any

MISSING_TOKENS = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>", "."})
"""Lower-case tokens that mean missing in any column."""
_EXTENDED_MISSING = {f".{letter}" for letter in ascii_lowercase + "_"}
"""As Stata and SAS write them."""
MISSING_LEVELS = MISSING_TOKENS | {"?", "null", "\\n", "#null!"} | _EXTENDED_MISSING
"""Tokens that are not a level of a categorical column."""
NUMERIC_MISSING_TOKENS = MISSING_LEVELS | {
    *("n.a.", "none", "nil", "missing", "..", "...", "…", "-nan"),
    *("-", "--", "---", "—", "―", "ー", "*", "**", "***", "****", "*****", "欠損", "欠測"),
    *("k.a.", "k. a.", "不明", "無回答", "dnf", "dns", "dq", "dsq", "--:--", "--:--:--"),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#nv", "#wert!"),
    *("#spill!", "#calc!", "#getting_data"),
}
"""Tokens that mean missing in a numeric column. In a text column, "-" or "none" may be a level."""

CHARACTER_REPLACEMENTS = {
    **{chr(0xFF01 + i): chr(0x21 + i) for i in range(94)},
    **dict.fromkeys("−–▲△", "-"),
    **dict.fromkeys("\u00a0\u2009\u202f\u3000", " "),
    "’": "'",
    "￥": "¥",
}
"""Full-width and typographic characters. NFKC is unsuitable: it would turn 10² into 102."""
_TRANSLATION = str.maketrans(CHARACTER_REPLACEMENTS)

_CURRENCY_CODE = r"CHF|EUR|USD|GBP|JPY|kr\.?|zł|Kč|R\$"
SYMBOL = rf"^([-+]?)(?:[$€£¥\\] ?|(?:{_CURRENCY_CODE}) )| ?[$€£¥円%]$| (?:{_CURRENCY_CODE})$"
"""A currency or percent symbol; group 1 is the number's sign. cp932 stores ¥ as a backslash."""
CURRENCY = rf"{_CURRENCY_CODE}|[$€£¥円\\]"
CURRENCY_SYNONYMS = {
    "USD": "$",
    "EUR": "€",
    "GBP": "£",
    "JPY": "¥",
    "円": "¥",
    "\\": "¥",
    "kr.": "kr",
}
ACCOUNTING_NEGATIVE = r"^(?:[$€£¥] *)?\(([$€£¥]?[0-9][0-9.,' ]*)\)$|^([0-9][0-9.,' ]*)-$"
"""(12.50) or 12,50-."""
ACCOUNTING_ZERO = r"^\s*[$€£¥\\]\s*-\s*$|^\s*-\s*[€円]\s*$|^ -   $"
"""A dash with the currency symbol or padding of a spreadsheet's accounting format."""
UNIT = re.compile(
    r"[(\[（].*[)\]）]|.*[%°℃‰].*|\w{1,4}[23²³]?/\w{1,4}[23²³]?|units?|単位|[千万]?[円人]|[歳個回件]"
    r"|[kcmµμun]?(?:m[23²³]?|g|l|s|mol|pa|hz)|sec|min|ppm|ppb|kcal|deg|years|days|usd|eur",
    re.IGNORECASE,
)
AMBIGUOUS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
"""1.234 or 1,234: the mark is either a decimal mark or a thousands separator."""
ZERO_PADDED = r"^0[0-9]+$"
LONG_INTEGER = r"^-?[0-9]{16,}$"
"""More digits than a float or a spreadsheet preserves."""
CANONICAL = r"-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
"""A number as programs write it."""
THOUSANDS_SEPARATORS = {".": "[, ']", ",": "[. ']"}
"""By decimal mark."""


def _build_number_pattern(decimal: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:{THOUSANDS_SEPARATORS[decimal]}[0-9]{{3}})+"
    if decimal == ".":
        grouped += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # Indian grouping: 12,34,567
    digits = rf"(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return rf"^[-+]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"


NUMBER = {mark: _build_number_pattern(mark) for mark in ".,"}
"""The pattern of a number, by decimal mark."""
_NUMBER_REGEXES = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
_CANONICAL_REGEX = re.compile(CANONICAL)
_SYMBOL_REGEX = re.compile(SYMBOL)


def normalise_text(text: str) -> str:
    return (text if text.isascii() else text.translate(_TRANSLATION)).strip()


def _strip_symbols(text: str) -> str:
    text = normalise_text(text)
    return _SYMBOL_REGEX.sub(r"\1", text) if _SYMBOL_REGEX.search(text) else text


@lru_cache(maxsize=4096)
def find_decimal_marks(text: str) -> str:
    """The decimal marks under which `text` is a number: ".", ",", ".," or ""."""
    text = _strip_symbols(text)
    return "".join([mark for mark, regex in _NUMBER_REGEXES.items() if regex.match(text)])


def is_number(cell: Any) -> bool:
    if not isinstance(cell, str):
        return type(cell) in (int, float)
    return bool(_CANONICAL_REGEX.fullmatch(cell) or find_decimal_marks(cell))


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_text(cell: Any) -> bool:
    """Whether `cell` is neither a number nor a missing-value token."""
    if cell is None or is_number(cell):
        return False
    return normalise_text(str(cell)).lower() not in NUMERIC_MISSING_TOKENS


def find_missing_tokens(values: Sequence[str]) -> set[str]:
    """Those of `values` that mean missing in any column, in lower case."""
    return {value.lower() for value in values if value} & MISSING_LEVELS


def drop_blanks(row: Sequence[Any]) -> list[Any]:
    return [cell for cell in row if not is_blank(cell)]


def has_number(row: Sequence[Any]) -> bool:
    return any(map(is_number, row))


def is_comment(row: Sequence[Any]) -> bool:
    """Whether `row` is a comment or a code fence. A data row may start with #12 or #N/A."""
    if not row or not isinstance(row[0], str) or not row[0].startswith(("#", "```")):
        return False
    is_single_text = len(drop_blanks(row)) == 1 and is_text(row[0])
    return is_single_text or row[0] == "#" or re.match(r"#+\s(?!of )", row[0]) is not None


def parse_number(cell: Any, decimal: str = ".") -> float:
    """The value of a cell for which `is_number` holds. `decimal` resolves an ambiguous mark."""
    if not isinstance(cell, str):
        return float(cell)
    marks = find_decimal_marks(cell)
    separators = THOUSANDS_SEPARATORS[decimal if decimal in marks else marks]
    return float(re.sub(separators, "", _strip_symbols(cell)).replace(",", "."))


def parse_numbers(cells: Sequence[Any], decimal: str = ".") -> list[float]:
    """The values of those `cells` that are numbers."""
    return [parse_number(cell, decimal) for cell in cells if is_number(cell)]


def format_cell(cell: Any) -> str:
    """A typed cell as a spreadsheet displays it: "12" for 12.0, and "" for None or NaN."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return ""
    return repr(float(cell)).removesuffix(".0") if isinstance(cell, float) else str(cell)


def shorten_cell(cell: Any) -> str:
    """At most 40 characters of `cell`, for a message."""
    text = format_cell(cell).strip()
    return text if len(text) <= 40 else text[:37] + "..."
