"""Latent profile analysis, and user-supplied starting values."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Analysis, Initialiser, Search, hookimpl
from mixsel_plugins.lpa.lo_mendell_rubin import LoMendellRubin
from mixsel_plugins.lpa.multistart import Multistart, PilotMultistart
from mixsel_plugins.lpa.user_start import UserStart

MIXSEL_API = 1

__all__ = ["Multistart", "UserStart"]

register_messages("lpa", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_initialisers() -> list[Initialiser]:
    return [UserStart()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [Multistart(), PilotMultistart()]


@hookimpl
def mixsel_analyses() -> list[Analysis]:
    return [LoMendellRubin()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("lpa.toml")]
