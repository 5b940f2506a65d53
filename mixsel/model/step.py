"""One candidate model on a path."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from attrs import field, frozen

from mixsel.model.arrays import Array
from mixsel.model.block import Block
from mixsel.model.mixture import Mixture
from mixsel.model.rule import Rule


@frozen(kw_only=True)
class Origin:
    """The operation that produced a Step."""

    kind: Literal["start", "merge", "split"] = "start"
    components: tuple[int, ...] = ()
    """The pair merged or the component split, numbered as in the parent."""
    follows: bool = False
    """Whether the parent is the Step just before this one on the path."""
    measure: float | None = None
    """The value by which the pair or the component was selected."""
    measure_name: str = ""
    phase: str = ""


@frozen(kw_only=True, eq=False, repr=False)
class Step:
    """A fitted mixture, or a hard partition scored as the mixture that it implies."""

    mixture: Mixture
    log_likelihood: float
    """In prepared units during a search; in the user's units on a result's path."""
    n_parameters: int
    status: Literal["ok", "failed"] = "ok"
    reason: str = ""
    """Why it failed."""
    converged: bool = True
    iterations: int = 0
    origin: Origin = Origin()
    rule: Rule | None = None
    """How rows are assigned, if not to the most probable component."""
    labels: Array | None = None
    """The component of each of `data.rows()`, only where no rule can reproduce it."""
    criteria: Mapping[str, float] = field(factory=dict)
    """Filled in by the engine."""
    estimated: bool = False
    """Whether the statistics are extrapolated from a sample."""
    details: Mapping[str, float] = field(factory=dict)
    """Further statistics, such as the inertia, each under a declared `Key`."""
    trace: Mapping[str, Array] = field(factory=dict)
    """Statistics by iteration, if the fitter was asked for them."""
    tally: tuple[Array, float] | None = None
    """The weight of each component's rows and of the outliers, if counted already. Not saved."""

    @classmethod
    def failed(cls, mixture: Mixture, reason: str, d: int) -> "Step":
        """A Step for a candidate that could not be fitted in d dimensions."""
        return cls(
            mixture=mixture,
            log_likelihood=np.nan,
            n_parameters=mixture.family.n_parameters(mixture.k, d),
            status="failed",
            reason=reason,
            converged=False,
        )

    @property
    def ok(self) -> bool:
        """Whether it was fitted."""
        return self.status == "ok"

    @property
    def n_components(self) -> int:
        return self.mixture.k

    @property
    def family(self) -> str:
        """The family's label."""
        return self.mixture.family.label

    def memberships(self, block: Block) -> Array:
        """Each row's probability of each component, (n, k)."""
        if self.rule is not None:
            return self.rule.memberships(block)
        return self.mixture.family.posterior(self.mixture, block)[0]

    def __repr__(self) -> str:
        outcome = f"log_likelihood={self.log_likelihood:.2f}" if self.ok else repr(self.reason)
        return f"Step(k={self.n_components}, family={self.family!r}, {outcome})"


@frozen(kw_only=True)
class Evidence:
    """The strength of the evidence that two components are two clusters."""

    pair: tuple[int, int]
    value: float
    threshold: float
    """The pair is distinct when `value` exceeds this."""
    measure: str
    """The name of the statistic in `value`."""

    @property
    def distinct(self) -> bool:
        """Whether `value` exceeds `threshold`."""
        return self.value > self.threshold


@frozen(kw_only=True)
class Groups:
    """A grouping's result for one Step."""

    clusters: tuple[int, ...]
    """The cluster of each component."""
    evidence: tuple[Evidence, ...] = ()

    @property
    def n_clusters(self) -> int:
        return len(set(self.clusters))

    @property
    def all_distinct(self) -> bool:
        """Whether every component is a separate cluster."""
        return self.n_clusters == len(self.clusters)


def compute_aic(step: Step) -> float:
    """-2 log L + 2p, for searches that screen Steps whatever the procedure's criterion."""
    return 2 * (step.n_parameters - step.log_likelihood)
