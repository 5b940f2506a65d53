"""Notations that stand for numbers. Each rule rewrites a text column, or returns None."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from mixsel.errors import Note
from mixsel.io import notation

Rewrite = tuple[pl.Series, Note] | None

_AMOUNT = r"[-+]?[$€£¥]? ?[0-9][0-9.,' ]*?|[.,][0-9]+"
_EXPONENTS = {
    **dict.fromkeys(("k", "thousand", "tsd"), 3),
    **dict.fromkeys(("m", "mn", "mio", "million"), 6),
    **dict.fromkeys(("b", "bn", "mrd", "billion"), 9),
    **{"t": 12, "万": 4, "億": 8},
}
_MAGNITUDE = rf"(?i)^({_AMOUNT}) ?({'|'.join(_EXPONENTS)})\.?$"
_SECONDS = r"(?P<s>[0-9]+(?:[.,][0-9]+)?)"
_CLOCK = r"^(?:(?P<d>\d+) days?,? )?(?:(?P<h>\d+):)?(?P<m>\d+):(?P<s>[0-5]\d(?:[.,]\d+)?)$"
_SPELLED = (
    r"(?i)^P?(?:(?P<d>\d+) ?d(?:ays?)? ?)?T?(?:(?P<h>\d+) ?h(?:rs?|ours?)? ?)?"
    rf"(?:(?P<m>\d+) ?m(?:ins?|inutes?)? ?)?(?:{_SECONDS} ?s(?:ecs?|econds?)?)?$"
)
_BELOW_LIMIT = r"^(?:<=?|≤) ?"
_ABOVE_LIMIT = r"^(?:>=?|≥) ?|(?: ?\+| (?:or|and) (?:more|over|older|above))$"
_NOT_DETECTED = r"(?i)^(?:< ?(?:l?lo[dq]|m?dl|rl)|b[dq]l|blq|(?-i:ND)|n\.d\.|not detected)$"


def may_be_number(cell: str) -> bool:
    """A fast test that fails for words, identifiers such as u12, and dates."""
    text = notation.normalise_text(cell)
    is_date = re.match(r"\d{1,4}([-/.])\d\d?\1\d", text)
    if notation.is_number(text) or re.match(_NOT_DETECTED, text):
        return True
    return not is_date and bool(re.match(r"\W*(?:PT?)?\d", text))


def is_word(cell: Any) -> bool:
    """Whether `cell` is text, other than a censored value."""
    is_censored = re.match(rf"{_NOT_DETECTED}|[<>≤≥]=? ?[\d.,]+$", str(cell).strip())
    return notation.is_text(cell) and not is_censored


def _is_majority(mask: pl.Series, share: float = 0.5) -> bool:
    return bool(mask.sum() > share * mask.count())


def expand_magnitudes(text: pl.Series) -> Rewrite:
    """230K and 2.9M. A lone "m", "t" or " M" is a unit, and 12B beside 12A is a label."""
    parts = text.str.extract_groups(_MAGNITUDE).struct.unnest()
    amounts, suffixes = parts.get_columns()
    is_scaled = suffixes.is_not_null()
    is_certain = text.str.contains(r"[kKB万億]$|[a-zA-Z]{2}|[0-9]M$|^[$€£¥]") & is_scaled
    is_number = is_scaled | text.str.contains(f"^(?:{_AMOUNT})$")
    if not is_certain.any() or not _is_majority(is_number, 0.9):
        return None
    exponents = suffixes.str.to_lowercase().replace_strict(_EXPONENTS, default=0).cast(pl.String)
    expanded = (amounts + "e" + exponents).zip_with(is_scaled, text)
    return expanded, Note("reader.magnitudes", columns=[text.name])


def convert_durations(text: pl.Series) -> Rewrite:
    """1:26:07, 26:07.5, "1h 26m" and PT1H26M, as seconds. "26 min" is a number with a unit."""
    for pattern in (_CLOCK, _SPELLED):
        if not _is_majority(text.head(300).str.contains(pattern)):
            continue
        parts = text.str.extract_groups(pattern).struct.unnest()
        parts = parts.select(pl.all().str.replace(",", ".").cast(pl.Float64))
        if pattern == _SPELLED and not text.str.contains(r"(?i)^PT|\d ?[dhm][a-z]* ?\d").any():
            return None
        days, hours, minutes, seconds = parts.fill_null(0)
        total = (1000 * (((days * 24 + hours) * 60 + minutes) * 60 + seconds)).round()
        is_parsed = parts.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        # With an exponent, the number has no decimal mark to conflict with that of the file.
        converted = (total.cast(pl.Int64).cast(pl.String) + "e-3").zip_with(is_parsed, text)
        return converted, Note("reader.durations", columns=[text.name])
    return None


def mask_missing_letters(text: pl.Series) -> Rewrite:
    """SAS writes its special missing values .A to .Z and ._ without the point."""
    is_letter = text.str.contains("^[A-Z_]$").fill_null(False)
    if not 1 < is_letter.sum() < text.count() / 3 or text.filter(~is_letter).n_unique() <= 12:
        return None
    codes = text.filter(is_letter).unique().sort().to_list()
    return text.set(is_letter, None), Note("reader.missing_codes", codes=codes, columns=[text.name])


REWRITE_RULES: Sequence[Callable[[pl.Series], Rewrite]] = (
    convert_durations,
    expand_magnitudes,
    mask_missing_letters,
)


def split_censoring(text: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """The limits of cells such as <2 and 90+, and each cell's side: -1 below, 1 above or 0."""
    is_undetected = text.str.contains(_NOT_DETECTED).fill_null(False)
    limits = text.str.replace(f"{_BELOW_LIMIT}|{_ABOVE_LIMIT}", "")
    is_censored = (
        (limits != text) & limits.str.contains(f"^(?:{_AMOUNT})(?:[eE]-?\\d+|[%kKMB])?$")
    ).fill_null(False)
    if not (is_censored | is_undetected).any():
        return text, None
    sides = is_censored.cast(pl.Int8) * (1 - 2 * text.str.contains(_BELOW_LIMIT).cast(pl.Int8))
    text = limits.zip_with(is_censored, text).set(is_undetected, None)
    return text, sides.fill_null(0) - is_undetected.cast(pl.Int8)


def is_multiple_choice(text: pl.Series) -> bool:
    """Whether the cells are lists of answer codes such as 1,7, as opposed to decimal numbers."""
    head = text.drop_nulls().head(1000)
    if not head.str.contains(r"^(?:0|[1-9]\d?(?:(?:[,;|] ?| )[1-9]\d?)*)$").all():
        return False
    lists = [list(map(int, re.findall(r"\d+", cell))) for cell in head.unique()]
    others = {code for codes in lists for code in codes[1:]}
    # Decimals take any digit, whereas the codes after the first are much the same as the first.
    if len(others) < 2 or max(others) > max(codes[0] for codes in lists) + 2:
        return False
    if any(len(set(codes)) < len(codes) for codes in lists):
        return False
    is_sorted = all(codes == sorted(codes) for codes in lists)
    return is_sorted or max(map(len, lists)) > 2 or _is_majority(head.str.contains(r"^\d+$"), 0.3)


def may_be_time_of_day(text: pl.Series) -> bool:
    """Whether the cells are H:MM or H:MM:SS, mostly between 6:00 and midnight."""
    hours = text.str.extract(r"^(\d\d?):\d\d(?::[\d.]+)?$").cast(pl.Int64)
    return hours.count() > 0 and bool((hours < 24).all()) and _is_majority(hours >= 6)
