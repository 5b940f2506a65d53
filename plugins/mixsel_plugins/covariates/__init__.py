"""The clusters against other columns: covariates, outcomes, known labels and survey designs."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Analysis, Family, Grouping, Preprocessor, ReportSection, hookimpl
from mixsel_plugins.covariates.analysis import StructuralModel
from mixsel_plugins.covariates.family import ConditionalFamily
from mixsel_plugins.covariates.grouping import KnownClasses
from mixsel_plugins.covariates.refit import Conditioning
from mixsel_plugins.covariates.section import StructuralSection

MIXSEL_API = 1

register_messages("covariates", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_analyses() -> list[Analysis]:
    return [StructuralModel()]


@hookimpl
def mixsel_families() -> list[Family]:
    return [ConditionalFamily()]


@hookimpl
def mixsel_groupings() -> list[Grouping]:
    return [KnownClasses()]


@hookimpl
def mixsel_preprocessors() -> list[Preprocessor]:
    return [Conditioning()]


@hookimpl
def mixsel_report_sections() -> list[ReportSection]:
    return [StructuralSection()]
