"""Families for binary, nominal, ordinal and count columns."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Family, hookimpl
from mixsel_plugins.discrete.counts import NegativeBinomialFamily, PoissonFamily
from mixsel_plugins.discrete.nominal import NominalFamily
from mixsel_plugins.discrete.ordinal import OrdinalFamily

MIXSEL_API = 1

register_messages("discrete", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_families() -> list[Family]:
    return [NominalFamily(), OrdinalFamily(), PoissonFamily(), NegativeBinomialFamily()]
