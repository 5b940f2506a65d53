"""Facts about the choice of k, which the sections and the methods paragraph share."""

import math
from typing import Literal

from attrs import frozen

from mixsel.model import Selection
from mixsel.model.keys import MIN_K, TAKEN_FROM
from mixsel.report.stages import Stage, list_best_stages, list_stages


@frozen(kw_only=True, eq=False)
class ModelChoice:
    """How the selected Step compares with the other Steps on its path."""

    next_best: Stage | None
    """The best Step of another k."""
    delta: float
    """The criterion of `next_best` minus that of the selected Step; NaN without `next_best`."""
    bic_choice: Stage | None
    """The Step with the lowest BIC, if it has another k and the user did not choose."""
    is_user_choice: bool
    """Whether the user's k, or `take`, overruled the criterion."""
    has_other_k: bool
    """Whether the path has a Step of another k."""
    boundary: Literal["largest", "smallest"] | None
    """Set if the selected k is at this end of several that were fitted, and more exist beyond."""


def evaluate_model_choice(selection: Selection) -> ModelChoice:
    """Compare the selected Step of `selection` with the best Step of each other k."""
    k = selection.n_components
    stages = list_best_stages(selection)
    next_best = _find_next_best(stages, k)
    delta = next_best.score - selection.criteria[selection.criterion] if next_best else math.nan
    is_overruled = next_best is not None and not next_best.step.estimated and delta < 0
    is_user_choice = is_overruled or TAKEN_FROM in selection.extras

    bic_choice = None
    if "bic" in selection.criteria and not is_user_choice:
        fitted = (stage for stage in list_stages(selection) if stage.step.ok)
        bic_choice = min(fitted, key=lambda stage: stage.step.criteria["bic"])

    fitted_ks = [stage.k for stage in stages if stage.step.ok]
    boundary: Literal["largest", "smallest"] | None = None
    if len(stages) > 1 and not is_user_choice:
        if k == max(fitted_ks):
            boundary = "largest"
        elif k == min(fitted_ks) > selection.extras.get(MIN_K, 1):
            boundary = "smallest"
    return ModelChoice(
        next_best=next_best,
        delta=delta,
        bic_choice=bic_choice if bic_choice and bic_choice.k != k else None,
        is_user_choice=is_user_choice,
        has_other_k=len(stages) > 1,
        boundary=boundary,
    )


def format_delta(delta: float) -> str:
    """A non-negative difference between two values of a criterion."""
    if delta >= 100:
        return f"{delta:,.0f}"
    return f"{delta:.1f}" if delta >= 0.1 else f"{delta:.2g}"


def _find_next_best(stages: list[Stage], k: int) -> Stage | None:
    """The grouping never tests Steps that score worse than the selected one.

    So once it has vetoed a larger k, no k beyond that one counts as an alternative.
    """
    limit = min((stage.k for stage in stages if stage.vetoed and stage.k > k), default=math.inf)
    candidates = (
        stage
        for stage in stages
        if stage.k != k and stage.k < limit and not stage.vetoed and stage.score < math.inf
    )
    return min(candidates, key=lambda stage: stage.score, default=None)
