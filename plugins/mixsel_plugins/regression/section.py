"""The report section of a regression. It loads at start-up, so it imports its tables on use."""

from typing import Any

from attrs import frozen

from mixsel.plugin import ReportSection
from mixsel_plugins.regression.errors import get_regression


@frozen
class RegressionSection(ReportSection):
    """Each cluster's size, coefficients and standard errors, and the figure of its curve."""

    name = "regression"
    position = 20
    replaces = ("clusters", "figures", "distinguishing", "unclustered")

    def __call__(self, result: Any, detailed: bool) -> Any:
        from mixsel.report.document import Document

        if (family := get_regression(result)) is None:
            return Document()
        from mixsel_plugins.regression.tables import iter_blocks

        return Document(iter_blocks(result, family, detailed))
