"""Parse columns of cells as numbers. A cell in no known notation is an error, never dropped."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import polars as pl
from attrs import evolve, frozen

from mixsel.errors import Note
from mixsel.io import notation
from mixsel.io.cells import Cells
from mixsel.io.inference import cell_rules, levels
from mixsel.io.notation import AMBIGUOUS, THOUSANDS_SEPARATORS, shorten_cell
from mixsel.io.settings import ReaderSettings

_DATE = re.compile(
    r"\d{1,4}([-/.:])\d\d?\1\d{1,4}|\d\d?:\d\d|\d{4}[-/年]\d\d?"
    r"|\d\d?[ -]?[A-Za-z]{3}[ -]?(?:19|20)\d\d|[A-Z][a-z]{2,8} \d\d?, \d{4}"
)
_MAX_LABEL_NUMBERS = 12


@frozen(kw_only=True, eq=False)
class ParsedColumn:
    """The result of parsing one column as numbers."""

    values: pl.Series | None = None
    """Float64 or small integers, with null where missing. None if the column is not numeric."""
    unmasked: pl.Series | None = None
    """`values` before the declared missing-value codes were masked, if any occurred."""
    censoring: pl.Series | None = None
    """If any cell is censored: -1 below its limit, which `values` holds, 1 above it, or 0."""
    may_be_time_of_day: bool = False
    decimal: str | None = None
    """The decimal mark that the cells imply."""
    reason: Note | None = None
    """Why the type or notation of the cells excludes the column by default."""
    error: Note | None = None
    """The error to raise if the column is used as numbers."""
    text: pl.Series | None = None
    """Numbers without symbols, until the table's decimal mark is resolved."""
    notes: tuple[Note, ...] = ()
    """Each has the field `columns`, so that equal notes on several columns can be merged."""

    @property
    def is_rewritten(self) -> bool:
        """Whether the cells hold more than their numbers, as 5+, 10K and 1:30 do."""
        codes = {note.code for note in self.notes}
        return self.censoring is not None or bool(codes & {"reader.magnitudes", "reader.durations"})

    @property
    def is_valid_numeric(self) -> bool:
        return self.values is not None and not self.reason and not self.error


def parse_columns(
    cells: Cells,
    settings: ReaderSettings,
    missing_codes: Mapping[str, Sequence[str]],
    default_decimal: str | None,
) -> tuple[dict[str, ParsedColumn], str | None]:
    """Every column parsed, and the table's decimal mark if any cell implies one."""
    frame = cells.frame
    if pl.Time in frame.dtypes:
        frame = frame.with_columns(pl.col(pl.Time).dt.to_string("%H:%M:%S%.f"))
    scans = {}
    for series in frame:
        if cells.separator and series.dtype == pl.Categorical:  # a large file's repeated text
            series = series.cast(pl.String)
        scans[series.name] = (
            _convert_typed(series)
            or _parse_canonical(series, settings.decimal)
            or _scan_text(series, missing_codes[series.name], settings.decimal, cells)
        )
    votes = Counter(scan.decimal for scan in scans.values() if scan.decimal)
    marks = set(filter(None, [*votes, cells.decimal]))
    table_decimal = settings.decimal or (min(marks) if len(marks) == 1 else None)
    default_decimal = table_decimal or default_decimal or settings.remembered.decimal
    is_declared = bool(settings.decimal or settings.remembered.decimal)
    columns = {}
    for name, scan in scans.items():
        if scan.text is not None:
            decimal = settings.decimal or scan.decimal or default_decimal
            scan = _parse_text(scan, scan.text, decimal, cells)
        column = _mask_codes(name, scan, missing_codes[name], table_decimal or ".")
        columns[name] = _check_thousands(name, column, cells, is_declared)
    return columns, table_decimal or max(votes, key=votes.__getitem__, default=None)


def _convert_typed(series: pl.Series) -> ParsedColumn | None:
    """A column whose type the input declares, or None if it is text."""
    dtype = series.dtype
    if dtype == pl.String:
        return None
    if dtype == pl.Boolean:
        return ParsedColumn(values=series.cast(pl.Int8), reason=Note("exclusion.boolean"))
    if dtype.is_integer() and series.is_between(0, 127).all():
        return ParsedColumn(values=series.cast(pl.Int8))
    if dtype.is_numeric() or dtype == pl.Null:
        values = series.cast(pl.Float64)
        if dtype.is_integer() and values.count() and (values.abs() >= 1e15).all():
            return ParsedColumn(values=values, reason=Note("exclusion.long_identifier"))
        return ParsedColumn(values=values.fill_nan(None) if math.isnan(values.sum()) else values)
    if dtype in (pl.Categorical, pl.Enum):
        values = series.cast(pl.String).cast(pl.Float64, strict=False)
        is_numeric = values.count() == series.count()
        reason = Note("exclusion.categories")
        return ParsedColumn(values=values if is_numeric else None, reason=reason)
    if dtype == pl.Duration:
        note = Note("reader.durations", columns=[series.name])
        return ParsedColumn(values=series.dt.total_microseconds() / 1e6, notes=(note,))
    return ParsedColumn(
        reason=Note("exclusion.dates" if dtype.is_temporal() else "exclusion.non_numeric")
    )


def _normalise_text(series: pl.Series) -> pl.Series:
    if series.str.len_bytes().sum() != series.str.len_chars().sum():
        series = series.str.replace_many(notation.CHARACTER_REPLACEMENTS)
    return series.str.strip_chars()


def _matches_all(series: pl.Series, pattern: str) -> bool:
    """Whether every non-null cell matches. The first 100 usually refute it for a long column."""
    return all(part.str.contains(pattern).all() for part in (series.head(100), series))


def _parse_canonical(series: pl.Series, decimal: str | None) -> ParsedColumn | None:
    """The fast path: canonical numbers whose point is unambiguous. None for any other column."""
    if decimal == "," or not _matches_all(series, f"^(?:{notation.CANONICAL}|NA|)$"):
        return None
    point_count = series.str.contains(".", literal=True).sum()
    if point_count and point_count == series.str.contains(AMBIGUOUS).sum():
        return None
    values = series.cast(pl.Float64, strict=False)
    return ParsedColumn(values=values, decimal="." if point_count else None)


def _find_units(words: Sequence[str]) -> list[str]:
    """The "mm" of cells such as "39.1 mm", if over 90% of `words` have a unit."""
    matches = [re.fullmatch(r"\s*([-+]?[\d.,]*\d) ?([^\d\s.,]\S*)\s*", word) for word in words]
    quantities = [match for match in matches if match and notation.UNIT.fullmatch(match[2])]
    units = Counter(match[2] for match in quantities)
    # Labels such as 1S, 2M and 3L, or 1(a) and 1(b), are not quantities.
    is_varied = len({match[1] for match in quantities}) > _MAX_LABEL_NUMBERS
    may_be_mixed = is_varied and not any(unit.startswith(("(", "[", "（")) for unit in units)
    count = units.total() if may_be_mixed else max(units.values(), default=0)
    return list(units) if count > 0.9 * len(words) else []


def _sample_cells(text: pl.Series) -> list[str]:
    return text.drop_nulls().gather_every(1 + text.count() // 300).to_list()


def _scan_text(
    series: pl.Series, codes: Sequence[str], declared_decimal: str | None, cells: Cells
) -> ParsedColumn:
    """Classify a text column as empty, non-numeric, or numeric `text` to be parsed."""
    if _matches_all(series, r"^[\s,;]*$"):  # the remains of an earlier separator
        return ParsedColumn(values=series.clear(len(series)).cast(pl.Float64))
    distinct = set(_sample_cells(series))
    words = [
        cell.strip() for cell in distinct if notation.is_text(cell) and cell.strip() not in codes
    ]
    has_dates = 2 * sum(_DATE.match(word) is not None for word in words) > len(words)
    text_reason = Note("exclusion.dates" if has_dates else "exclusion.text")
    # One or two words may be undeclared missing-value codes among rare numbers.
    is_text = words and not any(map(cell_rules.may_be_number, distinct))
    if is_text and (len(words) > 2 or not series.unique().str.contains(r"\d").any()):
        return ParsedColumn(reason=text_reason)
    answers, notes = _mask_tokens(series, codes)
    text = answers
    reason = None
    sides = None
    if not declared_decimal and cell_rules.is_multiple_choice(text):
        reason = Note("exclusion.multiple_choice")
    if not _matches_all(text, r"^[-0-9.,]*$"):
        text, sides = cell_rules.split_censoring(text)
        has_only_bounds = sides is not None and (sides != 0).sum() >= answers.count()
        if has_only_bounds and answers.drop_nulls().n_unique() <= _MAX_LABEL_NUMBERS:
            reason = Note("exclusion.categories")  # <=50K and >50K
        for rule in cell_rules.REWRITE_RULES:
            if rewrite := rule(text):
                text = rewrite[0].alias(series.name)
                notes.append(rewrite[1])
    sample = _sample_cells(text)
    units = [] if notation.has_number(sample) else _find_units(sample)
    if not units and not notation.has_number(sample) and len(set(sample)) > 2:
        return ParsedColumn(reason=reason or text_reason)
    text, cell_units = _strip_decorations(text, units, notes)
    has_point, has_comma = (text.str.contains(notation.NUMBER[mark]) for mark in ".,")
    numbers = text.filter(has_point | has_comma)
    if len(others := text.filter(~has_point & ~has_comma)):
        word_count = others.n_unique()
        is_mostly_text = len(others) > len(numbers) and (word_count > 2 or numbers.n_unique() < 5)
        if is_mostly_text or (word_count > 20 and len(others) > 0.2 * len(numbers)):
            is_mixed = len(numbers) and not has_dates
            return ParsedColumn(
                reason=reason or (Note("exclusion.mixed_text") if is_mixed else text_reason)
            )
        # Often only the ends of a scale have labels. A typo occurs once.
        is_short = (
            not reason and numbers.n_unique() <= _MAX_LABEL_NUMBERS and len(others) > word_count
        )
        is_level = len(others) >= word_count * max(5, answers.count() / 10)  # 2, 4 and "more"
        if is_short and (is_level or levels.sort_scale(list(answers.drop_nulls().unique()))):
            return ParsedColumn(reason=Note("exclusion.categories"))
    margin = 0 if reason else int(has_point.sum()) - int(has_comma.sum())
    return ParsedColumn(
        text=text,
        decimal=("." if margin > 0 else ",") if margin else None,
        censoring=sides,
        may_be_time_of_day=has_dates and cell_rules.may_be_time_of_day(answers),
        reason=reason,
        error=None if cell_units is None else _check_units(cell_units.alias(series.name), cells),
        notes=tuple(notes),
    )


def _describe_first(mask: pl.Series, name: str, cells: Cells) -> dict[str, Any]:
    """The fields of a message on the first cell of column `name` that `mask` selects."""
    row = mask.arg_true()[0]
    cell = shorten_cell(cells.frame[name][row])
    return {"column": name, "cell": cell, "location": cells.locate_row(row)}


def _check_units(units: pl.Series, cells: Cells) -> Note | None:
    """The error for a column whose cells have several units or currencies."""
    if units.drop_nulls().n_unique() < 2:
        return None
    is_first_unit = units == units.drop_nulls()[0]
    first = _describe_first(is_first_unit, units.name, cells)
    other = _describe_first(~is_first_unit, units.name, cells)
    return Note(
        "reader.mixed_units", other_cell=other["cell"], other_location=other["location"], **first
    )


def _mask_tokens(series: pl.Series, codes: Sequence[str]) -> tuple[pl.Series, list[Note]]:
    """The normalised text, with null for missing-value tokens and 0 for an accounting dash."""
    is_zero = series.str.contains(notation.ACCOUNTING_ZERO).fill_null(False)
    text = _normalise_text(series.set(is_zero, "0"))
    lower = text.str.to_lowercase()
    unusual_tokens = list(notation.NUMERIC_MISSING_TOKENS - notation.MISSING_TOKENS)
    notes = [
        Note("reader.missing_token", token=token, columns=[series.name])
        for token in text.filter(lower.is_in(unusual_tokens)).unique().sort()
    ]
    if is_zero.any():
        notes.append(Note("reader.accounting_zero", columns=[series.name]))
    declared = [notation.normalise_text(c).lower() for c in codes if not notation.is_number(c)]
    is_missing = lower.is_in([*notation.NUMERIC_MISSING_TOKENS, *declared])
    return text.set(is_missing.fill_null(False), None), notes


def _strip_decorations(
    text: pl.Series, units: Sequence[str], notes: list[Note]
) -> tuple[pl.Series, pl.Series | None]:
    """`text` without units, symbols and accounting notation, and each cell's unit or currency."""
    columns = [text.name]
    cell_units = None
    if units:
        pattern = rf"([0-9]) ?({'|'.join(map(pl.escape_regex, units))})$"
        cell_units = text.str.extract(pattern, 2).str.to_lowercase()
        text = text.str.replace(pattern, "${1}")
        notes.append(Note("reader.unit_removed", unit=shorten_cell(units[0]), columns=columns))
    currencies = text.str.extract(notation.CURRENCY, 0)
    # A single cell in parentheses may be a typo or a footnote mark.
    if 1 < text.str.contains(notation.ACCOUNTING_NEGATIVE).sum() < text.count():
        text = text.str.replace(notation.ACCOUNTING_NEGATIVE, "-${1}${2}")
        notes.append(Note("reader.accounting_negative", columns=columns))
    if text.str.contains(notation.SYMBOL).any():
        if cell_units is None:
            cell_units = currencies.replace(notation.CURRENCY_SYNONYMS)
        is_percent = text.str.ends_with("%")
        # 12% beside 0.12 may be the same number, so percentages among plain numbers are errors.
        is_kept = is_percent.fill_null(False) & (not is_percent.all())
        text = text.zip_with(is_kept, text.str.replace_all(notation.SYMBOL, "${1}"))
        notes.append(Note("reader.symbols_removed", columns=columns))
    return text, cell_units


def _guess_decimal(text: pl.Series, is_ambiguous: pl.Series, separator: str | None) -> str | None:
    """The decimal mark that 1.234 or 1,234 implies in files with this `separator`, if any."""
    if "," in text.filter(is_ambiguous)[0]:
        if separator == ";" and is_ambiguous.all():
            return ","
        return "." if separator == "," else None
    # A program that writes 732 instead of 732.000 would also write some values such as 5.12.
    has_integers = text.filter(~is_ambiguous).str.contains("[1-9]").any()
    return None if separator == ";" or (separator in ("\t", "|") and has_integers) else "."


def _parse_text(
    scan: ParsedColumn, text: pl.Series, decimal: str | None, cells: Cells
) -> ParsedColumn:
    name = text.name
    notes = list(scan.notes)
    is_ambiguous = text.str.contains(AMBIGUOUS)
    if decimal is None and is_ambiguous.any():
        decimal = _guess_decimal(text, is_ambiguous, cells.separator)
        if decimal is None:
            # Placeholder fractions keep role inference from excluding the column silently.
            note = Note("reader.ambiguous_decimal", **_describe_first(is_ambiguous, name, cells))
            return ParsedColumn(values=is_ambiguous.cast(pl.Float64) / 2, error=note)
    decimal = decimal or "."
    if decimal == "," and scan.decimal is None and text.str.contains(",", literal=True).any():
        notes.append(Note("reader.decimal_comma", columns=[name]))
    is_invalid = ~text.str.contains(notation.NUMBER[decimal])
    is_grouped = text.str.contains(THOUSANDS_SEPARATORS[decimal]) & ~is_invalid
    digits = text.str.replace_all(THOUSANDS_SEPARATORS[decimal], "") if is_grouped.any() else text
    if decimal == ",":
        digits = digits.str.replace(",", ".", literal=True)
    values = digits.cast(pl.Float64, strict=False).set(is_invalid.fill_null(False), None)
    if is_grouped.any():
        notes.append(Note("reader.thousands_separators", columns=[name]))
        # A rare 3,125 among values near 3 is a typo, not three thousand.
        maximum = values.filter(~is_grouped).abs().max()
        if isinstance(maximum, float) and maximum < 100 and is_grouped.sum() < 0.2 * text.count():
            is_invalid |= is_grouped & is_ambiguous
    error = scan.error
    if is_invalid.any():
        token = text.filter(is_invalid)[0]
        code = "reader.decimal_mismatch" if notation.is_number(token) else "reader.not_a_number"
        fields = _describe_first(is_invalid, name, cells)
        error = Note(
            code, decimal=decimal, count=is_invalid.sum(), token=shorten_cell(token), **fields
        )
    reason = scan.reason
    if _matches_all(text, r"^[0-9]+$") and text.str.contains(notation.ZERO_PADDED).any():
        reason = Note("exclusion.leading_zeros")
    elif text.count() and _matches_all(text, notation.LONG_INTEGER):
        reason = Note("exclusion.long_identifier")
    return evolve(scan, text=None, values=values, reason=reason, error=error, notes=tuple(notes))


def _mask_codes(
    name: str, column: ParsedColumn, codes: Sequence[str], decimal: str
) -> ParsedColumn:
    """Set the numeric missing-value `codes` to null."""
    numbers = notation.parse_numbers(codes, decimal)
    values = column.values
    if values is None or not numbers or not (is_code := values.cast(float).is_in(numbers)).any():
        return column
    present = [notation.format_cell(code) for code in values.filter(is_code).unique().sort()]
    notes = (*column.notes, Note("reader.missing_codes", codes=present, columns=[name]))
    masked = values.set(is_code.fill_null(False), None)
    return evolve(column, values=masked, unmasked=values, notes=notes)


def _check_thousands(
    name: str, column: ParsedColumn, cells: Cells, is_decimal_declared: bool
) -> ParsedColumn:
    """Add an error, or a note if `is_decimal_declared`, for an 8,217 that probably means 8217.

    That is the case if the small fractions, and no other cells, have three decimals, and the other
    values are far larger. A program that writes 732 instead of 732,000 would also write 5,12.
    """
    values = column.values
    if (
        values is None
        or column.error
        or not cells.separator
        or cast(float, values.max() or 0) < 100
    ):
        return column
    is_fraction = ((values.abs() < 1000) & (values % 1 != 0)).fill_null(False)
    fractions = values.filter(is_fraction).abs().to_numpy()
    if not len(fractions) or fractions.min() < 1:
        return column
    others = values.filter(~is_fraction & (values != 0)).abs().to_numpy()
    # With six significant digits, 308.642 and 2791.9 are both fractions.
    min_ratio = 3 if np.median(fractions) < 100 or not (others % 1).any() else np.inf
    if len(set(others[:2000])) < 3 or np.median(others) < max(
        100, min_ratio * np.median(fractions)
    ):
        return column
    text = _normalise_text(cells.get_original_columns()[name])
    row = is_fraction.arg_true()[0]
    mark = "," if "," in text[row] else "."
    has_three_decimals = text.str.contains(rf"[{mark}][0-9]{{3}}[^0-9]*$") & values.is_not_null()
    if not (has_three_decimals == is_fraction).all():
        return column
    fields = _describe_first(is_fraction, name, cells) | {"cell": shorten_cell(text[row])}
    if not is_decimal_declared:
        return evolve(column, error=Note("reader.suspected_thousands", **fields))
    note = Note("reader.small_fraction", location=fields["location"], columns=[name])
    return evolve(column, notes=(*column.notes, note))
