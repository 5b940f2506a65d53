"""Groupings that join components into clusters."""

from attrs import frozen

from mixsel.model import Dataset, Groups, Step
from mixsel.plugin import Context, Grouping, hookimpl
from mixsel_plugins.groupings.entropy import Entropy
from mixsel_plugins.groupings.ridgeline import Ridgeline

MIXSEL_API = 1

__all__ = ["Entropy", "Ridgeline", "Separate"]


@frozen
class Separate(Grouping):
    """Every component is a cluster."""

    name = "none"
    handles_missing = True

    def __call__(self, step: Step, data: Dataset, ctx: Context) -> Groups:
        return Groups(clusters=tuple(range(step.n_components)))


@hookimpl
def mixsel_groupings() -> list[Grouping]:
    return [Separate(), Ridgeline(), Entropy()]
