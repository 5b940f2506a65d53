"""Wide tables: embeddings, images, spectra and expression."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Criterion, Family, Grouping, Search, hookimpl
from mixsel_plugins.wide.criterion import SmallSampleBIC
from mixsel_plugins.wide.family import PPCA
from mixsel_plugins.wide.grouping import Modular
from mixsel_plugins.wide.search import Communities

MIXSEL_API = 1

register_messages("wide", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("wide.toml")]


@hookimpl
def mixsel_families() -> list[Family]:
    return [PPCA()]


@hookimpl
def mixsel_criteria() -> list[Criterion]:
    return [SmallSampleBIC()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [Communities()]


@hookimpl
def mixsel_groupings() -> list[Grouping]:
    return [Modular()]
