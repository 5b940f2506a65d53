"""Latent class analysis."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Analysis, Initialiser, Preprocessor, ReportSection, hookimpl
from mixsel_plugins.lca.goodness_of_fit import GoodnessOfFit
from mixsel_plugins.lca.identification import Identification
from mixsel_plugins.lca.item_statistics import ItemStatistics
from mixsel_plugins.lca.sections import ItemSection, ResidualSection
from mixsel_plugins.lca.starts import RandomClasses

MIXSEL_API = 1

register_messages("lca", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_initialisers() -> list[Initialiser]:
    return [RandomClasses()]


@hookimpl
def mixsel_preprocessors() -> list[Preprocessor]:
    return [Identification()]


@hookimpl
def mixsel_analyses() -> list[Analysis]:
    return [GoodnessOfFit(), ItemStatistics()]


@hookimpl
def mixsel_report_sections() -> list[ReportSection]:
    return [ItemSection(), ResidualSection()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("lca.toml")]
