"""The statistics of one procedure's run on one sample."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

from attrs import evolve, field, frozen

from mixsel.model import Selection, Step
from mixsel.studies.models import GenerativeModel
from mixsel.studies.procedures import CRITERIA
from mixsel.studies.similarity import compute_model_similarity


@frozen(kw_only=True, eq=False)
class Trial:
    """The statistics are those of the selected model. A failed trial has only a `reason`."""

    run: int
    seed: int
    procedure: str
    reason: str = ""
    k: int | None = None
    """The number of clusters that the procedure selected."""
    k_by: Mapping[str, int] = field(factory=dict)
    """The number of components with the lowest AIC, and BIC, on the path."""
    family: str = ""
    log_likelihood: float = math.nan
    criteria: Mapping[str, float] = field(factory=dict)
    reversals: int | None = None
    similarity: float = math.nan
    adjusted_rand: float = math.nan
    seconds: float = math.nan
    by_k: Mapping[str, Mapping[int, float]] = field(factory=dict, repr=False)
    """AIC, BIC and log-likelihood at each k, for the family with the lowest BIC at that k."""
    parameters: Mapping[str, Any] = field(factory=dict, repr=False)

    @property
    def ok(self) -> bool:
        return self.k is not None

    def with_selection(
        self, selection: Selection, truth: GenerativeModel, allowed_ks: Sequence[int] | None
    ) -> Self:
        """The trial with the statistics of `selection`. `allowed_ks` of None allows any k."""
        steps = [
            step
            for step in sorted(selection.path, key=lambda step: step.n_components)
            if step.ok and (allowed_ks is None or step.n_components in allowed_ks)
        ]
        best_steps = find_best_steps(steps).items()
        by_k = {name: {k: step.criteria[name] for k, step in best_steps} for name in CRITERIA}
        by_k["log_likelihood"] = {k: step.log_likelihood for k, step in best_steps}
        return evolve(
            self,
            k=selection.n_clusters,
            k_by={
                name: min(steps, key=lambda step: step.criteria[name]).n_components
                for name in CRITERIA
            },
            family=selection.family,
            log_likelihood=selection.log_likelihood,
            criteria={name: selection.criteria[name] for name in CRITERIA},
            reversals=count_reversals(by_k["bic"], truth.mixture.k)
            if len(best_steps) > 1
            else None,
            similarity=compute_model_similarity(truth, GenerativeModel.from_selection(selection)),
            adjusted_rand=selection.agreement.adjusted_rand if selection.agreement else math.nan,
            by_k=by_k,
            parameters=selection.parameters,
        )

    def to_row(self) -> dict[str, Any]:
        """One row of the table of runs. It omits the time, so that the seed determines it."""
        return {
            "run": self.run,
            "seed": self.seed,
            "procedure": self.procedure,
            "k": self.k,
            **{f"k_{name}": self.k_by.get(name) for name in CRITERIA},
            "family": self.family,
            "log_likelihood": self.log_likelihood,
            **{name: self.criteria.get(name, math.nan) for name in CRITERIA},
            "reversals": self.reversals,
            "similarity": self.similarity,
            "adjusted_rand": self.adjusted_rand,
            "status": "ok" if self.ok else "failed",
            "reason": str(self.reason),
        }


def find_best_steps(steps: Iterable[Step]) -> dict[int, Step]:
    """The usable Step with the lowest BIC at each k, by ascending k."""
    usable = [step for step in steps if step.ok]
    usable.sort(key=lambda step: (step.n_components, -step.criteria["bic"]))
    return {step.n_components: step for step in usable}


def count_reversals(scores: Mapping[int, float], true_k: int) -> int:
    """The steps to a smaller k that raise the score down to `true_k`, or lower it below that."""
    return sum(
        scores[low] > scores[high] if low >= true_k else scores[low] < scores[high]
        for low, high in pairwise(sorted(scores))
    )
