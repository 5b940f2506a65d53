"""Generate and deduplicate column names, and resolve the names that a user types."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from mixsel.errors import MixselError, Note, suggest_name


def generate_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{j + 1}" for j in range(width))


def deduplicate_names(names: Sequence[str]) -> tuple[str, ...]:
    """`names`, with x3 for a blank third name and mass_2 for a second mass."""
    original_names = set(names)
    unique_names: dict[str, None] = {}
    counts: dict[str, int] = {}
    for j, name in enumerate(names):
        is_polars_selector = name == "*" or (name.startswith("^") and name.endswith("$"))
        stem = f"({name})" if is_polars_selector else name or f"x{j + 1}"
        candidate = stem
        while candidate in unique_names or (candidate != name and candidate in original_names):
            counts[stem] = counts.get(stem, 1) + 1
            candidate = f"{stem}_{counts[stem]}"
        unique_names[candidate] = None
    return tuple(unique_names)


def _fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def build_name_lookup(names: Sequence[str]) -> Callable[[str], str | None]:
    """Maps a name to its exact match, or to its only match up to case, width and spacing."""
    exact_names = set(names)
    by_folded: dict[str, str | None] = {}
    for name in names:
        folded = _fold_name(name)
        by_folded[folded] = None if folded in by_folded else name
    return lambda name: name if name in exact_names else by_folded.get(_fold_name(name))


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The element of `names` that `name` refers to, as in `build_name_lookup`."""
    return name if name in names else build_name_lookup(names)(name)


def suggest_nearest_name(name: str, names: Iterable[str]) -> str:
    """The hint "Did you mean ...?", or "" if none of `names` is similar to `name`."""
    hint = suggest_name(name, names)
    return hint if hint.code == "hint.nearest_name" else ""


def resolve_column(name: Any, names: Sequence[str], option: str) -> str:
    if (match := find_name(str(name), names)) is None:
        hint = suggest_name(str(name), names)
        raise MixselError(Note("reader.unknown_column", option=option, name=name, hint=hint))
    return match


def expand_pattern(pattern: Any, names: Sequence[str], option: str) -> list[str]:
    """The column called `pattern` or, if there is none, those that match it as a glob: `q*`."""
    if match := find_name(str(pattern), names):
        return [match]
    folded = _fold_name(str(pattern))
    matches = [name for name in names if fnmatchcase(_fold_name(name), folded)]
    return matches or [resolve_column(pattern, names, option)]


def resolve_columns(selector: Any, names: Sequence[str], option: str) -> list[str]:
    """The columns selected by a name or pattern, a sequence of them or a comma-separated string."""
    if selector is None:
        return []
    if isinstance(selector, str):
        selector = _split_names(selector, names)
    patterns = selector if isinstance(selector, Iterable) else [selector]
    matches = (name for pattern in patterns for name in expand_pattern(pattern, names, option))
    return list(dict.fromkeys(matches))


def _split_names(text: str, names: Sequence[str]) -> list[str]:
    """Split `text` at commas, except those inside one of `names`."""
    max_span = 1 + max((name.count(",") for name in names), default=0)
    tokens = text.split(",")
    patterns = []
    while tokens:
        span = next(
            (m for m in range(max_span, 1, -1) if find_name(",".join(tokens[:m]), names)), 1
        )
        patterns.append(",".join(tokens[:span]))
        del tokens[:span]
    return [pattern for pattern in patterns if pattern.strip()]


def group_codes_by_column(
    entries: Sequence[str], saved_entries: Sequence[str], names: Sequence[str], option: str
) -> dict[str, list[str]]:
    """Each column's codes, from "[COLUMN=]VALUE". The column of a saved entry may be absent."""
    codes: dict[str, list[str]] = {name: [] for name in names}
    for entry in (*entries, *saved_entries):
        pattern, _, code = entry.rpartition("=")
        try:
            columns = expand_pattern(pattern, names, option) if pattern else names
        except MixselError:
            if entry in entries:
                raise
            continue
        for name in columns:
            codes[name].append(code.strip())
    return codes
