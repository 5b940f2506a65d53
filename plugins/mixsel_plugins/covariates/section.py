"""The report section on covariates, outcomes, known labels and the survey design."""

from collections.abc import Iterator
from typing import Any

from attrs import frozen

from mixsel.model.keys import STRUCTURAL_MODEL
from mixsel.plugin import ReportSection, Statement
from mixsel_plugins.covariates.methods import iter_statements


@frozen
class StructuralSection(ReportSection):
    """Known classes, covariate effects, outcome means and design-based standard errors."""

    name = STRUCTURAL_MODEL
    position = 55

    def __call__(self, result: Any, detailed: bool) -> Any:
        from mixsel_plugins.covariates.tables import build_document

        return build_document(result, detailed)

    def describe_methods(self, result: Any) -> Iterator[Statement]:
        return iter_statements(result.get_analysis(STRUCTURAL_MODEL) or {})
