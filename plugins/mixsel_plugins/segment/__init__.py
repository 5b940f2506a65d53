"""Segmentation: a usable partition for each k, also where there are no natural groups."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import (
    Analysis,
    Criterion,
    Distance,
    Preprocessor,
    ReportSection,
    Search,
    hookimpl,
)
from mixsel_plugins.segment.distance import MixedDistance
from mixsel_plugins.segment.min_size import MinSize
from mixsel_plugins.segment.profiles import SegmentProfile
from mixsel_plugins.segment.search import Instability, StabilitySearch
from mixsel_plugins.segment.sections import ProfileSection, SegmentsSection
from mixsel_plugins.segment.skew import CompressSkew

MIXSEL_API = 1

register_messages("segment", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_distances() -> list[Distance]:
    return [MixedDistance()]


@hookimpl
def mixsel_preprocessors() -> list[Preprocessor]:
    return [CompressSkew(), MinSize()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [StabilitySearch()]


@hookimpl
def mixsel_criteria() -> list[Criterion]:
    return [Instability()]


@hookimpl
def mixsel_analyses() -> list[Analysis]:
    return [SegmentProfile()]


@hookimpl
def mixsel_report_sections() -> list[ReportSection]:
    return [SegmentsSection(), ProfileSection()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("segment.toml")]
