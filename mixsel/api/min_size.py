"""The keyword `min_size` of `select`."""

import math
from contextlib import suppress
from typing import Any

from attrs import evolve

from mixsel.config.options import build_part
from mixsel.errors import MixselError, Note
from mixsel.model import Selection
from mixsel.plugin import Preprocessor, Procedure

PART_NAME = "min-size"


def parse_min_size(value: Any) -> float:
    """A share from 0.05, "0.05" or "5%". A count of rows is refused, since 5 is ambiguous."""
    text = str(value).strip()
    share = math.nan
    with suppress(ValueError):
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= share < 1:
        raise MixselError(Note("arguments.invalid_min_size", value=value))
    return share


def add_min_size(recipe: Procedure, share: float) -> Procedure:
    """`recipe` with the preprocessor that enforces `share`, last so that it sees every Step."""
    others = (part for part in recipe.preprocessors if part.name != PART_NAME)
    part = build_part(Preprocessor.kind, {"use": PART_NAME, "share": share}, "min_size")
    return evolve(recipe, preprocessors=(*others, part))


def check_min_size(selection: Selection, share: float) -> None:
    """A search on a sample can select a cluster that falls just short on all rows."""
    smallest = min(selection.partition.sizes) / sum(selection.partition.sizes)
    if smallest < share * (1 - 1e-9):
        raise MixselError(Note("arguments.min_size_missed", smallest=smallest, share=share))
