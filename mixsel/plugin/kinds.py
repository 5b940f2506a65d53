"""The parts of a procedure, the Procedure and the Context, which all refer to each other."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

import numpy as np
from attrs import field, frozen

from mixsel.model import Array, Block, Dataset, Groups, Mixture, Preparation, Projection, Step
from mixsel.model.mixture import Family
from mixsel.model.part import Part, option
from mixsel.model.rule import Distance
from mixsel.plugin.outputs import Analysis


class Initialiser(Part, Protocol):
    """Makes a starting mixture."""

    kind: ClassVar[str] = "initialiser"
    accepts_start: ClassVar[bool] = False
    """Whether its options `weights`, `means`, `covariances` and `parameters` receive `start=`."""

    def __call__(self, data: Dataset, family: Family, k: int | None, ctx: "Context") -> Mixture:
        """k components of `family`; with `k=None`, any number for a descent to reduce."""


class Fitter(Part, Protocol):
    """Improves a mixture against the data."""

    kind: ClassVar[str] = "fitter"

    def __call__(
        self, data: Dataset, mixture: Mixture, ctx: "Context", free: Sequence[int] | None = None
    ) -> Step:
        """Fit the components in `free` (all by default). A failure is a Step with its reason."""


class MergeCriterion(Part, Protocol):
    """Computes the cost of merging pairs of components."""

    kind: ClassVar[str] = "merge criterion"

    def __call__(self, mixture: Mixture, pairs: Array, replacements: Mixture) -> Array:
        """The cost (m,) of each of `pairs` (m, 2), given their m merged `replacements`."""

    @property
    def pairwise(self) -> bool:
        """Whether a cost depends on its pair alone, so that it is cached from step to step.

        If not, costs are recomputed, on replacements that have been fitted.
        """
        return True

    @property
    def handles_missing(self) -> bool:
        return True

    def measure(self, cost: float) -> float:
        """The value that reports show for a cost."""
        return cost


class Criterion(Part, Protocol):
    """An information criterion: scores Steps, lower being better."""

    kind: ClassVar[str] = "criterion"

    def __call__(self, steps: Sequence[Step], data: Dataset, ctx: "Context") -> Array:
        """One score for each Step. All of them have status "ok"."""

    @property
    def handles_missing(self) -> bool:
        return True


class Search(Part, Protocol):
    """Yields the candidates: the path."""

    kind: ClassVar[str] = "search"

    def __call__(self, data: Dataset, ctx: "Context") -> Iterator[Step]:
        """Steps for the k in `ctx.k` and, while the score improves, up to `ctx.limit`."""


@runtime_checkable
class Refining(Protocol):
    """A search that may run on a sample of large data, then refine its best Steps on all rows."""

    def refine(self, data: Dataset, step: Step, ctx: "Context") -> Step:
        """Converge on all of `data` a Step that was found on a sample."""


class Grouping(Part, Protocol):
    """Decides which components make one cluster."""

    kind: ClassVar[str] = "grouping"

    def __call__(self, step: Step, data: Dataset, ctx: "Context") -> Groups:
        """The cluster of each of the Step's components, and the evidence."""

    @property
    def vetoes(self) -> bool:
        """Whether components that are not distinct reject their Step, rather than being joined."""
        return False

    def objection(self, step: Step, data: Dataset, ctx: "Context") -> tuple[int, ...]:
        """Two components that are one cluster, or one that is no cluster; empty if there is none.

        Override it to stop at the first that is found.
        """
        clusters = self(step, data, ctx).clusters
        joined = ((clusters.index(c), j) for j, c in enumerate(clusters) if c in clusters[:j])
        return next(joined, ())


@frozen(kw_only=True, eq=False)
class Pilot:
    """The sample from which preprocessors are fitted: distinct rows, after any transform."""

    values: Array
    """(n, d) in the user's units; NaN marks a missing value."""
    weights: Array
    """(n,)."""
    medians: Array
    """(d,)."""
    spreads: Array
    """(d,) winsorised standard deviations."""
    fences: Array
    """(2, d) the bounds beyond which a value is an extreme outlier."""
    procedure: "Procedure"

    @cached_property
    def inliers(self) -> Block:
        """The complete rows within the fences, in the user's units."""
        low, high = self.fences
        is_inlier = ((self.values >= low) & (self.values <= high)).all(axis=1)
        indices = slice(None) if is_inlier.all() else is_inlier
        return Block(self.values[indices], self.weights[indices], np.zeros(len(low)), complete=True)


@frozen(eq=False)
class Preprocessed:
    """A preprocessor's result. An exclusion, a projection or a transform restarts preprocessing."""

    preparation: Preparation
    excluded: Mapping[str, str] = field(factory=dict, kw_only=True)
    """Columns to exclude, each with the reason."""
    projection: Projection | None = field(default=None, kw_only=True)
    """Replaces the columns with linear combinations of them. A run takes at most one."""
    transforms: Mapping[str, str] = field(factory=dict, kw_only=True)
    """Transforms to add, by column. Columns that have one, or that the user set, are skipped."""
    notes: tuple[str, ...] = field(default=(), kw_only=True)


@frozen
class Proposal:
    """Transforms whose run is kept if its criterion, in the user's units, is lower by `penalty`."""

    transforms: Mapping[str, str]
    """By column, as `select` takes them."""
    penalty: float
    notes: tuple[str, ...] = ()
    """Added to the result if the run is kept."""


class Preprocessor(Part, Protocol):
    """Decides how columns are prepared. The decision is saved, and applies to new rows too."""

    kind: ClassVar[str] = "preprocessor"

    def __call__(self, pilot: Pilot, preparation: Preparation) -> Preprocessed:
        """Revise `preparation`, which holds the decisions of the preprocessors before this one."""

    def propose_transforms(
        self, step: Step, data: Dataset, procedure: "Procedure"
    ) -> Proposal | None:
        """Transforms for a second run, given the Step that the first selected on `data`."""
        return None

    def revise_path(self, path: Sequence[Step], data: Dataset, ctx: "Context") -> Sequence[Step]:
        """The search's `path`, or one that replaces it. Its Steps must model all of `data`."""
        return path

    @property
    def handles_missing(self) -> bool:
        return True


@frozen(kw_only=True)
class Delegates:
    """The name of the procedure that takes over each kind of table."""

    categorical: str | None = option(
        None, "If half of the columns are categorical, or the measurements show no clusters."
    )
    wide: str | None = option(
        None, "If the table is sparse, has `wide_columns` measurements, or has 40 and 1,000 rows."
    )
    wide_columns: int = option(64, "The least number of columns of a wide table.", at_least=2)


@frozen(kw_only=True)
class Procedure:
    """The top-level keys of a procedure file. In Python, a part is an object, a name or a dict."""

    name: str = "custom"
    description: str = option("", "One line that says what the procedure does.")
    search: Search = option(None, "The search that yields the candidates.")
    criterion: Criterion = option("bic", "The criterion that selects among them.")
    criteria: tuple[Criterion, ...] = option(("aic", "bic"), "Criteria that are reported too.")
    grouping: Grouping = option("none", "Which components make one cluster.")
    families: tuple[Family, ...] = option(("VVV",), "The families to try.")
    scale: Literal["standard", "none", "auto"] = option(
        "standard",
        "Standardise the columns, keep their units, or keep them unless spreads differ tenfold.",
    )
    rounding: Literal["auto", "none"] = option(
        "auto", "Whether the likelihood models discretised columns and point masses."
    )
    duplicates: Literal["auto", "independent"] = option(
        "auto", "Whether repeats of finely measured rows count as independent observations."
    )
    preprocessors: tuple[Preprocessor, ...] = option(
        ("redundant-columns", "scaling", "rounding"),
        "The preprocessors, in the order applied.",
    )
    sample: bool = option(True, "Search large data on a sample, then refine on all rows.")
    indicators: Literal["numeric", "typed", "nominal"] = option(
        "numeric",
        "Cluster the measurements, every column by its inferred type, or every column as nominal.",
    )
    analyses: tuple[Analysis, ...] = option((), "Statistics of the result that are saved with it.")
    delegates: Delegates = option(
        Delegates(),
        "The procedures that take over some tables. They are not inherited, and do not apply when "
        "the model's keys are overridden.",
    )


class Context(Protocol):
    """The state of one run. Through it a part reaches the criterion and other bundles."""

    @property
    def procedure(self) -> Procedure:
        """The procedure being run."""

    @property
    def rng(self) -> np.random.Generator:
        """The run's only source of randomness."""

    @property
    def k(self) -> Sequence[int]:
        """The numbers of components to cover, ascending: the user's, or else 1 to 12."""

    @property
    def open(self) -> bool:
        """True when the user gave no k: then a Step of any size may be selected."""

    @property
    def limit(self) -> int:
        """The largest k that a search may grow to: `k[-1]` unless the range is open."""

    @property
    def families(self) -> tuple[Family, ...]:
        """The procedure's families, without those that coincide for these data."""

    def score(self, steps: Sequence[Step], data: Dataset) -> Array:
        """The procedure's criterion for each Step; infinity for one that failed."""

    def objection(self, step: Step, data: Dataset) -> tuple[int, ...]:
        """The components for which the grouping vetoes the Step, if any. The result is cached."""

    def best(self, steps: Sequence[Step], data: Dataset) -> Step | None:
        """The best-scoring Step that is not vetoed."""

    def part(self, kind: str, name: str, **options: Any) -> Any:
        """A registered part, such as `ctx.part("fitter", "em", iterations=5)`."""

    def select(self, data: Dataset, procedure: Any, k: Sequence[int] | None = None) -> Step:
        """The Step that another procedure selects on `data`, in prepared units."""

    def progress(self, task: str, done: int, total: int | None) -> None:
        """Report progress: `done` of `total` units of `task`."""

    def note(self, text: str) -> None:
        """Add a `Note` or plain text to the result's notes. Repeats are ignored."""

    def keep(self, name: str, value: Any) -> None:
        """Store an array or a plain JSON value in the result's `extras`, under a `Key`."""


KINDS: dict[str, type] = {
    "initialiser": Initialiser,
    "fitter": Fitter,
    "merge criterion": MergeCriterion,
    "distance": Distance,
    "criterion": Criterion,
    "family": Family,
    "search": Search,
    "grouping": Grouping,
    "preprocessor": Preprocessor,
    "analysis": Analysis,
}
