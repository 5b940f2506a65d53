"""Declared keys of `Step.details` and `Selection.extras`."""

from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

from mixsel.model.arrays import Array

T = TypeVar("T")


class Key(str, Generic[T]):
    """A string key that declares the type and meaning of its value."""

    description: str

    def __new__(cls, name: str, description: str = "") -> Self:
        key = super().__new__(cls, name)
        key.description = description
        return key

    def get_value(self, mapping: Mapping[str, Any]) -> T | None:
        """The value under this key, or None."""
        return mapping.get(self)


# Step.details that the core reads or that several bundles share. A bundle declares its others.
INERTIA = Key[float]("inertia", "The sum of squares within clusters, in the user's units.")
LOSS = Key[float]("loss", "What the fitter minimised, if not the negative log-likelihood.")
REMAINING_GAIN = Key[float]("gain", "The log-likelihood that an unconverged fit may still gain.")
FINER_LEVEL = Key[float]("finer", "1 if it splits the best Step into clusters that are distinct.")
START_COUNT = Key[float]("starts", "The number of starts.")
CONVERGED_START_COUNT = Key[float]("finished", "The number of starts that ran to convergence.")
BEST_START_COUNT = Key[float]("reached", "The number of starts that reached the best optimum.")
MIN_DISTANCE = Key[float]("min_distance", "Between two components, if it depends on the rows.")
SEPARATION_LEVEL = Key[float](
    "separation_level", 'A search\'s own test: 0 for "none", 1 "overlapping" and 2 "separated".'
)

# Selection.extras. A name that starts with "selected_" is dropped when another Step is taken.
LINKAGE = Key[Array]("linkage", "The tree over the rows, in SciPy's format.")
BOOTSTRAP = Key[Mapping[str, Any]]("selected_bootstrap", "The bootstrap of the selected Step.")
ANALYSES = Key[Mapping[str, Any]]("selected_analyses", "The output of each analysis, by name.")
STRUCTURAL_MODEL = "structural-model"
"""The analysis, in `ANALYSES`, of covariates, outcomes, known labels and survey designs."""
COLUMN_STATISTICS = Key[Mapping[str, Any]](
    "selected_column_statistics", "After a reduction, the statistics of the input columns."
)
SEPARATION = Key[str](
    "selected_separation",
    '"separated" (every neighbouring pair is bimodal), "overlapping", or "none" (one cluster).',
)
NEARBY_KS = Key[list[int]]("nearby_ks", "The other k that nearby settings of the search select.")
MIN_K = Key[int]("min_k", "The least k that the model allows, such as the known classes, if not 1.")
REQUESTED_K = Key[list[int]]("requested_k", "The values of k that the user allowed, if any.")
CHOICE_TESTS = Key[Mapping[str, Any]]("choice_tests", "The tests behind `confidence`.")
RATIO_TESTS = Key[Mapping[str, Any]]("ratio_tests", "The bootstrap's tests, kept by `take`.")
ORIGINAL_SEPARATION = Key[str]("original_separation", "The SEPARATION of the procedure's choice.")
TAKEN_FROM = Key[int]("taken_from", "The index of the procedure's choice, after `take`.")
FIT_STATISTICS = Key[list[Any]]("fit_figures", "Classification statistics of each Step.")
