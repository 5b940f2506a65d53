"""The search `latent-classes`."""

from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from mixsel.model import Dataset, Step
from mixsel.plugin import Context, Reference, Search, Statement, option
from mixsel_plugins.mixed.criterion import ENTROPY_WEIGHT, MIN_CLASS_GAIN, MISFIT_PENALTY
from mixsel_plugins.mixed.family import SemiparametricFamily

REFINEMENT_TOLERANCE = 1e-5

_SELECTION_REFERENCE = Reference(
    ("Marbac, M.", "Sedki, M.", "Patin, T."),
    2020,
    "Variable selection for mixed data clustering: Application in human population genomics",
    "Journal of Classification",
    "37(1)",
    "124-142",
)


@frozen(kw_only=True)
class LatentClassSearch(Search):
    """Split and merge latent classes while selecting the columns that distinguish them.

    With any family but `semiparametric` it is the search `sweep`.
    """

    name = "latent-classes"
    handles_missing = True

    cycles: int = option(2, "The number of cycles of splits and merges.", at_least=1)
    largest: int = option(40, "The maximum k of an open range.", at_least=1)
    rows: int = option(
        2000, "The number of rows on which splits and merges are tried.", at_least=50
    )

    def __call__(self, data: Dataset, ctx: Context) -> Iterator[Step]:
        if not all(isinstance(family, SemiparametricFamily) for family in ctx.families):
            yield from ctx.part("search", "sweep")(data, ctx)
            return
        from mixsel_plugins.mixed.candidates import iter_steps  # it imports SciPy

        yield from iter_steps(data, ctx, self.cycles, self.largest, self.rows)

    def refine(self, data: Dataset, step: Step, ctx: Context) -> Step:
        fitter = ctx.part("fitter", "em", tolerance=REFINEMENT_TOLERANCE)
        refined: Step = fitter(data, step.mixture, ctx)
        return evolve(refined, details={**step.details, **refined.details})

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        if MISFIT_PENALTY not in result.selected.details:
            return
        yield Statement(
            "search",
            "Latent classes were split and merged, and fitted by an EM algorithm that also "
            "selected the columns that differ between classes.",
            (_SELECTION_REFERENCE,),
            replaces=True,
        )
        text = (
            "The mixed BIC is -2 times an approximate log Bayes factor against one class, in which "
            "every candidate may explain dependence within classes by a sparse Gaussian copula of "
            "the ordered columns and by direct effects between nominal ones."
        )
        if any(step.details.get(MISFIT_PENALTY) for step in result.path):
            text += (
                " Since local independence was rejected, each class beyond the smallest supported "
                f"number had to raise the log Bayes factor by {MIN_CLASS_GAIN:g} per observation "
                f"plus {ENTROPY_WEIGHT:g} times the classification entropy that it added."
            )
        yield Statement("choice", text)
