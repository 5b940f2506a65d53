"""The parts that derive output from a result: analyses and report sections."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from mixsel.model.part import Part


class Analysis(Part, Protocol):
    """Computes statistics of a result from its rows. They are saved, for sections to present."""

    kind: ClassVar[str] = "analysis"
    extends_fit_table: ClassVar[bool] = False
    """Whether its output's "steps" has, for each Step, further statistics for the fit table."""

    def __call__(self, result: Any) -> Mapping[str, Any]:
        """Numbers, strings, lists and arrays, from which no single row can be recovered.

        `result` has its `dataset` and `source`. `result.get_analysis(name)` returns the mapping
        in JSON's types, with None for NaN.
        """

    @property
    def handles_missing(self) -> bool:
        return True


class ReportSection(Part, Protocol):
    """One section of a result's report: in the terminal, the HTML page and notebooks."""

    kind: ClassVar[str] = "report section"

    def __call__(self, result: Any, detailed: bool) -> Any:
        """A `mixsel.report.document.Document`, empty if the section does not apply to `result`.

        `detailed` is true under `--all` and on the HTML page. `result.table` is None if the result
        was loaded from a file or its rows were streamed.
        """

    @property
    def position(self) -> float:
        """Sections appear in ascending position. The answer is at 0, and the notes at 100."""
        return 90

    @property
    def replaces(self) -> tuple[str, ...]:
        """The names of the sections to omit when this one's Document is not empty."""
        return ()

    def get_panels(self, result: Any) -> Mapping[str, Any]:
        """By kind of figure, a function (result, ax) that draws it in place of the default."""
        return {}
