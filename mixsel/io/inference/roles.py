"""The rules that exclude a column: identifiers, times, survey metadata, labels and codes.

Evidence comes first. A name is used only where the values cannot decide, as between a year and a
measurement, and never against an item of a battery.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixsel.io.inference.column_types import CATEGORY_KINDS, MAX_CODES
from mixsel.io.inference.evidence import ColumnEvidence as Column
from mixsel.model.arrays import Array

# Each pattern is matched against a whole name, as lower-case words separated by single spaces.
_IDENTIFIER = (
    r"(.* )?(id\d?|uid|identifier|sku|(tele)?phone|telefon|tel)|id .*|.*(nummer|番号|[^ -~](id|no))"
    r"|(.* )?(user|subj(ect)?|pat(ient)?|case|row|cust(omer)?|client|member|order|emp|resp|hh)id"
    r"|(sample|serial|phone|case|subject|patient|customer|order|account|lot) (number|no|nr)"
)
_SERIAL = r".* (no|nr)|#|index|row|rownames?|case|subject|participant|seqn?|[a-z]id|unnamed 0"
_POSTCODE = (
    r"(.* )?(zip\d?|zipcode|post ?code|postal|plz|postleitzahl|fips)( code| cd)?|郵便番号|〒"
)
_CODE = (
    r"(.* )?(code|cd)|.*(コード|[^ -~]cd)|都道府県|市区町村|地域|店舗|支店|部署"
    r"|(state|country|prefecture|bundesland|region|district|county|store|shop|branch|filiale|site"
    r"|clinic|hospital|department|batch|subject|participant|respondent|patient)( ?(number|no|nr))?"
)
_LABEL = (
    r"(.* )?(labels?|class|cluster|group|category|type|species|segment|sex|gender|target|truth)"
    r"|(labels?|cluster) ?\d+|klasse|gruppe|geschlecht|classe|groupe|sexe"
    r"|.*(ラベル|クラス|クラスター?|グループ|分類|区分|種別|性別)"
)
_RANK = r"(?!percent)(.* )?(rank|ranking|rang)|rank .*|.*順位"
_YEAR = r"(.* )?(\w*(year|jahr)|yr|yob|année|annee|año|anno)( .*)?|.*(年|年度|西暦)"
_DATE = r"(.* )?(date|datum|fecha|timestamp)( .*)?|.*(日付|年月日|日時)"
_DATE_PART = "month|monat|day|weekday|quarter|月|日"
_CLOCK_TIME = r"(.* )?(start\w*|begin\w*|end|ende|ended|stop|arrival|departure|clock)( .*)?"
_QUANTITY = (
    r"(?!(year|date|type|class|id) ).* (per|in|since|of|to|last|this) (?!.*\bid$).*"
    r"|(n|num|nb|number|total) .*|.*(数|回)"
    r"|(.* )?(counts?|visits|children|kids|size|orders|\w*rooms|income|salary|price|revenue)"
)
"""Names such as lines_of_code and n_class, whose last word does not give their role."""
_PROGRESS = "progress|finished|last ?page"
_METADATA = (
    rf"{_PROGRESS}|status|completed?|seed|elapsed( .*)?|duration( .*seconds?)?|.*captcha.*"
    r"|(.* )?(latitude|longitude|lat|lon|lng|gps|ip|browser|click|submit)( .*)?"
    r"|(user|start) ?language|distribution channel|(interview|total|completion|group) ?time\d*"
    r"|time\d{3}|time (taken|spent|sum|rsi)( .*)?"
)


def _has_name(column: Column, pattern: str) -> bool:
    """Whether a column of integers has such a name, and is neither a quantity nor an item."""
    is_named = column.is_integer and column.is_named(pattern) and not column.is_named(_QUANTITY)
    return is_named and not (column.is_item and len(column.peers) > 1)


def is_earlier_label(column: Column) -> bool:
    """The columns that `--labels` added, and another program's class probabilities."""
    has_labels = {"cluster", "probability_0"} <= column.table.profiles.keys()
    is_added = has_labels and column.is_named(r"(cluster|probability \d+|outlier)( \d+)?")
    if column.is_named(".*(prob|posterior|uncertainty).*") and 0 <= column.low < column.high <= 1:
        has_class = any(re.search("(?i)class|cluster|profile", n) for n in column.table.profiles)
        is_added |= has_class and bool(abs(np.median(column.values) - 0.5) > 0.4)
    return is_added or column.name in column.table.posterior_columns


def is_sequence(column: Column) -> bool:
    """1, 2, 3, ..., possibly restarting, with gaps, reversed or shuffled."""
    if not column.is_integer or (n := column.count) < 5 or len(values := column.leading_values) < 2:
        return False
    steps = np.diff(values)
    span = column.high - column.low
    share = (steps == 1).mean()
    restarts = share > 0.6 and span >= 2 and ((steps == 1) | (values[1:] == column.low)).all()
    has_gaps = share >= 0.5 and n >= 10 and (steps > 0).all()
    is_dense = span + 1 == n or (np.diff(np.sort(values)) == 1).mean() > 0.9
    is_shuffled = n >= 10 and is_dense and column.is_unique
    is_consecutive = share == 1 or (n >= 20 and share >= 0.9) or (steps == -1).all()
    return bool(is_consecutive or restarts or has_gaps or is_shuffled)


def is_named_identifier(column: Column) -> bool:
    parsed = column.table.parsed
    is_row_name = column.is_first and parsed.cells.named and not parsed.header[column.name].strip()
    is_serial = (is_row_name or _has_name(column, _SERIAL)) and column.is_unique
    is_serial = is_serial and column.count >= 5 and (column.is_first or column.is_uniform)
    return is_serial or _has_name(column, _IDENTIFIER)


def is_postcode(column: Column) -> bool:
    # With other values, "cap" and "cp" are an upper limit and chest pain.
    return _has_name(column, _POSTCODE + ("|cap|cp" if 1000 <= column.low < 1e5 else ""))


def is_year(column: Column) -> bool:
    return column.low >= 1000 and 1750 <= column.high <= 2200 and _has_name(column, _YEAR)


def is_code(column: Column) -> bool:
    # Room numbers are uniform, whereas a count such as leaf_no has a tail.
    if _has_name(column, _CODE) or (_has_name(column, ".+ (no|nr)") and column.is_uniform):
        return True
    is_enumeration = column.low == 1 and MAX_CODES < column.high <= 3 * MAX_CODES
    return is_enumeration and _has_name(column, ".*") and column.is_uniform and column.is_unrelated


def _is_valid_date(numbers: Array) -> bool:
    """Whether the last four digits are always a month and a day."""
    return bool(((abs(numbers // 100 % 100 - 6.5) < 6) & (abs(numbers % 100 - 16) < 16)).all())


def is_calendar_date(column: Column) -> bool:
    """YYYYMM, YYYYMMDD with or without a time, YYMMDD, DDMMYYYY or HHMMSS."""
    values = column.values
    for unit in (0.01, 1, 1e4, 1e6):
        if 19e6 < column.low / unit <= column.high / unit < 21e6:
            return _is_valid_date(values * 100 + 1 if unit < 1 else values // unit)
    # Varied numbers do not keep to the ranges of such fields by chance.
    if not (column.is_integer and column.high > 10_000 and len(set(values // 100)) > 20):
        return False
    is_time = (values % 100).any() and ((values % 100 < 60) & (values % 10_000 < 6000)).all()
    has_year = (abs(values % 10_000 - 1990) < 70).all() and (values % 1000).any()
    return bool(has_year or _is_valid_date(values) or (is_time and column.high < 240_000))


def _is_unrelated_key(column: Column) -> bool:
    """Independence from categories alone does not make a fractional column an identifier."""
    kinds = (column.table.columns[name].kind for name in column.neighbours)
    return column.is_unrelated and (
        column.is_integer or column.is_uniform or any(kind not in CATEGORY_KINDS for kind in kinds)
    )


def is_serial_date(column: Column) -> bool:
    """A count of days or seconds from an epoch, unless the other columns depend on it."""
    low = column.low
    high = column.high
    if any(9e8 < low / unit <= high / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9)):
        is_random = (
            column.is_uniform
            and len(column.neighbours) == 1
            and not column.is_related(column.neighbours)
        )
        return (
            is_random
            or _is_unrelated_key(column)
            or column.ordered_share > 0.95
            or column.is_named(".* at")
        )
    # Days from 1970, 1960, 1900 or 1858. Few measurements vary as little around such values.
    is_in_range = 15_000 < low < high < min(65_000, low + 4000)
    return is_in_range and column.table.may_have_keys and column.is_unrelated


def is_time_of_day(column: Column) -> bool:
    """Cells such as 14:05, which may also be durations."""
    table = column.table
    if not column.may_be_time_of_day:
        return False
    if column.high > 3 * column.low or table.parsed.date_indices or column.is_named(_CLOCK_TIME):
        return True
    times = [name for name, other in table.columns.items() if other.may_be_time_of_day]
    return not column.is_related([*times, *table.variables])


def is_named_date(column: Column) -> bool:
    if column.low >= 10_000:
        return column.is_named(_DATE) and not column.is_named(_QUANTITY)
    return 0 <= column.low <= column.high <= 31 and _has_name(column, _DATE_PART)


def is_ordered_with_rows(column: Column) -> bool:
    """An acquisition time or a serial number. A table may also be sorted by a measurement."""
    if column.ordered_share < 0.8 or not column.table.may_have_keys:
        return False
    if column.ordered_share > 0.95 and column.is_named(r"(.* )?(time|zeit|frame|event)( .*)?"):
        return column.is_uniform or column.is_unrelated
    is_key = column.is_integer and column.low >= 1000 and (column.is_first or column.is_sampled)
    if is_key and column.is_distinct:
        return column.ordered_share < 1 or column.is_uniform or column.is_unrelated
    is_index = is_key or column.is_distinct or 0 <= column.low < column.high / 20
    return is_index and column.ordered_share > 0.99 and column.is_uniform and column.is_unrelated


def is_random_key(column: Column) -> bool:
    """Identifiers or dates in no order: large, unrelated to the variables, and usually uniform."""
    low = column.low
    high = column.high
    is_decimal_year = 1900 < low < high < 2100 and not column.is_integer
    is_date = is_decimal_year or (low >= 10_000 and high < 1.5 * low)
    is_long = low >= 10_000 and column.is_integer and column.is_distinct
    is_long = is_long and not column.is_named(_QUANTITY)
    has_fixed_width = is_long and len(f"{low:.0f}") == len(f"{high:.0f}")
    is_key = (column.is_first or high > 500_000) and column.is_unique
    if not (is_date or is_key or has_fixed_width or (low >= 1000 and column.is_sampled)):
        return False
    has_prefix = low > 500_000 and high < 1.1 * low
    is_arbitrary = has_prefix or column.is_uniform or (is_long and column.is_first and low >= 1e5)
    return is_arbitrary and column.table.may_have_keys and _is_unrelated_key(column)


def _has_metadata_shape(column: Column) -> bool:
    """Coordinates, or else a progress or a duration that is unrelated to the other answers."""
    values = column.values
    table = column.table
    if (
        not len(values)
        or column.kind == "binary"
        or column.is_item
        or column.is_related(table.items)
    ):
        return False
    is_angle = max(-column.low, column.high) <= 180 and np.abs(values).mean() > 10
    if is_angle and (values != values.round(3)).mean() > 0.5:
        return True
    is_progress = (values == column.high).mean() > 0.6
    is_duration = column.low >= 0 and column.high > max(100, 3 * np.median(values))
    others = [name for name in table.variables if not table.columns[name].is_named(_METADATA)]
    return bool(is_progress or is_duration) and not column.is_related(others)


def _is_beside_battery(column: Column) -> bool:
    items = column.table.items
    return len(items) > 2 and not (column.name in items or column.is_item or column.may_be_key)


def is_survey_metadata(column: Column) -> bool:
    """What a survey platform records beside the answers: progress, duration and location."""
    if column.is_named(".+ complete") and column.kind in ("binary", "code", "category"):
        return not column.is_item or column.high == 2  # REDCap's status of a form
    table = column.table
    if column.is_named(_METADATA) or column.name.startswith("_"):
        named = [other for other in table.columns.values() if other.is_named(_METADATA)]
        if len(table.items) < 3:  # latitude and duration may also be measurements
            return (
                len(named) > 3 and any(c.is_named(_PROGRESS) for c in named) and not column.is_item
            )
        is_export = bool(table.parsed.date_indices) or len(named) > 1 or _has_metadata_shape(column)
        is_metadata = len(named) > 2 or (is_export and not column.is_related(table.items))
        return is_metadata and _is_beside_battery(column)
    if not _is_beside_battery(column):
        return False
    dates = table.parsed.date_indices
    names = (column.name, table.items[0], table.items[-1])
    index, first_index, last_index = map(table.parsed.names.index, names)
    # The platform's columns are beyond its timestamps, seen from the items.
    if any(index < j < first_index or last_index < j < index for j in dates):
        return column.name in table.variables and not column.is_related(table.items)
    if not _has_metadata_shape(column):
        return False
    return bool(dates) or sum(_has_metadata_shape(table.columns[n]) for n in table.variables) > 2


def is_survey_weight(column: Column) -> bool:
    is_named = column.is_named(r"(.* )?(p?weights?|wt|wgt|gewicht|poids)|ウェイト|ウエイト|重み")
    is_fractional = len(column.values) > 0 and not column.is_integer
    return is_named and is_fractional and bool(abs(column.values.mean() - 1) < 0.01)


def is_known_class(column: Column) -> bool:
    """The answer to compare the clusters with, which no procedure should see."""
    if column.words == "class":
        is_named = column.name == column.table.parsed.names[-1] and not (
            column.is_item and column.peers
        )
    else:
        is_named = column.is_named("(true )?(labels?|cluster|target|truth)")
    return is_named and (not column.count or _has_few_integers(column))


def is_label(column: Column) -> bool:
    is_named = _has_name(column, _LABEL) and (column.low <= 2 or " " not in column.words)
    return is_named and _has_few_integers(column)


def _has_few_integers(column: Column) -> bool:
    return column.is_integer and column.distinct_count <= max(20, column.count / 4)


def is_low_cardinality_code(column: Column) -> bool:
    """A few integers beside measurements or ratings, which are neither a count nor an item."""
    codes = column.profile.codes
    counts = column.profile.counts
    if not len(codes) or not column.is_integer or not column.table.has_quantities:
        return False
    if column.is_item or (len(codes) > 2 and column.is_named(_QUANTITY)):
        return False
    others = [column.table.profiles[name].codes for name in column.neighbours]
    shares_scale = len(codes) > 3 and sum(len(c) > 3 and c[-1] == codes[-1] for c in others) > 1
    shares_scale = shares_scale and (codes[-1] > 4 or not column.is_unrelated)
    # REDCap's checkboxes, race___1 and race___2, are one question.
    if shares_scale or (column.is_in_series and "___" not in column.name):
        return False
    has_tail = len(codes) > 2 and codes[0] == 0 and 3 * counts[-1] < counts.max()
    is_poisson = len(codes) > 3 and column.values.var() < 1.35 * column.values.mean()
    is_geometric = 25 * counts[-1] <= counts.sum() and (np.diff(counts) <= 1).all()
    if has_tail and column.profile.is_unimodal and (is_poisson or is_geometric):
        return False
    is_ordered = column.kind in ("count", "score")
    may_be_codes = codes[0] in (0, 1) or np.ptp(np.diff(codes)) > 2 or not (codes % 10).any()
    return not is_ordered or (may_be_codes and column.is_unrelated)


class Rule(NamedTuple):
    reason: str
    """The code of the message."""
    applies: Callable[[Column], bool]
    is_category: bool = False
    """Whether a model of categories can still use the column."""


RULES = (
    Rule("exclusion.earlier_labels", is_earlier_label),
    Rule("exclusion.frame_index", lambda column: column.is_named(r"index level \d+")),
    Rule("exclusion.postcode", is_postcode),
    Rule("exclusion.year", is_year),
    Rule("exclusion.identifier", is_named_identifier),
    Rule("exclusion.dates", is_calendar_date),
    Rule("exclusion.dates", is_serial_date),
    Rule("exclusion.dates", is_time_of_day),
    Rule("exclusion.dates", is_named_date),
    Rule("exclusion.rank", lambda column: _has_name(column, _RANK)),
    Rule("exclusion.sequence", is_sequence),
    Rule("exclusion.row_order", is_ordered_with_rows),
    Rule("exclusion.unrelated", is_random_key),
    Rule("exclusion.survey_weights", is_survey_weight),
    Rule("exclusion.metadata", is_survey_metadata),
    Rule("exclusion.label", is_known_class),
    Rule("exclusion.label", is_label, is_category=True),
    Rule("exclusion.code", is_code, is_category=True),
    Rule("exclusion.low_cardinality", is_low_cardinality_code, is_category=True),
)
"""The first that applies to a column excludes it."""


def find_rule(column: Column) -> Rule | None:
    return next((rule for rule in RULES if rule.applies(column)), None)
