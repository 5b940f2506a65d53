"""Upgrades of saved results that lack keys which later versions added."""

import re
from collections.abc import Mapping
from typing import Any

_CODES_BY_PREFIX = {
    "This step was taken from the path by request": "engine.step_taken",
    "These may each be one cluster": "engine.pairs_not_distinct",
    "The chosen model had not converged": "engine.not_converged",
    "The chosen model was fitted to a sample": "engine.selected_is_estimate",
    "No row is likeliest to belong": "engine.empty_clusters",
}
"""The notes that `take` replaces."""
_INCOMPLETE_ROWS = re.compile(r"([\d,]+) rows? with empty cells ")


def migrate_result(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """Recover from the text of its notes what a document without `messages` does not state."""
    if "messages" in document:
        return document
    notes = document["notes"]
    messages = {
        note: {"code": code}
        for note in notes
        for prefix, code in _CODES_BY_PREFIX.items()
        if note.startswith(prefix)
    }
    matches = filter(None, map(_INCOMPLETE_ROWS.match, notes))
    incomplete_rows = sum(int(match[1].replace(",", "")) for match in matches)
    data = {**document["data"], "incomplete_rows": incomplete_rows}
    return {**document, "data": data, "messages": messages}
