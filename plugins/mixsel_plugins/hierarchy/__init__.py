"""Trees over the rows: agglomerative, divisive and minimum spanning."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Initialiser, Search, hookimpl
from mixsel_plugins.hierarchy.agglomerative import Agglomerative, HierarchicalStart
from mixsel_plugins.hierarchy.divisive import Divisive
from mixsel_plugins.hierarchy.mst import SpanningTree

MIXSEL_API = 1

MESSAGES_PATH = Path(__file__).with_name("messages.toml")
register_messages("hierarchy", MESSAGES_PATH)

__all__ = ["Agglomerative", "Divisive", "HierarchicalStart", "SpanningTree"]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [Agglomerative(), Divisive(), SpanningTree()]


@hookimpl
def mixsel_initialisers() -> list[Initialiser]:
    return [HierarchicalStart()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return sorted(set(Path(__file__).parent.glob("*.toml")) - {MESSAGES_PATH})
