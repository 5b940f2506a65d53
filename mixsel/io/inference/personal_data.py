"""Columns of names or contact details, whose values must stay out of shared output."""

import re
from collections.abc import Sequence

from mixsel.model.arrays import Array

_PERSONAL_COLUMN = re.compile(
    r"(?<![a-z])((user|first|last|full|sur|nick)?name|e-?mail|(tele)?phone|address|birth(day|date)?"
    r"|dob|author|owner|contact|login)s?(?![a-z])"
    r"|^(user|person|customer|client|patient|employee|interviewer|respondent)$",
    re.IGNORECASE,
)
_PERSONAL_VALUE = re.compile(r"\S@\S|://|\d([ ().-]{0,2}\d){6}")
"""An e-mail address, a URL, or seven digits, as in a telephone number or a date."""
_EMAIL_ADDRESS = re.compile(r"\S@\S+\.\w")


def is_personal(name: str, labels: Sequence[str]) -> bool:
    """Whether most `labels` are e-mail addresses or, under a personal `name`, full names.

    It is stricter than `has_personal_values`, since the column is then not clustered.
    """
    has_personal_name = bool(_PERSONAL_COLUMN.search(name))
    count = sum(
        bool(_EMAIL_ADDRESS.search(label)) or (has_personal_name and _is_full_name(label))
        for label in labels
    )
    return 2 * count > len(labels)


def has_personal_values(name: str, levels: Array) -> bool:
    """Whether the column's name or its distinct `levels` suggest names or contact details."""
    if _PERSONAL_COLUMN.search(name):
        return True
    if levels.dtype.kind == "f":
        return False
    texts = list(map(str, levels))
    has_full_names = sum(map(_is_full_name, texts)) > len(texts) / 2
    return has_full_names or any(map(_PERSONAL_VALUE.search, texts))


def _is_full_name(text: str) -> bool:
    """Whether `text` is two or more capitalised words. A final letter, as in "Group A", is not."""
    words = text.split()
    return len(words) > 1 and all(word[0].isupper() for word in words) and len(words[-1]) > 1
