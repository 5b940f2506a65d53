"""Gamma mixtures, for positive and skewed measurements."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Family, hookimpl
from mixsel_plugins.gamma.family import Gamma

MIXSEL_API = 1

__all__ = ["Gamma"]

register_messages("gamma", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_families() -> list[Family]:
    return [Gamma()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("gamma-reduction.toml")]
