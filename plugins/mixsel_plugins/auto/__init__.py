"""The default procedure."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Grouping, MergeCriterion, Preprocessor, Search, hookimpl
from mixsel_plugins.auto.runnalls import Runnalls
from mixsel_plugins.auto.search import Overfit
from mixsel_plugins.auto.skew import Skew
from mixsel_plugins.auto.unimodal import Unimodal

MIXSEL_API = 1

register_messages("auto", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [Path(__file__).with_name("auto.toml")]


@hookimpl
def mixsel_merge_criteria() -> list[MergeCriterion]:
    return [Runnalls()]


@hookimpl
def mixsel_preprocessors() -> list[Preprocessor]:
    return [Skew()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [Overfit()]


@hookimpl
def mixsel_groupings() -> list[Grouping]:
    return [Unimodal()]
