"""Latent classes for categorical and mixed tables, with variable selection."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Criterion, Family, ReportSection, Search, hookimpl
from mixsel_plugins.mixed.criterion import MixedBic
from mixsel_plugins.mixed.family import SemiparametricFamily
from mixsel_plugins.mixed.search import LatentClassSearch
from mixsel_plugins.mixed.section import ClassProfileSection

MIXSEL_API = 1

register_messages("mixed", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_families() -> list[Family]:
    return [SemiparametricFamily()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [LatentClassSearch()]


@hookimpl
def mixsel_criteria() -> list[Criterion]:
    return [MixedBic()]


@hookimpl
def mixsel_report_sections() -> list[ReportSection]:
    return [ClassProfileSection()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("mixed.toml")]
