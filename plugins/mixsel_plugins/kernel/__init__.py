"""Kernel reduction (Scott & Szewczyk 2001; Kaneda & Arai): the descent, its measures, and L2E."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Criterion, Fitter, Initialiser, MergeCriterion, Search, hookimpl
from mixsel_plugins.kernel.descent import Descent
from mixsel_plugins.kernel.kernels import Kernels
from mixsel_plugins.kernel.l2e import L2E
from mixsel_plugins.kernel.measures import DiagonalRunnalls, Measure1, Measure2
from mixsel_plugins.kernel.phase import Phase
from mixsel_plugins.kernel.polished import PolishedBIC

MIXSEL_API = 1

__all__ = ["L2E", "Descent", "Kernels", "Measure1", "Measure2", "Phase", "PolishedBIC"]

register_messages("kernel", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_initialisers() -> list[Initialiser]:
    return [Kernels()]


@hookimpl
def mixsel_fitters() -> list[Fitter]:
    return [L2E()]


@hookimpl
def mixsel_merge_criteria() -> list[MergeCriterion]:
    return [Measure1(), Measure2(), DiagonalRunnalls()]


@hookimpl
def mixsel_criteria() -> list[Criterion]:
    return [PolishedBIC()]


@hookimpl
def mixsel_searches() -> list[Search]:
    return [Descent()]


@hookimpl
def mixsel_procedures() -> list[Path]:
    return [
        Path(__file__).with_name(f"{name}.toml") for name in ("l2e", "procedure-a", "procedure-b")
    ]
