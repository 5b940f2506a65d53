"""The Student t family."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from mixsel.model import Array, Dataset, Mixture, Preparation, Summary
from mixsel.plugin import option
from mixsel_plugins.gaussian.degrees import INITIAL_NU
from mixsel_plugins.gaussian.elliptical import Elliptical


@frozen(kw_only=True)
class Student(Elliptical):
    """Student t components with one shared degrees of freedom, in the same 14 structures."""

    nu: float | None = option(
        None, "The degrees of freedom; if omitted, estimated between 2.5 and 200.", above=2
    )

    @property
    def name(self) -> str:
        return f"t-{self.structure.code}"

    @property
    def estimates_nu(self) -> bool:
        return self.nu is None

    def from_moments(self, weights: Array, means: Array, covariances: Array) -> Mixture:
        mixture = super().from_moments(weights, means, covariances)
        return Mixture(self, weights, mixture.parameters, {"nu": self.nu or INITIAL_NU})

    def _initialise_shared(self, previous: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
        nu = self.nu or previous.get("nu", INITIAL_NU)
        return super()._initialise_shared(previous, data) | {"nu": nu}

    def describe(self, mixture: Mixture, preparation: Preparation) -> dict[str, Any]:
        """A t's covariance is its scatter times nu / (nu - 2)."""
        description = super().describe(mixture, preparation)
        nu = mixture.shared["nu"]
        factor = nu / (nu - 2)
        scatters = description["covariances"]
        if preparation.transforms:  # the means depend on the covariances, not linearly
            parameters = {**mixture.parameters, "covariances": mixture["covariances"] * factor}
            description = super().describe(evolve(mixture, parameters=parameters), preparation)
            scatters = description["covariances"] / factor
        return description | {"covariances": scatters * factor, "scatters": scatters, "nu": nu}

    def summarise_components(
        self, mixture: Mixture, preparation: Preparation
    ) -> tuple[Summary, ...]:
        """Means and covariances. The scatters are proportional to the latter."""
        summaries = super().summarise_components(mixture, preparation)
        return tuple(summary for summary in summaries if summary.name != "scatters")
