"""The classifiers: nearest centre, linear, quadratic and logistic, and a mixture for each class."""

from pathlib import Path

from mixsel.errors import register_messages
from mixsel.plugin import Classifier, hookimpl
from mixsel_plugins.discriminant.linear import Linear
from mixsel_plugins.discriminant.logistic import Logistic
from mixsel_plugins.discriminant.mixtures import ClassMixtures
from mixsel_plugins.discriminant.nearest import NearestCentre
from mixsel_plugins.discriminant.quadratic import Quadratic

MIXSEL_API = 1

register_messages("discriminant", Path(__file__).with_name("messages.toml"))

__all__ = ["ClassMixtures", "Linear", "Logistic", "NearestCentre", "Quadratic"]


@hookimpl
def mixsel_classifiers() -> list[Classifier]:
    return [NearestCentre(), Linear(), Quadratic(), Logistic(), ClassMixtures()]
