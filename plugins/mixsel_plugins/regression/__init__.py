"""Mixtures of regressions, latent class growth curves and growth mixtures."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Analysis, Family, ReportSection, Search, hookimpl
from mixsel_plugins.regression.errors import CoefficientErrors
from mixsel_plugins.regression.family import GrowthCurve, RandomIntercept, RandomSlope, Regression
from mixsel_plugins.regression.search import RegressionStarts
from mixsel_plugins.regression.section import RegressionSection

MIXSEL_API = 1

register_messages("regression", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_families() -> list[Family]:
    return [Regression(), GrowthCurve(), RandomIntercept(), RandomSlope()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [RegressionStarts()]


@hookimpl
def mixsel_analyses() -> list[Analysis]:
    return [CoefficientErrors()]


@hookimpl
def mixsel_report_sections() -> list[ReportSection]:
    return [RegressionSection()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name(f"{name}.toml") for name in ("regression", "trajectories")]
