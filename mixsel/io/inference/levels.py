"""The levels of a categorical column: their order, and each row's index into them."""

import hashlib
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mixsel.io import notation
from mixsel.model.arrays import Array

BLANK_LEVEL = "(blank)"
"""The level of an empty cell in a checkbox column."""
_NUMBER = r"([-+]?\d+(?:\.\d+)?)"
_NUMBERED_ANSWER = re.compile(
    rf"[(\[]?{_NUMBER}(?:[)\].:]?\s+\D.*|[)\].:=-]\D.*)?|\D.*(?:[(\[]| - |= ?){_NUMBER}[)\]]?"
)
"""2 Quite well, 2=Agree, Agree (4) or a plain 3."""
_INTERVAL = re.compile(
    r"(?P<below>[<≤]=?|under|below|less than|up to)?(?:[>≥]=?|over|above|more than)? ?[(\[]?[$€£]?"
    r"(?P<bound>\d[\d,]*(?:\.\d+)?)k?(?: ?(?:-|to|,) ?[$€£]?\d.*|\+.*| \D*)?"
)
"""18-24, <18, 65+ or $10,000 to $19,999."""


@cache
def _load_vocabulary() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("rating_scales.toml").read_text("utf-8"))


def fold_label(label: str) -> str:
    """The key of a level, which ignores case, width, spacing and a final point."""
    return " ".join(notation.normalise_text(label).casefold().rstrip("\0.").split())


def digest_label(label: str) -> str:
    """The placeholder under which a rare level is saved. It still matches `label` in new rows."""
    return "#" + hashlib.sha256(fold_label(label).encode(errors="replace")).hexdigest()[:10]


def is_non_response(label: str) -> bool:
    """Whether `label` is an answer such as "Don't know", with or without its number."""
    words = fold_label(label).strip("0123456789()[]=:.- ")
    return words in _load_vocabulary()["non_responses"]


def _rank_numbered(answers: Sequence[str]) -> list[float] | None:
    matches = [match for match in map(_NUMBERED_ANSWER.fullmatch, answers) if match]
    ranks = [float(match[1] or match[2]) for match in matches]
    return ranks if len(set(ranks)) == len(answers) else None


def _rank_intervals(answers: Sequence[str]) -> list[float] | None:
    matches = [match for match in map(_INTERVAL.fullmatch, answers) if match]
    ranks = [float(m["bound"].replace(",", "")) - 0.01 * bool(m["below"]) for m in matches]
    return ranks if len(ranks) == len(answers) and 2 * len(set(ranks)) > len(ranks) else None


def _rank_listed(answers: Sequence[str]) -> list[float] | None:
    for scale in _load_vocabulary()["scales"]:
        ranks = {name: rank for rank, names in enumerate(scale) for name in names.split("|")}
        if ranks.keys() >= set(answers):
            return [ranks[answer] for answer in answers]
    return None


def _rank_graded(answers: Sequence[str]) -> list[float] | None:
    """The ranks of answers that grade one word: very unlikely, unlikely, neutral, likely."""
    vocabulary = _load_vocabulary()
    modifiers = "|".join(sorted(filter(None, vocabulary["modifiers"]), key=len, reverse=True))
    pattern = re.compile(rf"(?:({modifiers}) )?(.+?)(?: ({modifiers}))?")
    grades = {}
    for answer in answers:
        is_midpoint = answer in vocabulary["midpoints"] or answer.startswith("neither")
        if not is_midpoint and (match := pattern.fullmatch(answer)):
            grades[answer] = (match[2], vocabulary["modifiers"][match[1] or match[3] or ""])
    words = {word for word, _ in grades.values()}
    antonyms = {
        word
        for word in words
        if vocabulary["antonyms"].get(word, re.sub("^(dis|un|in|im)", "", word)) in words - {word}
    }
    if len(words - antonyms) != 1:
        return None
    if words <= {"disagree", "dissatisfied", "unlikely", "unimportant"}:
        antonyms = words
    ranks = {key: -grade if word in antonyms else grade for key, (word, grade) in grades.items()}
    return [ranks.get(answer, 0) for answer in answers]


def sort_scale(labels: Sequence[str]) -> list[str] | None:
    """`labels` in ascending order and without non-responses, or None if they are not a scale."""
    labels = [label for label in labels if not is_non_response(label)]
    answers = [fold_label(label).replace("_", " ") for label in labels]
    if len(labels) < 2:
        return None
    for rank_answers in (_rank_numbered, _rank_intervals, _rank_listed, _rank_graded):
        if ranks := rank_answers(answers):
            return [labels[index] for index in np.argsort(ranks, kind="stable")]
    return None


def list_levels(
    labels: Sequence[str], indices: Array, late_labels: Collection[str] = ()
) -> list[str]:
    """The `labels` that `indices` or `late_labels` use, each in its most frequent spelling."""
    counts = np.bincount(indices, minlength=len(labels)).tolist()
    spellings: dict[str, Counter[str]] = {}
    for label, count in [*zip(labels, counts, strict=True), *((label, 1) for label in late_labels)]:
        spellings.setdefault(fold_label(label), Counter())[label] += count
    return [max(c, key=c.__getitem__) for key, c in spellings.items() if key and c.total()]


def encode_levels(
    labels: Sequence[str], indices: Array, levels: Sequence[str], ignore_case: bool = True
) -> tuple[Array, list[str]]:
    """Each row's index (rows,) into `levels` or else NaN, and the used labels that are no level."""
    exact = {level: float(index) for index, level in enumerate(levels)}
    exact[""] = exact.get(BLANK_LEVEL, np.nan)
    folded = {fold_label(level): index for level, index in exact.items() if ignore_case}
    codes = np.array([exact.get(label, folded.get(fold_label(label), -1)) for label in labels])
    for index in np.flatnonzero(codes < 0).tolist():
        codes[index] = exact.get(digest_label(labels[index]), -1)
    is_unknown = codes < 0
    is_used = np.bincount(indices, minlength=len(labels)) > 0
    unknown = [labels[index] for index in np.flatnonzero(is_unknown & is_used).tolist()]
    return np.where(is_unknown, np.nan, codes).take(indices), unknown
