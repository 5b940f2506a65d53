"""The classifier: a supervised method that learns known classes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias

from attrs import frozen

from mixsel.model import Array, Mixture, Preparation
from mixsel.model.part import Part

Fitted: TypeAlias = Mapping[str, Any]
"""A classifier's fitted values, which are saved: arrays, numbers, strings, Mixtures and lists."""


@frozen(kw_only=True, eq=False, repr=False)
class Training:
    """n complete rows of g classes, none of them empty, in the user's units after any transform.

    No column is constant or a linear function of the others.
    """

    rows: Array
    """(n, d)."""
    classes: Array
    """(n,) each row's class, from 0."""
    weights: Array
    """(n,) positive. A weight of 2 is the same as a repeated row."""
    names: tuple[str, ...]
    """The names of the g classes."""
    columns: tuple[str, ...]
    """The names of the d columns."""
    priors: Array
    """(g,), summing to 1."""
    sizes: Array
    """(g,) the weight of each class."""
    means: Array
    """(g, d)."""
    scatters: Array
    """(g, d, d) the sums of squares and products about each class's mean."""

    @property
    def scatter(self) -> Array:
        """(d, d) the sums of squares and products about the mean of all rows."""
        deviations = self.means - self.sizes @ self.means / self.sizes.sum()
        total: Array = self.scatters.sum(axis=0) + (deviations.T * self.sizes) @ deviations
        return total


class Lesson(Protocol):
    """The training context: the services of the engine that `Classifier.fit` may use."""

    @property
    def seed(self) -> int:
        """The only source of randomness."""

    def note(self, text: str) -> None:
        """Add a `Note` or plain text to the result's notes."""

    def mixtures(
        self, training: Training, procedure: Any, k: Any, options: Mapping[str, Any]
    ) -> tuple[Preparation, list[Mixture]]:
        """The mixture that a procedure selects for each class, without any noise component.

        All are in the units of the returned Preparation.
        """


class Classifier(Part, Protocol):
    """Assigns a row to the class with the largest discriminant."""

    kind: ClassVar[str] = "classifier"

    def fit(self, training: Training, ctx: Lesson) -> Fitted:
        """Fit the classes, or raise FitError that names the class or column that prevents it."""

    def discriminants(self, fitted: Fitted, rows: Array) -> Array:
        """(n, g) from complete rows (n, d). It is called on chunks of a table, from threads."""

    @property
    def probabilistic(self) -> bool:
        """Whether discriminants are log posteriors, up to a term that all classes share.

        If not, priors are rejected, and a row's probability is 1 for its class.
        """
        return True

    def leave_one_out(self, training: Training, fitted: Fitted) -> Array | None:
        """Each row's discriminants (n, g) with min(its weight, 1) removed from the fit.

        The priors are fixed. The engine refits for each row with NaN or, given None, for all rows.
        """
        return None

    def scores(self, fitted: Fitted, rows: Array, names: Sequence[str]) -> dict[str, Array]:
        """Named values (n,) for each row, such as canonical scores or distances to classes."""
        return {}

    def describe(
        self, fitted: Fitted, columns: Sequence[str], names: Sequence[str]
    ) -> Mapping[str, Any]:
        """The plain values and arrays that the report and the JSON show.

        With `axes`, a list of names, the report lays out arrays (d, axes) and (axes,) as a table.
        """
        return {}
