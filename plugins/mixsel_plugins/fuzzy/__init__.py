"""Fuzzy c-means."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Fitter, hookimpl
from mixsel_plugins.fuzzy.fitter import Fuzzy

MIXSEL_API = 1

register_messages("fuzzy", Path(__file__).with_name("messages.toml"))

__all__ = ["Fuzzy"]


@hookimpl
def mixsel_fitters() -> list[Fitter]:
    return [Fuzzy()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("fuzzy-c-means.toml")]
