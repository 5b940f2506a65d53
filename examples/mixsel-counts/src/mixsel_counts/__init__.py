"""Mixtures of counts for mixsel."""

from pathlib import Path

from mixsel.plugin import Family, MergeCriterion, hookimpl

from mixsel_counts.hellinger import Hellinger
from mixsel_counts.poisson import Poisson

MIXSEL_API = 1

__all__ = ["Hellinger", "Poisson"]


@hookimpl
def mixsel_families() -> list[Family]:
    return [Poisson()]


@hookimpl
def mixsel_merge_criteria() -> list[MergeCriterion]:
    return [Hellinger()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("counts.toml")]
