"""EM, and the sweep over k."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Fitter, Search, hookimpl
from mixsel_plugins.em.fitter import EM
from mixsel_plugins.em.sweep import Sweep

MIXSEL_API = 1

__all__ = ["EM", "Sweep"]

register_messages("sweep", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_fitters() -> list[Fitter]:
    return [EM()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [Sweep()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("em.toml")]
