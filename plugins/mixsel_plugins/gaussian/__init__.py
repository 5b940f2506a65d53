"""Normal and Student t families, in 14 covariance structures each."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Family, hookimpl
from mixsel_plugins.gaussian.normal import Normal
from mixsel_plugins.gaussian.structures import STRUCTURES
from mixsel_plugins.gaussian.student import Student

MIXSEL_API = 1

__all__ = ["Normal", "Student"]

register_messages("gaussian", Path(__file__).with_name("messages.toml"))


@hookimpl
def mixsel_families() -> list[Family]:
    structures = STRUCTURES.values()
    return [cls(structure=structure) for cls in (Normal, Student) for structure in structures]
