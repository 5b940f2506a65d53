"""Searches that adapt k while they run: x-means, ISODATA, leader and maximin."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Grouping, Initialiser, Search, hookimpl
from mixsel_plugins.adaptive.isodata import Isodata
from mixsel_plugins.adaptive.leader import Leader
from mixsel_plugins.adaptive.maximin import Maximin, MaximinStart
from mixsel_plugins.adaptive.rejoin import Rejoin
from mixsel_plugins.adaptive.xmeans import XMeans

MIXSEL_API = 1

MESSAGES_PATH = Path(__file__).with_name("messages.toml")
register_messages("adaptive", MESSAGES_PATH)

__all__ = ["Isodata", "Leader", "Maximin", "MaximinStart", "Rejoin", "XMeans"]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [XMeans(), Isodata(), Leader(), Maximin()]


@hookimpl
def mixsel_initialisers() -> list[Initialiser]:
    return [MaximinStart()]


@hookimpl
def mixsel_groupings() -> list[Grouping]:
    return [Rejoin()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return sorted(set(Path(__file__).parent.glob("*.toml")) - {MESSAGES_PATH})
